//! Collectives between the islands of a team, by running schedules over messages.
//!
//! A message ends with the collective's tag and a byte that says whether it holds the data or, for a large
//! range of symmetric memory, only the place from which the receiver reads it.

use std::collections::hash_map::Entry;
use std::ops::Range;

use oneside_symheap::Place;
use oneside_transports::{Lane, Mode, Remote, Shape, copy};
use rustc_hash::FxHashMap;

use super::near::Near;
use super::schedule::{self, Step};
use super::{Operator, Runs};
use crate::error::{ErrorKind, Result};
use crate::raw::Team;

/// From this size, symmetric memory is read in place rather than copied into packets.
const RENDEZVOUS: usize = 256 << 10;
static_assertions::const_assert!(RENDEZVOUS >= schedule::LARGE);
/// A root does not wait for its receivers, so they meet after this much to bound what can pile up.
const UNSYNCED_BYTES: usize = 4 << 20;
const BYTES_PER_MESSAGE: usize = 4 << 10;
const DATA: u8 = 0;
const PLACE: u8 = 1;

pub struct Far {
    /// The lowest rank of each island, in order. It speaks for its island.
    leaders: Vec<usize>,
    /// This PE's island.
    island: usize,
    lane: Option<Box<dyn Lane>>,
    /// The PEs that have yet to say that they have read what was lent to them.
    borrowers: Vec<usize>,
    unsynced: usize,
    /// Where elements wait to be combined. Kept, since fresh pages cost more than the combining.
    incoming: Vec<u128>,
    /// A work buffer that changes right after a send. It is never lent, even if `malloc` took it from statics.
    reused: usize,
}

/// The island of each rank, numbered in order of their lowest ranks.
fn islands(team: &Team) -> impl Iterator<Item = usize> {
    let mut numbers: FxHashMap<u32, usize> = FxHashMap::default();
    (0..team.size()).map(move |rank: usize| {
        let next: usize = numbers.len();
        match numbers.entry(team.job.islands[team.members.pe(rank)]) {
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
        let mut far: Self = Self {
            leaders: Vec::new(),
            island: 0,
            lane: None,
            borrowers: Vec::new(),
            unsynced: 0,
            incoming: Vec::new(),
            reused: 0,
        };
        for (rank, island) in islands(team).enumerate() {
            if island == far.leaders.len() {
                far.leaders.push(rank);
            }
            if rank == team.rank {
                far.island = island;
            }
        }
        (far.leaders.len() > 1).then_some(far)
    }

    fn leads(&self, team: &Team) -> bool {
        self.leaders[self.island] == team.rank
    }

    /// Sends the `len` bytes at `from`. They may be lent until [`Far::reclaim`].
    unsafe fn send(&mut self, team: &Team, rank: usize, tag: u64, from: *const u8, len: usize) -> Result<()> {
        let may_lend: bool = len >= RENDEZVOUS && from as usize != self.reused;
        let (pe, tag): (usize, [u8; 8]) = (team.members.pe(rank), tag.to_le_bytes());
        if let Some(Place { segment, offset }) =
            team.job.segments.locate(from as usize, len).filter(|_: &Place| may_lend)
        {
            self.borrowers.push(pe);
            return team.job.send(
                pe,
                team.id,
                &[bytemuck::bytes_of(&[segment, offset, len]), &tag, &[PLACE]],
            );
        }
        // SAFETY: the caller of the collective vouched that the bytes are readable, and left alone.
        let data: &[u8] = if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(from, len) } };
        team.job.send(pe, team.id, &[data, &tag, &[DATA]])
    }

    /// Receives `len` bytes into `to`.
    unsafe fn receive(&mut self, team: &Team, rank: usize, tag: u64, to: *mut u8, len: usize) -> Result<()> {
        let pe: usize = team.members.pe(rank);
        let message: Vec<u8> = team.job.receive(pe, team.id);
        let mismatch = || ErrorKind::Mismatch { other: pe };
        let (&form, rest): (&u8, &[u8]) = message.split_last().ok_or_else(mismatch)?;
        let body: &[u8] = rest.strip_suffix(&tag.to_le_bytes()).ok_or_else(mismatch)?;
        if form == DATA && body.len() == len {
            // SAFETY: the caller of the collective vouched that `to` is writable.
            unsafe { copy::bytes(to, body.as_ptr(), len) };
            return Ok(());
        }
        let [segment, offset, sent]: [usize; 3] =
            bytemuck::try_pod_read_unaligned(body).map_err(|_| mismatch())?;
        let place: Place = Place { segment, offset };
        team.job
            .segments
            .address(place, len)
            .filter(|_: &*mut u8| form == PLACE && sent == len)
            .ok_or_else(mismatch)?;
        if self.lane.is_none() {
            self.lane = Some(team.job.open_lane(false)?);
        }
        let lane: &dyn Lane = self.lane.as_deref().expect("opened above");
        // SAFETY: the place was just checked, and the caller of the collective vouched for `to`.
        unsafe { lane.read(Remote { pe, place }, to, Shape::contiguous(len), Mode::Blocking) }?;
        team.job.send(pe, team.id ^ 1, &[])
    }

    /// Waits until all that was lent has been read.
    fn reclaim(&mut self, team: &Team) {
        for pe in self.borrowers.drain(..) {
            team.job.receive(pe, team.id ^ 1);
        }
    }

    /// Runs `steps` on `buffer`. `rank_of` names the PEs of the schedule, in which this one is `me`.
    ///
    /// No schedule for a symmetric buffer changes a large range that it has sent before the receiver has
    /// shown, by what it sends back, that it has read it.
    unsafe fn run(
        &mut self,
        team: &Team,
        tag: u64,
        steps: Vec<Step>,
        buffer: *mut u8,
        (me, rank_of): (usize, impl Fn(&Self, usize) -> usize),
        operator: Option<&Operator<'_>>,
    ) -> Result<()> {
        let at = |range: &Range<usize>| buffer.wrapping_add(range.start);
        for step in steps {
            // SAFETY: a schedule stays inside the buffer, for which the caller of the collective vouched.
            unsafe {
                match step {
                    Step::Send(to, range) => {
                        self.send(team, rank_of(self, to), tag, at(&range), range.len())?
                    }
                    Step::Receive(from, range) => {
                        self.receive(team, rank_of(self, from), tag, at(&range), range.len())?
                    }
                    Step::Combine(from, range) => {
                        let (operator, len): (&Operator<'_>, usize) =
                            (operator.expect("only reductions combine"), range.len());
                        if self.incoming.len() < len.div_ceil(16) {
                            self.incoming = aligned(len);
                        }
                        let theirs: *mut u8 = self.incoming.as_mut_ptr().cast();
                        self.receive(team, rank_of(self, from), tag, theirs, len)?;
                        // Order keeps the bits alike where two PEs combine the same range, which is then small.
                        if from < me && len < schedule::LARGE {
                            operator.fold(theirs, at(&range), len);
                            copy::bytes(at(&range), theirs, len);
                        } else {
                            operator.fold(at(&range), theirs, len);
                        }
                    }
                }
            }
        }
        self.reclaim(team);
        Ok(())
    }

    /// Runs a schedule among the leaders, if this PE is one.
    unsafe fn lead(
        &mut self,
        team: &Team,
        tag: u64,
        buffer: *mut u8,
        operator: Option<&Operator<'_>>,
        schedule: impl FnOnce(usize, usize) -> Vec<Step>,
    ) -> Result<()> {
        if !self.leads(team) {
            return Ok(());
        }
        let steps: Vec<Step> = schedule(self.island, self.leaders.len());
        // SAFETY: the caller's promise.
        unsafe {
            self.run(
                team,
                tag,
                steps,
                buffer,
                (self.island, |far: &Self, island: usize| far.leaders[island]),
                operator,
            )
        }
    }

    pub fn barrier(&mut self, team: &Team, tag: u64) -> Result<()> {
        self.unsynced = 0;
        // SAFETY: a barrier's ranges are empty.
        unsafe { self.lead(team, tag, std::ptr::null_mut(), None, schedule::barrier) }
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
        let island_of = |rank: usize| team.job.islands[team.members.pe(rank)];
        let source: usize = self
            .leaders
            .iter()
            .position(|&leader: &usize| island_of(leader) == island_of(root))
            .expect("every island has a leader");
        let speaker = |far: &Self, island: usize| if island == source { root } else { far.leaders[island] };
        if speaker(self, self.island) != team.rank {
            return Ok(());
        }
        let steps: Vec<Step> = schedule::broadcast(self.island, self.leaders.len(), source, len);
        // SAFETY: the caller's promise; the schedule only reads the root's buffer.
        unsafe { self.run(team, tag, steps, buffer, (self.island, speaker), None) }
    }

    /// Combines the `len` bytes at `buffer` on all leaders, in place.
    ///
    /// # Safety
    /// They are writable.
    pub unsafe fn reduce(
        &mut self,
        team: &Team,
        tag: u64,
        buffer: *mut u8,
        len: usize,
        operator: &Operator<'_>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.lead(team, tag, buffer, Some(operator), |me: usize, count: usize| {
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
        let mut steps: Vec<Step> = schedule::scan(team.rank, team.size(), len, inclusive);
        if self.unsynced > UNSYNCED_BYTES {
            steps.extend(schedule::barrier(team.rank, team.size()));
            self.unsynced = 0;
        }

        let mut space: Vec<u128> = aligned(len);
        let work: *mut u8 = space.as_mut_ptr().cast();
        self.reused = work as usize;
        // SAFETY: the caller's promise, and `work` has room.
        unsafe {
            copy::bytes(work, source, len);
            self.run(team, tag, steps, work, (team.rank, |_: &Self, rank: usize| rank), Some(operator))?;
            if !inclusive && team.rank == 0 {
                space.fill(0);
            }
            copy::bytes(dest, space.as_ptr().cast(), len);
        }
        Ok(())
    }

    /// Gathers each island's data on its leader, exchanges that, and hands the result to the island.
    ///
    /// # Safety
    /// `source` is readable for `len` bytes, and what `dest` gives is writable.
    pub unsafe fn collect(
        &mut self,
        team: &Team,
        near: &mut Near,
        tag: u64,
        dest: impl FnOnce(usize) -> Result<*mut u8>,
        (source, len): (*const u8, usize),
        uniform: bool,
    ) -> Result<()> {
        let leads: bool = self.leads(team);
        let mut own: Vec<u8> = Vec::new();
        let room = |len: usize| {
            own.resize(if leads { len } else { 0 }, 0);
            Ok(if leads { own.as_mut_ptr() } else { std::ptr::null_mut() })
        };
        // SAFETY: the caller's promise, and each buffer below is made as long as its ranges.
        unsafe {
            let own_lens: Vec<usize> = near.collect(tag, room, source, len)?;
            // The ranks island by island, which is how the data is exchanged.
            let mut order: Vec<(usize, usize)> = islands(team).zip(0..).collect();
            order.sort_unstable();
            let first = |island: usize| order.partition_point(|entry: &(usize, usize)| entry.0 < island);
            let mut lens: Vec<usize> = vec![len; order.len()];
            if !uniform {
                lens[first(self.island)..][..own_lens.len()].copy_from_slice(&own_lens);
                let exchange = |me: usize, count: usize| {
                    schedule::allgather(me, count, |island: usize| 8 * first(island))
                };
                self.lead(team, tag, lens.as_mut_ptr().cast(), None, exchange)?;
                near.broadcast(tag, lens.as_mut_ptr().cast(), 8 * lens.len(), 0, || ())?;
            }
            let starts: Vec<usize> = [0]
                .into_iter()
                .chain(lens.iter().scan(0, |end: &mut usize, len: &usize| {
                    *end += len;
                    Some(*end)
                }))
                .collect();
            let total: usize = starts[lens.len()];
            let dest: *mut u8 = dest(total)?;
            if leads {
                let in_order: bool = order.is_sorted_by_key(|entry: &(usize, usize)| entry.1);
                let mut unordered: Vec<u8> = vec![0; if in_order { 0 } else { total }];
                let all: *mut u8 = if in_order { dest } else { unordered.as_mut_ptr() };
                copy::bytes(all.wrapping_add(starts[first(self.island)]), own.as_ptr(), own.len());
                self.lead(team, tag, all, None, |me: usize, count: usize| {
                    schedule::allgather(me, count, |island: usize| starts[first(island)])
                })?;
                if !in_order {
                    let mut by_rank: Vec<usize> = (0..order.len()).collect();
                    by_rank.sort_unstable_by_key(|&index: &usize| order[index].1);
                    by_rank.into_iter().fold(dest, |to: *mut u8, index: usize| {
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
    pub unsafe fn alltoall(&mut self, team: &Team, tag: u64, dest: Runs, source: Runs) -> Result<()> {
        /// How far the sends run ahead of the receives, which bounds what piles up at any PE.
        const AHEAD: usize = 32;
        let (size, len): (usize, usize) = (team.size(), source.count * source.size);
        let mut space: Vec<u8> = vec![0; if source.stride == 1 && dest.stride == 1 { 0 } else { len }];
        let packed: Runs = Runs { base: space.as_mut_ptr(), stride: 1, ..source };
        self.reused = packed.base as usize;
        let far = |rank: usize| {
            Some(rank % size).filter(|&rank: &usize| !team.job.near.contains(team.members.pe(rank)))
        };
        for first in (1..size).step_by(AHEAD) {
            let distances: Range<usize> = first..size.min(first + AHEAD);
            // SAFETY: the caller's promise, and `packed` has room for a run wherever it is used.
            unsafe {
                for rank in distances.clone().filter_map(|distance: usize| far(team.rank + distance)) {
                    if source.stride != 1 {
                        packed.fill(source.run(rank));
                    }
                    self.send(
                        team,
                        rank,
                        tag,
                        if source.stride == 1 { source.run(rank).base } else { packed.base },
                        len,
                    )?;
                }
                for rank in distances.filter_map(|distance: usize| far(team.rank + size - distance)) {
                    self.receive(
                        team,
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
        self.reclaim(team);
        Ok(())
    }
}
