//! Mailboxes: small items, batched for each PE, and handled on the thread that owns the mailbox.
//!
//! A batch waits in the mailbox's queue for the owner's next call. A sender handles its own
//! arrivals while it waits for credit. A handler's sends never wait, so no cycle of waits can form.
//!
//! A round ends by counting, in waves up a tree. Each PE reports when it is idle. If as many batches had
//! been handled by one wave as had been sent by the next, then between the two nothing was left anywhere.

use std::sync::Arc;

use oneside_transports::message::{Message, MessageHeader};

use super::outbox::{BATCH, REPORT, VERDICT};
use super::{Extensions, RawOutbox};
use crate::error::{Error, Result};
use crate::hooks;
use crate::tag::fingerprint;
use crate::team::RawTeam;

const LARGEST_ITEM: usize = 1 << 20;
const FAN_IN: usize = 8;

/// One PE's end of a team's many-to-many exchange of items. A handler takes the sender, some whole items, and
/// the outbox. Dropping it is local.
pub struct RawMailbox {
    outbox: RawOutbox,
    handled: u64,
    /// Batches from PEs that have heard of the round's end before this one.
    next_round: Vec<(usize, Vec<u8>)>,
    wave: Wave,
    verdict: Option<bool>,
}

/// What this PE's children have reported in one wave.
#[derive(Default)]
struct Wave {
    reports: usize,
    /// The batches that their subtrees have sent, and handled.
    sent: u64,
    handled: u64,
}

type HandleBatch<'a> = dyn FnMut(usize, &[u8], &mut RawOutbox) + 'a;

impl RawMailbox {
    /// A mailbox for items of `size` bytes. Collective: `kind` must be the same on every PE too.
    pub fn new(team: Arc<RawTeam>, size: usize, kind: &str) -> Result<Self> {
        let name = Extensions::get().name(&team);
        let outbox = RawOutbox::new(team, name);
        let mailbox =
            Self { outbox, handled: 0, next_round: Vec::new(), wave: Wave::default(), verdict: None };
        mailbox.outbox.team.sync_tagged(fingerprint(("mailbox", name, size, kind)))?;
        Self::check_item_size(size).map(|()| mailbox)
    }

    /// Refuses a size that no mailbox takes. Local.
    pub fn check_item_size(size: usize) -> Result<()> {
        if (1..=LARGEST_ITEM).contains(&size) {
            return Ok(());
        }
        Err(Error::bad_argument("the size of an item", size, format!("give 1 to {LARGEST_ITEM} bytes")))
    }

    /// Waits for every PE, and fails unless all are beginning the same round. Optional. Collective.
    pub fn begin(&self) -> Result<()> {
        self.outbox.team.sync_tagged(fingerprint(("round", self.outbox.queue, self.outbox.round)))
    }

    /// Its sending half. After a push that seals a batch, call [`RawMailbox::advance`].
    #[inline]
    pub fn outbox(&mut self) -> &mut RawOutbox {
        &mut self.outbox
    }

    /// Takes in what has arrived, and handles every batch.
    fn drain(&mut self, handle: &mut HandleBatch<'_>) -> Result<()> {
        let outbox = &mut self.outbox;
        for Message { source, header, payload } in outbox.team.job.messenger.take_all(outbox.queue) {
            let pe = outbox.team.members.rank(source).expect("only members know the name");
            hooks::tell(|hooks| hooks.message_taken(Some(source)));
            let MessageHeader { tag, words: [first, second], .. } = header;
            match tag {
                BATCH if first == outbox.round => outbox.ready.push_back((pe, payload)),
                BATCH => self.next_round.push((pe, payload)),
                REPORT => {
                    self.wave.reports += 1;
                    self.wave.sent += first;
                    self.wave.handled += second;
                }
                _ => self.verdict = Some(first == 1),
            }
        }
        outbox.send_backlog()?;
        while let Some((pe, batch)) = outbox.ready.pop_front() {
            self.handled += 1;
            handle(pe, &batch, outbox);
            outbox.consume(pe)?;
        }
        Ok(())
    }

    /// Waits for a message, or for credit that the backlog can use.
    fn await_arrival(&self) {
        let (outbox, job) = (&self.outbox, self.outbox.team.job);
        let has_credit = || outbox.blocked.iter().any(|&pe| outbox.has_credit(pe));
        job.wait(job.for_message(None), || {
            (job.messenger.has_message(outbox.queue) || has_credit()).then_some(())
        });
    }

    /// Handles what has come, and goes on until every full batch has left. Local, but it waits for PEs that
    /// have too much unhandled.
    pub fn advance(&mut self, handle: &mut HandleBatch<'_>) -> Result<()> {
        self.outbox.team.job.poll_messages();
        self.drain(handle)?;
        while !self.outbox.blocked.is_empty() {
            self.await_arrival();
            self.drain(handle)?;
        }
        Ok(())
    }

    /// Sends and handles until this PE is idle and `done`.
    fn idle_until(&mut self, handle: &mut HandleBatch<'_>, done: impl Fn(&Self) -> bool) -> Result<()> {
        loop {
            self.outbox.flush()?;
            self.drain(handle)?;
            if !self.outbox.unflushed {
                if done(self) {
                    return Ok(());
                }
                self.await_arrival();
            }
        }
    }

    /// Ends the round. Collective: on return, every item that any PE or handler sent in it has been handled.
    pub fn finish(&mut self, handle: &mut HandleBatch<'_>) -> Result<()> {
        let (rank, size) = (self.outbox.team.rank, self.outbox.team.size());
        let children = size.min(rank * FAN_IN + 1)..size.min((rank + 1) * FAN_IN + 1);
        let mut handled_before = None;
        loop {
            self.idle_until(handle, |this| this.wave.reports == children.len())?;
            let wave = std::mem::take(&mut self.wave);
            let (sent, handled) = (wave.sent + self.outbox.sent, wave.handled + self.handled);
            let over = if rank == 0 {
                handled_before.replace(handled) == Some(sent)
            } else {
                self.outbox.post((rank - 1) / FAN_IN, REPORT, [sent, handled], &[])?;
                self.idle_until(handle, |this| this.verdict.is_some())?;
                self.verdict.take() == Some(true)
            };
            children.clone().try_for_each(|child| self.outbox.post(child, VERDICT, [over.into(), 0], &[]))?;
            if over {
                self.outbox.round += 1;
                self.outbox.ready.extend(self.next_round.drain(..));
                return Ok(());
            }
        }
    }
}

impl Drop for RawMailbox {
    fn drop(&mut self) {
        self.outbox.team.job.messenger.close(self.outbox.queue);
    }
}
