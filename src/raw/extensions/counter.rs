//! Counters: of a context's own operations, and of those that other PEs aim at this one.
//!
//! A counting context sends everything through a lane that counts, and a target's counter is a signal
//! word, so other contexts and plain puts pay nothing.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use oneside_transports::wait::WakeFlags;
use oneside_transports::{Amo, ContextOps, Mode, Remote, Shape, SignalUpdate};
use parking_lot::Mutex;

use crate::error::{ErrorKind, Result};
use crate::raw::{Context, Runtime, SignalOp, Team};

/// How many operations have completed, and how many have failed. Zeros are a valid one. In symmetric memory,
/// other PEs can name it.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Counter {
    completed: AtomicU64,
    failed: AtomicU64,
}

impl Counter {
    pub(super) fn completed(&self) -> u64 {
        self.completed.load(Ordering::Acquire)
    }

    /// The number that have completed. Local.
    pub fn read(&self, runtime: &Runtime) -> u64 {
        runtime.job.poll_mail();
        self.completed()
    }

    /// The number that have failed. Local.
    pub fn failures(&self) -> u64 {
        self.failed.load(Ordering::Acquire)
    }

    /// Sets both to 0, after starting the triggered puts that it has reached. Local.
    pub fn reset(&self, runtime: &Runtime) {
        runtime.job.extensions().fire_after(self, || self.completed.swap(0, Ordering::AcqRel));
        self.failed.store(0, Ordering::Release);
    }

    /// Waits until `threshold` have completed, and gives their number. An error if any has failed first. Local.
    pub fn wait(&self, runtime: &Runtime, threshold: u64) -> Result<u64> {
        runtime.job.wait_polling(&runtime.job.node.wake_flags().data, || {
            match (self.failures(), self.completed()) {
                (_, completed) if completed >= threshold => Some(Ok(completed)),
                (0, _) => None,
                (failed, completed) => {
                    Some(Err(ErrorKind::CountedFailure { failed, completed, threshold }.into()))
                }
            }
        })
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
    each: [Counter; 4],
    /// Whether a failed read or write is only counted.
    absorbs: bool,
    wake_flags: &'static WakeFlags,
}

impl Counters {
    /// The counter of `operation`.
    pub fn of(&self, operation: Operation) -> &Counter {
        &self.each[operation as usize]
    }

    pub(super) fn count(&self, operation: Operation, completed: bool) {
        let counter = self.of(operation);
        if completed { &counter.completed } else { &counter.failed }.fetch_add(1, Ordering::AcqRel);
        self.wake_flags.data.notify();
    }

    fn record<E>(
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

type Outcome = oneside_transports::Result<()>;

impl CountingOps {
    fn run(
        &self,
        operation: Operation,
        pe: usize,
        start: impl FnOnce(&dyn ContextOps) -> Outcome,
    ) -> Outcome {
        let inner = self.inner.lock();
        self.counters.record(operation, start(&**inner).and(inner.quiet(Some(pe))))
    }
}

// SAFETY: each call is passed on to the inner lane.
unsafe impl ContextOps for CountingOps {
    unsafe fn write(&self, to: Remote, from: *const u8, shape: Shape, mode: Mode) -> Outcome {
        // SAFETY: the caller's promise.
        self.run(Operation::Write, to.pe, |ops| unsafe { ops.write(to, from, shape, mode) })
    }

    unsafe fn read(&self, from: Remote, to: *mut u8, shape: Shape, mode: Mode) -> Outcome {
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
    ) -> Outcome {
        // SAFETY: the caller's promise.
        let start = |ops: &dyn ContextOps| unsafe { ops.write_signal(to, from, len, signal, mode) };
        self.run(Operation::Write, to.pe, start)
    }

    unsafe fn atomic(&self, at: Remote, amo: Amo, fetched: *mut u8, mode: Mode) -> Outcome {
        let operation = if fetched.is_null() { Operation::Write } else { Operation::Read };
        // SAFETY: the caller's promise.
        self.run(operation, at.pe, |ops| unsafe { ops.atomic(at, amo, fetched, mode) })
    }

    fn fence(&self) -> Outcome {
        self.inner.lock().fence()
    }

    fn quiet(&self, pe: Option<usize>) -> Outcome {
        self.inner.lock().quiet(pe)
    }
}

impl Context {
    /// A context that counts its operations. Each read and write is complete when its call returns. If it
    /// `absorbs` failures, the call succeeds all the same, and a failed read leaves its result unset. Local.
    pub fn counting(team: Arc<Team>, private: bool, absorbs: bool) -> Result<Self> {
        let counters: Arc<Counters> =
            Arc::new(Counters { each: Default::default(), absorbs, wake_flags: team.job.node.wake_flags() });
        let wrap = |inner: Box<dyn ContextOps>| -> Box<dyn ContextOps> {
            Box::new(CountingOps { inner: Mutex::new(inner), counters: Arc::clone(&counters) })
        };
        Ok(Self::new(team, private)?.counted_by(Arc::clone(&counters), wrap))
    }

    /// Writes `len` bytes, and then counts that in the symmetric `counter` on `pe`.
    ///
    /// # Safety
    /// As for a blocking [`Context::put`].
    pub unsafe fn put_counted(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        counter: *const Counter,
        pe: usize,
    ) -> Result<()> {
        let signal = (counter.cast_mut().cast(), SignalOp::Add(1));
        // SAFETY: the caller's promise, and a counter starts with its word of completions.
        unsafe { self.put_signal(dest, source, len, signal, pe, Mode::Blocking) }
    }

    /// Reads `len` bytes, and then counts that in the symmetric `counter` on `pe`.
    ///
    /// # Safety
    /// As for a blocking [`Context::get`].
    pub unsafe fn get_counted(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        counter: *const Counter,
        pe: usize,
    ) -> Result<()> {
        self.team().job.locate_words(counter as usize, 1, 8)?;
        // SAFETY: the caller's promise. An empty put is a signal, which excludes those of counted puts.
        let get = |context: &Self, pe: usize| unsafe {
            context.get(dest, source, len, pe, Mode::Blocking)?;
            context.put_counted(null_mut(), null_mut(), 0, counter, pe)
        };
        let Some(counters) = self.counters() else { return get(self, pe) };
        // On another context, or the notice would count as a write.
        let pe = self.team().pe(pe)?;
        match self.team().job.extensions().complete(|plain| get(plain, pe)) {
            Err(error) if !matches!(error.kind(), ErrorKind::Transport(_)) => Err(error),
            outcome => counters.record(Operation::Read, outcome),
        }
    }
}
