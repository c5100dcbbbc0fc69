//! Atomic memory operations, as data and as CPU instructions.
//!
//! Every operation works on bits: the only ones that floats have are fetch, set and swap.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

/// What an atomic operation does to its word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
}

impl AmoOp {
    /// Every operation, at the index of its discriminant.
    pub const ALL: [Self; 8] =
        [Self::Fetch, Self::Set, Self::Swap, Self::CompareSwap, Self::Add, Self::And, Self::Or, Self::Xor];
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
        // SAFETY: the caller's promise.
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

macro_rules! apply {
    ($amo:expr, $word:expr, $bits:ty) => {{
        let (word, operand) = ($word, $amo.operand as $bits);
        u64::from(match $amo.op {
            AmoOp::Fetch => word.load(Ordering::Acquire),
            AmoOp::Set => {
                word.store(operand, Ordering::Release);
                0
            }
            AmoOp::Swap => word.swap(operand, Ordering::AcqRel),
            AmoOp::CompareSwap => word
                .compare_exchange($amo.compare as $bits, operand, Ordering::AcqRel, Ordering::Acquire)
                .unwrap_or_else(|seen: $bits| seen),
            AmoOp::Add => word.fetch_add(operand, Ordering::AcqRel),
            AmoOp::And => word.fetch_and(operand, Ordering::AcqRel),
            AmoOp::Or => word.fetch_or(operand, Ordering::AcqRel),
            AmoOp::Xor => word.fetch_xor(operand, Ordering::AcqRel),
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
            // SAFETY: the caller's promise.
            Width::Four => apply!(self, unsafe { AtomicU32::from_ptr(word.cast()) }, u32),
            // SAFETY: the caller's promise.
            Width::Eight => apply!(self, unsafe { AtomicU64::from_ptr(word.cast()) }, u64),
        }
    }
}
