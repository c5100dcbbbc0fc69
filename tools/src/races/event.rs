//! The events that one PE sends to another, and how their target carries them out.
//!
//! The target makes each write together with its record, under one lock. So whoever sees a flag finds what came
//! before it, on any transport. Only this library's own PEs write batches, so one that is malformed is a bug.

use std::mem::offset_of;
use std::sync::Arc;

use bytemuck::{CheckedBitPattern, NoUninit, bytes_of, checked};
use oneside_runtime::job::Job;
use oneside_symheap::Place;
use oneside_transports::{Amo, AmoOp, Width, copy, prefetch};

use super::access::{Extent, MemoryAccess, Stamp};
use super::clock::{Clock, Fact};
use super::memory::{OwnMemory, SyncObject};
use super::shadow::AHEAD;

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
    /// Any number of atomics that differ only in their offset and their operand, and fetch nothing.
    Updates,
    /// An operand and a comparand. One that fetches is answered with the old value and a clock.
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

/// What the atomics of an [`EventKind::Updates`] have in common, packed to be compared quickly.
#[derive(Clone, Copy)]
pub struct UpdateKey([u64; 3]);

impl UpdateKey {
    #[inline(always)]
    pub fn new(stamp: &Stamp, place: Place, amo: Amo) -> Self {
        let Stamp { issuer, time, thread, site, number, domain, .. } = *stamp;
        let [low, high] = issuer.context.to_le_bytes();
        let kind = [
            low,
            high,
            number,
            domain,
            amo.op as u8,
            amo.width as u8,
            place.segment as u8,
            issuer.strand as u8,
        ];
        Self([time, u64::from(thread) << 32 | u64::from(site), u64::from_le_bytes(kind)])
    }
}

/// Events for one PE, in order.
#[derive(Default)]
pub struct EventBatch {
    bytes: Vec<u8>,
    /// If the last event is of updates: their key, and where it starts.
    updates: Option<(UpdateKey, usize)>,
    /// What the target will have been told last.
    access: Option<Arc<MemoryAccess>>,
}

impl EventBatch {
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Gives `send` the events so far, and forgets them.
    pub fn drain<R>(&mut self, send: impl FnOnce(&[u8]) -> R) -> R {
        self.end_updates();
        let outcome = send(&self.bytes);
        self.bytes.clear();
        outcome
    }

    #[inline]
    fn end_updates(&mut self) {
        if let Some((_, start)) = self.updates.take() {
            let len = (self.bytes.len() - start - size_of::<EventHeader>()) as u32;
            self.bytes[start + offset_of!(EventHeader, len)..][..size_of_val(&len)]
                .copy_from_slice(bytes_of(&len));
        }
    }

    #[inline]
    fn header(&mut self, kind: EventKind, op: AmoOp, place: Place, len: usize) {
        self.end_updates();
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
        if self.access.as_ref().is_none_or(|last| !Arc::ptr_eq(last, access)) {
            self.introduce(access);
        }
        self
    }

    fn introduce(&mut self, access: &Arc<MemoryAccess>) {
        if self.access.as_ref().is_none_or(|last| !Arc::ptr_eq(&last.clock, &access.clock)) {
            self.push(EventKind::Clock, NOWHERE, access.clock.as_bytes());
        }
        self.push(EventKind::Stamp, NOWHERE, bytes_of(&access.stamp));
        self.access = Some(access.clone());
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

    /// An atomic that fetches nothing, and so has no comparand of its own.
    pub fn update(&mut self, access: &Arc<MemoryAccess>, place: Place, amo: Amo) {
        let key = UpdateKey::new(&access.stamp, place, amo);
        if !self.repeat(key, place, amo.operand) {
            self.by(access).header(EventKind::Updates, amo.op, place, 0);
            self.updates = Some((key, self.bytes.len() - size_of::<EventHeader>()));
            self.repeat(key, place, amo.operand);
        }
    }

    /// Adds an atomic to the last event, if that is of updates with `key`.
    #[inline(always)]
    pub fn repeat(&mut self, key: UpdateKey, place: Place, operand: u64) -> bool {
        let Some((UpdateKey([a, b, c]), _)) = self.updates else { return false };
        let is_same = a == key.0[0] && b == key.0[1] && c == key.0[2];
        if is_same {
            self.bytes.extend_from_slice(bytes_of(&[place.offset as u64, operand]));
        }
        is_same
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
        if let (Touch | Write | Updates | Fetch | Signal, Some(word)) =
            (header.kind, job.segments.address(place, 1))
        {
            names_any = true;
            prefetch::<true>(word);
            memory.prefetch(word as usize);
        }
    }
    names_any
}

fn width_of(access: &MemoryAccess) -> Width {
    if access.stamp.width == 4 { Width::Four } else { Width::Eight }
}

/// Carries out the `payload` of an [`EventKind::Updates`].
#[inline(never)]
fn apply_updates(
    job: &Job,
    memory: &mut OwnMemory,
    access: &Arc<MemoryAccess>,
    (op, segment): (AmoOp, usize),
    payload: &[u8],
) {
    let (own, width) = (job.near.get(job.pe).expect("a PE is near itself"), width_of(access));
    let (span, (updates, _)) = (job.segments.0[segment], payload.as_chunks());
    let end = span.len.saturating_sub(width as usize - 1);
    let read = |&update: &[u8; size_of::<[u64; 2]>()]| {
        let [offset, operand]: [u64; 2] = bytemuck::cast(update);
        assert!((offset as usize) < end, "checked by its origin");
        (span.base + offset as usize, operand)
    };
    // First, as an atomic instruction lets nothing overlap it.
    memory.record_words(updates.iter().map(|update| read(update).0), width as usize, access);
    for (index, update) in updates.iter().enumerate() {
        if let Some(later) = updates.get(index + AHEAD) {
            prefetch::<true>(read(later).0 as *const u8);
        }
        let (word, operand) = read(update);
        // SAFETY: the word is inside the segment, and its origin has checked that it is aligned.
        unsafe { own.atomic(word as *mut u8, Amo { op, width, operand, compare: operand }) };
    }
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
                EventKind::Updates => {
                    apply_updates(job, memory, access(), (checked::cast(op), place.segment), payload)
                }
                EventKind::Fetch | EventKind::Signal => {
                    let [operand, compare] = bytemuck::pod_read_unaligned::<[u64; 2]>(payload);
                    let width = width_of(access());
                    let (op, word) = (checked::cast::<u8, AmoOp>(op), address(width as usize));
                    let own = job.near.get(job.pe).expect("a PE is near itself");
                    // SAFETY: the word is inside a segment, and its origin has checked that it is aligned.
                    let old = unsafe { own.atomic(word as *mut u8, Amo { op, width, operand, compare }) };

                    if kind == EventKind::Signal {
                        memory.signal(word, access(), (op == AmoOp::Set).then_some(operand));
                    } else {
                        answer = [bytes_of(&old), observe(memory, width as usize).as_bytes()].concat();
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
