//! Vectors with a part on every PE.
//!
//! Other PEs may write a part at any time, so outside an epoch it is never a slice: there are only copies
//! and atomics, and a race on it gives some mix of the bits written, which is a valid value.

use std::fmt;
use std::ops::RangeBounds;

use bytemuck::Pod;
use oneside_runtime::{ErrorKind, Mode, Result, SignalOp, Strides};
use parking_lot::Mutex;

use super::indices::sealed::Select;
use super::indices::{self, Indices, Strided};
use super::{Signal, World};
use crate::backend::{Backend, ContextRef};
use crate::caller::{AtCaller, at_caller};

/// A symmetric vector: as many elements on every PE, which each of them can reach. See [`World::alloc`].
///
/// Dropping it is local. Its memory is freed by a later allocation, once every PE has dropped it.
///
/// ```
/// # oneside::run(|world| -> oneside::Result<()> {
/// let vector = world.alloc::<u32>(4)?;
/// let next = (world.pe() + 1) % world.npes();
/// vector.put(next, 1..3, &[5, 6])?;
/// vector.write(next, 3, 7)?;
/// world.barrier();
/// assert_eq!(vector.to_vec(world.pe(), ..)?, [0, 5, 6, 7]);
/// # Ok(()) });
/// ```
pub struct SymVec<'world, T> {
    pub(crate) backend: &'static dyn Backend,
    /// The default one.
    pub(crate) context: ContextRef<'static>,
    dropped: &'world Mutex<Vec<u64>>,
    pub(crate) number: u64,
    pub(crate) start: *mut T,
    len: usize,
}

// SAFETY: shared access is by copies and atomics through a thread-safe context, and slices need `&mut`.
unsafe impl<T: Pod> Send for SymVec<'_, T> {}
// SAFETY: shared access is by copies and atomics through a thread-safe context, and slices need `&mut`.
unsafe impl<T: Pod> Sync for SymVec<'_, T> {}

impl<'world, T: Pod> SymVec<'world, T> {
    /// # Safety
    /// `start` is a symmetric block of `len` elements, which `world` keeps as `number`.
    pub(crate) unsafe fn new(world: &'world World, number: u64, start: *mut T, len: usize) -> Self {
        Self { backend: world.backend, context: world.context, dropped: &world.dropped, number, start, len }
    }

    /// The number of elements on each PE. Local.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements. Local.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub(crate) fn address(&self, at: usize, count: usize) -> Result<*mut T> {
        at.select(count, self.len).map(|_| self.start.wrapping_add(at))
    }

    /// As `address` for one element, with one comparison.
    #[inline(always)]
    pub(crate) fn element(&self, at: usize) -> Result<*mut T> {
        if at < self.len {
            Ok(self.start.wrapping_add(at))
        } else {
            Err(ErrorKind::OutOfBounds { at, count: 1, len: self.len }.into())
        }
    }

    /// # Safety
    /// Unless this is a blocking put on the default context, `context` is quieted while `self` and `source`
    /// are still borrowed.
    #[inline(always)]
    pub(crate) unsafe fn put_on(
        &self,
        context: ContextRef<'_>,
        mode: Mode,
        pe: usize,
        at: impl Indices,
        source: &[T],
    ) -> Result<()> {
        let (first, pattern) = at.select(source.len(), self.len)?;
        let dest = self.start.wrapping_add(first);
        // SAFETY: the elements are in the vector, of which no PE has a slice while this one can borrow it.
        unsafe {
            let Some(Strided { stride, block, .. }) = pattern else {
                return context.put(dest, source, pe, mode);
            };
            let strides =
                Strides { dest: stride as isize, source: block as isize, block, count: source.len() / block };
            context.put_strided(dest, source, strides, pe, mode)
        }
    }

    /// # Safety
    /// Unless `mode` is blocking, `context` is quieted while `self` and `dest` are still borrowed.
    #[inline(always)]
    pub(crate) unsafe fn get_on(
        &self,
        context: ContextRef<'_>,
        mode: Mode,
        pe: usize,
        at: impl Indices,
        dest: &mut [T],
    ) -> Result<()> {
        let (first, pattern) = at.select(dest.len(), self.len)?;
        let source = self.start.wrapping_add(first);
        // SAFETY: the elements are in the vector, and any bits are a valid `T`.
        unsafe {
            let Some(Strided { stride, block, .. }) = pattern else {
                return context.get(dest, source, pe, mode);
            };
            let strides =
                Strides { dest: block as isize, source: stride as isize, block, count: dest.len() / block };
            context.get_strided(dest.as_mut_ptr(), source, strides, pe, mode)
        }
    }

    /// Copies `source` to the elements `at` on `pe`. Local: they are there after the next quiet or barrier.
    #[inline(always)]
    #[track_caller]
    pub fn put(&self, pe: usize, at: impl Indices, source: &[T]) -> Result<()> {
        // SAFETY: it is a blocking put on the default context.
        unsafe { self.put_on(self.context, Mode::Blocking, pe, at, source) }.at_caller()
    }

    /// Copies the elements `at` on `pe` to `dest`. Local, and complete on return.
    #[inline(always)]
    #[track_caller]
    pub fn get(&self, pe: usize, at: impl Indices, dest: &mut [T]) -> Result<()> {
        // SAFETY: it is blocking.
        unsafe { self.get_on(self.context, Mode::Blocking, pe, at, dest) }.at_caller()
    }

    /// Sets the element `at` on `pe`. Local: it is there after the next quiet or barrier.
    #[inline(always)]
    #[track_caller]
    pub fn write(&self, pe: usize, at: usize, value: T) -> Result<()> {
        // SAFETY: the element is in the vector, of which no PE has a slice while this one can borrow it.
        unsafe { self.context.put_one(self.element(at).at_caller()?, value, pe) }.at_caller()
    }

    /// The element `at` on `pe`. Local, and complete on return.
    #[inline(always)]
    #[track_caller]
    pub fn read(&self, pe: usize, at: usize) -> Result<T> {
        // SAFETY: the element is in the vector, and any bits are a valid `T`.
        unsafe { self.context.get_one(self.element(at).at_caller()?, pe) }.at_caller()
    }

    /// A copy of the elements in `range` on `pe`. Local, and complete on return.
    #[track_caller]
    pub fn to_vec(&self, pe: usize, range: impl RangeBounds<usize>) -> Result<Vec<T>> {
        at_caller(|| {
            let (at, count) = indices::bound(range, self.len)?;
            let mut copy = vec![T::zeroed(); count];
            self.get(pe, at, &mut copy).map(|()| copy)
        })
    }

    /// Puts each slice at its index on `pe`, or none if one does not fit. Local: they are there after the
    /// next quiet or barrier.
    #[track_caller]
    pub fn put_vectored(&self, pe: usize, pieces: &[(usize, &[T])]) -> Result<()> {
        at_caller(|| {
            pieces.iter().try_for_each(|&(at, source)| self.address(at, source.len()).map(drop))?;
            pieces.iter().try_for_each(|&(at, source)| self.put(pe, at, source))
        })
    }

    /// Fills each slice from its index on `pe`, all at once, or none if one does not fit. Local, and a quiet.
    #[track_caller]
    pub fn get_vectored(&self, pe: usize, pieces: &mut [(usize, &mut [T])]) -> Result<()> {
        at_caller(|| {
            pieces.iter().try_for_each(|(at, dest)| self.address(*at, dest.len()).map(drop))?;
            self.context
                .scope(|scope| pieces.iter_mut().try_for_each(|(at, dest)| scope.get(self, pe, *at, dest)))
        })
    }

    /// Copies `source` to the elements from `at` on `pe`, and then updates `signal` there. Local: whoever sees
    /// the update sees the elements, and both are there after the next quiet or barrier.
    #[inline]
    #[track_caller]
    pub fn put_signal(
        &self,
        pe: usize,
        at: usize,
        source: &[T],
        signal: &Signal<'_>,
        op: SignalOp,
    ) -> Result<()> {
        let dest = self.address(at, source.len()).at_caller()?;
        // SAFETY: the put is blocking. No PE has a slice of the vector while this one can borrow it, nor ever
        // of a signal.
        unsafe { self.context.put_signal(dest, source, (signal.0.start, op), pe, Mode::Blocking) }.at_caller()
    }
}

impl<T> fmt::Debug for SymVec<'_, T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("SymVec").field("len", &self.len).finish_non_exhaustive()
    }
}

impl<T> Drop for SymVec<'_, T> {
    fn drop(&mut self) {
        self.dropped.lock().push(self.number);
    }
}
