//! The lower seam: the bare verbs of one transport.
//!
//! A transport knows nothing of commands, order, credits or signals, and never waits: where it has no
//! room it says [`Post::Busy`], and the caller polls and tries again.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::in_flight::InFlight;
use crate::{Amo, Mode, Remote, Result, TransportError};

/// See [`Transport::probe`].
pub const PROBE_INTERVAL: Duration = Duration::from_millis(250);

/// Whether a verb was accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Post {
    /// It is on its way.
    Accepted,
    /// Nothing was done. Poll, then try again.
    Busy,
}

/// Something that a peer sent.
#[derive(Clone, Copy, Debug)]
pub enum Arrival<'a> {
    /// A whole packet, at any alignment. Nothing about it has been checked.
    Packet(&'a [u8]),
    /// The data word of a write whose payload has landed.
    Data(u64),
    /// Packets that were sent before now may never arrive, or arrive late.
    Loss,
}

/// What a transport has seen of a peer, besides the packets that it has handed over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// Nothing.
    #[default]
    None,
    /// It has answered the transport's own heartbeats.
    Answered,
    /// A read, write or atomic on it has completed. It may have seen nothing of that.
    Served,
}

/// One PE's end of a transport.
pub trait Transport: Send + Sync {
    /// The longest packet, in bytes. The same on every PE.
    fn max_packet(&self) -> usize;

    /// Sends a copy of `packet`. It arrives once, in any order among others, unless [`Arrival::Loss`] follows.
    fn send(&self, pe: usize, packet: &[u8]) -> Result<Post>;

    /// The same, but a packet that is accepted need not end a [`Transport::sleep`] of `pe`.
    fn send_without_waking(&self, pe: usize, packet: &[u8]) -> Result<Post> {
        self.send(pe, packet)
    }

    /// As [`Transport::send`], by the [transmit context](RmaEndpoint::transmit_context) with this index.
    fn send_by(&self, _index: usize, pe: usize, packet: &[u8]) -> Result<Post> {
        self.send(pe, packet)
    }

    /// Advances the transport and all its RMA endpoints, and hands `sink` what has arrived, in the order in which
    /// it did. Returns whether anything happened. One thread polls at a time, while others may call
    /// the other verbs; `sink` does not call the transport.
    fn poll(&self, sink: &mut dyn FnMut(Arrival<'_>)) -> Result<bool>;

    /// Blocks until `poll` may have work, or for `timeout`. May return early, and holds up no other
    /// thread. A transport that cannot be woken naps briefly.
    fn sleep(&self, timeout: Duration);

    /// Cuts a long [`Transport::sleep`] short, on a transport that is given long ones.
    fn wake(&self) {}

    /// The liveness check calls this every [`PROBE_INTERVAL`], for a transport that tests its own paths. The next
    /// poll does that.
    fn probe(&self) {}

    /// What has been seen of `pe` since the last call for it.
    fn take_activity(&self, _pe: usize) -> Activity {
        Activity::None
    }

    /// Adds what the transport knows to the error about a silent peer.
    fn explain_silence(&self, silence: TransportError) -> TransportError {
        silence
    }

    /// Opens an RMA endpoint for one context, or gives `None` if the transport has no RMA. A `private` RMA endpoint
    /// has a transmit context to itself while the pool has one left. Any number can be open.
    fn open_rma(&self, private: bool) -> Result<Option<Box<dyn RmaEndpoint>>>;
}

/// A transport that can be given up while the job goes on.
///
/// # Safety
/// [`Rail::sever`] does what it says, for the RMA endpoints that it has opened too: their memory is then reused.
pub unsafe trait Rail: Transport {
    /// Closes it at once. Afterwards nothing arrives or lands, verbs fail, and the operations that were in
    /// flight touch no memory and never end.
    fn sever(&self);
}

/// What a [`RmaEndpoint`] can do.
#[derive(Clone, Copy, Debug, Default)]
pub struct RmaLimits {
    /// Whether contexts may write.
    pub writes: bool,
    /// Whether contexts may read.
    pub reads: bool,
    /// The most bytes in one write or read; `usize::MAX` if the RMA endpoint cuts them into short chunks by itself.
    pub max_transfer: usize,
    /// The most bytes in one write with [`Write::copy`].
    pub max_copy: usize,
    /// The most pieces in one write or read; at least 1.
    pub max_pieces: usize,
    /// How many low bits of [`Write::data`] arrive; 0 if none.
    pub data_bits: u32,
    /// Writes to one PE land in order if each has at most this many bytes; 0 if they never do.
    pub ordered_writes: usize,
    /// A packet arrives after the earlier writes of at most this many bytes, and after their data words.
    pub packets_follow: usize,
    /// Whether [`Write::fence`] is honoured, and that of an atomic.
    pub fence: bool,
    /// Whether [`RmaEndpoint::atomic`] has every [`AmoOp`](crate::AmoOp) in both widths.
    pub atomics: bool,
    /// Whether the CPU does the transport's work, so that small operations gain from batching.
    pub software: bool,
}

/// Counts the operations that an RMA endpoint has accepted and not yet completed.
///
/// An operation that fails is over too, and leaves its error here for whoever waits.
#[derive(Debug, Default)]
pub struct CompletionCounter {
    pending: AtomicUsize,
    failure: OnceLock<Box<TransportError>>,
    reported: AtomicBool,
}

impl CompletionCounter {
    /// One on which an operation has begun.
    pub fn begun() -> Self {
        Self { pending: 1.into(), ..Self::default() }
    }

    /// Whether any of its operations has failed.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// The RMA endpoint has accepted an operation. Call it before the operation can complete.
    #[inline]
    pub fn begin(&self) {
        self.pending.fetch_add(1, Ordering::Relaxed);
    }

    /// The operation is complete, and what it fetched is in place.
    #[inline]
    pub fn end(&self) {
        self.pending.fetch_sub(1, Ordering::Release);
    }

    /// The operation has failed for good, and its memory is the caller's again. The first error is kept.
    #[cold]
    pub fn fail(&self, error: TransportError) {
        self.failure.get_or_init(|| Box::new(error));
        self.end();
    }

    /// Ends the operation as `outcome` says.
    pub fn finish(&self, outcome: Result<()>) {
        outcome.map_or_else(|error| self.fail(error), |()| self.end());
    }

    /// The first failure so far, which now counts as reported.
    #[inline]
    pub fn outcome(&self) -> Result<()> {
        let Some(error) = self.failure.get() else { return Ok(()) };
        self.reported.store(true, Ordering::Relaxed);
        Err((**error).clone())
    }

    /// A failure that [`CompletionCounter::outcome`] has given to nobody yet.
    #[inline]
    pub fn unreported(&self) -> Option<&TransportError> {
        self.failure.get().filter(|_| !self.reported.load(Ordering::Relaxed)).map(Box::as_ref)
    }

    /// How many operations are not over.
    #[inline]
    pub fn pending(&self) -> usize {
        self.pending.load(Ordering::Acquire)
    }

    /// Whether every operation is over, well or badly.
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.pending() == 0
    }
}

/// A run of local bytes, registered or not, and where they lie in the remote segment.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// The local bytes, at any alignment.
    pub local: *mut u8,
    /// Bytes from the base of the remote segment.
    pub offset: usize,
    /// Never 0.
    pub len: usize,
}

/// The remote half of a write or read. Its pieces have been checked against the segment.
#[derive(Clone, Copy, Debug)]
pub struct Transfer<'a> {
    /// The target.
    pub pe: usize,
    /// The target's segment.
    pub segment: usize,
    /// At least one, within the RMA endpoint's limits.
    pub pieces: &'a [Piece],
}

/// How to write.
#[derive(Clone, Copy, Debug, Default)]
pub struct Write {
    /// The source is the caller's again on return. Otherwise it is lent until completion.
    pub copy: bool,
    /// A word that the target gets as [`Arrival::Data`] once the payload has landed.
    pub data: Option<u64>,
    /// Start only when this RMA endpoint's earlier operations on the same PE are complete.
    pub fence: bool,
    /// It may count as complete once its source is free. A later write that is kept in order shows that it landed.
    pub until_sent: bool,
}

/// One context's way to remote memory. Dropped only when its operations are complete.
///
/// Its `unsafe` methods also require that nothing else ends the operation on its counter, and that no reference on
/// the target covers the bytes that they change.
///
/// # Safety
/// An implementation counts each operation that it accepts in the counter, until it has let go of the caller's
/// memory and, on success, written all that it fetches. It keeps nothing of one that it does not accept.
pub unsafe trait RmaEndpoint: Send + Sync {
    /// What it can do.
    fn limits(&self) -> RmaLimits;

    /// The index of the transmit context that it has to itself, or 0 if it shares the first. Its limits hold for the
    /// packets that leave by the same one.
    fn transmit_context(&self) -> usize {
        0
    }

    /// Its short path, if it has one. Call it once at most.
    fn open_short(&self) -> Option<Arc<dyn ShortRma>> {
        None
    }

    /// Takes its completions, if it has a queue of its own. [`Transport::poll`] does so too, but seldom.
    fn poll(&self) -> Result<bool> {
        Ok(false)
    }

    /// Writes remote memory. Complete means visible at the target.
    ///
    /// # Safety
    /// The pieces are readable for as long as [`Write::copy`] says.
    unsafe fn write(
        &self,
        transfer: Transfer<'_>,
        how: Write,
        completions: &Arc<CompletionCounter>,
    ) -> Result<Post>;

    /// Reads remote memory.
    ///
    /// # Safety
    /// The pieces are writable until completion.
    unsafe fn read(&self, transfer: Transfer<'_>, completions: &Arc<CompletionCounter>) -> Result<Post>;

    /// Has the provider perform `amo` on the aligned word at `place`. Complete means applied, and the
    /// old value stored in `fetched` unless that is null.
    ///
    /// # Safety
    /// `fetched` is null, or writable for the width, at any alignment, until completion.
    unsafe fn atomic(
        &self,
        pe: usize,
        place: oneside_symheap::Place,
        amo: Amo,
        fetched: *mut u8,
        fence: bool,
        completions: &Arc<CompletionCounter>,
    ) -> Result<Post>;
}

/// What came of an operation on the short path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Short {
    /// It is on its way.
    Posted,
    /// Nothing was done. After a poll there may be room.
    Full,
    /// Nothing was done, as another thread is in the transmit context. See [`ShortRma::await_turn`].
    Locked,
    /// Nothing was done, and it is for the general path.
    Declined,
}

/// The verbs of an [`RmaEndpoint`] for one small contiguous block, counted for the whole context and in order with
/// its other verbs. It starts only what its [`InFlight`] admits.
///
/// Its `unsafe` methods also require that the remote bytes are inside their segment, that there is at least one, and
/// that no reference on the target covers those that they change.
///
/// # Safety
/// An implementation counts each operation that it posts until it has let go of the caller's memory and, on success,
/// written all that it fetches. Then it ends the `waiter`, if one was given, on which the caller has begun it.
pub unsafe trait ShortRma: Any + Send + Sync {
    /// What it has in flight.
    fn in_flight(&self) -> &InFlight;

    /// Writes remote memory, with a data word or without.
    ///
    /// # Safety
    /// `from` is readable for as long as `mode` says.
    unsafe fn write(&self, to: Remote, from: *const u8, len: usize, data: Option<u64>, mode: Mode) -> Short;

    /// Reads remote memory.
    ///
    /// # Safety
    /// `to` is writable, and the `waiter` stays, until completion.
    unsafe fn read(&self, from: Remote, to: *mut u8, len: usize, waiter: Option<&CompletionCounter>)
    -> Short;

    /// As [`RmaEndpoint::atomic`].
    ///
    /// # Safety
    /// The provider has atomics. `fetched` is null or writable, and the `waiter` stays, until completion.
    unsafe fn atomic(
        &self,
        at: Remote,
        amo: Amo,
        fetched: *mut u8,
        waiter: Option<&CompletionCounter>,
        fence: bool,
    ) -> Short;

    /// Returns once the thread that made it say [`Short::Locked`] has left.
    fn await_turn(&self) {}

    /// The PEs to which it has operations in flight.
    fn targets(&self) -> Vec<usize>;
}
