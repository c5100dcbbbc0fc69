//! Collectives of all PEs, in symmetric memory, from which the large ones are read in place.

use oneside_runtime::job::exit;
use oneside_runtime::{AlltoallStrides, Buffers, Elements, Mode, Operator, Prefix, Result, RootDest};

use super::bench::Bench;
use super::diagnosis::{Feature, Features};
use super::memory::pattern;
use super::{Case, CaseFault, CaseOutcome, Timed};

/// From this size, collectives read.
pub const READ_FROM: usize = oneside_runtime::RENDEZVOUS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CollectiveCase {
    Barrier,
    Broadcast,
    Reduce,
    Scan,
    Collect,
    Alltoall,
}

#[derive(Clone, Copy)]
pub struct Collective {
    pub kind: CollectiveCase,
    /// What each PE gives, or gives each other PE. A multiple of 8.
    pub len: usize,
}

impl Collective {
    fn source_of(&self, bench: &Bench, pe: usize) -> Vec<u8> {
        pattern(
            bench.seed(pe),
            if self.kind == CollectiveCase::Alltoall { self.len * bench.job().npes } else { self.len },
        )
    }

    fn root(bench: &Bench) -> usize {
        bench.job().npes - 1
    }

    /// In a sum, each PE gives the same words times its number plus one, so the result is quick to work out.
    fn multiple(&self, bench: &Bench, factor: usize) -> Vec<u8> {
        let times =
            |word| bytemuck::pod_read_unaligned::<u64>(word).wrapping_mul(factor as u64).to_le_bytes();
        self.source_of(bench, 0).chunks(8).flat_map(times).collect()
    }

    fn expected(&self, bench: &Bench) -> Vec<u8> {
        let (me, npes) = (bench.me, bench.job().npes);
        match self.kind {
            CollectiveCase::Barrier => self.source_of(bench, bench.ring.previous),
            CollectiveCase::Broadcast => self.source_of(bench, Self::root(bench)),
            CollectiveCase::Reduce => self.multiple(bench, npes * (npes + 1) / 2),
            CollectiveCase::Scan => self.multiple(bench, (me + 1) * (me + 2) / 2),
            CollectiveCase::Collect => (0..npes).flat_map(|pe| self.source_of(bench, pe)).collect(),
            CollectiveCase::Alltoall => (0..npes)
                .flat_map(|pe| self.source_of(bench, pe)[me * self.len..][..self.len].to_vec())
                .collect(),
        }
    }
}

impl Case for Collective {
    fn name(&self) -> String {
        format!("{:?} of {} bytes", self.kind, self.len).to_lowercase()
    }

    fn uses(&self, bench: &Bench) -> Features {
        let reads = self.len >= READ_FROM && bench.ops.as_ref().is_some_and(|ops| ops.reads_by_rma(self.len));
        if self.kind == CollectiveCase::Barrier {
            bench.put_uses(self.len, Mode::Nbi, false)
        } else {
            bench.base().with(Feature::Reads, reads)
        }
    }

    fn prepare(&self, bench: &Bench) {
        let source = match self.kind {
            CollectiveCase::Reduce | CollectiveCase::Scan => self.multiple(bench, bench.me + 1),
            _ => self.source_of(bench, bench.me),
        };
        bench.heap.source.write(0, &source);
    }

    fn act(&self, bench: &Bench) -> CaseOutcome {
        let mut put = Ok(());
        if self.kind == CollectiveCase::Barrier {
            let (source, dest) = (bench.heap.source.at(0, self.len), bench.heap.dest.at(0, self.len));
            let context = bench.runtime.context();
            // SAFETY: both are inside regions, which stay mapped and unreferenced.
            put = unsafe { context.put(dest, source, self.len, bench.ring.next, Mode::Nbi) }
                .and(context.quiet());
        }
        self.start(bench, Mode::Blocking)?;
        put?;
        bench.heap.dest.compare(0, &self.expected(bench)).map_err(CaseFault::Collective)
    }
}

impl Timed for Collective {
    fn bytes(&self) -> usize {
        if self.kind == CollectiveCase::Barrier { 0 } else { self.len }
    }

    fn start(&self, bench: &Bench, _: Mode) -> Result<()> {
        let (world, len) = (bench.runtime.world(), self.len);
        let all = if matches!(self.kind, CollectiveCase::Collect | CollectiveCase::Alltoall) {
            len * bench.job().npes
        } else {
            len
        };
        let (source, dest) = (bench.heap.source.at(0, all), bench.heap.dest.at(0, all));
        // SAFETY: the two regions are apart, have room for all the PEs' parts, and are used by nothing else.
        let outcome = Operator::with(0, u64::wrapping_add, |sum| unsafe {
            let (buffers, bytes) = (Buffers { dest, source }, Elements::of::<u8>(len));
            match self.kind {
                CollectiveCase::Barrier => bench.runtime.barrier_all(),
                CollectiveCase::Broadcast => {
                    world.broadcast(buffers, bytes, Self::root(bench), RootDest::Written, 0)
                }
                CollectiveCase::Reduce => world.combine(buffers, len / 8, sum, Prefix::All),
                CollectiveCase::Scan => world.combine(buffers, len / 8, sum, Prefix::UpToOwn),
                CollectiveCase::Collect => world.collect(|_| Ok(dest), source, bytes, true, 0),
                CollectiveCase::Alltoall => {
                    world.alltoall(buffers, AlltoallStrides { dest: 1, source: 1 }, bytes, 0)
                }
            }
        });
        // The PEs would be out of step.
        outcome.or_else(|error| exit::fail("selftest", error))
    }

    fn is_collective(&self) -> bool {
        true
    }
}
