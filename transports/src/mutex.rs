//! The lock that a thread of the program shares with the service thread.
//!
//! A contender spins briefly and then sleeps. It never yields, as `parking_lot`'s does: the two often share a core,
//! where a yield gives the holder a whole time slice, long after it has let go.
//!
//! It is let go by a plain store, as a locked instruction would double its cost. So a holder that is just leaving may
//! miss that it is wanted. A contender therefore spins again before it sleeps, and no sleep lasts.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering, compiler_fence};

use parking_lot::lock_api::{self, GuardNoSend, RawMutex};
use rustix::thread::futex;

const SPINS: usize = 100;
const LONGEST_SLEEP: futex::Timespec = futex::Timespec { tv_sec: 0, tv_nsec: 5_000_000 };

/// A value under a [`FutexLock`].
pub type Mutex<T> = lock_api::Mutex<FutexLock, T>;
/// The right to it.
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, FutexLock, T>;
/// The right to a part of it.
pub type MappedMutexGuard<'a, T> = lock_api::MappedMutexGuard<'a, FutexLock, T>;

/// The lock itself.
pub struct FutexLock {
    is_held: AtomicBool,
    /// 1 if a thread may be asleep on it. One that is woken sets it again, for the others.
    wanted: AtomicU32,
}

impl FutexLock {
    fn spin(&self) -> bool {
        (0..SPINS).any(|_| {
            let is_taken = !self.is_held.load(Ordering::Relaxed) && self.try_lock();
            if !is_taken {
                std::hint::spin_loop();
            }
            is_taken
        })
    }

    #[cold]
    fn contend(&self) {
        if self.spin() {
            return;
        }
        loop {
            self.wanted.swap(1, Ordering::SeqCst);
            if self.spin() {
                return;
            }
            // Any return is a reason to look again.
            let _ = futex::wait(&self.wanted, futex::Flags::PRIVATE, 1, Some(&LONGEST_SLEEP));
        }
    }

    #[cold]
    fn wake(&self) {
        if self.wanted.swap(0, Ordering::SeqCst) != 0 {
            let _ = futex::wake(&self.wanted, futex::Flags::PRIVATE, 1);
        }
    }
}

// SAFETY: only a change from not held takes it, with acquire order, and it is let go with release order.
unsafe impl RawMutex for FutexLock {
    const INIT: Self = Self { is_held: AtomicBool::new(false), wanted: AtomicU32::new(0) };
    type GuardMarker = GuardNoSend;

    #[inline(always)]
    fn lock(&self) {
        if !self.try_lock() {
            self.contend();
        }
    }

    #[inline(always)]
    fn try_lock(&self) -> bool {
        !self.is_held.swap(true, Ordering::Acquire)
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        self.is_held.store(false, Ordering::Release);
        compiler_fence(Ordering::SeqCst);
        if self.wanted.load(Ordering::Relaxed) != 0 {
            self.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_sleep_on_it_still_take_turns() {
        let count = Mutex::new(0);
        let add = |turn: u32| {
            let mut count = count.lock();
            let before = std::hint::black_box(*count);
            if turn.is_multiple_of(1000) {
                std::thread::sleep(std::time::Duration::from_micros(100));
            }
            *count = before + 1;
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| (0..20_000).for_each(add))));
        assert_eq!(count.into_inner(), 80_000);
    }
}
