//! A lock for the whole job. It guards no memory, so nothing's safety depends on its guard being dropped.

use std::marker::PhantomData;

use oneside_runtime::Result;

use super::{SymVec, World};
use crate::backend::or_end;
use crate::caller::{AtCaller, at_caller};

/// A lock that one thread of one PE holds at a time, granted in order of arrival. Dropping it is local.
///
/// ```
/// # oneside::run(|world| -> oneside::Result<()> {
/// let (lock, total) = (world.lock()?, world.cell::<f64>()?);
/// let guard = lock.lock()?;
/// total.write(0, total.read(0)? + 0.5)?;
/// drop(guard);
/// # Ok(()) });
/// ```
#[derive(Debug)]
pub struct Lock<'world>(SymVec<'world, u64>);

/// Holds a [`Lock`], on the thread that took it. Dropping it quiets the default context and lets the lock go.
#[derive(Debug)]
#[must_use = "the lock is let go at once"]
pub struct LockGuard<'lock>(&'lock Lock<'lock>, PhantomData<*const ()>);

impl World {
    /// A free lock. Collective, and a barrier.
    #[track_caller]
    pub fn lock(&self) -> Result<Lock<'_>> {
        self.alloc_for("lock", 1).map(Lock).at_caller()
    }
}

impl Lock<'_> {
    fn take(&self, call: &'static str, block: bool) -> Result<Option<LockGuard<'_>>> {
        // SAFETY: the word started as 0 on every PE, and only this module reaches it.
        let taken = unsafe { self.0.backend.lock(call, self.0.start, block) }?;
        Ok(taken.then(|| LockGuard(self, PhantomData)))
    }

    /// Waits for the lock. Local: on return, what earlier holders put is complete. It is an error if this
    /// thread holds it already.
    #[track_caller]
    pub fn lock(&self) -> Result<LockGuard<'_>> {
        at_caller(|| Ok(self.take("lock", true)?.expect("a wait ends only with the lock")))
    }

    /// As [`Lock::lock`], but gives `None` rather than wait. Local.
    #[track_caller]
    pub fn try_lock(&self) -> Result<Option<LockGuard<'_>>> {
        self.take("try_lock", false).at_caller()
    }
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        let Lock(word) = self.0;
        crate::buffered::complete("unlock");
        // SAFETY: the word started as 0 on every PE, and only this module reaches it.
        or_end("unlock", unsafe { word.backend.unlock(word.start) });
    }
}
