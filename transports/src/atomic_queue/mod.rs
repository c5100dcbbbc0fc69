//! Lets a stream of non-fetching atomics on near PEs overlap their cache misses.
//!
//! A call is too long for a core to have more than a few misses in flight. So a stream is queued in batches, and
//! one tight loop prefetches the words of a batch while it performs the batch before, in order. Samples tell a
//! stream: many operations, quickly, all over a large object. Anything else lands at once.
//!
//! Whatever must follow the queued operations ends the stream first. A timer ends one whose thread has stopped.
//!
//! A lock for each operation would cost as much as the operation. So only one thread ever adds to a context's
//! queue, the first to have a stream there, and it takes the lock once for each batch. Any thread may empty it.

mod sampler;

use std::cell::{Cell, UnsafeCell};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering, compiler_fence};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use oneside_process::thread;
use parking_lot::Mutex;

use self::sampler::{PERIOD, Sampler, this_thread};
use crate::wait::WakeFlags;
use crate::{Amo, AmoOp, Width};

/// Enough to cover the latency of memory.
const BATCH: usize = 64;
const DEPTH: usize = 2 * BATCH;
/// An object below this size is likely to stay in the caches.
const LARGE: usize = 16 << 20;
/// After a long stream has ended, the next is expected, and is looked for after so many.
const RESUMPTION: u32 = 4;
const TICK: Duration = Duration::from_millis(1);
/// The timer outlasts a stream by so many ticks, so that the next need not wake it.
const IDLE_TICKS: u32 = 100;

/// The first address of the large objects, and the bytes from there to the end of the last.
static LARGE_OBJECTS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
/// The streams that are on or lately were, and whether there is any.
static WATCHED: Mutex<Vec<Arc<AtomicStream>>> = Mutex::new(Vec::new());
static IS_WATCHING: AtomicBool = AtomicBool::new(false);
/// A forked child has no timer, and its queues hold what its parent will perform.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Runs `work`, which may take the queues' locks. `None` in a forked child, and in a signal handler that has
/// interrupted such work.
fn if_lockable<T>(work: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
    if IS_FORKED.load(Ordering::Relaxed) || IS_INSIDE.replace(true) {
        return None;
    }
    compiler_fence(Ordering::SeqCst);
    let value = work();
    compiler_fence(Ordering::SeqCst);
    IS_INSIDE.set(false);
    Some(value)
}

/// There is a symmetric object of `len` bytes at this PE's `address`. One thread at a time calls this.
#[inline]
pub fn note_object(address: usize, len: usize) {
    if len >= LARGE {
        let [first, span] = [0, 1].map(|index| LARGE_OBJECTS[index].load(Ordering::Relaxed));
        let (first, end) = if span == 0 {
            (address, address + len)
        } else {
            (first.min(address), (first + span).max(address + len))
        };
        LARGE_OBJECTS[0].store(first, Ordering::Relaxed);
        LARGE_OBJECTS[1].store(end - first, Ordering::Relaxed);
    }
}

/// Performs what is queued on any context, for a thread that is about to wait for other PEs.
#[inline(always)]
pub fn flush_all() {
    #[cold]
    fn flush() {
        if_lockable(|| WATCHED.lock().iter().for_each(|stream| stream.flush(&mut stream.state.lock())));
    }
    if IS_WATCHING.load(Ordering::Acquire) {
        flush();
    }
}

#[derive(Clone, Copy)]
struct Update {
    word: usize,
    operand: u64,
    op: AmoOp,
    width: Width,
    wake_flags: &'static WakeFlags,
}

impl Update {
    #[inline(always)]
    fn perform(self) {
        let amo = Amo { op: self.op, width: self.width, operand: self.operand, compare: 0 };
        // SAFETY: `push` takes only a word that stays mapped, aligned and unreferenced until the stream ends.
        unsafe { amo.apply(self.word as *mut u8) };
        self.wake_flags.data.notify();
    }

    #[inline(always)]
    fn prefetch(&self) {
        crate::indexed::prefetch::<true>(self.word as *const u8);
    }
}

#[derive(Default)]
struct StreamState {
    /// The operations that have been performed.
    performed: usize,
    /// How many had been pushed when the stream began, and at the timer's last tick.
    began_at: usize,
    ticked_at: usize,
    /// For how many ticks the timer has found it off, if that is watching.
    idle_ticks: Option<u32>,
    sampler: Sampler,
}

/// A ring of operations, with one producer, and one consumer at a time: whoever holds `state`.
struct AtomicStream {
    /// The producer, or 0 until there is one.
    owner: AtomicUsize,
    is_on: AtomicBool,
    /// Only the owner writes these two. The first keeps its signal handlers out.
    is_pushing: AtomicBool,
    pushed: AtomicUsize,
    ring: [UnsafeCell<Option<Update>>; DEPTH],
    state: Mutex<StreamState>,
}

// SAFETY: a slot is written only by the owner, after the lock has shown that its last operation was performed. It
// is read only under the lock, after `pushed` has shown that it was written.
unsafe impl Sync for AtomicStream {}

impl Default for AtomicStream {
    fn default() -> Self {
        Self {
            owner: 0.into(),
            is_on: false.into(),
            is_pushing: false.into(),
            pushed: 0.into(),
            ring: [const { UnsafeCell::new(None) }; DEPTH],
            state: Mutex::default(),
        }
    }
}

impl AtomicStream {
    /// Queues `update`, if the stream is on and is this thread's.
    #[inline(always)]
    fn push(&self, update: Update) -> bool {
        let may_push = self.owner.load(Ordering::Relaxed) == this_thread()
            && !self.is_pushing.load(Ordering::Relaxed)
            && !IS_FORKED.load(Ordering::Relaxed);
        if !may_push {
            return false;
        }
        self.is_pushing.store(true, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
        let index = self.pushed.load(Ordering::Relaxed);
        let is_taken =
            self.is_on.load(Ordering::Relaxed) && (!index.is_multiple_of(BATCH) || self.make_room());
        if is_taken {
            // SAFETY: this is the owner, and at the start of this batch `make_room` left one other at most.
            unsafe { self.ring[index % DEPTH].get().write(Some(update)) };
            self.pushed.store(index + 1, Ordering::Release);
        }
        compiler_fence(Ordering::SeqCst);
        self.is_pushing.store(false, Ordering::Relaxed);
        is_taken
    }

    /// Performs all but the latest batch, if it can have the lock.
    #[inline(never)]
    fn make_room(&self) -> bool {
        if_lockable(|| self.perform_all_but(BATCH, &mut self.state.lock())).is_some()
    }

    /// Performs all but the `latest` operations, and meanwhile prefetches those.
    fn perform_all_but(&self, latest: usize, state: &mut StreamState) {
        let pushed = self.pushed.load(Ordering::Acquire);
        // SAFETY: each index below is from `performed` up to `pushed`, and `state` shows that the lock is held.
        let queued = |index: usize| unsafe { *self.ring[index % DEPTH].get() };
        let first = state.performed;
        let kept = first.max(pushed.saturating_sub(latest));
        for step in 0..(kept - first).max(pushed - kept) {
            if kept + step < pushed
                && let Some(next) = queued(kept + step)
            {
                next.prefetch();
            }
            if first + step < kept
                && let Some(due) = queued(first + step)
            {
                due.perform();
            }
        }
        state.performed = kept;
    }

    fn flush(&self, state: &mut StreamState) {
        self.perform_all_but(BATCH, state);
        self.perform_all_but(0, state);
    }

    /// On another thread than the owner, this may miss an operation that is being pushed.
    fn stop(&self, state: &mut StreamState) {
        self.is_on.store(false, Ordering::Relaxed);
        self.flush(state);
    }

    /// Ends a stream that has slowed down, and performs what a stop has missed. False once there is no more
    /// reason to watch it.
    fn tick(&self, state: &mut StreamState) -> bool {
        let pushed = self.pushed.load(Ordering::Relaxed);
        // One that began since the last tick has not had its time.
        if state.idle_ticks != Some(0) && pushed - state.ticked_at < PERIOD as usize {
            self.stop(state);
        }
        state.ticked_at = pushed;
        let is_on = self.is_on.load(Ordering::Relaxed);
        state.idle_ticks = state
            .idle_ticks
            .map(|ticks| if is_on { 1 } else { ticks + 1 })
            .filter(|&ticks| ticks < IDLE_TICKS);
        state.idle_ticks.is_some()
    }
}

fn timer() -> Option<&'static Thread> {
    static TIMER: OnceLock<Option<Thread>> = OnceLock::new();
    let keep_time = || loop {
        while WATCHED.lock().is_empty() {
            std::thread::park();
        }
        std::thread::sleep(TICK);
        let mut watched = WATCHED.lock();
        watched.retain(|stream| stream.state.try_lock().is_none_or(|mut state| stream.tick(&mut state)));
        IS_WATCHING.store(!watched.is_empty(), Ordering::Release);
    };
    extern "C" fn in_child() {
        IS_FORKED.store(true, Ordering::Relaxed);
    }
    let start = || {
        // SAFETY: the handler only stores, and the library is never unloaded.
        (unsafe { libc::pthread_atfork(None, None, Some(in_child)) } == 0).then_some(())?;
        Some(thread::spawn("atomics", keep_time).ok()?.thread().clone())
    };
    TIMER.get_or_init(start).as_ref()
}

/// One context's queue, and the gate that keeps its other operations from overtaking.
pub struct AtomicQueue {
    /// The lengths of the segments that the near path may reach, which are 0 in a stream.
    open: [AtomicUsize; 2],
    lens: [usize; 2],
    /// The operations until the next sample, or 0 if there will be none.
    countdown: AtomicU32,

    /// Whether operations may be queued. Only the stream's owner can be sure that none is, and clears this.
    is_streaming: AtomicBool,
    stream: OnceLock<Arc<AtomicStream>>,
}

impl AtomicQueue {
    /// For a near path that serves two segments of these lengths.
    pub fn new(lens: [usize; 2]) -> Self {
        Self {
            open: lens.map(AtomicUsize::new),
            lens,
            countdown: PERIOD.into(),
            is_streaming: false.into(),
            stream: OnceLock::new(),
        }
    }

    /// How much of a segment the near path may reach now.
    #[inline(always)]
    pub fn open_len(&self, segment: usize) -> usize {
        self.open[segment].load(Ordering::Relaxed)
    }

    /// The word that [`AtomicQueue::open_len`] reads.
    pub fn open_len_word(&self, segment: usize) -> &AtomicUsize {
        &self.open[segment]
    }

    /// Whether operations may be queued.
    #[inline(always)]
    pub fn is_streaming(&self) -> bool {
        self.is_streaming.load(Ordering::Acquire)
    }

    fn set_open(&self, is_open: bool) {
        (0..2).for_each(|segment| {
            self.open[segment].store(self.lens[segment] * usize::from(is_open), Ordering::Release)
        });
    }

    /// Counts a non-fetching atomic on this PE's symmetric `address`. One that is to be sampled is not counted,
    /// and has to go through [`AtomicQueue::push`]. So the near path has nothing left to do after its atomic.
    #[inline(always)]
    pub fn is_sample_due(&self, address: usize) -> bool {
        if address.wrapping_sub(LARGE_OBJECTS[0].load(Ordering::Relaxed))
            < LARGE_OBJECTS[1].load(Ordering::Relaxed)
        {
            crate::cold_path();
            match self.countdown.load(Ordering::Relaxed) {
                0 => {}
                1 => return true,
                left => self.countdown.store(left - 1, Ordering::Relaxed),
            }
        }
        false
    }

    #[cold]
    #[inline(never)]
    fn sample(&self, address: usize) {
        let stream = self.stream.get_or_init(Arc::default);
        let mut state = stream.state.lock();
        let is_stream = state.sampler.sample(address)
            && [0, this_thread()].contains(&stream.owner.load(Ordering::Relaxed))
            && timer().is_some();
        let countdown = if state.sampler.is_worthwhile() { PERIOD } else { 0 };
        self.countdown.store(countdown, Ordering::Relaxed);
        if !is_stream && self.is_streaming() {
            self.stop(stream, &mut state);
        } else if is_stream && !stream.is_on.load(Ordering::Relaxed) {
            stream.owner.store(this_thread(), Ordering::Relaxed);
            self.is_streaming.store(true, Ordering::Relaxed);
            stream.is_on.store(true, Ordering::Relaxed);
            self.set_open(false);
            state.began_at = stream.pushed.load(Ordering::Relaxed);
            if state.idle_ticks.replace(0).is_none() {
                drop(state);
                let mut watched = WATCHED.lock();
                watched.push(Arc::clone(stream));
                IS_WATCHING.store(true, Ordering::Release);
                timer().inspect(|timer| timer.unpark());
            }
        }
    }

    fn stop(&self, stream: &AtomicStream, state: &mut StreamState) {
        stream.stop(state);
        self.set_open(true);
        if stream.owner.load(Ordering::Relaxed) == this_thread() && !stream.is_pushing.load(Ordering::Relaxed)
        {
            self.is_streaming.store(false, Ordering::Release);
        }
    }

    /// Performs `amo` on `word` after those that are queued, now or later, and then notifies `wake_flags`.
    /// The word is at `address` on this PE.
    ///
    /// # Safety
    /// As for [`Amo::apply`], until the next [`AtomicQueue::end_stream`].
    #[inline(always)]
    pub unsafe fn push(&self, address: usize, word: *mut u8, amo: Amo, wake_flags: &'static WakeFlags) {
        let update =
            Update { word: word as usize, operand: amo.operand, op: amo.op, width: amo.width, wake_flags };
        match self.stream.get().filter(|stream| stream.push(update)) {
            Some(stream) if stream.is_on.load(Ordering::Relaxed) => {}
            // The timer may have stopped watching while this thread had no core.
            Some(_) => self.end_stream(),
            None => {
                self.end_stream();
                update.perform();
            }
        }
        if self.is_sample_due(address) {
            if_lockable(|| self.sample(address));
        }
    }

    /// Performs what is queued, and opens the near path again.
    #[inline(always)]
    pub fn end_stream(&self) {
        #[cold]
        #[inline(never)]
        fn end(queue: &AtomicQueue) {
            let Some(stream) = queue.stream.get() else { return };
            if_lockable(|| {
                let mut state = stream.state.lock();
                let len = stream.pushed.load(Ordering::Relaxed) - state.began_at;
                if stream.is_on.load(Ordering::Relaxed) && len >= BATCH {
                    queue.countdown.store(RESUMPTION, Ordering::Relaxed);
                }
                queue.stop(stream, &mut state);
            });
        }
        if self.is_streaming() {
            end(self);
        }
    }
}

impl Drop for AtomicQueue {
    fn drop(&mut self) {
        self.end_stream();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::*;

    /// Adds and xors do not commute, so the result shows whether each has landed in its turn.
    fn push_and_flush(stream: &AtomicStream, count: u64) {
        let (word, wake_flags, mut expected) = (AtomicU64::new(0), &*Box::leak(Box::default()), 0u64);
        stream.owner.store(this_thread(), Ordering::Relaxed);
        stream.is_on.store(true, Ordering::Relaxed);
        for step in 0..count {
            let operand = (step + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let op = if step % 2 == 0 { AmoOp::Add } else { AmoOp::Xor };
            assert!(stream.push(Update {
                word: word.as_ptr() as usize,
                operand,
                op,
                width: Width::Eight,
                wake_flags
            }));
            expected = if op == AmoOp::Add { expected.wrapping_add(operand) } else { expected ^ operand };
        }
        stream.flush(&mut stream.state.lock());
        assert_eq!(word.into_inner(), expected, "{count} operations");
    }

    #[test]
    fn operations_land_in_order_wherever_a_flush_falls() {
        let stream = AtomicStream::default();
        (0..=3 * DEPTH as u64).for_each(|count| push_and_flush(&stream, count));
    }

    #[test]
    fn operations_land_in_order_while_another_thread_flushes() {
        let stream = AtomicStream::default();
        std::thread::scope(|threads| {
            let owner = threads.spawn(|| push_and_flush(&stream, 300_000));
            while !owner.is_finished() {
                stream.flush(&mut stream.state.lock());
            }
        });
    }
}
