//! The command protocol over any [`Transport`]: order, batching, credits, replies and messages.
//!
//! All contexts share one message endpoint per transport. No lock is held while a thread waits.

mod attendance;
mod batch;
mod channel;
mod held;
mod liveness;
mod marks;
mod peer;
mod phase;
mod receive;
mod service;
mod table;
mod writer;

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use oneside_symheap::Segments;

use self::attendance::Attendance;
pub use self::batch::{Batch, PendingReply};
use self::channel::Channel;
pub use self::held::{BurstEnd, Holder};
pub(crate) use self::marks::Mark;
use self::peer::{PeerChannel, WorkList};
pub use self::phase::PacketNotice;
use self::phase::Phase;
pub use self::service::ProgressConfig;
pub use self::table::ChannelId;
use self::table::ChannelTable;
use crate::mutex::Mutex;
use crate::transport::{Post, Transport};
use crate::wait::{Backoff, Progress, WakeFlags, clock};
use crate::wire::{self, COMMAND_OVERHEAD, HEADER_LEN, MessageHeader, PacketHeader, PacketRules};
use crate::{Result, TransportError};

/// The layer above an endpoint.
pub trait MessageHandler: Send + Sync {
    /// A whole message has come. Must not wait, nor call the message endpoint.
    fn deliver(&self, source: usize, header: MessageHeader, payload: Vec<u8>);

    /// The transport has failed, or a peer has, with no call to report it to. Ends the job.
    fn fail(&self, error: TransportError) -> !;
}

/// What a message endpoint needs to know of its PE and its job.
#[derive(Clone)]
pub struct EndpointSetup {
    /// This PE.
    pub pe: usize,
    /// The number of PEs.
    pub npes: usize,
    /// Random, and the same on every PE. Packets without it are dropped.
    pub secret: u64,
    /// The memory that peers may name. It stays mapped for good.
    pub segments: Segments,
    /// This PE's wake flags.
    pub wake_flags: &'static WakeFlags,
    /// How to wait.
    pub backoff: Backoff,
    /// Takes messages and failures.
    pub handler: Arc<dyn MessageHandler>,
}

/// How soon a command must leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlushPolicy {
    /// At once, with all that is before it.
    Now,
    /// So, but only for a message, which may then lie there until the target polls or another wakes it.
    WithoutWaking,
    /// At once if it comes alone, and in a batch if it follows another.
    UnlessInBurst,
    /// In a batch.
    Later,
}

/// What a poll has brought.
#[derive(Clone, Copy, Default)]
struct Harvest {
    has_happened: bool,
    /// Commands, messages or signals, and not only completions and acknowledgements.
    has_arrivals: bool,
    /// One of those was a lone question, whose sender may ask the next as soon as it has the answer.
    has_answered: bool,
    /// Another thread was polling.
    was_refused: bool,
}

/// One PE's end of the command protocol on one transport.
pub struct MessageEndpoint {
    transport: Arc<dyn Transport>,
    handler: Arc<dyn MessageHandler>,
    rules: PacketRules,
    header: PacketHeader,
    /// What this PE sends at most. A short time-out lowers both, before the first packet.
    max_packet: AtomicUsize,
    max_payload: AtomicUsize,
    wake_flags: &'static WakeFlags,
    backoff: Backoff,
    channels: ChannelTable,
    phase: Phase,
    /// Held by the one thread that polls. The list is its scratch space.
    poller: Mutex<Vec<ChannelId>>,
    /// The contexts that are in a burst, and those that have deferred operations.
    bursting: WorkList<Arc<dyn Holder>>,
    deferring: WorkList<Arc<dyn Holder>>,
    /// The peers whose channels are in one.
    bursts_of_messages: WorkList<usize>,
    /// Channels for which the transport was busy.
    stalled: WorkList<ChannelId>,
    /// Channels whose peers have served RMA since the last tick.
    passive: WorkList<ChannelId>,
    attendance: Attendance,
    /// Between finalize and init peers may exit, so nothing counts as a failure.
    finalized: AtomicBool,
    peer_timeout: OnceLock<Duration>,
    foreign_packets: AtomicU64,
    audits: Mutex<Vec<Weak<dyn Holder>>>,
}

fn payload_of(max_packet: usize) -> usize {
    (max_packet - HEADER_LEN - COMMAND_OVERHEAD) / 16 * 16
}

impl MessageEndpoint {
    /// A message endpoint that works only while some thread polls it; see [`MessageEndpoint::serve`].
    ///
    /// # Safety
    /// The segments are readable and writable for as long as the message endpoint is polled. Whatever arrives on
    /// `transport` with the secret, or as a data word, is obeyed: it must name no bytes that a reference then
    /// covers. Neither `transport` nor the handler unwinds, as operations may be in flight on the caller's memory.
    pub unsafe fn new(transport: Arc<dyn Transport>, setup: EndpointSetup) -> Self {
        let EndpointSetup { pe, npes, secret, segments, wake_flags, backoff, handler } = setup;
        let max_packet = transport.max_packet();
        Self {
            transport,
            handler,
            rules: PacketRules { secret, npes, segments, max_payload: payload_of(max_packet) },
            header: PacketHeader {
                version: wire::VERSION,
                source: pe as u32,
                secret,
                ..PacketHeader::default()
            },
            max_packet: max_packet.into(),
            max_payload: payload_of(max_packet).into(),
            wake_flags,
            backoff,
            channels: ChannelTable::new(npes),
            phase: Phase::default(),
            poller: Mutex::default(),
            bursting: WorkList::default(),
            deferring: WorkList::default(),
            bursts_of_messages: WorkList::default(),
            stalled: WorkList::default(),
            passive: WorkList::default(),
            attendance: Attendance::default(),
            finalized: AtomicBool::new(false),
            peer_timeout: OnceLock::new(),
            foreign_packets: AtomicU64::new(0),
            audits: Mutex::default(),
        }
    }

    /// The transport beneath.
    pub(crate) fn transport(&self) -> &dyn Transport {
        &*self.transport
    }

    /// The memory that peers may name, which has the same lengths on each of them.
    pub fn segments(&self) -> &Segments {
        &self.rules.segments
    }

    /// The most bytes that one command may carry or ask for.
    #[inline]
    pub fn max_payload(&self) -> usize {
        self.max_payload.load(Ordering::Relaxed)
    }

    /// The most bytes in a packet that this PE sends.
    #[inline]
    pub fn max_packet(&self) -> usize {
        self.max_packet.load(Ordering::Relaxed)
    }

    /// How many packets were dropped for lack of the job's secret.
    pub fn foreign_packets(&self) -> u64 {
        self.foreign_packets.load(Ordering::Relaxed)
    }

    /// The shared channel to `pe`.
    #[inline]
    fn peer(&self, pe: usize) -> &PeerChannel {
        self.channels.open(ChannelId::shared(pe))
    }

    /// Whether the channel's window has room for another packet.
    #[inline]
    pub fn has_room(&self, id: ChannelId) -> bool {
        self.channels.get(id).is_none_or(|peer| !peer.is_full.load(Ordering::Relaxed))
    }

    /// Whether the transport has yet to take packets of the channel.
    pub(crate) fn is_stalled(&self, id: ChannelId) -> bool {
        self.channels.get(id).is_some_and(|peer| peer.channel.lock().has_unposted())
    }

    /// The channel's last packet that has been carried out.
    #[inline]
    pub fn acked(&self, id: ChannelId) -> u64 {
        self.channels.get(id).map_or(0, |peer| peer.acked.load(Ordering::Acquire))
    }

    /// Has the channel's packet `sequence` acknowledged promptly. With `None`, a new packet, whose number is returned.
    pub fn ask(&self, id: ChannelId, sequence: Option<u64>) -> Result<u64> {
        let channel = &mut self.channels.open(id).channel.lock();
        let sequence = sequence.unwrap_or(channel.newest() + 1);
        self.change(id, channel, |channel| channel.ask(sequence))?;
        Ok(sequence)
    }

    /// Makes a change, and posts what it adds, unless the channel already awaits its turn.
    #[inline]
    fn change(&self, id: ChannelId, channel: &mut Channel, change: impl FnOnce(&mut Channel)) -> Result<()> {
        let was_stalled = channel.has_backlog();
        channel.enter(self.phase.count());
        change(channel);
        self.channels.open(id).publish(channel);
        if was_stalled { Ok(()) } else { self.post(id, channel) }
    }

    #[inline(always)]
    fn post(&self, id: ChannelId, channel: &mut Channel) -> Result<()> {
        let wakes = !std::mem::take(&mut channel.spares_wake_up);
        channel.post(self.header_of(id), |packet| {
            if wakes { self.transmit(id, packet) } else { self.transport.send_without_waking(id.pe, packet) }
        })?;
        if channel.has_backlog() {
            self.stalled.add(id);
            self.transport.wake();
        }
        Ok(())
    }

    #[inline]
    fn header_of(&self, id: ChannelId) -> PacketHeader {
        PacketHeader { channel: id.number as u16, ..self.header }
    }

    #[inline]
    fn transmit(&self, id: ChannelId, packet: &[u8]) -> Result<Post> {
        match id.transmit_context() {
            0 => self.transport.send(id.pe, packet),
            index => self.transport.send_by(index, id.pe, packet),
        }
    }

    /// Polls the transport once, unless another thread is doing so. Returns whether anything happened.
    pub fn poll(&self) -> Result<bool> {
        self.harvest().map(|harvest| harvest.has_happened)
    }

    #[inline(always)]
    fn harvest(&self) -> Result<Harvest> {
        let mut harvest = Harvest::default();
        let Some(mut to_post) = self.poller.try_lock() else {
            return Ok(Harvest { was_refused: true, ..harvest });
        };
        let mut failure = None;
        let polled = self.transport.poll(&mut |arrival| {
            if let Err(error) = self.receive(arrival, &mut to_post, &mut harvest) {
                failure = Some(error);
            }
        });
        match polled {
            Ok(has_happened) => harvest.has_happened = has_happened,
            Err(error) => _ = failure.get_or_insert(error),
        }
        if !self.phase.held.is_empty()
            && let Err(error) = self.release_held(&mut to_post, &mut harvest)
        {
            failure.get_or_insert(error);
        }
        if !to_post.is_empty() || !self.stalled.is_empty() {
            self.post_all(&mut to_post, &mut failure);
        }
        if !self.deferring.is_empty() {
            if let Err(error) = self.resume_deferred() {
                failure.get_or_insert(error);
            }
            harvest.has_happened |= self.deferring.is_empty();
        }
        if let Some(error) = failure {
            return Err(error);
        }
        if harvest.has_happened {
            self.wake_flags.mail.notify();
            self.wake_flags.data.notify();
        }
        Ok(harvest)
    }

    /// Posts what those channels have, and the stalled ones. Keeps the first `failure`.
    #[inline(never)]
    fn post_all(&self, ids: &mut Vec<ChannelId>, failure: &mut Option<TransportError>) {
        self.stalled.move_to(ids);
        if ids.len() > 1 {
            ids.sort_unstable();
            ids.dedup();
        }
        for &id in ids.iter() {
            if let Err(error) = self.post(id, &mut self.channels.open(id).channel.lock()) {
                failure.get_or_insert(error);
            }
        }
        ids.clear();
    }

    /// Waits until `ready`, which depends on `pe`. If that PE falls silent meanwhile, the job ends.
    #[inline]
    pub fn wait_on(&self, pe: usize, mut ready: impl FnMut() -> bool) {
        self.wait(|| {
            ready() || {
                self.watch(pe);
                false
            }
        });
    }

    /// Waits until `ready`, which is not called again once it has held.
    #[inline]
    pub fn wait(&self, mut ready: impl FnMut() -> bool) {
        let mut is_ready = ready();
        if !is_ready {
            self.backoff.wait(&self.wake_flags.mail, Some(self), &mut || {
                is_ready = is_ready || ready();
                is_ready
            });
        }
    }

    /// Does once what a wait does, for a program that polls in a loop of its own. Returns whether anything happened.
    pub fn assist(&self) -> bool {
        self.attendance.count_own_poll();
        self.or_fail(self.flush().and_then(|()| self.poll()))
    }

    /// Something waits for `pe`, so the next liveness check asks it for a sign of life.
    #[inline]
    pub fn watch(&self, pe: usize) {
        let watched = &self.peer(pe).watched;
        if !watched.load(Ordering::Relaxed) {
            watched.store(true, Ordering::Relaxed);
        }
    }

    /// Says whether peers may exit. While they may, nothing counts as a failure.
    pub fn set_finalized(&self, finalized: bool) {
        self.finalized.store(finalized, Ordering::SeqCst);
    }

    /// Waits until all that was sent has been acknowledged, for at most `patience`: a peer that has
    /// everything may exit before its last acknowledgement gets through.
    pub fn drain(&self, patience: Duration) {
        let deadline = Instant::now() + patience;
        self.or_fail(self.flush());
        let asked: Vec<_> = self
            .channels
            .known()
            .filter_map(|(id, peer)| {
                let newest = peer.channel.lock().newest();
                Some((id, self.ask(id, Some(newest)).ok()?))
            })
            .collect();
        for (id, sequence) in asked {
            self.wait_on(id.pe, || self.acked(id) >= sequence || Instant::now() >= deadline);
        }
    }

    /// Ends the job over a failure that no caller can be told of.
    #[inline]
    pub(crate) fn or_fail<T: Default>(&self, outcome: Result<T>) -> T {
        match outcome {
            Ok(value) => value,
            Err(_) if self.finalized.load(Ordering::SeqCst) => T::default(),
            Err(error) => self.handler.fail(error),
        }
    }
}

impl Progress for MessageEndpoint {
    #[inline]
    fn enter(&self) {
        self.attendance.enter();
        self.or_fail(self.flush());
    }

    #[inline]
    fn advance(&self) -> bool {
        self.attendance.count_waiting_poll(clock);
        let has_happened = self.or_fail(self.poll());
        if has_happened {
            self.attendance.count_fruitful_poll();
        }
        has_happened
    }

    #[inline]
    fn leave(&self, sleeps: bool) {
        self.attendance.leave(sleeps, clock);
    }
}
