//! Fence, quiet and the packet window, for random programs on a [simulated network](network).
//!
//! Each operation has memory of its own, so what has happened can be read off the targets after every step.

mod costs;
mod network;
mod short;

use std::sync::Arc;

use network::{NetworkBehaviour, PES, SimulatedNetwork};
use oneside_symheap::Place;
use oneside_transports::ops::{Batching, Policy, TransportOps};
use oneside_transports::transport::RmaLimits;
use oneside_transports::{Amo, AmoOp, ContextOps, Mode, Remote, Shape, SignalUpdate, Width};
use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// The memory of one operation: a word for its atomic or signal, and then its data.
const CELL: usize = 5 << 10;
const MARK: u64 = 0x0101_0101_0101_0101;

#[derive(Clone, Copy, Debug)]
enum ContextCall {
    Put { pe: usize, words: usize, mode: Mode, signal: bool },
    Get { pe: usize, words: usize, mode: Mode },
    Add { pe: usize, fetch: Option<Mode> },
    Fence,
    Quiet(Option<usize>),
    Session(bool),
    Poll(usize),
}

/// An operation that changes its target.
struct IssuedUpdate {
    pe: usize,
    offset: usize,
    words: usize,
    has_word: bool,
    fences: usize,
}

impl IssuedUpdate {
    /// Whether any of it has landed, and whether all has.
    fn landed(&self, network: &SimulatedNetwork) -> (bool, bool) {
        let word = network.word(self.pe, self.offset);
        // No piece is so short that it lies between two of these.
        let probes = (1..=self.words).step_by(32).chain((self.words > 0).then_some(self.words));
        let data: Vec<_> = probes.map(|index| network.word(self.pe, self.offset + 8 * index)).collect();
        assert!(word <= 1, "an atomic or a signal was applied twice");
        assert!(data.iter().all(|word| [0, MARK].contains(word)), "a source was read after its call");
        assert!(word == 0 || !data.contains(&0), "a signal overtook its payload");
        (word == 1 || data.contains(&MARK), word == self.has_word.into() && !data.contains(&0))
    }
}

fn check_fences(updates: &[IssuedUpdate], network: &SimulatedNetwork) {
    let mut first_open = [usize::MAX; PES];
    for update in updates {
        let (any, all) = update.landed(network);
        assert!(!any || update.fences <= first_open[update.pe], "an operation overtook a fence");
        if !all {
            first_open[update.pe] = first_open[update.pe].min(update.fences);
        }
    }
}

fn run(conditions: NetworkBehaviour, policy: Policy, calls: &[ContextCall]) {
    let updates = Arc::new(Mutex::new(Vec::new()));
    let seen = updates.clone();
    let network = SimulatedNetwork::new(conditions, move |network| check_fences(&seen.lock(), network));
    let ops = TransportOps::open(network.endpoint(0).clone(), policy, false).unwrap();
    let (mut fences, mut sources, mut results) = (0, Vec::new(), Vec::<(usize, Vec<u64>)>::new());
    for (index, &call) in calls.iter().chain([&ContextCall::Quiet(None)]).enumerate() {
        let offset = index * CELL;
        let at = |pe, skip| Remote { pe, place: Place { segment: 0, offset: offset + skip } };
        let begin =
            |pe, words, has_word| updates.lock().push(IssuedUpdate { pe, offset, words, has_word, fences });
        match call {
            ContextCall::Put { pe, words, mode, signal } => {
                begin(pe, words, signal);
                let mut source = vec![MARK; words];
                let (from, len) = (source.as_mut_ptr().cast(), 8 * words);
                let polls = network.polls_and_packets().0;
                let update = SignalUpdate { place: at(pe, 0).place, add: true, value: 1 };
                // SAFETY: the cell is in the segment, and the source is kept to the end.
                unsafe {
                    if signal {
                        ops.write_signal(at(pe, 8), from, len, update, mode)
                    } else {
                        ops.write(at(pe, 8), from, Shape::contiguous(len), mode)
                    }
                }
                .unwrap();
                assert!(
                    !(signal && mode == Mode::Nbi) || network.polls_and_packets().0 == polls,
                    "a signal held its caller"
                );
                if mode == Mode::Blocking {
                    source.fill(!MARK);
                }
                sources.push(source);
            }
            ContextCall::Get { pe, words, mode } => {
                (0..words).for_each(|word| network.set_word(pe, offset + 8 * word, MARK));
                let mut result = vec![0; words];
                // SAFETY: the cell is in the segment, and the result is kept until a quiet.
                unsafe {
                    ops.read(at(pe, 0), result.as_mut_ptr().cast(), Shape::contiguous(8 * words), mode)
                }
                .unwrap();
                assert!(mode == Mode::Nbi || !result.contains(&0), "a blocking get returned early");
                results.push((pe, result));
            }
            ContextCall::Add { pe, fetch } => {
                begin(pe, 0, true);
                let mut old = vec![7u64];
                let amo = Amo { op: AmoOp::Add, width: Width::Eight, operand: 1, compare: 0 };
                let fetched = fetch.map_or(std::ptr::null_mut(), |_| old.as_mut_ptr().cast());
                // SAFETY: the word is aligned and in the segment, and `old` is kept to the end.
                unsafe { ops.atomic(at(pe, 0), amo, fetched, fetch.unwrap_or(Mode::Blocking)) }.unwrap();
                assert!(fetch != Some(Mode::Blocking) || old == [0], "a fetching atomic returned early");
                sources.push(old);
            }
            ContextCall::Fence => {
                ops.fence().unwrap();
                fences += 1;
            }
            ContextCall::Quiet(only) => {
                ops.quiet(only).unwrap();
                let is_covered = |pe| only.is_none_or(|only| only == pe);
                let has_landed = |update: &IssuedUpdate| !is_covered(update.pe) || update.landed(&network).1;
                assert!(updates.lock().iter().all(has_landed), "quiet returned before an update had landed");
                for (_, result) in results.extract_if(.., |(pe, _)| is_covered(*pe)) {
                    assert!(!result.contains(&0), "quiet returned before a get was complete");
                }
            }
            ContextCall::Session(on) => ops.set_batching(on).unwrap(),
            ContextCall::Poll(times) => (0..times).for_each(|_| _ = network.endpoint(0).poll().unwrap()),
        }
    }
}

fn call() -> impl Strategy<Value = ContextCall> {
    // On both sides of each limit: a packet, a command, a copy, an ordered write and a transfer.
    let (pe, words) = (|| 1..PES, || select(vec![1, 8, 200, 300, 600]));
    let mode = || select(vec![Mode::Blocking, Mode::Nbi]);
    prop_oneof![
        8 => (pe(), words(), mode(), prop::bool::weighted(0.4)).prop_map(|(pe, words, mode, signal)| ContextCall::Put { pe, words, mode, signal }),
        2 => (pe(), words(), mode()).prop_map(|(pe, words, mode)| ContextCall::Get { pe, words, mode }),
        3 => (pe(), prop::option::of(mode())).prop_map(|(pe, fetch)| ContextCall::Add { pe, fetch }),
        5 => Just(ContextCall::Fence),
        1 => prop::option::of(pe()).prop_map(ContextCall::Quiet),
        1 => any::<bool>().prop_map(ContextCall::Session),
        2 => (1..12usize).prop_map(ContextCall::Poll),
    ]
}

fn conditions() -> impl Strategy<Value = NetworkBehaviour> {
    let sizes = (select(vec![0, 64, 2500, usize::MAX]), select(vec![64, 2500]), select(vec![4096, 1 << 20]));
    let rates = (select(vec![0.0, 0.3]), select(vec![0.0, 0.05]));
    (any::<(u64, [bool; 6])>(), sizes, rates).prop_map(
        |(
            (seed, [fence, software, has_data, follows, has_short, injects]),
            (ordered_writes, max_copy, max_transfer),
            (busy, loss),
        )| {
            let (writes, reads, atomics, data_bits) = (true, true, true, if has_data { 64 } else { 0 });
            let limits = RmaLimits {
                writes,
                reads,
                max_transfer,
                max_copy,
                max_pieces: 1,
                data_bits,
                ordered_writes,
                packets_follow: if follows { ordered_writes.min(4096) } else { 0 },
                fence,
                atomics,
                software,
            };
            NetworkBehaviour { seed, limits, busy, loss, has_short, injects, lockstep: false }
        },
    )
}

fn policy() -> impl Strategy<Value = Policy> {
    (select(vec![Batching::Auto, Batching::On, Batching::Off]), 0..3).prop_map(|(batching, by_nic)| Policy {
        batching,
        nic_atomics: by_nic > 0,
        nic_signals: by_nic > 1,
    })
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(config(1500))]

    #[test]
    fn fence_orders_and_quiet_completes(conditions in conditions(), policy in policy(), calls in prop::collection::vec(call(), 1..24)) {
        run(conditions, policy, &calls);
    }
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn a_stream_fills_its_window_and_no_more(conditions in conditions()) {
        let network = SimulatedNetwork::new(conditions, |_| ());
        let policy = Policy::PLAIN;
        let ops = TransportOps::open(network.endpoint(0).clone(), policy, false).unwrap();
        let word = Remote { pe: 1, place: Place { segment: 0, offset: 0 } };
        let amo = Amo { op: AmoOp::Add, width: Width::Eight, operand: 1, compare: 0 };
        for _ in 0..300 {
            // SAFETY: the word is aligned and in the segment, and nothing is fetched.
            unsafe { ops.atomic(word, amo, std::ptr::null_mut(), Mode::Blocking) }.unwrap();
        }
        ops.quiet(None).unwrap();
        prop_assert_eq!(network.word(1, 0), 300);
        // Asking for an acknowledgement may take a packet more, and so may a loss.
        prop_assert!((48..=66).contains(&network.most_unacked()), "{}", network.most_unacked());
    }
}
