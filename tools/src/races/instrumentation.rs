//! What `liboneside_races.a` calls, in a program that `oshcc --races` has built. `capi/races/detector.h` has the
//! same layouts.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::access::{AccessRole, Extent};
use super::memory::SyncObject;
use super::threads::ProgramThread;
use super::watch::{AddressWindow, AddressWindows, GRANULES, Granules};

const RUNS: usize = 1 << 10;
/// The key that a thread of unknown origin acquires, before all else.
pub const SPAWN: usize = 1;

static IS_LINKED: AtomicBool = AtomicBool::new(false);

/// The accesses of one instruction, as far as they are a stride apart. The instrumentation advances `next`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct AccessRun {
    /// 0 if there is none.
    pc: usize,
    start: usize,
    next: usize,
    stride: isize,
    size: u16,
    role: AccessRole,
    site: u32,
}

impl AccessRun {
    #[inline]
    fn count(&self) -> usize {
        // Scattered accesses come in pairs, which need no division.
        match self.next.wrapping_sub(self.start) as isize {
            span if span == self.stride.wrapping_mul(2) => 2,
            span => (span / self.stride) as usize,
        }
    }

    #[inline]
    fn close(self) -> (Extent, AccessRole, u32) {
        let Self { start, stride, size, role, site, .. } = self;
        (Extent { start, len: size.into(), count: self.count(), stride }, role, site)
    }
}

/// A thread's runs, by their instructions' addresses.
#[derive(Default)]
pub struct RunTable {
    runs: Vec<AccessRun>,
    open: Vec<usize>,
    /// The variables in which the instrumentation keeps their address, with what each held before.
    caches: Vec<(*mut *mut AccessRun, *mut AccessRun)>,
}

/// No two calls are as close as four bytes.
fn slot(pc: usize) -> usize {
    pc / 4 % RUNS
}

impl RunTable {
    /// # Safety
    /// `cache` lasts until this is dropped.
    #[inline]
    pub unsafe fn lend(&mut self, cache: *mut *mut AccessRun) {
        if self.runs.is_empty() {
            self.runs.resize(RUNS, AccessRun::default());
        }
        // SAFETY: it is a variable of the calling thread's.
        let before = unsafe { cache.replace(self.runs.as_mut_ptr()) };
        if before != self.runs.as_mut_ptr() {
            self.caches.push((cache, before));
        }
    }

    /// Has a run of one access take its stride from this second one.
    #[inline]
    pub fn widen(&mut self, pc: usize, address: usize) -> bool {
        let run = &mut self.runs[slot(pc)];
        let stride = address.wrapping_sub(run.start) as isize;
        let widens = run.pc == pc && stride != 0 && run.next == run.start.wrapping_add_signed(run.stride);
        if widens {
            (run.stride, run.next) = (stride, address.wrapping_add_signed(stride));
        }
        widens
    }

    #[inline]
    pub fn site_of(&self, pc: usize) -> Option<u32> {
        let run = &self.runs[slot(pc)];
        (run.pc == pc).then_some(run.site)
    }

    /// Begins a run, and gives the one that had its place.
    #[inline]
    pub fn restart(
        &mut self,
        pc: usize,
        word: Range<usize>,
        role: AccessRole,
        site: u32,
    ) -> Option<(Extent, AccessRole, u32)> {
        let (start, next, size) = (word.start, word.end, word.len() as u16);
        let new = AccessRun { pc, start, next, stride: size as isize, size, role, site };
        let old = std::mem::replace(&mut self.runs[slot(pc)], new);
        if old.pc == 0 {
            self.open.push(slot(pc));
        }
        (old.pc != 0).then(|| old.close())
    }

    #[inline]
    pub fn has_open(&self) -> bool {
        !self.open.is_empty()
    }

    #[inline]
    pub fn pop(&mut self) -> Option<(Extent, AccessRole, u32)> {
        self.open.pop().map(|slot| std::mem::take(&mut self.runs[slot]).close())
    }
}

impl Drop for RunTable {
    fn drop(&mut self) {
        // SAFETY: each variable was lent until this is dropped.
        self.caches.iter().for_each(|&(cache, before)| unsafe { cache.write(before) });
    }
}

/// `struct detector`. Each function does nothing unless the job looks for races.
#[repr(C)]
pub struct RaceInterface {
    pub(super) windows: AddressWindows,
    granules: &'static Granules,
    pub(super) is_on: AtomicBool,
    word: unsafe extern "C" fn(*mut *mut AccessRun, usize, usize, c_int, usize),
    range: extern "C" fn(usize, usize, c_int, usize),
    flag: extern "C" fn(usize, usize, FlagUse, usize),
    release: extern "C" fn(usize),
    acquire: extern "C" fn(usize),
    forget: extern "C" fn(usize, usize),
    threads_begin: extern "C" fn(),
}

#[repr(C)]
#[derive(PartialEq, Eq)]
#[expect(dead_code, reason = "C makes them")]
enum FlagUse {
    WillLoad,
    HasLoaded,
    WillStore,
}

pub(super) static INTERFACE: RaceInterface = RaceInterface {
    windows: AddressWindows {
        heap: AddressWindow::empty(),
        statics: AddressWindow::empty(),
        peers: AddressWindow::empty(),
        private: AddressWindow::empty(),
    },
    granules: &GRANULES,
    is_on: AtomicBool::new(false),
    word,
    range,
    flag,
    release,
    acquire,
    forget,
    threads_begin,
};

/// The detector, for instrumented code. The call tells it that the program's threads can be followed.
pub fn race_interface() -> &'static RaceInterface {
    IS_LINKED.store(true, Ordering::Relaxed);
    &INTERFACE
}

pub(super) fn is_linked() -> bool {
    IS_LINKED.load(Ordering::Relaxed)
}

/// The program may be between a failed call and its look at `errno`.
#[inline(always)]
fn with_thread(body: impl FnOnce(&mut ProgramThread)) {
    if let Some(detector) = super::running() {
        // SAFETY: the address is that of this thread's `errno`.
        let (errno, before) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
        detector.with_thread(body);
        // SAFETY: it is still that thread.
        unsafe { errno.write(before) };
    }
}

fn role(writes: c_int) -> AccessRole {
    if writes == 0 { AccessRole::Load } else { AccessRole::Store }
}

/// # Safety
/// `cache` is a variable of the calling thread's.
unsafe extern "C" fn word(cache: *mut *mut AccessRun, address: usize, size: usize, writes: c_int, pc: usize) {
    // SAFETY: the instrumentation passes its thread-local.
    with_thread(|thread| unsafe { thread.gather(cache, address..address + size, role(writes), pc) });
}

extern "C" fn range(address: usize, len: usize, writes: c_int, pc: usize) {
    with_thread(|thread| {
        let site = thread.site_at(pc);
        thread.touch(Extent::bytes(address, len), thread.stamp(role(writes), site));
    });
}

extern "C" fn flag(address: usize, size: usize, how: FlagUse, pc: usize) {
    with_thread(|thread| {
        let site = thread.site_at(pc);
        if how == FlagUse::WillStore {
            thread.commit();
            thread.touch(Extent::bytes(address, size), thread.stamp(AccessRole::FlagStore, site));
        } else {
            thread.load_flag(address..address + size, site, how == FlagUse::WillLoad);
        }
    });
}

fn has_threads() -> bool {
    super::running().is_some_and(|detector| detector.watch.has_threads())
}

extern "C" fn release(key: usize) {
    with_thread(|thread| thread.release(SyncObject::Threads(key), 0));
}

extern "C" fn acquire(key: usize) {
    with_thread(|thread| thread.acquire(SyncObject::Threads(key)));
}

/// The allocator may give the bytes to another thread, and that orders nothing that the detector sees.
extern "C" fn forget(address: usize, len: usize) {
    if has_threads() {
        with_thread(|thread| thread.forget(address..address + len));
    }
}

extern "C" fn threads_begin() {
    if let Some(detector) = super::running() {
        detector.watch.all_private();
    }
}
