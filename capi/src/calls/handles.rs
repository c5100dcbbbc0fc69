//! What C's handles of teams and contexts stand for.
//!
//! A handle is an index and a generation rather than an address, so one that was destroyed, or never
//! made, is recognised. Looking one up takes no lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use oneside_runtime::{RawContext, RawTeam};
use parking_lot::Mutex;

use super::Call;
use crate::constants::{
    SHMEM_CTX_DEFAULT, SHMEM_CTX_INVALID, SHMEM_TEAM_INVALID, SHMEM_TEAM_SHARED, SHMEM_TEAM_WORLD,
};

const INDEX_BITS: u32 = 32;

struct TableSlot<T> {
    /// The handle of what is here, or of what was last here.
    handle: AtomicUsize,
    object: AtomicPtr<T>,
}

pub(super) struct Table<T> {
    slots: boxcar::Vec<TableSlot<T>>,
    free: Mutex<Vec<usize>>,
}

impl<T: Send + Sync> Table<T> {
    pub const fn new() -> Self {
        Self { slots: boxcar::Vec::new(), free: Mutex::new(Vec::new()) }
    }

    pub fn insert(&self, object: T) -> usize {
        let empty = |index| TableSlot { handle: AtomicUsize::new(index), object: AtomicPtr::default() };
        let index = self.free.lock().pop().unwrap_or_else(|| self.slots.push_with(empty));
        let slot = &self.slots[index];
        // Generation 0 is left to the predefined handles.
        let handle = slot
            .handle
            .load(Ordering::Relaxed)
            .checked_add(1 << INDEX_BITS)
            .unwrap_or(index | 1 << INDEX_BITS);
        slot.handle.store(handle, Ordering::Relaxed);
        slot.object.store(Box::into_raw(Box::new(object)), Ordering::Release);
        handle
    }

    #[inline(always)]
    fn slot(&self, handle: usize) -> Option<&TableSlot<T>> {
        self.slots
            .get(handle % (1 << INDEX_BITS))
            .filter(|slot| slot.handle.load(Ordering::Relaxed) == handle)
    }

    /// # Safety
    /// No other thread removes `handle` while the result is in use.
    #[inline(always)]
    pub unsafe fn get(&self, handle: usize) -> Option<&T> {
        // SAFETY: the pointer is null, or from a box that the caller says will stay.
        unsafe { self.slot(handle)?.object.load(Ordering::Acquire).as_ref() }
    }

    /// # Safety
    /// No other thread uses `handle`.
    pub unsafe fn remove(&self, handle: usize) -> Option<Box<T>> {
        let object = self.slot(handle)?.object.swap(std::ptr::null_mut(), Ordering::AcqRel);
        (!object.is_null()).then(|| {
            self.free.lock().push(handle % (1 << INDEX_BITS));
            // SAFETY: it came from `insert`, and the swap took it from everyone else.
            unsafe { Box::from_raw(object) }
        })
    }

    /// # Safety
    /// No other thread uses the table.
    pub unsafe fn remove_all(&self) -> impl Iterator<Item = Box<T>> {
        // SAFETY: no other thread uses the table, and so none uses this handle.
        self.slots.iter().filter_map(|(_, slot)| unsafe { self.remove(slot.handle.load(Ordering::Relaxed)) })
    }
}

pub(super) struct OwnedTeam {
    pub team: Arc<RawTeam>,
    /// What the program said that it would need. There is no limit.
    pub num_contexts: std::ffi::c_int,
    /// Its contexts, which are destroyed with it. A thread could be cancelled in drawing a hash set's keys.
    pub contexts: Mutex<std::collections::BTreeSet<usize>>,
}

pub(super) struct ContextEntry {
    pub context: RawContext,
    pub team: TeamHandle,
}

pub(super) static TEAMS: Table<OwnedTeam> = Table::new();
pub(super) static CONTEXTS: Table<ContextEntry> = Table::new();

/// `shmem_team_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct TeamHandle(pub(super) usize);

/// `shmem_ctx_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct CtxHandle(pub(super) usize);

#[cold]
#[inline(never)]
fn stale(call: Call, name: &'static str, handle: usize, invalid: &str) -> ! {
    call.runtime();
    match handle {
        0 => call.refuse(
            name,
            invalid,
            "check that the call that made it succeeded, and that this PE is a member",
        ),
        _ => call.refuse(
            name,
            format!("{handle:#x}, which was destroyed or never made"),
            "use a handle only until it is destroyed",
        ),
    }
}

impl TeamHandle {
    pub(super) const INVALID: Self = Self(SHMEM_TEAM_INVALID);
    pub(super) const WORLD: Self = Self(SHMEM_TEAM_WORLD);
    pub const SHARED: Self = Self(SHMEM_TEAM_SHARED);

    /// The team, unless it is predefined.
    ///
    /// # Safety
    /// No thread destroys it while the result is in use.
    pub(super) unsafe fn owned(self, call: Call) -> Option<&'static OwnedTeam> {
        if self.0 == SHMEM_TEAM_WORLD || self.0 == SHMEM_TEAM_SHARED {
            return None;
        }
        // SAFETY: the standard forbids destroying a team that is in use.
        unsafe { TEAMS.get(self.0) }.or_else(|| stale(call, "the team", self.0, "SHMEM_TEAM_INVALID"))
    }

    /// # Safety
    /// No thread destroys it while the result is in use.
    #[inline(always)]
    pub(super) unsafe fn team(self, call: Call) -> &'static Arc<RawTeam> {
        let runtime = call.runtime();
        // SAFETY: the team is not destroyed while the result is in use.
        match unsafe { self.owned(call) } {
            Some(owned) => &owned.team,
            None if self == Self::WORLD => runtime.world(),
            None => runtime.shared(),
        }
    }

    /// The team, unless it is `SHMEM_TEAM_INVALID`.
    ///
    /// # Safety
    /// No thread destroys it while the result is in use.
    pub(super) unsafe fn valid(self, call: Call) -> Option<&'static Arc<RawTeam>> {
        call.runtime();
        // SAFETY: the team is not destroyed while the result is in use.
        (self != Self::INVALID).then(|| unsafe { self.team(call) })
    }
}

impl CtxHandle {
    pub const DEFAULT: Self = Self(SHMEM_CTX_DEFAULT);
    pub(super) const INVALID: Self = Self(SHMEM_CTX_INVALID);

    /// # Safety
    /// No thread destroys it while the result is in use.
    #[inline(always)]
    pub(super) unsafe fn owned(self, call: Call) -> &'static ContextEntry {
        // SAFETY: the standard forbids destroying a context that is in use.
        unsafe { CONTEXTS.get(self.0) }
            .unwrap_or_else(|| stale(call, "the context", self.0, "SHMEM_CTX_INVALID"))
    }

    /// # Safety
    /// No thread destroys it while the result is in use.
    #[inline(always)]
    pub(super) unsafe fn context(self, call: Call) -> &'static RawContext {
        // SAFETY: the context is not destroyed while the result is in use.
        if self == Self::DEFAULT { call.runtime().context() } else { unsafe { &self.owned(call).context } }
    }

    /// The context, unless it is `SHMEM_CTX_INVALID`.
    ///
    /// # Safety
    /// No thread destroys it while the result is in use.
    #[inline(always)]
    pub(super) unsafe fn valid(self, call: Call) -> Option<&'static RawContext> {
        // SAFETY: the context is not destroyed while the result is in use.
        (self != Self::INVALID).then(|| unsafe { self.context(call) })
    }
}
