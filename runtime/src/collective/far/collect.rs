//! Collects across nodes: each leader gathers its node's data, exchanges that, and hands the result back.

use std::ptr::null_mut;

use oneside_transports::copy;

use super::{CollectiveMessages, Far, StepBuffers, node_names, plan};
use crate::collective::Near;
use crate::collective::schedule::{self, SizedGather, TeamLayout};
use crate::error::{ErrorKind, Result};
use crate::group::Group;

/// Where counts may differ, a node's data travels with its lengths up to this size. More is worth the rounds
/// of a second exchange, which needs no copy on the way.
const CARRIED: usize = schedule::LARGE;

impl Far {
    /// Joins every `source` in the buffer that `dest` gives for their total length.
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
        let nowhere = |_| Ok(null_mut());
        if !self.leads(group) {
            // SAFETY: the source has `len` bytes.
            unsafe { near.collect(tag, nowhere, source, len) }?;
            // SAFETY: `dest` gives room for the total, all of which is the leader's part.
            return unsafe { near.collect(tag, dest, source, 0) };
        }
        // SAFETY: the source has `len` bytes, and `dest` gives room for the total.
        let (all, total) = unsafe {
            match uniform {
                true => self.collect_equal(group, near, tag, dest, (source, len)),
                false => self.collect_differing(group, near, tag, dest, (source, len)),
            }
        }?;
        // SAFETY: this PE's destination has the total.
        unsafe { near.collect(tag, nowhere, all, total) }
    }

    /// A leader's part up to its own result, which it gives.
    ///
    /// # Safety
    /// As for [`Far::collect`].
    unsafe fn collect_equal(
        &mut self,
        group: &Group,
        near: &mut Near,
        tag: u64,
        dest: impl FnOnce(usize) -> Result<*mut u8>,
        (source, len): (*const u8, usize),
    ) -> Result<(*mut u8, usize)> {
        let total =
            len.checked_mul(group.size()).ok_or(ErrorKind::Overflow { count: group.size(), size: len })?;
        let dest = dest(total)?;
        // SAFETY: the source has `len` bytes. So has every neighbour's, by the tag, and `own` has room for those.
        let fill = |own| unsafe { near.collect(tag, |_| Ok(own), source, len) };
        // SAFETY: the destination has `len` bytes for each PE.
        unsafe {
            self.exchange(group, tag, dest, |rank| rank * len, |layout, node| layout.before(node) * len, fill)
        }?;
        Ok((dest, total))
    }

    /// As [`Far::collect_equal`].
    ///
    /// # Safety
    /// As for [`Far::collect`].
    unsafe fn collect_differing(
        &mut self,
        group: &Group,
        near: &mut Near,
        tag: u64,
        dest: impl FnOnce(usize) -> Result<*mut u8>,
        (source, len): (*const u8, usize),
    ) -> Result<(*mut u8, usize)> {
        let mut gathered = Vec::new();
        let own = if near.is_alone() && len > 0 {
            // SAFETY: the source has `len` bytes, which nothing else uses during the call.
            unsafe { std::slice::from_raw_parts(source, len) }
        } else {
            let room = |len| {
                gathered = vec![0; len];
                Ok(gathered.as_mut_ptr())
            };
            // SAFETY: the source has `len` bytes, and `room` makes room for the node's.
            unsafe { near.collect(tag, room, source, len) }?;
            &gathered
        };
        let lens: Vec<_> = if near.is_alone() { vec![len] } else { near.collected_lens().collect() };
        let layout = self.layout.get_or_init(|| TeamLayout::new(node_names(group)));
        let carried = if own.len() <= CARRIED { own } else { &[] };
        let mut gather = SizedGather::new(layout, self.node, &[bytemuck::cast_slice(&lens), carried]);
        let messages = CollectiveMessages::new(group, tag);
        messages.run_rounds(&mut gather)?;

        let lens_len = |node| layout.members(node).len() * size_of::<usize>();
        let (mut offsets, mut starts) = (vec![0; group.size() + 1], vec![0; layout.nodes() + 1]);
        let mut is_all_carried = true;
        for node in 0..layout.nodes() {
            let block = gather.block(node).split_at_checked(lens_len(node));
            let (lens, data) = block.ok_or_else(|| messages.mismatch(self.leaders[node]))?;
            starts[node + 1] = starts[node];
            for (rank, len) in layout.members(node).zip(lens.chunks(size_of::<usize>())) {
                offsets[rank + 1] = bytemuck::pod_read_unaligned(len);
                starts[node + 1] += offsets[rank + 1];
            }
            is_all_carried &= data.len() == starts[node + 1] - starts[node];
        }
        (1..offsets.len()).for_each(|rank| offsets[rank] += offsets[rank - 1]);
        let (offset, total) = (|rank: usize| offsets[rank], offsets[group.size()]);
        let dest = dest(total)?;
        if is_all_carried {
            for node in 0..layout.nodes() {
                // SAFETY: the block's data was found as long as its lengths, and the destination has the total.
                unsafe { unpack(layout, node, gather.block(node)[lens_len(node)..].as_ptr(), dest, offset) };
            }
        } else {
            let fill = |to| {
                // SAFETY: the node's place is as long as its lengths, which are those of its data.
                unsafe { copy::bytes(to, own.as_ptr(), own.len()) };
                Ok(())
            };
            // SAFETY: the destination has the total, and both tables come from the same lengths.
            unsafe { self.exchange(group, tag, dest, offset, |_, node| starts[node], fill) }?;
        }
        Ok((dest, total))
    }

    /// Gives every leader all the data, in which that of a rank is at its `offset`. Taken node by node, that
    /// of a node is at its `start`. `fill` puts this node's where it is told.
    ///
    /// # Safety
    /// Both take one past the last for the total, for which `dest` is writable, and agree on every length.
    unsafe fn exchange(
        &mut self,
        group: &Group,
        tag: u64,
        dest: *mut u8,
        offset: impl Fn(usize) -> usize + Copy,
        start: impl Fn(&TeamLayout, usize) -> usize,
        fill: impl FnOnce(*mut u8) -> Result<()>,
    ) -> Result<()> {
        let layout = self.layout.get_or_init(|| TeamLayout::new(node_names(group)));
        let (start, is_in_order) = (|node| start(layout, node), layout.sweeps() == 1);
        let mut by_node = vec![0; if is_in_order { 0 } else { offset(group.size()) }];
        let all = if is_in_order { dest } else { by_node.as_mut_ptr() };
        fill(all.wrapping_add(start(self.node)))?;
        plan(&mut self.steps, schedule::allgather(self.node, layout.nodes(), start), |node| {
            self.leaders[node]
        });
        let buffers = StepBuffers::moving(all, &mut self.work);
        // SAFETY: the steps stay inside the total, for which `all` has room.
        unsafe { CollectiveMessages::new(group, tag).run_steps(&self.steps, buffers) }?;
        for node in (0..layout.nodes()).filter(|_| !is_in_order) {
            // SAFETY: the node's data is at its start, and the destination has the total.
            unsafe { unpack(layout, node, all.wrapping_add(start(node)), dest, offset) };
        }
        Ok(())
    }
}

/// Copies the data of each PE on `node` to its `offset` in `dest`.
///
/// # Safety
/// Their data follow each other at `from`, each as long as from its offset to the next, which `dest` has.
unsafe fn unpack(
    layout: &TeamLayout,
    node: usize,
    mut from: *const u8,
    dest: *mut u8,
    offset: impl Fn(usize) -> usize,
) {
    for rank in layout.members(node) {
        let len = offset(rank + 1) - offset(rank);
        // SAFETY: this PE's data is next at `from`, and the destination has its place.
        unsafe { copy::bytes(dest.wrapping_add(offset(rank)), from, len) };
        from = from.wrapping_add(len);
    }
}
