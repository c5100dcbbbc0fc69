//! One operation on many elements of a symmetric array, which are named one by one.
//!
//! These are fast paths. Each may decline, with nothing done: the caller then makes one operation for each element,
//! which is also what a tool or a counter sees.

use oneside_transports::{IndexedOp, Remote};

use super::RawContext;
use crate::error::Result;
use crate::hooks;

impl RawContext {
    /// Whether it performs the atomic operations that the standard lacks. A provider is not asked for them.
    #[inline(always)]
    pub fn has_all_atomics(&self) -> bool {
        !self.job.nic_atomics()
    }

    /// Whether any PE of the job is reached over a network.
    #[inline]
    pub fn has_far_pes(&self) -> bool {
        self.job.network.is_some()
    }

    /// Performs `op` on `elements`, each a PE and an index into the `len` bytes at `start`, if the near path serves
    /// all of the first `npes` PEs. They are then complete.
    ///
    /// # Safety
    /// Each element is on one of those PEs and inside those bytes. The rest is as for [`IndexedOp::perform`].
    #[inline]
    pub unsafe fn indexed_near(
        &self,
        (start, len, npes): (*mut u8, usize, usize),
        op: IndexedOp,
        elements: impl Iterator<Item = (usize, usize)>,
        operands: *const u8,
        fetched: *mut u8,
    ) -> Option<()> {
        let table = if op.action.is_atomic() { &self.near_atomics } else { &self.near };
        let place = self.job.segments.locate(start as usize, len)?;
        let parts = (0..npes).map(|pe| table.get(pe)?.address(place)).collect::<Option<Vec<_>>>()?;
        self.queue.end_stream();
        let addresses = elements.map(|(pe, index)| parts[pe].wrapping_add(index * op.size));
        // SAFETY: each part is mapped for `len` bytes, and each element is inside its part.
        unsafe { op.perform(addresses, operands, fetched) };
        if op.action.is_atomic() {
            (0..npes).filter_map(|pe| table.get(pe)?.wake_flags).for_each(|flags| flags.data.notify());
        }
        Some(())
    }

    /// Performs `op` on the elements with these `indices` into the `len` bytes at `start` on `pe`, in order. They are
    /// complete after the next quiet, and `operands` may be reused at once.
    ///
    /// # Safety
    /// Each element is inside those bytes, and `fetched` is left alone until that quiet. The rest is as for
    /// [`IndexedOp::perform`].
    pub unsafe fn indexed(
        &self,
        (start, len, pe): (*mut u8, usize, usize),
        op: IndexedOp,
        indices: &[usize],
        operands: *const u8,
        fetched: *mut u8,
    ) -> Option<Result<()>> {
        let table = if op.action.is_atomic() { &self.near_atomics } else { &self.near };
        let place = self.job.segments.locate(start as usize, len).filter(|_| !hooks::is_on())?;
        let Some((near, part)) = table.get(pe).and_then(|near| Some((near, near.address(place)?))) else {
            let pe = self.group.pe(pe).ok()?;
            // SAFETY: the bytes are inside a segment, each element is inside them, and `fetched` is lent
            // until quiet.
            let sent =
                unsafe { self.ops_to(pe).indexed(Remote { pe, place }, op, indices, operands, fetched) };
            return Some(sent?.map_err(Into::into));
        };
        self.queue.end_stream();
        // SAFETY: the part is mapped for `len` bytes, and each element is inside it.
        unsafe {
            op.perform(indices.iter().map(|index| part.wrapping_add(index * op.size)), operands, fetched)
        };
        near.wake_flags.filter(|_| op.action.is_atomic()).inspect(|flags| flags.data.notify());
        Some(Ok(()))
    }
}
