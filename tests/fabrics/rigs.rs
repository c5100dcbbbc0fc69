//! The rigs themselves: each offers what it says, and reports a job's end truly.

use std::time::Duration;

use crate::support::{Rig, TestJob};

fn shell(script: &str) -> TestJob {
    TestJob::new("sh").args(["-c", script])
}

#[test]
fn a_rig_reports_output_status_and_time_outs() {
    let text = "it's \"$HOME\" `x`";
    let jobs = [
        shell("echo \"$TEXT\"; echo $SHMEM_TRANSPORT >&2; exit 3").env("TEXT", text),
        shell("sleep 60").timeout(Duration::from_millis(100)),
    ];
    let [first, second] = &Rig::verbs().run_all(&jobs)[..] else { panic!() };
    assert_eq!((first.status.code(), first.stdout.trim(), first.stderr.trim()), (Some(3), text, "ofi"));
    assert_eq!(second.status.code(), Some(124));
}
