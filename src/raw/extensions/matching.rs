//! The receiving side of tagged messages: pairs each with the earliest receive that it suits.
//!
//! No posted receive suits any early message. A message has its place in the buffer from the moment at
//! which it is paired, so a multi-receive buffer is packed in order of arrival however long data takes.

use std::collections::VecDeque;
use std::sync::Arc;

use oneside_symheap::Place;
use oneside_transports::copy;
use rustc_hash::FxHashMap;

use super::message::{EAGER_CREDIT, Offer, eager_cost};
use super::packet::{Kind, Trailer};
use super::request::Ticket;
use super::{Buffer, Extensions, Filter, Status};
use crate::error::{Error, ErrorKind, Result};
use crate::raw::Mode;

pub(super) struct Posted {
    pub filter: Filter,
    pub buffer: Buffer,
    pub used: usize,
    pub ticket: Arc<Ticket>,
}

// SAFETY: whoever posted the receive lent its buffer to the library, on any thread.
unsafe impl Send for Posted {}

struct Envelope {
    source: usize,
    team: u64,
    tag: u64,
    len: usize,
    body: Body,
}

enum Body {
    Eager(Vec<u8>),
    Offered(u64),
}

/// The place of a message whose data is on its way.
struct Landing {
    address: usize,
    status: Status,
    ticket: Arc<Ticket>,
    number: usize,
}

#[derive(Default)]
pub(super) struct Messages {
    posted: VecDeque<Posted>,
    early: VecDeque<Envelope>,
    landings: FxHashMap<u64, Landing>,
    /// For each sender, the credit that it has not been given back.
    owed: FxHashMap<usize, usize>,
    /// For each receiver, the credit in use.
    pub spent: FxHashMap<usize, usize>,
    pub offers: FxHashMap<u64, Offer>,
    /// Offers that their receivers are reading.
    pub lent: FxHashMap<u64, Offer>,
    /// The bytes in the copies that offers hold.
    pub kept: usize,
    serial: u64,
}

impl Posted {
    /// The sender's number in the team, if the message suits.
    fn suits(&self, envelope: &Envelope) -> Option<usize> {
        let Filter { pe, tag } = self.filter;
        let alike = envelope.team == self.ticket.team.id && tag.is_none_or(|tag| tag == envelope.tag);
        let rank = alike.then(|| self.ticket.team.members.rank(envelope.source))??;
        pe.is_none_or(|pe| pe == rank).then_some(rank)
    }
}

impl Messages {
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn withdraw(&mut self, ticket: &Arc<Ticket>) {
        self.posted.retain(|posted| !Arc::ptr_eq(&posted.ticket, ticket));
        ticket.close();
    }

    pub fn post(&mut self, extensions: &'static Extensions, mut posted: Posted) {
        let mut index = 0;
        while let Some(envelope) = self.early.get(index) {
            let Some(rank) = posted.suits(envelope) else {
                index += 1;
                continue;
            };
            let envelope = self.early.remove(index).expect("just seen");
            if self.pair(extensions, &mut posted, envelope, rank) {
                return;
            }
        }
        self.posted.push_back(posted);
    }

    fn arrive(&mut self, extensions: &'static Extensions, envelope: Envelope) {
        let suited = |(index, posted): (usize, &Posted)| Some((index, posted.suits(&envelope)?));
        let Some((index, rank)) = self.posted.iter().enumerate().find_map(suited) else {
            return self.early.push_back(envelope);
        };
        let mut posted = self.posted.remove(index).expect("just seen");
        if !self.pair(extensions, &mut posted, envelope, rank) {
            self.posted.insert(index, posted);
        }
    }

    /// Gives the message its place. True if the buffer takes no more.
    fn pair(
        &mut self,
        extensions: &'static Extensions,
        posted: &mut Posted,
        envelope: Envelope,
        pe: usize,
    ) -> bool {
        let Envelope { source, tag, len: whole, body, .. } = envelope;
        let Buffer { start, len: room, unit, min_free } = posted.buffer;
        let misfit = !whole.is_multiple_of(unit);
        let len = if misfit { 0 } else { whole.min(room - posted.used) };
        let status = Status { pe, tag, offset: posted.used, len, lost: whole - len };
        let address = start.wrapping_add(posted.used);
        posted.used += len;
        let full = min_free.is_none_or(|least| room - posted.used < least);
        let number = posted.ticket.begin(full);
        match body {
            Body::Eager(payload) => {
                // SAFETY: the buffer is lent, and has room for `len` bytes there, which the payload has.
                unsafe { copy::bytes(address, payload.as_ptr(), len) };
                let owed = self.owed.entry(source).or_default();
                *owed += eager_cost(whole);
                if *owed >= EAGER_CREDIT / 4 {
                    let words = [std::mem::take(owed) as u64, 0, 0];
                    // A sender that has gone needs no credit.
                    extensions
                        .transfers
                        .push(move || drop(extensions.post(source, Kind::EagerCredit, 0, words, &[])));
                }
            }
            Body::Offered(offer) => {
                let words = [len as u64, self.next_serial(), 0];
                extensions.transfers.push(move || extensions.answer(source, Kind::Accept, offer, words, &[]));
                if len > 0 {
                    let ticket = Arc::clone(&posted.ticket);
                    self.landings
                        .insert(words[1], Landing { address: address as usize, status, ticket, number });
                    return full;
                }
            }
        }
        let wrong = || ErrorKind::WrongLength { pe, len: whole, size: unit }.into();
        posted.ticket.finish(number, if misfit { Err(wrong()) } else { Ok(status) });
        full
    }

    fn land(&mut self, landing: u64, outcome: Result<()>) {
        if let Some(Landing { status, ticket, number, .. }) = self.landings.remove(&landing) {
            ticket.finish(number, outcome.map(|()| status));
        }
    }
}

impl Extensions {
    pub(super) fn arrive_message(
        &'static self,
        source: usize,
        kind: Kind,
        trailer: Trailer,
        payload: Vec<u8>,
    ) {
        let Trailer { key, words: [first, second, third], .. } = trailer;
        let mut messages = self.messages.lock();
        let envelope = |len, body| Envelope { source, team: key, tag: first, len, body };
        match kind {
            Kind::Eager => messages.arrive(self, envelope(payload.len(), Body::Eager(payload))),
            Kind::Offer => messages.arrive(self, envelope(second as usize, Body::Offered(third))),
            Kind::EagerCredit => {
                let spent = messages.spent.entry(source).or_default();
                *spent = spent.saturating_sub(first as usize);
            }
            Kind::Accept => {
                if let Some(offer) = messages.offers.remove(&key) {
                    self.transfers.push(move || self.hand_over(key, offer, first as usize, second));
                }
            }
            Kind::Chunk => {
                let Some(&Landing { address, status, .. }) = messages.landings.get(&key) else { return };
                let Some(after) = status.len.checked_sub((first as usize).saturating_add(payload.len()))
                else {
                    return;
                };
                // SAFETY: the chunk is inside its landing, which is lent until it is finished.
                unsafe {
                    copy::bytes((address + first as usize) as *mut u8, payload.as_ptr(), payload.len())
                };
                if after == 0 {
                    messages.land(key, Ok(()));
                }
            }
            Kind::Fetch => {
                let place = Place { segment: first as usize, offset: second as usize };
                self.transfers.push(move || self.fetch(source, key, place, third));
            }
            Kind::Fetched => {
                if let Some(offer) = messages.lent.remove(&key) {
                    let cause: String = "the receiver could not read it".into();
                    let failure: Error =
                        oneside_transports::Error::Failed { operation: "message", pe: source, cause }.into();
                    offer.settle(if first == 1 { Ok(()) } else { Err(failure) });
                }
            }
            _ => {}
        }
    }

    /// Reads a message out of its sender's symmetric memory.
    fn fetch(&self, source: usize, landing: u64, place: Place, offer: u64) {
        let span = |landing: &Landing| (landing.address, landing.status.len);
        let Some((address, len)) = self.messages.lock().landings.get(&landing).map(span) else { return };
        let from = self.job().segments.address(place, len).unwrap_or_default();
        // SAFETY: the landing is lent until it is finished, below.
        let outcome = self.complete(|context| unsafe {
            context.get(address as *mut u8, from, len, source, Mode::Blocking)
        });
        self.answer(source, Kind::Fetched, offer, [outcome.is_ok().into(), 0, 0], &[]);
        self.messages.lock().land(landing, outcome);
    }

    pub(super) fn stop_receiving(&self) {
        let posted = std::mem::take(&mut self.messages.lock().posted);
        posted.iter().for_each(|posted| posted.ticket.close());
        self.job().wait_for_mail(|| self.messages.lock().landings.is_empty().then_some(()));
    }
}
