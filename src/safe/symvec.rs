//! Vectors with a part on every PE.
//!
//! Other PEs may write a part at any time, so outside an epoch it is never a slice: there are only copies
//! and atomics, and a race on it gives some mix of the bits written, which is a valid value.

use std::marker::PhantomData;

use bytemuck::Pod;
use parking_lot::Mutex;

use super::{Signal, World};
use crate::error::{ErrorKind, Result};
use crate::raw::{AmoOp, Context, Mode, Runtime, SignalOp, Word};

/// A symmetric vector: as many elements on every PE, which each of them can reach. See [`World::alloc`].
///
/// Dropping it is local. Its memory is freed by a later allocation, once every PE has dropped it.
pub struct SymVec<'world, T> {
    pub(super) runtime: &'world Runtime,
    dropped: &'world Mutex<Vec<u64>>,
    pub(super) number: u64,
    pub(super) start: *mut T,
    len: usize,
}

// SAFETY: shared access is by copies and atomics through a thread-safe context, and slices need `&mut`.
unsafe impl<T: Pod> Send for SymVec<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Sync for SymVec<'_, T> {}

impl<'world, T: Pod> SymVec<'world, T> {
    /// # Safety
    /// `start` is a symmetric block of `len` elements, which `world` keeps as `number`.
    pub(super) unsafe fn new(world: &'world World, number: u64, start: *mut T, len: usize) -> Self {
        Self { runtime: world.runtime, dropped: &world.dropped, number, start, len }
    }

    /// The number of elements on each PE. Local.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements. Local.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    fn address(&self, at: usize, count: usize) -> Result<*mut T> {
        if at <= self.len && count <= self.len - at {
            Ok(self.start.wrapping_add(at))
        } else {
            Err(ErrorKind::OutOfBounds { at, count, len: self.len }.into())
        }
    }

    /// Copies `source` to the elements from `at` on `pe`. Local: they are there after the next quiet or barrier.
    #[inline]
    pub fn put(&self, pe: usize, at: usize, source: &[T]) -> Result<()> {
        let dest: *mut T = self.address(at, source.len())?;
        // SAFETY: the elements are in the vector, of which no PE has a slice while this one can borrow it.
        unsafe { self.runtime.context().put(dest, source.as_ptr(), source.len(), pe, Mode::Blocking) }
    }

    /// Copies the elements from `at` on `pe` to `dest`. Local, and complete on return.
    #[inline]
    pub fn get(&self, pe: usize, at: usize, dest: &mut [T]) -> Result<()> {
        let source: *mut T = self.address(at, dest.len())?;
        // SAFETY: the elements are in the vector, and any bits are a valid `T`.
        unsafe { self.runtime.context().get(dest.as_mut_ptr(), source, dest.len(), pe, Mode::Blocking) }
    }

    /// As [`SymVec::put`], and then updates `signal` on `pe`. Local: whoever sees the update sees the elements.
    #[inline]
    pub fn put_signal(
        &self,
        pe: usize,
        at: usize,
        source: &[T],
        signal: &Signal<'_>,
        op: SignalOp,
    ) -> Result<()> {
        let dest: *mut T = self.address(at, source.len())?;
        // SAFETY: as for `put`, and a signal is never a slice.
        unsafe {
            self.runtime.context().put_signal(
                dest,
                source.as_ptr(),
                source.len(),
                (signal.0.start, op),
                pe,
                Mode::Blocking,
            )
        }
    }
}

impl<T: Word> SymVec<'_, T> {
    /// The element `at` on `pe`, for atomic operations, which report a bad index or PE. Local.
    #[inline(always)]
    pub fn atomic(&self, pe: usize, at: usize) -> Atomic<'_, T> {
        Atomic {
            context: self.runtime.context(),
            start: self.start,
            len: self.len,
            at,
            pe,
            vector: PhantomData,
        }
    }
}

impl<T> Drop for SymVec<'_, T> {
    fn drop(&mut self) {
        self.dropped.lock().push(self.number);
    }
}

/// The words that have arithmetic and bitwise atomics.
pub trait Integer: Word {}
impl<T: Word + Eq> Integer for T {}

/// One element on one PE. Its operations exclude each other, from all PEs, and are all local. Those that
/// give a value are complete on return, and the others after the next quiet or barrier.
#[derive(Clone, Copy)]
pub struct Atomic<'vector, T> {
    context: &'vector Context,
    start: *mut T,
    len: usize,
    at: usize,
    pe: usize,
    vector: PhantomData<&'vector T>,
}

impl<T: Word> Atomic<'_, T> {
    #[inline(always)]
    fn word(&self) -> Result<*mut T> {
        let Self { at, len, .. } = *self;
        if at < len {
            Ok(self.start.wrapping_add(at))
        } else {
            Err(ErrorKind::OutOfBounds { at, count: 1, len }.into())
        }
    }

    #[inline(always)]
    fn fetching(self, op: AmoOp, operand: T, compare: T) -> Result<T> {
        // SAFETY: the word is in the vector, of which no PE has a slice while this one can borrow it.
        unsafe { self.context.atomic(self.word()?, op, operand, compare, self.pe) }
    }

    #[inline(always)]
    fn update(self, op: AmoOp, operand: T) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.context.atomic_update(self.word()?, op, operand, self.pe) }
    }

    /// Its value.
    #[inline(always)]
    pub fn load(self) -> Result<T> {
        self.fetching(AmoOp::Fetch, T::zeroed(), T::zeroed())
    }

    /// Sets it to `value`.
    #[inline(always)]
    pub fn store(self, value: T) -> Result<()> {
        self.update(AmoOp::Set, value)
    }

    /// Sets it to `value`, and gives the old value.
    #[inline(always)]
    pub fn swap(self, value: T) -> Result<T> {
        self.fetching(AmoOp::Swap, value, value)
    }
}

macro_rules! arithmetic {
    ($($op:ident: $update:ident, $fetch:ident, $words:literal;)*) => {$(
        #[doc = concat!($words, ".")]
        #[inline(always)]
        pub fn $update(self, operand: T) -> Result<()> {
            self.update(AmoOp::$op, operand)
        }

        #[doc = concat!($words, ", and gives the old value.")]
        #[inline(always)]
        pub fn $fetch(self, operand: T) -> Result<T> {
            self.fetching(AmoOp::$op, operand, operand)
        }
    )*};
}

impl<T: Integer> Atomic<'_, T> {
    /// Sets it to `new` if it is `expected`, and gives the old value either way.
    #[inline(always)]
    pub fn compare_swap(self, expected: T, new: T) -> Result<T> {
        self.fetching(AmoOp::CompareSwap, new, expected)
    }

    arithmetic! {
        Add: add, fetch_add, "Adds `operand`, wrapping";
        And: and, fetch_and, "Clears the bits that `operand` lacks";
        Or: or, fetch_or, "Sets the bits of `operand`";
        Xor: xor, fetch_xor, "Flips the bits of `operand`";
    }
}
