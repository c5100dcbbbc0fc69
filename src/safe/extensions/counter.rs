//! Counters, of an endpoint's operations or of other PEs'.

use std::sync::Arc;

use crate::error::Result;
use crate::observe::during;
use crate::raw::{self, Counters, Keep, Operation, Runtime};
use crate::safe::{SymVec, World};

/// How many operations have completed, and how many have failed. See [`World::counter`] and
/// [`Endpoint::counter`](super::Endpoint::counter).
pub struct Counter<'world> {
    pub(super) runtime: &'world Runtime,
    pub(super) home: Home<'world>,
}

pub(super) enum Home<'world> {
    Endpoint(Arc<Counters>, Operation),
    Symmetric(SymVec<'world, [u64; 2]>),
}

impl World {
    /// A counter on every PE, of the puts and gets there that name it. Collective, and a barrier.
    pub fn counter(&self) -> Result<Counter<'_>> {
        Ok(Counter { runtime: self.runtime.own(), home: Home::Symmetric(self.alloc(1)?) })
    }
}

impl Counter<'_> {
    pub(super) fn raw(&self) -> &raw::Counter {
        match &self.home {
            Home::Endpoint(counters, operation) => counters.of(*operation),
            // SAFETY: two aligned words are a counter, and this vector is only ever used as one.
            Home::Symmetric(words) => unsafe { &*words.start.cast() },
        }
    }

    /// What keeps it valid, if pinning does not.
    pub(super) fn keep(&self) -> Keep {
        match &self.home {
            Home::Endpoint(counters, _) => Some(Arc::<Counters>::clone(counters)),
            Home::Symmetric(_) => None,
        }
    }

    /// The number that have completed. Local.
    pub fn read(&self) -> u64 {
        self.raw().read(self.runtime)
    }

    /// The number that have failed. A target does not learn of failures. Local.
    pub fn failures(&self) -> u64 {
        self.raw().failures()
    }

    /// Sets both to 0. Local: the triggered puts that it had reached are complete on return.
    pub fn reset(&self) {
        self.raw().reset(self.runtime);
    }

    /// Waits until `threshold` have completed, and gives their number, or an error if any fails first. Local.
    pub fn wait(&self, threshold: u64) -> Result<u64> {
        during(|| "Counter::wait", || self.raw().wait(self.runtime, threshold))
    }
}
