//! Counters, of an endpoint's operations or of other PEs'.

use oneside_runtime::{RawCounter, Result};

use crate::backend::{Backend, CounterValues, Owner, or_end};
use crate::caller::AtCaller;
use crate::{SymVec, World};

/// How many operations have completed, and how many have failed. See [`World::counter`] and
/// [`Endpoint::counter`](super::Endpoint::counter).
pub struct Counter<'world> {
    pub(super) backend: &'static dyn Backend,
    pub(super) raw: *const RawCounter,
    /// What keeps it valid: an endpoint's counters, or else a vector.
    pub(super) owner: Option<Owner>,
    pub(super) _vector: Option<SymVec<'world, [u64; 2]>>,
}

// SAFETY: the runtime's counters serve any number of threads.
unsafe impl Send for Counter<'_> {}
// SAFETY: the runtime's counters serve any number of threads.
unsafe impl Sync for Counter<'_> {}

impl World {
    /// A counter on every PE, of the puts and gets there that name it. Collective, and a barrier.
    #[track_caller]
    pub fn counter(&self) -> Result<Counter<'_>> {
        let words: SymVec<'_, [u64; 2]> = self.alloc_for("counter", 1).at_caller()?;
        Ok(Counter { backend: self.backend, raw: words.start.cast(), owner: None, _vector: Some(words) })
    }
}

impl Counter<'_> {
    fn raw(&self) -> &RawCounter {
        // SAFETY: `self` keeps the counter valid, and it is all atomics.
        unsafe { &*self.raw }
    }

    fn values(&self) -> CounterValues {
        or_end("Counter::read", self.backend.read_counter(self.raw()))
    }

    /// The number that have completed. Local.
    pub fn read(&self) -> u64 {
        self.values().completed
    }

    /// The number that have failed. A target does not learn of failures. Local.
    pub fn failures(&self) -> u64 {
        self.values().failed
    }

    /// Sets both to 0. Local: the triggered puts that it had reached are complete on return.
    pub fn reset(&self) {
        or_end("Counter::reset", self.backend.reset_counter(self.raw()));
    }

    /// Waits until `threshold` have completed, and gives their number, or an error if any fails first. Local.
    #[track_caller]
    pub fn wait(&self, threshold: u64) -> Result<u64> {
        self.backend.await_counter(self.raw(), threshold).at_caller()
    }
}

impl Drop for Counter<'_> {
    fn drop(&mut self) {
        self.owner = None;
    }
}
