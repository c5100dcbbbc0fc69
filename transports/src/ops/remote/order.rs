//! Fence and quiet, across commands and RMA.
//!
//! Nothing starts while it could overtake what was fenced before it, and nothing follows a fenced write that
//! is known to have failed: the call that would have followed gets the error.

use std::sync::Arc;

use super::TransportOps;
use crate::Result;
use crate::endpoint::{FlushPolicy, PacketWriter};
use crate::ops::outstanding::Outstanding;
use crate::transport::{CompletionCounter, Post, RmaLimits};

/// Only so many large writes go at a time, so that a sign of life is never queued behind minutes of data.
const LARGE_PIECE: usize = 1 << 20;
const LARGE_IN_FLIGHT: usize = 16;
/// Where the CPU copies through a stream, two such pieces in flight keep both ends busy and the data in cache.
pub(super) const STREAM_PIECE: usize = 512 << 10;
const STREAM_IN_FLIGHT: usize = 2;

pub(super) fn is_stream(limits: &RmaLimits) -> bool {
    limits.software && limits.ordered_writes >= STREAM_PIECE
}

/// What a port operation is, as far as order goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RmaKind {
    Write { bytes: usize, signals: bool },
    Atomic,
    Read,
}

/// What must complete on one peer before a wait is over.
struct PendingWait {
    pe: usize,
    command: u64,
    counters: Vec<Arc<CompletionCounter>>,
    /// The signals that must have been applied, if that is not yet known.
    signals: Option<u64>,
}

impl TransportOps {
    /// Queues commands, once no fenced write can be overtaken. `write` gets the tally for replies.
    #[inline(always)]
    pub(super) fn issue(
        &self,
        pe: usize,
        flush_policy: FlushPolicy,
        mut write: impl FnMut(&mut PacketWriter<'_>, &Arc<CompletionCounter>),
    ) -> Result<()> {
        loop {
            let mut outstanding = self.outstanding.lock();
            let peer = outstanding.enter(pe);
            if !peer.writes.closed_are_settled() {
                let wait =
                    PendingWait { pe, command: 0, counters: peer.writes.closed().collect(), signals: None };
                drop(outstanding);
                self.wait_for(&mut [wait])?;
            } else if let Some(packet) =
                self.endpoint.try_issue(pe, flush_policy, |writer| write(writer, &peer.reads.current))?
            {
                peer.last_command = packet;
                return Ok(());
            } else {
                drop(outstanding);
                self.endpoint.await_credit(pe);
            }
        }
    }

    /// Posts on the port, once nothing fenced can be overtaken. `post` gets the tally, which is `own` if
    /// given, and whether to ask the provider for a fence.
    pub(super) fn post(
        &self,
        pe: usize,
        verb: RmaKind,
        limits: &RmaLimits,
        own: Option<&Arc<CompletionCounter>>,
        mut post: impl FnMut(&Arc<CompletionCounter>, bool) -> Result<Post>,
    ) -> Result<()> {
        if limits.software {
            let written = if let RmaKind::Write { bytes, .. } = verb { bytes } else { 0 };
            self.endpoint.keep_awake(pe, written, limits.max_transfer)?;
        }
        let mut outcome = Ok(None);
        loop {
            // A busy port is tried again between polls. The books stay locked from check to post, so
            // that a concurrent quiet sees the operation either whole or not at all.
            self.endpoint.wait_on(pe, || {
                let mut outstanding = self.outstanding.lock();
                let peer = outstanding.enter(pe);
                let clear = peer.writes.closed_are_settled();
                peer.unordered &= !(clear && peer.writes.current.is_settled());
                let is_write = matches!(verb, RmaKind::Write { .. });
                let in_order = matches!(verb, RmaKind::Write { bytes, .. } if bytes <= limits.ordered_writes);
                let overtakes = !(clear || in_order && !peer.unordered);
                let signals = Some(peer.fenced_signals).filter(|&fenced| fenced > peer.applied_signals);
                if signals.is_some()
                    || !clear && peer.writes.closed_have_failed()
                    || !self.endpoint.is_acked(pe, peer.fenced_command)
                    || overtakes && !(is_write && limits.fence)
                {
                    let counters: Vec<Arc<CompletionCounter>> = peer.writes.closed().collect();
                    outcome = Ok(Some(PendingWait { pe, command: peer.fenced_command, counters, signals }));
                    return true;
                }
                let shared = if verb == RmaKind::Read { &peer.reads.current } else { &peer.writes.current };
                let completions = own.unwrap_or(shared);
                let window = match verb {
                    RmaKind::Write { bytes: STREAM_PIECE, .. } if is_stream(limits) => STREAM_IN_FLIGHT,
                    RmaKind::Write { bytes: LARGE_PIECE.., .. } => LARGE_IN_FLIGHT,
                    _ => usize::MAX,
                };
                if completions.pending() >= window {
                    return false;
                }
                match post(completions, overtakes) {
                    Ok(Post::Busy) => return false,
                    accepted => outcome = accepted.map(|_| None),
                }
                peer.unordered |= verb != RmaKind::Read && !in_order;
                peer.signals +=
                    u64::from(own.is_none() && matches!(verb, RmaKind::Write { signals: true, .. }));
                true
            });
            match std::mem::replace(&mut outcome, Ok(None))? {
                Some(wait) => self.wait_for(&mut [wait])?,
                None => return Ok(()),
            }
        }
    }

    /// Waits for all of `waits`, on all their peers at once.
    fn wait_for(&self, waits: &mut [PendingWait]) -> Result<()> {
        for wait in waits.iter().filter(|wait| !self.endpoint.is_acked(wait.pe, wait.command)) {
            self.endpoint.ask(wait.pe, Some(wait.command))?;
        }
        // A failure waits its turn: the other operations still hold the caller's memory.
        let mut outcome = Ok(());
        for wait in waits.iter_mut() {
            for completions in &wait.counters {
                self.endpoint.wait_on(wait.pe, || completions.is_settled());
                if let Some(error) = completions.unreported() {
                    self.outstanding.lock().failures.note(error);
                }
                outcome = outcome.and(completions.outcome());
            }
            if wait.signals.is_some() {
                wait.command = self.endpoint.ask(wait.pe, None)?;
            }
        }
        for wait in waits.iter() {
            self.endpoint.wait_on(wait.pe, || self.endpoint.is_acked(wait.pe, wait.command));
            if let Some(signals) = wait.signals
                && let Some(peer) = self.outstanding.lock().peers.get_mut(&wait.pe)
            {
                peer.applied_signals = peer.applied_signals.max(signals);
            }
        }
        outcome
    }

    /// Runs `start`, with a tally of its own if `wait`, and then waits for that.
    #[inline(always)]
    pub(super) fn run(
        &self,
        pe: usize,
        wait: bool,
        start: impl FnOnce(Option<&Arc<CompletionCounter>>) -> Result<()>,
    ) -> Result<()> {
        if !wait {
            return start(None);
        }
        let own = Arc::default();
        // Even after a failure the caller's memory is lent until what did start is over.
        let started = start(Some(&own));
        self.endpoint.wait_on(pe, || own.is_settled());
        started.and(own.outcome())
    }

    /// Waits for all earlier operations on `only`, or on every PE.
    pub(super) fn complete(&self, only: Option<usize>) -> Result<()> {
        let mut operations: Vec<u64> = Vec::new();
        let mut waits: Vec<PendingWait> = Vec::new();
        {
            let Outstanding { peers, listed, .. } = &mut *self.outstanding.lock();
            for &pe in only.as_ref().map_or(&listed[..], std::slice::from_ref) {
                let Some(peer) = peers.get_mut(&pe) else { continue };
                peer.writes.close();
                peer.reads.close();
                let counters: Vec<Arc<CompletionCounter>> =
                    peer.writes.closed().chain(peer.reads.closed()).collect();
                let signals = Some(peer.signals).filter(|&all| all > peer.applied_signals);
                waits.push(PendingWait { pe, command: peer.last_command, counters, signals });
                operations.push(peer.operations);
            }
        }
        if waits.is_empty() {
            return Ok(());
        }
        self.wait_for(&mut waits)?;
        let Outstanding { peers, listed, .. } = &mut *self.outstanding.lock();
        for (wait, operations) in waits.iter().zip(operations) {
            let peer = peers.get_mut(&wait.pe).expect("ledgers are never removed");
            peer.writes.closed_are_settled();
            peer.reads.closed_are_settled();
            peer.listed &= only.is_some() || peer.operations != operations;
        }
        if only.is_none() {
            listed.retain(|pe| peers[pe].listed);
        }
        self.endpoint.flush()
    }
}
