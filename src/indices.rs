//! Which elements of a part a transfer covers. What this module lets through lies inside the part.

use std::ops::{Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use oneside_runtime::{Error, ErrorKind, Result};

/// The remote elements of a put or get: the index of the first, a range as long as the local slice, or
/// [`Strided`].
pub trait Indices: sealed::Select {}

impl<I: sealed::Select> Indices for I {}

pub(crate) mod sealed {
    pub trait Select {
        /// The first of `count` elements in a part of `len`, and their pattern if they have gaps.
        fn select(self, count: usize, len: usize) -> crate::Result<(usize, Option<super::Strided>)>;
    }
}

impl sealed::Select for usize {
    #[inline(always)]
    fn select(self, count: usize, len: usize) -> Result<(usize, Option<Strided>)> {
        if self <= len && count <= len - self {
            Ok((self, None))
        } else {
            Err(ErrorKind::OutOfBounds { at: self, count, len }.into())
        }
    }
}

/// The start and the length of `range`, if it lies in a part of `len`.
#[inline(always)]
pub(crate) fn bound(range: impl RangeBounds<usize>, len: usize) -> Result<(usize, usize)> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len.max(start),
    };
    let backwards =
        || Error::bad_argument("the range", format!("{start}..{end}"), "put the lower bound first");
    let count = end.checked_sub(start).ok_or_else(backwards)?;
    sealed::Select::select(start, count, len).map(|_| (start, count))
}

macro_rules! ranges {
    ($($range:ty),*) => {$(
        impl sealed::Select for $range {
            #[inline(always)]
            fn select(self, count: usize, len: usize) -> Result<(usize, Option<Strided>)> {
                match bound(self, len)? {
                    (start, range) if range == count => Ok((start, None)),
                    (_, range) => Err(ErrorKind::LengthMismatch { range, slice: count }.into()),
                }
            }
        }
    )*};
}
ranges!(
    Range<usize>,
    RangeInclusive<usize>,
    RangeFrom<usize>,
    RangeTo<usize>,
    RangeToInclusive<usize>,
    RangeFull
);

/// Remote elements at regular intervals, such as a column of a matrix. The local slice has no gaps, and its
/// length says how many there are.
///
/// ```
/// # oneside::run(|world| -> oneside::Result<()> {
/// let matrix = world.alloc::<u32>(3 * 4)?;
/// matrix.put(world.pe(), oneside::Strided::new(1, 4), &[7, 8, 9])?;
/// world.quiet()?;
/// assert_eq!(matrix.to_vec(world.pe(), 4..8)?, [0, 8, 0, 0]);
/// # Ok(()) });
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided {
    start: usize,
    pub(crate) stride: usize,
    pub(crate) block: usize,
}

impl Strided {
    /// The elements `start`, `start + stride`, ... Local.
    pub fn new(start: usize, stride: usize) -> Self {
        Self { start, stride, block: 1 }
    }

    /// The same with `block` elements in a row at each of those places. Local.
    #[must_use]
    pub fn blocks_of(self, block: usize) -> Self {
        Self { block, ..self }
    }
}

impl sealed::Select for Strided {
    fn select(self, count: usize, len: usize) -> Result<(usize, Option<Self>)> {
        let Self { start, stride, block } = self;
        if block == 0 || block > stride || !count.is_multiple_of(block) {
            let way_out =
                format!("give one from 1 to the stride, {stride}, that divides the slice's {count} elements");
            return Err(Error::bad_argument("the block", block, way_out));
        }
        if count <= block {
            return start.select(count, len);
        }
        let overflow =
            || Error::bad_argument("the stride", stride, format!("give one that stays in a vector of {len}"));
        let span = (count / block - 1).checked_mul(stride).and_then(|reach| reach.checked_add(block));
        start.select(span.ok_or_else(overflow)?, len).map(|_| (start, Some(self)))
    }
}
