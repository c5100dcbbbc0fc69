//! The sending half of a mailbox: an open batch for each PE, and credit for the full ones.
//!
//! A sender has credit for a few batches at each PE. Those beyond it wait here, so a send never blocks.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ptr::null_mut;
use std::sync::Arc;

use oneside_transports::message::{CreditWindow, MessageHeader, QueueId};

use crate::error::{ErrorKind, Result};
use crate::hooks;
use crate::job::HandlerNumber;
use crate::team::RawTeam;

/// Batches shrink as PEs grow in number, to keep all of a PE's open ones within this.
const ALL_BATCHES: usize = 4 << 20;
const SMALLEST_BATCH: usize = 512;
/// It is one packet on a ring, and a window of them leaves the ring room.
const LARGEST_BATCH: usize = 16_000;
/// The batches that one PE may have unhandled at another.
const WINDOW: CreditWindow = CreditWindow { size: 8, returned_at: 4 };

/// The tags of a mailbox's messages. A batch of items has its round as a word.
pub(super) const BATCH: u64 = 0;
/// A subtree's counts of batches sent and handled.
pub(super) const REPORT: u64 = 1;
/// The root's answer to the reports: whether the round is over.
pub(super) const VERDICT: u64 = 2;

/// The free part of an open batch. Null if none is open.
#[derive(Clone, Copy)]
#[repr(C)]
struct Cursor {
    next: *mut u8,
    room: usize,
}

const CLOSED: Cursor = Cursor { next: null_mut(), room: 0 };

/// Adds to the open batches of a [`RawOutbox`] with no call, from any copy of this crate.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Cursors {
    first: *const Cell<Cursor>,
    count: usize,
}

impl Cursors {
    /// Adds `item` to the batch for `pe`, if one is open and has room.
    ///
    /// # Safety
    /// The outbox is still there, and no other thread is using it.
    #[inline(always)]
    pub unsafe fn try_push(self, pe: usize, item: &[u8]) -> bool {
        // SAFETY: the outbox, whose vector of cursors this is, is still there, and no other thread is using
        // it.
        let Some(cursor) = unsafe { std::slice::from_raw_parts(self.first, self.count) }.get(pe) else {
            return false;
        };
        let Cursor { next, room } = cursor.get();
        let Some(room) = room.checked_sub(item.len()) else { return false };
        // SAFETY: the cursor covers a part of a buffer that the outbox owns, and lends to nobody.
        unsafe {
            next.copy_from_nonoverlapping(item.as_ptr(), item.len());
            cursor.set(Cursor { next: next.add(item.len()), room });
        }
        true
    }
}

#[derive(Clone, Default)]
struct PeerBatches {
    /// Holds each open batch in turn. Empty until the first.
    buffer: Vec<u8>,
    /// Batches that wait for credit.
    backlog: VecDeque<Vec<u8>>,
}

/// The sending half of a [`RawMailbox`](super::RawMailbox), which its handler is lent.
pub struct RawOutbox {
    pub(super) team: Arc<RawTeam>,
    pub(super) queue: QueueId,
    peers: Vec<PeerBatches>,
    cursors: Vec<Cell<Cursor>>,
    /// Whether any batch is open.
    pub(super) unflushed: bool,
    /// The PEs that have a backlog.
    pub(super) blocked: Vec<usize>,
    /// Batches to be handled, with their senders.
    pub(super) ready: VecDeque<(usize, Vec<u8>)>,
    pub(super) round: u64,
    pub(super) sent: u64,
}

impl RawOutbox {
    pub(super) fn new(team: Arc<RawTeam>, name: u64) -> Self {
        Self {
            peers: vec![PeerBatches::default(); team.size()],
            cursors: vec![Cell::new(CLOSED); team.size()],
            team,
            queue: HandlerNumber::Mailbox.queue(name),
            unflushed: false,
            blocked: Vec::new(),
            ready: VecDeque::new(),
            round: 0,
            sent: 0,
        }
    }

    /// Its cursors, which stay the same for as long as it lives.
    #[inline]
    pub fn cursors(&self) -> Cursors {
        Cursors { first: self.cursors.as_ptr(), count: self.cursors.len() }
    }

    /// Adds `item`, which has the mailbox's size, to the batch for `pe`. True if a full batch made way for it.
    /// Never waits for `pe` to handle anything.
    #[inline(always)]
    pub fn push(&mut self, pe: usize, item: &[u8]) -> Result<bool> {
        // SAFETY: the outbox is borrowed.
        if unsafe { self.cursors().try_push(pe, item) } { Ok(false) } else { self.begin_batch(pe, item) }
    }

    #[inline(never)]
    fn begin_batch(&mut self, pe: usize, item: &[u8]) -> Result<bool> {
        let size = self.peers.len();
        if pe >= size {
            return Err(ErrorKind::NoSuchPe { pe: pe as isize, size }.into());
        }
        let sealed = self.seal(pe)?;
        let buffer = &mut self.peers[pe].buffer;
        buffer.resize((ALL_BATCHES / size).clamp(SMALLEST_BATCH, LARGEST_BATCH).max(item.len()), 0);
        buffer[..item.len()].copy_from_slice(item);
        let next = buffer.as_mut_ptr().wrapping_add(item.len());
        self.cursors[pe].set(Cursor { next, room: buffer.len() - item.len() });
        self.unflushed = true;
        Ok(sealed)
    }

    pub(super) fn post(&self, pe: usize, tag: u64, words: [u64; 2], payload: &[u8]) -> Result<()> {
        let header = MessageHeader { words, credit: (tag == BATCH).into(), ..self.queue.header(tag) };
        let pe = self.team.members.pe(pe);
        hooks::tell(|hooks| hooks.message_leaves(pe));
        Ok(self.team.job.messenger.send(pe, header, payload)?)
    }

    pub(super) fn has_credit(&self, pe: usize) -> bool {
        self.team.job.messenger.has_credit(self.team.members.pe(pe), self.queue, WINDOW)
    }

    /// Sends or queues the open batch for `pe`. False if there is none.
    fn seal(&mut self, pe: usize) -> Result<bool> {
        let Cursor { next, room } = self.cursors[pe].replace(CLOSED);
        if next.is_null() {
            return Ok(false);
        }
        self.sent += 1;
        let peer = &self.peers[pe];
        let batch = &peer.buffer[..peer.buffer.len() - room];
        if pe == self.team.rank {
            self.ready.push_back((pe, batch.to_vec()));
        } else if peer.backlog.is_empty() && self.has_credit(pe) {
            self.post(pe, BATCH, [self.round, 0], batch)?;
        } else {
            let batch = batch.to_vec();
            self.blocked.extend(peer.backlog.is_empty().then_some(pe));
            self.peers[pe].backlog.push_back(batch);
        }
        Ok(true)
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.unflushed) {
            (0..self.peers.len()).try_for_each(|pe| self.seal(pe).map(drop))?;
        }
        Ok(())
    }

    /// Sends as much of the backlog as there is credit for.
    pub(super) fn send_backlog(&mut self) -> Result<()> {
        for index in 0..self.blocked.len() {
            let pe = self.blocked[index];
            while self.has_credit(pe)
                && let Some(batch) = self.peers[pe].backlog.pop_front()
            {
                self.post(pe, BATCH, [self.round, 0], &batch)?;
            }
        }
        self.blocked.retain(|&pe| !self.peers[pe].backlog.is_empty());
        Ok(())
    }

    /// This PE has handled a batch from `pe`.
    pub(super) fn consume(&self, pe: usize) -> Result<()> {
        let header = MessageHeader { credit: (pe != self.team.rank).into(), ..self.queue.header(BATCH) };
        Ok(self.team.job.messenger.consume(self.team.members.pe(pe), &header, WINDOW)?)
    }
}
