//! What one context has in flight on its [short path](crate::transport::ShortRma), and what may start there.
//!
//! The short path keeps no order of its own. A fence shuts it to whatever could overtake, and those operations
//! take the general path, which knows each peer.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::TransportError;

/// Peers whose numbers are this far apart share a count, so a wait for one may include the other.
const BUCKETS: usize = 64;

/// What an operation is, as far as order goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum OpClass {
    /// A write. The provider keeps these in order, if it keeps any.
    Write,
    /// An atomic, fetching or not.
    Atomic,
    /// A read.
    Read,
}

/// What may start on the short path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Admission {
    #[default]
    All = 0,
    /// Only writes came before the last fence, and the provider keeps later ones behind them.
    Writes = 1 << OpClass::Atomic as u8 | 1 << OpClass::Read as u8,
    Nothing = u8::MAX,
}

/// A set of PEs that takes no lock.
pub struct PeSet {
    any: AtomicBool,
    words: Box<[AtomicU64]>,
}

impl PeSet {
    fn new(npes: usize) -> Self {
        Self { any: false.into(), words: (0..npes.div_ceil(64)).map(|_| 0.into()).collect() }
    }

    /// Adds `pe`, after the operation for which it stands has been posted.
    #[inline(always)]
    pub fn insert(&self, pe: usize) {
        let (word, bit) = (&self.words[pe / 64], 1 << (pe % 64));
        if word.load(Ordering::SeqCst) & bit == 0 || self.is_empty() {
            word.fetch_or(bit, Ordering::SeqCst);
            self.any.store(true, Ordering::SeqCst);
        }
    }

    /// Whether it has no PE.
    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.any.load(Ordering::SeqCst)
    }

    pub(crate) fn drain(&self, mut each: impl FnMut(usize)) {
        if self.is_empty() {
            return;
        }
        self.any.store(false, Ordering::SeqCst);
        for (index, word) in self.words.iter().enumerate() {
            let mut bits = if word.load(Ordering::SeqCst) == 0 { 0 } else { word.swap(0, Ordering::SeqCst) };
            while bits != 0 {
                each(64 * index + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }
}

/// Guesses whether a quiet will follow the next signal, and take a second round trip to confirm a data word. Threads may
/// miscount.
#[derive(Default)]
pub struct QuietHabit {
    is_expected: AtomicBool,
    /// The signals since the last quiet.
    signals: AtomicU64,
}

impl QuietHabit {
    /// Whether one is likely to.
    #[inline(always)]
    pub fn expects_quiet(&self) -> bool {
        self.is_expected.load(Ordering::Relaxed)
    }

    /// A signal has been issued.
    #[inline(always)]
    pub fn count_signal(&self) {
        self.signals.store(self.signals.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }

    /// A quiet has come. If it followed just one signal, another is expected to follow the next.
    pub(crate) fn note_quiet(&self) {
        if self.signals.load(Ordering::Relaxed) > 0 {
            self.is_expected.store(self.signals.swap(0, Ordering::Relaxed) == 1, Ordering::Relaxed);
        }
    }

    /// Whether a quiet was expected. It then is no longer.
    #[inline]
    pub(crate) fn take_expectation(&self) -> bool {
        self.expects_quiet() && self.is_expected.swap(false, Ordering::Relaxed)
    }
}

/// One context's operations on its short path. The counts change only under the lock of its transmit context, and
/// are read without it.
#[repr(C, align(128))]
pub struct InFlight {
    /// A bit for each [`OpClass`].
    refused: AtomicU8,
    has_failed: AtomicBool,
    /// Of its signals on any path. While a quiet is expected, the general path is given the choice.
    pub habit: QuietHabit,
    by_class: [AtomicU32; 3],
    by_peer: [AtomicU32; BUCKETS],
    /// The peers that were sent a data word. Only the answer to a later packet shows that it was applied.
    pub signalled: PeSet,
    /// Those that were sent a write with no completion, which the same answer shows to have landed.
    pub unconfirmed: PeSet,
    failure: Mutex<Option<TransportError>>,
}

impl InFlight {
    /// With nothing in flight, in a job of `npes`.
    pub fn new(npes: usize) -> Self {
        Self {
            refused: 0.into(),
            has_failed: false.into(),
            habit: QuietHabit::default(),
            by_class: Default::default(),
            by_peer: std::array::from_fn(|_| 0.into()),
            signalled: PeSet::new(npes),
            unconfirmed: PeSet::new(npes),
            failure: Mutex::default(),
        }
    }

    /// Whether such an operation may start.
    #[inline(always)]
    pub fn admits(&self, class: OpClass) -> bool {
        self.refused.load(Ordering::Relaxed) & 1 << class as u8 == 0
    }

    /// The provider has accepted an operation.
    #[inline(always)]
    pub fn begin(&self, class: OpClass, pe: usize) {
        for count in [&self.by_class[class as usize], &self.by_peer[pe % BUCKETS]] {
            count.store(count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
        }
    }

    /// The operation is over, and what it fetched is in place.
    #[inline]
    pub fn end(&self, class: OpClass, pe: usize) {
        for count in [&self.by_peer[pe % BUCKETS], &self.by_class[class as usize]] {
            count.store(count.load(Ordering::Relaxed) - 1, Ordering::Release);
        }
    }

    /// Keeps the error of an operation that is about to end. Nothing starts until it has been reported.
    #[cold]
    pub fn fail(&self, error: TransportError) {
        let mut failure = self.failure.lock();
        failure.get_or_insert(error);
        self.has_failed.store(true, Ordering::SeqCst);
        self.refused.store(Admission::Nothing as u8, Ordering::SeqCst);
    }

    /// Whether any operation of this class is in flight.
    #[inline]
    pub fn has(&self, class: OpClass) -> bool {
        self.by_class[class as usize].load(Ordering::Acquire) != 0
    }

    /// Whether any operation may be in flight to `pe`.
    #[inline]
    pub fn has_to(&self, pe: usize) -> bool {
        self.by_peer[pe % BUCKETS].load(Ordering::Acquire) != 0
    }

    /// Whether every operation that has a completion is over.
    #[inline]
    pub fn is_settled(&self) -> bool {
        !self.has(OpClass::Write) && !self.has(OpClass::Atomic) && !self.has(OpClass::Read)
    }

    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::SeqCst)
    }

    pub(crate) fn failure(&self) -> Option<TransportError> {
        self.has_failed().then(|| self.failure.lock().clone())?
    }

    /// The failure, which now counts as reported.
    pub(crate) fn take_failure(&self) -> Option<TransportError> {
        self.has_failed().then(|| {
            let mut failure = self.failure.lock();
            self.has_failed.store(false, Ordering::SeqCst);
            failure.take()
        })?
    }

    pub(crate) fn admit(&self, admission: Admission) {
        if self.refused.load(Ordering::Relaxed) != admission as u8 {
            self.refused.store(admission as u8, Ordering::SeqCst);
            if self.has_failed() {
                self.refused.store(Admission::Nothing as u8, Ordering::SeqCst);
            }
        }
    }
}
