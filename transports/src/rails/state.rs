//! All that the rails' lock covers, and the notes that change it.
//!
//! The courier's sink never runs under this lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::Shared;
use super::health::ARBITER;
use super::note::{self, ChunkId, Note, SLOTS};
use super::speed::Speed;
use super::stripes::{Flight, Work};
use crate::Result;
use crate::link::Post;

/// What a poll found.
pub enum Event {
    Note {
        rail: usize,
        note: Note,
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
pub struct Path {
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

pub struct Peer {
    pub paths: Vec<Path>,
    pub queue: VecDeque<Work>,
    /// The rails that owe a pong, a bit each.
    pub unanswered: u32,
    /// Those on which it has said, since the last tick, that it hears this PE.
    pub hears: u32,
    /// The ticks for which it has been heard on no rail.
    pub silence: u32,
}

pub struct Peers {
    known: FxHashMap<usize, Peer>,
    rails: usize,
}

impl Peers {
    pub fn get(&mut self, pe: usize) -> &mut Peer {
        let fresh = Path {
            taken: 0,
            bytes: 0,
            speed: Speed::UNKNOWN,
            sent: [0; SLOTS],
            landed: [0; SLOTS],
            silence: 0,
            outage: 0,
            one_way: 0,
        };
        self.known.entry(pe).or_insert_with(|| Peer {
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
pub struct Counts {
    /// Bytes read and written, by rail.
    pub carried: Vec<u64>,
    /// Chunks that went again.
    pub retransmitted: u64,
    /// Chunks that had landed, although their completion never came.
    pub recovered: u64,
    /// Chunks that failed for good.
    pub abandoned: u64,
}

pub struct State {
    pub(super) shared: Arc<Shared>,
    pub peers: Peers,
    /// The peers whose queues are not empty.
    pub waiting: Vec<usize>,
    pub flights: Vec<Flight>,
    pub tickets: u32,
    /// Notes that no rail has taken yet, with the rail and the PE.
    pub outbox: Vec<(usize, usize, Note)>,
    /// Retired rails that are still open, and when each is to close.
    pub retiring: Vec<(usize, Instant)>,
    closed: u32,
    pub ticked: Instant,
    pub counts: Counts,
}

impl State {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            peers: Peers { known: FxHashMap::default(), rails: shared.rails.len() },
            waiting: Vec::new(),
            flights: Vec::new(),
            tickets: 0,
            outbox: Vec::new(),
            retiring: Vec::new(),
            closed: 0,
            ticked: Instant::now(),
            counts: Counts { carried: vec![0; shared.rails.len()], ..Counts::default() },
            shared,
        }
    }

    pub fn counts(&self) -> String {
        let Counts { carried, retransmitted, recovered, abandoned } = &self.counts;
        let carried: Vec<String> =
            carried.iter().enumerate().map(|(rail, bytes)| format!("rail{rail}_bytes={bytes}")).collect();
        format!(
            "{} rails_lost={} retransmitted={retransmitted} recovered={recovered} abandoned={abandoned}",
            carried.join(" "),
            (self.shared.all() & !self.shared.usable()).count_ones()
        )
    }

    /// Queues `note` for `pe`, on `rail` unless that is retired.
    pub fn tell(&mut self, rail: usize, pe: usize, note: Note) {
        self.outbox.push((if self.shared.is_usable(rail) { rail } else { self.shared.first() }, pe, note));
    }

    /// A note from this PE.
    pub fn note(&self, kind: u8) -> Note {
        let mut note = self.shared.template;
        note.kind = kind;
        note
    }

    pub fn take(&mut self, event: Event) {
        match event {
            Event::Note { rail, note } => self.read(rail, note),
            Event::Landed { rail, chunk } => {
                self.peers.get(chunk.source()).paths[rail].landed[chunk.slot()] = chunk.generation();
            }
            Event::Closed { rail } => {
                self.closed |= 1 << rail;
                self.salvage(rail);
            }
        }
    }

    fn read(&mut self, rail: usize, note: Note) {
        let pe = note.source as usize;
        self.shared.hear(pe, rail);
        self.retire(note.retired.into());
        if self.shared.setup.pe == ARBITER {
            // A note can be late. If it came by the very rail that it doubts, that one may be the last that works.
            self.arbitrate(u32::from(note.suspected) & !(1 << rail));
        }
        match note.kind {
            note::PING if self.shared.is_usable(rail) => {
                self.peers.get(pe).hears |= note.hears;
                self.tell(rail, pe, self.note(note::PONG));
            }
            note::PONG => self.peers.get(pe).unanswered &= !(1 << rail),
            note::QUERY => {
                let about: usize = note.rail.into();
                // The answer is final if the query came behind the chunk, or the chunk's rail is closed.
                if about < self.shared.rails.len()
                    && (about == rail && self.shared.is_usable(rail) || self.closed >> about & 1 != 0)
                {
                    let landed =
                        self.peers.get(pe).paths[about].landed[note.chunk.slot()] == note.chunk.generation();
                    let mut answer = self.note(if landed { note::LANDED } else { note::MISSED });
                    answer.ticket = note.ticket;
                    self.tell(rail, pe, answer);
                }
            }
            note::LANDED | note::MISSED => self.resolve(note.ticket, note.kind == note::LANDED),
            _ => {}
        }
    }

    /// Collects completions, and posts what there is room for. Returns whether any chunk came to an end.
    pub fn advance(&mut self) -> Result<bool> {
        let ended = self.reap();
        self.pump();
        let (shared, mut outcome) = (&self.shared, Ok(()));
        self.outbox.retain_mut(|(rail, pe, note)| {
            note.retired = (shared.all() & !shared.usable()) as u16;
            let sent = shared.rails[*rail].send(*pe, bytemuck::bytes_of(note));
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
