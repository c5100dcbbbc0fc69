//! Atomic operations on 32-bit and 64-bit words.

use bytemuck::{Pod, Zeroable};
use oneside_transports::{Amo, AmoOp, ContextOps, Mode, Remote, Shape, Width, copy};

use super::{RawContext, short};
use crate::error::{Error, ErrorKind, Result};
use crate::hooks::{self, Access, Argument, AtomicType, NumberKind};
use crate::job::stall;

/// A type that has atomic operations: an integer or a float of 32 or 64 bits.
pub trait Word: Pod + Send + Sync + sealed::Sealed {
    #[doc(hidden)]
    const WIDTH: Width;
    #[doc(hidden)]
    const NUMBER: NumberKind;
    #[doc(hidden)]
    fn to_word(self) -> u64;
    #[doc(hidden)]
    fn from_word(word: u64) -> Self;
}

/// The bits of a word whose type has been erased.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Untyped<Bits>(Bits);

mod sealed {
    pub trait Sealed {}
}

macro_rules! words {
    ($width:ident, $bits:ty: $($kind:ty as $number:ident),*) => {$(
        impl sealed::Sealed for $kind {}
        impl Word for $kind {
            const WIDTH: Width = Width::$width;
            const NUMBER: NumberKind = NumberKind::$number;
            #[inline(always)]
            fn to_word(self) -> u64 {
                bytemuck::cast::<Self, $bits>(self).into()
            }
            #[inline(always)]
            fn from_word(word: u64) -> Self {
                bytemuck::cast(word as $bits)
            }
        }
    )*};
}
words!(Four, u32: u32 as Unsigned, i32 as Signed, f32 as Float, Untyped<u32> as Unknown);
words!(Eight, u64: u64 as Unsigned, i64 as Signed, f64 as Float, Untyped<u64> as Unknown);
words!(Eight, u64: usize as Unsigned, isize as Signed);

#[inline(always)]
pub(super) fn amo<T: Word>(op: AmoOp, operand: T, compare: T) -> Amo {
    Amo { op, width: T::WIDTH, operand: operand.to_word(), compare: compare.to_word() }
}

impl RawContext {
    /// Performs `amo` with the CPU, if the near path serves the word.
    ///
    /// # Safety
    /// No plain reference covers the word on `pe`.
    #[inline(always)]
    unsafe fn near_atomic(&self, address: usize, amo: Amo, pe: usize) -> Option<u64> {
        if !address.is_multiple_of(amo.width as usize)
            || amo.op == AmoOp::Fetch && self.job.polling_needs_help()
        {
            return None;
        }
        let (near, word) = self.reach(&self.near_atomics, address, amo.width as usize, pe)?;
        // SAFETY: the word is aligned, and `reach` found it inside a segment.
        Some(unsafe { near.atomic(word, amo) })
    }

    /// As [`RawContext::near_atomic`] for one that fetches nothing, unless the queue wants to see it.
    ///
    /// # Safety
    /// No plain reference covers the word on `pe`.
    #[inline(always)]
    unsafe fn near_update(&self, address: usize, amo: Amo, pe: usize) -> Option<u64> {
        let width = amo.width as usize;
        let table = Some(&self.near_atomics).filter(|_| address.is_multiple_of(width))?;
        let (near, word) = self.reach(table, address, width, pe)?;
        // Stores overlap by themselves.
        if amo.op != AmoOp::Set && self.queue.is_sample_due(address) {
            return None;
        }
        // SAFETY: the word is aligned, and `reach` found it inside a segment.
        Some(unsafe { near.atomic(word, amo) })
    }

    /// Gives `amo` to the queue, if its word is aligned and mapped here.
    ///
    /// # Safety
    /// No plain reference covers the word on `pe` before the next quiet.
    #[inline(always)]
    unsafe fn enqueue(&self, address: usize, amo: Amo, pe: usize) -> Option<()> {
        let (near, width) = (self.near_atomics.get(pe)?, amo.width as usize);
        let place = self.job.segments.locate(address, width).filter(|_| address.is_multiple_of(width))?;
        // SAFETY: the word is aligned and inside a segment, and a quiet ends the stream.
        unsafe { self.queue.push(address, near.address(place)?, amo, near.wake_flags?) };
        Some(())
    }

    /// Whether the job's one tool has taken the update, which spares it the general path.
    ///
    /// # Safety
    /// No plain reference covers the word on `rank` before the next quiet.
    #[inline(always)]
    unsafe fn offer_update<T: Word>(&self, address: usize, op: AmoOp, operand: T, rank: usize) -> bool {
        let is_valid = address.is_multiple_of(size_of::<T>()) && rank < self.group.size();
        let Some(place) = self.job.segments.locate(address, size_of::<T>()).filter(|_| is_valid) else {
            return false;
        };
        let (pe, kind) = (self.group.members.pe(rank), [T::NUMBER as u8, self.group.domain as u8]);
        // SAFETY: the word was just checked, and no reference covers it.
        unsafe { self.ops_to(pe).offer_update(Remote { pe, place }, amo(op, operand, operand), kind) }
    }

    /// Performs `op` on `word` at `pe`, and gives the old value. `compare` is for [`AmoOp::CompareSwap`].
    ///
    /// # Safety
    /// No plain reference covers `word` on `pe`.
    #[inline(always)]
    pub unsafe fn atomic<T: Word>(
        &self,
        word: *const T,
        op: AmoOp,
        operand: T,
        compare: T,
        pe: usize,
    ) -> Result<T> {
        /// # Safety
        /// No plain reference covers `word` on `pe`.
        #[inline(never)]
        unsafe fn by_ops<T: Word>(
            word: *const T,
            op: AmoOp,
            operand: T,
            compare: T,
            pe: usize,
            context: &RawContext,
        ) -> Result<T> {
            let (mut old, amo) = (T::zeroed(), amo(op, operand, compare));
            let (word, to) = (word as usize, (&raw mut old).cast());
            // A plain fetch may be a poll, of which the general path takes note.
            let is_plain = op != AmoOp::Fetch && word.is_multiple_of(size_of::<T>());
            match context.far(word, size_of::<T>(), pe).filter(|_| is_plain) {
                // SAFETY: the word is aligned and inside a segment, and `old` is filled before this returns.
                Some((ops, at)) => unsafe { ops.atomic(at, amo, to, Mode::Blocking) }?,
                // SAFETY: no reference covers the word, and `old` is filled before this returns.
                None => unsafe { context.ops_atomic(word, T::NUMBER, amo, to, pe, Mode::Blocking) }?,
            }
            Ok(old)
        }
        // SAFETY: no reference covers the word.
        match unsafe { self.near_atomic(word as usize, amo(op, operand, compare), pe) } {
            Some(old) => Ok(T::from_word(old)),
            // SAFETY: no reference covers the word.
            None => unsafe { by_ops(word, op, operand, compare, pe, self) },
        }
    }

    /// Performs `op` on `word` at `pe`. It is complete after the next quiet.
    ///
    /// # Safety
    /// No plain reference covers `word` on `pe` before the next quiet.
    #[inline(always)]
    pub unsafe fn atomic_update<T: Word>(
        &self,
        word: *const T,
        op: AmoOp,
        operand: T,
        pe: usize,
    ) -> Result<()> {
        /// # Safety
        /// No plain reference covers `word` on `pe` before the next quiet.
        #[inline(never)]
        unsafe fn by_ops<T: Word>(
            word: *const T,
            operand: T,
            pe: usize,
            op: AmoOp,
            context: &RawContext,
        ) -> Result<()> {
            let (word, amo) = (word as usize, amo(op, operand, operand));
            // SAFETY: no reference covers the word before the next quiet.
            if unsafe { context.enqueue(word, amo, pe) }.is_some() {
                return Ok(());
            }
            // SAFETY: no reference covers the word before the next quiet.
            unsafe { not_queued(word, operand, pe, op, context) }
        }
        /// # Safety
        /// No plain reference covers `word` on `pe` before the next quiet.
        #[inline(never)]
        unsafe fn not_queued<T: Word>(
            word: usize,
            operand: T,
            pe: usize,
            op: AmoOp,
            context: &RawContext,
        ) -> Result<()> {
            // SAFETY: no reference covers the word before the next quiet.
            if hooks::has_one() && unsafe { context.offer_update(word, op, operand, pe) } {
                return Ok(());
            }
            let amo = amo(op, operand, operand);
            // SAFETY: no reference covers the word before the next quiet.
            if unsafe { context.batch_update(word, amo, pe) } {
                return Ok(());
            }
            // SAFETY: no reference covers the word before the next quiet, and nothing is fetched.
            unsafe { context.ops_atomic(word, T::NUMBER, amo, std::ptr::null_mut(), pe, Mode::Blocking) }
        }
        // SAFETY: no reference covers the word.
        match unsafe { self.near_update(word as usize, amo(op, operand, operand), pe) } {
            Some(_) => Ok(()),
            // SAFETY: no reference covers the word before the next quiet.
            None => unsafe {
                match op {
                    _ if self.short.atomics.is_none() => by_ops(word, operand, pe, op, self),
                    AmoOp::Set => short::update::<T, { AmoOp::Set as usize }>(word, operand, pe, self),
                    AmoOp::Add => short::update::<T, { AmoOp::Add as usize }>(word, operand, pe, self),
                    AmoOp::And => short::update::<T, { AmoOp::And as usize }>(word, operand, pe, self),
                    AmoOp::Or => short::update::<T, { AmoOp::Or as usize }>(word, operand, pe, self),
                    AmoOp::Xor => short::update::<T, { AmoOp::Xor as usize }>(word, operand, pe, self),
                    _ => by_ops(word, operand, pe, op, self),
                }
            },
        }
    }

    /// As [`RawContext::atomic`], but the old value is in `fetched` only after the next quiet.
    ///
    /// # Safety
    /// No plain reference covers `word` on `pe`, and `fetched` is writable, and left alone, until then.
    #[inline(always)]
    pub unsafe fn atomic_nbi<T: Word>(
        &self,
        fetched: *mut T,
        word: *const T,
        op: AmoOp,
        operand: T,
        compare: T,
        pe: usize,
    ) -> Result<()> {
        if fetched.is_null() {
            return Err(Error::bad_argument("fetch", "NULL", "give a variable for the old value"));
        }
        let (word, amo) = (word as usize, amo(op, operand, compare));
        // SAFETY: no reference covers the word.
        let Some(old) = (unsafe { self.near_atomic(word, amo, pe) }) else {
            // SAFETY: until the next quiet no reference covers the word, and `fetched` is lent.
            return unsafe { self.ops_atomic(word, T::NUMBER, amo, fetched.cast(), pe, Mode::Nbi) };
        };
        // SAFETY: `fetched` is writable, and a word has no padding.
        unsafe { copy::store(fetched, T::from_word(old)) };
        Ok(())
    }

    /// # Safety
    /// Until the operation is complete, no plain reference covers the word on `rank`, and `fetched` is null
    /// or lent.
    #[inline(never)]
    pub(super) unsafe fn ops_atomic(
        &self,
        address: usize,
        number: NumberKind,
        amo: Amo,
        fetched: *mut u8,
        rank: usize,
        mode: Mode,
    ) -> Result<()> {
        let (pe, width) = (self.group.pe(rank)?, amo.width as usize);
        let polls = amo.op == AmoOp::Fetch && mode == Mode::Blocking && self.job.polling_needs_help();
        if polls {
            self.job.assist_polling(pe == self.job.pe);
        }
        if hooks::is_on() {
            let remote = Argument::bytes("the atomic's word", address, width);
            let atomic = Some(AtomicType { number, domain: self.group.domain });
            hooks::access(&Access { pe, remote, local: None, signal: None, atomic })?;
        }
        let only_reads = amo.op == AmoOp::Fetch && !fetched.is_null();
        match self.job.locate_words(address, 1, width) {
            // SAFETY: the word was just checked, no reference covers it, and `fetched` is null or lent.
            Ok(place) => unsafe { self.ops_to(pe).atomic(Remote { pe, place }, amo, fetched, mode) }?,
            Err(error) if only_reads && matches!(error.kind(), ErrorKind::ReadOnly { .. }) => {
                let shape = Shape::contiguous(width);
                match self.job.relocated(address) {
                    Some(place) => {
                        // SAFETY: the place is that of each PE's copy of the constant, and `fetched` is lent.
                        unsafe { self.ops_to(pe).read(Remote { pe, place }, fetched, shape, mode) }?
                    }
                    // SAFETY: the word is a constant, which this PE has too, and `fetched` is lent.
                    None => unsafe { copy::bytes(fetched, address as *const u8, width) },
                }
            }
            Err(error) => return Err(error),
        }
        if polls && !fetched.is_null() {
            // SAFETY: the fetch has just filled these bytes.
            stall::polled(unsafe { std::slice::from_raw_parts(fetched, width) });
        }
        Ok(())
    }
}
