//! Every case of the safe API, for a heap of 32 MiB.

mod access;
mod arrays;
mod batches;
mod collectives;
mod contexts;
mod irregular;
mod lifetime;
mod maps;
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

/// Stands in for a random number.
fn scramble(value: usize) -> usize {
    let round = |value: usize| (value ^ value >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    round(round(value + 1)) >> 16
}

const CONTAINERS: [&[NamedCase]; 4] = [batches::CASES, irregular::CASES, maps::CASES, arrays::CASES];

fn run(world: &World, cases: &[&[NamedCase]]) -> std::result::Result<(), String> {
    cases.concat().into_iter().try_for_each(|(name, case)| {
        if world.pe() == 0 {
            println!("{name}");
        }
        case(world).map(|()| world.barrier()).map_err(|error| format!("{name}: {error}"))
    })
}

pub fn run_all(world: &World) -> std::result::Result<(), String> {
    run(world, &[access::CASES, patterns::CASES, contexts::CASES, collectives::CASES])?;
    run_containers(world)?;
    run(world, &[lifetime::CASES])
}

pub fn run_containers(world: &World) -> std::result::Result<(), String> {
    run(world, &CONTAINERS)
}

/// The cases whose work grows with a `count` of elements.
#[allow(dead_code, reason = "only some of the programs that have the cases run these")]
pub fn at_length(world: &World, count: usize) -> Result<()> {
    batches::typed_atomics(world)?;
    batches::copies(world, count)?;
    batches::sums(world, count)?;
    batches::histogram(world, count, count / 3)?;
    maps::many_keys(world, count)
}
