//! Keeps the program's signal handlers as they were while libfabric sets itself up.
//!
//! Libraries that libfabric links, and some providers, hook fatal signals. Threads that start under a
//! [`EnvSignalGuard`] inherit a mask that leaves the program's signals to the program's threads.

use std::ffi::c_int;
use std::{mem, ptr};

use parking_lot::{Mutex, MutexGuard};

/// The signals that libinfinipath, libpsm2 and the shm provider hook.
const HOOKED: [c_int; 6] =
    [libc::SIGINT, libc::SIGILL, libc::SIGABRT, libc::SIGBUS, libc::SIGSEGV, libc::SIGTERM];
/// A fault raised while its signal is blocked would bypass the program's handler.
const FAULTS: [c_int; 4] = [libc::SIGILL, libc::SIGBUS, libc::SIGSEGV, libc::SIGFPE];

/// Two guards at once would each take the other's changes for the program's.
static RAISED: Mutex<()> = Mutex::new(());

/// Puts everything back when dropped. Guards do not nest.
pub struct EnvSignalGuard {
    handlers: [libc::sigaction; HOOKED.len()],
    mask: libc::sigset_t,
    _alone: MutexGuard<'static, ()>,
}

impl EnvSignalGuard {
    /// Blocks signals on this thread.
    pub fn raise() -> Self {
        let alone = RAISED.lock();
        // SAFETY: zero is a valid set, and both sets outlive the calls.
        let mask = unsafe {
            let (mut blocked, mut mask): (libc::sigset_t, libc::sigset_t) = mem::zeroed();
            libc::sigfillset(&mut blocked);
            for fault in FAULTS {
                libc::sigdelset(&mut blocked, fault);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut mask);
            mask
        };
        Self { handlers: HOOKED.map(handler), mask, _alone: alone }
    }
}

impl Drop for EnvSignalGuard {
    fn drop(&mut self) {
        for (signal, old) in HOOKED.into_iter().zip(&self.handlers) {
            if handler(signal).sa_sigaction != old.sa_sigaction {
                // SAFETY: `old` is the action that the program had installed.
                unsafe { libc::sigaction(signal, old, ptr::null_mut()) };
            }
        }
        // SAFETY: `raise` read the mask on this thread, which the guard cannot leave.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask, ptr::null_mut()) };
    }
}

fn handler(signal: c_int) -> libc::sigaction {
    // SAFETY: zero is a valid `sigaction`, and a null new action only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}
