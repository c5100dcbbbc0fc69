//! What only a whole machine can show: pinning, its limit, and NUMA.

use crate::check::{self, Check};
use crate::support::{Program, Rig, TestJob};

#[test]
fn memory_is_pinned_near_its_pe_and_within_the_limit() {
    let placement = TestJob::new(Program::test("placement")).pes(2).env("SHMEM_SYMMETRIC_SIZE", "32M");
    // Root is exempt from the limit.
    let limited = |kib: usize| {
        let user = "setpriv --reuid 65534 --regid 65534 --clear-groups";
        let job = placement.clone().env("SHMEM_OFI_PROVIDER", "verbs");
        job.after_shell(&format!("ulimit -l {kib}; set -- {user} \"$@\""))
    };
    let checks = [
        Check::prints("no limit", placement.clone(), ""),
        Check::prints("a limit that suffices", limited(256 << 10), ""),
        Check::new("a limit below the heap", limited(16 << 10), |outcome| {
            outcome.failed_cleanly() && outcome.stderr.contains("ulimit -l")
        }),
    ];
    check::run(&Rig::guest().with("--numa 2"), &checks);
}
