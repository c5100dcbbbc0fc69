//! A lane that delays and reorders as far as the standard allows, so that a missing fence or quiet shows.
//!
//! Writes, signals and atomics are held, and let go in random order, by a timer or when too many pile
//! up; only a fence orders them, and only towards one PE. What is fetched without blocking is fetched at
//! quiet, and no sooner.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use fastrand::Rng;
use oneside_symheap::BlockedSignals;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::courier::Host;
use crate::{Amo, Error, Lane, Mode, Remote, Result, Shape, Signal, copy};

const MOST_HELD: usize = 64;
const LONGEST_PAUSE_MICROS: u64 = 60;

enum Operation {
    Write {
        data: Vec<u8>,
        shape: Shape,
        signal: Option<Signal>,
    },
    /// `fetched` is an address, or 0.
    Atomic {
        amo: Amo,
        fetched: usize,
    },
}

struct Held {
    at: Remote,
    /// The number of fences before it.
    fences: u64,
    operation: Operation,
}

/// Work that is left until quiet.
enum Deferred {
    Read { from: Remote, to: usize, shape: Shape },
    Fetched { pe: usize, to: usize, bytes: Vec<u8> },
}

struct Queue {
    inner: Box<dyn Lane>,
    random: Rng,
    fences: u64,
    /// The `fences` of the operation that was let go last.
    released_fences: u64,
    /// In the order of their calls.
    held: Vec<Held>,
    deferred: Vec<Deferred>,
    /// Whether the timer knows that something is held.
    timed: bool,
}

impl Queue {
    /// Lets go one operation that `wanted` accepts, or one that a fence puts before it. False if none is.
    fn release_one(&mut self, wanted: impl Fn(&Held) -> bool) -> Result<bool> {
        let choices: usize = self.held.iter().filter(|held: &&Held| wanted(held)).count();
        if choices == 0 {
            return Ok(false);
        }
        let pe: usize = self
            .held
            .iter()
            .filter(|held: &&Held| wanted(held))
            .nth(self.random.usize(..choices))
            .expect("counted")
            .at
            .pe;
        let mut to_pe =
            self.held.iter().enumerate().filter(|(_, held): &(usize, &Held)| held.at.pe == pe).peekable();
        let oldest: u64 = to_pe.peek().expect("just chosen").1.fences;
        let free: Vec<usize> = to_pe
            .take_while(|(_, held): &(usize, &Held)| held.fences == oldest)
            .map(|(index, _): (usize, &Held)| index)
            .collect();
        let Held { at, fences, operation } = self.held.remove(free[self.random.usize(..free.len())]);
        self.pass_fences(fences)?;
        // SAFETY: the caller of the held operation vouched for its remote side, and the rest is ours.
        unsafe {
            match operation {
                Operation::Write { data, shape, signal: None } => {
                    self.inner.write(at, data.as_ptr(), shape, Mode::Blocking)?
                }
                Operation::Write { data, signal: Some(signal), .. } => {
                    self.inner.write_signal(at, data.as_ptr(), data.len(), signal, Mode::Blocking)?
                }
                Operation::Atomic { amo, fetched: 0 } => {
                    self.inner.atomic(at, amo, std::ptr::null_mut(), Mode::Blocking)?
                }
                Operation::Atomic { amo, fetched } => {
                    let mut bytes: Vec<u8> = vec![0; amo.width as usize];
                    self.inner.atomic(at, amo, bytes.as_mut_ptr(), Mode::Blocking)?;
                    self.deferred.push(Deferred::Fetched { pe: at.pe, to: fetched, bytes });
                }
            }
        }
        Ok(true)
    }

    fn release_all(&mut self, wanted: impl Fn(&Held) -> bool) -> Result<()> {
        while self.release_one(&wanted)? {}
        Ok(())
    }

    fn pass_fences(&mut self, fences: u64) -> Result<()> {
        if std::mem::replace(&mut self.released_fences, fences) == fences {
            Ok(())
        } else {
            self.inner.fence()
        }
    }

    /// Before an operation that cannot be held: lets go what a fence puts before it.
    fn make_way(&mut self, pe: usize) -> Result<()> {
        let fences: u64 = self.fences;
        self.release_all(|held: &Held| held.at.pe == pe && held.fences < fences)?;
        self.pass_fences(fences)
    }
}

/// The source of a PE's chaotic lanes, and the timer that keeps them moving.
pub struct Chaos {
    random: Mutex<Rng>,
    /// Lanes that hold something.
    timed: Mutex<Vec<Weak<Mutex<Queue>>>>,
    work: Condvar,
    exposed: Mutex<HashSet<usize>>,
}

impl Chaos {
    /// Starts the timer, which reports failures to `host`.
    pub fn start(seed: u64, host: Arc<dyn Host>) -> Result<Arc<Self>> {
        let mut random: Rng = Rng::with_seed(seed);
        let own: Rng = random.fork();
        let chaos: Arc<Self> = Arc::new(Self {
            random: Mutex::new(random),
            timed: Mutex::default(),
            work: Condvar::new(),
            exposed: Mutex::default(),
        });
        let timer: Arc<Self> = Arc::clone(&chaos);
        let _inherited: BlockedSignals = BlockedSignals::new();
        let run = move || host.fail(timer.keep_moving(own));
        std::thread::Builder::new().name("oneside-chaos".into()).spawn(run).map_err(Error::no_thread)?;
        Ok(chaos)
    }

    /// `inner`, made as weak as is allowed.
    pub fn wrap(self: &Arc<Self>, inner: Box<dyn Lane>) -> Box<dyn Lane> {
        let random: Rng = self.random.lock().fork();
        let queue: Queue = Queue {
            inner,
            random,
            fences: 0,
            released_fences: 0,
            held: Vec::new(),
            deferred: Vec::new(),
            timed: false,
        };
        Box::new(ChaosLane { chaos: Arc::clone(self), queue: Arc::new(Mutex::new(queue)) })
    }

    /// The program has a pointer to `pe`. Its stores cannot be held, so a fence must now deliver to that PE.
    pub fn expose(&self, pe: usize) {
        self.exposed.lock().insert(pe);
    }

    fn keep_moving(&self, mut random: Rng) -> Error {
        loop {
            self.work
                .wait_while(&mut self.timed.lock(), |timed: &mut Vec<Weak<Mutex<Queue>>>| timed.is_empty());
            std::thread::sleep(Duration::from_micros(random.u64(..LONGEST_PAUSE_MICROS)));
            let timed: Vec<Weak<Mutex<Queue>>> = std::mem::take(&mut self.timed.lock());
            for shared in timed.iter().filter_map(Weak::upgrade) {
                let mut queue: MutexGuard<'_, Queue> = shared.lock();
                for _ in 0..queue.held.len().div_ceil(2) {
                    if let Err(error) = queue.release_one(|_: &Held| true) {
                        return error;
                    }
                }
                queue.timed = !queue.held.is_empty();
                if queue.timed {
                    self.timed.lock().push(Arc::downgrade(&shared));
                }
            }
        }
    }
}

struct ChaosLane {
    chaos: Arc<Chaos>,
    queue: Arc<Mutex<Queue>>,
}

impl ChaosLane {
    fn hold(&self, at: Remote, operation: Operation) -> Result<()> {
        let mut queue: MutexGuard<'_, Queue> = self.queue.lock();
        let fences: u64 = queue.fences;
        queue.held.push(Held { at, fences, operation });
        if !std::mem::replace(&mut queue.timed, true) {
            self.chaos.timed.lock().push(Arc::downgrade(&self.queue));
            self.chaos.work.notify_one();
        }
        if queue.held.len() > MOST_HELD {
            queue.release_one(|_: &Held| true)?;
        }
        Ok(())
    }
}

/// A write of a packed copy of the blocks at `from`.
///
/// # Safety
/// They are readable.
unsafe fn packed(from: *const u8, shape: Shape, signal: Option<Signal>) -> Operation {
    let mut data: Vec<u8> = vec![0; shape.bytes()];
    // SAFETY: the caller's promise, and `data` has room for every block.
    unsafe {
        copy::strided(
            data.as_mut_ptr(),
            shape.block as isize,
            from,
            shape.local_stride,
            shape.block,
            shape.count,
        )
    };
    Operation::Write { data, shape: Shape { local_stride: shape.block as isize, ..shape }, signal }
}

impl Lane for ChaosLane {
    unsafe fn write(&self, to: Remote, from: *const u8, shape: Shape, _: Mode) -> Result<()> {
        // In halves, since the end of a put may land before its start.
        shape.parts(shape.bytes().div_ceil(2).next_multiple_of(16)).try_for_each(
            |(local, remote, part): (isize, isize, Shape)| {
                // SAFETY: the caller's promise.
                self.hold(to.offset(remote), unsafe { packed(from.wrapping_offset(local), part, None) })
            },
        )
    }

    unsafe fn read(&self, from: Remote, to: *mut u8, shape: Shape, mode: Mode) -> Result<()> {
        let mut queue: MutexGuard<'_, Queue> = self.queue.lock();
        if mode == Mode::Nbi {
            queue.deferred.push(Deferred::Read { from, to: to as usize, shape });
            return Ok(());
        }
        queue.make_way(from.pe)?;
        // SAFETY: the caller's promise.
        unsafe { queue.inner.read(from, to, shape, mode) }
    }

    unsafe fn write_signal(
        &self,
        to: Remote,
        from: *const u8,
        len: usize,
        signal: Signal,
        _: Mode,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        self.hold(to, unsafe { packed(from, Shape::contiguous(len), Some(signal)) })
    }

    unsafe fn atomic(&self, at: Remote, amo: Amo, fetched: *mut u8, mode: Mode) -> Result<()> {
        if fetched.is_null() || mode == Mode::Nbi {
            return self.hold(at, Operation::Atomic { amo, fetched: fetched as usize });
        }
        let mut queue: MutexGuard<'_, Queue> = self.queue.lock();
        queue.make_way(at.pe)?;
        // SAFETY: the caller's promise.
        unsafe { queue.inner.atomic(at, amo, fetched, mode) }
    }

    fn fence(&self) -> Result<()> {
        let mut queue: MutexGuard<'_, Queue> = self.queue.lock();
        queue.fences += 1;
        let exposed: HashSet<usize> = self.chaos.exposed.lock().clone();
        if exposed.is_empty() {
            return Ok(());
        }
        queue.release_all(|held: &Held| exposed.contains(&held.at.pe))?;
        queue.inner.fence()
    }

    fn quiet(&self, only: Option<usize>) -> Result<()> {
        let covers = |pe: usize| only.is_none_or(|only: usize| only == pe);
        let queue: &mut Queue = &mut self.queue.lock();
        queue.release_all(|held: &Held| covers(held.at.pe))?;
        let is_due = |work: &mut Deferred| match work {
            Deferred::Read { from: Remote { pe, .. }, .. } | Deferred::Fetched { pe, .. } => covers(*pe),
        };
        for work in queue.deferred.extract_if(.., is_due) {
            // SAFETY: the callers lent their memory until this quiet.
            unsafe {
                match work {
                    Deferred::Read { from, to, shape } => {
                        queue.inner.read(from, to as *mut u8, shape, Mode::Nbi)?
                    }
                    Deferred::Fetched { to, bytes, .. } => {
                        copy::bytes(to as *mut u8, bytes.as_ptr(), bytes.len())
                    }
                }
            }
        }
        queue.inner.quiet(only)
    }

    fn set_batching(&self, on: bool) -> Result<()> {
        self.queue.lock().inner.set_batching(on)
    }
}
