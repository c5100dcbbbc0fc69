//! What a context last did towards a peer, from which it guesses whether a lone command had better wait for the next.
//!
//! A packet costs a software provider far more than its bytes do. A wrong guess holds one command until the next wait,
//! or the service thread's next tick, and is not made again.

use crate::endpoint::Batch;
use crate::in_flight::QuietHabit;

/// A batch of requests that is this long has come from a loop.
const LEAST_GATHERED: usize = 256;

/// How far the last large put has got in "put, fence, flag".
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Flagging {
    #[default]
    None,
    /// It has left with nothing behind it.
    Sent,
    Fenced,
    Flagged,
}

#[derive(Default)]
pub(super) struct Habits {
    /// A quiet has followed the last operation that left alone.
    pub awaited: bool,
    /// The last requests came many at a time.
    gathers: bool,
    flagging: Flagging,
    /// Of the signals that no packet could follow, where the short path keeps none for them.
    pub quiets: QuietHabit,
}

impl Habits {
    /// Whether more is likely to follow at once on the `batch` that opens a burst.
    #[inline]
    pub fn expects_more(&self, batch: &Batch) -> bool {
        self.gathers && batch.has_requests()
            || self.flagging == Flagging::Flagged && batch.ends_with_payload()
    }

    #[inline]
    pub fn note_packet(&mut self, batch: &Batch) {
        if batch.has_requests() {
            self.gathers = batch.size() >= LEAST_GATHERED;
        }
        self.flagging = match self.flagging {
            _ if batch.ends_with_payload() => Flagging::Sent,
            Flagging::Fenced | Flagging::Flagged => Flagging::Flagged,
            Flagging::None | Flagging::Sent => Flagging::None,
        };
    }

    pub fn note_fence(&mut self) {
        if self.flagging == Flagging::Sent {
            self.flagging = Flagging::Fenced;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use oneside_symheap::Place;

    use super::super::commands;
    use super::*;
    use crate::{Remote, Shape};

    const AT: Remote = Remote { pe: 1, place: Place { segment: 0, offset: 0 } };

    fn puts(lens: &[usize]) -> Batch {
        let mut batch = Batch::default();
        batch.start(Vec::new());
        for &len in lens {
            // SAFETY: the source is that long, and the batch is never sent.
            unsafe { commands::put(&mut batch, AT, vec![0; len].as_ptr(), Shape::contiguous(len)) };
        }
        batch
    }

    fn gets(count: usize) -> Batch {
        let (mut batch, counter) = (puts(&[]), Arc::default());
        for _ in 0..count {
            // SAFETY: the batch is never sent, so nothing lands.
            unsafe { batch.get(AT.place, (std::ptr::null_mut(), 8), &counter, 1 << 16) };
        }
        batch
    }

    #[test]
    fn a_lone_get_waits_only_after_a_loop_of_them() {
        let mut habits = Habits::default();
        assert!(!habits.expects_more(&gets(1)));
        habits.note_packet(&gets(100));
        assert!(habits.expects_more(&gets(1)) && !habits.expects_more(&puts(&[8])));
        habits.note_packet(&gets(1));
        assert!(!habits.expects_more(&gets(1)));
    }

    #[test]
    fn a_large_put_waits_only_while_flags_follow_a_fence() {
        let (mut habits, large, flag) = (Habits::default(), puts(&[10_000]), puts(&[8]));
        [&large, &flag].into_iter().for_each(|packet| habits.note_packet(packet));
        assert!(!habits.expects_more(&large), "with no fence, that was no flag");
        habits.note_packet(&large);
        habits.note_fence();
        habits.note_packet(&flag);
        assert!(habits.expects_more(&large) && !habits.expects_more(&flag));
        habits.note_packet(&puts(&[10_000, 8]));
        assert!(habits.expects_more(&large));
        habits.note_packet(&large);
        assert!(!habits.expects_more(&large));
    }
}
