//! The symmetric heap. Every PE makes the same requests, so each finds the same answer without asking.

use std::sync::atomic::Ordering;

use oneside_symheap::{Allocator, HEAP, Segment};
use oneside_transports::{atomic_queue, copy};

use super::Runtime;
use crate::error::{Error, ErrorKind, Result};
use crate::extensions::RawRequest;
use crate::hooks::{self, BlockAllocator};
use crate::job::{Job, exit};

/// What a new block holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    /// Whatever was there.
    Any,
    /// Zeros.
    Zeros,
}

/// Where an address is that does not start a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stray {
    /// Outside the heap.
    Outside,
    /// In a free part of it.
    Free,
    /// Further into a block.
    Inside,
}

pub(super) fn new_allocator(job: &Job) -> Box<dyn BlockAllocator> {
    let capacity = job.segments.0[HEAP].len;
    hooks::all()
        .find_map(|hooks| hooks.allocator(capacity))
        .unwrap_or_else(|| Box::new(Allocator::new(capacity)))
}

impl Runtime {
    fn heap(&self) -> Segment {
        self.job.segments.0[HEAP]
    }

    /// Takes a block for `count` elements of `size` bytes, without waiting for other PEs.
    pub fn reserve(&self, count: usize, size: usize, align: usize, fill: Fill) -> Result<*mut u8> {
        if align > self.job.node.heap_alignment() {
            return Err(ErrorKind::Overaligned { wanted: align, most: self.job.node.heap_alignment() }.into());
        }
        let mut allocator = self.allocator.lock();
        let len = count.saturating_mul(size);
        let Some(offset) = allocator.allocate(len, align) else {
            return Err(ErrorKind::HeapFull {
                wanted: count as u128 * size as u128,
                largest: allocator.largest_gap(),
            }
            .into());
        };
        // SAFETY: the block is in the heap, and no PE knows of it yet.
        unsafe { self.occupy(offset, len, fill) };
        Ok((self.heap().base + offset) as *mut u8)
    }

    /// # Safety
    /// The `len` bytes at `offset` have become a block. If it is to be filled, no PE uses it yet.
    unsafe fn occupy(&self, offset: usize, len: usize, fill: Fill) {
        atomic_queue::note_object(self.heap().base + offset, len);
        hooks::tell(|hooks| hooks.block_allocated(self.heap().base + offset, len));
        // SAFETY: a block is in the heap, and if it is to be filled no PE uses it yet.
        unsafe { self.pages.occupy(offset..offset + len, fill == Fill::Zeros) };
    }

    /// Gives a block back, without waiting for other PEs.
    ///
    /// # Safety
    /// No PE uses it any more.
    pub unsafe fn release(&self, block: *mut u8) -> Result<()> {
        let len = self.unreserve(block)?;
        // SAFETY: it was just found to be a block, and no PE uses it any more.
        unsafe { self.retire(block, len) };
        Ok(())
    }

    /// Takes a block out of the allocator, and gives its length.
    fn unreserve(&self, block: *mut u8) -> Result<usize> {
        let len = self.allocator.lock().free((block as usize).wrapping_sub(self.heap().base));
        Ok(len.ok_or(ErrorKind::NotABlock { address: block as usize })?)
    }

    /// # Safety
    /// The `len` bytes were a block, which no PE uses any more.
    unsafe fn retire(&self, block: *mut u8, len: usize) {
        self.forget_objects(block as usize, len);
        let offset = block as usize - self.heap().base;
        // SAFETY: it was a block, and no PE uses it.
        unsafe { self.pages.vacate(offset..offset + len) };
        hooks::tell(|hooks| hooks.block_freed(block as usize, len));
    }

    fn len_of(&self, block: *mut u8) -> Result<usize> {
        let len = self.allocator.lock().len_of((block as usize).wrapping_sub(self.heap().base));
        Ok(len.ok_or(ErrorKind::NotABlock { address: block as usize })?)
    }

    /// Checks that a block starts at `address`.
    pub fn find_block(&self, address: *mut u8) -> std::result::Result<(), Stray> {
        let offset = self.heap().offset_of(address as usize, 1).ok_or(Stray::Outside)?;
        let allocator = self.allocator.lock();
        match allocator.len_of(offset) {
            Some(_) => Ok(()),
            None if allocator.holds(offset) => Err(Stray::Inside),
            None => Err(Stray::Free),
        }
    }

    /// The triggered puts that have not started and name any of `block`. Those that are due complete first.
    pub fn pins(&self, block: *mut u8) -> Vec<RawRequest> {
        self.extensions.pins(|| block as usize..block as usize + self.len_of(block).unwrap_or_default())
    }

    fn refuse_pinned(&self, block: *mut u8) -> Result<()> {
        if self.pins(block).is_empty() {
            return Ok(());
        }
        let value = format!("{block:p}, which a triggered put still names");
        Err(Error::bad_argument("the block", value, "wait for that put first, or cancel it"))
    }

    /// A block, in words that are the same on every PE.
    fn describe(&self, block: *mut u8, len: usize) -> String {
        format!("the block of {len} bytes at offset {} of the heap", block as usize - self.heap().base)
    }

    /// Allocates `count` elements of `size` bytes, at a multiple of `align`, which is a power of two.
    /// Collective, and ends with a barrier. The inner error is the heap's refusal, the same on every PE.
    pub fn allocate(&self, count: usize, size: usize, align: usize, fill: Fill) -> Result<Result<*mut u8>> {
        let _about = hooks::about(|| match (count as u128 * size as u128, align) {
            (len, 1) => format!("{len} bytes"),
            (len, _) => format!("{len} bytes, aligned to {align}"),
        });
        let block = self.reserve(count, size, align, fill);
        self.barrier_all()?;
        Ok(block)
    }

    /// Frees a block. Collective, and starts with a barrier.
    ///
    /// # Safety
    /// No PE uses it after this call.
    pub unsafe fn free(&self, block: *mut u8) -> Result<()> {
        if exit::is_leaving() {
            return Ok(());
        }
        // Reported before the barrier, which the others may never reach.
        self.refuse_pinned(block)?;
        let len = self.unreserve(block)?;
        let _about = hooks::about(|| self.describe(block, len));
        self.barrier_all()?;
        // SAFETY: every PE has reached the barrier, and none uses the block after that.
        unsafe { self.retire(block, len) };
        Ok(())
    }

    /// Gives a block a new length, moving it if need be. Collective, with a barrier at each end. The inner
    /// error is the heap's refusal, after which the block is as it was.
    ///
    /// # Safety
    /// After success no PE uses the old address.
    pub unsafe fn reallocate(&self, block: *mut u8, len: usize) -> Result<Result<*mut u8>> {
        let old_len = self.len_of(block)?;
        self.refuse_pinned(block)?;
        let _about = hooks::about(|| format!("{}, to {len} bytes", self.describe(block, old_len)));
        self.barrier_all()?;
        let offset = block as usize - self.heap().base;
        let in_place = self.allocator.lock().resize(offset, len);
        if in_place {
            hooks::tell(|hooks| hooks.block_freed(block as usize, old_len));
            // SAFETY: the new block is not filled, and takes over what is still used of the old one.
            unsafe {
                self.occupy(offset, len, Fill::Any);
                self.pages.vacate(offset..offset + old_len);
            }
        }
        let new = if in_place { Ok(block) } else { self.reserve(len, 1, 1, Fill::Any) };
        if let Some(&moved) = new.as_ref().ok().filter(|_| !in_place) {
            // SAFETY: both blocks are allocated, and every PE is between the two barriers.
            unsafe {
                copy::bytes(moved, block, old_len.min(len));
                self.release(block)?;
            }
        }
        self.barrier_all()?;
        Ok(new)
    }

    /// Tells of a refusal of the heap, the first time that there is one in the job.
    pub fn warn_of_refusal(&self, call: &str, refusal: &Error) {
        if self.job.pe == 0 && !self.warned.swap(true, Ordering::Relaxed) {
            self.job.say(format!("{call}: {refusal}"));
        }
    }

    /// Frees every block.
    ///
    /// # Safety
    /// No PE uses the heap.
    pub(super) unsafe fn clear_heap(&self) {
        *self.allocator.lock() = new_allocator(self.job);
        self.forget_objects(self.heap().base, self.heap().len);
        // SAFETY: no PE uses the heap.
        unsafe { self.pages.clear() };
    }
}
