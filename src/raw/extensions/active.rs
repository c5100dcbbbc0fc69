//! Active messages: a request runs a handler on its target, which may reply once.
//!
//! Handlers run one at a time, in order of arrival, on a thread of their own, so the target need make no
//! call. Every request is answered, by a reply or a bare notice, and few may be unanswered: that bounds
//! what a target holds. A handler makes no request, so no cycle of waits can form.

use std::cell::Cell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Extensions;
use super::packet::{Kind, Trailer};
use crate::error::{Error, Result};
use crate::job::exit;
use crate::raw::Runtime;

/// The most bytes in a request or a reply.
pub const MAX_PAYLOAD: usize = 1 << 20;
/// What one PE may have unanswered at another, before a request waits.
const WINDOW: usize = 1 << 20;
const OVERHEAD: usize = 4 << 10;

thread_local!(static IN_HANDLER: Cell<bool> = const { Cell::new(false) });

/// Takes the sender's number in the job, the payload, and the means to reply.
pub type Handler = Arc<dyn Fn(usize, &[u8], &mut Reply) + Send + Sync>;

#[derive(Default)]
pub(super) struct Active {
    handlers: FxHashMap<u64, Handler>,
    /// The cost of the unanswered requests to each PE that has any.
    unanswered: FxHashMap<usize, usize>,
}

/// A handler's one chance to reply.
pub struct Reply {
    extensions: &'static Extensions,
    /// The requester and its request's cost, while it awaits an answer.
    owed: Option<(usize, u64)>,
}

fn check_payload(payload: &[u8]) -> Result<()> {
    if payload.len() <= MAX_PAYLOAD {
        return Ok(());
    }
    let way_out = format!("give at most {MAX_PAYLOAD}, or send a tagged message");
    Err(Error::bad_argument("the payload", format!("{} bytes", payload.len()), way_out))
}

fn check_caller() -> Result<()> {
    if IN_HANDLER.get() {
        return Err(Error::bad_argument(
            "the caller",
            "a handler",
            "a handler may only reply; use a mailbox",
        ));
    }
    Ok(())
}

impl Reply {
    /// Runs the requester's handler `id` with `payload`.
    pub fn send(&mut self, id: u64, payload: &[u8]) -> Result<()> {
        check_payload(payload)?;
        let (pe, cost) = self.owed.take().ok_or_else(|| {
            Error::bad_argument(
                "the message",
                "a reply, or answered already",
                "reply once, and only to a request",
            )
        })?;
        self.extensions.post(pe, Kind::Reply, id, [cost, 0, 0], payload)
    }
}

impl Extensions {
    pub(super) fn arrive_active(
        &'static self,
        source: usize,
        kind: Kind,
        trailer: Trailer,
        payload: Vec<u8>,
    ) {
        let Trailer { key: id, words: [cost, ..], .. } = trailer;
        if kind == Kind::Handled {
            return self.answered(source, cost);
        }
        self.handlers.push(move || {
            let handler = self.active.lock().handlers.get(&id).cloned();
            let handler = handler.unwrap_or_else(|| {
                let way_out = format!("register it on every PE, with a barrier before PE {source} names it");
                exit::fail(
                    "active message",
                    Error::bad_argument("the handler", format!("{id}, which is not registered"), way_out),
                )
            });
            let mut reply =
                Reply { extensions: self, owed: (kind == Kind::Request).then_some((source, cost)) };
            IN_HANDLER.set(true);
            handler(source, &payload, &mut reply);
            if kind == Kind::Reply {
                self.answered(source, cost);
            } else if reply.owed.is_some() {
                self.answer(source, Kind::Handled, 0, [cost, 0, 0], &[]);
            }
        });
    }

    fn answered(&self, pe: usize, cost: u64) {
        let mut active = self.active.lock();
        let left = active.unanswered.remove(&pe).unwrap_or_default().saturating_sub(cost as usize);
        if left > 0 {
            active.unanswered.insert(pe, left);
        }
        self.job().node.wake_flags().mail.notify();
    }

    pub(super) fn await_answers(&self) {
        self.job().wait_for_mail(|| self.active.lock().unanswered.is_empty().then_some(()));
    }
}

impl Runtime {
    /// Has `handler` take the requests and replies that name `id`, until the last finalize. Local.
    pub fn register_handler(&self, id: u64, handler: Handler) {
        let _replaced = self.job.extensions().active.lock().handlers.insert(id, handler);
    }

    /// Forgets the handler `id`, which no PE may name again, and drops it. Local.
    pub fn unregister_handler(&self, id: u64) {
        let _removed = self.job.extensions().active.lock().handlers.remove(&id);
        // Its last run may have answered, and not yet let go of it.
        self.job.extensions().handlers.drain();
    }

    /// Runs the handler `id` of `pe` with `payload`. Local: it has run after [`Runtime::await_handlers`].
    pub fn request(&self, pe: usize, id: u64, payload: &[u8]) -> Result<()> {
        check_caller().and(check_payload(payload)).and(self.world().pe(pe))?;
        let (extensions, cost) = (self.job.extensions(), payload.len() + OVERHEAD);
        self.job.wait_for_mail(|| {
            let mut active = extensions.active.lock();
            let unanswered = active.unanswered.entry(pe).or_default();
            (*unanswered < WINDOW).then(|| *unanswered += cost)
        });
        extensions
            .post(pe, Kind::Request, id, [cost as u64, 0, 0], payload)
            .inspect_err(|_| extensions.answered(pe, cost as u64))
    }

    /// Waits until all of this PE's requests have been handled, and so have their replies. Local.
    pub fn await_handlers(&self) -> Result<()> {
        check_caller().map(|()| self.job.extensions().await_answers())
    }
}
