//! The library's descriptors: never 0 to 2, where the program's output would reach them, and enough of them.

use std::ffi::{CStr, c_int};
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit};
use rustix::stdio::{stderr, stdin, stdout};

use crate::objects;

/// The number of guards, and what occupies each standard descriptor that the program has closed.
static PLACEHOLDERS: Mutex<(usize, [Option<OwnedFd>; 3])> = Mutex::new((0, [None, None, None]));

/// While it lives, no new descriptor is 0, 1 or 2. Those that were closed still refuse reads and writes, and are
/// closed again afterwards.
pub struct StdioReserved(());

impl StdioReserved {
    /// Allocates nothing, so it serves before the C library has started.
    #[expect(clippy::new_without_default, reason = "it has an effect")]
    pub fn new() -> Self {
        let (guards, placeholders) = &mut *PLACEHOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
        *guards += 1;
        while [stdin(), stdout(), stderr()].iter().any(|stream| rustix::io::fcntl_getfd(stream).is_err())
            && let Ok(file) = rustix::fs::open(c"/dev/null", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            && let Some(slot) = placeholders.get_mut(file.as_raw_fd() as usize)
        {
            // If there is an earlier one, the program has closed it, and the number is now this one's.
            slot.replace(file).map(IntoRawFd::into_raw_fd);
        }
        Self(())
    }
}

impl Drop for StdioReserved {
    fn drop(&mut self) {
        let (guards, placeholders) = &mut *PLACEHOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
        *guards -= 1;
        for file in placeholders.iter_mut().filter(|_| *guards == 0).filter_map(Option::take) {
            // Another thread may have put a file of the program's in its place.
            if !rustix::fs::fcntl_getfl(&file).is_ok_and(|flags| flags.contains(OFlags::PATH)) {
                let _ = file.into_raw_fd();
            }
        }
    }
}

static REFUSALS: AtomicU32 = AtomicU32::new(0);

/// How often a [guarded](guard_libraries) library has found no descriptor left. It may keep that to itself.
#[inline]
pub fn refusals() -> u32 {
    REFUSALS.load(Ordering::Relaxed)
}

/// Defines `guarded`, which gives a twin of each of these functions that keeps off the standard descriptors.
macro_rules! guarded {
    ($($name:ident($($argument:ident),*);)*) => {
        fn guarded(name: &CStr) -> Option<usize> {
            $(
                /// # Safety
                /// The arguments are those of the C function of this name.
                unsafe extern "C" fn $name($($argument: Register),*) -> c_int {
                    unsafe extern "C" {
                        fn $name($($argument: Register),*) -> c_int;
                    }
                    let reserved = StdioReserved::new();
                    // SAFETY: these are the registers in which the caller passed this function's arguments, and
                    // `errno` is this thread's own.
                    unsafe {
                        let (result, errno) = ($name($($argument),*), *libc::__errno_location());
                        drop(reserved);
                        if result < 0 && matches!(errno, libc::EMFILE | libc::ENFILE) {
                            REFUSALS.fetch_add(1, Ordering::Relaxed);
                        }
                        *libc::__errno_location() = errno;
                        result
                    }
                }
                if name.to_bytes() == stringify!($name).as_bytes() {
                    return Some($name as *const () as usize);
                }
            )*
            None
        }
    };
}

/// An integer or a pointer, passed on as it came.
type Register = usize;

guarded! {
    accept(socket, address, len);
    accept4(socket, address, len, flags);
    epoll_create(size);
    epoll_create1(flags);
    eventfd(count, flags);
    shm_open(name, flags, mode);
    socket(domain, kind, protocol);
    socketpair(domain, kind, protocol, pair);
}

/// Keeps the loaded libraries whose names are `chosen` off the standard descriptors from now on. It is for
/// those that open descriptors at any time, as on a peer's first message, where no guard could be around them.
pub fn guard_libraries(chosen: impl Fn(&str) -> bool) {
    objects::for_each(|object| {
        for (name, slot) in object.imports().take_while(|_| chosen(object.name()) && !object.is_ours()) {
            if let Some(twin) = guarded(name) {
                // SAFETY: the twin passes its arguments on to the function of this name. If the system refuses,
                // the library is as it was.
                let _ = unsafe { object.redirect(slot, twin) };
            }
        }
    });
}

/// Raises the soft limit on open files by `count`, as far as the hard one allows, unless that many more leave
/// the program most of its own.
pub fn make_room(count: usize) {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let (soft, hard) = (limit.current.unwrap_or(u64::MAX), limit.maximum.unwrap_or(u64::MAX));
    let lowest_free = rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .map_or(soft, |file| file.as_raw_fd() as u64);
    if 4 * count as u64 > soft.saturating_sub(lowest_free) {
        let current = Some(soft.saturating_add(count as u64).min(hard));
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
}
