//! Jobs that end early: by `shmem_global_exit`, by the death of a PE, or by the death of the launcher.

mod support;

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::process::{Pid, Signal, kill_process};
use support::{Program, TestJob, eventually};

/// One PE for each way of being stuck, and the one that ends the job.
const PES: usize = 6;

fn endings(mode: &str) -> TestJob {
    TestJob::new(Program::test("endings"))
        .pes(PES)
        .args([mode])
        .silent_stdin()
        .timeout(Duration::from_secs(30))
}

#[test]
fn global_exit_ends_and_flushes_every_pe() {
    for status in [0, 7] {
        let directory = tempfile::tempdir().unwrap();
        let outcome = endings("global_exit").args([status.to_string()]).args([directory.path()]).run();
        assert_eq!(outcome.status.code(), Some(status), "{outcome}");
        for pe in 0..PES {
            assert_eq!(
                outcome.stdout.matches(&format!("stdout of PE {pe}\n")).count(),
                1,
                "PE {pe}: {outcome}"
            );
            let file = fs::read_to_string(directory.path().join(pe.to_string())).unwrap();
            assert_eq!(file, format!("file of PE {pe}\n"), "{outcome}");
        }
    }
}

#[track_caller]
fn death_ends_the_job(mode: &str, report: &[&str]) {
    let outcome = endings(mode).run();
    let ended = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let died = outcome.stdout.trim().strip_prefix("dying at ").and_then(|time| time.parse::<f64>().ok());
    assert!(died.is_some_and(|died| ended - died < 2.0), "ended at {ended}: {outcome}");
    assert!(outcome.status.code().is_some_and(|code| code != 0), "{outcome}");
    assert!(outcome.stderr.lines().any(|line| report.iter().all(|part| line.contains(part))), "{outcome}");
}

#[test]
fn a_segfault_ends_the_job() {
    death_ends_the_job("segfault", &["PE 2", "SIGSEGV"]);
}

#[test]
fn a_killed_pe_ends_the_job() {
    death_ends_the_job("kill", &["PE 2 was killed by SIGKILL"]);
}

#[test]
fn an_exit_without_finalize_ends_the_job() {
    death_ends_the_job("exit", &["PE 2", "finaliz"]);
}

/// A zombie is dead, though its new parent may be slow to collect it.
fn is_alive(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// The files in `/dev/shm` that a process has mapped or open, or that bear its id. Other tests may have
/// files of their own there.
fn shm_files_of(pid: i32) -> Vec<PathBuf> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let open: Vec<_> = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
    let present = fs::read_dir("/dev/shm").into_iter().flatten().flatten().map(|entry| entry.path());
    present
        .filter(|path| {
            let name = path.to_string_lossy();
            let bears_id =
                name.split(|letter: char| !letter.is_ascii_hexdigit()).any(|word| word == pid.to_string());
            open.contains(path) || maps.contains(&*name) || bears_id
        })
        .collect()
}

#[test]
fn killing_the_launcher_leaves_nothing() {
    let mut job = endings("hang").after_shell("echo pid $$").spawn();
    let started = eventually(Duration::from_secs(20), || job.stdout().matches('\n').count() == 1 + PES);
    assert!(started, "{}", job.stdout());
    let pids: Vec<i32> = job.stdout().lines().map(|line| line["pid ".len()..].parse().unwrap()).collect();
    let mut files: Vec<_> = pids.iter().flat_map(|&pid| shm_files_of(pid)).collect();

    let kill = |pid| kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL);
    kill(pids[0]).unwrap();
    eventually(Duration::from_secs(10), || !pids.iter().copied().any(is_alive));
    let survivors: Vec<_> = pids.iter().copied().filter(|&pid| is_alive(pid)).collect();
    for &pid in &survivors {
        let _ = kill(pid);
    }
    let outcome = job.wait();
    files.retain(|file| file.exists());
    assert!(survivors.is_empty() && files.is_empty(), "left {survivors:?} and {files:?}: {outcome}");
}
