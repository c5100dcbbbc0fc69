//! The commands for one peer that a context has gathered under its own lock. They become one packet.

use std::sync::Arc;

use oneside_symheap::Place;

use crate::transport::CompletionCounter;
use crate::wire::{COMMAND_OVERHEAD, COUNT_AT, Command, HEADER_LEN};
use crate::{Action, Amo, IndexedOp};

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

/// An indexed command that grows by an element for each like operation, for as long as no other command follows it.
#[derive(Debug)]
struct Run {
    segment: usize,
    op: IndexedOp,
    count: u32,
    /// Where it starts and ends in its packet.
    start: usize,
    end: usize,
}

/// A packet that is being filled.
#[derive(Debug, Default)]
pub struct Batch {
    /// Empty, or room for a header and then commands.
    pub(super) bytes: Vec<u8>,
    pub(super) requests: Vec<Awaited>,
    pub(super) requested: usize,
    run: Option<Run>,
    /// Its size when its last large put had gone in.
    payload_end: usize,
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

    /// Whether it will be answered, which acknowledges it too.
    #[inline]
    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Its bytes so far.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Starts an empty batch in `buffer`, which is empty too.
    #[inline]
    pub fn start(&mut self, buffer: Vec<u8>) {
        self.bytes = buffer;
        self.bytes.extend_from_slice(&[0; HEADER_LEN]);
        (self.run, self.payload_end) = (None, 0);
    }

    /// Its last command is a put too large to be a flag.
    #[inline]
    pub fn mark_payload(&mut self) {
        self.payload_end = self.size();
    }

    /// Whether nothing has followed that.
    #[inline]
    pub fn ends_with_payload(&self) -> bool {
        !self.is_empty() && self.payload_end == self.size()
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

    /// The number of elements in the last command, if that is a run of `op` in `segment`.
    #[inline(always)]
    fn run_of(&self, segment: usize, op: IndexedOp) -> Option<usize> {
        let run = self.run.as_ref()?;
        (run.end == self.bytes.len() && run.segment == segment && run.op == op).then_some(run.count as usize)
    }

    /// Adds an element's `record` to the last run, or to a new one of `op` in `segment`.
    #[inline(always)]
    fn add_record<const WORDS: usize>(&mut self, new: Option<(usize, IndexedOp)>, record: [u64; WORDS]) {
        if let Some((segment, op)) = new {
            let start = self.bytes.len();
            // SAFETY: with no element it has no payload to fill.
            unsafe { Command::Indexed { segment, op, count: 0 }.encode(0, &mut self.bytes) };
            self.run = Some(Run { segment, op, count: 0, start, end: 0 });
        }
        let Some(run) = &mut self.run else { return };
        self.bytes.extend_from_slice(bytemuck::cast_slice(&record));
        (run.count, run.end) = (run.count + 1, self.bytes.len());
        self.bytes[run.start + COUNT_AT..][..4].copy_from_slice(&run.count.to_le_bytes());
    }

    /// Appends an atomic that has one operand and fetches nothing. Like ones that follow each other share a command.
    ///
    /// # Safety
    /// The batch has been started, and no reference on the peer covers the word.
    #[inline(always)]
    pub unsafe fn update(&mut self, place: Place, amo: Amo) {
        let op = IndexedOp { action: Action::Update(amo.op), size: amo.width as usize };
        let new = self.run_of(place.segment, op).is_none().then_some((place.segment, op));
        self.add_record(new, [place.offset as u64, amo.operand]);
    }

    /// Appends a get of `size` bytes. Those that follow each other, and land a stride apart, share a command and an
    /// answer of up to `max_payload` bytes.
    ///
    /// # Safety
    /// As for [`Batch::request`], where `to` has the one block.
    #[inline(always)]
    pub unsafe fn get(
        &mut self,
        place: Place,
        (to, size): (*mut u8, usize),
        counter: &Arc<CompletionCounter>,
        max_payload: usize,
    ) {
        let op = IndexedOp { action: Action::Read, size };
        if let Some(count) = self.run_of(place.segment, op).filter(|count| (count + 1) * size <= max_payload)
            && let Some((reply, Some(last))) = self.requests.last_mut()
            && let distance = (to as usize).wrapping_sub(reply.to) as isize
            && Arc::ptr_eq(last, counter)
            && (count == 1 || reply.stride.checked_mul(count as isize) == Some(distance))
        {
            if count == 1 {
                reply.stride = distance;
            }
            reply.count += 1;
            self.requested += size;
            return self.add_record(None, [place.offset as u64]);
        }
        self.add_record(Some((place.segment, op)), [place.offset as u64]);
        // SAFETY: the command asks for `size` bytes, and `to` is lent until they have come.
        unsafe { self.expect(PendingReply::contiguous(to, size), counter) };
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
