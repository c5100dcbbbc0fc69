//! The `shmemx_` functions. Their constants are those of `include/shmemx.h.in`.
#![expect(clippy::too_many_arguments, reason = "as in C")]

mod counters;
mod handlers;
mod messages;
mod vendors;

use std::ffi::{c_int, c_void};

pub use self::counters::*;
pub use self::handlers::*;
pub use self::messages::*;
pub use self::vendors::*;
use super::Call;

const OK: c_int = 0;
const PENDING: c_int = 1;
const EMPTY: c_int = 2;
const FAILED: c_int = -1;
const TRUNCATED: c_int = -2;

/// Frees what the program has left.
///
/// # Safety
/// This is the last finalize.
pub(super) unsafe fn destroy_all() {
    // SAFETY: no other thread uses a request or a mailbox during the last finalize.
    unsafe {
        REQUESTS.remove_all().for_each(drop);
        MAILBOXES.remove_all().for_each(drop);
    }
}

/// The `size` bytes at the pointer called `name`.
///
/// # Safety
/// They are lent, and nothing writes them, for `'a`.
#[inline(always)]
unsafe fn bytes<'a>(call: Call, name: &'static str, start: *const c_void, size: usize) -> &'a [u8] {
    match size {
        0 => &[],
        _ if start.is_null() => call.refuse(name, "NULL", "give a buffer, or a size of 0"),
        _ if size > isize::MAX as usize => {
            call.refuse("size", size, "check it for a negative or unset value")
        }
        // SAFETY: the pointer is not null, the size fits, and the bytes are lent.
        _ => unsafe { std::slice::from_raw_parts(start.cast(), size) },
    }
}
