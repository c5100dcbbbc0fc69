//! Which threads of this process are the program's.
//!
//! One that is not known to be the library's is the program's, so a doubt can hide a deadlock but never invent one.

use std::sync::atomic::{AtomicBool, Ordering};

use oneside_process::tasks::{self, Task};

static FIRST_IS_HARNESS: AtomicBool = AtomicBool::new(false);

/// The calling thread runs a test. Unless it is the first thread, that one only waits for it to end.
pub fn overlook_harness() {
    FIRST_IS_HARNESS.store(!tasks::current_is_main(), Ordering::Relaxed);
}

/// Whether every thread of the program is one that `is_blocked`.
pub(super) fn all_threads(is_blocked: impl Fn(u32) -> bool) -> bool {
    let cannot_act = |task: &Task| {
        is_blocked(task.id) || task.role.is_some() || task.is_main && FIRST_IS_HARNESS.load(Ordering::Relaxed)
    };
    // A worker counts as the program's while it has something to do.
    let workers_idle = oneside_runtime::job::busy_workers().into_iter().all(&is_blocked);
    workers_idle && tasks::list().is_some_and(|tasks| tasks.iter().all(cannot_act))
}
