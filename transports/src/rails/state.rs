//! All that the rails' lock covers, and the notes that change it.
//!
//! The message endpoint's sink never runs under this lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::SharedRails;
use super::control::{self, ChunkId, RailControl, SLOTS};
use super::failover::COORDINATOR;
use super::speed::Speed;
use super::stripes::{ChunkInFlight, Work};
use crate::Result;
use crate::transport::Post;

/// What a poll found.
pub enum RailEvent {
    Note {
        rail: usize,
        control: RailControl,
    },
    /// A peer's chunk has landed here.
    Landed {
        rail: usize,
        chunk: ChunkId,
    },
    /// A retired rail has been severed.
    Closed {
        rail: usize,
    },
}

/// One rail between this PE and one peer.
#[derive(Clone)]
pub struct RailPath {
    /// The slots that are in use, a bit each, and the bytes in them.
    pub taken: u32,
    pub bytes: usize,
    pub speed: Speed,
    /// For each slot, the generation that last landed there, and that last landed here.
    pub sent: [u8; SLOTS],
    landed: [u8; SLOTS],
    /// The ticks for which the peer has been heard on other rails only.
    pub silence: u32,
    /// The longest run of ticks, since it was last heard here, for which it was heard on none.
    pub outage: u32,
    /// The ticks of its silence in which it said that it hears this PE here.
    pub one_way: u32,
}

pub struct RailPeer {
    pub paths: Vec<RailPath>,
    pub queue: VecDeque<Work>,
    /// The rails that owe a pong, a bit each.
    pub unanswered: u32,
    /// Those on which it has said, since the last tick, that it hears this PE.
    pub hears: u32,
    /// The ticks for which it has been heard on no rail.
    pub silence: u32,
}

pub struct RailPeers {
    known: FxHashMap<usize, RailPeer>,
    rails: usize,
}

impl RailPeers {
    pub fn get(&mut self, pe: usize) -> &mut RailPeer {
        let fresh = RailPath {
            taken: 0,
            bytes: 0,
            speed: Speed::UNKNOWN,
            sent: [0; SLOTS],
            landed: [0; SLOTS],
            silence: 0,
            outage: 0,
            one_way: 0,
        };
        self.known.entry(pe).or_insert_with(|| RailPeer {
            paths: vec![fresh; self.rails],
            queue: VecDeque::new(),
            unanswered: 0,
            hears: 0,
            silence: 0,
        })
    }

    pub fn owes_answer(&self, pe: usize) -> bool {
        self.known.get(&pe).is_some_and(|peer| peer.unanswered != 0)
    }
}

#[derive(Default)]
pub struct RailCounts {
    /// Bytes read and written, by rail.
    pub carried: Vec<u64>,
    /// Chunks that went again.
    pub retransmitted: u64,
    /// Chunks that had landed, although their completion never came.
    pub recovered: u64,
    /// Chunks that failed for good.
    pub abandoned: u64,
}

pub struct RailState {
    pub(super) shared: Arc<SharedRails>,
    pub peers: RailPeers,
    /// The peers whose queues are not empty.
    pub waiting: Vec<usize>,
    pub flights: Vec<ChunkInFlight>,
    pub tickets: u32,
    /// Notes that no rail has taken yet, with the rail and the PE.
    pub outbox: Vec<(usize, usize, RailControl)>,
    /// Retired rails that are still open, and when each is to close.
    pub retiring: Vec<(usize, Instant)>,
    closed: u32,

    pub counts: RailCounts,
}

impl RailState {
    pub(super) fn new(shared: Arc<SharedRails>) -> Self {
        Self {
            peers: RailPeers { known: FxHashMap::default(), rails: shared.rails.len() },
            waiting: Vec::new(),
            flights: Vec::new(),
            tickets: 0,
            outbox: Vec::new(),
            retiring: Vec::new(),
            closed: 0,

            counts: RailCounts { carried: vec![0; shared.rails.len()], ..RailCounts::default() },
            shared,
        }
    }

    pub fn counts(&self) -> String {
        let RailCounts { carried, retransmitted, recovered, abandoned } = &self.counts;
        let carried: Vec<String> =
            carried.iter().enumerate().map(|(rail, bytes)| format!("rail{rail}_bytes={bytes}")).collect();
        format!(
            "{} rails_lost={} retransmitted={retransmitted} recovered={recovered} abandoned={abandoned}",
            carried.join(" "),
            (self.shared.all() & !self.shared.usable()).count_ones()
        )
    }

    /// Queues `control` for `pe`, on `rail` unless that is retired.
    pub fn tell(&mut self, rail: usize, pe: usize, control: RailControl) {
        self.outbox.push((if self.shared.is_usable(rail) { rail } else { self.shared.first() }, pe, control));
    }

    /// A note from this PE.
    pub fn control(&self, kind: u8) -> RailControl {
        let mut control = self.shared.template;
        control.kind = kind;
        control
    }

    pub fn take(&mut self, event: RailEvent) {
        match event {
            RailEvent::Note { rail, control } => self.read(rail, control),
            RailEvent::Landed { rail, chunk } => {
                self.peers.get(chunk.source()).paths[rail].landed[chunk.slot()] = chunk.generation();
            }
            RailEvent::Closed { rail } => {
                self.closed |= 1 << rail;
                self.salvage(rail);
            }
        }
    }

    fn read(&mut self, rail: usize, control: RailControl) {
        let pe = control.source as usize;
        self.shared.hear(pe, rail);
        self.retire(control.retired.into());
        if self.shared.setup.pe == COORDINATOR {
            // A note can be late. If it came by the very rail that it doubts, that one may be the last that works.
            self.arbitrate(u32::from(control.suspected) & !(1 << rail));
        }
        match control.kind {
            control::PING if self.shared.is_usable(rail) => {
                self.peers.get(pe).hears |= control.hears;
                self.tell(rail, pe, self.control(control::PONG));
            }
            control::PONG => self.peers.get(pe).unanswered &= !(1 << rail),
            control::QUERY => {
                let about: usize = control.rail.into();
                // The answer is final if the query came behind the chunk, or the chunk's rail is closed.
                if about < self.shared.rails.len()
                    && (about == rail && self.shared.is_usable(rail) || self.closed >> about & 1 != 0)
                {
                    let landed = self.peers.get(pe).paths[about].landed[control.chunk.slot()]
                        == control.chunk.generation();
                    let mut answer = self.control(if landed { control::LANDED } else { control::MISSED });
                    answer.ticket = control.ticket;
                    self.tell(rail, pe, answer);
                }
            }
            control::LANDED | control::MISSED => {
                self.resolve(control.ticket, control.kind == control::LANDED)
            }
            _ => {}
        }
    }

    /// Collects completions, and posts what there is room for. Returns whether any chunk came to an end.
    pub fn advance(&mut self) -> Result<bool> {
        let ended = self.reap();
        self.pump();
        let (shared, mut outcome) = (&self.shared, Ok(()));
        self.outbox.retain_mut(|(rail, pe, control)| {
            control.retired = (shared.all() & !shared.usable()) as u16;
            let sent = shared.rails[*rail].send(*pe, bytemuck::bytes_of(control));
            match shared.tolerate(sent, Post::Accepted) {
                Ok(post) => post == Post::Busy,
                Err(error) => {
                    outcome = Err(error);
                    false
                }
            }
        });
        let is_idle = self.flights.is_empty() && self.waiting.is_empty() && self.outbox.is_empty();
        self.shared.working.store(!is_idle, Ordering::Relaxed);
        outcome.map(|()| ended)
    }
}
