//! Which threads of this process are the program's.
//!
//! Threads are told apart by name. One that is not known to be the library's is the program's, so a doubt
//! can hide a deadlock but never invent one.

use std::ffi::{CStr, CString};
use std::fs::{self, DirEntry};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering};

use parking_lot::Mutex;

/// Threads inherit their creator's name, so this marks those that providers and launchers' libraries start.
const INHERITED: &CStr = c"oneside-helper";
const OWN_PREFIX: &str = "oneside-";

static ROSTER: Mutex<Vec<Arc<Duty>>> = Mutex::new(Vec::new());
static FIRST_IS_HARNESS: AtomicBool = AtomicBool::new(false);

/// The calling thread runs a test. Unless it is the first thread, that one only waits for it to end.
pub fn overlook_harness() {
    FIRST_IS_HARNESS.store(rustix::thread::gettid() != rustix::process::getpid(), Ordering::Relaxed);
}

/// The chores of one of the library's threads, which counts as the program's while it has any.
#[derive(Default)]
pub struct Duty {
    thread: AtomicI32,
    chores: AtomicUsize,
}

impl Duty {
    /// For a thread that is about to start.
    pub fn new() -> Arc<Self> {
        let duty: Arc<Self> = Arc::default();
        ROSTER.lock().push(Arc::clone(&duty));
        duty
    }

    /// The calling thread is the one.
    pub fn take_up(&self) {
        self.thread.store(rustix::thread::gettid().as_raw_pid(), Ordering::Release);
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

/// While it lives, the threads that this one starts count as the library's.
pub struct OwnThreads(Option<CString>);

impl OwnThreads {
    /// It serves before the settings are read, and so asks the environment.
    pub fn mark() -> Self {
        let wanted: bool = super::is_on() || std::env::var_os("SHMEM_CHECK").is_some();
        let name: Option<CString> = wanted.then(rustix::thread::name).and_then(Result::ok);
        Self(name.filter(|_: &CString| rustix::thread::set_name(INHERITED).is_ok()))
    }
}

impl Drop for OwnThreads {
    fn drop(&mut self) {
        if let Some(name) = &self.0 {
            let _ = rustix::thread::set_name(name);
        }
    }
}

/// Whether every thread of the program is one that `is_blocked`.
pub(super) fn all_threads(is_blocked: impl Fn(i32) -> bool) -> bool {
    let cannot_act = |task: DirEntry| -> Option<bool> {
        let thread: i32 = task.file_name().to_str()?.parse().ok()?;
        let status: String = fs::read_to_string(task.path().join("stat")).ok()?;
        let (name, state): (&str, &str) = status.split_once('(')?.1.rsplit_once(") ")?;
        // The first thread has the executable's name, whatever that is, and lingers after `pthread_exit`.
        let is_own: bool = if thread as u32 == std::process::id() {
            FIRST_IS_HARNESS.load(Ordering::Relaxed)
        } else {
            name.starts_with(OWN_PREFIX)
        };
        Some(is_blocked(thread) || is_own || state.starts_with('Z'))
    };
    let is_idle = |duty: &Arc<Duty>| {
        duty.chores.load(Ordering::SeqCst) == 0 || is_blocked(duty.thread.load(Ordering::Acquire))
    };
    let workers_idle: bool = ROSTER.lock().iter().all(is_idle);
    workers_idle
        && fs::read_dir("/proc/self/task").is_ok_and(|mut tasks: fs::ReadDir| {
            tasks.all(|task: std::io::Result<DirEntry>| task.ok().and_then(cannot_act) == Some(true))
        })
}
