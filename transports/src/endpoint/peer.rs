//! What a message endpoint knows of each peer, and its lists of those that need something.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};

use super::channel::Channel;
use crate::Result;
use crate::mutex::Mutex;

/// No two share a cache line.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct PeerChannel {
    pub channel: Mutex<Channel>,
    /// Copies of the channel's, for looking without its lock.
    pub acked: AtomicU64,
    pub is_full: AtomicBool,
    /// The last packet that a barrier has completed by a notice.
    pub noticed: AtomicU64,
    /// Counts up when its mark is taken, and again when that is free.
    pub mark_steps: AtomicU64,
    /// Something other than a command depends on this peer. Only its shared channel says so.
    pub watched: AtomicBool,
    /// Whether it is in the list of those to keep awake.
    pub passive: AtomicBool,
    /// The bytes written to it since it was last kept awake for them. Threads may miscount.
    pub unannounced: AtomicUsize,
    /// The health checks for which the peer has owed an answer on any channel. Only its shared one counts them.
    pub silence: AtomicU32,
}

impl PeerChannel {
    /// Shows the state of its window.
    #[inline]
    pub fn publish(&self, channel: &Channel) {
        self.is_full.store(!channel.has_room(), Ordering::Relaxed);
        self.acked.store(channel.acked, Ordering::Release);
    }
}

/// A list that can be seen to be empty without its lock.
pub(super) struct WorkList<T> {
    any: AtomicBool,
    items: Mutex<Vec<T>>,
    /// Those that a thread is going through, which holds this lock.
    taken: Mutex<Vec<T>>,
}

impl<T> Default for WorkList<T> {
    fn default() -> Self {
        Self { any: false.into(), items: Mutex::default(), taken: Mutex::default() }
    }
}

impl<T> WorkList<T> {
    pub fn add(&self, item: T) {
        let mut items = self.items.lock();
        items.push(item);
        self.any.store(true, Ordering::Release);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.any.load(Ordering::Acquire)
    }

    /// Moves all to the end of `to`.
    #[inline]
    pub fn move_to(&self, to: &mut Vec<T>) {
        if !self.is_empty() {
            let mut items = self.items.lock();
            self.any.store(false, Ordering::Release);
            to.append(&mut items);
        }
    }

    /// Keeps those for which `keep` says so or fails, and gives the last error. Others may be added meanwhile.
    #[inline]
    pub fn retain(&self, mut keep: impl FnMut(&T) -> Result<bool>) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let (mut taken, mut outcome) = (self.taken.lock(), Ok(()));
        taken.append(&mut self.items.lock());
        taken.retain(|item| keep(item).map_err(|error| outcome = Err(error)).unwrap_or(true));
        let mut items = self.items.lock();
        items.append(&mut taken);
        self.any.store(!items.is_empty(), Ordering::Release);
        outcome
    }
}
