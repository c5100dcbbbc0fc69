//! Counters, of an endpoint's operations or of other PEs'.

use crate::error::Result;
use crate::raw;
use crate::safe::engine::Engine;
use crate::safe::engine::extension::Extension;
use crate::safe::engine::request::{Answer, Handle};
use crate::safe::{SymVec, World};

/// How many operations have completed, and how many have failed. See [`World::counter`] and
/// [`Endpoint::counter`](super::Endpoint::counter).
pub struct Counter<'world> {
    pub(super) engine: Engine,
    pub(super) raw: *const raw::Counter,
    /// What keeps it valid: an endpoint's counters, unless they are null, or else a vector.
    pub(super) counters: Handle,
    pub(super) _vector: Option<SymVec<'world, [u64; 2]>>,
}

// SAFETY: the runtime's counters serve any number of threads.
unsafe impl Send for Counter<'_> {}
// SAFETY: as above.
unsafe impl Sync for Counter<'_> {}

impl World {
    /// A counter on every PE, of the puts and gets there that name it. Collective, and a barrier.
    pub fn counter(&self) -> Result<Counter<'_>> {
        let words: SymVec<'_, [u64; 2]> = self.alloc_for("counter", 1)?;
        let raw: *const raw::Counter = words.start.cast();
        Ok(Counter { engine: self.runtime, raw, counters: std::ptr::null(), _vector: Some(words) })
    }
}

impl Counter<'_> {
    fn counts(&self) -> Answer {
        // SAFETY: `self` keeps the counter valid.
        unsafe { self.engine.insist("Counter::read", Extension::ReadCounter { counter: self.raw }) }
    }

    /// The number that have completed. Local.
    pub fn read(&self) -> u64 {
        self.counts()[0] as u64
    }

    /// The number that have failed. A target does not learn of failures. Local.
    pub fn failures(&self) -> u64 {
        self.counts()[1] as u64
    }

    /// Sets both to 0. Local: the triggered puts that it had reached are complete on return.
    pub fn reset(&self) {
        // SAFETY: `self` keeps the counter valid.
        unsafe { self.engine.insist("Counter::reset", Extension::ResetCounter { counter: self.raw }) };
    }

    /// Waits until `threshold` have completed, and gives their number, or an error if any fails first. Local.
    pub fn wait(&self, threshold: u64) -> Result<u64> {
        let request = Extension::AwaitCounter { counter: self.raw, threshold };
        // SAFETY: `self` keeps the counter valid.
        Ok(unsafe { self.engine.extend("Counter::wait", request) }?[0] as u64)
    }
}

impl Drop for Counter<'_> {
    fn drop(&mut self) {
        if !self.counters.is_null() {
            // SAFETY: they are open, and not used again.
            unsafe { self.engine.insist("drop", Extension::CloseCounters { counters: self.counters }) };
        }
    }
}
