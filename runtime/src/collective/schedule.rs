//! The steps of each collective among PEs that can only exchange messages.
//!
//! Pure arithmetic on one buffer per PE, so that a simulation runs exactly what the network does. A send
//! never waits for its receiver, and the messages from one PE to another arrive in order. Every schedule
//! has O(log n) steps, and those for large buffers move O(1) times the buffer.

use std::ops::Range;

/// From this many bytes, bandwidth counts for more than the number of steps.
pub const LARGE: usize = 64 << 10;

/// One step of one PE, on a range of the bytes of its buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Sends the range to a PE.
    Send(usize, Range<usize>),
    /// Replaces the range with what a PE sent.
    Receive(usize, Range<usize>),
    /// Combines the range with what a PE sent. The elements of the lower-numbered PE come first.
    Combine(usize, Range<usize>),
}

/// The powers of two below `count`.
fn doublings(count: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..count.next_power_of_two().ilog2()).map(|exponent| 1 << exponent)
}

/// A barrier, by dissemination.
pub fn barrier(me: usize, count: usize) -> Vec<Step> {
    let round = |distance| {
        [Step::Send((me + distance) % count, 0..0), Step::Receive((me + count - distance) % count, 0..0)]
    };
    doublings(count).flat_map(round).collect()
}

/// Gives every PE the blocks of all, where that of PE `i` starts at `start(i)` and `start(count)` is the end.
pub fn allgather(me: usize, count: usize, start: impl Fn(usize) -> usize) -> Vec<Step> {
    let blocks = |first, number| {
        let wrapped = (first + number > count).then(|| start(0)..start(first + number - count));
        std::iter::once(start(first)..start(count.min(first + number))).chain(wrapped)
    };
    let mut steps = Vec::new();
    for distance in doublings(count) {
        let (to, from) = ((me + count - distance) % count, (me + distance) % count);
        let number = distance.min(count - distance);
        steps.extend(blocks(me, number).map(|range| Step::Send(to, range)));
        steps.extend(blocks(from, number).map(|range| Step::Receive(from, range)));
    }
    steps
}

/// Gives every PE the `len` bytes of `root`, whose own buffer is only read: down a binomial tree, or for
/// a large buffer by scattering it down the tree and gathering it again.
pub fn broadcast(me: usize, count: usize, root: usize, len: usize) -> Vec<Step> {
    let place = (me + count - root) % count;
    let scatters = len >= LARGE && count > 4;
    let start = |place: usize| (len as u128 * place.min(count) as u128 / count as u128) as usize;
    let subtree = |top, width| if scatters { start(top)..start(top + width) } else { 0..len };
    let width = if place == 0 { count.next_power_of_two() } else { 1 << place.trailing_zeros() };
    let parent = (place != 0).then(|| Step::Receive(place - width, subtree(place, width)));
    let children = doublings(width).rev().filter(|distance| place + distance < count);
    let tree = parent
        .into_iter()
        .chain(children.map(|distance| Step::Send(place + distance, subtree(place + distance, distance))));
    let gather = if scatters { allgather(place, count, start) } else { Vec::new() };
    tree.chain(gather)
        .filter_map(|step| match step {
            Step::Send(to, range) if to != 0 => Some(Step::Send((to + root) % count, range)),
            Step::Receive(from, range) if place != 0 => Some(Step::Receive((from + root) % count, range)),
            _ => None,
        })
        .collect()
}

/// Gives every PE the combination of all buffers, of `len` bytes in elements of `size`: by recursive
/// doubling, or for a large buffer by recursive halving and doubling.
pub fn allreduce(me: usize, count: usize, len: usize, size: usize) -> Vec<Step> {
    // Pairs of neighbours merge first, which leaves a power of two.
    let players = 1 << count.ilog2();
    let pairs = count - players;
    let pe_of = |player| if player < pairs { 2 * player } else { player + pairs };
    let is_paired = me < 2 * pairs;
    if is_paired && me % 2 == 1 {
        return vec![Step::Send(me - 1, 0..len), Step::Receive(me - 1, 0..len)];
    }
    let player = if is_paired { me / 2 } else { me - pairs };
    let mut steps = Vec::from_iter(is_paired.then(|| Step::Combine(me + 1, 0..len)));
    let mut regather = Vec::new();
    let mut own = 0..len;
    for distance in doublings(players) {
        let partner = pe_of(player ^ distance);
        let mut theirs = own.clone();
        if len >= LARGE {
            let middle = own.start + own.len() / size / 2 * size;
            let (low, high) = (own.start..middle, middle..own.end);
            (own, theirs) = if player & distance == 0 { (low, high) } else { (high, low) };
            regather.push([Step::Send(partner, own.clone()), Step::Receive(partner, theirs.clone())]);
        }
        steps.extend([Step::Send(partner, theirs), Step::Combine(partner, own.clone())]);
    }
    steps.extend(regather.into_iter().rev().flatten().chain(is_paired.then(|| Step::Send(me + 1, 0..len))));
    steps
}

/// Gives each PE the combination of the buffers up to its own, or unless `inclusive`, before its own. The
/// first PE's buffer is then left as it was.
pub fn scan(me: usize, count: usize, len: usize, inclusive: bool) -> Vec<Step> {
    let round = |distance, take: fn(usize, Range<usize>) -> Step| {
        let send = (me + distance < count).then(|| Step::Send(me + distance, 0..len));
        send.into_iter().chain(me.checked_sub(distance).map(|from| take(from, 0..len)))
    };
    let shift = (!inclusive).then(|| round(1, Step::Receive)).into_iter().flatten();
    doublings(count).flat_map(|distance| round(distance, Step::Combine)).chain(shift).collect()
}
