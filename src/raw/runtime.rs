//! The library's lifetime in a process: counted inits and finalizes, and what happens at exit.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use oneside_launch::bootstrap::Bootstrap;
use oneside_process::NoCancel;
use oneside_process::descriptors::StdioReserved;
use oneside_process::thread::{self, OwnThreads};
use oneside_symheap::HEAP;
use parking_lot::{Mutex, MutexGuard};

use super::active_set::ActiveSets;
use super::lock::Claims;
use super::{Context, Members, Team};
use crate::check::Books;
use crate::collective::fingerprint;
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Job, Statics, exit, launcher};
use crate::settings;

static RUNTIME: OnceLock<Runtime> = OnceLock::new();
/// The inits that have not been finalized. Changed only under the lock.
static INITS: AtomicUsize = AtomicUsize::new(0);
static LIFETIME: Mutex<()> = Mutex::new(());
static FINALIZE_AT_EXIT: AtomicBool = AtomicBool::new(false);
static EXITING: AtomicBool = AtomicBool::new(false);
/// The process is exiting with status 0, and only a later exit handler can still finalize.
static OWES_FINALIZE: AtomicBool = AtomicBool::new(false);

/// This PE's part in its job.
pub struct Runtime {
    context: Context,
    pub(crate) job: &'static Job,
    shared: Arc<Team>,
    pub(crate) allocator: Mutex<Books>,
    pub(super) claims: Claims,
    pub(super) notices: OnceLock<Context>,
    pub(super) warned: AtomicBool,
    pub(super) active_sets: ActiveSets,
}

unsafe extern "C" {
    /// As `atexit`, but the handler learns the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

impl Runtime {
    /// Starts the library, or counts one more start. Collective unless it is running already. The first
    /// call in a process settles `statics`.
    pub fn init(statics: Statics) -> Result<&'static Self> {
        let _alone: MutexGuard<'_, ()> = LIFETIME.lock();
        if INITS.load(Ordering::Relaxed) == 0 {
            let _guards = (NoCancel::new(), StdioReserved::new(), OwnThreads::mark());
            thread::exit_with_the_program();
            launcher::tell(|launcher: &mut dyn Bootstrap| launcher.set_active(true));
            if RUNTIME.get().is_none() {
                let _ = RUNTIME.set(Self::new(launcher::with(|launcher: &mut dyn Bootstrap| {
                    Job::join(launcher, statics)
                })?)?);
                // SAFETY: the handler lives as long as the process: the library is never unloaded.
                unsafe { on_exit(at_exit, std::ptr::null_mut()) };
            }
            let runtime: &Self = RUNTIME.get().expect("set above");
            runtime.job.set_resting(false);
            exit::set_peers_listen(true);
            runtime.world().meet(fingerprint("init"))?;
            crate::profile::start(runtime.job, runtime.world())?;
        }
        INITS.fetch_add(1, Ordering::Release);
        Ok(RUNTIME.get().expect("set by the first init"))
    }

    fn new(job: &'static Job) -> Result<Self> {
        let near: Vec<usize> = (0..job.npes).filter(|&pe: &usize| job.near.contains(pe)).collect();
        let team = |members: Members, name: &str| {
            Team::new(job, members, name).expect("a PE is in its own job and node")
        };
        Ok(Self {
            context: Context::new(team(Members::all(job.npes), "world"), false)?,
            job,
            shared: team(Members::listed(near), "shared"),
            allocator: Mutex::new(Books::new(job.segments.0[HEAP].len)),
            claims: Claims::default(),
            notices: OnceLock::new(),
            warned: AtomicBool::new(false),
            active_sets: ActiveSets::default(),
        })
    }

    /// The runtime, between init and the last finalize.
    pub fn running() -> Option<&'static Self> {
        RUNTIME.get().filter(|_: &&Self| INITS.load(Ordering::Acquire) > 0)
    }

    /// Has the library finalized when the process exits with status 0.
    pub fn finalize_at_exit() {
        FINALIZE_AT_EXIT.store(true, Ordering::Relaxed);
    }

    /// Undoes one init. Collective, and a barrier. The last calls `before_last`, frees the heap, and
    /// lets the other PEs go.
    ///
    /// # Safety
    /// After the last, nothing uses the heap, or anything else from before it.
    pub unsafe fn finalize(&self, before_last: impl FnOnce() -> Result<()>) -> Result<()> {
        if exit::is_ending() || exit::is_forked_child() {
            return Ok(());
        }
        let _alone: MutexGuard<'_, ()> = LIFETIME.lock();
        match INITS.load(Ordering::Relaxed) {
            // An exit handler of the program's, after ours has finalized and closed the network.
            0 => return Ok(()),
            1 => {}
            _ => {
                INITS.fetch_sub(1, Ordering::Release);
                return self.barrier_all();
            }
        }
        self.job.extensions().stop();
        before_last()?;
        self.context.quiet()?;
        self.job.drain_ring();
        let tag: u64 = fingerprint("finalize");
        self.world().meet(tag)?;
        crate::profile::finish(self.world())?;
        self.job.extensions().reset();
        exit::set_peers_listen(false);
        if let Some(network) = &self.job.network {
            // A PE may exit once it has passed the second meeting, which no PE enters while it would
            // still take that for a death.
            self.job.set_resting(true);
            self.world().meet(tag)?;
            self.job.drain();
            if self.job.settings.is_given(settings::DEBUG) {
                self.job.say(network.counts());
            }
        }
        INITS.store(0, Ordering::Release);
        self.forget_objects(0, usize::MAX);
        // SAFETY: every PE has finalized.
        unsafe { self.clear_heap() };
        launcher::tell(|launcher: &mut dyn Bootstrap| launcher.set_active(false));
        if EXITING.load(Ordering::Relaxed) {
            self.leave();
        }
        Ok(())
    }

    fn leave(&self) {
        if let Some(network) = &self.job.network {
            network.close();
        }
        if !exit::is_ending() {
            launcher::tell(|launcher: &mut dyn Bootstrap| launcher.finalize());
        }
    }

    /// The default context.
    #[inline(always)]
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The team of all PEs.
    #[inline(always)]
    pub fn world(&self) -> &Arc<Team> {
        self.context.team()
    }

    /// The team of the PEs whose heaps this one reaches by load and store.
    pub fn shared(&self) -> &Arc<Team> {
        &self.shared
    }

    /// Whether `address` is symmetric.
    pub fn is_symmetric(&self, address: usize) -> bool {
        self.job.is_symmetric(address)
    }

    /// Checks that the `count` elements of `size` bytes at `address` are writable symmetric memory.
    #[inline]
    pub fn check_symmetric(&self, address: usize, count: usize, size: usize) -> Result<()> {
        if count == 0 { Ok(()) } else { self.job.locate(address, count, size).map(drop) }
    }

    /// As far as can be told, checks that the elements are readable: if they start in symmetric memory,
    /// they must end there.
    #[inline]
    pub fn check_readable(&self, address: usize, count: usize, size: usize) -> Result<()> {
        match self.check_symmetric(address, count, size) {
            Err(error)
                if address != 0
                    && matches!(
                        error.kind(),
                        ErrorKind::NotSymmetric { .. } | ErrorKind::ReadOnly { .. }
                    ) =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Quiets the default context, and waits for every PE to have done so. Collective.
    #[inline]
    pub fn barrier_all(&self) -> Result<()> {
        self.barrier(self.world())
    }

    /// Quiets the default context, and waits for every PE of `team` to have done so. Collective.
    #[inline]
    pub fn barrier(&self, team: &Team) -> Result<()> {
        self.context.complete()?;
        team.sync()
    }

    /// Drops what is known of locks and `pSync` arrays in memory that every PE has just freed.
    pub(super) fn forget_objects(&self, address: usize, len: usize) {
        self.claims.forget(address..address + len);
        self.active_sets.forget(address..address + len);
    }
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    let Some(runtime) = RUNTIME.get().filter(|_: &&Runtime| !exit::is_forked_child()) else { return };
    // A handler that runs after this one may still finalize, and then leaves.
    EXITING.store(true, Ordering::Relaxed);
    if Runtime::running().is_none() || exit::is_ending() {
        runtime.leave();
    } else if FINALIZE_AT_EXIT.load(Ordering::Relaxed) && status == 0 {
        INITS.store(1, Ordering::Release);
        // SAFETY: the program has ended.
        unsafe { runtime.finalize(|| Ok(())) }.unwrap_or_else(|error: Error| exit::fail("exit", error));
    } else if status == 0 {
        // Naming it makes a static link take it.
        std::hint::black_box(&AFTER_HANDLERS);
        OWES_FINALIZE.store(true, Ordering::Relaxed);
    } else {
        exit::desert(status);
    }
}

/// Runs after every exit handler, including those that the program registered before init.
#[used]
// SAFETY: the section holds pointers to functions of this type.
#[unsafe(link_section = ".fini_array")]
static AFTER_HANDLERS: extern "C" fn() = after_handlers;

extern "C" fn after_handlers() {
    if OWES_FINALIZE.load(Ordering::Relaxed) && Runtime::running().is_some() && !exit::is_forked_child() {
        exit::desert(0);
    }
}
