//! Valgrind's search for leaks, if the program runs under it.
//!
//! It takes a block for "possibly lost" unless some pointer names its first byte. Hash tables and threads keep
//! none such, and ours live until the process ends. So under valgrind, a table names every block of the library's.
//! LeakSanitizer needs no such help, and still finds a leak of ours.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

const SLOTS: usize = 1 << 18;
/// How many slots a block may be in. If all are taken, it goes unnamed.
const PROBES: usize = 64;

type BlockTable = [AtomicUsize; SLOTS + PROBES];

/// Allocates nothing through the global allocator.
#[inline]
fn table() -> Option<&'static BlockTable> {
    static TABLE: OnceLock<Option<&'static BlockTable>> = OnceLock::new();
    *TABLE.get_or_init(|| {
        // SAFETY: the name is a C string, and so is a result that is not null.
        let preloaded = unsafe { CStr::from_ptr(libc::getenv(c"LD_PRELOAD".as_ptr()).as_ref()?) };
        preloaded
            .to_bytes()
            .split(|&byte| byte == b'/')
            .find(|name| name.starts_with(b"vgpreload_memcheck"))?;
        // SAFETY: the layout is not empty, zeros are a valid table, and it is never freed.
        unsafe { System.alloc_zeroed(Layout::new::<BlockTable>()).cast::<BlockTable>().as_ref() }
    })
}

/// Puts `new` in the first of `block`'s slots that holds `old`.
#[cold]
fn exchange(table: &BlockTable, block: usize, old: usize, new: usize) {
    let first = block.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SLOTS.ilog2());
    let takes =
        |slot: &AtomicUsize| slot.compare_exchange(old, new, Ordering::Relaxed, Ordering::Relaxed).is_ok();
    table[first..][..PROBES].iter().any(takes);
}

#[inline]
fn remember(block: *mut u8) -> *mut u8 {
    table().inspect(|table| exchange(table, block as usize, 0, block as usize));
    block
}

#[inline]
fn forget(block: *mut u8) -> *mut u8 {
    table().inspect(|table| exchange(table, block as usize, block as usize, 0));
    block
}

/// Names the blocks that the C library and Rust's keep for the calling thread, which may outlive the search.
pub fn remember_this_thread() {
    if table().is_none() {
        return;
    }
    std::hint::black_box(Box::leak(Box::new(std::thread::current())));
    // glibc's table of thread-locals starts one entry of two words before where the thread points.
    let vector: usize;
    // SAFETY: the ABI of thread-local storage puts that pointer in the word that is read.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:8", out(reg) vector, options(nostack, readonly));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {0}, tpidr_el0", "ldr {0}, [{0}]", out(reg) vector, options(nostack, readonly));
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        (vector = 0);
    }
    remember(vector.wrapping_sub(2 * size_of::<usize>()) as *mut u8);
}

/// The system's allocator, whose blocks valgrind can always reach.
pub struct ReachableAllocator;

// SAFETY: each call goes to the system's allocator as it came, and its result comes back as it is.
unsafe impl GlobalAlloc for ReachableAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout is not empty, as `GlobalAlloc` asks of our caller too.
        remember(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout is not empty, as `GlobalAlloc` asks of our caller too.
        remember(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: a block of ours is the system's, with the same layout.
        unsafe { System.dealloc(forget(block), layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: a block of ours is the system's, with the same layout, and `GlobalAlloc` bounds the size.
        remember(unsafe { System.realloc(forget(block), layout, size) })
    }
}
