//! PageRank by power iteration, on a random graph in which a few pages get most of the links.
//!
//! `SHMEM_NPES=4 cargo run --release --example pagerank [log2 of the pages] [iterations]`
//!
//! Each PE has some pages and their links. In each iteration it adds their shares to the targets in one batch.

#![forbid(unsafe_code)]

#[path = "../arguments/mod.rs"]
mod arguments;

use std::error::Error;
use std::time::Instant;

use oneside::{Distribution, World, op};

const DAMPING: f64 = 0.85;

/// Stands in for a random number.
fn scramble(value: usize) -> usize {
    let round = |value: usize| (value ^ value >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    round(round(round(value + 1))) >> 16
}

fn degree(page: usize) -> usize {
    1 + scramble(page) % 31
}

/// The pages that `page` links to. Those with low numbers are the popular ones.
fn links(page: usize, pages: usize) -> impl Iterator<Item = usize> {
    let draw = move |nth| scramble(scramble(page) + nth) % pages;
    (0..degree(page)).map(move |nth| draw(2 * nth) * draw(2 * nth + 1) / pages)
}

/// The rank of a page that its links bring this `sum`.
fn rank(sum: f64, pages: usize) -> f64 {
    (1.0 - DAMPING) / pages as f64 + DAMPING * sum
}

fn serial_ranks(pages: usize, iterations: usize) -> Vec<f64> {
    (0..iterations).fold(vec![1.0 / pages as f64; pages], |ranks, _| {
        let mut sums = vec![0.0; pages];
        for (page, rank) in ranks.into_iter().enumerate() {
            links(page, pages).for_each(|target| sums[target] += rank / degree(page) as f64);
        }
        sums.into_iter().map(|sum| rank(sum, pages)).collect()
    })
}

fn pagerank(world: &World) -> Result<(), Box<dyn Error>> {
    let (me, npes) = (world.pe(), world.npes());
    let wanted = [("log2 of the pages", 1..=31, 20), ("iterations", 1..=1000, 10)];
    let [scale, iterations] = arguments::numbers("pagerank", wanted)?;
    let pages = 1 << scale;
    // Cyclic, so that the popular pages are spread over the PEs.
    let owners = Distribution::cyclic(pages, npes);
    let targets: Vec<usize> = owners.indices(me).flat_map(|page| links(page, pages)).collect();
    let mut ranks = vec![1.0 / pages as f64; owners.count(me)];
    let (mut sums, mut shares) = (world.alloc::<f64>(owners.part_len())?, Vec::new());

    let start = Instant::now();
    for _ in 0..iterations {
        shares.clear();
        for (degree, rank) in owners.indices(me).map(degree).zip(&ranks) {
            shares.extend(std::iter::repeat_n(rank / degree as f64, degree));
        }
        sums.global(owners)?.scatter_add(&targets, &shares)?;
        world.exclusive(&mut sums, |_, mine| {
            ranks.iter_mut().zip(mine).for_each(|(new, sum)| *new = rank(std::mem::take(sum), pages));
        });
    }
    let seconds = start.elapsed().as_secs_f64();

    // The order of the additions differs, and so does their rounding.
    let serial = serial_ranks(pages, iterations);
    let right =
        owners.indices(me).zip(&ranks).filter(|&(page, rank)| (rank / serial[page] - 1.0).abs() < 1e-9);
    let [edges, errors] = world.reduce([targets.len(), ranks.len() - right.count()], op::Sum);
    if me == 0 {
        println!("PageRank: {pages} pages and {edges} links on {npes} PEs in {seconds:.3} s");
        println!("Mlinks/s: {:.6}", (edges * iterations) as f64 / seconds * 1e-6);
        println!("errors: {errors}");
    }
    if errors == 0 { Ok(()) } else { Err("the ranks differ from the serial ones".into()) }
}

fn main() {
    oneside::run(pagerank);
}
