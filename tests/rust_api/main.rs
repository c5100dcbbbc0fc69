//! The safe API on real processes. One launch runs every case, so a transport is one more line below.

#![forbid(unsafe_code)]

mod cases;
mod disagreement;
mod files;
mod packets;

use oneside::testing::Launch;
use oneside_test_kit::{SHM, TCP, can_run};

macro_rules! transports {
    ($($name:ident: $settings:expr;)*) => {$(
        #[test]
        fn $name() {
            for pes in [1, 2, 3, 8].into_iter().filter(|_| can_run($settings)) {
                Launch::new(pes).env("SHMEM_SYMMETRIC_SIZE", "32M").envs($settings).run(cases::run_all);
            }
        }
    )*};
}

transports! {
    shm: SHM;
    chaos: &[("SHMEM_CHAOS", "1")];
    checked: &[("SHMEM_CHECK", "1")];

    tcp: TCP;
}

/// So many that a cost per allocation which grew with their number would outlast the job's time.
#[test]
fn vectors_that_are_kept_do_not_slow_allocation() {
    const KEPT: usize = 40_000;
    Launch::new(1).run(|world| {
        let _kept = (0..KEPT).map(|_| world.alloc::<u8>(1)).collect::<oneside::Result<Vec<_>>>()?;
        (0..KEPT).try_for_each(|_| world.alloc::<u8>(1).map(drop))
    });
}

/// Elements of many chunks and packets. Under a tool each is an operation, so there they would only be slow.
#[test]
fn long_batches() {
    for settings in [SHM, TCP].into_iter().filter(|settings| can_run(settings)) {
        Launch::new(3)
            .env("SHMEM_SYMMETRIC_SIZE", "32M")
            .envs(settings)
            .run(|world| cases::at_length(world, 70_000));
    }
}

/// The provider is asked only for the standard's atomics, and the others are made of those.
#[test]
fn atomics_in_the_provider() {
    if can_run(TCP) {
        let settings = [("SHMEM_OFI_PROVIDER", "tcp;ofi_rxm"), ("SHMEM_OFI_ATOMICS", "nic")];
        Launch::new(2)
            .env("SHMEM_SYMMETRIC_SIZE", "32M")
            .envs(TCP)
            .envs(&settings)
            .run(|world| cases::at_length(world, 300));
    }
}

#[test]
fn the_end_of_a_body_completes_its_changes_to_a_map() {
    Launch::new(2).run(|world| -> oneside::Result<()> {
        let map = world.hash_map::<u8, u8>()?;
        if world.pe() == 0 {
            return map.insert(1, 2);
        }
        while map.get(&1)? != Some(2) {}
        Ok(())
    });
}

#[test]
fn the_containers_have_no_races() {
    Launch::new(3).env("SHMEM_SYMMETRIC_SIZE", "32M").env("SHMEM_RACES", "1").run(cases::run_containers);
}

#[test]
fn a_race_fails_the_job() {
    let report = "of a block of 8 bytes on PE 0, allocated at ";
    Launch::new(2).env("SHMEM_RACES", "1").fails_with(report, |world| world.alloc::<u64>(1)?.write(0, 0, 1));
}
