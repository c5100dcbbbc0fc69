//! The allocator of a checked job, which keeps blocks apart, and freed ones out of use for a while.
//!
//! Without that, one element too far, or a stale pointer, would often land in another live block. Both
//! precautions give way when the heap is full, and equal calls still give equal offsets on every PE.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};

use oneside_runtime::hooks::BlockAllocator;
use oneside_symheap::Allocator;
use parking_lot::RwLock;

use super::poison::set_forbidden;

/// The least that is left unused after each block.
const GAP: usize = 64;
/// The most freed blocks, and bytes of them, that are kept out of use. The latest always is.
const MOST_FREED: usize = 1024;
const MOST_FREED_BYTES: usize = 64 << 20;

static VERSION: AtomicU64 = AtomicU64::new(0);
/// The blocks of the heap, by offset.
static BLOCKS: RwLock<BTreeMap<usize, TrackedBlock>> = RwLock::new(BTreeMap::new());

/// A number that changes whenever memory stops being allocated.
#[inline]
pub fn version() -> u64 {
    VERSION.load(Ordering::Acquire)
}

#[derive(Clone, Copy)]
pub struct TrackedBlock {
    pub offset: usize,
    /// As the program asked.
    pub len: usize,
    pub freed: bool,
}

/// A process has one at a time.
pub struct CheckedAllocator {
    allocator: Allocator,
    /// The heap's address.
    base: usize,

    /// Oldest first.
    freed: VecDeque<usize>,
    freed_bytes: usize,
}

impl CheckedAllocator {
    pub fn new(base: usize, capacity: usize) -> Self {
        for block in std::mem::take(&mut *BLOCKS.write()).values() {
            let end = block.offset + block.len;
            set_forbidden(base + end..base + capacity.min(end + GAP), false);
        }
        VERSION.fetch_add(1, Ordering::Release);
        Self { allocator: Allocator::new(capacity), base, freed: VecDeque::new(), freed_bytes: 0 }
    }

    /// Forbids the gap after the block of `len` bytes at `offset`, if it has one, or allows it again.
    fn guard(&self, offset: usize, len: usize, is_on: bool) {
        let taken = self.allocator.len_of(offset).unwrap_or(len);
        set_forbidden(self.base + offset + len..self.base + offset + taken, is_on);
    }

    fn reuse_all_but(&mut self, latest: usize) {
        for offset in self.freed.drain(..self.freed.len() - latest) {
            self.freed_bytes -= BLOCKS.write().remove(&offset).expect("listed when it was freed").len;
            self.allocator.free(offset);
        }
    }
}

// SAFETY: each live block lies inside one of the plain allocator's, and nothing here differs between PEs.
unsafe impl BlockAllocator for CheckedAllocator {
    fn allocate(&mut self, len: usize, align: usize) -> Option<usize> {
        let padded = len.saturating_add(GAP);
        let offset = self.allocator.allocate(padded, align).or_else(|| {
            self.reuse_all_but(0);
            self.allocator.allocate(padded, align).or_else(|| self.allocator.allocate(len, align))
        })?;
        BLOCKS.write().insert(offset, TrackedBlock { offset, len, freed: false });
        self.guard(offset, len, true);
        Some(offset)
    }

    fn free(&mut self, offset: usize) -> Option<usize> {
        let len = self.len_of(offset)?;
        self.guard(offset, len, false);
        BLOCKS.write().insert(offset, TrackedBlock { offset, len, freed: true });
        VERSION.fetch_add(1, Ordering::Release);
        self.freed.push_back(offset);
        self.freed_bytes += len;
        while self.freed.len() > MOST_FREED || (self.freed_bytes > MOST_FREED_BYTES && self.freed.len() > 1) {
            self.reuse_all_but(self.freed.len() - 1);
        }
        Some(len)
    }

    fn resize(&mut self, offset: usize, len: usize) -> bool {
        let Some(old_len) = self.len_of(offset) else { return false };
        self.guard(offset, old_len, false);
        let mut resized = self.allocator.resize(offset, len.saturating_add(GAP));
        if !resized && self.allocator.largest_gap() < len {
            self.reuse_all_but(0);
            resized =
                self.allocator.resize(offset, len.saturating_add(GAP)) || self.allocator.resize(offset, len);
        }
        if resized {
            BLOCKS.write().insert(offset, TrackedBlock { offset, len, freed: false });
            VERSION.fetch_add(1, Ordering::Release);
        }
        self.guard(offset, if resized { len } else { old_len }, true);
        resized
    }

    fn len_of(&self, offset: usize) -> Option<usize> {
        BLOCKS.read().get(&offset).filter(|block| !block.freed).map(|block| block.len)
    }

    fn holds(&self, offset: usize) -> bool {
        let start = self.allocator.block_before(offset).map(|(start, _)| start);
        start.is_some_and(|start| self.len_of(start).is_some_and(|len| offset - start < len))
    }

    fn largest_gap(&self) -> usize {
        self.allocator.largest_gap()
    }
}

/// The last block that starts at or before `offset`.
pub fn block_before(offset: usize) -> Option<TrackedBlock> {
    BLOCKS.read().range(..=offset).next_back().map(|(_, &block)| block)
}
