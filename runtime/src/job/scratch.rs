//! This PE's share of the node's scratch space, which near PEs can read and write. It is not symmetric:
//! a block's offset has to be told to those who use it.

use std::sync::atomic::{AtomicUsize, Ordering};

use oneside_symheap::{Allocator, Segment, discard};
use oneside_transports::shm::Node;
use parking_lot::Mutex;

use crate::error::{ErrorKind, Result};

/// Keeps blocks off each other's cache lines, even where those are fetched in pairs.
const ALIGNMENT: usize = 128;
/// A freed block up to this size stays resident, as it is likely to be wanted again.
const KEPT: usize = 16 << 20;

struct ScratchBlocks {
    allocator: Allocator,
    /// Blocks that others may still use: the offset, and the address of the count of those.
    lent: Vec<(usize, &'static AtomicUsize)>,
    /// How many were still lent at the last sweep.
    swept: usize,
}

pub struct Scratch {
    all: Segment,
    own: Segment,
    blocks: Mutex<ScratchBlocks>,
}

/// A block of scratch space, freed when dropped.
pub struct ScratchBlock<'a> {
    scratch: &'a Scratch,
    offset: usize,
}

impl Scratch {
    pub(super) fn new(node: &Node) -> Self {
        let blocks =
            ScratchBlocks { allocator: Allocator::new(node.own_scratch().len), lent: Vec::new(), swept: 0 };
        Self { all: node.all_scratch(), own: node.own_scratch(), blocks: Mutex::new(blocks) }
    }

    pub fn allocate(&self, len: usize) -> Result<ScratchBlock<'_>> {
        let mut blocks = self.blocks.lock();
        if blocks.lent.len() > 2 * blocks.swept {
            blocks.sweep();
        }
        let offset = blocks.allocator.allocate(len, ALIGNMENT).or_else(|| {
            blocks.sweep();
            blocks.allocator.allocate(len, ALIGNMENT)
        });
        Ok(ScratchBlock { scratch: self, offset: offset.ok_or(ErrorKind::ScratchFull { wanted: len })? })
    }

    /// The address of the `len` bytes at a [`ScratchBlock::node_offset`] of any near PE.
    pub fn address(&self, node_offset: usize, len: usize) -> Option<*mut u8> {
        let address = self.all.base.wrapping_add(node_offset);
        self.all.offset_of(address, len).map(|_| address as *mut u8)
    }
}

impl ScratchBlocks {
    fn sweep(&mut self) {
        for (offset, _) in self.lent.extract_if(.., |(_, users)| users.load(Ordering::Acquire) == 0) {
            self.allocator.free(offset);
        }
        self.swept = self.lent.len();
    }
}

impl ScratchBlock<'_> {
    pub fn address(&self) -> *mut u8 {
        (self.scratch.own.base + self.offset) as *mut u8
    }

    /// Its offset in the whole node's scratch space.
    pub fn node_offset(&self) -> usize {
        self.address() as usize - self.scratch.all.base
    }

    /// Keeps the block until `users` has fallen to 0, so that nobody has to wait for that.
    pub fn free_when_unused(self, users: &'static AtomicUsize) {
        self.scratch.blocks.lock().lent.push((self.offset, users));
        std::mem::forget(self);
    }
}

impl Drop for ScratchBlock<'_> {
    fn drop(&mut self) {
        let mut blocks = self.scratch.blocks.lock();
        if let Some(len) = blocks.allocator.free(self.offset).filter(|&len| len > KEPT) {
            // SAFETY: the block is in the node's mapping, and the lock keeps it from being given out again.
            unsafe { discard(self.address(), len) };
        }
    }
}
