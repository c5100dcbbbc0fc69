//! The short path: one context's small contiguous operations, posted under one lock with no record to fill.
//!
//! It declines whatever is not plain, and whatever the provider refuses. The general path then does that, or says
//! why it cannot be done.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use oneside_symheap::{Place, Segment};

use super::claim::{Claim, DELIVERED, no_ticket, refusal};
use super::engine::FabricState;
use super::operation::{self, WORD};
use super::peers::{PeerRoute, SHORT_SEGMENTS, Window};
use super::slots::TxSlot;
use super::staging::MAX_COPY;
use super::sys;
use super::tickets::{TICKET_BYTES, Ticket, TicketVerb};
use crate::in_flight::{InFlight, OpClass};
use crate::mutex::MutexGuard;
use crate::transport::{CompletionCounter, RmaLimits, Short, ShortRma};
use crate::{Amo, AmoOp, Mode, Remote, copy};

/// The longest transfer where the CPU moves it. No sign of life can get in between these.
const MAX_IN_SOFTWARE: usize = 4 << 10;

/// `?`, for a function that gives the error as it is.
macro_rules! or_return {
    ($outcome:expr) => {
        match $outcome {
            Ok(value) => value,
            Err(short) => return short,
        }
    };
}

/// One context's short path.
#[repr(C)]
pub struct ShortPath {
    in_flight: InFlight,
    slot: Arc<TxSlot>,
    routes: Arc<[PeerRoute]>,
    /// The most bytes in a write from a ticket's own, and in any transfer.
    max_copy: usize,
    max_len: usize,
    /// The longest write that may go with no completion; 0 if none may.
    max_unconfirmed: usize,
    /// Whether any local buffer may be passed with no descriptor, and whether one that has none may.
    needs_no_descriptor: bool,
    may_lack_descriptor: bool,
    /// Those of the first two regions.
    descriptors: [(Segment, usize); 2],
    fence_flag: u64,
    has_plain_updates: bool,
}

impl ShortPath {
    /// `None` where the provider, or what is to be avoided of it, leaves nothing plain.
    pub(super) fn open(slot: &Arc<TxSlot>, state: &mut FabricState, limits: &RmaLimits) -> Option<Self> {
        let domain = Arc::clone(&state.domain);
        let (info, quirks) = (&domain.provider_info, domain.provider_info.quirks);
        let routes = state.peers.routes().filter(|_| quirks.short_path && limits.writes && limits.reads)?;
        let bytes = state.staging.ticket_bytes();
        let descriptor = state.memory.descriptor(info, bytes, 1).unwrap_or(ptr::null_mut());
        let copy_flags = DELIVERED | if info.injects_words() { sys::FI_INJECT } else { 0 };
        // SAFETY: the pool keeps these bytes for the tickets, and is registered as one region.
        unsafe {
            state.tickets.open(
                bytes,
                descriptor,
                copy_flags,
                (Arc::as_ptr(slot).cast(), state.tx.endpoint.get()),
            )
        }?;
        let ordered = if limits.ordered_writes > 0 { limits.ordered_writes } else { usize::MAX };
        let max_len =
            if limits.software { MAX_IN_SOFTWARE } else { MAX_COPY }.min(ordered).min(limits.max_transfer);
        let inject = info.inject_size();
        let descriptors = state.memory.descriptors(info);
        let may_lack_descriptor = state.memory.descriptor(info, ptr::null(), 1).is_some();
        Some(Self {
            in_flight: InFlight::new(routes.len()),
            slot: Arc::clone(slot),
            routes,

            max_copy: if info.injects_words() { inject.min(TICKET_BYTES) } else { TICKET_BYTES },
            max_len,
            max_unconfirmed: if quirks.loses_nothing {
                inject.min(limits.packets_follow).min(max_len)
            } else {
                0
            },
            needs_no_descriptor: may_lack_descriptor && descriptors.is_empty(),
            may_lack_descriptor,
            descriptors: std::array::from_fn(|nth| descriptors.get(nth).copied().unwrap_or_default()),
            has_plain_updates: quirks.plain_updates,
            fence_flag: if limits.fence { sys::FI_FENCE } else { 0 },
        })
    }

    /// The descriptor to pass with these bytes, if the provider may have them as they are.
    #[inline(always)]
    fn descriptor(&self, address: *const u8, len: usize) -> Option<*mut c_void> {
        if self.needs_no_descriptor {
            return Some(ptr::null_mut());
        }
        let [(heap, of_heap), (statics, of_statics)] = &self.descriptors;
        if heap.offset_of(address.addr(), len).is_some() {
            return Some(ptr::with_exposed_provenance_mut(*of_heap));
        } else if statics.offset_of(address.addr(), len).is_some() {
            return Some(ptr::with_exposed_provenance_mut(*of_statics));
        }
        self.may_lack_descriptor.then_some(ptr::null_mut())
    }

    /// Whether only the first write of a stream asks for a completion.
    pub fn injects_streams(&self) -> bool {
        self.max_unconfirmed > 0
    }

    /// Locks the slot and takes a ticket, which counts as in flight from here on.
    #[inline(always)]
    fn claim(&self, verb: TicketVerb, to: Remote) -> Result<Claim<'_>, Short> {
        if to.pe >= self.routes.len()
            || to.place.segment >= SHORT_SEGMENTS
            || !self.in_flight.admits(verb.class())
        {
            return Err(Short::Declined);
        }
        let route = &self.routes[to.pe];
        // A wait here would make every call save its registers, and so would a guard that has to be dropped.
        let Some(guard) = self.slot.0.try_lock() else { return Err(Short::Locked) };
        let state = MutexGuard::leak(guard);
        let Some(FabricState { tickets, .. }) = state.as_mut().filter(|state| !state.tickets.free.is_null())
        else {
            // SAFETY: the guard has just been leaked.
            return Err(unsafe { no_ticket(&self.slot) });
        };
        // SAFETY: a free ticket is not the provider's, and the lock is held for as long as the claim lasts.
        let ticket = unsafe { &mut *tickets.free };
        (ticket.pe, ticket.verb, ticket.owner, tickets.free) =
            (to.pe as u32, verb, &self.in_flight, ticket.next);
        self.in_flight.begin(verb.class(), to.pe);
        let Window { key, base } = route.windows[to.place.segment];
        Ok(Claim { ticket, address: route.address, remote: base.wrapping_add(to.place.offset as u64), key })
    }

    /// Writes at most 8 bytes, with a completion. The source is free on return.
    ///
    /// # Safety
    /// The value lies inside its remote segment, where no reference covers it.
    #[inline(always)]
    pub unsafe fn write_word<T: Copy>(&self, to: Remote, value: T) -> Short {
        if size_of::<T>() > WORD || size_of::<T>() == 0 {
            return Short::Declined;
        }
        let claim = or_return!(self.claim(TicketVerb::CopiedWrite, to));
        // SAFETY: a ticket's bytes have room for a word.
        unsafe { claim.bytes().cast::<T>().write_unaligned(value) };
        claim.write_copied(size_of::<T>(), None)
    }

    /// Whether the provider can be given [`ShortPath::update`].
    pub fn has_plain_updates(&self) -> bool {
        self.has_plain_updates
    }

    /// Starts an atomic that fetches nothing.
    ///
    /// # Safety
    /// The provider has such atomics. The word is aligned and inside its segment, where no reference covers it.
    #[inline(always)]
    pub unsafe fn update(&self, at: Remote, amo: Amo) -> Short {
        self.post_atomic((at, amo), (ptr::null_mut(), false), None, false)
    }

    /// With the verb that `fetches`, or not. `fetched` is null, or lent until completion.
    #[inline(always)]
    fn post_atomic(
        &self,
        (at, amo): (Remote, Amo),
        (fetched, fetches): (*mut u8, bool),
        waiter: Option<&CompletionCounter>,
        fence: bool,
    ) -> Short {
        let claim = or_return!(self.claim(TicketVerb::Atomic, at));
        let (words, op) = (claim.bytes().cast::<u64>(), amo.op);
        // SAFETY: the ticket's bytes are aligned and start with its words, of which a narrow one takes the low half.
        unsafe {
            words.write(amo.operand);
            if op == AmoOp::CompareSwap {
                words.add(1).write(amo.compare);
            }
        }
        let Ticket { word, remote, atomic, .. } = claim.ticket;
        (word.addr, word.key, remote.len) = (claim.remote, claim.key, amo.width as usize);
        (atomic.addr, atomic.datatype, atomic.op) =
            (claim.address, operation::datatype(amo.width), operation::operator(op));
        if !fetched.is_null() {
            claim.ticket.fetched = fetched;
        }
        if let Some(waiter) = waiter {
            claim.ticket.waiter = waiter;
        }
        let flags = DELIVERED | if fence { self.fence_flag } else { 0 };
        claim.post(
            // SAFETY: the endpoint is open and locked, and the ticket holds the message and its words until completion.
            #[inline(always)]
            move |endpoint, ticket| unsafe {
                operation::post_atomic(
                    endpoint,
                    &raw const (*ticket).atomic,
                    op,
                    (&raw mut (*ticket).words).cast(),
                    fetches,
                    flags,
                )
            },
        )
    }

    /// Reads by way of a ticket's bytes, into memory that is lent until completion.
    #[inline(never)]
    fn read_copied(
        &self,
        pe: usize,
        place: Place,
        to: *mut u8,
        len: usize,
        waiter: Option<&CompletionCounter>,
    ) -> Short {
        if len > TICKET_BYTES {
            return Short::Declined;
        }
        let claim = or_return!(self.claim(TicketVerb::Read, Remote { pe, place }));
        claim.ticket.fetched = to;
        let (bytes, descriptor) = (claim.bytes(), claim.ticket.copied.descriptor);
        claim.read(bytes, len, descriptor, waiter)
    }

    /// Writes with no completion.
    ///
    /// # Safety
    /// `from` is readable for `len` bytes, which lie inside their remote segment and are within `max_unconfirmed`.
    #[inline(never)]
    unsafe fn inject(
        &self,
        pe: usize,
        place: Place,
        from: *const u8,
        len: usize,
        data: Option<u64>,
    ) -> Short {
        let Some(route) = self.routes.get(pe).filter(|_| self.in_flight.admits(OpClass::Write)) else {
            return Short::Declined;
        };
        let (Some(&Window { key, base }), Some(mut state)) = (
            route.windows.get(place.segment),
            self.slot.lock().filter(|state| !state.tickets.is_withdrawn()),
        ) else {
            return Short::Declined;
        };
        let (endpoint, remote) = (state.tx.endpoint.get(), base.wrapping_add(place.offset as u64));
        // SAFETY: the endpoint is open and locked, and the provider copies the source during the call.
        let code = unsafe {
            match data {
                Some(data) => call!(
                    endpoint,
                    rma.injectdata(endpoint, from.cast(), len, data, route.address, remote, key)
                ),
                None => call!(endpoint, rma.inject(endpoint, from.cast(), len, route.address, remote, key)),
            }
        };
        if code != 0 {
            // `shm` refuses all else while a write awaits its completion. Once that has come, this is still a stream.
            if data.is_none() {
                self.in_flight.unconfirmed.insert(pe);
            }
            return refusal(code);
        }
        *if data.is_some() { &mut state.counts.writedata } else { &mut state.counts.inject_write } += 1;
        state.counts.bytes += len as u64;
        state.note_unconfirmed(pe);
        if data.is_some() { &self.in_flight.signalled } else { &self.in_flight.unconfirmed }.insert(pe);
        Short::Posted
    }
}

// SAFETY: an operation that is posted counts in `in_flight` until `Tickets::retire`, or has been copied.
unsafe impl ShortRma for ShortPath {
    #[inline(always)]
    fn in_flight(&self) -> &InFlight {
        &self.in_flight
    }

    #[inline(always)]
    unsafe fn write(&self, to: Remote, from: *const u8, len: usize, data: Option<u64>, mode: Mode) -> Short {
        if len > self.max_len || data.is_some() && self.in_flight.habit.expects_quiet() {
            return Short::Declined;
        }
        // A data word has to be confirmed in any case, and so has a stream that is under way.
        if len <= self.max_unconfirmed
            && (data.is_some()
                || self.in_flight.has(OpClass::Write)
                || !self.in_flight.unconfirmed.is_empty())
        {
            // SAFETY: the caller lends the source, and has checked the place.
            return unsafe { self.inject(to.pe, to.place, from, len, data) };
        }
        let verb = |plain| if data.is_some() { TicketVerb::WriteData } else { plain };
        let posted = if mode == Mode::Nbi
            && let Some(descriptor) = self.descriptor(from, len)
        {
            or_return!(self.claim(verb(TicketVerb::LentWrite), to)).write_lent(from, len, descriptor, data)
        } else if len <= self.max_copy {
            let claim = or_return!(self.claim(verb(TicketVerb::CopiedWrite), to));
            // SAFETY: the source is readable, and `max_copy` is within a ticket's bytes.
            unsafe { copy::bytes(claim.bytes(), from, len) };
            claim.write_copied(len, data)
        } else {
            Short::Declined
        };
        if data.is_some() && posted == Short::Posted {
            self.in_flight.signalled.insert(to.pe);
            self.in_flight.habit.count_signal();
        }
        posted
    }

    #[inline(always)]
    unsafe fn read(
        &self,
        from: Remote,
        to: *mut u8,
        len: usize,
        waiter: Option<&CompletionCounter>,
    ) -> Short {
        if let Some(descriptor) = self.descriptor(to, len) {
            if len > self.max_len {
                return Short::Declined;
            }
            return or_return!(self.claim(TicketVerb::Read, from)).read(to, len, descriptor, waiter);
        }
        self.read_copied(from.pe, from.place, to, len, waiter)
    }

    unsafe fn atomic(
        &self,
        at: Remote,
        amo: Amo,
        fetched: *mut u8,
        waiter: Option<&CompletionCounter>,
        fence: bool,
    ) -> Short {
        self.post_atomic((at, amo), (fetched, !fetched.is_null() || !self.has_plain_updates), waiter, fence)
    }

    #[cold]
    fn await_turn(&self) {
        drop(self.slot.0.lock());
    }

    fn targets(&self) -> Vec<usize> {
        let Some(state) = self.slot.lock() else { return Vec::new() };
        let own = state.tickets.in_flight().filter(|&(_, owner)| ptr::eq(owner, &self.in_flight));
        let mut pes: Vec<usize> = own.map(|(pe, _)| pe).collect();
        pes.sort_unstable();
        pes.dedup();
        pes
    }
}

impl Drop for ShortPath {
    fn drop(&mut self) {
        // Even with nothing in flight, a poller may still be inside `Tickets::retire`.
        if let Some(mut state) = self.slot.lock().filter(|_| !self.in_flight.is_settled()) {
            state.tickets.disown(&self.in_flight);
        }
    }
}
