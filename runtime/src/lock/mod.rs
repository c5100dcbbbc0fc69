//! Locks: a queue of PEs in one zeroed symmetric word, granted in order of arrival.
//!
//! On the lock's home PE, one half of the word names the last PE in the queue. On every PE, the other half
//! names that PE's successor and says whether the lock has been handed to it. So each waits on its own
//! memory, and a free lock is all zeros.

mod claims;
mod convoy;

use std::ops::Deref;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ThreadId};

use oneside_transports::mutex::Mutex;
use oneside_transports::wait::WakeFlag;
use oneside_transports::{AmoOp, copy};

use self::claims::Claims;
use self::convoy::Convoy;
use crate::condition::{Cmp, Condition};
use crate::context::RawContext;
use crate::error::{Error, ErrorKind, Result};
use crate::hooks::LockStep;
use crate::job::{WaitReason, stall};
use crate::{Word, hooks};

const GRANTED: u32 = 1 << 31;
/// About a round trip on any network, as a poll costs less on a quicker one.
const LINGERING_POLLS: usize = 24;

fn this_thread() -> ThreadId {
    thread_local!(static THREAD: ThreadId = thread::current().id());
    THREAD.with(|id| *id)
}

#[inline]
fn tell_tools(address: usize, step: LockStep) {
    hooks::tell(move |hooks| hooks.lock(address, step));
}

/// One PE's view of a lock. A PE is named by its number plus 1.
trait LockQueue {
    fn name(&self) -> u32;
    /// A fetching atomic on the name of the last PE.
    fn tail(&self, op: AmoOp, operand: u32, compare: u32) -> Result<u32>;
    /// A fetching atomic on this PE's own half.
    fn own(&self, op: AmoOp, operand: u32) -> Result<u32>;
    /// Sets bits in another PE's half.
    fn tell(&self, name: u32, bits: u32) -> Result<()>;
    /// Waits until this PE's half is not `seen`, and gives it.
    fn await_change(&self, seen: u32) -> Result<u32>;

    /// Gives a successor that is likely to be on its way the time to say so.
    fn linger(&self) {}

    /// Returns whether it had to queue.
    fn acquire(&self) -> Result<bool> {
        let predecessor = self.tail(AmoOp::Swap, self.name(), 0)?;
        if predecessor != 0 {
            self.tell(predecessor, self.name())?;
            let mut seen: u32 = 0;
            while seen & GRANTED == 0 {
                seen = self.await_change(seen)?;
            }
        }
        Ok(predecessor != 0)
    }

    fn try_acquire(&self) -> Result<bool> {
        Ok(self.tail(AmoOp::CompareSwap, self.name(), 0)? == 0)
    }

    fn release(&self) -> Result<()> {
        self.linger();
        let mut successor = self.own(AmoOp::Swap, 0)? & !GRANTED;
        if successor == 0 {
            if self.tail(AmoOp::CompareSwap, 0, self.name())? == self.name() {
                return Ok(());
            }
            // A PE has joined the queue, and is about to say so.
            self.await_change(0)?;
            successor = self.own(AmoOp::Swap, 0)?;
        }
        self.tell(successor, GRANTED)
    }
}

struct SymmetricQueue<'a> {
    locks: &'a Locks,
    context: &'a RawContext,
    tail: *const u32,
    own: *const u32,
    home: usize,
}

impl LockQueue for SymmetricQueue<'_> {
    fn name(&self) -> u32 {
        self.context.job.pe as u32 + 1
    }

    fn tail(&self, op: AmoOp, operand: u32, compare: u32) -> Result<u32> {
        // SAFETY: a lock is touched only by these atomics.
        unsafe { self.context.atomic(self.tail, op, operand, compare, self.home) }
    }

    fn own(&self, op: AmoOp, operand: u32) -> Result<u32> {
        // SAFETY: a lock is touched only by these atomics.
        unsafe { self.context.atomic(self.own, op, operand, 0, self.context.job.pe) }
    }

    fn tell(&self, name: u32, bits: u32) -> Result<()> {
        let network = self.context.job.network.as_ref();
        let context = if network.is_some() { self.locks.notices(self.context)? } else { self.context };
        // SAFETY: a lock is touched only by these atomics.
        unsafe { context.atomic_update(self.own, AmoOp::Or, bits, name as usize - 1) }?;
        network.inspect(|network| network.flush());
        Ok(())
    }

    fn await_change(&self, seen: u32) -> Result<u32> {
        // SAFETY: a lock is touched only by these atomics.
        Ok(unsafe { Condition::new(self.context.job, self.own, Cmp::Ne, seen) }?.wait())
    }

    /// A lock for which this PE had to queue is likely to be wanted again. To ask its home would take a round trip.
    #[inline]
    fn linger(&self) {
        let job = self.context.job;
        if job.near.contains(self.home) || job.is_crowded() {
            return;
        }
        // SAFETY: the lock is symmetric, and any bits are a number.
        let is_last = |_: &usize| unsafe { copy::load(self.own) } == GRANTED;
        (0..LINGERING_POLLS).take_while(is_last).for_each(|_| job.assist_polling(true));
    }
}

/// A lock of 32 bits, as Fortran has. Atomics are no narrower than that, so both halves change through the whole word.
struct PackedQueue<'a>(SymmetricQueue<'a>);

impl PackedQueue<'_> {
    const TAIL: u32 = 0xffff;
    /// The greatest name that leaves room for `GRANTED`.
    const MOST_PES: u32 = 0x7fff;

    fn pack(own: u32) -> u32 {
        own & GRANTED | own << 16
    }

    fn unpack(word: u32) -> u32 {
        word & GRANTED | (word & !GRANTED) >> 16
    }
}

impl LockQueue for PackedQueue<'_> {
    fn name(&self) -> u32 {
        self.0.name()
    }

    fn tail(&self, op: AmoOp, operand: u32, compare: u32) -> Result<u32> {
        let mut expected = compare;
        loop {
            let seen = self.0.tail(AmoOp::CompareSwap, expected & !Self::TAIL | operand, expected)?;
            if seen == expected || op == AmoOp::CompareSwap && seen & Self::TAIL != compare {
                return Ok(seen & Self::TAIL);
            }
            expected = seen;
        }
    }

    fn own(&self, op: AmoOp, operand: u32) -> Result<u32> {
        debug_assert!(op == AmoOp::Swap && operand == 0, "a PE only ever clears its half");
        self.0.own(AmoOp::And, Self::TAIL).map(Self::unpack)
    }

    fn tell(&self, name: u32, bits: u32) -> Result<()> {
        self.0.tell(name, Self::pack(bits))
    }

    fn await_change(&self, seen: u32) -> Result<u32> {
        let mut word = Self::pack(seen);
        while Self::unpack(word) == seen {
            word = self.0.await_change(word)?;
        }
        Ok(Self::unpack(word))
    }
}

enum Queue<'a> {
    Wide(SymmetricQueue<'a>),
    Packed(PackedQueue<'a>),
}

impl<'a> Deref for Queue<'a> {
    type Target = dyn LockQueue + 'a;

    #[inline]
    fn deref(&self) -> &Self::Target {
        match self {
            Self::Wide(queue) => queue,
            Self::Packed(queue) => queue,
        }
    }
}

/// The locks that this PE holds or queues for. It has one place in each queue, so its threads take turns.
#[derive(Default)]
pub(crate) struct Locks {
    claims: Mutex<Claims>,
    released: WakeFlag,
    /// Spares a program without locks the mutex at every free.
    ever_used: AtomicBool,
    notices: OnceLock<RawContext>,
    convoy: Convoy,
}

impl Locks {
    /// Makes the lock this thread's to ask for, or gives the thread whose it is.
    fn claim(&self, address: usize) -> Option<ThreadId> {
        let mut claims = self.claims.lock();
        self.ever_used.store(true, Ordering::Relaxed);
        let holder = claims.holder(address);
        if holder.is_none() {
            claims.insert(address, this_thread());
        }
        holder
    }

    fn give_up(&self, address: usize) {
        self.claims.lock().remove(address);
        self.released.notify();
    }

    /// Forgets the locks in memory that has been freed.
    pub fn forget(&self, range: std::ops::Range<usize>) {
        if self.ever_used.load(Ordering::Relaxed) {
            self.claims.lock().remove_all(range);
        }
    }

    /// The context on which PEs in a queue tell each other. Nothing quiets it, as each notice is awaited by its
    /// target: on the default context, every release would first wait for an acknowledgement.
    fn notices(&self, default: &RawContext) -> Result<&RawContext> {
        if let Some(context) = self.notices.get() {
            return Ok(context);
        }
        let context = RawContext::new(default.group(), false)?;
        // A lone command would ask to be acknowledged.
        context.set_batching(true)?;
        Ok(self.notices.get_or_init(|| context))
    }

    /// This PE's view of `lock`.
    #[inline]
    fn queue<'a, W: Word>(&'a self, context: &'a RawContext, lock: *mut W) -> Result<Queue<'a>> {
        let (npes, tail) = (context.job.npes, lock.cast::<u32>());
        // The homes of an array of locks are spread over the PEs.
        let home = context.job.locate_words(lock as usize, 1, size_of::<W>())?.offset / size_of::<W>() % npes;
        let queue = SymmetricQueue { locks: self, context, tail, own: tail, home };
        if size_of::<W>() == size_of::<u64>() {
            Ok(Queue::Wide(SymmetricQueue { own: tail.wrapping_add(1), ..queue }))
        } else if npes <= PackedQueue::MOST_PES as usize {
            Ok(Queue::Packed(PackedQueue(queue)))
        } else {
            let way_out =
                format!("a Fortran lock serves at most {}, so take this one in C", PackedQueue::MOST_PES);
            Err(Error::bad_argument("the number of PEs", npes, way_out))
        }
    }

    /// # Safety
    /// `lock` started as 0 on every PE, and is used for nothing else. `context` is the default one.
    pub unsafe fn set<W: Word>(&self, context: &RawContext, lock: *mut W) -> Result<()> {
        let (queue, address) = (self.queue(context, lock)?, lock as usize);
        let _about = hooks::about(|| format!("the lock at {lock:p}"));
        match self.claim(address) {
            None => {}
            Some(holder) if holder == this_thread() => {
                return Err(ErrorKind::LockMisuse { address, state: "already held by this thread" }.into());
            }
            Some(_) => context
                .job
                .wait(WaitReason::on(&self.released), || self.claim(address).is_none().then_some(())),
        }
        tell_tools(address, LockStep::Asks);
        let queued = queue.acquire()?;
        if context.job.is_crowded() {
            self.convoy.note(queued);
        }
        tell_tools(address, LockStep::Acquired);
        Ok(())
    }

    /// # Safety
    /// As for [`Locks::set`].
    pub unsafe fn try_set<W: Word>(&self, context: &RawContext, lock: *mut W) -> Result<bool> {
        let queue = self.queue(context, lock)?;
        if self.claim(lock as usize).is_none() {
            tell_tools(lock as usize, LockStep::Asks);
            if queue.try_acquire()? {
                tell_tools(lock as usize, LockStep::Acquired);
                stall::tested(true);
                return Ok(true);
            }
            tell_tools(lock as usize, LockStep::Refused);
            self.give_up(lock as usize);
        }
        context.job.assist_polling(true);
        stall::tested(false);
        Ok(false)
    }

    /// # Safety
    /// As for [`Locks::set`].
    pub unsafe fn clear<W: Word>(&self, context: &RawContext, lock: *mut W) -> Result<()> {
        let (queue, address) = (self.queue(context, lock)?, lock as usize);
        if self.claims.lock().holder(address).is_none() {
            return Err(ErrorKind::LockMisuse { address, state: "not held by this PE" }.into());
        }
        context.complete()?;
        tell_tools(address, LockStep::Releases);
        queue.release()?;
        tell_tools(address, LockStep::Released);
        self.give_up(address);
        // With another lock, it would hold up that one's queue.
        if self.convoy.is_due() && self.claims.lock().is_empty() {
            self.convoy.leave();
        }
        Ok(())
    }
}

#[cfg(test)]
mod model {
    use loom::cell::UnsafeCell;
    use loom::sync::atomic::{AtomicU32, Ordering};

    use super::*;
    use crate::model::{Waiting, check};

    #[derive(Default)]
    struct ModelMemory {
        tail: AtomicU32,
        halves: [AtomicU32; 3],
        guarded: UnsafeCell<usize>,
    }

    struct ModelPe<'a>(&'a ModelMemory, u32, &'a Waiting);

    /// With the orderings of `Amo::apply`.
    fn apply(word: &AtomicU32, op: AmoOp, operand: u32, compare: u32) -> Result<u32> {
        Ok(match op {
            AmoOp::Swap => word.swap(operand, Ordering::AcqRel),
            AmoOp::Or => word.fetch_or(operand, Ordering::AcqRel),
            AmoOp::CompareSwap => word
                .compare_exchange(compare, operand, Ordering::AcqRel, Ordering::Acquire)
                .unwrap_or_else(|seen| seen),
            _ => unreachable!(),
        })
    }

    impl LockQueue for ModelPe<'_> {
        fn name(&self) -> u32 {
            self.1 + 1
        }
        fn tail(&self, op: AmoOp, operand: u32, compare: u32) -> Result<u32> {
            apply(&self.0.tail, op, operand, compare)
        }
        fn own(&self, op: AmoOp, operand: u32) -> Result<u32> {
            apply(&self.0.halves[self.1 as usize], op, operand, 0)
        }
        fn tell(&self, name: u32, bits: u32) -> Result<()> {
            apply(&self.0.halves[name as usize - 1], AmoOp::Or, bits, 0).map(|_| self.2.announce())
        }
        fn await_change(&self, seen: u32) -> Result<u32> {
            let mut now = seen;
            self.2.until(|| {
                now = self.0.halves[self.1 as usize].load(Ordering::Acquire);
                now != seen
            });
            Ok(now)
        }
    }

    fn contend<const TURNS: usize>(memory: &ModelMemory, waiting: &Waiting, pe: usize) {
        let pe = ModelPe(memory, pe as u32, waiting);
        for turn in 0..TURNS {
            if turn == 0 || !pe.try_acquire().unwrap() {
                pe.acquire().unwrap();
            }
            // SAFETY: loom fails the test if the lock does not make this exclusive.
            memory.guarded.with_mut(|count| unsafe { *count += 1 });
            pe.release().unwrap();
        }
    }

    fn is_free_after<const TURNS: usize>(memory: &ModelMemory) {
        // SAFETY: every other thread has finished.
        assert_eq!(memory.guarded.with(|count| unsafe { *count }), TURNS);
        assert!(memory.halves.iter().chain([&memory.tail]).all(|word| word.load(Ordering::Relaxed) == 0));
    }

    #[test]
    fn two_pes_exclude_each_other_twice() {
        check(2, contend::<2>, is_free_after::<4>);
    }

    #[test]
    fn three_pes_exclude_each_other() {
        check(3, contend::<1>, is_free_after::<3>);
    }
}
