//! Holding signals off, and telling whether one is being handled.

use std::ffi::{c_int, c_void};

/// Keeps signal handlers from running on this thread, and on threads that it starts, until dropped.
pub struct BlockedSignals(libc::sigset_t);

impl BlockedSignals {
    /// Blocks every signal that can be blocked.
    #[expect(clippy::new_without_default, reason = "it has an effect")]
    pub fn new() -> Self {
        // SAFETY: zeros are a valid set, and both sets outlive the calls.
        unsafe {
            let (mut all, mut before): (libc::sigset_t, libc::sigset_t) =
                (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            Self(before)
        }
    }

    /// Gives the calling thread the mask from before, as a drop does.
    pub fn restore(&self) {
        // SAFETY: restores the set that `new` saved.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        self.restore();
    }
}

type FrameVisitor = extern "C" fn(frame: *mut c_void, argument: *mut c_void) -> c_int;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: FrameVisitor, argument: *mut c_void) -> c_int;
    fn _Unwind_GetIPInfo(frame: *mut c_void, was_interrupted: *mut c_int) -> usize;
}

/// Whether this thread is running a signal handler. Where its stack cannot be read to the end, that is a guess.
pub fn in_signal_handler() -> bool {
    extern "C" fn visit(frame: *mut c_void, verdict: *mut c_void) -> c_int {
        let mut was_interrupted = 0;
        // SAFETY: the unwinder passes a live frame, and the verdict below.
        let (address, verdict) =
            unsafe { (_Unwind_GetIPInfo(frame, &mut was_interrupted), &mut *verdict.cast::<Option<bool>>()) };
        // The outermost frame has no return address.
        if was_interrupted != 0 || address == 0 {
            verdict.get_or_insert(was_interrupted != 0);
        }
        0
    }
    let mut verdict = None::<bool>;
    // SAFETY: it only reads the stack, and `verdict` outlives the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut verdict).cast()) };
    verdict.unwrap_or_else(blocks_a_handled_signal)
}

fn blocks_a_handled_signal() -> bool {
    // SAFETY: zeros are a valid set and action, and with no new value given, both calls only read.
    unsafe {
        let (mut blocked, mut action): (libc::sigset_t, libc::sigaction) = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
        (1..=libc::SIGRTMAX()).any(|signal| {
            libc::sigismember(&blocked, signal) == 1
                && libc::sigaction(signal, std::ptr::null(), &mut action) == 0
                && ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
        })
    }
}
