//! Carries out what [`Outstanding`] decides: posts, asks for acknowledgements,
//! and waits.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::general::Own;
use super::{ContextState, Held, Initiator, PeerState};
use crate::Result;
use crate::endpoint::{BurstEnd, PacketNotice};
use crate::in_flight::InFlight;
use crate::ops::outstanding::{NextStep, Outstanding, PendingWait, RmaKind};
use crate::transport::{CompletionCounter, Post};

/// So many fences send what is held back, as a flag behind one may be awaited. More are taken for a stream.
const FLUSHING_FENCES: u32 = 4;
/// A quiet polls this often before it shuts the short path, which other threads might keep from ever draining.
const HOPEFUL_POLLS: usize = 256;

impl Initiator {
    /// Waits until `ready`, which depends on `pe`.
    #[inline]
    pub(super) fn wait_on(&self, pe: usize, mut ready: impl FnMut() -> bool) {
        self.endpoint.wait_on(pe, || ready() || self.poll_own() && ready());
    }

    /// The same, where `pe` may have to serve RMA of which it has had no notice.
    pub(super) fn wait_for_rma(&self, pe: usize, ready: impl FnMut() -> bool) {
        self.endpoint.or_fail(self.keep_awake(pe, 0));
        self.wait_on(pe, ready);
    }

    #[inline]
    pub(super) fn poll_own(&self) -> bool {
        self.transmit_context > 0 && self.endpoint.or_fail(self.rma().poll())
    }

    #[inline]
    pub(super) fn keep_awake(&self, pe: usize, written: usize) -> Result<()> {
        if self.limits.software {
            self.endpoint.keep_awake(self.channel(pe), written, self.limits.max_transfer)
        } else {
            Ok(())
        }
    }

    /// Posts an RMA operation, once nothing fenced can be overtaken. `post` gets the counter, which is `own` if
    /// given, and whether to ask the provider for a fence.
    pub(super) fn post(
        &self,
        pe: usize,
        kind: RmaKind,
        (own, is_awaited): (Own<'_>, bool),
        mut post: impl FnMut(&Arc<CompletionCounter>, bool) -> Result<Post>,
    ) -> Result<()> {
        self.keep_awake(pe, if let RmaKind::Write { bytes, .. } = kind { bytes } else { 0 })?;
        loop {
            let mut outcome = Ok(None);
            // The lock is held from decision to post, so that a concurrent quiet sees all of the operation or none.
            self.wait_on(pe, || {
                let ContextState { outstanding, backlog } = &mut *self.lock();
                let peer = self.for_rma(outstanding, pe);
                outcome =
                    match peer.before_rma(kind, &self.limits, own, self.endpoint.acked(self.channel(pe))) {
                        NextStep::Wait => self.submit(peer, backlog, true).map(|()| Some(peer.fenced(false))),
                        NextStep::Retry => return false,
                        NextStep::Post { fence } => {
                            let posted = match self.clear_way(kind, peer, backlog) {
                                Ok(true) => post(own.unwrap_or(peer.counter(kind)), fence),
                                held_up => held_up.map(|_| Post::Busy),
                            };
                            if matches!(posted, Ok(Post::Busy)) {
                                return false;
                            }
                            peer.rma_issued(kind, &self.limits, is_awaited);
                            posted.map(|_| None)
                        }
                    };
                true
            });
            match outcome? {
                Some(wait) => self.wait_for(&mut [wait])?,
                None => return Ok(()),
            }
        }
    }

    /// The state of `pe`, for one more operation that may be RMA.
    #[inline(always)]
    pub(super) fn for_rma<'a>(&self, outstanding: &'a mut Outstanding<Held>, pe: usize) -> &'a mut PeerState {
        let peer = outstanding.peer(pe, self.in_flight());
        peer.fenced_command = peer.fenced_command.max(self.endpoint.fenced(self.channel(pe)));
        peer
    }

    /// Gives notices of what is outstanding if that is only commands, and otherwise waits for all of it: an
    /// acknowledgement then takes no longer than the rest.
    pub(super) fn quiet_for_barrier(&self) -> Result<Vec<PacketNotice>> {
        if self.short.is_none() && self.transmit_context == 0 && self.is_dirty.load(Ordering::SeqCst) {
            let state = &mut *self.state.lock();
            if state.outstanding.has_only_commands() {
                self.release(state, BurstEnd::All)?;
                let notices = state.outstanding.last_commands(|peer| {
                    peer.extra.habits.quiets.note_quiet();
                    self.endpoint.notice(peer.pe, peer.last_command)
                });
                self.is_dirty.store(!state.outstanding.is_clean(), Ordering::SeqCst);
                return Ok(notices);
            }
        }
        self.quiet(None).map(|()| Vec::new())
    }

    /// Keeps the short path shut, or lets go of it.
    pub(super) fn hold_short(&self, state: &mut ContextState, holds: bool) {
        let outstanding = &mut state.outstanding;
        outstanding.holds = if holds { outstanding.holds + 1 } else { outstanding.holds - 1 };
        self.in_flight().inspect(|short| outstanding.publish(short));
    }

    /// Opens the short path again, if it was shut by a fence that has no more to do.
    pub(super) fn reopen(&self) -> bool {
        let Some(short) = self.in_flight() else { return false };
        self.state.lock().outstanding.reopen(short, |pe| self.endpoint.acked(self.channel(pe)))
    }

    /// Waits for the short path's operations on `only`, or on every PE.
    #[inline]
    fn drain_short(&self, only: Option<usize>) -> Result<()> {
        let Some(short) = self.short.as_deref() else { return Ok(()) };
        let in_flight = short.in_flight();
        let is_over = || only.map_or_else(|| in_flight.is_settled(), |pe| !in_flight.has_to(pe));
        let mut polls = 0..HOPEFUL_POLLS;
        self.endpoint.wait(|| is_over() || self.poll_own() && is_over() || polls.next().is_none());
        if polls.is_empty() && !is_over() {
            self.hold_short(&mut self.state.lock(), true);
            for pe in only.map_or_else(|| short.targets(), |pe| vec![pe]) {
                self.wait_for_rma(pe, || !in_flight.has_to(pe));
            }
            self.hold_short(&mut self.state.lock(), false);
        }
        if in_flight.has_failed() { self.report(in_flight) } else { Ok(()) }
    }

    #[cold]
    fn report(&self, in_flight: &InFlight) -> Result<()> {
        let outstanding = &mut self.state.lock().outstanding;
        let failure = in_flight.take_failure().inspect(|error| outstanding.failures.note(error));
        outstanding.publish(in_flight);
        failure.map_or(Ok(()), Err)
    }

    /// Waits on all the peers at once.
    pub(super) fn wait_for(&self, waits: &mut [PendingWait]) -> Result<()> {
        let is_acked = |wait: &PendingWait| self.endpoint.acked(self.channel(wait.pe)) >= wait.packet;
        for wait in waits.iter_mut() {
            wait.follows &= !wait.short || self.limits.packets_follow > 0;
            if wait.signals.is_some() && wait.follows {
                wait.packet = self.endpoint.ask(self.channel(wait.pe), None)?;
            } else if !is_acked(wait) {
                self.endpoint.ask(self.channel(wait.pe), Some(wait.packet))?;
            }
        }
        // A failure waits its turn: the other operations still hold the caller's memory.
        let mut outcome = Ok(());
        for wait in waits.iter_mut() {
            for counter in &wait.counters {
                self.wait_on(wait.pe, || counter.is_settled());
                if let Some(error) = counter.unreported() {
                    self.state.lock().outstanding.failures.note(error);
                }
                outcome = outcome.and(counter.outcome());
            }
            if wait.short {
                outcome = outcome.and(self.drain_short(Some(wait.pe)));
            }
            if wait.signals.is_some() && !wait.follows {
                // A deferred write ends under the lock, just before its commands are submitted.
                drop(self.state.lock());
                wait.packet = self.endpoint.ask(self.channel(wait.pe), None)?;
            }
        }
        for wait in waits.iter() {
            self.wait_on(wait.pe, || is_acked(wait));
            if let Some(signals) = wait.signals {
                self.state.lock().outstanding.signals_applied(wait.pe, signals);
            }
        }
        outcome
    }

    pub(super) fn fence(&self) -> Result<()> {
        let state = &mut *self.lock();
        state.outstanding.fence(self.in_flight(), self.limits.ordered_writes > 0);
        let backlog = &mut state.backlog;
        if !backlog.is_bursting
            || backlog.fences == FLUSHING_FENCES
            || self.in_session.load(Ordering::Relaxed)
        {
            return Ok(());
        }
        backlog.fences += 1;
        self.release_at_fence(state)
    }

    /// Waits for all earlier operations on `only`, or on every PE.
    #[inline]
    pub(super) fn quiet(&self, only: Option<usize>) -> Result<()> {
        let needs_confirming =
            |short: &InFlight| !short.signalled.is_empty() || !short.unconfirmed.is_empty();
        // In this order, since a thread that empties those sets has marked the context first.
        if self.in_flight().is_some_and(needs_confirming) || self.is_dirty.load(Ordering::SeqCst) {
            self.quiet_peers(only)
        } else {
            self.drain_short(only)
        }
    }

    #[inline(never)]
    fn quiet_peers(&self, only: Option<usize>) -> Result<()> {
        let mut submitted = Ok(());
        let mut waits = {
            let ContextState { outstanding, backlog } = &mut *self.lock();
            outstanding.begin_quiet(only, self.in_flight(), |peer| {
                peer.extra.habits.quiets.note_quiet();
                peer.extra.habits.awaited |= !peer.extra.batch.is_empty()
                    || self.endpoint.acked(self.channel(peer.pe)) < peer.last_command;
                if let Err(error) = self.submit(peer, backlog, true) {
                    submitted = Err(error);
                }
            })
        };
        submitted?;
        self.wait_for(&mut waits).and(self.drain_short(only))?;
        let state = &mut *self.state.lock();
        state.outstanding.end_quiet(only, &waits);
        self.in_flight()
            .inspect(|short| _ = state.outstanding.reopen(short, |pe| self.endpoint.acked(self.channel(pe))));
        self.is_dirty.store(!state.outstanding.is_clean(), Ordering::SeqCst);
        state.backlog.fences = 0;
        if self.limits.packets_follow == 0 && !self.policy.nic_signals {
            self.in_flight().inspect(|short| short.habit.note_quiet());
        }
        self.release(state, BurstEnd::All)
    }
}
