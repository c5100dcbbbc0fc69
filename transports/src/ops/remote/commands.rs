//! Gathers a context's commands into batches, and decides when each leaves.

use std::sync::Arc;

use super::choice::SMALL;
use super::{Backlog, ContextState, Initiator, PeerState};
use crate::endpoint::{Batch, BurstEnd, FlushPolicy};
use crate::ops::outstanding::{RmaKind, is_stream};
use crate::transport::CompletionCounter;
use crate::wire::{Blocks, COMMAND_OVERHEAD, Command};
use crate::{Remote, Result, Shape, SignalUpdate, copy};

/// Appends a put of the blocks at `from`.
///
/// # Safety
/// The batch has been started. The blocks are readable, and inside their remote segment.
#[inline(always)]
pub(super) unsafe fn put(batch: &mut Batch, to: Remote, from: *const u8, shape: Shape) {
    // SAFETY: the remote blocks are the caller's to write.
    let room = unsafe { batch.command(Command::Put(Blocks::new(to.place, shape)), shape.bytes()) };
    // SAFETY: the blocks are readable, and `command` made room for them, packed.
    unsafe { copy::blocks(room, shape.block as isize, from, shape.local_stride, shape.block, shape.count) };
    if shape.bytes() > SMALL {
        batch.mark_payload();
    }
}

/// Appends the update of a signal.
///
/// # Safety
/// The batch has been started, and the signal is inside its segment.
#[inline(always)]
pub(super) unsafe fn signal(batch: &mut Batch, signal: SignalUpdate) {
    // SAFETY: the word is the caller's to update, and nothing is fetched.
    unsafe { batch.command(Command::Atomic { place: signal.place, amo: signal.amo(), fetch: false }, 0) };
}

/// Appends a put of `len` bytes, if there are any, and then the `update` of a signal.
///
/// # Safety
/// The batch has been started. The bytes are readable, and both places are inside their segments.
#[inline(always)]
pub(super) unsafe fn put_signal(
    batch: &mut Batch,
    to: Remote,
    from: *const u8,
    len: usize,
    update: Option<SignalUpdate>,
) {
    if len > 0 {
        // SAFETY: the batch has been started, and the one block is readable and inside its segment.
        unsafe { put(batch, to, from, Shape::contiguous(len)) };
    }
    // SAFETY: the batch has been started, and the word is inside its segment.
    update.inspect(|&update| unsafe { signal(batch, update) });
}

impl Initiator {
    /// The longest payload that shares a packet with its signal.
    #[inline]
    pub(super) fn max_signalled(&self) -> usize {
        self.endpoint.max_payload() - COMMAND_OVERHEAD
    }

    /// Makes room for a command with this payload in the peer's batch. False if its window is full.
    #[inline(always)]
    pub(super) fn make_room(
        &self,
        peer: &mut PeerState,
        backlog: &mut Backlog,
        payload: usize,
    ) -> Result<bool> {
        if !peer.extra.batch.has_room(payload, self.endpoint.max_packet()) {
            self.submit(peer, backlog, false)?;
            if !self.endpoint.has_room(self.channel(peer.pe)) {
                return Ok(false);
            }
            peer.extra.batch.start(std::mem::take(&mut backlog.spare));
        }
        peer.command_issued();
        Ok(true)
    }

    /// Hands the peer's batch, if it has one, to the endpoint.
    #[inline]
    pub(super) fn submit(&self, peer: &mut PeerState, backlog: &mut Backlog, asks: bool) -> Result<()> {
        if peer.extra.batch.is_empty() {
            return Ok(());
        }
        peer.extra.habits.note_packet(&peer.extra.batch);
        let (packet, posted) =
            self.endpoint.submit(self.channel(peer.pe), &mut peer.extra.batch, asks, &mut backlog.spare);
        peer.batch_submitted(packet);
        posted
    }

    /// Whether RMA of this `kind` may be posted. A data word must not leave ahead of a signal that went as a command.
    #[inline]
    pub(super) fn clear_way(
        &self,
        kind: RmaKind,
        peer: &mut PeerState,
        backlog: &mut Backlog,
    ) -> Result<bool> {
        if !matches!(kind, RmaKind::Write { signals: true, .. }) {
            return Ok(true);
        }
        self.submit(peer, backlog, false)?;
        let channel = self.channel(peer.pe);
        Ok(self.endpoint.acked(channel) >= peer.last_command || !self.endpoint.is_stalled(channel))
    }

    /// Sends or holds the batch to which a command has just been added.
    #[inline(always)]
    pub(super) fn dispatch(
        &self,
        peer: &mut PeerState,
        backlog: &mut Backlog,
        flush_policy: FlushPolicy,
    ) -> Result<()> {
        let is_due = match flush_policy {
            FlushPolicy::Now => true,
            _ if peer.extra.in_burst => return Ok(()),
            FlushPolicy::Later => false,
            _ => !peer.extra.habits.expects_more(&peer.extra.batch),
        };
        let mut sent = Ok(());
        if is_due {
            // If a quiet followed the last lone operation another is likely, and asking now spares it a packet.
            let asks = !peer.extra.batch.has_requests() && std::mem::take(&mut peer.extra.habits.awaited);
            sent = self.submit(peer, backlog, asks);
        }
        if flush_policy != FlushPolicy::Now {
            self.begin_burst(peer, backlog);
        }
        sent
    }

    fn begin_burst(&self, peer: &mut PeerState, backlog: &mut Backlog) {
        peer.extra.in_burst = true;
        if backlog.bursting.last() != Some(&peer.pe) {
            backlog.bursting.push(peer.pe);
        }
        if !std::mem::replace(&mut backlog.is_bursting, true) {
            self.endpoint.add_bursting(self.as_holder());
        }
    }

    /// Ends the bursts at a fence. A batch that ends with a large put is kept for the flag that is likely to follow, and
    /// that then leaves at once.
    pub(super) fn release_at_fence(&self, state: &mut ContextState) -> Result<()> {
        if let [pe] = state.backlog.bursting[..] {
            let held = &mut state.outstanding.known(pe).extra;
            held.habits.note_fence();
            if held.in_burst && held.batch.ends_with_payload() {
                held.in_burst = false;
                return Ok(());
            }
        }
        self.release(state, BurstEnd::All)
    }

    /// Ends the context's bursts.
    pub(super) fn release(
        &self,
        ContextState { outstanding, backlog }: &mut ContextState,
        which: BurstEnd,
    ) -> Result<()> {
        let (mut pes, mut sent) = (std::mem::take(&mut backlog.bursting), Ok(()));
        pes.retain(|&pe| {
            let peer = outstanding.known(pe);
            peer.extra.in_burst &= which == BurstEnd::Idle && !peer.extra.batch.is_empty();
            if !peer.extra.in_burst
                && let Err(error) = self.submit(peer, backlog, false)
            {
                sent = Err(error);
            }
            peer.extra.in_burst
        });
        backlog.bursting = pes;
        sent
    }

    /// Has `write` add its commands, which take no more room than one with this `payload`, unless they could overtake
    /// a fenced write or the window is full. It gets the counter for replies.
    #[inline(always)]
    pub(super) fn try_issue(
        &self,
        (peer, backlog): (&mut PeerState, &mut Backlog),
        (payload, flush_policy): (usize, FlushPolicy),
        write: impl FnOnce(&mut Batch, &Arc<CompletionCounter>),
    ) -> Result<bool> {
        if !peer.admits_command(self.limits.packets_follow) || !self.make_room(peer, backlog, payload)? {
            return Ok(false);
        }
        write(&mut peer.extra.batch, &peer.reads.current);
        self.dispatch(peer, backlog, flush_policy).map(|()| true)
    }

    /// As [`Initiator::try_issue`], waiting for as long as that takes.
    #[inline(always)]
    pub(super) fn issue(
        &self,
        pe: usize,
        (payload, flush_policy): (usize, FlushPolicy),
        mut write: impl FnMut(&mut Batch, &Arc<CompletionCounter>),
    ) -> Result<()> {
        loop {
            let mut state = self.lock();
            let ContextState { outstanding, backlog } = &mut *state;
            let peer = outstanding.peer(pe, self.in_flight());
            if self.try_issue((peer, backlog), (payload, flush_policy), &mut write)? {
                return Ok(());
            }
            let fenced = (!peer.admits_command(self.limits.packets_follow)).then(|| peer.fenced(true));
            drop(state);
            match fenced {
                Some(wait) => self.wait_for(&mut [wait])?,
                None => self.wait_on(pe, || self.endpoint.has_room(self.channel(pe))),
            }
        }
    }

    /// Sends the start of a long put into a stream as commands, for as long as a write would have to wait for an
    /// acknowledgement. Gives the number of those bytes.
    ///
    /// # Safety
    /// The `len` bytes are readable, and inside their remote segment.
    pub(super) unsafe fn lead_with_commands(&self, to: Remote, from: *const u8, len: usize) -> Result<usize> {
        let mut sent = 0;
        while sent < len && is_stream(&self.limits) {
            let mut state = self.lock();
            let peer = self.for_rma(&mut state.outstanding, to.pe);
            if !peer.has_fenced_commands(self.endpoint.acked(self.channel(to.pe))) {
                break;
            }
            peer.extra.habits.awaited |= sent == 0;
            drop(state);
            let piece = Shape::contiguous(self.endpoint.max_payload().min(len - sent));
            // SAFETY: the piece lies within the caller's bytes.
            unsafe {
                self.write_commands(to.offset(sent as isize), from.add(sent), piece, FlushPolicy::Now)
            }?;
            sent += piece.block;
            self.poll_own();
            self.endpoint.or_fail(self.endpoint.poll());
        }
        Ok(sent)
    }

    /// Sends the blocks as commands.
    ///
    /// # Safety
    /// They are readable, and inside their remote segment.
    #[inline(always)]
    pub(super) unsafe fn write_commands(
        &self,
        to: Remote,
        from: *const u8,
        shape: Shape,
        flush_policy: FlushPolicy,
    ) -> Result<()> {
        let put = |local: isize, remote, part: Shape| {
            // SAFETY: `issue` has started the batch, and a part lies within the shape.
            self.issue(to.pe, (part.bytes(), flush_policy), |batch, _| unsafe {
                put(batch, to.offset(remote), from.wrapping_offset(local), part)
            })
        };
        if shape.bytes() <= self.endpoint.max_payload() {
            return put(0, 0, shape);
        }
        shape
            .parts(self.endpoint.max_payload())
            .try_for_each(|(local, remote, part)| put(local, remote, part))
    }
}
