//! A network in one thread that delays, reorders, refuses and loses as far as a transport may, from a seed.
//!
//! PE 0 runs the program. Each of its polls takes the whole network a random step further.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, OnceLock, Weak};
use std::time::Duration;

use fastrand::Rng;
use oneside_symheap::{Place, Segment, Segments};
use oneside_transports::endpoint::{EndpointSetup, MessageEndpoint, MessageHandler};
use oneside_transports::transport::{
    Arrival, CompletionCounter, Post, RmaEndpoint, RmaLimits, ShortRma, Transfer, Transport, Write,
};
use oneside_transports::wait::{Backoff, WakeFlags};
use oneside_transports::wire::{HEADER_LEN, MessageHeader, PacketHeader};
use oneside_transports::{Amo, Result, TransportError};
use parking_lot::Mutex;

use crate::short::SimulatedShort;

pub const PES: usize = 3;
pub const SEGMENT_LEN: usize = 256 << 10;
/// No program of the tests needs nearly so many.
const MOST_POLLS: usize = 500_000;

/// How the network behaves.
#[derive(Clone, Copy, Debug)]
pub struct NetworkBehaviour {
    pub seed: u64,
    pub limits: RmaLimits,
    /// The chances that a verb is refused, and that a packet is lost.
    pub busy: f64,
    pub loss: f64,
    /// Whether there is a short path, and whether that leaves out the completions of a stream.
    pub has_short: bool,
    pub injects: bool,
    /// Each poll takes all that is in flight one way, and has every peer answer.
    pub lockstep: bool,
    pub max_packet: usize,
}

enum QueuedArrival {
    Packet(Vec<u8>),
    Data(u64),
    Loss,
}

pub enum SimulatedVerb {
    /// The source is read as late as possible, unless it was copied.
    Write {
        pieces: Vec<(usize, usize, usize)>,
        copy: Option<Vec<u8>>,
        how: Write,
    },
    Read {
        pieces: Vec<(usize, usize, usize)>,
    },
    Atomic {
        offset: usize,
        amo: Amo,
        fetched: usize,
        fence: bool,
    },
}

pub type SimulatedCompletion = Box<dyn FnOnce() + Send>;

enum Event {
    Packet { to: usize, bytes: Vec<u8> },
    Rma { pe: usize, verb: SimulatedVerb, done: SimulatedCompletion },
    Completion(SimulatedCompletion),
}

struct State {
    random: Rng,
    /// In the order in which they began.
    in_flight: Vec<Event>,
    queues: [VecDeque<QueuedArrival>; PES],
    /// For each peer, the last acknowledgement that PE 0 has been given.
    acked: [u64; PES],
    most_unacked: u64,
    /// Who has lost a packet. As with a time-out, that is noticed once all else has arrived.
    has_lost: [bool; PES],
    polls: usize,
    packets: usize,
    /// How many of them PE 0 has sent by its first transmit context.
    shared_packets: usize,
}

pub struct SimulatedNetwork {
    conditions: NetworkBehaviour,
    memory: Vec<Vec<u64>>,
    bases: Vec<usize>,
    state: Mutex<State>,
    endpoints: OnceLock<Vec<Arc<MessageEndpoint>>>,
    /// Looks at the memory after each step.
    observer: Box<dyn Fn(&SimulatedNetwork) + Send + Sync>,
}

#[derive(Clone)]
struct SimulatedEndpoint {
    network: Weak<SimulatedNetwork>,
    pe: usize,
    transmit_context: usize,
}

fn header(packet: &[u8]) -> PacketHeader {
    bytemuck::pod_read_unaligned(&packet[..HEADER_LEN])
}

impl SimulatedNetwork {
    pub fn new(conditions: NetworkBehaviour, observer: impl Fn(&Self) + Send + Sync + 'static) -> Arc<Self> {
        static WAKE_FLAGS: LazyLock<WakeFlags> = LazyLock::new(WakeFlags::default);
        let mut memory = vec![vec![0; SEGMENT_LEN / 8]; PES];
        let network = Arc::new(Self {
            conditions,
            bases: memory.iter_mut().map(|words| words.as_mut_ptr() as usize).collect(),
            memory,
            state: Mutex::new(State {
                random: Rng::with_seed(conditions.seed),
                in_flight: Vec::new(),
                queues: Default::default(),
                acked: [0; PES],
                most_unacked: 0,
                has_lost: [false; PES],
                polls: 0,
                packets: 0,
                shared_packets: 0,
            }),
            endpoints: OnceLock::new(),
            observer: Box::new(observer),
        });
        let endpoint = |pe| {
            let (endpoint, mut segments) = (
                Arc::new(SimulatedEndpoint { network: Arc::downgrade(&network), pe, transmit_context: 0 }),
                Segments::default(),
            );
            segments.0[0] = Segment { base: network.bases[pe], len: size_of_val(&network.memory[pe][..]) };
            let (wake_flags, backoff, handler) =
                (&*WAKE_FLAGS, Backoff::ALONE.spinning(MOST_POLLS as u32), endpoint.clone());
            let setup = EndpointSetup { pe, npes: PES, secret: 7, segments, wake_flags, backoff, handler };
            // SAFETY: the network owns the memory and the endpoints, and after a failed assertion nothing polls.
            Arc::new(unsafe { MessageEndpoint::new(endpoint, setup) })
        };
        network.endpoints.get_or_init(|| (0..PES).map(endpoint).collect());
        network
    }

    pub fn endpoint(&self, pe: usize) -> &Arc<MessageEndpoint> {
        &self.endpoints.get().unwrap()[pe]
    }

    fn address(&self, pe: usize, offset: usize) -> *mut u8 {
        assert!(offset < SEGMENT_LEN);
        (self.bases[pe] + offset) as *mut u8
    }

    pub fn word(&self, pe: usize, offset: usize) -> u64 {
        // SAFETY: the word is in the segment, and there is one thread.
        unsafe { self.address(pe, offset).cast::<u64>().read() }
    }

    pub fn set_word(&self, pe: usize, offset: usize, value: u64) {
        // SAFETY: the word is in the segment, and there is one thread.
        unsafe { self.address(pe, offset).cast::<u64>().write(value) }
    }

    /// The most packets that PE 0 has had unacknowledged at one peer.
    pub fn most_unacked(&self) -> u64 {
        self.state.lock().most_unacked
    }

    /// How often PE 0 has polled, and how many packets all PEs have sent.
    pub fn polls_and_packets(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.polls, state.packets)
    }

    pub fn shared_packets(&self) -> usize {
        self.state.lock().shared_packets
    }

    /// Whether the provider's rules let the event at `index` happen before those ahead of it.
    fn may_overtake(&self, in_flight: &[Event], index: usize) -> bool {
        let limits = self.conditions.limits;
        let is_within = |verb: &SimulatedVerb, most| matches!(verb, SimulatedVerb::Write { pieces, .. } if pieces.iter().map(|piece| piece.2).sum::<usize>() <= most);
        let stays_behind = |target, before: &SimulatedVerb| match &in_flight[index] {
            Event::Packet { to, .. } => *to == target && is_within(before, limits.packets_follow),
            Event::Rma { pe, verb, .. } => {
                let is_fenced = matches!(
                    verb,
                    SimulatedVerb::Write { how: Write { fence: true, .. }, .. }
                        | SimulatedVerb::Atomic { fence: true, .. }
                );
                *pe == target
                    && (limits.fence && is_fenced
                        || [verb, before].iter().all(|each| is_within(each, limits.ordered_writes)))
            }
            Event::Completion(_) => false,
        };
        !in_flight[..index]
            .iter()
            .any(|earlier| matches!(earlier, Event::Rma { pe, verb, .. } if stays_behind(*pe, verb)))
    }

    fn step(&self) {
        let state = &mut *self.state.lock();
        if self.conditions.lockstep {
            return (0..state.in_flight.len()).for_each(|_| self.happen(state, 0));
        }
        let index = state.random.usize(..=state.in_flight.len());
        if index < state.in_flight.len() && self.may_overtake(&state.in_flight, index) {
            self.happen(state, index);
        }
    }

    fn happen(&self, state: &mut State, index: usize) {
        match state.in_flight.remove(index) {
            Event::Packet { to, bytes } => state.queues[to].push_back(QueuedArrival::Packet(bytes)),
            Event::Completion(done) => done(),
            Event::Rma { pe, verb, done } => {
                // SAFETY: the memory of an operation is lent until its completion.
                let data = unsafe { self.perform(pe, verb) };
                state.queues[pe].extend(data.map(QueuedArrival::Data));
                state.in_flight.push(Event::Completion(done));
            }
        }
    }

    /// Takes `verb` unless it is refused. `begin` counts it, and gives what ends it.
    pub fn start(&self, pe: usize, verb: SimulatedVerb, begin: impl FnOnce() -> SimulatedCompletion) -> Post {
        self.begin(|_| Some(Event::Rma { pe, verb, done: begin() })).unwrap()
    }

    /// Gives the data word, if it has one.
    ///
    /// # Safety
    /// The verb's local memory is still lent.
    unsafe fn perform(&self, pe: usize, verb: SimulatedVerb) -> Option<u64> {
        match verb {
            SimulatedVerb::Write { pieces, copy, how } => {
                let mut data = &copy.unwrap_or_else(|| gather(&pieces))[..];
                for (_, offset, len) in pieces {
                    // SAFETY: the pieces were checked against the segment, and the data is as long as they are.
                    unsafe { self.address(pe, offset).copy_from(data.split_off(..len)?.as_ptr(), len) };
                }
                return how.data;
            }
            SimulatedVerb::Read { pieces } => {
                for (local, offset, len) in pieces {
                    // SAFETY: the piece is in the segment, and its local side is lent.
                    unsafe { self.address(pe, offset).copy_to(local as *mut u8, len) };
                }
            }
            SimulatedVerb::Atomic { offset, amo, fetched, .. } => {
                // SAFETY: the word is aligned and in the segment.
                let old = unsafe { amo.apply(self.address(pe, offset)) };
                if fetched != 0 {
                    // SAFETY: the result is lent.
                    unsafe { amo.width.store(fetched as *mut u8, old) };
                }
            }
        }
        None
    }

    /// Takes `event` unless it is refused.
    fn begin(&self, event: impl FnOnce(&mut State) -> Option<Event>) -> Result<Post> {
        let state = &mut *self.state.lock();
        if state.random.f64() < self.conditions.busy {
            return Ok(Post::Busy);
        }
        let event = event(state);
        state.in_flight.extend(event);
        Ok(Post::Accepted)
    }
}

pub fn gather(pieces: &[(usize, usize, usize)]) -> Vec<u8> {
    // SAFETY: it is called only while the source of a write is lent.
    let piece = |&(local, _, len)| unsafe { std::slice::from_raw_parts(local as *const u8, len) };
    pieces.iter().map(piece).collect::<Vec<_>>().concat()
}

impl SimulatedEndpoint {
    /// Whether there was something for `sink`.
    fn deliver_one(&self, sink: &mut dyn FnMut(Arrival<'_>)) -> bool {
        let network = self.network();
        let delivery = {
            let state = &mut *network.state.lock();
            let is_idle = state.in_flight.is_empty() && state.queues.iter().all(VecDeque::is_empty);
            if is_idle && std::mem::take(&mut state.has_lost[self.pe]) {
                Some(QueuedArrival::Loss)
            } else {
                state.queues[self.pe].pop_front()
            }
        };
        match delivery {
            Some(QueuedArrival::Packet(bytes)) => {
                if let (0, PacketHeader { source, ack, .. }) = (self.pe, header(&bytes)) {
                    let acked = &mut network.state.lock().acked[source as usize];
                    *acked = ack.max(*acked);
                }
                sink(Arrival::Packet(&bytes));
            }
            Some(QueuedArrival::Data(word)) => sink(Arrival::Data(word)),
            Some(QueuedArrival::Loss) => sink(Arrival::Loss),
            None => return false,
        }
        true
    }

    fn network(&self) -> Arc<SimulatedNetwork> {
        self.network.upgrade().unwrap()
    }

    fn rma(&self, pe: usize, verb: SimulatedVerb, counter: &Arc<CompletionCounter>) -> Result<Post> {
        // As early as it may be.
        let is_over = matches!(verb, SimulatedVerb::Write { how: Write { until_sent: true, .. }, .. });
        let counter = (!is_over).then(|| counter.clone());
        Ok(self.network().start(pe, verb, || {
            counter.as_ref().inspect(|counter| counter.begin());
            Box::new(move || _ = counter.inspect(|counter| counter.end()))
        }))
    }
}

impl MessageHandler for SimulatedEndpoint {
    fn deliver(&self, _: usize, _: MessageHeader, _: Vec<u8>) {
        unreachable!("the tests send no messages")
    }

    fn fail(&self, error: TransportError) -> ! {
        panic!("{error}")
    }
}

impl Transport for SimulatedEndpoint {
    fn max_packet(&self) -> usize {
        self.network().conditions.max_packet
    }

    fn send(&self, to: usize, packet: &[u8]) -> Result<Post> {
        self.send_by(0, to, packet)
    }

    fn send_by(&self, index: usize, to: usize, packet: &[u8]) -> Result<Post> {
        let network = self.network();
        network.begin(|state| {
            state.packets += 1;
            if self.pe == 0 {
                state.shared_packets += usize::from(index == 0);
                state.most_unacked =
                    state.most_unacked.max(header(packet).sequence.saturating_sub(state.acked[to]));
            }
            if state.random.f64() < network.conditions.loss {
                state.has_lost[self.pe] = true;
                return None;
            }
            Some(Event::Packet { to, bytes: packet.to_vec() })
        })
    }

    fn poll(&self, sink: &mut dyn FnMut(Arrival<'_>)) -> Result<bool> {
        let network = self.network();
        if self.pe == 0 {
            network.step();
            (network.observer)(&network);
            let peer = {
                let mut state = network.state.lock();
                state.polls += 1;
                assert!(state.polls < MOST_POLLS, "the program is stuck");
                // The peers are slow, so that data words and packets stay queued behind completions.
                state.random.usize(1..4 * PES)
            };
            for peer in (1..PES).filter(|&each| each == peer || network.conditions.lockstep) {
                network.endpoint(peer).poll()?;
                (network.observer)(&network);
            }
        }
        while self.deliver_one(sink) && network.conditions.lockstep {}

        Ok(true)
    }

    fn sleep(&self, _: Duration) {}

    fn open_rma(&self, private: bool) -> Result<Option<Box<dyn RmaEndpoint>>> {
        Ok(Some(Box::new(Self { transmit_context: private.into(), ..self.clone() })))
    }
}

fn pieces(transfer: Transfer<'_>) -> Vec<(usize, usize, usize)> {
    transfer.pieces.iter().map(|piece| (piece.local as usize, piece.offset, piece.len)).collect()
}

// SAFETY: an accepted operation is in its counter until the event that follows its effect.
unsafe impl RmaEndpoint for SimulatedEndpoint {
    fn limits(&self) -> RmaLimits {
        self.network().conditions.limits
    }

    fn transmit_context(&self) -> usize {
        self.transmit_context
    }

    fn open_short(&self) -> Option<Arc<dyn ShortRma>> {
        let behaviour = self.network().conditions;
        behaviour.has_short.then(|| Arc::new(SimulatedShort::new(self.network.clone(), behaviour)) as _)
    }

    unsafe fn write(
        &self,
        transfer: Transfer<'_>,
        how: Write,
        counter: &Arc<CompletionCounter>,
    ) -> Result<Post> {
        let pieces = pieces(transfer);
        self.rma(
            transfer.pe,
            SimulatedVerb::Write { copy: (how.copy || how.until_sent).then(|| gather(&pieces)), pieces, how },
            counter,
        )
    }

    unsafe fn read(&self, transfer: Transfer<'_>, counter: &Arc<CompletionCounter>) -> Result<Post> {
        self.rma(transfer.pe, SimulatedVerb::Read { pieces: pieces(transfer) }, counter)
    }

    unsafe fn atomic(
        &self,
        pe: usize,
        place: Place,
        amo: Amo,
        fetched: *mut u8,
        fence: bool,
        counter: &Arc<CompletionCounter>,
    ) -> Result<Post> {
        self.rma(
            pe,
            SimulatedVerb::Atomic { offset: place.offset, amo, fetched: fetched as usize, fence },
            counter,
        )
    }
}
