//! Pairs each message with the earliest receive that it suits, and each receive with the earliest message.
//!
//! No posted receive suits any unexpected message of its queue. There is no I/O here.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::{Message, QueueId};

/// Which messages of a queue a receive takes. `None` is any.
#[derive(Clone, Copy, Debug, Default)]
pub struct Selector {
    /// The sender.
    pub source: Option<usize>,
    /// The tag.
    pub tag: Option<u64>,
}

impl Selector {
    /// Any message from `source`.
    pub fn from_pe(source: usize) -> Self {
        Self { source: Some(source), tag: None }
    }

    fn suits(self, message: &Message) -> bool {
        self.source.is_none_or(|source| source == message.source)
            && self.tag.is_none_or(|tag| tag == message.header.tag)
    }
}

/// A receive that waits for its messages without a thread.
pub struct PostedReceive {
    /// What it is withdrawn by.
    pub id: usize,
    /// Which it takes.
    pub selector: Selector,
    /// Takes one, and says whether that was its last. It must neither wait, send nor match.
    pub accept: Box<dyn FnMut(Message) -> bool + Send>,
}

/// A queue has an entry only while it has something in it.
#[derive(Default)]
pub(super) struct Matcher {
    posted: FxHashMap<QueueId, VecDeque<PostedReceive>>,
    /// A message that came when no other was unexpected. A thread is likely to be waiting for it.
    oldest: Option<Message>,
    unexpected: FxHashMap<QueueId, VecDeque<Message>>,
    /// The room of the last queue that emptied, so that a message that is soon taken costs no allocation.
    spare: VecDeque<Message>,
}

impl Matcher {
    pub fn arrive(&mut self, message: Message) {
        let queue = message.header.queue;
        if !self.posted.is_empty()
            && let Some(posted) = self.posted.get_mut(&queue)
            && let Some(index) = posted.iter().position(|receive| receive.selector.suits(&message))
        {
            if (posted[index].accept)(message) {
                posted.remove(index);
            }
            if posted.is_empty() {
                self.posted.remove(&queue);
            }
        } else if !self.holds_any() {
            self.oldest = Some(message);
        } else {
            self.unexpected
                .entry(queue)
                .or_insert_with(|| std::mem::take(&mut self.spare))
                .push_back(message);
        }
    }

    #[inline]
    pub fn take(&mut self, queue: QueueId, selector: Selector) -> Option<Message> {
        let oldest = self.oldest.take_if(|message| message.header.queue == queue && selector.suits(message));
        oldest.or_else(|| self.take_later(queue, selector))
    }

    #[inline(never)]
    fn take_later(&mut self, queue: QueueId, selector: Selector) -> Option<Message> {
        let Entry::Occupied(mut messages) = self.unexpected.entry(queue) else { return None };
        let index = messages.get().iter().position(|message| selector.suits(message))?;
        if messages.get().len() == 1 {
            self.spare = messages.remove();
            self.spare.pop_front()
        } else {
            messages.get_mut().remove(index)
        }
    }

    pub fn take_all(&mut self, queue: QueueId) -> VecDeque<Message> {
        let mut messages = self.unexpected.remove(&queue).unwrap_or_default();
        if let Some(oldest) = self.oldest.take_if(|message| message.header.queue == queue) {
            messages.push_front(oldest);
        }
        messages
    }

    pub fn holds_any(&self) -> bool {
        self.oldest.is_some() || !self.unexpected.is_empty()
    }

    pub fn has_message(&self, queue: QueueId) -> bool {
        self.oldest.as_ref().is_some_and(|message| message.header.queue == queue)
            || self.unexpected.contains_key(&queue)
    }

    pub fn post(&mut self, queue: QueueId, mut receive: PostedReceive) {
        while let Some(message) = self.take(queue, receive.selector) {
            if (receive.accept)(message) {
                return;
            }
        }
        self.posted.entry(queue).or_default().push_back(receive);
    }

    pub fn withdraw(&mut self, handler: u8, chosen: impl Fn(usize) -> bool) {
        self.posted.retain(|queue, posted| {
            posted.retain(|receive| queue.handler != handler || !chosen(receive.id));
            !posted.is_empty()
        });
    }

    pub fn forget(&mut self, handler: u8) {
        self.withdraw(handler, |_| true);
        self.oldest.take_if(|message| message.header.queue.handler == handler);
        self.unexpected.retain(|queue, _| queue.handler != handler);
    }
}
