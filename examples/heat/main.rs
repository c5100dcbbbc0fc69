//! Heat diffusion on a square with cold edges, by a five-point stencil. Each PE has a band of rows.
//!
//! `SHMEM_NPES=2 cargo run --release --example heat [side] [steps]`
//!
//! Halos travel by `put_signal`, and the loop has no barrier. The start is the slowest mode of the stencil,
//! which only shrinks by a known factor at each step, so the answer can be checked at every point.

#![forbid(unsafe_code)]

#[path = "../arguments/mod.rs"]
mod arguments;

use std::error::Error;
use std::f64::consts::PI;
use std::time::Instant;

use oneside::{Cmp, Signal, SignalOp, SymVec, World, op};

const TOLERANCE: f64 = 1e-9;

/// Where the rows of the neighbours land: a slot for each side, for even and for odd steps. A PE sends a
/// step's row only once it has its neighbour's row of the step before, so that neighbour has emptied the slot.
struct Halos<'world> {
    slots: SymVec<'world, f64>,
    arrived: [Signal<'world>; 4],
    pe: usize,
    /// Above and below.
    neighbours: [Option<usize>; 2],
    width: usize,
    rows: usize,
}

impl Halos<'_> {
    fn send(&self, grid: &[f64], step: usize) -> oneside::Result<()> {
        for (side, row) in [(0, 1), (1, self.rows)] {
            let Some(pe) = self.neighbours[side] else { continue };
            let slot = step % 2 * 2 + 1 - side;
            let row = &grid[row * self.width..][..self.width];
            self.slots.put_signal(
                pe,
                slot * self.width,
                row,
                &self.arrived[slot],
                SignalOp::Set(step as u64 + 1),
            )?;
        }
        Ok(())
    }

    fn receive(&self, grid: &mut [f64], step: usize) -> oneside::Result<()> {
        for (side, row) in [(0, 0), (1, self.rows + 1)] {
            if self.neighbours[side].is_some() {
                let slot = step % 2 * 2 + side;
                self.arrived[slot].wait_until(Cmp::Gt, step as u64);
                self.slots.get(self.pe, slot * self.width, &mut grid[row * self.width..][..self.width])?;
            }
        }
        Ok(())
    }
}

#[inline(never)]
fn relax(new: &mut [f64], old: &[f64], row: usize, width: usize) {
    let (first, side) = (row * width + 1, width - 2);
    let from = |start| &old[start..][..side];
    let [up, left, centre, right, down] =
        [from(first - width), from(first - 1), from(first), from(first + 1), from(first + width)];
    let new = &mut new[first..][..side];
    for x in 0..side {
        new[x] = 0.2 * (up[x] + left[x] + centre[x] + right[x] + down[x]);
    }
}

fn heat(world: &World) -> Result<(), Box<dyn Error>> {
    let (pe, npes) = (world.pe(), world.npes());
    let [side, steps] = arguments::numbers(
        "heat",
        [("side", npes..=1 << 20, npes.max(256)), ("steps", 1..=1 << 30, 20_000)],
    )?;
    let first = pe * side / npes;
    let (rows, width) = ((pe + 1) * side / npes - first, side + 2);
    let halos = Halos {
        slots: world.alloc(4 * width)?,
        arrived: [world.signal()?, world.signal()?, world.signal()?, world.signal()?],
        pe,
        neighbours: [pe.checked_sub(1), Some(pe + 1).filter(|&below| below < npes)],
        width,
        rows,
    };

    let angle = PI / (side + 1) as f64;
    let points = || (1..=rows).flat_map(|y| (1..=side).map(move |x| (y, x)));
    let mode = |y, x| (angle * (first + y) as f64).sin() * (angle * x as f64).sin();
    let mut old = vec![0.0; (rows + 2) * width];
    points().for_each(|(y, x)| old[y * width + x] = mode(y, x));
    let mut new = old.clone();

    world.barrier();
    let start = Instant::now();
    halos.send(&old, 0)?;
    for step in 0..steps {
        halos.receive(&mut old, step)?;
        // The edge rows come first, so that they travel while the rest is computed.
        relax(&mut new, &old, 1, width);
        relax(&mut new, &old, rows, width);
        halos.send(&new, step + 1)?;
        (2..rows).for_each(|row| relax(&mut new, &old, row, width));
        std::mem::swap(&mut old, &mut new);
    }
    world.barrier();
    let seconds = start.elapsed().as_secs_f64();

    let height = (0.2 + 0.8 * angle.cos()).powf(steps as f64);
    let is_right = |&(y, x): &(usize, usize)| {
        (old[y * width + x] - height * mode(y, x)).abs() <= TOLERANCE * height + f64::MIN_POSITIVE
    };
    let errors = world.reduce(rows * side - points().filter(is_right).count(), op::Sum);
    if pe == 0 {
        println!("Heat: {steps} steps of {side} x {side} points on {npes} PEs in {seconds:.3} s");
        println!("Mpoints/s: {:.3}", (side * side) as f64 * steps as f64 / seconds * 1e-6);
        println!("errors: {errors}");
    }
    if errors == 0 { Ok(()) } else { Err(format!("{errors} points are wrong").into()) }
}

fn main() {
    oneside::run(heat);
}
