//! Sends each operation of a context down the route that reaches its target: memory mapped here, the
//! ring of a PE on this node, or the network.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{DirectOps, Policy, TransportOps};

use crate::endpoint::PacketNotice;
use crate::{Amo, ContextOps, Failures, IndexedOp, Mode, Remote, Result, Shape, SignalUpdate};

/// The three routes of a context.
pub struct RoutedOps {
    direct: DirectOps,
    /// For statics that a near PE could not share. Few jobs ever need it.
    ring: OnceLock<TransportOps>,
    open_ring: Box<dyn Fn() -> TransportOps + Send + Sync>,
    far: Option<TransportOps>,
    /// The provider's atomics need not exclude the CPU's, so all go through it or none does. Likewise signals.
    policy: Policy,
    /// How many of those have gone to near PEs with no call waiting, and how many are known to be complete.
    near_updates: AtomicU64,
    completed_updates: AtomicU64,
}

impl RoutedOps {
    /// `far` is there if any PE is not near.
    pub fn new(
        direct: DirectOps,
        open_ring: Box<dyn Fn() -> TransportOps + Send + Sync>,
        far: Option<TransportOps>,
    ) -> Self {
        let policy = far.as_ref().map_or(Policy::PLAIN, TransportOps::policy);
        Self {
            direct,
            ring: OnceLock::new(),
            open_ring,
            far,
            policy,
            near_updates: 0.into(),
            completed_updates: 0.into(),
        }
    }

    /// The operations by which it reaches `pe`, if that is not near.
    pub fn far_to(&self, pe: usize) -> Option<&TransportOps> {
        self.far.as_ref().filter(|_| !self.direct.0.contains(pe))
    }

    /// Its operations on the PEs that are not near, if there are any.
    pub fn far(&self) -> Option<&TransportOps> {
        self.far.as_ref()
    }

    /// Has `update` go through the provider, and notes if a store to `pe` could overtake it.
    fn by_provider(&self, pe: usize, update: impl FnOnce(&TransportOps) -> Result<()>) -> Result<()> {
        let outcome = update(self.far.as_ref().expect("the policy is its own"));
        if self.direct.0.contains(pe) {
            self.near_updates.fetch_add(1, Ordering::AcqRel);
        }
        outcome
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

// SAFETY: each call is passed on to one route, and quiet to all of them.
unsafe impl ContextOps for RoutedOps {
    unsafe fn write(&self, to: Remote, from: *const u8, shape: Shape, mode: Mode) -> Result<()> {
        // SAFETY: the target is inside its segment, and `from` is lent as `mode` says.
        unsafe { self.route(to).write(to, from, shape, mode) }
    }

    unsafe fn read(&self, from: Remote, to: *mut u8, shape: Shape, mode: Mode) -> Result<()> {
        // SAFETY: the source is inside its segment, and `to` is lent as `mode` says.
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
        if self.policy.nic_signals {
            let is_near = self.direct.0.contains(to.pe);
            if is_near && len > 0 {
                // SAFETY: the payload is inside its segment, and readable during the call.
                unsafe { self.route(to).write(to, from, Shape::contiguous(len), Mode::Blocking) }?;
                self.route(to).quiet(Some(to.pe))?;
            }
            // SAFETY: both places are inside their segments, and the source is lent as `mode` says.
            return self.by_provider(to.pe, |far| unsafe {
                far.write_signal(to, from, if is_near { 0 } else { len }, signal, mode)
            });
        }
        // If either half is not mapped, the ring carries both, in order.
        let by = if self.direct.0.address(to).is_some() { Remote { place: signal.place, ..to } } else { to };
        // SAFETY: both places are inside their segments, and `from` is lent as `mode` says.
        unsafe { self.route(by).write_signal(to, from, len, signal, mode) }
    }

    unsafe fn atomic(&self, at: Remote, amo: Amo, fetched: *mut u8, mode: Mode) -> Result<()> {
        // SAFETY: the word is aligned and inside its segment, and `fetched` is lent as `mode` says.
        let perform = |ops: &dyn ContextOps| unsafe { ops.atomic(at, amo, fetched, mode) };
        match &self.far {
            Some(far) if self.policy.nic_atomics && mode == Mode::Blocking && !fetched.is_null() => {
                perform(far)
            }
            _ if self.policy.nic_atomics => self.by_provider(at.pe, |far| perform(far)),
            _ => perform(self.route(at)),
        }
    }

    unsafe fn indexed(
        &self,
        start: Remote,
        op: IndexedOp,
        indices: &[usize],
        operands: *const u8,
        fetched: *mut u8,
    ) -> Option<Result<()>> {
        let ops =
            if op.action.is_atomic() && self.policy.nic_atomics { None } else { Some(self.route(start)) }?;
        // SAFETY: each element is inside the segment, `operands` is readable, and `fetched` is lent until
        // quiet.
        unsafe { ops.indexed(start, op, indices, operands, fetched) }
    }

    fn fence(&self) -> Result<()> {
        // A store would overtake whatever is on its way to the same PE by another route.
        if let Some(ring) = self.ring.get() {
            ring.quiet(None)?;
        }
        if let Some(far) = &self.far {
            let updates = self.near_updates.load(Ordering::Acquire);
            if updates > self.completed_updates.load(Ordering::Acquire) {
                far.quiet(None)?;
                self.completed_updates.fetch_max(updates, Ordering::AcqRel);
            }
            far.fence()?;
        }
        self.direct.fence()
    }

    fn quiet(&self, pe: Option<usize>) -> Result<()> {
        // First, so that it overlaps the wait.
        let stored = self.direct.quiet(pe);
        let by_ring = self.ring.get().map_or(Ok(()), |ring| ring.quiet(pe));
        by_ring.and(self.far.as_ref().map_or(Ok(()), |far| far.quiet(pe))).and(stored)
    }

    fn quiet_for_barrier(&self) -> Result<Vec<PacketNotice>> {
        match &self.far {
            Some(far) if self.ring.get().is_none() => self.direct.quiet(None).and(far.quiet_for_barrier()),
            _ => self.quiet(None).map(|()| Vec::new()),
        }
    }

    fn failures(&self) -> Failures {
        self.far.as_ref().map(TransportOps::failures).unwrap_or_default()
    }

    fn set_batching(&self, on: bool) -> Result<()> {
        self.far.as_ref().map_or(Ok(()), |far| far.set_batching(on))
    }
}
