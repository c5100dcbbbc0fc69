//! The OpenSHMEM 1.6 C interface: `symbols` exports the names, and `calls` turns C's arguments into the
//! runtime's, and the runtime's errors into the end of the job.

mod calls;
mod constants;
mod symbols;

use std::ffi::{CStr, c_char, c_int};

use oneside_process::memcheck::ReachableAllocator;

#[global_allocator]
static ALLOCATOR: ReachableAllocator = ReachableAllocator;

type Strings = *const *const c_char;

/// The first constructor of whatever it is linked into. The loader runs those of `libshmem.so` before all others.
#[used]
#[unsafe(link_section = ".init_array.00000")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, Strings, Strings) = oneside_share_statics;

/// With `libshmem.a`, `shim/preinit.c` has this run before the shared libraries' constructors too.
///
/// # Safety
/// The loader calls it as a constructor, with the environment that it passes to those.
#[unsafe(no_mangle)]
unsafe extern "C" fn oneside_share_statics(_: c_int, _: Strings, environment: Strings) {
    unsafe extern "C" {
        static environ: Strings;
    }
    // SAFETY: the environment is null, or an array of C strings that ends with a null.
    let entries = (0..).map_while(|index| unsafe {
        let entry = environment.wrapping_add(index).as_ref().copied()?;
        (!entry.is_null()).then(|| CStr::from_ptr(entry).to_bytes())
    });
    // SAFETY: the C library's constructor, which comes before any other's, is what sets `environ`. `dlopen`
    // passes that on as it is.
    unsafe { oneside_runtime::share_statics(environ.is_null() && !environment.is_null(), entries) }
}

/// Through this, a Rust library in the program uses the program's runtime. It is not for C.
///
/// # Safety
/// As for `HostCall::serve`.
#[unsafe(no_mangle)]
unsafe extern "C" fn shmemx_rust_entry_v1(call: &mut oneside::HostCall) {
    // SAFETY: only the crate's own code knows the name, and it passes a call that it has just made.
    unsafe { call.serve() }
}

/// Through this, the code that `oshcc --races` links in reaches the race detector. It is not for programs.
#[unsafe(no_mangle)]
extern "C" fn shmemx_races_entry_v1() -> &'static oneside_tools::RaceInterface {
    oneside_tools::race_interface()
}
