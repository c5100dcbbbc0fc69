//! What happens when the process exits: a PE that has not finalized does so, after the program's last handler.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use oneside_launch::bootstrap;
use oneside_process::{NoCancel, loader, memcheck, objects, thread, tsan};

use super::Runtime;
use super::departure::Departure;
use crate::error::Result;
use crate::job::{exit, streams};

/// The libraries that a finalize uses, besides the C library.
const NEEDED: [&str; 2] = ["libfabric.so", "libpmi"];

static STATUS: AtomicI32 = AtomicI32::new(0);
static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
static IN_SIGNAL_HANDLER: AtomicBool = AtomicBool::new(false);
static FINALIZE_IS_OPTIONAL: AtomicBool = AtomicBool::new(false);

/// Runs after every exit handler, including those that the program registered before init, and after the
/// executable's own destructors. Any of them may still use the library, and finalize it.
#[used]
// SAFETY: the section holds pointers to functions of this type.
#[unsafe(link_section = ".fini_array.00000")]
static DESTRUCTOR: extern "C" fn() = destructor;

/// Comes once, at the first init.
pub(super) fn register() {
    // Naming it makes a static link take it.
    std::hint::black_box(&DESTRUCTOR);
    loader::stay_loaded();
    memcheck::remember_this_thread();
    // SAFETY: the handler lives as long as the process: the library is never unloaded.
    unsafe { exit::on_exit(handler, std::ptr::null_mut()) };
}

extern "C" fn handler(status: c_int, _: *mut c_void) {
    if begin(status & 0xff) && objects::any_precedes_us(&NEEDED) {
        let _uncancelled = NoCancel::new();
        finish();
    }
}

extern "C" fn destructor() {
    // After an init in a shared library's constructor, the handler comes later than this, and too late.
    begin(0);
    if exit::has_begun_exit() && !exit::is_forked_child() {
        let _uncancelled = NoCancel::new();
        finish();
        exit::correct_status();
        if exit::is_ending() {
            exit::stay_until_aborted();
        }
    }
}

/// The process is exiting with `status`. True if that is news, and leaves something to [`finish`].
fn begin(status: i32) -> bool {
    let Some(runtime) = Runtime::created().filter(|_| !exit::is_forked_child()) else { return false };
    if HAS_BEGUN.swap(true, Ordering::Relaxed) {
        return false;
    }
    let _uncancelled = NoCancel::new();
    STATUS.store(status, Ordering::Relaxed);
    exit::begin_exit();
    if !Runtime::is_running() && !exit::is_ending() {
        let _inside = tsan::Overlooked::begin();
        runtime.disconnect();
        return false;
    }
    // A static executable's stack cannot be read once its destructors have run.
    IN_SIGNAL_HANDLER.store(oneside_process::in_signal_handler(), Ordering::Relaxed);
    true
}

/// All that needs the network or the launcher.
fn finish() {
    let _inside = tsan::Overlooked::begin();
    finalize();
    if exit::is_ending() {
        exit::after_handlers();
    }
}

fn finalize() {
    let Some(runtime) = Runtime::created().filter(|_| Runtime::is_running() && !exit::is_ending()) else {
        return;
    };
    let status = STATUS.load(Ordering::Relaxed);
    // A handler may have interrupted the library under its locks, and PEs that wait in MPI would seem to be at work.
    if thread::is_ours() || IN_SIGNAL_HANDLER.load(Ordering::Relaxed) || bootstrap::mpi_is_running() {
        return exit::exit_without_finalize(status);
    }
    runtime.wait_and_finalize(status).unwrap_or_else(|error| exit::fail("exit", error));
}

impl Runtime {
    /// Says that the program began with `start_pes`, after which leaving is the usual way to finish.
    pub fn expect_no_finalize(&self) {
        FINALIZE_IS_OPTIONAL.store(true, Ordering::Relaxed);
    }

    fn wait_and_finalize(&self, status: i32) -> Result<()> {
        self.context().quiet()?;
        if self.job.npes > 1 {
            // The others may take long, and may crash.
            streams::flush();
            let is_customary = FINALIZE_IS_OPTIONAL.load(Ordering::Relaxed).into();
            if !self.departures.depart(Departure { status, is_customary })? {
                return Ok(());
            }
        }
        self.finalize_at_exit()
    }
}
