//! Puts that start when a counter reaches a threshold.
//!
//! Each is complete before the next starts, all under one lock. So they land in their order, and whoever
//! holds the lock knows that none is in flight.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use oneside_transports::Mode;

use super::request::RequestState;
use super::{Extensions, Keep, RawRequest, Status};
use crate::context::{Operation, RawContext, RawCounter};
use crate::error::{Error, Result};
use crate::job::{WaitReason, WaitRole};

/// A put, and when to start it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct TriggeredPut {
    /// Where it goes.
    pub dest: *mut u8,
    /// What is read when it starts.
    pub source: *const u8,
    /// The number of bytes.
    pub len: usize,
    /// The target.
    pub pe: usize,
    /// A counter of this PE.
    pub trigger: *const RawCounter,
    /// The number of completions at which it starts.
    pub threshold: u64,
    /// The symmetric counter that counts it at the target, or null.
    pub counter: *const RawCounter,
}

impl TriggeredPut {
    fn names(&self, memory: &Range<usize>) -> bool {
        let data = if self.len == 0 { [0; 2] } else { [self.dest as usize, self.source as usize] };
        data.iter().chain(&[self.trigger as usize, self.counter as usize]).any(|at| memory.contains(at))
    }
}

struct Armed(TriggeredPut, Arc<RequestState>);

// SAFETY: whoever posted the put lent its memory to the library, on any thread.
unsafe impl Send for Armed {}

/// The counter at `address` has come to `count`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CounterLevel {
    address: usize,
    count: u64,
}

#[derive(Default)]
pub(super) struct Triggers {
    /// By what starts them, and then in order of posting.
    armed: BTreeMap<(CounterLevel, u64), Armed>,
    posted: u64,
    watched: bool,
}

impl Triggers {
    pub fn withdraw(&mut self, state: &Arc<RequestState>) {
        self.armed.retain(|_, armed| !Arc::ptr_eq(&armed.1, state));
        state.close();
    }

    /// A counter that has reached a threshold.
    fn due(&self) -> Option<CounterLevel> {
        let mut from = CounterLevel { address: 0, count: 0 };
        loop {
            let (&(threshold, _), Armed(put, _)) = self.armed.range((from, 0)..).next()?;
            // SAFETY: the counter is lent while its put is armed.
            let level = CounterLevel { count: unsafe { &*put.trigger }.completed(), ..threshold };
            if level >= threshold {
                return Some(level);
            }
            from.address = threshold.address + 1;
        }
    }

    /// Carries out the puts that a counter starts by this `level`.
    fn fire(&mut self, extensions: &Extensions, level: CounterLevel) {
        let keys = (CounterLevel { count: 0, ..level }, 0)..=(level, u64::MAX);
        while let Some((&key, _)) = self.armed.range(keys.clone()).next() {
            let Armed(TriggeredPut { dest, source, len, pe, counter, .. }, state) =
                self.armed.remove(&key).expect("just found");
            // SAFETY: the memory is lent until the request has its outcome, below.
            let outcome = extensions.complete(|context| unsafe {
                if counter.is_null() {
                    context.put(dest, source, len, state.group.pe(pe)?, Mode::Blocking)
                } else {
                    context.put_counted(dest, source, len, counter, state.group.pe(pe)?)
                }
            });
            state.settle(outcome.map(|()| Status { pe, len, ..Status::default() }));
        }
    }

    fn fire_due(&mut self, extensions: &Extensions) {
        while let Some(due) = self.due() {
            self.fire(extensions, due);
        }
    }
}

impl Extensions {
    /// Carries out the puts that `counter` starts by the count that `take` gives.
    pub(super) fn fire_after(&self, counter: &RawCounter, take: impl FnOnce() -> u64) {
        let mut triggers = self.triggers.lock();
        triggers.fire(self, CounterLevel { address: std::ptr::from_ref(counter) as usize, count: take() });
    }

    fn watch(&self) {
        loop {
            let mut triggers = self.triggers.lock();
            triggers.fire_due(self);
            triggers.watched = !triggers.armed.is_empty();
            if !triggers.watched {
                return;
            }
            drop(triggers);

            let has_work = || {
                let triggers = self.triggers.lock();
                triggers.armed.is_empty() || triggers.due().is_some()
            };
            let describe = || "the counter of a triggered put".into();
            let reason =
                WaitReason { describe: &describe, role: WaitRole::Background, ..self.job.for_store() };
            self.job.wait(reason, || has_work().then_some(()));
        }
    }

    pub(super) fn drop_triggers(&self) {
        let mut triggers = self.triggers.lock();
        triggers.fire_due(self);
        std::mem::take(&mut triggers.armed).values().for_each(|armed| armed.1.close());
    }

    /// The puts that have not started and name any of `memory`, which is asked for only if there are any. Those that are due complete first.
    pub(crate) fn pins(&self, memory: impl FnOnce() -> Range<usize>) -> Vec<RawRequest> {
        let mut triggers = self.triggers.lock();
        triggers.fire_due(self);
        if triggers.armed.is_empty() {
            return Vec::new();
        }
        let memory = memory();
        let pin = |Armed(put, state): &Armed| put.names(&memory).then(|| RawRequest(Arc::clone(state)));
        triggers.armed.values().filter_map(pin).collect()
    }
}

impl RawContext {
    /// Has `put` start once its trigger has reached its threshold, with no further call: in order of
    /// threshold, ties in order of posting, and in this call if it is met already. Local.
    ///
    /// # Safety
    /// The source and the trigger stay valid, and no plain reference covers the destination, until the
    /// request has its outcome or is cancelled.
    pub unsafe fn put_triggered(&self, put: TriggeredPut, keep: Keep) -> Result<RawRequest> {
        let job = self.job;
        self.group().pe(put.pe)?;
        if put.len > 0 {
            job.locate(put.dest as usize, put.len, 1)?;
            super::message::check_buffer("source", put.source, put.len)?;
        }
        if !put.counter.is_null() {
            job.locate_words(put.counter as usize, 1, 8)?;
        }
        if put.trigger.is_null() || !put.trigger.is_aligned() {
            return Err(Error::bad_argument("trigger", format!("{:p}", put.trigger), "give a counter"));
        }
        let state = RequestState::new(self, Operation::Write, keep);
        let extensions = Extensions::get();
        let mut triggers = extensions.triggers.lock();
        triggers.posted += 1;
        let key = (CounterLevel { address: put.trigger as usize, count: put.threshold }, triggers.posted);
        triggers.armed.insert(key, Armed(put, Arc::clone(&state)));
        triggers.fire_due(extensions);
        if !triggers.armed.is_empty() && !std::mem::replace(&mut triggers.watched, true) {
            extensions.watcher.push(Box::new(|| extensions.watch()));
        }
        Ok(RawRequest(state))
    }
}
