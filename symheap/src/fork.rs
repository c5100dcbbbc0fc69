//! Gives a forked child its own statics, as they were at the fork.
//!
//! The parent copies them beforehand, since afterwards it runs on and changes them. The copy passes to
//! the child in a thread-local: a static could be one of those that the two still share.
//!
//! These handlers are the first to be registered. So they run nearest to the fork, when an allocator's own have
//! locked it: they must not allocate.

use std::cell::Cell;
use std::ffi::c_void;
use std::os::fd::BorrowedFd;

use rustix::fs::SeekFrom;
use rustix::io::Errno;
use rustix::mm::{MapFlags, MremapFlags, ProtFlags};

use crate::{MAX_SEGMENTS, Segment, statics};

/// Each segment, and the address of its copy, or 0 if none could be made.
type Copies = [Option<(Segment, usize)>; MAX_SEGMENTS];

thread_local! {
    static COPIES: Cell<Copies> = const { Cell::new([None; MAX_SEGMENTS]) };
}

pub(crate) fn install_handlers() {
    // SAFETY: the handlers live as long as the process: the library is never unloaded.
    unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
}

extern "C" fn prepare() {
    let layout = statics::layout().unwrap_or_default();
    COPIES.set(layout.map(|part| part.map(|(pages, offset)| (pages, copy(pages, offset).unwrap_or(0)))));
}

extern "C" fn in_parent() {
    for (pages, copy) in COPIES.take().into_iter().flatten().filter(|&(_, copy)| copy != 0) {
        // SAFETY: `prepare` mapped it, and only the child needs it.
        let _ = unsafe { rustix::mm::munmap(copy as *mut c_void, pages.len) };
    }
}

extern "C" fn in_child() {
    for (pages, copy) in COPIES.take().into_iter().flatten() {
        let (from, to) = (copy as *mut c_void, pages.base as *mut c_void);
        // SAFETY: the copy holds what the pages held, and the child has only this thread.
        let install =
            || unsafe { rustix::mm::mremap_fixed(from, pages.len, pages.len, MremapFlags::MAYMOVE, to) };
        if copy == 0 || install().is_err() {
            const WHY: &str =
                "oneside: fork: no memory for the child's copy of the statics; use posix_spawn\n";
            // SAFETY: both calls are allowed after a fork. Running on would corrupt the parent.
            unsafe {
                libc::write(2, WHY.as_ptr().cast(), WHY.len());
                libc::_exit(1);
            }
        }
    }
    statics::disown();
}

fn copy(pages: Segment, offset: usize) -> Option<usize> {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: the kernel picks addresses that nothing uses, and they stay mapped until the fork is over.
    let copy = unsafe {
        let base = rustix::mm::mmap_anonymous(std::ptr::null_mut(), pages.len, access, flags).ok()?;
        std::slice::from_raw_parts_mut(base.cast(), pages.len)
    };
    // SAFETY: the file is only read.
    if unsafe { statics::file() }.is_none_or(|file| read_sparse(file, offset, copy).is_err()) {
        // SAFETY: both are mapped for `pages.len` bytes.
        unsafe { copy.as_mut_ptr().copy_from_nonoverlapping(pages.base as *const u8, pages.len) };
    }
    Some(copy.as_ptr() as usize)
}

/// Reads all but the holes: reading a hole through the mapping would allocate it.
fn read_sparse(file: BorrowedFd<'_>, start: usize, copy: &mut [u8]) -> rustix::io::Result<()> {
    let end = start + copy.len();
    let mut at = start;
    loop {
        at = match rustix::fs::seek(file, SeekFrom::Data(at as u64)) {
            Ok(data) if (data as usize) < end => data as usize,
            Ok(_) | Err(Errno::NXIO) => return Ok(()),
            Err(error) => return Err(error),
        };
        let hole = end.min(rustix::fs::seek(file, SeekFrom::Hole(at as u64))? as usize);
        at += rustix::io::pread(file, &mut copy[at - start..hole - start], at as u64)?;
    }
}
