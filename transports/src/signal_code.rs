//! A signal update packed into the data word of a write.
//!
//! From the low end: the operator, the segment, the word's index, and the value in what is left. Hardly any executable
//! has the last segment. Where it has none, a word with that number is a mark, and the rest of it names a channel.

use oneside_symheap::{MAX_SEGMENTS, Place, Segment, Segments};

use crate::SignalUpdate;

/// The operator and the segment take the bits that are 0 in the offset of a word.
const INDEX_SHIFT: u32 = 3;
static_assertions::const_assert_eq!(1 + MAX_SEGMENTS.ilog2(), INDEX_SHIFT);

/// Where the value starts, above the index of any word in `segment`, whose length is the same on every PE.
fn value_shift(segment: &Segment) -> u32 {
    INDEX_SHIFT + (segment.len / 8).next_power_of_two().ilog2()
}

/// Packs signals into data words of a given width. By default it packs none.
#[derive(Clone, Copy, Debug, Default)]
pub struct SignalPacker {
    shifts: [u32; MAX_SEGMENTS],
    /// For each segment, the first value that does not fit.
    bounds: [u64; MAX_SEGMENTS],
}

impl SignalPacker {
    /// For signals in `segments`, and words of which `bits` arrive.
    pub fn new(segments: &Segments, bits: u32) -> Self {
        let shifts = segments.0.each_ref().map(value_shift);
        Self { shifts, bounds: shifts.map(|shift| bits.checked_sub(shift).map_or(0, |left| 1 << left)) }
    }

    /// The data word for `signal`, which is aligned and inside its segment, if it fits.
    #[inline(always)]
    pub fn pack(
        &self,
        SignalUpdate { place: Place { segment, offset }, add, value }: SignalUpdate,
    ) -> Option<u64> {
        (value < self.bounds[segment])
            .then(|| u64::from(add) | (segment << 1 | offset) as u64 | value << self.shifts[segment])
    }
}

const MARKED: usize = MAX_SEGMENTS - 1;

/// The data word that is the mark of this `name`, if it fits in so many `bits`.
pub fn pack_mark(name: usize, segments: &Segments, bits: u32) -> Option<u64> {
    let word = (name << INDEX_SHIFT | MARKED << 1) as u64;
    (segments.0[MARKED].len == 0 && word.ilog2() < bits).then_some(word)
}

/// The name in a data word, if that is a mark.
#[inline]
pub fn unpack_mark(word: u64, segments: &Segments) -> Option<usize> {
    ((word >> 1) as usize % MAX_SEGMENTS == MARKED && segments.0[MARKED].len == 0)
        .then_some((word >> INDEX_SHIFT) as usize)
}

/// The signal in a data word from anywhere, and the address of its word if that exists.
#[inline]
pub fn unpack(word: u64, segments: &Segments) -> Option<(SignalUpdate, *mut u8)> {
    let segment = (word >> 1) as usize % MAX_SEGMENTS;
    let shift = value_shift(&segments.0[segment]);
    let place =
        Place { segment, offset: ((word & ((1 << shift) - 1)) >> INDEX_SHIFT << INDEX_SHIFT) as usize };
    Some((SignalUpdate { place, add: word & 1 != 0, value: word >> shift }, segments.address(place, 8)?))
}
