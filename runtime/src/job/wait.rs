//! The one way in which a thread waits for another thread or PE, and what a thread that polls does instead.

use std::cell::Cell;
use std::sync::atomic::Ordering;

use oneside_transports::atomic_queue;
use oneside_transports::endpoint::MessageEndpoint;
use oneside_transports::message::MessageHost;
use oneside_transports::wait::{Progress, WakeFlag};

use super::stall::{self, StallReporter};
use super::{Job, exit};
use crate::hooks::{self, Hooks};

/// Who is waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WaitRole {
    /// A thread in one of the program's calls. It leaves the program if the job ends.
    Program,
    /// A thread of the library's, which sleeps at once and polls nothing: it would only take the program's core.
    Background,
    /// A thread that has left the program. Tools do not see it, or they would take it for part of a deadlock.
    Departed,
}

/// What a thread waits for.
pub(crate) struct WaitReason<'a> {
    /// What is notified when it may have come.
    pub flag: &'a WakeFlag,
    /// Whether that is sure to happen.
    pub is_notified: bool,
    /// Whether a message may bring it, and the only PE that can send that, if there is one.
    pub by_message: bool,
    pub sender: Option<usize>,
    /// Whether the wait cannot end unless this PE does something more.
    pub needs: &'a dyn Fn(usize) -> bool,
    /// In words, for tools.
    pub describe: &'a dyn Fn() -> String,
    /// Called before a wait and between its looks, when the thread holds no lock of the library's.
    pub between_looks: fn(),
    pub role: WaitRole,
}

impl<'a> WaitReason<'a> {
    /// Something that a store brings.
    #[inline]
    pub fn on(flag: &'a WakeFlag) -> Self {
        Self {
            flag,
            is_notified: false,
            by_message: false,
            sender: None,
            needs: &|_| false,
            describe: &String::new,
            between_looks: || (),
            role: WaitRole::Program,
        }
    }
}

/// The endpoints that a wait polls.
struct Polled<'a>([Option<&'a MessageEndpoint>; 2]);

impl Progress for Polled<'_> {
    fn advance(&self) -> bool {
        self.0.iter().flatten().fold(false, |any, endpoint| endpoint.advance() | any)
    }

    fn enter(&self) {
        self.0.iter().flatten().for_each(|endpoint| endpoint.enter());
    }

    fn leave(&self, sleeps: bool) {
        self.0.iter().flatten().for_each(|endpoint| endpoint.leave(sleeps));
    }
}

impl Job {
    /// A change to this PE's symmetric memory.
    #[inline]
    pub(crate) fn for_store(&self) -> WaitReason<'static> {
        WaitReason::on(&self.node.wake_flags().data)
    }

    /// Something that a message from `sender` brings, or from any PE.
    #[inline]
    pub(crate) fn for_message(&self, sender: Option<usize>) -> WaitReason<'static> {
        WaitReason { by_message: true, sender, ..WaitReason::on(&self.node.wake_flags().mail) }
    }

    /// Returns what `ready` first gives, and serves the network meanwhile. Only another thread or PE may make it
    /// give something, never the clock: tools take this for a blocked thread.
    #[inline(always)]
    pub(crate) fn wait<T>(&self, reason: WaitReason<'_>, mut ready: impl FnMut() -> Option<T>) -> T {
        let at_once = match () {
            () if reason.by_message => ready(),
            () if self.spins_first && reason.role == WaitRole::Program => self.backoff.spin(&mut ready),
            () => None,
        };
        if let Some(value) = at_once {
            return value;
        }
        let mut value = None;
        // Built afresh, so that it has no place in memory until here.
        self.keep_waiting(&WaitReason { ..reason }, &mut || {
            value.is_some() || ready().map(|found| value = Some(found)).is_some()
        });
        value.expect("the wait ends only with a value")
    }

    #[inline(never)]
    fn keep_waiting(&self, reason: &WaitReason<'_>, ready: &mut dyn FnMut() -> bool) {
        let WaitReason { sender, role, .. } = *reason;
        let by_ring = reason.by_message && sender.is_none_or(|pe| self.near.contains(pe));
        let network = self.network.as_ref().filter(|_| role != WaitRole::Background);
        let polled = Polled([by_ring.then_some(&*self.ring), network.map(|network| &*network.endpoint)]);
        let progress: Option<&dyn Progress> = match polled.0 {
            [None, None] => None,
            [Some(only), None] | [None, Some(only)] => Some(only),
            [Some(_), Some(_)] => Some(&polled),
        };
        let watched = sender.map(|pe| (self.endpoint_to(pe), pe));
        let needs = |pe| role != WaitRole::Departed && (sender == Some(pe) || (reason.needs)(pe));
        let mut reporter = StallReporter::new(&needs);
        let tools = || hooks::all().filter(|_| role != WaitRole::Departed);
        let mut observers = Vec::new();
        if hooks::is_on() {
            observers.extend(tools().filter_map(Hooks::wait_begins));
        }
        // Cancellation is put off while a thread polls, and all of its waits may end there.
        (reason.between_looks)();
        atomic_queue::flush_all();
        let backoff = self.backoff.notified(reason.is_notified).sleeping(role == WaitRole::Background);
        backoff.wait(reason.flag, progress, &mut || {
            if ready() {
                return true;
            }
            watched.inspect(|&(endpoint, pe)| endpoint.watch(pe));
            if hooks::is_on() {
                tools().for_each(Hooks::idle);
                observers.iter_mut().for_each(|observer| observer.look(reason.describe));
            }
            if role == WaitRole::Departed {
                reporter.report()
            } else {
                reporter.poll()
            }
            (reason.between_looks)();
            false
        });
    }

    /// Whether [`Job::assist_polling`] has anything to do.
    #[inline(always)]
    pub fn polling_needs_help(&self) -> bool {
        self.polling_needs_help.load(Ordering::Relaxed)
    }

    /// Has waiting and polling threads look out for the job's end, and for inquiries, from now on.
    pub(crate) fn alert(&self) {
        stall::alert();
        self.polling_needs_help.store(true, Ordering::Relaxed);
    }

    /// The program seems to be polling in a loop of its own: does what a wait would do.
    pub fn assist_polling(&self, on_own_memory: bool) {
        thread_local!(static POLLS: Cell<u32> = const { Cell::new(0) });
        exit::leave_if_asked();
        if on_own_memory {
            hooks::all().for_each(Hooks::idle);
            self.network.as_ref().map(|network| network.endpoint.assist());
        }
        if self.crowded && POLLS.replace(POLLS.get().wrapping_add(1)).is_multiple_of(64) {
            std::thread::yield_now();
        }
    }

    /// Takes in the messages that near PEs have sent.
    pub fn poll_ring(&self) {
        self.ring.assist();
    }

    /// As [`Job::assist_polling`], for a program that polls for what a message brings.
    pub fn poll_messages(&self) {
        self.poll_ring();
        self.assist_polling(true);
    }
}
