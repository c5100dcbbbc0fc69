//! Copies to and from memory that other processes write at the same time.
//!
//! Such memory is never a slice, and the compiler must not reason about it: words move by volatile
//! accesses, and the rest by a `memmove` that it cannot recognise.

use std::ffi::c_void;
use std::mem::{MaybeUninit, transmute_copy};

/// The compiler spells a volatile access out piece by piece, which for a large value takes it minutes.
const LARGEST_VOLATILE: usize = 64;

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned<T>(T);

/// Reads a value at any alignment. An aligned word is read in one piece.
///
/// # Safety
/// `from` is readable, and any bits are a valid `T`.
#[inline(always)]
pub unsafe fn load<T: Copy>(from: *const T) -> T {
    if const { size_of::<T>() > LARGEST_VOLATILE } {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the copy fills the value from readable memory, with bits that are valid.
        unsafe {
            opaque_memmove()(value.as_mut_ptr().cast(), from.cast(), size_of::<T>());
            value.assume_init()
        }
    } else {
        // SAFETY: `from` is readable, any bits are a valid `T`, and `Unaligned` asks for no alignment.
        unsafe { from.cast::<Unaligned<T>>().read_volatile().0 }
    }
}

/// Writes a value at any alignment. An aligned word is written once, in one piece.
///
/// # Safety
/// `to` is writable, and `T` has no padding.
#[inline(always)]
pub unsafe fn store<T: Copy>(to: *mut T, value: T) {
    if const { size_of::<T>() > LARGEST_VOLATILE } {
        // SAFETY: `to` is writable for a `T`, all of whose bytes are initialised.
        unsafe { opaque_memmove()(to.cast(), (&raw const value).cast(), size_of::<T>()) };
        return;
    }
    // The compiler takes a packed value through the stack.
    if const { size_of::<T>() == 4 || size_of::<T>() == 8 } && to.addr() & (size_of::<T>() - 1) != 0 {
        crate::cold_path();
        // SAFETY: `to` is writable, and `Unaligned` asks for no alignment.
        return unsafe { to.cast::<Unaligned<T>>().write_volatile(Unaligned(value)) };
    }
    // SAFETY: `to` is writable. A word was just found aligned, and has no padding; `Unaligned` asks for neither.
    unsafe {
        match size_of::<T>() {
            8 => to.cast::<u64>().write_volatile(transmute_copy(&value)),
            4 => to.cast::<u32>().write_volatile(transmute_copy(&value)),
            _ => to.cast::<Unaligned<T>>().write_volatile(Unaligned(value)),
        }
    }
}

/// Copies `len` bytes, which may overlap.
///
/// # Safety
/// `from` is readable and `to` writable for `len` bytes.
#[inline(always)]
pub unsafe fn bytes(to: *mut u8, from: *const u8, len: usize) {
    // `memmove` stores words of a short run twice. The second store could undo the reset of a flag by a PE that
    // has already seen the first.
    // SAFETY: `from` is readable and `to` writable for `len` bytes, which is all that any arm touches.
    unsafe {
        match len {
            65.. => _ = opaque_memmove()(to.cast(), from.cast(), len),
            9.. => short(to, from, len),
            8 => store(to.cast(), load::<u64>(from.cast())),
            4 => store(to.cast(), load::<u32>(from.cast())),
            2 => store(to.cast(), load::<u16>(from.cast())),
            _ => (0..len).for_each(|at| store(to.add(at), load(from.add(at)))),
        }
    }
}

/// # Safety
/// As for [`bytes`].
unsafe fn short(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: `from` is readable and `to` writable for `len` bytes. Going upwards is right unless `to` lies
    // inside the source.
    unsafe {
        if !len.is_multiple_of(4) || to.addr().wrapping_sub(from.addr()) < len {
            opaque_memmove()(to.cast(), from.cast(), len);
            return;
        }
        (0..len / 8).for_each(|word| store(to.cast::<u64>().add(word), load(from.cast::<u64>().add(word))));
        if !len.is_multiple_of(8) {
            store(to.add(len - 4).cast(), load::<u32>(from.add(len - 4).cast()));
        }
    }
}

/// As [`bytes`], into the caller's own buffer. Nobody watches that for a flag, so short runs go through
/// `memmove` too, where a sanitizer sees them.
///
/// # Safety
/// As for [`bytes`].
#[inline(always)]
pub unsafe fn fetch(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: `from` is readable and `to` writable for `len` bytes.
    unsafe {
        if len > 8 {
            opaque_memmove()(to.cast(), from.cast(), len);
        } else {
            bytes(to, from, len);
        }
    }
}

type Memmove = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;

#[inline(always)]
fn opaque_memmove() -> Memmove {
    static MEMMOVE: Memmove = libc::memmove;
    // SAFETY: it reads a static that never changes.
    unsafe { (&raw const MEMMOVE).read_volatile() }
}

/// Copies `count` blocks of `block` bytes, a stride apart on each side.
///
/// # Safety
/// Every block is readable at `from` and writable at `to`.
pub unsafe fn strided(
    to: *mut u8,
    to_stride: isize,
    from: *const u8,
    from_stride: isize,
    block: usize,
    count: usize,
) {
    let each = |copy: unsafe fn(*mut u8, *const u8, usize), block: usize| {
        let (mut to, mut from) = (to, from);
        for _ in 0..count {
            // SAFETY: this is one of the `count` blocks, each readable at `from` and writable at `to`.
            unsafe { copy(to, from, block) };
            (to, from) = (to.wrapping_offset(to_stride), from.wrapping_offset(from_stride));
        }
    };
    let bits = to.addr() | from.addr() | (to_stride | from_stride) as usize;
    // Each arm is compiled for its own constant.
    match block {
        4 if bits.is_multiple_of(4) => each(word::<u32>, 4),
        8 if bits.is_multiple_of(8) => each(word::<u64>, 8),
        1 => each(bytes, 1),
        2 => each(bytes, 2),
        16 => each(pair, 16),
        _ => each(bytes, block),
    }
}

/// # Safety
/// As for [`bytes`], with those of one `T`, for which both addresses are aligned.
#[inline(always)]
unsafe fn word<T: Copy>(to: *mut u8, from: *const u8, _: usize) {
    // SAFETY: `from` is readable and `to` writable for a `T`, and both are aligned.
    unsafe { to.cast::<T>().write_volatile(from.cast::<T>().read_volatile()) }
}

/// # Safety
/// As for [`bytes`], with 16 of them.
#[inline(always)]
unsafe fn pair(to: *mut u8, from: *const u8, _: usize) {
    // SAFETY: `from` is readable and `to` writable for 16 bytes.
    unsafe { store(to.cast(), load::<u128>(from.cast())) }
}

/// As [`strided`], for a caller that mostly has one block.
///
/// # Safety
/// As for [`strided`].
#[inline(always)]
pub unsafe fn blocks(
    to: *mut u8,
    to_stride: isize,
    from: *const u8,
    from_stride: isize,
    block: usize,
    count: usize,
) {
    // SAFETY: each of the blocks is readable at `from` and writable at `to`.
    unsafe {
        if count == 1 {
            bytes(to, from, block)
        } else {
            strided(to, to_stride, from, from_stride, block, count)
        }
    }
}
