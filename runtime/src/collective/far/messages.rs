//! The messages of one collective, and the schedules that run on them.
//!
//! A message carries the collective's tag. A large range of symmetric memory is only offered, and read in place.

use std::sync::Arc;

use oneside_transports::copy;
use oneside_transports::message::{CreditWindow, Message, MessageHeader, QueueId};
use oneside_transports::transport::CompletionCounter;

use super::work_space;
use crate::collective::Operator;
use crate::collective::schedule::{LARGE, RENDEZVOUS, RoundPeers, RoundProtocol, Step, StepAction};
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::job::HandlerNumber;

/// Bounds what can pile up at the receiver of a broadcast or a scan, whose sender does not wait for it.
const WINDOW: CreditWindow = CreditWindow { size: 4 << 20, returned_at: 1 << 20 };
const CREDIT_PER_MESSAGE: usize = 4 << 10;

/// What a list of steps runs on.
pub(super) struct StepBuffers<'a> {
    pub start: *mut u8,
    /// Where a large reduction's own elements are, if not yet there. They are not copied: they are sent from
    /// here until the first combination, after which the schedule reads only what it has written.
    pub input: Option<*const u8>,
    pub operator: Option<&'a Operator<'a>>,
    pub work: &'a mut Vec<u128>,
}

impl<'a> StepBuffers<'a> {
    /// For steps that only move bytes.
    pub fn moving(start: *mut u8, work: &'a mut Vec<u128>) -> Self {
        Self { start, input: None, operator: None, work }
    }
}

/// This PE's messages in one collective.
pub(super) struct CollectiveMessages<'a> {
    group: &'a Group,
    tag: u64,
    /// Nothing comes back for what is sent, so it takes credit.
    is_one_way: bool,
    /// The offers that have yet to be read, by their receivers.
    offers: Vec<(usize, Arc<CompletionCounter>)>,
}

impl<'a> CollectiveMessages<'a> {
    pub fn new(group: &'a Group, tag: u64) -> Self {
        Self { group, tag, is_one_way: false, offers: Vec::new() }
    }

    /// Says whether a sender can finish without having heard from its receivers.
    pub fn one_way(self, is_one_way: bool) -> Self {
        Self { is_one_way, ..self }
    }

    fn queue(&self) -> QueueId {
        HandlerNumber::Collective.queue(self.group.id)
    }

    pub fn mismatch(&self, rank: usize) -> Error {
        ErrorKind::Mismatch { other: self.group.members.pe(rank) }.into()
    }

    /// Comes before a schedule's first send, when only earlier ones can be holding the credit. A wait between
    /// two steps could deadlock.
    fn await_credit(&self, ranks: impl Iterator<Item = usize>) {
        let job = self.group.job;
        for pe in ranks.map(|rank| self.group.members.pe(rank)) {
            job.wait(job.for_message(Some(pe)), || {
                job.messenger.has_credit(pe, self.queue(), WINDOW).then_some(())
            });
        }
    }

    /// Sends a copy of `data`.
    #[inline(always)]
    pub fn send_copy(&self, rank: usize, data: &[u8]) -> Result<()> {
        let credit = if self.is_one_way { data.len() + CREDIT_PER_MESSAGE } else { 0 };
        let header = MessageHeader { credit, ..self.queue().header(self.tag) };
        Ok(self.group.job.messenger.send(self.group.members.pe(rank), header, data)?)
    }

    /// Sends the `len` bytes at `from`.
    ///
    /// # Safety
    /// They are readable, and stay as they are until their receiver has them, which [`Self::reclaim`] ensures.
    #[inline(always)]
    pub unsafe fn send(&mut self, rank: usize, from: *const u8, len: usize) -> Result<()> {
        let (job, pe) = (self.group.job, self.group.members.pe(rank));
        // SAFETY: the caller lends the `len` bytes at `from`.
        let data = if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(from, len) } };
        if len < RENDEZVOUS || job.segments.locate(from as usize, len).is_none() {
            return self.send_copy(rank, data);
        }
        let counter = Arc::<CompletionCounter>::default();
        counter.begin();
        self.offers.push((pe, Arc::clone(&counter)));
        let (header, done) =
            (self.queue().header(self.tag), Box::new(move |outcome| counter.finish(outcome)));
        // SAFETY: the caller leaves the data alone until its receiver has it.
        unsafe { job.messenger.offer(pe, header, data, true, done) };
        Ok(())
    }

    /// The next message from `rank`, if it belongs to this collective and `is_expected`.
    #[inline(always)]
    fn take(&self, rank: usize, is_expected: impl FnOnce(&Message) -> bool) -> Result<Message> {
        let message = self.group.job.receive(self.group.members.pe(rank), self.queue());
        if message.header.tag == self.tag && is_expected(&message) {
            Ok(message)
        } else {
            Err(self.mismatch(rank))
        }
    }

    fn consume(&self, message: &Message) -> Result<()> {
        Ok(self.group.job.messenger.consume(message.source, &message.header, WINDOW)?)
    }

    /// Receives what `rank` gave to [`Self::send_copy`], if that has `len` bytes or no length is given.
    pub fn receive_copy(&self, rank: usize, len: Option<usize>) -> Result<Vec<u8>> {
        let has_len = |message: &Message| len.is_none_or(|len| len == message.payload.len());
        let message = self.take(rank, |message| is_copy(message) && has_len(message))?;
        self.consume(&message)?;
        Ok(message.payload)
    }

    /// Receives `len` bytes into `to`.
    ///
    /// # Safety
    /// They are writable.
    #[inline(always)]
    pub unsafe fn receive(&self, rank: usize, to: *mut u8, len: usize) -> Result<()> {
        let message = self.take(rank, |message| message.data_len() == len)?;
        // SAFETY: the message has the `len` bytes for which the caller has room.
        Ok(unsafe { self.group.job.messenger.land_now(&message, to, WINDOW) }?)
    }

    /// Waits until all that was offered has been read.
    pub fn reclaim(&mut self) -> Result<()> {
        let job = self.group.job;
        if self.offers.is_empty() {
            return Ok(());
        }
        let read = |(pe, counter): (usize, Arc<CompletionCounter>)| {
            job.wait(job.for_message(Some(pe)), || counter.is_settled().then(|| counter.outcome()))
        };
        Ok(self.offers.drain(..).map(read).fold(Ok(()), std::result::Result::and)?)
    }

    /// Runs every round of `protocol`.
    pub fn run_rounds(&self, protocol: &mut impl RoundProtocol) -> Result<()> {
        if self.is_one_way {
            self.await_credit((0..protocol.rounds()).filter_map(|round| protocol.peers(round).to));
        }
        for round in 0..protocol.rounds() {
            let RoundPeers { to, from } = protocol.peers(round);
            if let Some(to) = to {
                self.send_copy(to, protocol.outgoing(round))?;
            }
            if let Some(from) = from
                && !protocol.incoming(round, &self.receive_copy(from, None)?)
            {
                return Err(self.mismatch(from));
            }
        }
        Ok(())
    }

    /// Runs `steps`, whose peers are ranks.
    ///
    /// No schedule for a symmetric buffer changes a large range that it has sent before the receiver has
    /// shown, by what it sends back, that it has read it.
    ///
    /// # Safety
    /// The steps' bytes are readable in the buffers, and writable from `start` unless they are only sent.
    pub unsafe fn run_steps(mut self, steps: &[Step], mut buffers: StepBuffers<'_>) -> Result<()> {
        if self.is_one_way {
            self.await_credit(steps.iter().filter(|step| step.is_send()).map(|step| step.peer));
        }
        for step @ &Step { action, peer, ref range, wrapped } in steps {
            let (start, len) = (buffers.start, range.len());
            let at = start.wrapping_add(range.start);
            match action {
                StepAction::Send if wrapped == 0 => {
                    let from = buffers.input.unwrap_or(start).wrapping_add(range.start);
                    // SAFETY: the step's bytes are readable, and are reclaimed below.
                    unsafe { self.send(peer, from, len) }?
                }
                StepAction::Send => {
                    let joined = work_space(buffers.work, len + wrapped);
                    // SAFETY: both parts are readable, and the work space is as long as the two.
                    unsafe {
                        copy::bytes(joined.as_mut_ptr(), at, len);
                        copy::bytes(joined[len..].as_mut_ptr(), start, wrapped);
                    }
                    self.send_copy(peer, joined)?
                }
                // SAFETY: the step's bytes are writable.
                StepAction::Receive if wrapped == 0 => unsafe { self.receive(peer, at, len) }?,
                StepAction::Receive => {
                    let joined = self.receive_copy(peer, Some(len + wrapped))?;
                    // SAFETY: both parts are writable, and the message is as long as the two.
                    unsafe {
                        copy::bytes(at, joined.as_ptr(), len);
                        copy::bytes(start, joined[len..].as_ptr(), wrapped);
                    }
                }
                // SAFETY: the step's bytes are readable in the input, and writable from `start`.
                StepAction::Combine => unsafe { self.combine(step, &mut buffers) }?,
            }
        }
        self.reclaim()
    }

    /// # Safety
    /// As for [`Self::run_steps`].
    unsafe fn combine(
        &self,
        &Step { peer, ref range, .. }: &Step,
        buffers: &mut StepBuffers<'_>,
    ) -> Result<()> {
        let operator = buffers.operator.expect("only reductions combine");
        let (own, len) = (buffers.start.wrapping_add(range.start), range.len());
        if let Some(input) = buffers.input.take() {
            // SAFETY: the range is writable, and readable in the input, which is another buffer.
            return unsafe {
                self.receive(peer, own, len).map(|()| operator.fold(own, input.add(range.start), len))
            };
        }
        let mut message = self.take(peer, |message| message.data_len() == len)?;
        let mut theirs = message.payload.as_mut_ptr();
        if is_copy(&message) && theirs.cast::<u128>().is_aligned() {
            self.consume(&message)?;
        } else {
            theirs = work_space(buffers.work, len).as_mut_ptr();
            // SAFETY: the work space has room for the message's `len` bytes.
            unsafe { self.group.job.messenger.land_now(&message, theirs, WINDOW) }?;
        }
        // SAFETY: the range is writable, and `theirs` is `len` bytes of this call's own.
        unsafe {
            // Order keeps the bits alike where two PEs combine the same range, which is then small.
            if peer < self.group.rank && len < LARGE {
                operator.fold(theirs, own, len);
                copy::bytes(own, theirs, len);
            } else {
                operator.fold(own, theirs, len);
            }
        }
        Ok(())
    }
}

/// Whether the data came with the message. An offer's payload is only a place, and far shorter than its data.
fn is_copy(message: &Message) -> bool {
    message.data_len() == message.payload.len()
}
