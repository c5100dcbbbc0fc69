//! The threads of this process, as `/proc` shows them.
//!
//! The library's are told by name. One that is not known to be the library's is the program's.

use std::fs;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::NoCancel;
use crate::descriptors::StdioReserved;
use crate::thread::PREFIX;

/// One thread.
#[derive(Clone, Debug)]
pub struct Task {
    /// Its number, as [`current`] gives it.
    pub id: u32,
    /// Whether it is the process's first thread.
    pub is_main: bool,
    /// What the library calls it, if it is the library's.
    pub role: Option<String>,
    /// Whether it is asleep until another thread, or an event, wakes it: not for a time, input or a child.
    pub is_idle: bool,
    /// The clock ticks for which it has run outside the kernel.
    pub user_ticks: u64,
}

/// The program's threads that bear the library's name for a while. Each is here before it takes that, and until it has
/// its own again.
pub(crate) fn renamed() -> MutexGuard<'static, Vec<u32>> {
    static RENAMED: Mutex<Vec<u32>> = Mutex::new(Vec::new());
    RENAMED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The number that ends the target of `link`.
fn number(link: &str) -> Option<u32> {
    fs::read_link(link).ok()?.file_name()?.to_str()?.parse().ok()
}

/// The calling thread's number in `/proc`. In a PID namespace that shares its parent's, that is not `gettid`.
pub fn current() -> u32 {
    thread_local!(static ID: u32 = number("/proc/thread-self").unwrap_or(0));
    ID.with(|&id| id)
}

/// Whether the caller is the process's first thread.
pub fn current_is_main() -> bool {
    rustix::thread::gettid() == rustix::process::getpid()
}

fn is_waiting_for_outside(folder: &Path) -> bool {
    const CALLS: [libc::c_long; 6] = [
        libc::SYS_clock_nanosleep,
        libc::SYS_nanosleep,
        libc::SYS_read,
        libc::SYS_write,
        libc::SYS_wait4,
        libc::SYS_waitid,
    ];
    let call = fs::read_to_string(folder.join("syscall")).unwrap_or_default();
    call.split(' ').next().and_then(|call| call.parse().ok()).is_some_and(|call| CALLS.contains(&call))
}

/// The threads that have not ended, or `None` if they cannot be told.
pub fn list() -> Option<Vec<Task>> {
    let _guards = (NoCancel::new(), StdioReserved::new());
    let main = number("/proc/self")?;
    let program = fs::read("/proc/self/comm").ok()?;
    let program = String::from_utf8_lossy(&program);
    let (renamed, mut tasks) = (renamed(), Vec::new());
    for entry in fs::read_dir("/proc/self/task").ok()? {
        let folder = entry.ok()?.path();
        let stat = fs::read(folder.join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (id, rest) = stat.split_once(" (")?;
        let (name, fields) = rest.rsplit_once(") ")?;
        let id = id.parse().ok()?;
        // The first thread lingers after `pthread_exit`.
        if !fields.starts_with('Z') {
            // The program's threads inherit the executable's name, whatever that is.
            let is_the_programs = name == program.trim_end() || renamed.contains(&id);
            tasks.push(Task {
                id,
                is_main: id == main,
                role: name.strip_prefix(PREFIX).filter(|_| !is_the_programs).map(str::to_owned),
                is_idle: fields.starts_with('S') && !is_waiting_for_outside(&folder),
                user_ticks: fields.split(' ').nth(11)?.parse().ok()?,
            });
        }
    }
    Some(tasks)
}
