//! The sending half of a mailbox: an open batch for each PE, and credit for the full ones.
//!
//! A sender has credit for a few batches at each PE. Those beyond it wait here, so a send never blocks.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ptr::null_mut;
use std::sync::Arc;

use super::Extensions;
use super::packet::Kind;
use crate::error::{ErrorKind, Result};
use crate::raw::Team;

/// Batches shrink as PEs grow in number, to keep all of a PE's open ones within this.
const ALL_BATCHES: usize = 4 << 20;
const SMALLEST_BATCH: usize = 512;
/// With its trailer it is one packet on a ring, and a window of them leaves the ring room.
const LARGEST_BATCH: usize = 16_000;
/// The batches that one PE may have unhandled at another.
const WINDOW: u64 = 8;

/// The free part of an open batch. Null if none is open.
#[derive(Clone, Copy)]
#[repr(C)]
struct Cursor {
    next: *mut u8,
    room: usize,
}

const CLOSED: Cursor = Cursor { next: null_mut(), room: 0 };

/// Adds to the open batches of an [`Outbox`] with no call, from any copy of this crate.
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
        // SAFETY: the caller's promise.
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
struct Peer {
    /// Holds each open batch in turn. Empty until the first.
    buffer: Vec<u8>,
    /// Batches that wait for credit.
    backlog: VecDeque<Vec<u8>>,
    /// The credit in use there, and that which this PE has to give back.
    spent: u64,
    owed: u64,
}

/// The sending half of a [`Mailbox`](super::Mailbox), which its handler is lent.
pub struct Outbox {
    pub(super) team: Arc<Team>,
    pub(super) name: u64,
    peers: Vec<Peer>,
    cursors: Vec<Cell<Cursor>>,
    /// Whether any batch is open.
    pub(super) unflushed: bool,
    pub(super) backlog: usize,
    /// Batches to be handled, with their senders.
    pub(super) ready: VecDeque<(usize, Vec<u8>)>,
    pub(super) round: u64,
    pub(super) sent: u64,
}

impl Outbox {
    pub(super) fn new(team: Arc<Team>, name: u64) -> Self {
        Self {
            peers: vec![Peer::default(); team.size()],
            cursors: vec![Cell::new(CLOSED); team.size()],
            team,
            name,
            unflushed: false,
            backlog: 0,
            ready: VecDeque::new(),
            round: 0,
            sent: 0,
        }
    }

    /// Its cursors, which stay the same for as long as it lives.
    #[inline(always)]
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

    pub(super) fn extensions(&self) -> &'static Extensions {
        self.team.job.extensions()
    }

    pub(super) fn post(
        &self,
        pe: usize,
        kind: Kind,
        [first, second]: [u64; 2],
        payload: &[u8],
    ) -> Result<()> {
        self.extensions().post(self.team.members.pe(pe), kind, self.name, [first, second, 0], payload)
    }

    /// Sends or queues the open batch for `pe`. False if there is none.
    fn seal(&mut self, pe: usize) -> Result<bool> {
        let Cursor { next, room } = self.cursors[pe].replace(CLOSED);
        if next.is_null() {
            return Ok(false);
        }
        self.sent += 1;
        let peer = &mut self.peers[pe];
        let len = peer.buffer.len() - room;
        if pe == self.team.rank {
            self.ready.push_back((pe, peer.buffer[..len].to_vec()));
        } else if peer.spent < WINDOW {
            peer.spent += 1;
            self.post(pe, Kind::Batch, [self.round, 0], &self.peers[pe].buffer[..len])?;
        } else {
            peer.backlog.push_back(peer.buffer[..len].to_vec());
            self.backlog += 1;
        }
        Ok(true)
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.unflushed) {
            (0..self.peers.len()).try_for_each(|pe| self.seal(pe).map(drop))?;
        }
        Ok(())
    }

    /// `pe` has handled that many `batches`.
    pub(super) fn credit(&mut self, pe: usize, batches: u64) -> Result<()> {
        self.peers[pe].spent -= batches;
        while self.peers[pe].spent < WINDOW
            && let Some(batch) = self.peers[pe].backlog.pop_front()
        {
            self.backlog -= 1;
            self.peers[pe].spent += 1;
            self.post(pe, Kind::Batch, [self.round, 0], &batch)?;
        }
        Ok(())
    }

    /// This PE has handled a batch from `pe`.
    pub(super) fn repay(&mut self, pe: usize) -> Result<()> {
        self.peers[pe].owed += u64::from(pe != self.team.rank);
        if self.peers[pe].owed < WINDOW / 2 {
            return Ok(());
        }
        self.peers[pe].owed = 0;
        self.post(pe, Kind::BatchCredit, [WINDOW / 2, 0], &[])
    }
}
