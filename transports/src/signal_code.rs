//! A signal update packed into the data word of a write.
//!
//! From the low end: the operator, the segment, the word's index, and the value in what is left.

use oneside_symheap::{MAX_SEGMENTS, Place, Segment, Segments};

use crate::SignalUpdate;

const SEGMENT_BITS: u32 = MAX_SEGMENTS.ilog2();

/// Enough bits for the index of any word in `segment`, whose length is the same on every PE.
fn index_bits(segment: &Segment) -> u32 {
    (segment.len / 8).next_power_of_two().ilog2()
}

/// The data word for `signal`, if it fits in `bits`.
pub fn pack(signal: SignalUpdate, segments: &Segments, bits: u32) -> Option<u64> {
    let value_shift = 1 + SEGMENT_BITS + index_bits(&segments.0[signal.place.segment]);
    let word = u128::from(signal.add)
        | (signal.place.segment as u128) << 1
        | (signal.place.offset as u128 / 8) << (1 + SEGMENT_BITS)
        | u128::from(signal.value) << value_shift;
    (value_shift <= bits && word >> bits == 0).then_some(word as u64)
}

/// The signal in a data word from anywhere, and the address of its word if that exists.
pub fn unpack(word: u64, segments: &Segments) -> Option<(SignalUpdate, *mut u8)> {
    let segment = (word >> 1) as usize % MAX_SEGMENTS;
    let (rest, bits) = (word >> (1 + SEGMENT_BITS), index_bits(&segments.0[segment]));
    let place = Place { segment, offset: (rest & ((1 << bits) - 1)) as usize * 8 };
    Some((SignalUpdate { place, add: word & 1 != 0, value: rest >> bits }, segments.address(place, 8)?))
}
