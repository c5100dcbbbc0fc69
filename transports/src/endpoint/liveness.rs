//! The one liveness check: tells a silent peer from a busy one, and keeps time for a transport's own probes.
//!
//! An answer can queue behind any amount of data, so the data itself has to show life. Whatever fills a link does:
//! a packet on arrival, a read at its origin on completion, and a write at its target by the packets that
//! [`MessageEndpoint::keep_awake`] puts between its pieces. The other direction may be idle, so whoever sees such
//! traffic sends a heartbeat at each check.

use std::collections::BTreeMap;
use std::sync::Weak;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::{ChannelId, MessageEndpoint, PeerChannel, payload_of};
use crate::transport::{Activity, PROBE_INTERVAL};
use crate::{Result, TransportError};

/// A time-out is counted in checks rather than read off the clock, so a suspended job survives.
const CHECKS_PER_TIMEOUT: u32 = 10;
/// A PE that has no time-out still owes heartbeats to those that do.
const UNTIMED_INTERVAL: Duration = Duration::from_secs(1);

/// The bytes per second, from one PE to another, at which a piece still takes no longer than the time-out.
const SLOWEST_SOFTWARE: f64 = (32 << 10) as f64;
const SLOWEST_HARDWARE: f64 = (1 << 20) as f64;
/// The part of the time-out that is left for a stream to recover from lost segments.
const RECOVERY: Duration = Duration::from_millis(1500);
const SMALLEST_PIECE: usize = 16 << 10;
const LARGEST_PIECE: usize = 32 << 20;

/// When the transport last probed, and when the peers were last checked.
pub(super) struct LivenessClock {
    probed: Instant,
    checked: Instant,
}

impl LivenessClock {
    pub fn new(now: Instant) -> Self {
        Self { probed: now, checked: now }
    }
}

fn is_due(last: &mut Instant, now: Instant, interval: Duration) -> bool {
    let is_due = now - *last >= interval;
    if is_due {
        *last = now;
    }
    is_due
}

impl MessageEndpoint {
    pub(super) fn set_peer_timeout(&self, timeout: Duration) {
        self.peer_timeout.get_or_init(|| timeout);
        let max_packet = self.max_packet().min(self.largest_piece(true));
        self.max_packet.store(max_packet, Ordering::Relaxed);
        self.max_payload.store(payload_of(max_packet), Ordering::Relaxed);
    }

    /// The most bytes in one read, write or packet, which shows no life until all of them have moved.
    pub fn largest_piece(&self, software: bool) -> usize {
        let rate = if software { SLOWEST_SOFTWARE } else { SLOWEST_HARDWARE };
        let moved = |timeout: &Duration| (timeout.saturating_sub(RECOVERY).as_secs_f64() * rate) as usize;
        let bytes = self.peer_timeout.get().map_or(LARGEST_PIECE, moved);
        bytes.clamp(SMALLEST_PIECE, LARGEST_PIECE).next_power_of_two()
    }

    /// Does whatever of the check is due by `now`.
    pub(super) fn check_liveness(&self, clock: &mut LivenessClock, now: Instant) -> Result<()> {
        if is_due(&mut clock.probed, now, PROBE_INTERVAL) {
            self.transport.probe();
        }
        let timeout = self.peer_timeout.get().copied();
        if is_due(
            &mut clock.checked,
            now,
            timeout.map_or(UNTIMED_INTERVAL, |timeout| timeout / CHECKS_PER_TIMEOUT),
        ) {
            self.poll()?;
            self.check_peers(timeout)?;
        }
        Ok(())
    }

    /// Sends the heartbeats that are due, and asks the peers that something depends on for a sign of life.
    /// Each PE also watches the next, so that a death is noticed when everyone is only waiting.
    fn check_peers(&self, timeout: Option<Duration>) -> Result<()> {
        if self.finalized.load(Ordering::SeqCst) {
            return Ok(());
        }
        if timeout.is_some() {
            let audits: Vec<_> = self.audits.lock().iter().filter_map(Weak::upgrade).collect();
            audits.iter().try_for_each(|context| context.audit())?;
            let next = (self.header.source as usize + 1) % self.channels.npes();
            self.peer(next).watched.store(true, Ordering::Relaxed);
        }
        // An RMA endpoint may have carried RMA to a peer that has never been sent a packet.
        let activities: BTreeMap<_, _> = (0..self.channels.npes())
            .map(|pe| (pe, self.transport.take_activity(pe)))
            .filter(|&(_, activity)| activity != Activity::None)
            .collect();
        for (&pe, _) in activities.iter().filter(|&(_, &activity)| activity == Activity::Served) {
            self.peer(pe);
        }
        let mut debtors = Vec::new();
        for (id, PeerChannel { channel, watched, silence, .. }) in self.channels.known() {
            let activity = activities.get(&id.pe).copied().unwrap_or_default();
            let mut channel = channel.lock();
            let seen = if id == ChannelId::shared(id.pe) { activity } else { Activity::None };
            channel.heartbeat(self.header_of(id), seen, |packet| self.transmit(id, packet))?;
            let (owes_answer, has_unacked) =
                (channel.asked > channel.acked, channel.newest() > channel.acked);
            drop(channel);
            if activity != Activity::None {
                silence.store(0, Ordering::Relaxed);
            } else if owes_answer {
                debtors.push(id.pe);
            }
            if timeout.is_some() && !owes_answer && (watched.swap(false, Ordering::Relaxed) || has_unacked) {
                self.ask(id, None)?;
            }
        }
        timeout.map_or(Ok(()), |timeout| self.judge(debtors, timeout))
    }

    /// Counts one more check against each of the PEs that owe an answer, on any channel.
    fn judge(&self, mut debtors: Vec<usize>, timeout: Duration) -> Result<()> {
        debtors.sort_unstable();
        debtors.dedup();
        let is_silent =
            |&pe: &usize| self.peer(pe).silence.fetch_add(1, Ordering::Relaxed) + 1 >= CHECKS_PER_TIMEOUT;
        debtors.into_iter().find(is_silent).map_or(Ok(()), |pe| {
            Err(self.transport.explain_silence(TransportError::Silent { pe, seconds: timeout.as_secs_f64() }))
        })
    }
}
