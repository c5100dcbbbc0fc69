//! Moves the executable's statics into a memory file, at their old addresses, so that other processes
//! can map them.
//!
//! A store between the copy and the switch would be lost. So this happens only while the process has
//! one thread, and stores to no static in between: with `libshmem.a`, ours are among them.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};

use rustix::mm::{MapFlags, ProtFlags};

use crate::{Image, Segment, fork, page_size, sparse_file};
use oneside_process::BlockedSignals;

static FILE: AtomicI32 = AtomicI32::new(-1);
/// Tells the file from another that got its number after the program closed every descriptor.
static INODE: AtomicU64 = AtomicU64::new(0);

/// The file that holds the statics, laid out as [`Image::file_layout`] says, if they are shared.
pub fn file() -> Option<BorrowedFd<'static>> {
    let number: i32 = FILE.load(Ordering::Acquire);
    // SAFETY: `share` opened it for good. Should the program have closed it, the check below fails.
    let file: BorrowedFd<'static> = (number >= 0).then(|| unsafe { BorrowedFd::borrow_raw(number) })?;
    (rustix::fs::fstat(file).ok()?.st_ino == INODE.load(Ordering::Relaxed)).then_some(file)
}

/// Whether the statics are mapped from a file that a forked child would share.
pub(crate) fn are_shared() -> bool {
    FILE.load(Ordering::Acquire) >= 0
}

/// A forked child has its own copy now.
pub(crate) fn disown() {
    if file().is_some() {
        // SAFETY: the child inherited the descriptor, and nothing in it uses that.
        unsafe { libc::close(FILE.load(Ordering::Relaxed)) };
    }
    FILE.store(-1, Ordering::Release);
}

/// Shares the statics, unless they are shared already. On failure they work as before.
pub fn share() -> io::Result<()> {
    if are_shared() {
        return Ok(());
    }
    let image: Image = Image::of_executable();
    if image.fully_static {
        // `fork` writes the C library's state before any handler could unshare it.
        return Err(io::Error::other("the executable is fully static"));
    }
    if thread_count()? > 1 {
        return Err(io::Error::other("the library was loaded after threads had started"));
    }
    let (parts, len): (Vec<(Segment, usize)>, usize) = image.file_layout();
    let file: OwnedFd = sparse_file("oneside-statics", len)?;
    let inode: u64 = rustix::fs::fstat(&file)?.st_ino;
    fork::install_handlers();
    let _quiet: BlockedSignals = BlockedSignals::new();
    let mut moved: io::Result<()> = Ok(());
    for (index, (&(pages, offset), &file_end)) in parts.iter().zip(&image.file_ends).enumerate() {
        moved = move_into(&file, pages, offset, file_end);
        if moved.is_err() && index == 0 {
            return moved;
        } else if moved.is_err() {
            break;
        }
    }
    // After a partial move `fork` must still copy, but from memory, and no peer may map the file.
    INODE.store(if moved.is_ok() { inode } else { 0 }, Ordering::Relaxed);
    FILE.store(file.into_raw_fd(), Ordering::Release);
    moved
}

fn move_into(file: &OwnedFd, pages: Segment, offset: usize, file_end: usize) -> io::Result<()> {
    for run in used_runs(pages, file_end) {
        let mut done: usize = 0;
        while done < run.len {
            // SAFETY: the run is mapped, and no other thread exists to change it. The kernel reads it
            // directly, so a sanitizer sees no access to its red zones.
            let rest: &[u8] =
                unsafe { std::slice::from_raw_parts((run.base + done) as *const u8, run.len - done) };
            done += rustix::io::pwrite(file, rest, (offset + run.base - pages.base + done) as u64)?;
        }
    }
    let (access, flags): (ProtFlags, MapFlags) =
        (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
    // SAFETY: the file now holds what these pages hold, so no reader can tell the difference.
    unsafe { rustix::mm::mmap(pages.base as *mut c_void, pages.len, access, flags, file, offset as u64) }?;
    Ok(())
}

/// The runs of `pages` that may hold more than zeros. An untouched 4 GiB `.bss` has none.
fn used_runs(pages: Segment, file_end: usize) -> Vec<Segment> {
    const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
    const BATCH: usize = 4096;
    let page: usize = page_size();
    let pagemap: Option<File> = File::open("/proc/self/pagemap").ok();
    let mut entries: Vec<u8> = vec![0; 8 * BATCH.min(pages.len / page)];
    let mut runs: Vec<Segment> = Vec::new();
    for first in (pages.base..pages.end()).step_by(BATCH * page) {
        let count: usize = BATCH.min((pages.end() - first) / page);
        let known: bool = pagemap.as_ref().is_some_and(|map: &File| {
            map.read_exact_at(&mut entries[..8 * count], (first / page * 8) as u64).is_ok()
        });
        for (index, entry) in entries.as_chunks::<8>().0[..count].iter().enumerate() {
            let base: usize = first + index * page;
            let used: bool = if known {
                u64::from_ne_bytes(*entry) & PRESENT_OR_SWAPPED != 0
            } else {
                !is_zero(base, page)
            };
            match runs.last_mut() {
                _ if !used && base >= file_end => {}
                Some(run) if run.end() == base => run.len += page,
                _ => runs.push(Segment { base, len: page }),
            }
        }
    }
    runs
}

fn is_zero(base: usize, len: usize) -> bool {
    // SAFETY: the page belongs to a loaded segment.
    (base..base + len).step_by(8).all(|at: usize| unsafe { (at as *const u64).read_volatile() } == 0)
}

fn thread_count() -> io::Result<usize> {
    // The folder has an entry for each thread, and so a link from each, besides its own two.
    Ok((rustix::fs::stat("/proc/self/task")?.st_nlink as usize).saturating_sub(2))
}
