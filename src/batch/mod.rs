//! Operations on many elements of a [`Global`] at once. Every index is checked before any element is touched.

mod dense;

use bytemuck::Pod;
use oneside_runtime::{AmoOp, ErrorKind, Mode, Result, Word};
use oneside_transports::Action;

use crate::atomic::{add_op, max_op, min_op};
use crate::backend::{BatchCall, ElementOp, outcome};
use crate::caller::{AtCaller, at_caller};
use crate::{Global, Integer};

/// Where an atomic is made of compare-and-swaps, so many are tried at a time. More would fail more often.
const SWAPS_AT_ONCE: usize = 4096;

pub(crate) fn same_length(named: usize, slice: usize) -> Result<()> {
    if named == slice { Ok(()) } else { Err(ErrorKind::LengthMismatch { range: named, slice }.into()) }
}

impl<T: Pod> Global<'_, T> {
    /// The number of PEs that have elements, if the indices and both lengths suit `action`.
    fn check(&self, action: Action, at: &[usize], operands: usize, out: usize) -> Result<usize> {
        let distribution = self.distribution;
        same_length(at.len() * action.operands(), operands)?;
        same_length(if action.fetches() { at.len() } else { 0 }, out)?;
        if at.iter().fold(false, |outside, &index| outside | (index >= distribution.len())) {
            at.iter().try_for_each(|&index| distribution.locate(index).map(drop))?;
        }
        let npes = distribution.pes_in_use().min(crate::npes());
        if npes < distribution.pes_in_use()
            && let Some((pe, _)) = at.iter().copied().map(distribution.locator()).find(|&(pe, _)| pe >= npes)
        {
            return Err(ErrorKind::NoSuchPe { pe: pe as isize, size: npes }.into());
        }
        Ok(npes)
    }

    /// # Safety
    /// `T` is a word if the action is atomic, and `single` does that action on the default context.
    unsafe fn batch(
        &self,
        (call, action): (&'static str, Action),
        at: &[usize],
        operands: &[T],
        out: &mut [T],
        single: ElementOp<'_, T>,
    ) -> Result<()> {
        let npes = self.check(action, at, operands.len(), out.len())?;
        let (context, start, len) = (self.vector.context, self.vector.start, self.vector.len());
        let batch = BatchCall { call, context, start, len, npes, own: crate::pe(), action, single };
        // SAFETY: `check` found both lengths right, and each index in the array and on a PE. `global` found the array in
        // the vector. While this PE can borrow that no PE has a slice of it, but in a frozen epoch, which only gathers.
        unsafe { batch.run(at, self.distribution.locator(), operands, out) }
    }

    /// Copies the elements `at` to `out`, which is as long. Local, and complete on return.
    ///
    /// Like every batch operation, it prefetches on a node and shares packets over a network, and a bad index is an
    /// error before anything is changed.
    ///
    /// ```
    /// # oneside::run(|world| -> oneside::Result<()> {
    /// let bins = oneside::Distribution::cyclic(10, world.npes());
    /// let vector = world.alloc::<f64>(bins.part_len())?;
    /// let histogram = vector.global(bins)?;
    /// histogram.scatter_add(&[7, 2, 7], &[0.5, 4.0, 0.5])?;
    /// world.barrier();
    /// let mut out = [0.0; 2];
    /// histogram.gather(&[7, 3], &mut out)?;
    /// assert_eq!(out, [world.npes() as f64, 0.0]);
    /// # Ok(()) });
    /// ```
    #[track_caller]
    pub fn gather(&self, at: &[usize], out: &mut [T]) -> Result<()> {
        if self.is_worth_copying(at.len()) {
            return self.gather_from_copy(at, out).at_caller();
        }
        let single = |element: *mut T, pe, _: &[T], fetched: *mut T| {
            // SAFETY: the batch gives an element of the vector, and room that it keeps until it has quieted.
            unsafe {
                self.vector.context.get(std::slice::from_raw_parts_mut(fetched, 1), element, pe, Mode::Nbi)
            }
        };
        // SAFETY: `single` is a read.
        unsafe { self.batch(("gather", Action::Read), at, &[], out, &single) }.at_caller()
    }

    /// Sets the elements `at` to `values`, which is as long. One that is named twice gets its last value. Local:
    /// they are there after the next quiet or barrier.
    #[track_caller]
    pub fn scatter(&self, at: &[usize], values: &[T]) -> Result<()> {
        // SAFETY: the batch gives an element of the vector, and the put is blocking.
        let single = |element, pe, value: &[T], _| unsafe {
            self.vector.context.put(element, value, pe, Mode::Blocking)
        };
        // SAFETY: `single` is a write.
        unsafe { self.batch(("scatter", Action::Write), at, values, &mut [], &single) }.at_caller()
    }
}

macro_rules! in_bulk {
    ($($op:expr => $update:ident, $fetch:ident, $single:literal;)*) => {$(
        #[doc = concat!("[`Atomic::", $single, "`](crate::Atomic::", $single, ") on each of the elements `at`,")]
        /// with its own of `values`. Indices may repeat. Local: complete after the next quiet or barrier.
        #[track_caller]
        pub fn $update(&self, at: &[usize], values: &[T]) -> Result<()> {
            self.atomics(stringify!($update), Action::Update($op), at, values, &mut []).at_caller()
        }

        #[doc = concat!("As [`Global::", stringify!($update), "`], and gives the old values in `old`.")]
        /// Those on one element take effect in any order. Local, and complete on return.
        #[track_caller]
        pub fn $fetch(&self, at: &[usize], values: &[T], old: &mut [T]) -> Result<()> {
            self.atomics(stringify!($fetch), Action::Fetch($op), at, values, old).at_caller()
        }
    )*};
}

impl<T: Word> Global<'_, T> {
    fn atomics(
        &self,
        call: &'static str,
        action: Action,
        at: &[usize],
        operands: &[T],
        old: &mut [T],
    ) -> Result<()> {
        if action == Action::Update(AmoOp::Add) && self.is_dense(at.len()) {
            return self.add_sums(call, at, operands);
        }
        let context = self.vector.context;
        if let Action::Update(op) | Action::Fetch(op) = action
            && !context.has_atomic(op)
        {
            self.check(action, at, operands.len(), old.len())?;
            let mut old = old.chunks_mut(SWAPS_AT_ONCE);
            let mut chunks = at.chunks(SWAPS_AT_ONCE).zip(operands.chunks(SWAPS_AT_ONCE));
            return chunks.try_for_each(|(at, operands)| {
                self.by_compare_swap(op, at, operands, old.next().unwrap_or_default())
            });
        }
        let single = |word, pe, operands: &[T], fetched| {
            let [compare, operand] =
                [operands.first(), operands.last()].map(|given| *given.unwrap_or(&T::zeroed()));
            match action {
                // SAFETY: the batch gives an element of the vector.
                Action::Update(op) => unsafe { context.atomic_update(word, op, operand, pe) },
                // SAFETY: the batch gives an element of the vector, and room that it keeps until it has quieted.
                Action::Fetch(op) => unsafe { context.atomic_nbi(word, op, [operand, compare], fetched, pe) },
                Action::Read | Action::Write => unreachable!("they are no atomics"),
            }
        };
        // SAFETY: `T` is a word, and `single` does the action.
        unsafe { self.batch((call, action), at, operands, old, &single) }
    }

    /// Makes `op` of rounds of compare-and-swaps, with one for all the operands of an element. `old` may be empty.
    fn by_compare_swap(&self, op: AmoOp, at: &[usize], operands: &[T], old: &mut [T]) -> Result<()> {
        let mut order: Vec<_> = (0..at.len()).collect();
        order.sort_by_key(|&nth| at[nth]);
        let mut left: Vec<_> = order.chunk_by(|&a, &b| at[a] == at[b]).collect();
        let indices = |left: &[&[usize]]| left.iter().map(|same| at[same[0]]).collect::<Vec<_>>();
        let mut expected = vec![T::zeroed(); left.len()];
        self.gather_atomic(&indices(&left), &mut expected)?;
        while !left.is_empty() {
            let mut apply = |value: T, &nth: &usize| {
                old.get_mut(nth).into_iter().for_each(|old| *old = value);
                outcome(op, value, operands[nth])
            };
            let new: Vec<_> = left
                .iter()
                .zip(&expected)
                .map(|(same, &value)| same.iter().fold(value, &mut apply))
                .collect();
            let mut seen = expected.clone();
            self.scatter_compare_swap(&indices(&left), &expected, &new, &mut seen)?;
            let failed = (0..left.len()).filter(|&nth| seen[nth].to_word() != expected[nth].to_word());
            (left, expected) = failed.map(|nth| (left[nth], seen[nth])).unzip();
        }
        Ok(())
    }

    /// As [`Global::gather`], with an [`Atomic::load`](crate::Atomic::load) of each element, for those that other
    /// PEs may be updating. Local, and complete on return.
    #[track_caller]
    pub fn gather_atomic(&self, at: &[usize], out: &mut [T]) -> Result<()> {
        self.atomics("gather_atomic", Action::Fetch(AmoOp::Fetch), at, &[], out).at_caller()
    }

    /// [`Atomic::store`](crate::Atomic::store) on each of the elements `at`, with its own of `values`. One that is
    /// named twice gets either value. Local: complete after the next quiet or barrier.
    #[track_caller]
    pub fn scatter_atomic(&self, at: &[usize], values: &[T]) -> Result<()> {
        self.atomics("scatter_atomic", Action::Update(AmoOp::Set), at, values, &mut []).at_caller()
    }

    /// As [`Global::scatter_atomic`], and gives the old values in `old`. Local, and complete on return.
    #[track_caller]
    pub fn scatter_swap(&self, at: &[usize], values: &[T], old: &mut [T]) -> Result<()> {
        self.atomics("scatter_swap", Action::Fetch(AmoOp::Swap), at, values, old).at_caller()
    }

    /// [`Atomic::compare_swap`](crate::Atomic::compare_swap) on each of the elements `at`, with its own of
    /// `expected` and `new`, and gives the old values in `old`. Local, and complete on return.
    #[track_caller]
    pub fn scatter_compare_swap(&self, at: &[usize], expected: &[T], new: &[T], old: &mut [T]) -> Result<()> {
        at_caller(|| {
            same_length(at.len(), expected.len()).and(same_length(at.len(), new.len()))?;
            let pairs: Vec<_> = expected.iter().zip(new).map(|(&expected, &new)| [expected, new]).collect();
            self.atomics(
                "scatter_compare_swap",
                Action::Fetch(AmoOp::CompareSwap),
                at,
                pairs.as_flattened(),
                old,
            )
        })
    }

    in_bulk! {
        add_op::<T>() => scatter_add, scatter_fetch_add, "add";
        min_op::<T>() => scatter_min, scatter_fetch_min, "min";
        max_op::<T>() => scatter_max, scatter_fetch_max, "max";
    }
}

impl<T: Integer> Global<'_, T> {
    in_bulk! {
        AmoOp::And => scatter_and, scatter_fetch_and, "and";
        AmoOp::Or => scatter_or, scatter_fetch_or, "or";
        AmoOp::Xor => scatter_xor, scatter_fetch_xor, "xor";
    }
}
