//! Contiguous writes and signals whose calls do not wait for their target.
//!
//! What cannot start at once joins its peer's queue, and goes on after each poll: first the wait for what is fenced,
//! then the payload, then the signal. Meanwhile it holds its generation open, so fence and quiet cover it.

use std::ptr;
use std::sync::Arc;

use super::general::Own;
use super::{Backlog, ContextState, Initiator, PeerState, commands};
use crate::endpoint::Mark;
use crate::mutex::MutexGuard;
use crate::ops::outstanding::RmaKind;
use crate::transport::{CompletionCounter, Post, Write};
use crate::wire::Command;
use crate::{Remote, Result, Shape, SignalUpdate, TransportError};

/// The most operations that a context holds back. Beyond that, its calls wait until half have gone.
pub(super) const MOST_HELD: usize = 16 << 10;
/// The same for blocking puts to one peer, each of which is copied.
pub(super) const MOST_COPIED: usize = 64;
/// So many at the head of a queue are under way together.
const WINDOW: usize = 64;
/// A write of one block, which may be empty if it has a signal.
#[derive(Clone, Copy)]
pub(super) struct WriteRequest {
    pub to: Remote,
    pub from: usize,
    pub len: usize,
    pub signal: Option<SignalUpdate>,
}

impl WriteRequest {
    pub fn source(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.from)
    }

    fn skip(&mut self, bytes: usize) {
        (self.to, self.from, self.len) =
            (self.to.offset(bytes as isize), self.from + bytes, self.len - bytes);
    }
}

/// What was fenced before a deferred write, besides the generations before its own.
struct Fenced {
    packet: u64,
    signals: u64,
    /// The packet whose acknowledgement shows that those signals were applied, once it has been sent.
    confirmation: Option<u64>,
    short: bool,
}

pub(super) struct DeferredWrite {
    /// What has yet to start.
    rest: WriteRequest,
    by_rma: bool,
    /// Whether its signal can leave before its payload has landed.
    signal_follows: bool,
    /// What its payload carries if the signal goes beside it, until the target has applied that.
    mark: Option<Mark>,
    fenced: Option<Fenced>,
    /// The source, if its call has given that back.
    copy: Vec<u8>,
    parts: Arc<CompletionCounter>,
    generation: Arc<CompletionCounter>,
    /// The operation's own counter, which gets its outcome in place of the generation.
    own: Option<Arc<CompletionCounter>>,
}

impl Backlog {
    /// The buffer and the counter of a write that is to be deferred. If it `copies`, that buffer is its source from now on.
    ///
    /// # Safety
    /// The source is readable.
    pub(super) unsafe fn spare_for(
        &mut self,
        request: &mut WriteRequest,
        copies: bool,
    ) -> (Vec<u8>, Arc<CompletionCounter>) {
        let (mut copy, parts) = self.spare_writes.pop().unwrap_or_default();
        if copies && request.len > 0 {
            copy.resize(request.len, 0);
            // SAFETY: the source is readable, and the copy is as long.
            unsafe { crate::copy::bytes(copy.as_mut_ptr(), request.source(), request.len) };
            request.from = copy.as_ptr().expose_provenance();
        }
        (copy, parts)
    }
}

impl Initiator {
    #[cold]
    pub(super) fn defer(
        &self,
        (peer, backlog): (&mut PeerState, &mut Backlog),
        rest: WriteRequest,
        (copy, parts): (Vec<u8>, Arc<CompletionCounter>),
        mark: Option<Mark>,
        own: Own<'_>,
    ) -> Result<()> {
        if peer.batch_is_fenced {
            self.submit(peer, backlog, true)?;
        }
        let is_apart = rest.signal.is_some() && mark.is_none();
        let by_rma = if is_apart { self.payload_by_rma(rest.len) } else { self.limits.writes };
        let by_nic = rest.signal.is_some() && self.policy.nic_signals;
        // Commands stay behind commands and data words by themselves.
        let (packet, signals) =
            if by_rma || by_nic { (peer.fenced_command, peer.fenced_signals) } else { (0, 0) };
        if is_apart && !by_nic || rest.len > 0 && !by_rma {
            peer.count_signal();
        }
        own.inspect(|own| own.begin());
        let write = DeferredWrite {
            rest,
            by_rma,
            mark,
            signal_follows: rest.len == 0
                || mark.is_some()
                || if by_rma { self.signal_follows(rest.len.min(self.limits.max_transfer)) } else { !by_nic },
            fenced: Some(Fenced { packet, signals, confirmation: None, short: peer.has_fenced_short() }),
            copy,
            parts,
            generation: peer.write_deferred(),
            own: own.cloned(),
        };
        peer.extra.deferred.push_back(write);
        self.hold(peer, backlog);
        Ok(())
    }

    /// Counts the operation that has just joined one of the peer's queues.
    pub(super) fn hold(&self, peer: &PeerState, backlog: &mut Backlog) {
        backlog.len += 1;
        if peer.extra.deferred.len() + peer.extra.watched.len() == 1 {
            backlog.deferring.push(peer.pe);
        }
    }

    /// Starts what can be started of the peer's queues, and leaves the rest to whoever polls.
    pub(super) fn enlist(&self, mut state: MutexGuard<'_, ContextState>, pe: usize) -> Result<()> {
        let ContextState { outstanding, backlog } = &mut *state;
        let peer = outstanding.known(pe);
        // Behind a longer queue, nothing has changed since the last poll.
        let resumed = if (1..=WINDOW).contains(&peer.extra.deferred.len()) {
            self.resume_writes(peer, backlog)
        } else {
            Ok(())
        };
        if peer.extra.deferred.is_empty() && peer.extra.watched.is_empty() {
            backlog.deferring.retain(|&other| other != pe);
        } else if !std::mem::replace(&mut backlog.is_deferring, true) {
            self.endpoint.add_deferring(self.as_holder());
        }
        let is_full = backlog.len >= MOST_HELD;
        drop(state);
        if is_full {
            self.wait_on(pe, || self.state.lock().backlog.len <= MOST_HELD / 2);
        }
        resumed
    }

    /// Goes on with every queue.
    pub(super) fn resume_all(&self, ContextState { outstanding, backlog }: &mut ContextState) -> Result<()> {
        let (mut pes, mut outcome) = (std::mem::take(&mut backlog.deferring), Ok(()));
        pes.retain(|&pe| {
            let peer = outstanding.known(pe);
            self.endpoint.watch(pe);
            if let Err(error) =
                self.resume_writes(peer, backlog).and_then(|()| self.resume_watched(peer, backlog))
            {
                outcome = Err(error);
            }
            !peer.extra.deferred.is_empty() || !peer.extra.watched.is_empty()
        });
        backlog.deferring = pes;
        outcome
    }

    fn resume_writes(&self, peer: &mut PeerState, backlog: &mut Backlog) -> Result<()> {
        let mut queue = std::mem::take(&mut peer.extra.deferred);
        let had_batch = !peer.extra.batch.is_empty();
        let (mut index, mut may_signal, mut has_ended) = (0, true, false);
        while let Some(write) = queue.get_mut(index).filter(|_| index < WINDOW) {
            let step = self.start_payload(write, (peer, backlog)).and_then(|has_started| {
                may_signal = may_signal && has_started && self.start_signal(write, (peer, backlog))?;
                Ok(has_started)
            });
            let has_started = step.unwrap_or_else(|error| write.abandon(error));
            if index == 0 && write.is_over() {
                queue.pop_front().expect("it is the first").finish(backlog);
                (backlog.len, may_signal, has_ended) = (backlog.len - 1, true, true);
            } else if has_started {
                index += 1;
            } else {
                break;
            }
        }
        peer.extra.deferred = queue;
        // A packet that confirms these commands may leave as soon as the lock is free.
        if has_ended || index > 0 || !had_batch { self.submit(peer, backlog, false) } else { Ok(()) }
    }

    /// Whether all that was fenced before `write` is over.
    fn is_unfenced(
        &self,
        write: &mut DeferredWrite,
        (peer, backlog): (&mut PeerState, &mut Backlog),
    ) -> Result<bool> {
        let Some(fenced) = &mut write.fenced else { return Ok(true) };
        let pe = peer.pe;
        if let Some(earlier) = peer.writes.before(&write.generation) {
            return earlier.unreported().cloned().map_or(Ok(false), Err);
        }
        if let Some(short) = self.in_flight().filter(|_| fenced.short) {
            if short.has_to(pe) {
                return Ok(false);
            }
            short.failure().map_or(Ok(()), Err)?;
        }
        if fenced.signals > peer.applied_signals && fenced.confirmation.is_none() {
            self.submit(peer, backlog, false)?;
            fenced.confirmation = Some(self.endpoint.ask(self.channel(pe), None)?);
        }
        let packet = fenced.confirmation.unwrap_or(fenced.packet);
        if self.endpoint.acked(self.channel(pe)) < packet {
            return self.endpoint.ask(self.channel(pe), Some(packet)).map(|_| false);
        }
        peer.applied_signals = peer.applied_signals.max(fenced.signals);
        write.fenced = None;
        Ok(true)
    }

    /// Whether all of the payload has left.
    fn start_payload(
        &self,
        write: &mut DeferredWrite,
        (peer, backlog): (&mut PeerState, &mut Backlog),
    ) -> Result<bool> {
        write.parts.outcome()?;
        if !self.is_unfenced(write, (peer, backlog))? {
            return Ok(false);
        }
        while write.rest.len > 0 {
            let len = write.rest.len.min(if write.by_rma {
                self.limits.max_transfer
            } else {
                self.endpoint.max_payload()
            });
            let has_left = if write.by_rma {
                let most = RmaKind::Write { bytes: len, signals: false }.most_in_flight();
                let how = Write { data: write.mark.map(|mark| mark.word), ..Write::default() };
                // SAFETY: the source is the write's own copy, or is lent until its generation ends.
                write.parts.pending() < most
                    && unsafe { self.post_piece(write.rest, len, how, &write.parts) }? == Post::Accepted
            } else if self.make_room(peer, backlog, len)? {
                // SAFETY: the batch has been started, and the source is lent until the write's generation ends.
                unsafe {
                    commands::put(
                        &mut peer.extra.batch,
                        write.rest.to,
                        write.rest.source(),
                        Shape::contiguous(len),
                    )
                };
                true
            } else {
                false
            };
            if !has_left {
                return Ok(false);
            }
            write.rest.skip(len);
        }
        Ok(true)
    }

    /// Whether its signal, if it has one, has got so far that a later one stays behind it.
    fn start_signal(
        &self,
        write: &mut DeferredWrite,
        (peer, backlog): (&mut PeerState, &mut Backlog),
    ) -> Result<bool> {
        let Some(signal) = write.rest.signal else {
            write.mark.take_if(|mark| self.endpoint.is_applied(self.channel(peer.pe), *mark));
            return Ok(write.mark.is_none());
        };
        if !write.signal_follows {
            if !write.parts.is_settled() {
                return Ok(false);
            }
            write.parts.outcome()?;
            write.signal_follows = true;
            if !write.by_rma {
                // The payload is in commands, which an atomic of the provider's could overtake.
                self.submit(peer, backlog, true)?;
                write.fenced =
                    Some(Fenced { packet: peer.last_command, signals: 0, confirmation: None, short: false });
                return Ok(false);
            }
        }
        if self.policy.nic_signals {
            // SAFETY: the call that deferred the signal had checked its place.
            if unsafe { self.post_signal(peer.pe, signal, true, &write.parts) }? == Post::Busy {
                return Ok(false);
            }
        } else if self.make_room(peer, backlog, 0)? {
            // SAFETY: the batch has been started, and the call that deferred the signal had checked its place.
            unsafe {
                match write.mark {
                    Some(_) => _ = peer.extra.batch.command(Command::MarkedSignal(signal), 0),
                    None => commands::signal(&mut peer.extra.batch, signal),
                }
            }
        } else {
            return Ok(false);
        }
        write.rest.signal = None;
        Ok(write.mark.is_none())
    }
}

impl DeferredWrite {
    /// Starts no more of it. It ends with the error when its parts have. Gives true, as it holds up no other.
    fn abandon(&mut self, error: TransportError) -> bool {
        (self.rest.len, self.rest.signal, self.fenced, self.mark) = (0, None, None, None);
        self.parts.begin();
        self.parts.fail(error);
        true
    }

    pub(super) fn needs_source(&self) -> bool {
        self.rest.len > 0 || !self.parts.is_settled()
    }

    fn is_over(&self) -> bool {
        self.fenced.is_none() && self.rest.signal.is_none() && self.mark.is_none() && !self.needs_source()
    }

    fn finish(self, backlog: &mut Backlog) {
        let outcome = self.parts.outcome();
        match &self.own {
            Some(own) => {
                own.finish(outcome);
                self.generation.end();
            }
            None => self.generation.finish(outcome),
        }
        if !self.parts.has_failed() && backlog.spare_writes.len() < MOST_COPIED {
            backlog.spare_writes.push((self.copy, self.parts));
        }
    }
}
