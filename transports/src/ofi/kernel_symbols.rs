//! Spares libfabric a search that can find nothing of use.
//!
//! When it starts, its verbs provider reads all of the kernel's symbols, twice, to learn whether RDMA devices can
//! reach a GPU's memory. That costs each PE about a quarter of a second of CPU, whichever provider it then uses.

use std::ffi::{CStr, c_char};
use std::{fs, io};

use oneside_process::objects;

const SYMBOLS: &CStr = c"/proc/kallsyms";

/// Has libfabric take the list of symbols for missing, if this node has no RDMA device.
pub fn hide_if_useless() {
    let has_no_device = match fs::read_dir("/sys/class/infiniband") {
        Ok(mut devices) => devices.next().is_none(),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    };
    objects::for_each(|object| {
        if has_no_device && object.name().starts_with("libfabric.so") {
            for (_, slot) in object.imports().filter(|&(name, _)| name == c"fopen") {
                // SAFETY: the twin has the type of `fopen`. If the system refuses, the library is as it was.
                let _ = unsafe { object.redirect(slot, fopen as *const () as usize) };
            }
        }
    });
}

/// # Safety
/// `path` and `mode` are C strings.
unsafe extern "C" fn fopen(path: *const c_char, mode: *const c_char) -> *mut libc::FILE {
    // SAFETY: C's `fopen` takes two strings. No file has the empty name.
    unsafe { libc::fopen(if CStr::from_ptr(path) == SYMBOLS { c"".as_ptr() } else { path }, mode) }
}
