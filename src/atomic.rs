//! Atomic operations on one element of a vector.

use std::marker::PhantomData;

use oneside_runtime::{AmoOp, ErrorKind, Result, Word};

use super::SymVec;
use crate::backend::ContextRef;

/// The words that have arithmetic and bitwise atomics.
pub trait Integer: Word + Ord {}
impl<T: Word + Ord> Integer for T {}

/// One element on one PE. Its operations exclude each other, from all PEs, and are all local. Those that
/// give a value are complete on return, and the others after the next quiet or barrier.
#[derive(Clone, Copy)]
pub struct Atomic<'vector, T> {
    context: ContextRef<'vector>,
    start: *mut T,
    pub(crate) len: usize,
    at: usize,
    pe: usize,
    vector: PhantomData<&'vector T>,
}

impl<T: Word> SymVec<'_, T> {
    /// The element `at` on `pe`, for atomic operations, which report a bad index or PE. Local.
    ///
    /// ```
    /// # oneside::run(|world| -> oneside::Result<()> {
    /// let tickets = world.alloc::<usize>(1)?;
    /// assert!(tickets.atomic(0, 0).fetch_add(1)? < world.npes());
    /// # Ok(()) });
    /// ```
    #[inline(always)]
    pub fn atomic(&self, pe: usize, at: usize) -> Atomic<'_, T> {
        self.atomic_on(self.context, pe, at)
    }

    /// Whoever gives a `context` other than the default quiets it before the borrow of `self` ends.
    #[inline(always)]
    pub(crate) fn atomic_on<'a>(&'a self, context: ContextRef<'a>, pe: usize, at: usize) -> Atomic<'a, T> {
        Atomic { context, start: self.start, len: self.len(), at, pe, vector: PhantomData }
    }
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
        // SAFETY: the word is in the vector, of which no PE has a slice while this one can borrow it.
        unsafe { self.context.atomic_update(self.word()?, op, operand, self.pe) }
    }

    /// Its value. Local, and complete on return.
    #[inline(always)]
    pub fn load(self) -> Result<T> {
        self.fetching(AmoOp::Fetch, T::zeroed(), T::zeroed())
    }

    /// Sets it to `value`. Local: complete after the next quiet.
    #[inline(always)]
    pub fn store(self, value: T) -> Result<()> {
        self.update(AmoOp::Set, value)
    }

    /// Sets it to `value`, and gives the old value. Local, and complete on return.
    #[inline(always)]
    pub fn swap(self, value: T) -> Result<T> {
        self.fetching(AmoOp::Swap, value, value)
    }
}

macro_rules! arithmetic {
    ($($op:ident: $update:ident, $fetch:ident, $words:literal;)*) => {$(
        #[doc = concat!($words, ". Local: complete after the next quiet.")]
        #[inline(always)]
        pub fn $update(self, operand: T) -> Result<()> {
            self.update(AmoOp::$op, operand)
        }

        #[doc = concat!($words, ", and gives the old value. Local, and complete on return.")]
        #[inline(always)]
        pub fn $fetch(self, operand: T) -> Result<T> {
            self.fetching(AmoOp::$op, operand, operand)
        }
    )*};
}

#[expect(clippy::should_implement_trait, reason = "`add` is the standard's name, and gives no sum")]
impl<T: Integer> Atomic<'_, T> {
    /// Sets it to `new` if it is `expected`, and gives the old value either way. Local, and complete on return.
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
