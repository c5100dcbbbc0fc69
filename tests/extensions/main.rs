//! Counters, triggered puts, messages and mailboxes, in safe Rust. One launch runs every case.

#![forbid(unsafe_code)]

mod counters;
mod handlers;
mod messages;

use oneside::testing::Launch;
use oneside::{Result, World};

type Case = fn(&World) -> Result<()>;

const TCP: [(&str, &str); 3] =
    [("SHMEM_TRANSPORT", "ofi"), ("SHMEM_OFI_PROVIDER", "tcp"), ("SHMEM_OFI_DOMAIN", "lo")];

/// The PEs before and after this one.
fn ring(world: &World) -> [usize; 2] {
    [world.npes() - 1, 1].map(|step| (world.pe() + step) % world.npes())
}

fn launch(pes: usize, settings: &[(&str, &str)]) -> Launch {
    settings
        .iter()
        .fold(Launch::new(pes).env("SHMEM_SYMMETRIC_SIZE", "32M"), |job, (name, to)| job.env(name, to))
}

fn every_case(launch: Launch) {
    let cases = [counters::CASES, messages::CASES, handlers::CASES].concat();
    launch.run(|world| cases.iter().try_for_each(|case| case(world).map(|()| world.barrier())));
}

#[test]
fn shm() {
    every_case(launch(1, &[]));
    every_case(launch(3, &[]));
}

#[test]
fn chaos() {
    every_case(launch(2, &[("SHMEM_CHAOS", "1")]));
}

#[test]
fn tcp() {
    every_case(launch(3, &TCP));
}

#[test]
fn faults_that_can_be_survived() {
    for settings in [&[][..], &TCP] {
        let launch = launch(2, settings).env("SHMEM_OFI_RETRANSMITS", "100");
        every_case(launch.env("SHMEM_FAULTS", "seed=3,error=0.1,drop=0.1,busy=0.1,loss=0.005"));
    }
}

#[test]
fn the_checker_finds_nothing_wrong() {
    every_case(launch(2, &[("SHMEM_CHECK", "1")]));
}
