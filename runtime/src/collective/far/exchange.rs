//! Collects and all-to-alls between islands.

use oneside_transports::copy;

use super::{Far, node_leaders};
use crate::collective::{Near, Runs, schedule};
use crate::error::Result;
use crate::group::Group;

impl Far {
    /// Gathers each island's data on its leader, exchanges that, and hands the result to the island.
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
        let mut own: Vec<u8> = Vec::new();
        let room = |len| {
            own.resize(if leads { len } else { 0 }, 0);
            Ok(if leads { own.as_mut_ptr() } else { std::ptr::null_mut() })
        };
        // SAFETY: the caller's promise, and each buffer below is made as long as its ranges.
        unsafe {
            let own_lens = near.collect(tag, room, source, len)?;
            // The ranks island by island, which is how the data is exchanged.
            let mut order: Vec<(usize, usize)> = node_leaders(group).zip(0..).collect();
            order.sort_unstable();
            let first = |node| order.partition_point(|entry| entry.0 < node);
            let mut lens = vec![len; order.len()];
            if !uniform {
                lens[first(self.node)..][..own_lens.len()].copy_from_slice(&own_lens);
                let exchange = |me, count| schedule::allgather(me, count, |node| 8 * first(node));
                self.lead(group, tag, lens.as_mut_ptr().cast::<u8>(), None, exchange)?;
                near.broadcast(tag, lens.as_mut_ptr().cast(), 8 * lens.len(), 0, || ())?;
            }
            let starts: Vec<usize> = [0]
                .into_iter()
                .chain(lens.iter().scan(0, |end, len| {
                    *end += len;
                    Some(*end)
                }))
                .collect();
            let total = starts[lens.len()];
            let dest = dest(total)?;
            if leads {
                let in_order = order.is_sorted_by_key(|entry| entry.1);
                let mut unordered: Vec<u8> = vec![0; if in_order { 0 } else { total }];
                let all = if in_order { dest } else { unordered.as_mut_ptr() };
                copy::bytes(all.wrapping_add(starts[first(self.node)]), own.as_ptr(), own.len());
                self.lead(group, tag, all, None, |me, count| {
                    schedule::allgather(me, count, |node| starts[first(node)])
                })?;
                if !in_order {
                    let mut by_rank: Vec<usize> = (0..order.len()).collect();
                    by_rank.sort_unstable_by_key(|&index| order[index].1);
                    by_rank.into_iter().fold(dest, |to, index| {
                        copy::bytes(to, all.add(starts[index]), lens[index]);
                        to.wrapping_add(lens[index])
                    });
                }
            }
            near.broadcast(tag, dest, total, 0, || ())
        }
    }

    /// Exchanges runs with every PE that is not near.
    ///
    /// # Safety
    /// `dest` is writable and `source` readable, for a run per PE.
    pub unsafe fn alltoall(&mut self, group: &Group, tag: u64, dest: Runs, source: Runs) -> Result<()> {
        /// How far the sends run ahead of the receives, which bounds what piles up at any PE.
        const AHEAD: usize = 32;
        let (size, len) = (group.size(), source.count * source.size);
        let mut space: Vec<u8> = vec![0; if source.stride == 1 && dest.stride == 1 { 0 } else { len }];
        let packed = Runs { base: space.as_mut_ptr(), stride: 1, ..source };
        self.reused = packed.base as usize;
        let far = |rank| Some(rank % size).filter(|&rank| !group.job.near.contains(group.members.pe(rank)));
        for first in (1..size).step_by(AHEAD) {
            let distances = first..size.min(first + AHEAD);
            // SAFETY: the caller's promise, and `packed` has room for a run wherever it is used.
            unsafe {
                for rank in distances.clone().filter_map(|distance| far(group.rank + distance)) {
                    if source.stride != 1 {
                        packed.fill(source.run(rank));
                    }
                    self.send(
                        group,
                        rank,
                        tag,
                        if source.stride == 1 { source.run(rank).base } else { packed.base },
                        len,
                    )?;
                }
                for rank in distances.filter_map(|distance| far(group.rank + size - distance)) {
                    self.receive(
                        group,
                        rank,
                        tag,
                        if dest.stride == 1 { dest.run(rank).base } else { packed.base },
                        len,
                    )?;
                    if dest.stride != 1 {
                        dest.run(rank).fill(packed);
                    }
                }
            }
        }
        self.reclaim(group)
    }
}
