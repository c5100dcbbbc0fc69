//! Waiting: spin briefly, then yield, then sleep.
//!
//! A plain put or a store through `shmem_ptr` rings no bell, and a bell is rung without a fence. So every
//! sleep has a time-out, short next to the time already waited, and no wake-up is ever required.

use std::sync::atomic::{AtomicU32, Ordering, fence};
use std::time::{Duration, Instant};

use rustix::thread::futex;

/// A futex that sleepers arm and others ring. It works between processes, and zeros are a valid one.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Bell(AtomicU32);

impl Bell {
    /// Wakes all who sleep on it. With none, this is one load.
    #[inline(always)]
    pub fn ring(&self) {
        if self.0.load(Ordering::Relaxed) != 0 {
            self.wake();
        }
    }

    #[cold]
    #[inline(never)]
    fn wake(&self) {
        if self.0.swap(0, Ordering::AcqRel) != 0 {
            let _ = futex::wake(&self.0, futex::Flags::empty(), i32::MAX as u32);
        }
    }

    /// Sleeps until it is rung or `timeout` passes, unless `ready` holds. False if the time ran out.
    pub fn sleep(&self, timeout: Duration, ready: impl FnOnce() -> bool) -> bool {
        self.0.store(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        let timeout: futex::Timespec =
            futex::Timespec { tv_sec: timeout.as_secs() as i64, tv_nsec: timeout.subsec_nanos().into() };
        ready()
            || matches!(
                futex::wait(&self.0, futex::Flags::empty(), 1, Some(&timeout)),
                Ok(()) | Err(rustix::io::Errno::AGAIN)
            )
    }
}

/// A PE's bells. They are apart so that a stream of atomics does not keep waking a PE that waits for
/// something else.
#[derive(Debug, Default)]
#[repr(C, align(128))]
pub struct Bells {
    /// Rung when an atomic or a signal changes this PE's memory.
    pub data: Bell,
    /// Rung when a message, a reply or an acknowledgement has come.
    pub mail: Bell,
    /// The core on which the PE last met others. Kept only on a crowded node.
    pub core: AtomicU32,
}

/// What a waiting thread does for the transports.
pub trait Progress {
    /// Sends what is held back, and polls once. Returns whether anything happened.
    fn advance(&self) -> bool;

    /// The thread is about to sleep, so a service thread should take over now.
    fn hand_over(&self);
}

/// How eagerly a thread waits.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    spins: u32,
}

/// How long a thread stays awake at first and after traffic, and after its bell was rung for something else.
const AWAKE: Duration = Duration::from_millis(3);
const AWAKE_AGAIN: Duration = Duration::from_micros(300);
const LONGEST_SLEEP: Duration = Duration::from_millis(2);

impl Pace {
    /// Spinning only delays the awaited PE where PEs outnumber cores.
    pub const CROWDED: Self = Self { spins: 0 };
    /// With a core for each PE.
    pub const ALONE: Self = Self { spins: 400 };

    /// Returns what `ready` first gives. `progress` is what must be driven meanwhile, if anything.
    #[inline(always)]
    pub fn wait<T>(
        self,
        bell: &Bell,
        progress: Option<&dyn Progress>,
        mut ready: impl FnMut() -> Option<T>,
    ) -> T {
        if progress.is_none()
            && let Some(value) = self.spin(&mut ready)
        {
            return value;
        }
        let mut value: Option<T> = None;
        self.wait_long(bell, progress, &mut || {
            if value.is_none() {
                value = ready();
            }
            value.is_some()
        });
        value.expect("the wait ends only with a value")
    }

    /// The start of a wait with nothing to drive: what `ready` gives within the time that is worth spinning.
    #[inline(always)]
    pub fn spin<T>(self, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
        for _ in 0..self.spins {
            if let Some(value) = ready() {
                return Some(value);
            }
            std::hint::spin_loop();
        }
        None
    }

    /// The rest of a wait.
    #[inline(never)]
    pub fn wait_long(self, bell: &Bell, progress: Option<&dyn Progress>, ready: &mut dyn FnMut() -> bool) {
        let advance = || progress.is_some_and(|progress: &dyn Progress| progress.advance());
        // A poll costs a system call or so, and an answer over a network takes up to hundreds of them.
        let polls: u32 = if progress.is_some() { 1 + self.spins } else { 0 };
        for _ in 0..polls {
            advance();
            if ready() {
                return;
            }
        }
        // The clock is read only once a few yields have not been enough.
        for _ in 0..4 {
            if ready() {
                return;
            }
            std::thread::yield_now();
            advance();
        }
        let start: Instant = Instant::now();
        let mut awake_until: Instant = start + AWAKE;
        while !ready() {
            let now: Instant = Instant::now();
            if now < awake_until {
                std::thread::yield_now();
                // After traffic more is likely, and a yield between polls would add to its latency.
                let mut eager: u32 = 1;
                while eager > 0 && !ready() {
                    eager -= 1;
                    if advance() {
                        (awake_until, eager) = (Instant::now() + AWAKE, polls / 2);
                    }
                }
                continue;
            }
            if let Some(progress) = progress {
                progress.hand_over();
            }
            if bell.sleep(LONGEST_SLEEP.min((now - start) / 16), &mut *ready) {
                awake_until = Instant::now() + if progress.is_some() { AWAKE } else { AWAKE_AGAIN };
            }
        }
    }
}
