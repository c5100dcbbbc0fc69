//! Runs the collectives' real schedules for any number of PEs in one process.
//!
//! A buffer is not stored. It is a list of runs of bytes, each with a summary of where it came from, so
//! 65,536 PEs can exchange gigabytes.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use oneside_runtime::schedule::{Step, StepAction};

/// What a byte holds: the combination, in order, of its own position's byte on these PEs. `None` is junk.
pub type Origin = Option<Range<usize>>;

/// Runs that start at these offsets. Neighbours differ.
#[derive(Clone, Debug, PartialEq)]
pub struct Buffer(Vec<(usize, Origin)>);

impl Buffer {
    /// Junk, but for `range`.
    pub fn new(range: Range<usize>, origin: Origin) -> Self {
        let mut buffer = Self(vec![(0, None)]);
        buffer.merge(&range, &Self(vec![(0, origin)]), |_, new| new);
        buffer
    }

    fn at(&self, offset: usize) -> Origin {
        self.0[self.0.partition_point(|run| run.0 <= offset) - 1].1.clone()
    }

    fn merge(&mut self, range: &Range<usize>, other: &Self, combine: impl Fn(Origin, Origin) -> Origin) {
        let mut starts: Vec<_> =
            self.0.iter().chain(&other.0).map(|run| run.0).chain([range.start, range.end]).collect();
        starts.sort_unstable();
        let value = |at| if range.contains(&at) { combine(self.at(at), other.at(at)) } else { self.at(at) };
        let mut runs: Vec<_> = starts.into_iter().map(|at| (at, value(at))).collect();
        runs.dedup_by(|later, earlier| later.1 == earlier.1);
        self.0 = runs;
    }
}

/// The most that any PE does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// Messages in the longest chain of one waiting for another.
    pub depth: usize,
    pub messages: usize,
    pub bytes: usize,
}

struct SimulatedMessage {
    ranges: [Range<usize>; 2],
    contents: Buffer,
    depth: usize,
}

struct SimulatedPe {
    steps: VecDeque<Step>,
    buffer: Buffer,
    cost: Cost,
}

/// Runs every PE's steps to their end, and gives the buffers. Panics on a deadlock or a stray message.
pub fn run<Steps: IntoIterator<Item = Step>>(
    count: usize,
    start: impl Fn(usize) -> (Steps, Buffer),
) -> (Vec<Buffer>, Cost) {
    let new = |(steps, buffer): (Steps, Buffer)| SimulatedPe {
        steps: steps.into_iter().collect(),
        buffer,
        cost: Cost::default(),
    };
    let mut pes: Vec<_> = (0..count).map(start).map(new).collect();
    let mut wires: HashMap<(usize, usize), VecDeque<SimulatedMessage>, rustc_hash::FxBuildHasher> =
        HashMap::default();
    let mut runnable: VecDeque<_> = (0..count).collect();
    while let Some(me) = runnable.pop_front() {
        let pe = &mut pes[me];
        while let Some(&Step { action, peer, ref range, wrapped }) = pe.steps.front() {
            let ranges = [range.clone(), 0..wrapped];
            if action == StepAction::Send {
                pe.cost.messages += 1;
                pe.cost.bytes += range.len() + wrapped;
                let message =
                    SimulatedMessage { ranges, contents: pe.buffer.clone(), depth: pe.cost.depth + 1 };
                wires.entry((me, peer)).or_default().push_back(message);
                runnable.push_back(peer);
            } else {
                let Some(wire) = wires.get_mut(&(peer, me)) else { break };
                let message = wire.pop_front().unwrap();
                if wire.is_empty() {
                    wires.remove(&(peer, me));
                }
                assert_eq!(message.ranges, ranges, "PE {me} from PE {peer}");
                pe.cost.depth = pe.cost.depth.max(message.depth);
                for range in ranges.iter().filter(|range| !range.is_empty()) {
                    pe.buffer.merge(range, &message.contents, |own, theirs| match action {
                        StepAction::Combine => {
                            let (first, second) = if peer < me { (theirs?, own?) } else { (own?, theirs?) };
                            (first.end == second.start).then_some(first.start..second.end)
                        }
                        _ => theirs,
                    });
                }
            }
            pe.steps.pop_front();
        }
    }
    assert!(pes.iter().all(|pe| pe.steps.is_empty()), "deadlock");
    assert!(wires.is_empty(), "a message was never received");
    let most = |part: fn(&Cost) -> usize| pes.iter().map(|pe| part(&pe.cost)).max().unwrap();
    let cost = Cost {
        depth: most(|cost| cost.depth),
        messages: most(|cost| cost.messages),
        bytes: most(|cost| cost.bytes),
    };
    (pes.into_iter().map(|pe| pe.buffer).collect(), cost)
}
