//! Which rail is lost, from the answers to the liveness check's probes, and retiring it for the whole job.
//!
//! A rail is lost only if a peer keeps answering on another while nothing at all comes on this one. So a slow
//! rail is not lost, and nor is one to a peer that is stopped or gone: silence on all rails is the message
//! endpoint's to judge. Time is counted in ticks, so that a suspended job survives.
//!
//! One PE decides, so that two cannot each give up the rail that the other keeps. Every note carries the retired
//! rails, and none comes back.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::control::{self};
use super::state::{RailPath, RailState};
use super::{SharedRails, each};
use crate::TransportError;
use crate::transport::PROBE_INTERVAL as TICK;

/// The PE that retires rails.
pub const COORDINATOR: usize = 0;

/// A retired rail stays open this long, so that it is quiet when it closes.
const GRACE: Duration = Duration::from_millis(100);

impl RailPath {
    fn seems_lost(&self, timeout: Duration) -> bool {
        // Retries back off, so after an outage one rail may resume as much later than another.
        let late = TICK * self.outage;
        // An answer may be behind the chunks that it holds.
        let backlog = Duration::from_nanos(self.speed.time(self.bytes)).min(2 * timeout);
        // A connection that works in one direction is congested in the other, or would soon stall in both.
        let congested = (TICK * self.one_way).min(8 * timeout);
        self.silence >= 2 && TICK * self.silence >= timeout + late + backlog + congested
    }
}

impl RailState {
    /// Repeats unanswered control packets, and tests the rails.
    pub fn tick(&mut self) {
        self.outbox.clear();
        self.remind();
        if self.shared.rails.len() > 1 {
            self.test_rails();
        }
    }

    pub(super) fn test_rails(&mut self) {
        let suspected = (0..self.shared.setup.npes).fold(0, |mask, pe| mask | self.examine(pe));
        if self.shared.setup.pe == COORDINATOR {
            self.arbitrate(suspected);
        } else if suspected != 0 {
            let mut report = self.control(control::PING);
            report.suspected = suspected as u16;
            each(self.shared.usable()).for_each(|rail| self.tell(rail, COORDINATOR, report));
        }
    }

    /// Pings `pe` on each rail, if that is called for. Returns the rails that seem lost.
    fn examine(&mut self, pe: usize) -> u32 {
        let (usable, liveness, timeout) =
            (self.shared.usable(), &self.shared.liveness[pe], self.shared.setup.rail_timeout);
        let heard = liveness.heard.swap(0, Ordering::Relaxed) & usable;
        let wanted = liveness.wanted.swap(false, Ordering::Relaxed);
        // Its answer to the message endpoint may be on a lost rail. If that is never given up, the job has to end.
        if heard != 0 && timeout.is_some() {
            liveness.answered.store(true, Ordering::Relaxed);
        }
        if !wanted && !self.peers.owes_answer(pe) {
            return 0;
        }
        let peer = self.peers.get(pe);
        let silent = peer.unanswered & usable & !heard;
        peer.silence = if silent == usable { peer.silence + 1 } else { 0 };
        let (hears, mut suspected) = (std::mem::take(&mut peer.hears), 0);
        for rail in each(usable) {
            let path = &mut peer.paths[rail];
            if silent >> rail & 1 == 0 {
                (path.silence, path.outage, path.one_way) = (0, 0, 0);
            } else if heard == 0 {
                path.outage = path.outage.max(peer.silence);
            } else {
                path.silence += 1;
                path.one_way += hears >> rail & 1;
                suspected |= u32::from(timeout.is_some_and(|timeout| path.seems_lost(timeout))) << rail;
            }
        }
        peer.unanswered = if wanted || peer.unanswered & usable != 0 { usable } else { 0 };
        let (unanswered, mut ping) = (peer.unanswered, self.control(control::PING));
        ping.hears = heard;
        each(unanswered).for_each(|rail| self.tell(rail, pe, ping));
        suspected
    }

    /// Retires the `suspected` rails, unless no other is left, and tells everyone: at once, and then until each
    /// has answered.
    pub fn arbitrate(&mut self, suspected: u32) {
        if self.retire(suspected) {
            for other in (0..self.shared.setup.npes).filter(|&other| other != COORDINATOR) {
                self.shared.want(other);
                self.tell(self.shared.first(), other, self.control(control::PING));
            }
        }
    }

    /// Stops using the rails in `mask`, and has them closed shortly. False if they are none, or all that are left.
    pub fn retire(&mut self, mask: u32) -> bool {
        let (lost, left) = (self.shared.usable() & mask, self.shared.usable() & !mask);
        if lost == 0 || left == 0 {
            return false;
        }
        self.shared.usable.store(left, Ordering::Relaxed);
        for rail in each(lost) {
            self.retiring.push((rail, Instant::now() + GRACE));
            if self.shared.setup.pe == COORDINATOR {
                (self.shared.setup.warn)(&format!(
                    "rail {} is lost, and the job goes on over {}; check its link on every node",
                    self.shared.names(1 << rail),
                    self.shared.names(left)
                ));
            }
        }
        true
    }

    /// The retired rails whose time has come, each once.
    pub fn due_to_close(&mut self) -> u32 {
        let due = self.retiring.extract_if(.., |(_, when)| Instant::now() >= *when);
        due.fold(0, |mask, (rail, _)| mask | 1 << rail)
    }
}

impl SharedRails {
    fn names(&self, mask: u32) -> String {
        each(mask).map(|rail| &*self.setup.names[rail]).collect::<Vec<_>>().join(",")
    }

    /// Puts a peer's silence down to the rails, if some were lost before or the system says that all are down.
    pub fn explain(&self, silence: TransportError) -> TransportError {
        let TransportError::Silent { pe, seconds } = silence else { return silence };
        let all_down = each(self.usable()).all(|rail| (self.setup.is_down)(&self.setup.names[rail]));
        if self.rails.len() == 1 || self.usable() == self.all() && !all_down {
            return silence;
        }
        TransportError::Broken(format!(
            "the last rail is lost ({}, on which PE {pe} has not answered for {seconds} s); check the links of {} \
             on every node, and that every PE is running, or raise SHMEM_PEER_TIMEOUT",
            self.names(self.usable()),
            self.names(self.all())
        ))
    }
}
