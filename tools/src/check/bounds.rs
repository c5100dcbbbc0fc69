//! Bounds per allocation, and overlap that the standard forbids.
//!
//! Every PE's heap has the same blocks, so this PE's allocator speaks for the target's.

use std::cell::Cell;
use std::fmt;

use oneside_runtime::hooks::{Access, Argument};
use oneside_runtime::job::Job;
use oneside_runtime::{ErrorKind, Result};
use oneside_symheap::{HEAP, Segment};
use oneside_transports::Shape;

use super::allocator;

/// How many blocks each thread finds without a lock.
const RECENT: usize = 8;

/// Equal runs of bytes, a stride apart.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// Of the lowest run.
    address: usize,
    run: usize,
    count: usize,
    stride: usize,
}

impl From<Argument> for Span {
    fn from(argument: Argument) -> Self {
        Self::strided(argument.address, argument.run, argument.count, argument.stride)
    }
}

impl Span {
    /// `count` runs from the first at `address`. Their extent does not overflow.
    pub fn strided(address: usize, run: usize, count: usize, stride: isize) -> Self {
        let (before, _) = Shape::extent(run, count, stride).unwrap_or_default();
        Self { address: address.wrapping_sub(before), run, count, stride: stride.unsigned_abs() }
    }

    /// From its first byte to its last.
    #[inline]
    fn len(self) -> usize {
        if self.run == 0 || self.count == 0 { 0 } else { (self.count - 1) * self.stride + self.run }
    }

    #[inline]
    fn end(self) -> usize {
        self.address.saturating_add(self.len())
    }

    /// Whether a byte is in both. Strided spans may interleave without that.
    fn overlaps(self, other: Self) -> bool {
        let meets_other = |start: usize| {
            // The first run of `other` that ends after `start`.
            let index = match start.checked_sub(other.address + other.run) {
                Some(past) => past.checked_div(other.stride).map_or(usize::MAX, |runs| runs + 1),
                None => 0,
            };
            index < other.count && other.address + index * other.stride < start + self.run
        };
        self.address.max(other.address) < self.end().min(other.end())
            && (0..self.count).any(|index| meets_other(self.address + index * self.stride))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, run, count, stride } = *self;
        if count == 1 || stride == run {
            write!(out, "{} bytes at {address:#x}", self.len())
        } else {
            write!(out, "{count} runs of {run} bytes, {stride} bytes apart, at {address:#x}")
        }
    }
}

/// The addresses of a block.
#[derive(Clone, Copy)]
struct BlockExtent {
    start: usize,
    end: usize,
}

impl BlockExtent {
    const EMPTY: Self = Self { start: 0, end: 0 };
}

/// Checks that `span`, the argument `name` on `pe`, is in one live block, if it starts in the heap.
#[inline]
fn inside_block(job: &Job, name: &str, span: Span, pe: usize) -> Result<()> {
    thread_local! {
        static VERSION: Cell<u64> = const { Cell::new(0) };
        /// Live blocks as of that version. The latest is first.
        static BLOCKS: [Cell<BlockExtent>; RECENT] = const { [const { Cell::new(BlockExtent::EMPTY) }; RECENT] };
    }
    let heap = job.segments.0[HEAP];
    if span.address.wrapping_sub(heap.base) >= heap.len || span.len() == 0 {
        return Ok(());
    }
    BLOCKS.with(|blocks| {
        let version = allocator::version();
        if VERSION.replace(version) != version {
            blocks.iter().for_each(|block| block.set(BlockExtent::EMPTY));
        }
        let holds = |BlockExtent { start, end }| start <= span.address && span.end() <= end;
        if !blocks.iter().map(Cell::get).any(holds) {
            let found = look_up(heap, name, span, pe)?;
            blocks.iter().fold(found, |newer, slot| slot.replace(newer));
        }
        Ok(())
    })
}

/// The live block that holds `span`.
#[cold]
fn look_up(heap: Segment, name: &str, span: Span, pe: usize) -> Result<BlockExtent> {
    let block = allocator::block_before(span.address - heap.base);
    let fault = match block.map(|block| (heap.base + block.offset, block.len, block.freed)) {
        Some((start, len, false)) if span.end() <= start + len => {
            return Ok(BlockExtent { start, end: start + len });
        }
        Some((start, len, true)) if span.address < start + len => format!(
            "is in a freed block of {len} bytes at {start:#x}; use no block after shmem_free or shmem_realloc"
        ),
        Some((start, len, false)) => format!(
            "ends {} bytes past its block of {len} bytes at {start:#x}; check the index, the count and the size of the allocation",
            span.end() - (start + len)
        ),
        _ => "is in no allocated block; check the index, and that the block has not been freed".into(),
    };
    Err(ErrorKind::Finding(format!("{name} on PE {pe}, {span}, {fault}")).into())
}

/// Checks that two arguments on `pe`, each given with its name, share no byte.
fn apart((name, span): (&str, Span), (other_name, other): (&str, Span), pe: usize) -> Result<()> {
    if !span.overlaps(other) {
        return Ok(());
    }
    let finding = format!(
        "{name}, {span}, overlaps {other_name}, {other}, on PE {pe}; the standard forbids that, so use separate buffers"
    );
    Err(ErrorKind::Finding(finding).into())
}

/// Checks the memory that a put, a get or an atomic names.
pub fn access(job: &Job, &Access { pe, remote, local, signal, .. }: &Access) -> Result<()> {
    inside_block(job, remote.name, remote.into(), pe)?;
    for (other, its_pe) in
        local.map(|local| (local, job.pe)).into_iter().chain(signal.map(|signal| (signal, pe)))
    {
        inside_block(job, other.name, other.into(), its_pe)?;
        if its_pe == pe {
            apart((remote.name, remote.into()), (other.name, other.into()), pe)?;
        }
    }
    Ok(())
}

/// Checks the buffers of a collective, which may be the very same if it works `in_place`.
pub fn buffers(job: &Job, dest: Span, source: Span, in_place: bool) -> Result<()> {
    inside_block(job, "dest", dest, job.pe)?;
    inside_block(job, "source", source, job.pe)?;
    if in_place && dest.address == source.address {
        return Ok(());
    }
    apart(("dest", dest), ("source", source), job.pe)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Span;

    fn span() -> impl Strategy<Value = (Span, BTreeSet<usize>)> {
        (100..130usize, 0..5usize, 0..5usize, -9..9isize).prop_map(|(address, run, count, stride)| {
            let starts = (0..count).map(|index| address.wrapping_add_signed(index as isize * stride));
            (
                Span::strided(address, run, count, stride),
                starts.flat_map(|start| start..start + run).collect(),
            )
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn spans_overlap_when_they_share_a_byte((a, in_a) in span(), (b, in_b) in span()) {
            prop_assert_eq!(a.overlaps(b), !in_a.is_disjoint(&in_b));
        }
    }
}
