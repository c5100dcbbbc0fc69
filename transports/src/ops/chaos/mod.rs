//! A lane that delays and reorders as far as the standard allows, so that a missing fence or quiet shows.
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
use parking_lot::{Mutex, MutexGuard, RwLock};

use self::queue::DelayQueue;
use crate::endpoint::MessageHandler;
use crate::{Amo, ContextOps, Error, Failures, Mode, Remote, Result, Shape, SignalUpdate};

const TICK: Duration = Duration::from_micros(250);
/// A straggler is 1 µs late, doubled up to this many times.
const DOUBLINGS: u32 = 8;
/// How much straggling a PE can save up, for the first tries of each phase of a program.
const SAVED_NANOS: u64 = 5_000_000;
/// A long write is held in parts of this size, so that little of it is held at once.
const LONGEST_PART: usize = 64 << 10;

type SharedQueue = Arc<Mutex<DelayQueue>>;

/// What [`Chaos`] needs to know of its PE.
#[derive(Clone, Copy, Debug)]
pub struct ChaosSetup {
    /// The same on every PE, each of which makes its own choices from it.
    pub seed: u64,
    /// This PE.
    pub pe: usize,
    /// The number of PEs.
    pub npes: usize,
    /// Whether quiet fails if the source of a non-blocking put has changed.
    pub watch_sources: bool,
}

/// The source of a PE's chaotic lanes, and the timer that keeps them moving.
pub struct Chaos {
    setup: ChaosSetup,
    host: Arc<dyn MessageHandler>,
    random: Mutex<Rng>,
    ops: Mutex<Vec<Weak<Mutex<DelayQueue>>>>,
    /// The lanes that have held something since the last tick. Whoever has this lock only tries theirs.
    busy: RwLock<Vec<SharedQueue>>,
    timer: OnceLock<Thread>,
    /// The PEs that the program can store to.
    exposed: RwLock<Vec<usize>>,
    start: Instant,
    /// When the straggling so far will have been paid for, in nanoseconds from `start`.
    paid_at: AtomicU64,
}

impl Chaos {
    /// Starts the timer. Failures that no call can return go to `host`.
    ///
    /// # Safety
    /// [`MessageHandler::fail`] does not unwind, as operations may be in flight on copies that would be freed.
    pub unsafe fn start(setup: ChaosSetup, host: Arc<dyn MessageHandler>) -> Result<Arc<Self>> {
        let chaos = Arc::new(Self {
            setup,
            host,
            random: Mutex::new(Rng::with_seed(setup.seed.wrapping_add((setup.pe as u64) << 32))),
            ops: Mutex::default(),
            busy: RwLock::default(),
            timer: OnceLock::new(),
            exposed: RwLock::new(vec![setup.pe]),
            start: Instant::now(),
            paid_at: AtomicU64::new(0),
        });
        let timer = Arc::clone(&chaos);
        let thread = thread::spawn("chaos", move || timer.keep_moving()).map_err(Error::no_thread)?;
        chaos.timer.get_or_init(|| thread.thread().clone());
        Ok(chaos)
    }

    /// `inner`, made as weak as is allowed.
    pub fn wrap(self: &Arc<Self>, inner: Box<dyn ContextOps>) -> Box<dyn ContextOps> {
        let queue = Arc::new(Mutex::new(DelayQueue::new(inner, self.random.lock().fork())));
        let mut ops = self.ops.lock();
        if ops.len() == ops.capacity() {
            ops.retain(|ops| ops.strong_count() > 0);
        }
        ops.push(Arc::downgrade(&queue));
        Box::new(ChaosOps { chaos: Arc::clone(self), queue })
    }

    fn ops(&self) -> Vec<SharedQueue> {
        self.ops.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// The program has a pointer to `pe`. Its stores cannot be held, so fences must deliver to that PE,
    /// those that have been called already too.
    pub fn expose(&self, pe: usize) {
        if self.exposed.read().binary_search(&pe).is_ok() {
            return;
        }
        {
            let exposed: &mut Vec<usize> = &mut self.exposed.write();
            exposed.insert(exposed.partition_point(|&other| other < pe), pe);
        }
        for ops in self.ops() {
            self.or_fail(ops.lock().make_way(|target| target == pe));
        }
    }

    /// The PE is waiting, perhaps for the answer to something that is held: lets go all but stragglers.
    pub fn run_delayed(&self) {
        let Some(busy) = self.busy.try_read() else { return };
        for mut queue in busy.iter().filter_map(|ops| ops.try_lock()) {
            self.or_fail(queue.run_delayed(|random| self.straggle(random)));
        }
    }

    /// Delivers every write, signal and atomic of this PE, and gives a count that changes with each new one.
    pub fn settle(&self) -> Result<u64> {
        self.ops().iter().map(|ops| ops.lock().settle()).sum()
    }

    /// Until when an operation may straggle, if at all. The PEs of a small job together do so for half of
    /// the time at most, which bounds the slowdown however short the program's steps are.
    fn straggle(&self, random: &mut Rng) -> Option<Instant> {
        let nanos = 1000 << random.u32(..=DOUBLINGS);
        if random.bool() {
            return None;
        }
        let price = 2 * self.setup.npes.min(16) as u64;
        let now = Instant::now();
        let elapsed = (now - self.start).as_nanos() as u64;
        let wait_for = |paid_at: u64| {
            (paid_at <= elapsed + SAVED_NANOS * price).then(|| paid_at.max(elapsed) + nanos * price)
        };
        self.paid_at.fetch_update(Ordering::Relaxed, Ordering::Relaxed, wait_for).ok()?;
        Some(now + Duration::from_nanos(nanos))
    }

    fn or_fail(&self, outcome: Result<()>) {
        outcome.unwrap_or_else(|error| self.host.fail(error));
    }

    fn keep_moving(&self) {
        loop {
            while self.busy.read().is_empty() {
                std::thread::park();
            }
            std::thread::sleep(TICK);
            self.run_delayed();
            let is_busy = |ops: &SharedQueue| ops.try_lock().is_none_or(|mut queue| queue.stays_listed());
            // Dropped outside the lock, since closing a lane may wait.
            let _idle: Vec<SharedQueue> = self.busy.write().extract_if(.., |ops| !is_busy(ops)).collect();
        }
    }
}

struct ChaosOps {
    chaos: Arc<Chaos>,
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
        mode == Mode::Nbi && self.chaos.setup.watch_sources
    }

    /// Performs an operation on `pe` that cannot be held. It overtakes all that no fence puts before it.
    fn overtake(&self, pe: usize, operation: impl FnOnce(&dyn ContextOps) -> Result<()>) -> Result<()> {
        let mut queue = self.queue.lock();
        queue.make_way(|target| target == pe)?;
        operation(queue.inner())?;
        queue.run_delayed(|random| self.chaos.straggle(random))
    }
}

// SAFETY: what is held is a copy, and what is deferred or watched is settled by quiet.
unsafe impl ContextOps for ChaosOps {
    unsafe fn write(&self, to: Remote, from: *const u8, shape: Shape, mode: Mode) -> Result<()> {
        let mut queue = self.queue_to_hold();
        // At least in halves, since the end of a put may land before its start.
        let most = shape.bytes().div_ceil(2).next_multiple_of(16).min(LONGEST_PART);
        shape.parts(most).try_for_each(|(local, remote, part)| {
            // SAFETY: the caller's promise.
            unsafe {
                queue.hold_write(
                    to.offset(remote),
                    from.wrapping_offset(local),
                    part,
                    None,
                    self.watches(mode),
                )
            }
        })
    }

    unsafe fn read(&self, from: Remote, to: *mut u8, shape: Shape, mode: Mode) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if mode == Mode::Nbi {
                self.queue.lock().defer_read(from, to, shape);
                return Ok(());
            }
            self.overtake(from.pe, |inner| inner.read(from, to, shape, mode))
        }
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
        // SAFETY: the caller's promise.
        unsafe { self.queue_to_hold().hold_write(to, from, shape, Some(signal), self.watches(mode)) }
    }

    unsafe fn atomic(&self, at: Remote, amo: Amo, fetched: *mut u8, mode: Mode) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if fetched.is_null() || mode == Mode::Nbi {
                return self.queue_to_hold().hold_atomic(at, amo, fetched);
            }
            self.overtake(at.pe, |inner| inner.atomic(at, amo, fetched, mode))
        }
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
