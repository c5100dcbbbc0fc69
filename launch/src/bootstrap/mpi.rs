//! An MPI library in this process, which shares the launcher with us.

use std::ffi::{CStr, c_int, c_void};

/// What the MPI function `query` says, or false if there is none.
fn ask(query: &CStr) -> bool {
    // SAFETY: the name is a C string, and RTLD_DEFAULT is always a valid handle.
    let symbol = unsafe { libc::dlsym(libc::RTLD_DEFAULT, query.as_ptr()) };
    let mut flag = 0;
    if !symbol.is_null() {
        // SAFETY: the MPI standard fixes the signature of both queries, and allows them at any time.
        unsafe {
            std::mem::transmute::<*mut c_void, unsafe extern "C" fn(*mut c_int) -> c_int>(symbol)(&mut flag)
        };
    }
    flag != 0
}

/// Whether it has greeted the launcher.
pub(super) fn is_initialized() -> bool {
    ask(c"MPI_Initialized")
}

/// Whether this process has started MPI, and not finalized it.
pub fn mpi_is_running() -> bool {
    is_initialized() && !ask(c"MPI_Finalized")
}
