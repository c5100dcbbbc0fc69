//! One context's port on all rails. It only queues: what it accepts is cut up and posted as rails have room.

use std::sync::Arc;

use oneside_symheap::Place;
use parking_lot::Mutex;

use super::note::ID_BITS;
use super::state::State;
use super::stripes::{Verb, Work};
use crate::link::{Port, PortLimits, Post, Tally, Transfer, Write};
use crate::{Amo, Error, Result};

/// The pieces of one vectored transfer, whatever a rail takes at a time.
const MAX_PIECES: usize = 64;

/// A context's port on each rail that was usable when it opened.
pub struct Ports {
    each: Vec<Option<Box<dyn Port>>>,
    /// What all of them can do.
    pub limits: PortLimits,
}

impl Ports {
    /// The port on a usable rail.
    pub fn on(&self, rail: usize) -> &dyn Port {
        self.each[rail].as_deref().expect("a retired rail is never usable again")
    }

    /// Whether writes can carry their ids, without which no target can tell what has landed.
    pub fn name_chunks(&self) -> bool {
        self.limits.data_bits >= ID_BITS
    }
}

pub struct StripedPort {
    ports: Arc<Ports>,
    state: Arc<Mutex<State>>,
}

impl StripedPort {
    /// At least one of `each` is there.
    pub fn new(each: Vec<Option<Box<dyn Port>>>, state: Arc<Mutex<State>>) -> Self {
        let least = |a: PortLimits, b: PortLimits| PortLimits {
            max_transfer: a.max_transfer.min(b.max_transfer),
            max_copy: a.max_copy.min(b.max_copy),
            max_pieces: a.max_pieces.min(b.max_pieces),
            data_bits: a.data_bits.min(b.data_bits),
            ..a
        };
        let limits = each.iter().flatten().map(|port| port.limits()).reduce(least);
        Self { ports: Arc::new(Ports { limits: limits.expect("one rail is always usable"), each }), state }
    }

    fn queue(&self, pe: usize, work: impl FnOnce(Arc<Ports>) -> Work) -> Post {
        let state = &mut self.state.lock();
        if !state.has_room(pe) {
            return Post::Busy;
        }
        state.submit(work(Arc::clone(&self.ports)));
        Post::Accepted
    }
}

// SAFETY: each chunk counts in the caller's tally until it is over or its rail is severed.
unsafe impl Port for StripedPort {
    fn limits(&self) -> PortLimits {
        PortLimits {
            max_transfer: usize::MAX,
            max_pieces: MAX_PIECES,
            data_bits: 0,
            ordered_writes: 0,
            fence: false,
            atomics: self.ports.limits.atomics && self.ports.each.len() == 1,
            ..self.ports.limits
        }
    }

    unsafe fn write(&self, transfer: Transfer<'_>, how: Write, tally: &Arc<Tally>) -> Result<Post> {
        Ok(self.queue(transfer.pe, |ports| {
            // SAFETY: the caller's promise.
            unsafe { Work::new(ports, Verb::Write, transfer, how.copy, tally) }
        }))
    }

    unsafe fn read(&self, transfer: Transfer<'_>, tally: &Arc<Tally>) -> Result<Post> {
        Ok(self.queue(transfer.pe, |ports| {
            // SAFETY: the caller's promise.
            unsafe { Work::new(ports, Verb::Read, transfer, false, tally) }
        }))
    }

    unsafe fn atomic(
        &self,
        pe: usize,
        place: Place,
        amo: Amo,
        fetched: *mut u8,
        tally: &Arc<Tally>,
    ) -> Result<Post> {
        if !self.limits().atomics {
            return Err(Error::Broken("with several rails, the target's CPU performs atomics".into()));
        }
        // Never sent again: nothing can tell whether one that failed was applied.
        // SAFETY: the caller's promise.
        unsafe { self.ports.on(0).atomic(pe, place, amo, fetched, tally) }
    }
}
