//! What a process has once it has joined its job: its memory, its peers and its transports.
//!
//! All of it lasts until the process exits, through any number of finalizes and inits.

mod constants;
pub mod exit;
mod heap;
mod join;
pub mod launcher;
mod messages;
pub mod network;
mod nics;
mod provider;
mod scratch;
pub(crate) mod stall;
pub mod streams;
mod wait;
mod worker;

use std::hash::Hash;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use oneside_process::NoCancel;
use oneside_process::descriptors::StdioReserved;
use oneside_process::thread::OwnThreads;
use oneside_symheap::{HEAP, Image, Paging, Place, Segment, Segments};
use oneside_transports::ContextOps;
use oneside_transports::endpoint::MessageEndpoint;
use oneside_transports::message::Messenger;
use oneside_transports::ops::{DirectOps, NearTable, Policy, RoutedOps, TransportOps};
use oneside_transports::shm::Node;
use oneside_transports::wait::Backoff;

pub use self::join::Statics;
pub use self::messages::FIRST_TOOL_HANDLER;
pub(crate) use self::messages::HandlerNumber;
use self::network::Network;
use self::scratch::Scratch;
pub(crate) use self::scratch::ScratchBlock;
pub(crate) use self::wait::{WaitReason, WaitRole};
pub(crate) use self::worker::Worker;
pub use self::worker::busy_workers;
use crate::error::{Error, ErrorKind, Result};
use crate::hooks;
use crate::settings::Settings;
use crate::tag::fingerprint;

/// The library's name and version, and the version of the standard that it implements.
pub const VERSION: &str = concat!("Oneside ", env!("CARGO_PKG_VERSION"), " (OpenSHMEM 1.6)");
/// How long a PE that is finishing waits to hear that its last messages arrived.
const LAST_ACKS: Duration = Duration::from_secs(2);

/// This process as one PE of its job.
pub struct Job {
    /// Its number.
    pub pe: usize,
    /// The number of PEs.
    pub npes: usize,
    /// Its settings.
    pub settings: Settings,
    /// Its symmetric memory.
    pub segments: Segments,
    /// The PEs that loads and stores reach.
    pub near: NearTable,
    /// For each PE, the lowest-numbered PE that is near it.
    pub node_leaders: Vec<u32>,
    /// Its way to the others, if any is not near.
    pub network: Option<Network>,
    /// Its end of the message layer.
    pub messenger: &'static Messenger,
    /// Random, the same on every PE, and no secret.
    pub seed: u64,
    /// The executable, if its statics are symmetric.
    image: Option<Image>,
    /// The statics that would be symmetric, if every PE ran this executable.
    private_statics: Vec<Segment>,
    /// Whether near PEs have this PE's statics mapped.
    pub(crate) statics_shared: bool,
    pub(crate) node: Node,
    pub(crate) scratch: Scratch,
    pub(crate) paging: Paging,
    /// Does what the message layer defers.
    pub(crate) transfers: Worker,
    /// The number of last finalizes so far. No receive suits a tagged message from before the latest.
    pub(crate) generation: AtomicU64,
    /// Reads the data of rendezvous.
    rendezvous_ops: OnceLock<Box<dyn ContextOps>>,
    backoff: Backoff,
    /// Nothing needs a waiting thread's help, so a wait begins by spinning.
    spins_first: bool,
    crowded: bool,
    polling_needs_help: AtomicBool,
    ring: Arc<MessageEndpoint>,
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

    /// Whether other PEs can name `address`.
    pub fn is_symmetric(&self, address: usize) -> bool {
        self.segments.locate(address, 1).is_some() || self.is_constant(address, 1)
    }

    /// Why these elements are not all writable symmetric memory.
    #[cold]
    pub fn explain(&self, address: usize, count: usize, size: usize) -> Error {
        let len = count.checked_mul(size).filter(|&len| len <= isize::MAX as usize);
        let constants: &[Segment] = self.image.as_ref().map_or(&[], |image| &image.constant);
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

    /// Opens the operations of one context.
    pub(crate) fn open_ops(&self, private: bool) -> Result<Box<dyn ContextOps>> {
        self.open_routed(private).map(Self::under_tools)
    }

    pub(crate) fn under_tools(ops: RoutedOps) -> Box<dyn ContextOps> {
        hooks::all().fold(Box::new(ops), |ops, hooks| hooks.wrap(ops))
    }

    /// The same, with no tool around them.
    pub(crate) fn open_routed(&self, private: bool) -> Result<RoutedOps> {
        // A provider may open descriptors and start threads for it.
        let _guards =
            self.network.as_ref().map(|_| (NoCancel::new(), StdioReserved::new(), OwnThreads::mark()));
        let ring = Arc::clone(&self.ring);
        let open_ring = move || {
            TransportOps::open(Arc::clone(&ring), Policy::PLAIN, false)
                .expect("a ring has no RMA endpoints to run out of")
        };
        let far = self.network.as_ref().map(|network| network.open_ops(private)).transpose()?;
        Ok(RoutedOps::new(DirectOps(self.near.clone()), Box::new(open_ring), far))
    }

    /// Whether signals are the provider's atomics, even on near PEs.
    pub fn nic_signals(&self) -> bool {
        self.network.as_ref().is_some_and(|network| network.policy.nic_signals)
    }

    /// Whether atomics go through the provider, even to near PEs.
    pub fn nic_atomics(&self) -> bool {
        self.network.as_ref().is_some_and(|network| network.policy.nic_atomics)
    }

    fn endpoints(&self) -> impl Iterator<Item = &MessageEndpoint> {
        [&*self.ring].into_iter().chain(self.network.as_ref().map(|network| &*network.endpoint))
    }

    /// Waits until every message that this PE has sent has been delivered.
    pub fn deliver_messages(&self) {
        const FOR_EVER: Duration = Duration::from_secs(u32::MAX as u64);
        self.endpoints().for_each(|endpoint| endpoint.drain(FOR_EVER));
    }

    /// A number that stands for `value`, the same on every PE.
    pub fn fingerprint(&self, value: impl Hash) -> u64 {
        fingerprint(value)
    }

    /// Whether the node has more PEs than cores.
    pub fn is_crowded(&self) -> bool {
        self.crowded
    }

    /// Says whether peers may exit. While they may, losing one is no failure.
    pub(crate) fn set_finalized(&self, finalized: bool) {
        self.endpoints().for_each(|endpoint| endpoint.set_finalized(finalized));
    }

    /// Gives this PE's last messages time to arrive. What is in a ring has arrived.
    pub(crate) fn drain(&self) {
        if let Some(network) = &self.network {
            network.endpoint.drain(LAST_ACKS);
        }
    }

    /// Waits for this PE's messages to near PEs, if faults may be holding them up. No PE may have exited.
    pub(crate) fn drain_ring(&self) {
        if self.settings.faults.is_some() {
            self.ring.drain(LAST_ACKS);
        }
    }

    /// Prints a line on stderr, in one piece.
    pub fn say(&self, text: impl std::fmt::Display) {
        streams::print_error(&format!("oneside: PE {}: {text}\n", self.pe));
    }
}
