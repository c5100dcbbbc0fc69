//! One context's RMA endpoint on all rails. It only queues: what it accepts is cut up and posted as rails have room.

use std::sync::Arc;

use oneside_symheap::Place;
use parking_lot::Mutex;

use super::control::ID_BITS;
use super::state::RailState;
use super::stripes::{StripeKind, Work};
use crate::transport::{CompletionCounter, Post, RmaEndpoint, RmaLimits, Transfer, Write};
use crate::{Amo, Result, TransportError};

/// The pieces of one vectored transfer, whatever a rail takes at a time.
const MAX_PIECES: usize = 64;

/// A context's RMA endpoint on each rail that was usable when it opened.
pub struct RailEndpoints {
    each: Vec<Option<Box<dyn RmaEndpoint>>>,
    /// What all of them can do.
    pub limits: RmaLimits,
}

impl RailEndpoints {
    /// The RMA endpoint on a usable rail.
    pub fn on(&self, rail: usize) -> &dyn RmaEndpoint {
        self.each[rail].as_deref().expect("a retired rail is never usable again")
    }

    /// Whether writes can carry their ids, without which no target can tell what has landed.
    pub fn name_chunks(&self) -> bool {
        self.limits.data_bits >= ID_BITS
    }
}

pub struct StripedRma {
    rmas: Arc<RailEndpoints>,
    state: Arc<Mutex<RailState>>,
}

impl StripedRma {
    /// At least one of `each` is there.
    pub fn new(each: Vec<Option<Box<dyn RmaEndpoint>>>, state: Arc<Mutex<RailState>>) -> Self {
        let least = |a: RmaLimits, b: RmaLimits| RmaLimits {
            max_transfer: a.max_transfer.min(b.max_transfer),
            max_copy: a.max_copy.min(b.max_copy),
            max_pieces: a.max_pieces.min(b.max_pieces),
            data_bits: a.data_bits.min(b.data_bits),
            ..a
        };
        let limits = each.iter().flatten().map(|rma| rma.limits()).reduce(least);
        Self {
            rmas: Arc::new(RailEndpoints { limits: limits.expect("one rail is always usable"), each }),
            state,
        }
    }

    fn queue(&self, pe: usize, work: impl FnOnce(Arc<RailEndpoints>) -> Work) -> Post {
        let state = &mut self.state.lock();
        if !state.has_room(pe) {
            return Post::Busy;
        }
        state.submit(work(Arc::clone(&self.rmas)));
        Post::Accepted
    }
}

// SAFETY: each chunk counts in the caller's counter until it is over or its rail is severed.
unsafe impl RmaEndpoint for StripedRma {
    fn limits(&self) -> RmaLimits {
        RmaLimits {
            max_transfer: usize::MAX,
            max_pieces: MAX_PIECES,
            data_bits: 0,
            ordered_writes: 0,
            packets_follow: 0,
            fence: false,
            atomics: self.rmas.limits.atomics && self.rmas.each.len() == 1,
            ..self.rmas.limits
        }
    }

    unsafe fn write(
        &self,
        transfer: Transfer<'_>,
        how: Write,
        completions: &Arc<CompletionCounter>,
    ) -> Result<Post> {
        Ok(self.queue(transfer.pe, |rmas| {
            // SAFETY: the pieces are readable during this call if they are copied, and otherwise until
            // completion.
            unsafe { Work::new(rmas, StripeKind::Write, transfer, how.copy, completions) }
        }))
    }

    unsafe fn read(&self, transfer: Transfer<'_>, completions: &Arc<CompletionCounter>) -> Result<Post> {
        Ok(self.queue(transfer.pe, |rmas| {
            // SAFETY: the pieces are writable until completion.
            unsafe { Work::new(rmas, StripeKind::Read, transfer, false, completions) }
        }))
    }

    unsafe fn atomic(
        &self,
        pe: usize,
        place: Place,
        amo: Amo,
        fetched: *mut u8,
        fence: bool,
        completions: &Arc<CompletionCounter>,
    ) -> Result<Post> {
        if !self.limits().atomics {
            return Err(TransportError::Broken(
                "with several rails, the target's CPU performs atomics".into(),
            ));
        }
        // Never sent again: nothing can tell whether one that failed was applied.
        // SAFETY: the word is aligned and inside its segment, and `fetched` is null or writable until
        // completion.
        unsafe { self.rmas.on(0).atomic(pe, place, amo, fetched, fence, completions) }
    }
}
