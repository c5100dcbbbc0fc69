//! Batches that name each element several times over, as a histogram's or a graph's do. They work on a private array,
//! and touch each shared element once.

use bytemuck::Pod;
use oneside_runtime::{AmoOp, Result, Word, hooks};
use oneside_transports::Action;

use crate::Global;
use crate::backend::ContextRef;

/// From so many indices for each element, the private array repays its making.
const LEAST_DENSITY: usize = 3;
/// A shorter batch is over before that is allocated.
const LEAST_INDICES: usize = 4096;
/// So many sums are sent at a time.
const SUMS_AT_ONCE: usize = 32 << 10;

impl<T: Pod> Global<'_, T> {
    /// Whether a batch of `count` indices is such a one. Tools are to see the elements that the program named, and a
    /// hosted library cannot tell whether there are any.
    pub(super) fn is_dense(&self, count: usize) -> bool {
        count >= LEAST_INDICES.max(self.len().saturating_mul(LEAST_DENSITY))
            && self.distribution.pes_in_use() <= crate::npes()
            && matches!(self.vector.context, ContextRef::Native(_))
            && !hooks::is_on()
    }

    /// On a node, a copy is no quicker to read than the array itself.
    pub(super) fn is_worth_copying(&self, count: usize) -> bool {
        self.is_dense(count) && matches!(self.vector.context, ContextRef::Native(own) if own.has_far_pes())
    }

    pub(super) fn gather_from_copy(&self, at: &[usize], out: &mut [T]) -> Result<()> {
        self.check(Action::Read, at, 0, out.len())?;
        let mut copy = vec![T::zeroed(); self.len()];
        self.get(0, &mut copy)?;
        out.iter_mut().zip(at).for_each(|(out, &index)| *out = copy[index]);
        Ok(())
    }
}

impl<T: Word> Global<'_, T> {
    /// For integers, whose sum is the same however it is grouped.
    pub(super) fn add_sums(&self, call: &'static str, at: &[usize], values: &[T]) -> Result<()> {
        let (action, len) = (Action::Update(AmoOp::Add), self.len());
        super::same_length(at.len(), values.len())?;
        let mut sums = vec![T::zeroed(); len];
        for (&index, &value) in at.iter().zip(values) {
            let Some(sum) = sums.get_mut(index) else { return self.distribution.locate(index).map(drop) };
            *sum = T::from_word(sum.to_word().wrapping_add(value.to_word()));
        }
        // PEs start at different places, or they would take each cache line from each other.
        let (chunks, mut at, mut values) = (len.div_ceil(SUMS_AT_ONCE), Vec::new(), Vec::new());
        let own = crate::pe() * chunks / crate::npes();
        (own..chunks).chain(0..own).try_for_each(|chunk| {
            let first = chunk * SUMS_AT_ONCE;
            let named = (first..).zip(&sums[first..len.min(first + SUMS_AT_ONCE)]);
            at.clear();
            values.clear();
            for (index, &sum) in named.filter(|(_, sum)| sum.to_word() != 0) {
                at.push(index);
                values.push(sum);
            }
            self.atomics(call, action, &at, &values, &mut [])
        })
    }
}
