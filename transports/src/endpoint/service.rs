//! The service thread: serves peers while the program computes, and makes the health checks.
//!
//! It never competes with a thread that is polling. Because it answers for a busy PE, silence means
//! that a PE is dead, stopped or unreachable, and never that it is merely slow.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use oneside_process::thread;

use super::channel::Channel;
use super::liveness::LivenessClock;
use super::{BurstEnd, ChannelId, MessageEndpoint, PeerChannel};
use crate::{Result, TransportError, wait};

/// How long a batch is held at first, and a PE goes unpolled.
const TICK: Duration = Duration::from_millis(1);
/// Each look takes the core from a program that attends to the network, and delays whoever waits for that. So the ticks
/// grow with the time for which it has done so, by this share and up to this length. Peers that are kept awake need
/// shorter ones.
const TICK_SHARE: u32 = 16;
const LONGEST_TICK: Duration = Duration::from_millis(4);
const LONGEST_NUDGING_TICK: Duration = Duration::from_millis(2);
/// The longest sleep on a transport that holds no batches, and that can be woken.
const IDLE: Duration = Duration::from_secs(1);

/// After an answer to a lone question it polls for this long, as the next is likely.
const LINGER: Duration = Duration::from_micros(60);

/// How long it leaves the core to a thread that it keeps finding in the middle of a poll.
const POLLER_NAP: Duration = Duration::from_micros(50);

const MOST_NUDGED: usize = 4;
/// A thread that streams keeps its core from the service thread, so it raises events itself.
const BYTES_PER_EVENT: usize = 2 << 20;

/// What the service thread does besides polling.
#[derive(Clone, Copy, Debug)]
pub struct ProgressConfig {
    /// Whether commands are ever batched on this transport.
    pub batches: bool,
    /// Whether it may keep a core from the program for a moment.
    pub lingers: bool,
    /// How long a peer may be silent. `None` for ever.
    pub peer_timeout: Option<Duration>,
}

impl MessageEndpoint {
    /// Starts the service thread, which runs until the process exits.
    pub fn serve(self: &Arc<Self>, name: &str, config: ProgressConfig) -> Result<()> {
        if let Some(timeout) = config.peer_timeout {
            self.set_peer_timeout(timeout);
        }
        let endpoint = Arc::clone(self);
        thread::spawn(name, move || endpoint.service(config)).map(drop).map_err(TransportError::no_thread)
    }

    fn service(&self, config: ProgressConfig) -> ! {
        let (mut flushed, mut clock) = (Instant::now(), LivenessClock::new(Instant::now()));
        // The ring of a node has no peers that could fall silent, nor any that wait for heartbeats.
        let is_network = config.batches || config.peer_timeout.is_some();
        let (mut looked, mut awake_until) = (flushed, flushed);
        // The last time for which it has stood back, with no break of a tick.
        let mut attended = flushed..flushed;
        let (mut was_refused, mut woke) = (false, wait::clock());
        thread::wake_promptly();
        loop {
            let now = Instant::now();
            let longest = if self.passive.is_empty() { LONGEST_TICK } else { LONGEST_NUDGING_TICK };
            if now - attended.end >= TICK {
                attended = now..now;
            }
            let tick = ((attended.end - attended.start) / TICK_SHARE).clamp(TICK, longest);
            if now - flushed >= TICK / 2 {
                flushed = now;
                self.or_fail(self.flush().and_then(|()| self.nudge()));
            }
            if is_network {
                self.or_fail(self.check_liveness(&mut clock, now));
            }
            let patience = self.attendance.patience(wait::clock(), tick);
            if self.attendance.stand_back(now - std::mem::replace(&mut looked, now), patience) {
                (attended.end, woke) = (Instant::now(), wait::clock());
                continue;
            }
            let harvest = self.or_fail(self.harvest());
            // The transport lets nobody sleep until that poll has ended, and this thread may have taken its core.
            if std::mem::replace(&mut was_refused, harvest.was_refused) && harvest.was_refused {
                std::thread::sleep(POLLER_NAP);
                was_refused = false;
                continue;
            }
            if harvest.has_arrivals {
                self.attendance.served(woke);
                self.or_fail(self.end_bursts(BurstEnd::Idle));
                awake_until =
                    if harvest.has_answered && config.lingers { Instant::now() + LINGER } else { now };
            }
            if !harvest.has_happened && now >= awake_until {
                let has_work = config.batches || !self.stalled.is_empty() || !self.deferring.is_empty();
                self.transport.sleep(if has_work { TICK } else { IDLE });
                woke = wait::clock();
            }
        }
    }

    /// Notes that the CPU of the channel's peer is serving this PE's RMA, of which `written` bytes are on their way. That
    /// raises no event there, so a packet goes with at least each `piece` bytes, to show that this PE lives.
    #[inline]
    pub fn keep_awake(&self, id: ChannelId, written: usize, piece: usize) -> Result<()> {
        let PeerChannel { passive, unannounced, .. } = self.channels.open(id);
        if !passive.load(Ordering::Relaxed) && !passive.swap(true, Ordering::Relaxed) {
            self.passive.add(id);
        }
        let sum = unannounced.load(Ordering::Relaxed) + written;
        let is_due = sum >= piece.min(BYTES_PER_EVENT);
        unannounced.store(if is_due { 0 } else { sum }, Ordering::Relaxed);
        if is_due { self.raise_event(id) } else { Ok(()) }
    }

    fn raise_event(&self, id: ChannelId) -> Result<()> {
        self.change(id, &mut self.channels.open(id).channel.lock(), |channel| channel.ack_due = true)
    }

    /// Sends such peers an event, or a thread that waits there would see nothing to stay awake for. Where
    /// they are many, each is served too seldom to repay it.
    fn nudge(&self) -> Result<()> {
        let mut ids = Vec::new();
        self.passive.move_to(&mut ids);
        ids.iter().for_each(|&id| self.channels.open(id).passive.store(false, Ordering::Relaxed));
        ids.iter()
            .filter(|_| ids.len() <= MOST_NUDGED)
            .try_for_each(|&id| self.change(id, &mut self.channels.open(id).channel.lock(), Channel::nudge))
    }
}
