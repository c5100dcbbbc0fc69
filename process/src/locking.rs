//! Keeps the program's `mlockall` from allocating the library's sparse mappings, which are every heap of the node.
//!
//! Its calls come here. Those mappings are locked as their pages are touched, and all others at once, as asked.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use crate::descriptors::StdioReserved;
use crate::{NoCancel, objects};

static SPARSE: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

/// Spares these addresses when an object that is loaded by the first call locks all memory.
pub fn keep_sparse(addresses: Range<usize>) {
    let mut sparse = SPARSE.lock().unwrap_or_else(PoisonError::into_inner);
    sparse.push(addresses);
    let is_first = sparse.len() == 1;
    drop(sparse);
    if is_first && is_the_c_librarys() {
        objects::for_each(|object| {
            for (_, slot) in object.imports().filter(|&(name, _)| name == c"mlockall") {
                // SAFETY: the twin has the type and the meaning of `mlockall`. If the system refuses, the object is
                // as it was.
                let _ = unsafe { object.redirect(slot, mlockall as *const () as usize) };
            }
        });
    }
}

/// A sanitizer has an `mlockall` that does nothing, for the sake of its own sparse mappings.
fn is_the_c_librarys() -> bool {
    // SAFETY: the name is a C string, and the result is only compared.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"mlockall".as_ptr()) } as usize;
    let mut found = false;
    objects::for_each(|object| found |= object.name().starts_with("libc.so") && object.holds(address));
    found
}

extern "C" fn mlockall(flags: c_int) -> c_int {
    // SAFETY: it changes no memory, and sets `errno` as the C library's function does.
    let lock_all = |flags: c_int| unsafe { libc::syscall(libc::SYS_mlockall, flags) } as c_int;
    if flags & (libc::MCL_CURRENT | libc::MCL_ONFAULT) != libc::MCL_CURRENT {
        return lock_all(flags);
    }
    let Some(dense) = dense_mappings() else { return lock_all(flags) };
    if lock_all(flags | libc::MCL_ONFAULT) != 0 {
        return -1;
    }
    for mapping in dense {
        // SAFETY: it changes no memory. `mlockall` too passes over what cannot be made resident.
        let _ = unsafe { rustix::mm::mlock(mapping.start as *mut c_void, mapping.len()) };
    }
    if flags & libc::MCL_FUTURE != 0 { lock_all(libc::MCL_FUTURE) } else { 0 }
}

fn dense_mappings() -> Option<Vec<Range<usize>>> {
    let _guards = (NoCancel::new(), StdioReserved::new());
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let sparse = SPARSE.lock().unwrap_or_else(PoisonError::into_inner);
    let addresses = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    let is_dense = |mapping: &Range<usize>| !sparse.iter().any(|range| range.contains(&mapping.start));
    Some(String::from_utf8_lossy(&maps).lines().filter_map(addresses).filter(is_dense).collect())
}
