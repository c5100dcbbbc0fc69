//! Tagged messages: the calls, and the sending side.
//!
//! A short message goes whole while its sender has credit, which bounds what a receiver holds. Any other is
//! offered, and moves only once a receive has accepted it: by an RMA read if it is in symmetric memory, and
//! otherwise in chunks. Both kinds share one ordered stream, so neither overtakes the other.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use oneside_symheap::Place;

use super::matching::{Messages, Posted};
use super::packet::Kind;
use super::request::Ticket;
use super::{Extensions, Keep, Operation, Request, Status};
use crate::error::{Error, Result};
use crate::raw::Context;

const EAGER_LEN: usize = 16 << 10;
/// What one PE may have waiting at another.
pub(super) const EAGER_CREDIT: usize = 256 << 10;
const CHUNK: usize = 128 << 10;
/// How long a blocking send waits for its receive before it makes a copy, and the most in all such copies.
const PATIENCE: Duration = Duration::from_millis(1);
const MOST_KEPT: usize = 64 << 20;

pub(super) fn eager_cost(len: usize) -> usize {
    len + 128
}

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
pub struct Buffer {
    /// Its first byte.
    pub start: *mut u8,
    /// Its length, a multiple of `unit`.
    pub len: usize,
    /// A message whose length is no multiple of this is an error, and takes no room.
    pub unit: usize,
    /// It takes messages until less than this is free. With `None`, it takes one.
    pub min_free: Option<usize>,
}

/// A message that is still with its sender.
pub(super) struct Offer {
    target: usize,
    status: Status,
    data: Data,
}

enum Data {
    /// The program's memory, at this address.
    Lent(usize, Arc<Ticket>),
    /// The send has returned.
    Copy(Vec<u8>),
}

impl Offer {
    pub fn settle(self, outcome: Result<()>) {
        if let Data::Lent(_, ticket) = self.data {
            ticket.settle(outcome.map(|()| self.status));
        }
    }
}

impl Extensions {
    /// Moves the first `wanted` bytes of an offer that was accepted.
    pub(super) fn hand_over(&self, serial: u64, offer: Offer, wanted: usize, landing: u64) {
        let (target, wanted) = (offer.target, wanted.min(offer.status.len));
        let bytes = match &offer.data {
            Data::Copy(copy) => &copy[..wanted],
            Data::Lent(address, _) => {
                if let Some(Place { segment, offset }) =
                    self.job().segments.locate(*address, wanted).filter(|_| wanted > 0)
                {
                    self.messages.lock().lent.insert(serial, offer);
                    return self.answer(
                        target,
                        Kind::Fetch,
                        landing,
                        [segment as u64, offset as u64, serial],
                        &[],
                    );
                }
                // SAFETY: the sender lent these bytes until the offer is settled, below.
                unsafe { std::slice::from_raw_parts(*address as *const u8, wanted) }
            }
        };
        for (index, chunk) in bytes.chunks(CHUNK).enumerate() {
            self.answer(target, Kind::Chunk, landing, [(index * CHUNK) as u64, 0, 0], chunk);
        }
        if let Data::Copy(copy) = &offer.data {
            self.messages.lock().kept -= copy.len();
        }
        offer.settle(Ok(()));
    }

    /// Settles an offer that is still open by copying it, if there is room or it is to this PE.
    fn keep(&self, serial: u64, message: &[u8]) {
        let has_room = |messages: &Messages| {
            messages.offers.get(&serial).is_some_and(|offer| {
                offer.target == self.job().pe || messages.kept + message.len() <= MOST_KEPT
            })
        };
        if !has_room(&self.messages.lock()) {
            return;
        }
        let copy = message.to_vec();
        let mut messages = self.messages.lock();
        if has_room(&messages) {
            let offer = messages.offers.remove(&serial).expect("just seen");
            messages.kept += copy.len();
            messages.offers.insert(serial, Offer { data: Data::Copy(copy), ..offer });
            offer.settle(Ok(()));
        }
    }
}

impl Context {
    /// Starts a send, and gives the number of its offer if it made one.
    unsafe fn start_send(
        &self,
        pe: usize,
        tag: u64,
        message: &[u8],
        keep: Keep,
    ) -> Result<(Request, Option<u64>)> {
        let extensions = self.team().job.extensions();
        let (target, team, len) = (self.team().pe(pe)?, self.team().id, message.len());
        let status = Status { pe, tag, len, ..Status::default() };
        let ticket = Ticket::new(self, Operation::Send, keep);
        let mut messages = extensions.messages.lock();
        let spent = messages.spent.entry(target).or_default();
        if len <= EAGER_LEN && *spent + eager_cost(len) <= EAGER_CREDIT {
            *spent += eager_cost(len);
            drop(messages);
            ticket.settle(extensions.post(target, Kind::Eager, team, [tag, 0, 0], message).map(|()| status));
            return Ok((Request(ticket), None));
        }
        let serial = messages.next_serial();
        let data = Data::Lent(message.as_ptr() as usize, Arc::clone(&ticket));
        messages.offers.insert(serial, Offer { target, status, data });
        drop(messages);
        if let Err(error) = extensions.post(target, Kind::Offer, team, [tag, len as u64, serial], &[])
            && let Some(offer) = extensions.messages.lock().offers.remove(&serial)
        {
            offer.settle(Err(error));
        }
        Ok((Request(ticket), Some(serial)))
    }

    /// Starts sending `message` to a receive of the same team on `pe`. Local.
    ///
    /// # Safety
    /// The message stays as it is until the request has its outcome, or the last finalize.
    pub unsafe fn send_nbi(&self, pe: usize, tag: u64, message: &[u8], keep: Keep) -> Result<Request> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.start_send(pe, tag, message, keep) }?.0)
    }

    /// Sends `message` to a receive of the same team on `pe`. Local. It waits for that receive only if this
    /// PE already keeps too much that has not been received, and never if `pe` is this PE.
    pub fn send(&self, pe: usize, tag: u64, message: &[u8]) -> Result<()> {
        // SAFETY: this returns only with the outcome.
        let (request, offer) = unsafe { self.start_send(pe, tag, message, None) }?;
        let impatient = offer.map(|serial| (serial, Instant::now() + PATIENCE));
        self.team().job.wait_for_mail(|| {
            // Once the credit has run out, waiting to spare a short copy would not pay.
            if let Some((serial, deadline)) = impatient
                && (message.len() <= EAGER_LEN || Instant::now() >= deadline)
            {
                self.team().job.extensions().keep(serial, message);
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
    pub unsafe fn receive(&self, filter: Filter, buffer: Buffer, keep: Keep) -> Result<Request> {
        filter.pe.map(|pe| self.team().pe(pe)).transpose()?;
        check_buffer("the buffer", buffer.start, buffer.len)?;
        if buffer.unit == 0 {
            return Err(Error::bad_argument("the size of an element", 0, "use a type that has bytes"));
        }
        if let Some(least) = buffer.min_free.filter(|least| !(1..=buffer.len).contains(least)) {
            let way_out = format!("give from 1 to the buffer's {} bytes", buffer.len);
            return Err(Error::bad_argument("min_free", format!("{least} bytes"), way_out));
        }
        let ticket = Ticket::new(self, Operation::Receive, keep);
        let extensions = self.team().job.extensions();
        extensions
            .messages
            .lock()
            .post(extensions, Posted { filter, buffer, used: 0, ticket: Arc::clone(&ticket) });
        Ok(Request(ticket))
    }
}
