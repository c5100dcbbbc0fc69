//! The threads of this PE that have been waiting in the library for a while, and what for.
//!
//! A short wait touches nothing shared. A long one stays listed, under one number, until it ends.

use std::backtrace::Backtrace;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use oneside_runtime::hooks::{self, WaitObserver};
use parking_lot::Mutex;

use super::line::line_in;

const LONG: Duration = Duration::from_millis(100);
/// The clock is read once in this many polls.
const STRIDE: u64 = 16;

static STUCK: Mutex<Vec<Arc<LongWait>>> = Mutex::new(Vec::new());

thread_local! {

    /// The team on whose next collective this thread is agreeing.
    pub(super) static TEAM: Cell<Option<u64>> = const { Cell::new(None) };
    /// Whether this thread is waiting for the checker's own messages.
    pub(super) static UNWATCHED: Cell<bool> = const { Cell::new(false) };
}

/// One long wait.
pub(super) struct LongWait {
    /// No other wait of this PE has it.
    pub number: u64,
    pub thread: u32,
    pub team: Option<u64>,
    /// How often it has looked and found that it must go on waiting.
    pub polls: AtomicU64,
    call: String,
    trace: Backtrace,
}

impl LongWait {
    /// The call, its values and its place.
    pub fn describe(&self) -> String {
        let place = line_in(&self.trace).map(|line| format!(" at {line}")).unwrap_or_default();
        format!("{}{place}", self.call)
    }
}

/// The long waits, oldest first.
pub(super) fn list() -> Vec<Arc<LongWait>> {
    STUCK.lock().clone()
}

/// One wait of this thread, which nothing but another thread or PE can end.
#[derive(Default)]
pub struct WaitWatch {
    polls: u64,
    since: Option<Instant>,
    listed: Option<Arc<LongWait>>,
}

impl WaitObserver for WaitWatch {
    fn look(&mut self, awaited: &dyn Fn() -> String) {
        self.polls += 1;
        if let Some(long_wait) = &self.listed {
            long_wait.polls.store(self.polls, Ordering::Release);
        } else if self.polls.is_multiple_of(STRIDE)
            && self.since.get_or_insert_with(Instant::now).elapsed() >= LONG
        {
            self.list(&awaited());
        }
    }
}

impl WaitWatch {
    /// Lists the wait now.
    pub(super) fn list(&mut self, awaited: &str) -> &LongWait {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let name = hooks::current_call().unwrap_or("the library");
        let long_wait = Arc::new(LongWait {
            number: NUMBERS.fetch_add(1, Ordering::Relaxed),
            thread: oneside_process::tasks::current(),
            team: TEAM.get(),
            polls: AtomicU64::new(self.polls),
            call: hooks::with_values(|values| match values.unwrap_or(awaited) {
                "" => name.to_owned(),
                values => format!("{name} ({values})"),
            }),
            trace: Backtrace::force_capture(),
        });
        STUCK.lock().push(Arc::clone(&long_wait));
        self.listed.insert(long_wait)
    }
}

impl Drop for WaitWatch {
    fn drop(&mut self) {
        if let Some(own) = &self.listed {
            STUCK.lock().retain(|long_wait| !Arc::ptr_eq(long_wait, own));
        }
    }
}
