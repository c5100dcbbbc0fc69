//! An all-to-all in which the runs from one node to another travel together.
//!
//! They make one bundle, or several if they exceed a [`MESSAGE`]. Every bundle that a node sends has a number,
//! which is the same for its receiver, and each node deals those numbers out to its PEs in turn. So no one PE
//! does a node's packing, and none holds more than a batch of bundles.

use std::ops::Range;

use super::{AHEAD, LayoutPosition, MESSAGE, TeamLayout};

/// From this many bytes in a run, each PE sends its own: packing would cost more than the messages it saves.
pub const DIRECT_RUN: usize = 8 << 10;

/// Runs that travel in one message.
pub struct Bundle<'a> {
    /// The rank that gets it, or sent it.
    pub peer: usize,
    layout: &'a TeamLayout,
    far_node: usize,
    is_outgoing: bool,
    /// The number of PEs on the receiving node.
    receivers: usize,
    /// Of all the pairs of a sending and a receiving PE, by sender and then by receiver.
    pairs: Range<usize>,
}

impl Bundle<'_> {
    /// The ends of each run, in order: the index of a PE on this node, and the rank of one on the other.
    pub fn runs(&self) -> impl ExactSizeIterator<Item = (usize, usize)> {
        self.pairs.clone().map(|pair| {
            let (sender, receiver) = (pair / self.receivers, pair % self.receivers);
            let (near, far) = if self.is_outgoing { (sender, receiver) } else { (receiver, sender) };
            (near, self.layout.member(self.far_node, far))
        })
    }
}

/// One PE's part. For each batch in turn, it sends its bundles and then receives its bundles.
#[derive(Clone, Copy)]
pub struct BundlePlan<'a> {
    place: LayoutPosition<'a>,
    runs_in_bundle: usize,
}

impl<'a> BundlePlan<'a> {
    /// For runs of `len` bytes. `None` on every PE if bundles would not pay.
    pub fn new(place: LayoutPosition<'a>, len: usize) -> Option<Self> {
        let (_, most) = place.layout.fewest_and_most();
        (most > 1 && len < DIRECT_RUN).then(|| Self { place, runs_in_bundle: MESSAGE / len.max(1) })
    }

    /// The numbers of the bundles in each batch, of which no PE has more than [`AHEAD`].
    pub fn batches(self) -> impl Iterator<Item = Range<usize>> {
        let (fewest, most) = self.place.layout.fewest_and_most();
        let end = (most * most).div_ceil(self.runs_in_bundle) * (self.place.layout.nodes() - 1);
        (0..end).step_by(AHEAD * fewest).map(move |start| start..end.min(start + AHEAD * fewest))
    }

    /// What this PE sends in `batch`.
    pub fn outgoing(self, batch: Range<usize>) -> impl Iterator<Item = Bundle<'a>> {
        self.bundles(batch, true)
    }

    /// What it receives.
    pub fn incoming(self, batch: Range<usize>) -> impl Iterator<Item = Bundle<'a>> {
        self.bundles(batch, false)
    }

    fn bundles(self, batch: Range<usize>, is_outgoing: bool) -> impl Iterator<Item = Bundle<'a>> {
        let LayoutPosition { layout, node, index } = self.place;
        let (count, here) = (layout.nodes(), layout.members(node).len());
        let first = batch.start + (index + here - batch.start % here) % here;
        (first..batch.end).step_by(here).filter_map(move |number| {
            let (part, distance) = (number / (count - 1), number % (count - 1) + 1);
            let far_node = (if is_outgoing { node + distance } else { node + count - distance }) % count;
            let there = layout.members(far_node).len();
            let pairs = part * self.runs_in_bundle..(here * there).min((part + 1) * self.runs_in_bundle);
            let (peer, receivers) =
                (layout.member(far_node, number % there), if is_outgoing { there } else { here });
            (!pairs.is_empty()).then_some(Bundle { peer, layout, far_node, is_outgoing, receivers, pairs })
        })
    }
}
