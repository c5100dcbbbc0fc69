//! What the real providers do wrong or refuse, by kind: devices that do not open, memory that cannot be
//! registered, limits on pinning, and the race at exit.

use crate::check::{self, Check};
use crate::support::{Outcome, Program, Rig, TestJob, stage, suite};

const VERSIONS: [&str; 4] = ["1.17", "1.22", "2.1", "2.6"];

fn program(flags: &[&'static str]) -> TestJob {
    let program = Program::new("tests/c/providers.c").link_flag("-rdynamic");
    TestJob::new(flags.iter().fold(program, |program, flag| program.flag(flag)).build())
}

/// A job of two PEs with a small heap, which says what it chose.
fn job(cases: &str) -> TestJob {
    small(program(&[]).args(cases.split(' ')))
}

fn small(job: TestJob) -> TestJob {
    job.pes(2).envs(&[("SHMEM_SYMMETRIC_SIZE", "1300K"), ("SHMEM_DEBUG", "1")])
}

/// `job` with `assignment` in the environment of PE `pe` alone.
fn on_one_pe(job: TestJob, pe: usize, assignment: &str) -> TestJob {
    let script = format!(r#"[ "$PMI_RANK" != {pe} ] || export {assignment}; exec "$@""#);
    job.launcher([stage().join("bin/oshrun").to_str().unwrap(), "-n", "2", "sh", "-c", &script, "sh"])
}

/// `job` under `ulimit -l`, from which root would be exempt.
fn limited(job: TestJob, kib: usize) -> TestJob {
    let unprivileged = r#"[ "$(id -u)" != 0 ] || set -- setpriv --bounding-set -ipc_lock "$@""#;
    job.after_shell(&format!("ulimit -l {kib}; {unprivileged}"))
}

fn warnings(outcome: &Outcome) -> Vec<&str> {
    outcome.stderr.lines().filter(|line| line.contains("warning")).collect()
}

fn has_all(text: &str, words: &[&str]) -> bool {
    words.iter().all(|word| text.contains(word))
}

/// It succeeds with no warning, and what it says has all the `words`.
fn runs(name: &str, job: TestJob, words: &'static [&str]) -> Check {
    Check::new(name, job, |outcome| {
        outcome.status.success() && warnings(outcome).is_empty() && has_all(&outcome.stderr, words)
    })
}

/// It succeeds over tcp, with one warning, which has all the `words`.
fn falls_back(name: &str, job: TestJob, words: &'static [&str]) -> Check {
    Check::new(name, job, |outcome| {
        let is_tcp = outcome.stderr.matches(", domain lo, rdm, scalable MR,").count() == 2;
        outcome.status.success() && is_tcp && matches!(warnings(outcome)[..], [line] if has_all(line, words))
    })
}

/// It ends with one message, which has all the `words`.
fn is_refused(name: &str, job: TestJob, words: &'static [&str]) -> Check {
    Check::new(name, job, |outcome| {
        let errors: Vec<_> = outcome.stderr.lines().filter(|line| line.contains(": shmem_")).collect();
        outcome.failed_cleanly() && matches!(errors[..], [line] if has_all(line, words))
    })
}

/// The number after `key` in `text`.
fn number_after(text: &str, key: &str) -> usize {
    let word = text.split_once(key).and_then(|(_, rest)| rest.split_whitespace().next());
    let word = word.unwrap_or_else(|| panic!("no {key:?} in {text}"));
    word.strip_prefix("0x").map_or_else(|| word.parse(), |hex| usize::from_str_radix(hex, 16)).unwrap()
}

/// Whether every kind of source worked, and the device never let peers write a PE's private buffer.
fn keeps_private(outcome: &Outcome) -> bool {
    let is_exposed = |buffer: &str| {
        let address = number_after(buffer, "private ");
        outcome.stderr.lines().filter(|line| line.contains("remote_write=1")).any(|line| {
            address
                .checked_sub(number_after(line, "start="))
                .is_some_and(|at| at < number_after(line, "len="))
        })
    };
    // The efa provider of 1.17 never uses the device's writes, so there not even the heap is open to them.
    let has_writes = !outcome.stderr.contains("libfabric 1.17, provider efa");
    outcome.status.success()
        && outcome.stderr.contains(if has_writes { "remote_write=1" } else { "remote_write=0" })
        && outcome.stdout.lines().filter(|buffer| !is_exposed(buffer)).count() == 2
}

#[test]
fn any_memory_serves_and_none_becomes_writable_by_peers() {
    for version in VERSIONS {
        let nic = job("sources").env("SHMEM_OFI_ATOMICS", "nic");
        let mut checks = vec![
            Check::new("sources", job("sources"), keeps_private),
            Check::new("with the provider's atomics", nic, keeps_private),
        ];
        check::run(&Rig::efa().with("--trace --libfabric").with(version), &checks);

        let started =
            job("libfabric_first sources").envs(&[("ALLOW_SETENV", "1"), ("IPATH_NO_BACKTRACE", "1")]);
        let large =
            job("large_private").envs(&[("SHMEM_SYMMETRIC_SIZE", "25M"), ("RIG_MEMLOCK", "56000000")]);
        checks.extend([
            Check::new(
                "with the user's cache",
                job("sources").env("FI_MR_CACHE_MAX_COUNT", "64"),
                keeps_private,
            ),
            Check::new("in a libfabric that the program started", started, keeps_private),
            runs("buffers too large to register", large, &["provider verbs", " bounced=2 "]),
        ]);
        check::run(&Rig::verbs().with("--trace --libfabric").with(version), &checks);
    }
}

#[test]
fn efa_gets_its_rdma() {
    let reads =
        |outcome: &Outcome| outcome.status.success() && number_after(&outcome.stderr, "rdma_reads=") > 0;
    for version in &VERSIONS[1..] {
        let rig = Rig::efa().with("--trace --rdma read --part 0xefa1 --libfabric").with(version);
        check::run(&rig, &[Check::new("reads on the second part", job("sources"), reads)]);
    }
    let direct = runs("the direct fabric", job("contexts"), &["provider efa, fabric efa-direct,"]);
    let older =
        runs("one older device", on_one_pe(job("sources"), 1, "RIG_RDMA=read"), &["provider efa, domain"]);
    check::run(&Rig::efa(), &[direct, older]);
}

#[test]
fn all_pes_fall_back_together_unless_the_provider_is_named() {
    let named = |job: TestJob| job.env("SHMEM_OFI_PROVIDER", "Verbs");
    let broken = |pe| on_one_pe(job("ring"), pe, "RIG_MEMLOCK=1");
    let hidden = |pe| on_one_pe(job("ring"), pe, "FI_PROVIDER=^verbs");
    let oshinfo = TestJob::new(stage().join("bin/oshinfo")).env("RIG_MEMLOCK", "1");
    check::run(
        &Rig::verbs(),
        &[
            falls_back("no PE opens it", job("ring").env("RIG_MEMLOCK", "1"), &["not verbs", "mlx5_0"]),
            falls_back("PE 0 does not", broken(0), &["not verbs", "mlx5_0"]),
            falls_back("PE 1 does not", broken(1), &["not verbs", "on PE 1", "mlx5_0"]),
            falls_back("PE 0 has no device", hidden(0), &["not verbs", "PE 0 has no device"]),
            falls_back("PE 1 has no device", hidden(1), &["not verbs", "PE 1 has no device"]),
            is_refused("named", named(broken(1)), &["PE 1", "verbs", "ulimit -l"]),
            is_refused("named and hidden", named(hidden(1)), &["PE 1", "FI_PROVIDER=^verbs may hide it"]),
            is_refused("named to libfabric", broken(1).env("FI_PROVIDER", "verbs"), &["PE 1", "verbs"]),
            Check::new("oshinfo", oshinfo, |outcome| {
                let mut lines = outcome.stdout.lines().filter(|line| line.contains("provider verbs;ofi_rxm"));
                lines.clone().count() > 0 && lines.all(|line| line.contains("unusable"))
            }),
        ],
    );
}

#[test]
fn a_limit_that_shows_only_later_is_reported_or_avoided() {
    let under = |cases, bytes| job(cases).env("RIG_MEMLOCK", bytes);
    check::run(
        &Rig::verbs(),
        &[
            is_refused("no room for rxm's buffers", under("ring", "8000000"), &["ulimit -l"]),
            runs("room for one endpoint", under("contexts", "24000000"), &["provider verbs"]),
        ],
    );
}

#[test]
fn the_suite_passes_with_the_small_buffers_of_a_low_limit() {
    for rig in [Rig::verbs(), Rig::efa().with("--rdma none")] {
        let job = limited(TestJob::new(suite::program().build()).pes(3), 8192);
        check::run(&rig, &[Check::prints("the suite", job, "cases passed on 3 PEs")]);
    }
}

/// Under the kernel's own `ulimit -l`, and with ports as they come.
fn soft_roce(version: &str) {
    let verbs = |job: TestJob| job.envs(&[("SHMEM_OFI_PROVIDER", "verbs"), ("SHMEM_OFI_DOMAIN", "rxe0")]);
    let default_heap = || program(&[]).args(["ring"]).pes(2);
    let ballast = || small(program(&["-DBALLAST=20000000"]).args(["ring"]));
    let flushed = |job: TestJob, rail| job.after_shell(&format!("ip address flush dev net{rail}"));
    let pins_little =
        |outcome: &Outcome| outcome.status.success() && number_after(&outcome.stdout, "VmPin:") < 24 << 10;
    let oshinfo = TestJob::new(stage().join("bin/oshinfo"));
    let checks = [
        runs("threads before init", job("threads_first"), &["domain rxe0", "domain rxe1"]),
        Check::new("no limit", verbs(job("ring")), pins_little),
        runs(
            "systemd's limit",
            limited(job("sources contexts"), 8192),
            &["provider verbs", " endpoints_opened=1 "],
        ),
        runs(
            "contexts under a limit",
            limited(verbs(job("contexts")), 50_000),
            &["pool of 2 ", " endpoints_opened=2 "],
        ),
        falls_back(
            "the default heap",
            limited(default_heap().env("SHMEM_DEBUG", "1"), 8192),
            &["pin 263 MiB", "8192 KiB"],
        ),
        is_refused(
            "named",
            limited(verbs(default_heap()), 8192),
            &["pin 263 MiB (heap 256,", "raise it to 269312"],
        ),
        runs("with what it asked for", limited(verbs(default_heap()), 269_312), &[]),
        is_refused("large statics", limited(verbs(ballast()), 8192), &["pin 28 MiB", "static data 20,"]),
        runs("with what they need", limited(verbs(ballast()), 28 << 10), &["provider verbs"]),
        Check::new(
            "a PE lacks a port",
            on_one_pe(job("sources"), 1, "FI_VERBS_DEVICE_NAME=rxe1"),
            |outcome| {
                outcome.status.success()
                    && outcome.stderr.contains("domain rxe1")
                    && !outcome.stderr.contains("rxe0")
            },
        ),
        // The addresses stay away from here on.
        runs("a port with no address", flushed(job("ring"), 0), &["provider verbs", "domain rxe1"]),
        Check::new("oshinfo", oshinfo, |outcome| {
            has_all(
                &outcome.stdout,
                &["verbs;ofi_rxm, domain rxe0: unusable", "verbs;ofi_rxm, domain rxe1, rdm"],
            )
        }),
        falls_back("no port with an address", flushed(job("ring"), 1), &["not verbs", "IP address"]),
    ];
    check::run(&Rig::guest().with("--rails 2 --libfabric").with(version), &checks);
}

/// Each closing of a connection takes 100 ms, in which the last packets arrive.
fn exits(count: usize) {
    let job = program(&["-DSLOW_CLOSE"]).args(["ring"]).pes(2).env("SHMEM_SYMMETRIC_SIZE", "64K");
    let check = |nth| Check::prints(&format!("job {nth}"), job.clone().env("FI_PROVIDER", "verbs"), "VmPin");
    check::run(&Rig::guest().with("--libfabric 2.6"), &(0..count).map(check).collect::<Vec<_>>());
}

#[test]
fn soft_roce_1_17() {
    soft_roce("1.17");
}

#[test]
fn exits_cleanly_15_times() {
    exits(15);
}

mod full {
    #[test]
    fn soft_roce_2_6() {
        super::soft_roce("2.6");
    }

    #[test]
    fn exits_cleanly_500_times() {
        super::exits(500);
    }
}
