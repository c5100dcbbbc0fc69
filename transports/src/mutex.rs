//! The lock that a thread of the program shares with the service thread.
//!
//! A contender spins briefly and then sleeps. It never yields, as `parking_lot`'s does: the two often share a core,
//! where a yield gives the holder a whole time slice, long after it has let go.

use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::lock_api::{self, GuardNoSend, RawMutex};
use rustix::thread::futex;

const FREE: u32 = 0;
const HELD: u32 = 1;
/// Held, and a thread may be asleep on it.
const WANTED: u32 = 2;
const SPINS: usize = 100;

pub type Mutex<T> = lock_api::Mutex<FutexLock, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, FutexLock, T>;
pub type MappedMutexGuard<'a, T> = lock_api::MappedMutexGuard<'a, FutexLock, T>;

pub struct FutexLock(AtomicU32);

impl FutexLock {
    #[cold]
    fn contend(&self) {
        for _ in 0..SPINS {
            if self.0.load(Ordering::Relaxed) == FREE && self.try_lock() {
                return;
            }
            std::hint::spin_loop();
        }
        while self.0.swap(WANTED, Ordering::Acquire) != FREE {
            // Any return is a reason to look again.
            let _ = futex::wait(&self.0, futex::Flags::PRIVATE, WANTED, None);
        }
    }

    #[cold]
    fn wake(&self) {
        let _ = futex::wake(&self.0, futex::Flags::PRIVATE, 1);
    }
}

// SAFETY: only a change from `FREE` takes it, with acquire order, and it is let go with release order.
unsafe impl RawMutex for FutexLock {
    const INIT: Self = Self(AtomicU32::new(FREE));
    type GuardMarker = GuardNoSend;

    #[inline(always)]
    fn lock(&self) {
        if !self.try_lock() {
            self.contend();
        }
    }

    #[inline(always)]
    fn try_lock(&self) -> bool {
        self.0.compare_exchange(FREE, HELD, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        if self.0.swap(FREE, Ordering::Release) == WANTED {
            self.wake();
        }
    }
}
