//! Starts a program as `posix_spawn` does, but with a step of the caller's before the `exec`.
//!
//! `Command::pre_exec` has such a step at the price of a `fork`, which copies the launcher's page tables for each PE
//! and then its pages. Here the child borrows the launcher's memory, and the calling thread stands still meanwhile.

use std::ffi::{CString, OsStr, c_char, c_int, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use oneside_process::BlockedSignals;
use rustix::process::{Pid, WaitOptions};

/// The child's stack, besides a copy of the argument pointers that `execvpe` makes for a script without `#!`.
const STACK: usize = 64 << 10;
/// Where the C library looks without a `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// What a process is to run.
pub(super) struct Program<'a> {
    /// A path, or a name to look for in the `PATH` of `variables`.
    pub(super) name: &'a OsStr,
    pub(super) args: Vec<&'a OsStr>,
    /// The whole environment, each as `name=value`.
    pub(super) variables: Vec<&'a CString>,
}

/// All that the child needs. It may not allocate: another thread may hold the allocator's lock.
struct Vforked<'a> {
    prepare: &'a dyn Fn() -> io::Result<()>,
    files: Vec<CString>,
    args: Vec<*const c_char>,
    variables: Vec<*const c_char>,
    blocked: &'a BlockedSignals,
    error: Option<io::Error>,
}

pub(super) fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}

fn pointers<'a>(strings: impl IntoIterator<Item = &'a CString>) -> Vec<*const c_char> {
    strings.into_iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}

impl Program<'_> {
    /// The files that the name may stand for, each with a slash.
    fn files(&self) -> io::Result<Vec<CString>> {
        if self.name.is_empty() || self.name.as_bytes().contains(&b'/') {
            return Ok(vec![c_string(self.name)?]);
        }
        let path = self.variables.iter().find_map(|variable| variable.as_bytes().strip_prefix(b"PATH="));
        let folders = std::env::split_paths(path.map_or(DEFAULT_PATH.as_ref(), OsStr::from_bytes));
        folders.map(|folder| c_string(Path::new(".").join(folder).join(self.name))).collect()
    }

    /// Returns once the program runs, or has failed to.
    ///
    /// # Safety
    /// `prepare` runs in the child, on the launcher's memory. It only makes system calls.
    pub(super) unsafe fn start(&self, prepare: &dyn Fn() -> io::Result<()>) -> io::Result<Pid> {
        let args = [self.name].iter().chain(&self.args).map(c_string).collect::<io::Result<Vec<_>>>()?;
        let mut stack = Vec::<u128>::with_capacity(STACK / size_of::<u128>() + args.len());
        let blocked = BlockedSignals::new();
        let mut child = Vforked {
            prepare,
            files: self.files()?,
            args: pointers(&args),
            variables: pointers(self.variables.iter().copied()),
            blocked: &blocked,
            error: None,
        };
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: the stack and `child` are the child's alone until it has left this memory, as this thread stands
        // still until then. No handler runs in it: signals stay blocked until it has none.
        let pid = unsafe { libc::clone(run, top.cast(), flags, (&raw mut child).cast()) };
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
        let Some(error) = child.error else { return Ok(pid) };
        reap(pid);
        Err(error)
    }
}

/// Waits for the end of a child, and lets its number go.
pub(super) fn reap(pid: Pid) {
    let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()));
}

extern "C" fn run(child: *mut c_void) -> c_int {
    // SAFETY: `start` passes its `Vforked`, and does not touch it meanwhile.
    let child = unsafe { &mut *child.cast::<Vforked<'_>>() };
    child.error = Some((child.prepare)().err().unwrap_or_else(|| child.exec()));
    127
}

impl Vforked<'_> {
    fn exec(&self) -> io::Error {
        forget_handlers();
        self.blocked.restore();
        let mut missed = io::Error::from_raw_os_error(libc::ENOENT);
        for file in &self.files {
            // SAFETY: all are C strings, and both lists end with a null pointer.
            unsafe { libc::execvpe(file.as_ptr(), self.args.as_ptr(), self.variables.as_ptr()) };
            let error = io::Error::last_os_error();
            match error.raw_os_error() {
                Some(libc::EACCES) => missed = error,
                Some(libc::ENOENT | libc::ENOTDIR | libc::ESTALE | libc::ENODEV | libc::ETIMEDOUT)
                    if self.files.len() > 1 => {}
                _ => return error,
            }
        }
        missed
    }
}

/// Gives each signal that is caught its default action, and SIGPIPE, which Rust programs ignore.
fn forget_handlers() {
    for signal in 1..=libc::SIGRTMAX() {
        let is_reset = match super::signals::action(signal) {
            libc::SIG_IGN => signal == libc::SIGPIPE,
            libc::SIG_DFL => matches!(signal, libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU),
            _ => true,
        };
        if is_reset {
            // Ignoring it drops one that came for the launcher's group. A child that it stopped would hold the launcher.
            for action in [libc::SIG_IGN, libc::SIG_DFL] {
                // SAFETY: neither action is a handler.
                unsafe { libc::signal(signal, action) };
            }
        }
    }
}
