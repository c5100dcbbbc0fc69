//! The checker behind `SHMEM_CHECK=1`: bounds, overlap, agreement of collectives, and deadlock.
//!
//! It reports only what is certainly wrong.

mod agreement;
mod allocator;
mod bounds;
mod deadlock;
pub(crate) mod line;
mod long_wait;
mod poison;
mod query;
mod threads;

use oneside_runtime::hooks::{
    Access, Argument, BlockAllocator, CollectiveCall, Hooks, ToolNeeds, WaitObserver,
};
use oneside_runtime::job::Job;
use oneside_runtime::settings::Settings;
use oneside_runtime::{Result, Tool};

use oneside_symheap::HEAP;

use self::allocator::CheckedAllocator;
use self::long_wait::WaitWatch;
pub use self::threads::overlook_harness;

/// `SHMEM_CHECK`.
pub struct CheckTool;

impl Tool for CheckTool {
    fn needs(&self, settings: &Settings) -> Option<ToolNeeds> {
        settings.check.then_some(ToolNeeds { heap_slack: true, delays: true, call_values: true })
    }

    fn attach(&self, job: &'static Job) -> Result<&'static dyn Hooks> {
        // SAFETY: it only formats the error and takes a backtrace, neither of which panics.
        unsafe { oneside_runtime::observe_errors(line::note_error) };
        if job.pe == 0 {
            job.say(format!("checking; SHMEM_CHAOS={} gives this run's seed again", crate::chaos::seed(job)));
        }
        query::serve(job)?;
        Ok(Box::leak(Box::new(Checker(job))))
    }
}

struct Checker(&'static Job);

impl Hooks for Checker {
    fn allocator(&self, capacity: usize) -> Option<Box<dyn BlockAllocator>> {
        Some(Box::new(CheckedAllocator::new(self.0.segments.0[HEAP].base, capacity)))
    }

    fn access(&self, access: &Access) -> Result<()> {
        bounds::access(self.0, access)
    }

    fn collective(&self, call: &CollectiveCall<'_>) -> Result<bool> {
        agreement::agree(self.0, call).map(|()| true)
    }

    fn buffers(&self, dest: Argument, source: Argument, in_place: bool) -> Result<()> {
        bounds::buffers(self.0, dest.into(), source.into(), in_place)
    }

    fn wait_begins(&self) -> Option<Box<dyn WaitObserver>> {
        (!long_wait::UNWATCHED.get()).then(|| Box::new(WaitWatch::default()) as _)
    }

    fn activity(&self) {
        query::count_activity();
    }

    fn explain(&self, message: &str) -> String {
        line::line_of_failure(message)
    }
}
