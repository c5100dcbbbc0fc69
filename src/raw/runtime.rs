//! The library's lifetime in a process: counted inits and finalizes.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use oneside_process::NoCancel;
use oneside_process::descriptors::{self, StdioReserved};
use oneside_process::thread::{self, OwnThreads};
use oneside_symheap::{HEAP, Pages, Paging};
use oneside_transports::atomic_queue;
use parking_lot::Mutex;

use super::active_set::ActiveSets;
use super::lock::Claims;
use super::{Context, Members, Team, at_exit};
use crate::check::Books;
use crate::collective::fingerprint;
use crate::error::{ErrorKind, Result};
use crate::job::{Job, Statics, exit, launcher};
use crate::settings;

static RUNTIME: OnceLock<Runtime> = OnceLock::new();
/// The inits that have not been finalized. Changed only under the lock.
static INITS: AtomicUsize = AtomicUsize::new(0);
static LIFETIME: Mutex<()> = Mutex::new(());

/// Descriptors for the launcher's library, a profile, and files that are read in passing.
const SPARE_DESCRIPTORS: usize = 32;

/// This PE's part in its job.
pub struct Runtime {
    context: Context,
    pub(crate) job: &'static Job,
    shared: Arc<Team>,
    pub(crate) allocator: Mutex<Books>,
    pub(super) pages: Pages,
    pub(super) claims: Claims,
    pub(super) notices: OnceLock<Context>,
    pub(super) warned: AtomicBool,
    pub(super) active_sets: ActiveSets,
}

impl Runtime {
    /// Starts the library, or counts one more start. Collective unless it is running already. The first
    /// call in a process settles `statics`.
    ///
    /// # Safety
    /// Whatever is done with the result keeps the standard's rules, on every PE. In particular it makes no
    /// collective call, and changes no memory, under a [`World`](crate::World) that is in use.
    pub unsafe fn init(statics: Statics) -> Result<&'static Self> {
        let _alone = LIFETIME.lock();
        if INITS.load(Ordering::Relaxed) == 0 {
            let _guards = (NoCancel::new(), StdioReserved::new(), OwnThreads::mark());
            thread::exit_with_the_program();
            descriptors::make_room(SPARE_DESCRIPTORS);
            launcher::tell(|launcher| launcher.set_active(true));
            if RUNTIME.get().is_none() {
                let _ = RUNTIME.set(Self::new(launcher::with(|launcher| Job::join(launcher, statics))?)?);
                at_exit::register();
            }
            let runtime = RUNTIME.get().expect("set above");
            runtime.job.departures.attach(runtime.world());
            runtime.job.departures.set_finishing(false);
            runtime.job.set_finalized(false);
            exit::set_peers_listen(true);
            runtime.world().sync_tagged(fingerprint("init"))?;
            crate::profile::start(runtime.job, runtime.world())?;
        }
        INITS.fetch_add(1, Ordering::Release);
        Ok(RUNTIME.get().expect("set by the first init"))
    }

    fn new(job: &'static Job) -> Result<Self> {
        let near: Vec<usize> = (0..job.npes).filter(|&pe| job.near.contains(pe)).collect();
        job.segments.0[HEAP + 1..]
            .iter()
            .for_each(|statics| atomic_queue::note_object(statics.base, statics.len));
        let team = |members, name| Team::new(job, members, name).expect("a PE is in its own job and node");
        Ok(Self {
            context: Context::new(team(Members::all(job.npes), "world"), false)?,
            job,
            shared: team(Members::listed(near), "shared"),
            allocator: Mutex::new(Books::new(job.segments.0[HEAP].len)),
            // SAFETY: the node maps its heaps for good, each on a huge page, and programs use only their blocks.
            pages: unsafe { Pages::new(job.segments.0[HEAP], job.paging, job.node.pes().count()) },
            claims: Claims::default(),
            notices: OnceLock::new(),
            warned: AtomicBool::new(false),
            active_sets: ActiveSets::default(),
        })
    }

    /// The runtime, between init and the last finalize.
    ///
    /// # Safety
    /// As for [`Runtime::init`].
    pub unsafe fn running() -> Option<&'static Self> {
        Self::current()
    }

    pub(crate) fn current() -> Option<&'static Self> {
        RUNTIME.get().filter(|_| Self::is_running())
    }

    /// The runtime, from the first init on.
    pub(super) fn created() -> Option<&'static Self> {
        RUNTIME.get()
    }

    /// Whether an init has not been finalized.
    pub fn is_running() -> bool {
        INITS.load(Ordering::Acquire) > 0
    }

    /// Whether the library has been started, and every init finalized.
    pub fn is_finalized() -> bool {
        Self::created().is_some() && !Self::is_running()
    }

    /// Undoes one init. Collective, and a barrier. The last calls `before_last`, frees the heap, and
    /// lets the other PEs go.
    ///
    /// # Safety
    /// After the last, nothing uses the heap, or anything else from before it.
    pub unsafe fn finalize(&self, before_last: impl FnOnce() -> Result<()>) -> Result<()> {
        if exit::is_leaving() || exit::is_forked_child() {
            return Ok(());
        }
        let _alone = LIFETIME.lock();
        match INITS.load(Ordering::Relaxed) {
            0 => return Ok(()),
            1 => {}
            _ => {
                INITS.fetch_sub(1, Ordering::Release);
                return self.barrier_all();
            }
        }
        self.part(before_last)?;
        self.forget_objects(0, usize::MAX);
        // SAFETY: every PE has finalized.
        unsafe { self.clear_heap() };
        Ok(())
    }

    /// Undoes every init. It frees nothing: the program's other threads may still be running.
    pub(super) fn finalize_at_exit(&self) -> Result<()> {
        let _alone = LIFETIME.lock();
        if Self::is_running() { self.part(|| Ok(())) } else { Ok(()) }
    }

    /// The collective part of the last finalize.
    fn part(&self, before_last: impl FnOnce() -> Result<()>) -> Result<()> {
        let _guards = (NoCancel::new(), StdioReserved::new());
        self.job.departures.set_finishing(true);
        self.job.extensions().stop();
        before_last()?;
        self.context.quiet()?;
        self.job.drain_ring();
        let tag = fingerprint("finalize");
        self.world().sync_tagged(tag)?;
        crate::profile::finish(self.world())?;
        self.job.extensions().reset();
        exit::set_peers_listen(false);
        if self.job.settings.is_given(settings::DEBUG) && self.job.paging == Paging::Huge {
            self.job.say(&self.pages);
        }
        if let Some(network) = &self.job.network {
            // A PE may exit once it has passed the second meeting, which no PE enters while it would
            // still take that for a death.
            self.job.set_finalized(true);
            self.world().sync_tagged(tag)?;
            self.job.drain();
            if self.job.settings.is_given(settings::DEBUG) {
                self.job.say(network.counts());
            }
        }
        INITS.store(0, Ordering::Release);
        launcher::tell(|launcher| launcher.set_active(false));
        if exit::has_begun_exit() {
            self.disconnect();
        }
        Ok(())
    }

    /// Closes the network, and says goodbye to the launcher.
    pub(super) fn disconnect(&self) {
        if let Some(network) = &self.job.network {
            network.close();
        }
        launcher::tell(|launcher| launcher.finalize());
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
                        ErrorKind::NotSymmetric { .. }
                            | ErrorKind::PrivateStatic { .. }
                            | ErrorKind::ReadOnly { .. }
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
        if exit::is_leaving() {
            return Ok(());
        }
        self.context.complete()?;
        team.sync()
    }

    /// Drops what is known of locks and `pSync` arrays in memory that every PE has just freed.
    pub(super) fn forget_objects(&self, address: usize, len: usize) {
        self.claims.forget(address..address + len);
        self.active_sets.forget(address..address + len);
    }
}
