//! One array spread over the parts of a vector. It only maps indices; the vector checks every access.

use bytemuck::Pod;
use oneside_runtime::{ErrorKind, Result, Word};

use super::{Atomic, SymVec};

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
    pub fn locate(&self, index: usize) -> Result<(usize, usize)> {
        if index >= self.len {
            return Err(ErrorKind::OutOfBounds { at: index, count: 1, len: self.len }.into());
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

/// A vector seen as one array, whose elements are named without their PEs. See [`SymVec::global`].
#[derive(Clone, Copy, Debug)]
pub struct Global<'vector, T> {
    vector: &'vector SymVec<'vector, T>,
    distribution: Distribution,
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
    pub fn global(&self, distribution: Distribution) -> Result<Global<'_, T>> {
        self.address(0, distribution.part_len())?;
        Ok(Global { vector: self, distribution })
    }
}

impl<'vector, T: Pod> Global<'vector, T> {
    /// The element `index`. Local, and complete on return.
    #[inline(always)]
    pub fn read(&self, index: usize) -> Result<T> {
        let (pe, at) = self.distribution.locate(index)?;
        self.vector.read(pe, at)
    }

    /// Sets the element `index`. Local: it is there after the next quiet or barrier.
    #[inline(always)]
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

    /// How many of the `count` elements from `index` lie before the next block, if all are in the array.
    fn head(&self, index: usize, count: usize) -> Result<usize> {
        let Distribution { len, block, .. } = self.distribution;
        super::indices::sealed::Select::select(index, count, len)?;
        Ok(count.min(block - index % block))
    }

    /// Copies `source` to the elements from `index`. Local: they are there after the next quiet or barrier.
    pub fn put(&self, mut index: usize, source: &[T]) -> Result<()> {
        let (head, rest) = source.split_at(self.head(index, source.len())?);
        for run in head.chunks(usize::MAX).chain(rest.chunks(self.distribution.block)) {
            let (pe, at) = self.distribution.locate(index)?;
            self.vector.put(pe, at, run)?;
            index += run.len();
        }
        Ok(())
    }

    /// Copies the elements from `index` to `dest`, from all their PEs at once. Local, and a quiet.
    pub fn get(&self, mut index: usize, dest: &mut [T]) -> Result<()> {
        let (head, rest) = dest.split_at_mut(self.head(index, dest.len())?);
        self.vector.context.scope(|scope| {
            for run in head.chunks_mut(usize::MAX).chain(rest.chunks_mut(self.distribution.block)) {
                let (pe, at) = self.distribution.locate(index)?;
                index += run.len();
                scope.get(self.vector, pe, at, run)?;
            }
            Ok(())
        })
    }
}
