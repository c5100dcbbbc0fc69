//! The OpenSHMEM 1.6 C interface: `symbols` exports the names, and `calls` turns C's arguments into the
//! runtime's, and the runtime's errors into the end of the job.

mod calls;
mod symbols;

/// Runs before `main`, while the process still has one thread.
#[used]
#[unsafe(link_section = ".init_array")]
static SHARE_STATICS: extern "C" fn() = {
    extern "C" fn share() {
        oneside::raw::share_statics();
    }
    share
};

/// Through this, a Rust library in the program uses the program's runtime. It is not for C.
#[unsafe(no_mangle)]
unsafe extern "C" fn shmemx_rust_entry_v1(call: &mut oneside::HostCall) {
    // SAFETY: only the crate's own code knows the name, and it passes a call that it has just made.
    unsafe { call.serve() }
}
