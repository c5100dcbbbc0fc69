//! The bounded pool of transmit contexts.
//!
//! A slot is an endpoint, bound to an STX where the provider has them, with a completion queue and a lock of its
//! own. The main one is the one that peers address; it sends messages and answers, and carries every context that
//! has no slot to itself. The others open when a private context first needs them, and stay open, since closing one
//! would cut its connections.

use std::ops::{Deref, DerefMut};

use std::sync::Arc;

use oneside_process::NoCancel;

use super::engine::FabricState;
use super::signal_guard::EnvSignalGuard;
use crate::mutex::{MappedMutexGuard, Mutex, MutexGuard};
use crate::{Result, TransportError};

/// A transmit context, until it is closed. No two share a cache line.
#[repr(align(128))]
pub struct TxSlot(pub Mutex<Option<FabricState>>);

/// The right to call libfabric, in whose system calls a thread could otherwise be cancelled with its locks held.
pub struct Locked<'a>(MappedMutexGuard<'a, FabricState>, #[expect(dead_code, reason = "a guard")] NoCancel);

impl Deref for Locked<'_> {
    type Target = FabricState;

    fn deref(&self) -> &FabricState {
        &self.0
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut FabricState {
        &mut self.0
    }
}

impl TxSlot {
    pub fn new(state: FabricState) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Some(state))))
    }

    pub fn state(&self) -> Result<Locked<'_>> {
        self.lock().ok_or_else(|| {
            TransportError::Broken("libfabric has been closed, as the process is exiting".into())
        })
    }

    #[inline]
    pub fn lock(&self) -> Option<Locked<'_>> {
        Self::guard(self.0.lock())
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Locked<'_>> {
        self.0.try_lock().and_then(Self::guard)
    }

    #[inline(always)]
    pub fn guard(guard: MutexGuard<'_, Option<FabricState>>) -> Option<Locked<'_>> {
        Some(Locked(MutexGuard::try_map(guard, Option::as_mut).ok()?, NoCancel::new()))
    }

    /// Takes the completions of a slot other than the main one, unless it is in use. Says whether there were any.
    pub fn poll(&self) -> Result<bool> {
        let Some(mut state) = self.try_lock() else { return Ok(false) };
        state.reap()
    }
}

/// The slots besides the main one. Its lock is taken before theirs, and theirs before the main slot's.
pub struct TxPool {
    open: Vec<(Arc<TxSlot>, bool)>,
    /// The most slots, the main one included.
    limit: usize,
}

impl TxPool {
    pub fn new(limit: usize) -> Self {
        Self { open: Vec::new(), limit }
    }

    /// Opens no more than `most` slots.
    pub fn limit_to(&mut self, most: usize) {
        self.limit = self.limit.min(most);
    }

    pub fn slots(&self) -> impl Iterator<Item = &Arc<TxSlot>> {
        self.open.iter().map(|(slot, _)| slot)
    }

    /// A slot for one context alone, with its index, if any is left. The main one's is 0.
    pub fn take(&mut self, main: &TxSlot) -> Option<(usize, Arc<TxSlot>)> {
        if 1 + self.open.len() < self.limit && self.open.iter().all(|&(_, is_taken)| is_taken) {
            let opened = {
                // Not every provider lets an endpoint open while others are in use.
                let _idle: Vec<_> = self.slots().map(|slot| slot.lock()).collect();
                let _guard = EnvSignalGuard::raise();
                main.lock()?.open_beside()
            };
            match opened {
                Ok(state) => self.open.push((TxSlot::new(state), false)),
                // Hardware shares its contexts among a node's PEs, and tells of the limit only by refusing.
                Err(_) => self.limit = 1 + self.open.len(),
            }
        }
        let (index, (slot, is_taken)) = (1..).zip(&mut self.open).find(|(_, (_, is_taken))| !is_taken)?;
        *is_taken = true;
        Some((index, Arc::clone(slot)))
    }

    pub fn give_back(&mut self, index: usize) {
        self.open[index - 1].1 = false;
    }
}
