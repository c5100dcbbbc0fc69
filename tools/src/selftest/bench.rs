//! What a PE brings to every case: its partners, its buffers and its contexts.

use std::collections::HashMap;
use std::io::Write;

use oneside_runtime::job::network::Network;
use oneside_runtime::job::{Job, exit};
use oneside_runtime::{Elements, Fill, RawContext, Result, Runtime};
use oneside_symheap::HEAP;
use oneside_transports::Mode;
use oneside_transports::ops::TransportOps;
use oneside_transports::transport::RmaLimits;

use super::diagnosis::{CaseFailure, Diagnosis, Feature, Features};
use super::memory::{self, Sides, TestRegion};
use super::watchdog::Watchdog;
use super::{Case, CaseFault, STATIC_BYTES};

/// The longest transfer of most PEs.
pub const LONG: usize = 1 << 20;
/// Only one PE of each node tries a longer one.
const MOST: usize = 32 << 20;
/// Room for what lies around a transfer.
const SLACK: usize = 4096;

/// Where a PE stands among those that test each other.
#[derive(Debug, PartialEq, Eq)]
pub struct Neighbours {
    pub previous: usize,
    pub next: usize,
    /// Of this PE and of the previous one, in the ring.
    pub position: usize,
    pub previous_position: usize,
    /// It is the ring of each node's first PE.
    pub is_first: bool,
}

impl Neighbours {
    /// The nth PEs of all nodes form a ring, so each works on another node. On one node all PEs form one.
    fn of(me: usize, nodes: &[u32]) -> Self {
        let mut counts: HashMap<u32, usize> = HashMap::new();
        let mut number = |node: &u32| *counts.entry(*node).and_modify(|count| *count += 1).or_default();
        let numbers: Vec<usize> = nodes.iter().map(&mut number).collect();
        let ring: Vec<usize> =
            (0..nodes.len()).filter(|&pe| counts.len() == 1 || numbers[pe] == numbers[me]).collect();
        let own = ring.partition_point(|&pe| pe < me);
        let before = (own + ring.len() - 1) % ring.len();
        Self {
            previous: ring[before],
            next: ring[(own + 1) % ring.len()],
            position: own,
            previous_position: before,
            is_first: ring[0] == 0,
        }
    }
}

pub struct Bench {
    pub runtime: &'static Runtime,
    pub me: usize,
    pub ring: Neighbours,
    /// The name of each PE's node, and each choice of network that some PE has made.
    pub hosts: Vec<String>,
    pub networks: Vec<String>,
    pub heap: Sides<TestRegion>,
    pub statics: Sides<TestRegion>,
    pub private: Sides<TestRegion>,
    /// Holds the pattern of seed 0, on every PE.
    pub read_only: TestRegion,
    pub private_context: RawContext,
    /// Only asked how operations travel. `None` if the next PE is reached by load and store.
    pub ops: Option<TransportOps>,
    /// The longest transfer, which is more than one piece if there is room.
    pub longest: usize,
    /// Counts cases, so that none can pass on what another left behind.
    serial: u64,
    pub diagnosis: Diagnosis,
    pub watchdog: &'static Watchdog,
}

/// Every PE's text. Collective.
fn gather(runtime: &Runtime, own: &str) -> Result<Vec<String>> {
    let (own, mut all) = (format!("{own}\0"), Vec::new());
    let room = |len| {
        all.resize(len, 0);
        Ok(all.as_mut_ptr())
    };
    // SAFETY: `own` is that long, and `room` makes as much as is asked for.
    unsafe { runtime.world().collect(room, own.as_ptr(), Elements::of::<u8>(own.len()), false, 0) }?;
    Ok(String::from_utf8_lossy(&all).split_terminator('\0').map(String::from).collect())
}

impl Bench {
    /// Collective.
    ///
    /// # Safety
    /// `statics` has [`STATIC_BYTES`] of symmetric memory that nothing else uses.
    pub unsafe fn new(
        runtime: &'static Runtime,
        statics: *mut u8,
        watchdog: &'static Watchdog,
    ) -> Result<Self> {
        let (job, network) = (runtime.job(), runtime.job().network.as_ref());
        let ring = Neighbours::of(job.pe, &job.node_leaders);
        let ops = network.map(|network| network.open_ops(false));
        let ops = ops.transpose()?;
        let room = MOST.min(job.segments.0[HEAP].len / 4).max(LONG);
        let len = 2 * (room + SLACK);
        let block = runtime.allocate(len, 1, SLACK, Fill::Any)??;

        let diagnosis = Diagnosis::new(job);
        let base = if network.is_some() { Feature::Packets } else { Feature::SharedMemory };
        watchdog.expect("the first collective".into(), diagnosis.advice_for(base.into(), None));
        let hosts = gather(runtime, &rustix::system::uname().nodename().to_string_lossy())?;
        let mut networks = gather(runtime, &network.map(Network::describe).unwrap_or_default())?;
        // Rails have no pieces of their own, and PEs may differ in theirs.
        let piece = ops.as_ref().and_then(TransportOps::limits).map(|limits| limits.max_transfer);
        let pieces = gather(runtime, &piece.filter(|&piece| piece <= MOST).unwrap_or(0).to_string())?;
        let longest =
            pieces.iter().filter_map(|piece| piece.parse().ok()).fold(LONG, usize::max).min(room) + 8;
        networks.sort();
        networks.dedup();
        Ok(Self {
            runtime,
            me: job.pe,
            hosts,
            networks,
            // SAFETY: the block is symmetric, this test's alone, and never freed.
            heap: unsafe { TestRegion::new(block, len) }.halves(),
            // SAFETY: the statics have that many bytes, which nothing else uses.
            statics: unsafe { TestRegion::new(statics, STATIC_BYTES) }.halves(),
            private: TestRegion::private(&vec![0; STATIC_BYTES], true)?.halves(),
            read_only: TestRegion::private(&memory::pattern(0, STATIC_BYTES / 2), false)?,
            private_context: RawContext::new(runtime.world().group(), true)?,
            ops: ops.filter(|_| !job.near.contains(ring.next)),
            longest: if ring.is_first { longest } else { LONG + 8 },
            ring,
            serial: 0,
            diagnosis,
            watchdog,
        })
    }

    pub fn job(&self) -> &'static Job {
        self.runtime.job()
    }

    pub fn limits(&self) -> Option<RmaLimits> {
        self.ops.as_ref()?.limits()
    }

    /// What every operation on the next PE relies on.
    pub fn base(&self) -> Features {
        if self.ops.is_some() { Feature::Packets } else { Feature::SharedMemory }.into()
    }

    /// What a put in blocks of this size relies on. One that is blocking or `is_unregistered` may be injected.
    pub fn put_uses(&self, block: usize, mode: Mode, is_unregistered: bool) -> Features {
        let by_rma = self.ops.as_ref().is_some_and(|ops| ops.writes_by_rma(block));
        let is_copied = mode == Mode::Blocking || is_unregistered;
        self.base()
            .with(Feature::Writes, by_rma)
            .with(Feature::Inject, by_rma && is_copied && self.may_inject(block))
    }

    pub fn may_inject(&self, len: usize) -> bool {
        !self.diagnosis.avoids(Feature::Inject) && self.limits().is_some_and(|limits| len <= limits.max_copy)
    }

    pub fn has_private_endpoints(&self) -> bool {
        self.diagnosis.rails.len() == 1 && self.job().settings.ofi.stx_max > 1
    }

    /// The seed of `pe` in this case.
    pub fn seed(&self, pe: usize) -> u64 {
        self.serial << 32 | pe as u64
    }

    /// The bytes that this PE has moved on `rail`.
    pub fn carried(&self, rail: Option<usize>) -> Option<u64> {
        Some(self.job().network.as_ref().filter(|_| self.ops.is_some())?.rail_bytes()[rail?].1)
    }

    pub fn print(&self, text: String) {
        if self.me == 0 {
            // A reader that has seen enough may close the pipe.
            let _ = std::io::stdout().write_all(text.as_bytes());
        }
    }

    fn pe(&self, pe: usize) -> String {
        format!("PE {pe} ({})", self.hosts[pe])
    }

    fn describe(&self, case: &dyn Case, rail: Option<usize>, pes: String) -> String {
        let rail = rail.map(|rail| format!(" over rail {}", self.diagnosis.rails[rail])).unwrap_or_default();
        format!("{}{rail}, {pes}", case.name())
    }

    fn between(&self, origin: usize, target: usize) -> String {
        format!("by {} on {}", self.pe(origin), self.pe(target))
    }

    /// Starts the clock of `case`, and keeps RMA to `rail` if one is given.
    pub fn begin(&mut self, case: &dyn Case, rail: Option<usize>) {
        self.serial += 1;
        self.job().network.as_ref().inspect(|network| network.prefer_rail(rail));
        let operation = self.describe(case, rail, self.between(self.me, self.ring.next));
        self.watchdog.expect(operation, self.diagnosis.advice_for(case.uses(self), rail));
    }

    pub fn failure(&self, case: &dyn Case, rail: Option<usize>, fault: CaseFault) -> CaseFailure {
        let (pes, why) = match fault {
            CaseFault::Outgoing(why) => (self.between(self.me, self.ring.next), why),
            CaseFault::Incoming(why) => (self.between(self.ring.previous, self.me), why),
            CaseFault::Collective(why) => (format!("seen on {}", self.pe(self.me)), why),
        };
        CaseFailure {
            text: format!("{}: {why}", self.describe(case, rail, pes)),
            uses: case.uses(self),
            rail,
        }
    }

    /// Waits for all PEs, and completes nothing.
    pub fn sync_tagged(&self) {
        let synced = self.watchdog.awaiting_others(|| self.runtime.world().sync());
        synced.unwrap_or_else(|error| exit::fail("selftest", error));
    }

    /// The first PE's failure, if any has one. Collective.
    pub fn agree(&self, own: Option<CaseFailure>) -> Result<Option<CaseFailure>> {
        let own = own.map(|failure| failure.encode()).unwrap_or_default();
        let all = self.watchdog.awaiting_others(|| gather(self.runtime, &own))?;
        let mut failed = all.iter().enumerate().filter(|(_, text)| !text.is_empty());
        let Some((pe, text)) = failed.next() else { return Ok(None) };
        let garbled = || CaseFailure {
            text: format!("the report of PE {pe} came garbled"),
            uses: self.base(),
            rail: None,
        };
        let mut failure = CaseFailure::decode(text).unwrap_or_else(garbled);
        let others: Vec<String> = failed.map(|(pe, _)| self.pe(pe)).collect();
        if !others.is_empty() {
            failure.text += &format!("\n    The row also failed on {}", super::report::some_of(&others));
        }
        Ok(Some(failure))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pe_that_can_works_on_another_node() {
        let next =
            |nodes: &[u32]| (0..nodes.len()).map(|pe| Neighbours::of(pe, nodes).next).collect::<Vec<_>>();
        assert_eq!(next(&[0, 0, 2, 2, 4, 4]), [2, 3, 4, 5, 0, 1]);
        assert_eq!(next(&[0, 1, 0, 1]), [1, 0, 3, 2]);
        assert_eq!(next(&[0, 0, 0, 3, 3]), [3, 4, 2, 0, 1]);
        assert_eq!(next(&[0, 0, 0]), [1, 2, 0]);
        assert_eq!(next(&[0]), [0]);
    }
}
