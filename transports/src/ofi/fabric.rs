//! One open domain, as a [`Transport`].
//!
//! Each transmit context has a lock, which serialises the calls into the provider on it. It is never held while
//! sleeping or while the sink runs. The inbox has a lock of its own, which is taken first.

use std::mem::MaybeUninit;
use std::process;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use oneside_process::NoCancel;
use oneside_symheap::{HEAP, Segments};

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use super::config::{Config, Identity, Selection};
use super::counts::VerbCounts;
use super::engine::{BATCH, FabricState, Local};
use super::inbox::{self, ReceiveBuffers};
use super::operation::{RmaRequest, Verb};
use super::peers::{self, PeerTable};
use super::provider_info::ProviderInfo;
use super::rma::FabricRma;
use super::select::Found;
use super::signal_guard::EnvSignalGuard;
use super::slots::{Locked, TxPool, TxSlot};

use super::tx_context::Reading;
use super::wait::QueueWaiter;
use super::{select, sys};
use crate::mutex::Mutex;
use crate::transport::{Activity, Arrival, Piece, Post, Rail, RmaEndpoint, RmaLimits, Transport};
use crate::{Result, TransportError};

/// How long closing waits for the lock, and then for operations in flight.
const CLOSING_PATIENCE: Duration = Duration::from_millis(500);

/// A poller visits the other transmit contexts this seldom. Their own threads poll them while they wait.
const POLLS_PER_VISIT: u32 = 8;
/// Nothing wakes a sleeper for their completions.
const VISIT_INTERVAL: Duration = Duration::from_micros(100);

/// What `attempt` gives within [`CLOSING_PATIENCE`].
fn patiently<T>(attempt: impl Fn() -> Option<T>) -> Option<T> {
    const TRIES: u32 = 5000;
    (0..TRIES).find_map(|_| {
        attempt().or_else(|| {
            std::thread::sleep(CLOSING_PATIENCE / TRIES);
            None
        })
    })
}

/// What a fabric and its contexts share. The transmit contexts are closed before the receive buffers are dropped.
pub struct SharedFabric {
    pub main: Arc<TxSlot>,
    pub pool: Mutex<TxPool>,
    /// The pool's slots by their indices, to be found without its lock.
    others: Box<[OnceLock<Arc<TxSlot>>]>,
    inbox: Mutex<ReceiveBuffers>,
    pub limits: RmaLimits,
    /// The main transmit context has a short path.
    pub has_short: AtomicBool,
}

impl SharedFabric {
    /// The transmit context with this index, unless that is the main one.
    #[inline]
    pub fn own(&self, index: usize) -> Option<&Arc<TxSlot>> {
        self.others.get(index)?.get()
    }

    /// The transmit context by which the one with this index reaches `pe`.
    #[inline]
    pub fn state(&self, index: usize, pe: usize) -> Result<Locked<'_>> {
        let own = self.own(index).map(|slot| slot.state()).transpose()?;
        own.filter(|state| !state.detours.contains(&pe)).map_or_else(|| self.main.state(), Ok)
    }

    /// The main transmit context, for a poller. It does not queue behind a short path, whose thread would have to
    /// wake it, and polls by itself when it runs out of tickets.
    #[inline(always)]
    fn to_poll(&self) -> Option<Locked<'_>> {
        let guard = self.main.0.try_lock();
        TxSlot::guard(
            guard.or_else(|| (!self.has_short.load(Ordering::Relaxed)).then(|| self.main.0.lock()))?,
        )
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
    /// The inbox has buffers to post.
    has_unposted: AtomicBool,
    /// The polls until the other transmit contexts are visited; 0 while there are none.
    until_visit: AtomicU32,
    /// Whether a packet may go with no completion, and how long it may then be.
    max_injected: usize,
    /// Those of the transmit contexts that have been closed.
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
        // SAFETY: the segments stay mapped until the fabric is dropped, and no reference covers what peers
        // write.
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
        let _guard = EnvSignalGuard::raise();
        let registered: usize = segments.0.iter().map(|segment| segment.len).sum();
        let unregistered =
            provider_info.config.heap.saturating_add(provider_info.config.statics).saturating_sub(registered);
        let (selection, limits, max_packet) =
            (provider_info.selection.clone(), provider_info.limits(), provider_info.max_packet());
        let max_injected = if provider_info.quirks.loses_nothing { provider_info.inject_size() } else { 0 };
        let mut inbox = ReceiveBuffers::new(&provider_info)?;
        // SAFETY: the segments stay mapped until the fabric is dropped, and no reference covers what peers
        // write.
        let mut engine = unsafe { FabricState::open(provider_info, &identity, segments) }?;
        let waiter = QueueWaiter::new(&engine);
        // SAFETY: the inbox outlives the engine, here and in `SharedFabric`.
        unsafe {
            engine.memory.adopt(&engine.domain, &engine.tx.endpoint, inbox.span(), &mut engine.counts)?;
            engine.memory.prove_room(&engine.domain, &engine.tx.endpoint, unregistered)?;
            inbox.post(&mut engine)?;
        }
        let provider_info = &engine.domain.provider_info;
        let peer_address =
            peers::peer_address(provider_info, &engine.tx.address(provider_info)?, engine.memory.windows().1);
        Ok(Self {
            shared: Arc::new(SharedFabric {
                main: TxSlot::new(engine),
                pool: Mutex::new(TxPool::new(selection.slots)),
                others: (0..selection.slots).map(|_| OnceLock::new()).collect(),
                inbox: Mutex::new(inbox),
                has_short: false.into(),
                limits,
            }),
            waiter,
            selection,
            peer_address,
            npes: identity.npes,
            max_packet,
            has_unposted: true.into(),
            until_visit: 0.into(),
            max_injected,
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

    /// Learns every PE's address, this one's included, in the order of their numbers. Sends nothing:
    /// connections are made on first use, during which verbs are [`Post::Busy`].
    ///
    /// # Safety
    /// Each address is one that its PE made, for segments of the same lengths, or else is refused as garbled.
    pub unsafe fn connect(&mut self, peer_addresses: Vec<Vec<u8>>) -> Result<()> {
        if peer_addresses.len() != self.npes {
            return Err(TransportError::Setup(format!(
                "got {} network addresses for {} PEs",
                peer_addresses.len(),
                self.npes
            )));
        }
        let mut pool = self.shared.pool.lock();
        let mut engine = self.shared.main.state()?;
        if !engine.peers.is_empty() {
            return Err(TransportError::Setup("the fabric is already connected".into()));
        }
        let _guard = EnvSignalGuard::raise();
        // SAFETY: each address is one that its PE made, or fails the checks.
        let peers = unsafe {
            PeerTable::enter(&engine.domain, &self.peer_address, engine.memory.windows(), &peer_addresses)
        }?;
        pool.limit_to(peers.endpoints);
        self.selection.slots = self.selection.slots.min(peers.endpoints);
        engine.peers = Arc::new(peers);
        Ok(())
    }

    /// Leaves failed reads to a layer above, so that its limit is not multiplied by this one's.
    pub fn repeat_no_reads(&self) {
        if let Some(mut engine) = self.shared.main.lock() {
            engine.read_retries = 0;
        }
    }

    /// The verbs used so far.
    pub fn counts(&self) -> VerbCounts {
        let open = self
            .slots()
            .iter()
            .filter_map(|slot| Some(slot.lock()?.counts))
            .fold(VerbCounts::default(), VerbCounts::plus);
        open.plus(*self.final_counts.lock())
    }

    /// Every transmit context, in the order in which they close.
    fn slots(&self) -> Vec<Arc<TxSlot>> {
        self.shared.pool.lock().slots().chain([&self.shared.main]).cloned().collect()
    }

    fn retire(&self, engine: FabricState, is_exiting: bool) {
        let mut counts = self.final_counts.lock();
        *counts = counts.plus(engine.counts);
        engine.close(is_exiting);
    }

    /// # Safety
    /// The main queue has just given `failure`.
    #[cold]
    unsafe fn take_failure(&self, failure: &sys::fi_cq_err_entry) -> Result<bool> {
        let mut inbox = self.shared.inbox.lock();
        let Some(mut engine) = self.shared.main.lock() else { return Ok(false) };
        if !inbox.accept_failure(failure) {
            // SAFETY: the queue has given it, and nothing else has taken it.
            return unsafe { engine.fail(failure) }.map_or(Ok(true), Err);
        }
        self.has_unposted.store(inbox.has_unposted(), Ordering::Relaxed);
        let lost = engine.domain.broken("receive a packet, perhaps as its sender died", failure.err);
        Err(engine.own_fault(failure.err).unwrap_or(lost))
    }

    /// # Safety
    /// The main queue has just given the `entries`.
    #[inline(never)]
    unsafe fn take_entries(
        &self,
        mut engine: Locked<'_>,
        entries: &[sys::fi_cq_data_entry],
        sink: &mut dyn FnMut(Arrival<'_>),
    ) -> Result<()> {
        let mut has_arrivals = false;
        for entry in entries {
            // SAFETY: the queue has just given it.
            has_arrivals |= inbox::is_data(entry) || !unsafe { engine.complete(entry.op_context) };
        }
        let advanced = engine.advance();
        drop(engine);
        self.waiter.expect_traffic();
        if let [entry] = entries
            && inbox::is_data(entry)
            && entry.op_context.is_null()
        {
            // It has taken no buffer, so the inbox has nothing to learn.
            sink(Arrival::Data(entry.data));
        } else if has_arrivals {
            let mut inbox = self.shared.inbox.lock();
            // SAFETY: the queue has just given them.
            let accepted = entries.iter().try_for_each(|entry| unsafe { inbox.accept(entry, sink) });
            self.has_unposted.store(inbox.has_unposted(), Ordering::Relaxed);
            accepted?;
        }
        advanced
    }

    #[inline(never)]
    fn post_receives(&self) -> Result<()> {
        let mut inbox = self.shared.inbox.lock();
        let Some(mut engine) = self.shared.to_poll() else { return Ok(()) };
        // SAFETY: `SharedFabric` closes the transmit contexts first.
        unsafe { inbox.post(&mut engine) }?;
        self.has_unposted.store(inbox.has_unposted(), Ordering::Relaxed);
        Ok(())
    }

    /// Polls the other transmit contexts, if that is due.
    #[inline(never)]
    fn visit(&self) -> Result<bool> {
        let left = self.until_visit.load(Ordering::Relaxed);
        if left > 1 {
            self.until_visit.store(left - 1, Ordering::Relaxed);
            return Ok(false);
        }
        self.until_visit.store(POLLS_PER_VISIT, Ordering::Relaxed);
        let Some(pool) = self.shared.pool.try_lock() else { return Ok(false) };
        pool.slots().try_fold(false, |any, slot| Ok(slot.poll()? | any))
    }

    /// Gives operations in flight half a second to finish, and closes everything. Afterwards verbs fail and
    /// polls find nothing. Other threads may be in any call. In a forked child it does nothing.
    pub fn close(&self) {
        // A child would shut its parent's connections and remove its files.
        if process::id() != self.process {
            return;
        }
        // The holder may be this very thread, if a signal handler called `exit`.
        let Some(pool) = patiently(|| self.shared.pool.try_lock()) else { return };
        for slot in pool.slots().chain([&self.shared.main]) {
            let Some(mut guard) = patiently(|| slot.0.try_lock()) else { return };
            if let Some(mut engine) = guard.take() {
                engine.flush(CLOSING_PATIENCE);
                self.retire(engine, true);
            }
        }
    }
}

// SAFETY: dropping the engine closes its endpoints, and with them all operations.
unsafe impl Rail for Fabric {
    fn sever(&self) {
        let _uncancelled = NoCancel::new();
        let pool = self.shared.pool.lock();
        for slot in pool.slots().chain([&self.shared.main]) {
            if let Some(engine) = slot.0.lock().take() {
                self.retire(engine, false);
            }
        }
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        if process::id() == self.process {
            // RMA endpoints may outlive the fabric, and the segments need not.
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
        self.send_by(0, pe, packet)
    }

    fn send_by(&self, index: usize, pe: usize, packet: &[u8]) -> Result<Post> {
        if !(1..=self.max_packet).contains(&packet.len()) {
            return Err(TransportError::Broken(format!(
                "a packet has {} bytes, not 1 to {}",
                packet.len(),
                self.max_packet
            )));
        }
        let mut engine = self.shared.state(index, pe)?;
        if packet.len() <= self.max_injected && engine.inject(pe, packet) {
            return Ok(Post::Accepted);
        }
        // Any stronger completion would cost an acknowledgement per packet.
        let flags = sys::FI_COMPLETION | sys::FI_INJECT_COMPLETE;
        let request = RmaRequest { verb: Verb::Send, pe, segment: HEAP, flags, data: 0 };
        if let Some(posted) = engine.send_first(request, packet) {
            return Ok(posted);
        }
        let piece = Piece { local: packet.as_ptr().cast_mut(), offset: 0, len: packet.len() };
        // SAFETY: the packet is within the limit, and is only read, during the call.
        unsafe { engine.start(request, &[piece], Local::Copied, None) }
    }

    fn poll(&self, sink: &mut dyn FnMut(Arrival<'_>)) -> Result<bool> {
        let visited = self.until_visit.load(Ordering::Relaxed) > 0 && self.visit()?;
        // Left until now, so that the answer to the last packet did not wait for it.
        if self.has_unposted.load(Ordering::Relaxed) {
            self.post_receives()?;
        }
        let Some(mut engine) = self.shared.to_poll() else { return Ok(visited) };
        let mut space = [MaybeUninit::uninit(); BATCH];
        engine.drained = false;
        let entries = match engine.tx.read(&engine.domain, &mut space, engine.tries())? {
            Reading::Entries(entries) => entries,
            Reading::Failure(failure) => {
                drop(engine);
                // SAFETY: the queue has just given it.
                return unsafe { self.take_failure(&failure) };
            }
        };
        if entries.is_empty() {
            engine.drained = true;
            return engine.advance().map(|()| visited);
        }
        // SAFETY: the queue has just given them.
        unsafe { self.take_entries(engine, entries, sink) }.map(|()| true)
    }

    fn sleep(&self, mut timeout: Duration) {
        if self.until_visit.load(Ordering::Relaxed) > 0 {
            self.until_visit.store(1, Ordering::Relaxed);
            if self
                .shared
                .pool
                .lock()
                .slots()
                .any(|slot| slot.try_lock().is_none_or(|engine| !engine.is_idle()))
            {
                timeout = timeout.min(VISIT_INTERVAL);
            }
        }
        // Nothing would wake a sleeper for a packet that waits for a buffer.
        if self.has_unposted.load(Ordering::Relaxed) && self.shared.to_poll().is_some() {
            return;
        }
        match self.shared.to_poll().map(|engine| self.waiter.arm(&engine)) {
            Some(true) => self.waiter.sleep(timeout),
            Some(false) => {}
            None => self.waiter.nap(timeout),
        }
    }

    fn wake(&self) {
        self.waiter.wake();
    }

    fn take_activity(&self, pe: usize) -> Activity {
        let served = self.shared.main.lock().is_some_and(|engine| engine.peers.take_served(pe));
        if served { Activity::Served } else { Activity::None }
    }

    fn explain_silence(&self, silence: TransportError) -> TransportError {
        self.shared.main.lock().and_then(|mut engine| engine.own_fault(0)).unwrap_or(silence)
    }

    fn open_rma(&self, private: bool) -> Result<Option<Box<dyn RmaEndpoint>>> {
        let is_first = {
            let mut engine = self.shared.main.state()?;
            engine.counts.ports_opened += 1;
            engine.counts.ports_opened == 1
        };
        // The first is the default context, which shares the messages' connections.
        let own = (private && !is_first).then(|| self.shared.pool.lock().take(&self.shared.main)).flatten();
        let index = own.map_or(0, |(index, slot)| {
            self.shared.others[index].get_or_init(|| slot);
            self.until_visit.store(1, Ordering::Relaxed);
            index
        });
        Ok(Some(Box::new(FabricRma { shared: Arc::clone(&self.shared), index })))
    }
}
