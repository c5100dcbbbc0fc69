//! Operations in generations, so that a wait covers those before it and not those of other threads after.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::TransportError;
use crate::transport::CompletionCounter;

/// Counters that are kept for later generations.
const SPARES: usize = 64;

/// Whether a counter can be forgotten: it is over, and any failure has been reported.
#[inline]
fn is_spent(counter: &CompletionCounter) -> bool {
    counter.is_settled() && counter.unreported().is_none()
}

#[derive(Debug, Default)]
pub(super) struct Generations {
    pub current: Arc<CompletionCounter>,
    closed: VecDeque<Arc<CompletionCounter>>,
    spare: Vec<Arc<CompletionCounter>>,
}

impl Generations {
    /// Starts a new generation, unless this one is complete.
    #[inline]
    pub fn close(&mut self) {
        if !is_spent(&self.current) {
            // A wait may still be looking at a spare one.
            let next = self.spare.pop().filter(|spare| Arc::strong_count(spare) == 1).unwrap_or_default();
            self.closed.push_back(std::mem::replace(&mut self.current, next));
        } else if self.current.has_failed() {
            // A counter keeps only its first error.
            self.current = Arc::default();
        }
    }

    #[inline(always)]
    pub fn has_closed(&self) -> bool {
        !self.closed.is_empty()
    }

    /// Whether every closed generation is complete. One that failed is not, until that has been reported.
    #[inline]
    pub fn closed_are_settled(&mut self) -> bool {
        while self.closed.front().is_some_and(|counter| is_spent(counter)) {
            let spent = self.closed.pop_front().filter(|counter| !counter.has_failed());
            self.spare.extend(spent.filter(|_| self.spare.len() < SPARES));
        }
        self.closed.is_empty()
    }

    pub fn is_spent(&mut self) -> bool {
        self.closed_are_settled() && is_spent(&self.current)
    }

    /// The oldest generation before `own` that is still to be waited for, or has failed.
    pub fn before(&mut self, own: &Arc<CompletionCounter>) -> Option<&CompletionCounter> {
        self.closed_are_settled();
        self.closed.front().filter(|oldest| !Arc::ptr_eq(oldest, own)).map(Arc::as_ref)
    }

    pub fn closed_have_failed(&self) -> bool {
        self.closed.iter().any(|counter| counter.unreported().is_some())
    }

    pub fn unreported(&self) -> Option<&TransportError> {
        self.closed.iter().chain([&self.current]).find_map(|counter| counter.unreported())
    }

    /// The closed generations that are still to be waited for.
    pub fn closed(&self) -> impl Iterator<Item = Arc<CompletionCounter>> {
        self.closed.iter().filter(|counter| !is_spent(counter)).cloned()
    }
}
