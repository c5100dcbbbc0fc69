//! A context's operations over a transport: chooses among the short path, RMA and commands, and keeps fence and
//! quiet across them.

mod awaited;
mod burst;
mod choice;
mod commands;
mod contiguous;
mod counted;
mod deferred;
mod general;
mod habits;
mod indexed;
mod order;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use self::counted::Watched;
pub use self::counted::{CountedOp, OnCompletion};
use self::deferred::{DeferredWrite, WriteRequest};
use self::habits::Habits;
use super::outstanding::{Outstanding, PeerOutstanding};
use crate::endpoint::{Batch, BurstEnd, ChannelId, Holder, MessageEndpoint, PacketNotice};
use crate::in_flight::InFlight;
use crate::mutex::{Mutex, MutexGuard};
use crate::transport::{CompletionCounter, RmaEndpoint, RmaLimits, Short, ShortRma};
use crate::{Amo, ContextOps, Failures, IndexedOp, Mode, Remote, Result, Shape, SignalPacker, SignalUpdate};

/// A short path that has no room is polled for this often, before the general path looks into why.
const SHORT_TRIES: usize = 256;

/// When small operations are packed into shared packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batching {
    /// Where the provider is software, and in sessions that ask for it.
    Auto,
    /// Always.
    On,
    /// Never.
    Off,
}

impl Batching {
    /// Whether it batches outside sessions too, on a provider that is `software` or not. If not, contexts may have a
    /// short path.
    pub fn is_usual(self, software: bool) -> bool {
        self == Self::On || self == Self::Auto && software
    }
}

/// The choices that hold for every context of a job.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// When to batch.
    pub batching: Batching,
    /// Whether atomics go through the provider, rather than as commands.
    pub nic_atomics: bool,
    /// Whether signals are such atomics.
    pub nic_signals: bool,
}

impl Policy {
    /// Each operation leaves at once, and the target's CPU performs atomics.
    pub const PLAIN: Self = Self { batching: Batching::Off, nic_atomics: false, nic_signals: false };
}

/// What a context holds back for one peer.
#[derive(Default)]
struct Held {
    batch: Batch,
    /// An operation has left alone since the last flush, so those that follow are batched.
    in_burst: bool,
    habits: Habits,
    deferred: VecDeque<DeferredWrite>,
    watched: VecDeque<Watched>,
}

type PeerState = PeerOutstanding<Held>;

/// What a context holds back for all peers.
#[derive(Default)]
struct Backlog {
    /// The buffer of the next batch.
    spare: Vec<u8>,
    /// The buffers and counters of deferred writes that are over.
    spare_writes: Vec<(Vec<u8>, Arc<CompletionCounter>)>,
    /// The peers that are in a burst, and those that have deferred or watched operations.
    bursting: Vec<usize>,
    deferring: Vec<usize>,
    /// Whether the endpoint has the context in its list of each.
    is_bursting: bool,
    is_deferring: bool,
    /// The deferred and watched operations.
    len: usize,
    /// The fences since the endpoint last ended the bursts.
    fences: u32,
}

#[derive(Default)]
struct ContextState {
    outstanding: Outstanding<Held>,
    backlog: Backlog,
}

/// No two contexts share a cache line.
#[repr(align(128))]
struct Initiator {
    /// First, so that it closes before the transmit context is given back.
    short: Option<Arc<dyn ShortRma>>,
    endpoint: Arc<MessageEndpoint>,
    rma: Option<Box<dyn RmaEndpoint>>,
    /// Those of `rma`; without one, they allow nothing.
    limits: RmaLimits,
    /// The index of its transmit context.
    transmit_context: usize,
    policy: Policy,
    packer: SignalPacker,
    in_session: AtomicBool,
    /// The general path may have something outstanding. Set under the lock, before that is so.
    is_dirty: AtomicBool,
    state: Mutex<ContextState>,
    this: Weak<Self>,
}

/// The operations of one context over one endpoint's transport.
#[derive(Clone)]
pub struct TransportOps(Arc<Initiator>);

impl TransportOps {
    /// With a transmit context of its own if it is `private` and one is left.
    pub fn open(endpoint: Arc<MessageEndpoint>, policy: Policy, private: bool) -> Result<Self> {
        let rma = endpoint.transport().open_rma(private)?;
        let mut limits =
            rma.as_ref().map_or(RmaLimits { software: true, ..RmaLimits::default() }, |rma| rma.limits());
        // One without a limit cuts transfers up by itself.
        if limits.max_transfer != usize::MAX {
            limits.max_transfer = limits.max_transfer.min(endpoint.largest_piece(limits.software));
        }
        let transmit_context = rma.as_ref().map_or(0, |rma| rma.transmit_context());
        let is_unbatched = !policy.batching.is_usual(limits.software);
        let initiator = Arc::new_cyclic(|this| Initiator {
            short: rma.as_ref().filter(|_| is_unbatched).and_then(|rma| rma.open_short()),
            packer: SignalPacker::new(
                endpoint.segments(),
                if policy.nic_signals { 0 } else { limits.data_bits },
            ),
            endpoint,
            rma,
            limits,
            transmit_context,
            policy,
            in_session: false.into(),
            is_dirty: false.into(),
            state: Mutex::default(),
            this: this.clone(),
        });
        if initiator.rma.is_some() {
            initiator.endpoint.add_audit(initiator.this.clone());
        }
        Ok(Self(initiator))
    }

    /// What it was opened with.
    pub fn policy(&self) -> Policy {
        self.0.policy
    }

    /// Its short path, which a caller may try before it comes here: for atomics and data words only as the
    /// [`Policy`] says.
    pub fn short(&self) -> Option<&Arc<dyn ShortRma>> {
        self.0.short.as_ref()
    }
}

impl Initiator {
    /// The lock, for an operation of the general path.
    #[inline(always)]
    fn lock(&self) -> MutexGuard<'_, ContextState> {
        let state = self.state.lock();
        if !self.is_dirty.load(Ordering::Relaxed) {
            self.is_dirty.store(true, Ordering::SeqCst);
        }
        state
    }

    #[inline(always)]
    fn in_flight(&self) -> Option<&InFlight> {
        self.short.as_deref().map(ShortRma::in_flight)
    }

    #[inline]
    fn channel(&self, pe: usize) -> ChannelId {
        ChannelId::of_transmit_context(pe, self.transmit_context)
    }

    fn as_holder(&self) -> Arc<dyn Holder> {
        self.this.upgrade().expect("it is being called")
    }

    /// Posts an operation on the short path, if that takes it.
    #[inline(always)]
    fn try_short(&self, pe: usize, post: impl Fn(&dyn ShortRma) -> Short) -> bool {
        let Some(short) = self.short.as_deref() else { return false };
        let post = |short| in_turn(short, &post);
        let mut outcome = post(short);
        if outcome == Short::Declined && self.is_dirty.load(Ordering::Relaxed) && self.reopen() {
            outcome = post(short);
        }
        if outcome == Short::Full {
            let mut tries = 0..SHORT_TRIES;
            self.wait_on(pe, || {
                outcome = post(short);
                outcome != Short::Full || tries.next().is_none()
            });
        }
        outcome == Short::Posted
    }

    /// As [`Initiator::try_short`], for an operation that fetches. Unless `mode` says otherwise, waits for that.
    #[inline(always)]
    fn try_short_fetch(
        &self,
        pe: usize,
        mode: Mode,
        post: impl Fn(&dyn ShortRma, Option<&CompletionCounter>) -> Short,
    ) -> Option<Result<()>> {
        if mode == Mode::Nbi {
            return self.try_short(pe, |short| post(short, None)).then_some(Ok(()));
        }
        let waiter = CompletionCounter::begun();
        self.try_short(pe, |short| post(short, Some(&waiter))).then(|| {
            self.wait_for_rma(pe, || waiter.is_settled());
            waiter.outcome()
        })
    }
}

/// What `post` gives once no other thread is in the transmit context.
#[inline(always)]
fn in_turn(short: &dyn ShortRma, post: impl Fn(&dyn ShortRma) -> Short) -> Short {
    loop {
        match post(short) {
            Short::Locked => short.await_turn(),
            outcome => return outcome,
        }
    }
}

impl Holder for Initiator {
    fn end_bursts(&self, which: BurstEnd) -> Result<bool> {
        let state = &mut *self.state.lock();
        state.backlog.fences = 0;
        let sent = self.release(state, which);
        state.backlog.is_bursting = !state.backlog.bursting.is_empty();
        sent.map(|()| state.backlog.is_bursting)
    }

    fn resume(&self) -> Result<bool> {
        let Some(mut state) = self.state.try_lock() else { return Ok(true) };
        let resumed = self.resume_all(&mut state);
        state.backlog.is_deferring = !state.backlog.deferring.is_empty();
        resumed.map(|()| state.backlog.is_deferring)
    }

    fn audit(&self) -> Result<()> {
        self.state.lock().outstanding.audit(self.in_flight())
    }
}

// SAFETY: each operation that holds the caller's memory is in a counter, for which the call or quiet waits.
unsafe impl ContextOps for TransportOps {
    unsafe fn write(&self, to: Remote, from: *const u8, shape: Shape, mode: Mode) -> Result<()> {
        // SAFETY: the one block is inside its segment, and the caller lends it as `mode` says.
        let post = |short: &dyn ShortRma| unsafe { short.write(to, from, shape.block, None, mode) };
        if shape.count == 1 && self.0.try_short(to.pe, post) {
            return Ok(());
        }
        // SAFETY: the shape is inside its segment, and the caller lends it as `mode` says.
        unsafe { self.0.write(to, from, shape, mode, None) }
    }

    unsafe fn read(&self, from: Remote, to: *mut u8, shape: Shape, mode: Mode) -> Result<()> {
        // SAFETY: the one block is inside its segment, and the caller lends it as `mode` says.
        let post =
            |short: &dyn ShortRma, waiter: Option<&_>| unsafe { short.read(from, to, shape.block, waiter) };
        let outcome = (shape.count == 1).then(|| self.0.try_short_fetch(from.pe, mode, post)).flatten();
        // SAFETY: the shape is inside its segment, and the caller lends it as `mode` says.
        outcome.unwrap_or_else(|| unsafe { self.0.read(from, to, shape, mode, None) })
    }

    unsafe fn write_signal(
        &self,
        to: Remote,
        from: *const u8,
        mut len: usize,
        signal: SignalUpdate,
        mode: Mode,
    ) -> Result<()> {
        let initiator = &*self.0;
        if initiator.expects_quiet(to.pe, len) {
            let request = WriteRequest { to, from: from.expose_provenance(), len, signal: Some(signal) };
            // SAFETY: payload and signal are inside their segments, and the source is lent as `mode` says.
            if unsafe { initiator.write_awaited(request, mode) }? {
                initiator.in_flight().inspect(|short| short.habit.count_signal());
                return Ok(());
            }
        }
        // Only a call that may wait polls for room.
        let try_short = |post: &dyn Fn(&dyn ShortRma) -> Short| match mode {
            Mode::Blocking => initiator.try_short(to.pe, post),
            Mode::Nbi => {
                initiator.short.as_deref().is_some_and(|short| in_turn(short, post) == Short::Posted)
            }
        };
        if !initiator.policy.nic_signals {
            let data = initiator.short.as_ref().and_then(|_| initiator.signal_data(len, signal));
            // SAFETY: the payload is inside its segment, and the caller lends it as `mode` says.
            if data.is_some() && try_short(&|short| unsafe { short.write(to, from, len, data, mode) }) {
                return Ok(());
            }
        } else if len == 0 || initiator.limits.fence {
            let (word, fence) = (Remote { place: signal.place, ..to }, len > 0);
            // SAFETY: the payload is inside its segment, and the caller lends it as `mode` says.
            if len == 0 || try_short(&|short| unsafe { short.write(to, from, len, None, mode) }) {
                // SAFETY: signals are the provider's atomics, and this one's word is inside its segment.
                if try_short(&|short| unsafe {
                    short.atomic(word, signal.amo(), std::ptr::null_mut(), None, fence)
                }) {
                    return Ok(());
                }
                // The payload has left, so the signal has to stay behind it.
                if std::mem::take(&mut len) > 0 {
                    initiator.fence()?;
                }
            }
        }
        initiator.in_flight().inspect(|short| short.habit.count_signal());
        // SAFETY: payload and signal are inside their segments, and the caller lends the source as `mode` says.
        unsafe { initiator.write_signal(to, from, len, signal, mode, None) }
    }

    unsafe fn atomic(&self, at: Remote, amo: Amo, fetched: *mut u8, mode: Mode) -> Result<()> {
        let mode = if fetched.is_null() { Mode::Nbi } else { mode };
        // SAFETY: the provider has atomics, the word is inside its segment, and `fetched` is lent as `mode` says.
        let post = |short: &dyn ShortRma, waiter: Option<&_>| unsafe {
            short.atomic(at, amo, fetched, waiter, false)
        };
        let outcome = self.0.policy.nic_atomics.then(|| self.0.try_short_fetch(at.pe, mode, post)).flatten();
        // SAFETY: the word is inside its segment, and `fetched` is lent as `mode` says.
        outcome.unwrap_or_else(|| unsafe { self.0.atomic(at, amo, fetched, mode, None) })
    }

    unsafe fn indexed(
        &self,
        start: Remote,
        op: IndexedOp,
        indices: &[usize],
        operands: *const u8,
        fetched: *mut u8,
    ) -> Option<Result<()>> {
        // SAFETY: the elements are inside their segment, `operands` is readable, and `fetched` is lent until quiet.
        unsafe { self.0.indexed_commands(start, op, indices, operands, fetched) }
    }

    fn fence(&self) -> Result<()> {
        self.0.fence()
    }

    fn quiet(&self, only: Option<usize>) -> Result<()> {
        self.0.quiet(only)
    }

    fn quiet_for_barrier(&self) -> Result<Vec<PacketNotice>> {
        self.0.quiet_for_barrier()
    }

    fn failures(&self) -> Failures {
        self.0.state.lock().outstanding.failures.clone()
    }

    fn set_batching(&self, on: bool) -> Result<()> {
        let initiator = &*self.0;
        let state = &mut *initiator.state.lock();
        if initiator.in_session.swap(on, Ordering::Relaxed) != on
            && initiator.policy.batching != Batching::Off
        {
            initiator.hold_short(state, on);
        }
        if on { Ok(()) } else { initiator.release(state, BurstEnd::All) }
    }
}
