//! Both ends of the one function through which a Rust library uses the runtime of the C program around it.
//!
//! That library has its own copy of this crate, with its own layouts, statics and allocator. So it touches
//! none of the host's state: it sends requests, and the host's code carries them out.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::perform::perform;
use super::request::{Answer, Callback, Failure, Request, Text};
use crate::error::{ErrorKind, Result};
use crate::job::exit::{self, survivable};
use crate::observe;
use crate::raw::Runtime;

/// One call through the entry point.
#[repr(C)]
pub struct HostCall {
    name: Text,
    request: Request,
    answer: Answer,
    failed: Callback<*const Failure, ()>,
}

/// The type of the entry point.
pub type Entry = unsafe extern "C" fn(*mut HostCall);

// Stable Rust has no weak references, and `dlsym` would not find a function of `libshmem.a`.
std::arch::global_asm!(
    ".ifndef oneside_host_slot_v1",
    ".pushsection .data.rel.ro.oneside_host_slot_v1, \"aw\"",
    ".weak oneside_host_slot_v1, shmemx_rust_entry_v1",
    ".hidden oneside_host_slot_v1",
    ".balign 8",
    "oneside_host_slot_v1: .8byte shmemx_rust_entry_v1",
    ".popsection",
    ".endif",
);

/// The entry point, if this process has the C library.
#[inline(never)]
pub fn find() -> Option<Entry> {
    unsafe extern "C" {
        static oneside_host_slot_v1: Option<Entry>;
    }
    // SAFETY: the linker has filled the slot with null or that function, and nothing writes it.
    unsafe { oneside_host_slot_v1 }
}

/// Has the host carry out `request`.
///
/// # Safety
/// As for [`perform`].
pub unsafe fn ask(entry: Entry, name: &str, request: &Request) -> Result<Answer> {
    let mut error: Option<ErrorKind> = None;
    let mut failed = |failure: *const Failure| {
        // SAFETY: `serve` lends a failure, and its text, for the length of this call.
        error = Some(match *unsafe { &*failure } {
            Failure::NoSuchPe { pe, size } => ErrorKind::NoSuchPe { pe, size },
            Failure::HeapFull { wanted, largest } => {
                ErrorKind::HeapFull { wanted: bytemuck::cast(wanted), largest }
            }
            Failure::Overaligned { wanted, most } => ErrorKind::Overaligned { wanted, most },
            Failure::NotSymmetric { address } => ErrorKind::NotSymmetric { address },
            Failure::Counted { failed, completed, threshold } => {
                ErrorKind::CountedFailure { failed, completed, threshold }
            }
            Failure::WrongLength { pe, len, size } => ErrorKind::WrongLength { pe, len, size },
            // SAFETY: as above.
            Failure::Other(text) => ErrorKind::Host(unsafe { text.get() }.to_owned()),
        });
    };
    let mut call = HostCall {
        name: Text::new(name),
        request: *request,
        answer: [0; 3],
        failed: Callback::new(&mut failed),
    };
    // SAFETY: the caller's promise, and what `call` borrows outlives it.
    unsafe { entry(&raw mut call) };
    error.map_or(Ok(call.answer), |kind| Err(kind.into()))
}

/// A copy of `name` that outlasts the call which lent it.
fn keep(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock();
    let kept = names.get(name).copied().unwrap_or_else(|| name.to_owned().leak());
    names.insert(kept);
    kept
}

impl HostCall {
    /// The body of the entry point.
    ///
    /// # Safety
    /// It was made by `ask`, in any copy of the crate, which is waiting for it.
    pub unsafe fn serve(&mut self) {
        // SAFETY: the caller's promise.
        let name = unsafe { self.name.get() };
        let runtime = Runtime::current().unwrap_or_else(|| exit::fail(name, ErrorKind::NotInitialised));
        // SAFETY: the promise of `ask`'s caller.
        match observe::during(|| keep(name), || unsafe { perform(runtime, name, 0, &self.request) }) {
            Ok(answer) => self.answer = answer,
            Err(error) => {
                let error = survivable(name, error);
                let text = error.to_string();
                let failure = match *error.kind() {
                    ErrorKind::NoSuchPe { pe, size } => Failure::NoSuchPe { pe, size },
                    ErrorKind::HeapFull { wanted, largest } => {
                        Failure::HeapFull { wanted: bytemuck::cast(wanted), largest }
                    }
                    ErrorKind::Overaligned { wanted, most } => Failure::Overaligned { wanted, most },
                    ErrorKind::NotSymmetric { address } => Failure::NotSymmetric { address },
                    ErrorKind::CountedFailure { failed, completed, threshold } => {
                        Failure::Counted { failed, completed, threshold }
                    }
                    ErrorKind::WrongLength { pe, len, size } => Failure::WrongLength { pe, len, size },
                    _ => Failure::Other(Text::new(&text)),
                };
                // SAFETY: the caller's promise.
                unsafe { self.failed.call(&raw const failure) };
            }
        }
    }
}
