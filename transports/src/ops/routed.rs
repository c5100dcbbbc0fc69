//! Sends each operation of a context down the lane that reaches its target: memory mapped here, the
//! ring of a PE on this node, or the network.

use std::sync::OnceLock;

use super::{DirectOps, TransportOps};
use crate::{Amo, ContextOps, Failures, IndexedOp, Mode, Remote, Result, Shape, SignalUpdate};

/// The three lanes of a context.
pub struct RoutedOps {
    direct: DirectOps,
    /// For statics that a near PE could not share. Few jobs ever need it.
    ring: OnceLock<TransportOps>,
    open_ring: Box<dyn Fn() -> TransportOps + Send + Sync>,
    far: Option<TransportOps>,
    /// The provider's atomics need not exclude the CPU's, so all go through it or none does.
    nic_atomics: bool,
}

impl RoutedOps {
    /// `far` is there if any PE is not near.
    pub fn new(
        direct: DirectOps,
        open_ring: Box<dyn Fn() -> TransportOps + Send + Sync>,
        far: Option<TransportOps>,
        nic_atomics: bool,
    ) -> Self {
        Self { direct, ring: OnceLock::new(), open_ring, nic_atomics: nic_atomics && far.is_some(), far }
    }

    #[inline(always)]
    fn route(&self, remote: Remote) -> &dyn ContextOps {
        match &self.far {
            _ if self.direct.0.address(remote).is_some() => &self.direct,
            Some(far) if !self.direct.0.contains(remote.pe) => far,
            _ => self.ring.get_or_init(&self.open_ring),
        }
    }
}

// SAFETY: each call is passed on to one lane, and quiet to all of them.
unsafe impl ContextOps for RoutedOps {
    unsafe fn write(&self, to: Remote, from: *const u8, shape: Shape, mode: Mode) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.route(to).write(to, from, shape, mode) }
    }

    unsafe fn read(&self, from: Remote, to: *mut u8, shape: Shape, mode: Mode) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.route(from).read(from, to, shape, mode) }
    }

    unsafe fn write_signal(
        &self,
        to: Remote,
        from: *const u8,
        len: usize,
        signal: SignalUpdate,
        mode: Mode,
    ) -> Result<()> {
        // If either half is not mapped, the ring carries both, in order.
        let by = if self.direct.0.address(to).is_some() { Remote { place: signal.place, ..to } } else { to };
        // SAFETY: the caller's promise.
        unsafe { self.route(by).write_signal(to, from, len, signal, mode) }
    }

    unsafe fn atomic(&self, at: Remote, amo: Amo, fetched: *mut u8, mode: Mode) -> Result<()> {
        let ops: &dyn ContextOps = match &self.far {
            Some(far) if self.nic_atomics => far,
            _ => self.route(at),
        };
        // SAFETY: the caller's promise.
        unsafe { ops.atomic(at, amo, fetched, mode) }
    }

    unsafe fn indexed(
        &self,
        start: Remote,
        op: IndexedOp,
        indices: &[usize],
        operands: *const u8,
        fetched: *mut u8,
    ) -> Option<Result<()>> {
        let ops = if op.action.is_atomic() && self.nic_atomics { None } else { Some(self.route(start)) }?;
        // SAFETY: the elements and both buffers are as the caller has promised.
        unsafe { ops.indexed(start, op, indices, operands, fetched) }
    }

    fn fence(&self) -> Result<()> {
        // A store would overtake whatever is on its way to the same PE by another lane.
        if let Some(ring) = self.ring.get() {
            ring.quiet(None)?;
        }
        match &self.far {
            Some(far) if self.nic_atomics => far.quiet(None)?,
            Some(far) => far.fence()?,
            None => {}
        }
        self.direct.fence()
    }

    fn quiet(&self, pe: Option<usize>) -> Result<()> {
        let linked = self.ring.get().into_iter().chain(&self.far);
        linked.map(|ops| ops.quiet(pe)).fold(Ok(()), Result::and).and(self.direct.quiet(pe))
    }

    fn failures(&self) -> Failures {
        self.far.as_ref().map(TransportOps::failures).unwrap_or_default()
    }

    fn set_batching(&self, on: bool) -> Result<()> {
        self.far.as_ref().map_or(Ok(()), |far| far.set_batching(on))
    }
}
