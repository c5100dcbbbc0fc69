//! Atomic operations on one element of a vector.

use std::marker::PhantomData;

use oneside_runtime::hooks::NumberKind;
use oneside_runtime::{AmoOp, ErrorKind, Result, Word};

use super::SymVec;
use crate::backend::ContextRef;
use crate::caller::AtCaller;

/// The words that have bitwise atomics, and can be waited for.
pub trait Integer: Word + Ord {}
impl<T: Word + Ord> Integer for T {}

#[inline(always)]
pub(crate) fn add_op<T: Word>() -> AmoOp {
    if T::NUMBER == NumberKind::Float { AmoOp::FloatAdd } else { AmoOp::Add }
}

#[inline(always)]
pub(crate) fn min_op<T: Word>() -> AmoOp {
    match T::NUMBER {
        NumberKind::Float => AmoOp::FloatMin,
        NumberKind::Signed => AmoOp::SignedMin,
        _ => AmoOp::UnsignedMin,
    }
}

#[inline(always)]
pub(crate) fn max_op<T: Word>() -> AmoOp {
    match T::NUMBER {
        NumberKind::Float => AmoOp::FloatMax,
        NumberKind::Signed => AmoOp::SignedMax,
        _ => AmoOp::UnsignedMax,
    }
}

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
    #[track_caller]
    pub fn load(self) -> Result<T> {
        self.fetching(AmoOp::Fetch, T::zeroed(), T::zeroed()).at_caller()
    }

    /// Sets it to `value`. Local: complete after the next quiet.
    #[inline(always)]
    #[track_caller]
    pub fn store(self, value: T) -> Result<()> {
        self.update(AmoOp::Set, value).at_caller()
    }

    /// Sets it to `value`, and gives the old value. Local, and complete on return.
    #[inline(always)]
    #[track_caller]
    pub fn swap(self, value: T) -> Result<T> {
        self.fetching(AmoOp::Swap, value, value).at_caller()
    }
}

macro_rules! arithmetic {
    ($($op:expr => $update:ident, $fetch:ident, $words:literal;)*) => {$(
        #[doc = concat!($words, ". Local: complete after the next quiet.")]
        #[inline(always)]
        #[track_caller]
        pub fn $update(self, operand: T) -> Result<()> {
            self.update($op, operand).at_caller()
        }

        #[doc = concat!($words, ", and gives the old value. Local, and complete on return.")]
        #[inline(always)]
        #[track_caller]
        pub fn $fetch(self, operand: T) -> Result<T> {
            self.fetching($op, operand, operand).at_caller()
        }
    )*};
}

#[expect(clippy::should_implement_trait, reason = "`add` is the standard's name, and gives no sum")]
impl<T: Word> Atomic<'_, T> {
    /// Sets it to `new` if it has the bits of `expected`, and gives the old value either way. Local, and complete on
    /// return.
    #[inline(always)]
    #[track_caller]
    pub fn compare_swap(self, expected: T, new: T) -> Result<T> {
        self.fetching(AmoOp::CompareSwap, new, expected).at_caller()
    }

    /// As [`Atomic::compare_swap`], and says whether it was set: the old value is `Ok` if so, and else `Err`. For a
    /// float, `==` cannot tell that, because of NaN and -0.
    #[inline(always)]
    #[track_caller]
    pub fn compare_exchange(self, expected: T, new: T) -> Result<std::result::Result<T, T>> {
        let old = self.compare_swap(expected, new)?;
        Ok(if old.to_word() == expected.to_word() { Ok(old) } else { Err(old) })
    }

    arithmetic! {
        add_op::<T>() => add, fetch_add, "Adds `operand`, wrapping if it is an integer";
        min_op::<T>() => min, fetch_min, "Keeps the [lesser](crate::op::Min) of it and `operand`";
        max_op::<T>() => max, fetch_max, "Keeps the [greater](crate::op::Max) of it and `operand`";
    }
}

impl<T: Integer> Atomic<'_, T> {
    arithmetic! {
        AmoOp::And => and, fetch_and, "Clears the bits that `operand` lacks";
        AmoOp::Or => or, fetch_or, "Sets the bits of `operand`";
        AmoOp::Xor => xor, fetch_xor, "Flips the bits of `operand`";
    }
}
