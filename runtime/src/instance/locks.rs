//! The calls on locks, which use the default context.

use super::Runtime;
use crate::context::Word;
use crate::error::Result;

impl Runtime {
    /// Takes the lock, after those who asked earlier.
    ///
    /// # Safety
    /// `lock` started as 0 on every PE, and is used for nothing else.
    pub unsafe fn set_lock<W: Word>(&self, lock: *mut W) -> Result<()> {
        // SAFETY: the word is only ever a lock, and the context is the default one.
        unsafe { self.locks.set(&self.context, lock) }
    }

    /// Takes the lock if it is free, and says whether it was.
    ///
    /// # Safety
    /// As for [`Runtime::set_lock`].
    pub unsafe fn try_lock<W: Word>(&self, lock: *mut W) -> Result<bool> {
        // SAFETY: the word is only ever a lock, and the context is the default one.
        unsafe { self.locks.try_set(&self.context, lock) }
    }

    /// Quiets the default context, and gives the lock up.
    ///
    /// # Safety
    /// As for [`Runtime::set_lock`].
    pub unsafe fn clear_lock<W: Word>(&self, lock: *mut W) -> Result<()> {
        // SAFETY: the word is only ever a lock, and the context is the default one.
        unsafe { self.locks.clear(&self.context, lock) }
    }
}
