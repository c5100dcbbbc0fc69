//! The barrier of a team's near PEs: three slots for each, in the scratch space of the first.
//!
//! A PE writes only its own slots, and uses them in turn. It can be one sync ahead of another but
//! never two, so what it posted stays readable until the readers enter their next sync. A small
//! payload shares the cache line of the flag.
//!
//! Two slots would be correct. Nobody reads the third, so its owner takes that line back from the readers' caches
//! meanwhile, and an arrival costs one pass of a line instead of two.

use std::cell::{Cell, UnsafeCell};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering, fence};
use std::time::{Duration, Instant};

use oneside_transports::wait::WakeFlag;
use oneside_transports::{copy, prefetch};

use crate::error::{ErrorKind, Result};
use crate::job::{HandlerNumber, Job, ScratchBlock, WaitReason};

/// The most bytes that a PE can post.
pub const PAYLOAD: usize = 240;
const SLOTS: usize = 3;
/// With a core each, a PE reads this many flags in a round, its own included.
const RADIX: usize = 8;
/// A stamp is the sync's number above this many bits of round.
const ROUND_BITS: u32 = 6;
/// About what it takes for a few PEs to have their turns on a core.
const CORE_KEPT: Duration = Duration::from_micros(5);

/// An atomic word, so that the model can put its own in its place.
trait AtomicWord {
    fn get(&self, order: Ordering) -> u64;
    fn set(&self, value: u64, order: Ordering);
}

impl AtomicWord for AtomicU64 {
    #[inline]
    fn get(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    #[inline]
    fn set(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }
}

#[derive(Default)]
#[repr(C)]
struct ArrivalFlag<W> {
    stamp: W,
    tag: W,
}

/// The stamp of a PE that has come to a sync and not yet begun its first round.
fn arrival(episode: u64) -> u64 {
    episode << ROUND_BITS
}

/// One PE's part in one sync.
#[derive(Clone, Copy)]
struct Dissemination {
    /// Its position among `count` PEs.
    index: usize,
    count: usize,
    /// After each round it has heard from this many times as many.
    radix: usize,
    /// The number of the sync.
    episode: u64,
    tag: u64,
}

impl Dissemination {
    /// On a mismatch it gives the other's index and goes no further, so no PE can pass.
    #[inline(always)]
    fn run<'a, W: AtomicWord + 'a>(
        self,
        flag: impl Fn(usize) -> &'a ArrivalFlag<W>,
        mut wait: impl FnMut(&'a W, u64),
        mut after_round: impl FnMut(),
    ) -> std::result::Result<(), usize> {
        let Self { index, count, radix, episode, tag } = self;
        let (mut stamp, mut reach) = (arrival(episode) + 1, 1);
        // With nothing between the two stores, a reader does not take the cache line away after the first.
        let own = flag(index);
        own.tag.set(tag, Ordering::Relaxed);
        loop {
            own.stamp.set(stamp, Ordering::Release);
            let mut distance = reach;
            reach *= radix;
            let step = distance;
            while distance < reach.min(count) {
                let other = if index >= distance { index - distance } else { index + count - distance };
                wait(&flag(other).stamp, stamp);
                if flag(other).tag.get(Ordering::Relaxed) != tag {
                    return Err(other);
                }
                distance += step;
            }
            after_round();
            if reach >= count {
                return Ok(());
            }
            stamp += 1;
        }
    }
}

#[inline]
fn has_reached(stamp: &impl AtomicWord, wanted: u64) -> bool {
    stamp.get(Ordering::Acquire) >= wanted
}

#[repr(C, align(128))]
struct BarrierSlot {
    flag: ArrivalFlag<AtomicU64>,
    payload: UnsafeCell<[u8; PAYLOAD]>,
}

// SAFETY: a payload is written only by its owner, and read only while the syncs keep it from that.
unsafe impl Sync for BarrierSlot {}

#[repr(C, align(128))]
struct BarrierHead {
    /// Used in turn, or a PE that is a sync ahead could arm one again before a sleeper has seen it notified.
    wake_flags: [WakeFlag; 2],
    /// The PEs that have not yet dropped the barrier.
    users: AtomicUsize,
}

pub struct NodeBarrier {
    job: &'static Job,
    head: &'static BarrierHead,
    slots: &'static [[BarrierSlot; SLOTS]],
    pes: Vec<usize>,
    index: usize,
    radix: usize,
    episode: u64,
    /// The slot that each PE has for it.
    turn: usize,
    /// Where each PE last ran. Empty unless the node is crowded.
    cores: Vec<&'static AtomicU32>,
    /// On the PE whose scratch space it is.
    block: Option<ScratchBlock<'static>>,
}

impl NodeBarrier {
    /// Sets up the barrier of `pes`, of which this one is number `index`. Collective over them.
    pub fn open(job: &'static Job, id: u64, pes: &[usize], index: usize) -> Result<Self> {
        let queue = HandlerNumber::Collective.queue(id);
        let len = size_of::<BarrierHead>() + pes.len() * size_of::<[BarrierSlot; SLOTS]>();
        let block = (index == 0).then(|| job.scratch.allocate(len)).transpose()?;
        let base = match &block {
            Some(block) => {
                // SAFETY: the block has room for the barrier, is aligned for it, and is still this PE's alone.
                unsafe {
                    block.address().write_bytes(0, len);
                    (*block.address().cast::<BarrierHead>()).users.store(pes.len(), Ordering::Relaxed);
                }
                pes[1..]
                    .iter()
                    .try_for_each(|&pe| job.send(pe, queue, &block.node_offset().to_le_bytes()))?;
                block.address()
            }
            None => {
                let offset = job.receive(pes[0], queue).payload.try_into().ok().map(usize::from_le_bytes);
                offset
                    .and_then(|offset| job.scratch.address(offset, len))
                    .ok_or(ErrorKind::Mismatch { other: pes[0] })?
            }
        };
        // SAFETY: zeros are a valid barrier, which stays allocated until every PE has dropped it, and mapped
        // for good.
        let (head, slots) = unsafe {
            (&*base.cast(), std::slice::from_raw_parts(base.add(size_of::<BarrierHead>()).cast(), pes.len()))
        };
        // Where PEs take turns on the cores, each round costs a turn.
        let radix = if job.is_crowded() { pes.len().max(2) } else { RADIX };
        let core = |&pe| Some(&job.near.get(pe)?.wake_flags?.core).filter(|_| job.is_crowded());
        Ok(Self {
            job,
            head,
            slots,
            pes: pes.to_vec(),
            index,
            radix,
            episode: 0,
            turn: 0,
            cores: pes.iter().filter_map(core).collect(),
            block,
        })
    }

    #[inline]
    fn slot(&self, index: usize) -> &'static BarrierSlot {
        &self.slots[index][self.turn]
    }

    /// Comes to the next sync with the `len` bytes at `payload`. Others see neither yet.
    ///
    /// # Safety
    /// They are readable.
    #[inline(always)]
    pub unsafe fn post(&mut self, payload: *const u8, len: usize) {
        assert!(len <= PAYLOAD);
        let after = |turn| if turn + 1 == SLOTS { 0 } else { turn + 1 };
        (self.episode, self.turn) = (self.episode + 1, after(self.turn));
        prefetch::<true>((&raw const self.slots[self.index][after(self.turn)]).cast());
        // SAFETY: the payload is readable and fits. The slot's last readers have all entered the sync after
        // theirs.
        unsafe { copy::bytes(self.slot(self.index).payload.get().cast(), payload, len) };
    }

    /// Shows what was posted without waiting, and gives the others that have done so with the same `tag`.
    /// Of any two PEs at least one is given the other. None of them can leave before this PE syncs with them.
    pub fn arrive(&self, tag: u64) -> impl Iterator<Item = usize> {
        let own = &self.slot(self.index).flag;
        own.tag.store(tag, Ordering::Relaxed);
        own.stamp.store(arrival(self.episode), Ordering::Release);
        fence(Ordering::SeqCst);
        (0..self.slots.len()).filter(move |&index| {
            let flag = &self.slot(index).flag;
            index != self.index
                && has_reached(&flag.stamp, arrival(self.episode))
                && flag.tag.load(Ordering::Relaxed) == tag
        })
    }

    /// Waits for all. Gives the index of a PE with another `tag`.
    #[inline(always)]
    pub fn sync_tagged(&self, tag: u64) -> std::result::Result<(), usize> {
        if !self.cores.is_empty() {
            return self.sync_crowded(tag);
        }
        let wake_flag = self.wake_flag();
        self.disseminate(
            tag,
            #[inline(always)]
            |stamp, wanted| self.await_stamp(stamp, wanted, false),
            || wake_flag.notify(),
        )
    }

    /// A crowded barrier has one round. Its last PE to come finds all the others, and is the only one to notify.
    #[inline(never)]
    fn sync_crowded(&self, tag: u64) -> std::result::Result<(), usize> {
        let is_last = Cell::new(None);
        let wait = |stamp: &AtomicU64, wanted| {
            is_last.set(is_last.get().or_else(|| Some(self.arrive_crowded(wanted))));
            self.await_stamp(stamp, wanted, true);
        };
        self.disseminate(tag, wait, || {
            if is_last.get() != Some(false) {
                self.wake_flag().notify();
            }
        })
    }

    #[inline(always)]
    fn disseminate(
        &self,
        tag: u64,
        wait: impl FnMut(&AtomicU64, u64),
        notify: impl FnMut(),
    ) -> std::result::Result<(), usize> {
        let Self { index, radix, episode, turn, slots, .. } = *self;
        let sync = Dissemination { index, count: slots.len(), radix, episode, tag };
        sync.run(move |index| &slots[index][turn].flag, wait, notify)
    }

    #[inline(always)]
    fn wake_flag(&self) -> &WakeFlag {
        &self.head.wake_flags[self.episode as usize % 2]
    }

    #[inline(always)]
    fn await_stamp(&self, stamp: &AtomicU64, wanted: u64, is_notified: bool) {
        if !has_reached(stamp, wanted) {
            let needs = |pe| self.is_missing(pe);
            let reason = WaitReason { needs: &needs, is_notified, ..WaitReason::on(self.wake_flag()) };
            self.job.wait(reason, move || has_reached(stamp, wanted).then_some(()));
        }
    }

    /// Whether `pe` belongs to the barrier, and has not come to this sync.
    fn is_missing(&self, pe: usize) -> bool {
        let has_come = |index| has_reached(&self.slot(index).flag.stamp, arrival(self.episode));
        self.pes.iter().position(|&member| member == pe).is_some_and(|index| !has_come(index))
    }

    /// Whether this PE has come last. The last on each core spins a little for those on other cores: a yield
    /// would only go round PEs that are waiting too.
    #[inline(never)]
    fn arrive_crowded(&self, wanted: u64) -> bool {
        fence(Ordering::SeqCst);
        let core = rustix::thread::sched_getcpu() as u32;
        if self.cores[self.index].load(Ordering::Relaxed) != core {
            self.cores[self.index].store(core, Ordering::Relaxed);
        }
        let has_come = |index| has_reached(&self.slot(index).flag.stamp, wanted);
        // Those on this core first, as their flags are in its cache.
        let is_elsewhere = |index: usize| self.cores[index].load(Ordering::Relaxed) != core;
        if !(0..self.slots.len()).all(|index| is_elsewhere(index) || has_come(index)) {
            return false;
        }
        if (0..self.slots.len()).all(has_come) {
            return true;
        }
        let deadline = Instant::now() + CORE_KEPT;
        for index in 0..self.slots.len() {
            while !has_come(index) && Instant::now() < deadline {}
        }
        false
    }

    /// What the PE at `index` posted for the last sync. It is aligned to 16 bytes.
    #[inline]
    pub fn posted(&self, index: usize) -> *const u8 {
        self.slot(index).payload.get().cast_const().cast()
    }
}

impl Drop for NodeBarrier {
    fn drop(&mut self) {
        self.head.users.fetch_sub(1, Ordering::Release);
        if let Some(block) = self.block.take() {
            block.free_when_unused(&self.head.users);
        }
    }
}

#[cfg(test)]
mod model {
    use loom::cell::UnsafeCell;
    use loom::sync::atomic::AtomicU64;

    use super::*;
    use crate::model::{Waiting, check};

    impl AtomicWord for AtomicU64 {
        fn get(&self, order: Ordering) -> u64 {
            self.load(order)
        }
        fn set(&self, value: u64, order: Ordering) {
            self.store(value, order);
        }
    }

    type ModelSlot = (ArrivalFlag<AtomicU64>, UnsafeCell<u64>);

    fn attend(
        slots: &[[ModelSlot; SLOTS]],
        waiting: &Waiting,
        index: usize,
        episode: u64,
        tag: u64,
    ) -> std::result::Result<(), usize> {
        let slot = |index: usize| &slots[index][episode as usize % SLOTS];
        // SAFETY: loom fails the test if the syncs let this race with a reader.
        slot(index).1.with_mut(|payload| unsafe { *payload = episode });
        let wait = |stamp: &AtomicU64, wanted| {
            waiting.announce();
            waiting.until(|| has_reached(stamp, wanted));
        };
        Dissemination { index, count: slots.len(), radix: 2, episode, tag }.run(
            |index| &slot(index).0,
            wait,
            || (),
        )?;
        // SAFETY: loom fails the test if the syncs let this race with the writer.
        (0..slots.len())
            .for_each(|other| assert_eq!(slot(other).1.with(|payload| unsafe { *payload }), episode));
        Ok(())
    }

    #[test]
    fn a_slot_is_reused_only_after_it_was_read() {
        check::<[_; 2]>(
            2,
            |slots, waiting, pe| {
                (1..=SLOTS as u64 + 1)
                    .for_each(|episode| attend(slots, waiting, pe, episode, episode).unwrap())
            },
            |_| (),
        );
    }

    #[test]
    fn rounds_carry_every_payload_to_every_pe() {
        check::<[_; 3]>(3, |slots, waiting, pe| attend(slots, waiting, pe, 1, 7).unwrap(), |_| ());
    }

    #[test]
    fn no_pe_passes_a_mismatch() {
        check::<[_; 2]>(
            2,
            |slots, waiting, pe| assert_eq!(attend(slots, waiting, pe, 1, pe as u64), Err(1 - pe)),
            |_| (),
        );
    }
}
