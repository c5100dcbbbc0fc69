//! The operations that one context holds back.
//!
//! None is let go before one that a fence puts ahead of it on the same PE. Holding allocates nothing once
//! the buffers have grown, and letting go takes one pass over a short list.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use fastrand::Rng;
use oneside_transports::{Amo, AmoOp, ContextOps, Failures, Mode, Remote, Result, Shape, SignalUpdate, copy};

use super::sources::{PutSource, PutSources};

/// When more than this is held, all of it goes. The count varies, so that no pair of calls is always cut apart.
const MOST_HELD: std::ops::Range<usize> = 32..96;
const MOST_BYTES: usize = 256 << 10;

static HAS_REORDERED: AtomicBool = AtomicBool::new(false);

/// Whether anything of this PE's has taken effect ahead of an earlier operation, where a program could notice.
pub fn has_reordered() -> bool {
    HAS_REORDERED.load(Ordering::Relaxed)
}

#[derive(Clone, Copy)]
enum HeldOperation {
    /// `data` is an index into the queue's. `source` is an address to watch, or 0.
    Write { data: usize, source: usize, shape: Shape, signal: Option<SignalUpdate> },
    /// `fetched` is an address, or 0.
    Atomic { amo: Amo, fetched: usize },
}

#[derive(Clone, Copy)]
struct DelayedOperation {
    at: Remote,
    /// The number of fences before it.
    fences: u64,
    operation: HeldOperation,
}

/// Work that is left until quiet.
enum Deferred {
    Read { from: Remote, to: usize, shape: Shape },
    Fetched { pe: usize, to: usize, old: [u8; 8], len: usize },
}

pub struct DelayQueue {
    inner: Box<dyn ContextOps>,
    random: Rng,
    fences: u64,
    /// The `fences` of the operation that was let go last.
    released_fences: u64,
    /// In the order of their calls.
    held: Vec<DelayedOperation>,
    most_held: usize,
    /// The packed payloads of the held writes.
    data: Vec<u8>,
    /// Scratch space: indices into `held`.
    order: Vec<usize>,
    straggles_until: Option<Instant>,
    deferred: Vec<Deferred>,
    sources: PutSources,
    failures: Failures,
    /// How many operations were ever held, and that count at the timer's last visit while it has the queue listed.
    count: u64,
    listed: Option<u64>,
}

impl DelayQueue {
    pub fn new(inner: Box<dyn ContextOps>, random: Rng) -> Self {
        Self {
            inner,
            random,
            fences: 0,
            released_fences: 0,
            held: Vec::new(),
            most_held: MOST_HELD.end,
            data: Vec::new(),
            order: Vec::new(),
            straggles_until: None,
            deferred: Vec::new(),
            sources: PutSources::default(),
            failures: Failures::default(),
            count: 0,
            listed: None,
        }
    }

    pub fn inner(&self) -> &dyn ContextOps {
        &*self.inner
    }

    pub fn failures(&self) -> Failures {
        let Failures { count, last } = self.inner.failures();
        Failures { count: count + self.failures.count, last: self.failures.last.clone().or(last) }
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// Something that is not held is about to go ahead of what is.
    pub fn note_overtaken(&self) {
        if self.is_holding() {
            HAS_REORDERED.store(true, Ordering::Relaxed);
        }
    }

    /// Whether the caller has to put it on the timer's list.
    pub fn needs_listing(&mut self) -> bool {
        self.listed.is_none() && self.listed.replace(self.count).is_none()
    }

    /// The timer's visit. False if it has been idle since the last, and is to leave the list.
    pub fn stays_listed(&mut self) -> bool {
        self.listed = (!self.held.is_empty() || self.listed != Some(self.count)).then_some(self.count);
        self.listed.is_some()
    }

    /// # Safety
    /// As for [`ContextOps::write_signal`], with a source that lasts until quiet if it is `watched`.
    pub unsafe fn hold_write(
        &mut self,
        to: Remote,
        from: *const u8,
        shape: Shape,
        signal: Option<SignalUpdate>,
        watched: bool,
    ) -> Result<()> {
        self.make_room()?;
        let (data, Shape { block, count, local_stride, .. }) = (self.data.len(), shape);
        if shape.bytes() > 0 {
            self.data.reserve(shape.bytes());
            let room = self.data.spare_capacity_mut().as_mut_ptr().cast();
            // SAFETY: every block of `from` is readable, and the copy fills the room that was just reserved.
            unsafe {
                copy::strided(room, block as isize, from, local_stride, block, count);
                self.data.set_len(data + shape.bytes());
            }
        }
        let source = if watched && shape.bytes() > 0 { from as usize } else { 0 };
        self.hold(to, HeldOperation::Write { data, source, shape, signal });
        Ok(())
    }

    /// # Safety
    /// As for a non-blocking [`ContextOps::atomic`].
    #[inline]
    pub unsafe fn hold_atomic(&mut self, at: Remote, amo: Amo, fetched: *mut u8) -> Result<()> {
        self.make_room()?;
        self.hold(at, HeldOperation::Atomic { amo, fetched: fetched as usize });
        Ok(())
    }

    /// # Safety
    /// As for a non-blocking [`ContextOps::read`].
    pub unsafe fn defer_read(&mut self, from: Remote, to: *mut u8, shape: Shape) {
        self.deferred.push(Deferred::Read { from, to: to as usize, shape });
    }

    #[inline]
    fn make_room(&mut self) -> Result<()> {
        if self.held.len() < self.most_held && self.data.len() < MOST_BYTES {
            return Ok(());
        }
        self.most_held = self.random.usize(MOST_HELD);
        self.release(|_, _| true)
    }

    #[inline]
    fn hold(&mut self, at: Remote, operation: HeldOperation) {
        self.count += 1;
        self.held.push(DelayedOperation { at, fences: self.fences, operation });
    }

    /// Lets go, in a random order, what `wanted` accepts by its index. That must include whatever a fence
    /// puts before any of it.
    fn release(&mut self, wanted: impl Fn(usize, &DelayedOperation) -> bool) -> Result<()> {
        if self.held.is_empty() {
            return Ok(());
        }
        let (mut held, mut order) = (std::mem::take(&mut self.held), std::mem::take(&mut self.order));
        order.clear();
        order.extend((0..held.len()).filter(|&index| wanted(index, &held[index])));
        let (mut outcome, mut failed) = (Ok(()), Vec::new());
        for run in order.chunk_by_mut(|&a, &b| held[a].fences == held[b].fences) {
            self.random.shuffle(run);
            // Sums come out the same in any order.
            let stores = |&index: &usize| !matches!(held[index].operation, HeldOperation::Atomic { amo, .. } if amo.op == AmoOp::Add);
            if !has_reordered() && !run.is_sorted() && run.iter().any(stores) {
                HAS_REORDERED.store(true, Ordering::Relaxed);
            }
            let (fenced, barred) = (self.pass_fences(held[run[0]].fences), failed.len());
            for one in run.iter().map(|&index| &held[index]) {
                // Nothing follows a failed operation past a fence. All else goes on.
                if !failed[..barred].contains(&one.at.pe)
                    && let Err(error) = fenced.clone().and_then(|()| self.perform(one))
                {
                    if !error.is_contained() {
                        return Err(error);
                    }
                    self.failures.note(&error);
                    failed.push(one.at.pe);
                    outcome = outcome.and(Err(error));
                }
            }
        }
        if order.len() == held.len() {
            held.clear();
            self.data.clear();
            self.straggles_until = None;
        } else {
            let mut indices = 0..;
            held.retain(|one| !wanted(indices.next().expect("endless"), one));
        }
        (self.held, self.order) = (held, order);
        outcome
    }

    #[inline]
    fn perform(&mut self, &DelayedOperation { at, fences, operation }: &DelayedOperation) -> Result<()> {
        match operation {
            HeldOperation::Write { data, source, shape, signal } => {
                let data = &self.data[data..][..shape.bytes()];
                if source != 0 {
                    let provable = signal.is_some() || fences < self.fences;
                    // SAFETY: `hold_write` watches only a source that is lent until quiet, which gives it back.
                    unsafe {
                        self.sources.sent(PutSource { address: source, shape, pe: at.pe }, data, provable)
                    };
                }
                let packed = Shape { local_stride: shape.block as isize, ..shape };
                // SAFETY: `hold_write` was given places inside their segments, and the data is this queue's copy.
                unsafe {
                    match signal {
                        None => self.inner.write(at, data.as_ptr(), packed, Mode::Blocking),
                        Some(signal) => {
                            self.inner.write_signal(at, data.as_ptr(), data.len(), signal, Mode::Blocking)
                        }
                    }
                }
            }
            HeldOperation::Atomic { amo, fetched } => {
                let mut old = 0u64;
                let to = if fetched == 0 { std::ptr::null_mut() } else { (&raw mut old).cast() };
                // SAFETY: `hold_atomic` was given an aligned word in its segment, and `old` outlives the call.
                unsafe { self.inner.atomic(at, amo, to, Mode::Blocking) }?;
                if fetched != 0 {
                    let (old, len) = (old.to_ne_bytes(), amo.width as usize);
                    self.deferred.push(Deferred::Fetched { pe: at.pe, to: fetched, old, len });
                }
                Ok(())
            }
        }
    }

    fn pass_fences(&mut self, fences: u64) -> Result<()> {
        if std::mem::replace(&mut self.released_fences, fences) == fences {
            Ok(())
        } else {
            self.inner.fence()
        }
    }

    pub fn fence(&mut self) {
        self.fences += 1;
        self.sources.give_back(|_| true);
    }

    /// Before an access that cannot be held: lets go what a fence puts before it on the PEs it `may_reach`.
    pub fn make_way(&mut self, may_reach: impl Fn(usize) -> bool) -> Result<()> {
        let fences = self.fences;
        self.release(|_, held| held.fences < fences && may_reach(held.at.pe))?;
        self.pass_fences(fences)
    }

    /// Lets everything go, except for one straggler and what must follow it, if `straggle` gives it time.
    /// That is told whether anything would overtake it.
    pub fn run_delayed(&mut self, straggle: impl FnOnce(&mut Rng, bool) -> Option<Instant>) -> Result<()> {
        if self.held.is_empty() || self.straggles_until.is_some_and(|until| Instant::now() < until) {
            return Ok(());
        }
        // The last has nothing to be overtaken by.
        let straggler = self.random.usize(..(self.held.len() - 1).max(1));
        let DelayedOperation { at, fences, .. } = self.held[straggler];
        let goes = move |index, held: &DelayedOperation| {
            index != straggler && (held.at.pe != at.pe || held.fences <= fences)
        };
        let is_overtaken = (straggler..self.held.len()).any(|index| goes(index, &self.held[index]));
        self.straggles_until =
            if self.straggles_until.is_none() { straggle(&mut self.random, is_overtaken) } else { None };
        if self.straggles_until.is_none() {
            return self.release(|_, _| true);
        }
        if is_overtaken {
            self.note_overtaken();
        }
        self.release(goes)
    }

    /// Delivers all that is held, and gives the number of operations that ever were.
    pub fn settle(&mut self) -> Result<u64> {
        self.release(|_, _| true)?;
        self.inner.quiet(None)?;
        Ok(self.count)
    }

    pub fn quiet(&mut self, only: Option<usize>) -> Result<()> {
        // Even after a failure, what did start has to be over.
        let started = self.start_all(only);
        self.inner.quiet(only).and(started)?;
        self.sources.verdict()
    }

    /// Starts what is held or deferred for `only`, or for every PE. Even after a failure, none of it keeps the
    /// caller's memory.
    fn start_all(&mut self, only: Option<usize>) -> Result<()> {
        let covers = |pe| only.is_none_or(|only| only == pe);
        let mut outcome = self.release(|_, held| covers(held.at.pe));
        self.sources.give_back(covers);
        let is_due = |work: &mut Deferred| match work {
            Deferred::Read { from: Remote { pe, .. }, .. } | Deferred::Fetched { pe, .. } => covers(*pe),
        };
        for work in self.deferred.extract_if(.., is_due) {
            // SAFETY: the callers lent their memory until this quiet.
            unsafe {
                match work {
                    Deferred::Read { from, to, shape } => {
                        outcome = outcome.and(self.inner.read(from, to as *mut u8, shape, Mode::Nbi))
                    }
                    Deferred::Fetched { to, old, len, .. } => copy::bytes(to as *mut u8, old.as_ptr(), len),
                }
            }
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    use oneside_symheap::Place;
    use oneside_transports::TransportError;

    use super::*;

    /// A write fails if another is in flight.
    struct Narrow(Arc<AtomicBool>);

    // SAFETY: it keeps no pointer past a call.
    unsafe impl ContextOps for Narrow {
        unsafe fn write(&self, to: Remote, _: *const u8, _: Shape, _: Mode) -> Result<()> {
            let failure = TransportError::Failed { operation: "write", pe: to.pe, cause: String::new() };
            if self.0.swap(true, Ordering::Relaxed) { Err(failure) } else { Ok(()) }
        }

        unsafe fn read(&self, _: Remote, to: *mut u8, _: Shape, _: Mode) -> Result<()> {
            // SAFETY: the test reads one byte, which it lends.
            unsafe { to.write(9) };
            Ok(())
        }

        unsafe fn write_signal(
            &self,
            _: Remote,
            _: *const u8,
            _: usize,
            _: SignalUpdate,
            _: Mode,
        ) -> Result<()> {
            unreachable!()
        }

        unsafe fn atomic(&self, _: Remote, _: Amo, _: *mut u8, _: Mode) -> Result<()> {
            unreachable!()
        }

        fn fence(&self) -> Result<()> {
            Ok(())
        }

        fn quiet(&self, _: Option<usize>) -> Result<()> {
            self.0.store(false, Ordering::Relaxed);
            Ok(())
        }
    }

    #[test]
    fn a_quiet_that_fails_leaves_nothing_in_flight() {
        let in_flight = Arc::new(AtomicBool::new(false));
        let mut queue = DelayQueue::new(Box::new(Narrow(Arc::clone(&in_flight))), Rng::with_seed(1));
        for offset in 0..3 {
            let to = Remote { pe: 1, place: Place { segment: 0, offset } };
            // SAFETY: the byte is readable, and the inner operations touch nothing.
            unsafe { queue.hold_write(to, &7, Shape::contiguous(1), None, false) }.unwrap();
        }
        let (from, mut fetched) = (Remote { pe: 1, place: Place { segment: 0, offset: 0 } }, 0);
        // SAFETY: the byte outlives the queue's use of it.
        unsafe { queue.defer_read(from, &raw mut fetched, Shape::contiguous(1)) };
        assert!(queue.quiet(None).unwrap_err().is_contained());
        assert_eq!(queue.failures().count, 2, "each write is tried");
        assert!(fetched == 9 && queue.deferred.is_empty());
        assert!(!in_flight.load(Ordering::Relaxed));
    }
}
