//! `pthread_cancel`, which unwinds a thread from inside the C library's blocking calls, with every lock that
//! it holds.

use std::ffi::c_int;
use std::marker::PhantomData;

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
        let mut before = 0;
        // SAFETY: the state is valid, and `before` is writable.
        unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut before) };
        Self(before, PhantomData)
    }
}

impl Drop for NoCancel {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: restores the state that `new` read, on the same thread.
        unsafe { pthread_setcancelstate(self.0, &mut self.0) };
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
