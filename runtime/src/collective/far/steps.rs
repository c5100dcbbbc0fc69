//! Carries out the steps of a schedule, as messages.
//!
//! A message carries the collective's tag. A large range of symmetric memory is only offered, and read in place.

use std::ops::Range;
use std::sync::Arc;

use oneside_transports::copy;
use oneside_transports::message::{CreditWindow, MessageHeader};
use oneside_transports::transport::CompletionCounter;

use super::{Far, aligned};
use crate::collective::Operator;
use crate::collective::schedule::{self, Step};
use crate::error::{ErrorKind, Result};
use crate::group::Group;
use crate::job::HandlerNumber;

/// From this size, symmetric memory is read in place rather than copied into packets.
pub const RENDEZVOUS: usize = 256 << 10;
static_assertions::const_assert!(RENDEZVOUS >= schedule::LARGE);
/// Bounds what can pile up at the receiver of a broadcast or a scan, whose sender does not wait for it.
const WINDOW: CreditWindow = CreditWindow { size: 4 << 20, returned_at: 1 << 20 };
const CREDIT_PER_MESSAGE: usize = 4 << 10;

/// What a schedule runs on.
pub(super) struct ScheduleBuffer {
    pub start: *mut u8,
    /// Where a large reduction's own elements are, if not yet there. They are not copied: they are sent from
    /// here until the first combination, after which the schedule reads only what it has written.
    pub input: Option<*const u8>,
}

impl From<*mut u8> for ScheduleBuffer {
    fn from(start: *mut u8) -> Self {
        Self { start, input: None }
    }
}

impl Far {
    /// Sends the `len` bytes at `from`.
    ///
    /// # Safety
    /// They are readable. Unless they are the reused buffer, they stay as they are until their receiver has
    /// them, which [`Far::reclaim`] ensures.
    pub(super) unsafe fn send(
        &mut self,
        group: &Group,
        rank: usize,
        tag: u64,
        from: *const u8,
        len: usize,
    ) -> Result<()> {
        let (job, pe) = (group.job, group.members.pe(rank));
        let header = HandlerNumber::Collective.queue(group.id).header(tag);
        // SAFETY: the caller lends the `len` bytes at `from`.
        let data = if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(from, len) } };
        if len < RENDEZVOUS
            || from as usize == self.reused
            || job.segments.locate(from as usize, len).is_none()
        {
            let credit = if self.is_one_way { len + CREDIT_PER_MESSAGE } else { 0 };
            return Ok(job.messenger.send(pe, MessageHeader { credit, ..header }, data)?);
        }
        let counter = Arc::<CompletionCounter>::default();
        counter.begin();
        self.offers.push((pe, Arc::clone(&counter)));
        // SAFETY: the caller leaves the data alone until its receiver has it.
        unsafe {
            job.messenger.offer(pe, header, data, true, Box::new(move |outcome| counter.finish(outcome)))
        };
        Ok(())
    }

    /// Receives `len` bytes into `to`.
    ///
    /// # Safety
    /// They are writable.
    pub(super) unsafe fn receive(
        &mut self,
        group: &Group,
        rank: usize,
        tag: u64,
        to: *mut u8,
        len: usize,
    ) -> Result<()> {
        let pe = group.members.pe(rank);
        let message = group.job.receive(pe, HandlerNumber::Collective.queue(group.id));
        if message.header.tag != tag || message.data_len() != len {
            return Err(ErrorKind::Mismatch { other: pe }.into());
        }
        // SAFETY: the message has the `len` bytes for which the caller has room.
        Ok(unsafe { group.job.messenger.land_now(&message, to, WINDOW) }?)
    }

    /// Waits until all that was offered has been read.
    pub(super) fn reclaim(&mut self, group: &Group) -> Result<()> {
        let read = |(pe, counter): (usize, Arc<CompletionCounter>)| {
            group
                .job
                .wait(group.job.for_message(Some(pe)), || counter.is_settled().then(|| counter.outcome()))
        };
        Ok(self.offers.drain(..).map(read).fold(Ok(()), std::result::Result::and)?)
    }

    /// Runs `steps` on `buffer`. `rank_of` names the PEs of the schedule, in which this one is `me`.
    ///
    /// No schedule for a symmetric buffer changes a large range that it has sent before the receiver has
    /// shown, by what it sends back, that it has read it.
    ///
    /// # Safety
    /// The buffer holds every range of the steps. Those that are received are writable, and nothing else uses
    /// them.
    pub(super) unsafe fn run(
        &mut self,
        group: &Group,
        tag: u64,
        steps: Vec<Step>,
        ScheduleBuffer { start: buffer, mut input }: ScheduleBuffer,
        (me, rank_of): (usize, impl Fn(&Self, usize) -> usize),
        operator: Option<&Operator<'_>>,
    ) -> Result<()> {
        let at = |range: &Range<usize>| buffer.wrapping_add(range.start);
        // Only earlier collectives can be holding the credit. A wait between two steps could deadlock.
        for step in steps.iter().filter(|_| self.is_one_way) {
            if let &Step::Send(to, _) = step {
                let (job, pe) = (group.job, group.members.pe(rank_of(self, to)));
                let queue = HandlerNumber::Collective.queue(group.id);
                job.wait(job.for_message(Some(pe)), || {
                    job.messenger.has_credit(pe, queue, WINDOW).then_some(())
                });
            }
        }
        for step in steps {
            let (Step::Send(peer, ref range)
            | Step::Receive(peer, ref range)
            | Step::Combine(peer, ref range)) = step;
            let (rank, own, len) = (rank_of(self, peer), at(range), range.len());
            match step {
                Step::Send(..) => {
                    let from = input.unwrap_or(buffer).wrapping_add(range.start);
                    // SAFETY: the range is in the buffer, and the schedule leaves it alone until it has been read.
                    unsafe { self.send(group, rank, tag, from, len) }?
                }
                // SAFETY: the range is in the buffer.
                Step::Receive(..) => unsafe { self.receive(group, rank, tag, own, len) }?,
                Step::Combine(..) => {
                    let operator = operator.expect("only reductions combine");
                    if let Some(input) = input.take() {
                        // SAFETY: the range is in the buffer and in the input, which are disjoint.
                        unsafe {
                            self.receive(group, rank, tag, own, len)?;
                            operator.fold(own, input.add(range.start), len);
                        }
                        continue;
                    }
                    if self.incoming.len() < len.div_ceil(16) {
                        self.incoming = aligned(len);
                    }
                    let theirs = self.incoming.as_mut_ptr().cast();
                    // SAFETY: `incoming` was just made long enough.
                    unsafe { self.receive(group, rank, tag, theirs, len) }?;
                    // Order keeps the bits alike where two PEs combine the same range, which is then small.
                    // SAFETY: the range is in the buffer, and `incoming` is as long and apart from it.
                    unsafe {
                        if peer < me && len < schedule::LARGE {
                            operator.fold(theirs, own, len);
                            copy::bytes(own, theirs, len);
                        } else {
                            operator.fold(own, theirs, len);
                        }
                    }
                }
            }
        }
        self.is_one_way = false;
        self.reclaim(group)
    }
}
