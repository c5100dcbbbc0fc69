//! Waiting: spin briefly, then yield, then sleep.
//!
//! A plain put or a store through `shmem_ptr` notifies nobody, and a flag is notified without a fence. So
//! every sleep has a time-out, short next to the time already waited, and no wake-up is ever required.
//!
//! Beside a busy program a yield gives away a whole time slice, while a thread that is woken is let in ahead of
//! it. So once a yield has taken that long, waits sleep instead for a while.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
use std::time::Duration;

use oneside_process::NoCancel;
use rustix::thread::futex;
use rustix::time::{ClockId, clock_gettime};

/// A futex that sleepers arm and others notify. It works between processes, and zeros are a valid one.
#[derive(Debug, Default)]
#[repr(C)]
pub struct WakeFlag(AtomicU32);

impl WakeFlag {
    /// Wakes all who sleep on it. With none, this is one load.
    #[inline(always)]
    pub fn notify(&self) {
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

    /// Whether a thread may be asleep on it.
    pub fn has_sleeper(&self) -> bool {
        self.0.load(Ordering::Relaxed) != 0
    }

    /// Sleeps until it is notified or `timeout` passes, unless `ready` holds. False if the time ran out.
    pub fn sleep(&self, timeout: Duration, ready: impl FnOnce() -> bool) -> bool {
        self.0.store(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        let timeout =
            futex::Timespec { tv_sec: timeout.as_secs() as i64, tv_nsec: timeout.subsec_nanos().into() };
        ready()
            || matches!(
                futex::wait(&self.0, futex::Flags::empty(), 1, Some(&timeout)),
                Ok(()) | Err(rustix::io::Errno::AGAIN)
            )
    }
}

/// A PE's wake flags. They are apart so that a stream of atomics does not keep waking a PE that waits for
/// something else.
#[derive(Debug, Default)]
#[repr(C, align(128))]
pub struct WakeFlags {
    /// Notified when an atomic or a signal changes this PE's memory.
    pub data: WakeFlag,
    /// Notified when a message, a reply or an acknowledgement has come.
    pub mail: WakeFlag,
    /// The core on which the PE last synced with others. Kept only on a crowded node.
    pub core: AtomicU32,
}

/// What a waiting thread does for the transports.
pub trait Progress {
    /// The thread begins to wait, or has woken. Sends what is held back.
    fn enter(&self);

    /// Polls once. Returns whether anything happened.
    fn advance(&self) -> bool;

    /// The wait is over, or the thread `sleeps` and a service thread should take over now.
    fn leave(&self, sleeps: bool);
}

/// A thread's stay inside a wait, which ends even if the thread is unwound.
struct Attending<'a>(Option<&'a dyn Progress>);

impl Drop for Attending<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.inspect(|progress| progress.leave(false));
    }
}

/// What has come of some polls.
struct Polling {
    is_ready: bool,
    has_advanced: bool,
}

/// Polls until `ready`, so many `times` at most.
#[inline]
fn poll(progress: &dyn Progress, times: u32, ready: &mut dyn FnMut() -> bool) -> Polling {
    // A transport puts cancellation off in each call, which costs two locked instructions unless it is off already.
    let (_uncancelled, mut has_advanced) = (NoCancel::new(), false);
    let is_ready = (0..times).any(|_| {
        has_advanced |= progress.advance();
        ready()
    });
    Polling { is_ready, has_advanced }
}

/// Until when yielding is known to lose time slices. It works between processes, and zeros are a valid one.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Contention {
    /// In nanoseconds of the monotonic clock.
    until: AtomicU64,
    /// The length of the last such spell.
    spell: AtomicU64,
    /// 1 from its start until yields have been seen to be quick again.
    is_recent: AtomicU32,
}

/// A yield that takes this long has lost a time slice.
const LOST_SLICE: Duration = Duration::from_millis(1);
/// Only another yield can tell whether the cores are free again. So a spell is short at first, and four times as
/// long whenever a slice is lost this soon after the last.
const SHORTEST_SPELL: Duration = Duration::from_millis(4);
const LONGEST_SPELL: Duration = Duration::from_secs(1);

const WAITS_PER_TIMING: u32 = 8;

/// An `Instant` that other processes understand.
pub(crate) fn clock() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

impl Contention {
    fn until(&self) -> Duration {
        Duration::from_nanos(self.until.load(Ordering::Relaxed))
    }

    fn holds_at(&self, now: Duration) -> bool {
        // A PE in a time namespace has a clock of its own.
        (now..=now + LONGEST_SPELL).contains(&self.until())
    }

    fn note_yield(&self, began: Duration, ended: Duration) {
        // Another thread may have noted the same slice.
        if ended - began >= LOST_SLICE && !self.holds_at(began) && !self.holds_at(ended) {
            let last = Duration::from_nanos(self.spell.load(Ordering::Relaxed));
            let relapsed = began.abs_diff(self.until()) < SHORTEST_SPELL;
            let spell = if relapsed { 4 * last } else { Duration::ZERO }.clamp(SHORTEST_SPELL, LONGEST_SPELL);
            self.spell.store(spell.as_nanos() as u64, Ordering::Relaxed);
            self.until.store((ended + spell).as_nanos() as u64, Ordering::Relaxed);
            self.is_recent.store(1, Ordering::Relaxed);
        } else if self.is_recent.load(Ordering::Relaxed) != 0 && ended > self.until() + SHORTEST_SPELL {
            self.is_recent.store(0, Ordering::Relaxed);
        }
    }

    /// Whether a wait may begin with a yield that is not timed. To read the clock twice would lengthen each PE's turn on
    /// a crowded core by a tenth, and what one of them sees holds for all.
    fn spares_clock(&self) -> bool {
        static WAITS: AtomicU32 = AtomicU32::new(0);
        let waits = WAITS.load(Ordering::Relaxed);
        WAITS.store(waits.wrapping_add(1), Ordering::Relaxed);
        !waits.is_multiple_of(WAITS_PER_TIMING) && self.is_recent.load(Ordering::Relaxed) == 0
    }

    /// Yields, unless that loses time slices, and gives the time afterwards.
    fn try_yield(&self, now: Duration) -> Option<Duration> {
        (!self.holds_at(now)).then(|| {
            std::thread::yield_now();
            let after = clock();
            self.note_yield(now, after);
            after
        })
    }
}

/// How eagerly a thread waits.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    spins: u32,
    is_notified: bool,
    is_sleeping: bool,
    is_sleepless: bool,
    /// The node's, if it is not this PE's own. Rust 1.89 lets no constant refer to that.
    contention: Option<&'static Contention>,
}

/// How long a thread stays awake at first and after traffic, and after it was notified for something else.
const AWAKE: Duration = Duration::from_millis(3);
const AWAKE_AGAIN: Duration = Duration::from_micros(300);
const SHORTEST_SLEEP: Duration = Duration::from_micros(150);
const LONGEST_SLEEP: Duration = Duration::from_millis(2);
/// A PE that has a core to itself yields only to its own threads, and its peers wait meanwhile.
const SLEEPLESS_POLLS: u32 = 2000;
/// Beyond the kernel's next tick, so that no timer has to be set for it.
const NOTIFIED_SLEEP: Duration = Duration::from_millis(10);

static OWN_CONTENTION: Contention =
    Contention { until: AtomicU64::new(0), spell: AtomicU64::new(0), is_recent: AtomicU32::new(0) };

impl Backoff {
    /// With a core for each PE.
    pub const ALONE: Self =
        Self { spins: 400, is_notified: false, is_sleeping: false, is_sleepless: false, contention: None };

    /// Where PEs outnumber cores, spinning only delays the awaited PE, and a slice that one loses holds up all.
    pub fn crowded(contention: &'static Contention) -> Self {
        Self {
            spins: 0,
            is_notified: false,
            is_sleeping: false,
            is_sleepless: false,
            contention: Some(contention),
        }
    }

    /// For a wait that looks this often before it gives its core away.
    pub fn spinning(self, spins: u32) -> Self {
        Self { spins, ..self }
    }

    /// For a wait that is sure to be notified, or not.
    pub fn notified(self, is_notified: bool) -> Self {
        Self { is_notified, ..self }
    }

    /// For a thread that sleeps whenever it has nothing to do, or not.
    pub fn sleeping(self, is_sleeping: bool) -> Self {
        Self { is_sleeping, ..self }
    }

    /// For a PE that has a core to itself, and whose peers need it to poll with nothing to wake it. Or not.
    pub fn sleepless(self, is_sleepless: bool) -> Self {
        Self { is_sleepless, ..self }
    }

    /// The start of a wait with nothing to drive: what `ready` gives within the time that is worth spinning, or on
    /// a crowded node after the others have had a turn.
    #[inline(always)]
    pub fn spin<T>(self, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
        for _ in 0..self.spins {
            if let Some(value) = ready() {
                return Some(value);
            }
            std::hint::spin_loop();
        }
        self.contention.filter(|contention| contention.spares_clock())?;
        ready().or_else(|| {
            std::thread::yield_now();
            ready()
        })
    }

    /// Waits until `ready`. `progress` is what must be driven meanwhile, if anything.
    #[inline(never)]
    pub fn wait(
        self,
        wake_flag: &WakeFlag,
        progress: Option<&dyn Progress>,
        ready: &mut dyn FnMut() -> bool,
    ) {
        progress.inspect(|progress| progress.enter());
        let mut attending = Attending(progress);
        // A poll costs a system call or so, and an answer over a network takes up to hundreds of them.
        let polls = if progress.is_some() { 1 + self.spins } else { 0 };
        if progress.is_some_and(|progress| poll(progress, polls, ready).is_ready) || ready() {
            return;
        }
        let start = clock();
        let (mut now, mut awake_until) = (start, start + AWAKE);
        loop {
            if (now < awake_until || self.is_sleepless && progress.is_some())
                && !self.is_sleeping
                && let Some(after) = self.contention.unwrap_or(&OWN_CONTENTION).try_yield(now)
            {
                now = after;
                // After traffic more is likely, and a yield between polls would add to its latency.
                let mut eager = if self.is_sleepless { SLEEPLESS_POLLS } else { 1 };
                while let Some(progress) = progress.filter(|_| eager > 0) {
                    if ready() {
                        return;
                    }
                    let Polling { is_ready, has_advanced } = poll(progress, eager, ready);
                    if is_ready {
                        return;
                    }
                    now = clock();
                    (awake_until, eager) =
                        if has_advanced { (now + AWAKE, polls / 2) } else { (awake_until, 0) };
                }
            } else {
                attending.0.take().inspect(|progress| progress.leave(true));
                let timeout = if self.is_notified {
                    NOTIFIED_SLEEP
                } else {
                    ((now - start) / 16).clamp(SHORTEST_SLEEP, LONGEST_SLEEP)
                };
                let was_notified = wake_flag.sleep(timeout, &mut *ready);
                attending.0 = progress.inspect(|progress| progress.enter());
                // The service thread may not be running: no thread starts while `dlopen` runs a constructor.
                let has_advanced = progress.is_some_and(Progress::advance);
                now = clock();
                if was_notified || has_advanced {
                    awake_until = now + if progress.is_some() { AWAKE } else { AWAKE_AGAIN };
                }
            }
            if ready() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spells_of_sleeping_grow_only_while_yields_keep_losing_slices() {
        let (contention, ms) = (Contention::default(), Duration::from_millis);
        let spell_after = |began, took| {
            contention.note_yield(ms(began), ms(began + took));
            (began + took..).take_while(|&now| contention.holds_at(ms(now + 1))).count()
        };
        assert_eq!(spell_after(1000, 0), 0);
        assert_eq!(spell_after(1000, 3), 4);
        assert_eq!(spell_after(1001, 3), 3, "the same slice, seen by another PE");
        assert_eq!(spell_after(1008, 3), 16);
        assert_eq!(spell_after(1028, 3), 64);
        assert_eq!(spell_after(2000, 3), 4);
        let spared = || (0..2 * WAITS_PER_TIMING).filter(|_| contention.spares_clock()).count();
        assert_eq!(spared(), 0);
        assert_eq!(spell_after(3000, 0), 0);
        assert_eq!(spared(), 14);
    }

    impl Progress for std::cell::Cell<(i32, bool)> {
        fn enter(&self) {
            self.set((self.get().0 + 1, false));
        }

        fn advance(&self) -> bool {
            false
        }

        fn leave(&self, sleeps: bool) {
            self.set((self.get().0 - 1, sleeps));
        }
    }

    /// As a thread is by `pthread_cancel`.
    #[test]
    fn a_thread_that_is_unwound_as_it_goes_to_sleep_leaves_once() {
        let waiting = std::cell::Cell::new((0, false));
        let mut ready = || if waiting.get().1 { std::panic::resume_unwind(Box::new(())) } else { false };
        let wait = || Backoff::ALONE.sleeping(true).wait(&WakeFlag::default(), Some(&waiting), &mut ready);
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(wait)).is_err());
        assert_eq!(waiting.get().0, 0);
    }
}
