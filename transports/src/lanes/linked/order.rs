//! Fence and quiet, across commands and RMA.
//!
//! Nothing starts while it could overtake what was fenced before it, and nothing follows a fenced write that
//! is known to have failed: the call that would have followed gets the error.

use std::sync::Arc;

use super::LinkedLane;
use crate::Result;
use crate::courier::{Urgency, Writer};
use crate::lanes::ledger::Books;
use crate::link::{PortLimits, Post, Tally};

/// Only so many large writes go at a time, so that a sign of life is never queued behind minutes of data.
const LARGE_PIECE: usize = 1 << 20;
const LARGE_IN_FLIGHT: usize = 16;
/// Where the CPU copies through a stream, two such pieces in flight keep both ends busy and the data in cache.
pub(super) const STREAM_PIECE: usize = 512 << 10;
const STREAM_IN_FLIGHT: usize = 2;

pub(super) fn is_stream(limits: &PortLimits) -> bool {
    limits.software && limits.ordered_writes >= STREAM_PIECE
}

/// What a port operation is, as far as order goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Write { bytes: usize, signals: bool },
    Atomic,
    Read,
}

/// What must complete on one peer before a wait is over.
struct Debt {
    pe: usize,
    command: u64,
    tallies: Vec<Arc<Tally>>,
    /// The signals that must have been applied, if that is not yet known.
    signals: Option<u64>,
}

impl LinkedLane {
    /// Queues commands, once no fenced write can be overtaken. `write` gets the tally for replies.
    #[inline(always)]
    pub(super) fn issue(
        &self,
        pe: usize,
        urgency: Urgency,
        mut write: impl FnMut(&mut Writer<'_>, &Arc<Tally>),
    ) -> Result<()> {
        loop {
            let mut books = self.books.lock();
            let ledger = books.enter(pe);
            if !ledger.writes.closed_are_settled() {
                let debt = Debt { pe, command: 0, tallies: ledger.writes.closed().collect(), signals: None };
                drop(books);
                self.pay(&mut [debt])?;
            } else if let Some(packet) =
                self.courier.try_issue(pe, urgency, |writer| write(writer, &ledger.reads.current))?
            {
                ledger.last_command = packet;
                return Ok(());
            } else {
                drop(books);
                self.courier.await_credit(pe);
            }
        }
    }

    /// Posts on the port, once nothing fenced can be overtaken. `post` gets the tally, which is `own` if
    /// given, and whether to ask the provider for a fence.
    pub(super) fn post(
        &self,
        pe: usize,
        verb: Verb,
        limits: &PortLimits,
        own: Option<&Arc<Tally>>,
        mut post: impl FnMut(&Arc<Tally>, bool) -> Result<Post>,
    ) -> Result<()> {
        if limits.software {
            let written = if let Verb::Write { bytes, .. } = verb { bytes } else { 0 };
            self.courier.keep_awake(pe, written, limits.max_transfer)?;
        }
        let mut outcome = Ok(None);
        loop {
            // A busy port is tried again between polls. The books stay locked from check to post, so
            // that a concurrent quiet sees the operation either whole or not at all.
            self.courier.wait_on(pe, || {
                let mut books = self.books.lock();
                let ledger = books.enter(pe);
                let clear = ledger.writes.closed_are_settled();
                ledger.unordered &= !(clear && ledger.writes.current.is_settled());
                let is_write = matches!(verb, Verb::Write { .. });
                let in_order = matches!(verb, Verb::Write { bytes, .. } if bytes <= limits.ordered_writes);
                let overtakes = !(clear || in_order && !ledger.unordered);
                let signals = Some(ledger.fenced_signals).filter(|&fenced| fenced > ledger.applied_signals);
                if signals.is_some()
                    || !clear && ledger.writes.closed_have_failed()
                    || !self.courier.is_acked(pe, ledger.fenced_command)
                    || overtakes && !(is_write && limits.fence)
                {
                    let tallies: Vec<Arc<Tally>> = ledger.writes.closed().collect();
                    outcome = Ok(Some(Debt { pe, command: ledger.fenced_command, tallies, signals }));
                    return true;
                }
                let shared = if verb == Verb::Read { &ledger.reads.current } else { &ledger.writes.current };
                let tally = own.unwrap_or(shared);
                let window = match verb {
                    Verb::Write { bytes: STREAM_PIECE, .. } if is_stream(limits) => STREAM_IN_FLIGHT,
                    Verb::Write { bytes: LARGE_PIECE.., .. } => LARGE_IN_FLIGHT,
                    _ => usize::MAX,
                };
                if tally.pending() >= window {
                    return false;
                }
                match post(tally, overtakes) {
                    Ok(Post::Busy) => return false,
                    accepted => outcome = accepted.map(|_| None),
                }
                ledger.unordered |= verb != Verb::Read && !in_order;
                ledger.signals +=
                    u64::from(own.is_none() && matches!(verb, Verb::Write { signals: true, .. }));
                true
            });
            match std::mem::replace(&mut outcome, Ok(None))? {
                Some(debt) => self.pay(&mut [debt])?,
                None => return Ok(()),
            }
        }
    }

    /// Waits for all of `debts`, on all their peers at once.
    fn pay(&self, debts: &mut [Debt]) -> Result<()> {
        for debt in debts.iter().filter(|debt| !self.courier.is_acked(debt.pe, debt.command)) {
            self.courier.ask(debt.pe, Some(debt.command))?;
        }
        // A failure waits its turn: the other operations still hold the caller's memory.
        let mut outcome = Ok(());
        for debt in debts.iter_mut() {
            for tally in &debt.tallies {
                self.courier.wait_on(debt.pe, || tally.is_settled());
                if let Some(error) = tally.unreported() {
                    self.books.lock().failures.note(error);
                }
                outcome = outcome.and(tally.outcome());
            }
            if debt.signals.is_some() {
                debt.command = self.courier.ask(debt.pe, None)?;
            }
        }
        for debt in debts.iter() {
            self.courier.wait_on(debt.pe, || self.courier.is_acked(debt.pe, debt.command));
            if let Some(signals) = debt.signals
                && let Some(ledger) = self.books.lock().ledgers.get_mut(&debt.pe)
            {
                ledger.applied_signals = ledger.applied_signals.max(signals);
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
        start: impl FnOnce(Option<&Arc<Tally>>) -> Result<()>,
    ) -> Result<()> {
        if !wait {
            return start(None);
        }
        let own = Arc::default();
        // Even after a failure the caller's memory is lent until what did start is over.
        let started = start(Some(&own));
        self.courier.wait_on(pe, || own.is_settled());
        started.and(own.outcome())
    }

    /// Waits for all earlier operations on `only`, or on every PE.
    pub(super) fn complete(&self, only: Option<usize>) -> Result<()> {
        let mut operations: Vec<u64> = Vec::new();
        let mut debts: Vec<Debt> = Vec::new();
        {
            let Books { ledgers, listed, .. } = &mut *self.books.lock();
            for &pe in only.as_ref().map_or(&listed[..], std::slice::from_ref) {
                let Some(ledger) = ledgers.get_mut(&pe) else { continue };
                ledger.writes.close();
                ledger.reads.close();
                let tallies: Vec<Arc<Tally>> = ledger.writes.closed().chain(ledger.reads.closed()).collect();
                let signals = Some(ledger.signals).filter(|&all| all > ledger.applied_signals);
                debts.push(Debt { pe, command: ledger.last_command, tallies, signals });
                operations.push(ledger.operations);
            }
        }
        if debts.is_empty() {
            return Ok(());
        }
        self.pay(&mut debts)?;
        let Books { ledgers, listed, .. } = &mut *self.books.lock();
        for (debt, operations) in debts.iter().zip(operations) {
            let ledger = ledgers.get_mut(&debt.pe).expect("ledgers are never removed");
            ledger.writes.closed_are_settled();
            ledger.reads.closed_are_settled();
            ledger.listed &= only.is_some() || ledger.operations != operations;
        }
        if only.is_none() {
            listed.retain(|pe| ledgers[pe].listed);
        }
        self.courier.flush()
    }
}
