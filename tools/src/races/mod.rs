//! The race detector behind `SHMEM_RACES=1`.
//!
//! Every access bears a vector clock, and the PE that owns the bytes compares it with their history. Two race if
//! they conflict and neither is over before the other begins, whatever the transport happened to do.

mod access;
mod clock;
mod event;
mod instrumentation;
mod memory;
mod ops;
mod overlap;
mod report;
mod shadow;
mod strand;
mod streams;
mod threads;
mod watch;

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use oneside_runtime::hooks::{Access, Argument, CollectiveCall, Hooks, LockStep, ToolNeeds, WaitObserver};
use oneside_runtime::job::Job;
use oneside_runtime::settings::Settings;
use oneside_runtime::{RawTeam, Result, Tool};
use oneside_transports::{ContextOps, TransportError};
use parking_lot::Mutex;

use self::access::{AccessRole, Extent, MemoryAccess, Stamp};
use self::clock::Clock;
use self::event::{EventKind, NOWHERE};
use self::instrumentation::INTERFACE;
pub use self::instrumentation::{RaceInterface, race_interface};
use self::memory::{OwnMemory, SyncObject};
use self::ops::RaceOps;
use self::report::Reporter;
use self::streams::{Dispatch, EventStreams, or_fail, send_to_waiter};
use self::threads::{Announced, ProgramThread, Strands, locals};
use self::watch::RaceWatch;
use crate::handlers::ToolHandler;
use crate::sites;

static DETECTOR: OnceLock<Detector> = OnceLock::new();

struct Detector {
    job: &'static Job,
    streams: &'static EventStreams,
    reporter: &'static Reporter,
    strands: Strands,
    watch: RaceWatch,
    /// The numbers of the contexts that are open. The default one is 0.
    contexts: Mutex<BTreeSet<u16>>,
}

/// The detector, between init and the last finalize.
#[inline]
fn running() -> Option<&'static Detector> {
    DETECTOR.get().filter(|detector| detector.is_running())
}

/// Runs `body` for the calling thread, unless the library is at work of its own.
fn for_program(body: impl FnOnce(&mut ProgramThread)) {
    if let Some(detector) = running().filter(|_| !locals(|locals| locals.is_in_lock_call.get())) {
        detector.with_thread(body);
    }
}

/// `SHMEM_RACES`.
pub struct RaceTool;

impl Tool for RaceTool {
    fn needs(&self, settings: &Settings) -> Option<ToolNeeds> {
        settings.races.then_some(ToolNeeds { delays: true, ..ToolNeeds::default() })
    }

    fn attach(&self, job: &'static Job) -> Result<&'static dyn Hooks> {
        /// A child is no part of the job, and has none of its threads.
        extern "C" fn stop() {
            INTERFACE.is_on.store(false, Ordering::Relaxed);
        }
        /// The job may be ending without a finalize.
        extern "C" fn commit() {
            for_program(ProgramThread::commit);
        }
        // SAFETY: the handlers take nothing, and the library is never unloaded.
        unsafe {
            libc::pthread_atfork(None, None, Some(stop));
            libc::atexit(commit);
        }
        let reporter = Reporter::start(job)?;
        let streams =
            EventStreams::start(job, OwnMemory::new(reporter)).map_err(TransportError::no_thread)?;
        let (strands, watch) = (Strands::new(job.pe), RaceWatch::new(job, &INTERFACE.windows));
        Ok(DETECTOR.get_or_init(|| Detector {
            job,
            streams,
            reporter,
            strands,
            watch,
            contexts: Mutex::default(),
        }))
    }

    fn start(&self, _: &RawTeam) -> Result<()> {
        // The thread that starts the library is the first.
        DETECTOR.get().expect("attached").with_thread(|_| ());
        INTERFACE.is_on.store(true, Ordering::Release);
        Ok(())
    }

    fn finish(&self, world: &RawTeam) -> Result<()> {
        // Each PE had its events carried out before it came to the sync that this follows.
        let Detector { job, streams, reporter, .. } = DETECTOR.get().expect("attached");
        INTERFACE.is_on.store(false, Ordering::Release);
        if job.pe == 0 {
            reporter.conclude();
        }
        job.segments.0.iter().for_each(|segment| streams.memory().forget(segment.base..segment.end()));
        world.sync_tagged(job.fingerprint("races"))
    }
}

impl Detector {
    #[inline]
    fn is_running(&self) -> bool {
        INTERFACE.is_on.load(Ordering::Acquire)
    }

    /// What the PEs of a collective know between them, by dissemination.
    fn exchange(&self, call: &CollectiveCall<'_>, mut clock: Clock) -> Clock {
        let queue = ToolHandler::RaceClocks.queue(call.team);
        let pe_at = |distance| (call.pe_of)((call.rank + distance) % call.size);
        for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < call.size) {
            or_fail(send_to_waiter(self.job, pe_at(distance), queue.header(0), clock.as_bytes()));
            clock.join(&Clock::from_bytes(&self.job.receive(pe_at(call.size - distance), queue).payload));
        }
        clock
    }
}

impl Hooks for Detector {
    fn wrap(&self, ops: Box<dyn ContextOps>) -> Box<dyn ContextOps> {
        Box::new(RaceOps::new(DETECTOR.get().expect("this is it"), ops))
    }

    fn call_begins(&self, _: &'static str) {
        // A get from a constant is announced, and never comes to its context.
        locals(|locals| locals.announced.set(None));
        // The call may never return.
        for_program(ProgramThread::commit);
    }

    fn access(&self, access: &Access) -> Result<()> {
        let kind = access.atomic.map_or([0; 2], |atomic| [atomic.number as u8, atomic.domain as u8]);
        locals(|locals| {
            let is_programs = self.is_running() && !locals.is_in_lock_call.get();
            locals.announced.set(is_programs.then(|| Announced { site: sites::here(), kind }));
        });
        Ok(())
    }

    fn collective(&self, call: &CollectiveCall<'_>) -> Result<bool> {
        for_program(|thread| {
            let site = sites::here();
            let own = thread.released(site);
            // The buffers are in use from this PE's entry to its return, which the others do not wait for.
            let entry = thread.strand.lock().begin(thread.stamp(AccessRole::Source, site)).clone();
            thread.collective = Some(entry);
            self.streams.complete(0..self.job.npes, true);
            let is_awaited = call.root.is_none_or(|root| root == call.rank);
            thread.learn(&self.exchange(call, if is_awaited { own } else { Clock::default() }));
        });
        Ok(false)
    }

    fn buffers(&self, dest: Argument, source: Argument, _: bool) -> Result<()> {
        for_program(|thread| {
            let Some(entry) = thread.collective.take() else { return };
            for (buffer, role) in [(source, AccessRole::Source), (dest, AccessRole::Dest)] {
                let Argument { address: start, run: len, count, stride, .. } = buffer;
                let extent = Extent { start, len, count, stride };
                if count > 0 && matches!(self.watch.home(extent.hull()), watch::Home::Own) {
                    let access = MemoryAccess::new(Stamp { role, ..entry.stamp }, entry.clock.clone());
                    self.streams.memory().record(extent, &access);
                }
            }
        });
        Ok(())
    }

    fn word_observed(&self, address: usize, len: usize, equal: Option<u64>) {
        for_program(|thread| _ = thread.observe(address..address + len, equal));
    }

    fn lock(&self, address: usize, step: LockStep) {
        let Some(place) = self.job.segments.locate(address, 1) else { return };
        let home = place.offset / size_of::<u64>() % self.job.npes;
        let ask = |kind, payload: &[u8]| {
            self.streams.answer(self.streams.ask(home, |batch| batch.push(kind, place, payload)))
        };
        locals(|locals| {
            locals.is_in_lock_call.set(false);
            locals.announced.set(None);
        });
        match step {
            LockStep::Acquired => {
                for_program(|thread| thread.learn(&Clock::from_bytes(&ask(EventKind::Lock, &[]))))
            }
            LockStep::Releases => {
                for_program(|thread| drop(ask(EventKind::Unlock, thread.released(sites::here()).as_bytes())));
            }
            _ => {}
        }
        locals(|locals| locals.is_in_lock_call.set(matches!(step, LockStep::Asks | LockStep::Releases)));
    }

    fn message_leaves(&self, pe: usize) {
        for_program(|thread| {
            let clock = thread.released(sites::here());
            self.streams
                .post(pe, Dispatch::Now, |batch| batch.push(EventKind::Message, NOWHERE, clock.as_bytes()));
        });
    }

    fn message_taken(&self, pe: Option<usize>) {
        for_program(|thread| thread.acquire(SyncObject::Messages(pe)));
    }

    fn block_allocated(&self, address: usize, len: usize) {
        watch::mark_granules(address..address + len);
        self.reporter.objects.add_block(address, len, sites::here());
    }

    fn block_freed(&self, address: usize, len: usize) {
        self.reporter.objects.remove_block(address);
        self.streams.memory().forget(address..address + len);
    }

    fn pointer_taken(&self, pe: usize) {
        self.watch.expose(pe);
        // A fence may have come before this, and a store may follow it.
        self.streams.complete([pe].into_iter(), false);
    }

    fn idle(&self) {
        self.streams.idle();
    }

    fn wait_begins(&self) -> Option<Box<dyn WaitObserver>> {
        Some(Box::new(self.streams.answering()))
    }

    fn job_aborts(&self) {
        if self.is_running() {
            self.streams.complete(0..self.job.npes, true);
            self.reporter.conclude();
        }
    }
}
