//! A scan in which one PE works for its whole node, whatever the order of the ranks on the nodes.
//!
//! A node has a row for each [sweep](TeamLayout): the combination of its own PEs up to the end of that sweep.
//! What precedes its PEs of one sweep is then that row of each lower node, and the row before of each higher
//! one. So it combines the rows of all other nodes, going back round the ring of nodes, and a message that
//! passes from the last node to the first moves down a row. An operator has no identity, so rows that no PE
//! has yet contributed to are not sent.

use std::ops::Range;

use super::{LayoutPosition, MESSAGE, RoundPeers, RoundProtocol, TeamLayout};

/// Whether a scan of `len` bytes is better done with each PE as a node of its own. In a placement with no
/// order to it, the rows are far more than a node's PEs would send by themselves.
pub fn is_too_scattered(layout: &TeamLayout, len: usize) -> bool {
    layout.sweeps() > 4 * layout.fewest_and_most().1 && layout.sweeps().saturating_mul(len) > MESSAGE
}

/// The pieces of a buffer of `len` bytes, in elements of `size`, that this PE scans for its node. The PEs at
/// the same index on the other nodes get the same pieces.
pub fn scan_pieces(place: LayoutPosition<'_>, len: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    let size = size.max(1);
    let width = (MESSAGE / place.layout.sweeps() / size).max(1) * size;
    let (workers, _) = place.layout.fewest_and_most();
    // An empty scan has a piece too, by which PEs that disagree find out.
    let end = if place.index < workers { len.max(1) } else { 0 };
    (place.index * width..end).step_by(workers * width).map(move |start| start..len.min(start + width))
}

/// A row for each sweep. Those from the byte at `start` on have a value.
struct SweepRows<'a> {
    bytes: &'a mut [u8],
    start: usize,
}

impl SweepRows<'_> {
    fn values(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    fn row(&self, sweep: usize, width: usize) -> Option<&[u8]> {
        (sweep * width >= self.start).then(|| &self.bytes[sweep * width..][..width])
    }

    /// Becomes the combination of `first`, which are the last rows, and `second`.
    fn join(&mut self, first: &[u8], second: &Self, fold: impl Fn(&mut [u8], &[u8])) {
        let start = self.bytes.len() - first.len();
        let both = start.max(second.start);
        self.bytes[start..].copy_from_slice(first);
        self.bytes[second.start..both].copy_from_slice(&second.bytes[second.start..both]);
        fold(&mut self.bytes[both..], &second.bytes[both..]);
        self.start = start.min(second.start);
    }
}

/// One node's part in the scan of one piece. It takes ⌈log₂ nodes⌉ rounds.
pub struct NodeScan<'a, F> {
    place: LayoutPosition<'a>,
    /// The bytes of the piece.
    width: usize,
    /// Combines the elements of its second argument into those of its first.
    fold: F,
    own: SweepRows<'a>,
    /// The combination of the nodes that have been heard from.
    others: SweepRows<'a>,
    spare: SweepRows<'a>,
    /// One PE's piece.
    input: &'a mut [u8],
}

impl<'a, F: Fn(&mut [u8], &[u8])> NodeScan<'a, F> {
    /// Takes in the node's elements. `read` copies the piece of the PE at an index. What `fold` is given starts
    /// a whole number of elements from a multiple of 16 bytes.
    pub fn new(
        place: LayoutPosition<'a>,
        width: usize,
        space: &'a mut Vec<u128>,
        fold: F,
        read: impl Fn(usize, &mut [u8]),
    ) -> Self {
        let LayoutPosition { layout, node, .. } = place;
        let len = layout.sweeps() * width;
        let words = len.div_ceil(16).max(1);
        if space.len() < 4 * words {
            *space = vec![0; 4 * words];
        }
        let mut parts = space.chunks_mut(words).map(|part| &mut bytemuck::cast_slice_mut(part)[..len]);
        let [mut own, others, spare, input] =
            [(); 4].map(|()| SweepRows { bytes: parts.next().expect("made long enough"), start: len });
        let input = &mut input.bytes[..width];

        let mut members = layout.members(node).map(|rank| layout.sweep_of(rank)).enumerate().peekable();
        let (_, first) = members.next().expect("a node has a PE");
        own.start = first * width;
        read(0, &mut own.bytes[own.start..][..width]);
        for sweep in first..layout.sweeps() {
            let at = sweep * width;
            if sweep > first {
                own.bytes.copy_within(at - width..at, at);
            }
            while let Some((index, _)) = members.next_if(|&(_, its)| its == sweep) {
                read(index, input);
                fold(&mut own.bytes[at..][..width], input);
            }
        }
        Self { place, width, fold, own, others, spare, input }
    }

    /// After the last round, gives `write` the result of the PE at each index, once `read` is done with that PE.
    /// Unless `inclusive`, the team's first PE gets zeros.
    pub fn finish(
        self,
        inclusive: bool,
        read: impl Fn(usize, &mut [u8]),
        mut write: impl FnMut(usize, &[u8]),
    ) {
        let Self { place: LayoutPosition { layout, node, .. }, width, fold, own, others, spare, input } =
            self;
        let mut sum = SweepRows { bytes: &mut spare.bytes[..width], start: width };
        let add = |sum: &mut SweepRows<'_>, part: &[u8]| match std::mem::take(&mut sum.start) {
            0 => fold(sum.bytes, part),
            _ => sum.bytes.copy_from_slice(part),
        };
        let mut last_sweep = None;
        for (index, sweep) in layout.members(node).map(|rank| layout.sweep_of(rank)).enumerate() {
            if last_sweep.replace(sweep) != Some(sweep) {
                sum.start = width;
                let earlier = sweep.checked_sub(1).and_then(|sweep| own.row(sweep, width));
                others.row(sweep, width).into_iter().chain(earlier).for_each(|part| add(&mut sum, part));
            }
            read(index, input);
            if inclusive {
                add(&mut sum, input);
            }
            sum.bytes[..sum.start].fill(0);
            write(index, sum.bytes);
            if !inclusive {
                add(&mut sum, input);
            }
        }
    }

    /// How far the message of `round` goes, and whether it includes its sender's own rows. The number of
    /// nodes covered, with this one, doubles in each round, or falls one short of that, to end on exactly all.
    fn reach(&self, round: usize) -> (usize, bool) {
        let covered = |rounds: usize| self.place.layout.nodes().div_ceil(1 << (self.rounds() - rounds));
        let (before, after) = (covered(round), covered(round + 1));
        (after - before, after == 2 * before)
    }
}

impl<F: Fn(&mut [u8], &[u8])> RoundProtocol for NodeScan<'_, F> {
    fn rounds(&self) -> usize {
        super::rounds(self.place.layout.nodes())
    }

    fn peers(&self, round: usize) -> RoundPeers {
        let (LayoutPosition { layout, node, index }, (distance, _)) = (self.place, self.reach(round));
        let count = layout.nodes();
        // With one row, nothing is left of a message that moves down.
        let peer = |node: usize, wraps: bool| {
            (!wraps || layout.sweeps() > 1).then(|| layout.member(node % count, index))
        };
        RoundPeers {
            to: peer(node + distance, node + distance >= count),
            from: peer(node + count - distance, node < distance),
        }
    }

    fn outgoing(&mut self, round: usize) -> &[u8] {
        let (distance, includes_own) = self.reach(round);
        let rows = match includes_own {
            false => &self.others,
            true if self.others.values().is_empty() => &self.own,
            true => {
                self.spare.join(self.others.values(), &self.own, &self.fold);
                &self.spare
            }
        };
        let wraps = self.place.node + distance >= self.place.layout.nodes();
        &rows.values()[..rows.values().len().saturating_sub(if wraps { self.width } else { 0 })]
    }

    fn incoming(&mut self, _: usize, message: &[u8]) -> bool {
        let fits = message.len() <= self.own.bytes.len() && message.len().is_multiple_of(self.width);
        if fits {
            self.spare.join(message, &self.others, &self.fold);
            std::mem::swap(&mut self.spare, &mut self.others);
        }
        fits
    }
}
