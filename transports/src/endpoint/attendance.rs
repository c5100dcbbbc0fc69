//! Who serves the network: a thread of the program that waits, or else the service thread.
//!
//! The service thread stands back while a thread is inside a wait. Waking it when the wait ends costs a system call
//! and two switches, which a program that soon waits again would pay for nothing. So such hand-backs are granted only
//! when work has been left to it for long, and only so many: whether they are still needed shows when they run out.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use crate::wait::WakeFlag;

/// A grant is the first of these, and four times the last whenever work is left again this soon after it has run out.
const FEWEST_HAND_BACKS: u32 = 8;
const MOST_HAND_BACKS: u32 = 8192;
const RELAPSE: Duration = Duration::from_millis(4);
/// A program that has been out of its waits for longer has left its work to the service thread.
const ABSENCE: Duration = Duration::from_micros(300);
/// A program attends to the network if it polls at least this often, and this many times.
const ATTENTIVE_GAP: Duration = Duration::from_micros(10);
const ATTENTIVE_POLLS: u32 = 8;
/// A poll that finds something counts as so many more, since it may have moved much data.
const FRUITFUL_WEIGHT: u32 = 8;

/// A waiting thread reads the clock once in so many polls. To do so as it leaves would delay each round trip, so that is
/// done only for a number of waits after two readings were too far apart to tell an absence by.
const POLLS_PER_READING: u32 = 16;
const COARSE: Duration = Duration::from_micros(75);
const EXACT_LEAVES: u32 = 64;

/// A reading of the monotonic clock.
#[derive(Default)]
struct Moment(AtomicU64);

impl Moment {
    fn set(&self, time: Duration) {
        self.0.store(time.as_nanos() as u64, Ordering::Relaxed);
    }

    fn get(&self) -> Duration {
        Duration::from_nanos(self.0.load(Ordering::Relaxed))
    }

    fn age_at(&self, now: Duration) -> Duration {
        now.saturating_sub(self.get())
    }
}

/// The counts are hints, and threads may miscount.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Attendance {
    /// The threads that are inside a wait, and awake.
    waiting: AtomicU32,
    /// About when one of them was last there.
    present: Moment,
    exact_leaves: AtomicU32,
    /// The program's polls since the service thread last looked: in waits, and in loops of its own.
    waiting_polls: AtomicU32,
    own_polls: AtomicU32,
    /// Those of the former that found something.
    fruitful_polls: AtomicU32,
    /// The hand-backs that are left, how many were last granted, and when the latest was made.
    hand_backs: AtomicU32,
    granted: AtomicU32,
    handed_back: Moment,
    nap: WakeFlag,
}

fn bump(count: &AtomicU32) -> u32 {
    let bumped = count.load(Ordering::Relaxed).wrapping_add(1);
    count.store(bumped, Ordering::Relaxed);
    bumped
}

impl Attendance {
    #[inline]
    pub fn enter(&self) {
        self.waiting.fetch_add(1, Ordering::Relaxed);
    }

    /// The thread's wait is over, or it is about to sleep.
    #[inline]
    pub fn leave(&self, sleeps: bool, clock: impl FnOnce() -> Duration) {
        let hands_back = self.hand_backs.load(Ordering::Relaxed) > 0;
        let exact_leaves = self.exact_leaves.load(Ordering::Relaxed);
        if hands_back || exact_leaves > 0 {
            self.exact_leaves.store(exact_leaves.saturating_sub(1), Ordering::Relaxed);
            self.present.set(clock());
        }
        if self.waiting.fetch_sub(1, Ordering::Relaxed) == 1 && (sleeps || hands_back) {
            self.hand_back(sleeps);
        }
    }

    #[cold]
    fn hand_back(&self, sleeps: bool) {
        self.waiting_polls.store(0, Ordering::Relaxed);
        if !sleeps && self.nap.has_sleeper() {
            self.hand_backs
                .store(self.hand_backs.load(Ordering::Relaxed).saturating_sub(1), Ordering::Relaxed);
            self.handed_back.set(self.present.get());
        }
        self.nap.notify();
    }

    #[inline]
    pub fn count_waiting_poll(&self, clock: impl FnOnce() -> Duration) {
        if bump(&self.waiting_polls) % POLLS_PER_READING == 1 {
            let now = clock();
            if self.present.age_at(now) > COARSE {
                self.exact_leaves.store(EXACT_LEAVES, Ordering::Relaxed);
            }
            self.present.set(now);
        }
    }

    #[inline]
    pub fn count_fruitful_poll(&self) {
        bump(&self.fruitful_polls);
    }

    #[inline]
    pub fn count_own_poll(&self) {
        bump(&self.own_polls);
    }

    /// Whether the service thread is to stand back, given how long ago it last asked.
    fn is_attended(&self, since: Duration) -> bool {
        let [waiting, own, fruitful] = [&self.waiting_polls, &self.own_polls, &self.fruitful_polls]
            .map(|polls| polls.swap(0, Ordering::Relaxed));
        let waiting = waiting.saturating_add(fruitful.min(waiting).saturating_mul(FRUITFUL_WEIGHT));
        let counted =
            if self.hand_backs.load(Ordering::Relaxed) > 0 { own } else { own.saturating_add(waiting) };
        // A thread that has stopped polling without leaving, as by calling exit, does not count.
        waiting > 0 && self.waiting.load(Ordering::Relaxed) > 0
            || counted >= ATTENTIVE_POLLS && since / counted <= ATTENTIVE_GAP
    }

    /// The service thread has taken something that arrived. It has run since it `woke`, and may have kept the program from
    /// its core, so that time is no absence.
    pub fn served(&self, woke: Duration) {
        if self.waiting.load(Ordering::Relaxed) > 0 || self.present.age_at(woke) < ABSENCE {
            return;
        }
        if self.hand_backs.load(Ordering::Relaxed) == 0 {
            let has_relapsed = self.handed_back.age_at(woke) < RELAPSE;
            let more = if has_relapsed { 4 * self.granted.load(Ordering::Relaxed) } else { 0 };
            self.granted.store(more.clamp(FEWEST_HAND_BACKS, MOST_HAND_BACKS), Ordering::Relaxed);
            self.hand_backs.store(self.granted.load(Ordering::Relaxed), Ordering::Relaxed);
        }
        self.hand_backs.fetch_max(FEWEST_HAND_BACKS, Ordering::Relaxed);
    }

    /// A call has left work for whoever polls next.
    pub fn summon(&self) {
        self.hand_backs.fetch_max(1, Ordering::Relaxed);
        self.nap.notify();
    }

    /// How long the service thread may stand back for: less than its `tick` if the program seems to have left by `now`.
    pub fn patience(&self, now: Duration, tick: Duration) -> Duration {
        let is_polling =
            self.waiting.load(Ordering::Relaxed) > 0 || self.own_polls.load(Ordering::Relaxed) > 0;
        if is_polling || self.present.age_at(now) < ABSENCE { tick } else { ABSENCE }
    }

    /// Has the service thread sleep for `timeout` or until it is needed, if it is to stand back. Says whether it was.
    pub fn stand_back(&self, since: Duration, timeout: Duration) -> bool {
        let is_waiting = || self.waiting.load(Ordering::Relaxed) > 0;
        let (was_waiting, is_attended) = (is_waiting(), self.is_attended(since));
        if is_attended {
            self.nap.sleep(timeout, || {
                was_waiting && !is_waiting() && self.hand_backs.load(Ordering::Relaxed) > 0
            });
        }
        is_attended
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(1);
    const START: Duration = Duration::from_secs(1);

    fn wait(attendance: &Attendance, polls: usize, until: Duration) {
        attendance.enter();
        (0..polls).for_each(|_| attendance.count_waiting_poll(|| until));
        attendance.leave(false, || until);
    }

    #[test]
    fn a_program_that_calls_now_and_then_is_served() {
        let attendance = Attendance::default();
        attendance.count_own_poll();
        wait(&attendance, 20, START);
        assert!(!attendance.is_attended(TICK));
        (0..500).for_each(|_| attendance.count_own_poll());
        assert!(attendance.is_attended(TICK), "a loop of tests serves by itself");
    }

    #[test]
    fn slow_polls_are_no_absence() {
        let attendance = Attendance::default();
        attendance.enter();
        attendance.count_waiting_poll(|| START);
        attendance.leave(false, || START + TICK);
        attendance.served(START + TICK + ABSENCE / 2);
        assert_eq!(attendance.hand_backs.load(Ordering::Relaxed), 0);
    }

    #[test]
    fn few_polls_are_enough_if_they_move_data() {
        let attendance = Attendance::default();
        wait(&attendance, 20, START);
        (0..20).for_each(|_| attendance.count_fruitful_poll());
        assert!(attendance.is_attended(TICK));
    }

    #[test]
    fn the_service_thread_soon_looks_again_once_the_program_has_left() {
        let attendance = Attendance::default();
        wait(&attendance, 500, START);
        assert_eq!(attendance.patience(START + ABSENCE / 2, TICK), TICK);
        assert_eq!(attendance.patience(START + ABSENCE, TICK), ABSENCE);
        attendance.enter();
        assert_eq!(attendance.patience(START + ABSENCE, TICK), TICK);
    }

    #[test]
    fn frequent_waits_keep_the_service_thread_back_until_it_has_been_needed() {
        let attendance = Attendance::default();
        wait(&attendance, 500, START);
        assert!(attendance.is_attended(TICK));
        attendance.served(START + ABSENCE / 2);
        wait(&attendance, 500, START + TICK);
        assert!(attendance.is_attended(TICK));
        attendance.served(START + 2 * TICK);
        wait(&attendance, 500, START + 3 * TICK);
        assert!(!attendance.is_attended(TICK));
        attendance.enter();
        attendance.count_waiting_poll(|| START + 3 * TICK);
        assert!(attendance.is_attended(TICK));
        assert!(!attendance.is_attended(TICK), "the waiter has stopped polling");
    }

    #[test]
    fn grants_grow_only_while_they_are_missed_at_once() {
        let attendance = Attendance::default();
        let used_after = |now| {
            attendance.served(now);
            let is_woken = |_: &usize| {
                attendance.nap.sleep(TICK, || true);
                wait(&attendance, 1, now);
                !attendance.nap.has_sleeper()
            };
            (0..).take_while(is_woken).count()
        };
        assert_eq!([0, 1, 2, 50].map(|ticks| used_after(START + ticks * TICK)), [8, 32, 128, 8]);
    }
}
