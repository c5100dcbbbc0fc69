//! The upper seam: one context's operations on other PEs, whatever carries them.
//!
//! Callers have checked every place against its segment. Those that route, delay or count wrap others.

use oneside_symheap::Place;

use crate::endpoint::PacketNotice;
use crate::{Amo, AmoOp, IndexedOp, Result, Width};

/// A place on some PE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The PE's number in the job.
    pub pe: usize,
    /// The place of the first byte.
    pub place: Place,
}

impl Remote {
    /// The place `bytes` further on.
    #[inline]
    pub fn offset(mut self, bytes: isize) -> Self {
        self.place.offset = self.place.offset.wrapping_add_signed(bytes);
        self
    }
}

/// Equal blocks, a stride apart on each side. All in bytes, and neither size is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The length of a block.
    pub block: usize,
    /// The number of blocks.
    pub count: usize,
    /// From one local block to the next.
    pub local_stride: isize,
    /// From one remote block to the next.
    pub remote_stride: isize,
}

impl Shape {
    /// One block.
    #[inline]
    pub fn contiguous(len: usize) -> Self {
        Self { block: len, count: 1, local_stride: 0, remote_stride: 0 }
    }

    /// The bytes in all blocks.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.block * self.count
    }

    /// What blocks `stride` apart span: how far it starts before the first block, and its length.
    /// `None` if that overflows.
    pub fn extent(block: usize, count: usize, stride: isize) -> Option<(usize, usize)> {
        let reach = stride.unsigned_abs().checked_mul(count.checked_sub(1)?)?;
        let len = reach.checked_add(block).filter(|&len| len <= isize::MAX as usize)?;
        Some((if stride < 0 { reach } else { 0 }, len))
    }

    /// Cuts it into shapes of at most `most` bytes, each with its local and its remote offset.
    pub fn parts(self, most: usize) -> impl Iterator<Item = (isize, isize, Self)> {
        let blocks = (most / self.block).max(1);
        (0..self.count).step_by(blocks).flat_map(move |first| {
            (0..self.block).step_by(most).map(move |within| {
                let at = |stride| first as isize * stride + within as isize;
                let part = Self {
                    block: most.min(self.block - within),
                    count: blocks.min(self.count - first),
                    ..self
                };
                (at(self.local_stride), at(self.remote_stride), part)
            })
        })
    }
}

/// When the caller has its local memory back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// On return: a source may be reused, and fetched data is in place.
    Blocking,
    /// After the next quiet.
    Nbi,
}

/// An update of an aligned signal word, made by the target's CPU once the payload has landed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SignalUpdate {
    /// The word, on the PE that gets the payload.
    pub place: Place,
    /// Whether `value` is added, rather than stored.
    pub add: bool,
    /// What is added or stored.
    pub value: u64,
}

impl SignalUpdate {
    /// The update, as an atomic operation.
    #[inline(always)]
    pub fn amo(&self) -> Amo {
        Amo {
            op: if self.add { AmoOp::Add } else { AmoOp::Set },
            width: Width::Eight,
            operand: self.value,
            compare: 0,
        }
    }
}

/// The operations of a context that failed after their calls had returned. Each error goes to whichever call
/// finds it first, so where threads share a context, only this shows that none was missed.
#[derive(Clone, Debug, Default)]
pub struct Failures {
    /// Grows before any call is given such an error.
    pub count: u64,
    /// The latest.
    pub last: Option<crate::TransportError>,
}

impl Failures {
    /// Counts one more.
    pub fn note(&mut self, error: &crate::TransportError) {
        *self = Self { count: self.count + 1, last: Some(error.clone()) };
    }
}

/// One context's way to other PEs. Any number of threads may call it at once.
///
/// Its `unsafe` methods also require that no reference on the target covers the bytes that they change, and no
/// mutable one those that they read.
///
/// # Safety
/// An implementation has let go of the caller's memory when [`Mode`] says, and has by then written all that a
/// successful call fetches. After an error that is [contained](crate::TransportError::is_contained) it has let go too.
pub unsafe trait ContextOps: Send + Sync {
    /// Writes remote memory.
    ///
    /// # Safety
    /// The shape is inside its remote segment, and readable at `from` for as long as `mode` says.
    unsafe fn write(&self, to: Remote, from: *const u8, shape: Shape, mode: Mode) -> Result<()>;

    /// Reads remote memory.
    ///
    /// # Safety
    /// The shape is inside its remote segment, and writable at `to` for as long as `mode` says.
    unsafe fn read(&self, from: Remote, to: *mut u8, shape: Shape, mode: Mode) -> Result<()>;

    /// Writes `len` bytes, which may be none, and then updates a signal.
    ///
    /// # Safety
    /// As for [`ContextOps::write`], and the signal is inside its segment.
    unsafe fn write_signal(
        &self,
        to: Remote,
        from: *const u8,
        len: usize,
        signal: SignalUpdate,
        mode: Mode,
    ) -> Result<()>;

    /// Performs `amo`, and stores the word's old value in `fetched` unless that is null.
    ///
    /// # Safety
    /// The word is aligned and inside its segment. `fetched` is null, or writable for as long as `mode` says.
    unsafe fn atomic(&self, at: Remote, amo: Amo, fetched: *mut u8, mode: Mode) -> Result<()>;

    /// Takes an atomic that fetches nothing, if these operations need be told no more of it than the `kind` that
    /// the layer above gives its word. Otherwise it does nothing, and is false.
    ///
    /// # Safety
    /// As for [`ContextOps::atomic`].
    unsafe fn offer_update(&self, _at: Remote, _amo: Amo, _kind: [u8; 2]) -> bool {
        false
    }

    /// Performs `op` on the elements with these `indices` into the array at `start`, in order. `None`, with nothing
    /// done, if it has no better way than one operation for each.
    ///
    /// # Safety
    /// The elements are inside their segment, and aligned if `op` is atomic. `operands` is readable for all of them
    /// until this returns, and `fetched` writable until the next quiet.
    unsafe fn indexed(
        &self,
        _start: Remote,
        _op: IndexedOp,
        _indices: &[usize],
        _operands: *const u8,
        _fetched: *mut u8,
    ) -> Option<Result<()>> {
        None
    }

    /// Later operations on each PE take effect after the earlier writes, signals and atomics on it.
    fn fence(&self) -> Result<()>;

    /// Completes all earlier operations on `pe`, or on every PE.
    fn quiet(&self, pe: Option<usize>) -> Result<()>;

    /// A quiet, but for the packets of which it gives notices. A barrier of the whole job is to complete those.
    fn quiet_for_barrier(&self) -> Result<Vec<PacketNotice>> {
        self.quiet(None).map(|()| Vec::new())
    }

    /// Its failures so far.
    fn failures(&self) -> Failures {
        Failures::default()
    }

    /// Says whether the program has asked for small operations to be batched.
    fn set_batching(&self, _on: bool) -> Result<()> {
        Ok(())
    }
}
