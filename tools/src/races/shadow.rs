//! For each byte that has been touched, the accesses that a later one could race with.
//!
//! Bytes with the same history share one set. A page has one cell until part of it is touched, and then cells as
//! small as that needs. So a long put costs a step for each page, and memory follows the pages in use.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use oneside_transports::prefetch;
use rustc_hash::FxHashMap;

use super::access::MemoryAccess;

const PAGE_SHIFT: u32 = 12;
const PAGE: usize = 1 << PAGE_SHIFT;
/// Cells are a page, or at most a word, so that a page is split a few times at most.
const WORD_SHIFT: u32 = 3;
const TRANSITIONS: usize = 1 << 10;
/// By how many scattered words a prefetch runs ahead.
pub const AHEAD: usize = 16;
const MOST_UNUSED: usize = 64;

pub type History = Vec<Arc<MemoryAccess>>;

/// What a change makes of a history.
pub struct HistoryChange {
    /// None if it stays as it is.
    pub history: Option<History>,
    /// Whether other bytes with that history may get the same without being shown to the change.
    pub may_skip: bool,
}

impl From<Option<History>> for HistoryChange {
    fn from(history: Option<History>) -> Self {
        Self { history, may_skip: true }
    }
}

/// An index into the sets. 0 is the empty one, which is never freed.
type SetIndex = u32;

#[derive(Default)]
struct AccessSet {
    history: History,
    /// Changes when the index is used for another set.
    serial: u64,
    bytes: usize,
    /// Whether it is on the list of those that have lost all their bytes.
    is_unused: bool,
}

struct ShadowPage {
    /// The logarithm of the bytes in a cell.
    shift: u32,
    cells: Vec<Cell<SetIndex>>,
}

impl ShadowPage {
    fn uniform(set: SetIndex) -> Self {
        Self { shift: PAGE_SHIFT, cells: vec![Cell::new(set)] }
    }

    /// The cell that is exactly the `len` bytes at `address`.
    #[inline(always)]
    fn cell(&self, address: usize, len: usize) -> Option<&Cell<SetIndex>> {
        let is_cell = len == 1 << self.shift && address & (len - 1) == 0;
        self.cells.get((address % PAGE) >> self.shift).filter(|_| is_cell)
    }

    /// Splits the cells until `range` is made of whole ones.
    fn refine(&mut self, range: &Range<usize>) {
        let fits = (range.start | range.end).trailing_zeros();
        if fits < self.shift {
            let shift = fits.min(WORD_SHIFT);
            let mut cells = Vec::with_capacity(PAGE >> shift);
            self.cells
                .iter()
                .for_each(|cell| cells.resize(cells.len() + (1 << (self.shift - shift)), cell.clone()));
            self.cells = cells;
            self.shift = shift;
        }
    }
}

/// What a change has made of a set, by their serials.
#[derive(Clone, Copy, Default)]
struct Transition {
    cause: (u64, u64),
    result: (SetIndex, u64),
}

impl Transition {
    #[inline(always)]
    fn slot((set, change): (u64, u64)) -> usize {
        set.wrapping_mul(31).wrapping_add(change) as usize % TRANSITIONS
    }
}

struct AccessSets {
    all: Vec<AccessSet>,
    free: Vec<SetIndex>,
    /// Sets that have lost all their bytes. They stay for a while, as a loop soon comes through them again.
    unused: Vec<SetIndex>,
    /// The sets by their [`fingerprint`]s.
    known: FxHashMap<u64, SetIndex>,
    serials: u64,
    transitions: Box<[Transition; TRANSITIONS]>,
}

/// The same for histories with the same accesses, in any order.
fn fingerprint(history: &History) -> u64 {
    let mix = |access: &Arc<MemoryAccess>| access.serial.wrapping_mul(0x9e37_79b9_7f4a_7c15).swap_bytes();
    history.iter().map(mix).fold(0, u64::wrapping_add)
}

impl AccessSets {
    fn intern(&mut self, history: History) -> SetIndex {
        if history.is_empty() {
            return 0;
        }
        let key = fingerprint(&history);
        let is_same = |other: &History| {
            other.len() == history.len() && other.iter().all(|a| history.iter().any(|b| Arc::ptr_eq(a, b)))
        };
        if let Some(&index) =
            self.known.get(&key).filter(|&&index| is_same(&self.all[index as usize].history))
        {
            return index;
        }
        let index = self.free.pop().unwrap_or_else(|| {
            self.all.push(AccessSet::default());
            (self.all.len() - 1) as SetIndex
        });
        self.serials += 1;
        self.known.insert(key, index);
        self.all[index as usize] = AccessSet { history, serial: self.serials, ..AccessSet::default() };
        index
    }

    /// Moves so many `bytes` from the set `old` to what `change` makes of it.
    fn step(
        &mut self,
        old: SetIndex,
        bytes: usize,
        identity: Option<u64>,
        change: impl FnOnce(&History) -> HistoryChange,
    ) -> SetIndex {
        let new = identity.and_then(|identity| self.recall(old, identity)).unwrap_or_else(|| {
            let HistoryChange { history, may_skip } = change(&self.all[old as usize].history);
            let new = history.map_or(old, |history| self.intern(history));
            if let Some(identity) = identity.filter(|_| may_skip) {
                let cause = (self.all[old as usize].serial, identity);
                self.transitions[Transition::slot(cause)] =
                    Transition { cause, result: (new, self.all[new as usize].serial) };
            }
            new
        });
        self.transfer(old, new, bytes);
        new
    }

    /// What the change `identity` has made of the set `old`, if that is remembered.
    #[inline(always)]
    fn recall(&self, old: SetIndex, identity: u64) -> Option<SetIndex> {
        let cause = (self.all[old as usize].serial, identity);
        let Transition { cause: known, result: (new, serial) } = self.transitions[Transition::slot(cause)];
        (known == cause && self.all[new as usize].serial == serial).then_some(new)
    }

    #[inline(always)]
    fn repeat(&mut self, cell: &Cell<SetIndex>, bytes: usize, identity: u64) -> bool {
        let Some(new) = self.recall(cell.get(), identity) else { return false };
        self.transfer(cell.replace(new), new, bytes);
        true
    }

    #[inline(always)]
    fn transfer(&mut self, old: SetIndex, new: SetIndex, bytes: usize) {
        self.all[new as usize].bytes += bytes;
        let left = &mut self.all[old as usize].bytes;
        *left -= bytes;
        if *left == 0 {
            self.retire(old);
        }
    }

    fn retire(&mut self, index: SetIndex) {
        if !std::mem::replace(&mut self.all[index as usize].is_unused, true) {
            self.unused.push(index);
            if self.unused.len() == MOST_UNUSED {
                self.free_unused();
            }
        }
    }

    fn free_unused(&mut self) {
        for index in self.unused.drain(..) {
            let set = &mut self.all[index as usize];
            set.is_unused = false;
            if set.bytes == 0 {
                self.known.remove(&fingerprint(&std::mem::take(set).history));
                self.free.push(index);
            }
        }
    }
}

pub struct Shadow {
    pages: FxHashMap<usize, ShadowPage>,
    sets: AccessSets,
}

impl Default for Shadow {
    fn default() -> Self {
        // All bytes start in the empty set, so it never runs out of them.
        let all = vec![AccessSet { bytes: usize::MAX / 2, ..AccessSet::default() }];
        let transitions = Box::new([Transition::default(); TRANSITIONS]);
        Self {
            pages: FxHashMap::default(),
            sets: AccessSets {
                all,
                free: Vec::new(),
                unused: Vec::new(),
                known: FxHashMap::default(),
                serials: 0,
                transitions,
            },
        }
    }
}

/// Each page of `range`, and the part of it that is covered.
fn pages(range: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let numbers = if range.is_empty() { 0..0 } else { range.start / PAGE..range.end.div_ceil(PAGE) };
    numbers.map(move |number| {
        let base = number * PAGE;
        (number, range.start.saturating_sub(base)..(range.end - base).min(PAGE))
    })
}

impl Shadow {
    /// Gives the bytes of `range` the history that `change` makes of theirs and of their address.
    /// A change with an `identity`, which is not 0, may be skipped for a history that it has seen already.
    pub fn rewrite(
        &mut self,
        range: Range<usize>,
        identity: Option<u64>,
        mut change: impl FnMut(&History, usize) -> HistoryChange,
    ) {
        for (number, part) in pages(range) {
            let page = self.pages.entry(number).or_insert_with(|| ShadowPage::uniform(0));
            page.refine(&part);
            let (shift, mut address) = (page.shift, number * PAGE + part.start);
            let mut rest = &mut page.cells[part.start >> shift..part.end >> shift];
            while let Some(old) = rest.first().map(Cell::get) {
                let equal = rest.iter().position(|cell| cell.get() != old).unwrap_or(rest.len());
                let new = self.sets.step(old, equal << shift, identity, |history| change(history, address));
                rest.split_off_mut(..equal).expect("counted in it").fill(Cell::new(new));
                address += equal << shift;
            }
            if part.len() == PAGE
                && shift < PAGE_SHIFT
                && page.cells.iter().all(|cell| *cell == page.cells[0])
            {
                *page = ShadowPage::uniform(page.cells[0].get());
            }
        }
    }

    /// Does as [`Shadow::rewrite`] would, if `range` is one cell and the change `identity` has seen its history.
    #[inline(always)]
    pub fn repeat(&mut self, range: &Range<usize>, identity: u64) -> bool {
        let len = range.end - range.start;
        let cell = self.pages.get(&(range.start / PAGE)).and_then(|page| page.cell(range.start, len));
        cell.is_some_and(|cell| self.sets.repeat(cell, len, identity))
    }

    /// The same for the `len` bytes at each of `words`. Gives those that it has left as they were.
    #[inline]
    pub fn repeat_all(
        &mut self,
        words: impl Iterator<Item = usize>,
        len: usize,
        identity: u64,
    ) -> Vec<usize> {
        let (mut left, mut fetching) = (Vec::new(), [None; AHEAD]);
        let mut slot = 0;
        for word in words {
            let Some(cell) = self.pages.get(&(word / PAGE)).and_then(|page| page.cell(word, len)) else {
                left.push(word);
                continue;
            };
            prefetch::<true>(cell.as_ptr().cast());
            slot = (slot + 1) % AHEAD;
            if let Some((word, cell)) = fetching[slot].replace((word, cell))
                && !self.sets.repeat(cell, len, identity)
            {
                left.push(word);
            }
        }
        left.extend(fetching.into_iter().flatten().map(|(word, _)| word));
        left
    }

    /// Starts fetching the cell of `address`.
    #[inline(always)]
    pub fn prefetch(&self, address: usize) {
        if let Some(page) = self.pages.get(&(address / PAGE)) {
            prefetch::<true>(std::ptr::from_ref(&page.cells[(address % PAGE) >> page.shift]).cast());
        }
    }

    /// Drops the history of `range`.
    pub fn forget(&mut self, range: Range<usize>) {
        // A segment or a stack is far larger than what has been touched of it.
        if range.len() / PAGE > self.pages.capacity() {
            let parts = self
                .pages
                .keys()
                .map(|number| range.start.max(number * PAGE)..range.end.min((number + 1) * PAGE));
            parts.collect::<Vec<_>>().into_iter().for_each(|part| self.forget_pages(part));
        } else {
            self.forget_pages(range);
        }
        self.sets.free_unused();
    }

    fn forget_pages(&mut self, range: Range<usize>) {
        for (number, part) in pages(range) {
            if part.len() == PAGE {
                let Some(page) = self.pages.remove(&number) else { continue };
                page.cells.iter().for_each(|cell| self.sets.transfer(cell.get(), 0, 1 << page.shift));
            } else if self.pages.contains_key(&number) {
                let base = number * PAGE;
                self.rewrite(base + part.start..base + part.end, None, |_, _| Some(History::new()).into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::races::access::Stamp;

    #[test]
    fn of_many_words_each_is_either_changed_or_handed_back() {
        let (mut shadow, access) = (Shadow::default(), MemoryAccess::new(Stamp::default(), Arc::default()));
        shadow.rewrite(0..8, Some(access.serial), |_, _| Some(vec![access.clone()]).into());
        let words = (8..2 * PAGE).step_by(8);
        let left = shadow.repeat_all(words.clone(), 8, access.serial);
        for word in words {
            let is_changed =
                shadow.pages.get(&(word / PAGE)).is_some_and(|page| page.cells[word / 8].get() != 0);
            assert_ne!(is_changed, left.contains(&word), "{word}");
        }
        assert!(left.len() <= PAGE / 8 + AHEAD);
    }

    /// Each byte keeps its last access and the newest other, as a plain array says that it should.
    #[test]
    fn every_byte_has_its_own_history_and_nothing_leaks() {
        const LEN: usize = 3 * PAGE;
        let mut random = fastrand::Rng::with_seed(1);
        let accesses: History = (0..5).map(|_| MemoryAccess::new(Stamp::default(), Arc::default())).collect();
        let (mut shadow, mut plain) = (Shadow::default(), vec![[0; 2]; LEN]);
        let mut repeats = 0;
        for _ in 0..1000 {
            let unit = [1, 4, 8, PAGE][random.usize(..4)];
            let [a, b] = [(); 2].map(|()| random.usize(..=LEN / unit) * unit);
            // Half are single cells, and mostly the same few.
            let one = a % 64..a % 64 + unit;
            let range = if random.bool() && one.start % unit == 0 { one } else { a.min(b)..a.max(b) };
            let access = &accesses[random.usize(..accesses.len())];
            if random.u8(..8) == 0 {
                shadow.forget(range.clone());
                plain[range].fill([0; 2]);
            } else {
                let add = |old: &History, _| {
                    let newest =
                        old.iter().filter(|one| one.serial != access.serial).max_by_key(|one| one.serial);
                    Some([access].into_iter().chain(newest).cloned().collect()).into()
                };
                if shadow.repeat(&range, access.serial) {
                    repeats += 1;
                } else {
                    shadow.rewrite(range.clone(), Some(access.serial), add);
                }
                for byte in &mut plain[range] {
                    let newest =
                        byte.iter().copied().filter(|&serial| serial != access.serial).max().unwrap_or(0);
                    *byte = [access.serial.max(newest), access.serial.min(newest)];
                }
            }
            for at in (0..20).map(|_| random.usize(..LEN)).chain(0..64) {
                let page = shadow.pages.get(&(at / PAGE));
                let set = page.map_or(0, |page| page.cells[(at % PAGE) >> page.shift].get());
                let history = &shadow.sets.all[set as usize].history;
                let [a, b] = [0, 1].map(|index| history.get(index).map_or(0, |one| one.serial));
                assert_eq!([a.max(b), a.min(b)], plain[at]);
            }
        }
        assert!(repeats > 0);
        shadow.forget(0..usize::MAX / 2);
        assert!(shadow.pages.is_empty() && accesses.iter().all(|access| Arc::strong_count(access) == 1));
    }
}
