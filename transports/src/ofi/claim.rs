//! A ticket between its slot's free list and the provider.

use super::slots::TxSlot;
use super::sys;
use super::tickets::Ticket;
use crate::transport::{CompletionCounter, Short};
use oneside_process::NoCancelAt;
use std::ffi::c_void;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr;

pub const DELIVERED: u64 = sys::FI_COMPLETION | sys::FI_DELIVERY_COMPLETE;

/// A ticket that is being filled, with the provider's names for its target. It holds its slot's lock until posted.
#[must_use]
pub struct Claim<'a> {
    pub ticket: &'a mut Ticket,
    pub address: sys::fi_addr_t,
    pub remote: u64,
    pub key: u64,
}

impl Claim<'_> {
    #[inline(always)]
    pub fn bytes(&self) -> *mut u8 {
        self.ticket.copied.local.iov_base.cast()
    }

    /// Has `post` hand the ticket to its endpoint. Only the ticket is needed afterwards, so only that is saved.
    #[inline(always)]
    pub fn post(self, post: impl FnOnce(*mut sys::fid_ep, *mut Ticket) -> isize) -> Short {
        let (ticket, mut state) = (ptr::from_mut(self.ticket), MaybeUninit::uninit());
        let uncancelled = ManuallyDrop::new(NoCancelAt::new(&mut state));
        // SAFETY: this thread holds the lock of the slot that the ticket names, under which completions are read too.
        unsafe {
            let code = post((*ticket).endpoint, ticket);
            if code != 0 {
                return refused(ticket, code, ManuallyDrop::into_inner(uncancelled));
            }
            drop(ManuallyDrop::into_inner(uncancelled));
            (*(*ticket).slot.cast::<TxSlot>()).0.force_unlock();
        }
        Short::Posted
    }

    /// Writes the first `len` of the ticket's bytes.
    #[inline(always)]
    pub fn write_copied(self, len: usize, data: Option<u64>) -> Short {
        let Ticket { copied, remote, .. } = self.ticket;
        (copied.local.iov_len, copied.message.addr) = (len, self.address);
        *remote = sys::fi_rma_iov { addr: self.remote, len, key: self.key };
        if let Some(data) = data {
            copied.message.data = data;
        }
        let flags = if data.is_some() { sys::FI_REMOTE_CQ_DATA } else { 0 };
        self.post(
            // SAFETY: the endpoint is open and locked, and the ticket holds the message and its bytes until completion.
            #[inline(always)]
            move |endpoint, ticket| unsafe {
                ((*ticket).writemsg)(
                    endpoint,
                    &raw const (*ticket).copied.message,
                    (*ticket).copy_flags | flags,
                )
            },
        )
    }

    /// Writes `len` bytes that are lent until completion.
    #[inline(always)]
    pub fn write_lent(
        mut self,
        from: *const u8,
        len: usize,
        descriptor: *mut c_void,
        data: Option<u64>,
    ) -> Short {
        self.lend(from.cast_mut(), len, descriptor);
        self.ticket.lent.message.data = data.unwrap_or(0);
        let flags = DELIVERED | if data.is_some() { sys::FI_REMOTE_CQ_DATA } else { 0 };
        self.post(
            // SAFETY: the endpoint is open and locked, and the source is lent until completion.
            #[inline(always)]
            move |endpoint, ticket| unsafe {
                ((*ticket).writemsg)(endpoint, &raw const (*ticket).lent.message, flags)
            },
        )
    }

    /// Reads into `len` bytes that are lent until completion.
    #[inline(always)]
    pub fn read(
        mut self,
        to: *mut u8,
        len: usize,
        descriptor: *mut c_void,
        waiter: Option<&CompletionCounter>,
    ) -> Short {
        self.lend(to, len, descriptor);
        if let Some(waiter) = waiter {
            self.ticket.waiter = waiter;
        }
        self.post(
            // SAFETY: the endpoint is open and locked, and the destination is lent until completion.
            #[inline(always)]
            |endpoint, ticket| unsafe {
                ((*ticket).readmsg)(endpoint, &raw const (*ticket).lent.message, sys::FI_COMPLETION)
            },
        )
    }

    #[inline(always)]
    pub fn lend(&mut self, local: *mut u8, len: usize, descriptor: *mut c_void) {
        let Ticket { lent, remote, .. } = self.ticket;
        (lent.local, lent.descriptor, lent.message.addr) =
            (libc::iovec { iov_base: local.cast(), iov_len: len }, descriptor, self.address);
        *remote = sys::fi_rma_iov { addr: self.remote, len, key: self.key };
    }
}

/// Says why a slot has no ticket, and lets go of its lock.
///
/// # Safety
/// This thread holds that with no guard.
#[cold]
#[inline(never)]
pub unsafe fn no_ticket(slot: &TxSlot) -> Short {
    // SAFETY: this thread holds the lock.
    match &*unsafe { slot.0.make_guard_unchecked() } {
        Some(state) if !state.tickets.is_withdrawn() => Short::Full,
        _ => Short::Declined,
    }
}

/// Undoes an operation that the provider did not take, and lets go of the lock.
///
/// # Safety
/// The ticket has just been taken from its slot, whose lock this thread holds with no guard.
#[cold]
#[inline(never)]
unsafe fn refused(ticket: *mut Ticket, code: isize, _uncancelled: NoCancelAt<'_>) -> Short {
    // SAFETY: the slot outlives its short paths, and this thread holds its lock.
    let mut guard = unsafe { (*(*ticket).slot.cast::<TxSlot>()).0.make_guard_unchecked() };
    if let Some(state) = guard.as_mut() {
        // SAFETY: it is the slot's last ticket out.
        unsafe { state.tickets.take_back(ticket) };
    }
    refusal(code)
}

#[inline(always)]
pub fn refusal(code: isize) -> Short {
    if code == -sys::FI_EAGAIN as isize { Short::Full } else { Short::Declined }
}
