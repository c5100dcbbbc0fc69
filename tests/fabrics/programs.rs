//! The programs that run on each rig with one device.

use std::path::Path;

use crate::check::Check;
use crate::support::{Program, TestJob, example, stage, suite};

/// With no setting, the job takes that provider from that libfabric.
pub fn choice(version: &str, provider: &str) -> Check {
    let job = TestJob::new(Program::test("rails")).args(["put"]).pes(2).env("SHMEM_DEBUG", "1");
    let choice = format!("libfabric {version}, provider {provider}");
    Check::new("choice", job, move |outcome| {
        outcome.status.success() && outcome.stderr.matches(&choice).count() == 2
    })
}

/// Every case of the C suite, under a given `oshrun`.
pub fn c_suite(oshrun: &Path, program: &Path, pes: usize) -> Check {
    let cases =
        TestJob::new(suite::program().build()).args(["--list"]).run().succeeded().stdout.lines().count();
    let job = TestJob::new(program).launcher([oshrun.to_str().unwrap(), "-n", &pes.to_string()]);
    Check::prints("C suite", job, &format!("\n{cases} cases passed on {pes} PEs\n"))
}

pub fn c_programs(pes: usize) -> [Check; 2] {
    let signals = Program::new("tests/gni/signals.c").build();
    [
        Check::prints("C extensions", TestJob::new(Program::test("extensions")).pes(pes), "PE 0\n"),
        Check::prints("signals on a private context", TestJob::new(signals).pes(2), ""),
    ]
}

pub fn self_test() -> Check {
    let job = TestJob::new(stage().join("bin/oshinfo")).args(["--selftest"]).pes(2);
    Check::prints("self-test", job, " passed, 0 failed\n")
}

/// They launch themselves.
pub fn rust_programs(pes: usize) -> Vec<Check> {
    let job = |name| TestJob::new(example(name)).env("SHMEM_NPES", pes.to_string());
    let applications = [("gups", "11"), ("heat", "13 30"), ("sort", "5000"), ("cg", "4"), ("bfs", "6")];
    let checks = applications
        .map(|(name, args)| Check::prints(name, job(name).args(args.split(' ')), "\nerrors: 0\n"));
    // Some of the cases fill the heap.
    let cases = Check::prints("Rust cases", job("cases").env("SHMEM_SYMMETRIC_SIZE", "32M"), "\ndone\n");
    checks.into_iter().chain([cases]).collect()
}

/// Where the device reads and writes, a stopped PE is served. Elsewhere it is not, or the rig is too kind.
pub fn stopped_target(served: bool) -> Check {
    let (seconds, text) = if served { ("120", "without the target") } else { ("1", "with the target") };
    Check::prints(
        "stopped target",
        TestJob::new(Program::test("stopped")).pes(2).args([seconds, "rma"]),
        text,
    )
}
