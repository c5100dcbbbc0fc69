//! Collects and all-to-alls between nodes.

use oneside_transports::copy;

use super::{Far, node_numbers};
use crate::collective::{Near, Runs, schedule};
use crate::error::Result;
use crate::group::Group;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RankOnNode {
    node: usize,
    rank: usize,
}

impl Far {
    /// Gathers each node's data on its leader, exchanges that, and hands the result to the node.
    ///
    /// # Safety
    /// `source` is readable for `len` bytes, and what `dest` gives is writable.
    pub unsafe fn collect(
        &mut self,
        group: &Group,
        near: &mut Near,
        tag: u64,
        dest: impl FnOnce(usize) -> Result<*mut u8>,
        (source, len): (*const u8, usize),
        uniform: bool,
    ) -> Result<()> {
        let leads = self.leads(group);
        let mut own = Vec::new();
        let room = |len| {
            own.resize(if leads { len } else { 0 }, 0);
            Ok(if leads { own.as_mut_ptr() } else { std::ptr::null_mut() })
        };
        // SAFETY: `source` is readable, and `room` gives null or makes room for the total.
        let own_lens = unsafe { near.collect(tag, room, source, len) }?;
        // The ranks node by node, which is how the data is exchanged.
        let mut order: Vec<_> =
            node_numbers(group).zip(0..).map(|(node, rank)| RankOnNode { node, rank }).collect();
        order.sort_unstable();
        let first = |node| order.partition_point(|entry| entry.node < node);
        let mut lens = vec![len; order.len()];
        if !uniform {
            lens[first(self.node)..][..own_lens.len()].copy_from_slice(&own_lens);
            let exchange = |me, count| schedule::allgather(me, count, |node| 8 * first(node));
            // SAFETY: `lens` has 8 bytes for each rank, which is what both exchange.
            unsafe {
                self.lead(group, tag, lens.as_mut_ptr().cast::<u8>(), None, exchange)?;
                near.broadcast(tag, lens.as_mut_ptr().cast(), 8 * lens.len(), 0, || ())?;
            }
        }
        let mut starts = vec![0];
        lens.iter().for_each(|len| starts.push(starts[starts.len() - 1] + len));
        let total = starts[lens.len()];
        let dest = dest(total)?;
        if leads {
            let in_order = order.is_sorted_by_key(|entry| entry.rank);
            let mut unordered = vec![0; if in_order { 0 } else { total }];
            let all = if in_order { dest } else { unordered.as_mut_ptr() };
            let exchange = |me, count| schedule::allgather(me, count, |node| starts[first(node)]);
            // SAFETY: `all` has the `total` bytes that the schedule ranges over, and this node's part is `own`.
            unsafe {
                copy::bytes(all.wrapping_add(starts[first(self.node)]), own.as_ptr(), own.len());
                self.lead(group, tag, all, None, exchange)?;
            }
            if !in_order {
                let mut by_rank: Vec<_> = (0..order.len()).collect();
                by_rank.sort_unstable_by_key(|&index| order[index].rank);
                by_rank.into_iter().fold(dest, |to, index| {
                    // SAFETY: each part is copied once, so together they fill the `total` bytes of both.
                    unsafe { copy::bytes(to, all.add(starts[index]), lens[index]) };
                    to.wrapping_add(lens[index])
                });
            }
        }
        // SAFETY: `dest` has room for the total, which the leader has filled.
        unsafe { near.broadcast(tag, dest, total, 0, || ()) }
    }

    /// Exchanges runs with every PE that is not near.
    ///
    /// # Safety
    /// `dest` is writable and `source` readable, for a run per PE.
    pub unsafe fn alltoall(&mut self, group: &Group, tag: u64, dest: Runs, source: Runs) -> Result<()> {
        /// How far the sends run ahead of the receives, which bounds what piles up at any PE.
        const AHEAD: usize = 32;
        let (size, len) = (group.size(), source.count * source.size);
        let mut space = vec![0; if source.stride == 1 && dest.stride == 1 { 0 } else { len }];
        let packed = Runs { base: space.as_mut_ptr(), stride: 1, ..source };
        self.reused = packed.base as usize;
        let far = |rank| Some(rank % size).filter(|&rank| !group.job.near.contains(group.members.pe(rank)));
        for first in (1..size).step_by(AHEAD) {
            let distances = first..size.min(first + AHEAD);
            for rank in distances.clone().filter_map(|distance| far(group.rank + distance)) {
                let from = if source.stride == 1 { source.run(rank) } else { packed };
                if source.stride != 1 {
                    // SAFETY: `source` has a run for each PE, and with such a stride `packed` has room for one.
                    unsafe { packed.fill(source.run(rank)) };
                }
                // SAFETY: the run is readable. It is the reused buffer, or stays until the reclaim below.
                unsafe { self.send(group, rank, tag, from.base, len) }?;
            }
            for rank in distances.filter_map(|distance| far(group.rank + size - distance)) {
                let to = if dest.stride == 1 { dest.run(rank) } else { packed };
                // SAFETY: `dest` has a run for each PE, and with any other stride `packed` has room for one.
                unsafe { self.receive(group, rank, tag, to.base, len) }?;
                if dest.stride != 1 {
                    // SAFETY: `packed` holds a run, and `dest` has one for each PE.
                    unsafe { dest.run(rank).fill(packed) };
                }
            }
        }
        self.reclaim(group)
    }
}
