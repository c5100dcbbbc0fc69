//! A context's operations, in a job that looks for races.
//!
//! The program's writes and atomics travel as events, and their target makes them. Gets and long puts go by the
//! transport, after the events before them. The library's own operations pass through unseen.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use oneside_runtime::hooks::NumberKind;
use oneside_transports::{Amo, AmoOp, ContextOps, Failures, Mode, Remote, Result, Shape, SignalUpdate};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Detector;
use super::access::{AccessEnd, AccessRole, Extent, LARGEST_FLAG, MemoryAccess, Stamp};
use super::clock::{Clock, Fact, Issuer};
use super::event::{EventBatch, EventKind, UpdateKey, token_of};
use super::instrumentation::is_linked;
use super::streams::Dispatch;
use super::threads::{Announced, ProgramThread};
use crate::sites;

/// A put that would make longer events than this is worth the round trips of going by the transport.
const LONGEST_EVENTS: usize = 64 << 10;
const EVENT_OVERHEAD: usize = 16;

pub struct RaceOps {
    detector: &'static Detector,
    inner: Box<dyn ContextOps>,
    context: u16,
    /// A bit for each strand that has left an operation open, modulo their number.
    users: AtomicU64,
    /// The next write is likely to be a flag.
    follows_fence: AtomicBool,
    /// By target: what the non-blocking atomics have fetched, which the program learns at the quiet.
    fetched: Mutex<FxHashMap<usize, Clock>>,
}

fn local_extent(address: *const u8, shape: Shape) -> Extent {
    Extent { start: address as usize, len: shape.block, count: shape.count, stride: shape.local_stride }
}

fn remote_extent(shape: Shape) -> Extent {
    Extent { start: 0, len: shape.block, count: shape.count, stride: shape.remote_stride }
}

/// How an access ends that a non-blocking call leaves `open`.
fn end_for(mode: Mode, open: AccessEnd) -> AccessEnd {
    if mode == Mode::Nbi { open } else { AccessEnd::Return }
}

fn atomic_stamp(stamp: Stamp, amo: Amo) -> Stamp {
    let (role, end) = match amo.op {
        AmoOp::Fetch => (AccessRole::AtomicRead, AccessEnd::Quiet),
        _ => (AccessRole::AtomicWrite, AccessEnd::Delivery),
    };
    Stamp { role, end, width: amo.width as u8, ..stamp }
}

impl RaceOps {
    pub fn new(detector: &'static Detector, inner: Box<dyn ContextOps>) -> Self {
        let mut taken = detector.contexts.lock();
        let context = (0..).find(|number| !taken.contains(number)).expect("fewer contexts than numbers");
        taken.insert(context);
        Self {
            detector,
            inner,
            context,
            users: 0.into(),
            follows_fence: false.into(),
            fetched: Mutex::default(),
        }
    }

    /// Runs `body` with a stamp for `pe`, if the operation is the program's.
    #[inline]
    fn watched<R>(&self, pe: usize, body: impl FnOnce(&mut ProgramThread, Stamp) -> R) -> Option<R> {
        self.detector.with_announced(|thread, announced| {
            thread.commit();
            let stamp = self.stamp(thread, announced, pe);
            thread.call(announced.site, |thread| body(thread, stamp))
        })
    }

    #[inline(always)]
    fn stamp(
        &self,
        thread: &ProgramThread,
        Announced { site, kind: [number, domain] }: Announced,
        pe: usize,
    ) -> Stamp {
        let issuer = Issuer { context: self.context, strand: thread.strand_number, ..Issuer::default() };
        Stamp { issuer, target: pe as u32, number, domain, ..thread.stamp(AccessRole::Get, site) }
    }

    #[inline]
    fn begin(&self, thread: &ProgramThread, stamp: Stamp) -> Arc<MemoryAccess> {
        let access = thread.strand.lock().begin(stamp).clone();
        let user = 1 << (access.stamp.issuer.strand % 64);
        if self.users.load(Ordering::Relaxed) & user == 0 {
            self.users.fetch_or(user, Ordering::Relaxed);
        }
        access
    }

    /// Posts events that write. Unless it is an atomic, one to this PE is made at once, as the program may load it.
    #[inline]
    fn post(&self, pe: usize, is_urgent: bool, fill: impl FnOnce(&mut EventBatch)) {
        let follows_fence = self.follows_fence.load(Ordering::Relaxed);
        if follows_fence {
            self.follows_fence.store(false, Ordering::Relaxed);
        }
        self.detector.streams.post(
            pe,
            if is_urgent || follows_fence { Dispatch::Now } else { Dispatch::Held },
            fill,
        );
    }

    /// # Safety
    /// As for [`ContextOps::write`].
    unsafe fn put(
        &self,
        thread: &ProgramThread,
        stamp: Stamp,
        (to, from): (Remote, *const u8),
        shape: Shape,
        mode: Mode,
    ) -> Result<()> {
        let is_flag = shape.bytes() <= LARGEST_FLAG;
        let token = if is_flag && stamp.token == 0 { token_of(to.place) } else { stamp.token };
        let source =
            Stamp { role: AccessRole::Source, end: end_for(mode, AccessEnd::Delivery), token, ..stamp };
        thread.touch(local_extent(from, shape), source);
        let role = if is_flag { AccessRole::FlagPut } else { AccessRole::Put };
        let answers = if is_flag && !is_linked() { self.detector.streams.flags_arrived() } else { 0 };
        let access = self.begin(thread, Stamp { role, end: AccessEnd::Delivery, answers, ..stamp });
        if shape.bytes() + shape.count * EVENT_OVERHEAD > LONGEST_EVENTS {
            let streams = self.detector.streams;
            streams
                .answer(streams.ask(to.pe, |batch| batch.by(&access).touch(to.place, remote_extent(shape))));
            // SAFETY: the target is inside its segment, and `from` is lent until the quiet that ends the put
            // here.
            return unsafe { self.inner.write(to, from, shape, mode) }.and(self.inner.quiet(Some(to.pe)));
        }
        self.post(to.pe, to.pe == self.detector.job.pe, |batch| {
            for index in 0..shape.count as isize {
                let (to, from) = (
                    to.offset(index * shape.remote_stride),
                    from.wrapping_offset(index * shape.local_stride),
                );
                // SAFETY: the caller lends each block of the source.
                unsafe { batch.by(&access).write(to.place, from, shape.block) };
            }
        });
        Ok(())
    }

    #[inline(always)]
    fn update(&self, thread: &mut ProgramThread, announced: Announced, at: Remote, amo: Amo) {
        thread.commit();
        let stamp = Stamp { time: thread.repeated_time(), ..self.stamp(thread, announced, at.pe) };
        if !self.detector.streams.repeat(at, UpdateKey::new(&stamp, at.place, amo), amo.operand) {
            self.begin_updates(thread, announced, at, amo);
        }
    }

    #[inline(never)]
    fn begin_updates(&self, thread: &mut ProgramThread, announced: Announced, at: Remote, amo: Amo) {
        thread.call(announced.site, |thread| {
            let access = self.begin(thread, atomic_stamp(self.stamp(thread, announced, at.pe), amo));
            self.post(at.pe, amo.op == AmoOp::Set, |batch| batch.update(&access, at.place, amo));
        });
    }

    /// # Safety
    /// `fetched` is writable for the width of `amo`.
    #[inline(never)]
    unsafe fn fetch(
        &self,
        thread: &ProgramThread,
        announced: Announced,
        (at, fetched): (Remote, *mut u8),
        amo: Amo,
        mode: Mode,
    ) {
        let stamp = self.stamp(thread, announced, at.pe);
        let (streams, remote) = (self.detector.streams, atomic_stamp(stamp, amo));
        let access = match mode {
            Mode::Nbi => self.begin(thread, remote),
            Mode::Blocking => thread.strand.lock().begin_release(Stamp { end: AccessEnd::Return, ..remote }),
        };
        let answer = streams
            .answer(streams.ask(at.pe, |batch| batch.by(&access).atomic(EventKind::Fetch, at.place, amo)));
        let (old, clock) = answer.split_first_chunk().expect("a value comes first");
        // SAFETY: the caller lends `fetched`.
        unsafe { amo.width.store(fetched, u64::from_ne_bytes(*old)) };
        if mode == Mode::Nbi {
            let dest = Stamp { role: AccessRole::Dest, end: AccessEnd::Quiet, ..stamp };
            thread.touch(Extent::bytes(fetched as usize, amo.width as usize), dest);
            self.fetched.lock().entry(at.pe).or_default().join(&Clock::from_bytes(clock));
        } else {
            let mut strand = thread.strand.lock();
            strand.reached(self.context, stamp.target);
            strand.acquire(&Clock::from_bytes(clock));
        }
    }

    /// A fence or a quiet by this thread, after which `fact` holds of the operations before it.
    fn order(&self, thread: &mut ProgramThread, fact: impl Fn(Issuer) -> Fact) {
        thread.commit();
        let users = self.users.load(Ordering::Relaxed);
        thread.strand.lock().order(self.context, |strand| users >> (strand % 64) & 1 == 1, fact);
    }

    /// All operations on `only`, or on every PE, are complete.
    fn quieted(&self, only: Option<usize>) {
        let Some(detector) = super::running() else { return };
        detector.with_thread(|thread| {
            self.order(thread, |issuer| Fact::quieted(issuer, only.map(|pe| pe as u32)));
            let mut fetched = self.fetched.lock();
            let due = fetched.extract_if(|&pe, _| only.is_none_or(|only| only == pe));
            due.for_each(|(_, clock)| thread.strand.lock().acquire(&clock));
        });
        if only.is_none() {
            detector.watch.take_back(self.context);
        }
    }
}

impl Drop for RaceOps {
    fn drop(&mut self) {
        self.detector.contexts.lock().remove(&self.context);
    }
}

// SAFETY: an event holds a copy of what it writes, and all that is fetched is in place on return. The rest is
// passed on to the inner operations.
unsafe impl ContextOps for RaceOps {
    unsafe fn write(&self, to: Remote, from: *const u8, shape: Shape, mode: Mode) -> Result<()> {
        // SAFETY: the target is inside its segment, and `from` is lent for as long as `mode` says.
        unsafe {
            let watched =
                self.watched(to.pe, |thread, stamp| self.put(thread, stamp, (to, from), shape, mode));
            watched.unwrap_or_else(|| self.inner.write(to, from, shape, mode))
        }
    }

    unsafe fn read(&self, from: Remote, to: *mut u8, shape: Shape, mode: Mode) -> Result<()> {
        let streams = self.detector.streams;
        self.watched(from.pe, |thread, stamp| {
            let stamp = Stamp { end: end_for(mode, AccessEnd::Quiet), ..stamp };
            let access = self.begin(thread, stamp);
            streams.complete([from.pe].into_iter(), false);
            // Constants lie past the segments, and nothing writes them.
            if self.detector.job.segments.address(from.place, 1).is_some() {
                streams.post(from.pe, Dispatch::Notice, |batch| {
                    batch.by(&access).touch(from.place, remote_extent(shape))
                });
            }
            if mode == Mode::Blocking {
                thread.strand.lock().reached(self.context, stamp.target);
            }
            thread.touch(local_extent(to, shape), Stamp { role: AccessRole::Dest, ..stamp });
        });
        // SAFETY: the source is inside its segment, and `to` is lent for as long as `mode` says.
        unsafe { self.inner.read(from, to, shape, mode) }
    }

    unsafe fn write_signal(
        &self,
        to: Remote,
        from: *const u8,
        len: usize,
        signal: SignalUpdate,
        mode: Mode,
    ) -> Result<()> {
        let watched = self.watched(to.pe, |thread, stamp| {
            let stamp = Stamp { token: Fact::token(thread.strand.lock().tick()), ..stamp };
            if len > 0 {
                // SAFETY: the target is inside its segment, and `from` is lent for as long as `mode` says.
                unsafe { self.put(thread, stamp, (to, from), Shape::contiguous(len), mode) }?;
            }
            let (role, number) = (AccessRole::Signal, NumberKind::Unknown as u8);
            let access =
                self.begin(thread, Stamp { role, end: AccessEnd::Delivery, width: 8, number, ..stamp });
            self.follows_fence.store(false, Ordering::Relaxed);
            self.detector.streams.post(to.pe, Dispatch::ForCall, |batch| {
                batch.by(&access).atomic(EventKind::Signal, signal.place, signal.amo())
            });
            Ok(())
        });
        // SAFETY: both places are inside their segments, and `from` is lent for as long as `mode` says.
        watched.unwrap_or_else(|| unsafe { self.inner.write_signal(to, from, len, signal, mode) })
    }

    unsafe fn atomic(&self, at: Remote, amo: Amo, fetched: *mut u8, mode: Mode) -> Result<()> {
        let watched = self.detector.with_announced(|thread, announced| {
            if fetched.is_null() {
                self.update(thread, announced, at, amo);
            } else {
                thread.commit();
                // SAFETY: the caller lends `fetched`.
                thread.call(announced.site, |thread| unsafe {
                    self.fetch(thread, announced, (at, fetched), amo, mode)
                });
            }
        });
        // SAFETY: the word is aligned and inside its segment, and `fetched` is null or lent.
        watched.map_or_else(|| unsafe { self.inner.atomic(at, amo, fetched, mode) }, Ok)
    }

    unsafe fn offer_update(&self, at: Remote, amo: Amo, kind: [u8; 2]) -> bool {
        let taken = self.detector.with_program(
            #[inline(always)]
            |thread| self.update(thread, Announced { site: sites::here(), kind }, at, amo),
        );
        taken.is_some()
    }

    fn fence(&self) -> Result<()> {
        let Detector { job, streams, watch, .. } = self.detector;
        if self.detector.is_running() {
            // The program's stores do not go by the streams.
            streams.complete(watch.exposed().into_iter().chain([job.pe]), false);
            self.follows_fence.store(true, Ordering::Relaxed);
            self.detector.with_thread(|thread| {
                self.order(thread, Fact::fenced);
                thread.strand.lock().reached(self.context, job.pe as u32);
            });
        }
        self.inner.fence()
    }

    fn quiet(&self, only: Option<usize>) -> Result<()> {
        self.detector.streams.complete(only.map_or(0..self.detector.job.npes, |pe| pe..pe + 1), false);
        self.follows_fence.store(true, Ordering::Relaxed);
        let outcome = self.inner.quiet(only);
        self.quieted(only);
        outcome
    }

    fn failures(&self) -> Failures {
        self.inner.failures()
    }

    fn set_batching(&self, on: bool) -> Result<()> {
        self.inner.set_batching(on)
    }
}
