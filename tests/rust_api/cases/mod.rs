//! Every case of the safe API, for a heap of 32 MiB.

mod access;
mod collectives;
mod contexts;
mod lifetime;
mod patterns;

use oneside::{Result, World};

type NamedCase = (&'static str, fn(&World) -> Result<()>);

/// Lists a module's cases.
macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        pub const CASES: &[super::NamedCase] = &[$((stringify!($case), $case)),*];
    };
}
use cases;

/// The PEs before and after this one, in a ring.
fn neighbours(world: &World) -> (usize, usize) {
    ((world.pe() + world.npes() - 1) % world.npes(), (world.pe() + 1) % world.npes())
}

pub fn run_all(world: &World) -> std::result::Result<(), String> {
    let cases = [access::CASES, patterns::CASES, contexts::CASES, collectives::CASES, lifetime::CASES];
    cases.concat().into_iter().try_for_each(|(name, case)| {
        if world.pe() == 0 {
            println!("{name}");
        }
        case(world).map(|()| world.barrier()).map_err(|error| format!("{name}: {error}"))
    })
}
