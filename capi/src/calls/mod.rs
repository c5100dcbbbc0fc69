//! One function for each family of C functions.
//!
//! One rule holds at the boundary: an error that the C function cannot return ends the job, with a
//! message that names that function. So does a panic, which therefore never unwinds into C.
//!
//! Symmetric addresses, counts, PE numbers and handles are checked. The Safety sections name what the standard
//! asks of a program and nothing can check, in two words:
//!
//! - A handle is *kept* if no other thread destroys it, or finalizes, during the call.
//! - Local memory is *lent* if the library may read or write it, as the call needs, until the operation is
//!   complete. A null pointer counts as lent, and is refused.
//!
//! C has no references, so none covers symmetric memory.

mod collectives;
pub mod fortran;
mod handles;
mod memory;
mod rma;
mod setup;
mod teams;
mod waits;
pub mod x;

use std::ffi::CStr;
use std::fmt::Display;
use std::sync::atomic::{AtomicPtr, Ordering};

use oneside::{Error, ErrorKind};
use oneside_runtime::job::exit;
pub use oneside_runtime::{AmoOp, Mode, Operands as Values};
use oneside_runtime::{Runtime, hooks};

pub use self::collectives::*;
pub use self::handles::{CtxHandle, TeamHandle};
pub use self::memory::*;
pub use self::rma::*;
pub use self::setup::*;
pub use self::teams::*;
pub use self::waits::*;

/// The runtime between init and the last finalize, and null otherwise.
static RUNNING: AtomicPtr<Runtime> = AtomicPtr::new(std::ptr::null_mut());

/// The C function that the program called.
#[derive(Clone, Copy)]
pub struct Call(*const std::ffi::c_char);

impl Call {
    #[inline(always)]
    pub const fn new(name: &'static CStr) -> Self {
        Self(name.as_ptr())
    }

    fn name(self) -> &'static str {
        // SAFETY: the pointer came from a static C string.
        unsafe { CStr::from_ptr(self.0) }.to_str().unwrap_or_default()
    }

    /// Runs `body`, which may wait, in sight of the checker and the profiler.
    #[inline(always)]
    pub fn observed<R>(self, body: impl FnOnce() -> R) -> R {
        hooks::during(|| self.name(), body)
    }

    #[cold]
    #[inline(never)]
    fn fail(self, error: impl Display) -> ! {
        exit::fail(self.name(), error)
    }

    #[inline(always)]
    fn check<T>(self, outcome: oneside::Result<T>) -> T {
        match outcome {
            Ok(value) => value,
            Err(error) => self.fail(error),
        }
    }

    #[cold]
    #[inline(never)]
    fn refuse(self, name: &'static str, value: impl Display, way_out: &str) -> ! {
        self.fail(Error::bad_argument(name, value, way_out))
    }

    #[inline(always)]
    fn runtime(self) -> &'static Runtime {
        #[cold]
        #[inline(never)]
        fn not_initialised(call: Call) -> ! {
            call.fail(ErrorKind::NotInitialised)
        }
        // SAFETY: it is null, or came from a static reference.
        unsafe { RUNNING.load(Ordering::Acquire).as_ref() }.unwrap_or_else(|| not_initialised(self))
    }

    /// Stores a result through the pointer called `name`.
    ///
    /// # Safety
    /// `to` is null, or aligned and writable.
    unsafe fn give<T>(self, name: &'static str, to: *mut T, value: T) {
        if to.is_null() {
            self.refuse(name, "NULL", "give the address of a variable");
        }
        // SAFETY: it is not null, and so is aligned and writable.
        unsafe { to.write(value) };
    }
}

/// For the routines whose purpose is met without them.
pub fn nothing() {}

/// A C number of a PE. A negative one becomes too large, and is shown as it was.
#[inline(always)]
fn rank(pe: std::ffi::c_int) -> usize {
    pe as isize as usize
}
