//! The threads of this PE that have been waiting in the library for a while, and what for.
//!
//! A short wait touches nothing shared. A long one stays listed, under one number, until it ends.

use std::backtrace::Backtrace;
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::line::line_in;

const LONG: Duration = Duration::from_millis(100);
/// The clock is read once in this many polls.
const STRIDE: u64 = 16;

static STUCK: Mutex<Vec<Arc<Stuck>>> = Mutex::new(Vec::new());

thread_local! {
    static ABOUT: RefCell<Option<String>> = const { RefCell::new(None) };
    /// The team on whose next collective this thread is agreeing.
    pub(super) static TEAM: Cell<Option<u64>> = const { Cell::new(None) };
    /// Whether this thread is waiting for the checker's own messages.
    pub(super) static UNWATCHED: Cell<bool> = const { Cell::new(false) };
}

/// One long wait.
pub(super) struct Stuck {
    /// No other wait of this PE has it.
    pub number: u64,
    pub thread: u32,
    pub team: Option<u64>,
    /// How often it has looked and found that it must go on waiting.
    pub polls: AtomicU64,
    call: String,
    trace: Backtrace,
}

impl Stuck {
    /// The call, its values and its place.
    pub fn describe(&self) -> String {
        let place = line_in(&self.trace).map(|line| format!(" at {line}")).unwrap_or_default();
        format!("{}{place}", self.call)
    }
}

/// The long waits, oldest first.
pub(super) fn list() -> Vec<Arc<Stuck>> {
    STUCK.lock().clone()
}

/// While it lives, reports give this thread's call the values that it was made with.
#[must_use]
pub struct About(bool);

/// Says what this thread's call is about, unless a caller has. The PEs of a collective must all say the same.
#[inline(always)]
pub fn about(values: impl FnOnce() -> String) -> About {
    #[cold]
    #[inline(never)]
    fn set(values: impl FnOnce() -> String) -> bool {
        let set = |about: &RefCell<Option<String>>| {
            about.borrow().is_none() && about.replace(Some(values())).is_none()
        };
        // Exit handlers run after the thread's own variables are gone.
        ABOUT.try_with(set).unwrap_or(false)
    }
    About(super::is_on() && set(values))
}

impl Drop for About {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        fn clear() {
            let _ = ABOUT.try_with(RefCell::take);
        }
        if self.0 {
            clear();
        }
    }
}

/// Gives `then` what this thread's call is about.
pub(super) fn with_values<R>(then: impl Fn(Option<&str>) -> R) -> R {
    let with = |about: &RefCell<Option<String>>| then(about.borrow().as_deref());
    ABOUT.try_with(with).unwrap_or_else(|_| then(None))
}

/// One wait of this thread, which nothing but another thread or PE can end.
#[derive(Default)]
pub struct Watch {
    polls: u64,
    since: Option<Instant>,
    listed: Option<Arc<Stuck>>,
}

impl Watch {
    /// The thread has looked, and must go on waiting for what `awaited` says.
    pub fn poll(&mut self, awaited: impl FnOnce() -> String) {
        self.polls += 1;
        if let Some(stuck) = &self.listed {
            stuck.polls.store(self.polls, Ordering::Release);
        } else if self.polls.is_multiple_of(STRIDE)
            && super::is_on()
            && !UNWATCHED.get()
            && self.since.get_or_insert_with(Instant::now).elapsed() >= LONG
        {
            self.list(&awaited());
        }
    }

    /// Lists the wait now.
    pub(super) fn list(&mut self, awaited: &str) -> &Stuck {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let name = crate::observe::current_call().unwrap_or("the library");
        let stuck = Arc::new(Stuck {
            number: NUMBERS.fetch_add(1, Ordering::Relaxed),
            thread: oneside_process::tasks::current(),
            team: TEAM.get(),
            polls: AtomicU64::new(self.polls),
            call: with_values(|values| match values.unwrap_or(awaited) {
                "" => name.to_owned(),
                values => format!("{name} ({values})"),
            }),
            trace: Backtrace::force_capture(),
        });
        STUCK.lock().push(Arc::clone(&stuck));
        self.listed.insert(stuck)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(own) = &self.listed {
            STUCK.lock().retain(|stuck| !Arc::ptr_eq(stuck, own));
        }
    }
}
