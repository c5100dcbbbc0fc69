//! Cuts transfers into chunks, gives each to a rail that has room, and sees it through.
//!
//! A path holds only a few chunks, sized to its speed, so unequal rails add up and the slowest leaves a short
//! tail. Each run of work counts in its caller's counter, which thus settles when the last chunk has landed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::control::{self, ChunkId};
use super::each;
use super::rma::RailEndpoints;
use super::state::{RailPath, RailPeer, RailState};
use crate::TransportError;
use crate::transport::{CompletionCounter, Piece, Post, Transfer, Write};

const CHUNKS_IN_FLIGHT: usize = 4;
/// The transfers that may wait for one peer before callers do.
const QUEUE: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StripeKind {
    Write,
    Read,
}

/// What the chunks of one transfer share.
struct StripedTransfer {
    rmas: Arc<RailEndpoints>,
    verb: StripeKind,
    pe: usize,
    segment: usize,
    len: usize,
    /// The source, if the caller has its own back.
    copy: Vec<u8>,
    completions: Arc<CompletionCounter>,
}

/// A part of a transfer. It counts once in the order's counter.
pub struct Work {
    order: Arc<StripedTransfer>,
    pieces: VecDeque<Piece>,
    failures: u32,
}

// SAFETY: its pointers are to its order's copy, or to memory that is lent until the counter ends.
unsafe impl Send for Work {}

fn total<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> usize {
    pieces.into_iter().map(|piece| piece.len).sum()
}

impl Work {
    /// # Safety
    /// The pieces are valid for `verb`: during this call with `copy`, and otherwise until `completions` ends.
    pub unsafe fn new(
        rmas: Arc<RailEndpoints>,
        verb: StripeKind,
        transfer: Transfer<'_>,
        copy: bool,
        completions: &Arc<CompletionCounter>,
    ) -> Self {
        let mut pieces: VecDeque<Piece> = transfer.pieces.iter().copied().collect();
        let len = total(&pieces);
        let mut bytes: Vec<u8> = vec![0; if copy { len } else { 0 }];
        let mut at = bytes.as_mut_ptr();
        for piece in pieces.iter_mut().filter(|_| copy) {
            // SAFETY: the piece is readable during this call, and `bytes` is as long as all the pieces.
            unsafe { crate::copy::bytes(at, piece.local, piece.len) };
            piece.local = at;
            at = at.wrapping_add(piece.len);
        }
        completions.begin();
        let Transfer { pe, segment, .. } = transfer;
        let order = StripedTransfer {
            rmas,
            verb,
            pe,
            segment,
            len,
            copy: bytes,
            completions: Arc::clone(completions),
        };
        Self { order: Arc::new(order), pieces, failures: 0 }
    }

    /// The pieces of its first `most` bytes, as far as one operation takes them.
    fn front(&self, mut most: usize) -> Vec<Piece> {
        let cut = |piece: &Piece| {
            let len = piece.len.min(most);
            most -= len;
            (len > 0).then_some(Piece { len, ..*piece })
        };
        self.pieces.iter().take(self.order.rmas.limits.max_pieces).map_while(cut).collect()
    }

    /// Makes what `front` gave into work of its own. If that is all, this is left empty and counts no more.
    fn split(&mut self, front: Vec<Piece>) -> Self {
        for cut in &front {
            let Piece { local, offset, len } = self.pieces.pop_front().expect("`front` came from these");
            if cut.len < len {
                let local = local.wrapping_add(cut.len);
                self.pieces.push_front(Piece { local, offset: offset + cut.len, len: len - cut.len });
            }
        }
        if !self.pieces.is_empty() {
            self.order.completions.begin();
        }
        Self { order: Arc::clone(&self.order), pieces: front.into(), failures: self.failures }
    }

    /// Why it failed for good, given its last error.
    fn failure(&self, last: Option<TransportError>, why: &str) -> TransportError {
        let operation = if self.order.verb == StripeKind::Write { "write" } else { "read" };
        let cause = match last {
            Some(TransportError::Failed { cause, .. }) => cause,
            Some(other) => other.to_string(),
            None => "its rail was lost".into(),
        };
        TransportError::Failed { operation, pe: self.order.pe, cause: format!("{cause}, {why}") }
    }
}

/// A chunk whose operation is over without success. It keeps its slot until the target has answered, so a
/// rail that only fails attracts no more work.
struct UncertainChunk {
    ticket: u32,
    error: Option<TransportError>,
}

/// A chunk on a rail.
pub struct ChunkInFlight {
    work: Work,
    rail: usize,
    id: ChunkId,
    len: usize,
    started: Instant,
    completions: Arc<CompletionCounter>,
    doubt: Option<UncertainChunk>,
}

impl RailPath {
    /// How long it needs for what it holds, if it has room for more.
    fn backlog(&self) -> Option<u64> {
        (self.taken != u32::MAX && self.bytes < CHUNKS_IN_FLIGHT * self.speed.chunk()).then(|| self.finish(0))
    }

    /// How long it would need with `more` bytes.
    fn finish(&self, more: usize) -> u64 {
        self.speed.time(self.bytes + more)
    }
}

impl RailState {
    pub fn has_room(&mut self, pe: usize) -> bool {
        self.peers.get(pe).queue.len() < QUEUE
    }

    pub fn submit(&mut self, work: Work) {
        self.shared.working.store(true, Ordering::Relaxed);
        let pe = work.order.pe;
        let queue = &mut self.peers.get(pe).queue;
        queue.push_back(work);
        if queue.len() == 1 && !self.feed(pe) {
            self.waiting.push(pe);
        }
    }

    /// Posts queued work, as far as the rails have room.
    pub fn pump(&mut self) {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain(|&pe| !self.feed(pe));
        self.waiting = waiting;
    }

    /// Posts the queue of `pe`, and returns whether that emptied it.
    fn feed(&mut self, pe: usize) -> bool {
        let RailPeer { paths, queue, .. } = self.peers.get(pe);
        let preferred = self.shared.usable() & self.shared.preferred.load(Ordering::Relaxed);
        let mut willing = if preferred != 0 { preferred } else { self.shared.usable() };
        let rails = willing.count_ones() as usize;
        self.shared.want(pe);
        while let (queued, Some(work)) = (queue.len(), queue.front_mut()) {
            let backlogs = each(willing).filter_map(|rail| Some((paths[rail].backlog()?, rail)));
            let Some((_, rail)) = backlogs.min() else { return false };
            let order = &work.order;
            let whole = order.len < self.shared.setup.threshold;
            let most =
                if whole { order.len } else { paths[rail].speed.chunk().min(order.len.div_ceil(rails)) };
            let pieces = work.front(most.min(order.rmas.limits.max_transfer));
            let (len, left) = (total(&pieces), total(&work.pieces));
            // Near the end, a slow rail would still be busy when a faster one had done all the rest. An
            // idle one always gets a chunk, or a bad measurement would never be corrected.
            let is_sooner =
                |other: usize| paths[other].bytes > 0 && paths[other].finish(left) < paths[rail].finish(len);
            if queued == 1 && !whole && paths[rail].bytes > 0 && each(willing).any(is_sooner) {
                willing &= !(1 << rail);
                continue;
            }
            let path = &mut paths[rail];
            let slot = path.taken.trailing_ones() as usize;
            let id = ChunkId::new(self.shared.setup.pe, slot, path.sent[slot].wrapping_add(1));
            let transfer = Transfer { pe, segment: order.segment, pieces: &pieces };
            let data = order.rmas.name_chunks().then_some(id.0.into());
            let how = Write { copy: !order.copy.is_empty(), data, ..Write::default() };
            let completions = Arc::default();
            // SAFETY: the pieces stay valid until the order's counter ends, which waits for this operation to
            // be over or its rail severed. A copy is within the limit that the caller was given.
            let posted = unsafe {
                match order.verb {
                    StripeKind::Write => order.rmas.on(rail).write(transfer, how, &completions),
                    StripeKind::Read => order.rmas.on(rail).read(transfer, &completions),
                }
            };
            self.shared.warm(rail);
            match posted {
                Ok(Post::Accepted) => {}
                Ok(Post::Busy) => {
                    willing &= !(1 << rail);
                    continue;
                }
                Err(error) => {
                    completions.begin();
                    completions.fail(error);
                }
            }
            path.taken |= 1 << slot;
            path.bytes += len;
            let chunk = work.split(pieces);
            self.flights.push(ChunkInFlight {
                work: chunk,
                rail,
                id,
                len,
                started: Instant::now(),
                completions,
                doubt: None,
            });
            if work.pieces.is_empty() {
                queue.pop_front();
            }
        }
        true
    }

    /// Deals with the operations that are over. Returns whether there were any.
    pub fn reap(&mut self) -> bool {
        let is_over = |flight: &mut ChunkInFlight| {
            self.shared.warm(flight.rail);
            flight.doubt.is_none() && flight.completions.is_settled()
        };
        let over: Vec<ChunkInFlight> = self.flights.extract_if(.., is_over).collect();
        let any = !over.is_empty();
        for flight in over {
            match flight.completions.outcome() {
                Ok(()) => {
                    self.shared.hear(flight.work.order.pe, flight.rail);
                    let path = &mut self.peers.get(flight.work.order.pe).paths[flight.rail];
                    path.speed.record(flight.len, flight.started);
                    self.succeed(flight);
                }
                Err(error) if self.shared.setup.retransmits.is_none() => {
                    let work = self.release(flight, true);
                    self.abandon(&work, Some(error), "and datagrams are not sent again");
                }
                Err(error) => self.question(flight, Some(error)),
            }
        }
        any
    }

    /// Frees a chunk's slot. `landed` is whether it may have.
    fn release(&mut self, flight: ChunkInFlight, landed: bool) -> Work {
        let path = &mut self.peers.get(flight.work.order.pe).paths[flight.rail];
        path.taken &= !(1 << flight.id.slot());
        path.bytes -= flight.len;
        if landed && flight.work.order.verb == StripeKind::Write {
            path.sent[flight.id.slot()] = flight.id.generation();
        }
        flight.work
    }

    fn succeed(&mut self, flight: ChunkInFlight) {
        self.counts.carried[flight.rail] += flight.len as u64;
        self.release(flight, true).order.completions.end();
    }

    fn abandon(&mut self, work: &Work, last: Option<TransportError>, why: &str) {
        self.counts.abandoned += 1;
        work.order.completions.fail(work.failure(last, why));
    }

    /// Asks the target what became of a chunk. For a read, the answer only shows that the rail works.
    fn question(&mut self, mut flight: ChunkInFlight, error: Option<TransportError>) {
        self.tickets = self.tickets.wrapping_add(1);
        flight.doubt = Some(UncertainChunk { ticket: self.tickets, error });
        self.flights.push(flight);
        self.ask(self.flights.len() - 1);
    }

    fn ask(&mut self, index: usize) {
        let ChunkInFlight { work, rail, id, doubt: Some(doubt), .. } = &self.flights[index] else { return };
        let mut query = self.control(control::QUERY);
        (query.rail, query.chunk, query.ticket) = (*rail as u8, *id, doubt.ticket);
        self.tell(*rail, work.order.pe, query);
    }

    /// Asks again about every chunk in doubt, and has the rails of all chunks tested.
    pub fn remind(&mut self) {
        for index in 0..self.flights.len() {
            self.shared.want(self.flights[index].work.order.pe);
            self.ask(index);
        }
    }

    /// `rail` has been severed, so what was in flight on it will never complete.
    pub fn salvage(&mut self, rail: usize) {
        self.reap();
        let is_cut_off = |flight: &mut ChunkInFlight| flight.rail == rail && flight.doubt.is_none();
        let cut_off: Vec<ChunkInFlight> = self.flights.extract_if(.., is_cut_off).collect();
        cut_off.into_iter().for_each(|flight| self.question(flight, None));
    }

    /// Takes the target's answer.
    pub fn resolve(&mut self, ticket: u32, landed: bool) {
        let is_it =
            |flight: &ChunkInFlight| flight.doubt.as_ref().is_some_and(|doubt| doubt.ticket == ticket);
        let Some(index) = self.flights.iter().position(is_it) else { return };
        let mut flight = self.flights.swap_remove(index);
        let error = flight.doubt.take().and_then(|doubt| doubt.error);
        let is_write = flight.work.order.verb == StripeKind::Write;
        let unknowable = is_write && !flight.work.order.rmas.name_chunks();
        if is_write && landed && !unknowable {
            self.counts.recovered += 1;
            return self.succeed(flight);
        }
        // The loss of its rail is not the chunk's fault.
        flight.work.failures += u32::from(self.shared.is_usable(flight.rail));
        let work = self.release(flight, false);
        let limit = self.shared.setup.retransmits.unwrap_or_default();
        if unknowable {
            self.abandon(&work, error, "and this provider cannot tell whether it landed");
        } else if work.failures > limit {
            self.abandon(&work, error, &format!("after {limit} retransmissions (SHMEM_OFI_RETRANSMITS)"));
        } else {
            self.counts.retransmitted += 1;
            let pe = work.order.pe;
            let queue = &mut self.peers.get(pe).queue;
            self.waiting.extend(queue.is_empty().then_some(pe));
            queue.push_front(work);
        }
    }
}
