//! The service thread: serves peers while the program computes, and notices those that fall silent.
//!
//! It never competes with a thread that is polling. Because it answers for a busy PE, silence means
//! that a PE is dead, stopped or unreachable, and never that it is merely slow.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use oneside_process::thread;

use super::{Channel, Courier, Peer};
use crate::{Error, Result};

/// The longest that a batch is held, and that a PE goes unpolled, give or take a factor of two.
const TICK: Duration = Duration::from_millis(1);
/// The longest sleep on a link that holds no batches, and that can be woken.
const IDLE: Duration = Duration::from_secs(1);
/// A time-out is counted in checks rather than read off the clock, so a suspended job survives.
const CHECKS_PER_TIMEOUT: u32 = 10;

const MOST_NUDGED: usize = 4;
/// A thread that streams keeps its core from the service thread, so it raises events itself.
const BYTES_PER_EVENT: usize = 2 << 20;

/// What the service thread does besides polling.
#[derive(Clone, Copy, Debug)]
pub struct Duties {
    /// Whether commands are ever batched on this link.
    pub batches: bool,
    /// How long a peer may be silent. `None` for ever.
    pub peer_timeout: Option<Duration>,
}

/// Books that may hold a failure which no call comes to collect, as when a PE waits for the answer to a put
/// that failed.
pub trait Audit: Send + Sync {
    /// The error, if the last audit found one too.
    fn audit(&self) -> Result<()>;
}

impl Courier {
    /// Has `books` audited at each health check, for as long as they exist.
    pub fn add_audit(&self, books: Weak<dyn Audit>) {
        let audits: &mut Vec<Weak<dyn Audit>> = &mut self.audits.lock();
        if audits.len() == audits.capacity() {
            audits.retain(|each: &Weak<dyn Audit>| each.strong_count() > 0);
        }
        audits.push(books);
    }

    /// Starts the service thread, which runs until the process exits.
    pub fn serve(self: &Arc<Self>, name: &str, duties: Duties) -> Result<()> {
        let courier: Arc<Self> = Arc::clone(self);
        thread::spawn(name, move || courier.service(duties)).map(drop).map_err(Error::no_thread)
    }

    fn service(&self, duties: Duties) -> ! {
        let (mut flushed, mut checked): (Instant, Instant) = (Instant::now(), Instant::now());
        loop {
            let now: Instant = Instant::now();
            if now - flushed >= TICK / 2 {
                flushed = now;
                self.or_fail(self.flush().and_then(|()| self.nudge()));
            }
            if let Some(timeout) = duties.peer_timeout
                && now - checked >= timeout / CHECKS_PER_TIMEOUT
            {
                checked = now;
                self.or_fail(self.poll());
                self.or_fail(self.check_health(timeout));
            }
            if self.polled.swap(false, Ordering::Relaxed) {
                self.service_nap.sleep(TICK, || false);
            } else if !self.or_fail(self.poll()) {
                self.link.sleep(if duties.batches || !self.stalled.is_empty() { TICK } else { IDLE });
            }
        }
    }

    /// Notes that the CPU of `pe` is serving this PE's RMA, of which `written` bytes are on their way. That
    /// raises no event there.
    #[inline]
    pub fn keep_awake(&self, pe: usize, written: usize) -> Result<()> {
        let Peer { passive, unannounced, .. } = self.peer(pe);
        if !passive.load(Ordering::Relaxed) && !passive.swap(true, Ordering::Relaxed) {
            self.passive.add(pe);
        }
        let sum: usize = unannounced.load(Ordering::Relaxed) + written;
        unannounced.store(if sum < BYTES_PER_EVENT { sum } else { 0 }, Ordering::Relaxed);
        if sum < BYTES_PER_EVENT { Ok(()) } else { self.raise_event(pe) }
    }

    fn raise_event(&self, pe: usize) -> Result<()> {
        self.change(pe, &mut self.peer(pe).channel.lock(), |channel: &mut Channel| channel.ack_due = true)
    }

    /// Sends such peers an event, or a thread that waits there would see nothing to stay awake for. Where
    /// they are many, each is served too seldom to repay it.
    fn nudge(&self) -> Result<()> {
        let pes: Vec<usize> = self.passive.take();
        pes.iter().for_each(|&pe: &usize| self.peer(pe).passive.store(false, Ordering::Relaxed));
        pes.iter()
            .filter(|_: &&usize| pes.len() <= MOST_NUDGED)
            .try_for_each(|&pe: &usize| self.raise_event(pe))
    }

    /// Asks the peers that something depends on for a sign of life. Each PE also watches the next, so
    /// that a death is noticed when everyone is only waiting.
    fn check_health(&self, timeout: Duration) -> Result<()> {
        if self.resting.load(Ordering::SeqCst) {
            return Ok(());
        }
        let audits: Vec<Arc<dyn Audit>> = self.audits.lock().iter().filter_map(Weak::upgrade).collect();
        audits.iter().try_for_each(|books: &Arc<dyn Audit>| books.audit())?;
        self.peer((self.header.source as usize + 1) % self.peers.len())
            .watched
            .store(true, Ordering::Relaxed);
        self.known_peers().try_for_each(|(pe, peer): (usize, &Peer)| {
            let (owes_answer, has_unacked): (bool, bool) = {
                let channel: parking_lot::MutexGuard<'_, Channel> = peer.channel.lock();
                (channel.asked > channel.acked, channel.newest() > channel.acked)
            };
            if owes_answer && peer.silence.fetch_add(1, Ordering::Relaxed) + 1 >= CHECKS_PER_TIMEOUT {
                return Err(Error::Silent { pe, seconds: timeout.as_secs_f64() });
            }
            if !owes_answer && (peer.watched.swap(false, Ordering::Relaxed) || has_unacked) {
                self.ask(pe, None)?;
            }
            Ok(())
        })
    }
}
