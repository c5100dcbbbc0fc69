//! Epochs: stretches in which a PE's own part of a vector is a plain slice.
//!
//! Every PE gives up its `&mut` borrow of the same vector, which the tag of the opening barrier proves,
//! and gets it back only after the closing one. So no PE can start a write in between, and the opening
//! barrier completes those before it.

use bytemuck::Pod;
use oneside_runtime::{Result, hooks};

use super::{Indices, SymVec, World};
use crate::backend::EndOnUnwind;

/// Reads other PEs' parts of a frozen vector. See [`World::frozen`].
#[derive(Clone, Copy)]
pub struct Reader<'epoch, T>(&'epoch SymVec<'epoch, T>);

impl<T: Pod> Reader<'_, T> {
    /// Copies the elements `at` on `pe` to `dest`. Local, and complete on return.
    #[inline]
    pub fn get(&self, pe: usize, at: impl Indices, dest: &mut [T]) -> Result<()> {
        self.0.get(pe, at, dest)
    }

    /// The element `at` on `pe`. Local, and complete on return.
    #[inline(always)]
    pub fn read(&self, pe: usize, at: usize) -> Result<T> {
        self.0.read(pe, at)
    }
}

impl World {
    fn epoch<R>(&self, call: &'static str, vector: u64, body: impl FnOnce() -> R) -> R {
        let agree = |edge| {
            let _about = hooks::about(|| format!("the {edge} of an epoch on allocation {vector}"));
            self.agree(call, (vector, edge));
        };
        self.refuse_pinned(call, self.blocks.borrow()[&vector]);
        agree("start");
        // Unwinding would hand this PE its vector back while the others still hold slices.
        let guard = EndOnUnwind(call);
        let output = body();
        std::mem::forget(guard);
        agree("end");
        output
    }

    /// Lends `body` this PE's part of `vector`, while no PE can touch another's. Collective, with a barrier
    /// at each end. A panic in `body` ends the job.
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
