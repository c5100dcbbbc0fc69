//! Messages, puts and gets: every byte arrives, and none beside them changes.

use oneside_runtime::{Mode, RawContext, Result, Strides};

use super::bench::Bench;
use super::diagnosis::{Feature, Features};
use super::memory::{self, Sides, TestRegion, pattern};
use super::{Case, CaseFault, CaseOutcome, Timed};
use crate::handlers::ToolHandler;

/// The bytes on each side of a destination that must stay as they are.
const GUARD: usize = 64;

/// A message of this many bytes, in packets.
pub struct PacketCase(pub usize);

impl Case for PacketCase {
    fn name(&self) -> String {
        format!("a message of {} bytes", self.0)
    }

    fn uses(&self, bench: &Bench) -> Features {
        bench.base()
    }

    fn prepare(&self, _: &Bench) {}

    fn act(&self, bench: &Bench) -> CaseOutcome {
        let job = bench.job();
        job.send(bench.ring.next, ToolHandler::Selftest.queue(0), &pattern(bench.seed(bench.me), self.0))?;
        let message = job.receive(bench.ring.previous, ToolHandler::Selftest.queue(0)).payload;
        memory::compare(&message, &pattern(bench.seed(bench.ring.previous), self.0))
            .map_err(CaseFault::Incoming)
    }
}

impl Timed for PacketCase {
    fn bytes(&self) -> usize {
        self.0
    }

    fn start(&self, bench: &Bench, _: Mode) -> Result<()> {
        // Nobody receives these.
        bench.job().send(bench.ring.next, ToolHandler::SelftestTimed.queue(0), &vec![0; self.0])
    }

    fn complete(&self, bench: &Bench) -> Result<()> {
        bench.job().deliver_messages();
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Put,
    Get,
}

/// Where the two sides of a transfer are. The remote one is in the heap, unless both are statics.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MemoryKind {
    Heap,
    Statics,
    Private,
    ReadOnly,
}

#[derive(Clone, Copy)]
pub struct TransferCase {
    pub verb: Direction,
    pub mode: Mode,
    pub block: usize,
    pub count: usize,
    pub memory: MemoryKind,
    pub on_private_context: bool,
}

impl TransferCase {
    pub fn new(verb: Direction, mode: Mode, block: usize) -> Self {
        Self { verb, mode, block, count: 1, memory: MemoryKind::Heap, on_private_context: false }
    }

    fn regions(&self, bench: &Bench) -> Sides<TestRegion> {
        match (self.memory, self.verb) {
            (MemoryKind::Heap, _) => bench.heap,
            (MemoryKind::Statics, _) => bench.statics,
            (MemoryKind::ReadOnly, Direction::Put) => {
                Sides { source: bench.read_only, dest: bench.heap.dest }
            }
            (_, Direction::Put) => Sides { source: bench.private.source, dest: bench.heap.dest },
            (_, Direction::Get) => Sides { source: bench.heap.source, dest: bench.private.dest },
        }
    }

    fn context<'a>(&self, bench: &'a Bench) -> &'a RawContext {
        if self.on_private_context { &bench.private_context } else { bench.runtime.context() }
    }

    /// Where the first block is in the source and in the destination. Odd sizes are also misaligned.
    fn starts(&self) -> Sides<usize> {
        Sides { source: self.block % 2 * 3, dest: GUARD + self.block % 2 }
    }

    fn strides(&self) -> Sides<usize> {
        Sides { source: self.block + 8, dest: self.block + 24 }
    }

    /// How much of the source and of the destination the case uses.
    fn lens(&self) -> Sides<usize> {
        let (starts, strides) = (self.starts(), self.strides());
        Sides {
            source: starts.source + self.count * strides.source,
            dest: starts.dest + self.count * strides.dest + GUARD,
        }
    }

    fn source_of(&self, bench: &Bench, pe: usize) -> Vec<u8> {
        pattern(if self.memory == MemoryKind::ReadOnly { 0 } else { bench.seed(pe) }, self.lens().source)
    }

    /// The destination with the blocks of `pe`, or before them, when each of their bytes differs.
    fn dest_from(&self, bench: &Bench, pe: usize, has_landed: bool) -> Vec<u8> {
        let (source, mut dest) =
            (self.source_of(bench, pe), pattern(!bench.seed(bench.me), self.lens().dest));
        let (starts, strides) = (self.starts(), self.strides());
        for index in 0..self.count {
            let from = &source[starts.source + index * strides.source..][..self.block];
            let to = dest[starts.dest + index * strides.dest..].iter_mut();
            to.zip(from).for_each(|(to, &from)| *to = if has_landed { from } else { !from });
        }
        dest
    }

    fn provider(&self, bench: &Bench) -> usize {
        if self.verb == Direction::Put { bench.ring.previous } else { bench.ring.next }
    }

    fn compare(&self, bench: &Bench) -> std::result::Result<(), String> {
        self.regions(bench).dest.compare(0, &self.dest_from(bench, self.provider(bench), true))
    }
}

impl Case for TransferCase {
    fn name(&self) -> String {
        let verb = if self.verb == Direction::Put { "put" } else { "get" };
        let mode = if self.mode == Mode::Nbi { "_nbi" } else { "" };
        let blocks =
            if self.count > 1 { format!("{} strided blocks of ", self.count) } else { String::new() };
        let memory = match self.memory {
            MemoryKind::Heap => "",
            MemoryKind::Statics => " in statics",
            MemoryKind::Private => " with a private buffer",
            MemoryKind::ReadOnly => " from read-only memory",
        };
        let context = if self.on_private_context { " on a private context" } else { "" };
        format!("{verb}{mode} of {blocks}{} bytes{memory}{context}", self.block)
    }

    fn uses(&self, bench: &Bench) -> Features {
        let is_unregistered = matches!(self.memory, MemoryKind::Private | MemoryKind::ReadOnly);
        let reads = bench.ops.as_ref().is_some_and(|ops| ops.reads_by_rma(self.block));
        let plain = match self.verb {
            Direction::Put => bench.put_uses(self.block, self.mode, is_unregistered),
            Direction::Get => bench.base().with(Feature::Reads, reads),
        };
        let by_rma = plain != bench.base();
        let has_vectors = bench.limits().is_some_and(|limits| limits.max_pieces > 1);
        plain.with(Feature::Vectors, by_rma && self.count > 1 && has_vectors).with(
            Feature::PrivateEndpoints,
            by_rma && self.on_private_context && bench.has_private_endpoints(),
        )
    }

    fn prepare(&self, bench: &Bench) {
        let Sides { source, dest } = self.regions(bench);
        if self.memory != MemoryKind::ReadOnly {
            source.write(0, &self.source_of(bench, bench.me));
        }
        dest.write(0, &self.dest_from(bench, self.provider(bench), false));
    }

    fn act(&self, bench: &Bench) -> CaseOutcome {
        self.start(bench, self.mode)?;
        match (self.verb, self.mode) {
            (Direction::Put, Mode::Blocking) if self.memory != MemoryKind::ReadOnly => {
                // The source is free on return.
                self.regions(bench).source.write(0, &vec![0; self.lens().source]);
                Ok(self.complete(bench)?)
            }
            (Direction::Put, _) => Ok(self.complete(bench)?),
            (Direction::Get, Mode::Blocking) => self.compare(bench).map_err(CaseFault::Outgoing),
            (Direction::Get, Mode::Nbi) => {
                self.complete(bench)?;
                self.compare(bench).map_err(CaseFault::Outgoing)
            }
        }
    }

    fn verify(&self, bench: &Bench) -> CaseOutcome {
        if self.verb == Direction::Put { self.compare(bench).map_err(CaseFault::Incoming) } else { Ok(()) }
    }
}

impl Timed for TransferCase {
    fn bytes(&self) -> usize {
        self.block * self.count
    }

    fn start(&self, bench: &Bench, mode: Mode) -> Result<()> {
        let (Sides { source, dest }, starts, lens) = (self.regions(bench), self.starts(), self.lens());
        let (source, dest) = (
            source.at(starts.source, lens.source - starts.source),
            dest.at(starts.dest, lens.dest - starts.dest),
        );
        let Sides { source: from, dest: to } = self.strides();
        let strides =
            Strides { source: from as isize, dest: to as isize, block: self.block, count: self.count };
        // SAFETY: `at` checked that the blocks are inside regions, which stay mapped and unreferenced. A
        // read-only one is only ever a source.
        unsafe {
            match self.verb {
                Direction::Put => {
                    self.context(bench).put_strided(dest, source, strides, bench.ring.next, mode)
                }
                Direction::Get => {
                    self.context(bench).get_strided(dest, source, strides, bench.ring.next, mode)
                }
            }
        }
    }

    fn complete(&self, bench: &Bench) -> Result<()> {
        self.context(bench).quiet()
    }
}
