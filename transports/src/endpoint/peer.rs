//! What a courier knows of each peer, and its lists of those that need something.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::channel::Channel;

#[derive(Default)]
pub(super) struct PeerChannel {
    pub channel: Mutex<Channel>,
    /// A copy of the channel's, for waiting without its lock.
    pub acked: AtomicU64,
    /// Something other than a command depends on this peer.
    pub watched: AtomicBool,
    /// Whether it is in the list of those to keep awake.
    pub passive: AtomicBool,
    /// The bytes written to it since it was last kept awake for them. Threads may miscount.
    pub unannounced: AtomicUsize,
    /// The health checks for which it has owed an answer.
    pub silence: AtomicU32,
}

/// A list of PEs that can be seen to be empty without its lock.
#[derive(Default)]
pub(super) struct PeList {
    any: AtomicBool,
    pes: Mutex<Vec<usize>>,
}

impl PeList {
    pub fn add(&self, pe: usize) {
        let mut pes = self.pes.lock();
        pes.push(pe);
        self.any.store(true, Ordering::Release);
    }

    pub fn is_empty(&self) -> bool {
        !self.any.load(Ordering::Acquire)
    }

    pub fn take(&self) -> Vec<usize> {
        if self.is_empty() {
            return Vec::new();
        }
        let mut pes = self.pes.lock();
        self.any.store(false, Ordering::Release);
        std::mem::take(&mut *pes)
    }
}
