//! `pthread_cancel`, which unwinds a thread from inside the C library's blocking calls, with every lock that
//! it holds.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// From `<pthread.h>`; the libc crate lacks it.
const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C-unwind" {
    fn pthread_testcancel();
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}

/// Puts off this thread's cancellation until it is dropped.
pub struct NoCancel(c_int, PhantomData<*const ()>);

impl NoCancel {
    /// A request that comes meanwhile is kept for the thread's next cancellation point.
    #[expect(clippy::new_without_default, reason = "it has an effect")]
    #[inline]
    pub fn new() -> Self {
        let mut before = MaybeUninit::uninit();
        // SAFETY: the state is valid, so the call fills `before`.
        unsafe {
            pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, before.as_mut_ptr());
            Self(before.assume_init(), PhantomData)
        }
    }
}

impl Drop for NoCancel {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: restores the state that `new` read, on the same thread. Linux takes null for the old one.
        unsafe { pthread_setcancelstate(self.0, std::ptr::null_mut()) };
    }
}

/// As [`NoCancel`], for a path on which each register counts: the old state waits in memory.
pub struct NoCancelAt<'a>(&'a MaybeUninit<c_int>, PhantomData<*const ()>);

impl<'a> NoCancelAt<'a> {
    /// Keeps the old state in `place`.
    #[inline(always)]
    pub fn new(place: &'a mut MaybeUninit<c_int>) -> Self {
        // SAFETY: the state is valid, and `place` is writable.
        unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, place.as_mut_ptr()) };
        Self(place, PhantomData)
    }
}

impl Drop for NoCancelAt<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: `new` has filled it, on this thread. Linux takes null for the old state.
        unsafe { pthread_setcancelstate(self.0.assume_init(), std::ptr::null_mut()) };
    }
}

/// Ends this thread if it has been cancelled.
///
/// # Safety
/// Every frame between here and the program's may be unwound: none is `extern "C"`, or has left shared state
/// half changed.
pub unsafe fn cancellation_point() {
    // SAFETY: it takes no arguments, and every frame up to the program's may be unwound.
    unsafe { pthread_testcancel() }
}
