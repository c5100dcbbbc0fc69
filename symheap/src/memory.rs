//! Sparse memory files and their mappings. None has a name, so a killed job leaves nothing behind.

use std::ffi::c_void;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr;

use rustix::fs::MemfdFlags;
use rustix::mm::{Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, Rlimit};

use crate::Segment;

/// The system's page size.
pub fn page_size() -> usize {
    rustix::param::page_size()
}

/// A new file of `len` zero bytes that costs nothing until it is touched.
pub fn sparse_file(name: &str, len: usize) -> io::Result<OwnedFd> {
    // Growing a file past this limit raises SIGXFSZ, though the file is only memory.
    let limit: Rlimit = rustix::process::getrlimit(Resource::Fsize);
    if let Some(most) = limit.current.filter(|&most: &u64| most < len as u64) {
        return Err(io::Error::other(format!(
            "`ulimit -f` allows only {most} bytes, and counts shared memory too"
        )));
    }
    let file: OwnedFd = rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC)?;
    rustix::fs::ftruncate(&file, len as u64)?;
    Ok(file)
}

/// Zeroes the `len` bytes at `address`, and gives their whole pages back to the system.
///
/// # Safety
/// They lie in a [`Mapping`], and nobody else uses them.
pub unsafe fn discard(address: *mut u8, len: usize) {
    let head: usize = address.align_offset(page_size()).min(len);
    let pages: usize = (len - head) / page_size() * page_size();
    // SAFETY: all three parts are inside the caller's range.
    unsafe {
        address.write_bytes(0, head);
        if rustix::mm::madvise(address.add(head).cast(), pages, Advice::LinuxRemove).is_err() {
            address.add(head).write_bytes(0, pages);
        }
        address.add(head + pages).write_bytes(0, len - head - pages);
    }
}

/// A shared, writable mapping of a file. Others write it, so it is never a slice.
#[derive(Debug)]
pub struct Mapping(Segment);

impl Mapping {
    /// Maps `len` bytes of `file` so that the byte at `anchor` has an address that `align` divides.
    /// All three are multiples of the page size.
    pub fn new(file: impl AsFd, len: usize, anchor: usize, align: usize) -> io::Result<Self> {
        let slack: usize = align - page_size();
        let reserved_len: usize = len.checked_add(slack).ok_or(io::ErrorKind::OutOfMemory)?;
        let flags: MapFlags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel picks addresses that nothing uses.
        let reserved: usize =
            unsafe { rustix::mm::mmap_anonymous(ptr::null_mut(), reserved_len, ProtFlags::empty(), flags) }?
                as usize;
        let base: usize = (reserved + anchor).next_multiple_of(align) - anchor;
        drop(Self(Segment { base: reserved, len: base - reserved }));
        drop(Self(Segment { base: base + len, len: slack - (base - reserved) }));
        let mapping: Self = Self(Segment { base, len });
        let access: ProtFlags = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: replaces what is left of the reservation above, which `mapping` owns.
        unsafe {
            rustix::mm::mmap(base as *mut c_void, len, access, MapFlags::SHARED | MapFlags::FIXED, file, 0)
        }?;
        // A core dump would read, and so allocate, every page.
        mapping.advise(0, len, Advice::LinuxDontDump);
        Ok(mapping)
    }

    /// Keeps it for the life of the process, and gives its first address.
    pub fn keep(self) -> usize {
        std::mem::ManuallyDrop::new(self).0.base
    }

    /// Asks for huge pages behind part of it, which the system grants where it is set up to.
    pub fn prefer_huge_pages(&self, offset: usize, len: usize) {
        self.advise(offset, len, Advice::LinuxHugepage);
    }

    fn advise(&self, offset: usize, len: usize, advice: Advice) {
        assert!(offset + len <= self.0.len);
        // SAFETY: the range is ours, and neither advice changes its contents. A refusal is harmless.
        let _ = unsafe { rustix::mm::madvise((self.0.base + offset) as *mut c_void, len, advice) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.0.len > 0 {
            // SAFETY: `self` owns the range, and hands out only addresses.
            let _ = unsafe { rustix::mm::munmap(self.0.base as *mut c_void, self.0.len) };
        }
    }
}
