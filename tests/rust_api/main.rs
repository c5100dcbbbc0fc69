//! The safe API on real processes. One launch runs every case, so a transport is one more line below.

#![forbid(unsafe_code)]

mod access;
mod collectives;
mod contexts;
mod lifetime;
mod patterns;

use oneside::testing::Launch;
use oneside::{Result, World};

type Case = (&'static str, fn(&World) -> Result<()>);

/// Lists a module's cases.
macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        pub const CASES: &[crate::Case] = &[$((stringify!($case), $case)),*];
    };
}
use cases;

/// The PEs before and after this one, in a ring.
fn neighbours(world: &World) -> (usize, usize) {
    ((world.pe() + world.npes() - 1) % world.npes(), (world.pe() + 1) % world.npes())
}

fn suite(pes: usize, settings: &[(&str, &str)]) {
    let launch = Launch::new(pes).env("SHMEM_SYMMETRIC_SIZE", "32M");
    settings.iter().fold(launch, |launch, (name, value)| launch.env(name, value)).run(|world| {
        [access::CASES, patterns::CASES, contexts::CASES, collectives::CASES, lifetime::CASES]
            .concat()
            .into_iter()
            .try_for_each(|(name, case)| {
                if world.pe() == 0 {
                    println!("{name}");
                }
                case(world).map(|()| world.barrier()).map_err(|error| format!("{name}: {error}"))
            })
    });
}

macro_rules! transports {
    ($($name:ident: $($setting:ident = $value:literal),*;)*) => {$(
        #[test]
        fn $name() {
            for pes in [1, 2, 3, 8] {
                suite(pes, &[$((stringify!($setting), $value)),*]);
            }
        }
    )*};
}

transports! {
    shm: SHMEM_TRANSPORT = "shm";
    chaos: SHMEM_CHAOS = "1";
    tcp: SHMEM_TRANSPORT = "ofi", SHMEM_OFI_PROVIDER = "tcp", SHMEM_OFI_DOMAIN = "lo";
}
