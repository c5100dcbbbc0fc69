//! One array spread over the parts of a vector. It only maps indices; the vector checks every access.

use bytemuck::Pod;
use oneside_runtime::{ErrorKind, Mode, Result, Strides, Word};

use super::{Atomic, SymVec};
use crate::caller::{AtCaller, at_caller};
use crate::indices::sealed::Select;

/// How the indices of an array are dealt out to PEs: in blocks, to each PE in turn. All its methods are local.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distribution {
    len: usize,
    npes: usize,
    block: usize,
}

impl Distribution {
    /// One block for each of `npes` PEs. The last may be shorter, or empty.
    ///
    /// # Panics
    /// If `npes` is 0.
    #[track_caller]
    pub fn block(len: usize, npes: usize) -> Self {
        Self::block_cyclic(len, npes, len.div_ceil(npes.max(1)).max(1))
    }

    /// One element to each of `npes` PEs in turn.
    ///
    /// # Panics
    /// If `npes` is 0.
    #[track_caller]
    pub fn cyclic(len: usize, npes: usize) -> Self {
        Self::block_cyclic(len, npes, 1)
    }

    /// `block` elements to each of `npes` PEs in turn.
    ///
    /// # Panics
    /// If `npes` or `block` is 0.
    #[track_caller]
    pub fn block_cyclic(len: usize, npes: usize, block: usize) -> Self {
        assert!(npes > 0 && block > 0, "cannot deal blocks of {block} to {npes} PEs; give 1 or more of each");
        Self { len, npes, block }
    }

    /// The number of elements in the array.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the array has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// All that it is, for PEs to compare.
    #[cfg(feature = "npy")]
    pub(crate) fn key(&self) -> [usize; 3] {
        [self.len, self.npes, self.block]
    }

    /// No PE from this one on gets an element.
    pub(crate) fn pes_in_use(&self) -> usize {
        self.npes.min(self.len.div_ceil(self.block))
    }

    /// [`Distribution::locate`] for many indices that are known to be in the array, with no division.
    #[inline]
    pub(crate) fn locator(&self) -> impl Fn(usize) -> (usize, usize) + Copy + use<> {
        let (block, npes) = (Divisor::new(self.block), Divisor::new(self.npes));
        let has_one_round = self.len.div_ceil(self.block) <= self.npes;
        move |index| {
            let (number, within) = block.divide(index);
            if has_one_round {
                return (number, within);
            }
            let (round, pe) = npes.divide(number);
            (pe, round * block.by + within)
        }
    }

    /// The most elements that a PE gets, which is the length to allocate.
    pub fn part_len(&self) -> usize {
        self.count(0)
    }

    /// The number of elements that `pe` gets.
    pub fn count(&self, pe: usize) -> usize {
        let (whole, rest) = (self.len / self.block, self.len % self.block);
        if pe >= self.npes {
            return 0;
        }
        let (rounds, last) = (whole / self.npes, whole % self.npes);
        (rounds + usize::from(pe < last)) * self.block + if pe == last { rest } else { 0 }
    }

    /// The indices of the elements of `pe`, in the order of its part.
    pub fn indices(&self, pe: usize) -> impl ExactSizeIterator<Item = usize> + Clone + use<> {
        let Self { npes, block, .. } = *self;
        (0..self.count(pe)).map(move |at| (at / block * npes + pe) * block + at % block)
    }

    /// The PE that has the element `index`, and its place in that PE's part.
    #[inline(always)]
    #[track_caller]
    pub fn locate(&self, index: usize) -> Result<(usize, usize)> {
        if index >= self.len {
            return Err(ErrorKind::OutOfBounds { at: index, count: 1, len: self.len }.into()).at_caller();
        }
        let (number, within) = (index / self.block, index % self.block);
        // A block distribution is spared the second division.
        Ok(if number < self.npes {
            (number, within)
        } else {
            (number % self.npes, number / self.npes * self.block + within)
        })
    }
}

#[derive(Clone, Copy)]
struct Divisor {
    by: usize,
    reciprocal: usize,
}

impl Divisor {
    fn new(by: usize) -> Self {
        Self { by, reciprocal: usize::MAX / by }
    }

    /// The quotient and the remainder. The reciprocal gives a quotient that is right, or one too low.
    #[inline(always)]
    fn divide(self, number: usize) -> (usize, usize) {
        let quotient = ((number as u128 * self.reciprocal as u128) >> usize::BITS) as usize;
        let rest = number - quotient * self.by;
        std::hint::select_unpredictable(
            rest >= self.by,
            (quotient + 1, rest.wrapping_sub(self.by)),
            (quotient, rest),
        )
    }
}

/// Blocks of one PE that follow each other in its part, and are a round apart in the array.
struct StridedRun {
    pe: usize,
    /// The place of the first in the part, and in the caller's slice.
    at: usize,
    first: usize,
    block: usize,
    count: usize,
}

/// A vector seen as one array, whose elements are named without their PEs. See [`SymVec::global`].
#[derive(Clone, Copy, Debug)]
pub struct Global<'vector, T> {
    pub(crate) vector: &'vector SymVec<'vector, T>,
    pub(crate) distribution: Distribution,
}

impl<T: Pod> SymVec<'_, T> {
    /// A view of all parts as one array. It is an error if they are too short for `distribution`. Local.
    ///
    /// ```
    /// # oneside::run(|world| -> oneside::Result<()> {
    /// let cyclic = oneside::Distribution::cyclic(10, world.npes());
    /// let mut squares = world.alloc::<usize>(cyclic.part_len())?;
    /// world.exclusive(&mut squares, |world, mine| {
    ///     cyclic.indices(world.pe()).zip(mine).for_each(|(index, square)| *square = index * index);
    /// });
    /// assert_eq!(squares.global(cyclic)?.read(7)?, 49);
    /// # Ok(()) });
    /// ```
    #[inline]
    #[track_caller]
    pub fn global(&self, distribution: Distribution) -> Result<Global<'_, T>> {
        self.address(0, distribution.part_len()).at_caller()?;
        Ok(Global { vector: self, distribution })
    }
}

impl<'vector, T: Pod> Global<'vector, T> {
    /// How its elements are dealt out. Local.
    pub fn distribution(&self) -> Distribution {
        self.distribution
    }

    /// The number of its elements, on all PEs together. Local.
    pub fn len(&self) -> usize {
        self.distribution.len
    }

    /// Whether it has no elements. Local.
    pub fn is_empty(&self) -> bool {
        self.distribution.len == 0
    }

    /// The element `index`. Local, and complete on return.
    #[inline(always)]
    #[track_caller]
    pub fn read(&self, index: usize) -> Result<T> {
        let (pe, at) = self.distribution.locate(index)?;
        self.vector.read(pe, at)
    }

    /// Sets the element `index`. Local: it is there after the next quiet or barrier.
    #[inline(always)]
    #[track_caller]
    pub fn write(&self, index: usize, value: T) -> Result<()> {
        let (pe, at) = self.distribution.locate(index)?;
        self.vector.write(pe, at, value)
    }

    /// The element `index`, for atomic operations, which report a bad index. Local.
    #[inline(always)]
    pub fn atomic(&self, index: usize) -> Atomic<'vector, T>
    where
        T: Word,
    {
        if index >= self.distribution.len {
            // Its operations refuse `index` against this length.
            let mut outside = self.vector.atomic(0, index);
            outside.len = self.distribution.len;
            return outside;
        }
        let (pe, at) = self.distribution.locate(index).expect("checked above");
        self.vector.atomic(pe, at)
    }

    /// Cuts the `count` elements from `index` into one run for each PE, and at each end the part of a block. Also
    /// gives the length of a round.
    fn runs(&self, index: usize, count: usize) -> Result<(impl Iterator<Item = StridedRun> + use<T>, isize)> {
        let Distribution { len, npes, block } = self.distribution;
        index.select(count, len)?;
        let count = if size_of::<T>() == 0 { 0 } else { count };
        let head = count.min((block - index % block) % block);
        let (whole, tail) = ((count - head) / block, (count - head) % block);
        let middle =
            (0..whole.min(npes)).map(move |nth| (head + nth * block, block, (whole - nth).div_ceil(npes)));
        let locate = self.distribution.locator();
        let runs = [(0, head, 1), (count - tail, tail, 1)].into_iter().filter(|run| run.1 > 0).chain(middle);
        let runs = runs.map(move |(first, block, count)| {
            let (pe, at) = locate(index + first);
            StridedRun { pe, at, first, block, count }
        });
        // Where a round is longer than the slice, no run has a second block.
        Ok((runs, npes.saturating_mul(block).min(count) as isize))
    }

    /// Copies `source` to the elements from `index`, in one strided transfer for each PE. Local: they are there after
    /// the next quiet or barrier.
    #[track_caller]
    pub fn put(&self, index: usize, source: &[T]) -> Result<()> {
        at_caller(|| {
            let (mut runs, round) = self.runs(index, source.len())?;
            runs.try_for_each(|StridedRun { pe, at, first, block, count }| {
                if count == 1 {
                    return self.vector.put(pe, at, &source[first..][..block]);
                }
                let dest = self.vector.address(at, block * count)?;
                let strides = Strides { dest: block as isize, source: round, block, count };
                // SAFETY: the blocks are in the vector and in the slice, and the put is blocking.
                unsafe {
                    self.vector.context.put_strided(dest, &source[first..], strides, pe, Mode::Blocking)
                }
            })
        })
    }

    /// Copies the elements from `index` to `dest`, in one strided transfer for each PE, all at once. Local, and a
    /// quiet.
    #[track_caller]
    pub fn get(&self, index: usize, dest: &mut [T]) -> Result<()> {
        at_caller(|| {
            let (mut runs, round) = self.runs(index, dest.len())?;
            let (context, dest) = (self.vector.context, dest.as_mut_ptr());
            context.scope(|_| {
                runs.try_for_each(|StridedRun { pe, at, first, block, count }| {
                    let source = self.vector.address(at, block * count)?;
                    if count == 1 {
                        // SAFETY: the block is in the slice, which is borrowed until the scope ends, and in no other run.
                        return unsafe {
                            context.get(
                                std::slice::from_raw_parts_mut(dest.add(first), block),
                                source,
                                pe,
                                Mode::Nbi,
                            )
                        };
                    }
                    let strides = Strides { dest: round, source: block as isize, block, count };
                    // SAFETY: the blocks are in the vector and in the slice, which is borrowed until the scope ends.
                    unsafe { context.get_strided(dest.add(first), source, strides, pe, Mode::Nbi) }
                })
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn size() -> impl Strategy<Value = usize> {
        prop_oneof![
            1..9usize,
            1..5000usize,
            (0..64u32).prop_map(|bit| 1 << bit),
            1..=usize::MAX,
            Just(usize::MAX)
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5000, ..Default::default() })]

        #[test]
        fn the_locator_agrees_with_division(len in size(), npes in size(), block in size(), index in size()) {
            let distribution = Distribution::block_cyclic(len, npes, block);
            for index in [index % len, len - 1] {
                let (pe, at) = distribution.locator()(index);
                prop_assert_eq!((pe, at), distribution.locate(index).unwrap());
                prop_assert!(pe < distribution.pes_in_use() && at < distribution.part_len());
            }
        }
    }
}
