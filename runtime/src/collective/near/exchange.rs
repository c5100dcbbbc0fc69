//! Collects and all-to-alls among near PEs.

use oneside_transports::copy;

use super::{Location, Near, SCRATCH};
use crate::collective::Runs;
use crate::collective::barrier::PAYLOAD;
use crate::error::Result;

impl Near {
    /// Joins every `source` in the buffer that `dest` gives for their total length, unless that is null.
    ///
    /// # Safety
    /// `source` is readable for `len` bytes, and what `dest` gives is writable.
    pub unsafe fn collect(
        &mut self,
        tag: u64,
        dest: impl FnOnce(usize) -> Result<*mut u8>,
        source: *const u8,
        len: usize,
    ) -> Result<()> {
        /// In place of a segment: the bytes follow the location, in the barrier's slot.
        const INLINE: usize = SCRATCH + 1;
        const HEAD: usize = size_of::<Location>();
        if self.barrier.is_none() {
            let dest = dest(len)?;
            if !dest.is_null() {
                // SAFETY: `source` is readable, and `dest` has room for the total.
                unsafe { copy::bytes(dest, source, len) };
            }
            return Ok(());
        }
        // SAFETY: `source` is readable.
        let exposed =
            (len > PAYLOAD - HEAD).then(|| unsafe { self.expose(source, len, true) }).transpose()?;
        let (location, inline) = exposed
            .as_ref()
            .map_or((Location { segment: INLINE, offset: 0, len }, len), |exposed| (exposed.location, 0));
        let mut payload = [0; PAYLOAD];
        payload[..HEAD].copy_from_slice(bytemuck::bytes_of(&location));
        // SAFETY: `source` is readable, and is inline only if it fits in the payload.
        unsafe {
            copy::bytes(payload[HEAD..].as_mut_ptr(), source, inline);
            self.post(tag, payload.as_ptr(), HEAD + inline)?;
        }

        let mut all_inline = true;
        self.parts.clear();
        for index in 0..self.pes.len() {
            // SAFETY: a payload has room for a location, and any bits are one.
            let at = unsafe { copy::load(self.posted(index).cast::<Location>()) };
            let is_inline = at.segment == INLINE && at.len <= PAYLOAD - HEAD;
            let (from, len) = if is_inline {
                (self.posted(index).wrapping_add(HEAD).cast_mut(), at.len)
            } else {
                self.buffer(index, 0, None)?
            };
            self.parts.push((from as usize, len));
            all_inline &= is_inline;
        }
        let mut to = dest(self.collected_lens().sum())?;
        for &(from, len) in if to.is_null() { &[][..] } else { &self.parts } {
            // SAFETY: `dest` has room for the total. A payload stays until this PE's next sync, and any other part
            // was checked by `buffer`, and is lent until the sync below.
            unsafe { copy::bytes(to, from as *const u8, len) };
            to = to.wrapping_add(len);
        }
        if !all_inline {
            self.sync_tagged(tag)?;
        }
        Ok(())
    }

    /// After a collect among several PEs, the length of each one's part.
    pub fn collected_lens(&self) -> impl Iterator<Item = usize> {
        self.parts.iter().map(|&(_, len)| len)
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
        let (len, count) = (source.span(size), self.pes.len());
        let inline = len <= PAYLOAD;
        if !inline && count > 1 && self.job.is_crowded() {
            // SAFETY: both buffers have `size` runs.
            return unsafe { self.alltoall_on_arrival(tag, dest, source, rank, size) };
        }
        // SAFETY: all of `source` is readable.
        let exposed =
            (!inline && count > 1).then(|| unsafe { self.expose(source.base, len, true) }).transpose()?;
        match &exposed {
            Some(exposed) => self.post_locations(tag, &[exposed.location])?,
            // SAFETY: all of `source` is readable.
            None => unsafe { self.post(tag, source.base, len) }?,
        }
        // Each starts with its own, so that they do not all read from one PE at once.
        for index in (self.index..count).chain(0..self.index) {
            let base = match () {
                () if index == self.index => source.base,
                () if inline => self.posted(index).cast_mut(),
                () => self.buffer(index, 0, Some(len))?.0,
            };
            // SAFETY: `dest` has a run for each rank, and so has `base`: it is this PE's source, a payload that stays
            // until its next sync, or a buffer that was just checked and is lent until the sync below.
            unsafe { dest.run(self.ranks[index]).fill(Runs { base, ..source }.run(rank)) };
        }
        if inline { Ok(()) } else { self.sync_tagged(tag) }
    }

    /// Where a sync costs more than the copies, one is enough: of each two PEs, the later to come
    /// copies both ways. If they come at once both may, which writes the same bytes twice.
    ///
    /// # Safety
    /// As for [`Near::alltoall`].
    unsafe fn alltoall_on_arrival(
        &mut self,
        tag: u64,
        dest: Runs,
        source: Runs,
        rank: usize,
        size: usize,
    ) -> Result<()> {
        let lens = [source.span(size), dest.span(size)];
        // SAFETY: all of `source` is readable, and `dest` is not read.
        let (from, to) =
            unsafe { (self.expose(source.base, lens[0], true)?, self.expose(dest.base, lens[1], false)?) };
        let own = to.bounce.as_ref().map_or(dest, |block| Runs { base: block.address(), ..dest });
        let locations = [from.location, to.location];
        let barrier = self.barrier.as_mut().expect("there are others");
        // SAFETY: the array is readable.
        unsafe { barrier.post(locations.as_ptr().cast(), size_of_val(&locations)) };
        let barrier = self.barrier.as_ref().expect("there are others");
        // SAFETY: each run below is one of the `size` in a buffer of this PE's, in its bounce buffer, or in another
        // PE's that `buffer` checked, which is lent from that PE's arrival until the sync.
        let fill = |to: Runs, from| unsafe { to.fill(from) };
        for index in barrier.arrive(tag) {
            let theirs = |which, like| {
                self.buffer(index, which, Some(lens[which])).map(|(base, _)| Runs { base, ..like }.run(rank))
            };
            fill(own.run(self.ranks[index]), theirs(0, source)?);
            fill(theirs(1, dest)?, source.run(self.ranks[index]));
        }
        fill(own.run(rank), source.run(rank));
        barrier.sync_tagged(tag).map_err(|index| self.mismatch(index))?;
        if to.bounce.is_some() {
            self.ranks.iter().for_each(|&rank| fill(dest.run(rank), own.run(rank)));
        }
        Ok(())
    }
}
