//! Which of this process's addresses could be part of a race, and whose memory each is.
//!
//! Symmetric memory always could. Private memory could while an open operation has a buffer in it, and once the
//! program has threads that the detector can tell apart.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use oneside_runtime::job::Job;
use oneside_symheap::{HEAP, Place, Segment};
use parking_lot::{Mutex, RwLock};

/// Addresses that the instrumentation tests without a call, as `struct window`.
#[repr(C)]
pub struct AddressWindow {
    start: AtomicUsize,
    len: AtomicUsize,
}

impl AddressWindow {
    pub const fn empty() -> Self {
        Self { start: AtomicUsize::new(0), len: AtomicUsize::new(0) }
    }

    fn get(&self) -> Range<usize> {
        let start = self.start.load(Ordering::Relaxed);
        start..start.saturating_add(self.len.load(Ordering::Relaxed))
    }

    fn set(&self, range: Range<usize>) {
        self.start.store(range.start, Ordering::Relaxed);
        self.len.store(range.len(), Ordering::Relaxed);
    }

    fn meets(&self, range: &Range<usize>) -> bool {
        let own = self.get();
        own.start.max(range.start) < own.end.min(range.end)
    }

    fn widen(&self, range: Range<usize>) {
        let own = self.get();
        self.set(if own.is_empty() { range } else { own.start.min(range.start)..own.end.max(range.end) });
    }
}

#[repr(C)]
pub struct AddressWindows {
    pub heap: AddressWindow,
    pub statics: AddressWindow,
    /// Other PEs' memory, for which the program has taken pointers.
    pub peers: AddressWindow,
    pub private: AddressWindow,
}

const GRANULE_SHIFT: u32 = 16;
pub type Granules = [AtomicBool; 1 << u16::BITS];

/// Whether anything has been watched in each 64 KiB of addresses, modulo their number. It spares the
/// instrumentation the windows for most other accesses.
pub static GRANULES: Granules = [const { AtomicBool::new(false) }; _];

pub fn mark_granules(range: Range<usize>) {
    for granule in (range.start >> GRANULE_SHIFT..=range.end >> GRANULE_SHIFT).take(GRANULES.len()) {
        GRANULES[granule % GRANULES.len()].store(true, Ordering::Relaxed);
    }
}

pub enum Home {
    Own,
    Peer(usize, Place),
    Unwatched,
    /// More than one of those.
    Mixed,
}

pub struct RaceWatch {
    job: &'static Job,
    windows: &'static AddressWindows,
    /// The mappings of the PEs in `windows.peers`, each with its PE and its segment's number.
    peers: RwLock<Vec<(Segment, usize, usize)>>,
    /// The contexts that have open operations on private buffers. The lock covers changes of that window.
    lenders: Mutex<Vec<u16>>,
    has_threads: AtomicBool,
}

impl RaceWatch {
    pub fn new(job: &'static Job, windows: &'static AddressWindows) -> Self {
        for (number, segment) in job.segments.0.iter().enumerate().filter(|(_, segment)| segment.len > 0) {
            if number == HEAP { &windows.heap } else { &windows.statics }.widen(segment.base..segment.end());
        }
        mark_granules(windows.statics.get());
        Self { job, windows, peers: RwLock::default(), lenders: Mutex::default(), has_threads: false.into() }
    }

    #[inline]
    pub fn home(&self, range: Range<usize>) -> Home {
        let AddressWindows { heap, statics, peers, private } = self.windows;
        if range.is_empty() {
            return Home::Unwatched;
        }
        if self.job.segments.locate(range.start, range.len()).is_some() {
            return Home::Own;
        }
        if peers.meets(&range) {
            for &(mapping, pe, segment) in self.peers.read().iter() {
                if let Some(offset) = mapping.offset_of(range.start, range.len()) {
                    return Home::Peer(pe, Place { segment, offset });
                } else if mapping.base < range.end && range.start < mapping.end() {
                    return Home::Mixed;
                }
            }
        }
        match () {
            () if private.meets(&range) => Home::Own,
            () if heap.meets(&range) || statics.meets(&range) => Home::Mixed,
            () => Home::Unwatched,
        }
    }

    /// The program has a pointer to `pe`.
    pub fn expose(&self, pe: usize) {
        let Some(near) = self.job.near.get(pe).filter(|_| pe != self.job.pe) else { return };
        if self.exposed().contains(&pe) {
            return;
        }
        let mut peers = self.peers.write();
        for (segment, (&base, own)) in near.bases.iter().zip(self.job.segments.0).enumerate() {
            if base != 0 && own.len > 0 {
                peers.push((Segment { base, len: own.len }, pe, segment));
                self.windows.peers.widen(base..base + own.len);
                mark_granules(base..base + own.len);
            }
        }
    }

    /// The other PEs that the program can store to.
    pub fn exposed(&self) -> Vec<usize> {
        let mut pes: Vec<usize> = self.peers.read().iter().map(|&(_, pe, _)| pe).collect();
        pes.dedup();
        pes
    }

    pub fn has_threads(&self) -> bool {
        self.has_threads.load(Ordering::Relaxed)
    }

    /// One thread may touch any buffer before another passes it to a call.
    pub fn all_private(&self) {
        if !self.has_threads() {
            let _changing = self.lenders.lock();
            self.has_threads.store(true, Ordering::Relaxed);
            self.windows.private.set(0..usize::MAX);
            mark_granules(0..usize::MAX);
        }
    }

    /// An operation on `context` keeps `buffer` after its call has returned.
    pub fn lend(&self, buffer: Range<usize>, context: u16) {
        if !self.has_threads() && self.job.segments.locate(buffer.start, 1).is_none() {
            let mut lenders = self.lenders.lock();
            mark_granules(buffer.clone());
            self.windows.private.widen(buffer);
            if !lenders.contains(&context) {
                lenders.push(context);
            }
        }
    }

    /// No operation on `context` is open.
    pub fn take_back(&self, context: u16) {
        let mut lenders = self.lenders.lock();
        lenders.retain(|&lender| lender != context);
        if lenders.is_empty() && !self.has_threads() {
            self.windows.private.set(0..0);
        }
    }
}
