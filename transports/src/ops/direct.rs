//! Operations on near PEs, by load and store. Each is complete when it returns.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use oneside_symheap::{MAX_SEGMENTS, Place};

use crate::wait::WakeFlags;
use crate::{Amo, AmoOp, ContextOps, Mode, Remote, Result, Shape, SignalUpdate, copy};

/// Where this process has mapped one PE's memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct NearPe {
    /// The address of each of its segments, or 0 where that is not mapped here.
    pub bases: [usize; MAX_SEGMENTS],
    /// Its wake flags, if it is on this node.
    pub wake_flags: Option<&'static WakeFlags>,
}

impl NearPe {
    /// The address of `place` on that PE, if it is mapped here.
    #[inline(always)]
    pub fn address(&self, place: Place) -> Option<*mut u8> {
        let base = self.bases[place.segment];
        (base != 0).then(|| (base + place.offset) as *mut u8)
    }

    /// Performs `amo` on one of its words, and wakes its waiters if that may have changed.
    ///
    /// # Safety
    /// `word` is mapped, aligned to the width, and covered by no plain reference.
    #[inline(always)]
    pub unsafe fn atomic(&self, word: *mut u8, amo: Amo) -> u64 {
        // SAFETY: the word is mapped, aligned, and covered by no plain reference.
        let old = unsafe { amo.apply(word) };
        if let Some(wake_flags) = self.wake_flags.filter(|_| amo.op != AmoOp::Fetch) {
            wake_flags.data.notify();
        }
        old
    }
}

/// The near PEs among some numbering of PEs. It spans only from the first of them to the last.
#[derive(Clone, Debug, Default)]
pub struct NearTable {
    first: usize,
    pes: Arc<[NearPe]>,
}

impl NearTable {
    /// A table of `near`, which is sorted by number.
    ///
    /// # Safety
    /// Each base is 0, or where all of that PE's segment is mapped for good. Contexts load and store through them.
    pub unsafe fn new(near: &[(usize, NearPe)]) -> Self {
        let (Some(&(first, _)), Some(&(last, _))) = (near.first(), near.last()) else {
            return Self::default();
        };
        let mut pes = vec![NearPe::default(); last - first + 1];
        for &(number, pe) in near {
            pes[number - first] = pe;
        }
        Self { first, pes: pes.into() }
    }

    /// The entry for `pe`, which may be any number.
    #[inline(always)]
    pub fn get(&self, pe: usize) -> Option<&NearPe> {
        self.pes.get(pe.wrapping_sub(self.first))
    }

    /// The first number that has an entry, and the entries from there on.
    pub fn entries(&self) -> (usize, &[NearPe]) {
        (self.first, &self.pes)
    }

    /// Whether `pe` is near.
    #[inline(always)]
    pub fn contains(&self, pe: usize) -> bool {
        self.get(pe).is_some_and(|near| near.wake_flags.is_some())
    }

    /// The address of `remote`, if it is mapped here.
    #[inline(always)]
    pub fn address(&self, remote: Remote) -> Option<*mut u8> {
        self.get(remote.pe)?.address(remote.place)
    }
}

/// The operations on memory that is mapped here. They must be given no other.
pub struct DirectOps(pub NearTable);

impl DirectOps {
    fn address(&self, remote: Remote) -> *mut u8 {
        self.0.address(remote).expect("routed here because it is mapped")
    }
}

// SAFETY: each operation is complete when it returns.
unsafe impl ContextOps for DirectOps {
    unsafe fn write(&self, to: Remote, from: *const u8, shape: Shape, _: Mode) -> Result<()> {
        // SAFETY: the blocks are readable at `from`, and inside a segment that is mapped for good.
        unsafe {
            copy::strided(
                self.address(to),
                shape.remote_stride,
                from,
                shape.local_stride,
                shape.block,
                shape.count,
            )
        };
        Ok(())
    }

    unsafe fn read(&self, from: Remote, to: *mut u8, shape: Shape, _: Mode) -> Result<()> {
        // SAFETY: the blocks are writable at `to`, and inside a segment that is mapped for good.
        unsafe {
            copy::strided(
                to,
                shape.local_stride,
                self.address(from),
                shape.remote_stride,
                shape.block,
                shape.count,
            )
        };
        fence(Ordering::Acquire);
        Ok(())
    }

    unsafe fn write_signal(
        &self,
        to: Remote,
        from: *const u8,
        len: usize,
        signal: SignalUpdate,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: `from` is readable, and both places are inside mapped segments. The update has release
        // order, so the payload is seen first.
        unsafe {
            copy::bytes(self.address(to), from, len);
            self.atomic(Remote { place: signal.place, ..to }, signal.amo(), std::ptr::null_mut(), mode)
        }
    }

    unsafe fn atomic(&self, at: Remote, amo: Amo, fetched: *mut u8, _: Mode) -> Result<()> {
        let near = self.0.get(at.pe).expect("routed here because it is mapped");
        // SAFETY: the word is aligned and inside a mapped segment, and `fetched` is null or writable.
        unsafe {
            let old = near.atomic(self.address(at), amo);
            if !fetched.is_null() {
                amo.width.store(fetched, old);
            }
        }
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        fence(Ordering::Release);
        Ok(())
    }

    fn quiet(&self, _: Option<usize>) -> Result<()> {
        fence(Ordering::SeqCst);
        Ok(())
    }
}
