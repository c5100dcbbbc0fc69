//! Collectives between the islands of a team, by running schedules over messages.

mod exchange;
mod steps;

use std::collections::hash_map::Entry;

use oneside_transports::{ContextOps, copy};
use rustc_hash::FxHashMap;

pub use self::steps::RENDEZVOUS;
use self::steps::ScheduleBuffer;
use super::Operator;
use super::schedule::{self, Step};
use crate::error::Result;
use crate::raw::Team;

/// A root does not wait for its receivers, so they meet after this much to bound what can pile up.
const UNSYNCED_BYTES: usize = 4 << 20;
const BYTES_PER_MESSAGE: usize = 4 << 10;

pub struct Far {
    /// The lowest rank of each island, in order. It speaks for its island.
    leaders: Vec<usize>,
    /// This PE's island.
    node: usize,
    ops: Option<Box<dyn ContextOps>>,
    /// The PEs that have yet to say that they have read what was lent to them.
    borrowers: Vec<usize>,
    unsynced: usize,
    /// Where elements wait to be combined. Kept, since fresh pages cost more than the combining.
    incoming: Vec<u128>,
    /// A work buffer that changes right after a send. It is never lent, even if `malloc` took it from statics.
    reused: usize,
}

/// The island of each rank, numbered in order of their lowest ranks.
fn node_leaders(team: &Team) -> impl Iterator<Item = usize> {
    let mut numbers: FxHashMap<u32, usize> = FxHashMap::default();
    (0..team.size()).map(move |rank| {
        let next = numbers.len();
        match numbers.entry(team.job.node_leaders[team.members.pe(rank)]) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(next),
        }
    })
}

/// A zeroed buffer of `len` bytes, with the alignment that foreign kernels may count on.
fn aligned(len: usize) -> Vec<u128> {
    vec![0; len.div_ceil(16)]
}

impl Far {
    /// `None` if the team has one island.
    pub fn new(team: &Team) -> Option<Self> {
        team.job.network.as_ref()?;
        let mut far = Self {
            leaders: Vec::new(),
            node: 0,
            ops: None,
            borrowers: Vec::new(),
            unsynced: 0,
            incoming: Vec::new(),
            reused: 0,
        };
        for (rank, node) in node_leaders(team).enumerate() {
            if node == far.leaders.len() {
                far.leaders.push(rank);
            }
            if rank == team.rank {
                far.node = node;
            }
        }
        (far.leaders.len() > 1).then_some(far)
    }

    fn leads(&self, team: &Team) -> bool {
        self.leaders[self.node] == team.rank
    }

    /// Runs a schedule among the leaders, if this PE is one.
    unsafe fn lead(
        &mut self,
        team: &Team,
        tag: u64,
        buffer: impl Into<ScheduleBuffer>,
        operator: Option<&Operator<'_>>,
        schedule: impl FnOnce(usize, usize) -> Vec<Step>,
    ) -> Result<()> {
        if !self.leads(team) {
            return Ok(());
        }
        let steps = schedule(self.node, self.leaders.len());
        // SAFETY: the caller's promise.
        unsafe {
            self.run(team, tag, steps, buffer.into(), (self.node, |far, node| far.leaders[node]), operator)
        }
    }

    pub fn barrier(&mut self, team: &Team, tag: u64) -> Result<()> {
        self.unsynced = 0;
        // SAFETY: a barrier's ranges are empty.
        unsafe { self.lead(team, tag, std::ptr::null_mut::<u8>(), None, schedule::barrier) }
    }

    /// Copies `buffer` from `root` to the leader of each other island.
    ///
    /// # Safety
    /// It is readable on the root and writable elsewhere, for `len` bytes.
    pub unsafe fn broadcast(
        &mut self,
        team: &Team,
        tag: u64,
        buffer: *mut u8,
        len: usize,
        root: usize,
    ) -> Result<()> {
        if self.unsynced > UNSYNCED_BYTES {
            self.barrier(team, tag)?;
        }
        self.unsynced += len + BYTES_PER_MESSAGE;
        let node_of = |rank| team.job.node_leaders[team.members.pe(rank)];
        let source = self
            .leaders
            .iter()
            .position(|&leader| node_of(leader) == node_of(root))
            .expect("every island has a leader");
        let speaker = |far: &Self, node: usize| if node == source { root } else { far.leaders[node] };
        if speaker(self, self.node) != team.rank {
            return Ok(());
        }
        let steps = schedule::broadcast(self.node, self.leaders.len(), source, len);
        // SAFETY: the caller's promise; the schedule only reads the root's buffer.
        unsafe { self.run(team, tag, steps, buffer.into(), (self.node, speaker), None) }
    }

    /// Combines the `len` bytes at `source` on all leaders into `dest`.
    ///
    /// # Safety
    /// `dest` is writable and `source` readable. They are equal, or disjoint and [large](schedule::LARGE).
    pub unsafe fn reduce(
        &mut self,
        team: &Team,
        tag: u64,
        (dest, source): (*mut u8, *const u8),
        len: usize,
        operator: &Operator<'_>,
    ) -> Result<()> {
        let buffer = ScheduleBuffer { start: dest, input: (source != dest).then_some(source) };
        // SAFETY: the caller's promise.
        unsafe {
            self.lead(team, tag, buffer, Some(operator), |me, count| {
                schedule::allreduce(me, count, len, operator.size)
            })
        }
    }

    /// A scan over the whole team, in one level: islands need not be consecutive in its order.
    ///
    /// # Safety
    /// `dest` is writable and `source` readable, for `len` bytes.
    pub unsafe fn scan(
        &mut self,
        team: &Team,
        tag: u64,
        (dest, source): (*mut u8, *const u8),
        len: usize,
        operator: &Operator<'_>,
        inclusive: bool,
    ) -> Result<()> {
        // The first PE only sends.
        self.unsynced += len + BYTES_PER_MESSAGE;
        let mut steps = schedule::scan(team.rank, team.size(), len, inclusive);
        if self.unsynced > UNSYNCED_BYTES {
            steps.extend(schedule::barrier(team.rank, team.size()));
            self.unsynced = 0;
        }

        let mut space = aligned(len);
        let work: *mut u8 = space.as_mut_ptr().cast();
        self.reused = work as usize;
        // SAFETY: the caller's promise, and `work` has room.
        unsafe {
            copy::bytes(work, source, len);
            self.run(team, tag, steps, work.into(), (team.rank, |_, rank| rank), Some(operator))?;
            if !inclusive && team.rank == 0 {
                space.fill(0);
            }
            copy::bytes(dest, space.as_ptr().cast(), len);
        }
        Ok(())
    }
}
