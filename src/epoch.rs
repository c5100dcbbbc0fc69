//! Epochs: stretches in which a PE's own part of a vector is a plain slice.
//!
//! Every PE gives up its `&mut` borrow of the same vector, which the tag of the opening barrier proves,
//! and gets it back only after the closing one. So no PE can start a write in between, and the opening
//! barrier completes those before it.

use bytemuck::Pod;
use oneside_runtime::{Result, hooks};

use super::{Distribution, Global, Indices, SymVec, World};
use crate::backend::EndOnUnwind;

/// Reads other PEs' parts of a frozen vector. See [`World::frozen`].
#[derive(Clone, Copy)]
pub struct Reader<'epoch, T>(pub(crate) &'epoch SymVec<'epoch, T>);

impl<'epoch, T: Pod> Reader<'epoch, T> {
    /// As [`SymVec::global`], for reading. Local.
    ///
    /// ```
    /// # oneside::run(|world| -> oneside::Result<()> {
    /// let blocks = oneside::Distribution::block(10, world.npes());
    /// let mut vector = world.alloc::<u32>(blocks.part_len())?;
    /// let mut out = [1; 3];
    /// world.frozen(&mut vector, |_, _, reader| reader.global(blocks)?.gather(&[9, 0, 4], &mut out))?;
    /// assert_eq!(out, [0; 3]);
    /// # Ok(()) });
    /// ```
    #[track_caller]
    pub fn global(&self, distribution: Distribution) -> Result<GlobalReader<'epoch, T>> {
        self.0.global(distribution).map(GlobalReader)
    }
}

/// A frozen vector seen as one array. See [`Reader::global`].
#[derive(Clone, Copy, Debug)]
pub struct GlobalReader<'epoch, T>(pub(crate) Global<'epoch, T>);

impl<T: Pod> GlobalReader<'_, T> {
    /// As [`Global::read`]. Local, and complete on return.
    #[inline(always)]
    #[track_caller]
    pub fn read(&self, index: usize) -> Result<T> {
        self.0.read(index)
    }

    /// As [`Global::get`]. Local, and a quiet.
    #[track_caller]
    pub fn get(&self, index: usize, dest: &mut [T]) -> Result<()> {
        self.0.get(index, dest)
    }

    /// As [`Global::gather`]. Local, and complete on return.
    #[track_caller]
    pub fn gather(&self, at: &[usize], out: &mut [T]) -> Result<()> {
        self.0.gather(at, out)
    }
}

impl<T: Pod> Reader<'_, T> {
    /// As [`SymVec::get_vectored`]. Local, and a quiet.
    #[track_caller]
    pub fn get_vectored(&self, pe: usize, pieces: &mut [(usize, &mut [T])]) -> Result<()> {
        self.0.get_vectored(pe, pieces)
    }

    /// Copies the elements `at` on `pe` to `dest`. Local, and complete on return.
    #[inline]
    #[track_caller]
    pub fn get(&self, pe: usize, at: impl Indices, dest: &mut [T]) -> Result<()> {
        self.0.get(pe, at, dest)
    }

    /// The element `at` on `pe`. Local, and complete on return.
    #[inline(always)]
    #[track_caller]
    pub fn read(&self, pe: usize, at: usize) -> Result<T> {
        self.0.read(pe, at)
    }
}

impl World {
    #[track_caller]
    fn epoch_edge(&self, call: &'static str, vector: u64, edge: &str) {
        let _about = hooks::about(|| format!("the {edge} of an epoch on allocation {vector}"));
        self.agree(call, (vector, edge));
    }

    #[track_caller]
    fn epoch<R>(&self, call: &'static str, vector: u64, body: impl FnOnce() -> R) -> R {
        self.refuse_pinned(call, self.blocks.borrow()[&vector]);
        self.epoch_edge(call, vector, "start");
        // Unwinding would hand this PE its vector back while the others still hold slices.
        let guard = EndOnUnwind(call);
        let output = body();
        std::mem::forget(guard);
        self.epoch_edge(call, vector, "end");
        output
    }

    /// Lends `body` this PE's part of `vector`, while no PE can touch another's. Collective, with a barrier
    /// at each end. A panic in `body` ends the job.
    #[track_caller]
    pub fn exclusive<T: Pod, R>(
        &self,
        vector: &mut SymVec<'_, T>,
        body: impl FnOnce(&Self, &mut [T]) -> R,
    ) -> R {
        self.epoch("exclusive", vector.number, || {
            // SAFETY: in the epoch nothing else reaches the part, which is aligned and holds valid values.
            body(self, unsafe { std::slice::from_raw_parts_mut(vector.start, vector.len()) })
        })
    }

    /// Lends `body` this PE's part of `vector` and a reader of the others, while no PE can write any.
    /// Collective, with a barrier at each end. A panic in `body` ends the job.
    #[track_caller]
    pub fn frozen<T: Pod, R>(
        &self,
        vector: &mut SymVec<'_, T>,
        body: impl FnOnce(&Self, &[T], Reader<'_, T>) -> R,
    ) -> R {
        self.epoch("frozen", vector.number, || {
            // SAFETY: in the epoch nothing writes the part, which is aligned and holds valid values.
            body(self, unsafe { std::slice::from_raw_parts(vector.start, vector.len()) }, Reader(vector))
        })
    }
}
