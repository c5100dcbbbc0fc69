//! Collectives among the near PEs of a team. Small data rides on the board. For the rest each PE posts
//! where its buffers are, the others use them in place, and a second meeting gives them back.

use bytemuck::{Pod, Zeroable};
use oneside_symheap::{HEAP, MAX_SEGMENTS, Place};
use oneside_transports::{Remote, copy};

use super::board::{Board, PAYLOAD};
use super::{Operator, Runs};
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Job, ScratchBlock};
use crate::raw::Team;

/// Elements are combined in blocks of this size, which stay in the nearest cache.
const BLOCK: usize = 8 << 10;
/// In place of a segment: the node's scratch space.
const SCRATCH: usize = MAX_SEGMENTS;

/// Whose elements a PE gets the combination of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prefix {
    All,
    UpToOwn,
    BeforeOwn,
}

/// Where a buffer is, in terms that every near PE understands.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Location {
    segment: usize,
    offset: usize,
    len: usize,
}

/// A buffer that near PEs can reach: where it lies, or a stand-in for it in scratch space.
struct Exposed {
    location: Location,
    stand_in: Option<ScratchBlock<'static>>,
}

pub struct Near {
    job: &'static Job,
    /// The near members in the team's order: their ranks, and their numbers in the job.
    ranks: Vec<usize>,
    pes: Vec<usize>,
    index: usize,
    /// If there are others.
    board: Option<Board>,
    /// Of 16-byte words, for the alignment that foreign kernels may count on.
    block: Vec<u128>,
    buffers: Vec<[usize; 2]>,
}

impl Near {
    pub fn new(team: &Team) -> Result<Self> {
        let job: &'static Job = team.job;
        let near = job.node.pes().map(|(pe, _)| pe).filter(|&pe: &usize| job.near.contains(pe));
        let mut ranks: Vec<usize> = near.filter_map(|pe: usize| team.members.rank(pe)).collect();
        ranks.sort_unstable();
        let pes: Vec<usize> = ranks.iter().map(|&rank: &usize| team.members.pe(rank)).collect();
        let index: usize = ranks.partition_point(|&rank: &usize| rank < team.rank);
        let board: Option<Board> =
            (pes.len() > 1).then(|| Board::open(job, team.id, &pes, index)).transpose()?;
        Ok(Self { job, ranks, pes, index, board, block: Vec::new(), buffers: Vec::new() })
    }

    /// The position of `rank` among the near members, if it is one.
    pub fn index_of(&self, rank: usize) -> Option<usize> {
        self.ranks.binary_search(&rank).ok()
    }

    #[inline(always)]
    pub fn meet(&mut self, tag: u64) -> Result<()> {
        // SAFETY: no bytes are read.
        unsafe { self.post(tag, std::ptr::null(), 0) }
    }

    /// # Safety
    /// The `len` bytes at `payload` are readable.
    #[inline(always)]
    unsafe fn post(&mut self, tag: u64, payload: *const u8, len: usize) -> Result<()> {
        let Some(board) = &mut self.board else { return Ok(()) };
        // SAFETY: the caller's promise.
        unsafe { board.post(payload, len) };
        board.meet(tag).map_err(|index: usize| self.mismatch(index))
    }

    #[cold]
    fn mismatch(&self, index: usize) -> Error {
        ErrorKind::Mismatch { other: self.pes[index] }.into()
    }

    #[inline(always)]
    fn posted(&self, index: usize) -> *const u8 {
        self.board.as_ref().expect("a PE alone posts nothing").posted(index)
    }

    /// Makes the `len` bytes at `buffer` reachable. A stand-in gets a copy of them if they are `read`.
    ///
    /// # Safety
    /// They are readable, if `read`.
    unsafe fn expose(&self, buffer: *const u8, len: usize, read: bool) -> Result<Exposed> {
        let is_mapped = |place: &Place| place.segment == HEAP || self.job.statics_shared;
        if let Some(Place { segment, offset }) =
            self.job.segments.locate(buffer as usize, len).filter(is_mapped)
        {
            return Ok(Exposed { location: Location { segment, offset, len }, stand_in: None });
        }
        let block: ScratchBlock<'static> = self.job.scratch.allocate(len)?;
        if read {
            // SAFETY: the caller's promise, and the block has room.
            unsafe { copy::bytes(block.address(), buffer, len) };
        }
        Ok(Exposed {
            location: Location { segment: SCRATCH, offset: block.node_offset(), len },
            stand_in: Some(block),
        })
    }

    fn post_locations(&mut self, tag: u64, locations: &[Location]) -> Result<()> {
        // SAFETY: the slice is readable.
        unsafe { self.post(tag, locations.as_ptr().cast(), size_of_val(locations)) }
    }

    /// The `which`th buffer that the PE at `index` posted, and its length, which is `len` if that is given.
    fn buffer(&self, index: usize, which: usize, len: Option<usize>) -> Result<(*mut u8, usize)> {
        // SAFETY: a payload has room for two locations, and any bits are one.
        let at: Location = unsafe { copy::load(self.posted(index).cast::<Location>().add(which)) };
        let place: Place = Place { segment: at.segment, offset: at.offset };
        let address: Option<*mut u8> = match at.segment {
            SCRATCH => self.job.scratch.address(at.offset, at.len),
            _ => self
                .job
                .segments
                .address(place, at.len)
                .and_then(|_: *mut u8| self.job.near.address(Remote { pe: self.pes[index], place })),
        };
        Ok((
            address
                .filter(|_: &*mut u8| len.is_none_or(|len: usize| len == at.len))
                .ok_or_else(|| self.mismatch(index))?,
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
        let is_root: bool = self.index == root;
        // SAFETY: the caller's promise, and the root's bytes stay put until this PE's next meeting.
        unsafe {
            if len <= PAYLOAD || self.board.is_none() {
                self.post(tag, buffer, if is_root { len } else { 0 })?;
                if !is_root {
                    copy::bytes(buffer, self.posted(root), len);
                }
                meanwhile();
                return Ok(());
            }
            let exposed: Option<Exposed> = is_root.then(|| self.expose(buffer, len, true)).transpose()?;
            self.post_locations(tag, exposed.as_ref().map(|exposed: &Exposed| exposed.location).as_slice())?;
            if !is_root {
                copy::bytes(buffer, self.buffer(root, 0, Some(len))?.0, len);
            }
            meanwhile();
            self.meet(tag)
        }
    }

    /// Combines the `len` bytes at every `source`, always in the team's order, into `dest`.
    ///
    /// # Safety
    /// `dest` is writable and `source` readable. They are equal or disjoint.
    #[inline(always)]
    pub unsafe fn combine(
        &mut self,
        tag: u64,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        operator: &Operator<'_>,
        prefix: Prefix,
    ) -> Result<()> {
        let wanted: usize = match prefix {
            Prefix::All => self.pes.len(),
            Prefix::UpToOwn => self.index + 1,
            Prefix::BeforeOwn => self.index,
        };
        // SAFETY: the caller's promise, and payloads stay put until this PE's next meeting.
        unsafe {
            if len > PAYLOAD && self.board.is_some() {
                return self.combine_in_place(tag, dest, source, len, operator, prefix);
            }
            self.post(tag, source, len)?;
            match wanted {
                0 => (0..len).for_each(|at: usize| dest.add(at).write(0)),
                _ if self.board.is_none() && dest.cast_const() == source => {}
                _ if self.board.is_none() => copy::bytes(dest, source, len),
                _ => copy::bytes(dest, self.posted(0), len),
            }
            (1..wanted).for_each(|index: usize| operator.fold(dest, self.posted(index), len));
        }
        Ok(())
    }

    /// Each PE takes a slice of the elements, reads it from every `source` and writes it to every `dest`.
    /// Nobody else touches that slice, so `dest` may be `source`.
    unsafe fn combine_in_place(
        &mut self,
        tag: u64,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        operator: &Operator<'_>,
        prefix: Prefix,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let (from, to): (Exposed, Exposed) =
            unsafe { (self.expose(source, len, true)?, self.expose(dest, len, false)?) };
        self.post_locations(tag, &[from.location, to.location])?;
        self.buffers.clear();
        for index in 0..self.pes.len() {
            self.buffers.push([
                self.buffer(index, 0, Some(len))?.0 as usize,
                self.buffer(index, 1, Some(len))?.0 as usize,
            ]);
        }
        // Slices end between elements and, for the usual sizes, between cache lines.
        let grain: usize = operator.size * (128 / operator.size).max(1);
        let slice: usize = len.div_ceil(self.pes.len()).next_multiple_of(grain);
        let (end, step): (usize, usize) = (len.min((self.index + 1) * slice), (BLOCK / grain).max(1) * grain);
        self.block.resize(2 * step.div_ceil(16), 0);
        let sum: *mut u8 = self.block.as_mut_ptr().cast();
        let held: *mut u8 = sum.wrapping_add(step.next_multiple_of(16));
        for at in (self.index * slice..end).step_by(step) {
            let len: usize = step.min(end - at);
            let each = self
                .buffers
                .iter()
                .map(|buffers: &[usize; 2]| buffers.map(|buffer: usize| (buffer + at) as *mut u8));
            // SAFETY: `buffer` checked every PE's buffers, which are lent until the meeting below, and
            // both halves of the block have room for a step.
            unsafe {
                for (index, [source, dest]) in each.clone().enumerate() {
                    let mut source: *const u8 = source;
                    if prefix == Prefix::BeforeOwn {
                        copy::bytes(held, source, len);
                        source = held;
                        if index == 0 { dest.write_bytes(0, len) } else { copy::bytes(dest, sum, len) }
                    }
                    if index == 0 {
                        copy::bytes(sum, source, len)
                    } else {
                        operator.fold(sum, source, len)
                    }
                    if prefix == Prefix::UpToOwn {
                        copy::bytes(dest, sum, len);
                    }
                }
                if prefix == Prefix::All {
                    each.for_each(|[_, dest]: [*mut u8; 2]| copy::bytes(dest, sum, len));
                }
            }
        }
        self.meet(tag)?;
        if let Some(stand_in) = &to.stand_in {
            // SAFETY: the caller's promise, and the stand-in is as long.
            unsafe { copy::bytes(dest, stand_in.address(), len) };
        }
        Ok(())
    }

    /// Joins every `source` in the buffer that `dest` gives for their total length, unless that is null.
    /// Returns each one's length.
    ///
    /// # Safety
    /// `source` is readable for `len` bytes, and what `dest` gives is writable.
    pub unsafe fn collect(
        &mut self,
        tag: u64,
        dest: impl FnOnce(usize) -> Result<*mut u8>,
        source: *const u8,
        len: usize,
    ) -> Result<Vec<usize>> {
        /// In place of a segment: the bytes follow the location, on the board.
        const INLINE: usize = SCRATCH + 1;
        const HEAD: usize = size_of::<Location>();
        // SAFETY: the caller's promise. `buffer` checks the others' buffers, which are lent until the last
        // meeting, and payloads stay put until this PE's next.
        unsafe {
            if self.board.is_none() {
                copy::bytes(dest(len)?, source, len);
                return Ok(vec![len]);
            }
            let mut payload: [u8; PAYLOAD] = [0; PAYLOAD];
            let exposed: Option<Exposed> =
                (len > PAYLOAD - HEAD).then(|| self.expose(source, len, true)).transpose()?;
            let (location, inline): (Location, usize) = exposed
                .as_ref()
                .map_or((Location { segment: INLINE, offset: 0, len }, len), |exposed: &Exposed| {
                    (exposed.location, 0)
                });
            payload[..HEAD].copy_from_slice(bytemuck::bytes_of(&location));
            copy::bytes(payload[HEAD..].as_mut_ptr(), source, inline);
            self.post(tag, payload.as_ptr(), HEAD + inline)?;

            let mut all_inline: bool = true;
            let mut parts: Vec<(*mut u8, usize)> = Vec::with_capacity(self.pes.len());
            for index in 0..self.pes.len() {
                let at: Location = copy::load(self.posted(index).cast());
                let is_inline: bool = at.segment == INLINE && at.len <= PAYLOAD - HEAD;
                parts.push(if is_inline {
                    (self.posted(index).add(HEAD).cast_mut(), at.len)
                } else {
                    self.buffer(index, 0, None)?
                });
                all_inline &= is_inline;
            }
            let mut to: *mut u8 = dest(parts.iter().map(|part: &(*mut u8, usize)| part.1).sum())?;
            for &(from, len) in if to.is_null() { &[][..] } else { &parts } {
                copy::bytes(to, from, len);
                to = to.add(len);
            }
            if !all_inline {
                self.meet(tag)?;
            }
            Ok(parts.into_iter().map(|(_, len): (*mut u8, usize)| len).collect())
        }
    }

    /// Fills the runs of `dest` that come from near PEs. This one is `rank` of `size`.
    ///
    /// # Safety
    /// `dest` is writable and `source` readable, for `size` runs.
    pub unsafe fn alltoall(
        &mut self,
        tag: u64,
        dest: Runs,
        source: Runs,
        rank: usize,
        size: usize,
    ) -> Result<()> {
        let (len, count): (usize, usize) = (source.span(size), self.pes.len());
        // SAFETY: the caller's promise. `buffer` checks the others' buffers, which are lent until the last
        // meeting, and payloads stay put until this PE's next.
        unsafe {
            let inline: bool = len <= PAYLOAD;
            if !inline && count > 1 && self.job.is_crowded() {
                return self.alltoall_on_arrival(tag, dest, source, rank, size);
            }
            let exposed: Option<Exposed> =
                (!inline && count > 1).then(|| self.expose(source.base, len, true)).transpose()?;
            match &exposed {
                Some(exposed) => self.post_locations(tag, &[exposed.location])?,
                None => self.post(tag, source.base, len)?,
            }
            // Each starts with its own, so that they do not all read from one PE at once.
            for index in (self.index..count).chain(0..self.index) {
                let base: *mut u8 = match () {
                    () if index == self.index => source.base,
                    () if inline => self.posted(index).cast_mut(),
                    () => self.buffer(index, 0, Some(len))?.0,
                };
                dest.run(self.ranks[index]).fill(Runs { base, ..source }.run(rank));
            }
            if inline { Ok(()) } else { self.meet(tag) }
        }
    }

    /// Where a meeting costs more than the copies, one is enough: of each two PEs, the later to come
    /// copies both ways. If they come at once both may, which writes the same bytes twice.
    unsafe fn alltoall_on_arrival(
        &mut self,
        tag: u64,
        dest: Runs,
        source: Runs,
        rank: usize,
        size: usize,
    ) -> Result<()> {
        let lens: [usize; 2] = [source.span(size), dest.span(size)];
        // SAFETY: the caller's promise. `buffer` checks the others' buffers, which are lent from their
        // arrival until the meeting.
        unsafe {
            let (from, to): (Exposed, Exposed) =
                (self.expose(source.base, lens[0], true)?, self.expose(dest.base, lens[1], false)?);
            let own: Runs = to
                .stand_in
                .as_ref()
                .map_or(dest, |block: &ScratchBlock<'_>| Runs { base: block.address(), ..dest });
            let locations: [Location; 2] = [from.location, to.location];
            self.board
                .as_mut()
                .expect("there are others")
                .post(locations.as_ptr().cast(), size_of_val(&locations));
            let board: &Board = self.board.as_ref().expect("there are others");
            for index in board.arrive(tag) {
                let theirs = |which: usize, like: Runs| {
                    self.buffer(index, which, Some(lens[which]))
                        .map(|(base, _): (*mut u8, usize)| Runs { base, ..like }.run(rank))
                };
                own.run(self.ranks[index]).fill(theirs(0, source)?);
                theirs(1, dest)?.fill(source.run(self.ranks[index]));
            }
            own.run(rank).fill(source.run(rank));
            board.meet(tag).map_err(|index: usize| self.mismatch(index))?;
            if to.stand_in.is_some() {
                self.ranks.iter().for_each(|&rank: &usize| dest.run(rank).fill(own.run(rank)));
            }
        }
        Ok(())
    }
}
