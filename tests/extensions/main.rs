//! Counters, triggered puts, messages and mailboxes, in safe Rust. One launch runs every case.

#![forbid(unsafe_code)]

mod cases;
mod limits;

use oneside::testing::Launch;
use oneside_test_kit::{SHM, TCP, can_run};

use self::cases::run_all;

fn launch(pes: usize, settings: &[(&str, &str)]) -> Launch {
    Launch::new(pes).env("SHMEM_SYMMETRIC_SIZE", "32M").envs(settings)
}

#[test]
fn shm() {
    launch(1, SHM).run(run_all);
    launch(3, SHM).run(run_all);
}

#[test]
fn chaos() {
    launch(2, &[("SHMEM_CHAOS", "1")]).run(run_all);
}

#[test]
fn tcp() {
    if can_run(TCP) {
        launch(3, TCP).run(run_all);
    }
}

#[test]
fn faults_that_can_be_survived() {
    for settings in [SHM, TCP].into_iter().filter(|settings| can_run(settings)) {
        let launch = launch(2, settings).env("SHMEM_OFI_RETRANSMITS", "100");
        launch.env("SHMEM_FAULTS", "seed=3,error=0.1,drop=0.1,busy=0.1,loss=0.005").run(run_all);
    }
}

#[test]
fn the_checker_finds_nothing_wrong() {
    launch(2, &[("SHMEM_CHECK", "1")]).run(run_all);
}
