//! Heartbeats, and the retiring of a rail for the whole job.
//!
//! A rail is lost only if a peer keeps answering on another while nothing at all comes on this one. So a slow
//! rail is not lost, and nor is one to a peer that is stopped or gone. Time is counted in ticks, so that a
//! suspended job survives. Every note carries the retired rails, and none comes back.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::state::{Peer, State};
use super::{Setup, each, note};
use crate::{Error, Result};

const TICK: Duration = Duration::from_millis(250);
/// A retired rail stays open this long, so that it is quiet when it closes.
const GRACE: Duration = Duration::from_millis(100);

fn has_lasted(ticks: u32, limit: Option<Duration>) -> bool {
    ticks >= 2 && limit.is_some_and(|limit: Duration| TICK * ticks >= limit)
}

impl State {
    /// If it is time: repeats unanswered notes, and tests the rails. Returns whether it was.
    pub fn tick(&mut self) -> Result<bool> {
        let now: Instant = Instant::now();
        if now - self.ticked < TICK {
            return Ok(false);
        }
        self.ticked = now;
        self.outbox.clear();
        self.remind();
        if self.shared.rails.len() > 1 {
            (0..self.shared.setup.npes).try_for_each(|pe: usize| self.examine(pe))?;
        }
        Ok(true)
    }

    fn examine(&mut self, pe: usize) -> Result<()> {
        let usable: u32 = self.shared.usable();
        let heard: u32 = self.shared.signs[pe].heard.swap(0, Ordering::Relaxed) & usable;
        let wanted: bool = self.shared.signs[pe].wanted.swap(false, Ordering::Relaxed);
        if !wanted && !self.peers.owes_answer(pe) {
            return Ok(());
        }
        let (peer, setup): (&mut Peer, &Setup) = (self.peers.get(pe), &self.shared.setup);
        let silent: u32 = peer.unanswered & usable & !heard;
        let mut lost: u32 = 0;
        for rail in each(usable) {
            let silence: &mut u32 = &mut peer.paths[rail].silence;
            *silence = if silent >> rail & 1 == 0 { 0 } else { *silence + u32::from(heard != 0) };
            lost |= u32::from(has_lasted(*silence, setup.rail_timeout)) << rail;
        }
        peer.silence = if silent == usable { peer.silence + 1 } else { 0 };
        // With no rail to compare, silence may as well be the peer's. This speaks just before the courier would.
        let patience: Option<Duration> = setup
            .peer_timeout
            .map(|timeout: Duration| timeout / 4 * 3)
            .filter(|_: &Duration| usable != self.shared.all());
        let all_down = || each(usable).all(|rail: usize| (setup.is_down)(&setup.names[rail]));
        if has_lasted(peer.silence, patience) || has_lasted(peer.silence, setup.rail_timeout) && all_down() {
            peer.silence = 0;
            return Err(self.none_left(&format!(", on which PE {pe} no longer answers")));
        }
        peer.unanswered = if wanted || peer.unanswered & usable != 0 { usable } else { 0 };
        for rail in each(peer.unanswered & !lost) {
            self.tell(rail, pe, self.note(note::PING));
        }
        if lost != 0 {
            self.retire(lost)?;
            // The finder tells everyone, at once and then until each has answered.
            let Setup { pe: own, npes, .. } = self.shared.setup;
            for other in (0..npes).filter(|&other: &usize| other != own) {
                self.shared.want(other);
                self.tell(self.shared.first(), other, self.note(note::PING));
            }
        }
        Ok(())
    }

    /// Stops using the rails in `mask`, and has them closed shortly.
    pub fn retire(&mut self, mask: u32) -> Result<()> {
        let (lost, left): (u32, u32) = (self.shared.usable() & mask, self.shared.usable() & !mask);
        if left == 0 {
            return Err(self.none_left(""));
        }
        self.shared.usable.store(left, Ordering::Relaxed);
        for rail in each(lost) {
            self.retiring.push((rail, Instant::now() + GRACE));
            if self.shared.setup.pe == 0 {
                (self.shared.setup.warn)(&format!(
                    "rail {} is lost, and the job goes on over {}; check its link on every node",
                    self.names(1 << rail),
                    self.names(left)
                ));
            }
        }
        Ok(())
    }

    /// The retired rails whose time has come, each once.
    pub fn due_to_close(&mut self) -> u32 {
        let due = self.retiring.extract_if(.., |(_, when): &mut (usize, Instant)| Instant::now() >= *when);
        due.fold(0, |mask: u32, (rail, _): (usize, Instant)| mask | 1 << rail)
    }

    fn names(&self, mask: u32) -> String {
        each(mask).map(|rail: usize| &*self.shared.setup.names[rail]).collect::<Vec<&str>>().join(",")
    }

    fn none_left(&self, detail: &str) -> Error {
        Error::Broken(format!(
            "the last rail is lost ({}{detail}); check the links of {} on every node, and that every PE is running",
            self.names(self.shared.usable()),
            self.names(self.shared.all())
        ))
    }
}
