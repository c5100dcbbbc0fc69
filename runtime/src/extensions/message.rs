//! Tagged messages, with a queue for each team.
//!
//! A short message goes whole while its sender has credit. Any other is offered, and moves only once a receive has
//! taken it. A message has its place in the buffer from the moment at which it is matched, so a multi-receive
//! buffer is packed in order of arrival however long data takes.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use oneside_transports::message::{
    CreditWindow, Message, MessageHeader, OfferId, PostedReceive, QueueId, Selector,
};

use super::request::RequestState;
use super::{Keep, RawRequest, Status};
use crate::context::{Operation, RawContext};
use crate::error::{Error, ErrorKind, Result};
use crate::hooks;

const EAGER_LEN: usize = 16 << 10;
const WINDOW: CreditWindow = CreditWindow { size: 256 << 10, returned_at: 64 << 10 };
const CREDIT_PER_MESSAGE: usize = 128;
/// How long a blocking send waits for its receive before it makes a copy.
const PATIENCE: Duration = Duration::from_millis(1);

pub(super) fn check_buffer(name: &'static str, start: *const u8, len: usize) -> Result<()> {
    if len > isize::MAX as usize {
        Err(Error::bad_argument("the size", len, "check it for a negative or unset value"))
    } else if start.is_null() && len > 0 {
        Err(Error::bad_argument(name, "NULL", "give a buffer, or a size of 0"))
    } else {
        Ok(())
    }
}

/// Which messages a receive takes. `None` is any.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filter {
    /// The sender.
    pub pe: Option<usize>,
    /// The tag.
    pub tag: Option<u64>,
}

/// Where a receive puts them. Lengths are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct ReceiveBuffer {
    /// Its first byte.
    pub start: *mut u8,
    /// Its length, a multiple of `unit`.
    pub len: usize,
    /// A message whose length is no multiple of this is an error, and takes no room.
    pub unit: usize,
    /// It takes messages until less than this is free. With `None`, it takes one.
    pub min_free: Option<usize>,
}

/// A receive that has been posted. Once this is dropped, no more of its outcomes begin.
struct OpenReceive {
    buffer: ReceiveBuffer,
    used: usize,
    state: Arc<RequestState>,
}

// SAFETY: whoever posted the receive lent its buffer to the library, on any thread.
unsafe impl Send for OpenReceive {}

impl OpenReceive {
    /// Gives the message its place. True if the buffer takes no more.
    fn accept(&mut self, message: Message) -> bool {
        let ReceiveBuffer { start, len: room, unit, min_free } = self.buffer;
        let (state, whole) = (Arc::clone(&self.state), message.data_len());
        let pe = state.group.members.rank(message.source).expect("only members know the queue");
        let misfit = !whole.is_multiple_of(unit);
        let len = if misfit { 0 } else { whole.min(room - self.used) };
        let status = Status { pe, tag: message.header.tag, offset: self.used, len, lost: whole - len };
        self.used += len;
        let is_full = min_free.is_none_or(|least| room - self.used < least);
        let number = state.begin(is_full);
        let done = move |landed: oneside_transports::Result<()>| {
            let wrong = || ErrorKind::WrongLength { pe, len: whole, size: unit }.into();
            state.finish(
                number,
                if misfit { Err(wrong()) } else { landed.map(|()| status).map_err(Error::from) },
            );
        };
        // SAFETY: the message has `len` bytes, and this part of the buffer is lent until its outcome.
        unsafe {
            self.state.group.job.messenger.land(message, start.wrapping_add(status.offset), len, WINDOW, done)
        };
        is_full
    }
}

impl Drop for OpenReceive {
    fn drop(&mut self) {
        self.state.close();
    }
}

impl RawContext {
    fn tagged_queue(&self) -> QueueId {
        self.job.tagged_queue(self.group().id)
    }

    /// Starts a send, and gives its offer if it made one. One that is `pinned` cannot be detached.
    ///
    /// # Safety
    /// The message stays as it is until the request has its outcome, or the last finalize.
    unsafe fn start_send(
        &self,
        pe: usize,
        tag: u64,
        message: &[u8],
        keep: Keep,
        pinned: bool,
    ) -> Result<(RawRequest, Option<OfferId>)> {
        let (messenger, header) = (self.job.messenger, self.tagged_queue().header(tag));
        let (target, len) = (self.group().pe(pe)?, message.len());
        hooks::tell(|hooks| hooks.message_leaves(target));
        let request = RawRequest(RequestState::new(self, Operation::Send, keep));
        let state = Arc::clone(&request.0);
        let done = move |sent: oneside_transports::Result<()>| {
            state.settle(sent.map(|()| Status { pe, tag, len, ..Status::default() }).map_err(Error::from));
        };
        if len <= EAGER_LEN && messenger.has_credit(target, header.queue, WINDOW) {
            done(messenger.send(
                target,
                MessageHeader { credit: len + CREDIT_PER_MESSAGE, ..header },
                message,
            ));
            return Ok((request, None));
        }
        // SAFETY: `done` gives the request its outcome, and the last finalize drops it.
        Ok((request, Some(unsafe { messenger.offer(target, header, message, pinned, Box::new(done)) })))
    }

    /// Starts sending `message` to a receive of the same team on `pe`. Local.
    ///
    /// # Safety
    /// The message stays as it is until the request has its outcome, or the last finalize.
    pub unsafe fn send_nbi(&self, pe: usize, tag: u64, message: &[u8], keep: Keep) -> Result<RawRequest> {
        // SAFETY: the caller lends the message until the outcome.
        Ok(unsafe { self.start_send(pe, tag, message, keep, true) }?.0)
    }

    /// Sends `message` to a receive of the same team on `pe`. Local. It waits for that receive only if this
    /// PE already keeps too much that has not been received, and never if `pe` is this PE.
    pub fn send(&self, pe: usize, tag: u64, message: &[u8]) -> Result<()> {
        // SAFETY: this returns only with the outcome.
        let (request, offer) = unsafe { self.start_send(pe, tag, message, None, false) }?;
        let impatient = offer.map(|offer| (offer, Instant::now() + PATIENCE));
        self.job.wait(self.job.for_message(None), || {
            // Once the credit has run out, waiting to spare a short copy would not pay.
            if let Some((offer, deadline)) = impatient
                && (message.len() <= EAGER_LEN || Instant::now() >= deadline)
            {
                self.job.messenger.detach(offer, message, pe == self.group().rank());
            }
            match request.take() {
                Poll::Ready(outcome) => Some(outcome.expect("a send has an outcome").map(drop)),
                Poll::Pending => None,
            }
        })
    }

    /// Posts a receive. Local.
    ///
    /// # Safety
    /// Each part of the buffer is writable, and left alone, until an outcome names it or the request is spent.
    pub unsafe fn receive(&self, filter: Filter, buffer: ReceiveBuffer, keep: Keep) -> Result<RawRequest> {
        let selector =
            Selector { source: filter.pe.map(|pe| self.group().pe(pe)).transpose()?, tag: filter.tag };
        check_buffer("the buffer", buffer.start, buffer.len)?;
        if buffer.unit == 0 {
            return Err(Error::bad_argument("the size of an element", 0, "use a type that has bytes"));
        }
        if let Some(least) = buffer.min_free.filter(|least| !(1..=buffer.len).contains(least)) {
            let way_out = format!("give from 1 to the buffer's {} bytes", buffer.len);
            return Err(Error::bad_argument("min_free", format!("{least} bytes"), way_out));
        }
        let state = RequestState::new(self, Operation::Receive, keep);
        let mut open = OpenReceive { buffer, used: 0, state: Arc::clone(&state) };
        let accept = Box::new(move |message| open.accept(message));
        self.job.messenger.post_receive(
            self.tagged_queue(),
            PostedReceive { id: Arc::as_ptr(&state).addr(), selector, accept },
        );
        Ok(RawRequest(state))
    }
}
