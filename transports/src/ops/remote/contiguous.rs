//! Contiguous writes and signals, started in their call where nothing holds them up, and else [deferred](super::deferred).

use super::choice::SMALL;
use super::deferred::{MOST_COPIED, WriteRequest};
use super::general::Own;
use super::{Backlog, ContextState, Initiator, PeerState, commands};
use crate::ops::outstanding::{LARGE_PIECE, NextStep, RmaKind};
use crate::transport::{CompletionCounter, Piece, Post, Transfer, Write};
use crate::wire::COMMAND_OVERHEAD;
use crate::{Mode, Remote, Result, SignalUpdate};
use std::ptr;
use std::sync::Arc;

/// A write of up to this size goes as commands, rather than wait until earlier commands have been acknowledged.
const MOST_DIVERTED: usize = 64 << 10;

/// How far an operation got in its call.
enum StartedTransfer {
    Wholly,
    /// Its payload has left, and its signal may follow whenever there is room.
    Payload,
    /// Nothing has, and what holds it up is a fence, or else a lack of room.
    Not {
        is_fenced: bool,
    },
}

impl Initiator {
    /// Starts or defers a write. False if the caller is to wait for it instead: one that is blocking,
    /// has no signal, or is to be given an earlier failure.
    ///
    /// # Safety
    /// The payload and the signal are inside their segments, and the source is readable for as long as `mode` says.
    #[inline(always)]
    pub(super) unsafe fn write_without_waiting(
        &self,
        mut request: WriteRequest,
        mode: Mode,
        own: Own<'_>,
    ) -> Result<bool> {
        let pe = request.to.pe;
        let mut state = self.lock();
        let ContextState { outstanding, backlog } = &mut *state;
        let peer = self.for_rma(outstanding, pe);
        // SAFETY: the source is lent as `mode` says, and both places are inside their segments.
        let started = unsafe { self.start_at_once((peer, backlog), request, mode, own) }?;
        let defers = match (started, mode) {
            (StartedTransfer::Wholly, _) => return Ok(true),
            (StartedTransfer::Payload, _) => {
                request.len = 0;
                true
            }
            _ if peer.has_failed() => false,
            (StartedTransfer::Not { is_fenced }, Mode::Nbi) => {
                is_fenced || request.signal.is_some() || request.len >= LARGE_PIECE
            }
            (StartedTransfer::Not { is_fenced }, Mode::Blocking) => {
                is_fenced
                    && request.signal.is_none()
                    && request.len <= SMALL
                    && peer.extra.deferred.len() < MOST_COPIED
            }
        };
        if !defers {
            return Ok(false);
        }
        // SAFETY: the source is readable.
        let spare = unsafe { backlog.spare_for(&mut request, mode == Mode::Blocking) };
        self.defer((peer, backlog), request, spare, None, own)?;
        self.enlist(state, pe).map(|()| true)
    }

    /// # Safety
    /// As for [`Initiator::write_without_waiting`].
    #[inline(always)]
    unsafe fn start_at_once(
        &self,
        (peer, backlog): (&mut PeerState, &mut Backlog),
        request: WriteRequest,
        mode: Mode,
        own: Own<'_>,
    ) -> Result<StartedTransfer> {
        let WriteRequest { to, len, signal, .. } = request;
        if signal.is_some() && !peer.extra.deferred.is_empty() {
            return Ok(StartedTransfer::Not { is_fenced: true });
        }
        let data = signal.and_then(|signal| self.signal_data(len, signal));
        let by_commands = |peer: &mut PeerState, backlog: &mut Backlog, len, signal: Option<SignalUpdate>| {
            // SAFETY: the batch has been started, the source is readable, and both places are inside their segments.
            self.try_issue(
                (peer, backlog),
                (len + COMMAND_OVERHEAD, self.flush_policy()),
                |batch, _| unsafe { commands::put_signal(batch, to, request.source(), len, signal) },
            )
        };
        let fits_a_packet =
            len <= self.max_signalled().min(MOST_DIVERTED) && !(signal.is_some() && self.policy.nic_signals);
        let by_rma = signal.is_none() || data.is_some() || self.payload_by_rma(len);
        if !by_rma && (len > 0 || !self.policy.nic_signals) {
            let is_issued = fits_a_packet && by_commands(peer, backlog, len, signal)?;
            let is_fenced = !is_issued && !peer.admits_command(self.limits.packets_follow);
            return Ok(if is_issued { StartedTransfer::Wholly } else { StartedTransfer::Not { is_fenced } });
        }
        let apart = signal.filter(|_| data.is_none());
        let copy = mode == Mode::Blocking;
        let is_one_write = len <= if copy { self.limits.max_copy } else { self.limits.max_transfer };
        let kind =
            if len == 0 { RmaKind::Atomic } else { RmaKind::Write { bytes: len, signals: data.is_some() } };
        let step = peer.before_rma(kind, &self.limits, own, self.endpoint.acked(self.channel(to.pe)));
        if step == NextStep::Wait && fits_a_packet && by_commands(peer, backlog, len, signal)? {
            // On hardware the next write had better not need the target's CPU.
            if !self.limits.software {
                self.endpoint.ask(self.channel(to.pe), Some(peer.fenced_command))?;
            }
            return Ok(StartedTransfer::Wholly);
        }
        let NextStep::Post { fence } = step else {
            return Ok(StartedTransfer::Not { is_fenced: step == NextStep::Wait });
        };
        if len > 0 {
            let how = Write { copy, data, fence, until_sent: false };
            let may_start = is_one_write
                && (apart.is_none() || self.signal_follows(len))
                && self.clear_way(kind, peer, backlog)?;
            let counter = own.unwrap_or(peer.counter(kind));
            // SAFETY: the payload is inside its segment, and is copied or lent until quiet.
            if !may_start || unsafe { self.post_piece(request, len, how, counter) }? == Post::Busy {
                return Ok(StartedTransfer::Not { is_fenced: false });
            }
            peer.rma_issued(kind, &self.limits, false);
        }
        let Some(signal) = apart else { return Ok(StartedTransfer::Wholly) };
        let is_sent = if self.policy.nic_signals {
            // SAFETY: the signal is inside its segment.
            let posted = unsafe {
                self.post_signal(to.pe, signal, fence || len > 0, own.unwrap_or(peer.counter(kind)))
            }?;
            peer.rma_issued(RmaKind::Atomic, &self.limits, false);
            posted == Post::Accepted
        } else {
            by_commands(peer, backlog, 0, Some(signal))?
        };
        Ok(if is_sent { StartedTransfer::Wholly } else { StartedTransfer::Payload })
    }

    /// Whether a signal that is sent apart stays behind a write of this size.
    pub(super) fn signal_follows(&self, len: usize) -> bool {
        if self.policy.nic_signals { self.limits.fence } else { len <= self.limits.packets_follow }
    }

    /// Writes the first `len` bytes.
    ///
    /// # Safety
    /// They are inside their segment, and readable for as long as `how` says.
    #[inline(always)]
    pub(super) unsafe fn post_piece(
        &self,
        request: WriteRequest,
        len: usize,
        how: Write,
        counter: &Arc<CompletionCounter>,
    ) -> Result<Post> {
        let Remote { pe, place } = request.to;
        let pieces = &[Piece { local: request.source(), offset: place.offset, len }];
        // SAFETY: the piece is readable for as long as `how` says, and only the provider ends it on the counter.
        let posted =
            unsafe { self.rma().write(Transfer { pe, segment: place.segment, pieces }, how, counter) }?;
        if posted == Post::Accepted {
            self.keep_awake(pe, len)?;
        }
        Ok(posted)
    }

    /// # Safety
    /// The signal is inside its segment.
    pub(super) unsafe fn post_signal(
        &self,
        pe: usize,
        signal: SignalUpdate,
        fence: bool,
        counter: &Arc<CompletionCounter>,
    ) -> Result<Post> {
        // SAFETY: the word is the caller's to update, and nothing is fetched.
        unsafe { self.rma().atomic(pe, signal.place, signal.amo(), ptr::null_mut(), fence, counter) }
    }
}
