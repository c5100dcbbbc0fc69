//! One action on many elements of a vector, on any PEs.
//!
//! Where all the PEs are near, one loop prefetches and acts. Otherwise the elements are sorted by PE, a chunk at a
//! time, and each PE gets its share in as few packets as hold it. Where the runtime has no such path, or is a C
//! program's, each element is an operation. A PE's elements are always started in the order given.

use bytemuck::Pod;
use oneside_runtime::job::exit::survivable;
use oneside_runtime::{Result, hooks};
use oneside_transports::{Action, IndexedOp};

use super::ContextRef;

/// A chunk has so many bytes for each PE, within the bounds below: enough to fill packets, and to stay in a cache.
const BYTES_PER_PE: usize = 4 << 10;
const SMALLEST_CHUNK: usize = 512 << 10;
const LARGEST_CHUNK: usize = 16 << 20;

/// Starts the action on one element, given its address, its PE, its operands, and the room for what it fetches.
pub type ElementOp<'a, T> = &'a dyn Fn(*mut T, usize, &[T], *mut T) -> Result<()>;

/// An action on elements of the first `len` at `start`, on the first `npes` PEs.
pub struct BatchCall<'a, T> {
    pub call: &'static str,
    pub context: ContextRef<'a>,
    pub start: *mut T,
    pub len: usize,
    pub npes: usize,
    /// This PE.
    pub own: usize,
    pub action: Action,
    pub single: ElementOp<'a, T>,
}

/// A chunk, sorted by PE.
struct SortedChunk<T> {
    /// Each element's PE and then its slot below, with its index in that PE's part, in the caller's order.
    places: Vec<(usize, usize)>,
    /// Where each PE's slots end.
    ends: Vec<usize>,
    indices: Vec<usize>,
    operands: Vec<T>,
    fetched: Vec<T>,
}

impl<T: Pod> SortedChunk<T> {
    #[inline]
    fn sort(&mut self, places: impl Iterator<Item = (usize, usize)>, operands: &[T], action: Action) {
        self.places.clear();
        self.places.extend(places);
        self.ends.fill(0);
        self.places.iter().for_each(|&(pe, _)| self.ends[pe] += 1);
        self.ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        self.indices.resize(self.places.len(), 0);
        for (pe, index) in &mut self.places {
            let slot = self.ends[*pe];
            self.ends[*pe] = slot + 1;
            (self.indices[slot], *pe) = (*index, slot);
        }
        self.operands.resize(operands.len(), T::zeroed());
        let slots = self.places.iter().map(|place| place.0);
        if action.operands() == 1 {
            slots.zip(operands).for_each(|(slot, operand)| self.operands[slot] = *operand);
        } else {
            let (pairs, sorted) = (operands.as_chunks::<2>().0, self.operands.as_chunks_mut().0);
            slots.zip(pairs).for_each(|(slot, pair)| sorted[slot] = *pair);
        }
        self.fetched.resize(if action.fetches() { self.places.len() } else { 0 }, T::zeroed());
    }
}

impl<T: Pod> BatchCall<'_, T> {
    fn op(&self) -> IndexedOp {
        IndexedOp { action: self.action, size: size_of::<T>() }
    }

    /// Acts on the elements `at`, which `locate` turns into a PE and an index there. What fetches is complete on
    /// return, and the rest after the next quiet.
    ///
    /// # Safety
    /// The context is the default one. `locate` gives PEs below `npes` and indices below `len`, of a vector that is
    /// a mutable slice on no PE, nor any slice if the action changes it. An atomic's `T` is a word. `operands` and
    /// `out` are as long as the action needs.
    #[inline]
    pub unsafe fn run(
        &self,
        at: &[usize],
        locate: impl Fn(usize) -> (usize, usize),
        operands: &[T],
        out: &mut [T],
    ) -> Result<()> {
        if at.is_empty() || size_of::<T>() == 0 {
            return Ok(());
        }
        if let ContextRef::Native(context) = self.context {
            let parts = (self.start.cast(), self.len * size_of::<T>(), self.npes);
            let (places, from, to) = (at.iter().map(|&at| locate(at)), operands.as_ptr(), out.as_mut_ptr());
            // SAFETY: the places are in the vector, whose elements are aligned, and both slices are long enough.
            if unsafe { context.indexed_near(parts, self.op(), places, from.cast(), to.cast()) }.is_some() {
                return Ok(());
            }
        }
        let most =
            (self.npes * BYTES_PER_PE).clamp(SMALLEST_CHUNK, LARGEST_CHUNK).div_ceil(size_of::<T>().max(8));
        let each = self.action.operands();
        let mut chunk = SortedChunk {
            places: Vec::new(),
            ends: vec![0; self.npes],
            indices: Vec::new(),
            operands: Vec::new(),
            fetched: Vec::new(),
        };
        let body = || {
            let mut is_ordered = true;
            for (at, first) in at.chunks(most).zip((0..).step_by(most)) {
                chunk.sort(
                    at.iter().map(|&at| locate(at)),
                    &operands[first * each..][..at.len() * each],
                    self.action,
                );
                if self.action.fetches() {
                    // SAFETY: the places are in the vector, and the scope quiets before the chunk is used again.
                    self.context.scope(|_| unsafe { self.start_chunk(&mut chunk) })?;
                    let fetched = chunk.places.iter().map(|&(slot, _)| chunk.fetched[slot]);
                    out[first..].iter_mut().zip(fetched).for_each(|(out, value)| *out = value);
                } else {
                    if !is_ordered && self.action == Action::Write {
                        self.context.fence()?;
                    }
                    // SAFETY: the places are in the vector, and nothing is fetched.
                    is_ordered = unsafe { self.start_chunk(&mut chunk) }?;
                }
            }
            Ok(())
        };
        hooks::during(|| self.call, body)
    }

    /// Starts every PE's share. Says whether later chunks will take effect after it.
    ///
    /// # Safety
    /// As for [`BatchCall::run`]. If the action fetches, the chunk is left alone until the next quiet.
    unsafe fn start_chunk(&self, chunk: &mut SortedChunk<T>) -> Result<bool> {
        let (each, fetched) = (self.action.operands(), chunk.fetched.as_mut_ptr());
        let mut is_ordered = true;
        // Each PE begins with another, and does its own share while the rest are on their way.
        for pe in (1..=self.npes).map(|step| (self.own + step) % self.npes) {
            let first = pe.checked_sub(1).map_or(0, |before| chunk.ends[before]);
            let indices = &chunk.indices[first..chunk.ends[pe]];
            let (operands, fetched) = (&chunk.operands[first * each..], fetched.wrapping_add(first));
            let started = match self.context {
                _ if indices.is_empty() => continue,
                ContextRef::Native(context) => {
                    let part = (self.start.cast(), self.len * size_of::<T>(), pe);
                    // SAFETY: the indices are in the vector, and the chunk has their operands and keeps their room.
                    unsafe {
                        context.indexed(part, self.op(), indices, operands.as_ptr().cast(), fetched.cast())
                    }
                }
                ContextRef::Hosted(_) => None,
            };
            is_ordered &= started.is_some();
            match started {
                Some(outcome) => outcome.map_err(|error| survivable(self.call, error))?,
                None => self.start_each(pe, indices, operands, fetched)?,
            }
        }
        Ok(is_ordered)
    }

    fn start_each(&self, pe: usize, indices: &[usize], operands: &[T], fetched: *mut T) -> Result<()> {
        let each = self.action.operands();
        let start = |nth: usize| {
            let element = self.start.wrapping_add(indices[nth]);
            (self.single)(element, pe, &operands[nth * each..][..each], fetched.wrapping_add(nth))
        };
        if self.action != Action::Write {
            return (0..indices.len()).try_for_each(start);
        }
        // Puts land in any order, so an element gets only its last value.
        let mut last: Vec<_> = (0..indices.len()).rev().collect();
        last.sort_by_key(|&nth| indices[nth]);
        last.dedup_by_key(|nth| indices[*nth]);
        last.into_iter().try_for_each(start)
    }
}
