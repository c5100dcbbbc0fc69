//! Locks: a queue of PEs in one zeroed symmetric word, granted in order of arrival.
//!
//! On the lock's home PE, one half of the word names the last PE in the queue. On every PE, the other half
//! names that PE's successor and says whether the lock has been handed to it. So each waits on its own
//! memory, and a free lock is all zeros.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ThreadId};
use std::time::Duration;

use oneside_transports::AmoOp;
use parking_lot::{Condvar, Mutex};

use super::{Cmp, Condition, Context, Runtime, Word};
use crate::check::{self, Watch};
use crate::error::{Error, ErrorKind, Result};
use crate::job::stall;

const GRANTED: u32 = 1 << 31;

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

    fn acquire(&self) -> Result<()> {
        let predecessor = self.tail(AmoOp::Swap, self.name(), 0)?;
        if predecessor != 0 {
            self.tell(predecessor, self.name())?;
            let mut seen: u32 = 0;
            while seen & GRANTED == 0 {
                seen = self.await_change(seen)?;
            }
        }
        Ok(())
    }

    fn try_acquire(&self) -> Result<bool> {
        Ok(self.tail(AmoOp::CompareSwap, self.name(), 0)? == 0)
    }

    fn release(&self) -> Result<()> {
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
    runtime: &'a Runtime,
    tail: *const u32,
    own: *const u32,
    home: usize,
}

impl LockQueue for SymmetricQueue<'_> {
    fn name(&self) -> u32 {
        self.runtime.job.pe as u32 + 1
    }

    fn tail(&self, op: AmoOp, operand: u32, compare: u32) -> Result<u32> {
        // SAFETY: a lock is touched only by these atomics.
        unsafe { self.runtime.context().atomic(self.tail, op, operand, compare, self.home) }
    }

    fn own(&self, op: AmoOp, operand: u32) -> Result<u32> {
        // SAFETY: a lock is touched only by these atomics.
        unsafe { self.runtime.context().atomic(self.own, op, operand, 0, self.runtime.job.pe) }
    }

    fn tell(&self, name: u32, bits: u32) -> Result<()> {
        let network = self.runtime.job.network.as_ref();
        let context = if network.is_some() { self.runtime.notices()? } else { self.runtime.context() };
        // SAFETY: a lock is touched only by these atomics.
        unsafe { context.atomic_update(self.own, AmoOp::Or, bits, name as usize - 1) }?;
        network.inspect(|network| network.flush());
        Ok(())
    }

    fn await_change(&self, seen: u32) -> Result<u32> {
        // SAFETY: a lock is touched only by these atomics.
        Ok(unsafe { Condition::new(self.runtime, self.own, Cmp::Ne, seen) }?.wait())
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

/// The locks that this PE holds or queues for. It has one place in each queue, so its threads take turns.
#[derive(Default)]
pub(super) struct Claims {
    /// The claiming thread, by the lock's address.
    claims: Mutex<BTreeMap<usize, ThreadId>>,
    released: Condvar,
    /// Spares a program without locks the mutex at every free.
    ever_used: AtomicBool,
}

impl Claims {
    /// False if the lock is claimed and `block` is not set.
    fn claim(&self, address: usize, block: bool) -> Result<bool> {
        thread_local!(static THREAD: ThreadId = thread::current().id());
        let me = THREAD.with(|id| *id);
        let mut claims = self.claims.lock();
        let mut watch = Watch::default();
        while let Some(&holder) = claims.get(&address) {
            if !block {
                return Ok(false);
            } else if holder == me {
                return Err(ErrorKind::LockMisuse { address, state: "already held by this thread" }.into());
            }
            if check::is_on() {
                watch.poll(String::new);
                self.released.wait_for(&mut claims, Duration::from_millis(5));
            } else {
                self.released.wait(&mut claims);
            }
        }
        claims.insert(address, me);
        self.ever_used.store(true, Ordering::Relaxed);
        Ok(true)
    }

    fn is_claimed(&self, address: usize) -> bool {
        self.claims.lock().contains_key(&address)
    }

    fn give_up(&self, address: usize) {
        self.claims.lock().remove(&address);
        self.released.notify_all();
    }

    /// Forgets the locks in memory that has been freed.
    pub fn forget(&self, range: std::ops::Range<usize>) {
        if self.ever_used.load(Ordering::Relaxed) {
            let mut claims = self.claims.lock();
            while let Some((&address, _)) = claims.range(range.clone()).next() {
                claims.remove(&address);
            }
        }
    }
}

impl Runtime {
    /// The context on which PEs in a queue tell each other. Nothing quiets it, as each notice is awaited by its
    /// target: on the default context, every release would first wait for an acknowledgement.
    fn notices(&self) -> Result<&Context> {
        if let Some(context) = self.notices.get() {
            return Ok(context);
        }
        let context = Context::new(Arc::clone(self.world()), false)?;
        // A lone command would ask to be acknowledged.
        context.set_batching(true)?;
        Ok(self.notices.get_or_init(|| context))
    }

    /// Calls `then` with this PE's view of `lock`.
    #[inline]
    fn with_queue<W: Word, R>(
        &self,
        lock: *mut W,
        then: impl FnOnce(&dyn LockQueue) -> Result<R>,
    ) -> Result<R> {
        // The homes of an array of locks are spread over the PEs.
        let home =
            self.job.locate_words(lock as usize, 1, size_of::<W>())?.offset / size_of::<W>() % self.job.npes;
        let tail = lock.cast::<u32>();
        if size_of::<W>() == size_of::<u64>() {
            then(&SymmetricQueue { runtime: self, tail, own: tail.wrapping_add(1), home })
        } else if self.job.npes <= PackedQueue::MOST_PES as usize {
            then(&PackedQueue(SymmetricQueue { runtime: self, tail, own: tail, home }))
        } else {
            let way_out =
                format!("a Fortran lock serves at most {}, so take this one in C", PackedQueue::MOST_PES);
            Err(Error::bad_argument("the number of PEs", self.job.npes, way_out))
        }
    }

    /// Takes the lock, after those who asked earlier.
    ///
    /// # Safety
    /// `lock` started as 0 on every PE, and is used for nothing else.
    pub unsafe fn set_lock<W: Word>(&self, lock: *mut W) -> Result<()> {
        self.with_queue(lock, |queue| {
            let _about = check::about(|| format!("the lock at {lock:p}"));
            self.claims.claim(lock as usize, true)?;
            queue.acquire()
        })
    }

    /// Takes the lock if it is free, and says whether it was.
    ///
    /// # Safety
    /// As for [`Runtime::set_lock`].
    pub unsafe fn try_lock<W: Word>(&self, lock: *mut W) -> Result<bool> {
        self.with_queue(lock, |queue| {
            if self.claims.claim(lock as usize, false)? {
                if queue.try_acquire()? {
                    stall::tested(true);
                    return Ok(true);
                }
                self.claims.give_up(lock as usize);
            }
            self.job.assist_polling(true);
            stall::tested(false);
            Ok(false)
        })
    }

    /// Quiets the default context, and gives the lock up.
    ///
    /// # Safety
    /// As for [`Runtime::set_lock`].
    pub unsafe fn clear_lock<W: Word>(&self, lock: *mut W) -> Result<()> {
        self.with_queue(lock, |queue| {
            if !self.claims.is_claimed(lock as usize) {
                return Err(
                    ErrorKind::LockMisuse { address: lock as usize, state: "not held by this PE" }.into()
                );
            }
            self.context().complete()?;
            queue.release()?;
            self.claims.give_up(lock as usize);
            Ok(())
        })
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
