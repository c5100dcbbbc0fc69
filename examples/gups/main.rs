//! HPCC RandomAccess: XORs a stream of random numbers into a table that is spread over all PEs.
//!
//! `SHMEM_NPES=4 cargo run --release --example gups [log2 of the table's size in words]`
//!
//! The default of 22 is a table of 32 MiB. With 27 it is 1 GiB, and measures memory rather than the caches.
//! The updates are atomic, so unlike HPCC this tolerates no wrong word.

#![forbid(unsafe_code)]

#[path = "../arguments/mod.rs"]
mod arguments;

use std::error::Error;
use std::ops::Range;
use std::time::Instant;

use oneside::{World, op};

const UPDATES_PER_WORD: usize = 4;

/// The stream is the powers of x modulo x^64 + x^2 + x + 1, over GF(2).
fn next(value: u64) -> u64 {
    value << 1 ^ if value >> 63 == 1 { 7 } else { 0 }
}

fn multiply(a: u64, b: u64) -> u64 {
    (0..64).rev().fold(0, |product, bit| next(product) ^ if b >> bit & 1 == 1 { a } else { 0 })
}

/// The stream's value after that many steps, by squaring.
fn jump(steps: usize) -> u64 {
    (0..usize::BITS).rev().fold(1, |value, bit| {
        let square = multiply(value, value);
        if steps >> bit & 1 == 1 { next(square) } else { square }
    })
}

/// Undoes the updates to the words `own` from the whole stream, with neither the library nor `jump`, so
/// that a fault in those cannot cancel itself. Gives how many are not back at their first value.
fn count_wrong_words(words: &mut [u64], own: Range<usize>, size: usize) -> usize {
    let mut value: u64 = 1;
    for _ in 0..UPDATES_PER_WORD * size {
        value = next(value);
        if own.contains(&(value as usize & (size - 1))) {
            words[(value as usize & (size - 1)) - own.start] ^= value;
        }
    }
    own.zip(words).filter(|(index, word)| **word != *index as u64).count()
}

fn gups(world: &World) -> Result<(), Box<dyn Error>> {
    let [log_size] = arguments::numbers("gups", [("log2 of the table's size in words", 0..=48, 22)])?;

    // PE p holds words p * block and up, so the last PEs may hold fewer than `block`, or none.
    let size = 1usize << log_size;
    let block = size.div_ceil(world.npes());
    let own = size.min(world.pe() * block)..size.min((world.pe() + 1) * block);
    let mut table = world.alloc(block)?;
    world.exclusive(&mut table, |_, words| {
        own.clone().zip(words).for_each(|(index, word)| *word = index as u64)
    });

    // Each PE takes a stretch of the stream in proportion to its words.
    let start = Instant::now();
    let mut value = jump(UPDATES_PER_WORD * own.start);
    for _ in 0..UPDATES_PER_WORD * own.len() {
        value = next(value);
        let index = value as usize & (size - 1);
        table.atomic(index / block, index % block).xor(value)?;
    }
    world.barrier();
    let seconds = start.elapsed().as_secs_f64();

    let wrong = world.exclusive(&mut table, |_, words| count_wrong_words(words, own, size));
    let errors = world.reduce(wrong, op::Sum);
    if world.pe() == 0 {
        let updates = UPDATES_PER_WORD * size;
        println!(
            "RandomAccess: {updates} updates to 2^{log_size} words on {} PEs in {seconds:.3} s",
            world.npes()
        );
        println!("GUP/s: {:.4}", updates as f64 / seconds * 1e-9);
        println!("errors: {errors}");
    }
    if errors == 0 { Ok(()) } else { Err(format!("{errors} words are wrong").into()) }
}

fn main() {
    oneside::run(gups);
}
