//! Active messages: a request runs a handler on its target, which may reply once.
//!
//! Handlers run one at a time, in order of arrival, on a thread of their own, so the target need make no
//! call. Every request is answered, by a reply or a bare return of its credit, which bounds
//! what a target holds. A handler makes no request, so no cycle of waits can form.
//!
//! Over a network, requests that follow each other share packets, as puts do. While a PE has more requests waiting
//! here, its replies share packets too, and its credit is added up. The answer to its last request takes all along.

use std::cell::Cell;
use std::sync::Arc;

use oneside_transports::endpoint::FlushPolicy;
use oneside_transports::message::{CreditWindow, Message, MessageHeader, QueueId};
use oneside_transports::ops::Batching;

use super::Extensions;
use crate::error::{Error, ErrorKind, Result};
use crate::hooks;
use crate::job::{HandlerNumber, Job, exit};

/// The most bytes in a request or a reply.
pub const MAX_PAYLOAD: usize = 1 << 20;
/// What one PE may have unanswered at another, before a request waits.
const WINDOW: CreditWindow = CreditWindow { size: 1 << 20, returned_at: 1 };
/// More than a request takes on its target besides its payload.
const CREDIT_PER_REQUEST: usize = 256;
/// So much credit goes back even while more requests wait, which keeps a stream of them going.
const CREDIT_HELD: usize = WINDOW.size / 4;
const REQUESTS: QueueId = HandlerNumber::ActiveRequest.queue(0);
const REPLIES: QueueId = HandlerNumber::ActiveReply.queue(0);

thread_local!(static IN_HANDLER: Cell<bool> = const { Cell::new(false) });

/// Takes the sender's number in the job, the payload, and the means to reply.
pub type ActiveHandler = Arc<dyn Fn(usize, &[u8], &mut Reply) + Send + Sync>;

/// A handler's one chance to reply.
pub struct Reply {
    job: &'static Job,
    /// Until it has been answered.
    owed: Option<Requester>,
    flush_policy: FlushPolicy,
}

struct Requester {
    pe: usize,
    /// What its request has spent, and earlier ones that are not answered yet.
    credit: usize,
}

/// One PE's requests on their target.
#[derive(Default)]
pub(super) struct RequestBacklog {
    /// How many have come, and have not been started.
    waiting: usize,
    /// The credit of those that were handled, and have not been answered.
    credit: usize,
}

/// The policy `wanted` for a message to `pe`, where messages are batched. Nothing flushes the ring of a node.
fn batched(job: &Job, pe: usize, wanted: FlushPolicy) -> FlushPolicy {
    let is_far = job.network.is_some() && !job.near.contains(pe);
    if is_far && job.settings.ofi.batching != Batching::Off { wanted } else { FlushPolicy::Now }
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
        let Requester { pe, credit } = self.owed.take().ok_or_else(|| {
            Error::bad_argument(
                "the message",
                "a reply, or answered already",
                "reply once, and only to a request",
            )
        })?;
        hooks::tell(|hooks| hooks.message_leaves(pe));
        let header = MessageHeader { words: [credit as u64, 0], ..REPLIES.header(id) };
        Ok(self.job.messenger.send_with(pe, header, payload, self.flush_policy)?)
    }
}

impl Extensions {
    /// Queues a request or a reply that has just arrived.
    pub(super) fn take_in(&'static self, message: Message) {
        if message.header.queue == REQUESTS {
            self.backlogs.lock().entry(message.source).or_default().waiting += 1;
        }
        self.handlers.push(Box::new(|| self.handle(message)));
    }

    /// The next request of `pe` is starting. Gives the credit of earlier ones, and whether later ones wait.
    fn start_request(&self, pe: usize) -> (usize, bool) {
        let mut backlogs = self.backlogs.lock();
        let RequestBacklog { waiting, credit } = backlogs.remove(&pe).expect("counted on arrival");
        if waiting > 1 {
            backlogs.insert(pe, RequestBacklog { waiting: waiting - 1, credit: 0 });
        }
        (credit, waiting > 1)
    }

    /// Returns `credit` to `pe`, or leaves that to a request of its that waits.
    fn return_credit(&self, pe: usize, credit: usize) -> Result<()> {
        if let Some(backlog) = self.backlogs.lock().get_mut(&pe).filter(|_| credit < CREDIT_HELD) {
            backlog.credit = credit;
            return Ok(());
        }
        Ok(self.job.messenger.consume(pe, &MessageHeader { credit, ..REQUESTS.header(0) }, WINDOW)?)
    }

    /// Runs the handler that a request or a reply names.
    fn handle(&self, Message { source, header, payload }: Message) {
        let handler = self.active.lock().get(&header.tag).cloned().unwrap_or_else(|| {
            let value = format!("{}, which is not registered", header.tag);
            let way_out = format!("register it on every PE, with a barrier before PE {source} names it");
            exit::fail("active message", Error::bad_argument("the handler", value, way_out))
        });
        let mut reply = Reply { job: self.job, owed: None, flush_policy: FlushPolicy::Now };
        if header.queue == REQUESTS {
            let (earlier, has_more) = self.start_request(source);
            reply.owed = Some(Requester { pe: source, credit: earlier + header.credit });
            if has_more {
                reply.flush_policy = batched(self.job, source, FlushPolicy::Later);
            }
        }
        IN_HANDLER.set(true);
        hooks::tell(|hooks| hooks.message_taken(Some(source)));
        handler(source, &payload, &mut reply);
        hooks::tell(|hooks| hooks.message_leaves(if header.queue == REPLIES { self.job.pe } else { source }));
        if header.queue == REPLIES {
            self.job.messenger.refund(source, REQUESTS, header.words[0] as usize);
            self.job.node.wake_flags().mail.notify();
        } else if let Some(Requester { credit, .. }) = reply.owed
            && let Err(error) = self.return_credit(source, credit)
        {
            exit::fail("answering a message", error);
        }
    }

    pub(super) fn await_answers(&self) {
        self.job
            .wait(self.job.for_message(None), || self.job.messenger.is_all_consumed(REQUESTS).then_some(()));
        hooks::tell(|hooks| hooks.message_taken(None));
    }

    /// Has `handler` take the requests and replies that name `id`, until the last finalize. Local.
    pub fn register_handler(&self, id: u64, handler: ActiveHandler) {
        let _replaced = self.active.lock().insert(id, handler);
    }

    /// Forgets the handler `id`, which no PE may name again, and drops it. Local.
    pub fn unregister_handler(&self, id: u64) {
        let _removed = self.active.lock().remove(&id);
        // Its last run may have answered, and not yet let go of it.
        self.handlers.drain();
    }

    /// Runs the handler `id` of `pe` with `payload`. Local: it has run after [`Extensions::await_handlers`].
    pub fn request(&self, pe: usize, id: u64, payload: &[u8]) -> Result<()> {
        let job = self.job;
        check_caller().and(check_payload(payload))?;
        if pe >= job.npes {
            return Err(ErrorKind::NoSuchPe { pe: pe as isize, size: job.npes }.into());
        }
        job.wait(job.for_message(None), || job.messenger.has_credit(pe, REQUESTS, WINDOW).then_some(()));
        let header = MessageHeader { credit: payload.len() + CREDIT_PER_REQUEST, ..REQUESTS.header(id) };
        hooks::tell(|hooks| hooks.message_leaves(pe));
        Ok(job.messenger.send_with(pe, header, payload, batched(job, pe, FlushPolicy::UnlessInBurst))?)
    }

    /// Waits until all of this PE's requests have been handled, and so have their replies. Local.
    pub fn await_handlers(&self) -> Result<()> {
        check_caller().map(|()| self.await_answers())
    }
}
