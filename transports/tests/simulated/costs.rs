//! What patterns of calls cost in trips over a network that takes one poll each way, on each kind of provider.

use std::sync::Arc;

use oneside_symheap::Place;
use oneside_transports::ops::{Batching, Policy, TransportOps};
use oneside_transports::transport::RmaLimits;
use oneside_transports::{ContextOps, Mode, Remote, Shape, SignalUpdate};

use crate::network::{NetworkBehaviour, SimulatedNetwork};

const ROUND_TRIP: usize = 2;
const SIZES: [usize; 4] = [8, 900, 4096, 100_000];
static SOURCE: [u8; 100_000] = [7; 100_000];

#[derive(Clone, Copy, Debug, PartialEq)]
enum ProviderKind {
    /// Software that keeps everything in order, as tcp does.
    Stream,
    /// Hardware that keeps writes in order, as verbs does.
    Ordered,
    /// Hardware with a fence and atomics, as cxi has.
    Fencing,
    /// Hardware with neither, as efa has.
    Unordered,
}

const KINDS: [ProviderKind; 4] =
    [ProviderKind::Stream, ProviderKind::Ordered, ProviderKind::Fencing, ProviderKind::Unordered];

struct Probe {
    ops: TransportOps,
    network: Arc<SimulatedNetwork>,
}

impl Probe {
    fn new(kind: ProviderKind) -> Self {
        Self::with_packets(kind, 1024)
    }

    fn with_packets(kind: ProviderKind, max_packet: usize) -> Self {
        Self::with(kind, max_packet, 0)
    }

    /// With a `seed` other than 0, the network takes random steps.
    fn with(kind: ProviderKind, max_packet: usize, seed: u64) -> Self {
        let order = if matches!(kind, ProviderKind::Stream | ProviderKind::Ordered) { usize::MAX } else { 0 };
        let (software, fence) = (kind == ProviderKind::Stream, kind == ProviderKind::Fencing);
        let limits = RmaLimits {
            writes: true,
            reads: true,
            max_transfer: 1 << 20,
            max_copy: 16 << 10,
            max_pieces: 1,
            data_bits: if fence { 0 } else { 32 },
            ordered_writes: order,
            packets_follow: order,
            fence,
            atomics: fence,
            software,
        };
        let behaviour = NetworkBehaviour {
            seed,
            limits,
            busy: 0.0,
            loss: 0.0,
            has_short: true,
            injects: false,
            lockstep: seed == 0,
            max_packet,
        };
        let network = SimulatedNetwork::new(behaviour, |_| ());
        let policy = Policy { batching: Batching::Auto, nic_atomics: fence, nic_signals: fence };
        Self { ops: TransportOps::open(network.endpoint(0).clone(), policy, false).unwrap(), network }
    }

    fn put(&self, len: usize) {
        let to = Remote { pe: 1, place: Place { segment: 0, offset: 8 } };
        // SAFETY: the bytes are in the segment, and the source is a constant.
        unsafe { self.ops.write(to, SOURCE.as_ptr(), Shape::contiguous(len), Mode::Blocking) }.unwrap();
    }

    fn put_signal_nbi(&self, len: usize, value: u64) {
        let [word, payload] = [0, 8].map(|offset| Place { segment: 0, offset });
        let signal = SignalUpdate { place: word, add: false, value };
        // SAFETY: the bytes and the word are in the segment, and the source is a constant.
        unsafe {
            self.ops.write_signal(Remote { pe: 1, place: payload }, SOURCE.as_ptr(), len, signal, Mode::Nbi)
        }
        .unwrap();
    }

    /// The one-way trips for which `calls` wait.
    fn trips(&self, calls: impl FnOnce()) -> usize {
        let before = self.network.polls_and_packets().0;
        calls();
        self.network.polls_and_packets().0 - before
    }
}

#[test]
fn put_signal_nbi_never_waits_and_the_last_value_stays() {
    for kind in KINDS {
        let probe = Probe::new(kind);
        let trips = probe.trips(|| {
            for (round, len) in (1..=400).zip(SIZES.into_iter().cycle()) {
                probe.put_signal_nbi(len, if round % 3 == 0 { round } else { round << 40 });
                if round % 7 == 0 {
                    probe.ops.fence().unwrap();
                }
            }
        });
        probe.ops.quiet(None).unwrap();
        assert_eq!((trips, probe.network.word(1, 0)), (0, 400 << 40), "{kind:?}");
    }
}

#[test]
fn put_signal_and_quiet_are_one_round_trip_where_a_signal_can_follow() {
    for (kind, len, value) in KINDS
        .into_iter()
        .flat_map(|kind| SIZES.map(|len| [1, 1 << 40].map(|value| (kind, len, value))))
        .flatten()
    {
        let probe = Probe::new(kind);
        let trips = probe.trips(|| {
            probe.put_signal_nbi(len, value);
            probe.ops.quiet(None).unwrap();
        });
        let most = if kind == ProviderKind::Unordered { 2 * ROUND_TRIP } else { ROUND_TRIP };
        assert!(
            trips <= most && probe.network.word(1, 0) == value,
            "{kind:?}, {len} bytes, {value}: {trips}"
        );
    }
}

#[test]
fn where_none_can_follow_they_are_from_the_second_time_on_at_any_size() {
    let probe = Probe::with_packets(ProviderKind::Unordered, 8 << 10);
    let trips = [8, 8, 900, 4096, 12_000, 100_000, 8].map(|len| {
        probe.trips(|| {
            probe.put_signal_nbi(len, len as u64);
            probe.ops.quiet(None).unwrap();
            assert_eq!(probe.network.word(1, 0), len as u64);
        })
    });
    assert_eq!((trips[0], &trips[1..]), (2 * ROUND_TRIP, &[ROUND_TRIP; 6][..]));
    // Signals that no quiet follows go back to data words.
    let [first, _, last] = [1, 2, 3].map(|value| {
        probe.put_signal_nbi(8, value);
        (0..ROUND_TRIP).for_each(|_| _ = probe.network.endpoint(0).poll().unwrap());
        probe.network.polls_and_packets().1
    });
    assert_eq!((last, probe.network.word(1, 0)), (first, 3));
    probe.ops.quiet(None).unwrap();
    // So does the first of a burst, if the last quiet followed a burst.
    let before = probe.network.polls_and_packets().1;
    probe.put_signal_nbi(8, 4);
    assert_eq!(probe.network.polls_and_packets().1, before);
    probe.ops.quiet(None).unwrap();
}

#[test]
fn so_they_are_with_no_short_path() {
    let probe = Probe::with_packets(ProviderKind::Unordered, 8 << 10);
    let policy = Policy { batching: Batching::On, ..probe.ops.policy() };
    let ops = TransportOps::open(probe.network.endpoint(0).clone(), policy, true).unwrap();
    let probe = Probe { ops, ..probe };
    let trips = [4096, 4096, 8, 12_000, 100_000].map(|len| {
        probe.trips(|| {
            probe.put_signal_nbi(len, len as u64);
            probe.ops.quiet(None).unwrap();
            assert_eq!(probe.network.word(1, 0), len as u64);
        })
    });
    assert_eq!(trips[1..], [ROUND_TRIP; 4]);
}

#[test]
fn a_data_word_does_not_leave_ahead_of_a_signal_in_a_batch() {
    let probe = Probe::new(ProviderKind::Stream);
    [(8, 1), (8, 2), (4096, 3)].into_iter().for_each(|(len, value)| probe.put_signal_nbi(len, value));
    probe.ops.quiet(None).unwrap();
    assert_eq!(probe.network.word(1, 0), 3);
}

#[test]
fn nor_does_it_overtake_a_signal_that_goes_beside_its_write() {
    for seed in 1..=50 {
        let probe = Probe::with(ProviderKind::Unordered, 1024, seed);
        probe.put_signal_nbi(8, 1);
        probe.ops.quiet(None).unwrap();
        probe.put_signal_nbi(100_000, 2);
        probe.put_signal_nbi(8, 3);
        probe.ops.quiet(None).unwrap();
        assert_eq!(probe.network.word(1, 0), 3, "seed {seed}");
    }
}

#[test]
fn put_fence_put_waits_for_nothing() {
    for (kind, first) in KINDS.into_iter().flat_map(|kind| [8, 4096].map(|first| (kind, first))) {
        let probe = Probe::new(kind);
        let trips = probe.trips(|| {
            probe.put(first);
            probe.ops.fence().unwrap();
            probe.put(8);
        });
        probe.ops.quiet(None).unwrap();
        assert_eq!(trips, 0, "{kind:?}, {first} bytes");
    }
}

#[test]
fn a_blocking_put_into_a_stream_waits_only_for_its_source() {
    let probe = Probe::new(ProviderKind::Stream);
    assert_eq!(probe.trips(|| SIZES.into_iter().for_each(|len| probe.put(len))), 0);
    assert_eq!(probe.trips(|| probe.ops.quiet(None).unwrap()), ROUND_TRIP);
}

/// As under a lock.
#[test]
fn a_get_a_put_and_a_quiet_are_two_packets_each_way() {
    let probe = Probe::new(ProviderKind::Stream);
    let (from, mut word) = (Remote { pe: 1, place: Place { segment: 0, offset: 8 } }, [0u8; 8]);
    let mut packets_so_far = || {
        // SAFETY: the word is in the segment, and the call returns once it has come.
        unsafe { probe.ops.read(from, word.as_mut_ptr(), Shape::contiguous(8), Mode::Blocking) }.unwrap();
        probe.put(8);
        probe.ops.quiet(None).unwrap();
        probe.network.polls_and_packets().1
    };
    let first = packets_so_far();
    assert_eq!(packets_so_far() - first, 4);
}

#[test]
fn small_signals_and_fenced_puts_share_packets() {
    let probe = Probe::new(ProviderKind::Stream);
    for value in 1..=300 {
        probe.put_signal_nbi(8, value);
        probe.ops.fence().unwrap();
        probe.put(8);
    }
    probe.ops.quiet(None).unwrap();
    // A packet here holds 13 such pairs.
    assert!(probe.network.polls_and_packets().1 < 40);
}

#[test]
fn a_put_in_a_burst_leaves_with_the_flag_behind_its_fence() {
    let probe = Probe::with_packets(ProviderKind::Stream, 64 << 10);
    probe.put(8);
    probe.put(4096);
    probe.ops.fence().unwrap();
    assert_eq!(probe.network.polls_and_packets().1, 1);
    probe.put(8);
    assert_eq!(probe.network.polls_and_packets().1, 2);
    probe.ops.quiet(None).unwrap();
}
