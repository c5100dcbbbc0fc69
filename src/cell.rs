//! Single symmetric values.

use bytemuck::Pod;
use oneside_runtime::{Result, Word};

use super::{Atomic, SymVec, World};
use crate::caller::AtCaller;

/// One value on every PE, which each of them can reach. Dropping it is local.
///
/// ```
/// # oneside::run(|world| -> oneside::Result<()> {
/// let visits = world.cell::<usize>()?;
/// visits.atomic(0).add(1)?;
/// world.barrier();
/// assert_eq!(visits.read(0)?, world.npes());
/// # Ok(()) });
/// ```
#[derive(Debug)]
pub struct SymCell<'world, T>(SymVec<'world, T>);

impl World {
    /// A zeroed value on every PE. Collective, and a barrier. If the heap is full, every PE gets the error.
    #[track_caller]
    pub fn cell<T: Pod>(&self) -> Result<SymCell<'_, T>> {
        self.alloc_for("cell", 1).map(SymCell).at_caller()
    }
}

impl<T: Pod> SymCell<'_, T> {
    /// Its value on `pe`. Local, and complete on return.
    #[inline(always)]
    #[track_caller]
    pub fn read(&self, pe: usize) -> Result<T> {
        self.0.read(pe, 0)
    }

    /// Sets it on `pe`. Local: the value is there after the next quiet or barrier.
    #[inline(always)]
    #[track_caller]
    pub fn write(&self, pe: usize, value: T) -> Result<()> {
        self.0.write(pe, 0, value)
    }
}

impl<T: Word> SymCell<'_, T> {
    /// Its value on `pe`, for atomic operations. Local.
    #[inline(always)]
    pub fn atomic(&self, pe: usize) -> Atomic<'_, T> {
        self.0.atomic(pe, 0)
    }
}
