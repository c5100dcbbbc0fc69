//! What a context last did towards a peer, from which it guesses whether a lone command had better wait for the next.
//!
//! A packet costs a software provider far more than its bytes do. A wrong guess holds one command until the next wait,
//! or for about a millisecond, and is not made again.

use crate::endpoint::Batch;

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
