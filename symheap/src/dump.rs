//! Which parts of a PE's heap go into its core file: those that hold blocks.
//!
//! The kernel allocates every page of a shared mapping that it dumps, so the whole heap cannot go in.

use std::ffi::c_void;
use std::ops::Range;

use rustix::mm::Advice;

use crate::{HUGE_PAGE as CHUNK, Segment};

/// The huge pages of a heap that are marked for dumping, so that most allocations need no system call.
#[derive(Debug)]
pub struct Dumped {
    heap: Segment,
    chunks: Vec<bool>,
}

impl Dumped {
    /// For a heap in a [`FileMapping`](crate::FileMapping).
    pub fn new(heap: Segment) -> Self {
        Self { heap, chunks: Vec::new() }
    }

    /// The bytes at these offsets are now a block.
    #[inline]
    pub fn include(&mut self, offsets: Range<usize>) {
        let chunks = offsets.start / CHUNK..offsets.end.div_ceil(CHUNK);
        if self.chunks.get(chunks.clone()).is_none_or(|marks| marks.contains(&false)) {
            self.chunks.resize(self.chunks.len().max(chunks.end), false);
            self.mark(chunks, true);
        }
    }

    /// The bytes at these offsets are now free.
    pub fn exclude(&mut self, offsets: Range<usize>) {
        self.mark(offsets.start.div_ceil(CHUNK)..self.chunks.len().min(offsets.end / CHUNK), false);
    }

    #[cold]
    fn mark(&mut self, chunks: Range<usize>, dumped: bool) {
        if !chunks.is_empty() {
            let (start, end) = (chunks.start * CHUNK, self.heap.len.min(chunks.end * CHUNK));
            self.chunks[chunks].fill(dumped);
            let advice = if dumped { Advice::LinuxDoDump } else { Advice::LinuxDontDump };
            // SAFETY: neither advice changes any memory, and a refusal is harmless.
            let _ =
                unsafe { rustix::mm::madvise((self.heap.base + start) as *mut c_void, end - start, advice) };
        }
    }
}
