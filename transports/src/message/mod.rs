//! The one message layer, under collectives, tagged and active messages, mailboxes, control and tools.
//!
//! A message goes to the handler that its header names, or if there is none to matching. Those from one PE
//! to another arrive in order. Whichever thread polls takes them in, and may neither wait nor send, so it
//! defers what has to. No lock that an arrival needs is held while sending. Waiting is the caller's business.

mod credit;
mod matching;
mod rendezvous;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use self::credit::Credit;
pub use self::credit::CreditWindow;
use self::matching::Matcher;
pub use self::matching::{PostedReceive, Selector};
use self::rendezvous::Rendezvous;
pub use self::rendezvous::{Completion, OfferId};
use crate::endpoint::{FlushPolicy, MessageEndpoint, MessageHandler};
use crate::mutex::Mutex;
use crate::wire::Protocol;
pub use crate::wire::{MessageHeader, QueueId};
use crate::{Remote, Result, TransportError};

/// Takes a message in. It must neither wait nor send.
pub type ArrivalHandler = Box<dyn Fn(Message) + Send + Sync>;

/// What the message layer needs of the runtime.
pub trait MessageHost: Send + Sync {
    /// The endpoint that reaches `pe`.
    fn endpoint_to(&self, pe: usize) -> &MessageEndpoint;
    /// A message is about to be sent.
    fn note_send(&self);
    /// Has a thread that may wait do `work`, after what was deferred earlier.
    fn defer(&self, work: Box<dyn FnOnce() + Send>);
    /// A blocking get.
    ///
    /// # Safety
    /// `len` bytes are inside their segment at `from`, and writable at `to`.
    unsafe fn read(&self, from: Remote, to: *mut u8, len: usize) -> Result<()>;
}

/// A message that has arrived.
#[derive(Debug)]
pub struct Message {
    /// Its sender.
    pub source: usize,
    /// Its header.
    pub header: MessageHeader,
    /// Its data, unless that was only [offered](Messenger::offer).
    pub payload: Vec<u8>,
}

impl Message {
    /// The bytes of its data, wherever they are.
    pub fn data_len(&self) -> usize {
        if self.header.protocol == Protocol::Offer {
            self.header.words[1] as usize
        } else {
            self.payload.len()
        }
    }
}

impl QueueId {
    /// The header of a message for this queue, which takes no credit.
    pub fn header(self, tag: u64) -> MessageHeader {
        MessageHeader { queue: self, tag, ..MessageHeader::default() }
    }
}

/// One PE's end of the message layer.
pub struct Messenger {
    host: OnceLock<&'static dyn MessageHost>,
    fail: fn(TransportError) -> !,
    handlers: [OnceLock<ArrivalHandler>; 1 << u8::BITS],
    matcher: Mutex<Matcher>,
    /// The matcher may hold a message. Written under its lock, so that a waiting thread can look without.
    may_hold: AtomicBool,
    credit: Mutex<Credit>,
    rendezvous: Mutex<Rendezvous>,
}

impl Messenger {
    /// One that lasts for good. `fail` ends the job, over a failure that no caller can be told of.
    pub fn new(fail: fn(TransportError) -> !) -> &'static Self {
        Box::leak(Box::new(Self {
            host: OnceLock::new(),
            fail,
            handlers: [const { OnceLock::new() }; _],
            matcher: Mutex::default(),
            may_hold: false.into(),
            credit: Mutex::default(),
            rendezvous: Mutex::default(),
        }))
    }

    /// What its endpoints deliver to.
    pub fn as_handler(&'static self) -> Arc<dyn MessageHandler> {
        Arc::new(self)
    }

    /// Comes before the first send or receive.
    ///
    /// # Safety
    /// The host's `read` has let go of the caller's memory when it returns success or a contained error, and its
    /// endpoints deliver to this messenger on every PE.
    pub unsafe fn attach(&self, host: &'static dyn MessageHost) {
        self.host.get_or_init(|| host);
    }

    fn host(&self) -> &'static dyn MessageHost {
        *self.host.get().expect("attached at start-up")
    }

    /// Gives `handler` the messages that name `number`. It comes before any PE sends one, and only once.
    pub fn register(&self, number: u8, handler: impl Fn(Message) + Send + Sync + 'static) {
        assert!(
            self.handlers[usize::from(number)].set(Box::new(handler)).is_ok(),
            "handler {number} is taken"
        );
    }

    /// Sends a copy of `payload`. It spends the header's credit whether or not there [is any](Self::has_credit).
    #[inline(always)]
    pub fn send(&self, pe: usize, header: MessageHeader, payload: &[u8]) -> Result<()> {
        self.send_with(pe, header, payload, FlushPolicy::Now)
    }

    /// As [`Messenger::send`], but the message may wait for others to share its packet.
    #[inline(always)]
    pub fn send_with(
        &self,
        pe: usize,
        header: MessageHeader,
        payload: &[u8],
        flush_policy: FlushPolicy,
    ) -> Result<()> {
        if header.credit > 0 {
            self.credit.lock().spend(header.queue, pe, header.credit);
        }
        self.host().note_send();
        self.host()
            .endpoint_to(pe)
            .send_with(pe, MessageHeader { protocol: Protocol::Eager, ..header }, payload, flush_policy)
            .inspect_err(|_| self.refund(pe, header.queue, header.credit))
    }

    fn post(&self, pe: usize, header: MessageHeader, payload: &[u8]) -> Result<()> {
        self.host().note_send();
        self.host().endpoint_to(pe).send(pe, header, payload)
    }

    /// Whether `pe` holds less than the `window` of this PE's messages for `queue`.
    pub fn has_credit(&self, pe: usize, queue: QueueId, window: CreditWindow) -> bool {
        self.credit.lock().is_left(queue, pe, window)
    }

    /// Whether all the credit that was spent on `queue` has come back.
    pub fn is_all_consumed(&self, queue: QueueId) -> bool {
        self.credit.lock().is_all_returned(queue)
    }

    /// Takes back credit that `pe` has returned with an answer of its own.
    pub fn refund(&self, pe: usize, queue: QueueId, credit: usize) {
        self.credit.lock().refund(queue, pe, credit);
    }

    /// This PE has finished with a message from `source`. Returns its credit, once enough is due.
    #[inline(always)]
    pub fn consume(&self, source: usize, header: &MessageHeader, window: CreditWindow) -> Result<()> {
        if header.credit == 0 {
            return Ok(());
        }
        self.credit_due(source, header, window).map_or(Ok(()), |credit| self.post(source, credit, &[]))
    }

    fn credit_due(
        &self,
        source: usize,
        header: &MessageHeader,
        window: CreditWindow,
    ) -> Option<MessageHeader> {
        let MessageHeader { queue, credit, .. } = *header;
        let credit = (credit > 0).then(|| self.credit.lock().consume(queue, source, credit, window))??;
        Some(MessageHeader { credit, protocol: Protocol::Credit, ..queue.header(0) })
    }

    /// The earliest message of `queue` that suits `selector`, if one has come.
    #[inline(always)]
    pub fn take(&self, queue: QueueId, selector: Selector) -> Option<Message> {
        if !self.may_hold.load(Ordering::Relaxed) {
            return None;
        }
        let mut matcher = self.matcher.lock();
        let message = matcher.take(queue, selector);
        self.may_hold.store(matcher.holds_any(), Ordering::Relaxed);
        message
    }

    /// All the messages of `queue` that have come.
    pub fn take_all(&self, queue: QueueId) -> VecDeque<Message> {
        self.matcher.lock().take_all(queue)
    }

    /// Whether a message of `queue` has come.
    pub fn has_message(&self, queue: QueueId) -> bool {
        self.matcher.lock().has_message(queue)
    }

    /// Gives `receive` the messages that suit it, those that have come first.
    pub fn post_receive(&self, queue: QueueId, receive: PostedReceive) {
        self.matcher.lock().post(queue, receive);
    }

    /// Drops the posted receives of `handler` whose ids are `chosen`.
    pub fn withdraw(&self, handler: u8, chosen: impl Fn(usize) -> bool) {
        self.matcher.lock().withdraw(handler, chosen);
    }

    /// Drops the messages and the credit of a queue that no PE will use again.
    pub fn close(&self, queue: QueueId) {
        self.take_all(queue);
        self.credit.lock().forget(queue);
    }

    /// As [`Messenger::close`] for each queue of `handler`, and drops its offers.
    pub fn close_all(&self, handler: u8) {
        self.matcher.lock().forget(handler);
        self.credit.lock().forget_all(handler);
        self.rendezvous.lock().forget(handler);
    }
}

impl MessageHandler for &'static Messenger {
    fn deliver(&self, source: usize, header: MessageHeader, payload: Vec<u8>) {
        let message = Message { source, header, payload };
        match (header.protocol, self.handlers[usize::from(header.queue.handler)].get()) {
            (Protocol::Eager | Protocol::Offer, Some(handler)) => handler(message),
            (Protocol::Eager | Protocol::Offer, None) => {
                let mut matcher = self.matcher.lock();
                self.may_hold.store(true, Ordering::Relaxed);
                matcher.arrive(message);
            }
            (Protocol::Credit, _) => self.refund(source, header.queue, header.credit),
            _ => self.advance_rendezvous(message),
        }
    }

    fn fail(&self, error: TransportError) -> ! {
        (self.fail)(error)
    }
}
