//! The library's lifetime in a process: counted inits and finalizes.

mod active_set;
mod at_exit;
mod departure;
mod heap;
mod locks;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use oneside_process::NoCancel;
use oneside_process::descriptors::{self, StdioReserved};
use oneside_process::thread::{self, OwnThreads};
use oneside_process::tsan::Overlooked;
use oneside_symheap::{HEAP, Pages, Paging, statics};
use oneside_transports::atomic_queue;
use oneside_transports::mutex;
use parking_lot::Mutex;

pub use self::active_set::ActiveSet;
use self::active_set::ActiveSets;
use self::departure::Departures;
pub use self::heap::{Fill, Stray};
use crate::context::RawContext;
use crate::error::{ErrorKind, Result};
use crate::extensions::Extensions;
use crate::group::{Group, Members};
use crate::hooks::{self, AtomicityDomain, BlockAllocator, Hooks, ToolNeeds};
use crate::job::{Job, Statics, exit, launcher};
use crate::lock::Locks;
use crate::settings::{self, Settings};
use crate::tag::fingerprint;
use crate::team::RawTeam;

static RUNTIME: OnceLock<Runtime> = OnceLock::new();
/// The inits that have not been finalized. Changed only under the lock.
static INITS: AtomicUsize = AtomicUsize::new(0);
static LIFETIME: Mutex<()> = Mutex::new(());

/// Descriptors for the launcher's library, a profile, and files that are read in passing.
const SPARE_DESCRIPTORS: usize = 32;

/// A tool's part in the library's lifetime. The rest is its [`Hooks`].
pub trait Tool: Sync {
    /// What it needs of a job with these settings, or `None` if they do not ask for it.
    fn needs(&self, settings: &Settings) -> Option<ToolNeeds>;
    /// This PE has joined `job`, and no other has left its first init. Local, and comes once.
    fn attach(&self, job: &'static Job) -> Result<&'static dyn Hooks>;
    /// An init that starts the library is about to return. Collective.
    fn start(&self, _world: &RawTeam) -> Result<()> {
        Ok(())
    }
    /// Every PE has reached its last finalize. Collective.
    fn finish(&self, _world: &RawTeam) -> Result<()> {
        Ok(())
    }
}

/// This PE's part in its job.
pub struct Runtime {
    context: RawContext,
    job: &'static Job,
    world: Arc<RawTeam>,
    shared: Arc<RawTeam>,
    allocator: mutex::Mutex<Box<dyn BlockAllocator>>,
    pages: Pages,
    locks: Locks,
    warned: AtomicBool,
    active_sets: ActiveSets,
    departures: &'static Departures,
    extensions: &'static Extensions,
    tools: Vec<&'static dyn Tool>,
}

impl Runtime {
    /// Starts the library, or counts one more start. Collective unless it is running already. The first
    /// call in a process settles `statics`, and which of `tools` run.
    ///
    /// # Safety
    /// Whatever is done with the result keeps the standard's rules, on every PE. In particular it makes no
    /// collective call, and changes no memory, under a `World` of the safe API that is in use.
    pub unsafe fn init(statics: Statics, tools: &[&'static dyn Tool]) -> Result<&'static Self> {
        let _alone = LIFETIME.lock();
        if INITS.load(Ordering::Relaxed) == 0 {
            let _guards = (NoCancel::new(), StdioReserved::new(), OwnThreads::mark(), Overlooked::begin());
            thread::exit_with_the_program();
            descriptors::make_room(SPARE_DESCRIPTORS);
            launcher::tell(|launcher| launcher.set_active(true));
            if RUNTIME.get().is_none() {
                let _ = RUNTIME.set(Self::join(statics, tools)?);
                at_exit::register();
            }
            let runtime = RUNTIME.get().expect("set above");

            runtime.departures.set_finishing(false);
            runtime.job.set_finalized(false);
            exit::set_peers_listen(true);
            runtime.world().sync_tagged(fingerprint("init"))?;
            runtime.tools.iter().try_for_each(|tool| tool.start(&runtime.world))?;
        }
        INITS.fetch_add(1, Ordering::Release);
        Ok(RUNTIME.get().expect("set by the first init"))
    }

    fn join(statics: Statics, tools: &[&'static dyn Tool]) -> Result<Self> {
        let settings = Settings::from_environment()?;
        let (tools, needs): (Vec<_>, Vec<_>) =
            tools.iter().filter_map(|&tool| Some((tool, tool.needs(&settings)?))).unzip();
        let needs = ToolNeeds {
            heap_slack: needs.iter().any(|needs| needs.heap_slack),
            delays: needs.iter().any(|needs| needs.delays),
            call_values: needs.iter().any(|needs| needs.call_values),
        };
        let job = launcher::with(|launcher| Job::join(launcher, settings, statics, needs))?;
        hooks::install(tools.iter().map(|tool| tool.attach(job)).collect::<Result<_>>()?, needs);

        let near: Vec<usize> = (0..job.npes).filter(|&pe| job.near.contains(pe)).collect();
        job.segments.0[HEAP + 1..]
            .iter()
            .for_each(|statics| atomic_queue::note_object(statics.base, statics.len));
        let group = |members, name, domain| {
            Group::new(job, members, name, domain).expect("a PE is in its own job and node")
        };
        let world = RawTeam::world(group(Members::all(job.npes), "world", AtomicityDomain::World));
        Ok(Self {
            context: RawContext::new(world.group(), false)?,
            job,
            departures: Departures::start(&world),
            extensions: Extensions::start(job),
            world,
            tools,
            shared: RawTeam::new(group(Members::listed(near), "shared", AtomicityDomain::Shared), false),
            allocator: mutex::Mutex::new(heap::new_allocator(job)),
            // SAFETY: the node maps its heaps for good, each on a huge page, and programs use only their blocks.
            pages: unsafe { Pages::new(job.segments.0[HEAP], job.paging, job.node.pes().count()) },
            locks: Locks::default(),
            warned: AtomicBool::new(false),
            active_sets: ActiveSets::default(),
        })
    }

    /// The runtime, between init and the last finalize.
    ///
    /// # Safety
    /// As for [`Runtime::init`].
    pub unsafe fn running() -> Option<&'static Self> {
        RUNTIME.get().filter(|_| Self::is_running())
    }

    /// The runtime, from the first init on.
    fn created() -> Option<&'static Self> {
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
    fn finalize_at_exit(&self) -> Result<()> {
        let _alone = LIFETIME.lock();
        if Self::is_running() { self.part(|| Ok(())) } else { Ok(()) }
    }

    /// The collective part of the last finalize.
    fn part(&self, before_last: impl FnOnce() -> Result<()>) -> Result<()> {
        let _guards = (NoCancel::new(), StdioReserved::new());
        self.departures.set_finishing(true);
        self.extensions.stop();
        before_last()?;
        self.context.quiet()?;
        self.job.drain_ring();
        let tag = fingerprint("finalize");
        self.world().sync_tagged(tag)?;
        self.tools.iter().try_for_each(|tool| tool.finish(&self.world))?;
        self.extensions.reset();
        exit::set_peers_listen(false);
        if self.job.settings.debug && self.job.paging == Paging::Huge {
            self.job.say(&self.pages);
        }
        if let Some(network) = &self.job.network {
            // A PE may exit once it has passed the second sync, which no PE enters while it would
            // still take that for a death, or has an acknowledgement to ask of it.
            self.job.drain();
            self.job.set_finalized(true);
            self.world().sync_tagged(tag)?;
            self.job.drain();
            if self.job.settings.debug {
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
    fn disconnect(&self) {
        if let Some(network) = &self.job.network {
            network.close();
        }
        launcher::tell(|launcher| launcher.finalize());
    }

    /// Its job.
    #[inline]
    pub fn job(&self) -> &'static Job {
        self.job
    }

    /// Its state for the extensions.
    pub fn extensions(&self) -> &'static Extensions {
        self.extensions
    }

    /// The default context.
    #[inline(always)]
    pub fn context(&self) -> &RawContext {
        &self.context
    }

    /// The team of all PEs.
    #[inline]
    pub fn world(&self) -> &Arc<RawTeam> {
        &self.world
    }

    /// The team of the PEs whose heaps this one reaches by load and store.
    pub fn shared(&self) -> &Arc<RawTeam> {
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
    pub fn barrier(&self, team: &RawTeam) -> Result<()> {
        if exit::is_leaving() {
            return Ok(());
        }
        if team.takes_notices() && !hooks::is_on() {
            return team.sync_with_notices(0, &self.context.complete_for_barrier()?);
        }
        self.context.complete()?;
        team.sync()
    }

    /// Drops what is known of locks and `pSync` arrays in memory that every PE has just freed.
    fn forget_objects(&self, address: usize, len: usize) {
        self.locks.forget(address..address + len);
        self.active_sets.forget(address..address + len);
    }
}

/// Makes the executable's statics reachable by load and store from other PEs of the node, if nothing stands in
/// the way yet, and the `environment` does not forbid it. Otherwise they take a slower path; init tries again, and tells why not.
///
/// # Safety
/// With `first`, no other constructor has run.
pub unsafe fn share_statics<'a>(first: bool, mut environment: impl Iterator<Item = &'a [u8]>) {
    if environment.any(settings::keeps_statics_private) {
        return;
    }
    // SAFETY: before any constructor, there is neither another thread nor a signal handler.
    let _ = if first { unsafe { statics::share_first() } } else { statics::share() };
}
