//! What the detector keeps for each thread of the program, and the accesses that a thread makes itself.
//!
//! Loads and stores gather in [`AccessRun`]s, which are recorded before their strand's clock next changes.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytemuck::bytes_of;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Detector;
use super::access::{AccessEnd, AccessRole, Extent, MemoryAccess, Stamp};
use super::clock::{Clock, Fact};
use super::event::{EventKind, token_of};
use super::instrumentation::{self, AccessRun, RunTable, SPAWN};
use super::memory::SyncObject;
use super::overlap::{self, Overlaps};
use super::strand::Strand;
use super::streams::Dispatch;
use super::watch::Home;
use crate::sites;

/// A new thread takes over the strand of one that has ended only past this many, as that orders the two.
const MOST_STRANDS: usize = 64;

/// So many runs are recorded together, which lets their cache misses overlap.
const MOST_CLOSED: usize = 64;

type SharedStrand = &'static Mutex<Strand>;

/// An operation of the program's, between its hook and its context.
#[derive(Clone, Copy)]
pub struct Announced {
    pub site: u32,
    /// Of an atomic: its number kind and its domain.
    pub kind: [u8; 2],
}

/// They are one variable, as a shared library pays a call to find each.
pub struct ThreadLocals {
    thread: Cell<*const RefCell<ProgramThread>>,
    pub announced: Cell<Option<Announced>>,
    pub is_in_lock_call: Cell<bool>,
}

#[inline(always)]
pub fn locals<R>(body: impl FnOnce(&ThreadLocals) -> R) -> R {
    thread_local!(static LOCALS: ThreadLocals = const {
        ThreadLocals { thread: Cell::new(std::ptr::null()), announced: Cell::new(None), is_in_lock_call: Cell::new(false) }
    });
    // SAFETY: the variable has no destructor, so it lasts as long as this thread. `body` is outside `with`, or
    // it would not be inlined.
    body(unsafe { &*LOCALS.with(std::ptr::from_ref) })
}

/// The strands of a PE.
pub struct Strands {
    /// That of the thread that started the library, of the library's threads, and of all without instrumentation.
    first: SharedStrand,
    /// How many there are, and those whose threads have ended, oldest first.
    others: Mutex<(usize, VecDeque<SharedStrand>)>,
    threads: AtomicU32,
}

impl Strands {
    pub fn new(pe: usize) -> Self {
        let first = Box::leak(Box::new(Mutex::new(Strand::new(pe as u32, 0))));
        Self { first, others: Mutex::default(), threads: AtomicU32::new(0) }
    }

    /// One that has ended is taken only if there are `enough`.
    fn take(&self, pe: usize, enough: usize) -> SharedStrand {
        let (count, ended) = &mut *self.others.lock();
        let reused = if *count >= enough { ended.pop_front() } else { None };
        reused.unwrap_or_else(|| {
            *count += 1;
            Box::leak(Box::new(Mutex::new(Strand::new(pe as u32, *count as u16))))
        })
    }
}

pub struct ProgramThread {
    detector: &'static Detector,
    number: u32,
    pub strand: SharedStrand,
    /// What it needs of that without its lock.
    pub strand_number: u16,
    repeated_time: &'static AtomicU64,
    runs: RunTable,
    /// Runs that have ended, and are not recorded yet.
    closed: Vec<(Extent, AccessRole, u32)>,
    sites: FxHashMap<usize, u32>,
    /// The last word that it observed, what it found it equal to, and the memory's version then.
    last_observed: (usize, Option<u64>, u64),
    /// A word that it was about to load when it was last heard of, and the site of that.
    loading: Option<(Range<usize>, u32)>,
    /// How it entered the collective whose buffers are still to be told.
    pub collective: Option<Arc<MemoryAccess>>,
    /// If it is a thread of a program that was not rebuilt.
    overlaps: Option<Overlaps>,
}

impl Detector {
    /// Runs `body` for the calling thread, unless that is inside the detector already, as in a signal handler.
    #[inline(always)]
    pub fn with_thread<R>(&'static self, body: impl FnOnce(&mut ProgramThread) -> R) -> Option<R> {
        self.enter(locals(|locals| locals.thread.get()), body)
    }

    /// The same with the operation that has been announced, if there is one.
    #[inline(always)]
    pub fn with_announced<R>(
        &'static self,
        body: impl FnOnce(&mut ProgramThread, Announced) -> R,
    ) -> Option<R> {
        let (thread, announced) = locals(|locals| (locals.thread.get(), locals.announced.replace(None)));
        let announced = announced?;
        self.enter(
            thread,
            #[inline(always)]
            |thread| body(thread, announced),
        )
    }

    /// The same for an operation that has no hook, if it is the program's.
    #[inline(always)]
    pub fn with_program<R>(&'static self, body: impl FnOnce(&mut ProgramThread) -> R) -> Option<R> {
        let (thread, is_in_lock_call) = locals(|locals| {
            locals.announced.set(None);
            (locals.thread.get(), locals.is_in_lock_call.get())
        });
        if is_in_lock_call || !self.is_running() { None } else { self.enter(thread, body) }
    }

    #[inline(always)]
    fn enter<R>(
        &'static self,
        own: *const RefCell<ProgramThread>,
        body: impl FnOnce(&mut ProgramThread) -> R,
    ) -> Option<R> {
        let own = if own.is_null() { self.adopt_thread() } else { own };
        // SAFETY: it is this thread's box, which only its key's destructor frees, and that clears the pointer.
        let mut thread = unsafe { &*own }.try_borrow_mut().ok()?;
        if thread.loading.is_some() {
            thread.finish_load();
        }
        Some(body(&mut thread))
    }

    #[cold]
    fn adopt_thread(&'static self) -> *const RefCell<ProgramThread> {
        /// A key's destructor, unlike a thread-local's, leaves the first thread's state for the exit handlers.
        static KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();
        extern "C" fn end(state: *mut c_void) {
            // SAFETY: it is the box that was leaked below, and the thread has left the detector for good.
            let state = unsafe { Box::from_raw(state.cast::<RefCell<ProgramThread>>()) };
            let _ = state.try_borrow_mut().map(|mut thread| thread.end());
            locals(|locals| locals.thread.set(std::ptr::null()));
        }
        let is_ours = oneside_process::thread::is_ours();
        let number = if is_ours { 0 } else { self.strands.threads.fetch_add(1, Ordering::Relaxed) };
        let is_apart = number > 0 && instrumentation::is_linked();
        let strand = if is_apart { self.strands.take(self.job.pe, MOST_STRANDS) } else { self.strands.first };
        if is_apart {
            self.watch.all_private();
            let spawned = self.streams.memory().acquire(SyncObject::Threads(SPAWN));
            strand.lock().acquire(&spawned);
        }
        let strand_number = strand.lock().number();
        let state = Box::into_raw(Box::new(RefCell::new(ProgramThread {
            detector: self,
            number,
            strand,
            strand_number,
            repeated_time: strand.lock().repeated_time,

            runs: RunTable::default(),
            closed: Vec::new(),
            sites: FxHashMap::default(),
            last_observed: (0, None, 0),
            loading: None,
            collective: None,
            overlaps: (!is_ours && !instrumentation::is_linked()).then(Overlaps::default),
        })));
        locals(|locals| locals.thread.set(state));
        // SAFETY: `end` takes what is stored here, and the library is never unloaded.
        unsafe {
            let key = KEY.get_or_init(|| {
                let mut key = libc::pthread_key_t::MAX;
                libc::pthread_key_create(&mut key, Some(end));
                key
            });
            libc::pthread_setspecific(*key, state.cast());
        }
        state
    }
}

impl ProgramThread {
    fn end(&mut self) {
        let Detector { streams, strands, .. } = self.detector;
        if !self.detector.is_running() || std::ptr::eq(self.strand, strands.first) && self.number > 0 {
            return;
        }
        // SAFETY: always allowed.
        self.release(SyncObject::Threads(unsafe { libc::pthread_self() } as usize), 0);
        streams.memory().forget(sites::stack());
        if !std::ptr::eq(self.strand, strands.first) {
            strands.others.lock().1.push_back(self.strand);
        }
    }

    /// Runs `body`, which makes the accesses of a call from `site`.
    #[inline]
    pub fn call<R>(&mut self, site: u32, body: impl FnOnce(&mut Self) -> R) -> R {
        let stays = self.overlaps.as_mut().is_some_and(|overlaps| overlaps.is_due(site));
        let Detector { strands, job, .. } = self.detector;
        if stays {
            self.change_strand(strands.take(job.pe, 0));
            // Before the call has any effect, to which another thread could react unseen.
            overlap::stay();
        }
        let outcome = body(self);
        if stays {
            let own = self.change_strand(strands.first);
            strands.others.lock().1.push_back(own);
        }
        outcome
    }

    /// Goes on with all that it knows on the `next` strand, and gives the last.
    #[cold]
    fn change_strand(&mut self, next: SharedStrand) -> SharedStrand {
        let known = self.released(0);
        let last = std::mem::replace(&mut self.strand, next);
        self.strand_number = next.lock().number();
        self.repeated_time = next.lock().repeated_time;
        self.learn(&known);
        last
    }

    /// The start of a stamp, for this thread's own memory.
    #[inline]
    pub fn stamp(&self, role: AccessRole, site: u32) -> Stamp {
        Stamp { thread: self.number, site, role, target: self.detector.job.pe as u32, ..Stamp::default() }
    }

    /// The time that an open operation would bear if it came from the same site as the last, or 0 for a new one.
    #[inline(always)]
    pub fn repeated_time(&self) -> u64 {
        self.repeated_time.load(Ordering::Relaxed)
    }

    /// The site of the instruction before `pc`, which this thread is executing.
    pub fn site_at(&mut self, pc: usize) -> u32 {
        *self.sites.entry(pc).or_insert_with(|| sites::at(pc))
    }

    /// Adds a load or a store to its run, or begins one. The instrumentation keeps the runs' address in `cache`.
    ///
    /// # Safety
    /// `cache` is a variable of this thread's.
    #[inline]
    pub unsafe fn gather(
        &mut self,
        cache: *mut *mut AccessRun,
        word: Range<usize>,
        role: AccessRole,
        pc: usize,
    ) {
        // SAFETY: the variable lasts as long as the thread.
        unsafe { self.runs.lend(cache) };
        if !self.runs.widen(pc, word.start) {
            let site = self.runs.site_of(pc).unwrap_or_else(|| self.site_at(pc));
            if let Some(ended) = self.runs.restart(pc, word, role, site) {
                self.closed.push(ended);
            }
            if self.closed.len() == MOST_CLOSED {
                self.record_closed();
            }
        }
    }

    /// Records the runs. It comes before anything else that the strand does.
    #[inline(always)]
    pub fn commit(&mut self) {
        // A run closes only when another opens.
        if self.runs.has_open() {
            self.close_runs();
        }
    }

    fn close_runs(&mut self) {
        self.closed.extend(std::iter::from_fn(|| self.runs.pop()));
        self.record_closed();
    }

    fn record_closed(&mut self) {
        let Detector { streams, watch, .. } = self.detector;
        let mut closed = std::mem::take(&mut self.closed);
        let (mut strand, mut memory) = (self.strand.lock(), streams.memory());
        for (extent, ..) in &closed {
            memory.prefetch(extent.start);
            memory.prefetch(extent.start.wrapping_add_signed(extent.stride));
        }
        // The last load and the last store. The strand stands still meanwhile.
        let mut latest: [Option<Arc<MemoryAccess>>; 2] = [None, None];
        let mut others = Vec::new();
        for &(extent, role, site) in &closed {
            if !matches!(watch.home(extent.hull()), Home::Own) {
                others.push((extent, self.stamp(role, site)));
                continue;
            }
            match &mut latest[usize::from(role.writes())] {
                Some(last) if last.stamp.site == site => memory.record(extent, last),
                last => memory.record(extent, last.insert(strand.begin(self.stamp(role, site)).clone())),
            }
        }
        drop((strand, memory));
        others.into_iter().for_each(|(extent, stamp)| self.touch(extent, stamp));
        closed.clear();
        self.closed = closed;
    }

    /// Records an access to memory that this process has mapped, if it could race.
    #[inline]
    pub fn touch(&self, extent: Extent, stamp: Stamp) {
        let Detector { streams, watch, .. } = self.detector;
        if stamp.end != AccessEnd::Return {
            watch.lend(extent.hull(), stamp.issuer.context);
        }
        let begin = |stamp: Stamp| match stamp.role {
            AccessRole::FlagStore => self.strand.lock().begin_release(stamp),
            _ => self.strand.lock().begin(stamp).clone(),
        };
        match watch.home(extent.hull()) {
            Home::Unwatched => {}
            Home::Own => {
                let (access, mut memory) = (begin(stamp), streams.memory());
                if stamp.role == AccessRole::FlagStore {
                    streams.outdate();
                }
                memory.record(extent, &access);
            }
            Home::Peer(pe, mut place) => {
                place.offset += extent.start - extent.hull().start;
                let access =
                    begin(if stamp.role.is_direct() { Stamp { target: pe as u32, ..stamp } } else { stamp });
                streams.post(pe, Dispatch::Notice, |batch| batch.by(&access).touch(place, extent));
                if stamp.role == AccessRole::FlagStore {
                    streams.complete([pe].into_iter(), true);
                }
            }
            Home::Mixed if extent.count == 1 => {}
            Home::Mixed => {
                let starts = (0..extent.count)
                    .map(|index| extent.start.wrapping_add_signed(index as isize * extent.stride));
                starts.for_each(|start| self.touch(Extent::bytes(start, extent.len), stamp));
            }
        }
    }

    /// Learns what this PE's `word` has to tell. False if that can be nothing new.
    pub fn observe(&mut self, word: Range<usize>, equal: Option<u64>) -> bool {
        let Detector { job, streams, .. } = self.detector;
        if self.last_observed == (word.start, equal, streams.version()) {
            return false;
        }
        self.commit();
        let token = job.segments.locate(word.start, 1).map_or(Fact::token(word.start as u64), token_of);
        let known = self.strand.lock().clock().clone();
        let mut memory = streams.memory();
        self.last_observed = (word.start, equal, streams.version());
        let gained = memory.observe(word, token, equal, &known);
        drop(memory);
        self.strand.lock().acquire(&gained);
        true
    }

    /// A volatile or atomic load of `word`. One that is `still_to_come` may see more than is there now.
    pub fn load_flag(&mut self, word: Range<usize>, site: u32, still_to_come: bool) {
        self.commit();
        self.touch(Extent::bytes(word.start, word.len()), self.stamp(AccessRole::FlagLoad, site));
        self.observe_flag(word.clone(), site, true);
        self.loading = still_to_come.then_some((word, site));
    }

    #[cold]
    fn finish_load(&mut self) {
        if let Some((word, site)) = self.loading.take() {
            self.observe_flag(word, site, false);
        }
    }

    fn observe_flag(&mut self, word: Range<usize>, site: u32, may_poll: bool) {
        let Detector { streams, watch, .. } = self.detector;
        match watch.home(word.clone()) {
            Home::Own if !self.observe(word.clone(), None) && may_poll => streams.idle(),
            Home::Peer(pe, place) => {
                let access = self.strand.lock().begin(self.stamp(AccessRole::FlagLoad, site)).clone();
                let len = word.len();
                let question = streams
                    .ask(pe, |batch| batch.by(&access).push(EventKind::Observe, place, bytes_of(&len)));
                let gained = Clock::from_bytes(&streams.answer(question));
                self.strand.lock().acquire(&gained);
            }
            _ => {}
        }
    }

    /// The private bytes are about to be freed.
    pub fn forget(&mut self, range: Range<usize>) {
        self.commit();
        self.detector.streams.memory().forget(range);
    }

    /// All that this thread has done, for others to acquire.
    pub fn released(&mut self, site: u32) -> Clock {
        self.commit();
        self.strand.lock().release(site)
    }

    pub fn learn(&mut self, clock: &Clock) {
        self.commit();
        self.strand.lock().acquire(clock);
    }

    pub fn release(&mut self, object: SyncObject, site: u32) {
        let clock = self.released(site);
        self.detector.streams.memory().release(object, &clock);
    }

    pub fn acquire(&mut self, object: SyncObject) {
        let clock = self.detector.streams.memory().acquire(object);
        self.learn(&clock);
    }
}
