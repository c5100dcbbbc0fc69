//! Wraps a context's operations: counts them, and changes nothing.

use oneside_runtime::hooks;
use oneside_runtime::job::Job;
use oneside_transports::ops::NearTable;
use oneside_transports::{Amo, ContextOps, Failures, Mode, Remote, Result, Shape, SignalUpdate};

use super::counters::ThreadCounters;
use super::record::{Route, TrafficKind};

/// A shorter put is only copied into a packet, which takes less time than reading the clock twice.
const TIMED_PUT: usize = 1024;

pub struct ProfiledOps {
    inner: Box<dyn ContextOps>,
    pe: usize,
    near: NearTable,
    nic_atomics: bool,
}

impl ProfiledOps {
    pub fn new(job: &Job, inner: Box<dyn ContextOps>) -> Self {
        Self { inner, pe: job.pe, near: job.near.clone(), nic_atomics: job.nic_atomics() }
    }

    /// Counts an operation and performs it. If it `waits` for the network, that is timed as a call.
    #[inline]
    fn count(
        &self,
        verb: TrafficKind,
        peer: usize,
        len: usize,
        waits: bool,
        perform: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(recorder) = super::recording() else { return perform() };
        let route = match verb {
            TrafficKind::Atomic if self.nic_atomics => Route::Network,
            _ if peer == self.pe => Route::Loopback,
            _ if self.near.contains(peer) => Route::SharedMemory,
            _ => Route::Network,
        };
        ThreadCounters::with(recorder, |counters| counters.operation(peer, verb, len, route));
        if !waits || route != Route::Network || hooks::current_call().is_some() {
            return perform();
        }
        super::enter(["put (network)", "get (network)", "atomic (network)"][verb as usize]);
        let outcome = perform();
        super::leave();
        outcome
    }
}

// SAFETY: each call is passed on to the inner operations, unchanged.
unsafe impl ContextOps for ProfiledOps {
    unsafe fn write(&self, to: Remote, from: *const u8, shape: Shape, mode: Mode) -> Result<()> {
        let waits = mode == Mode::Blocking && shape.bytes() >= TIMED_PUT;
        // SAFETY: the target is inside its segment, and `from` is lent for as long as `mode` says.
        self.count(TrafficKind::Put, to.pe, shape.bytes(), waits, || unsafe {
            self.inner.write(to, from, shape, mode)
        })
    }

    unsafe fn read(&self, from: Remote, to: *mut u8, shape: Shape, mode: Mode) -> Result<()> {
        // SAFETY: the source is inside its segment, and `to` is lent for as long as `mode` says.
        let read = || unsafe { self.inner.read(from, to, shape, mode) };
        self.count(TrafficKind::Get, from.pe, shape.bytes(), mode == Mode::Blocking, read)
    }

    unsafe fn write_signal(
        &self,
        to: Remote,
        from: *const u8,
        len: usize,
        signal: SignalUpdate,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: the target and the signal are inside their segments, and `from` is lent for as long as
        // `mode` says.
        let write = || unsafe { self.inner.write_signal(to, from, len, signal, mode) };
        self.count(TrafficKind::Put, to.pe, len, mode == Mode::Blocking && len >= TIMED_PUT, write)
    }

    unsafe fn atomic(&self, at: Remote, amo: Amo, fetched: *mut u8, mode: Mode) -> Result<()> {
        // SAFETY: the word is aligned and inside its segment, and `fetched` is null or lent for as long as
        // `mode` says.
        let perform = || unsafe { self.inner.atomic(at, amo, fetched, mode) };
        self.count(
            TrafficKind::Atomic,
            at.pe,
            amo.width as usize,
            mode == Mode::Blocking && !fetched.is_null(),
            perform,
        )
    }

    fn fence(&self) -> Result<()> {
        self.inner.fence()
    }

    fn quiet(&self, pe: Option<usize>) -> Result<()> {
        self.inner.quiet(pe)
    }

    fn failures(&self) -> Failures {
        self.inner.failures()
    }

    fn set_batching(&self, on: bool) -> Result<()> {
        self.inner.set_batching(on)
    }
}
