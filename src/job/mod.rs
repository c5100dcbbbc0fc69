//! What a process has once it has joined its job: its memory, its peers and its transports.
//!
//! All of it lasts until the process exits, through any number of finalizes and inits.

mod constants;
pub mod departure;
pub mod exit;
mod heap;
mod inbox;
mod join;
pub mod launcher;
pub mod network;
mod nics;
mod provider;
mod scratch;
pub mod stall;
pub mod streams;
pub mod tags;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use oneside_process::NoCancel;
use oneside_process::descriptors::StdioReserved;
use oneside_process::thread::OwnThreads;
use oneside_symheap::{HEAP, Image, Paging, Place, Segment, Segments};
use oneside_transports::endpoint::MessageEndpoint;
use oneside_transports::ops::{Batching, Chaos, DirectOps, NearTable, Policy, RoutedOps, TransportOps};
use oneside_transports::shm::Node;
use oneside_transports::wait::{Backoff, Progress, WakeFlag};
use oneside_transports::{ContextOps, atomic_queue};

use self::departure::Departures;
use self::inbox::Inbox;
pub use self::join::Statics;
use self::network::Network;
pub use self::scratch::{Scratch, ScratchBlock};
use self::stall::StallReporter;
use crate::check::{self, Watch};
use crate::error::{Error, ErrorKind, Result};
use crate::settings::Settings;

/// How long a PE that is finishing waits to hear that its last messages arrived.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// What a thread waits for.
pub struct Awaited<'a> {
    /// In words, for the checker.
    pub describe: &'a dyn Fn() -> String,
    /// Whether the wait cannot end unless this PE does something more.
    pub needs: &'a dyn Fn(usize) -> bool,
    /// Whether the bell is sure to be rung when it comes.
    pub is_notified: bool,
    /// Called between the looks of a long wait, when the thread holds no lock of the library's.
    pub between_looks: fn(),
}

impl Awaited<'_> {
    pub const ANYTHING: Self =
        Self { describe: &String::new, needs: &|_| false, is_notified: false, between_looks: || () };
}

pub struct Job {
    pub pe: usize,
    pub npes: usize,
    pub settings: Settings,
    pub segments: Segments,
    /// The executable, if its statics are symmetric.
    pub image: Option<Image>,
    /// The statics that would be symmetric, if every PE ran this executable.
    private_statics: Vec<Segment>,
    /// Whether near PEs have this PE's statics mapped.
    pub statics_shared: bool,
    pub node: Node,
    /// The PEs that loads and stores reach.
    pub near: NearTable,
    /// For each PE, the lowest-numbered PE that is near it.
    pub node_leaders: Vec<u32>,
    pub scratch: Scratch,
    pub backoff: Backoff,
    pub chaos: Option<Arc<Chaos>>,
    pub network: Option<Network>,
    pub paging: Paging,
    pub departures: Departures,
    crowded: bool,
    polling_needs_help: AtomicBool,
    ring: Arc<MessageEndpoint>,
    inbox: Arc<Inbox>,
}

impl Job {
    /// The place of the `count` elements of `size` bytes at `address`, which others may write.
    #[inline]
    pub fn locate(&self, address: usize, count: usize, size: usize) -> Result<Place> {
        let place = count.checked_mul(size).and_then(|len| self.segments.locate(address, len));
        place.ok_or_else(|| self.explain(address, count, size))
    }

    /// The place of the aligned word of `size` bytes at `address`.
    #[inline]
    pub fn locate_words(&self, address: usize, count: usize, size: usize) -> Result<Place> {
        let place = self.locate(address, count, size)?;
        if address.is_multiple_of(size) {
            Ok(place)
        } else {
            Err(ErrorKind::Misaligned { address, size }.into())
        }
    }

    /// Whether the bytes belong to a `const` global.
    pub fn is_constant(&self, address: usize, len: usize) -> bool {
        self.image.as_ref().is_some_and(|image| image.is_constant(address, len))
    }

    pub fn is_symmetric(&self, address: usize) -> bool {
        self.segments.locate(address, 1).is_some() || self.is_constant(address, 1)
    }

    /// Why these elements are not all writable symmetric memory.
    #[cold]
    pub fn explain(&self, address: usize, count: usize, size: usize) -> Error {
        let len = count.checked_mul(size).filter(|&len| len <= isize::MAX as usize);
        let constants: &[Segment] = self.image.as_ref().map_or(&[], |image: &Image| &image.constant);
        let home = self.segments.0.iter().chain(constants).find(|span| span.offset_of(address, 1).is_some());
        match (len, home) {
            (None, _) => ErrorKind::Overflow { count, size },
            (Some(len), _) if self.is_constant(address, len) => ErrorKind::ReadOnly { address },
            (_, None) if self.private_statics.iter().any(|span| span.offset_of(address, 1).is_some()) => {
                ErrorKind::PrivateStatic { address }
            }
            (_, None) => ErrorKind::NotSymmetric { address },
            (_, Some(home)) => {
                let segment =
                    if *home == self.segments.0[HEAP] { "the symmetric heap" } else { "the statics" };
                ErrorKind::LeavesSegment { address, count, size, segment, room: home.end() - address }
            }
        }
        .into()
    }

    /// Opens the lane of one context.
    pub fn open_ops(&self, private: bool) -> Result<Box<dyn ContextOps>> {
        // A provider may open descriptors and start threads for it.
        let _guards =
            self.network.as_ref().map(|_| (NoCancel::new(), StdioReserved::new(), OwnThreads::mark()));
        let ring = Arc::clone(&self.ring);
        let open_ring = move || {
            let policy = Policy { batching: Batching::Off, nic_atomics: false };
            TransportOps::open(Arc::clone(&ring), policy, false).expect("a ring has no ports to run out of")
        };
        let far = self.network.as_ref().map(|network| network.open_ops(private)).transpose()?;
        let ops: Box<dyn ContextOps> = Box::new(RoutedOps::new(
            DirectOps(self.near.clone()),
            Box::new(open_ring),
            far,
            self.nic_atomics(),
        ));
        let ops: Box<dyn ContextOps> = match &self.chaos {
            Some(chaos) => chaos.wrap(ops),
            None => ops,
        };
        Ok(crate::profile::wrap(self, ops))
    }

    pub fn nic_atomics(&self) -> bool {
        self.network.as_ref().is_some_and(|network| network.policy.nic_atomics)
    }

    fn endpoint_to(&self, pe: usize) -> &MessageEndpoint {
        match &self.network {
            Some(network) if !self.near.contains(pe) => &network.endpoint,
            _ => &self.ring,
        }
    }

    fn endpoints(&self) -> impl Iterator<Item = &MessageEndpoint> {
        [&*self.ring].into_iter().chain(self.network.as_ref().map(|network| &*network.endpoint))
    }

    /// Sends `parts` as one message. Those from one PE to another arrive in order.
    pub fn send(&self, pe: usize, tag: u64, parts: &[&[u8]]) -> Result<()> {
        check::count_activity();
        Ok(self.endpoint_to(pe).send(pe, tag, parts)?)
    }

    /// Waits for the next message from `pe` with `tag`.
    pub fn receive(&self, pe: usize, tag: u64) -> Vec<u8> {
        if let Some(network) = &self.network {
            // The message may depend on a batch, and the wait below may be on the ring.
            network.flush();
        }
        let mut message: Option<Vec<u8>> = None;
        let mut watch = Watch::default();
        let is_awaited = |other| other == pe;
        let mut waiter = StallReporter::new(&is_awaited);
        self.endpoint_to(pe).wait_on(pe, || {
            message = self.inbox.take(pe, tag);
            if message.is_none() {
                waiter.poll();
            }
            if let Some(chaos) = self.chaos.as_ref().filter(|_| message.is_none()) {
                chaos.run_delayed();
                watch.poll(String::new);
            }
            message.is_some()
        });
        message.expect("the wait ends only with a message")
    }

    /// Waits until every message that this PE has sent has been delivered.
    pub fn deliver_messages(&self) {
        const FOR_EVER: Duration = Duration::from_secs(u32::MAX as u64);
        self.endpoints().for_each(|endpoint| endpoint.drain(FOR_EVER));
    }

    /// Returns what `ready` first gives, serving the network meanwhile. Only another thread or PE may make
    /// it give something, never the clock: the checker takes such a wait for a blocked thread.
    #[inline(always)]
    pub fn wait<T>(&self, wake_flag: &WakeFlag, ready: impl FnMut() -> Option<T>) -> T {
        self.wait_for(&Awaited::ANYTHING, wake_flag, ready)
    }

    /// As [`Job::wait`], for something that can be told.
    #[inline(always)]
    pub fn wait_for<T>(
        &self,
        awaited: &Awaited<'_>,
        wake_flag: &WakeFlag,
        mut ready: impl FnMut() -> Option<T>,
    ) -> T {
        if self.network.is_none()
            && self.chaos.is_none()
            && let Some(value) = self.backoff.spin(&mut ready)
        {
            return value;
        }
        let mut value = None;
        self.wait_long(awaited, wake_flag, &mut || {
            if value.is_none() {
                value = ready();
            }
            value.is_some()
        });
        value.expect("the wait ends only with a value")
    }

    #[inline(never)]
    fn wait_long(&self, awaited: &Awaited<'_>, wake_flag: &WakeFlag, ready: &mut dyn FnMut() -> bool) {
        let (mut watch, mut waiter) = (Watch::default(), StallReporter::new(awaited.needs));
        let progress = self.network.as_ref().map(|network| &*network.endpoint as &dyn Progress);
        atomic_queue::flush_all();
        self.backoff.notified(awaited.is_notified).wait_long(wake_flag, progress, &mut || {
            if ready() {
                return true;
            }
            if let Some(chaos) = &self.chaos {
                chaos.run_delayed();
                watch.poll(awaited.describe);
            }
            waiter.poll();
            (awaited.between_looks)();
            false
        });
    }

    fn run_delayed(&self) {
        if let Some(chaos) = &self.chaos {
            chaos.run_delayed();
        }
    }

    /// Whether the node has more PEs than cores.
    pub fn is_crowded(&self) -> bool {
        self.crowded
    }

    /// Whether [`Job::assist_polling`] has anything to do.
    #[inline(always)]
    pub fn polling_needs_help(&self) -> bool {
        self.polling_needs_help.load(Ordering::Relaxed)
    }

    /// Has waiting and polling threads look out for the job's end, and for inquiries, from now on.
    fn alert(&self) {
        stall::alert();
        self.polling_needs_help.store(true, Ordering::Relaxed);
    }

    /// The program seems to be polling in a loop of its own: does what a wait would do.
    pub fn assist_polling(&self, on_own_memory: bool) {
        thread_local!(static POLLS: Cell<u32> = const { Cell::new(0) });
        exit::leave_if_asked();
        if on_own_memory {
            self.run_delayed();
        }
        if let Some(network) = self.network.as_ref().filter(|_| on_own_memory) {
            network.endpoint.advance();
        }
        if self.crowded && POLLS.replace(POLLS.get().wrapping_add(1)).is_multiple_of(64) {
            std::thread::yield_now();
        }
    }

    /// Says whether peers may exit. While they may, losing one is no failure.
    pub fn set_finalized(&self, finalized: bool) {
        self.endpoints().for_each(|endpoint| endpoint.set_finalized(finalized));
    }

    /// Gives this PE's last messages time to arrive. What is in a ring has arrived.
    pub fn drain(&self) {
        if let Some(network) = &self.network {
            network.endpoint.drain(LAST_WORDS);
        }
    }

    /// Waits for this PE's messages to near PEs, if faults may be holding them up. No PE may have exited.
    pub fn drain_ring(&self) {
        if self.settings.is_given(crate::settings::FAULTS) {
            self.ring.drain(LAST_WORDS);
        }
    }

    /// Prints a line on stderr, in one piece.
    pub fn say(&self, text: impl std::fmt::Display) {
        streams::print_error(&format!("oneside: PE {}: {text}\n", self.pe));
    }
}
