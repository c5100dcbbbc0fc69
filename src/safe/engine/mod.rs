//! The runtime that the safe API runs on: this copy's own, or that of the C program around it.

pub(super) mod host;
mod perform;
pub(super) mod request;
mod stream;

use std::fmt::Display;
use std::ops::Deref;

use self::host::Entry;
use self::request::{Answer, Request, Text};
pub(super) use self::stream::Stream;
use crate::error::{Error, Result};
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
    pub unsafe fn ask(self, call: &'static str, request: &Request) -> Result<Answer> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Own(runtime) => observe::during(|| call, || perform::perform(runtime, call, request))
                    .map_err(|error: Error| survivable(call, error)),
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

    /// The runtime itself, for what has no request. That ends a hosted job.
    #[inline(always)]
    pub fn own(self) -> &'static Runtime {
        match self {
            Self::Own(runtime) => runtime,
            Self::Hosted(_) => end(
                1,
                "run",
                "a Rust library inside a C program has no counters, messages or mailboxes; use the shmemx_ calls",
            ),
        }
    }
}

impl Deref for Engine {
    type Target = Runtime;

    #[inline(always)]
    fn deref(&self) -> &Runtime {
        self.own()
    }
}

/// Ends the job, through the copy of the crate that belongs to it.
#[cold]
pub(super) fn end(status: i32, call: &str, why: impl Display) -> ! {
    if let Some(entry) = host::find() {
        let message: String = why.to_string();
        let _ = std::io::Write::flush(&mut std::io::stdout());
        // SAFETY: the message outlives the request.
        let _ = unsafe { host::ask(entry, call, &Request::Fail { status, message: Text::new(&message) }) };
    }
    exit::fail_with(status, call, why)
}
