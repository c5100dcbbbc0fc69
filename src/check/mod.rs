//! The checker behind `SHMEM_CHECK=1`: bounds, overlap, agreement of collectives, and deadlock.
//!
//! It reports only what is certainly wrong. While it is off, each hook is one load, and none is on the
//! path of a near put, get or atomic: weak delivery, which it switches on, sends those through the lane.

mod agreement;
mod books;
mod bounds;
mod census;
mod deadlock;
mod line;
mod post;
mod stuck;

use std::sync::atomic::{AtomicBool, Ordering};

pub use self::agreement::agree;
pub use self::books::Books;
pub use self::bounds::{Span, buffers, inside_block, signalled, transfer};
pub use self::census::{Duty, overlook_harness};
pub use self::line::{line_of_failure, note_error};
pub use self::post::{count_activity, deliver};
pub use self::stuck::{Watch, about};
use crate::error::Result;
use crate::job::Job;

static ON: AtomicBool = AtomicBool::new(false);

/// Whether the job is being checked.
#[inline(always)]
pub fn is_on() -> bool {
    ON.load(Ordering::Relaxed)
}

/// Checks `job` from now on. `seed` is that of its weak delivery.
pub fn start(job: &'static Job, seed: u64) -> Result<()> {
    ON.store(true, Ordering::Relaxed);
    crate::observe::start();
    if job.pe == 0 {
        job.say(format!("checking; SHMEM_CHAOS={seed} gives this run's seed again"));
    }
    post::serve(job)
}
