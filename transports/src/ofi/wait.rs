//! Sleeping until the completion queue may have work.
//!
//! The sleeper holds no lock, and waits on its own copy of the descriptor, which therefore survives the
//! closing of the queue.

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::fs::{FileType, Stat};

use super::engine::FabricState;
use super::handle::Fid;
use super::quirks::Wake;
use super::sys;
use crate::wait::WakeFlag;

const SHORTEST_NAP_MICROS: u64 = 4;
const LONGEST_NAP_MICROS: u64 = 1000;
/// Bounds what a lost wake-up costs, and how long a sleeper takes to notice that the fabric has closed.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

pub struct QueueWaiter {
    descriptor: Option<OwnedFd>,
    /// Let another thread end a sleep, and a nap.
    alarm: Option<OwnedFd>,
    napping: WakeFlag,
    sleeping: AtomicBool,
    woken: AtomicBool,
    nap_micros: AtomicU64,
}

impl QueueWaiter {
    /// Call it before any endpoint can have a completion.
    pub fn new(engine: &FabricState) -> Self {
        let queue = &engine.tx.queue;
        let descriptor = match engine.domain.provider_info.quirks.wake {
            Wake::Nap => None,
            Wake::Descriptor => wait_descriptor(queue),
            // On a busy node the short wait in `socket_set` can expire before it has begun.
            Wake::Sockets => (0..8).find_map(|_| socket_set(queue)),
        };
        let alarm = descriptor
            .as_ref()
            .and_then(|_| rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).ok());
        Self {
            descriptor,
            alarm,
            napping: WakeFlag::default(),
            sleeping: AtomicBool::new(false),
            woken: AtomicBool::new(false),
            nap_micros: AtomicU64::new(SHORTEST_NAP_MICROS),
        }
    }

    /// Whether a sleep would be woken by whatever comes next.
    pub fn arm(&self, engine: &FabricState) -> bool {
        let (fabric, mut queue) = (engine.domain.fabric.get(), engine.tx.queue.fid());
        match engine.domain.provider_info.quirks.wake {
            _ if self.descriptor.is_none() => true,
            // SAFETY: the queue is open, and belongs to this fabric.
            Wake::Descriptor => 0 == unsafe { call!(fabric, ops.trywait(fabric, &mut queue, 1)) },
            Wake::Sockets | Wake::Nap => engine.drained,
        }
    }

    /// There is traffic, so more is likely soon.
    pub fn expect_traffic(&self) {
        self.nap_micros.store(SHORTEST_NAP_MICROS, Ordering::Relaxed);
    }

    pub fn sleep(&self, timeout: Duration) {
        let (Some(descriptor), Some(alarm)) = (&self.descriptor, &self.alarm) else {
            return self.nap(timeout);
        };
        // Either this sees the waker's flag, or the waker sees this one and raises the alarm.
        self.sleeping.store(true, Ordering::SeqCst);
        if !self.woken.swap(false, Ordering::SeqCst) {
            let limit = Timespec { tv_sec: 0, tv_nsec: timeout.min(LONGEST_SLEEP).subsec_nanos().into() };
            let mut watched = [descriptor, alarm].map(|each| PollFd::new(each, PollFlags::IN));
            // An interruption is only an early return.
            let _ = rustix::event::poll(&mut watched, Some(&limit));
            if !watched[1].revents().is_empty() {
                let _ = rustix::io::read(alarm, &mut [0u8; 8]);
            }
        }
        self.sleeping.store(false, Ordering::SeqCst);
    }

    /// Ends the present sleep, and the next. Makes a system call only if there is a sleeper.
    pub fn wake(&self) {
        self.woken.store(true, Ordering::SeqCst);
        self.expect_traffic();
        self.napping.notify();
        if let Some(alarm) = &self.alarm
            && self.sleeping.swap(false, Ordering::SeqCst)
        {
            // It fails only if the alarm is already raised.
            let _ = rustix::io::write(alarm, &1u64.to_ne_bytes());
        }
    }

    /// Each nap is longer than the last, until there is traffic.
    pub fn nap(&self, timeout: Duration) {
        let micros = self.nap_micros.load(Ordering::Relaxed);
        self.nap_micros.store(LONGEST_NAP_MICROS.min(micros + micros / 4), Ordering::Relaxed);
        self.napping
            .sleep(timeout.min(Duration::from_micros(micros)), || self.woken.swap(false, Ordering::SeqCst));
    }
}

fn wait_descriptor(queue: &Fid<sys::fid_cq>) -> Option<OwnedFd> {
    let mut descriptor: c_int = -1;
    // SAFETY: for a queue with `FI_WAIT_FD` this command stores an `int`; one with no wait object refuses.
    unsafe { queue.control(sys::FI_GETWAIT, &raw mut descriptor) }.ok()?;
    // SAFETY: the queue keeps it open.
    unsafe { duplicate(descriptor) }
}

/// The provider's epoll set: the one descriptor of the queue's that is not a signalling socket.
fn socket_set(queue: &Fid<sys::fid_cq>) -> Option<OwnedFd> {
    let raw = queue.get();
    let mut entry = sys::fi_cq_data_entry::default();
    // The queue lists the set only once it has waited. It is empty, so this takes nothing from it.
    // SAFETY: the queue is open, and has the format of `entry`.
    let _ = unsafe { call!(raw, ops.sread(raw, (&raw mut entry).cast(), 1, ptr::null(), 2)) };
    let mut listed = [libc::pollfd { fd: -1, events: 0, revents: 0 }; 8];
    let mut list = sys::fi_wait_pollfd { change_index: 0, nfds: listed.len(), fd: listed.as_mut_ptr() };
    // SAFETY: for a queue with `FI_WAIT_POLLFD` this command fills such a list; one with no wait object refuses.
    unsafe { queue.control(sys::FI_GETWAIT, &raw mut list) }.ok()?;
    let is_set = |copy: &OwnedFd| {
        rustix::fs::fstat(copy)
            .is_ok_and(|stat: Stat| FileType::from_raw_mode(stat.st_mode) != FileType::Socket)
    };
    // SAFETY: the queue keeps them open.
    let mut sets: Vec<OwnedFd> = listed
        .iter()
        .filter_map(|each: &libc::pollfd| unsafe { duplicate(each.fd) })
        .filter(is_set)
        .collect();
    // With any other arrangement, napping is safer than guessing.
    sets.pop().filter(|_| sets.is_empty())
}

/// # Safety
/// `descriptor` is negative or open.
unsafe fn duplicate(descriptor: c_int) -> Option<OwnedFd> {
    // SAFETY: it is not negative, and so is open.
    (descriptor >= 0).then(|| unsafe { BorrowedFd::borrow_raw(descriptor) })?.try_clone_to_owned().ok()
}
