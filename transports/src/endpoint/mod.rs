//! The command protocol over any [`Transport`]: order, batching, credits, replies and messages.
//!
//! All contexts share one courier per link. No lock is held while a thread waits.

mod channel;
mod liveness;
mod peer;
mod receive;
mod service;
mod writer;

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use oneside_symheap::Segments;
use parking_lot::Mutex;

use self::channel::Channel;
pub use self::channel::PendingReply;
pub use self::liveness::Audit;
use self::peer::{PeList, PeerChannel};
pub use self::service::ProgressConfig;
pub use self::writer::PacketWriter;
use crate::transport::Transport;
use crate::wait::{Backoff, Progress, WakeFlag, WakeFlags};
use crate::wire::{self, COMMAND_OVERHEAD, HEADER_LEN, MessageHeader, PacketHeader, PacketRules};
use crate::{Error, Result};

/// The layer above an endpoint.
pub trait MessageHandler: Send + Sync {
    /// A whole message has come. Must not wait, nor call the courier.
    fn deliver(&self, source: usize, header: MessageHeader, payload: Vec<u8>);

    /// The link has failed, or a peer has, with no call to report it to. Ends the job.
    fn fail(&self, error: Error) -> !;
}

/// What a courier needs to know of its PE and its job.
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
    /// This PE's bells.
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
    /// At once if it comes alone, and in a batch if it follows another.
    UnlessInBurst,
    /// In a batch.
    Later,
}

/// One PE's end of the command protocol on one link.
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
    peers: Box<[OnceLock<Box<PeerChannel>>]>,
    /// Held by the one thread that polls. The list is its scratch space.
    poller: Mutex<Vec<usize>>,
    in_burst: PeList,
    /// Peers for which the link was busy.
    stalled: PeList,
    /// Peers that have served RMA since the last tick.
    passive: PeList,
    /// A thread of the program has polled since the service thread last looked.
    polled: AtomicBool,
    service_nap: WakeFlag,
    /// Between finalize and init peers may exit, so nothing counts as a failure.
    finalized: AtomicBool,
    peer_timeout: OnceLock<Duration>,
    foreign_packets: AtomicU64,
    audits: Mutex<Vec<Weak<dyn Audit>>>,
}

fn payload_of(max_packet: usize) -> usize {
    (max_packet - HEADER_LEN - COMMAND_OVERHEAD) / 16 * 16
}

impl MessageEndpoint {
    /// A courier that works only while some thread polls it; see [`MessageEndpoint::serve`].
    ///
    /// # Safety
    /// The segments are readable and writable for as long as the courier is polled. Whatever arrives on `transport`
    /// with the secret, or as a data word, is obeyed: it must name no bytes that a reference then covers.
    /// Neither `transport` nor the handler unwinds, as operations may be in flight on the caller's memory.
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
            peers: (0..npes).map(|_| OnceLock::new()).collect(),
            poller: Mutex::default(),
            in_burst: PeList::default(),
            stalled: PeList::default(),
            passive: PeList::default(),
            polled: AtomicBool::new(false),
            service_nap: WakeFlag::default(),
            finalized: AtomicBool::new(false),
            peer_timeout: OnceLock::new(),
            foreign_packets: AtomicU64::new(0),
            audits: Mutex::default(),
        }
    }

    /// The link beneath.
    pub(crate) fn transport(&self) -> &dyn Transport {
        &*self.transport
    }

    /// The memory that peers may name, which has the same lengths on each of them.
    pub fn segments(&self) -> &Segments {
        &self.rules.segments
    }

    /// The most bytes that one command may carry or ask for.
    pub fn max_payload(&self) -> usize {
        self.max_payload.load(Ordering::Relaxed)
    }

    fn max_packet(&self) -> usize {
        self.max_packet.load(Ordering::Relaxed)
    }

    /// How many packets were dropped for lack of the job's secret.
    pub fn foreign_packets(&self) -> u64 {
        self.foreign_packets.load(Ordering::Relaxed)
    }

    #[inline]
    fn peer(&self, pe: usize) -> &PeerChannel {
        self.peers[pe].get_or_init(Box::default)
    }

    fn known_peers(&self) -> impl Iterator<Item = (usize, &PeerChannel)> {
        self.peers.iter().enumerate().filter_map(|(pe, peer)| Some((pe, &**peer.get()?)))
    }

    /// Queues the commands that `write` makes, one after another, and gives the number of the packet that
    /// holds the last. `None`, without calling it, if the window is full: see [`MessageEndpoint::await_room`].
    #[inline(always)]
    pub fn try_issue(
        &self,
        pe: usize,
        flush_policy: FlushPolicy,
        write: impl FnOnce(&mut PacketWriter<'_>),
    ) -> Result<Option<u64>> {
        let channel = &mut self.peer(pe).channel.lock();
        if !channel.has_room() {
            return Ok(None);
        }
        let was_stalled = channel.has_backlog();
        write(&mut PacketWriter { channel, max_packet: self.max_packet() });
        match flush_policy {
            FlushPolicy::Now => channel.seal(),
            FlushPolicy::UnlessInBurst if !channel.in_burst => channel.seal_alone(),
            _ => {}
        }
        if flush_policy != FlushPolicy::Now && !channel.in_burst {
            channel.in_burst = true;
            self.in_burst.add(pe);
        }
        if !was_stalled && channel.has_backlog() {
            self.post(pe, channel)?;
        }
        Ok(Some(channel.newest()))
    }

    /// Waits until the window to `pe` has room.
    pub fn await_room(&self, pe: usize) {
        self.wait_on(pe, || self.peer(pe).channel.lock().has_room());
    }

    /// The last packet that `pe` has carried out.
    #[inline]
    pub fn acked(&self, pe: usize) -> u64 {
        self.peers[pe].get().map_or(0, |peer| peer.acked.load(Ordering::Acquire))
    }

    /// Has `pe` acknowledge packet `sequence` promptly. With `None`, a new packet, whose number is returned.
    pub fn ask(&self, pe: usize, sequence: Option<u64>) -> Result<u64> {
        let channel = &mut self.peer(pe).channel.lock();
        let sequence = sequence.unwrap_or(channel.newest() + 1);
        self.change(pe, channel, |channel| channel.ask(sequence))?;
        Ok(sequence)
    }

    /// Sends every open batch.
    #[inline]
    pub fn flush(&self) -> Result<()> {
        if self.in_burst.is_empty() {
            return Ok(());
        }
        self.in_burst.take().into_iter().try_for_each(|pe| {
            self.change(pe, &mut self.peer(pe).channel.lock(), |channel| {
                channel.in_burst = false;
                channel.seal();
            })
        })
    }

    /// Makes a change, and posts what it adds, unless the channel already awaits its turn.
    fn change(&self, pe: usize, channel: &mut Channel, change: impl FnOnce(&mut Channel)) -> Result<()> {
        let was_stalled = channel.has_backlog();
        change(channel);
        if was_stalled { Ok(()) } else { self.post(pe, channel) }
    }

    fn post(&self, pe: usize, channel: &mut Channel) -> Result<()> {
        channel.post(self.header, |packet| self.transport.send(pe, packet))?;
        if channel.has_backlog() {
            self.stalled.add(pe);
            self.transport.wake();
        }
        Ok(())
    }

    /// Polls the link once, unless another thread is doing so. Returns whether anything happened.
    pub fn poll(&self) -> Result<bool> {
        let Some(mut to_post) = self.poller.try_lock() else {
            return Ok(false);
        };
        let mut refused = Ok(());
        let polled = self.transport.poll(&mut |arrival| {
            if let Err(error) = self.receive(arrival, &mut to_post) {
                refused = Err(error);
            }
        });
        to_post.extend(self.stalled.take());
        to_post.sort_unstable();
        to_post.dedup();
        let posted = to_post
            .drain(..)
            .map(|pe| self.post(pe, &mut self.peer(pe).channel.lock()))
            .fold(Ok(()), Result::and);
        let happened = refused.and(posted).and(polled)?;
        if happened {
            self.wake_flags.mail.notify();
            self.wake_flags.data.notify();
        }
        Ok(happened)
    }

    /// Waits until `ready`, which depends on `pe`. If that PE falls silent meanwhile, the job ends.
    pub fn wait_on(&self, pe: usize, mut ready: impl FnMut() -> bool) {
        let mut is_ready = ready();
        if !is_ready {
            self.backoff.wait(&self.wake_flags.mail, Some(self), &mut || {
                self.watch(pe);
                is_ready = is_ready || ready();
                is_ready
            });
        }
    }

    /// Something waits for `pe`, so the next liveness check asks it for a sign of life.
    #[inline]
    pub fn watch(&self, pe: usize) {
        self.peer(pe).watched.store(true, Ordering::Relaxed);
    }

    /// Says whether peers may exit. While they may, nothing counts as a failure.
    pub fn set_finalized(&self, finalized: bool) {
        self.finalized.store(finalized, Ordering::SeqCst);
    }

    /// Waits until all that was sent has been acknowledged, for at most `patience`: a peer that has
    /// everything may exit before its last acknowledgement gets through.
    pub fn drain(&self, patience: Duration) {
        let deadline = Instant::now() + patience;
        let asked: Vec<(usize, u64)> = self
            .known_peers()
            .filter_map(|(pe, peer)| {
                let newest = peer.channel.lock().newest();
                Some((pe, self.ask(pe, Some(newest)).ok()?))
            })
            .collect();
        for (pe, sequence) in asked {
            self.wait_on(pe, || self.acked(pe) >= sequence || Instant::now() >= deadline);
        }
    }

    /// Ends the job over a failure that no caller can be told of.
    fn or_fail<T: Default>(&self, outcome: Result<T>) -> T {
        match outcome {
            Ok(value) => value,
            Err(_) if self.finalized.load(Ordering::SeqCst) => T::default(),
            Err(error) => self.handler.fail(error),
        }
    }
}

impl Progress for MessageEndpoint {
    fn advance(&self) -> bool {
        self.polled.store(true, Ordering::Relaxed);
        self.or_fail(self.flush().and_then(|()| self.poll()))
    }

    fn hand_over(&self) {
        if self.polled.swap(false, Ordering::Relaxed) {
            self.service_nap.notify();
        }
    }
}
