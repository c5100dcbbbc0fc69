//! Integer bucket sort, as in ISx: each PE owns a range of keys, and every PE sends it those that it has.
//!
//! `SHMEM_NPES=4 cargo run --release --example sort [keys on each PE]`
//!
//! A sender claims room in a bucket with an atomic add, and puts its keys there with no help from the owner.

#![forbid(unsafe_code)]

#[path = "../arguments/mod.rs"]
mod arguments;

use std::error::Error;
use std::time::Instant;

use oneside::{World, op};

/// Each PE owns this many values of a key.
const BUCKET_WIDTH: usize = 1 << 16;

/// Stands in for a random number, and for a hash.
fn scramble(value: u64) -> u64 {
    let round = |value: u64| (value ^ value >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    round(round(round(value + 1))) >> 16
}

/// A digest of the keys that their order does not change.
fn digest(keys: &[u32]) -> [u64; 2] {
    [keys.len() as u64, keys.iter().fold(0, |sum, &key| sum.wrapping_add(scramble(key.into())))]
}

/// Sorts `keys` by their classes, by counting. Also gives where each class ends.
fn counting_sort(keys: &[u32], classes: usize, class: impl Fn(usize) -> usize) -> (Vec<u32>, Vec<usize>) {
    let mut next = vec![0; classes];
    keys.iter().for_each(|&key| next[class(key as usize)] += 1);
    next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    let mut sorted = vec![0; keys.len()];
    for &key in keys {
        let place = &mut next[class(key as usize)];
        sorted[*place] = key;
        *place += 1;
    }
    (sorted, next)
}

fn sort(world: &World) -> Result<(), Box<dyn Error>> {
    let (me, npes) = (world.pe(), world.npes());
    let [count] = arguments::numbers("sort", [("keys on each PE", 1..=1 << 32, 1 << 23)])?;
    let values = u32::try_from(npes * BUCKET_WIDTH).map_err(|_| "too many PEs for 32-bit keys")?;
    let key = |index| (scramble(index as u64) % u64::from(values)) as u32;
    let keys: Vec<u32> = (me * count..(me + 1) * count).map(key).collect();
    // The keys are uniform, so ten standard deviations are room enough.
    let mut bucket = world.alloc(count + 10 * count.isqrt() + 10)?;
    let filled = world.cell()?;

    let start = Instant::now();
    let (by_owner, ends) = counting_sort(&keys, npes, |key| key / BUCKET_WIDTH);
    // Each PE starts with its own bucket, so that they do not all write to one at once.
    for pe in (me..npes).chain(0..me) {
        let theirs = &by_owner[if pe == 0 { 0 } else { ends[pe - 1] }..ends[pe]];
        bucket.put(pe, filled.atomic(pe).fetch_add(theirs.len())?, theirs)?;
    }
    let sorted = world.exclusive(&mut bucket, |_, mine| {
        filled.read(me).map(|len| counting_sort(&mine[..len], BUCKET_WIDTH, |key| key % BUCKET_WIDTH).0)
    })?;
    let seconds = start.elapsed().as_secs_f64();

    let mut digests = [digest(&keys), digest(&sorted)];
    world.reduce_slice(digests.as_flattened_mut(), op::Sum);
    let strays = sorted.iter().filter(|&&key| key as usize / BUCKET_WIDTH != me).count();
    let errors = world.reduce(strays + usize::from(!sorted.is_sorted()), op::Sum)
        + usize::from(digests[0] != digests[1]);
    if me == 0 {
        println!("Sort: {count} keys on each of {npes} PEs in {seconds:.3} s");
        println!("Mkeys/s: {:.6}", (count * npes) as f64 / seconds * 1e-6);
        println!("errors: {errors}");
    }
    if errors == 0 { Ok(()) } else { Err("the keys are not the same ones in order".into()) }
}

fn main() {
    oneside::run(sort);
}
