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

    pub(super) unsafe fn give(call: Call, to: *mut Self, started: oneside::Result<RawRequest>) {
        // SAFETY: the caller's promise.
        unsafe { call.give("request", to, Self(REQUESTS.insert(call.check(started)))) }
    }

    /// The request, unless it is `SHMEMX_REQUEST_NULL`.
    unsafe fn request(self, call: Call) -> Option<&'static RawRequest> {
        call.runtime();
        let stale =
            || call.refuse("the request", "finished, or was never made", "use no copy of a finished one");
        // SAFETY: one thread at a time uses a request.
        (self != Self::NULL).then(|| unsafe { REQUESTS.get(self.0) }.unwrap_or_else(stale))
    }
}

/// The code for an outcome, whose details go to `status` unless that is null.
unsafe fn report(outcome: Option<oneside::Result<extensions::Status>>, status: *mut CStatus) -> c_int {
    let Some(outcome) = outcome else { return EMPTY };
    let Ok(extensions::Status { pe, tag, offset, len, lost }) = outcome else { return FAILED };
    if !status.is_null() {
        // SAFETY: the caller's promise.
        unsafe { status.write(CStatus { tag, offset, size: len, lost, pe: pe as c_int }) };
    }
    if lost == 0 { OK } else { TRUNCATED }
}

unsafe fn take_outcome(call: Call, handle: *mut RequestHandle, status: *mut CStatus, waits: bool) -> c_int {
    if handle.is_null() {
        call.refuse("request", "NULL", "give the address of a variable");
    }
    // SAFETY: the caller's promise; one thread at a time uses a request.
    unsafe {
        let Some(request) = handle.read().request(call) else { return EMPTY };
        if !waits && !request.is_ready() {
            return PENDING;
        }
        let code = report(request.wait(), status);
        if request.is_spent() {
            REQUESTS.remove(handle.replace(RequestHandle::NULL).0);
        }
        code
    }
}

pub unsafe fn request_wait(call: Call, request: *mut RequestHandle, status: *mut CStatus) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { take_outcome(call, request, status, true) }
}

pub unsafe fn request_test(call: Call, request: *mut RequestHandle, status: *mut CStatus) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { take_outcome(call, request, status, false) }
}

pub unsafe fn request_cancel(call: Call, request: RequestHandle) {
    // SAFETY: the caller's promise.
    unsafe { request.request(call) }.map(RawRequest::cancel);
}

unsafe fn message<'a>(call: Call, source: *const c_void, size: usize, tag: u64) -> &'a [u8] {
    if tag == ANY_TAG {
        call.refuse("tag", "SHMEMX_ANY_TAG", "only a receive may give that");
    }
    // SAFETY: the caller's promise.
    unsafe { bytes(call, "source", source, size) }
}

pub unsafe fn send(
    call: Call,
    ctx: CtxHandle,
    source: *const c_void,
    size: usize,
    tag: u64,
    pe: c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    match unsafe { ctx.context(call).send(rank(pe), tag, message(call, source, size, tag)) } {
        Ok(()) => OK,
        Err(error) if matches!(error.kind(), oneside::ErrorKind::Transport(_)) => FAILED,
        Err(error) => call.fail(error),
    }
}

pub unsafe fn send_nbi(
    call: Call,
    ctx: CtxHandle,
    source: *const c_void,
    size: usize,
    tag: u64,
    pe: c_int,
    request: *mut RequestHandle,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let message = message(call, source, size, tag);
        RequestHandle::give(call, request, ctx.context(call).send_nbi(rank(pe), tag, message, None));
    }
}

unsafe fn post(
    call: Call,
    ctx: CtxHandle,
    (dest, len, min_free): (*mut c_void, usize, Option<usize>),
    tag: u64,
    pe: c_int,
) -> oneside::Result<RawRequest> {
    let filter = Filter { pe: (pe != ANY_PE).then(|| rank(pe)), tag: (tag != ANY_TAG).then_some(tag) };
    // SAFETY: the caller's promise.
    unsafe {
        ctx.context(call).receive(filter, ReceiveBuffer { start: dest.cast(), len, unit: 1, min_free }, None)
    }
}

pub unsafe fn recv(
    call: Call,
    ctx: CtxHandle,
    dest: *mut c_void,
    size: usize,
    tag: u64,
    pe: c_int,
    status: *mut CStatus,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { report(call.check(post(call, ctx, (dest, size, None), tag, pe)).wait(), status) }
}

pub unsafe fn recv_nbi(
    call: Call,
    ctx: CtxHandle,
    dest: *mut c_void,
    size: usize,
    tag: u64,
    pe: c_int,
    request: *mut RequestHandle,
) {
    // SAFETY: the caller's promise.
    unsafe { RequestHandle::give(call, request, post(call, ctx, (dest, size, None), tag, pe)) }
}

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
    // SAFETY: the caller's promise.
    unsafe { RequestHandle::give(call, request, post(call, ctx, (dest, size, Some(min_free)), tag, pe)) }
}
