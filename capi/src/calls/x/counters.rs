//! Counters, and the puts that they trigger.

use std::ffi::{c_int, c_long, c_void};

use oneside_runtime::extensions::TriggeredPut;
use oneside_runtime::{Operation, RawCounter};

use super::{FAILED, OK, RequestHandle};
use crate::calls::{Call, CtxHandle, rank};

/// `SHMEMX_CTX_COUNTING`.
pub const CTX_COUNTING: c_long = 1 << 16;

/// # Safety
/// `ctx` is kept.
pub unsafe fn ctx_counter(call: Call, ctx: CtxHandle, operation: c_int) -> *mut RawCounter {
    let operations = [Operation::Read, Operation::Write, Operation::Send, Operation::Receive];
    let Some(&operation) = operations.get(operation as usize) else {
        call.refuse("operation", operation, "give one of the SHMEMX_COUNT_ constants")
    };
    // SAFETY: `ctx` is kept.
    let counters = unsafe { ctx.context(call) }.counters();
    let Some(counters) = counters else {
        call.refuse("the context", "not counting", "create one with SHMEMX_CTX_COUNTING")
    };
    std::ptr::from_ref(counters.of(operation)).cast_mut()
}

/// # Safety
/// The counter is lent for `'a`.
unsafe fn counter<'a>(call: Call, counter: *const RawCounter) -> &'a RawCounter {
    if counter.is_null() || !counter.is_aligned() {
        call.refuse("counter", format!("{counter:p}"), "give the address of a shmemx_counter_t");
    }
    // SAFETY: it is lent, was just found aligned and not null, and any bits are a valid counter.
    unsafe { &*counter }
}

/// The same, once it has counted the blocking calls so far.
///
/// # Safety
/// The counter is lent for `'a`.
unsafe fn caught_up<'a>(call: Call, at: *const RawCounter) -> &'a RawCounter {
    // SAFETY: the counter is lent for that long.
    let counter = unsafe { counter(call, at) };
    counter.catch_up(call.runtime().job());
    counter
}

/// # Safety
/// The counter is lent.
pub unsafe fn counter_read(call: Call, at: *const RawCounter) -> u64 {
    // SAFETY: the counter is lent for this call.
    unsafe { caught_up(call, at) }.read(call.runtime().extensions())
}

/// # Safety
/// The counter is lent.
pub unsafe fn counter_failures(call: Call, at: *const RawCounter) -> u64 {
    // SAFETY: the counter is lent for this call.
    unsafe { caught_up(call, at) }.failures()
}

/// # Safety
/// The counter is lent.
pub unsafe fn counter_reset(call: Call, at: *mut RawCounter) {
    // SAFETY: the counter is lent for this call.
    unsafe { caught_up(call, at) }.reset(call.runtime().extensions());
}

/// # Safety
/// The counter is lent.
pub unsafe fn counter_wait(call: Call, at: *const RawCounter, threshold: u64) -> c_int {
    // SAFETY: the counter is lent for this call.
    unsafe { counter(call, at) }.wait(call.runtime().extensions(), threshold).map_or(FAILED, |_| OK)
}

/// # Safety
/// `ctx` is kept, and `size` bytes are lent at `source`.
pub unsafe fn putmem_counted(
    call: Call,
    ctx: CtxHandle,
    dest: *mut c_void,
    source: *const c_void,
    size: usize,
    counter: *mut RawCounter,
    pe: c_int,
) {
    // SAFETY: `ctx` is kept, `source` is lent, and no reference covers `dest`.
    call.check(unsafe { ctx.context(call).put_counted(dest.cast(), source.cast(), size, counter, rank(pe)) });
}

/// # Safety
/// `ctx` is kept, and `size` bytes are lent at `dest`.
pub unsafe fn getmem_counted(
    call: Call,
    ctx: CtxHandle,
    dest: *mut c_void,
    source: *const c_void,
    size: usize,
    counter: *mut RawCounter,
    pe: c_int,
) {
    // SAFETY: `ctx` is kept, and `dest` is lent.
    call.check(unsafe { ctx.context(call).get_counted(dest.cast(), source.cast(), size, counter, rank(pe)) });
}

/// # Safety
/// `ctx` is kept, and `request` is lent. So are `source` and `trigger`, until the request is finished or
/// cancelled.
pub unsafe fn putmem_triggered(
    call: Call,
    ctx: CtxHandle,
    dest: *mut c_void,
    source: *const c_void,
    len: usize,
    counter: *mut RawCounter,
    pe: c_int,
    trigger: *const RawCounter,
    threshold: u64,
    request: *mut RequestHandle,
) {
    let put = TriggeredPut {
        dest: dest.cast(),
        source: source.cast(),
        len,
        pe: rank(pe),
        trigger,
        threshold,
        counter,
    };
    // SAFETY: `ctx` is kept, `request` is lent, and so are the source and the trigger until the request ends.
    unsafe { RequestHandle::give(call, request, ctx.context(call).put_triggered(put, None)) }
}
