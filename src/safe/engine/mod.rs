//! The runtime that the safe API runs on: this copy's own, or that of the C program around it.

mod extend;
pub(super) mod extension;
pub(super) mod host;
mod perform;
pub(super) mod request;
mod stream;

use std::fmt::Display;
use std::mem::ManuallyDrop;

use self::extension::Extension;
use self::host::Entry;
use self::request::{Answer, Handle, Request, Text};
pub(super) use self::stream::Stream;
use crate::error::Result;
use crate::job::exit::{self, survivable};
use crate::observe;
use crate::raw::Runtime;

#[derive(Clone, Copy)]
pub(super) enum Engine {
    Own(&'static Runtime),
    Hosted(Entry),
}

impl Engine {
    /// Carries out `request`, as part of the program's `call`.
    ///
    /// # Safety
    /// Its handles came from this engine and are open, and its pointers are as the raw call asks.
    #[inline(never)]
    pub unsafe fn ask(self, call: &'static str, request: &Request) -> Result<Answer> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Own(runtime) => {
                    observe::during(|| call, || perform::perform(runtime, call, 0, request))
                        .map_err(|error| survivable(call, error))
                }
                Self::Hosted(entry) => host::ask(entry, call, request),
            }
        }
    }

    /// As [`Engine::ask`], but a failure ends the job.
    ///
    /// # Safety
    /// As for [`Engine::ask`].
    pub unsafe fn demand(self, call: &'static str, request: &Request) -> Answer {
        // SAFETY: the caller's promise.
        super::world::or_end(call, unsafe { self.ask(call, request) })
    }

    /// As [`Engine::demand`], for a collective on `team` that no PE passes unless all give the same `label`.
    ///
    /// # Safety
    /// As for [`Engine::ask`].
    pub unsafe fn demand_agreed(self, call: &'static str, team: Handle, label: u64, request: &Request) {
        // SAFETY: the caller has vouched for the team and the request.
        unsafe {
            match self {
                Self::Own(runtime) if runtime.job.network.is_none() => {
                    let outcome =
                        observe::during(|| call, || perform::perform(runtime, call, label, request));
                    super::world::or_end(call, outcome);
                }
                // Between nodes a broadcast or a scan does not hear from every PE, and a host takes no label.
                _ => {
                    self.demand(call, &Request::Meet { team, tag: label });
                    self.demand(call, request);
                }
            }
        }
    }

    /// As [`Engine::ask`], for the extensions.
    ///
    /// # Safety
    /// As for [`Engine::ask`]. A mailbox, outbox or reply is in no other use.
    pub unsafe fn extend(self, call: &'static str, request: Extension) -> Result<Answer> {
        let request = ManuallyDrop::new(request);
        // SAFETY: the caller's promise, and the request is not used again.
        unsafe { self.ask(call, &Request::Extension { request: &raw const *request }) }
    }

    /// As [`Engine::extend`], but a failure ends the job.
    ///
    /// # Safety
    /// As for [`Engine::extend`].
    pub unsafe fn insist(self, call: &'static str, request: Extension) -> Answer {
        // SAFETY: the caller's promise.
        super::world::or_end(call, unsafe { self.extend(call, request) })
    }
}

/// Ends the job, through the copy of the crate that belongs to it.
#[cold]
pub(super) fn end(status: i32, call: &str, why: impl Display) -> ! {
    if let Some(entry) = host::find() {
        let message = why.to_string();
        let _ = std::io::Write::flush(&mut std::io::stdout());
        // SAFETY: the message outlives the request.
        let _ = unsafe { host::ask(entry, call, &Request::Fail { status, message: Text::new(&message) }) };
    }
    exit::fail_with(status, call, why)
}
