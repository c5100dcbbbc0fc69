//! Breaks up the convoy that a busy lock forms where PEs outnumber cores.
//!
//! There each hand-over waits for the scheduler, so a PE that comes back for the lock always finds a queue, and the
//! queue never ends. A PE that keeps having to queue therefore pauses after a release, and leaves its core to the
//! others. The queue drains, and whoever has a core then finds the lock free. No waiting PE is overtaken.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use oneside_transports::wait::WakeFlag;
use parking_lot::Mutex;

/// So many turns in a row make a convoy.
const TURNS: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Convoy {
    /// How often in a row this PE has queued. Threads may miscount.
    turns: AtomicU32,
    /// When it first had.
    began: Mutex<Option<Instant>>,
}

impl Convoy {
    /// This PE has got a lock, and has `queued` for it or not.
    pub fn note(&self, queued: bool) {
        let turns = if queued { self.turns.load(Ordering::Relaxed).saturating_add(1) } else { 0 };
        self.turns.store(turns, Ordering::Relaxed);
        if turns == 1 {
            *self.began.lock() = Some(Instant::now());
        }
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.turns.load(Ordering::Relaxed) >= TURNS
    }

    /// Pauses for about as long as those turns took. By chance, or the PEs would all come back together.
    #[cold]
    pub fn leave(&self) {
        self.turns.store(0, Ordering::Relaxed);
        let Some(began) = self.began.lock().take() else { return };
        let taken = began.elapsed();
        // The thread's own generator may be the program's too.
        let chance = fastrand::Rng::with_seed(taken.as_nanos() as u64).f64();
        let pause = (2 * taken).min(LONGEST_PAUSE).mul_f64(chance);
        // Unlike the C library's sleep, this is no point of cancellation.
        WakeFlag::default().sleep(pause, || false);
    }
}
