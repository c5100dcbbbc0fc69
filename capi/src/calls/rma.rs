//! Puts, gets, atomics, signals, and their ordering.
#![expect(clippy::too_many_arguments, reason = "as in C")]

use std::ffi::c_int;

use oneside_runtime::{AmoOp, Mode, SignalOp, Strides, Word};

use super::{Call, CtxHandle, rank};
use crate::symbols::constants::{SHMEM_SIGNAL_ADD, SHMEM_SIGNAL_SET};

#[inline(always)]
pub unsafe fn p<T: Copy>(call: Call, ctx: CtxHandle, dest: *mut T, value: T, pe: c_int) {
    // SAFETY: the caller's promise.
    call.check(unsafe { ctx.context(call).put_one(dest, value, rank(pe)) });
}

#[inline(always)]
pub unsafe fn g<T: Copy>(call: Call, ctx: CtxHandle, source: *const T, pe: c_int) -> T {
    // SAFETY: the caller's promise.
    call.check(unsafe { ctx.context(call).get_one(source, rank(pe)) })
}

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
    // SAFETY: the caller's promise.
    call.check(unsafe { ctx.context(call).put(dest, source, count, rank(pe), mode) });
}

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
    // SAFETY: the caller's promise.
    call.check(unsafe { ctx.context(call).get(dest, source, count, rank(pe), mode) });
}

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
    // SAFETY: the caller's promise.
    call.check(unsafe { ctx.context(call).put_strided(dest, source, strides, rank(pe), Mode::Blocking) });
}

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
    // SAFETY: the caller's promise.
    call.check(unsafe { ctx.context(call).get_strided(dest, source, strides, rank(pe), Mode::Blocking) });
}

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
    // SAFETY: the caller's promise.
    unsafe { ibput(call, ctx, dest, source, dst, sst, 1, count, pe) }
}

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
    // SAFETY: the caller's promise.
    unsafe { ibget(call, ctx, dest, source, dst, sst, 1, count, pe) }
}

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
    // SAFETY: the caller's promise.
    call.check(unsafe { ctx.context(call).put_signal(dest, source, count, (signal, op), rank(pe), mode) });
}

/// A put of nothing rather than an atomic: signals are always the CPU's, and atomics need not be.
#[inline(always)]
pub unsafe fn signal_update(call: Call, ctx: CtxHandle, signal: *mut u64, value: u64, op: AmoOp, pe: c_int) {
    let op = if op == AmoOp::Add { SHMEM_SIGNAL_ADD } else { SHMEM_SIGNAL_SET };
    // SAFETY: the caller's promise.
    unsafe { put_signal(call, ctx, signal, signal, 0, signal, value, op, pe, Mode::Blocking) }
}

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
    // SAFETY: the caller's promise.
    call.check(unsafe { ctx.context(call).atomic(dest, op, operand, compare, rank(pe)) })
}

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
    // SAFETY: the caller's promise.
    call.check(unsafe { ctx.context(call).atomic_nbi(fetch, dest, op, operand, compare, rank(pe)) });
}

#[inline(always)]
pub unsafe fn atomic_update<T: Word>(
    call: Call,
    ctx: CtxHandle,
    op: AmoOp,
    dest: *const T,
    operand: T,
    pe: c_int,
) {
    // SAFETY: the caller's promise.
    call.check(unsafe { ctx.context(call).atomic_update(dest, op, operand, rank(pe)) });
}

#[inline(always)]
pub unsafe fn fence(call: Call, ctx: CtxHandle) {
    // SAFETY: the caller's promise.
    if let Some(context) = unsafe { ctx.valid(call) } {
        call.check(context.fence());
    }
}

#[inline(always)]
pub unsafe fn quiet(call: Call, ctx: CtxHandle) {
    // SAFETY: the caller's promise.
    if let Some(context) = unsafe { ctx.valid(call) } {
        call.check(context.quiet());
    }
}

pub unsafe fn pe_quiet(call: Call, ctx: CtxHandle, pes: *const c_int, count: usize) {
    if pes.is_null() && count > 0 {
        call.refuse("target_pes", "NULL", "give an array, or a count of 0");
    }
    // SAFETY: the caller's promise.
    unsafe {
        let Some(context) = ctx.valid(call) else { return };
        (0..count).for_each(|index| call.check(context.quiet_pe(rank(pes.add(index).read()))));
    }
}
