//! Which ranks of a team share a node.

use std::ops::Range;

use rustc_hash::FxHashMap;

/// The node of each rank, numbered in order of their lowest ranks, from any names for them.
pub fn number_nodes(names: impl Iterator<Item = u32>) -> impl Iterator<Item = usize> {
    let mut numbers = FxHashMap::default();
    names.map(move |name| {
        let next = numbers.len();
        *numbers.entry(name).or_insert(next)
    })
}

/// The placement of a team's ranks on nodes.
///
/// A *sweep* is a stretch of ranks whose node numbers never fall. Blocks of ranks make one sweep, and a
/// round-robin placement as many as a node has PEs.
#[derive(Debug)]
pub struct TeamLayout {
    /// The ranks, node by node.
    ranks: Vec<u32>,
    /// Where each node's are in `ranks`, and then their end.
    firsts: Vec<u32>,
    /// The first rank of each sweep but the first.
    sweep_starts: Vec<u32>,
    fewest: usize,
    most: usize,
}

impl TeamLayout {
    /// From any name for the node of each rank.
    pub fn new(names: impl Iterator<Item = u32>) -> Self {
        let nodes: Vec<_> = number_nodes(names).collect();
        let size = nodes.len() as u32;
        let node_of = |rank: u32| nodes[rank as usize];
        let mut ranks: Vec<_> = (0..size).collect();
        ranks.sort_by_key(|&rank| node_of(rank));
        let (mut firsts, mut fewest, mut most) = (vec![0], usize::MAX, 0);
        for members in ranks.chunk_by(|&a, &b| node_of(a) == node_of(b)) {
            firsts.push(firsts[firsts.len() - 1] + members.len() as u32);
            (fewest, most) = (fewest.min(members.len()), most.max(members.len()));
        }
        let sweep_starts = (1..size).filter(|&rank| node_of(rank) < node_of(rank - 1)).collect();
        Self { ranks, firsts, sweep_starts, fewest, most }
    }

    /// The number of nodes.
    pub fn nodes(&self) -> usize {
        self.firsts.len() - 1
    }

    /// The numbers of PEs on the emptiest node and on the fullest.
    pub fn fewest_and_most(&self) -> (usize, usize) {
        (self.fewest, self.most)
    }

    /// The number of PEs on the nodes before `node`, which may be one past the last.
    pub fn before(&self, node: usize) -> usize {
        self.firsts[node] as usize
    }

    fn span(&self, node: usize) -> Range<usize> {
        self.before(node)..self.before(node + 1)
    }

    /// The ranks on `node`, in order.
    pub fn members(&self, node: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
        self.ranks[self.span(node)].iter().map(|&rank| rank as usize)
    }

    /// The rank of the PE at `index` on `node`.
    pub fn member(&self, node: usize, index: usize) -> usize {
        self.ranks[self.span(node)][index] as usize
    }

    /// The number of sweeps.
    pub fn sweeps(&self) -> usize {
        self.sweep_starts.len() + 1
    }

    /// The sweep that has `rank`.
    pub fn sweep_of(&self, rank: usize) -> usize {
        self.sweep_starts.partition_point(|&start| start as usize <= rank)
    }
}

/// One PE's place in a layout.
#[derive(Clone, Copy, Debug)]
pub struct LayoutPosition<'a> {
    /// The team's layout.
    pub layout: &'a TeamLayout,
    /// The PE's node.
    pub node: usize,
    /// Its position among the members on that node.
    pub index: usize,
}
