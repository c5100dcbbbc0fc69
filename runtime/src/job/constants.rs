//! The `const` globals that the loader has relocated, such as `long *const p = &x`.
//!
//! They hold addresses, so unlike other constants they differ from PE to PE, and their pages cannot be shared.
//! Each PE keeps a copy just past the end of its heap, where every transport can read it.

use oneside_symheap::{HEAP, Image, Place, Segment, page_size};

use super::Job;

const WORD: usize = size_of::<usize>();

/// The whole words that cover them.
fn words(image: &Image) -> Segment {
    let base = image.relocated.base / WORD * WORD;
    Segment { base, len: (image.relocated.end() - base).next_multiple_of(WORD) }
}

/// The bytes that the copy takes.
pub(super) fn room(image: &Image) -> usize {
    words(image).len.next_multiple_of(page_size())
}

/// # Safety
/// The image is this executable's, and `heap` is followed by [`room`] bytes that nothing else uses.
pub(super) unsafe fn copy(image: &Image, heap: Segment) {
    let Segment { base, len } = words(image);
    for at in (0..len).step_by(WORD) {
        // SAFETY: both words are mapped and aligned. A `memcpy` would show a sanitizer its own red zones.
        unsafe { ((heap.end() + at) as *mut usize).write(((base + at) as *const usize).read_volatile()) };
    }
}

impl Job {
    /// The place of each PE's copy of the constant at `address`, if that is a relocated one.
    pub(crate) fn relocated(&self, address: usize) -> Option<Place> {
        let offset = words(self.image.as_ref()?).offset_of(address, 1)?;
        Some(Place { segment: HEAP, offset: self.segments.0[HEAP].len + offset })
    }
}
