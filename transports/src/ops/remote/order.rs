//! Carries out what [`Outstanding`] decides: posts, asks for acknowledgements, and waits.

use std::sync::Arc;

use parking_lot::Mutex;

use super::TransportOps;
use crate::Result;
use crate::endpoint::{Audit, FlushPolicy, PacketWriter};
use crate::ops::outstanding::{NextStep, Outstanding, PendingWait, RmaKind};
use crate::transport::{CompletionCounter, Post, RmaLimits};

impl Audit for Mutex<Outstanding> {
    fn audit(&self) -> Result<()> {
        self.lock().audit()
    }
}

impl TransportOps {
    /// Queues commands, once no fenced write can be overtaken. `write` gets the counter for replies.
    #[inline(always)]
    pub(super) fn issue(
        &self,
        pe: usize,
        flush_policy: FlushPolicy,
        mut write: impl FnMut(&mut PacketWriter<'_>, &Arc<CompletionCounter>),
    ) -> Result<()> {
        loop {
            let mut outstanding = self.outstanding.lock();
            let peer = outstanding.peer(pe);
            if let Some(wait) = peer.before_command() {
                drop(outstanding);
                self.wait_for(&mut [wait])?;
            } else if let Some(packet) = self
                .endpoint
                .try_issue(pe, flush_policy, |writer| write(writer, peer.counter(RmaKind::Read)))?
            {
                peer.command_issued(packet);
                return Ok(());
            } else {
                drop(outstanding);
                self.endpoint.await_room(pe);
            }
        }
    }

    /// Posts an RMA operation, once nothing fenced can be overtaken. `post` gets the counter, which is `own` if
    /// given, and whether to ask the provider for a fence.
    pub(super) fn post(
        &self,
        pe: usize,
        kind: RmaKind,
        limits: &RmaLimits,
        own: Option<&Arc<CompletionCounter>>,
        mut post: impl FnMut(&Arc<CompletionCounter>, bool) -> Result<Post>,
    ) -> Result<()> {
        if limits.software {
            let written = if let RmaKind::Write { bytes, .. } = kind { bytes } else { 0 };
            self.endpoint.keep_awake(pe, written, limits.max_transfer)?;
        }
        loop {
            let mut outcome = Ok(None);
            // The lock is held from decision to post, so that a concurrent quiet sees all of the operation or none.
            self.endpoint.wait_on(pe, || {
                let mut outstanding = self.outstanding.lock();
                let peer = outstanding.peer(pe);
                outcome = match peer.before_rma(kind, limits, own, self.endpoint.acked(pe)) {
                    NextStep::WaitFor(wait) => Ok(Some(wait)),
                    NextStep::Retry => return false,
                    NextStep::Post { fence } => match post(own.unwrap_or(peer.counter(kind)), fence) {
                        Ok(Post::Busy) => return false,
                        posted => {
                            peer.rma_issued(kind, limits, own.is_some());
                            posted.map(|_| None)
                        }
                    },
                };
                true
            });
            match outcome? {
                Some(wait) => self.wait_for(&mut [wait])?,
                None => return Ok(()),
            }
        }
    }

    /// Waits on all the peers at once.
    fn wait_for(&self, waits: &mut [PendingWait]) -> Result<()> {
        let is_acked = |wait: &PendingWait| self.endpoint.acked(wait.pe) >= wait.packet;
        for wait in waits.iter().filter(|wait| !is_acked(wait)) {
            self.endpoint.ask(wait.pe, Some(wait.packet))?;
        }
        // A failure waits its turn: the other operations still hold the caller's memory.
        let mut outcome = Ok(());
        for wait in waits.iter_mut() {
            for counter in &wait.counters {
                self.endpoint.wait_on(wait.pe, || counter.is_settled());
                if let Some(error) = counter.unreported() {
                    self.outstanding.lock().failures.note(error);
                }
                outcome = outcome.and(counter.outcome());
            }
            if wait.signals.is_some() {
                wait.packet = self.endpoint.ask(wait.pe, None)?;
            }
        }
        for wait in waits.iter() {
            self.endpoint.wait_on(wait.pe, || is_acked(wait));
            if let Some(signals) = wait.signals {
                self.outstanding.lock().signals_applied(wait.pe, signals);
            }
        }
        outcome
    }

    /// Runs `start`, with a counter of its own if `wait`, and then waits for that.
    #[inline(always)]
    pub(super) fn run(
        &self,
        pe: usize,
        wait: bool,
        start: impl FnOnce(Option<&Arc<CompletionCounter>>) -> Result<()>,
    ) -> Result<()> {
        if !wait {
            return start(None);
        }
        let own = Arc::default();
        // Even after a failure the caller's memory is lent until what did start is over.
        let started = start(Some(&own));
        self.endpoint.wait_on(pe, || own.is_settled());
        started.and(own.outcome())
    }

    /// Waits for all earlier operations on `only`, or on every PE.
    pub(super) fn complete(&self, only: Option<usize>) -> Result<()> {
        let mut waits = self.outstanding.lock().begin_quiet(only);
        if waits.is_empty() {
            return Ok(());
        }
        self.wait_for(&mut waits)?;
        self.outstanding.lock().end_quiet(only, &waits);
        self.endpoint.flush()
    }
}
