//! Collectives among the near PEs of a team. Small data rides in the barrier. For the rest each PE posts
//! where its buffers are, the others use them in place, and a second sync gives them back.

mod combine;
mod exchange;
mod lend;

use bytemuck::{Pod, Zeroable};
use oneside_symheap::{HEAP, MAX_SEGMENTS, Place};
use oneside_transports::{Remote, copy};

pub use self::combine::Prefix;
pub use self::lend::NodeBuffers;
use super::barrier::{NodeBarrier, PAYLOAD};
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::job::{Job, ScratchBlock};

/// In place of a segment: the node's scratch space.
const SCRATCH: usize = MAX_SEGMENTS;

/// Where a buffer is, in terms that every near PE understands.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Location {
    segment: usize,
    offset: usize,
    len: usize,
}

/// A buffer that near PEs can reach: where it lies, or a bounce buffer in scratch space.
struct Exposed {
    location: Location,
    bounce: Option<ScratchBlock<'static>>,
}

/// The addresses here of another PE's buffers.
#[derive(Clone, Copy)]
struct PeerBuffers {
    source: usize,
    dest: usize,
}

pub struct Near {
    job: &'static Job,
    /// The near members in the team's order: their ranks, and their numbers in the job.
    ranks: Vec<usize>,
    pes: Vec<usize>,
    index: usize,
    /// If there are others.
    barrier: Option<NodeBarrier>,
    /// Of 16-byte words, for the alignment that foreign kernels may count on.
    block: Vec<u128>,
    /// Of each PE, while they are lent.
    buffers: Vec<PeerBuffers>,
    /// The address and length of each PE's part, in a collect.
    parts: Vec<(usize, usize)>,
}

impl Near {
    pub fn new(group: &Group) -> Result<Self> {
        let job = group.job;
        let near = job.node.pes().map(|(pe, _)| pe).filter(|&pe| job.near.contains(pe));
        let mut ranks: Vec<usize> = near.filter_map(|pe| group.members.rank(pe)).collect();
        ranks.sort_unstable();
        let pes: Vec<usize> = ranks.iter().map(|&rank| group.members.pe(rank)).collect();
        let index = ranks.partition_point(|&rank| rank < group.rank);
        let barrier = (pes.len() > 1).then(|| NodeBarrier::open(job, group.id, &pes, index)).transpose()?;
        Ok(Self {
            job,
            ranks,
            pes,
            index,
            barrier,
            block: Vec::new(),
            buffers: Vec::new(),
            parts: Vec::new(),
        })
    }

    pub fn is_alone(&self) -> bool {
        self.barrier.is_none()
    }

    /// This PE's position among the near members.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The position of `rank` among the near members, if it is one.
    pub fn index_of(&self, rank: usize) -> Option<usize> {
        self.ranks.binary_search(&rank).ok()
    }

    #[inline]
    pub fn sync_tagged(&mut self, tag: u64) -> Result<()> {
        // SAFETY: no bytes are read.
        unsafe { self.post(tag, std::ptr::null(), 0) }
    }

    /// # Safety
    /// The `len` bytes at `payload` are readable.
    #[inline(always)]
    unsafe fn post(&mut self, tag: u64, payload: *const u8, len: usize) -> Result<()> {
        let Some(barrier) = &mut self.barrier else { return Ok(()) };
        // SAFETY: the `len` bytes at `payload` are readable.
        unsafe { barrier.post(payload, len) };
        barrier.sync_tagged(tag).map_err(|index| self.mismatch(index))
    }

    #[cold]
    fn mismatch(&self, index: usize) -> Error {
        ErrorKind::Mismatch { other: self.pes[index] }.into()
    }

    #[inline]
    fn posted(&self, index: usize) -> *const u8 {
        self.barrier.as_ref().expect("a PE alone posts nothing").posted(index)
    }

    /// Makes the `len` bytes at `buffer` reachable. A bounce buffer gets a copy of them if they are `read`.
    ///
    /// # Safety
    /// They are readable, if `read`.
    unsafe fn expose(&self, buffer: *const u8, len: usize, read: bool) -> Result<Exposed> {
        let is_mapped = |place: &Place| place.segment == HEAP || self.job.statics_shared;
        if let Some(Place { segment, offset }) =
            self.job.segments.locate(buffer as usize, len).filter(is_mapped)
        {
            return Ok(Exposed { location: Location { segment, offset, len }, bounce: None });
        }
        let block = self.job.scratch.allocate(len)?;
        if read {
            // SAFETY: the buffer is readable, as it is `read`, and the block has room.
            unsafe { copy::bytes(block.address(), buffer, len) };
        }
        Ok(Exposed {
            location: Location { segment: SCRATCH, offset: block.node_offset(), len },
            bounce: Some(block),
        })
    }

    fn post_locations(&mut self, tag: u64, locations: &[Location]) -> Result<()> {
        // SAFETY: the slice is readable.
        unsafe { self.post(tag, locations.as_ptr().cast(), size_of_val(locations)) }
    }

    /// The `which`th buffer that the PE at `index` posted, and its length, which is `len` if that is given.
    fn buffer(&self, index: usize, which: usize, len: Option<usize>) -> Result<(*mut u8, usize)> {
        // SAFETY: a payload has room for two locations, and any bits are one.
        let at = unsafe { copy::load(self.posted(index).cast::<Location>().add(which)) };
        let place = Place { segment: at.segment, offset: at.offset };
        let address = match at.segment {
            SCRATCH => self.job.scratch.address(at.offset, at.len),
            _ => self
                .job
                .segments
                .address(place, at.len)
                .and_then(|_| self.job.near.address(Remote { pe: self.pes[index], place })),
        };
        Ok((
            address.filter(|_| len.is_none_or(|len| len == at.len)).ok_or_else(|| self.mismatch(index))?,
            at.len,
        ))
    }

    /// Copies `buffer` from the PE at `root` to the others. `meanwhile` runs while they read.
    ///
    /// # Safety
    /// It is readable on the root and writable elsewhere, for `len` bytes.
    pub unsafe fn broadcast(
        &mut self,
        tag: u64,
        buffer: *mut u8,
        len: usize,
        root: usize,
        meanwhile: impl FnOnce(),
    ) -> Result<()> {
        let is_root = self.index == root;
        if len <= PAYLOAD || self.barrier.is_none() {
            // SAFETY: the buffer is readable on the root, and the others post nothing.
            unsafe { self.post(tag, buffer, if is_root { len } else { 0 }) }?;
            if !is_root {
                // SAFETY: the buffer is writable here, and the root's payload stays until this PE's next sync.
                unsafe { copy::bytes(buffer, self.posted(root), len) };
            }
            meanwhile();
            return Ok(());
        }
        // SAFETY: the buffer is readable on the root.
        let exposed = is_root.then(|| unsafe { self.expose(buffer, len, true) }).transpose()?;
        self.post_locations(tag, exposed.as_ref().map(|exposed| exposed.location).as_slice())?;
        if !is_root {
            let from = self.buffer(root, 0, Some(len))?.0;
            // SAFETY: the buffer is writable here. The root's was just checked, and is lent until the sync below.
            unsafe { copy::bytes(buffer, from, len) };
        }
        meanwhile();
        self.sync_tagged(tag)
    }
}
