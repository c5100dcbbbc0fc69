//! PEs that leave without finalizing, and the output of jobs that end early.

mod support;

use std::fs;
use std::time::Duration;

use oneside_test_kit::{SHM, TCP};
use support::{Outcome, Program, TestJob, tools};

/// Runs the job on each transport, all at once: they mostly sleep.
fn everywhere(job: impl Fn() -> TestJob, pes: usize) -> Vec<Outcome> {
    let transports = [SHM, TCP].into_iter().filter(|settings| tools::can_run(settings));
    let jobs = transports.map(|settings| job().pes(pes).envs(settings));
    let running: Vec<_> = jobs.map(|job| job.timeout(Duration::from_secs(40)).spawn()).collect();
    running.into_iter().map(|mut job| job.wait()).collect()
}

fn departure(status: i32, what: &str) -> TestJob {
    TestJob::new(Program::test("departure")).args([&status.to_string(), what])
}

#[test]
fn the_others_finish_whatever_the_status() {
    for (status, what) in
        [(0, "compute"), (3, "finalize"), (3, "converse"), (0, "own_thread"), (0, "masked"), (3, "handler")]
    {
        for outcome in everywhere(|| departure(status, what), 3) {
            let lines = ["PE 0 finished\n", "PE 1 began\n", "PE 2 finished\n"];
            assert!(lines.iter().all(|line| outcome.stdout.contains(line)), "{outcome}");
            assert_eq!(outcome.status.code(), Some(status), "{outcome}");
            assert_eq!(outcome.stderr, if status == 0 { "" } else { "oshrun: PE 1 exited with status 3\n" });
        }
    }
}

#[track_caller]
fn is_lost(outcome: &Outcome, status: i32) {
    let message = format!("PE 1 exited with status {status} without calling shmem_finalize");
    assert!(outcome.stderr.matches(&message).count() == 1, "{outcome}");
    assert_eq!(outcome.status.code(), Some(status.max(1)), "{outcome}");
}

macro_rules! losses {
    ($($name:ident: $($what:literal)*;)*) => {$(
        #[test]
        fn $name() {
            for (what, status) in [$($what),*].into_iter().zip([0, 3].into_iter().cycle()) {
                for outcome in everywhere(|| departure(status, what), 3) {
                    is_lost(&outcome, status);
                    assert_eq!(outcome.stdout.matches(" began\n").count(), 3, "{outcome}");
                }
            }
        }
    )*};
}

losses! {
    a_collective_needs_the_lost: "barrier" "broadcast" "team" "active_set";
    a_wait_needs_the_lost: "wait";
    a_lock_needs_the_lost: "lock";
    an_idle_thread_does_not_hide_a_loss: "idle_thread";
    polling_does_not_hide_a_loss: "poll";
}

#[test]
fn an_exit_from_a_signal_handler_ends_the_job() {
    everywhere(|| departure(3, "signal"), 3).iter().for_each(|outcome| is_lost(outcome, 3));
}

#[test]
fn other_launchers_do_the_same() {
    for launcher in ["hydra", "prterun"] {
        let Some(script) = tools::cluster(launcher) else { continue };
        let run = |job: TestJob| job.launcher([&script, "3", "1"]).silent_stdin().run();
        assert_eq!(run(departure(0, "compute")).succeeded().stdout.matches(" finished\n").count(), 2);
        is_lost(&run(departure(3, "barrier")), 3);
        let folder = tempfile::tempdir().unwrap();
        let outcome = streams(folder.path(), "one").launcher([&script, "2", "2"]).silent_stdin().run();
        is_flushed(&outcome, folder.path(), &[0, 1, 2, 3]);
    }
}

fn streams(folder: &std::path::Path, how: &str) -> TestJob {
    TestJob::new(Program::new("tests/c/streams.cpp").build()).args([folder.to_str().unwrap(), how])
}

#[track_caller]
fn is_flushed(outcome: &Outcome, folder: &std::path::Path, pes: &[usize]) {
    assert_eq!(outcome.status.code(), Some(7), "{outcome}");
    for pe in pes {
        assert!(outcome.stdout.contains(&format!("stdout of PE {pe}\n")), "PE {pe}: {outcome}");
        let file = fs::read_to_string(folder.join(pe.to_string())).unwrap();
        assert_eq!(file, format!("file of PE {pe}\n"), "{outcome}");
    }
}

#[test]
fn waiting_pes_leave_through_exit() {
    for settings in [SHM, TCP].into_iter().filter(|settings| tools::can_run(settings)) {
        for how in ["one", "all", "lost", "stuck"] {
            let folder = tempfile::tempdir().unwrap();
            let outcome = streams(folder.path(), how).pes(4).envs(settings).run();
            is_flushed(&outcome, folder.path(), if how == "stuck" { &[0, 1, 3] } else { &[0, 1, 2, 3] });
            assert_eq!(outcome.stderr.lines().count(), usize::from(how == "lost"), "{outcome}");
        }
    }
}
