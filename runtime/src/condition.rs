//! Waiting for, and testing, this PE's own variables.

use std::cell::Cell;
use std::sync::atomic::{Ordering, fence};

use bytemuck::Pod;
use oneside_transports::copy;

use crate::error::{Error, Result};
use crate::hooks;
use crate::job::{Job, WaitReason, stall};

/// How a variable is compared with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Cmp {
    /// `==`
    Eq,
    /// `!=`
    Ne,
    /// `>`
    Gt,
    /// `>=`
    Ge,
    /// `<`
    Lt,
    /// `<=`
    Le,
}

/// The value of an integer of any type of up to 64 bits.
fn number<T: Pod + Ord>(value: T) -> i128 {
    let mut bytes = [if value < T::zeroed() { 0xff } else { 0 }; 16];
    let own = bytemuck::bytes_of(&value);
    let start = if cfg!(target_endian = "big") { bytes.len().saturating_sub(own.len()) } else { 0 };
    bytes[start..].iter_mut().zip(own).for_each(|(to, from)| *to = *from);
    i128::from_ne_bytes(bytes)
}

impl Cmp {
    fn symbol(self) -> &'static str {
        ["==", "!=", ">", ">=", "<", "<="][self as usize]
    }

    /// Without a branch on `self`, which would sit in the loop that spins.
    #[inline(always)]
    fn holds<T: Ord>(self, seen: T, value: T) -> bool {
        const LESS: u8 = 1;
        const EQUAL: u8 = 2;
        const GREATER: u8 = 4;
        let accepted = match self {
            Self::Eq => EQUAL,
            Self::Ne => LESS | GREATER,
            Self::Gt => GREATER,
            Self::Ge => GREATER | EQUAL,
            Self::Lt => LESS,
            Self::Le => LESS | EQUAL,
        };
        accepted >> (seen.cmp(&value) as i8 + 1) & 1 != 0
    }
}

/// One symmetric variable of this PE, and what is asked of it.
pub struct Condition<T> {
    job: &'static Job,
    variable: *const T,
    cmp: Cmp,
    value: T,
    between_looks: fn(),
}

/// Ends a thread that has been cancelled. Only a `cancellable` wait calls it.
fn act_on_cancellation() {
    // SAFETY: only a `cancellable` wait comes here, whose caller's frames may be unwound. Those of a wait
    // hold only guards.
    unsafe { oneside_process::cancellation_point() }
}

impl<T: Pod + Ord> Condition<T> {
    /// Checks that `variable` is symmetric and aligned.
    ///
    /// # Safety
    /// No mutable reference covers it while this lives.
    #[inline(always)]
    pub unsafe fn new(job: &'static Job, variable: *const T, cmp: Cmp, value: T) -> Result<Self> {
        job.locate_words(variable as usize, 1, size_of::<T>())?;
        Ok(Self { job, variable, cmp, value, between_looks: || () })
    }

    /// Lets `pthread_cancel` end a thread that waits for it.
    ///
    /// # Safety
    /// The waiting thread's frames may be unwound, up to the program's.
    #[inline(always)]
    pub unsafe fn cancellable(self) -> Self {
        Self { between_looks: act_on_cancellation, ..self }
    }

    #[inline(always)]
    fn met(&self) -> Option<T> {
        // SAFETY: the variable was found in symmetric memory, and any bits are a valid `T`.
        let seen = unsafe { copy::load(self.variable) };
        self.cmp.holds(seen, self.value).then(|| {
            fence(Ordering::Acquire);
            self.tell_tools(self.cmp == Cmp::Eq);
            seen
        })
    }

    #[inline(always)]
    fn tell_tools(&self, is_equal: bool) {
        let (address, value) = (self.variable as usize, self.value);
        hooks::tell(move |hooks| {
            hooks.word_observed(address, size_of::<T>(), is_equal.then(|| number(value) as u64))
        });
    }

    /// Waits until it holds, and gives the value that made it so.
    #[inline(always)]
    pub fn wait(&self) -> T {
        let Self { job, variable, cmp, value, between_looks } = *self;
        let describe = move || {
            // SAFETY: `new` found the variable in symmetric memory, and any bits are a valid `T`.
            let seen = unsafe { copy::load(variable) };
            format!("until {variable:p} {} {}; it is {}", cmp.symbol(), number(value), number(seen))
        };
        job.wait(WaitReason { describe: &describe, between_looks, ..job.for_store() }, move || {
            Self { job, variable, cmp, value, between_looks }.met()
        })
    }

    /// The variable's value, if it holds now.
    #[inline(always)]
    pub fn test(&self) -> Option<T> {
        test(
            self.job,
            || self.met(),
            |held| {
                // A loop may just as well end when its test fails.
                if !held {
                    self.tell_tools(false);
                }
                self.note_poll()
            },
        )
    }

    fn note_poll(&self) {
        // SAFETY: `new` found the variable in symmetric memory, and any bits are a valid `T`.
        stall::polled(bytemuck::bytes_of(&unsafe { copy::load(self.variable) }));
    }
}

#[inline(always)]
fn test<R>(job: &Job, mut met: impl FnMut() -> Option<R>, note_poll: impl FnOnce(bool)) -> Option<R> {
    let outcome = met();
    if !job.polling_needs_help() {
        return outcome;
    }
    let outcome = outcome.or_else(|| {
        job.assist_polling(true);
        met()
    });
    note_poll(outcome.is_some());
    outcome
}

/// What several variables are compared with.
#[derive(Clone, Copy, Debug)]
pub enum Operands<T> {
    /// The same value.
    One(T),
    /// An array with a value for each.
    Each(*const T),
}

/// An array of symmetric variables of this PE, and what is asked of those that are not excluded.
pub struct Conditions<T> {
    job: &'static Job,
    variables: *const T,
    count: usize,
    excluded: *const i32,
    cmp: Cmp,
    operands: Operands<T>,
    between_looks: fn(),
}

impl<T: Pod + Ord> Conditions<T> {
    /// Checks that the variables are symmetric and aligned. A nonzero in `excluded` leaves one out.
    ///
    /// # Safety
    /// While this lives, no mutable reference covers the variables, and `excluded`, unless it is null, and
    /// an array of operands are readable for `count` elements.
    pub unsafe fn new(
        job: &'static Job,
        variables: *const T,
        count: usize,
        excluded: *const i32,
        cmp: Cmp,
        operands: Operands<T>,
    ) -> Result<Self> {
        if count > 0 {
            job.locate_words(variables as usize, count, size_of::<T>())?;
            if matches!(operands, Operands::Each(values) if values.is_null()) {
                return Err(Error::bad_argument("cmp_values", "NULL", "give a value for each variable"));
            }
        }
        Ok(Self { job, variables, count, excluded, cmp, operands, between_looks: || () })
    }

    /// As [`Condition::cancellable`].
    ///
    /// # Safety
    /// The waiting thread's frames may be unwound, up to the program's.
    pub unsafe fn cancellable(self) -> Self {
        Self { between_looks: act_on_cancellation, ..self }
    }

    /// The variables that are included, among `indices`.
    fn included(&self, indices: impl Iterator<Item = usize>) -> impl Iterator<Item = (usize, Condition<T>)> {
        // SAFETY: every index is below `count`, for which `new` was given the exclusions, unless they are null.
        let is_included =
            |&index: &usize| self.excluded.is_null() || unsafe { self.excluded.add(index).read() } == 0;
        indices.filter(is_included).map(|index| {
            let value = match self.operands {
                Operands::One(value) => value,
                // SAFETY: every index is below `count`, for which `new` was given the operands.
                Operands::Each(values) => unsafe { values.add(index).read() },
            };
            let Self { job, cmp, between_looks, .. } = *self;
            (
                index,
                Condition { job, variable: self.variables.wrapping_add(index), cmp, value, between_looks },
            )
        })
    }

    fn met(&self, indices: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
        self.included(indices).filter_map(|(index, condition)| condition.met().map(|_| index))
    }

    /// What `met` gives: now, or if `block`, when it first gives something and unless nothing is included.
    fn settle<R>(&self, block: bool, met: impl FnMut() -> Option<R>) -> Option<R> {
        self.included(0..self.count).next()?;
        let describe = || {
            let operand = match self.operands {
                Operands::One(value) => number(value).to_string(),
                Operands::Each(_) => "a value each".into(),
            };
            format!("{} variables at {:p}, until {} {operand}", self.count, self.variables, self.cmp.symbol())
        };
        if block {
            let reason =
                WaitReason { describe: &describe, between_looks: self.between_looks, ..self.job.for_store() };
            Some(self.job.wait(reason, met))
        } else {
            test(self.job, met, stall::tested)
        }
    }

    /// Whether each holds. With `block`, waits for each in turn.
    pub fn all(&self, block: bool) -> bool {
        let conditions = || self.included(0..self.count).map(|(_, condition)| condition);
        if block {
            conditions().for_each(|condition| _ = condition.wait());
        }
        block
            || test(self.job, || conditions().all(|each| each.met().is_some()).then_some(()), stall::tested)
                .is_some()
    }

    /// The index of one that holds. The search starts at random, so repeated calls find each in time.
    pub fn any(&self, block: bool) -> Option<usize> {
        thread_local!(static RANDOM: Cell<u64> = const { Cell::new(0) });
        // Counting would fall in step with a program that alternates between arrays.
        RANDOM.set(RANDOM.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
        let first = ((u128::from(RANDOM.get()) * self.count as u128) >> 64) as usize;
        self.settle(block, || self.met((first..self.count).chain(0..first)).next())
    }

    /// Stores the indices of all that hold, and gives their number.
    ///
    /// # Safety
    /// `indices` is writable for as many elements as there are variables.
    pub unsafe fn some(&self, block: bool, indices: *mut usize) -> Result<usize> {
        if indices.is_null() && self.count > 0 {
            return Err(Error::bad_argument("indices", "NULL", "give an array with room for every index"));
        }
        // SAFETY: `indices` has room for every variable, and no index comes twice.
        let store = |(slot, index)| unsafe { indices.add(slot).write(index) };
        Ok(self
            .settle(block, || {
                Some(self.met(0..self.count).enumerate().map(store).count()).filter(|&found| found > 0)
            })
            .unwrap_or(0))
    }
}

impl Job {
    /// Reads a signal of this PE. As programs call this in loops, it also does what a wait would.
    ///
    /// # Safety
    /// No mutable reference covers it.
    pub unsafe fn poll_signal(&'static self, signal: *const u64) -> Result<u64> {
        // SAFETY: no mutable reference covers the signal during this call.
        let always = unsafe { Condition::new(self, signal, Cmp::Ge, 0) }?;
        if self.polling_needs_help() {
            self.assist_polling(true);
            always.note_poll();
        }
        Ok(always.wait())
    }
}
