//! Lets a stream of non-fetching atomics on near PEs overlap their cache misses.
//!
//! A call is too long for a core to have more than a few misses in flight. So a stream is queued in batches, and
//! one tight loop prefetches the words of a batch while it performs the batch before, in order. Samples tell a
//! stream: many operations, quickly, all over a large object. Anything else lands at once.
//!
//! Whatever must follow the queued operations ends the stream first. A timer ends one whose thread has stopped.

use std::arch::asm;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering, compiler_fence};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use oneside_process::thread;
use parking_lot::Mutex;
use try_lock::{Locked, TryLock};

use crate::wait::WakeFlags;
use crate::{Amo, AmoOp, Width};

/// Enough to cover the latency of memory.
const BATCH: usize = 32;
const DEPTH: usize = 2 * BATCH;
/// An object below this size is likely to stay in the caches.
const LARGE: usize = 16 << 20;
/// One operation in this many is sampled.
const PERIOD: u32 = 256;
/// After a long stream has ended, the next is expected, and is looked for after so many.
const RESUMPTION: u32 = 4;
/// The last samples of a stream are all this far from each other, and this soon after each other.
const SCATTER: usize = 256 << 10;
const SAMPLE_GAP: Duration = Duration::from_micros(PERIOD as u64);
/// Counting on a cache line that threads take from each other would cost more than any stream gains.
const MOST_HANDOVERS: u32 = 8;
const TICK: Duration = Duration::from_millis(1);
/// The timer outlasts a stream by so many ticks, so that the next need not wake it.
const IDLE_TICKS: u32 = 100;

/// The first address of the large objects, and the bytes from there to the end of the last.
static LARGE_OBJECTS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
static STREAMS: AtomicUsize = AtomicUsize::new(0);
static WATCHED: Mutex<Vec<Arc<StreamLock>>> = Mutex::new(Vec::new());
/// A forked child has no timer, and its queues hold what its parent will perform.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Runs `work`, which may take the queues' locks. `None` in a forked child, and in a signal handler that has
/// interrupted such work.
#[inline(always)]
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
        if_lockable(|| WATCHED.lock().iter().for_each(|shared| shared.lock().flush()));
    }
    if STREAMS.load(Ordering::Acquire) != 0 {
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
        // SAFETY: the caller of `push` has vouched for the word until the stream ends.
        unsafe { amo.apply(self.word as *mut u8) };
        self.wake_flags.data.notify();
    }

    #[inline(always)]
    fn prefetch(&self) {
        // SAFETY: a prefetch is a hint, which faults on no address.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("prefetchw [{}]", in(reg) self.word, options(nostack, readonly, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("prfm pstl1keep, [{}]", in(reg) self.word, options(nostack, readonly, preserves_flags));
        }
    }
}

#[derive(Default)]
struct AtomicStream {
    is_on: bool,
    batches: [[Option<Update>; BATCH]; 2],
    /// The operations so far, and as many when the stream began and at the timer's last tick.
    pushed: usize,
    began_at: usize,
    ticked_at: usize,
    /// For how many ticks the timer has found it off, if that is watching.
    idle_ticks: Option<u32>,
    /// The latest first.
    samples: [usize; 4],
    sampled: Option<(Instant, libc::pthread_t)>,
    handovers: u32,
}

impl AtomicStream {
    #[inline(always)]
    fn push(&mut self, update: Update) {
        self.batches.as_flattened_mut()[self.pushed % DEPTH] = Some(update);
        self.pushed += 1;
        if self.pushed.is_multiple_of(BATCH) {
            self.advance();
        }
    }

    /// Prefetches the batch of the latest operation, and performs the one before it.
    #[inline(never)]
    fn advance(&mut self) {
        let [first, second] = &mut self.batches;
        let is_first_newer = self.pushed.wrapping_sub(1) % DEPTH < BATCH;
        let (newer, older) = if is_first_newer { (first, second) } else { (second, first) };
        for (next, due) in newer.iter().zip(older) {
            if let Some(next) = next {
                next.prefetch();
            }
            if let Some(due) = due.take() {
                due.perform();
            }
        }
    }

    fn flush(&mut self) {
        self.advance();
        self.batches.as_flattened_mut().iter_mut().filter_map(Option::take).for_each(Update::perform);
    }

    fn stop(&mut self) {
        if std::mem::take(&mut self.is_on) {
            self.flush();
            STREAMS.fetch_sub(1, Ordering::Release);
        }
    }

    /// Whether the samples up to this one show a stream.
    fn sample(&mut self, address: usize) -> bool {
        // SAFETY: it has no conditions.
        let (now, thread) = (Instant::now(), unsafe { libc::pthread_self() });
        let recent = self.sampled.replace((now, thread)).filter(|&(then, _)| now - then < SAMPLE_GAP);
        self.handovers += u32::from(recent.is_some_and(|(_, last)| last != thread));
        self.samples.rotate_right(1);
        self.samples[0] = address;
        let mut sorted = self.samples;
        sorted.sort_unstable();
        recent.is_some()
            && self.handovers < MOST_HANDOVERS
            && sorted.is_sorted_by(|a, b| *a != 0 && b - a >= SCATTER)
    }

    /// Ends a stream that has slowed down. False once there is no more reason to watch it.
    fn tick(&mut self) -> bool {
        // One that began since the last tick has not had its time.
        if self.idle_ticks == Some(1) && self.pushed - self.ticked_at < PERIOD as usize {
            self.stop();
        }
        self.ticked_at = self.pushed;
        self.idle_ticks = self
            .idle_ticks
            .map(|ticks| if self.is_on { 1 } else { ticks + 1 })
            .filter(|&ticks| ticks < IDLE_TICKS);
        self.idle_ticks.is_some()
    }
}

#[derive(Default)]
struct StreamLock(TryLock<AtomicStream>);

impl StreamLock {
    #[inline(always)]
    fn try_lock(&self) -> Option<Locked<'_, AtomicStream>> {
        // SAFETY: these are the orderings of a lock.
        unsafe { self.0.try_lock_explicit_unchecked(Ordering::Acquire, Ordering::Release) }
    }

    /// It is held for no longer than a flush takes, and has only one locked instruction.
    #[inline(always)]
    fn lock(&self) -> Locked<'_, AtomicStream> {
        loop {
            match self.try_lock() {
                Some(stream) => return stream,
                None => std::thread::yield_now(),
            }
        }
    }
}

fn timer() -> Option<&'static Thread> {
    static TIMER: OnceLock<Option<Thread>> = OnceLock::new();
    let keep_time = || loop {
        while WATCHED.lock().is_empty() {
            std::thread::park();
        }
        std::thread::sleep(TICK);
        WATCHED.lock().retain(|shared| shared.try_lock().is_none_or(|mut stream| stream.tick()));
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
    shared: OnceLock<Arc<StreamLock>>,
}

impl AtomicQueue {
    /// For a near path that serves two segments of these lengths. The first is not empty.
    pub fn new(lens: [usize; 2]) -> Self {
        Self { open: lens.map(AtomicUsize::new), lens, countdown: PERIOD.into(), shared: OnceLock::new() }
    }

    /// How much of a segment the near path may reach now.
    #[inline(always)]
    pub fn open_len(&self, segment: usize) -> usize {
        self.open[segment].load(Ordering::Relaxed)
    }

    /// Whether operations may be queued.
    #[inline(always)]
    pub fn is_streaming(&self) -> bool {
        self.open[0].load(Ordering::Acquire) == 0
    }

    fn set_open(&self, is_open: bool) {
        (0..2).for_each(|segment| {
            self.open[segment].store(self.lens[segment] * usize::from(is_open), Ordering::Release)
        });
    }

    /// A non-fetching atomic has been issued on this PE's symmetric `address`.
    #[inline(always)]
    pub fn count(&self, address: usize) {
        if address.wrapping_sub(LARGE_OBJECTS[0].load(Ordering::Relaxed))
            < LARGE_OBJECTS[1].load(Ordering::Relaxed)
        {
            match self.countdown.load(Ordering::Relaxed) {
                0 => {}
                1 => _ = if_lockable(|| self.sample(address)),
                left => self.countdown.store(left - 1, Ordering::Relaxed),
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn sample(&self, address: usize) {
        let shared = self.shared.get_or_init(Arc::default);
        let mut stream = shared.lock();
        let is_stream = stream.sample(address) && timer().is_some();
        self.countdown.store(if stream.handovers < MOST_HANDOVERS { PERIOD } else { 0 }, Ordering::Relaxed);
        if !is_stream && self.is_streaming() {
            stream.stop();
            self.set_open(true);
        } else if is_stream && !std::mem::replace(&mut stream.is_on, true) {
            STREAMS.fetch_add(1, Ordering::Relaxed);
            self.set_open(false);
            stream.began_at = stream.pushed;
            if stream.idle_ticks.replace(0).is_none() {
                drop(stream);
                WATCHED.lock().push(Arc::clone(shared));
                timer().inspect(|timer| timer.unpark());
            }
        }
    }

    /// Performs `amo` on `word` after those that are queued, now or later, and then rings `wake_flags`.
    ///
    /// # Safety
    /// As for [`Amo::apply`], until the next [`AtomicQueue::end_stream`].
    #[inline(always)]
    pub unsafe fn push(&self, word: *mut u8, amo: Amo, wake_flags: &'static WakeFlags) {
        let update =
            Update { word: word as usize, operand: amo.operand, op: amo.op, width: amo.width, wake_flags };
        let is_queued = if_lockable(
            #[inline(always)]
            || {
                let mut stream = self.shared.get_or_init(Arc::default).lock();
                if stream.is_on {
                    stream.push(update)
                } else {
                    self.set_open(true)
                }
                stream.is_on
            },
        );
        if is_queued != Some(true) {
            update.perform();
        }
    }

    /// Performs what is queued, and opens the near path again.
    #[inline(always)]
    pub fn end_stream(&self) {
        #[cold]
        #[inline(never)]
        fn end(queue: &AtomicQueue) {
            if_lockable(|| {
                let mut stream = queue.shared.get_or_init(Arc::default).lock();
                if stream.is_on && stream.pushed - stream.began_at >= DEPTH {
                    queue.countdown.store(RESUMPTION, Ordering::Relaxed);
                }
                stream.stop();
                queue.set_open(true);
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

    /// Whether samples at these offsets, in MiB, show a stream.
    fn is_stream(offsets: [f64; 4]) -> bool {
        // A thread that loses its core between two samples rightly finds none.
        (0..100).any(|_| {
            let mut stream = AtomicStream::default();
            offsets.map(|offset| stream.sample((1 << 40) + (offset * 1048576.0) as usize))[3]
        })
    }

    #[test]
    fn operations_land_in_order_wherever_a_flush_falls() {
        let (wake_flags, mut stream) = (Box::leak(Box::default()), AtomicStream::default());
        for count in 0..=3 * DEPTH as u64 {
            let word = AtomicU64::new(0);
            let update = |op, operand| Update {
                word: word.as_ptr() as usize,
                operand,
                op,
                width: Width::Eight,
                wake_flags,
            };
            // These two do not commute.
            let mut expected = 0u64;
            for step in 0..count {
                let operand = (step + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                stream.push(update(if step % 2 == 0 { AmoOp::Add } else { AmoOp::Xor }, operand));
                expected = if step % 2 == 0 { expected.wrapping_add(operand) } else { expected ^ operand };
            }
            stream.flush();
            assert_eq!(word.into_inner(), expected, "{count} operations");
        }
    }

    #[test]
    fn only_scattered_operations_are_a_stream() {
        assert!(is_stream([900.0, 3.0, 512.0, 77.0]));
        assert!(!is_stream([0.0, 0.1, 0.3, 0.4]), "a small table");
        assert!(!is_stream([0.0, 500.0, 0.1, 500.1]), "two small tables");
        assert!(!is_stream([7.0; 4]), "one counter");
    }
}
