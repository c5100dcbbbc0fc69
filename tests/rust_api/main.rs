//! The safe API on real processes. One launch runs every case, so a transport is one more line below.

#![forbid(unsafe_code)]

mod cases;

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
