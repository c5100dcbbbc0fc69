//! The contexts that go out with operations and come back with their completions.
//!
//! Each is scratch space for the provider, as the `FI_CONTEXT` modes demand. We use only its address, and
//! map that back to an index, so a completion that is not ours is never dereferenced.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::mem::MaybeUninit;

use super::sys;

type ProviderContext = MaybeUninit<UnsafeCell<sys::fi_context2>>;

pub struct Contexts(Vec<ProviderContext>);

// SAFETY: we never read the pointers that a provider keeps in them.
unsafe impl Send for Contexts {}

impl Contexts {
    pub fn new(count: usize) -> Self {
        Self(Box::new_uninit_slice(count).into_vec())
    }

    pub fn get(&self, index: usize) -> *mut c_void {
        UnsafeCell::raw_get(self.0[index].as_ptr()).cast()
    }

    pub fn index_of(&self, context: *mut c_void) -> Option<usize> {
        let index = context.addr().wrapping_sub(self.0.as_ptr().addr()) / size_of::<ProviderContext>();
        (index < self.0.len()).then_some(index)
    }
}
