//! Fence, quiet and the packet window, for random programs on a [simulated network](network).
//!
//! Each operation has memory of its own, so what has happened can be read off the targets after every step.

mod costs;
mod network;
mod phases;
mod short;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use network::{NetworkBehaviour, PES, SimulatedNetwork};
use oneside_symheap::Place;
use oneside_transports::ops::{Batching, CountedOp, OnCompletion, Policy, TransportOps};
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

#[derive(Default)]
struct CompletionTally(AtomicUsize);

impl OnCompletion for CompletionTally {
    fn completed(&self, _: bool, outcome: oneside_transports::Result<()>) -> oneside_transports::Result<()> {
        self.0.fetch_add(1, Ordering::Relaxed);
        outcome
    }
}

/// If the context `counts`, it is told of each operation that is over.
fn run(conditions: NetworkBehaviour, policy: Policy, counts: bool, calls: &[ContextCall]) {
    let updates = Arc::new(Mutex::new(Vec::new()));
    let seen = updates.clone();
    let network = SimulatedNetwork::new(conditions, move |network| check_fences(&seen.lock(), network));
    let is_private = conditions.seed % 2 == 1;
    let ops = TransportOps::open(network.endpoint(0).clone(), policy, is_private).unwrap();
    let (tally, mut counted) = (Arc::<CompletionTally>::default(), 0);
    let mut start = |op, mode| {
        counted += usize::from(counts);
        // SAFETY: each operation below is on its own cell, and its local memory is kept for as long as `mode` says.
        unsafe {
            match op {
                _ if counts => ops.start_counted(op, mode, &(tally.clone() as _)),
                CountedOp::Write { to, from, shape }
                    if ops.batches() && ops.append_put(to, from, shape.block) =>
                {
                    Ok(())
                }
                CountedOp::Read { from, to, shape }
                    if mode == Mode::Nbi && ops.batches() && ops.append_get(from, to, shape.block) =>
                {
                    Ok(())
                }
                CountedOp::Atomic { at, amo, fetched }
                    if fetched.is_null() && ops.batches() && ops.append_update(at, amo) =>
                {
                    Ok(())
                }
                CountedOp::Write { to, from, shape } => ops.write(to, from, shape, mode),
                CountedOp::Read { from, to, shape } => ops.read(from, to, shape, mode),
                CountedOp::WriteSignal { to, from, len, signal } => {
                    ops.write_signal(to, from, len, signal, mode)
                }
                CountedOp::Atomic { at, amo, fetched } => ops.atomic(at, amo, fetched, mode),
            }
        }
        .unwrap()
    };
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
                if signal {
                    start(CountedOp::WriteSignal { to: at(pe, 8), from, len, signal: update }, mode);
                } else {
                    start(CountedOp::Write { to: at(pe, 8), from, shape: Shape::contiguous(len) }, mode);
                }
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
                let (to, shape) = (result.as_mut_ptr().cast(), Shape::contiguous(8 * words));
                start(CountedOp::Read { from: at(pe, 0), to, shape }, mode);
                assert!(mode == Mode::Nbi || !result.contains(&0), "a blocking get returned early");
                results.push((pe, result));
            }
            ContextCall::Add { pe, fetch } => {
                begin(pe, 0, true);
                let mut old = vec![7u64];
                let amo = Amo { op: AmoOp::Add, width: Width::Eight, operand: 1, compare: 0 };
                let fetched = fetch.map_or(std::ptr::null_mut(), |_| old.as_mut_ptr().cast());
                start(CountedOp::Atomic { at: at(pe, 0), amo, fetched }, fetch.unwrap_or(Mode::Blocking));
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
    assert_eq!(tally.0.load(Ordering::Relaxed), counted, "quiet returned before all was counted");
    assert!(
        !is_private || network.shared_packets() == 0,
        "a private context used the shared transmit context"
    );
}

fn call() -> impl Strategy<Value = ContextCall> {
    // On both sides of each limit: a packet, a command, a copy, an ordered write and a transfer.
    let (pe, words) = (|| 1..PES, || select(vec![1, 8, 200, 300, 600]));
    let mode = || select(vec![Mode::Blocking, Mode::Nbi]);
    prop_oneof![
        8 => (pe(), words(), mode(), prop::bool::weighted(0.4)).prop_map(|(pe, words, mode, signal)| ContextCall::Put { pe, words, mode, signal }),
        1 => (pe(), mode()).prop_map(|(pe, mode)| ContextCall::Put { pe, words: 0, mode, signal: true }),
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
    let verbs = (prop::bool::weighted(0.85), prop::bool::weighted(0.85));
    (any::<(u64, [bool; 6])>(), sizes, rates, verbs).prop_map(
        |(
            (seed, [fence, software, has_data, follows, has_short, injects]),
            (ordered_writes, max_copy, max_transfer),
            (busy, loss),
            (writes, reads),
        )| {
            let (atomics, data_bits) = (true, if has_data && writes { 64 } else { 0 });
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
            let has_short = has_short && writes && reads;
            NetworkBehaviour {
                seed,
                limits,
                busy,
                loss,
                has_short,
                injects,
                lockstep: false,
                max_packet: 1024,
            }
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
    fn a_signal_that_a_quiet_was_expected_to_follow_keeps_the_rules(conditions in conditions(), policy in policy(), steps in prop::collection::vec((select(vec![8, 300, 600]), any::<bool>(), prop::option::of(call())), 2..8)) {
        let step = |&(words, blocks, then): &(usize, bool, Option<ContextCall>)| {
            let signal = ContextCall::Put { pe: 1, words, mode: if blocks { Mode::Blocking } else { Mode::Nbi }, signal: true };
            [Some(signal), then.map(|_| ContextCall::Fence).filter(|_| blocks), then, Some(ContextCall::Quiet(None))]
        };
        run(conditions, policy, false, &Vec::from_iter(steps.iter().flat_map(step).flatten()));
    }

    #[test]
    fn fence_orders_and_quiet_completes(conditions in conditions(), policy in policy(), counts in prop::bool::weighted(0.25), calls in prop::collection::vec(call(), 1..24)) {
        run(conditions, policy, counts, &calls);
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

/// Confirming a signal of the short path says nothing of an earlier one that is still deferred.
#[test]
fn a_quiet_confirms_a_signal_that_the_short_path_has_overtaken() {
    let put = |words, signal| ContextCall::Put { pe: 1, words, mode: Mode::Nbi, signal };
    let get = ContextCall::Get { pe: 1, words: 600, mode: Mode::Nbi };
    let behind_a_fence = [put(1, false), ContextCall::Fence, put(600, true), put(1, true), get];
    let beside_a_quiet = [put(600, true), put(1, true), ContextCall::Quiet(Some(2)), get];
    let limits = RmaLimits {
        writes: true,
        reads: true,
        max_transfer: 2500,
        max_copy: 2500,
        max_pieces: 1,
        data_bits: 64,
        ordered_writes: 2500,
        ..RmaLimits::default()
    };
    for seed in 0..150 {
        let conditions = NetworkBehaviour {
            seed,
            limits,
            busy: 0.0,
            loss: 0.0,
            has_short: true,
            injects: false,
            lockstep: false,
            max_packet: 1024,
        };
        run(conditions, Policy::PLAIN, false, if seed % 2 == 0 { &behind_a_fence } else { &beside_a_quiet });
    }
}
