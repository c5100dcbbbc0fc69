//! Tells AddressSanitizer and valgrind which bytes of the heap the program must not touch. To them it is one mapping.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::LazyLock;

type MarkRegion = unsafe extern "C" fn(*const c_void, usize);

/// Memcheck's client requests, from `<valgrind/memcheck.h>`.
const MAKE_MEM_NOACCESS: usize = (b'M' as usize) << 24 | (b'C' as usize) << 16;
const MAKE_MEM_DEFINED: usize = MAKE_MEM_NOACCESS + 2;

/// AddressSanitizer's two functions, if the process has it.
static SANITIZER: LazyLock<[Option<MarkRegion>; 2]> = LazyLock::new(|| {
    // SAFETY: `<sanitizer/asan_interface.h>` gives both this type, and a null is `None`.
    [c"__asan_unpoison_memory_region", c"__asan_poison_memory_region"].map(|name| unsafe {
        std::mem::transmute::<*mut c_void, Option<MarkRegion>>(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()))
    })
});

/// Makes a request of valgrind. Without it, the rotations add up to whole turns, and nothing happens.
fn client_request(request: [usize; 6]) {
    // SAFETY: the instructions leave memory, and every register but the result's, as they were.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") request.as_ptr(), inout("rdx") 0usize => _, options(nostack),
        );
    }
    // SAFETY: the instructions leave memory, and every register but the result's, as they were.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61", "orr x10, x10, x10",
            in("x4") request.as_ptr(), inout("x3") 0usize => _, options(nostack),
        );
    }
}

/// Forbids the addresses, which are the heap's, or allows them again.
pub fn set_forbidden(range: Range<usize>, is_forbidden: bool) {
    if let Some(mark) = SANITIZER[usize::from(is_forbidden)] {
        // SAFETY: it changes only the sanitizer's own record of memory that is mapped.
        unsafe { mark(range.start as *const c_void, range.len()) };
    }
    let request = if is_forbidden { MAKE_MEM_NOACCESS } else { MAKE_MEM_DEFINED };
    client_request([request, range.start, range.len(), 0, 0, 0]);
}
