//! How jobs end under `oshrun`. A PE that must be killed sleeps past the tests' deadline.

#![cfg(feature = "cli")]

mod common;

use common::*;
use rustix::process::Signal;

#[test]
fn a_killed_pe_ends_the_job() {
    oshrun("-n 4 PROBE active fence 2:raise=9 sleep=100").ends(137, "oshrun: PE 2 was killed by SIGKILL\n");
}

#[test]
fn exiting_while_active_ends_the_job() {
    oshrun("-n 3 PROBE active fence 1:exit=0 sleep=100")
        .ends(1, "oshrun: PE 1 exited with status 0 without calling shmem_finalize\n");
    let ran = oshrun("-n 4 PROBE active fence say=kept exit=5").says(5, "oshrun:");
    assert_eq!(ran.lines(), ["kept"; 4]);
}

#[test]
fn a_pe_that_others_need_may_not_leave() {
    oshrun("-n 3 PROBE 1:exit=0 active fence")
        .says(1, "PE 1 exited with status 0 without calling shmem_init");
    oshrun("-n 2 PROBE active fence inactive 0:active 0:sleep=100").says(1, "called shmem_init again");
    oshrun("-n 3 PROBE 0:fence").says(1, "while other PEs wait for it");
    oshrun("-n 2 PROBE fence 1:exit=3 sleep=100").says(3, "PE 1 exited with status 3 without finalizing");
}

#[test]
fn an_error_after_finalize_lets_the_others_finish() {
    let ran = oshrun("-n 2 PROBE active fence inactive 1:exit=3 sleep=0.8 say=finished");
    assert_eq!(ran.ends(3, "oshrun: PE 1 exited with status 3\n").stdout, "finished\n");
}

#[test]
fn an_abort_gives_its_status_and_one_message() {
    oshrun("-n 8 PROBE active fence abort=7 exit=7").says(7, "\n").says(7, "gives up");
    let ran = oshrun("-n 3 PROBE active fence 1:quiet-abort=0 1:say=handler 1:exit=0 sleep=100");
    assert_eq!(ran.ends(0, "").stdout, "handler\n");
    oshrun("-n 2 PROBE active 1:abort=9 sleep=100").ends(9, "probe: PE 1 gives up\n");
}

#[test]
fn a_forked_child_does_not_speak_for_its_pe() {
    oshrun("-n 1 PROBE active fork fence exit=0").says(1, "without calling shmem_finalize");
}

#[test]
fn a_request_that_is_not_served_ends_the_job() {
    bash("$OSHRUN -n 1 bash -c 'echo cmd=publish_name >&$PMI_FD; sleep 100'").says(1, "\"cmd=publish_name\"");
}

#[test]
fn the_timeout_ends_the_job() {
    for time in ["0.12", "0.12s", "0.002m", "120ms"] {
        oshrun(&format!("-n 2 --timeout {time} sleep 100")).says(124, "timed out after 0.12 s");
    }
}

#[test]
fn statuses_survive_an_ignored_sigchld() {
    bash("trap '' CHLD; exec $OSHRUN -n 1 sh -c 'exit 4'").ends(4, "oshrun: PE 0 exited with status 4\n");
}

fn start(script: &str) -> Running {
    Running::start(command(OSHRUN, "-n 2 bash -c").arg(script))
}

#[test]
fn signals_reach_each_pe_once() {
    let job = start(
        "for s in USR1 USR2; do trap \"echo $s\" $s; done; trap 'echo TERM; exit' TERM
         echo ready; while :; do read -t 0.02 -u $PMI_FD; done",
    );
    for (lines, signal) in [(2, Signal::USR1), (4, Signal::USR2), (6, Signal::TERM)] {
        job.lines(lines);
        job.signal(signal);
    }
    let ran = job.finish().ends(143, "oshrun: ending the job on SIGTERM\n");
    assert_eq!(ran.lines(), ["TERM", "TERM", "USR1", "USR1", "USR2", "USR2", "ready", "ready"]);
}

#[test]
fn pes_that_ignore_a_fatal_signal_are_killed() {
    let jobs = [Signal::INT, Signal::QUIT].map(|signal| {
        let job = start("trap '' INT QUIT; echo ready; sleep 100");
        job.lines(2);
        job.signal(signal);
        (job, signal)
    });
    for (job, signal) in jobs {
        job.finish().says(128 + signal.as_raw(), "ending the job");
    }
}

#[test]
fn a_hangup_ends_the_job_except_under_nohup() {
    for (handling, status) in [("--default-signal=HUP", 129), ("--ignore-signal=HUP", 143)] {
        let job =
            Running::start(command("env", handling).args([OSHRUN, "-n", "1", probe(), "pid", "sleep=100"]));
        job.lines(1);
        job.signal(Signal::HUP);
        if status == 143 {
            job.signal(Signal::TERM);
        }
        job.finish().says(status, "ending the job");
    }
}

#[test]
fn suspending_the_launcher_suspends_the_pes() {
    let job = start("exec env --default-signal=TSTP $PROBE pid sleep=100");
    let mut pids = job.lines(2);
    pids.push(job.child.id().to_string());
    job.signal(Signal::TSTP);
    eventually("all to stop", || pids.iter().all(|pid| state(pid) == Some('T')));
    job.signal(Signal::CONT);
    eventually("all to go on", || pids.iter().all(|pid| state(pid) == Some('S')));
}

#[test]
fn nothing_outlives_a_killed_launcher() {
    for script in [
        "exec $PROBE pid sleep=100",
        "sh -c '$PROBE pid sleep=100; true'; true",
        "setsid --wait $PROBE pid sleep=100; true",
        "sleep 100 & echo $!; wait",
    ] {
        let job = start(script);
        let pids = job.lines(2);
        assert!(pids.iter().all(|pid| state(pid).is_some()));
        job.signal(Signal::KILL);
        eventually(script, || pids.iter().all(|pid| state(pid).is_none()));
    }
}
