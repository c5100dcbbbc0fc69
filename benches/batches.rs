//! Batch operations beside the element loops that they replace: 5 million random indices on each PE, into 2^20
//! elements. Prints the median of five passes, in ns for each index, of the slowest PE.
//!
//! `SHMEM_NPES=2 cargo bench --bench batches`, with `SHMEM_TRANSPORT=ofi` for the network.

use std::hint::black_box;
use std::time::Instant;

use oneside::{Distribution, Result, World, op};

const LEN: usize = 1 << 20;
const INDICES: usize = 5_000_000;
/// So many of them serve as keys of a map, and as questions.
const KEYS: usize = 1_000_000;

fn time(world: &World, name: &str, count: usize, mut pass: impl FnMut() -> Result<()>) -> Result<()> {
    let mut times = [0.0; 5];
    for time in &mut times {
        world.barrier();
        let start = Instant::now();
        pass()?;
        world.quiet()?;
        *time = world.reduce(start.elapsed().as_secs_f64() * 1e9 / count as f64, op::Max);
    }
    times.sort_by(f64::total_cmp);
    if world.pe() == 0 {
        println!("{name:32}{:10.1} ns", times[2]);
    }
    Ok(())
}

fn main() {
    oneside::run(|world| -> Result<()> {
        let scramble = |value: usize| (value ^ value >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let at: Vec<_> =
            (0..INDICES).map(|nth| scramble(scramble(nth + world.pe() * INDICES + 1)) >> 44).collect();
        let (ones, halves, mut out) = (vec![1u64; INDICES], vec![0.5; INDICES], vec![0; INDICES]);
        let blocks = Distribution::block(LEN, world.npes());
        let (integers, floats) =
            (world.alloc::<u64>(blocks.part_len())?, world.alloc::<f64>(blocks.part_len())?);
        let (array, sums) = (integers.global(blocks)?, floats.global(blocks)?);

        time(world, "add, in a loop", INDICES, || {
            at.iter().try_for_each(|&index| array.atomic(index).add(1))
        })?;
        time(world, "scatter_add", INDICES, || array.scatter_add(&at, &ones))?;
        // Too few to repeat much.
        time(world, "scatter_add of 2^20", LEN, || array.scatter_add(&at[..LEN], &ones[..LEN]))?;
        time(world, "scatter_add of f64", INDICES, || sums.scatter_add(&at, &halves))?;
        time(world, "scatter_fetch_add", INDICES, || array.scatter_fetch_add(&at, &ones, &mut out))?;
        time(world, "write, in a loop", INDICES, || at.iter().try_for_each(|&index| array.write(index, 1)))?;
        time(world, "scatter", INDICES, || array.scatter(&at, &ones))?;
        // Over a network each read is a round trip.
        let reads = if world.shared_team().npes() == world.npes() { INDICES } else { 10_000 };
        time(world, "read, in a loop", reads, || {
            at[..reads]
                .iter()
                .zip(&mut out)
                .try_for_each(|(&index, out)| array.read(index).map(|value| *out = value))
        })?;
        time(world, "get, in a scope", INDICES, || {
            world.scope(|scope| {
                at.iter().zip(out.chunks_mut(1)).try_for_each(|(&index, out)| {
                    let (pe, at) = blocks.locate(index)?;
                    scope.get(&integers, pe, at, out)
                })
            })
        })?;
        time(world, "gather", INDICES, || array.gather(&at, &mut out))?;
        time(world, "gather of 2^20", LEN, || array.gather(&at[..LEN], &mut out[..LEN]))?;

        // What the memory allows.
        let mut private = vec![0u64; LEN];
        time(world, "plain adds, private array", INDICES, || {
            at.iter().zip(&ones).for_each(|(&index, one)| private[index] += one);
            Ok(())
        })?;
        time(world, "plain reads, private array", INDICES, || {
            at.iter().zip(black_box(&mut out)).for_each(|(&index, out)| *out = private[index]);
            Ok(())
        })?;

        let (at, ones) = (&at[..KEYS], &ones[..KEYS]);
        let map = world.hash_map::<usize, u64>()?;
        time(world, "map: update, in a loop", KEYS, || {
            at.iter().try_for_each(|&key| map.update(key, 1, op::Sum))
        })?;
        time(world, "map: update_many", KEYS, || map.update_many(at, ones, op::Sum))?;
        time(world, "map: get, in a loop", 2000, || {
            at[..2000].iter().try_for_each(|key| map.get(key).map(drop))
        })?;
        time(world, "map: get_many", KEYS, || map.get_many(at).map(|values| drop(black_box(values))))?;
        let questions = || at.iter().map(|&index| (index % world.npes(), index));
        time(world, "ask", KEYS, || {
            black_box(world.ask(questions(), |_, index| index + 1));
            Ok(())
        })
    });
}
