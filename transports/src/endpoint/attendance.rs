//! Who serves the network: a thread of the program that waits, or else the service thread.
//!
//! The service thread stands back while a thread is inside a wait. Waking it when the wait ends costs a system call
//! and two switches, which a program that soon waits again would pay for nothing. So that is done only while it
//! proves useful: otherwise the service thread stands back for as long as the program keeps polling.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use crate::wait::WakeFlag;

/// So many wake-ups may be in vain before they stop.
const HAND_BACKS: u32 = 8;
/// A program attends to the network if it polls at least this often, and this many times.
const ATTENTIVE_GAP: Duration = Duration::from_micros(10);
const ATTENTIVE_POLLS: u32 = 8;

/// The counts are hints, and threads may miscount.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Attendance {
    /// The threads that are inside a wait, and awake.
    waiting: AtomicU32,
    /// A thread of the program is inside the transport, sending.
    is_sending: AtomicBool,
    /// The program's polls since the service thread last looked: in waits, and in loops of its own.
    waiting_polls: AtomicU32,
    own_polls: AtomicU32,
    hand_backs: AtomicU32,
    nap: WakeFlag,
}

fn bump(count: &AtomicU32) {
    count.store(count.load(Ordering::Relaxed).saturating_add(1), Ordering::Relaxed);
}

impl Attendance {
    #[inline]
    pub fn enter(&self) {
        self.waiting.fetch_add(1, Ordering::Relaxed);
    }

    /// The thread's wait is over, or it is about to sleep.
    #[inline]
    pub fn leave(&self, sleeps: bool) {
        if self.waiting.fetch_sub(1, Ordering::Relaxed) == 1
            && (sleeps || self.hand_backs.load(Ordering::Relaxed) > 0)
        {
            self.hand_back(sleeps);
        }
    }

    fn hand_back(&self, sleeps: bool) {
        self.waiting_polls.store(0, Ordering::Relaxed);
        if !sleeps && self.nap.has_sleeper() {
            self.hand_backs
                .store(self.hand_backs.load(Ordering::Relaxed).saturating_sub(1), Ordering::Relaxed);
        }
        self.nap.notify();
    }

    #[inline]
    pub fn count_poll(&self, is_waiting: bool) {
        bump(if is_waiting { &self.waiting_polls } else { &self.own_polls });
    }

    #[inline]
    pub fn sending<T>(&self, send: impl FnOnce() -> T) -> T {
        self.is_sending.store(true, Ordering::Relaxed);
        let outcome = send();
        self.is_sending.store(false, Ordering::Relaxed);
        outcome
    }

    /// Whether the service thread is to stand back, given how long ago it last asked.
    fn is_attended(&self, since: Duration) -> bool {
        let [waiting, own] =
            [&self.waiting_polls, &self.own_polls].map(|polls| polls.swap(0, Ordering::Relaxed));
        let counted =
            if self.hand_backs.load(Ordering::Relaxed) > 0 { own } else { own.saturating_add(waiting) };
        // A thread that has stopped polling without leaving, as by calling exit, does not count.
        waiting > 0 && self.waiting.load(Ordering::Relaxed) > 0
            || counted >= ATTENTIVE_POLLS && since / counted <= ATTENTIVE_GAP
    }

    /// The service thread has taken something that arrived. It was needed, unless the program was about to.
    pub fn served(&self) {
        if self.waiting.load(Ordering::Relaxed) == 0 && !self.is_sending.load(Ordering::Relaxed) {
            self.hand_backs.store(HAND_BACKS, Ordering::Relaxed);
        }
    }

    /// A call has left work for whoever polls next.
    pub fn summon(&self) {
        self.hand_backs.fetch_max(1, Ordering::Relaxed);
        self.nap.notify();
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

    fn wait(attendance: &Attendance, polls: usize) {
        attendance.enter();
        (0..polls).for_each(|_| attendance.count_poll(true));
        attendance.leave(false);
    }

    #[test]
    fn a_program_that_calls_now_and_then_is_served() {
        let attendance = Attendance::default();
        attendance.count_poll(false);
        wait(&attendance, 20);
        assert!(!attendance.is_attended(TICK));
        (0..500).for_each(|_| attendance.count_poll(false));
        assert!(attendance.is_attended(TICK), "a loop of tests serves by itself");
    }

    #[test]
    fn frequent_waits_keep_the_service_thread_back_until_it_has_been_needed() {
        let attendance = Attendance::default();
        wait(&attendance, 500);
        assert!(attendance.is_attended(TICK));
        attendance.sending(|| attendance.served());
        wait(&attendance, 500);
        assert!(attendance.is_attended(TICK));
        attendance.served();
        wait(&attendance, 500);
        assert!(!attendance.is_attended(TICK));
        attendance.enter();
        attendance.count_poll(true);
        assert!(attendance.is_attended(TICK));
        assert!(!attendance.is_attended(TICK), "the waiter has stopped polling");
    }
}
