//! Signals: words that tell a PE that a put has landed.

use super::SymVec;
use super::world::or_end;
use crate::raw::{Cmp, Condition};

/// A `u64` on every PE, which [`SymVec::put_signal`] updates. See [`World::signal`](super::World::signal).
pub struct Signal<'world>(pub(super) SymVec<'world, u64>);

impl Signal<'_> {
    /// Its value on this PE. Local.
    pub fn fetch(&self) -> u64 {
        // SAFETY: a signal is never a slice.
        or_end("fetch", unsafe { self.0.runtime.poll_signal(self.0.start) })
    }

    /// Waits until its value on this PE compares so with `value`, and gives that value. Local.
    pub fn wait_until(&self, cmp: Cmp, value: u64) -> u64 {
        // SAFETY: a signal is never a slice.
        or_end("wait_until", unsafe { Condition::new(self.0.runtime, self.0.start, cmp, value) }).wait()
    }
}
