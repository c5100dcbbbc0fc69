//! The C boundary: both ends of the one function through which a Rust library uses the runtime of the C program
//! around it.
//!
//! That library has its own copy of this crate, with its own layouts, statics and allocator. So it touches
//! none of the host's state: [`client`] sends requests, and the host's [`serve`] carries them out. Either may be
//! of an earlier release, so the layouts are frozen, and `frozen` holds them to that.

mod client;
mod client_extension;
mod extension;
#[cfg(test)]
mod frozen;
mod request;
mod serve;
mod serve_extension;

use std::collections::BTreeSet;
use std::sync::OnceLock;

use oneside_runtime::job::exit::{self, survivable};
use oneside_runtime::{ErrorKind, Result, Runtime, hooks};
use parking_lot::Mutex;

pub use self::client::HostedContext;
use self::request::{Answer, Callback, Failure, Request, Text};

/// One call through the entry point.
#[repr(C)]
pub struct HostCall {
    name: Text,
    request: Request,
    answer: Answer,
    failed: Callback<*const Failure, ()>,
}

/// The type of the entry point.
type EntryPoint = unsafe extern "C" fn(*mut HostCall);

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

/// The C program's runtime.
pub struct Host {
    entry: EntryPoint,
    default_context: OnceLock<HostedContext>,
}

impl Host {
    /// The host, if this process has the C library.
    #[inline(never)]
    pub fn find() -> Option<&'static Self> {
        unsafe extern "C" {
            static oneside_host_slot_v1: Option<EntryPoint>;
        }
        static HOST: OnceLock<Host> = OnceLock::new();
        // SAFETY: the linker has filled the slot with null or that function, and nothing writes it.
        let entry = unsafe { oneside_host_slot_v1 }?;
        Some(HOST.get_or_init(|| Self { entry, default_context: OnceLock::new() }))
    }

    /// Has the host carry out `request`, as part of the program's call of this `name`.
    ///
    /// # Safety
    /// Its handles came from the host and are open, and its pointers are as the runtime's call of that kind asks.
    unsafe fn ask(&self, name: &str, request: Request) -> Result<Answer> {
        let mut error = None;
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
                // SAFETY: `serve` lends the failure's text for the length of this call.
                Failure::Other { text } => ErrorKind::Host(unsafe { text.get() }.to_owned()),
            });
        };
        let mut call =
            HostCall { name: Text::new(name), request, answer: [0; 3], failed: Callback::new(&mut failed) };
        // SAFETY: the request is valid, and what `call` borrows outlives it.
        unsafe { (self.entry)(&raw mut call) };
        error.map_or(Ok(call.answer), |kind| Err(kind.into()))
    }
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
        // SAFETY: `ask` lends the name until this returns.
        let name = unsafe { self.name.get() };
        // SAFETY: the safe API keeps the rules, and the C program makes no collective call under its `World`.
        let runtime =
            unsafe { Runtime::running() }.unwrap_or_else(|| exit::fail(name, ErrorKind::NotInitialised));
        // SAFETY: `ask` takes only a request whose handles are open and whose pointers are lent, and it is
        // still waiting.
        match hooks::during(|| keep(name), || unsafe { serve::serve(runtime, name, &self.request) }) {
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
                    _ => Failure::Other { text: Text::new(&text) },
                };
                // SAFETY: `ask` lends the closure until this returns.
                unsafe { self.failed.call(&raw const failure) };
            }
        }
    }
}
