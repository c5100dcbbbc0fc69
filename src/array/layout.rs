//! Where the elements of an N-dimensional array are. It only maps indices; the vector checks every access.
//!
//! The PEs form a grid, numbered with the last axis fastest. Each has one block, and keeps it in row-major order
//! inside its halo. Along an axis, blocks differ in length by one at most, and the longer come first.

use std::array::from_fn;
use std::ops::Range;

use oneside_runtime::{Error, Result};

use crate::Strided;
use crate::indices::bound;

/// The shape of an array, and how it is spread. A plain shape converts to one.
///
/// ```
/// # use oneside::ArrayLayout;
/// // Whole rows on each PE, with a border of one cell, on a cylinder.
/// let layout = ArrayLayout::new([100, 200]).grid([0, 1]).halo(1).periodic([false, true]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct ArrayLayout<const N: usize> {
    pub(super) shape: [usize; N],
    pub(super) grid: [usize; N],
    pub(super) halo: [usize; N],
    periodic: [bool; N],
}

/// A range along each axis.
pub(super) type Rectangle<const N: usize> = [Range<usize>; N];

/// A part of a halo along one axis, or else the block: where it is in the PE's own part, and in the array.
#[derive(Clone)]
struct AxisSpan {
    at: usize,
    source: Range<usize>,
}

impl<const N: usize> From<[usize; N]> for ArrayLayout<N> {
    fn from(shape: [usize; N]) -> Self {
        Self::new(shape)
    }
}

pub(super) fn lens<const N: usize>(rectangle: &Rectangle<N>) -> [usize; N] {
    from_fn(|axis| rectangle[axis].len())
}

/// The position `nth`, in row-major order, among so many along each axis.
fn unravel<const N: usize>(mut nth: usize, lens: [usize; N]) -> [usize; N] {
    let mut position = [0; N];
    for axis in (0..N).rev() {
        (nth, position[axis]) = (nth / lens[axis], nth % lens[axis]);
    }
    position
}

fn ravel<const N: usize>(position: [usize; N], lens: [usize; N]) -> usize {
    (0..N).fold(0, |nth, axis| nth * lens[axis] + position[axis])
}

fn positions<const N: usize>(lens: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..lens.iter().product()).map(move |nth| unravel(nth, lens))
}

/// Cuts a run of row-major indices into rectangles, in order. There are fewer than two for each axis.
pub(super) fn rectangles<const N: usize>(shape: [usize; N], mut run: Range<usize>) -> Vec<Rectangle<N>> {
    let mut all = Vec::new();
    while !run.is_empty() {
        let start = unravel(run.start, shape);
        let step = |axis: usize| shape[axis + 1..].iter().product::<usize>();
        let fits = |&axis: &usize| run.start.is_multiple_of(step(axis)) && step(axis) <= run.len();
        let axis = (0..N).find(fits).expect("the last axis has a step of 1");
        let count = (run.len() / step(axis)).min(shape[axis] - start[axis]);
        let len = |other: usize| {
            if other > axis {
                shape[other]
            } else if other == axis {
                count
            } else {
                1
            }
        };
        all.push(from_fn(|other| start[other]..start[other] + len(other)));
        run.start += count * step(axis);
    }
    all
}

impl<const N: usize> ArrayLayout<N> {
    /// An array of this shape with no halo, on a grid that is chosen to make its blocks compact.
    pub fn new(shape: [usize; N]) -> Self {
        const { assert!(N > 0, "an array has at least one axis") };
        Self { shape, grid: [0; N], halo: [0; N], periodic: [false; N] }
    }

    /// The same with so many PEs along each axis. Those that are 0 are still chosen.
    pub fn grid(self, grid: [usize; N]) -> Self {
        Self { grid, ..self }
    }

    /// The same with a halo so wide on every side of each block.
    pub fn halo(self, width: usize) -> Self {
        self.halos([width; N])
    }

    /// The same with a width of its own for each axis.
    pub fn halos(self, halo: [usize; N]) -> Self {
        Self { halo, ..self }
    }

    /// The same with halos that wrap around the array, along the axes that are `true`.
    pub fn periodic(self, periodic: [bool; N]) -> Self {
        Self { periodic, ..self }
    }

    /// The same with its whole grid, if it can be laid out on `npes` PEs. The methods below need that.
    pub(super) fn on(mut self, npes: usize) -> Result<Self> {
        let padded = (0..N).map(|axis| self.shape[axis].saturating_add(self.halo[axis].saturating_mul(2)));
        if padded.fold(1usize, |product, len| product.saturating_mul(len.max(1))) > isize::MAX as usize {
            let value = format!("{:?}, with a halo of {:?}", self.shape, self.halo);
            return Err(Error::bad_argument("the shape", value, "give one with fewer than 2^63 elements"));
        }
        let given = self.grid;
        let fixed = given.iter().fold(1usize, |product, &count| product.saturating_mul(count.max(1)));
        if !npes.is_multiple_of(fixed) || fixed < npes && !given.contains(&0) {
            let way_out =
                format!("give one whose product is the {npes} PEs, with 0 for any axis to be chosen");
            return Err(Error::bad_argument("the grid", format!("{given:?}"), way_out));
        }
        let (mut left, mut primes) = (npes / fixed, Vec::new());
        for factor in 2..=npes {
            while left.is_multiple_of(factor) {
                left /= factor;
                primes.push(factor);
            }
        }
        self.grid = given.map(|count| count.max(1));
        for prime in primes.into_iter().rev() {
            let free = (0..N).rev().filter(|&axis| given[axis] == 0);
            let longest = free.max_by_key(|&axis| self.shape[axis].div_ceil(self.grid[axis]));
            self.grid[longest.expect("one is free, or no factor is left")] *= prime;
        }
        Ok(self)
    }

    /// The indices along `axis` of the `nth` block there.
    fn extent(&self, axis: usize, nth: usize) -> Range<usize> {
        let (least, longer) = (self.shape[axis] / self.grid[axis], self.shape[axis] % self.grid[axis]);
        let start = |nth: usize| nth * least + nth.min(longer);
        start(nth)..start(nth + 1)
    }

    /// Which block along `axis` has `index`.
    fn block_with(&self, axis: usize, index: usize) -> usize {
        let (least, longer) = (self.shape[axis] / self.grid[axis], self.shape[axis] % self.grid[axis]);
        if index < longer * (least + 1) { index / (least + 1) } else { (index - longer) / least }
    }

    pub(super) fn block(&self, pe: usize) -> Rectangle<N> {
        let position = unravel(pe, self.grid);
        from_fn(|axis| self.extent(axis, position[axis]))
    }

    /// The shape of the block of `pe` with its halo. None is larger than that of PE 0.
    pub(super) fn padded(&self, pe: usize) -> [usize; N] {
        let block = self.block(pe);
        from_fn(|axis| block[axis].len() + 2 * self.halo[axis])
    }

    /// The rectangle of these `lens` from `start`, if it is in the array.
    pub(super) fn select(&self, start: [usize; N], lens: [usize; N]) -> Result<Rectangle<N>> {
        let rectangle = from_fn(|axis| start[axis]..start[axis].saturating_add(lens[axis]));
        self.check(&rectangle).map(|()| rectangle)
    }

    pub(super) fn check(&self, rectangle: &Rectangle<N>) -> Result<()> {
        (0..N).try_for_each(|axis| bound(rectangle[axis].clone(), self.shape[axis]).map(drop))
    }

    /// The PE that has `index`, and its place in that PE's part.
    pub(super) fn locate(&self, index: [usize; N]) -> Result<(usize, usize)> {
        self.select(index, [1; N])?;
        let pe = ravel(from_fn(|axis| self.block_with(axis, index[axis])), self.grid);
        Ok((pe, ravel(self.in_part(pe, index), self.padded(pe))))
    }

    /// The position in the part of `pe` of one of its elements.
    pub(super) fn in_part(&self, pe: usize, index: [usize; N]) -> [usize; N] {
        let block = self.block(pe);
        from_fn(|axis| index[axis] - block[axis].start + self.halo[axis])
    }

    /// The PEs that have some of `rectangle`, and what each has.
    pub(super) fn pieces(&self, rectangle: &Rectangle<N>) -> Vec<(usize, Rectangle<N>)> {
        if rectangle.iter().any(Range::is_empty) {
            return Vec::new();
        }
        let blocks: Rectangle<N> = from_fn(|axis| {
            self.block_with(axis, rectangle[axis].start)..self.block_with(axis, rectangle[axis].end - 1) + 1
        });
        let piece = |position: [usize; N]| {
            let pe = ravel(from_fn(|axis| blocks[axis].start + position[axis]), self.grid);
            let (block, all) = (self.block(pe), rectangle);
            (pe, from_fn(|axis| block[axis].start.max(all[axis].start)..block[axis].end.min(all[axis].end)))
        };
        positions(lens(&blocks)).map(piece).collect()
    }

    /// The strided transfers that cover these `lens`, none 0, from `start` in the part of `pe`, in row-major order.
    /// Also gives the number of elements in each.
    pub(super) fn transfers(
        &self,
        pe: usize,
        start: [usize; N],
        lens: [usize; N],
    ) -> (impl Iterator<Item = Strided> + use<N>, usize) {
        let padded = self.padded(pe);
        // From this axis on the elements have no gaps, and the one before it is strided.
        let dense = (1..N).rev().find(|&axis| lens[axis] < padded[axis]).unwrap_or(0);
        let (block, stride) = (lens[dense..].iter().product(), padded[dense..].iter().product());
        let outer = from_fn::<_, N, _>(|axis| if axis + 1 < dense { lens[axis] } else { 1 });
        let first = move |position: [usize; N]| ravel(from_fn(|axis| start[axis] + position[axis]), padded);
        let transfers =
            positions(outer).map(move |position| Strided::new(first(position), stride).blocks_of(block));
        (transfers, lens[dense.saturating_sub(1)..].iter().product())
    }

    /// What the part of `pe` shows along `axis`: first its block, and then its halo, as far as that is in the array.
    fn spans(&self, pe: usize, axis: usize) -> Vec<AxisSpan> {
        let (block, width, len) = (self.block(pe)[axis].clone(), self.halo[axis], self.shape[axis] as isize);
        let mut spans = vec![AxisSpan { at: width, source: block.clone() }];
        for mut side in [0..width, width + block.len()..2 * width + block.len()] {
            while !side.is_empty() {
                let index = (block.start + side.start) as isize - width as isize;
                let start = index.rem_euclid(len) as usize;
                let count = side.len().min(len as usize - start);
                if self.periodic[axis] || index == start as isize {
                    spans.push(AxisSpan { at: side.start, source: start..start + count });
                }
                side.start += count;
            }
        }
        spans
    }

    /// The rectangles of the array that the halo of `pe` shows, corners included, each with its place in that part.
    pub(super) fn halo_sources(&self, pe: usize) -> Vec<([usize; N], Rectangle<N>)> {
        if self.block(pe).iter().any(Range::is_empty) {
            return Vec::new();
        }
        let spans: [_; N] = from_fn(|axis| self.spans(pe, axis));
        let source = |chosen: [usize; N]| {
            let span = |axis: usize| &spans[axis][chosen[axis]];
            (from_fn(|axis| span(axis).at), from_fn(|axis| span(axis).source.clone()))
        };
        positions(from_fn(|axis| spans[axis].len())).skip(1).map(source).collect()
    }
}
