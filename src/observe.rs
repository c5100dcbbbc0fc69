//! Tells the checker and the profiler which of the program's calls a thread is in.
//!
//! Calls that can wait for another PE go through [`during`]. With both tools off, that is one load.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

static OBSERVED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static CALL: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// Has calls observed from now on.
pub fn start() {
    OBSERVED.store(true, Ordering::Relaxed);
}

/// The outermost call that this thread is in, if calls are observed.
pub fn current_call() -> Option<&'static str> {
    CALL.get()
}

/// Runs `body` as the call that `name` gives.
#[inline(always)]
pub fn during<R>(name: impl FnOnce() -> &'static str, body: impl FnOnce() -> R) -> R {
    let _call = if OBSERVED.load(Ordering::Relaxed) { Observed::enter(name()) } else { None };
    body()
}

struct Observed;

impl Observed {
    #[cold]
    fn enter(name: &'static str) -> Option<Self> {
        CALL.get().is_none().then(|| {
            CALL.set(Some(name));
            crate::profile::enter(name);
            Self
        })
    }
}

impl Drop for Observed {
    #[cold]
    fn drop(&mut self) {
        crate::profile::leave();
        CALL.set(None);
    }
}
