//! Which threads of this process are the program's.
//!
//! One that is not known to be the library's is the program's, so a doubt can hide a deadlock but never invent one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};

use oneside_process::tasks::{self, Task};
use parking_lot::Mutex;

static ROSTER: Mutex<Vec<Arc<Duty>>> = Mutex::new(Vec::new());
static FIRST_IS_HARNESS: AtomicBool = AtomicBool::new(false);

/// The calling thread runs a test. Unless it is the first thread, that one only waits for it to end.
pub fn overlook_harness() {
    FIRST_IS_HARNESS.store(!tasks::current_is_main(), Ordering::Relaxed);
}

/// The chores of one of the library's threads, which counts as the program's while it has any.
#[derive(Default)]
pub struct Duty {
    thread: AtomicU32,
    chores: AtomicUsize,
}

impl Duty {
    /// For a thread that is about to start.
    pub fn new() -> Arc<Self> {
        let duty = Arc::default();
        ROSTER.lock().push(Arc::clone(&duty));
        duty
    }

    /// The calling thread is the one.
    pub fn take_up(&self) {
        self.thread.store(tasks::current(), Ordering::Release);
    }

    /// Comes before the chore is handed over.
    pub fn assign(&self) {
        if super::is_on() {
            self.chores.fetch_add(1, Ordering::SeqCst);
            super::count_activity();
        }
    }

    pub fn finish(&self) {
        if super::is_on() {
            self.chores.fetch_sub(1, Ordering::SeqCst);
        }
    }
}

/// Whether every thread of the program is one that `is_blocked`.
pub(super) fn all_threads(is_blocked: impl Fn(u32) -> bool) -> bool {
    let cannot_act = |task: &Task| {
        is_blocked(task.id) || task.role.is_some() || task.is_main && FIRST_IS_HARNESS.load(Ordering::Relaxed)
    };
    let is_idle = |duty: &Arc<Duty>| {
        duty.chores.load(Ordering::SeqCst) == 0 || is_blocked(duty.thread.load(Ordering::Acquire))
    };
    let workers_idle = ROSTER.lock().iter().all(is_idle);
    workers_idle && tasks::list().is_some_and(|tasks| tasks.iter().all(cannot_act))
}
