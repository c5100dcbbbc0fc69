//! Collectives between the nodes of a team, by running schedules over messages.

mod exchange;
mod steps;

use std::collections::hash_map::Entry;
use std::sync::Arc;

use oneside_transports::copy;
use oneside_transports::transport::CompletionCounter;
use rustc_hash::FxHashMap;

pub use self::steps::RENDEZVOUS;
use self::steps::ScheduleBuffer;
use super::schedule::{self, Step};
use super::{Buffers, Operator};
use crate::error::Result;
use crate::group::Group;

pub struct Far {
    /// The lowest rank of each node, in order. It sends and receives for its node.
    leaders: Vec<usize>,
    /// This PE's node.
    node: usize,
    /// The offers that have yet to be read, by their receivers.
    offers: Vec<(usize, Arc<CompletionCounter>)>,
    /// Nothing comes back for what is being sent, so it takes credit.
    is_one_way: bool,
    /// Where elements wait to be combined. Kept, since fresh pages cost more than the combining.
    incoming: Vec<u128>,
    /// A work buffer that changes right after a send. It is never lent, even if `malloc` took it from statics.
    reused: usize,
}

/// The node of each rank, numbered in order of their lowest ranks.
fn node_numbers(group: &Group) -> impl Iterator<Item = usize> {
    let mut numbers = FxHashMap::default();
    (0..group.size()).map(move |rank| {
        let next = numbers.len();
        match numbers.entry(group.job.node_leaders[group.members.pe(rank)]) {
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
    /// `None` if the team has one node.
    pub fn new(group: &Group) -> Option<Self> {
        group.job.network.as_ref()?;
        let mut far = Self {
            leaders: Vec::new(),
            node: 0,
            offers: Vec::new(),
            is_one_way: false,
            incoming: Vec::new(),
            reused: 0,
        };
        for (rank, node) in node_numbers(group).enumerate() {
            if node == far.leaders.len() {
                far.leaders.push(rank);
            }
            if rank == group.rank {
                far.node = node;
            }
        }
        (far.leaders.len() > 1).then_some(far)
    }

    fn leads(&self, group: &Group) -> bool {
        self.leaders[self.node] == group.rank
    }

    /// Runs a schedule among the leaders, if this PE is one.
    ///
    /// # Safety
    /// As for [`Far::run`].
    unsafe fn lead(
        &mut self,
        group: &Group,
        tag: u64,
        buffer: impl Into<ScheduleBuffer>,
        operator: Option<&Operator<'_>>,
        schedule: impl FnOnce(usize, usize) -> Vec<Step>,
    ) -> Result<()> {
        if !self.leads(group) {
            return Ok(());
        }
        let steps = schedule(self.node, self.leaders.len());
        // SAFETY: the buffer holds every range of the schedule.
        unsafe {
            self.run(group, tag, steps, buffer.into(), (self.node, |far, node| far.leaders[node]), operator)
        }
    }

    pub fn barrier(&mut self, group: &Group, tag: u64) -> Result<()> {
        // SAFETY: a barrier's ranges are empty.
        unsafe { self.lead(group, tag, std::ptr::null_mut::<u8>(), None, schedule::barrier) }
    }

    /// Copies `buffer` from `root` to the leader of each other node.
    ///
    /// # Safety
    /// It is readable on the root and writable elsewhere, for `len` bytes.
    pub unsafe fn broadcast(
        &mut self,
        group: &Group,
        tag: u64,
        buffer: *mut u8,
        len: usize,
        root: usize,
    ) -> Result<()> {
        let node_of = |rank| group.job.node_leaders[group.members.pe(rank)];
        let source = self
            .leaders
            .iter()
            .position(|&leader| node_of(leader) == node_of(root))
            .expect("every node has a leader");
        let delegate = |far: &Self, node: usize| if node == source { root } else { far.leaders[node] };
        if delegate(self, self.node) != group.rank {
            return Ok(());
        }
        let steps = schedule::broadcast(self.node, self.leaders.len(), source, len);
        self.is_one_way = true;
        // SAFETY: the caller lends the buffer, and the schedule only reads the root's buffer.
        unsafe { self.run(group, tag, steps, buffer.into(), (self.node, delegate), None) }
    }

    /// Combines the `len` bytes at `source` on all leaders into `dest`.
    ///
    /// # Safety
    /// `dest` is writable and `source` readable. They are equal, or disjoint and [large](schedule::LARGE).
    pub unsafe fn reduce(
        &mut self,
        group: &Group,
        tag: u64,
        Buffers { dest, source }: Buffers,
        len: usize,
        operator: &Operator<'_>,
    ) -> Result<()> {
        let buffer = ScheduleBuffer { start: dest, input: (source != dest).then_some(source) };
        // SAFETY: both buffers have the `len` bytes that the schedule ranges over, and are disjoint only if
        // large.
        unsafe {
            self.lead(group, tag, buffer, Some(operator), |me, count| {
                schedule::allreduce(me, count, len, operator.size)
            })
        }
    }

    /// A scan over the whole team, in one level: nodes need not be consecutive in its order.
    ///
    /// # Safety
    /// `dest` is writable and `source` readable, for `len` bytes.
    pub unsafe fn scan(
        &mut self,
        group: &Group,
        tag: u64,
        Buffers { dest, source }: Buffers,
        len: usize,
        operator: &Operator<'_>,
        inclusive: bool,
    ) -> Result<()> {
        // The first PE only sends.
        self.is_one_way = true;
        let steps = schedule::scan(group.rank, group.size(), len, inclusive);
        let mut space = aligned(len);
        let work = space.as_mut_ptr().cast::<u8>();
        self.reused = work as usize;
        // SAFETY: `source` is readable, and `work` has the `len` bytes that the schedule ranges over.
        unsafe {
            copy::bytes(work, source, len);
            self.run(group, tag, steps, work.into(), (group.rank, |_, rank| rank), Some(operator))?;
        }
        if !inclusive && group.rank == 0 {
            space.fill(0);
        }
        // SAFETY: `dest` is writable, and `space` is as long.
        unsafe { copy::bytes(dest, space.as_ptr().cast(), len) };
        Ok(())
    }
}
