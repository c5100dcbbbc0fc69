//! The collectives that depend on which ranks share a node, run on real bytes for every PE of a team.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};

use oneside_runtime::schedule::{
    self, AHEAD, BundlePlan, DIRECT_RUN, LayoutPosition, MESSAGE, NodeScan, NoticeBarrier, RoundProtocol,
    SizedGather, TeamLayout,
};
use oneside_transports::endpoint::PacketNotice;

/// What crossed between nodes.
#[derive(Clone, Copy, Debug, Default)]
struct Traffic {
    messages: usize,
    bytes: usize,
}

impl Traffic {
    fn count(&mut self, len: usize) {
        assert!(len <= MESSAGE, "a message of {len} bytes");
        *self = Self { messages: self.messages + 1, bytes: self.bytes + len };
    }
}

fn places(layout: &TeamLayout) -> impl Iterator<Item = LayoutPosition<'_>> {
    (0..layout.nodes()).flat_map(move |node| {
        (0..layout.members(node).len()).map(move |index| LayoutPosition { layout, node, index })
    })
}

fn rank_of(place: LayoutPosition<'_>) -> usize {
    place.layout.member(place.node, place.index)
}

fn log2(count: usize) -> usize {
    count.next_power_of_two().ilog2() as usize
}

/// Runs the PEs, given with their ranks, in step. Panics on a stray message, or on one that never comes.
fn run_rounds(pes: &mut [(usize, impl RoundProtocol)], mut count: impl FnMut(usize)) {
    assert!(pes.iter().all(|(_, pe)| pe.rounds() == log2(pes.len())));
    for round in 0..log2(pes.len()) {
        let mut wires = HashMap::new();
        for (rank, pe) in pes.iter_mut() {
            wires.extend(pe.peers(round).to.map(|to| ((*rank, to), pe.outgoing(round).to_vec())));
        }
        for (rank, pe) in pes.iter_mut() {
            if let Some(from) = pe.peers(round).from {
                let message = wires.remove(&(from, *rank)).expect("deadlock");
                count(message.len());
                assert!(pe.incoming(round, &message));
            }
        }
        assert!(wires.is_empty(), "a message was never received");
    }
}

/// Looks random, so that a sum tells which elements are in it.
fn element(rank: usize, at: usize) -> u64 {
    let mixed = (rank as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ at as u64;
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(23)
}

fn add(into: &mut [u8], from: &[u8]) {
    assert_eq!(into.len(), from.len());
    for (into, from) in into.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
        *into = u64::from_ne_bytes(*into).wrapping_add(u64::from_ne_bytes(*from)).to_ne_bytes();
    }
}

/// Sums `count` words in place.
fn scan(layout: &TeamLayout, count: usize, inclusive: bool) -> Traffic {
    let input = |rank| Vec::from_iter((0..count).flat_map(|at| element(rank, at).to_ne_bytes()));
    let buffers: Vec<_> = (0..places(layout).count()).map(|rank| RefCell::new(input(rank))).collect();
    let mut workers: HashMap<_, Vec<_>> = HashMap::new();
    for place in places(layout) {
        schedule::scan_pieces(place, 8 * count, 8)
            .for_each(|piece| workers.entry(piece).or_default().push(place));
    }
    let mut traffic = Traffic::default();
    for (piece, places) in &workers {
        assert_eq!(places.len(), layout.nodes(), "a piece has a worker on each node");
        let buffer = |node, index| buffers[layout.member(node, index)].borrow_mut();
        let read =
            |node| move |index, into: &mut [u8]| into.copy_from_slice(&buffer(node, index)[piece.clone()]);
        // As a work space that an earlier collective has used.
        let mut spaces = vec![vec![u128::MAX; 64]; places.len()];
        let start = |(&place, space)| {
            (rank_of(place), NodeScan::new(place, piece.len(), space, add, read(place.node)))
        };
        let mut pes: Vec<_> = places.iter().zip(&mut spaces).map(start).collect();
        run_rounds(&mut pes, |len| traffic.count(len));
        for (node, (_, pe)) in pes.into_iter().enumerate() {
            pe.finish(inclusive, read(node), |index, from| {
                buffer(node, index)[piece.clone()].copy_from_slice(from)
            });
        }
    }
    let mut sum = vec![0; 8 * count];
    for (rank, buffer) in buffers.into_iter().enumerate() {
        let before = sum.clone();
        add(&mut sum, &input(rank));
        assert!(buffer.into_inner() == *if inclusive { &sum } else { &before }, "PE {rank} of {layout:?}");
    }
    traffic
}

/// Gathers a block of `len(node)` bytes from each node.
fn gather(layout: &TeamLayout, len: impl Fn(usize) -> usize) -> Traffic {
    let blocks: Vec<Vec<_>> =
        (0..layout.nodes()).map(|node| (0..len(node)).map(|at| element(node, at) as u8).collect()).collect();
    let start = |node| (layout.member(node, 0), SizedGather::new(layout, node, &[&blocks[node]]));
    let (mut pes, mut traffic) = (Vec::from_iter((0..layout.nodes()).map(start)), Traffic::default());
    run_rounds(&mut pes, |len| traffic.count(len));
    assert!(pes.iter().all(|(_, pe)| blocks.iter().enumerate().all(|(node, block)| pe.block(node) == block)));
    traffic
}

/// Exchanges runs of `len` bytes, each of which is stood for by the ranks at its ends.
fn alltoall(layout: &TeamLayout, len: usize) -> Traffic {
    let plans: Vec<_> = places(layout).map(|place| (place, BundlePlan::new(place, len).unwrap())).collect();
    let (size, mut traffic) = (plans.len(), Traffic::default());
    let mut arrivals = vec![0_u8; size * size];
    for batch in plans[0].1.batches() {
        let mut wires: HashMap<_, VecDeque<Vec<_>>> = HashMap::new();
        for &(place, plan) in &plans {
            assert!(
                plan.outgoing(batch.clone()).count() <= AHEAD
                    && plan.incoming(batch.clone()).count() <= AHEAD
            );
            for bundle in plan.outgoing(batch.clone()) {
                traffic.count(bundle.runs().len() * len);
                let runs = bundle.runs().map(|(index, to)| (layout.member(place.node, index), to));
                wires.entry((rank_of(place), bundle.peer)).or_default().push_back(runs.collect());
            }
        }
        for &(place, plan) in &plans {
            for bundle in plan.incoming(batch.clone()) {
                let runs = wires
                    .get_mut(&(bundle.peer, rank_of(place)))
                    .and_then(VecDeque::pop_front)
                    .expect("deadlock");
                runs.iter().for_each(|(from, to)| arrivals[from * size + to] += 1);
                assert!(bundle.runs().map(|(index, from)| (from, layout.member(place.node, index))).eq(runs));
            }
        }
        assert!(wires.values().all(VecDeque::is_empty), "a message was never received");
    }
    for (&(from, _), &(to, _)) in plans.iter().flat_map(|from| plans.iter().map(move |to| (from, to))) {
        assert_eq!(arrivals[rank_of(from) * size + rank_of(to)], u8::from(from.node != to.node));
    }
    traffic
}

fn blocks(nodes: u32, each: u32) -> TeamLayout {
    TeamLayout::new((0..nodes * each).map(|rank| rank / each))
}

fn round_robin(nodes: u32, each: u32) -> TeamLayout {
    TeamLayout::new((0..nodes * each).map(|rank| rank % nodes))
}

fn check(layout: &TeamLayout, counts: &[usize], lens: &[usize]) {
    for &count in counts {
        scan(layout, count, true);
        scan(layout, count, false);
    }
    gather(layout, |node| node * 7 % 5);
    if layout.fewest_and_most().1 > 1 {
        lens.iter().for_each(|&len| _ = alltoall(layout, len));
    }
}

#[test]
fn every_placement_of_seven_pes_on_four_nodes_is_right() {
    for digits in 1..4_u32.pow(6) {
        check(&TeamLayout::new((0..7).map(|rank| digits / 4_u32.pow(rank) % 4)), &[1], &[DIRECT_RUN - 1]);
    }
}

#[test]
fn strided_teams_of_larger_jobs_are_right() {
    for nodes in [2, 3, 5, 6, 7, 9, 13, 16, 17, 35] {
        let scattered = |pe| element(pe as usize, 0) as u32 % nodes;
        let jobs: [&dyn Fn(u32) -> u32; 4] =
            [&|pe| pe / 4, &|pe| pe % nodes, &|pe| pe / 3 % nodes, &scattered];
        for (node_of, stride) in jobs.into_iter().flat_map(|job| [1, 3].map(|stride| (job, stride))) {
            let pes = (0..5 * nodes + 1).step_by(stride).map(node_of);
            // The largest scan has several pieces.
            let counts = if nodes == 3 { &[0, 3, MESSAGE / 3][..] } else { &[0, 3] };
            for layout in
                [TeamLayout::new(pes.clone()), TeamLayout::new(Vec::from_iter(pes).into_iter().rev())]
            {
                if layout.nodes() > 1 {
                    check(&layout, counts, &[0, 8, DIRECT_RUN - 1]);
                }
            }
        }
    }
}

#[test]
fn messages_grow_with_nodes_and_not_with_pes() {
    for (nodes, each) in [(50, 2), (50, 64), (1024, 64)] {
        for (name, layout) in [("blocks", blocks(nodes, each)), ("round-robin", round_robin(nodes, each))] {
            let (count, rounds) = (layout.nodes(), log2(layout.nodes()));
            let scan = scan(&layout, 1, true);
            println!("{nodes} nodes of {each}, {name}, scan of 8 B: {scan:?}");
            assert!(scan.messages <= count * rounds && scan.bytes <= count * rounds * layout.sweeps() * 8);
            assert!(!schedule::is_too_scattered(&layout, 1 << 20));
            if nodes == 50 {
                let (alltoall, gather) = (alltoall(&layout, 8), gather(&layout, |node| node * each as usize));
                println!(
                    "{nodes} nodes of {each}, {name}, all-to-all of 8 B: {alltoall:?}, collect: {gather:?}"
                );
                assert_eq!((alltoall.messages, gather.messages), (count * (count - 1), count * rounds));
            }
        }
    }
}

#[test]
fn a_barrier_takes_each_notice_to_its_target_and_tells_all_of_any() {
    for (nodes, givers) in [(2, 1), (3, 0), (7, 1), (50, 50), (1000, 1), (1000, 1000)] {
        let leaders = Vec::from_iter((0..nodes).map(|node| 3 * node));
        let given = |node: usize| {
            let notice = |at| PacketNotice {
                source: 3 * node as u32,
                target: (element(node, at) % (3 * nodes as u64)) as u32,
                packet: 1 + at as u64,
            };
            Vec::from_iter((0..if node < givers { 6 } else { 0 }).map(notice))
        };
        let start = |node| (3 * node, NoticeBarrier::new(&leaders, node, |pe| Some(pe / 3), given(node)));
        let (mut pes, mut traffic) = (Vec::from_iter((0..nodes).map(start)), Traffic::default());
        run_rounds(&mut pes, |len| traffic.count(len));
        assert_eq!(traffic.messages, nodes * log2(nodes));
        assert!(
            traffic.bytes <= traffic.messages * if givers > 0 { 7 * size_of::<PacketNotice>() } else { 0 }
        );
        let all = Vec::from_iter((0..givers).flat_map(given));
        for (node, (_, pe)) in pes.into_iter().enumerate() {
            let mut got = pe.into_notices();
            assert_eq!(got.is_empty(), givers == 0);
            got.retain(|notice| notice.packet > 0);
            got.sort_by_key(|notice| (notice.source, notice.packet));
            assert!(got.iter().eq(all.iter().filter(|notice| notice.target as usize / 3 == node)));
        }
    }
}

#[test]
fn what_bundles_and_rows_would_not_help_goes_from_pe_to_pe() {
    let is_bundled =
        |layout, len| BundlePlan::new(LayoutPosition { layout: &layout, node: 0, index: 0 }, len).is_some();
    assert!(!is_bundled(blocks(8, 4), DIRECT_RUN) && !is_bundled(blocks(8, 1), 8));
    let scattered = TeamLayout::new((0..4096).map(|rank| element(rank, 0) as u32 % 256));
    assert!(schedule::is_too_scattered(&scattered, 1024) && !schedule::is_too_scattered(&scattered, 8));
}
