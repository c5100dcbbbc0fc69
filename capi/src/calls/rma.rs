//! Puts, gets, atomics, signals, and their ordering.
#![expect(clippy::too_many_arguments, reason = "as in C")]

use std::ffi::c_int;

use oneside_runtime::{AmoOp, Mode, SignalOp, Strides, Word};

use super::{Call, CtxHandle, rank};
use crate::constants::{SHMEM_SIGNAL_ADD, SHMEM_SIGNAL_SET};

/// # Safety
/// `ctx` is kept.
#[inline(always)]
pub unsafe fn p<T: Copy>(call: Call, ctx: CtxHandle, dest: *mut T, value: T, pe: c_int) {
    // SAFETY: `ctx` is kept, and no reference covers `dest`.
    call.check(unsafe { ctx.context(call).put_one(dest, value, rank(pe)) });
}

/// # Safety
/// `ctx` is kept, and any bits are a valid `T`.
#[inline(always)]
pub unsafe fn g<T: Copy>(call: Call, ctx: CtxHandle, source: *const T, pe: c_int) -> T {
    // SAFETY: `ctx` is kept, and any bits are a valid `T`.
    call.check(unsafe { ctx.context(call).get_one(source, rank(pe)) })
}

/// # Safety
/// `ctx` is kept, and `count` elements are lent at `source`.
#[inline(always)]
pub unsafe fn put<T>(
    call: Call,
    ctx: CtxHandle,
    dest: *mut T,
    source: *const T,
    count: usize,
    pe: c_int,
    mode: Mode,
) {
    // SAFETY: `ctx` is kept, `source` is lent for as long as `mode` says, and no reference covers the target.
    call.check(unsafe { ctx.context(call).put(dest, source, count, rank(pe), mode) });
}

/// # Safety
/// `ctx` is kept, and `count` elements are lent at `dest`.
#[inline(always)]
pub unsafe fn get<T>(
    call: Call,
    ctx: CtxHandle,
    dest: *mut T,
    source: *const T,
    count: usize,
    pe: c_int,
    mode: Mode,
) {
    // SAFETY: `ctx` is kept, and `dest` is lent for as long as `mode` says.
    call.check(unsafe { ctx.context(call).get(dest, source, count, rank(pe), mode) });
}

/// # Safety
/// `ctx` is kept, and every block of `source` is lent.
pub unsafe fn ibput<T>(
    call: Call,
    ctx: CtxHandle,
    dest: *mut T,
    source: *const T,
    dst: isize,
    sst: isize,
    block: usize,
    count: usize,
    pe: c_int,
) {
    let strides = Strides { dest: dst, source: sst, block, count };
    // SAFETY: `ctx` is kept, every block of `source` is lent, and no reference covers `dest`.
    call.check(unsafe { ctx.context(call).put_strided(dest, source, strides, rank(pe), Mode::Blocking) });
}

/// # Safety
/// `ctx` is kept, and every block of `dest` is lent.
pub unsafe fn ibget<T>(
    call: Call,
    ctx: CtxHandle,
    dest: *mut T,
    source: *const T,
    dst: isize,
    sst: isize,
    block: usize,
    count: usize,
    pe: c_int,
) {
    let strides = Strides { dest: dst, source: sst, block, count };
    // SAFETY: `ctx` is kept, and every block of `dest` is lent.
    call.check(unsafe { ctx.context(call).get_strided(dest, source, strides, rank(pe), Mode::Blocking) });
}

/// # Safety
/// `ctx` is kept, and every strided element of `source` is lent.
pub unsafe fn iput<T>(
    call: Call,
    ctx: CtxHandle,
    dest: *mut T,
    source: *const T,
    dst: isize,
    sst: isize,
    count: usize,
    pe: c_int,
) {
    // SAFETY: `ctx` is kept, and each block is one lent element of `source`.
    unsafe { ibput(call, ctx, dest, source, dst, sst, 1, count, pe) }
}

/// # Safety
/// `ctx` is kept, and every strided element of `dest` is lent.
pub unsafe fn iget<T>(
    call: Call,
    ctx: CtxHandle,
    dest: *mut T,
    source: *const T,
    dst: isize,
    sst: isize,
    count: usize,
    pe: c_int,
) {
    // SAFETY: `ctx` is kept, and each block is one lent element of `dest`.
    unsafe { ibget(call, ctx, dest, source, dst, sst, 1, count, pe) }
}

/// # Safety
/// `ctx` is kept, and `count` elements are lent at `source`.
#[inline(always)]
pub unsafe fn put_signal<T>(
    call: Call,
    ctx: CtxHandle,
    dest: *mut T,
    source: *const T,
    count: usize,
    signal: *mut u64,
    value: u64,
    op: c_int,
    pe: c_int,
    mode: Mode,
) {
    let op = match op {
        SHMEM_SIGNAL_SET => SignalOp::Set(value),
        SHMEM_SIGNAL_ADD => SignalOp::Add(value),
        _ => call.refuse("sig_op", op, "give SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD"),
    };
    // SAFETY: `ctx` is kept, `source` is lent for as long as `mode` says, and no reference covers the target.
    call.check(unsafe { ctx.context(call).put_signal(dest, source, count, (signal, op), rank(pe), mode) });
}

/// A put of nothing rather than an atomic: signals may be the CPU's where atomics are the provider's.
///
/// # Safety
/// `ctx` is kept.
#[inline(always)]
pub unsafe fn signal_update(call: Call, ctx: CtxHandle, signal: *mut u64, value: u64, op: AmoOp, pe: c_int) {
    let op = if op == AmoOp::Add { SHMEM_SIGNAL_ADD } else { SHMEM_SIGNAL_SET };
    // SAFETY: `ctx` is kept, and no element is read.
    unsafe { put_signal(call, ctx, signal, signal, 0, signal, value, op, pe, Mode::Blocking) }
}

/// # Safety
/// `ctx` is kept.
#[inline(always)]
pub unsafe fn atomic<T: Word>(
    call: Call,
    ctx: CtxHandle,
    op: AmoOp,
    dest: *const T,
    operand: T,
    compare: T,
    pe: c_int,
) -> T {
    // SAFETY: `ctx` is kept, and no reference covers `dest`.
    call.check(unsafe { ctx.context(call).atomic(dest, op, operand, compare, rank(pe)) })
}

/// # Safety
/// `ctx` is kept, and `fetch` is lent.
#[inline(always)]
pub unsafe fn atomic_nbi<T: Word>(
    call: Call,
    ctx: CtxHandle,
    op: AmoOp,
    fetch: *mut T,
    dest: *const T,
    operand: T,
    compare: T,
    pe: c_int,
) {
    // SAFETY: `ctx` is kept, `fetch` is lent until the next quiet, and no reference covers `dest`.
    call.check(unsafe { ctx.context(call).atomic_nbi(fetch, dest, op, operand, compare, rank(pe)) });
}

/// # Safety
/// `ctx` is kept.
#[inline(always)]
pub unsafe fn atomic_update<T: Word>(
    call: Call,
    ctx: CtxHandle,
    op: AmoOp,
    dest: *const T,
    operand: T,
    pe: c_int,
) {
    // SAFETY: `ctx` is kept, and no reference covers `dest`.
    call.check(unsafe { ctx.context(call).atomic_update(dest, op, operand, rank(pe)) });
}

/// # Safety
/// `ctx` is kept.
#[inline(always)]
pub unsafe fn fence(call: Call, ctx: CtxHandle) {
    // SAFETY: `ctx` is kept.
    if let Some(context) = unsafe { ctx.valid(call) } {
        call.check(context.fence());
    }
}

/// # Safety
/// `ctx` is kept.
#[inline(always)]
pub unsafe fn quiet(call: Call, ctx: CtxHandle) {
    // SAFETY: `ctx` is kept.
    if let Some(context) = unsafe { ctx.valid(call) } {
        call.check(context.quiet());
    }
}

/// # Safety
/// `ctx` is kept, and `count` numbers are lent at `pes`.
pub unsafe fn pe_quiet(call: Call, ctx: CtxHandle, pes: *const c_int, count: usize) {
    if pes.is_null() && count > 0 {
        call.refuse("target_pes", "NULL", "give an array, or a count of 0");
    }
    // SAFETY: `ctx` is kept.
    let Some(context) = (unsafe { ctx.valid(call) }) else { return };
    for index in 0..count {
        // SAFETY: the array is not null, and has `count` numbers.
        let pe = unsafe { pes.add(index).read() };
        call.check(context.quiet_pe(rank(pe)));
    }
}
