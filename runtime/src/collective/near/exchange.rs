//! Collects and all-to-alls among near PEs.

use oneside_transports::copy;

use super::{Location, Near, SCRATCH};
use crate::collective::Runs;
use crate::collective::barrier::PAYLOAD;
use crate::error::Result;

impl Near {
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
            if self.barrier.is_none() {
                copy::bytes(dest(len)?, source, len);
                return Ok(vec![len]);
            }
            let mut payload: [u8; PAYLOAD] = [0; PAYLOAD];
            let exposed = (len > PAYLOAD - HEAD).then(|| self.expose(source, len, true)).transpose()?;
            let (location, inline) = exposed
                .as_ref()
                .map_or((Location { segment: INLINE, offset: 0, len }, len), |exposed| (exposed.location, 0));
            payload[..HEAD].copy_from_slice(bytemuck::bytes_of(&location));
            copy::bytes(payload[HEAD..].as_mut_ptr(), source, inline);
            self.post(tag, payload.as_ptr(), HEAD + inline)?;

            let mut all_inline = true;
            let mut parts = Vec::with_capacity(self.pes.len());
            for index in 0..self.pes.len() {
                let at: Location = copy::load(self.posted(index).cast());
                let is_inline = at.segment == INLINE && at.len <= PAYLOAD - HEAD;
                parts.push(if is_inline {
                    (self.posted(index).add(HEAD).cast_mut(), at.len)
                } else {
                    self.buffer(index, 0, None)?
                });
                all_inline &= is_inline;
            }
            let mut to = dest(parts.iter().map(|part| part.1).sum())?;
            for &(from, len) in if to.is_null() { &[][..] } else { &parts } {
                copy::bytes(to, from, len);
                to = to.add(len);
            }
            if !all_inline {
                self.sync_tagged(tag)?;
            }
            Ok(parts.into_iter().map(|(_, len)| len).collect())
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
        let (len, count) = (source.span(size), self.pes.len());
        // SAFETY: the caller's promise. `buffer` checks the others' buffers, which are lent until the last
        // meeting, and payloads stay put until this PE's next.
        unsafe {
            let inline = len <= PAYLOAD;
            if !inline && count > 1 && self.job.is_crowded() {
                return self.alltoall_on_arrival(tag, dest, source, rank, size);
            }
            let exposed = (!inline && count > 1).then(|| self.expose(source.base, len, true)).transpose()?;
            match &exposed {
                Some(exposed) => self.post_locations(tag, &[exposed.location])?,
                None => self.post(tag, source.base, len)?,
            }
            // Each starts with its own, so that they do not all read from one PE at once.
            for index in (self.index..count).chain(0..self.index) {
                let base = match () {
                    () if index == self.index => source.base,
                    () if inline => self.posted(index).cast_mut(),
                    () => self.buffer(index, 0, Some(len))?.0,
                };
                dest.run(self.ranks[index]).fill(Runs { base, ..source }.run(rank));
            }
            if inline { Ok(()) } else { self.sync_tagged(tag) }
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
        let lens = [source.span(size), dest.span(size)];
        // SAFETY: the caller's promise. `buffer` checks the others' buffers, which are lent from their
        // arrival until the meeting.
        unsafe {
            let (from, to) =
                (self.expose(source.base, lens[0], true)?, self.expose(dest.base, lens[1], false)?);
            let own = to.bounce.as_ref().map_or(dest, |block| Runs { base: block.address(), ..dest });
            let locations = [from.location, to.location];
            self.barrier
                .as_mut()
                .expect("there are others")
                .post(locations.as_ptr().cast(), size_of_val(&locations));
            let barrier = self.barrier.as_ref().expect("there are others");
            for index in barrier.arrive(tag) {
                let theirs = |which, like| {
                    self.buffer(index, which, Some(lens[which]))
                        .map(|(base, _)| Runs { base, ..like }.run(rank))
                };
                own.run(self.ranks[index]).fill(theirs(0, source)?);
                theirs(1, dest)?.fill(source.run(self.ranks[index]));
            }
            own.run(rank).fill(source.run(rank));
            barrier.sync_tagged(tag).map_err(|index| self.mismatch(index))?;
            if to.bounce.is_some() {
                self.ranks.iter().for_each(|&rank| dest.run(rank).fill(own.run(rank)));
            }
        }
        Ok(())
    }
}
