//! All-to-alls across nodes: short runs in bundles from node to node, and long ones from PE to PE.

use super::{CollectiveMessages, Far, node_names, work_space};
use crate::collective::near::NodeBuffers;
use crate::collective::schedule::{AHEAD, BundlePlan, LayoutPosition, TeamLayout};
use crate::collective::{Near, Runs};
use crate::error::Result;
use crate::group::Group;

impl Far {
    /// Gives each PE its run of every PE's source.
    ///
    /// # Safety
    /// `dest` is writable and `source` readable, for a run per PE.
    pub unsafe fn alltoall(
        &mut self,
        group: &Group,
        near: &mut Near,
        tag: u64,
        dest: Runs,
        source: Runs,
    ) -> Result<()> {
        let layout = self.layout.get_or_init(|| TeamLayout::new(node_names(group)));
        let place = LayoutPosition { layout, node: self.node, index: near.index() };
        let mut messages = CollectiveMessages::new(group, tag);
        let Some(plan) = BundlePlan::new(place, source.count * source.size) else {
            // SAFETY: both buffers have a run for each PE.
            unsafe { exchange_runs(group, &mut messages, dest, source, &mut self.work) }?;
            // SAFETY: both buffers have a run for each PE.
            return unsafe { near.alltoall(tag, dest, source, group.rank, group.size()) };
        };
        let exchange = |buffers: NodeBuffers<'_>| {
            // SAFETY: every PE of the node has lent a run for each PE, in both of its buffers.
            unsafe { exchange_bundles(plan, &messages, buffers, &mut self.work) }?;
            for (index, rank) in layout.members(place.node).enumerate() {
                // SAFETY: both runs are lent, and no bundle has a run from this node.
                unsafe { buffers.dest(place.index).run(rank).fill(buffers.source(index).run(group.rank)) };
            }
            Ok(())
        };
        // SAFETY: both buffers have a run for each PE.
        unsafe { near.lend(tag, dest, source, group.size(), exchange) }
    }
}

/// Packs and unpacks this PE's share of its node's bundles.
///
/// # Safety
/// All the `buffers` have a run for each PE of the plan's team.
unsafe fn exchange_bundles(
    plan: BundlePlan<'_>,
    messages: &CollectiveMessages<'_>,
    buffers: NodeBuffers<'_>,
    work: &mut Vec<u128>,
) -> Result<()> {
    let like = Runs { stride: 1, ..buffers.source(0) };
    for batch in plan.batches() {
        for bundle in plan.outgoing(batch.clone()) {
            let bytes = work_space(work, like.span(bundle.runs().len()));
            let packed = Runs { base: bytes.as_mut_ptr(), ..like };
            for (at, (index, rank)) in bundle.runs().enumerate() {
                // SAFETY: the work space has room for every run, and the source has one for `rank`.
                unsafe { packed.run(at).fill(buffers.source(index).run(rank)) };
            }
            messages.send_copy(bundle.peer, bytes)?;
        }
        for bundle in plan.incoming(batch) {
            let mut bytes = messages.receive_copy(bundle.peer, Some(like.span(bundle.runs().len())))?;
            let packed = Runs { base: bytes.as_mut_ptr(), ..like };
            for (at, (index, rank)) in bundle.runs().enumerate() {
                // SAFETY: the message has every run, and no other bundle has this one of the destination.
                unsafe { buffers.dest(index).run(rank).fill(packed.run(at)) };
            }
        }
    }
    Ok(())
}

/// Exchanges a run with every PE that is not near.
///
/// # Safety
/// `dest` is writable and `source` readable, for a run per PE.
unsafe fn exchange_runs(
    group: &Group,
    messages: &mut CollectiveMessages<'_>,
    dest: Runs,
    source: Runs,
    work: &mut Vec<u128>,
) -> Result<()> {
    let (size, len) = (group.size(), source.count * source.size);
    let bytes = work_space(work, if source.stride == 1 && dest.stride == 1 { 0 } else { len });
    let packed = |bytes: &mut [u8]| Runs { base: bytes.as_mut_ptr(), stride: 1, ..source };
    let far = |rank| Some(rank % size).filter(|&rank| !group.job.near.contains(group.members.pe(rank)));
    for first in (1..size).step_by(AHEAD) {
        let distances = first..size.min(first + AHEAD);
        for rank in distances.clone().filter_map(|distance| far(group.rank + distance)) {
            if source.stride == 1 {
                // SAFETY: the source has a run for `rank`, and is reclaimed below.
                unsafe { messages.send(rank, source.run(rank).base, len) }?;
            } else {
                // SAFETY: the source has a run for `rank`, and the work space room for one.
                unsafe { packed(bytes).fill(source.run(rank)) };
                messages.send_copy(rank, bytes)?;
            }
        }
        for rank in distances.filter_map(|distance| far(group.rank + size - distance)) {
            let landing = if dest.stride == 1 { dest.run(rank) } else { packed(bytes) };
            // SAFETY: the destination has a run for `rank`, and if it is strided the work space has room for one.
            unsafe { messages.receive(rank, landing.base, len) }?;
            if dest.stride != 1 {
                // SAFETY: the run has just landed, and the destination has one for `rank`.
                unsafe { dest.run(rank).fill(landing) };
            }
        }
    }
    messages.reclaim()
}
