//! Where Fortran's routines differ from C's: signed counts, error codes for the heap, locks of 32 bits, and
//! strings that are padded with blanks.

use std::ffi::{c_char, c_int, c_void};

use oneside::Error;
use oneside_runtime::{Fill, Stray};

use super::Call;
use crate::constants::SHMEM_VENDOR_STRING;

/// What the heap's routines count lengths in.
const WORD: usize = 4;

/// The standard's error codes.
const BAD_LENGTH: c_int = -1;
const NO_MEMORY: c_int = -2;
const OUTSIDE_HEAP: c_int = -3;
const ALREADY_FREE: c_int = -4;
const INSIDE_BLOCK: c_int = -5;

/// An error code, and what it stands for.
type CodedError = (c_int, Error);

/// The argument called `name`, as C would give it.
#[inline]
pub fn count(call: Call, name: &'static str, count: c_int) -> usize {
    usize::try_from(count).unwrap_or_else(|_| call.refuse(name, count, "give 0 or more"))
}

fn words(length: c_int) -> Result<usize, CodedError> {
    let words = usize::try_from(length).ok().filter(|&words| words > 0);
    words
        .ok_or_else(|| (BAD_LENGTH, Error::bad_argument("length", length, "give 1 or more words of 32 bits")))
}

fn check_block(call: Call, block: *mut u8) -> Result<(), CodedError> {
    let (code, state) = match call.runtime().find_block(block) {
        Ok(()) => return Ok(()),
        Err(Stray::Outside) => (OUTSIDE_HEAP, "outside the symmetric heap"),
        Err(Stray::Free) => (ALREADY_FREE, "already free"),
        Err(Stray::Inside) => (INSIDE_BLOCK, "not the start of its block"),
    };
    let value = format!("{block:p}, which is {state}");
    Err((code, Error::bad_argument("addr", value, "give a pointer that shpalloc has set")))
}

/// Stores the code, or ends the job for a refusal if `abort` asks for that.
///
/// # Safety
/// `code` is lent.
unsafe fn report(
    call: Call,
    code: *mut c_int,
    abort: c_int,
    attempt: impl FnOnce() -> Result<c_int, CodedError>,
) {
    call.runtime();
    let outcome = attempt().unwrap_or_else(|(code, error)| if abort == 0 { code } else { call.fail(error) });
    // SAFETY: Fortran passes the address of an integer variable.
    unsafe { call.give("errcode", code, outcome) };
}

/// # Safety
/// `pointer` and `code` are lent.
pub unsafe fn shpalloc(call: Call, pointer: *mut *mut c_void, length: c_int, code: *mut c_int, abort: c_int) {
    let allocate = || {
        let outcome = call.check(call.runtime().allocate(words(length)?, WORD, 1, Fill::Any));
        let block = outcome.map_err(|error| (NO_MEMORY, error))?;
        // SAFETY: Fortran passes the address of a Cray pointer.
        unsafe { call.give("addr", pointer, block.cast()) };
        Ok(0)
    };
    // SAFETY: Fortran passes the address of an integer variable.
    unsafe { report(call, code, abort, allocate) }
}

/// # Safety
/// `pointer` is the address of a Cray pointer, no copy of which is used after a move. `code` is lent.
pub unsafe fn shpclmove(
    call: Call,
    pointer: *mut *mut c_void,
    length: c_int,
    code: *mut c_int,
    abort: c_int,
) {
    // SAFETY: Fortran passes the address of a Cray pointer.
    let pointer = unsafe { &mut *pointer };
    let resize = || {
        let (old, len) = (pointer.cast(), words(length)? * WORD);
        check_block(call, old)?;
        // SAFETY: the program's pointer is replaced below, and the standard ends every copy of it.
        let outcome = call.check(unsafe { call.runtime().reallocate(old, len) });
        *pointer = outcome.map_err(|error| (NO_MEMORY, error))?.cast();
        Ok((pointer.cast() != old).into())
    };
    // SAFETY: Fortran passes the address of an integer variable.
    unsafe { report(call, code, abort, resize) }
}

/// # Safety
/// `pointer` is the address of a Cray pointer, whose block no PE uses afterwards. `code` is lent.
pub unsafe fn shpdeallc(call: Call, pointer: *mut *mut c_void, code: *mut c_int, abort: c_int) {
    // SAFETY: Fortran passes the address of a Cray pointer.
    let block = unsafe { pointer.read() }.cast();
    let free = || {
        check_block(call, block)?;
        // SAFETY: the standard forbids using a block after this call.
        call.check(unsafe { call.runtime().free(block) });
        Ok(0)
    };
    // SAFETY: Fortran passes the address of an integer variable.
    unsafe { report(call, code, abort, free) }
}

/// # Safety
/// `lock` started as 0 on every PE, and serves for nothing else.
pub unsafe fn set_lock(call: Call, lock: *mut c_int) {
    // SAFETY: the standard has a lock start as 0, and serve for nothing else.
    call.check(unsafe { call.runtime().set_lock(lock) });
}

/// # Safety
/// `lock` started as 0 on every PE, and serves for nothing else.
pub unsafe fn test_lock(call: Call, lock: *mut c_int) -> c_int {
    // SAFETY: the standard has a lock start as 0, and serve for nothing else.
    (!call.check(unsafe { call.runtime().try_lock(lock) })).into()
}

/// # Safety
/// `lock` started as 0 on every PE, and serves for nothing else.
pub unsafe fn clear_lock(call: Call, lock: *mut c_int) {
    // SAFETY: the standard has a lock start as 0, and serve for nothing else.
    call.check(unsafe { call.runtime().clear_lock(lock) });
}

/// # Safety
/// `length` bytes are writable at `name`.
pub unsafe fn info_get_name(name: *mut c_char, length: c_int) {
    let padded = SHMEM_VENDOR_STRING.to_bytes().iter().chain(std::iter::repeat(&b' '));
    for (index, &letter) in (0..length).zip(padded) {
        // SAFETY: the compiler passes the variable's own length.
        unsafe { name.offset(index as isize).write(letter as c_char) };
    }
}
