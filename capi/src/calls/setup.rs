//! Init, finalize and queries.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Once;
use std::sync::atomic::Ordering;

use oneside_runtime::job::exit;
use oneside_runtime::{Runtime, Statics};

use super::handles::{CONTEXTS, TEAMS};
use super::{Call, RUNNING, TeamHandle, rank, team_ptr};
use crate::constants::{
    SHMEM_MAJOR_VERSION, SHMEM_MINOR_VERSION, SHMEM_THREAD_MULTIPLE, SHMEM_THREAD_SINGLE, SHMEM_VENDOR_STRING,
};

fn publish() {
    // SAFETY: only the C program uses it, which keeps the standard's rules.
    let runtime = unsafe { Runtime::running() };
    RUNNING.store(runtime.map_or(std::ptr::null(), std::ptr::from_ref).cast_mut(), Ordering::Release);
}

/// # Safety
/// The program keeps the standard's rules until it finalizes.
pub unsafe fn init(call: Call) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        std::panic::set_hook(Box::new(|panic| {
            exit::fail("internal error", format!("{panic}; please report this as a bug in Oneside"))
        }));
    });
    // SAFETY: only the C program uses it, which keeps the standard's rules.
    call.check(unsafe { Runtime::init(Statics::Symmetric, oneside_tools::ALL) });
    publish();
}

/// # Safety
/// The program keeps the standard's rules until it finalizes. `provided` is lent.
pub unsafe fn init_thread(call: Call, requested: c_int, provided: *mut c_int) -> c_int {
    if !(SHMEM_THREAD_SINGLE..=SHMEM_THREAD_MULTIPLE).contains(&requested) {
        call.refuse("requested", requested, "give one of the SHMEM_THREAD_ constants");
    }
    // SAFETY: the program keeps the standard's rules.
    unsafe { init(call) };
    if !provided.is_null() {
        // SAFETY: `provided` is lent.
        unsafe { query_thread(call, provided) };
    }
    0
}

/// # Safety
/// The program keeps the standard's rules until it finalizes.
pub unsafe fn start_pes(call: Call, _npes: c_int) {
    if !Runtime::is_running() {
        // SAFETY: the program keeps the standard's rules.
        unsafe { init(call) };
        call.runtime().expect_no_finalize();
    }
}

/// # Safety
/// If it is the last, no other thread is in the library, and nothing uses a block or a handle afterwards.
pub unsafe fn finalize(call: Call) {
    if Runtime::is_finalized() {
        return;
    }
    // SAFETY: only the last finalize calls this, when no other thread uses a handle.
    let destroy_all = || unsafe {
        super::x::destroy_all();
        TEAMS.remove_all().for_each(drop);
        CONTEXTS.remove_all().try_for_each(|owned| owned.context.quiet())
    };
    // SAFETY: nothing uses a block, a team or a context after the last.
    call.check(unsafe { call.runtime().finalize(destroy_all) });
    publish();
}

pub fn global_exit(_: Call, status: c_int) -> ! {
    exit::end(status, None)
}

/// # Safety
/// `initialized` is lent.
pub unsafe fn query_initialized(call: Call, initialized: *mut c_int) {
    // SAFETY: `initialized` is lent.
    unsafe { call.give("initialized", initialized, Runtime::is_running().into()) };
}

/// Thread safety costs the near path nothing, so every program gets it.
///
/// # Safety
/// `provided` is lent.
pub unsafe fn query_thread(call: Call, provided: *mut c_int) {
    // SAFETY: `provided` is lent.
    unsafe { call.give("provided", provided, SHMEM_THREAD_MULTIPLE) };
}

#[inline]
pub fn my_pe(call: Call) -> c_int {
    call.runtime().world().rank() as c_int
}

#[inline]
pub fn n_pes(call: Call) -> c_int {
    call.runtime().world().size() as c_int
}

pub fn pe_accessible(call: Call, pe: c_int) -> c_int {
    (rank(pe) < call.runtime().world().size()).into()
}

pub fn addr_accessible(call: Call, address: *const c_void, pe: c_int) -> c_int {
    c_int::from(call.runtime().is_symmetric(address as usize)) & pe_accessible(call, pe)
}

pub fn ptr(call: Call, dest: *const c_void, pe: c_int) -> *mut c_void {
    // SAFETY: the handle is predefined.
    unsafe { team_ptr(call, TeamHandle::WORLD, dest, pe) }
}

/// # Safety
/// Both variables are lent.
pub unsafe fn info_get_version(call: Call, major: *mut c_int, minor: *mut c_int) {
    // SAFETY: both variables are lent.
    unsafe {
        call.give("major", major, SHMEM_MAJOR_VERSION);
        call.give("minor", minor, SHMEM_MINOR_VERSION);
    }
}

/// # Safety
/// `SHMEM_MAX_NAME_LEN` bytes are lent at `name`.
pub unsafe fn info_get_name(call: Call, name: *mut c_char) {
    for (index, &letter) in SHMEM_VENDOR_STRING.to_bytes_with_nul().iter().enumerate() {
        // SAFETY: the caller gives room for the longest name, and a null one is refused at the first letter.
        unsafe { call.give("name", name.wrapping_add(index), letter as c_char) };
    }
}

pub fn pcontrol(_: Call, level: c_int) {
    oneside_tools::set_profiling(level != 0);
}
