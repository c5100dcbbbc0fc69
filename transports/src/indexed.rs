//! One operation on many elements that are named one by one: a gather, a scatter, or atomics in bulk.
//!
//! The same loop serves memory that is mapped here and a command from a peer. It prefetches, so that the
//! elements' cache misses overlap, and takes them in order.

use std::arch::asm;

use std::sync::atomic::{Ordering, fence};

use crate::{Amo, AmoOp, Width, copy};

/// So many elements are prefetched while as many are acted on: enough to cover the latency of memory.
const BLOCK: usize = 32;

/// What is done to each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// It is fetched.
    Read,
    /// It is set to its operand.
    Write,
    /// An atomic operation that fetches nothing.
    Update(AmoOp),
    /// An atomic operation that fetches the old value.
    Fetch(AmoOp),
}

/// An action on elements of one size. Operands and fetched values are packed, in the order of the elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexedOp {
    /// What is done to each.
    pub action: Action,
    /// The bytes in each: not 0, and 4 or 8 for an atomic.
    pub size: usize,
}

impl Action {
    /// Whether it is an atomic operation.
    #[inline]
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::Update(_) | Self::Fetch(_))
    }

    /// The operands of each element. Those of [`AmoOp::CompareSwap`] are what it expects, then what it writes.
    #[inline]
    pub fn operands(self) -> usize {
        match self {
            Self::Read | Self::Fetch(AmoOp::Fetch) | Self::Update(AmoOp::Fetch) => 0,
            Self::Fetch(AmoOp::CompareSwap) | Self::Update(AmoOp::CompareSwap) => 2,
            _ => 1,
        }
    }

    /// Whether each element gives a value.
    #[inline]
    pub fn fetches(self) -> bool {
        matches!(self, Self::Read | Self::Fetch(_))
    }
}

impl IndexedOp {
    /// The bytes of one element's operands.
    #[inline]
    pub fn operand_len(self) -> usize {
        self.action.operands() * self.size
    }

    /// The bytes that one element gives.
    #[inline]
    pub fn fetched_len(self) -> usize {
        usize::from(self.action.fetches()) * self.size
    }

    /// The bytes of one element in a command: its 64-bit offset, and its operands, padded to 8 bytes.
    #[inline]
    pub fn record_len(self) -> usize {
        8 + self.operand_len().next_multiple_of(8)
    }

    /// Performs it with the CPU on the elements at `addresses`, in order.
    ///
    /// # Safety
    /// The elements are mapped, and aligned if the action is atomic. No reference covers one that it changes, nor a
    /// mutable one any. `operands` is readable and `fetched` writable for all of them, at any alignment.
    #[inline]
    pub unsafe fn perform(
        self,
        addresses: impl Iterator<Item = *mut u8>,
        operands: *const u8,
        fetched: *mut u8,
    ) {
        // SAFETY: the elements are mapped and in no reference, and their operands are packed.
        unsafe { self.perform_spaced(addresses, operands, self.operand_len(), fetched) }
    }

    /// Performs it on the elements that a command's `records` name in the segment at `base`.
    ///
    /// # Safety
    /// As for [`IndexedOp::perform`].
    #[inline]
    pub(crate) unsafe fn perform_records(self, base: usize, records: &[u8], fetched: *mut u8) {
        let addresses = self.offsets(records).map(|offset| (base + offset) as *mut u8);
        // SAFETY: the elements are mapped and in no reference, and each record has its operands behind its offset.
        unsafe {
            self.perform_spaced(addresses, records.as_ptr().wrapping_add(8), self.record_len(), fetched)
        }
    }

    /// The offset in each of a command's records.
    #[inline(always)]
    pub(crate) fn offsets(self, records: &[u8]) -> impl Iterator<Item = usize> {
        records.as_chunks().0.iter().step_by(self.record_len() / 8).map(|&bytes| usize::from_le_bytes(bytes))
    }

    /// # Safety
    /// As for [`IndexedOp::perform`], where the operands of each element start `spacing` bytes after the last one's.
    #[inline]
    unsafe fn perform_spaced(
        self,
        mut addresses: impl Iterator<Item = *mut u8>,
        mut operands: *const u8,
        spacing: usize,
        mut fetched: *mut u8,
    ) {
        let (fetched_len, reads) = (self.fetched_len(), self.action == Action::Read);
        let [mut due, mut next] = [&mut [std::ptr::null_mut(); BLOCK], &mut [std::ptr::null_mut(); BLOCK]];
        let mut count = 0;
        loop {
            let mut coming = 0;
            while coming < BLOCK
                && let Some(address) = addresses.next()
            {
                if reads {
                    prefetch::<false>(address)
                } else {
                    prefetch::<true>(address)
                }
                next[coming] = address;
                coming += 1;
            }
            // SAFETY: these are the caller's next elements, and both pointers have moved on with them.
            unsafe { self.perform_block(&due[..count], operands, spacing, fetched) };
            if coming == 0 {
                return fence(Ordering::Acquire);
            }
            operands = operands.wrapping_add(count * spacing);
            fetched = fetched.wrapping_add(count * fetched_len);
            (due, next, count) = (next, due, coming);
        }
    }

    /// # Safety
    /// As for [`IndexedOp::perform_spaced`].
    #[inline(never)]
    unsafe fn perform_block(
        self,
        elements: &[*mut u8],
        operands: *const u8,
        spacing: usize,
        fetched: *mut u8,
    ) {
        // Each arm is compiled for its own constants.
        macro_rules! copies {
            ($size:expr) => {
                if self.action == Action::Read {
                    // SAFETY: the element is mapped, and `fetched` has room for each.
                    each(elements, |nth, at| unsafe { copy::fetch(fetched.add(nth * $size), at, $size) })
                } else {
                    // SAFETY: the element is mapped and in no reference, and `operands` has one for each.
                    each(elements, |nth, at| unsafe { copy::bytes(at, operands.add(nth * spacing), $size) })
                }
            };
        }
        macro_rules! atomics {
            ($op:expr, $width:ident, $bits:ty) => {{
                let (count, fetches) = (Action::Fetch($op).operands(), self.action.fetches());
                each(elements, |nth, word| {
                    let given = |which| {
                        // SAFETY: `operands` has `count` words for each element.
                        unsafe { operands.add(nth * spacing).cast::<$bits>().add(which).read_unaligned() }
                    };
                    let [compare, operand] = if count == 0 { [0; 2] } else { [given(0), given(count - 1)] };
                    let amo = Amo {
                        op: $op,
                        width: Width::$width,
                        operand: operand.into(),
                        compare: compare.into(),
                    };
                    // SAFETY: the word is mapped, aligned and in no reference.
                    let old = unsafe { amo.apply(word) };
                    if fetches {
                        // SAFETY: `fetched` has room for a word for each element.
                        unsafe { fetched.cast::<$bits>().add(nth).write_unaligned(old as $bits) };
                    }
                })
            }};
        }
        match (self.action, self.size) {
            (Action::Read | Action::Write, 8) => copies!(8),
            (Action::Read | Action::Write, 4) => copies!(4),
            (Action::Read | Action::Write, size) => copies!(size),
            (Action::Update(AmoOp::Add), 8) => atomics!(AmoOp::Add, Eight, u64),
            (Action::Update(op) | Action::Fetch(op), 8) => atomics!(op, Eight, u64),
            (Action::Update(op) | Action::Fetch(op), _) => atomics!(op, Four, u32),
        }
    }
}

#[inline(always)]
fn each(elements: &[*mut u8], mut action: impl FnMut(usize, *mut u8)) {
    for (nth, &element) in elements.iter().enumerate() {
        action(nth, element);
    }
}

/// Starts to fetch the cache line at `address`, and if `WRITES` to take it from other cores.
#[inline(always)]
pub fn prefetch<const WRITES: bool>(address: *const u8) {
    macro_rules! hint {
        ($instruction:literal) => {
            // SAFETY: a prefetch is a hint, which faults on no address.
            unsafe { asm!($instruction, in(reg) address.addr(), options(nostack, readonly, preserves_flags)) }
        };
    }
    #[cfg(target_arch = "x86_64")]
    if WRITES {
        hint!("prefetchw [{}]")
    } else {
        hint!("prefetcht0 [{}]")
    }
    #[cfg(target_arch = "aarch64")]
    if WRITES { hint!("prfm pstl1keep, [{}]") } else { hint!("prfm pldl1keep, [{}]") }
}
