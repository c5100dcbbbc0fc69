//! How the elements of a reduction combine.

use std::any::type_name;

use bytemuck::Pod;

/// Combines `count` elements at its second address into those at its first, at any alignment.
type Kernel<'a> = &'a (dyn Fn(*mut u8, *const u8, usize) + 'a);

/// An associative and commutative way to combine elements of one size.
#[derive(Clone, Copy)]
pub struct Operator<'a> {
    pub(crate) size: usize,
    /// Tells it from others, for the check that all PEs use the same.
    pub(crate) identity: u64,
    kernel: Kernel<'a>,
}

impl<'a> Operator<'a> {
    /// The operator that has `kernel` combine arrays of elements of `size` bytes.
    pub fn of_size(size: usize, identity: u64, kernel: Kernel<'a>) -> Self {
        Self { size, identity, kernel }
    }

    /// The bytes of an element.
    pub fn size(&self) -> usize {
        self.size
    }

    /// What tells it from other operators.
    pub fn identity(&self) -> u64 {
        self.identity
    }

    /// Calls `then` with the operator that applies `combine` to each pair of elements.
    #[inline(always)]
    pub fn with<T: Pod, F: Fn(T, T) -> T, R>(
        identity: u64,
        combine: F,
        then: impl FnOnce(&Operator<'_>) -> R,
    ) -> R {
        // SAFETY: only `Operator::fold` calls it, with disjoint runs of `count` elements that nothing else
        // writes.
        let kernel = |into: *mut u8, from: *const u8, count: usize| unsafe {
            dispatch(into.cast(), from.cast(), count, &combine)
        };
        then(&Operator { size: size_of::<T>(), identity, kernel: &kernel })
    }

    /// Calls `then` with the operator that has `kernel` combine whole arrays of `T`.
    pub fn with_kernel<T, R>(
        identity: u64,
        kernel: impl Fn(*mut T, *const T, usize),
        then: impl FnOnce(&Operator<'_>) -> R,
    ) -> R {
        let kernel = |into: *mut u8, from: *const u8, count: usize| kernel(into.cast(), from.cast(), count);
        then(&Operator { size: size_of::<T>(), identity, kernel: &kernel })
    }

    /// An identity for the operator that `Op` stands for, on elements of type `T`. It costs nothing, and is
    /// meant for a fixed set of them: a program that names its own types could make two collide.
    #[inline(always)]
    pub fn identity_of<T, Op>() -> u64 {
        let name = type_name::<(T, Op)>().as_bytes();
        std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, name)
    }

    /// Combines the `len` bytes of elements at `from` into those at `into`.
    ///
    /// # Safety
    /// `from` is readable and `into` writable, they are disjoint, and nothing writes either meanwhile.
    #[inline(always)]
    pub unsafe fn fold(&self, into: *mut u8, from: *const u8, len: usize) {
        if len > 0 {
            (self.kernel)(into, from, len / self.size);
        }
    }
}

/// # Safety
/// As for [`Operator::fold`].
#[inline(always)]
unsafe fn each<T: Pod>(into: *mut T, from: *const T, count: usize, combine: &impl Fn(T, T) -> T) {
    for index in 0..count {
        // SAFETY: both runs have `count` elements, and any bits are a valid `T`.
        unsafe {
            into.add(index)
                .write_unaligned(combine(into.add(index).read_unaligned(), from.add(index).read_unaligned()))
        };
    }
}

/// # Safety
/// As for [`Operator::fold`].
#[inline(always)]
unsafe fn dispatch<T: Pod>(into: *mut T, from: *const T, count: usize, combine: &impl Fn(T, T) -> T) {
    #[cfg(target_arch = "x86_64")]
    if count > 8 && std::is_x86_feature_detected!("avx2") {
        /// # Safety
        /// As for [`Operator::fold`], on a CPU that has AVX2.
        #[target_feature(enable = "avx2")]
        unsafe fn wide<T: Pod>(into: *mut T, from: *const T, count: usize, combine: &impl Fn(T, T) -> T) {
            // SAFETY: the runs are disjoint, and have `count` elements.
            unsafe { each(into, from, count, combine) }
        }
        // SAFETY: the runs are disjoint and have `count` elements, and the CPU was just found to have AVX2.
        return unsafe { wide(into, from, count, combine) };
    }
    // SAFETY: the runs are disjoint, and have `count` elements.
    unsafe { each(into, from, count, combine) }
}
