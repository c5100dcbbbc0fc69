//! The switch of the profiler.

use super::engine::request::Request;
use super::engine::{Engine, host};

/// Switches this PE's recording for `SHMEM_PROFILE` on or off, in all its threads. It starts on. Local.
pub fn set_profiling(on: bool) {
    let Some(entry) = host::find() else { return crate::raw::set_profiling(on) };
    // SAFETY: the request holds nothing.
    unsafe { Engine::Hosted(entry).demand("set_profiling", &Request::SetProfiling { on }) };
}
