//! Atomic memory operations, as data and as CPU instructions.
//!
//! The standard's operations work on bits. The others need the word's type, and say it in their names.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use atomic::Atomic;
use bytemuck::{CheckedBitPattern, Pod};

// A lock would exclude nothing in another process.
static_assertions::const_assert!(Atomic::<f32>::is_lock_free() && Atomic::<f64>::is_lock_free());

/// What an atomic operation does to its word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern)]
#[repr(u8)]
pub enum AmoOp {
    /// Reads it.
    Fetch,
    /// Writes it, and yields nothing.
    Set,
    /// Writes it.
    Swap,
    /// Writes it if it equals [`Amo::compare`].
    CompareSwap,
    /// Adds, wrapping.
    Add,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
    /// Keeps the lesser unsigned integer.
    UnsignedMin,
    /// Keeps the greater unsigned integer.
    UnsignedMax,
    /// Keeps the lesser signed integer.
    SignedMin,
    /// Keeps the greater signed integer.
    SignedMax,
    /// Adds a float.
    FloatAdd,
    /// Keeps the lesser float: NaN if either is, and -0 rather than +0.
    FloatMin,
    /// Keeps the greater float: NaN if either is, and +0 rather than -0.
    FloatMax,
}

impl AmoOp {
    /// The operations of OpenSHMEM, which are all that a provider or a C program is asked for.
    pub const STANDARD: [Self; 8] =
        [Self::Fetch, Self::Set, Self::Swap, Self::CompareSwap, Self::Add, Self::And, Self::Or, Self::Xor];

    /// Whether it is among [`AmoOp::STANDARD`].
    #[inline(always)]
    pub fn is_standard(self) -> bool {
        usize::from(self as u8) < Self::STANDARD.len()
    }
}

/// The size of an atomic word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Width {
    /// 32 bits.
    Four = 4,
    /// 64 bits.
    Eight = 8,
}

impl Width {
    /// Stores the low bits of `value` as a word of this size.
    ///
    /// # Safety
    /// `to` is writable for that many bytes, at any alignment.
    #[inline(always)]
    pub unsafe fn store(self, to: *mut u8, value: u64) {
        // SAFETY: `to` is writable for this width, and an integer has no padding.
        unsafe {
            match self {
                Self::Four => crate::copy::store(to.cast(), value as u32),
                Self::Eight => crate::copy::store(to.cast(), value),
            }
        }
    }
}

/// One atomic operation. A 32-bit word uses the low halves of the values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Amo {
    /// The operation.
    pub op: AmoOp,
    /// The size of its word.
    pub width: Width,
    /// What it writes, adds or combines.
    pub operand: u64,
    /// What [`AmoOp::CompareSwap`] expects.
    pub compare: u64,
}

/// The same word with another type.
#[inline(always)]
fn typed<T: Pod, Bits>(word: &Bits) -> &Atomic<T> {
    const { assert!(size_of::<T>() == size_of::<Bits>() && align_of::<T>() <= align_of::<Bits>()) };
    // SAFETY: `Bits` is an atomic integer, and `Atomic` a transparent cell of that size, valid with any bits.
    unsafe { &*std::ptr::from_ref(word).cast() }
}

/// Replaces the word with what `combine` makes of it, and gives the old value.
#[inline(always)]
fn update<T: Pod>(word: &Atomic<T>, combine: impl Fn(T) -> T) -> T {
    word.fetch_update(Ordering::AcqRel, Ordering::Acquire, |old| Some(combine(old))).unwrap_or_else(|old| old)
}

macro_rules! apply {
    ($amo:expr, $word:expr, $bits:ty, $signed:ty, $float:ty) => {{
        let (word, operand) = ($word, $amo.operand as $bits);
        let float = <$float>::from_bits(operand);
        let extreme = |keeps: fn(std::cmp::Ordering) -> bool| {
            let choose = |old: $float| {
                if old.is_nan() || !float.is_nan() && keeps(old.total_cmp(&float)) { old } else { float }
            };
            update(typed(word), choose).to_bits()
        };
        u64::from(match $amo.op {
            AmoOp::Fetch => word.load(Ordering::Acquire),
            AmoOp::Set => {
                word.store(operand, Ordering::Release);
                0
            }
            AmoOp::Swap => word.swap(operand, Ordering::AcqRel),
            AmoOp::CompareSwap => word
                .compare_exchange($amo.compare as $bits, operand, Ordering::AcqRel, Ordering::Acquire)
                .unwrap_or_else(|seen| seen),
            AmoOp::Add => word.fetch_add(operand, Ordering::AcqRel),
            AmoOp::And => word.fetch_and(operand, Ordering::AcqRel),
            AmoOp::Or => word.fetch_or(operand, Ordering::AcqRel),
            AmoOp::Xor => word.fetch_xor(operand, Ordering::AcqRel),
            AmoOp::UnsignedMin => word.fetch_min(operand, Ordering::AcqRel),
            AmoOp::UnsignedMax => word.fetch_max(operand, Ordering::AcqRel),
            AmoOp::SignedMin => {
                typed::<$signed, _>(word).fetch_min(operand as $signed, Ordering::AcqRel) as $bits
            }
            AmoOp::SignedMax => {
                typed::<$signed, _>(word).fetch_max(operand as $signed, Ordering::AcqRel) as $bits
            }
            AmoOp::FloatAdd => update(typed(word), |old: $float| old + float).to_bits(),
            AmoOp::FloatMin => extreme(std::cmp::Ordering::is_le),
            AmoOp::FloatMax => extreme(std::cmp::Ordering::is_ge),
        })
    }};
}

impl Amo {
    /// Performs the operation with the CPU, and returns the word's old value.
    ///
    /// # Safety
    /// `word` is mapped, aligned to the width, and covered by no plain reference.
    #[inline(always)]
    pub unsafe fn apply(self, word: *mut u8) -> u64 {
        match self.width {
            // SAFETY: the word is mapped, aligned to 4 bytes, and covered by no plain reference.
            Width::Four => apply!(self, unsafe { AtomicU32::from_ptr(word.cast()) }, u32, i32, f32),
            // SAFETY: the word is mapped, aligned to 8 bytes, and covered by no plain reference.
            Width::Eight => apply!(self, unsafe { AtomicU64::from_ptr(word.cast()) }, u64, i64, f64),
        }
    }

    /// What the operation would leave in a word that holds `old`.
    pub fn outcome(self, mut old: u64) -> u64 {
        // SAFETY: it is an aligned local, whose low half comes first.
        unsafe { self.apply((&raw mut old).cast()) };
        old
    }
}
