//! Address ↔ (segment, offset).
//!
//! A [`Place`] means the same object on every PE, wherever each has mapped it.

/// The number of the heap's segment. The executable's writable segments follow it.
pub const HEAP: usize = 0;
/// The heap, and up to three runs of statics.
pub const MAX_SEGMENTS: usize = 4;

/// A run of this process's addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    /// The first address, on a page boundary.
    pub base: usize,
    /// The length in bytes; 0 where there is no such segment.
    pub len: usize,
}

impl Segment {
    /// The offset of `address`, if it and the `len` bytes from it are inside.
    #[inline(always)]
    pub fn offset_of(&self, address: usize, len: usize) -> Option<usize> {
        let offset = address.wrapping_sub(self.base);
        (offset < self.len && len <= self.len - offset).then_some(offset)
    }

    /// The first address past the segment.
    #[inline]
    pub fn end(&self) -> usize {
        self.base + self.len
    }
}

/// Where a symmetric object is, in terms that all PEs share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// An index into [`Segments`].
    pub segment: usize,
    /// Bytes from the segment's base.
    pub offset: usize,
}

/// All the memory of this PE that others may write, by segment number.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segments(pub [Segment; MAX_SEGMENTS]);

impl Segments {
    /// The place of `address`, if the `len` bytes from it lie in one segment.
    #[inline(always)]
    pub fn locate(&self, address: usize, len: usize) -> Option<Place> {
        for (segment, span) in self.0.iter().enumerate() {
            if let Some(offset) = span.offset_of(address, len) {
                return Some(Place { segment, offset });
            }
        }
        None
    }

    /// The local address of `place`, if the `len` bytes from it exist. `place` may come from anywhere.
    #[inline]
    pub fn address(&self, place: Place, len: usize) -> Option<*mut u8> {
        let span = self.0.get(place.segment)?;
        (place.offset < span.len && len <= span.len - place.offset)
            .then(|| (span.base + place.offset) as *mut u8)
    }
}
