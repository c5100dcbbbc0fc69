//! The job's use of the message layer: the numbers of its handlers, and what the layer needs of it.

use std::sync::atomic::Ordering;

use oneside_transports::endpoint::MessageEndpoint;
use oneside_transports::message::{Message, MessageHost, QueueId, Selector};
use oneside_transports::{Mode, Remote, Shape};

use super::{Job, exit};
use crate::error::Result;
use crate::hooks::{self, Hooks};

/// Tools number their handlers from here.
pub const FIRST_TOOL_HANDLER: u8 = 128;

/// The runtime's entries in the table of handlers.
#[derive(Clone, Copy)]
pub(crate) enum HandlerNumber {
    /// A PE that is ending the job asks the others to flush, and they answer.
    Flush,
    Flushed,
    /// A PE has exited without finalizing. The coordinator inquires, each PE answers, and at last all are released.
    Departure,
    Inquiry,
    InquiryAnswer,
    Release,
    /// Matched, with a queue for each team.
    Collective,
    Tagged,
    ActiveRequest,
    ActiveReply,
    /// Matched, with a queue for each mailbox.
    Mailbox,
}

impl HandlerNumber {
    pub const fn queue(self, key: u64) -> QueueId {
        QueueId { handler: self as u8, key }
    }
}

impl Job {
    /// The queue of the tagged messages of the team `id`.
    pub(crate) fn tagged_queue(&self, id: u64) -> QueueId {
        HandlerNumber::Tagged.queue(id ^ self.generation.load(Ordering::Relaxed))
    }

    /// Sends a message with no tag, and on no credit.
    pub fn send(&self, pe: usize, queue: QueueId, payload: &[u8]) -> Result<()> {
        Ok(self.messenger.send(pe, queue.header(0), payload)?)
    }

    /// Waits for the next message of `queue` from `pe`.
    #[inline]
    pub fn receive(&self, pe: usize, queue: QueueId) -> Message {
        self.wait(self.for_message(Some(pe)), || self.messenger.take(queue, Selector::from_pe(pe)))
    }
}

impl MessageHost for Job {
    fn endpoint_to(&self, pe: usize) -> &MessageEndpoint {
        match &self.network {
            Some(network) if !self.near.contains(pe) => &network.endpoint,
            _ => &self.ring,
        }
    }

    fn note_send(&self) {
        if hooks::is_on() {
            hooks::all().for_each(Hooks::activity);
        }
    }

    fn defer(&self, work: Box<dyn FnOnce() + Send>) {
        self.transfers.push(work);
    }

    unsafe fn read(&self, from: Remote, to: *mut u8, len: usize) -> oneside_transports::Result<()> {
        let open = || self.open_ops(false).unwrap_or_else(|error| exit::fail("receiving a message", error));
        // SAFETY: the message layer has checked the place, and lends `to` until this returns.
        unsafe {
            self.rendezvous_ops.get_or_init(open).read(from, to, Shape::contiguous(len), Mode::Blocking)
        }
    }
}
