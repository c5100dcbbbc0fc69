//! A signalled put that a quiet is likely to follow, where packets do not follow writes.
//!
//! Only a packet can confirm a data word, and that could leave only when the write is complete: a second round trip. So
//! such a put goes as commands, or if it is too long for that as a marked write with its signal beside it.

use std::sync::atomic::Ordering;

use super::choice::SMALL;
use super::deferred::WriteRequest;
use super::{ContextState, Initiator, commands};
use crate::endpoint::{Batch, FlushPolicy};
use crate::wire::COMMAND_OVERHEAD;
use crate::{Mode, Result};

impl Initiator {
    /// Whether a quiet followed the last signal, which had come alone. This one, of `len` bytes to `pe`, is then the next.
    #[inline]
    pub(super) fn expects_quiet(&self, pe: usize, len: usize) -> bool {
        match self.in_flight() {
            Some(short) if self.limits.packets_follow == 0 => {
                short.habit.take_expectation() && short.is_settled() && !self.is_dirty.load(Ordering::SeqCst)
            }
            _ if len <= SMALL || self.signal_follows(len) || self.policy.nic_signals => false,
            _ => {
                let mut state = self.lock();
                let habit = &state.outstanding.peer(pe, self.in_flight()).extra.habits.quiets;
                habit.count_signal();
                habit.take_expectation()
            }
        }
    }

    /// Starts such a put, and returns whether it did.
    ///
    /// # Safety
    /// The source is lent as `mode` says, and the payload and the signal are inside their segments.
    pub(super) unsafe fn write_awaited(&self, request: WriteRequest, mode: Mode) -> Result<bool> {
        let WriteRequest { to, len, signal, .. } = request;
        if len > self.max_signalled() {
            // SAFETY: the source is lent as `mode` says, and both places are inside their segments.
            return unsafe { self.write_marked(request, mode) };
        }
        let ContextState { outstanding, backlog } = &mut *self.lock();
        let peer = outstanding.peer(to.pe, self.in_flight());
        peer.extra.habits.awaited = true;
        // SAFETY: the batch has been started, the source is readable, and both places are inside their segments.
        let write = |batch: &mut Batch, _: &_| unsafe {
            commands::put_signal(batch, to, request.source(), len, signal)
        };
        let is_sent = peer.extra.deferred.is_empty()
            && self.try_issue((peer, backlog), (len + COMMAND_OVERHEAD, FlushPolicy::Now), write)?;
        if is_sent {
            // A later signal must not overtake this one.
            outstanding.fence(self.in_flight(), self.limits.ordered_writes > 0);
        }
        Ok(is_sent)
    }

    /// # Safety
    /// As for [`Initiator::write_awaited`].
    unsafe fn write_marked(&self, mut request: WriteRequest, mode: Mode) -> Result<bool> {
        let (pe, len) = (request.to.pe, request.len);
        let mut state = self.lock();
        let ContextState { outstanding, backlog } = &mut *state;
        let peer = self.for_rma(outstanding, pe);
        let can_mark =
            len <= self.limits.max_transfer && peer.extra.deferred.is_empty() && !peer.has_failed();
        let take = || self.endpoint.take_mark(self.channel(pe), self.limits.data_bits);
        let mark @ Some(_) = can_mark.then(take).flatten() else { return Ok(false) };
        let (is_blocking, is_short) = (mode == Mode::Blocking, len <= self.limits.max_copy);
        // SAFETY: the source is readable.
        let spare = unsafe { backlog.spare_for(&mut request, is_blocking && is_short) };
        self.defer((peer, backlog), request, spare, mark, None)?;
        // A later signal on the general path waits for this one by itself.
        self.in_flight().inspect(|&short| outstanding.fence(Some(short), self.limits.ordered_writes > 0));
        let started = self.enlist(state, pe);
        if is_blocking && !is_short {
            self.wait_on(pe, || {
                let mut state = self.state.lock();
                state.outstanding.known(pe).extra.deferred.front().is_none_or(|first| !first.needs_source())
            });
        }
        started.map(|()| true)
    }
}
