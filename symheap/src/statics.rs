//! Moves the executable's statics into a memory file, at their old addresses, so that other processes
//! can map them.
//!
//! A store between the copy and the switch would be lost. So this happens only while the process has
//! one thread, and stores to no static in between: with `libshmem.a`, ours are among them. A forked child's
//! handlers must find their own statics, so ours has to be the first that is registered.
//!
//! Both hold before any constructor has run. Nothing that runs then may allocate, or call what a sanitizer
//! intercepts: neither has started.

use std::ffi::c_void;
use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};
use std::{fmt, io};

use oneside_process::descriptors::StdioReserved;
use oneside_process::{BlockedSignals, loader, objects};
use rustix::fs::{Mode, OFlags};
use rustix::mm::{MapFlags, ProtFlags};

use crate::image::{Headers, in_file};
use crate::{MAX_SEGMENTS, Segment, fork, page_size, sparse_file};

/// The pages of each writable segment, and their offset in the file.
pub(crate) type FileLayout = [Option<(Segment, usize)>; MAX_SEGMENTS];

static LAYOUT: OnceLock<FileLayout> = OnceLock::new();
static FILE: AtomicI32 = AtomicI32::new(-1);
/// Tells the file from another that got its number after the program closed every descriptor.
static INODE: AtomicU64 = AtomicU64::new(0);

/// Why the statics are not shared.
#[derive(Debug)]
pub enum Unshared {
    /// `fork` writes the C library's state before any handler could unshare it.
    FullyStatic,
    /// Another thread could store to them meanwhile.
    Threads,
    /// The object of this name may have registered a handler for `fork` before ours.
    ForkHandlers(String),
    /// The system refused.
    System(io::Error),
}

impl fmt::Display for Unshared {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const WAY_OUT: &str = "link the executable itself with oshcc, or preload libshmem.so";
        match self {
            Self::FullyStatic => write!(out, "the executable is fully static; link it with --static-shmem"),
            Self::Threads => write!(out, "the library was loaded after threads had started; {WAY_OUT}"),
            Self::ForkHandlers(name) => {
                write!(
                    out,
                    "the library was loaded after {name}, which may have called pthread_atfork; {WAY_OUT}"
                )
            }
            Self::System(cause) => cause.fmt(out),
        }
    }
}

impl<E: Into<io::Error>> From<E> for Unshared {
    fn from(cause: E) -> Self {
        Self::System(cause.into())
    }
}

/// The file that holds the statics, laid out as [`Image::file_layout`](crate::Image::file_layout) says, if they
/// are shared.
///
/// # Safety
/// Whatever is written to the file is written to the statics, and must keep their rules.
pub unsafe fn file() -> Option<BorrowedFd<'static>> {
    let number = FILE.load(Ordering::Acquire);
    // SAFETY: `share` opened it for good. Should the program have closed it, the check below fails.
    let file = (number >= 0).then(|| unsafe { BorrowedFd::borrow_raw(number) })?;
    (rustix::fs::fstat(file).ok()?.st_ino == INODE.load(Ordering::Relaxed)).then_some(file)
}

/// Whether other processes can be given the statics.
pub fn have_file() -> bool {
    // SAFETY: the file is not used.
    unsafe { file() }.is_some()
}

/// Where the statics are, if they are mapped from a file that a forked child would share.
pub(crate) fn layout() -> Option<FileLayout> {
    LAYOUT.get().copied().filter(|_| FILE.load(Ordering::Acquire) >= 0)
}

/// A forked child has its own copy now.
pub(crate) fn disown() {
    if have_file() {
        // SAFETY: the child inherited the descriptor, and nothing in it uses that.
        unsafe { rustix::io::close(FILE.load(Ordering::Relaxed)) };
    }
    FILE.store(-1, Ordering::Release);
}

/// The executable's headers, as the kernel gave them, unless it is fully static.
fn headers() -> Option<Headers<'static>> {
    // SAFETY: these two entries are the address and the number of the headers, which stay mapped.
    let all = unsafe {
        std::slice::from_raw_parts(
            libc::getauxval(libc::AT_PHDR) as *const _,
            libc::getauxval(libc::AT_PHNUM) as usize,
        )
    };
    let unplaced = Headers { bias: 0, all };
    unplaced.of_type(libc::PT_INTERP).next()?;
    let own = unplaced.of_type(libc::PT_PHDR).next()?;
    Some(Headers { bias: all.as_ptr() as usize - own.p_vaddr as usize, all })
}

/// Shares the statics, unless they are shared already. On failure they work as before.
pub fn share() -> Result<(), Unshared> {
    if layout().is_some() {
        return Ok(());
    }
    headers().ok_or(Unshared::FullyStatic)?;
    // The folder has an entry for each thread, and so a link from each, besides its own two.
    if rustix::fs::stat("/proc/self/task")?.st_nlink > 3 {
        return Err(Unshared::Threads);
    }
    let mut earlier = None;
    objects::for_each(|object| {
        if !object.is_ours()
            && object.imports().any(|(name, _)| [c"__register_atfork", c"pthread_atfork"].contains(&name))
        {
            earlier.get_or_insert(
                if object.name().is_empty() { "the executable" } else { object.name() }.to_owned(),
            );
        }
    });
    earlier.map_or(Ok(()), |name| Err(Unshared::ForkHandlers(name)))?;
    // Unloading would drop the handlers for `fork`, and leave the statics shared with each child.
    loader::stay_loaded();
    let _quiet = BlockedSignals::new();
    // SAFETY: this is the only thread, and no handler can interrupt it.
    unsafe { share_first() }
}

/// As [`share`], before any constructor has run.
///
/// # Safety
/// Nothing else in the process can run meanwhile.
pub unsafe fn share_first() -> Result<(), Unshared> {
    if layout().is_some() {
        return Ok(());
    }
    let headers = headers().ok_or(Unshared::FullyStatic)?;
    let parts = || in_file(headers.writable().map(|(segment, _)| segment));
    let _reserved = StdioReserved::new();
    let file = sparse_file(c"oneside-statics", parts().map(|(pages, _)| pages.len).sum())?;
    let inode = rustix::fs::fstat(&file)?.st_ino;
    LAYOUT.get_or_init(|| {
        fork::install_handlers();
        std::array::from_fn(|index| parts().nth(index))
    });
    let mut moved = Ok(());
    for (index, ((pages, offset), (_, file_end))) in parts().zip(headers.writable()).enumerate() {
        // SAFETY: the pages are the executable's, and nothing else runs.
        moved = unsafe { move_into(&file, pages, offset, file_end) };
        if moved.is_err() && index == 0 {
            return Ok(moved?);
        } else if moved.is_err() {
            break;
        }
    }
    // After a partial move `fork` must still copy, but from memory, and no peer may map the file.
    INODE.store(if moved.is_ok() { inode } else { 0 }, Ordering::Relaxed);
    FILE.store(file.into_raw_fd(), Ordering::Release);
    Ok(moved?)
}

/// # Safety
/// `pages` are mapped, and nothing changes them meanwhile.
unsafe fn move_into(
    file: &OwnedFd,
    pages: Segment,
    offset: usize,
    file_end: usize,
) -> rustix::io::Result<()> {
    let copy = |run: Segment| {
        let mut done = 0;
        while done < run.len {
            // SAFETY: the run is part of `pages`. The kernel reads it directly, so a sanitizer sees no access to
            // its red zones.
            let rest = unsafe { std::slice::from_raw_parts((run.base + done) as *const u8, run.len - done) };
            done += rustix::io::pwrite(file, rest, (offset + run.base - pages.base + done) as u64)?;
        }
        Ok(())
    };
    // SAFETY: `pages` are mapped.
    unsafe { for_used_runs(pages, file_end, copy) }?;
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
    // SAFETY: the file now holds what these pages hold, so no reader can tell the difference.
    unsafe { rustix::mm::mmap(pages.base as *mut c_void, pages.len, access, flags, file, offset as u64) }
        .map(drop)
}

/// Gives `visit` the runs of `pages` that may hold more than zeros. An untouched 4 GiB `.bss` has none.
///
/// # Safety
/// `pages` are mapped.
unsafe fn for_used_runs(
    pages: Segment,
    file_end: usize,
    mut visit: impl FnMut(Segment) -> rustix::io::Result<()>,
) -> rustix::io::Result<()> {
    const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
    const BATCH: usize = 2048;
    let page = page_size();
    let is_zero = |base| {
        // SAFETY: it is given one of `pages`.
        (base..base + page).step_by(8).all(|at| unsafe { (at as *const u64).read_volatile() } == 0)
    };
    let pagemap =
        rustix::fs::open(c"/proc/self/pagemap", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok();
    let mut entries = [[0; 8]; BATCH];
    let mut run = Segment { base: pages.base, len: 0 };
    for first in (pages.base..pages.end()).step_by(BATCH * page) {
        let entries = &mut entries[..BATCH.min((pages.end() - first) / page)];
        let known = pagemap.as_ref().is_some_and(|map| {
            rustix::io::pread(map, entries.as_flattened_mut(), (first / page * 8) as u64)
                == Ok(8 * entries.len())
        });
        for (base, &entry) in (first..).step_by(page).zip(&*entries) {
            if base < file_end
                || if known { u64::from_ne_bytes(entry) & PRESENT_OR_SWAPPED != 0 } else { !is_zero(base) }
            {
                run.len += page;
            } else {
                visit(std::mem::replace(&mut run, Segment { base: base + page, len: 0 }))?;
            }
        }
    }
    visit(run)
}
