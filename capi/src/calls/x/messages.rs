//! Tagged messages, and requests.

use std::ffi::{c_int, c_void};

use oneside_runtime::extensions::{self, Filter, RawRequest, ReceiveBuffer};

use super::{EMPTY, FAILED, OK, PENDING, TRUNCATED, bytes};
use crate::calls::handles::Table;
use crate::calls::{Call, CtxHandle, rank};

const ANY_PE: c_int = -1;
const ANY_TAG: u64 = u64::MAX;

pub(super) static REQUESTS: Table<RawRequest> = Table::new();

/// `shmemx_status_t`.
#[repr(C)]
pub struct CStatus {
    tag: u64,
    offset: usize,
    size: usize,
    lost: usize,
    pe: c_int,
}

/// `shmemx_request_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct RequestHandle(usize);

impl RequestHandle {
    const NULL: Self = Self(0);

    /// # Safety
    /// `to` is lent.
    pub(super) unsafe fn give(call: Call, to: *mut Self, started: oneside::Result<RawRequest>) {
        // SAFETY: `to` is lent.
        unsafe { call.give("request", to, Self(REQUESTS.insert(call.check(started)))) }
    }

    /// The request, unless it is `SHMEMX_REQUEST_NULL`.
    ///
    /// # Safety
    /// No other thread finishes it while the result is in use.
    unsafe fn request(self, call: Call) -> Option<&'static RawRequest> {
        call.runtime();
        let stale =
            || call.refuse("the request", "finished, or was never made", "use no copy of a finished one");
        // SAFETY: one thread at a time uses a request.
        (self != Self::NULL).then(|| unsafe { REQUESTS.get(self.0) }.unwrap_or_else(stale))
    }
}

/// The code for an outcome, whose details go to `status` unless that is null.
///
/// # Safety
/// `status` is lent.
unsafe fn report(outcome: Option<oneside::Result<extensions::Status>>, status: *mut CStatus) -> c_int {
    let Some(outcome) = outcome else { return EMPTY };
    let Ok(extensions::Status { pe, tag, offset, len, lost }) = outcome else { return FAILED };
    if !status.is_null() {
        // SAFETY: it is not null, and so is lent.
        unsafe { status.write(CStatus { tag, offset, size: len, lost, pe: pe as c_int }) };
    }
    if lost == 0 { OK } else { TRUNCATED }
}

/// # Safety
/// The variable of the request and `status` are lent, and no other thread uses the request.
unsafe fn take_outcome(call: Call, handle: *mut RequestHandle, status: *mut CStatus, waits: bool) -> c_int {
    if handle.is_null() {
        call.refuse("request", "NULL", "give the address of a variable");
    }
    // SAFETY: the variable is not null, and so is lent. No other thread uses its request.
    let Some(request) = (unsafe { handle.read().request(call) }) else { return EMPTY };
    if !waits && !request.is_ready() {
        return PENDING;
    }
    // SAFETY: `status` is lent.
    let code = unsafe { report(request.wait(), status) };
    if request.is_spent() {
        // SAFETY: the variable is lent, no other thread uses the request, and this one does not again.
        unsafe { REQUESTS.remove(handle.replace(RequestHandle::NULL).0) };
    }
    code
}

/// # Safety
/// The variable of the request and `status` are lent, and no other thread uses the request.
pub unsafe fn request_wait(call: Call, request: *mut RequestHandle, status: *mut CStatus) -> c_int {
    // SAFETY: both pointers are lent, and no other thread uses the request.
    unsafe { take_outcome(call, request, status, true) }
}

/// # Safety
/// The variable of the request and `status` are lent, and no other thread uses the request.
pub unsafe fn request_test(call: Call, request: *mut RequestHandle, status: *mut CStatus) -> c_int {
    // SAFETY: both pointers are lent, and no other thread uses the request.
    unsafe { take_outcome(call, request, status, false) }
}

/// # Safety
/// No other thread finishes the request meanwhile.
pub unsafe fn request_cancel(call: Call, request: RequestHandle) {
    // SAFETY: no other thread finishes the request meanwhile.
    unsafe { request.request(call) }.map(RawRequest::cancel);
}

/// # Safety
/// `size` bytes are lent at `source`, and nothing writes them, for `'a`.
unsafe fn message<'a>(call: Call, source: *const c_void, size: usize, tag: u64) -> &'a [u8] {
    if tag == ANY_TAG {
        call.refuse("tag", "SHMEMX_ANY_TAG", "only a receive may give that");
    }
    // SAFETY: the bytes are lent, and unchanged, for `'a`.
    unsafe { bytes(call, "source", source, size) }
}

/// # Safety
/// `ctx` is kept, and `size` bytes are lent at `source`.
pub unsafe fn send(
    call: Call,
    ctx: CtxHandle,
    source: *const c_void,
    size: usize,
    tag: u64,
    pe: c_int,
) -> c_int {
    // SAFETY: `ctx` is kept, and the message is lent for this call.
    match unsafe { ctx.context(call).send(rank(pe), tag, message(call, source, size, tag)) } {
        Ok(()) => OK,
        Err(error) if matches!(error.kind(), oneside::ErrorKind::Transport(_)) => FAILED,
        Err(error) => call.fail(error),
    }
}

/// # Safety
/// `ctx` is kept, and `request` is lent. So are `size` bytes at `source`, until the request is finished.
pub unsafe fn send_nbi(
    call: Call,
    ctx: CtxHandle,
    source: *const c_void,
    size: usize,
    tag: u64,
    pe: c_int,
    request: *mut RequestHandle,
) {
    // SAFETY: `ctx` is kept, `request` is lent, and so is the message until the request is finished.
    unsafe {
        let message = message(call, source, size, tag);
        RequestHandle::give(call, request, ctx.context(call).send_nbi(rank(pe), tag, message, None));
    }
}

/// # Safety
/// `ctx` is kept, and `len` bytes are lent at `dest` until the request is spent.
unsafe fn post(
    call: Call,
    ctx: CtxHandle,
    (dest, len, min_free): (*mut c_void, usize, Option<usize>),
    tag: u64,
    pe: c_int,
) -> oneside::Result<RawRequest> {
    let filter = Filter { pe: (pe != ANY_PE).then(|| rank(pe)), tag: (tag != ANY_TAG).then_some(tag) };
    // SAFETY: `ctx` is kept, and the buffer is lent until the request is spent.
    unsafe {
        ctx.context(call).receive(filter, ReceiveBuffer { start: dest.cast(), len, unit: 1, min_free }, None)
    }
}

/// # Safety
/// `ctx` is kept, and `status` and `size` bytes at `dest` are lent.
pub unsafe fn recv(
    call: Call,
    ctx: CtxHandle,
    dest: *mut c_void,
    size: usize,
    tag: u64,
    pe: c_int,
    status: *mut CStatus,
) -> c_int {
    // SAFETY: `ctx` is kept, `status` is lent, and the wait ends the receive while `dest` still is.
    unsafe { report(call.check(post(call, ctx, (dest, size, None), tag, pe)).wait(), status) }
}

/// # Safety
/// `ctx` is kept, and `request` is lent. So are `size` bytes at `dest`, until the request is finished.
pub unsafe fn recv_nbi(
    call: Call,
    ctx: CtxHandle,
    dest: *mut c_void,
    size: usize,
    tag: u64,
    pe: c_int,
    request: *mut RequestHandle,
) {
    // SAFETY: `ctx` is kept, `request` is lent, and so is `dest` until the request is finished.
    unsafe { RequestHandle::give(call, request, post(call, ctx, (dest, size, None), tag, pe)) }
}

/// # Safety
/// `ctx` is kept, and `request` is lent. So are `size` bytes at `dest`, until the request is finished.
pub unsafe fn recv_multi(
    call: Call,
    ctx: CtxHandle,
    dest: *mut c_void,
    size: usize,
    min_free: usize,
    tag: u64,
    pe: c_int,
    request: *mut RequestHandle,
) {
    // SAFETY: `ctx` is kept, `request` is lent, and so is `dest` until the request is finished.
    unsafe { RequestHandle::give(call, request, post(call, ctx, (dest, size, Some(min_free)), tag, pe)) }
}
