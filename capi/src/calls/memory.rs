//! The symmetric heap.

use std::ffi::{c_long, c_void};
use std::ptr::null_mut;

use oneside::Error;
use oneside_runtime::Fill;

use super::Call;

/// The block, or NULL with a warning.
fn block_or_null(call: Call, outcome: oneside::Result<oneside::Result<*mut u8>>) -> *mut c_void {
    let refuse = |refusal| {
        call.runtime().warn_of_refusal(call.name(), &refusal);
        null_mut()
    };
    call.check(outcome).map_or_else(refuse, <*mut u8>::cast)
}

fn allocate(call: Call, count: usize, size: usize, align: usize, fill: Fill) -> *mut c_void {
    let runtime = call.runtime();
    if count == 0 || size == 0 {
        null_mut()
    } else {
        block_or_null(call, runtime.allocate(count, size, align, fill))
    }
}

pub fn malloc(call: Call, size: usize) -> *mut c_void {
    allocate(call, 1, size, 1, Fill::Any)
}

/// All of the heap suits atomics and signals equally.
pub fn malloc_with_hints(call: Call, size: usize, _hints: c_long) -> *mut c_void {
    allocate(call, 1, size, 1, Fill::Any)
}

pub fn calloc(call: Call, count: usize, size: usize) -> *mut c_void {
    allocate(call, count, size, 1, Fill::Zeros)
}

pub fn align(call: Call, alignment: usize, size: usize) -> *mut c_void {
    if size != 0 && !alignment.is_power_of_two() {
        return block_or_null(
            call,
            Ok(Err(Error::bad_argument("alignment", alignment, "give a power of two"))),
        );
    }
    allocate(call, 1, size, alignment, Fill::Any)
}

/// # Safety
/// No PE uses `block` afterwards, unless this fails or returns it.
pub unsafe fn realloc(call: Call, block: *mut c_void, size: usize) -> *mut c_void {
    if block.is_null() {
        malloc(call, size)
    } else if size == 0 {
        // SAFETY: no PE uses the block afterwards.
        unsafe { free(call, block) };
        null_mut()
    } else {
        // SAFETY: after success, no PE uses the old address.
        block_or_null(call, unsafe { call.runtime().reallocate(block.cast(), size) })
    }
}

/// # Safety
/// No PE uses `block` afterwards.
pub unsafe fn free(call: Call, block: *mut c_void) {
    if !block.is_null() {
        // SAFETY: no PE uses the block afterwards.
        call.check(unsafe { call.runtime().free(block.cast()) });
    }
}
