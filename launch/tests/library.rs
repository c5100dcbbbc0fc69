//! `JobSpec::run` inside a process that has other threads and other children.

#![cfg(feature = "cli")]

mod common;

use std::time::Duration;

use oneside_launch::launcher::{JobSpec, LaunchError, MAX_PES};

fn job(pes: usize, steps: &str) -> JobSpec {
    let mut job = JobSpec::new(common::probe(), pes);
    job.executables[0].args = steps.split_whitespace().map(Into::into).collect();
    JobSpec { capture: true, timeout: Some(Duration::from_secs(60)), ..job }
}

#[test]
fn jobs_run_side_by_side_and_leave_other_children_alone() {
    let mut bystander = std::process::Command::new("false").spawn().unwrap();
    std::thread::scope(|scope| {
        for id in 1..=8 {
            scope.spawn(move || {
                for _ in 0..5 {
                    let outcome =
                        job(3, &format!("active say={id} fence inactive 2:exit={id}")).run().unwrap();
                    assert_eq!(outcome.status, id);
                    assert_eq!(outcome.stdout, format!("{id}\n").repeat(3).as_bytes());
                    assert_eq!(outcome.stderr, format!("oshrun: PE 2 exited with status {id}\n").as_bytes());
                }
            });
        }
    });
    assert_eq!(bystander.wait().unwrap().code(), Some(1));
}

#[test]
fn require_init_fails_a_job_that_never_began() {
    let run = |steps| JobSpec { require_init: true, ..job(2, steps) }.run().unwrap();
    assert_eq!(run("active fence inactive").status, 0);
    let outcome = run("");
    assert_eq!(outcome.status, 1);
    assert!(outcome.stderr.ends_with(b"exited with status 0 without calling shmem_init\n"));
}

#[test]
fn impossible_jobs_are_errors() {
    for pes in [0, MAX_PES + 1] {
        assert!(matches!(job(pes, "").run(), Err(LaunchError::PeCount(count)) if count == pes));
    }
    assert!(matches!(JobSpec::new("/absent", 2).run(), Err(LaunchError::NotFound(_))));
}
