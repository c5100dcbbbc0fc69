//! What runs on each rig with two devices: striping, and the loss of a link.

use crate::check::Check;
use crate::support::{Program, Rig, TestJob};

fn link(rail: usize, state: &str) -> String {
    format!("'{}' {rail} {state}", Rig::path("rail").display())
}

/// `domains` is for a rig whose devices are not in sysfs, where the library looks for them.
pub fn checks(domains: &str) -> Vec<Check> {
    let job = |args: &[&str]| {
        let job = TestJob::new(Program::test("rails")).pes(2).args(args);
        let job = job.after_shell(&format!("{}; {}", link(0, "new"), link(1, "new")));
        job.env("SHMEM_OFI_DOMAIN", domains).env("SHMEM_DEBUG", "1")
    };
    let striped = |call| {
        Check::new(call, job(&[call]), |outcome| {
            outcome.status.success() && outcome.count("rail0_bytes") > 0 && outcome.count("rail1_bytes") > 0
        })
    };
    let loss = |rail| {
        // Errors can move a round to the other rail in less than the time-out, and the rail would be kept.
        let job = job(&["outage", &link(rail, "down"), &format!("sleep 3; {}", link(rail, "up"))]);
        Check::new(&format!("loss of rail {rail}"), job, |outcome| {
            let count = |text| outcome.stderr.matches(text).count();
            outcome.status.success()
                && count("is lost, and the job goes on") == 1
                && count("rails_lost=1") == 2
        })
    };
    let both = format!("{}; {}", link(0, "down"), link(1, "down"));
    let last = job(&["outage", &both, "true"]).env("SHMEM_PEER_TIMEOUT", "10s");
    let last = Check::new("loss of both rails", last, |outcome| {
        outcome.failed_cleanly() && outcome.stderr.contains("has not answered for 10 s")
    });
    vec![striped("signals"), striped("get"), loss(0), loss(1), last]
}
