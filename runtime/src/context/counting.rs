//! Counting contexts. Each sends everything through operations that count, so other contexts pay nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use oneside_transports::wait::WakeFlags;
use oneside_transports::{Amo, ContextOps, Mode, Remote, Shape, SignalUpdate};
use parking_lot::Mutex;

use super::RawContext;
use crate::error::Result;
use crate::group::Group;
use crate::hooks;

/// How many operations have completed, and how many have failed. Zeros are a valid one. In symmetric memory,
/// other PEs can name it.
#[derive(Debug, Default)]
#[repr(C)]
pub struct RawCounter {
    completed: AtomicU64,
    failed: AtomicU64,
}

impl RawCounter {
    pub(crate) fn completed(&self) -> u64 {
        let completed = self.completed.load(Ordering::Acquire);
        hooks::tell(|hooks| hooks.word_observed(self.completed.as_ptr() as usize, size_of::<u64>(), None));
        completed
    }

    /// The number that have failed. Local.
    pub fn failures(&self) -> u64 {
        self.failed.load(Ordering::Acquire)
    }

    /// Sets both to 0, and gives the number that had completed.
    pub(crate) fn clear(&self) -> u64 {
        self.failed.store(0, Ordering::Release);
        self.completed.swap(0, Ordering::AcqRel)
    }
}

/// What a context counts. An atomic is a read if it fetches, and otherwise a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Operation {
    /// Gets.
    Read,
    /// Puts, triggered ones too.
    Write,
    /// Messages sent.
    Send,
    /// Messages received. One that is truncated has failed.
    Receive,
}

/// A context's counters.
pub struct Counters {
    each: [RawCounter; 4],
    /// Whether a failed read or write is only counted.
    absorbs: bool,
    wake_flags: &'static WakeFlags,
}

impl Counters {
    /// The counter of `operation`.
    pub fn of(&self, operation: Operation) -> &RawCounter {
        &self.each[operation as usize]
    }

    pub(crate) fn count(&self, operation: Operation, completed: bool) {
        let counter = self.of(operation);
        if completed { &counter.completed } else { &counter.failed }.fetch_add(1, Ordering::AcqRel);
        self.wake_flags.data.notify();
    }

    pub(crate) fn record<E>(
        &self,
        operation: Operation,
        outcome: std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        self.count(operation, outcome.is_ok());
        if self.absorbs { Ok(()) } else { outcome }
    }
}

/// Completes each operation before the next, as a quiet tells that something failed but not how many did.
struct CountingOps {
    inner: Mutex<Box<dyn ContextOps>>,
    counters: Arc<Counters>,
}

impl CountingOps {
    fn run(
        &self,
        operation: Operation,
        pe: usize,
        start: impl FnOnce(&dyn ContextOps) -> oneside_transports::Result<()>,
    ) -> oneside_transports::Result<()> {
        let inner = self.inner.lock();
        self.counters.record(operation, start(&**inner).and(inner.quiet(Some(pe))))
    }
}

// SAFETY: each call is passed on to the inner lane.
unsafe impl ContextOps for CountingOps {
    unsafe fn write(
        &self,
        to: Remote,
        from: *const u8,
        shape: Shape,
        mode: Mode,
    ) -> oneside_transports::Result<()> {
        // SAFETY: the caller's promise.
        self.run(Operation::Write, to.pe, |ops| unsafe { ops.write(to, from, shape, mode) })
    }

    unsafe fn read(
        &self,
        from: Remote,
        to: *mut u8,
        shape: Shape,
        mode: Mode,
    ) -> oneside_transports::Result<()> {
        // SAFETY: the caller's promise.
        self.run(Operation::Read, from.pe, |ops| unsafe { ops.read(from, to, shape, mode) })
    }

    unsafe fn write_signal(
        &self,
        to: Remote,
        from: *const u8,
        len: usize,
        signal: SignalUpdate,
        mode: Mode,
    ) -> oneside_transports::Result<()> {
        // SAFETY: the caller's promise.
        let start = |ops: &dyn ContextOps| unsafe { ops.write_signal(to, from, len, signal, mode) };
        self.run(Operation::Write, to.pe, start)
    }

    unsafe fn atomic(
        &self,
        at: Remote,
        amo: Amo,
        fetched: *mut u8,
        mode: Mode,
    ) -> oneside_transports::Result<()> {
        let operation = if fetched.is_null() { Operation::Write } else { Operation::Read };
        // SAFETY: the caller's promise.
        self.run(operation, at.pe, |ops| unsafe { ops.atomic(at, amo, fetched, mode) })
    }

    fn fence(&self) -> oneside_transports::Result<()> {
        self.inner.lock().fence()
    }

    fn quiet(&self, pe: Option<usize>) -> oneside_transports::Result<()> {
        self.inner.lock().quiet(pe)
    }
}

impl RawContext {
    /// A context that counts its operations. Each read and write is complete when its call returns. If it
    /// `absorbs` failures, the call succeeds all the same, and a failed read leaves its result unset. Local.
    pub fn counting(group: &Arc<Group>, private: bool, absorbs: bool) -> Result<Self> {
        let counters: Arc<Counters> =
            Arc::new(Counters { each: Default::default(), absorbs, wake_flags: group.job.node.wake_flags() });
        let wrap = |inner: Box<dyn ContextOps>| -> Box<dyn ContextOps> {
            Box::new(CountingOps { inner: Mutex::new(inner), counters: Arc::clone(&counters) })
        };
        Ok(Self::new(group, private)?.counted_by(Arc::clone(&counters), wrap))
    }
}
