//! Which thread of this PE holds each lock, or queues for it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread::ThreadId;

/// By the locks' addresses.
#[derive(Default)]
pub(super) struct Claims {
    /// Most programs have one lock at a time, and that is spared the map.
    first: Option<(usize, ThreadId)>,
    others: BTreeMap<usize, ThreadId>,
}

impl Claims {
    #[inline]
    pub fn holder(&self, address: usize) -> Option<ThreadId> {
        match self.first {
            Some((first, thread)) if first == address => Some(thread),
            _ => self.others.get(&address).copied(),
        }
    }

    /// Claims a lock that has no holder.
    #[inline]
    pub fn insert(&mut self, address: usize, thread: ThreadId) {
        match self.first {
            None => self.first = Some((address, thread)),
            Some(_) => _ = self.others.insert(address, thread),
        }
    }

    #[inline]
    pub fn remove(&mut self, address: usize) {
        if self.first.take_if(|(first, _)| *first == address).is_none() {
            self.others.remove(&address);
        }
    }

    pub fn remove_all(&mut self, addresses: Range<usize>) {
        self.first.take_if(|(first, _)| addresses.contains(first));
        while let Some((&address, _)) = self.others.range(addresses.clone()).next() {
            self.others.remove(&address);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none() && self.others.is_empty()
    }
}
