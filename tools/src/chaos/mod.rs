//! Wraps a context's operations, and delays and reorders them as far as the standard allows, so that a missing
//! fence or quiet shows.
//!
//! Writes, signals and atomics are held. They are let go in random order when the PE waits, when too many
//! pile up, or by a timer; only a fence orders them, and only towards one PE. Now and then one straggles
//! behind the rest. What is fetched without blocking is fetched at quiet, and no sooner.

mod queue;
mod sources;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::Thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use oneside_process::thread;
use oneside_runtime::Tool;
use oneside_runtime::hooks::{CollectiveCall, Hooks, ToolNeeds};
use oneside_runtime::job::{Job, exit};
use oneside_runtime::settings::Settings;
use oneside_transports::{
    Amo, ContextOps, Failures, Mode, Remote, Result, Shape, SignalUpdate, TransportError,
};
use parking_lot::{Mutex, MutexGuard, RwLock};

use self::queue::DelayQueue;
pub use self::queue::has_reordered;

const TICK: Duration = Duration::from_micros(250);
/// A straggler is 1 µs late, doubled up to this many times.
const DOUBLINGS: u32 = 8;
/// How much straggling a PE can save up, for the first tries of each phase of a program.
const SAVED_NANOS: u64 = 5_000_000;
/// A PE that shares its core can take this long to act on what has overtaken a straggler.
const TIME_SLICES: Duration = Duration::from_millis(12);
/// A long write is held in parts of this size, so that little of it is held at once.
const LONGEST_PART: usize = 64 << 10;

type SharedQueue = Arc<Mutex<DelayQueue>>;

static CHAOS: OnceLock<Chaos> = OnceLock::new();

/// `SHMEM_CHAOS`, which `SHMEM_CHECK` implies.
pub struct ChaosTool;

impl Tool for ChaosTool {
    fn needs(&self, settings: &Settings) -> Option<ToolNeeds> {
        (settings.chaos.is_some() || settings.check)
            .then_some(ToolNeeds { delays: true, ..ToolNeeds::default() })
    }

    fn attach(&self, job: &'static Job) -> oneside_runtime::Result<&'static dyn Hooks> {
        let chaos = CHAOS.get_or_init(|| Chaos {
            job,
            random: Mutex::new(Rng::with_seed(seed(job).wrapping_add((job.pe as u64) << 32))),
            queues: Mutex::default(),
            busy: RwLock::default(),
            timer: OnceLock::new(),
            exposed: RwLock::new(vec![job.pe]),
            start: Instant::now(),
            recovered_at: AtomicU64::new(0),
            chances: AtomicU64::new(0),
        });
        let timer = thread::spawn("chaos", || chaos.keep_moving()).map_err(TransportError::no_thread)?;
        chaos.timer.get_or_init(|| timer.thread().clone());
        Ok(chaos)
    }
}

/// The seed of this PE's random choices, before its number is mixed in.
pub fn seed(job: &Job) -> u64 {
    job.settings.chaos.unwrap_or(job.seed >> 32)
}

/// Delivers every write, signal and atomic of this PE, and gives a count that changes with each new one.
pub fn settle() -> Result<u64> {
    CHAOS.get().iter().flat_map(|chaos| chaos.queues()).map(|queue| queue.lock().settle()).sum()
}

/// The source of a PE's delay queues, and the timer that keeps them moving.
struct Chaos {
    job: &'static Job,
    random: Mutex<Rng>,
    queues: Mutex<Vec<Weak<Mutex<DelayQueue>>>>,
    /// The queues that have held something since the last tick. Whoever has this lock only tries theirs.
    busy: RwLock<Vec<SharedQueue>>,
    timer: OnceLock<Thread>,
    /// The PEs that the program can store to.
    exposed: RwLock<Vec<usize>>,
    start: Instant,
    /// When the budget will have recovered from the straggling so far, in nanoseconds from `start`.
    recovered_at: AtomicU64,
    /// How often a straggler could have been overtaken.
    chances: AtomicU64,
}

impl Hooks for Chaos {
    fn wrap(&self, inner: Box<dyn ContextOps>) -> Box<dyn ContextOps> {
        let queue = Arc::new(Mutex::new(DelayQueue::new(inner, self.random.lock().fork())));
        let mut queues = self.queues.lock();
        if queues.len() == queues.capacity() {
            queues.retain(|queue| queue.strong_count() > 0);
        }
        queues.push(Arc::downgrade(&queue));
        Box::new(ChaosOps { chaos: CHAOS.get().expect("this is it"), queue })
    }

    fn collective(&self, _: &CollectiveCall<'_>) -> oneside_runtime::Result<bool> {
        let Some(busy) = self.busy.try_read() else { return Ok(false) };
        busy.iter().filter_map(|queue| queue.try_lock()).for_each(|queue| queue.note_overtaken());
        Ok(false)
    }

    fn pointer_taken(&self, pe: usize) {
        self.expose(pe);
    }

    fn idle(&self) {
        self.run_delayed();
    }
}

impl Chaos {
    fn queues(&self) -> Vec<SharedQueue> {
        self.queues.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// The program has a pointer to `pe`. Its stores cannot be held, so fences must deliver to that PE,
    /// those that have been called already too.
    fn expose(&self, pe: usize) {
        if self.exposed.read().binary_search(&pe).is_ok() {
            return;
        }
        {
            let exposed = &mut *self.exposed.write();
            exposed.insert(exposed.partition_point(|&other| other < pe), pe);
        }
        for queue in self.queues() {
            self.or_fail(queue.lock().make_way(|target| target == pe));
        }
    }

    /// The PE is waiting, perhaps for the answer to something that is held: lets go all but stragglers.
    fn run_delayed(&self) {
        let Some(busy) = self.busy.try_read() else { return };
        let holders =
            || busy.iter().filter(|queue| queue.try_lock().is_some_and(|queue| queue.is_holding())).count();
        let has_rivals = busy.len() > 1 && holders() > 1;
        for mut queue in busy.iter().filter_map(|ops| ops.try_lock()) {
            if has_rivals {
                queue.note_overtaken();
            }
            self.or_fail(
                queue.run_delayed(|random, is_overtaken| self.straggle(random, is_overtaken || has_rivals)),
            );
        }
    }

    /// Until when an operation may straggle, if at all. The PEs of a small job together do so for half of
    /// the time at most, which bounds the slowdown however short the program's steps are.
    ///
    /// That is too short for a PE that has to wait for a core. So one that `is_overtaken` may stay behind for
    /// some time slices: often at first, and then so seldom that the sum grows with the logarithm of the run.
    fn straggle(&self, random: &mut Rng, is_overtaken: bool) -> Option<Instant> {
        if is_overtaken {
            let odds = (self.chances.fetch_add(1, Ordering::Relaxed) + 8) * self.job.npes.max(3) as u64;
            if random.u64(..odds) < 12 {
                return Some(Instant::now() + TIME_SLICES);
            }
        }
        let nanos = 1000 << random.u32(..=DOUBLINGS);
        if random.bool() {
            return None;
        }
        let price = 2 * self.job.npes.min(16) as u64;
        let now = Instant::now();
        let elapsed = (now - self.start).as_nanos() as u64;
        let charge = |recovered_at: u64| {
            (recovered_at <= elapsed + SAVED_NANOS * price).then(|| recovered_at.max(elapsed) + nanos * price)
        };
        self.recovered_at.fetch_update(Ordering::Relaxed, Ordering::Relaxed, charge).ok()?;
        Some(now + Duration::from_nanos(nanos))
    }

    fn or_fail(&self, outcome: Result<()>) {
        outcome.unwrap_or_else(|error| exit::fail("network", error));
    }

    fn keep_moving(&self) {
        loop {
            while self.busy.read().is_empty() {
                std::thread::park();
            }
            std::thread::sleep(TICK);
            self.run_delayed();
            let is_busy = |ops: &SharedQueue| ops.try_lock().is_none_or(|mut queue| queue.stays_listed());
            // Dropped outside the lock, since closing a context may wait.
            let _idle: Vec<SharedQueue> = self.busy.write().extract_if(.., |ops| !is_busy(ops)).collect();
        }
    }
}

struct ChaosOps {
    chaos: &'static Chaos,
    queue: SharedQueue,
}

impl ChaosOps {
    /// The queue, which the timer will now visit.
    #[inline]
    fn queue_to_hold(&self) -> MutexGuard<'_, DelayQueue> {
        let mut queue = self.queue.lock();
        if queue.needs_listing() {
            self.chaos.busy.write().push(Arc::clone(&self.queue));
            self.chaos.timer.get().expect("set at the start").unpark();
        }
        queue
    }

    fn watches(&self, mode: Mode) -> bool {
        mode == Mode::Nbi && self.chaos.job.settings.check
    }

    /// Performs an operation on `pe` that cannot be held. It overtakes all that no fence puts before it.
    fn overtake(&self, pe: usize, operation: impl FnOnce(&dyn ContextOps) -> Result<()>) -> Result<()> {
        let mut queue = self.queue.lock();
        queue.make_way(|target| target == pe)?;
        queue.note_overtaken();
        operation(queue.inner())?;
        queue.run_delayed(|random, is_overtaken| self.chaos.straggle(random, is_overtaken))
    }
}

// SAFETY: what is held is a copy, and what is deferred or watched is settled by quiet.
unsafe impl ContextOps for ChaosOps {
    unsafe fn write(&self, to: Remote, from: *const u8, shape: Shape, mode: Mode) -> Result<()> {
        let mut queue = self.queue_to_hold();
        // At least in halves, since the end of a put may land before its start.
        let most = shape.bytes().div_ceil(2).next_multiple_of(16).min(LONGEST_PART);
        shape.parts(most).try_for_each(|(local, remote, part)| {
            let (to, from) = (to.offset(remote), from.wrapping_offset(local));
            // SAFETY: the part is inside both sides, and only a source that is lent until quiet is watched.
            unsafe { queue.hold_write(to, from, part, None, self.watches(mode)) }
        })
    }

    unsafe fn read(&self, from: Remote, to: *mut u8, shape: Shape, mode: Mode) -> Result<()> {
        if mode == Mode::Nbi {
            // SAFETY: the source is inside its segment, and `to` is lent until quiet.
            unsafe { self.queue.lock().defer_read(from, to, shape) };
            return Ok(());
        }
        // SAFETY: the source is inside its segment, and `to` is lent until this returns.
        self.overtake(from.pe, |inner| unsafe { inner.read(from, to, shape, mode) })
    }

    unsafe fn write_signal(
        &self,
        to: Remote,
        from: *const u8,
        len: usize,
        signal: SignalUpdate,
        mode: Mode,
    ) -> Result<()> {
        let shape = Shape::contiguous(len);
        // SAFETY: both places are inside their segments, and only a source that is lent until quiet is
        // watched.
        unsafe { self.queue_to_hold().hold_write(to, from, shape, Some(signal), self.watches(mode)) }
    }

    unsafe fn atomic(&self, at: Remote, amo: Amo, fetched: *mut u8, mode: Mode) -> Result<()> {
        if fetched.is_null() || mode == Mode::Nbi {
            // SAFETY: the word is aligned and inside its segment, and `fetched` is null or lent until quiet.
            return unsafe { self.queue_to_hold().hold_atomic(at, amo, fetched) };
        }
        // SAFETY: the word is aligned and inside its segment, and `fetched` is lent until this returns.
        self.overtake(at.pe, |inner| unsafe { inner.atomic(at, amo, fetched, mode) })
    }

    fn fence(&self) -> Result<()> {
        let mut queue = self.queue.lock();
        queue.fence();
        let exposed = &self.chaos.exposed.read();
        queue.make_way(|target| exposed.binary_search(&target).is_ok())
    }

    fn quiet(&self, only: Option<usize>) -> Result<()> {
        self.queue.lock().quiet(only)
    }

    fn failures(&self) -> Failures {
        self.queue.lock().failures()
    }

    fn set_batching(&self, on: bool) -> Result<()> {
        self.queue.lock().inner().set_batching(on)
    }
}
