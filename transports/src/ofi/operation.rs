//! The record of one operation in flight, and the verb that posts it.
//!
//! A record holds all that its verb needs, a copy of an injected payload included, so it can be posted
//! again. Every operation has a completion: that bounds the provider's queues, and names a peer that fails.

use std::ffi::c_void;
use std::sync::Arc;
use std::{array, ptr};

use super::counts::VerbCounts;
use super::memory::MemoryRegion;
use super::peers::Window;
use super::staging::BounceBuffer;
use super::sys;
use crate::transport::{CompletionCounter, Piece};
use crate::{AmoOp, Width};

/// The most pieces in one write or read, on any provider.
pub const MAX_PIECES: usize = 8;
/// An atomic's stage holds its operand, its comparand and its result, this far apart.
pub const WORD: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Send,
    Write,
    Read,
    Atomic(AmoOp, Width),
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::Write => "write",
            Self::Read => "read",
            Self::Atomic(..) => "atomic",
        }
    }
}

/// What is asked for.
#[derive(Clone, Copy)]
pub struct RmaRequest {
    pub verb: Verb,

    pub pe: usize,
    pub segment: usize,
    pub flags: u64,
    pub data: u64,
}

pub struct PostedOperation {
    pub request: RmaRequest,
    pub address: sys::fi_addr_t,
    pub window: Window,
    /// An atomic has one: its word, and where the old value goes.
    pub pieces: [Piece; MAX_PIECES],
    pub count: usize,
    /// Stands in for the local side of all the pieces, end to end.
    pub stage: Option<BounceBuffer>,
    /// For the stage, or else for each piece.
    pub descriptors: [*mut c_void; MAX_PIECES],
    /// Registrations that last as long as the operation.
    pub borrowed: Vec<MemoryRegion>,
    pub completions: Option<Arc<CompletionCounter>>,
    /// How often it has been posted again.
    pub retransmits: u32,
    /// See [`ProviderQuirks::plain_updates`](super::quirks::ProviderQuirks::plain_updates).
    pub plain_updates: bool,
}

// SAFETY: its pointers are to memory that is lent until completion, on whichever thread that is seen.
unsafe impl Send for PostedOperation {}

impl PostedOperation {
    pub fn pieces(&self) -> &[Piece] {
        &self.pieces[..self.count]
    }

    /// Hands the operation to the provider, and returns its code.
    ///
    /// # Safety
    /// `endpoint` is open, and its domain is locked. The stage or the pieces, and `context`, stay valid until
    /// completion.
    pub unsafe fn post(&mut self, endpoint: *mut sys::fid_ep, context: *mut c_void) -> isize {
        let RmaRequest { verb, flags, data, .. } = self.request;
        let (addr, Window { key, base }) = (self.address, self.window);
        let mut local =
            self.pieces.map(|piece| libc::iovec { iov_base: piece.local.cast(), iov_len: piece.len });
        let mut iov_count = self.count;
        if let Some(stage) = &self.stage {
            local[0] = libc::iovec { iov_base: stage.bytes().cast(), iov_len: total(self.pieces()) };
            iov_count = 1;
        }
        let (msg_iov, desc) = (local.as_ptr(), self.descriptors.as_mut_ptr());
        match verb {
            Verb::Send => {
                let message = sys::fi_msg { msg_iov, desc, iov_count, addr, context, data };
                // SAFETY: the endpoint is open and locked, and the buffers and the context last until
                // completion. The provider copies the description during the call.
                unsafe { call!(endpoint, msg.sendmsg(endpoint, &message, flags)) }
            }
            Verb::Write | Verb::Read => {
                let remote = self.pieces.map(|piece| sys::fi_rma_iov {
                    addr: base.wrapping_add(piece.offset as u64),
                    len: piece.len,
                    key,
                });
                let (rma_iov, rma_iov_count) = (remote.as_ptr(), self.count);
                let message =
                    sys::fi_msg_rma { msg_iov, desc, iov_count, addr, rma_iov, rma_iov_count, context, data };
                // SAFETY: the endpoint is open and locked, and the buffers and the context last until
                // completion. The provider copies the description during the call.
                unsafe {
                    if verb == Verb::Write {
                        call!(endpoint, rma.writemsg(endpoint, &message, flags))
                    } else {
                        call!(endpoint, rma.readmsg(endpoint, &message, flags))
                    }
                }
            }

            Verb::Atomic(op, width) => {
                let mut words: [sys::fi_ioc; 3] = array::from_fn(|nth| sys::fi_ioc {
                    addr: local[0].iov_base.wrapping_byte_add(nth * WORD),
                    count: 1,
                });
                let word =
                    sys::fi_rma_ioc { addr: base.wrapping_add(self.pieces[0].offset as u64), count: 1, key };
                let words = words.as_mut_ptr();
                let message = sys::fi_msg_atomic {
                    msg_iov: words,
                    desc,
                    iov_count: 1,
                    addr,
                    rma_iov: &word,
                    rma_iov_count: 1,
                    datatype: datatype(width),
                    op: operator(op),
                    context,
                    data,
                };
                // SAFETY: the endpoint is open and locked, and an atomic always has a stage of three words.
                unsafe {
                    post_atomic(
                        endpoint,
                        &message,
                        op,
                        words,
                        !self.plain_updates || !self.pieces[0].local.is_null(),
                        flags,
                    )
                }
            }
        }
    }

    /// Copies what was fetched into the stage to where the caller wants it.
    ///
    /// # Safety
    /// The operation has just succeeded, so its pieces are still lent.
    pub unsafe fn deliver(&self) {
        let (Some(stage), Verb::Read | Verb::Atomic(..)) = (&self.stage, self.request.verb) else { return };
        let mut at = if self.request.verb == Verb::Read { 0 } else { 2 * WORD };
        for piece in self.pieces().iter().filter(|piece| !piece.local.is_null()) {
            // SAFETY: the stage was sized for the pieces, which the caller lent as writable.
            unsafe { ptr::copy_nonoverlapping(stage.bytes().add(at), piece.local, piece.len) };
            at += piece.len;
        }
    }

    /// The counter of its verb.
    pub fn counter<'a>(&self, counts: &'a mut VerbCounts) -> &'a mut u64 {
        let has = |flag| self.request.flags & flag != 0;
        match self.request.verb {
            Verb::Send if has(sys::FI_INJECT) => &mut counts.inject,
            Verb::Send => &mut counts.send,
            Verb::Write if has(sys::FI_REMOTE_CQ_DATA) => &mut counts.writedata,
            Verb::Write if has(sys::FI_INJECT) => &mut counts.inject_write,
            Verb::Write => &mut counts.write,
            Verb::Read => &mut counts.read,
            Verb::Atomic(..) => &mut counts.atomic,
        }
    }
}

/// Posts an atomic with the verb that it needs. `words` are its operand, its comparand and its result.
///
/// # Safety
/// `endpoint` is open and locked. The three words, which share the message's descriptor, stay valid until completion.
#[inline(always)]
pub unsafe fn post_atomic(
    endpoint: *mut sys::fid_ep,
    message: *const sys::fi_msg_atomic,
    op: AmoOp,
    words: *mut sys::fi_ioc,
    fetches: bool,
    flags: u64,
) -> isize {
    let (compare, result) = (words.wrapping_add(1), words.wrapping_add(2));
    // SAFETY: the endpoint is open, and the provider copies the message during the call.
    unsafe {
        let desc = (*message).desc;
        match op {
            AmoOp::CompareSwap => call!(
                endpoint,
                atomic.compwritemsg(endpoint, message, compare, desc, 1, result, desc, 1, flags)
            ),
            _ if fetches || op == AmoOp::Fetch => {
                call!(endpoint, atomic.readwritemsg(endpoint, message, result, desc, 1, flags))
            }
            _ => call!(endpoint, atomic.writemsg(endpoint, message, flags)),
        }
    }
}

pub fn total(pieces: &[Piece]) -> usize {
    pieces.iter().map(|piece| piece.len).sum()
}

/// An atomic that `endpoint` cannot perform, if there is one.
///
/// # Safety
/// `endpoint` is open, and has the atomic capability.
pub unsafe fn missing_atomic(endpoint: *mut sys::fid_ep) -> Option<(AmoOp, Width)> {
    let lacks = |&(op, width): &(AmoOp, Width)| -> bool {
        let mut count: usize = 0;
        // SAFETY: the endpoint is open and has atomics, and `count` is a local.
        let code: std::ffi::c_int = unsafe {
            if op == AmoOp::CompareSwap {
                call!(endpoint, atomic.compwritevalid(endpoint, datatype(width), operator(op), &mut count))
            } else {
                call!(endpoint, atomic.readwritevalid(endpoint, datatype(width), operator(op), &mut count))
            }
        };
        code != 0 || count == 0
    };
    AmoOp::STANDARD.into_iter().flat_map(|op: AmoOp| [(op, Width::Four), (op, Width::Eight)]).find(lacks)
}

#[inline(always)]
pub fn datatype(width: Width) -> sys::fi_datatype {
    match width {
        Width::Four => sys::FI_UINT32,
        Width::Eight => sys::FI_UINT64,
    }
}

#[inline(always)]
pub fn operator(op: AmoOp) -> sys::fi_op {
    match op {
        AmoOp::Fetch => sys::FI_ATOMIC_READ,
        AmoOp::Set | AmoOp::Swap => sys::FI_ATOMIC_WRITE,
        AmoOp::CompareSwap => sys::FI_CSWAP,
        AmoOp::Add => sys::FI_SUM,
        AmoOp::And => sys::FI_BAND,
        AmoOp::Or => sys::FI_BOR,
        AmoOp::Xor => sys::FI_BXOR,
        _ => unreachable!("a provider is asked only for the standard's atomics"),
    }
}
