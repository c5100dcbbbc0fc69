//! ThreadSanitizer, if the program has it.
//!
//! It sees the library's `malloc` and `memcpy`, but not the atomics that order them. So it is told to overlook
//! what a thread does inside the library, and is told instead what that means for the program.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr;
use std::sync::OnceLock;

type Annotation = unsafe extern "C" fn(*const c_char, c_int);
type Synchronisation = unsafe extern "C" fn(*const c_void);
type RangeAccess = unsafe extern "C" fn(usize, usize);

/// The sanitizer's entry points.
pub struct ThreadSanitizer {
    begin_ignoring: Annotation,
    end_ignoring: Annotation,
    acquire: Synchronisation,
    release: Synchronisation,
    read: RangeAccess,
    write: RangeAccess,
}

thread_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });

/// # Safety
/// `F` is a pointer to a function, of the type that `name` has.
unsafe fn function<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the name is a C string, and RTLD_DEFAULT is always a valid handle.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    if address.is_null() {
        // SAFETY: it takes no argument. Its text would be taken for that of the program's next failure.
        unsafe { libc::dlerror() };
        return None;
    }
    // SAFETY: `F` is a pointer to such a function.
    Some(unsafe { std::mem::transmute_copy(&address) })
}

impl ThreadSanitizer {
    /// `None` unless it is in this process.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        static FOUND: OnceLock<Option<ThreadSanitizer>> = OnceLock::new();
        FOUND.get_or_init(Self::find).as_ref()
    }

    fn find() -> Option<Self> {
        // SAFETY: the types are those of the sanitizer's headers. The first function is never called: it tells
        // the sanitizer from others that serve the same instrumentation.
        unsafe {
            function::<unsafe extern "C" fn()>(c"__tsan_get_report_data")?;
            Some(Self {
                begin_ignoring: function(c"AnnotateIgnoreWritesBegin")?,
                end_ignoring: function(c"AnnotateIgnoreWritesEnd")?,
                acquire: function(c"__tsan_acquire")?,
                release: function(c"__tsan_release")?,
                read: function(c"__tsan_read_range")?,
                write: function(c"__tsan_write_range")?,
            })
        }
    }

    /// What this thread has done so far comes before whatever any thread does after a later `acquire`.
    pub fn release(&'static self) {
        // SAFETY: the address is only a key.
        unsafe { (self.release)(ptr::from_ref(self).cast()) }
    }

    /// The other half of [`Self::release`].
    pub fn acquire(&'static self) {
        // SAFETY: the address is only a key.
        unsafe { (self.acquire)(ptr::from_ref(self).cast()) }
    }

    /// Counts as an access of this thread's to the program's memory.
    ///
    /// # Safety
    /// The `len` bytes at `address` are mapped.
    pub unsafe fn access(&self, address: usize, len: usize, writes: bool) {
        // SAFETY: mapped memory has a shadow, which is all that these touch.
        unsafe { (if writes { self.write } else { self.read })(address, len) }
    }

    /// This thread's reads and writes are overlooked until the matching [`Self::leave`].
    pub fn enter(&self) {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            // SAFETY: the place in the source is optional.
            unsafe { (self.begin_ignoring)(ptr::null(), 0) }
        }
    }

    /// Does nothing after [`leave_for_exit`].
    pub fn leave(&self) {
        if DEPTH.replace(DEPTH.get().saturating_sub(1)) == 1 {
            // SAFETY: the place in the source is optional, and `enter` has begun what this ends.
            unsafe { (self.end_ignoring)(ptr::null(), 0) }
        }
    }
}

/// While it lives, this thread is inside the library.
#[must_use]
pub struct Overlooked(Option<&'static ThreadSanitizer>, PhantomData<*const ()>);

impl Overlooked {
    /// Costs two loads where there is no sanitizer.
    #[inline]
    pub fn begin() -> Self {
        Self(ThreadSanitizer::get().inspect(|sanitizer| sanitizer.enter()), PhantomData)
    }

    /// Runs a call through which threads may learn of each other's progress, as they do through a lock.
    #[inline]
    pub fn synchronising<R>(call: impl FnOnce() -> R) -> R {
        let inside = Self::begin();
        inside.0.inspect(|sanitizer| sanitizer.release());
        let result = call();
        inside.0.inspect(|sanitizer| sanitizer.acquire());
        result
    }
}

impl Drop for Overlooked {
    #[inline]
    fn drop(&mut self) {
        self.0.inspect(|sanitizer| sanitizer.leave());
    }
}

/// This thread is about to end the process. The sanitizer fails one that does so while it is overlooked.
pub fn leave_for_exit() {
    if DEPTH.get() > 0 {
        DEPTH.set(1);
        ThreadSanitizer::get().inspect(|sanitizer| sanitizer.leave());
    }
}
