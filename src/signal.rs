//! Waiting for this PE's own words, and signals: words that tell a PE that a put has landed.

use std::ops::RangeBounds;

use oneside_runtime::{Cmp, Mode, Result, SignalOp};

use super::{Integer, SymVec, indices};
use crate::backend::{WordTest, or_end};
use crate::caller::{AtCaller, at_caller};

impl<T: Integer> SymVec<'_, T> {
    /// The index of one of the `count` elements from `at` that compares so, and its value if it is alone.
    #[inline]
    fn watch(
        &self,
        call: &'static str,
        (at, count): (usize, usize),
        cmp: Cmp,
        value: T,
        block: bool,
    ) -> Result<Option<(usize, T)>> {
        let test = WordTest {
            words: self.address(at, count)?.cast(),
            count,
            wide: size_of::<T>() == 8,
            signed: T::from_word(u64::MAX) < T::zeroed(),
            cmp,
            value: value.to_word(),
            block,
        };
        // SAFETY: the words are in the vector, which is no mutable slice while it is borrowed.
        let passed = unsafe { self.backend.test_words(call, test) }?;
        Ok(passed.map(|word| (at + word.index, T::from_word(word.value))))
    }

    /// Waits until this PE's element `at` compares so with `value`, and gives that element. Local.
    #[inline]
    #[track_caller]
    pub fn wait_until(&self, at: usize, cmp: Cmp, value: T) -> Result<T> {
        Ok(self
            .watch("wait_until", (at, 1), cmp, value, true)
            .at_caller()?
            .expect("a wait ends only when it is met")
            .1)
    }

    /// Waits until one of this PE's elements in `range` compares so with `value`, and gives its index, or
    /// `None` if the range is empty. Local.
    #[track_caller]
    pub fn wait_any(&self, range: impl RangeBounds<usize>, cmp: Cmp, value: T) -> Result<Option<usize>> {
        at_caller(|| {
            Ok(self.watch("wait_any", indices::bound(range, self.len())?, cmp, value, true)?.map(|met| met.0))
        })
    }

    /// As [`SymVec::wait_any`], but gives `None` rather than wait. Local.
    #[track_caller]
    pub fn test_any(&self, range: impl RangeBounds<usize>, cmp: Cmp, value: T) -> Result<Option<usize>> {
        at_caller(|| {
            Ok(self
                .watch("test_any", indices::bound(range, self.len())?, cmp, value, false)?
                .map(|met| met.0))
        })
    }
}

/// A `u64` on every PE, which [`SymVec::put_signal`] updates. See [`World::signal`](super::World::signal).
///
/// ```
/// # use oneside::{Cmp, SignalOp};
/// # oneside::run(|world| -> oneside::Result<()> {
/// let (inbox, arrived) = (world.alloc::<u8>(2)?, world.signal()?);
/// inbox.put_signal((world.pe() + 1) % world.npes(), 0, b"hi", &arrived, SignalOp::Set(1))?;
/// arrived.wait_until(Cmp::Eq, 1);
/// assert_eq!(inbox.to_vec(world.pe(), ..)?, b"hi");
/// # Ok(()) });
/// ```
#[derive(Debug)]
pub struct Signal<'world>(pub(crate) SymVec<'world, u64>);

impl Signal<'_> {
    /// Its value on this PE. Local.
    pub fn fetch(&self) -> u64 {
        or_end("fetch", self.0.watch("fetch", (0, 1), Cmp::Ge, 0, false)).expect("no value is below 0").1
    }

    /// Waits until its value on this PE compares so with `value`, and gives that value. Local.
    #[inline]
    pub fn wait_until(&self, cmp: Cmp, value: u64) -> u64 {
        or_end("wait_until", self.0.wait_until(0, cmp, value))
    }

    /// Updates it on `pe`, with no payload. Local: complete after the next quiet or barrier.
    #[inline]
    #[track_caller]
    pub fn update(&self, pe: usize, op: SignalOp) -> Result<()> {
        // SAFETY: a signal is never a slice, and there is no payload.
        unsafe { self.0.context.put_signal(self.0.start, &[], (self.0.start, op), pe, Mode::Blocking) }
            .at_caller()
    }
}
