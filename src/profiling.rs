//! The switch of the profiler.

use crate::backend::hosted::Host;
use crate::backend::or_end;

/// Switches this PE's recording for `SHMEM_PROFILE` on or off, in all its threads. It starts on. Local.
pub fn set_profiling(on: bool) {
    match Host::find() {
        Some(host) => or_end("set_profiling", host.set_profiling(on)),
        None => oneside_tools::set_profiling(on),
    }
}
