//! The extensions of other libraries that are more than another name for a routine of ours.

use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

use crate::calls::{self, Call};

/// Seconds on a clock that never goes back, and that the PEs of a node share.
pub fn wtime() -> f64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as f64 + now.tv_nsec as f64 * 1e-9
}

pub fn nodename() -> *mut c_char {
    static NAME: LazyLock<CString> = LazyLock::new(|| rustix::system::uname().nodename().to_owned());
    NAME.as_ptr().cast_mut()
}

/// Gives the level that is provided.
///
/// # Safety
/// The program keeps the standard's rules until it finalizes.
pub unsafe fn init_thread(call: Call, requested: c_int) -> c_int {
    let mut provided = 0;
    // SAFETY: the program keeps the standard's rules, and the pointer is to a local.
    unsafe { calls::init_thread(call, requested, &raw mut provided) };
    provided
}

/// As `shmem_ptr`, if all `size` bytes are there.
pub fn local_ptr(call: Call, dest: *const c_void, size: usize, pe: c_int) -> *mut c_void {
    if call.runtime().check_symmetric(dest as usize, size, 1).is_err() {
        return std::ptr::null_mut();
    }
    calls::ptr(call, dest, pe)
}
