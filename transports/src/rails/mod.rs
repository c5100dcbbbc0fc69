//! Several transports as one: stripes reads and writes, sends again what failed, and outlives a lost rail.
//!
//! Every byte lands once. A write whose fate is unknown goes again only after its target has said that it
//! did not land and no longer can. Packets need no such care, as the message endpoint drops repeats. The result
//! keeps no order and has no data words, so contexts wait at fences and send signals as commands.
//!
//! Over a single transport it only retransmits.

mod control;
mod failover;
mod rma;
mod speed;
mod state;
mod stripes;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use self::control::{ChunkId, RailControl, RailPacket};
use self::rma::StripedRma;
use self::state::{RailEvent, RailState};
use crate::transport::{Activity, Arrival, Post, Rail, RmaEndpoint, Transport};
use crate::{Result, TransportError};

/// The most rails of a PE.
pub const MAX_RAILS: usize = 16;

/// Packets from this size on take turns among the rails. Smaller ones keep to the first, which is polled most.
const LARGE_PACKET: usize = 4096;
/// After so many packets with no poll between them, nobody is waiting on any one, and small ones take turns too.
const BURST: u32 = 4;
/// One poll in so many visits the idle rails and reads the clock: a visit can cost a system call.
const SWEEP: u32 = 32;
/// A rail counts as idle after so many polls without traffic.
const WARM_POLLS: u32 = 64;
/// Only the first rail can end a sleep, so it is this short while another has traffic.
const WARM_SLEEP: Duration = Duration::from_micros(100);
/// Bounds the last polls of a retired rail, should a peer not have stopped using it.
const LAST_POLLS: usize = 4096;

/// The rules of one PE's rails, and what they need from the runtime.
pub struct RailSetup {
    /// This PE.
    pub pe: usize,
    /// The number of PEs.
    pub npes: usize,
    /// The message endpoint's secret.
    pub secret: u64,
    /// The name of each rail.
    pub names: Vec<String>,
    /// Transfers of at least this many bytes are cut up.
    pub threshold: usize,
    /// How often a read or write that failed goes again. `None` for datagrams, which fail at once.
    pub retransmits: Option<u32>,
    /// How long a rail may be silent while its peer answers on another. `None` for ever.
    pub rail_timeout: Option<Duration>,
    /// Whether the system reports the named rail as down.
    pub is_down: fn(&str) -> bool,
    /// Tells the user of a lost rail. It is called on PE 0 alone.
    pub warn: fn(&str),
}

/// What is known of a peer since the last tick, a bit for each rail on which it was heard.
#[derive(Default)]
struct PeerLiveness {
    heard: AtomicU32,
    /// There has been traffic with it, so its rails are worth testing.
    wanted: AtomicBool,
    /// It has been heard since the message endpoint last asked.
    answered: AtomicBool,
}

/// All that needs no lock. `send` uses nothing else, as the message endpoint calls it under locks of its own.
struct SharedRails {
    rails: Vec<Arc<dyn Rail>>,
    setup: RailSetup,
    template: RailControl,
    /// The rails that are not retired, a bit each. Never 0.
    usable: AtomicU32,
    /// Those to which reads and writes keep, if any of them is usable.
    preferred: AtomicU32,
    /// For each rail, the polls that it has left before it counts as idle.
    recent_polls: Box<[AtomicU32]>,
    liveness: Box<[PeerLiveness]>,
    /// A rail has reported an error, which may have cost packets.
    doubtful: AtomicBool,
    /// Chunks or notes are under way. Otherwise a packet's poll leaves the state alone.
    working: AtomicBool,
}

/// The rails in `mask`, lowest first.
fn each(mask: u32) -> impl Iterator<Item = usize> + Clone {
    (0..(u32::BITS - mask.leading_zeros()) as usize).filter(move |rail| mask >> rail & 1 != 0)
}

impl SharedRails {
    fn all(&self) -> u32 {
        (1 << self.rails.len()) - 1
    }

    fn usable(&self) -> u32 {
        self.usable.load(Ordering::Relaxed)
    }

    fn is_usable(&self, rail: usize) -> bool {
        self.usable() >> rail & 1 != 0
    }

    fn first(&self) -> usize {
        self.usable().trailing_zeros() as usize
    }

    fn warm(&self, rail: usize) {
        self.recent_polls[rail].store(WARM_POLLS, Ordering::Relaxed);
    }

    fn want(&self, pe: usize) {
        self.liveness[pe].wanted.store(true, Ordering::Relaxed);
    }

    fn hear(&self, pe: usize, rail: usize) {
        let heard = &self.liveness[pe].heard;
        if heard.load(Ordering::Relaxed) >> rail & 1 == 0 {
            heard.fetch_or(1 << rail, Ordering::Relaxed);
        }
    }

    /// An error on one of several rails says too little: its peer may have finished, or retired it. The
    /// heartbeats decide.
    fn tolerate<T>(&self, outcome: Result<T>, instead: T) -> Result<T> {
        if matches!(outcome, Ok(_) | Err(TransportError::Starved(_))) || self.rails.len() == 1 {
            return outcome;
        }
        self.doubtful.store(true, Ordering::Relaxed);
        Ok(instead)
    }
}

/// What only the polling thread uses.
#[derive(Default)]
struct Poller {
    events: Vec<RailEvent>,
    /// The retired rails that are due to be closed.
    closing: u32,
}

/// This PE's end of its rails. Rail `n` of each PE reaches rail `n` of every other.
pub struct Rails {
    shared: Arc<SharedRails>,
    state: Arc<Mutex<RailState>>,
    poller: Mutex<Poller>,
    until_sweep: AtomicU32,
    tick_due: AtomicBool,
    /// The packets sent since the last poll. Threads may miscount.
    unpolled: AtomicU32,
    turn: AtomicUsize,
    max_packet: usize,
}

impl Rails {
    /// Joins 1 to [`MAX_RAILS`] transports that have RMA.
    pub fn new(rails: Vec<Arc<dyn Rail>>, setup: RailSetup) -> Self {
        assert!((1..=MAX_RAILS).contains(&rails.len()) && rails.len() == setup.names.len());
        let max_packet = rails.iter().map(|rail| rail.max_packet()).fold(usize::MAX, usize::min);
        let shared = Arc::new(SharedRails {
            template: RailControl::template(setup.pe, setup.secret),
            usable: AtomicU32::new((1 << rails.len()) - 1),
            preferred: AtomicU32::new(0),
            recent_polls: rails.iter().map(|_| AtomicU32::new(0)).collect(),
            liveness: (0..setup.npes).map(|_| PeerLiveness::default()).collect(),
            doubtful: AtomicBool::new(false),
            working: AtomicBool::new(false),
            rails,
            setup,
        });
        Self {
            state: Arc::new(Mutex::new(RailState::new(Arc::clone(&shared)))),
            shared,
            poller: Mutex::default(),
            until_sweep: AtomicU32::new(0),
            tick_due: AtomicBool::new(false),
            unpolled: AtomicU32::new(0),
            turn: AtomicUsize::new(0),
            max_packet,
        }
    }

    /// What has been carried, sent again and given up, as `name=count` pairs.
    pub fn counts(&self) -> String {
        self.state.lock().counts()
    }

    /// Keeps reads and writes to one rail while that is usable, so that it can be tested alone. `None` ends that.
    pub fn prefer(&self, rail: Option<usize>) {
        self.shared.preferred.store(rail.map_or(0, |rail| 1 << rail), Ordering::Relaxed);
    }

    /// Polls one rail. What is not for the message endpoint goes to `events`.
    fn poll_rail(
        &self,
        rail: usize,
        events: &mut Vec<RailEvent>,
        sink: &mut dyn FnMut(Arrival<'_>),
    ) -> Result<bool> {
        let shared = &self.shared;
        let traffic = |pe| {
            shared.hear(pe, rail);
            shared.want(pe);
        };
        shared.rails[rail].poll(&mut |arrival| match arrival {
            Arrival::Packet(packet) => match shared.template.classify(packet, shared.setup.npes) {
                Some(RailPacket::Note(control)) => events.push(RailEvent::Note { rail, control }),
                Some(RailPacket::Packet(pe)) => {
                    traffic(pe);
                    sink(arrival);
                }
                None => sink(arrival),
            },
            Arrival::Data(word) => {
                let chunk = ChunkId(word as u32);
                if chunk.source() < shared.setup.npes {
                    traffic(chunk.source());
                    events.push(RailEvent::Landed { rail, chunk });
                }
            }
            Arrival::Loss => sink(arrival),
        })
    }
}

impl Transport for Rails {
    fn max_packet(&self) -> usize {
        self.max_packet
    }

    fn send(&self, pe: usize, packet: &[u8]) -> Result<Post> {
        let usable = self.shared.usable();
        let count = usable.count_ones() as usize;
        let unpolled = self.unpolled.load(Ordering::Relaxed);
        self.unpolled.store(BURST.min(unpolled + 1), Ordering::Relaxed);
        let is_lone = packet.len() < LARGE_PACKET && unpolled < BURST;
        let turn = if is_lone { 0 } else { self.turn.fetch_add(1, Ordering::Relaxed) % count };
        self.shared.want(pe);
        for rail in each(usable).cycle().skip(turn).take(count) {
            if self.shared.tolerate(self.shared.rails[rail].send(pe, packet), Post::Accepted)?
                == Post::Accepted
            {
                self.shared.warm(rail);
                return Ok(Post::Accepted);
            }
        }
        Ok(Post::Busy)
    }

    fn poll(&self, sink: &mut dyn FnMut(Arrival<'_>)) -> Result<bool> {
        let Poller { events, closing } = &mut *self.poller.lock();
        self.unpolled.store(0, Ordering::Relaxed);
        let left = self.until_sweep.load(Ordering::Relaxed);
        self.until_sweep.store(left.checked_sub(1).unwrap_or(SWEEP - 1), Ordering::Relaxed);
        let (sweep, first) = (left == 0, self.shared.first());
        let mut happened = false;
        for (rail, recent_polls) in self.shared.recent_polls.iter().enumerate() {
            let warm = recent_polls.load(Ordering::Relaxed);
            if rail == first || sweep || warm > 0 {
                let had_traffic = self.shared.tolerate(self.poll_rail(rail, events, sink), false)?;
                recent_polls
                    .store(if had_traffic { WARM_POLLS } else { warm.saturating_sub(1) }, Ordering::Relaxed);
                happened |= had_traffic;
            }
        }
        let closed = std::mem::take(closing);
        for rail in each(closed) {
            // Whatever has landed must be on record before any peer is told that it has not. A dying rail
            // reports errors, and arrivals may be queued behind them.
            for _ in 0..LAST_POLLS {
                if !self.shared.tolerate(self.poll_rail(rail, events, sink), true)? {
                    break;
                }
            }
            self.shared.rails[rail].sever();
            events.push(RailEvent::Closed { rail });
        }
        let mut lost = closed != 0;
        if happened && self.shared.working.load(Ordering::Relaxed) || !events.is_empty() || sweep || lost {
            let mut state = self.state.lock();
            events.drain(..).for_each(|event| state.take(event));
            if sweep {
                *closing = state.due_to_close();
                if self.tick_due.swap(false, Ordering::Relaxed) {
                    state.tick();
                    // Only at a tick, or a peer that has exited would be sent the same packets without pause.
                    lost |= self.shared.doubtful.swap(false, Ordering::Relaxed);
                }
            }
            happened |= state.advance()?;
        }
        if lost {
            sink(Arrival::Loss);
        }
        Ok(happened || lost)
    }

    fn sleep(&self, timeout: Duration) {
        let first = self.shared.first();
        let is_warm =
            |rail: usize| rail != first && self.shared.recent_polls[rail].load(Ordering::Relaxed) > 0;
        let any_warm = each(self.shared.usable()).any(is_warm);
        self.shared.rails[first].sleep(if any_warm { timeout.min(WARM_SLEEP) } else { timeout });
        self.until_sweep.store(0, Ordering::Relaxed);
    }

    fn wake(&self) {
        self.shared.rails[self.shared.first()].wake();
    }

    fn probe(&self) {
        self.tick_due.store(true, Ordering::Relaxed);
        self.until_sweep.store(0, Ordering::Relaxed);
    }

    fn take_activity(&self, pe: usize) -> Activity {
        let answered = self.shared.liveness[pe].answered.swap(false, Ordering::Relaxed);
        let own = if answered { Activity::Answered } else { Activity::None };
        self.shared.rails.iter().map(|rail| rail.take_activity(pe)).fold(own, Activity::max)
    }

    fn explain_silence(&self, silence: TransportError) -> TransportError {
        self.shared.explain(silence)
    }

    fn open_rma(&self, _private: bool) -> Result<Option<Box<dyn RmaEndpoint>>> {
        // Under the lock, so that no rail is retired meanwhile.
        let _state = self.state.lock();
        let open = |rail| -> Result<Option<Box<dyn RmaEndpoint>>> {
            if !self.shared.is_usable(rail) {
                return Ok(None);
            }
            let lacks =
                || TransportError::Broken(format!("rail {} has no RMA", self.shared.setup.names[rail]));
            // Never private: a query must leave by the endpoint of its chunk, to come behind it, and on
            // hardware no other endpoint's writes carry ids.
            self.shared.rails[rail].open_rma(false)?.ok_or_else(lacks).map(Some)
        };
        let rmas = each(self.shared.all()).map(open).collect::<Result<_>>()?;
        Ok(Some(Box::new(StripedRma::new(rmas, Arc::clone(&self.state)))))
    }
}
