//! Mailboxes: small items, batched for each PE, and handled on the thread that owns the mailbox.
//!
//! A batch is an active message whose handler waits for the owner's next call. A sender handles its own
//! arrivals while it waits for credit. A handler's sends never wait, so no cycle of waits can form.
//!
//! A round ends by counting, in waves up a tree. Each PE reports when it is idle. If as many batches had
//! been handled by one wave as had been sent by the next, then between the two nothing was left anywhere.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Outbox;
use super::packet::{Kind, Trailer};
use crate::collective::fingerprint;
use crate::error::{Error, Result};
use crate::raw::Team;

const LARGEST_ITEM: usize = 1 << 20;
const FAN_IN: usize = 8;

pub(super) type Arrivals = VecDeque<(usize, Kind, Trailer, Vec<u8>)>;

/// One PE's end of a team's many-to-many exchange of items. A handler takes the sender, some whole items, and
/// the outbox. Dropping it is local.
pub struct Mailbox {
    outbox: Outbox,
    handled: u64,
    /// Batches from PEs that have heard of the round's end before this one.
    next_round: Vec<(usize, Vec<u8>)>,
    /// In this wave: how many children have reported, and the sums of their counts.
    reports: usize,
    counts: [u64; 2],
    verdict: Option<bool>,
}

type Handle<'a> = dyn FnMut(usize, &[u8], &mut Outbox) + 'a;

impl Mailbox {
    /// A mailbox for items of `size` bytes. Collective: `kind` must be the same on every PE too.
    pub fn new(team: Arc<Team>, size: usize, kind: &str) -> Result<Self> {
        let name = team.job.extensions().name(&team);
        team.job.extensions().mailboxes.lock().insert(name, Arrivals::new());
        let outbox = Outbox::new(team, name);
        let mailbox =
            Self { outbox, handled: 0, next_round: Vec::new(), reports: 0, counts: [0; 2], verdict: None };
        mailbox.outbox.team.sync_tagged(fingerprint(("mailbox", name, size, kind)))?;
        Self::check_item_size(size).map(|()| mailbox)
    }

    pub(crate) fn check_item_size(size: usize) -> Result<()> {
        if (1..=LARGEST_ITEM).contains(&size) {
            return Ok(());
        }
        Err(Error::bad_argument("the size of an item", size, format!("give 1 to {LARGEST_ITEM} bytes")))
    }

    /// Waits for every PE, and fails unless all are beginning the same round. Optional. Collective.
    pub fn begin(&self) -> Result<()> {
        self.outbox.team.sync_tagged(fingerprint(("round", self.outbox.name, self.outbox.round)))
    }

    /// Its sending half. After a push that seals a batch, call [`Mailbox::advance`].
    #[inline(always)]
    pub fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    /// Takes in what has arrived, and handles every batch.
    fn drain(&mut self, handle: &mut Handle<'_>) -> Result<()> {
        let outbox = &mut self.outbox;
        let arrivals = outbox.extensions().mailboxes.lock().get_mut(&outbox.name).map(std::mem::take);
        for (source, kind, Trailer { words: [first, second, _], .. }, batch) in arrivals.unwrap_or_default() {
            let pe = outbox.team.members.rank(source).expect("only members know the name");
            match kind {
                Kind::Batch if first == outbox.round => outbox.ready.push_back((pe, batch)),
                Kind::Batch => self.next_round.push((pe, batch)),
                Kind::BatchCredit => outbox.credit(pe, first)?,
                Kind::Report => {
                    self.reports += 1;
                    self.counts = [self.counts[0] + first, self.counts[1] + second];
                }
                _ => self.verdict = Some(first == 1),
            }
        }
        while let Some((pe, batch)) = outbox.ready.pop_front() {
            self.handled += 1;
            handle(pe, &batch, outbox);
            outbox.repay(pe)?;
        }
        Ok(())
    }

    fn await_arrival(&self) {
        let has_any = |arrivals: &Arrivals| !arrivals.is_empty();
        self.outbox.team.job.wait_for_mail(|| {
            self.outbox
                .extensions()
                .mailboxes
                .lock()
                .get(&self.outbox.name)
                .is_some_and(has_any)
                .then_some(())
        });
    }

    /// Handles what has come, and goes on until every full batch has left. Local, but it waits for PEs that
    /// have too much unhandled.
    pub fn advance(&mut self, handle: &mut Handle<'_>) -> Result<()> {
        self.outbox.team.job.poll_mail();
        self.drain(handle)?;
        while self.outbox.backlog > 0 {
            self.await_arrival();
            self.drain(handle)?;
        }
        Ok(())
    }

    /// Sends and handles until this PE is idle and `done`.
    fn idle_until(&mut self, handle: &mut Handle<'_>, done: impl Fn(&Self) -> bool) -> Result<()> {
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
    pub fn finish(&mut self, handle: &mut Handle<'_>) -> Result<()> {
        let (rank, size) = (self.outbox.team.rank, self.outbox.team.size());
        let children = size.min(rank * FAN_IN + 1)..size.min((rank + 1) * FAN_IN + 1);
        let mut handled_before: Option<u64> = None;
        loop {
            self.idle_until(handle, |this| this.reports == children.len())?;
            let [sent, handled] = [self.counts[0] + self.outbox.sent, self.counts[1] + self.handled];
            (self.reports, self.counts) = (0, [0; 2]);
            let over = if rank == 0 {
                handled_before.replace(handled) == Some(sent)
            } else {
                self.outbox.post((rank - 1) / FAN_IN, Kind::Report, [sent, handled], &[])?;
                self.idle_until(handle, |this| this.verdict.is_some())?;
                self.verdict.take() == Some(true)
            };
            children
                .clone()
                .try_for_each(|child| self.outbox.post(child, Kind::Verdict, [over.into(), 0], &[]))?;
            if over {
                self.outbox.round += 1;
                self.outbox.ready.extend(self.next_round.drain(..));
                return Ok(());
            }
        }
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.outbox.extensions().mailboxes.lock().remove(&self.outbox.name);
    }
}
