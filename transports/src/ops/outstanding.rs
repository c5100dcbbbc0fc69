//! What one context has outstanding on one peer, and what of that came before a fence.
//!
//! A fence costs nothing when it is called. The next operation on each peer pays, and only if its path
//! could overtake: commands keep their order, and writes do on some providers.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;

use crate::endpoint::Audit;
use crate::transport::CompletionCounter;
use crate::{Error, Failures, Result};

/// Whether a tally can be forgotten: it is over, and any failure has been reported.
#[inline]
fn is_spent(completions: &CompletionCounter) -> bool {
    completions.is_settled() && completions.unreported().is_none()
}

/// Operations in generations, so that a wait covers those before it and not those of other threads after.
#[derive(Debug, Default)]
pub(super) struct Generations {
    pub current: Arc<CompletionCounter>,
    closed: VecDeque<Arc<CompletionCounter>>,
}

impl Generations {
    /// Starts a new generation, unless this one is complete.
    pub fn close(&mut self) {
        if !is_spent(&self.current) {
            self.closed.push_back(std::mem::take(&mut self.current));
        }
    }

    /// Whether every closed generation is complete. One that failed is not, until that has been reported.
    #[inline]
    pub fn closed_are_settled(&mut self) -> bool {
        while self.closed.front().is_some_and(|completions| is_spent(completions)) {
            self.closed.pop_front();
        }
        self.closed.is_empty()
    }

    pub fn closed_have_failed(&self) -> bool {
        self.closed.iter().any(|completions| completions.unreported().is_some())
    }

    fn unreported(&self) -> Option<&Error> {
        self.closed.iter().chain([&self.current]).find_map(|completions| completions.unreported())
    }

    /// The closed generations that are still to be waited for.
    pub fn closed(&self) -> impl Iterator<Item = Arc<CompletionCounter>> {
        self.closed.iter().filter(|completions| !is_spent(completions)).cloned()
    }
}

#[derive(Debug, Default)]
pub(super) struct PeerOutstanding {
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

impl PeerOutstanding {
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

/// The ledgers of one context.
#[derive(Default)]
pub(super) struct Outstanding {
    pub fences: u64,
    pub peers: HashMap<usize, PeerOutstanding, FxBuildHasher>,
    /// The peers on which something may be outstanding.
    pub listed: Vec<usize>,
    pub failures: Failures,
    /// The last audit found a failure.
    overdue: bool,
}

impl Outstanding {
    /// The ledger of `pe`, for one more operation.
    #[inline(always)]
    pub fn enter(&mut self, pe: usize) -> &mut PeerOutstanding {
        let peer = self.peers.entry(pe).or_default();
        peer.catch_up(self.fences);
        peer.operations += 1;
        if !std::mem::replace(&mut peer.listed, true) {
            self.listed.push(pe);
        }
        peer
    }
}

impl Audit for Mutex<Outstanding> {
    fn audit(&self) -> Result<()> {
        let Outstanding { peers, listed, overdue, .. } = &mut *self.lock();
        let failure =
            listed.iter().find_map(|pe| peers[pe].writes.unreported().or(peers[pe].reads.unreported()));
        let again = std::mem::replace(overdue, failure.is_some());
        failure.filter(|_| again).cloned().map_or(Ok(()), Err)
    }
}
