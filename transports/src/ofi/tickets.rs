//! The short path's operations in flight. Each has a ticket, whose messages are built once, so that posting
//! stores only what differs from the last use.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use super::counts::VerbCounts;
use super::operation::WORD;
use super::sys;
use crate::TransportError;
use crate::in_flight::{InFlight, OpClass};
use crate::transport::CompletionCounter;

/// The most short operations in flight on one transmit context.
pub const TICKETS: usize = 256;
/// The registered bytes of each ticket.
pub const TICKET_BYTES: usize = 128;

/// Which verb a ticket is out with, and so which of its messages.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum TicketVerb {
    /// From the ticket's own bytes.
    CopiedWrite,
    LentWrite,
    WriteData,
    Read,
    Atomic,
}

impl TicketVerb {
    #[inline(always)]
    pub fn class(self) -> OpClass {
        match self {
            Self::CopiedWrite | Self::LentWrite | Self::WriteData => OpClass::Write,
            Self::Read => OpClass::Read,
            Self::Atomic => OpClass::Atomic,
        }
    }
}

type RmaVerb = unsafe extern "C" fn(*mut sys::fid_ep, *const sys::fi_msg_rma, u64) -> isize;

/// A message with one local buffer.
#[repr(C)]
pub struct RmaMessage {
    pub message: sys::fi_msg_rma,
    pub local: libc::iovec,
    pub descriptor: *mut c_void,
}

#[repr(C, align(64))]
pub struct Ticket {
    /// The provider's while the operation is in flight. It comes first, so its address is the ticket's.
    context: MaybeUninit<sys::fi_context2>,
    pub next: *mut Ticket,
    /// Its transmit context, which this leaves opaque, and the endpoint of that.
    pub slot: *const c_void,
    pub endpoint: *mut sys::fid_ep,
    pub writemsg: RmaVerb,
    pub readmsg: RmaVerb,
    /// The flags of a write from its own bytes.
    pub copy_flags: u64,
    /// Null while the ticket is free, or once its context is gone.
    pub owner: *const InFlight,
    pub pe: u32,
    pub verb: TicketVerb,
    /// How often a read has been posted again.
    pub retransmits: u16,
    pub remote: sys::fi_rma_iov,
    /// The counter of a call that waits for the operation, or null.
    pub waiter: *const CompletionCounter,
    /// Where the result goes from the ticket's bytes, or null.
    pub fetched: *mut u8,
    /// On the ticket's own bytes.
    pub copied: RmaMessage,
    /// On the caller's.
    pub lent: RmaMessage,
    pub atomic: sys::fi_msg_atomic,
    pub word: sys::fi_rma_ioc,
    /// The operand, the comparand and the result, in the ticket's bytes.
    pub words: [sys::fi_ioc; 3],
}

pub struct Tickets {
    /// The last one returned is the next one out. Null if none is free.
    pub free: *mut Ticket,
    /// What that was after the last completion.
    last_returned: *mut Ticket,
    /// Empty until a short path opens. Raw, as the provider holds pointers into it.
    all: NonNull<[MaybeUninit<Ticket>]>,
    /// Some peer is reached by another endpoint, which the short path would not know.
    is_withdrawn: bool,
}

// SAFETY: its pointers are followed only under the lock of its transmit context.
unsafe impl Send for Tickets {}

impl Tickets {
    pub fn none() -> Self {
        Self::with(0)
    }

    fn with(count: usize) -> Self {
        Self {
            free: ptr::null_mut(),
            last_returned: ptr::null_mut(),
            all: Box::leak(Box::new_uninit_slice(count)).into(),
            is_withdrawn: false,
        }
    }

    /// Makes the tickets, unless that has been done. `None` if the endpoint lacks their verbs.
    ///
    /// # Safety
    /// `bytes` is aligned, is this value's alone for [`TICKETS`] times [`TICKET_BYTES`], and has that `descriptor`.
    /// The endpoint is open and enabled.
    pub unsafe fn open(
        &mut self,
        bytes: *mut u8,
        descriptor: *mut c_void,
        copy_flags: u64,
        (slot, endpoint): (*const c_void, *mut sys::fid_ep),
    ) -> Option<()> {
        if !self.all.is_empty() || self.is_withdrawn {
            return Some(());
        }
        // SAFETY: an endpoint that has RMA has this table.
        let verbs = unsafe { &*(*endpoint).rma };
        let verbs = [verbs.writemsg?, verbs.readmsg?];
        *self = Self::with(TICKETS);
        for index in (0..TICKETS).rev() {
            let (ticket, bytes) =
                (self.first().wrapping_add(index), bytes.wrapping_add(index * TICKET_BYTES));
            // SAFETY: the ticket is inside the allocation, which nothing else knows yet.
            unsafe {
                ticket.write(Ticket {
                    slot,
                    endpoint,
                    copy_flags,
                    next: self.free,
                    ..Ticket::at(ticket, bytes, descriptor, verbs)
                })
            };
            (self.free, self.last_returned) = (ticket, ticket);
        }
        Some(())
    }

    fn first(&self) -> *mut Ticket {
        self.all.as_ptr().cast()
    }

    /// Gives out no more.
    pub fn withdraw(&mut self) {
        (self.free, self.last_returned, self.is_withdrawn) = (ptr::null_mut(), ptr::null_mut(), true);
    }

    /// Whether one has gone out since the last came back.
    #[inline]
    pub fn awaits_completion(&self) -> bool {
        self.free != self.last_returned
    }

    pub fn is_withdrawn(&self) -> bool {
        self.is_withdrawn
    }

    /// The ticket whose context this is, if any.
    #[inline]
    pub fn find(&self, context: *mut c_void) -> Option<*mut Ticket> {
        let index = context.addr().wrapping_sub(self.first().addr()) / size_of::<Ticket>();
        (index < self.all.len()).then(|| self.first().wrapping_add(index))
    }

    fn each(&self) -> impl Iterator<Item = *mut Ticket> {
        (0..self.all.len()).map(|index| self.first().wrapping_add(index))
    }

    /// The target and the owner of each operation in flight.
    pub fn in_flight(&self) -> impl Iterator<Item = (usize, *const InFlight)> {
        // SAFETY: every ticket was written by `open`, and these fields are never the provider's.
        let fields = self.each().map(|ticket| unsafe { ((*ticket).pe as usize, (*ticket).owner) });
        fields.filter(|(_, owner)| !owner.is_null())
    }

    /// Lets the operations of `owner` end without it.
    pub fn disown(&mut self, owner: *const InFlight) {
        for ticket in self.each() {
            // SAFETY: every ticket was written by `open`, and this field is never the provider's.
            let field = unsafe { &mut (*ticket).owner };
            if *field == owner {
                *field = ptr::null();
            }
        }
    }

    /// Frees a ticket that the provider did not take.
    ///
    /// # Safety
    /// It is one of these, and was the last one out.
    pub unsafe fn take_back(&mut self, ticket: *mut Ticket) {
        // SAFETY: the provider has not kept it, and `&mut self` is the lock.
        unsafe {
            ((*ticket).waiter, (*ticket).fetched) = (ptr::null(), ptr::null_mut());
            self.retire(ticket, None);
        }
    }

    /// Ends a ticket's operation, and frees it.
    ///
    /// # Safety
    /// It is one of these, and the provider has just given it back.
    #[inline]
    pub unsafe fn retire(&mut self, ticket: *mut Ticket, failure: Option<TransportError>) {
        // SAFETY: the provider has let go of it, and `&mut self` is the lock.
        let this = unsafe { &mut *ticket };
        let fetched = std::mem::replace(&mut this.fetched, ptr::null_mut());
        if !fetched.is_null() && failure.is_none() {
            let from =
                if this.verb == TicketVerb::Read { this.copied.local.iov_base } else { this.words[2].addr };
            // SAFETY: the caller of the operation lent `fetched` for this length until now.
            unsafe { crate::copy::bytes(fetched, from.cast(), this.remote.len) };
        }
        this.retransmits = 0;
        // SAFETY: an owner clears this pointer under the lock before it is dropped.
        let owner = unsafe { std::mem::replace(&mut this.owner, ptr::null()).as_ref() };
        // SAFETY: a waiter stays until its counter has ended.
        match (unsafe { std::mem::replace(&mut this.waiter, ptr::null()).as_ref() }, owner, failure) {
            (Some(waiter), _, failure) => waiter.finish(failure.map_or(Ok(()), Err)),
            (None, Some(owner), Some(error)) => owner.fail(error),
            _ => {}
        }
        owner.inspect(|owner| owner.end(this.verb.class(), this.pe as usize));
        if !self.is_withdrawn {
            this.next = std::mem::replace(&mut self.free, ticket);
        }
        self.last_returned = self.free;
    }
}

impl Drop for Tickets {
    fn drop(&mut self) {
        // SAFETY: `with` leaked this box, and the endpoint that could use it has been closed.
        drop(unsafe { Box::from_raw(self.all.as_ptr()) });
    }
}

impl Ticket {
    /// The ticket that is to lie at `place`.
    ///
    /// # Safety
    /// `place` is inside an allocation with room for it.
    unsafe fn at(
        place: *mut Self,
        bytes: *mut u8,
        descriptor: *mut c_void,
        [writemsg, readmsg]: [RmaVerb; 2],
    ) -> Self {
        // SAFETY: these only take addresses inside the ticket.
        let (remote, word, operand, copied, lent) = unsafe {
            let this = place;
            (
                &raw const (*this).remote,
                &raw const (*this).word,
                &raw const (*this).words,
                &raw mut (*this).copied,
                &raw mut (*this).lent,
            )
        };
        // SAFETY: it is called with the addresses of the two messages, and takes addresses inside them.
        let fields = |rma: *mut RmaMessage| unsafe { (&raw const (*rma).local, &raw mut (*rma).descriptor) };
        let rma = |(msg_iov, desc)| RmaMessage {
            message: sys::fi_msg_rma {
                msg_iov,
                desc,
                iov_count: 1,
                addr: 0,
                rma_iov: remote,
                rma_iov_count: 1,
                context: place.cast(),
                data: 0,
            },
            local: libc::iovec { iov_base: bytes.cast(), iov_len: 0 },
            descriptor,
        };
        Self {
            context: MaybeUninit::zeroed(),
            next: ptr::null_mut(),
            writemsg,
            readmsg,
            slot: ptr::null(),
            endpoint: ptr::null_mut(),
            copy_flags: 0,
            owner: ptr::null(),
            pe: 0,
            verb: TicketVerb::Read,
            retransmits: 0,
            remote: sys::fi_rma_iov::default(),
            waiter: ptr::null(),
            fetched: ptr::null_mut(),
            copied: rma(fields(copied)),
            lent: rma(fields(lent)),
            atomic: sys::fi_msg_atomic {
                msg_iov: operand.cast(),
                desc: fields(copied).1,
                iov_count: 1,
                rma_iov: word,
                rma_iov_count: 1,
                context: place.cast(),
                ..Default::default()
            },
            word: sys::fi_rma_ioc { addr: 0, count: 1, key: 0 },
            words: std::array::from_fn(|nth| sys::fi_ioc {
                addr: bytes.wrapping_add(nth * WORD).cast(),
                count: 1,
            }),
        }
    }

    /// Counts its verb, which posting had no time for.
    #[inline]
    pub fn count(&self, counts: &mut VerbCounts, injects: bool) {
        *match self.verb {
            TicketVerb::CopiedWrite if injects => &mut counts.inject_write,
            TicketVerb::CopiedWrite | TicketVerb::LentWrite => &mut counts.write,
            TicketVerb::WriteData => &mut counts.writedata,
            TicketVerb::Read => &mut counts.read,
            TicketVerb::Atomic => &mut counts.atomic,
        } += 1;
        counts.bytes += self.remote.len as u64;
    }
}
