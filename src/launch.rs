//! Starting a Rust program as a job, and ending the job when one PE fails.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use oneside_launch::profile::Watch;
use oneside_launch::{bootstrap, launcher};
use oneside_runtime::job::exit;
use oneside_runtime::settings::Settings;
use oneside_runtime::{Runtime, Statics, hooks};

use super::World;
use super::causes::with_causes;
use crate::backend::hosted::Host;
use crate::backend::{Backend, end, or_end};

/// The status of a Rust program that panicked.
const PANICKED: i32 = 101;

/// What the body of a job may return: `()`, or a `Result` whose error ends the job.
pub trait Finish {
    /// What [`run`] then returns.
    type Output;

    /// The output, or why the job should end.
    fn finish(self) -> Result<Self::Output, String>;
}

impl Finish for () {
    type Output = ();

    fn finish(self) -> Result<(), String> {
        Ok(())
    }
}

impl<T, E: Display> Finish for Result<T, E> {
    type Output = T;

    fn finish(self) -> Result<T, String> {
        self.map_err(|error| with_causes(&error))
    }
}

/// Runs `body` as one PE of a job. Collective: returns when every PE's `body` has, with all complete.
///
/// Under a launcher, this process is that PE. With none and `SHMEM_NPES=N`, it starts N copies of itself
/// from the top of `main`, and exits with their status. Otherwise it is a job of one PE.
///
/// In a process that has the C library, it joins the job that `shmem_init` has started, and may be called
/// any number of times. It is then collective on the world team, and frees its vectors before it returns.
///
/// A panic in `body`, or an `Err` from it, ends the whole job with a message. That shows the causes of a
/// `Box<dyn Error>`, an `io::Error` or an `anyhow::Error`; `?` makes the first of any other error.
///
/// ```
/// let total = oneside::run(|world| oneside::Result::Ok(world.reduce(1, oneside::op::Sum)));
/// assert!(total >= 1);
/// ```
pub fn run<R: Finish>(body: impl FnOnce(&World) -> R) -> R::Output {
    if Host::find().is_none() && !bootstrap::launched() {
        let settings = Settings::from_environment().unwrap_or_else(|error| exit::fail("run", error));
        if let Some(pes) = settings.npes.filter(|&pes| pes > 1) {
            let mut job = copies_of_this_program(pes);
            job.forward_signals = true;
            let profile = Watch::new(&job);
            match job.run() {
                Ok(outcome) => {
                    if let Some(folder) = profile.and_then(Watch::unreported) {
                        oneside_tools::print_summary(oneside_tools::report_from_files(&folder));
                    }
                    std::process::exit(outcome.status)
                }
                Err(error) => exit::fail_with(error.status(), "run", error),
            }
        }
    }
    run_as_pe(body)
}

pub(crate) fn copies_of_this_program(pes: usize) -> launcher::JobSpec {
    let program = std::env::current_exe().unwrap_or_else(|_| "/proc/self/exe".into());
    let mut job = launcher::JobSpec::new(program, pes);
    job.executables[0].args = std::env::args_os().skip(1).collect();
    job.require_init = true;
    job
}

pub(crate) fn run_as_pe<R: Finish>(body: impl FnOnce(&World) -> R) -> R::Output {
    // Two worlds would interleave their collectives, and so their epochs.
    static IN_USE: AtomicBool = AtomicBool::new(false);
    if IN_USE.swap(true, Ordering::Acquire) {
        end(
            1,
            "run",
            "this process is already inside `run`; pass its `World` on, and in tests use `oneside::testing`",
        );
    }
    // SAFETY: only the safe API uses this runtime, and it keeps the rules by the argument in `docs/safety.md`.
    let init = || unsafe { Runtime::init(Statics::Private, oneside_tools::ALL) };
    // A host may hold this copy's destructors.
    oneside_process::loader::stay_loaded();
    let mut own = None;
    let backend: &dyn Backend = match Host::find() {
        Some(host) => host,
        None => *own.insert(or_end("run", hooks::during(|| "run", init))),
    };
    // SAFETY: the runtime is finalized below, or by the C program after this call.
    let world = unsafe { World::new(backend) };
    let output = match catch_unwind(AssertUnwindSafe(|| body(&world).finish())) {
        Ok(Ok(output)) => output,
        Ok(Err(why)) => end(1, "run", why),
        Err(_) => end(PANICKED, "run", "the PE panicked"),
    };
    // A PE that is still at work may be waiting for what a container holds back.
    crate::buffered::complete("run");
    crate::buffered::close(|_| false);
    match own {
        // SAFETY: everything that can reach the heap borrows `world`, which `body` could not let out.
        Some(runtime) => or_end("run", hooks::during(|| "run", || unsafe { runtime.finalize(|| Ok(())) })),
        // SAFETY: every vector borrows `world`, which `body` could not let out.
        None => unsafe { world.leave() },
    }
    IN_USE.store(false, Ordering::Release);
    output
}
