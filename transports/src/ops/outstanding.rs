//! Fence and quiet, as decisions: what one context has outstanding on each peer, and what may start next.
//!
//! There is no I/O here. A fence costs nothing when it is called. The next operation on each peer waits, and only
//! if its path could overtake: commands keep their order, and writes do on some providers. Nothing follows a
//! fenced write that is known to have failed: the call that would have followed gets the error.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use crate::transport::{CompletionCounter, RmaLimits};
use crate::{Error, Failures, Result};

/// Only so many large writes go at a time, so that a sign of life is never queued behind minutes of data.
const LARGE_PIECE: usize = 1 << 20;
const LARGE_IN_FLIGHT: usize = 16;
/// Where the CPU copies through a stream, two such pieces in flight keep both ends busy and the data in cache.
pub(super) const STREAM_PIECE: usize = 512 << 10;
const STREAM_IN_FLIGHT: usize = 2;

pub(super) fn is_stream(limits: &RmaLimits) -> bool {
    limits.software && limits.ordered_writes >= STREAM_PIECE
}

/// What an RMA operation is, as far as order goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RmaKind {
    Write { bytes: usize, signals: bool },
    Atomic,
    Read,
}

impl RmaKind {
    fn is_kept_in_order(self, limits: &RmaLimits) -> bool {
        matches!(self, Self::Write { bytes, .. } if bytes <= limits.ordered_writes)
    }

    fn most_in_flight(self, limits: &RmaLimits) -> usize {
        match self {
            Self::Write { bytes: STREAM_PIECE, .. } if is_stream(limits) => STREAM_IN_FLIGHT,
            Self::Write { bytes: LARGE_PIECE.., .. } => LARGE_IN_FLIGHT,
            _ => usize::MAX,
        }
    }
}

/// What must complete on one peer before a wait is over.
pub(super) struct PendingWait {
    pub pe: usize,
    /// The packet that must have been acknowledged.
    pub packet: u64,
    pub counters: Vec<Arc<CompletionCounter>>,
    /// The signals that must have been applied, if that is not yet known. Once the counters have settled, the
    /// acknowledgement of a new packet shows it.
    pub signals: Option<u64>,
    /// The peer's count of operations when the wait began.
    operations: u64,
}

/// What an RMA operation does next.
pub(super) enum NextStep {
    /// It starts, with the provider's fence or without.
    Post { fence: bool },
    /// Too much is in flight. It asks again after a poll.
    Retry,
    /// It asks again after this.
    WaitFor(PendingWait),
}

/// Whether a counter can be forgotten: it is over, and any failure has been reported.
#[inline]
fn is_spent(counter: &CompletionCounter) -> bool {
    counter.is_settled() && counter.unreported().is_none()
}

/// Operations in generations, so that a wait covers those before it and not those of other threads after.
#[derive(Debug, Default)]
struct Generations {
    current: Arc<CompletionCounter>,
    closed: VecDeque<Arc<CompletionCounter>>,
}

impl Generations {
    /// Starts a new generation, unless this one is complete.
    fn close(&mut self) {
        if !is_spent(&self.current) {
            self.closed.push_back(std::mem::take(&mut self.current));
        }
    }

    /// Whether every closed generation is complete. One that failed is not, until that has been reported.
    #[inline]
    fn closed_are_settled(&mut self) -> bool {
        while self.closed.front().is_some_and(|completions| is_spent(completions)) {
            self.closed.pop_front();
        }
        self.closed.is_empty()
    }

    fn closed_have_failed(&self) -> bool {
        self.closed.iter().any(|completions| completions.unreported().is_some())
    }

    fn unreported(&self) -> Option<&Error> {
        self.closed.iter().chain([&self.current]).find_map(|completions| completions.unreported())
    }

    /// The closed generations that are still to be waited for.
    fn closed(&self) -> impl Iterator<Item = Arc<CompletionCounter>> {
        self.closed.iter().filter(|completions| !is_spent(completions)).cloned()
    }
}

#[derive(Debug, Default)]
pub(super) struct PeerOutstanding {
    pe: usize,
    /// The number of fences that the context had made at its last operation on this peer.
    fences: u64,
    /// The packets that hold its last command, and its last before a fence.
    last_command: u64,
    fenced_command: u64,
    /// RMA writes and atomics. Closed generations count as fenced.
    writes: Generations,
    /// RMA reads, and commands that await a reply.
    reads: Generations,
    /// Some incomplete operation in `writes` is not one that the provider keeps in order.
    unordered: bool,
    /// Signals that rode on writes: how many in all, how many before a fence, and how many are known to
    /// have been applied. A complete write does not show that; a command that follows it does.
    signals: u64,
    fenced_signals: u64,
    applied_signals: u64,
    /// Whether it is in the context's list of peers to quiet.
    listed: bool,
    /// Counts operations, so that a quiet can tell whether any came while it waited.
    operations: u64,
}

impl PeerOutstanding {
    fn wait(&self, packet: u64, counters: Vec<Arc<CompletionCounter>>, signals: u64) -> PendingWait {
        let signals = (signals > self.applied_signals).then_some(signals);
        PendingWait { pe: self.pe, packet, counters, signals, operations: self.operations }
    }

    /// What a command must wait for, as it could overtake a fenced write.
    #[inline]
    pub fn before_command(&mut self) -> Option<PendingWait> {
        (!self.writes.closed_are_settled()).then(|| self.wait(0, self.writes.closed().collect(), 0))
    }

    /// A command has gone into `packet`.
    #[inline]
    pub fn command_issued(&mut self, packet: u64) {
        self.last_command = packet;
    }

    /// The counter of operations that no call waits for. A reply counts as a read.
    #[inline]
    pub fn counter(&self, kind: RmaKind) -> &Arc<CompletionCounter> {
        if kind == RmaKind::Read { &self.reads.current } else { &self.writes.current }
    }

    /// `own` is the counter of the call that waits for the operation, if one does. `acked` is the last packet that
    /// the peer has carried out.
    pub fn before_rma(
        &mut self,
        kind: RmaKind,
        limits: &RmaLimits,
        own: Option<&Arc<CompletionCounter>>,
        acked: u64,
    ) -> NextStep {
        let is_clear = self.writes.closed_are_settled();
        self.unordered &= !(is_clear && self.writes.current.is_settled());
        let overtakes = !(is_clear || kind.is_kept_in_order(limits) && !self.unordered);
        if self.fenced_signals > self.applied_signals
            || !is_clear && self.writes.closed_have_failed()
            || acked < self.fenced_command
            || overtakes && !(limits.fence && matches!(kind, RmaKind::Write { .. }))
        {
            NextStep::WaitFor(self.wait(
                self.fenced_command,
                self.writes.closed().collect(),
                self.fenced_signals,
            ))
        } else if own.unwrap_or(self.counter(kind)).pending() >= kind.most_in_flight(limits) {
            NextStep::Retry
        } else {
            NextStep::Post { fence: overtakes }
        }
    }

    /// The provider has accepted an operation. The signal of one that `is_awaited` counts only when it has landed.
    pub fn rma_issued(&mut self, kind: RmaKind, limits: &RmaLimits, is_awaited: bool) {
        self.unordered |= kind != RmaKind::Read && !kind.is_kept_in_order(limits);
        if !is_awaited && matches!(kind, RmaKind::Write { signals: true, .. }) {
            self.count_signal();
        }
    }

    /// A signal has ridden on a write, which has landed or is in this peer's counter.
    pub fn count_signal(&mut self) {
        self.signals += 1;
    }
}

/// What one context has outstanding.
#[derive(Default)]
pub(super) struct Outstanding {
    fences: u64,
    peers: HashMap<usize, PeerOutstanding, FxBuildHasher>,
    /// The peers on which something may be outstanding.
    listed: Vec<usize>,
    pub failures: Failures,
    /// The last audit found a failure.
    overdue: bool,
}

impl Outstanding {
    pub fn fence(&mut self) {
        self.fences += 1;
    }

    /// The state of `pe`, for one more operation.
    #[inline(always)]
    pub fn peer(&mut self, pe: usize) -> &mut PeerOutstanding {
        let peer = self.peers.entry(pe).or_insert_with(|| PeerOutstanding { pe, ..Default::default() });
        if std::mem::replace(&mut peer.fences, self.fences) != self.fences {
            peer.fenced_command = peer.last_command;
            peer.fenced_signals = peer.signals;
            peer.writes.close();
        }
        peer.operations += 1;
        if !std::mem::replace(&mut peer.listed, true) {
            self.listed.push(pe);
        }
        peer
    }

    /// What a quiet on `only`, or on every PE, waits for.
    pub fn begin_quiet(&mut self, only: Option<usize>) -> Vec<PendingWait> {
        let begin = |pe| {
            let peer = self.peers.get_mut(pe)?;
            peer.writes.close();
            peer.reads.close();
            Some(peer.wait(
                peer.last_command,
                peer.writes.closed().chain(peer.reads.closed()).collect(),
                peer.signals,
            ))
        };
        only.as_ref().map_or(&self.listed[..], std::slice::from_ref).iter().filter_map(begin).collect()
    }

    /// Those waits are over, and none has failed.
    pub fn end_quiet(&mut self, only: Option<usize>, waits: &[PendingWait]) {
        for wait in waits {
            let peer = self.peers.get_mut(&wait.pe).expect("peers are never removed");
            peer.writes.closed_are_settled();
            peer.reads.closed_are_settled();
            peer.listed &= only.is_some() || peer.operations != wait.operations;
        }
        if only.is_none() {
            self.listed.retain(|pe| self.peers[pe].listed);
        }
    }

    /// `pe` has applied the first so many `signals`.
    pub fn signals_applied(&mut self, pe: usize, signals: u64) {
        self.peers.entry(pe).and_modify(|peer| peer.applied_signals = peer.applied_signals.max(signals));
    }

    /// A failure that no call has collected, if the last audit found one too.
    pub fn audit(&mut self) -> Result<()> {
        let mut peers = self.listed.iter().map(|pe| &self.peers[pe]);
        let failure = peers.find_map(|peer| peer.writes.unreported().or(peer.reads.unreported()));
        let again = std::mem::replace(&mut self.overdue, failure.is_some());
        failure.filter(|_| again).cloned().map_or(Ok(()), Err)
    }
}
