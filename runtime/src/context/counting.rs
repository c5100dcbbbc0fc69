//! Counting contexts. Each sends everything through operations that count, so other contexts pay nothing.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use oneside_transports::ops::{CountedOp, OnCompletion, RoutedOps};
use oneside_transports::wait::WakeFlags;
use oneside_transports::{Amo, ContextOps, Mode, Remote, Shape, SignalUpdate};
use parking_lot::Mutex;

use super::RawContext;
use crate::error::Result;
use crate::group::Group;
use crate::hooks;
use crate::job::Job;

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
    /// The blocking calls on far PEs that have begun, and those that have been counted.
    begun: AtomicU64,
    counted: AtomicU64,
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

impl OnCompletion for Counters {
    fn completed(
        &self,
        fetches: bool,
        outcome: oneside_transports::Result<()>,
    ) -> oneside_transports::Result<()> {
        self.record(if fetches { Operation::Read } else { Operation::Write }, outcome)
    }
}

/// The counters of the contexts that count late, by their addresses.
static LATE: Mutex<BTreeMap<usize, Weak<Counters>>> = Mutex::new(BTreeMap::new());

impl Drop for Counters {
    fn drop(&mut self) {
        LATE.lock().remove(&(self.each.as_ptr().addr()));
    }
}

impl RawCounter {
    /// If it is a context's, waits until that has counted the blocking calls that have returned. So a program sees
    /// the same counts as if each had completed in its call.
    pub fn catch_up(&self, job: &Job) {
        let address = std::ptr::from_ref(self).addr();
        let nearest = job
            .network
            .as_ref()
            .and_then(|_| LATE.lock().range(..=address).next_back().map(|(_, weak)| weak.clone()));
        let counters = nearest.and_then(|weak| weak.upgrade());
        if let Some(counters) =
            counters.filter(|counters| counters.each.as_ptr_range().contains(&std::ptr::from_ref(self)))
        {
            let begun = counters.begun.load(Ordering::Acquire);
            job.wait(job.for_store(), || (counters.counted.load(Ordering::Acquire) >= begun).then_some(()));
        }
    }
}

/// Counts the operations of blocking calls.
struct OfBlockingCall(Arc<Counters>);

impl OnCompletion for OfBlockingCall {
    fn completed(
        &self,
        fetches: bool,
        outcome: oneside_transports::Result<()>,
    ) -> oneside_transports::Result<()> {
        let outcome = self.0.completed(fetches, outcome);
        self.0.counted.fetch_add(1, Ordering::Release);
        outcome
    }
}

/// What a counting context's operations go through.
enum Counted {
    /// Each is completed before the next, as a quiet tells that something failed but not how many did.
    InTurn(Box<dyn ContextOps>),
    /// Those on far PEs are counted as they complete.
    Overlapping(RoutedOps),
}

impl Counted {
    fn ops(&self) -> &dyn ContextOps {
        match self {
            Self::InTurn(ops) => &**ops,
            Self::Overlapping(ops) => ops,
        }
    }
}

struct CountingOps {
    inner: Mutex<Counted>,
    counters: Arc<Counters>,
    /// Who is told of the operations of blocking calls, and of the others.
    observers: [Arc<dyn OnCompletion>; 2],
}

impl CountingOps {
    /// # Safety
    /// As for the method of [`ContextOps`] that `op` stands for.
    unsafe fn run(&self, op: CountedOp, mode: Mode) -> oneside_transports::Result<()> {
        let (inner, pe) = (self.inner.lock(), op.remote().pe);
        if let Counted::Overlapping(routed) = &*inner
            && let Some(far) = routed.far_to(pe)
        {
            self.counters.begun.fetch_add((mode == Mode::Blocking).into(), Ordering::AcqRel);
            // SAFETY: the arguments are fit for that method, and the lock keeps other threads out.
            unsafe { far.start_counted(op, mode, &self.observers[usize::from(mode == Mode::Nbi)]) }?;
            // Nothing overtakes a blocking call, as if it had completed.
            return if mode == Mode::Blocking && !op.fetches() { far.fence() } else { Ok(()) };
        }
        let ops = inner.ops();
        // SAFETY: the arguments are fit for the method that gets them.
        let started = unsafe {
            match op {
                CountedOp::Write { to, from, shape } => ops.write(to, from, shape, mode),
                CountedOp::Read { from, to, shape } => ops.read(from, to, shape, mode),
                CountedOp::WriteSignal { to, from, len, signal } => {
                    ops.write_signal(to, from, len, signal, mode)
                }
                CountedOp::Atomic { at, amo, fetched } => ops.atomic(at, amo, fetched, mode),
            }
        };
        self.counters.completed(op.fetches(), started.and(ops.quiet(Some(pe))))
    }
}

// SAFETY: each call is passed on to the inner operations.
unsafe impl ContextOps for CountingOps {
    unsafe fn write(
        &self,
        to: Remote,
        from: *const u8,
        shape: Shape,
        mode: Mode,
    ) -> oneside_transports::Result<()> {
        // SAFETY: these are this method's own arguments.
        unsafe { self.run(CountedOp::Write { to, from, shape }, mode) }
    }

    unsafe fn read(
        &self,
        from: Remote,
        to: *mut u8,
        shape: Shape,
        mode: Mode,
    ) -> oneside_transports::Result<()> {
        // SAFETY: these are this method's own arguments.
        unsafe { self.run(CountedOp::Read { from, to, shape }, mode) }
    }

    unsafe fn write_signal(
        &self,
        to: Remote,
        from: *const u8,
        len: usize,
        signal: SignalUpdate,
        mode: Mode,
    ) -> oneside_transports::Result<()> {
        // SAFETY: these are this method's own arguments.
        unsafe { self.run(CountedOp::WriteSignal { to, from, len, signal }, mode) }
    }

    unsafe fn atomic(
        &self,
        at: Remote,
        amo: Amo,
        fetched: *mut u8,
        mode: Mode,
    ) -> oneside_transports::Result<()> {
        // SAFETY: these are this method's own arguments.
        unsafe { self.run(CountedOp::Atomic { at, amo, fetched }, mode) }
    }

    fn fence(&self) -> oneside_transports::Result<()> {
        self.inner.lock().ops().fence()
    }

    fn quiet(&self, pe: Option<usize>) -> oneside_transports::Result<()> {
        self.inner.lock().ops().quiet(pe)
    }
}

impl RawContext {
    /// A context that counts its operations. Local.
    ///
    /// If it `absorbs` failures, they are only counted, and a failed read leaves its result unset. Otherwise a call
    /// reports its own failure, and so each read and write is complete when its call returns.
    pub fn counting(group: &Arc<Group>, private: bool, absorbs: bool) -> Result<Self> {
        let counters = Arc::new(Counters {
            each: Default::default(),
            absorbs,
            begun: 0.into(),
            counted: 0.into(),
            wake_flags: group.job.node.wake_flags(),
        });
        let routed = group.job.open_routed(private)?;
        let inner = if absorbs && !hooks::is_on() {
            Counted::Overlapping(routed)
        } else {
            Counted::InTurn(Job::under_tools(routed))
        };
        if matches!(inner, Counted::Overlapping(_)) {
            LATE.lock().insert(counters.each.as_ptr().addr(), Arc::downgrade(&counters));
        }
        let observers: [Arc<dyn OnCompletion>; 2] =
            [Arc::new(OfBlockingCall(counters.clone())), counters.clone()];
        let ops = CountingOps { inner: Mutex::new(inner), counters: counters.clone(), observers };
        Ok(Self::counted_by(group, Box::new(ops), counters))
    }
}
