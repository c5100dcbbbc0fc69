//! What one context has outstanding on one peer, and what of that came before a fence.
//!
//! A fence costs nothing when it is called. The next operation on each peer pays, and only if its path
//! could overtake: commands keep their order, and writes do on some providers.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::link::Tally;

/// Operations in generations, so that a wait covers those before it and not those of other threads after.
#[derive(Debug, Default)]
pub(super) struct Generations {
    pub current: Arc<Tally>,
    closed: VecDeque<Arc<Tally>>,
}

impl Generations {
    /// Starts a new generation, unless this one is complete.
    pub fn close(&mut self) {
        if !self.current.is_settled() {
            self.closed.push_back(std::mem::take(&mut self.current));
        }
    }

    /// Whether every closed generation is complete.
    #[inline]
    pub fn closed_are_settled(&mut self) -> bool {
        while self.closed.front().is_some_and(|tally: &Arc<Tally>| tally.is_settled()) {
            self.closed.pop_front();
        }
        self.closed.is_empty()
    }

    pub fn closed(&self) -> impl Iterator<Item = Arc<Tally>> {
        self.closed.iter().cloned()
    }
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// The number of fences that the context had made at its last operation on this peer.
    fences: u64,
    /// The packets that hold its last command, and its last before a fence.
    pub last_command: u64,
    pub fenced_command: u64,
    /// Writes and atomics on the port. Closed generations count as fenced.
    pub writes: Generations,
    /// Reads on the port, and commands that await a reply.
    pub reads: Generations,
    /// Some incomplete operation in `writes` is not one that the provider keeps in order.
    pub unordered: bool,
    /// Signals that rode on writes: how many in all, how many before a fence, and how many are known to
    /// have been applied. A complete write does not show that; a command that follows it does.
    pub signals: u64,
    pub fenced_signals: u64,
    pub applied_signals: u64,
    /// Whether it is in the context's list of peers to quiet.
    pub listed: bool,
    /// Counts operations, so that a quiet can tell whether any came while it waited.
    pub operations: u64,
}

impl Ledger {
    /// Takes note of the context's fences, before an operation.
    #[inline]
    pub fn catch_up(&mut self, fences: u64) {
        if self.fences != fences {
            self.fences = fences;
            self.fenced_command = self.last_command;
            self.fenced_signals = self.signals;
            self.writes.close();
        }
    }
}
