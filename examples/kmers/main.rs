//! Counts the k-mers of DNA reads, as a genome assembler does first.
//!
//! `SHMEM_NPES=4 cargo run --release --example kmers [reads] [k]`
//!
//! Each PE takes its share of the reads, and adds each k-mer to a distributed hash map, which batches the updates.

#![forbid(unsafe_code)]

#[path = "../arguments/mod.rs"]
mod arguments;

use std::collections::HashMap;
use std::error::Error;
use std::time::Instant;

use oneside::{World, op};

const READ_LEN: usize = 100;
/// So many reads cover each base of the genome.
const COVERAGE: usize = 10;

/// Stands in for a random number.
fn scramble(value: usize) -> usize {
    let round = |value: usize| (value ^ value >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    round(round(round(value + 1))) >> 16
}

/// The k-mers of a read from a random place in the genome, with two bits for each base.
fn kmers_of(read: usize, reads: usize, k: usize) -> impl Iterator<Item = u64> {
    let start = scramble(!read >> 1) % (reads * READ_LEN).div_ceil(COVERAGE);
    let bases = (start..start + READ_LEN).map(|place| scramble(place) as u64 & 3);
    let windows = bases.scan(0, move |kmer, base| {
        *kmer = (*kmer << 2 | base) & u64::MAX >> (64 - 2 * k);
        Some(*kmer)
    });
    windows.skip(k - 1)
}

fn count(world: &World) -> Result<(), Box<dyn Error>> {
    let (me, npes) = (world.pe(), world.npes());
    let [reads, k] = arguments::numbers("kmers", [("reads", 10..=1 << 32, 200_000), ("k", 1..=32, 21)])?;
    let counts = world.hash_map::<u64, u32>()?;

    let start = Instant::now();
    for read in (me..reads).step_by(npes) {
        kmers_of(read, reads, k).try_for_each(|kmer| counts.update(kmer, 1, op::Sum))?;
    }
    world.barrier();
    let seconds = start.elapsed().as_secs_f64();

    // Each PE counts all the reads by itself, and keeps the k-mers that are its own.
    let mut serial = HashMap::<u64, u32>::new();
    let own = (0..reads).flat_map(|read| kmers_of(read, reads, k)).filter(|kmer| counts.owner(kmer) == me);
    own.for_each(|kmer| *serial.entry(kmer).or_default() += 1);
    let wrong = counts.iter_local().filter(|(kmer, count)| serial.remove(kmer) != Some(*count)).count();
    let [distinct, errors] = world.reduce([counts.local_len(), wrong + serial.len()], op::Sum);
    if me == 0 {
        println!("K-mers: {distinct} distinct {k}-mers in {reads} reads on {npes} PEs in {seconds:.3} s");
        println!("Mkmers/s: {:.6}", (reads * (READ_LEN - k + 1)) as f64 / seconds * 1e-6);
        println!("errors: {errors}");
    }
    if errors == 0 { Ok(()) } else { Err("the counts differ from the serial ones".into()) }
}

fn main() {
    oneside::run(count);
}
