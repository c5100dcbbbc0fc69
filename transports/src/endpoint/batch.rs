//! The commands for one peer that a context has gathered under its own lock. They become one packet.

use std::sync::Arc;

use crate::transport::CompletionCounter;
use crate::wire::{COMMAND_OVERHEAD, Command, HEADER_LEN};

/// Where the answer to a get or a fetching atomic goes.
#[derive(Debug)]
pub struct PendingReply {
    /// The address of the first block.
    pub to: usize,
    /// The bytes in a block.
    pub block: usize,
    /// The number of blocks.
    pub count: usize,
    /// The bytes from one block to the next.
    pub stride: isize,
}

/// A request that has been made. Answers come in order, so of those in a batch that follow each other on one counter,
/// only the last counts there.
pub(super) type Awaited = (PendingReply, Option<Arc<CompletionCounter>>);

impl PendingReply {
    /// One block.
    #[inline(always)]
    pub fn contiguous(to: *mut u8, len: usize) -> Self {
        Self { to: to as usize, block: len, count: 1, stride: 0 }
    }

    /// What it takes of the window.
    #[inline(always)]
    pub(super) fn weight(&self) -> usize {
        self.block * self.count + size_of::<Awaited>()
    }
}

/// A batch asks for no more than this, so that answers flow while the next is gathered.
const MOST_REQUESTED: usize = 256 << 10;

/// A packet that is being filled.
#[derive(Debug, Default)]
pub struct Batch {
    /// Empty, or room for a header and then commands.
    pub(super) bytes: Vec<u8>,
    pub(super) requests: Vec<Awaited>,
    pub(super) requested: usize,
}

impl Batch {
    /// Whether it has no command.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Whether it has been started, and has room for a command with this payload in a packet of `max_packet` bytes.
    #[inline(always)]
    pub fn has_room(&self, payload: usize, max_packet: usize) -> bool {
        !self.is_empty()
            && self.bytes.len() + COMMAND_OVERHEAD + payload <= max_packet
            && self.requested < MOST_REQUESTED
    }

    /// Starts an empty batch in `buffer`, which is empty too.
    #[inline]
    pub fn start(&mut self, buffer: Vec<u8>) {
        self.bytes = buffer;
        self.bytes.resize(HEADER_LEN, 0);
    }

    /// Appends `command`, and gives the room for its `payload` bytes, good until the next call.
    ///
    /// # Safety
    /// The batch has been started, and the caller fills the room.
    /// No reference on the peer covers the bytes that the command names, and it is no
    /// answer. If it asks for one, [`Batch::expect`] follows.
    #[inline(always)]
    pub unsafe fn command(&mut self, command: Command, payload: usize) -> *mut u8 {
        // SAFETY: the caller fills the room.
        unsafe { command.encode(payload, &mut self.bytes) }
    }

    /// Appends a command that is answered.
    ///
    /// # Safety
    /// The batch has been started. The request's blocks are as long as the answer, and writable until the endpoint
    /// ends `counter`. No mutable reference on the peer covers the bytes that it names, nor any if it changes them.
    #[inline(always)]
    pub unsafe fn request(
        &mut self,
        command: Command,
        request: PendingReply,
        counter: &Arc<CompletionCounter>,
    ) {
        // SAFETY: it has no payload to fill.
        unsafe { command.encode(0, &mut self.bytes) };
        // SAFETY: the command asks for an answer of that length, and the blocks are lent until it has come.
        unsafe { self.expect(request, counter) };
    }

    /// Says where the answer to the last command goes.
    ///
    /// # Safety
    /// That command asks for one. The blocks are as long as that, and writable until `counter` ends.
    #[inline(always)]
    pub unsafe fn expect(&mut self, request: PendingReply, counter: &Arc<CompletionCounter>) {
        let shared =
            self.requests.last_mut().and_then(|(_, last)| last.take_if(|last| Arc::ptr_eq(last, counter)));
        let counter = shared.unwrap_or_else(|| {
            counter.begin();
            Arc::clone(counter)
        });
        self.requested += request.weight();
        self.requests.push((request, Some(counter)));
    }
}
