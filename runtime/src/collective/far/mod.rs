//! Collectives between the nodes of a team, by running schedules over messages.

mod alltoall;
mod collect;
mod messages;
mod notices;
mod scan;

use std::cell::OnceCell;

use self::messages::{CollectiveMessages, StepBuffers};
use super::schedule::{self, Step, TeamLayout};
use super::{Buffers, Operator};
use crate::error::Result;
use crate::group::Group;

/// What this PE keeps for the collectives of a team that spans nodes.
pub struct Far {
    /// The lowest rank of each node, in order. It sends and receives for its node.
    leaders: Vec<usize>,
    /// This PE's node.
    node: usize,
    /// This PE's part in a barrier.
    barrier: Box<[Step]>,
    /// Room for its part in another schedule.
    steps: Vec<Step>,
    /// Made by the first collective that needs every rank's place.
    layout: OnceCell<TeamLayout>,
    /// With each PE as a node of its own.
    flat_layout: OnceCell<TeamLayout>,
    /// Where elements are packed and combined. Kept, since fresh pages cost more than that.
    work: Vec<u128>,
}

/// A name for the node of each rank.
fn node_names(group: &Group) -> impl Iterator<Item = u32> {
    (0..group.size()).map(|rank| group.job.node_leaders[group.members.pe(rank)])
}

/// `len` bytes of `work`, with the alignment that foreign kernels may count on.
fn work_space(work: &mut Vec<u128>, len: usize) -> &mut [u8] {
    if work.len() < len.div_ceil(16) {
        *work = vec![0; len.div_ceil(16)];
    }
    &mut bytemuck::cast_slice_mut(work)[..len]
}

/// Fills `steps` with those of `schedule`, with the rank that acts for each node in place of the node.
fn plan(steps: &mut Vec<Step>, schedule: impl Iterator<Item = Step>, delegate: impl Fn(usize) -> usize) {
    steps.clear();
    schedule.for_each(|step| steps.push(Step { peer: delegate(step.peer), ..step }));
}

impl Far {
    /// `None` if the team has one node.
    pub fn new(group: &Group) -> Option<Self> {
        group.job.network.as_ref()?;
        let (mut leaders, mut own_node, mut barrier) = (Vec::new(), 0, Vec::new());
        for (rank, node) in schedule::number_nodes(node_names(group)).enumerate() {
            if node == leaders.len() {
                leaders.push(rank);
            }
            if rank == group.rank {
                own_node = node;
            }
        }
        if leaders[own_node] == group.rank {
            plan(&mut barrier, schedule::barrier(own_node, leaders.len()), |node| leaders[node]);
        }
        (leaders.len() > 1).then(|| Self {
            leaders,
            node: own_node,
            barrier: barrier.into(),
            steps: Vec::new(),
            layout: OnceCell::new(),
            flat_layout: OnceCell::new(),
            work: Vec::new(),
        })
    }

    fn leads(&self, group: &Group) -> bool {
        self.leaders[self.node] == group.rank
    }

    /// Waits for the other leaders, if this PE is one.
    pub fn barrier(&mut self, group: &Group, tag: u64) -> Result<()> {
        let nothing = StepBuffers::moving(std::ptr::null_mut(), &mut self.work);
        // SAFETY: a barrier's steps have no bytes.
        unsafe { CollectiveMessages::new(group, tag).run_steps(&self.barrier, nothing) }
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
        let is_near_root = node_of(group.rank) == node_of(root);
        if group.rank != if is_near_root { root } else { self.leaders[self.node] } {
            return Ok(());
        }
        let source = self.leaders.iter().position(|&leader| node_of(leader) == node_of(root));
        let source = source.expect("every node has a leader");
        let schedule = schedule::broadcast(self.node, self.leaders.len(), source, len);
        plan(&mut self.steps, schedule, |node| if node == source { root } else { self.leaders[node] });
        let messages = CollectiveMessages::new(group, tag).one_way(true);
        // SAFETY: the steps stay inside the caller's `len` bytes, and the root's only send.
        unsafe { messages.run_steps(&self.steps, StepBuffers::moving(buffer, &mut self.work)) }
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
        if !self.leads(group) {
            return Ok(());
        }
        let schedule = schedule::allreduce(self.node, self.leaders.len(), len, operator.size);
        plan(&mut self.steps, schedule, |node| self.leaders[node]);
        let input = (source != dest).then_some(source);
        let buffers = StepBuffers { start: dest, input, operator: Some(operator), work: &mut self.work };
        // SAFETY: the steps stay inside the caller's `len` bytes.
        unsafe { CollectiveMessages::new(group, tag).run_steps(&self.steps, buffers) }
    }
}
