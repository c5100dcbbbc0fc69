//! What a PE knows of its own memory: its history, and what its flags, signals and locks carry.
//!
//! A race is found here, on the PE that owns the bytes. Nothing here waits or sends.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::access::{AccessEnd, Extent, MemoryAccess, Stamp};
use super::clock::{Clock, Fact};
use super::report::Reporter;
use super::shadow::{History, HistoryChange, Shadow};

/// A history this long loses the accesses that a new one of their kind has followed. Until then they stay, so that
/// each line that races is named.
const LONG_HISTORY: usize = 6;

/// Something that is released and acquired, and is no word of the program's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SyncObject {
    /// A lock whose home is this PE, by its address.
    Lock(usize),
    /// The program's messages from one PE, or from any.
    Messages(Option<usize>),
    /// Whatever orders this PE's threads, by a key of the instrumentation's choice.
    Threads(usize),
}

/// A signal vouches for its own payload, so a newer one does not replace it.
#[derive(Default)]
struct SignalHistory {
    all: Clock,
    /// If the last one set the word: the value, and that signal.
    last_set: Option<(u64, Arc<MemoryAccess>)>,
}

pub struct OwnMemory {
    shadow: Shadow,
    signals: BTreeMap<usize, SignalHistory>,
    objects: FxHashMap<SyncObject, Clock>,
    reporter: &'static Reporter,
}

/// Whether all that could race with `old` would race with `new` too, or has been reported.
fn replaces(new: &MemoryAccess, old: &MemoryAccess, is_long: bool) -> bool {
    let kind = |stamp: &Stamp| (stamp.role, stamp.width, stamp.number, stamp.domain);
    let origin = |stamp: &Stamp| (stamp.issuer, stamp.site, stamp.target, stamp.end);
    kind(&new.stamp) == kind(&old.stamp)
        && (origin(&new.stamp) == origin(&old.stamp) || is_long && old.precedes(new))
}

impl OwnMemory {
    pub fn new(reporter: &'static Reporter) -> Self {
        Self { shadow: Shadow::default(), signals: BTreeMap::new(), objects: FxHashMap::default(), reporter }
    }

    /// Compares `access` with the history of `extent`, and adds it to that.
    #[inline]
    pub fn record(&mut self, extent: Extent, access: &Arc<MemoryAccess>) {
        for range in extent.ranges() {
            self.record_range(range, access);
        }
    }

    /// The same for words of `len` bytes, in any order.
    #[inline]
    pub fn record_words(
        &mut self,
        words: impl Iterator<Item = usize>,
        len: usize,
        access: &Arc<MemoryAccess>,
    ) {
        for word in self.shadow.repeat_all(words, len, access.serial) {
            self.record_range(word..word + len, access);
        }
    }

    #[inline(always)]
    fn record_range(&mut self, range: Range<usize>, access: &Arc<MemoryAccess>) {
        if !self.shadow.repeat(&range, access.serial) {
            self.compare_and_add(range, access);
        }
    }

    fn compare_and_add(&mut self, range: Range<usize>, access: &Arc<MemoryAccess>) {
        let reporter = self.reporter;
        let add = |history: &History, address| {
            // It has been compared with all the others, when it or they came.
            let is_known = history.iter().any(|earlier| earlier.serial == access.serial);
            let mut may_skip = true;
            for earlier in if is_known { std::slice::from_ref(access) } else { history } {
                if earlier.races_with(access) {
                    reporter.note(earlier, access, address);
                    may_skip = !reporter.may_suppress();
                }
            }
            if is_known {
                return HistoryChange { history: None, may_skip };
            }
            let is_long = history.len() >= LONG_HISTORY;
            let mut kept = History::with_capacity(history.len() + 1);
            kept.extend(history.iter().filter(|old| !replaces(access, old, is_long)).cloned());
            kept.push(access.clone());
            HistoryChange { history: Some(kept), may_skip }
        };
        self.shadow.rewrite(range, Some(access.serial), add);
    }

    /// `address` is about to be recorded.
    #[inline]
    pub fn prefetch(&self, address: usize) {
        self.shadow.prefetch(address);
    }

    /// Records a signal, which may `set` its word to a value.
    pub fn signal(&mut self, address: usize, access: &Arc<MemoryAccess>, set: Option<u64>) {
        self.record(Extent::bytes(address, size_of::<u64>()), access);
        let history = self.signals.entry(address).or_default();
        history.all.join(&access.knowledge());
        history.last_set = set.map(|value| (value, access.clone()));
    }

    /// What a thread that knows `known` learns by reading `word`, whose token is `token`. It may have found the
    /// word `equal` to a value.
    pub fn observe(&mut self, word: Range<usize>, token: u32, equal: Option<u64>, known: &Clock) -> Clock {
        let mut gained = match self.signals.get(&word.start) {
            Some(SignalHistory { last_set: Some((value, last)), .. }) if equal == Some(*value) => {
                last.knowledge()
            }
            Some(history) => history.all.clone(),
            None => Clock::default(),
        };
        let is_news = |access: &&Arc<MemoryAccess>| {
            let stamp = &access.stamp;
            stamp.role.releases()
                && !(known.get(Fact::time(stamp.issuer)) >= stamp.time && stamp.is_over_by(known))
        };
        // Only these bytes of an open write are known to have landed, so they get a token of their own.
        let needs_token = |access: &Arc<MemoryAccess>| {
            let stamp = &access.stamp;
            stamp.role.releases() && stamp.end == AccessEnd::Delivery && stamp.token == 0
        };
        let with_token = |access: &Arc<MemoryAccess>| match needs_token(access) {
            true => MemoryAccess::new(Stamp { token, ..access.stamp }, access.clock.clone()),
            false => access.clone(),
        };
        self.shadow.rewrite(word, None, |history, _| {
            let changed = (history.iter().filter(is_news).any(needs_token))
                .then(|| history.iter().map(with_token).collect::<History>());
            for access in changed.as_ref().unwrap_or(history).iter().filter(is_news) {
                gained.join(&access.knowledge());
            }
            changed.into()
        });
        gained
    }

    pub fn release(&mut self, object: SyncObject, clock: &Clock) {
        self.objects.entry(object).or_default().join(clock);
    }

    pub fn acquire(&self, object: SyncObject) -> Clock {
        self.objects.get(&object).cloned().unwrap_or_default()
    }

    /// The bytes have been freed.
    pub fn forget(&mut self, range: Range<usize>) {
        while let Some((&address, _)) = self.signals.range(range.clone()).next() {
            self.signals.remove(&address);
        }
        self.shadow.forget(range);
    }
}
