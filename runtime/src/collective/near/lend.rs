//! Lets near PEs work on each other's buffers, between two syncs.

use super::{Exposed, Near, PeerBuffers};
use crate::collective::Runs;
use crate::error::Result;

/// The buffers that the near PEs have lent, which all have one shape.
#[derive(Clone, Copy)]
pub struct NodeBuffers<'a> {
    dest: Runs,
    source: Runs,
    /// Where each PE's are. Empty if this PE is alone.
    addresses: &'a [PeerBuffers],
}

impl NodeBuffers<'_> {
    /// Those of a PE that works by itself.
    pub fn alone(dest: Runs, source: Runs) -> Self {
        Self { dest, source, addresses: &[] }
    }

    /// The source of the PE at `index`.
    pub fn source(&self, index: usize) -> Runs {
        self.of(index, self.source, |peer| peer.source)
    }

    /// Its destination.
    pub fn dest(&self, index: usize) -> Runs {
        self.of(index, self.dest, |peer| peer.dest)
    }

    fn of(&self, index: usize, own: Runs, address: impl Fn(&PeerBuffers) -> usize) -> Runs {
        if self.addresses.is_empty() {
            own
        } else {
            Runs { base: address(&self.addresses[index]) as *mut u8, ..own }
        }
    }
}

impl Near {
    /// Syncs, and notes where each PE's source and destination are, which have the same `lens` on all.
    ///
    /// # Safety
    /// The source is readable.
    pub(super) unsafe fn post_buffers(
        &mut self,
        tag: u64,
        [source, dest]: [*const u8; 2],
        lens: [usize; 2],
    ) -> Result<[Exposed; 2]> {
        // SAFETY: only the source is read.
        let exposed = unsafe { [self.expose(source, lens[0], true)?, self.expose(dest, lens[1], false)?] };
        self.post_locations(tag, &exposed.each_ref().map(|exposed| exposed.location))?;
        self.buffers.clear();
        for index in 0..self.pes.len() {
            let address = |which| self.buffer(index, which, Some(lens[which])).map(|(at, _)| at as usize);
            self.buffers.push(PeerBuffers { source: address(0)?, dest: address(1)? });
        }
        Ok(exposed)
    }

    /// Has each PE do its `work` on the buffers of all. Between them, they fill every run of every destination.
    ///
    /// # Safety
    /// `dest` is writable and `source` readable, for so many `runs`.
    pub unsafe fn lend(
        &mut self,
        tag: u64,
        dest: Runs,
        source: Runs,
        runs: usize,
        work: impl FnOnce(NodeBuffers<'_>) -> Result<()>,
    ) -> Result<()> {
        if self.is_alone() {
            return work(NodeBuffers::alone(dest, source));
        }
        let (bases, lens) = ([source.base.cast_const(), dest.base], [source.span(runs), dest.span(runs)]);
        // SAFETY: the source is readable for its span.
        let [_source, exposed] = unsafe { self.post_buffers(tag, bases, lens) }?;
        work(NodeBuffers { dest, source, addresses: &self.buffers })?;
        self.sync_tagged(tag)?;
        if let Some(bounce) = &exposed.bounce {
            let all = Runs { count: runs * dest.count, ..dest };
            // SAFETY: the destination has these elements, and its bounce buffer the same shape.
            unsafe { all.fill(Runs { base: bounce.address(), ..all }) };
        }
        Ok(())
    }
}
