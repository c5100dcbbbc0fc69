//! Offsets in the symmetric heap.
//!
//! Makes no system calls and sends nothing: the same requests in the same order give the same offsets
//! on every PE. Its records are outside the heap, where a stray put cannot reach them.

use std::collections::{BTreeMap, BTreeSet};

/// Blocks start and end on this boundary, so that no two share a cache line.
pub const GRANULE: usize = 64;

/// A best-fit allocator of offsets, in O(log n) per call.
#[derive(Debug)]
pub struct Allocator {
    capacity: usize,
    /// Offset → the length that was asked for. The gaps between these blocks are the free ones.
    blocks: BTreeMap<usize, usize>,
    /// Where the last block ends. Most calls change only the gap after that.
    top: usize,
    /// Every other gap, as (length, offset).
    gaps: BTreeSet<(usize, usize)>,
}

fn footprint(len: usize) -> Option<usize> {
    len.max(1).checked_next_multiple_of(GRANULE)
}

fn end_of(offset: usize, len: usize) -> usize {
    offset + len.max(1).next_multiple_of(GRANULE)
}

impl Allocator {
    /// An empty heap of `capacity` bytes, rounded down to whole granules.
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity: capacity / GRANULE * GRANULE,
            blocks: BTreeMap::new(),
            top: 0,
            gaps: BTreeSet::new(),
        }
    }

    /// The offset of a new block, a multiple of `align`, which is a power of two.
    pub fn allocate(&mut self, len: usize, align: usize) -> Option<usize> {
        let size = footprint(len)?;
        let fit = |(room, start): (usize, usize)| {
            let offset = start.checked_next_multiple_of(align)?;
            (offset - start <= room - size).then_some((start, start + room, offset))
        };
        let roomy = size.saturating_add(align.saturating_sub(GRANULE));
        // The tightest gap, else one that fits however it is aligned. Only a nearly full heap is searched.
        let (start, end, offset) = (self.tightest_gap((size, 0)).and_then(fit))
            .or_else(|| self.tightest_gap((roomy, 0)).and_then(fit))
            .or_else(|| {
                let next = |&(room, start): &(usize, usize)| self.tightest_gap((room, start + 1));
                std::iter::successors(self.tightest_gap((size, 0)), next).find_map(fit)
            })?;
        self.remove_gap(start, end);
        self.add_gap(start, offset);
        self.add_gap(offset + size, end);
        self.blocks.insert(offset, len);
        Some(offset)
    }

    /// Frees the block that starts at `offset` and gives its length, or `None` if there is none.
    pub fn free(&mut self, offset: usize) -> Option<usize> {
        let len = self.blocks.remove(&offset)?;
        let end = end_of(offset, len);
        let before = self.blocks.range(..offset).next_back().map_or(0, |(&at, &len)| end_of(at, len));
        let after = self.next_block(end);
        self.remove_gap(before, offset);
        self.remove_gap(end, after);
        self.add_gap(before, after);
        Some(len)
    }

    /// Gives the block at `offset` a new length where it lies. False, and no change, if there is no room.
    pub fn resize(&mut self, offset: usize, len: usize) -> bool {
        let Some(old) = self.len_of(offset) else { return false };
        let end = end_of(offset, old);
        let after = self.next_block(end);
        if footprint(len).is_none_or(|size| size > after - offset) {
            return false;
        }
        self.remove_gap(end, after);
        self.add_gap(end_of(offset, len), after);
        self.blocks.insert(offset, len);
        true
    }

    /// The length of the block that starts at `offset`.
    pub fn len_of(&self, offset: usize) -> Option<usize> {
        self.blocks.get(&offset).copied()
    }

    /// The offset and length of the last block that starts at or before `offset`.
    pub fn block_before(&self, offset: usize) -> Option<(usize, usize)> {
        self.blocks.range(..=offset).next_back().map(|(&at, &len)| (at, len))
    }

    /// The most bytes that one more block can have.
    pub fn largest_gap(&self) -> usize {
        self.gaps.last().map_or(0, |&(room, _)| room).max(self.capacity - self.top)
    }

    /// The least gap from `least` on, as (length, offset).
    #[inline]
    fn tightest_gap(&self, least: (usize, usize)) -> Option<(usize, usize)> {
        let last = Some((self.capacity - self.top, self.top)).filter(|&last| last >= least);
        self.gaps.range(least..).next().copied().into_iter().chain(last).min()
    }

    fn next_block(&self, from: usize) -> usize {
        if from >= self.top {
            return self.capacity;
        }
        self.blocks.range(from..).next().map_or(self.capacity, |(&at, _)| at)
    }

    fn add_gap(&mut self, start: usize, end: usize) {
        if end == self.capacity {
            self.top = start;
        } else if start < end {
            self.gaps.insert((end - start, start));
        }
    }

    /// The last gap is only ever replaced.
    fn remove_gap(&mut self, start: usize, end: usize) {
        if start < end && end < self.capacity {
            self.gaps.remove(&(end - start, start));
        }
    }
}
