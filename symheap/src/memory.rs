//! Sparse memory files and their mappings. None has a name, so a killed job leaves nothing behind.

use std::ffi::{CStr, c_void};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr;

use rustix::fs::MemfdFlags;
use rustix::mm::{Advice, MapFlags, MprotectFlags, ProtFlags};
use rustix::process::Resource;

use crate::Segment;

/// The size of the huge pages that heaps use.
pub const HUGE_PAGE: usize = 2 << 20;
/// A mapping up to this size does no harm if all of it is allocated.
const SURELY_FITS: usize = 16 << 20;

/// The system's page size.
pub fn page_size() -> usize {
    rustix::param::page_size()
}

/// A new file of `len` zero bytes that costs nothing until it is touched.
pub fn sparse_file(name: &CStr, len: usize) -> io::Result<OwnedFd> {
    memory_file(name, len, MemfdFlags::empty())
}

/// A new file of `len` zero bytes in the system's reserved huge pages. Mapping it fails if there are too few.
pub fn reserved_file(name: &CStr, len: usize) -> io::Result<OwnedFd> {
    memory_file(name, len, MemfdFlags::HUGETLB | MemfdFlags::HUGE_2MB)
}

fn memory_file(name: &CStr, len: usize, flags: MemfdFlags) -> io::Result<OwnedFd> {
    // Growing a file past this limit raises SIGXFSZ, though the file is only memory.
    if rustix::process::getrlimit(Resource::Fsize).current.is_some_and(|most| most < len as u64) {
        return Err(rustix::io::Errno::FBIG.into());
    }
    let file = rustix::fs::memfd_create(name, flags | MemfdFlags::CLOEXEC)?;
    rustix::fs::ftruncate(&file, len as u64)?;
    Ok(file)
}

/// Gives the whole pages among the `len` bytes at `address` back to the system, so that they read as zeros.
/// `kept` is given the runs that stay: the two ends, and the neighbourhood of any page that is locked.
///
/// # Safety
/// The bytes lie in a [`FileMapping`], and nobody else uses them.
unsafe fn remove(address: *mut u8, len: usize, mut kept: impl FnMut(*mut u8, usize)) {
    let head = address.align_offset(page_size()).min(len);
    let (first, pages) = (address.wrapping_add(head), (len - head) / page_size() * page_size());
    // SAFETY: it is given whole pages of the caller's range.
    let is_removed =
        |at: *mut u8, len| unsafe { rustix::mm::madvise(at.cast(), len, Advice::LinuxRemove) }.is_ok();
    kept(address, head);
    // One locked page has the whole call refused.
    if !is_removed(first, pages) {
        let pieces =
            (0..pages).step_by(HUGE_PAGE).map(|at| (first.wrapping_add(at), HUGE_PAGE.min(pages - at)));
        pieces.filter(|&(at, len)| !is_removed(at, len)).for_each(|(at, len)| kept(at, len));
    }
    kept(first.wrapping_add(pages), len - head - pages);
}

/// Gives back what pages it can of the `len` bytes at `address`. What the bytes then hold is not known.
///
/// # Safety
/// They lie in a [`FileMapping`], and nobody else uses them.
pub unsafe fn discard(address: *mut u8, len: usize) {
    // SAFETY: the bytes lie in a mapping, and nobody else uses them.
    unsafe { remove(address, len, |_, _| ()) }
}

/// Zeroes the `len` bytes at `address`, by giving their pages back where it can.
///
/// # Safety
/// They lie in a [`FileMapping`], and nobody else uses them.
pub(crate) unsafe fn zero(address: *mut u8, len: usize) {
    // SAFETY: `remove` asks the same, and gives runs inside the range.
    unsafe { remove(address, len, |at, len| at.write_bytes(0, len)) }
}

/// A shared, writable mapping of a file. Others write it, so it is never a slice.
#[derive(Debug)]
pub struct FileMapping(Segment);

impl FileMapping {
    /// Maps `len` bytes of `file` so that the byte at `anchor` has an address that `align` divides.
    /// All three are multiples of the page size.
    pub fn new(file: impl AsFd, len: usize, anchor: usize, align: usize) -> io::Result<Self> {
        assert!(
            align > 0
                && [len, anchor, align].iter().all(|each| each.is_multiple_of(page_size()))
                && anchor <= len
        );
        let slack = align - page_size();
        let reserved_len = len.checked_add(slack).ok_or(io::ErrorKind::OutOfMemory)?;
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel picks addresses that nothing uses.
        let reserved =
            unsafe { rustix::mm::mmap_anonymous(ptr::null_mut(), reserved_len, ProtFlags::empty(), flags) }?
                as usize;
        let base = (reserved + anchor).next_multiple_of(align) - anchor;
        drop(Self(Segment { base: reserved, len: base - reserved }));
        drop(Self(Segment { base: base + len, len: slack - (base - reserved) }));
        let mapping = Self(Segment { base, len });
        let (start, flags) = (base as *mut c_void, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: replaces what is left of the reservation above, which `mapping` owns, and then changes only that.
        unsafe {
            if len <= SURELY_FITS {
                rustix::mm::mmap(start, len, ProtFlags::READ | ProtFlags::WRITE, flags, file, 0)?;
            } else {
                // After `mlockall(MCL_FUTURE)`, the kernel would allocate every page that could be accessed.
                rustix::mm::mmap(start, len, ProtFlags::empty(), flags, file, 0)?;
                rustix::mm::munlock(start, len)?;
                rustix::mm::mprotect(start, len, MprotectFlags::READ | MprotectFlags::WRITE)?;
            }
        }
        // A core dump would read, and so allocate, every page.
        mapping.advise(Advice::LinuxDontDump);
        Ok(mapping)
    }

    /// Keeps it for the life of the process, and gives its first address.
    pub fn keep(self) -> usize {
        if self.0.len > SURELY_FITS {
            oneside_process::locking::keep_sparse(self.0.base..self.0.end());
        }
        std::mem::ManuallyDrop::new(self).0.base
    }

    /// Says whether it should get huge pages as it is touched, on a system that is set up to give them.
    pub fn allow_huge_pages(&self, allowed: bool) {
        self.advise(if allowed { Advice::LinuxHugepage } else { Advice::LinuxNoHugepage });
    }

    fn advise(&self, advice: Advice) {
        // SAFETY: the range is ours, and no advice that is given here changes its contents. A refusal is harmless.
        let _ = unsafe { rustix::mm::madvise(self.0.base as *mut c_void, self.0.len, advice) };
    }
}

impl Drop for FileMapping {
    fn drop(&mut self) {
        if self.0.len > 0 {
            // SAFETY: `self` owns the range, and hands out only addresses.
            let _ = unsafe { rustix::mm::munmap(self.0.base as *mut c_void, self.0.len) };
        }
    }
}
