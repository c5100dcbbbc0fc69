//! Races among the threads of a program that was not rebuilt, whose synchronisation is unseen.
//!
//! Its threads share one strand, which orders each call after all that have returned. But nothing can have ordered two
//! calls that are under way at once. So a thread makes its first call from each site on a strand of its own, and stays
//! in that call for a while, for those of other threads to overlap it.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use oneside_process::{NoCancel, tasks};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

/// Longer than it takes for a new thread to get a core.
const STAY: Duration = Duration::from_millis(8);
/// Stays may take this much of a run, and a tenth of the run besides.
const ALLOWANCE: Duration = Duration::from_millis(500);
const SHARE: u32 = 10;

/// What the stays of this process have cost. Those that overlap count once.
struct StayBudget {
    opened: Instant,
    spent: Duration,
    last_end: Instant,
}

impl StayBudget {
    /// Whether a stay may begin `now`. It then counts.
    fn grants(&mut self, now: Instant, is_useful: impl FnOnce() -> bool) -> bool {
        let grants = self.spent < ALLOWANCE + (now - self.opened) / SHARE && is_useful();
        if grants {
            self.spent += now + STAY - self.last_end.max(now);
            self.last_end = self.last_end.max(now + STAY);
        }
        grants
    }
}

static BUDGET: LazyLock<Mutex<StayBudget>> = LazyLock::new(|| {
    let now = Instant::now();
    Mutex::new(StayBudget { opened: now, spent: Duration::ZERO, last_end: now })
});

/// The calls in which one thread has stayed.
#[derive(Default)]
pub struct Overlaps {
    /// How often each site has called. `None` once it has had its stay.
    calls: FxHashMap<u32, Option<u64>>,
}

fn has_other_threads() -> bool {
    tasks::list().is_some_and(|tasks| tasks.iter().filter(|task| task.role.is_none()).count() > 1)
}

impl Overlaps {
    /// Whether to stay in the call that `site` is making.
    #[inline]
    pub fn is_due(&mut self, site: u32) -> bool {
        let calls = self.calls.entry(site).or_insert(Some(0));
        let Some(count) = calls else { return false };
        *count += 1;
        // Threads may start later, and it takes a while to count them.
        let is_due = count.is_power_of_two() && BUDGET.lock().grants(Instant::now(), has_other_threads);
        calls.take_if(|_| is_due).is_some()
    }
}

pub fn stay() {
    let _uncancelled = NoCancel::new();
    std::thread::sleep(STAY);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stays_take_a_bounded_share_of_a_run() {
        let opened = Instant::now();
        let mut budget = StayBudget { opened, spent: Duration::ZERO, last_end: opened };
        assert!((0..1000).all(|_| budget.grants(opened, || true)), "threads that stay together");
        let granted = (1..=10_000).filter(|&turn| budget.grants(opened + turn * STAY, || true)).count();
        assert!((1000..1100).contains(&granted), "{granted}");
    }
}
