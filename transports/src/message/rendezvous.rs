//! Data that stays with its sender until the receiver has a place for it.
//!
//! An offer travels in order with the other messages. Symmetric data is then read by RMA: at once if the offer
//! has named its place, and otherwise once the sender has been asked. Other data comes in chunks.

use oneside_symheap::Place;
use rustc_hash::FxHashMap;

use super::{CreditWindow, Message, MessageHeader, Messenger, Protocol};
use crate::{Remote, Result, TransportError, copy};

const CHUNK: usize = 128 << 10;
/// The most bytes in all the copies that [`Messenger::detach`] makes for other PEs.
const MOST_DETACHED: usize = 64 << 20;

/// Is told how a transfer ended, when its memory is free again. It must neither wait nor send.
pub type Completion = Box<dyn FnOnce(Result<()>) + Send>;

/// One of this PE's offers.
#[derive(Clone, Copy, Debug)]
pub struct OfferId(u64);

/// Memory that is lent until `done` is called.
struct Loan {
    address: usize,
    len: usize,
    done: Completion,
}

enum OfferData {
    Lent(Loan),
    /// Its receiver has been told the place.
    Pinned(Loan),
    Detached(Vec<u8>),
}

struct Offer {
    handler: u8,
    data: OfferData,
}

#[derive(Default)]
pub(super) struct Rendezvous {
    offers: FxHashMap<u64, Offer>,
    /// Where accepted data is to go.
    landings: FxHashMap<u64, Loan>,
    detached: usize,
    serial: u64,
}

impl Rendezvous {
    fn next_id(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn finish(&mut self, offer: Offer, outcome: Result<()>) {
        match offer.data {
            OfferData::Lent(loan) | OfferData::Pinned(loan) => (loan.done)(outcome),
            OfferData::Detached(copy) => self.detached -= copy.len(),
        }
    }

    fn finish_offer(&mut self, id: u64, outcome: Result<()>) {
        if let Some(offer) = self.offers.remove(&id) {
            self.finish(offer, outcome);
        }
    }

    fn finish_landing(&mut self, id: u64, outcome: Result<()>) {
        if let Some(loan) = self.landings.remove(&id) {
            (loan.done)(outcome);
        }
    }

    pub fn forget(&mut self, handler: u8) {
        for (_, offer) in self.offers.extract_if(|_, offer| offer.handler == handler) {
            if let OfferData::Detached(copy) = offer.data {
                self.detached -= copy.len();
            }
        }
    }
}

/// The sender's and the receiver's numbers for a transfer that has been accepted.
#[derive(Clone, Copy)]
struct Accepted {
    offer: u64,
    landing: u64,
}

fn control(protocol: Protocol, words: [u64; 2]) -> MessageHeader {
    MessageHeader { protocol, words, ..MessageHeader::default() }
}

impl Messenger {
    /// The place of the bytes as a payload, if they are symmetric.
    fn place_of(&self, pe: usize, address: usize, len: usize) -> Option<[u8; 16]> {
        let Place { segment, offset } = self.host().endpoint_to(pe).segments().locate(address, len)?;
        (len > 0).then(|| bytemuck::cast([segment as u64, offset as u64]))
    }

    /// Sends a message whose `data` stays here until `pe` takes it. The header's words are not sent. If the data
    /// is `pinned`, it cannot be [detached](Self::detach), which spares symmetric data a round trip.
    ///
    /// # Safety
    /// `data` stays as it is until `done` is called or dropped.
    pub unsafe fn offer(
        &self,
        pe: usize,
        header: MessageHeader,
        data: &[u8],
        pinned: bool,
        done: Completion,
    ) -> OfferId {
        let loan = Loan { address: data.as_ptr() as usize, len: data.len(), done };
        let place = self.place_of(pe, loan.address, loan.len).filter(|_| pinned);
        let id = {
            let mut rendezvous = self.rendezvous.lock();
            let data = if place.is_some() { OfferData::Pinned(loan) } else { OfferData::Lent(loan) };
            let id = rendezvous.next_id();
            rendezvous.offers.insert(id, Offer { handler: header.queue.handler, data });
            id
        };
        let header =
            MessageHeader { protocol: Protocol::Offer, words: [id, data.len() as u64], credit: 0, ..header };
        if let Err(error) = self.post(pe, header, place.as_slice().as_flattened()) {
            self.rendezvous.lock().finish_offer(id, Err(error));
        }
        OfferId(id)
    }

    /// Completes an offer that has not been taken, by keeping a copy of its `data`: if there is room for that,
    /// or with `force`.
    pub fn detach(&self, OfferId(id): OfferId, data: &[u8], force: bool) {
        let is_possible = |rendezvous: &Rendezvous| {
            matches!(rendezvous.offers.get(&id), Some(Offer { data: OfferData::Lent(_), .. }))
                && (force || rendezvous.detached + data.len() <= MOST_DETACHED)
        };
        if !is_possible(&self.rendezvous.lock()) {
            return;
        }
        let copy = OfferData::Detached(data.to_vec());
        let mut rendezvous = self.rendezvous.lock();
        if is_possible(&rendezvous)
            && let Some(offer) = rendezvous.offers.remove(&id)
        {
            rendezvous.detached += data.len();
            rendezvous.offers.insert(id, Offer { data: copy, ..offer });
            rendezvous.finish(offer, Ok(()));
        }
    }

    /// Consumes `message`, and has the first `len` bytes of its data put at `to`. Neither waits nor sends.
    ///
    /// # Safety
    /// The message has that many, and they are writable at `to`, and left alone, until `done` is called.
    pub unsafe fn land(
        &'static self,
        message: Message,
        to: *mut u8,
        len: usize,
        window: CreditWindow,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let Message { source, header, payload } = message;
        if header.protocol == Protocol::Eager {
            // SAFETY: the payload has `len` bytes, which the caller has lent at `to`.
            unsafe { copy::bytes(to, payload.as_ptr(), len) };
            if let Some(credit) = self.credit_due(source, &header, window) {
                // A sender that has gone needs no credit.
                self.host().defer(Box::new(move || drop(self.post(source, credit, &[]))));
            }
            return done(Ok(()));
        }
        let mut rendezvous = self.rendezvous.lock();
        let (offer, landing) = (header.words[0], rendezvous.next_id());
        rendezvous.landings.insert(landing, Loan { address: to as usize, len, done: Box::new(done) });
        self.defer(move || {
            if payload.is_empty() && len > 0 {
                self.post(
                    source,
                    MessageHeader { tag: len as u64, ..control(Protocol::Accept, [offer, landing]) },
                    &[],
                )
            } else {
                self.fetch(source, Accepted { offer, landing }, &payload)
            }
        });
    }

    /// As [`Messenger::land`] for all of a message that is eager, or pinned and symmetric, in this thread.
    ///
    /// # Safety
    /// As many bytes as the message has are writable at `to`.
    #[inline(always)]
    pub unsafe fn land_now(&self, message: &Message, to: *mut u8, window: CreditWindow) -> Result<()> {
        let Message { source, ref header, ref payload } = *message;
        if header.protocol == Protocol::Eager {
            // SAFETY: the caller has room for the payload at `to`.
            unsafe { copy::bytes(to, payload.as_ptr(), payload.len()) };
            return self.consume(source, header, window);
        }
        // SAFETY: the caller has room for the data at `to`.
        unsafe { self.read_offer(source, header.words[0], payload, to, message.data_len()) }
    }

    /// Whether any data that this PE has accepted has yet to land.
    pub fn is_landing(&self) -> bool {
        !self.rendezvous.lock().landings.is_empty()
    }

    fn defer(&'static self, work: impl FnOnce() -> Result<()> + Send + 'static) {
        self.host().defer(Box::new(move || work().unwrap_or_else(|error| (self.fail)(error))));
    }

    /// Reads the data of an offer at `place`, and tells its sender.
    ///
    /// # Safety
    /// `len` bytes are writable at `to`.
    unsafe fn read_offer(
        &self,
        source: usize,
        offer: u64,
        place: &[u8],
        to: *mut u8,
        len: usize,
    ) -> Result<()> {
        let read = || {
            let place = bytemuck::try_pod_read_unaligned(place)
                .ok()
                .map(|[segment, offset]: [usize; 2]| Place { segment, offset });
            let place = place
                .filter(|&place| self.host().endpoint_to(source).segments().address(place, len).is_some())
                .ok_or_else(|| {
                    TransportError::Broken(format!("PE {source} offered data that is not symmetric"))
                })?;
            // SAFETY: the place was just found inside its segment, and the caller has room at `to`.
            unsafe { self.host().read(Remote { pe: source, place }, to, len) }
        };
        let outcome = if len == 0 { Ok(()) } else { read() };
        // The read may still be in flight, on memory that its owner would get back.
        if let Some(error) = outcome.as_ref().err().filter(|error| !error.is_contained()) {
            (self.fail)(error.clone())
        }
        self.post(source, control(Protocol::Done, [offer, outcome.is_ok().into()]), &[]).and(outcome)
    }

    fn fetch(&self, source: usize, Accepted { offer, landing }: Accepted, place: &[u8]) -> Result<()> {
        let span = |loan: &Loan| (loan.address as *mut u8, loan.len);
        let Some((to, len)) = self.rendezvous.lock().landings.get(&landing).map(span) else { return Ok(()) };
        // SAFETY: the landing is lent until it is finished, below.
        let outcome = unsafe { self.read_offer(source, offer, place, to, len) };
        self.rendezvous.lock().finish_landing(landing, outcome);
        Ok(())
    }

    /// Moves the first `wanted` bytes of an offer that `pe` has accepted.
    fn hand_over(&self, pe: usize, Accepted { offer: id, landing }: Accepted, wanted: usize) -> Result<()> {
        let mut rendezvous = self.rendezvous.lock();
        let Some(offer) = rendezvous.offers.remove(&id) else { return Ok(()) };
        let offer = match offer.data {
            OfferData::Lent(loan) => match self.place_of(pe, loan.address, wanted.min(loan.len)) {
                Some(place) => {
                    rendezvous.offers.insert(id, Offer { data: OfferData::Pinned(loan), ..offer });
                    drop(rendezvous);
                    return self.post(pe, control(Protocol::Fetch, [id, landing]), &place);
                }
                None => Offer { data: OfferData::Lent(loan), ..offer },
            },
            _ => offer,
        };
        drop(rendezvous);
        let data = match &offer.data {
            OfferData::Detached(copy) => copy,
            // SAFETY: the sender has lent these bytes until the offer is finished, below.
            OfferData::Lent(loan) | OfferData::Pinned(loan) => unsafe {
                std::slice::from_raw_parts(loan.address as *const u8, loan.len)
            },
        };
        for (index, chunk) in data[..wanted.min(data.len())].chunks(CHUNK).enumerate() {
            self.post(pe, control(Protocol::Chunk, [landing, (index * CHUNK) as u64]), chunk)?;
        }
        self.rendezvous.lock().finish(offer, Ok(()));
        Ok(())
    }

    /// Takes in an answer to an offer, or to an acceptance.
    pub(super) fn advance_rendezvous(&'static self, Message { source, header, payload }: Message) {
        let MessageHeader { tag, words: [id, second], .. } = header;
        let accepted = Accepted { offer: id, landing: second };
        match header.protocol {
            Protocol::Accept => self.defer(move || self.hand_over(source, accepted, tag as usize)),
            Protocol::Fetch => self.defer(move || self.fetch(source, accepted, &payload)),
            Protocol::Done => {
                let failure = || TransportError::Failed {
                    operation: "message",
                    pe: source,
                    cause: "the receiver could not read it".into(),
                };
                self.rendezvous.lock().finish_offer(id, if second == 1 { Ok(()) } else { Err(failure()) });
            }
            Protocol::Chunk => {
                let (mut rendezvous, offset) = (self.rendezvous.lock(), second as usize);
                let Some(&Loan { address, len, .. }) = rendezvous.landings.get(&id) else { return };
                let Some(left) = len.checked_sub(offset.saturating_add(payload.len())) else { return };
                // SAFETY: the chunk was just found inside its landing, which is lent until it is finished.
                unsafe { copy::bytes((address + offset) as *mut u8, payload.as_ptr(), payload.len()) };
                if left == 0 {
                    rendezvous.finish_landing(id, Ok(()));
                }
            }
            Protocol::Eager | Protocol::Offer | Protocol::Credit => {}
        }
    }
}
