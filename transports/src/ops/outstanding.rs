//! Fence and quiet, as decisions: what one context has outstanding on each peer, and what may start next.
//!
//! There is no I/O here. A fence costs nothing when it is called. The next operation on each peer is held up only if
//! its path could overtake: commands keep their order, and on some providers writes do, and packets stay behind
//! them. Nothing follows a fenced write that is known to have failed: the call that would have followed gets the
//! error.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::generations::Generations;
use crate::in_flight::{Admission, InFlight, OpClass};
use crate::transport::{CompletionCounter, RmaLimits};
use crate::{Failures, Result};

/// Only so many large writes go at a time, so that a sign of life is never queued behind minutes of data.
pub(super) const LARGE_PIECE: usize = 1 << 20;
const LARGE_IN_FLIGHT: usize = 16;
/// With more peers than this outstanding, only a quiet opens the short path again after a fence.
const MOST_SURVEYED: usize = 8;

pub(super) fn is_stream(limits: &RmaLimits) -> bool {
    limits.software && limits.ordered_writes >= LARGE_PIECE
}

/// What an RMA operation is, as far as order goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RmaKind {
    Write { bytes: usize, signals: bool },
    Atomic,
    Read,
}

impl RmaKind {
    fn is_within(self, most: usize) -> bool {
        matches!(self, Self::Write { bytes, .. } if bytes <= most)
    }

    pub fn most_in_flight(self) -> usize {
        if matches!(self, Self::Write { bytes: LARGE_PIECE.., .. }) { LARGE_IN_FLIGHT } else { usize::MAX }
    }
}

/// What the short path may have in flight to a peer from before a fence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum FencedShort {
    #[default]
    Nothing,
    Writes,
    Anything,
    /// One of its operations, on any peer, has failed.
    Failure,
}

/// What must complete on one peer before a wait is over.
pub(super) struct PendingWait {
    pub pe: usize,
    /// The packet that must have been acknowledged.
    pub packet: u64,
    pub counters: Vec<Arc<CompletionCounter>>,
    /// Whether the operations of the short path must be over.
    pub short: bool,
    /// The signals that must have been applied, if that is not yet known. The acknowledgement of a new packet
    /// shows it, if that leaves once the counters have settled or `follows` their operations in any case.
    pub signals: Option<u64>,
    pub follows: bool,
    /// The peer's count of operations when the wait began.
    operations: u64,
}

/// What an RMA operation does next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NextStep {
    /// It starts, with the provider's fence or without.
    Post { fence: bool },
    /// Too much is in flight. It asks again after a poll.
    Retry,
    /// It asks again after [`PeerOutstanding::fenced`].
    Wait,
}

/// `Extra` is what the caller keeps for the peer.
#[derive(Default)]
pub(super) struct PeerOutstanding<Extra> {
    pub pe: usize,
    pub extra: Extra,
    /// The number of fences that the context had made at its last operation on this peer.
    fences: u64,
    /// The packets that hold its last command, and its last before a fence.
    pub last_command: u64,
    pub fenced_command: u64,
    /// It has commands that are in no packet yet, and some of those came before a fence.
    has_batch: bool,
    pub batch_is_fenced: bool,
    /// RMA writes and atomics, and deferred writes. Closed generations count as fenced.
    pub writes: Generations,
    /// RMA reads, and commands that await a reply.
    pub reads: Generations,
    short: FencedShort,
    /// Some incomplete operation in `writes` can be overtaken by a write, by a packet, and by a fenced operation.
    unordered: bool,
    overtakable: bool,
    unposted: bool,
    /// What only the answer to a later packet shows to have been applied, such as a signal that rode on a write:
    /// how many in all, how many before a fence, and how many are known to have been.
    pub signals: u64,
    pub fenced_signals: u64,
    pub applied_signals: u64,
    /// Whether it is in the context's list of peers to quiet.
    listed: bool,
    /// Counts operations, so that a quiet can tell whether any came while it waited.
    operations: u64,
}

impl<Extra> PeerOutstanding<Extra> {
    fn wait(
        &self,
        packet: u64,
        counters: Vec<Arc<CompletionCounter>>,
        signals: u64,
        short: bool,
    ) -> PendingWait {
        let signals = (signals > self.applied_signals).then_some(signals);
        PendingWait {
            pe: self.pe,
            packet,
            counters,
            short,
            signals,
            follows: !self.overtakable,
            operations: self.operations,
        }
    }

    /// Another operation comes, after the context has made so many `fences`.
    #[inline(always)]
    fn begin_operation(&mut self, fences: u64) {
        if std::mem::replace(&mut self.fences, fences) != fences {
            self.fence_commands();
            self.fence_writes();
        }
        self.operations += 1;
    }

    /// Keeps later RMA behind the commands so far.
    #[inline(always)]
    pub fn fence_commands(&mut self) {
        (self.fenced_command, self.batch_is_fenced) = (self.last_command, self.has_batch);
    }

    /// Signals are fenced only together with their writes, or an answer could vouch for one that has yet to leave.
    #[inline(always)]
    fn fence_writes(&mut self) {
        self.fenced_signals = self.signals;
        self.writes.close();
    }

    /// What a command waits for, or else an RMA operation, that is held up by a fence.
    pub fn fenced(&self, is_command: bool) -> PendingWait {
        let (packet, signals) = if is_command { (0, 0) } else { (self.fenced_command, self.fenced_signals) };
        self.wait(packet, self.writes.closed().collect(), signals, self.has_fenced_short())
    }

    pub fn has_fenced_short(&self) -> bool {
        self.short != FencedShort::Nothing
    }

    /// Whether every fenced write and RMA atomic is complete.
    #[inline]
    fn is_clear(&mut self) -> bool {
        let is_clear = self.writes.closed_are_settled();
        if is_clear && (self.unordered || self.overtakable) && self.writes.current.is_settled() {
            (self.unordered, self.overtakable, self.unposted) = (false, false, false);
        }
        is_clear && self.short == FencedShort::Nothing
    }

    /// Whether something that is fenced has failed, and that has yet to be reported.
    pub fn has_failed(&self) -> bool {
        self.short == FencedShort::Failure || self.writes.closed_have_failed()
    }

    /// Whether a command can overtake nothing that is fenced. Packets follow writes of up to `packets_follow` bytes.
    #[inline(always)]
    pub fn admits_command(&mut self, packets_follow: usize) -> bool {
        !self.writes.has_closed() && self.short == FencedShort::Nothing
            || self.command_follows(packets_follow)
    }

    #[inline(never)]
    fn command_follows(&mut self, packets_follow: usize) -> bool {
        self.is_clear()
            || !self.overtakable
                && (self.short == FencedShort::Nothing
                    || self.short == FencedShort::Writes && packets_follow > 0)
                && !self.has_failed()
    }

    /// A command has gone into the batch.
    #[inline]
    pub fn command_issued(&mut self) {
        self.has_batch = true;
    }

    /// The batch has become `packet`.
    pub fn batch_submitted(&mut self, packet: u64) {
        (self.last_command, self.has_batch) = (packet, false);
        if std::mem::take(&mut self.batch_is_fenced) {
            self.fenced_command = packet;
        }
    }

    /// The counter of operations that no call waits for. A reply counts as a read.
    #[inline]
    pub fn counter(&self, kind: RmaKind) -> &Arc<CompletionCounter> {
        if kind == RmaKind::Read { &self.reads.current } else { &self.writes.current }
    }

    /// Whether RMA could overtake commands that it must not, where the peer has carried out packet `acked`.
    #[inline]
    pub fn has_fenced_commands(&self, acked: u64) -> bool {
        self.batch_is_fenced || acked < self.fenced_command
    }

    /// `own` is the operation's counter, if it has one to itself. `acked` is the last packet that the peer has
    /// carried out.
    pub fn before_rma(
        &mut self,
        kind: RmaKind,
        limits: &RmaLimits,
        own: Option<&Arc<CompletionCounter>>,
        acked: u64,
    ) -> NextStep {
        let is_clear = self.is_clear();
        let is_in_order =
            kind.is_within(limits.ordered_writes) && !self.unordered && self.short != FencedShort::Anything;
        let overtakes = !is_clear && !is_in_order;
        if self.fenced_signals > self.applied_signals
            || self.has_fenced_commands(acked)
            || !is_clear && self.has_failed()
            || overtakes && !(limits.fence && kind != RmaKind::Read && !self.unposted)
        {
            NextStep::Wait
        } else if own.unwrap_or(self.counter(kind)).pending() >= kind.most_in_flight() {
            NextStep::Retry
        } else {
            NextStep::Post { fence: overtakes }
        }
    }

    /// The provider has accepted an operation. The signal of one that `is_awaited` counts only when it has landed.
    pub fn rma_issued(&mut self, kind: RmaKind, limits: &RmaLimits, is_awaited: bool) {
        if kind != RmaKind::Read {
            self.unordered |= !kind.is_within(limits.ordered_writes);
            self.overtakable |= !kind.is_within(limits.packets_follow);
        }
        if !is_awaited && matches!(kind, RmaKind::Write { signals: true, .. }) {
            self.count_signal();
        }
    }

    /// A write is to start later. It holds the generation that this gives open until it is over.
    pub fn write_deferred(&mut self) -> Arc<CompletionCounter> {
        (self.unordered, self.overtakable, self.unposted) = (true, true, true);
        self.writes.current.begin();
        Arc::clone(&self.writes.current)
    }

    /// A signal has landed, or is in this peer's counter, and has yet to be confirmed.
    pub fn count_signal(&mut self) {
        self.signals += 1;
    }

    fn has_only_commands(&mut self) -> bool {
        self.signals == self.applied_signals && self.writes.is_spent() && self.reads.is_spent()
    }

    fn is_idle(&mut self, acked: u64) -> bool {
        !self.has_batch && acked >= self.last_command && self.has_only_commands()
    }
}

/// What one context has outstanding.
#[derive(Default)]
pub(super) struct Outstanding<Extra> {
    fences: u64,
    peers: Vec<PeerOutstanding<Extra>>,
    /// Where each PE is among those, and where the last one that was looked for is.
    indices: HashMap<usize, usize, FxBuildHasher>,
    last: usize,
    /// The peers on which something may be outstanding.
    listed: Vec<usize>,
    /// What the last fence lets the short path start.
    after_fence: Admission,
    /// The threads that wait for the short path to drain, and the sessions: each keeps it shut.
    pub holds: usize,
    pub failures: Failures,
    /// The last audit found a failure.
    overdue: bool,
}

impl<Extra: Default> Outstanding<Extra> {
    pub fn fence(&mut self, short: Option<&InFlight>, keeps_order: bool) {
        self.fences += 1;
        let Some(short) = short else { return };
        let has_writes = short.has(OpClass::Write) || !short.unconfirmed.is_empty();
        let has_others = !self.listed.is_empty() || short.has(OpClass::Atomic) || !short.signalled.is_empty();
        // Last, since an operation that fails says so before it ends.
        self.after_fence = if has_others || has_writes && !keeps_order || short.has_failed() {
            Admission::Nothing
        } else if has_writes {
            Admission::Writes
        } else {
            Admission::All
        };
        self.publish(short);
    }

    pub fn publish(&self, short: &InFlight) {
        short.admit(if self.holds > 0 { Admission::Nothing } else { self.after_fence });
    }

    /// Whether the general path has nothing outstanding, and no fence restricts the short one.
    pub fn is_clean(&self) -> bool {
        self.listed.is_empty() && self.after_fence == Admission::All
    }

    /// Opens the short path again if all that a fence stood behind is over. Returns whether it did.
    pub fn reopen(&mut self, short: &InFlight, acked: impl Fn(usize) -> u64) -> bool {
        if self.after_fence == Admission::All || self.listed.len() > MOST_SURVEYED {
            return false;
        }
        let Self { peers, indices, .. } = self;
        self.listed.retain(|pe| {
            let peer = &mut peers[indices[pe]];
            peer.listed = !peer.is_idle(acked(*pe));
            peer.listed
        });
        let is_over = self.listed.is_empty()
            && !short.has(OpClass::Write)
            && !short.has(OpClass::Atomic)
            && short.signalled.is_empty()
            && short.unconfirmed.is_empty()
            && !short.has_failed();
        if is_over {
            self.after_fence = Admission::All;
            self.publish(short);
        }
        is_over && self.holds == 0
    }

    /// Takes over the confirming of what the short path has sent. After a fence, all of that counts as fenced.
    fn adopt(&mut self, short: &InFlight) {
        let is_fenced = self.after_fence != Admission::All;
        for set in [&short.signalled, &short.unconfirmed] {
            set.drain(|pe| {
                let peer = self.enlist(pe);
                peer.count_signal();
                if is_fenced {
                    peer.fence_writes();
                }
            });
        }
    }

    /// The state of `pe`, for one more operation.
    #[inline(always)]
    pub fn peer(&mut self, pe: usize, short: Option<&InFlight>) -> &mut PeerOutstanding<Extra> {
        let mut fenced = FencedShort::Nothing;
        if let Some(short) = short.filter(|_| self.after_fence != Admission::All) {
            self.adopt(short);
            if short.has_to(pe) {
                fenced = if short.has(OpClass::Atomic) { FencedShort::Anything } else { FencedShort::Writes };
            }
            if short.has_failed() {
                fenced = FencedShort::Failure;
            }
        }
        let peer = self.enlist(pe);
        peer.short = fenced;
        peer
    }

    #[inline(always)]
    fn find(&mut self, pe: usize) -> Option<usize> {
        if self.peers.get(self.last).is_none_or(|peer| peer.pe != pe) {
            self.last = *self.indices.get(&pe)?;
        }
        Some(self.last)
    }

    #[cold]
    fn add(&mut self, pe: usize) -> usize {
        self.indices.insert(pe, self.peers.len());
        self.peers.push(PeerOutstanding { pe, ..Default::default() });
        self.peers.len() - 1
    }

    /// As [`Outstanding::peer`] with no short path, if `pe` has a batch.
    #[inline(always)]
    pub fn batching_peer(&mut self, pe: usize) -> Option<&mut PeerOutstanding<Extra>> {
        let index = self.find(pe)?;
        let peer = &mut self.peers[index];
        if !peer.has_batch {
            return None;
        }
        peer.begin_operation(self.fences);
        Some(peer)
    }

    #[inline(always)]
    fn enlist(&mut self, pe: usize) -> &mut PeerOutstanding<Extra> {
        let index = self.find(pe).unwrap_or_else(|| self.add(pe));
        let peer = &mut self.peers[index];
        peer.begin_operation(self.fences);
        if !std::mem::replace(&mut peer.listed, true) {
            self.listed.push(pe);
        }
        peer
    }

    /// Whether all that may be outstanding is commands that have no answer.
    pub fn has_only_commands(&mut self) -> bool {
        self.listed.iter().all(|pe| self.peers[self.indices[pe]].has_only_commands())
    }

    /// What `notice` makes of each peer's last packet, where there are [only commands](Self::has_only_commands) and no
    /// batch. If it makes nothing of one, that is complete.
    pub fn last_commands<T>(&mut self, notice: impl Fn(&mut PeerOutstanding<Extra>) -> Option<T>) -> Vec<T> {
        let mut notices = Vec::new();
        self.listed.retain(|pe| {
            let peer = &mut self.peers[self.indices[pe]];
            debug_assert!(!peer.has_batch);
            peer.listed = notice(peer).map(|notice| notices.push(notice)).is_some();
            peer.listed
        });
        notices
    }

    /// The state of a peer that has had an operation, for no new one.
    pub fn known(&mut self, pe: usize) -> &mut PeerOutstanding<Extra> {
        let index = self.find(pe).expect("peers are never removed");
        &mut self.peers[index]
    }

    /// What a quiet on `only`, or on every PE, waits for besides the short path's completions. `submit` empties a
    /// peer's batch.
    pub fn begin_quiet(
        &mut self,
        only: Option<usize>,
        short: Option<&InFlight>,
        mut submit: impl FnMut(&mut PeerOutstanding<Extra>),
    ) -> Vec<PendingWait> {
        short.inspect(|short| self.adopt(short));
        let begin = |pe| {
            let peer = &mut self.peers[*self.indices.get(pe)?];
            submit(peer);
            peer.writes.close();
            peer.reads.close();
            let counters = peer.writes.closed().chain(peer.reads.closed()).collect();
            Some(peer.wait(peer.last_command, counters, peer.signals, short.is_some()))
        };
        only.as_ref().map_or(&self.listed[..], std::slice::from_ref).iter().filter_map(begin).collect()
    }

    /// Those waits are over, and none has failed.
    pub fn end_quiet(&mut self, only: Option<usize>, waits: &[PendingWait]) {
        for wait in waits {
            let peer = self.known(wait.pe);
            peer.is_clear();
            peer.reads.closed_are_settled();
            peer.listed &= only.is_some() || peer.operations != wait.operations;
        }
        if only.is_none() {
            self.listed.retain(|pe| self.peers[self.indices[pe]].listed);
        }
    }

    /// `pe` has applied the first so many `signals`.
    pub fn signals_applied(&mut self, pe: usize, signals: u64) {
        let peer = self.known(pe);
        peer.applied_signals = peer.applied_signals.max(signals);
    }

    /// A failure that no call has collected, if the last audit found one too.
    pub fn audit(&mut self, short: Option<&InFlight>) -> Result<()> {
        let mut peers = self.listed.iter().map(|pe| &self.peers[self.indices[pe]]);
        let failure = peers.find_map(|peer| peer.writes.unreported().or(peer.reads.unreported())).cloned();
        let failure = failure.or_else(|| short?.failure());
        let again = std::mem::replace(&mut self.overdue, failure.is_some());
        failure.filter(|_| again).map_or(Ok(()), Err)
    }
}
