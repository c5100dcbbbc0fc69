//! Waits, tests and locks.

use std::ffi::{c_int, c_long};

use bytemuck::Pod;
use oneside_runtime::{Cmp, Condition, Conditions};

use super::{Call, Values};
use crate::constants::{SHMEM_CMP_EQ, SHMEM_CMP_GE, SHMEM_CMP_GT, SHMEM_CMP_LE, SHMEM_CMP_LT, SHMEM_CMP_NE};

#[inline(always)]
fn comparison(call: Call, cmp: c_int) -> Cmp {
    match cmp {
        SHMEM_CMP_EQ => Cmp::Eq,
        SHMEM_CMP_NE => Cmp::Ne,
        SHMEM_CMP_GT => Cmp::Gt,
        SHMEM_CMP_GE => Cmp::Ge,
        SHMEM_CMP_LT => Cmp::Lt,
        SHMEM_CMP_LE => Cmp::Le,
        _ => call.refuse("cmp", cmp, "give one of the SHMEM_CMP_ constants"),
    }
}

/// # Safety
/// If the result is waited for, the C function is exported as one that may unwind.
#[inline(always)]
unsafe fn condition<T: Pod + Ord>(call: Call, variable: *const T, cmp: c_int, value: T) -> Condition<T> {
    // SAFETY: C has no references, and the waits are exported as functions that may unwind.
    unsafe {
        call.check(Condition::new(call.runtime().job(), variable, comparison(call, cmp), value)).cancellable()
    }
}

/// # Safety
/// The C function is exported as one that may unwind.
#[inline(always)]
pub unsafe fn wait_until<T: Pod + Ord>(call: Call, variable: *const T, cmp: c_int, value: T) {
    // SAFETY: the C function may unwind.
    unsafe { condition(call, variable, cmp, value) }.wait();
}

#[inline(always)]
pub fn test<T: Pod + Ord>(call: Call, variable: *const T, cmp: c_int, value: T) -> c_int {
    // SAFETY: a test does not wait, and so never unwinds.
    unsafe { condition(call, variable, cmp, value) }.test().is_some().into()
}

/// # Safety
/// The C function is exported as one that may unwind.
pub unsafe fn signal_wait_until(call: Call, signal: *const u64, cmp: c_int, value: u64) -> u64 {
    // SAFETY: the C function may unwind.
    unsafe { condition(call, signal, cmp, value) }.wait()
}

pub fn signal_fetch(call: Call, signal: *const u64) -> u64 {
    // SAFETY: C has no references.
    call.check(unsafe { call.runtime().job().poll_signal(signal) })
}

/// Defines a wait and its test, which ask the same of several variables.
macro_rules! wait_and_test {
    ($wait:ident, $test:ident -> $result:ty, ($($indices:ident)?), |$call:ident, $conditions:ident, $block:ident| $body:expr) => {
        wait_and_test!($wait, true, $result, ($($indices)?), $call, $conditions, $block, $body);
        wait_and_test!($test, false, $result, ($($indices)?), $call, $conditions, $block, $body);
    };
    ($name:ident, $blocks:literal, $result:ty, ($($indices:ident)?), $call:ident, $conditions:ident, $block:ident, $body:expr) => {
        /// # Safety
        /// `count` elements are lent in each array. A wait is exported as a function that may unwind.
        pub unsafe fn $name<T: Pod + Ord>(
            $call: Call,
            variables: *const T,
            count: usize,
            $($indices: *mut usize,)?
            status: *const c_int,
            cmp: c_int,
            values: Values<T>,
        ) -> $result {
            let (cmp, $block) = (comparison($call, cmp), $blocks);
            // SAFETY: the C caller gives arrays of `count`, and the waits are exported as functions that may unwind.
            let $conditions = unsafe { $call.check(Conditions::new($call.runtime().job(), variables, count, status, cmp, values)).cancellable() };
            $body
        }
    };
}

wait_and_test!(wait_until_all, test_all -> c_int, (), |call, conditions, block| conditions.all(block).into());
wait_and_test!(wait_until_any, test_any -> usize, (), |call, conditions, block| conditions.any(block).unwrap_or(usize::MAX));
wait_and_test!(wait_until_some, test_some -> usize, (indices), |call, conditions, block| {
    // SAFETY: `count` elements are lent at `indices`.
    call.check(unsafe { conditions.some(block, indices) })
});

/// # Safety
/// `lock` started as 0 on every PE, and serves for nothing else.
pub unsafe fn set_lock(call: Call, lock: *mut c_long) {
    // SAFETY: the word is only ever a lock.
    call.check(unsafe { call.runtime().set_lock(lock) });
}

/// # Safety
/// `lock` started as 0 on every PE, and serves for nothing else.
pub unsafe fn test_lock(call: Call, lock: *mut c_long) -> c_int {
    // SAFETY: the word is only ever a lock.
    (!call.check(unsafe { call.runtime().try_lock(lock) })).into()
}

/// # Safety
/// `lock` started as 0 on every PE, and serves for nothing else.
pub unsafe fn clear_lock(call: Call, lock: *mut c_long) {
    // SAFETY: the word is only ever a lock.
    call.check(unsafe { call.runtime().clear_lock(lock) });
}
