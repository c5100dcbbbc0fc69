//! Contexts: streams of operations that are ordered and completed apart from each other.
//!
//! A context holds a base pointer for each PE that it reaches by load and store, and one `ContextOps` for the
//! rest. The near path is a range check and a store: no lock, no allocation and no dynamic dispatch.
//! Whatever misses it, errors included, takes the path through that, which can do everything.

mod atomic;
mod counting;
mod indexed;
mod rma;
mod short;
mod signal;
mod strides;

use std::sync::atomic::{AtomicUsize, Ordering, fence};
use std::sync::{Arc, OnceLock};

use oneside_symheap::{HEAP, Place, Segments};
use oneside_transports::atomic_queue::AtomicQueue;
use oneside_transports::endpoint::PacketNotice;
use oneside_transports::ops::{NearPe, NearTable};
use oneside_transports::{ContextOps, Failures, cold_path};

use self::short::ShortRoute;
use crate::error::Result;
use crate::group::{Group, Members};
use crate::hooks;
use crate::job::Job;

pub use self::atomic::{Untyped, Word};
pub use self::counting::{Counters, Operation, RawCounter};
pub use self::signal::SignalOp;
pub use self::strides::Strides;

/// A stream of operations on the PEs of a group, which it numbers as the group does. Any number of threads
/// may use it at once.
pub struct RawContext {
    segments: Segments,
    queue: AtomicQueue,
    /// Empty where every operation has to go through `ops`.
    near: NearTable,
    near_atomics: NearTable,
    near_signals: NearTable,
    short: ShortRoute,
    /// On one node it is opened only if needed.
    ops: OnceLock<Box<dyn ContextOps>>,
    pub(crate) job: &'static Job,
    group: Arc<Group>,
    counters: Option<Arc<Counters>>,
}

impl RawContext {
    /// A new context. A `private` one gets a transmit context to itself while there are any left. Local.
    pub fn new(group: &Arc<Group>, private: bool) -> Result<Self> {
        let job = group.job;
        let by_ops = hooks::is_on();
        let near = if by_ops { NearTable::default() } else { group.near().clone() };
        let routed = (job.network.is_some() || by_ops).then(|| job.open_routed(private)).transpose()?;
        let is_plain = !by_ops && group.members == Members::all(job.npes);
        Ok(Self {
            short: routed
                .as_ref()
                .filter(|_| is_plain)
                .and_then(|ops| ShortRoute::of(ops, &job.segments))
                .unwrap_or_default(),
            near_signals: if job.nic_signals() { NearTable::default() } else { near.clone() },
            segments: job.segments,
            queue: AtomicQueue::new([HEAP, HEAP + 1].map(|segment| job.segments.0[segment].len)),
            near_atomics: if job.nic_atomics() { NearTable::default() } else { near.clone() },
            near,
            ops: routed.map(Job::under_tools).map_or_else(OnceLock::new, OnceLock::from),
            job,
            group: Arc::clone(group),
            counters: None,
        })
    }

    /// A context that sends every operation through `ops`, which keep `counters`.
    fn counted_by(group: &Arc<Group>, ops: Box<dyn ContextOps>, counters: Arc<Counters>) -> Self {
        Self {
            segments: group.job.segments,
            queue: AtomicQueue::new([0; 2]),
            near: NearTable::default(),
            near_atomics: NearTable::default(),
            near_signals: NearTable::default(),
            short: ShortRoute::default(),
            ops: ops.into(),
            job: group.job,
            group: Arc::clone(group),
            counters: Some(counters),
        }
    }

    /// Its counters, if it came from [`RawContext::counting`].
    pub fn counters(&self) -> Option<&Arc<Counters>> {
        self.counters.as_ref()
    }

    /// Its numbering of PEs.
    pub fn group(&self) -> &Arc<Group> {
        &self.group
    }

    /// For another copy of the near path: the PEs whose heaps it reaches, and how much of each it may reach now.
    pub fn near_heaps(&self) -> (&NearTable, &AtomicUsize) {
        (&self.near, self.queue.open_len_word(HEAP))
    }

    /// The address of the `len` bytes at `address` on `pe`, if the near path serves them.
    #[inline(always)]
    fn reach<'a>(
        &self,
        table: &'a NearTable,
        address: usize,
        len: usize,
        pe: usize,
    ) -> Option<(&'a NearPe, *mut u8)> {
        let near = table.get(pe)?;
        let offset_in = |segment: usize| address.wrapping_sub(self.segments.0[segment].base);
        let at = |segment| Some((near, near.address(Place { segment, offset: offset_in(segment) })?));
        let (room, is_beyond) = self.queue.open_len(HEAP).overflowing_sub(offset_in(HEAP));
        if is_beyond | (room < len) {
            // The heap's path then takes no jump. A second run of statics is rare enough for `ops`.
            cold_path();
            let room = self.queue.open_len(HEAP + 1).checked_sub(offset_in(HEAP + 1))?;
            return if room < len { None } else { at(HEAP + 1) };
        }
        at(HEAP)
    }

    /// The path for an operation on the job's PE `pe`. It overtakes no queued atomic.
    #[inline]
    fn ops_to(&self, pe: usize) -> &dyn ContextOps {
        if self.queue.is_streaming() && self.job.near.contains(pe) {
            self.queue.end_stream();
        }
        self.ops()
    }

    fn ops(&self) -> &dyn ContextOps {
        &**self.ops.get_or_init(|| self.job.open_ops(false).expect("only a network can refuse a context"))
    }

    /// Orders the earlier puts, atomics and stores to each PE before the later ones.
    #[inline(always)]
    pub fn fence(&self) -> Result<()> {
        #[inline(never)]
        fn by_ops(context: &RawContext) -> Result<()> {
            context.queue.end_stream();
            fence(Ordering::Release);
            Ok(context.ops.get().map_or(Ok(()), |ops| ops.fence())?)
        }
        if self.queue.is_streaming() || self.ops.get().is_some() {
            cold_path();
            return by_ops(self);
        }
        fence(Ordering::Release);
        Ok(())
    }

    /// Completes every earlier operation, and makes it visible to all PEs.
    #[inline(always)]
    pub fn quiet(&self) -> Result<()> {
        self.complete()?;
        if self.ops.get().is_none() {
            fence(Ordering::SeqCst);
        }
        Ok(())
    }

    /// As much of a quiet as is needed before a store with release order, such as a barrier's.
    #[inline(always)]
    pub(crate) fn complete(&self) -> Result<()> {
        #[inline(never)]
        fn quiet(ops: &dyn ContextOps) -> Result<()> {
            Ok(ops.quiet(None)?)
        }
        self.queue.end_stream();
        self.ops.get().map_or(Ok(()), |ops| quiet(&**ops))
    }

    /// The same, but for the packets of which it gives notices. A barrier of the whole job is to complete those.
    pub(crate) fn complete_for_barrier(&self) -> Result<Vec<PacketNotice>> {
        self.queue.end_stream();
        Ok(self.ops.get().map_or(Ok(Vec::new()), |ops| ops.quiet_for_barrier())?)
    }

    /// Completes every earlier operation on `pe`.
    pub fn quiet_pe(&self, pe: usize) -> Result<()> {
        let pe = self.group.pe(pe)?;
        Ok(self.ops_to(pe).quiet(Some(pe))?)
    }

    /// A count that grows with each operation that fails after its call has returned. Given an `earlier`
    /// count, any such failure since then is an error, even if another call was given it too.
    pub fn failures(&self, earlier: Option<u64>) -> Result<u64> {
        let Failures { count, last } = self.ops.get().map(|ops| ops.failures()).unwrap_or_default();
        Ok(last.filter(|_| earlier.is_some_and(|earlier| earlier != count)).map_or(Ok(count), Err)?)
    }

    /// Starts or stops holding small operations back, so that more of them share a packet.
    pub fn set_batching(&self, on: bool) -> Result<()> {
        Ok(self.ops.get().map_or(Ok(()), |ops| ops.set_batching(on))?)
    }
}
