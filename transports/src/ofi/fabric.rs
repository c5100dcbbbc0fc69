//! One open domain, as a [`Transport`].
//!
//! One lock serialises every call into the provider. It is never held while sleeping or while the sink
//! runs. The inbox has a lock of its own, which is taken first.

use std::mem::MaybeUninit;
use std::process;
use std::sync::Arc;
use std::time::Duration;

use oneside_process::NoCancel;
use oneside_symheap::{HEAP, Segments};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::config::{Config, Identity, Selection};
use super::counts::VerbCounts;
use super::domain::Reading;
use super::engine::{BATCH, FabricState, Local};
use super::inbox::{self, ReceiveBuffers};
use super::operation::{RmaRequest, Verb};
use super::peers::{self, PeerTable};
use super::provider_info::ProviderInfo;
use super::rma::FabricRma;
use super::select::Found;
use super::signal_guard::EnvSignalGuard;
use super::slots::MAIN;
use super::wait::QueueWaiter;
use super::{select, sys};
use crate::transport::{Activity, Arrival, Piece, Post, Rail, RmaEndpoint, RmaLimits, Transport};
use crate::{Error, Result};

/// How long closing waits for the lock, and then for operations in flight.
const CLOSING_PATIENCE: Duration = Duration::from_millis(500);

/// The right to call libfabric, in whose system calls a thread could otherwise be cancelled with its locks held.
pub struct Locked<'a>(MappedMutexGuard<'a, FabricState>, #[expect(dead_code, reason = "a guard")] NoCancel);

impl std::ops::Deref for Locked<'_> {
    type Target = FabricState;

    fn deref(&self) -> &FabricState {
        &self.0
    }
}

impl std::ops::DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut FabricState {
        &mut self.0
    }
}

/// What a fabric and its ports share. The engine is dropped before the buffers that it receives into.
pub struct SharedFabric {
    /// `None` once closed.
    engine: Mutex<Option<FabricState>>,
    inbox: Mutex<ReceiveBuffers>,
    limits: RmaLimits,
}

impl SharedFabric {
    pub fn engine(&self) -> Result<Locked<'_>> {
        self.lock()
            .ok_or_else(|| Error::Broken("libfabric has been closed, as the process is exiting".into()))
    }

    fn lock(&self) -> Option<Locked<'_>> {
        Some(Locked(MutexGuard::try_map(self.engine.lock(), Option::as_mut).ok()?, NoCancel::new()))
    }
}

/// This PE's end of one libfabric domain. Dropping it closes it.
pub struct Fabric {
    shared: Arc<SharedFabric>,
    waiter: QueueWaiter,
    selection: Selection,
    peer_address: Vec<u8>,
    npes: usize,
    max_packet: usize,
    final_counts: Mutex<VerbCounts>,
    process: u32,
}

static_assertions::assert_impl_all!(Fabric: Send, Sync);

impl Fabric {
    /// Opens the best provider and domain that it can, and registers each segment. Not collective.
    ///
    /// # Safety
    /// The segments stay mapped until the fabric is dropped, and no plain reference covers what peers write.
    pub unsafe fn open(config: &Config, identity: Identity, segments: Segments) -> Result<Found<Self>> {
        // The heap's segment may end with static data, which the caller has counted as such.
        let total = segments.0.iter().map(|segment| segment.len).sum::<usize>();
        let heap = segments.0[HEAP].len.min(total.saturating_sub(config.statics));
        let statics = total - heap;
        let config = Config { npes: identity.npes, heap, statics, ..config.clone() };
        // SAFETY: the caller vouches for the segments.
        select::first(&config, |provider_info| unsafe { Self::accept(provider_info, identity, segments) })
    }

    /// Opens `provider_info`, sees that there would be room for the segments, and closes it.
    pub(super) fn try_out(provider_info: ProviderInfo) -> Result<Selection> {
        let identity = Identity { pe: 0, npes: 1, key_seed: 0, job: fastrand::u128(..).to_ne_bytes() };
        // SAFETY: there are no segments.
        unsafe { Self::accept(provider_info, identity, Segments::default()) }
            .map(|fabric| fabric.selection.clone())
    }

    /// # Safety
    /// As for `open`.
    pub(super) unsafe fn accept(
        provider_info: ProviderInfo,
        identity: Identity,
        segments: Segments,
    ) -> Result<Self> {
        let _shield = EnvSignalGuard::raise();
        let registered: usize = segments.0.iter().map(|segment| segment.len).sum();
        let unregistered =
            provider_info.config.heap.saturating_add(provider_info.config.statics).saturating_sub(registered);
        let (selection, limits, max_packet) =
            (provider_info.selection.clone(), provider_info.limits(), provider_info.max_packet());
        let mut inbox = ReceiveBuffers::new(&provider_info)?;
        // SAFETY: the caller's promise.
        let mut engine = unsafe { FabricState::open(provider_info, &identity, segments) }?;
        let waiter = QueueWaiter::new(&engine.domain);
        // SAFETY: the inbox outlives the engine, here and in `SharedFabric`.
        unsafe {
            engine.memory.adopt(
                &engine.domain,
                engine.slots.endpoint(MAIN),
                inbox.span(),
                &mut engine.counts,
            )?;
            engine.memory.prove_room(&engine.domain, engine.slots.endpoint(MAIN), unregistered)?;
            inbox.post(&mut engine)?;
        }
        let provider_info = &engine.domain.provider_info;
        let peer_address = peers::peer_address(
            provider_info,
            &engine.slots.address(provider_info)?,
            engine.memory.windows().1,
        );
        Ok(Self {
            shared: Arc::new(SharedFabric {
                engine: Mutex::new(Some(engine)),
                inbox: Mutex::new(inbox),
                limits,
            }),
            waiter,
            selection,
            peer_address,
            npes: identity.npes,
            max_packet,
            final_counts: Mutex::default(),
            process: process::id(),
        })
    }

    /// What was opened.
    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// What the other PEs need to reach this one. In basic mode it holds keys.
    pub fn peer_address(&self) -> Vec<u8> {
        self.peer_address.clone()
    }

    /// Learns every PE's card, this one's included, in the order of their numbers. Sends nothing:
    /// connections are made on first use, during which verbs are [`Post::Busy`].
    ///
    /// # Safety
    /// Each card is one that its PE made, for segments of the same lengths, or else is refused as garbled.
    pub unsafe fn connect(&mut self, peer_addresses: Vec<Vec<u8>>) -> Result<()> {
        if peer_addresses.len() != self.npes {
            return Err(Error::Setup(format!(
                "got {} network addresses for {} PEs",
                peer_addresses.len(),
                self.npes
            )));
        }
        let mut engine = self.shared.engine()?;
        if !engine.peers.is_empty() {
            return Err(Error::Setup("the fabric is already connected".into()));
        }
        let _shield = EnvSignalGuard::raise();
        // SAFETY: the caller vouches for the cards.
        let peers = unsafe {
            PeerTable::enter(&engine.domain, &self.peer_address, engine.memory.windows(), &peer_addresses)
        }?;
        engine.slots.limit_to(peers.endpoints);
        self.selection.slots = self.selection.slots.min(peers.endpoints);
        engine.peers = peers;
        Ok(())
    }

    /// Leaves failed reads to a layer above, so that its limit is not multiplied by this one's.
    pub fn repeat_no_reads(&self) {
        if let Some(mut engine) = self.shared.lock() {
            engine.domain.provider_info.config.retransmits = 0;
        }
    }

    /// The verbs used so far.
    pub fn counts(&self) -> VerbCounts {
        self.shared.lock().map_or_else(|| *self.final_counts.lock(), |engine| engine.counts)
    }

    /// Gives operations in flight half a second to finish, and closes everything. Afterwards verbs fail and
    /// polls find nothing. Other threads may be in any call. In a forked child it does nothing.
    pub fn close(&self) {
        // A child would shut its parent's connections and remove its files.
        if process::id() != self.process {
            return;
        }
        // The holder may be this very thread, if a signal handler called `exit`.
        let Some(mut guard) = self.shared.engine.try_lock_for(CLOSING_PATIENCE) else { return };
        if let Some(mut engine) = guard.take() {
            engine.flush(CLOSING_PATIENCE);
            *self.final_counts.lock() = engine.counts;
            engine.close(true);
        }
    }
}

// SAFETY: dropping the engine closes its endpoints, and with them all operations.
unsafe impl Rail for Fabric {
    fn sever(&self) {
        let _uncancelled = NoCancel::new();
        if let Some(engine) = self.shared.engine.lock().take() {
            *self.final_counts.lock() = engine.counts;
            engine.close(false);
        }
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        if process::id() == self.process {
            // Ports may outlive the fabric, and the segments need not.
            self.sever();
        } else {
            std::mem::forget(Arc::clone(&self.shared));
        }
    }
}

impl Transport for Fabric {
    fn max_packet(&self) -> usize {
        self.max_packet
    }

    fn send(&self, pe: usize, packet: &[u8]) -> Result<Post> {
        if !(1..=self.max_packet).contains(&packet.len()) {
            return Err(Error::Broken(format!(
                "a packet has {} bytes, not 1 to {}",
                packet.len(),
                self.max_packet
            )));
        }
        // Any stronger completion would cost an acknowledgement per packet.
        let flags = sys::FI_COMPLETION | sys::FI_INJECT_COMPLETE;
        let request = RmaRequest { verb: Verb::Send, slot: MAIN, pe, segment: HEAP, flags, data: 0 };
        let piece = Piece { local: packet.as_ptr().cast_mut(), offset: 0, len: packet.len() };
        // SAFETY: the packet is within the limit, and is only read, during the call.
        unsafe { self.shared.engine()?.start(request, &[piece], Local::Copied, None) }
    }

    fn poll(&self, sink: &mut dyn FnMut(Arrival<'_>)) -> Result<bool> {
        let mut inbox = self.shared.inbox.lock();
        let Some(mut engine) = self.shared.lock() else { return Ok(false) };
        // Left until now, so that the answer to the last packet did not wait for it.
        if inbox.has_unposted() {
            // SAFETY: `SharedFabric` drops the engine first.
            unsafe { inbox.post(&mut engine) }?;
        }
        let mut space: [MaybeUninit<sys::fi_cq_data_entry>; BATCH] = [MaybeUninit::uninit(); BATCH];
        engine.drained = false;
        let entries = match engine.domain.read(&mut space)? {
            Reading::Entries(entries) => entries,
            Reading::Failure(failure) if inbox.accept_failure(&failure) => {
                let lost = engine.domain.broken("receive a packet, perhaps as its sender died", failure.err);
                return Err(engine.own_fault(failure.err).unwrap_or(lost));
            }
            // SAFETY: the queue has just given it.
            Reading::Failure(failure) => return unsafe { engine.fail(&failure) }.map_or(Ok(true), Err),
        };
        engine.drained = entries.is_empty() && !inbox.has_unposted();
        for entry in entries.iter().filter(|entry| !inbox::is_data(entry)) {
            // SAFETY: the queue has just given it.
            unsafe { engine.complete(entry.op_context) };
        }
        let advanced = engine.advance();
        // A poller comes straight back for the lock, and would starve the threads that post.
        MappedMutexGuard::unlock_fair(engine.0);
        if entries.is_empty() {
            return advanced.map(|()| false);
        }
        self.waiter.run_delayed();
        for entry in entries {
            // SAFETY: the queue has just given it.
            unsafe { inbox.accept(entry, sink) }?;
        }
        advanced.map(|()| true)
    }

    fn sleep(&self, timeout: Duration) {
        // Nothing would wake a sleeper for a packet that waits for a buffer.
        if self.shared.inbox.try_lock().is_some_and(|inbox| inbox.has_unposted())
            && self.shared.lock().is_some()
        {
            return;
        }
        match self.shared.lock().map(|engine| self.waiter.arm(&engine)) {
            Some(true) => self.waiter.sleep(timeout),
            Some(false) => {}
            None => self.waiter.nap(timeout),
        }
    }

    fn wake(&self) {
        self.waiter.wake();
    }

    fn take_activity(&self, pe: usize) -> Activity {
        let served = self.shared.lock().is_some_and(|mut engine| engine.peers.set_served(pe, false));
        if served { Activity::Served } else { Activity::None }
    }

    fn explain_silence(&self, silence: Error) -> Error {
        self.shared.lock().and_then(|mut engine| engine.own_fault(0)).unwrap_or(silence)
    }

    fn open_rma(&self, private: bool) -> Result<Option<Box<dyn RmaEndpoint>>> {
        let mut guard = self.shared.engine()?;
        let engine: &mut FabricState = &mut guard;
        // The first port is the default context's, and shares the packets' connections.
        let alone = private && engine.counts.ports_opened > 0;
        // SAFETY: the slots and the domain are one engine's.
        let slot =
            if alone { unsafe { engine.slots.take(&engine.domain, &mut engine.counts) } } else { MAIN };
        engine.counts.ports_opened += 1;
        let mut limits = self.shared.limits;
        // Packets leave by the main slot, and must not overtake the data word of a write that has completed.
        if slot != MAIN && !engine.domain.provider_info.quirks.data_precedes_completion {
            limits.data_bits = 0;
        }
        Ok(Some(Box::new(FabricRma { shared: Arc::clone(&self.shared), slot, limits })))
    }
}
