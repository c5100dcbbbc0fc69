//! What each collective sends between nodes.
//!
//! There is no I/O here, so that a simulation runs exactly what the network does. A send never waits for its
//! receiver, and the messages from one PE to another arrive in order. Where every length is known beforehand,
//! a schedule is a list of [`Step`]s on one buffer; those for large buffers move O(1) times the buffer.
//! Otherwise it is a [`RoundProtocol`]. Both take O(log nodes) rounds.

mod alltoall;
mod gather;
mod layout;
mod notices;
mod scan;

use std::ops::Range;

pub use self::alltoall::{Bundle, BundlePlan, DIRECT_RUN};
pub use self::gather::SizedGather;
pub use self::layout::{LayoutPosition, TeamLayout, number_nodes};
pub use self::notices::NoticeBarrier;
pub use self::scan::{NodeScan, is_too_scattered, scan_pieces};

/// From this many bytes, bandwidth counts for more than the number of steps.
pub const LARGE: usize = 64 << 10;
/// From this size, symmetric memory is read in place rather than copied into packets.
pub const RENDEZVOUS: usize = 256 << 10;
static_assertions::const_assert!(RENDEZVOUS >= LARGE);
/// The most that a scan or an all-to-all packs into one message, which bounds their work space.
pub const MESSAGE: usize = 128 << 10;
static_assertions::const_assert!(MESSAGE >= DIRECT_RUN);
/// How many messages an all-to-all sends ahead of its receives, which bounds what piles up at any PE.
pub const AHEAD: usize = 32;

/// What a [`Step`] does with its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepAction {
    /// Sends them to the peer.
    Send,
    /// Replaces them with what the peer sent.
    Receive,
    /// Combines them with what the peer sent. The elements of the lower-numbered PE come first.
    Combine,
}

/// One message of one PE, out of or into its buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// What is done.
    pub action: StepAction,
    /// The PE at the other end.
    pub peer: usize,
    /// The bytes.
    pub range: Range<usize>,
    /// How many bytes from the buffer's start follow them in the same message. None in a combination.
    pub wrapped: usize,
}

impl Step {
    fn send(peer: usize, range: Range<usize>) -> Self {
        Self { action: StepAction::Send, peer, range, wrapped: 0 }
    }

    fn receive(peer: usize, range: Range<usize>) -> Self {
        Self { action: StepAction::Receive, peer, range, wrapped: 0 }
    }

    fn combine(peer: usize, range: Range<usize>) -> Self {
        Self { action: StepAction::Combine, peer, range, wrapped: 0 }
    }

    /// Whether it only reads the buffer.
    pub fn is_send(&self) -> bool {
        self.action == StepAction::Send
    }
}

/// The ranks that a PE sends to and hears from in one round.
#[derive(Clone, Copy, Debug)]
pub struct RoundPeers {
    /// Who gets its message, if it has one.
    pub to: Option<usize>,
    /// Whose message it then waits for, if any.
    pub from: Option<usize>,
}

/// One PE's part in a collective whose messages are as long as their senders make them.
pub trait RoundProtocol {
    /// The number of rounds.
    fn rounds(&self) -> usize;
    /// Its peers in `round`.
    fn peers(&self, round: usize) -> RoundPeers;
    /// What it sends in `round`.
    fn outgoing(&mut self, round: usize) -> &[u8];
    /// Takes in what came in `round`. False if no PE in the same call could have sent that.
    fn incoming(&mut self, round: usize, message: &[u8]) -> bool;
}

/// ⌈log₂ `count`⌉.
fn rounds(count: usize) -> usize {
    count.next_power_of_two().ilog2() as usize
}

/// The powers of two below `count`.
fn doublings(count: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..rounds(count)).map(|exponent| 1 << exponent)
}

/// A barrier, by dissemination.
pub fn barrier(me: usize, count: usize) -> impl Iterator<Item = Step> {
    doublings(count).flat_map(move |distance| {
        [Step::send((me + distance) % count, 0..0), Step::receive((me + count - distance) % count, 0..0)]
    })
}

/// Gives every PE the blocks of all, where that of PE `i` starts at `start(i)`, the first at 0, and
/// `start(count)` is the end. A round is one message, unless its blocks wrap round the buffer's end and one of
/// the two parts is large enough to be read in place.
pub fn allgather(me: usize, count: usize, start: impl Fn(usize) -> usize) -> impl Iterator<Item = Step> {
    doublings(count).flat_map(move |distance| {
        let number = distance.min(count - distance);
        // The `number` blocks that end with that of `last`.
        let blocks = |action, peer, last: usize| {
            let first = (last + 1 + count - number) % count;
            let range = start(first)..start(count.min(first + number));
            let wrapped = if first > last { start(last + 1) } else { 0 };
            let is_split = wrapped > 0 && range.len().max(wrapped) >= RENDEZVOUS;
            let rest = is_split.then_some(Step { action, peer, range: 0..wrapped, wrapped: 0 });
            std::iter::once(Step { action, peer, range, wrapped: if is_split { 0 } else { wrapped } })
                .chain(rest)
        };
        let (to, from) = ((me + distance) % count, (me + count - distance) % count);
        blocks(StepAction::Send, to, me).chain(blocks(StepAction::Receive, from, from))
    })
}

/// Gives every PE the `len` bytes of `root`, whose own buffer is only read: down a binomial tree, or for
/// a large buffer by scattering it down the tree and gathering it again.
pub fn broadcast(me: usize, count: usize, root: usize, len: usize) -> impl Iterator<Item = Step> {
    let place = (me + count - root) % count;
    let scatters = len >= LARGE && count > 4;
    let start = move |place: usize| (len as u128 * place as u128 / count as u128) as usize;
    // Blocks go by falling place, so that those which the root sends never wrap round.
    let subtree = move |top: usize, width| {
        if scatters { start(count.saturating_sub(top + width))..start(count - top) } else { 0..len }
    };
    let width = if place == 0 { count.next_power_of_two() } else { 1 << place.trailing_zeros() };
    let parent = (place != 0).then(|| Step::receive(place - width, subtree(place, width)));
    let children = doublings(width).rev().filter(move |distance| place + distance < count);
    let tree = parent.into_iter().chain(
        children.map(move |distance| Step::send(place + distance, subtree(place + distance, distance))),
    );
    let gather = allgather(count - 1 - place, if scatters { count } else { 0 }, start)
        .map(move |step| Step { peer: count - 1 - step.peer, ..step });
    tree.chain(gather).filter_map(move |mut step| {
        let is_wanted = if step.is_send() { step.peer != 0 } else { place != 0 };
        step.peer = (step.peer + root) % count;
        is_wanted.then_some(step)
    })
}

/// Gives every PE the combination of all buffers, of `len` bytes in elements of `size`: by recursive
/// doubling, or for a large buffer by recursive halving and doubling.
pub fn allreduce(me: usize, count: usize, len: usize, size: usize) -> impl Iterator<Item = Step> {
    // Pairs of neighbours merge first, which leaves a power of two.
    let players = 1 << count.ilog2();
    let pairs = count - players;
    let is_paired = me < 2 * pairs;
    let (player, sits_out) = if is_paired { (me / 2, me % 2 == 1) } else { (me - pairs, false) };
    let [first, last] = match (is_paired, sits_out) {
        (false, _) => [None, None],
        (true, true) => [Step::send(me - 1, 0..len), Step::receive(me - 1, 0..len)].map(Some),
        (true, false) => [Step::combine(me + 1, 0..len), Step::send(me + 1, 0..len)].map(Some),
    };
    // The partner at `distance`, the bytes that this PE goes on with, and those that the partner does.
    let round = move |distance: usize| {
        let (partner, mut own, mut theirs) = (player ^ distance, 0..len, 0..len);
        for bit in doublings(if len >= LARGE { 2 * distance } else { 0 }) {
            let middle = own.start + own.len() / size / 2 * size;
            let (low, high) = (own.start..middle, middle..own.end);
            (own, theirs) = if player & bit == 0 { (low, high) } else { (high, low) };
        }
        (if partner < pairs { 2 * partner } else { partner + pairs }, own, theirs)
    };
    let reach = if sits_out { 0 } else { players };
    let combine = doublings(reach)
        .map(round)
        .flat_map(|(partner, own, theirs)| [Step::send(partner, theirs), Step::combine(partner, own)]);
    let regather = doublings(if len >= LARGE { reach } else { 0 })
        .rev()
        .map(round)
        .flat_map(|(partner, own, theirs)| [Step::send(partner, own), Step::receive(partner, theirs)]);
    first.into_iter().chain(combine).chain(regather).chain(last)
}
