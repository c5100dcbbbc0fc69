//! Ownership of libfabric's objects, and calls through their tables.
//!
//! A [`Fid`] closes its object once. Its owner declares children before parents, so they close first.

use std::ffi::c_int;
use std::ptr;

use super::sys;

/// Calls `object->table->entry(arguments)`, as the headers' inline functions do. Unsafe.
macro_rules! call {
    ($object:expr, $table:ident.$entry:ident($($argument:expr),* $(,)?)) => {
        match (*(*$object).$table).$entry {
            Some(entry) => entry($($argument),*),
            None => (-$crate::ofi::sys::FI_ENOSYS) as _,
        }
    };
}

/// An open object whose structure begins with a `fid`, as every `fid_*` does.
pub struct Fid<T>(*mut T);

// SAFETY: libfabric ties no object to a thread. `Fid` is not `Sync`, so calls are serialised.
unsafe impl<T> Send for Fid<T> {}

impl<T> Fid<T> {
    /// Takes the object that `open` stores, or gives the negative code that it returns.
    ///
    /// # Safety
    /// When `open` returns 0 it has stored an open object, which nothing else closes.
    pub unsafe fn open(open: impl FnOnce(*mut *mut T) -> c_int) -> Result<Self, c_int> {
        let mut object: *mut T = ptr::null_mut();
        status(open(&raw mut object)).map(|()| Self(object))
    }

    /// The object, which is open while `self` lives.
    #[inline(always)]
    pub fn get(&self) -> *mut T {
        self.0
    }

    /// The object's header.
    pub fn fid(&self) -> *mut sys::fid {
        self.0.cast()
    }

    /// Binds `other` to this object.
    ///
    /// # Safety
    /// They belong to one domain, and `other` is closed later than this one, or as libfabric asks.
    pub unsafe fn bind<U>(&self, other: &Fid<U>, flags: u64) -> Result<(), c_int> {
        // SAFETY: both handles are open.
        status(unsafe { call!(self.fid(), ops.bind(self.fid(), other.fid(), flags)) })
    }

    /// Runs a control command.
    ///
    /// # Safety
    /// `argument` is what `command` expects.
    pub unsafe fn control<A>(&self, command: u32, argument: *mut A) -> Result<(), c_int> {
        // SAFETY: the handle is open, and the argument is what the command expects.
        status(unsafe { call!(self.fid(), ops.control(self.fid(), command as c_int, argument.cast())) })
    }

    /// Enables an endpoint or a region.
    pub fn enable(&self) -> Result<(), c_int> {
        // SAFETY: this command takes no argument.
        unsafe { self.control(sys::FI_ENABLE, ptr::null_mut::<()>()) }
    }
}

impl<T> Drop for Fid<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and only this handle closes it. One that refuses is merely leaked.
        let _ = unsafe { call!(self.fid(), ops.close(self.fid())) };
    }
}

/// A call's return value as a `Result`.
pub fn status(code: c_int) -> Result<(), c_int> {
    if code == 0 { Ok(()) } else { Err(code) }
}
