//! Work that goes on after its call has returned, and its outcomes.
//!
//! The library's side holds the state, and with it whatever owns the buffers, for as long as it may touch
//! them. So dropping or forgetting a request is harmless.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;

use parking_lot::Mutex;

use super::Extensions;
use crate::context::{Counters, Operation, RawContext};
use crate::error::Result;
use crate::group::Group;
use crate::hooks;
use crate::job::{HandlerNumber, Job};

/// Whatever owns a request's memory. It is dropped once the library has finished with that.
pub type Keep = Option<Arc<dyn Any + Send + Sync>>;

/// What one message or put came to. Lengths are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Status {
    /// The other PE, as the context numbers it.
    pub pe: usize,
    /// The message's tag.
    pub tag: u64,
    /// Where in the buffer it starts.
    pub offset: usize,
    /// How much was moved.
    pub len: usize,
    /// How much did not fit.
    pub lost: usize,
}

#[derive(Default)]
struct Outcomes {
    /// In the order in which they began; `None` until finished.
    queue: VecDeque<Option<Result<Status>>>,
    taken: usize,
    /// No more will begin.
    closed: bool,
}

pub(super) struct RequestState {
    pub group: Arc<Group>,
    counters: Option<Arc<Counters>>,
    operation: Operation,
    outcomes: Mutex<Outcomes>,
    _keep: Keep,
}

impl RequestState {
    pub fn new(context: &RawContext, operation: Operation, keep: Keep) -> Arc<Self> {
        Arc::new(Self {
            group: Arc::clone(context.group()),
            counters: context.counters().cloned(),
            operation,
            outcomes: Mutex::default(),
            _keep: keep,
        })
    }

    /// Makes room for one more outcome, and gives its number.
    pub fn begin(&self, last: bool) -> usize {
        let mut outcomes = self.outcomes.lock();
        outcomes.queue.push_back(None);
        outcomes.closed |= last;
        outcomes.taken + outcomes.queue.len() - 1
    }

    pub fn finish(&self, number: usize, outcome: Result<Status>) {
        // Under the lock, so that whoever has seen the count finds the outcome, and the reverse.
        let mut outcomes = self.outcomes.lock();
        if let Some(counters) = &self.counters {
            counters.count(self.operation, outcome.as_ref().is_ok_and(|status| status.lost == 0));
        }
        let index = number - outcomes.taken;
        outcomes.queue[index] = Some(outcome);
        drop(outcomes);
        self.group.job.node.wake_flags().mail.notify();
    }

    /// Gives it its only outcome.
    pub fn settle(&self, outcome: Result<Status>) {
        self.finish(self.begin(true), outcome);
    }

    pub fn close(&self) {
        self.outcomes.lock().closed = true;
    }
}

/// A send, a receive or a triggered put. It has one outcome, or one for each message that a multi-receive
/// buffer takes, or none if it is cancelled first.
pub struct RawRequest(pub(super) Arc<RequestState>);

impl RawRequest {
    fn job(&self) -> &'static Job {
        self.0.group.job
    }

    pub(super) fn take(&self) -> Poll<Option<Result<Status>>> {
        let mut outcomes = self.0.outcomes.lock();
        match outcomes.queue.front() {
            Some(Some(_)) => {
                outcomes.taken += 1;
                let outcome = outcomes.queue.pop_front().flatten();
                drop(outcomes);
                if let (Operation::Receive, Some(Ok(status))) = (self.0.operation, &outcome) {
                    hooks::tell(|hooks| hooks.message_taken(self.0.group.pe(status.pe).ok()));
                }
                Poll::Ready(outcome)
            }
            None if outcomes.closed => Poll::Ready(None),
            _ => Poll::Pending,
        }
    }

    /// Whether [`RawRequest::wait`] would return at once. Local.
    pub fn is_ready(&self) -> bool {
        self.job().poll_messages();
        let outcomes = self.0.outcomes.lock();
        outcomes.queue.front().map_or(outcomes.closed, Option::is_some)
    }

    /// Waits for the next outcome. `None` if there will be no more. Local.
    pub fn wait(&self) -> Option<Result<Status>> {
        self.job().wait(self.job().for_message(None), || match self.take() {
            Poll::Ready(outcome) => Some(outcome),
            Poll::Pending => None,
        })
    }

    /// Whether every outcome has been taken, so that the memory is the caller's again. Local.
    pub fn is_spent(&self) -> bool {
        let outcomes = self.0.outcomes.lock();
        outcomes.closed && outcomes.queue.is_empty()
    }

    /// Has a receive take no more messages, or a triggered put not start. What has begun goes on, and a send
    /// begins at once. Local.
    pub fn cancel(&self) {
        match self.0.operation {
            Operation::Receive => self
                .job()
                .messenger
                .withdraw(HandlerNumber::Tagged as u8, |id| id == Arc::as_ptr(&self.0).addr()),
            Operation::Write => Extensions::get().triggers.lock().withdraw(&self.0),
            Operation::Send | Operation::Read => {}
        }
    }
}
