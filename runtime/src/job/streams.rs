//! Flushing the program's output, from a PE that may be stuck.

use std::io::Write;
use std::time::{Duration, Instant};

use oneside_process::{NoCancel, thread};

const PATIENCE: Duration = Duration::from_millis(300);

unsafe extern "C" {
    static mut stdout: *mut libc::FILE;
    static mut stderr: *mut libc::FILE;
}

/// Flushes C's streams and Rust's, or gives up: flushing every stream is stuck while a thread reads stdin.
pub fn flush() {
    within(PATIENCE, || {
        // SAFETY: the C library locks its streams, and a null one means all of them.
        unsafe {
            libc::fflush(stdout);
            libc::fflush(stderr);
            let _ = std::io::stdout().flush();
            libc::fflush(std::ptr::null_mut());
        }
    });
}

/// Writes `text` to stderr in one piece. The thread, which may hold locks, is not cancelled in that.
pub fn print_error(text: &str) {
    let _uncancelled = NoCancel::new();
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Starts `work`, and waits until it is done or `patience` is over.
pub(super) fn within(patience: Duration, work: impl FnOnce() + Send + 'static) {
    if let Ok(worker) = thread::spawn("exit", work) {
        wait_for(patience, || worker.is_finished());
    }
}

pub(super) fn wait_for(patience: Duration, done: impl Fn() -> bool) {
    let deadline = Instant::now() + patience;
    while !done() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(200));
    }
}
