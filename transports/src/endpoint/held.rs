//! What contexts hold back, and the lists by which any thread finds it.

use std::sync::{Arc, Weak};

use super::{ChannelId, MessageEndpoint};
use crate::Result;

/// Why a context's bursts are to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BurstEnd {
    /// A thread waits, or time is up: every batch leaves.
    All,
    /// Something has arrived, to which the program may be about to react. A burst that holds a batch goes on, or two
    /// streams would cut each other's packets ever shorter.
    Idle,
}

/// A context, as the endpoint sees it.
pub trait Holder: Send + Sync {
    /// Ends its bursts. Returns whether any is left.
    fn end_bursts(&self, which: BurstEnd) -> Result<bool>;

    /// Goes on with the operations whose calls have returned before they could start or be counted. Returns whether
    /// any is left.
    fn resume(&self) -> Result<bool>;

    /// A failure that no call has come to collect, if the last audit found one too. A PE may be waiting for the
    /// answer to a put that failed.
    fn audit(&self) -> Result<()>;
}

impl MessageEndpoint {
    /// Has `context` audited at each liveness check, for as long as it exists.
    pub fn add_audit(&self, context: Weak<dyn Holder>) {
        let mut audits = self.audits.lock();
        if audits.len() == audits.capacity() {
            audits.retain(|each| each.strong_count() > 0);
        }
        audits.push(context);
    }

    /// Has the bursts of `context` ended by the next flush.
    pub fn add_bursting(&self, context: Arc<dyn Holder>) {
        self.bursting.add(context);
    }

    /// Has `context` resumed after each poll, until it has nothing left.
    pub fn add_deferring(&self, context: Arc<dyn Holder>) {
        self.deferring.add(context);
        self.attendance.summon();
        self.transport.wake();
    }

    /// Sends every open batch.
    #[inline]
    pub fn flush(&self) -> Result<()> {
        self.flush_contexts()?;
        self.bursts_of_messages.retain(|&pe| {
            self.change(ChannelId::shared(pe), &mut self.peer(pe).channel.lock(), |channel| {
                channel.in_burst = false;
                channel.seal();
            })
            .map(|()| false)
        })
    }

    #[inline]
    pub(super) fn flush_contexts(&self) -> Result<()> {
        self.end_bursts(BurstEnd::All)
    }

    #[inline]
    pub(super) fn end_bursts(&self, which: BurstEnd) -> Result<()> {
        self.bursting.retain(|context| context.end_bursts(which))
    }

    #[inline(never)]
    pub(super) fn resume_deferred(&self) -> Result<()> {
        self.deferring.retain(|context| context.resume())
    }
}
