//! The events that one PE sends to another, and how their target carries them out.
//!
//! The target makes each write together with its record, under one lock. So whoever sees a flag finds what came
//! before it, on any transport. Only this library's own PEs write batches, so one that is malformed is a bug.

use std::sync::Arc;

use bytemuck::{CheckedBitPattern, NoUninit, bytes_of, checked};
use oneside_runtime::job::Job;
use oneside_symheap::Place;
use oneside_transports::{Amo, AmoOp, Width, copy, prefetch};

use super::access::{Extent, MemoryAccess};
use super::clock::{Clock, Fact};
use super::memory::{OwnMemory, SyncObject};

#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern, NoUninit)]
#[repr(u8)]
pub enum EventKind {
    /// The clock of the accesses that follow, and then the stamp of those that follow that.
    Clock,
    Stamp,
    /// An access that its origin makes itself: a length, a count and a stride.
    Touch,
    /// Bytes to write.
    Write,
    /// An operand and a comparand. One that fetches is answered with the old value and a clock.
    Update,
    Fetch,
    Signal,
    /// A length. It is answered with what a load of that word learns.
    Observe,
    /// A clock for a lock, or the question for that.
    Unlock,
    Lock,
    /// A clock for whoever takes the sender's next message.
    Message,
}

#[derive(Clone, Copy, CheckedBitPattern, NoUninit)]
#[repr(C)]
struct EventHeader {
    kind: EventKind,
    op: u8,
    segment: u16,
    len: u32,
    offset: u64,
}

/// The place of an event that has none.
pub const NOWHERE: Place = Place { segment: 0, offset: 0 };

/// The token of the flag at `place`, which is the same on every PE.
pub fn token_of(place: Place) -> u32 {
    Fact::token((place.offset as u64) << 8 | place.segment as u64)
}

/// Events for one PE, in order.
#[derive(Default)]
pub struct EventBatch {
    pub bytes: Vec<u8>,
    /// What the target will have been told last.
    access: Option<Arc<MemoryAccess>>,
}

impl EventBatch {
    #[inline]
    fn header(&mut self, kind: EventKind, op: AmoOp, place: Place, len: usize) {
        let (segment, offset) = (place.segment as u16, place.offset as u64);
        let header = EventHeader { kind, op: op as u8, segment, len: len as u32, offset };
        self.bytes.extend_from_slice(bytes_of(&header));
    }

    #[inline]
    pub fn push(&mut self, kind: EventKind, place: Place, payload: &[u8]) {
        self.header(kind, AmoOp::Fetch, place, payload.len());
        self.bytes.extend_from_slice(payload);
    }

    /// Says whose the next events are.
    #[inline]
    pub fn by(&mut self, access: &Arc<MemoryAccess>) -> &mut Self {
        if self.access.as_ref().is_none_or(|last| last.serial != access.serial) {
            if self.access.as_ref().is_none_or(|last| !Arc::ptr_eq(&last.clock, &access.clock)) {
                self.push(EventKind::Clock, NOWHERE, access.clock.as_bytes());
            }
            self.push(EventKind::Stamp, NOWHERE, bytes_of(&access.stamp));
            self.access = Some(access.clone());
        }
        self
    }

    /// The start of `extent` is that of `place`.
    pub fn touch(&mut self, place: Place, Extent { len, count, stride, .. }: Extent) {
        self.push(EventKind::Touch, place, bytes_of(&[len as u64, count as u64, stride as u64]));
    }

    /// # Safety
    /// `from` is readable for `len` bytes.
    #[inline]
    pub unsafe fn write(&mut self, place: Place, from: *const u8, len: usize) {
        self.header(EventKind::Write, AmoOp::Fetch, place, len);
        self.bytes.reserve(len);
        // SAFETY: the caller lends the bytes, and the copy fills the room that was just reserved.
        unsafe {
            copy::bytes(self.bytes.as_mut_ptr().add(self.bytes.len()), from, len);
            self.bytes.set_len(self.bytes.len() + len);
        }
    }

    #[inline]
    pub fn atomic(&mut self, kind: EventKind, place: Place, amo: Amo) {
        let operands = [amo.operand, amo.compare];
        self.header(kind, amo.op, place, size_of_val(&operands));
        self.bytes.extend_from_slice(bytes_of(&operands));
    }
}

/// Each event's header, place and payload.
fn events(mut batch: &[u8]) -> impl Iterator<Item = (EventHeader, Place, &[u8])> {
    std::iter::from_fn(move || {
        let (header, rest) = batch.split_first_chunk::<{ size_of::<EventHeader>() }>()?;
        let header: EventHeader = checked::pod_read_unaligned(header);
        let payload;
        (payload, batch) = rest.split_at(header.len as usize);
        Some((header, Place { segment: header.segment.into(), offset: header.offset as usize }, payload))
    })
}

/// Starts fetching the words that a batch names, and their histories, so that the misses overlap. False if it
/// names none.
pub fn prepare(job: &Job, memory: &OwnMemory, batch: &[u8]) -> bool {
    use EventKind::*;
    let mut names_any = false;
    for (header, place, _) in events(batch) {
        if let (Touch | Write | Update | Fetch | Signal, Some(word)) =
            (header.kind, job.segments.address(place, 1))
        {
            names_any = true;
            prefetch::<true>(word);
            memory.prefetch(word as usize);
        }
    }
    names_any
}

/// What one PE's batches have said so far.
#[derive(Clone, Default)]
pub struct EventSource {
    clock: Arc<Clock>,
    access: Option<Arc<MemoryAccess>>,
}

impl EventSource {
    /// Carries out a batch from `pe`, and gives the answer.
    pub fn apply(&mut self, job: &Job, memory: &mut OwnMemory, pe: usize, batch: &[u8]) -> Vec<u8> {
        let mut answer = Vec::new();
        for (EventHeader { kind, op, .. }, place, payload) in events(batch) {
            let address = |len| job.segments.address(place, len).expect("checked by its origin") as usize;
            let access = || self.access.as_ref().expect("a stamp comes first");
            let observe = |memory: &mut OwnMemory, len| {
                memory.observe(address(len)..address(len) + len, token_of(place), None, &access().clock)
            };
            match kind {
                EventKind::Clock => self.clock = Arc::new(Clock::from_bytes(payload)),
                EventKind::Stamp => {
                    self.access =
                        Some(MemoryAccess::new(checked::pod_read_unaligned(payload), self.clock.clone()));
                }
                EventKind::Touch => {
                    let [len, count, stride] =
                        bytemuck::pod_read_unaligned::<[u64; 3]>(payload).map(|n| n as usize);
                    memory.record(
                        Extent { start: address(len), len, count, stride: stride as isize },
                        access(),
                    );
                }
                EventKind::Write => {
                    let start = address(payload.len());
                    // SAFETY: the bytes are inside a segment, and no reference covers the target of a put.
                    unsafe { copy::bytes(start as *mut u8, payload.as_ptr(), payload.len()) };
                    memory.record(Extent::bytes(start, payload.len()), access());
                }
                EventKind::Update | EventKind::Fetch | EventKind::Signal => {
                    let [operand, compare] = bytemuck::pod_read_unaligned::<[u64; 2]>(payload);
                    let width = if access().stamp.width == 4 { Width::Four } else { Width::Eight };
                    let (op, word) = (checked::cast::<u8, AmoOp>(op), address(width as usize));
                    let own = job.near.get(job.pe).expect("a PE is near itself");
                    // SAFETY: the word is inside a segment, and its origin has checked that it is aligned.
                    let old = unsafe { own.atomic(word as *mut u8, Amo { op, width, operand, compare }) };
                    if kind == EventKind::Fetch {
                        answer = [bytes_of(&old), observe(memory, width as usize).as_bytes()].concat();
                    }
                    if kind == EventKind::Signal {
                        memory.signal(word, access(), (op == AmoOp::Set).then_some(operand));
                    } else {
                        memory.record(Extent::bytes(word, width as usize), access());
                    }
                }
                EventKind::Observe => {
                    answer = observe(memory, bytemuck::pod_read_unaligned(payload)).as_bytes().to_vec();
                }
                EventKind::Unlock => {
                    memory.release(SyncObject::Lock(address(1)), &Clock::from_bytes(payload))
                }
                EventKind::Lock => answer = memory.acquire(SyncObject::Lock(address(1))).as_bytes().to_vec(),
                EventKind::Message => {
                    let clock = Clock::from_bytes(payload);
                    memory.release(SyncObject::Messages(Some(pe)), &clock);
                    memory.release(SyncObject::Messages(None), &clock);
                }
            }
        }
        answer
    }
}
