//! Conjugate gradients on the 27-point operator of HPCG. Each PE has a cube, and the cubes make a tower.
//!
//! `SHMEM_NPES=4 cargo run --release --example cg [side of each PE's cube]`
//!
//! Faces travel over channels. The right-hand side is worked out by counting, so that the solution is all ones.

#![forbid(unsafe_code)]

#[path = "../arguments/mod.rs"]
mod arguments;

use std::error::Error;
use std::ops::Range;
use std::time::Instant;

use oneside::{Receiver, Sender, World, op};

const RESIDUAL_REDUCTION: f64 = 1e-10;
const TOLERANCE: f64 = 1e-6;
/// For each point and iteration: the operator, two dot products and three updates.
const FLOPS: usize = 28 + 2 * 2 + 3 * 2;

/// This PE's cube. A vector on it has a layer all round, of zeros or of a neighbour's face.
struct Cube<'world> {
    world: &'world World,
    side: usize,
    upwards: (Sender<'world, f64>, Receiver<'world, f64>),
    downwards: (Sender<'world, f64>, Receiver<'world, f64>),
}

impl Cube<'_> {
    fn plane(&self, z: usize) -> Range<usize> {
        z * (self.side + 2).pow(2)..(z + 1) * (self.side + 2).pow(2)
    }

    /// The coordinates `(z, y)` of each row, and where it is in a vector.
    fn rows(&self) -> impl Iterator<Item = ((usize, usize), Range<usize>)> + use<> {
        let side = self.side;
        (0..side * side).map(move |row| {
            let (z, y) = (row / side + 1, row % side + 1);
            let start = (z * (side + 2) + y) * (side + 2) + 1;
            ((z, y), start..start + side)
        })
    }

    fn exchange_faces(&mut self, vector: &mut [f64]) -> oneside::Result<()> {
        let [below, bottom, top, above] = [0, 1, self.side, self.side + 1].map(|z| self.plane(z));
        // The channels are rings. The ends of the tower send nothing, which leaves the zeros in place.
        let (is_first, is_last) = (self.world.pe() == 0, self.world.pe() + 1 == self.world.npes());
        self.upwards.0.send(if is_last { &[] } else { &vector[top] })?;
        self.downwards.0.send(if is_first { &[] } else { &vector[bottom] })?;
        self.upwards.1.recv(&mut vector[below])?;
        self.downwards.1.recv(&mut vector[above]).map(drop)
    }

    /// Sets each point of `product` to 26 times that of `vector`, less its neighbours.
    fn apply(&mut self, product: &mut [f64], vector: &mut [f64]) -> oneside::Result<()> {
        self.exchange_faces(vector)?;
        let width = self.side + 2;
        for (_, row) in self.rows() {
            let corner = row.start - width * width - width - 1;
            let sums = &mut product[row.clone()];
            sums.iter_mut().zip(&vector[row]).for_each(|(sum, centre)| *sum = 27.0 * centre);
            for line in 0..9 {
                let line = &vector[corner + (line / 3 * width + line % 3) * width..][..width];
                sums.iter_mut()
                    .zip(line.windows(3))
                    .for_each(|(sum, three)| *sum -= three[0] + three[1] + three[2]);
            }
        }
        Ok(())
    }

    /// All but the first and last planes, which may hold the neighbours' faces.
    fn own(&self) -> Range<usize> {
        self.plane(0).end..self.plane(self.side).end
    }

    fn dot(&self, a: &[f64], b: &[f64]) -> f64 {
        let products = a[self.own()].iter().zip(&b[self.own()]).map(|(a, b)| a * b);
        self.world.reduce(products.sum::<f64>(), op::Sum)
    }
}

fn cg(world: &World) -> Result<(), Box<dyn Error>> {
    let (pe, npes) = (world.pe(), world.npes());
    let [side] = arguments::numbers("cg", [("side of each PE's cube", 1..=2048, 64)])?;
    let face = (side + 2).pow(2);
    let mut cube = Cube {
        world,
        side,
        upwards: world.channel((pe + 1) % npes, face)?,
        downwards: world.channel((pe + npes - 1) % npes, face)?,
    };

    let [mut solution, mut residual, mut product] = [(); 3].map(|()| vec![0.0; face * (side + 2)]);
    let inside = |at, len| 1 + usize::from(at > 1) + usize::from(at < len);
    for ((z, y), row) in cube.rows() {
        for (x, at) in (1..).zip(row) {
            residual[at] =
                (27 - inside(x, side) * inside(y, side) * inside(pe * side + z, npes * side)) as f64;
        }
    }
    let mut direction = residual.clone();

    let first_square = cube.dot(&residual, &residual);
    let start = Instant::now();
    let (mut square, mut iterations) = (first_square, 0);
    while square > first_square * RESIDUAL_REDUCTION.powi(2) && iterations < 100 * side {
        cube.apply(&mut product, &mut direction)?;
        let step = square / cube.dot(&direction, &product);
        for at in cube.own() {
            solution[at] += step * direction[at];
            residual[at] -= step * product[at];
        }
        let last_square = std::mem::replace(&mut square, cube.dot(&residual, &residual));
        let keep = square / last_square;
        cube.own().for_each(|at| direction[at] = residual[at] + keep * direction[at]);
        iterations += 1;
    }
    let seconds = start.elapsed().as_secs_f64();

    let points = cube.rows().flat_map(|(_, row)| &solution[row]);
    let right = points.filter(|&&value| (value - 1.0).abs() < TOLERANCE).count();
    let errors = world.reduce(side.pow(3) - right, op::Sum);
    if pe == 0 {
        println!("CG: {iterations} iterations on {side}^3 points on each of {npes} PEs in {seconds:.3} s");
        println!("Mflop/s: {:.4}", (FLOPS * iterations * npes * side.pow(3)) as f64 / seconds * 1e-6);
        println!("errors: {errors}");
    }
    if errors == 0 { Ok(()) } else { Err(format!("{errors} points are wrong").into()) }
}

fn main() {
    oneside::run(cg);
}
