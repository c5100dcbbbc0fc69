//! Every case of the extensions, for a heap of 32 MiB.

mod counters;
pub mod handlers;
pub mod messages;

use oneside::{Result, World};

type CaseFn = fn(&World) -> Result<()>;

/// The PEs before and after this one.
pub fn ring(world: &World) -> [usize; 2] {
    [world.npes() - 1, 1].map(|step| (world.pe() + step) % world.npes())
}

pub fn run_all(world: &World) -> Result<()> {
    let cases = [counters::CASES, messages::CASES, handlers::CASES].concat();
    cases.iter().try_for_each(|case| case(world).map(|()| world.barrier()))
}
