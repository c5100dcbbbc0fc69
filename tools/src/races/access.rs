//! One access to memory, and the memory model: which accesses conflict, and when one comes before another.
//!
//! An access keeps the clock that it began with, so two can be compared whichever is heard of first.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{CheckedBitPattern, NoUninit};
use oneside_runtime::hooks::NumberKind;

use super::clock::{Clock, Fact, Issuer, Release};

/// The most bytes of a put that a volatile or atomic load may watch.
pub const LARGEST_FLAG: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, CheckedBitPattern, NoUninit)]
#[repr(u8)]
pub enum AccessRole {
    #[default]
    Load,
    Store,
    /// The program's own, volatile or atomic.
    FlagLoad,
    FlagStore,
    /// A call reads or writes a buffer of its caller's.
    Source,
    Dest,
    Get,
    Put,
    /// A put of at most [`LARGEST_FLAG`] bytes.
    FlagPut,
    AtomicRead,
    AtomicWrite,
    Signal,
}

use AccessRole::*;

impl AccessRole {
    pub fn writes(self) -> bool {
        matches!(self, Store | FlagStore | Dest | Put | FlagPut | AtomicWrite | Signal)
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, AtomicRead | AtomicWrite | Signal)
    }

    /// Whether the program makes it, rather than a call.
    pub fn is_direct(self) -> bool {
        matches!(self, Load | Store | FlagLoad | FlagStore)
    }

    pub fn is_buffer(self) -> bool {
        matches!(self, Source | Dest)
    }

    /// Whether whoever observes its word learns what came before it.
    pub fn releases(self) -> bool {
        matches!(self, FlagStore | Put | FlagPut | AtomicWrite)
    }
}

/// When an access is over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, CheckedBitPattern, NoUninit)]
#[repr(u8)]
pub enum AccessEnd {
    /// Before its thread goes on.
    #[default]
    Return,
    /// When its write has landed, which a fence orders.
    Delivery,
    /// Only at a quiet.
    Quiet,
}

/// All that is known of an access but its bytes and its clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, CheckedBitPattern, NoUninit)]
#[repr(C)]
pub struct Stamp {
    pub issuer: Issuer,
    pub time: u64,
    pub thread: u32,
    pub site: u32,
    /// The PE that its operation names, even if the access is to the local buffer.
    pub target: u32,
    /// If not 0, what a [`Fact`] knows it by.
    pub token: u32,
    pub role: AccessRole,
    pub end: AccessEnd,
    /// Of an atomic: its bytes, its [`NumberKind`] and its domain.
    pub width: u8,
    pub number: u8,
    pub domain: u8,
    pub padding: u8,
    /// Of a flag's put, where loads are unseen: how many flags had come to its PE, modulo the range.
    pub answers: u16,
}

impl Stamp {
    /// Whether the two race, unless they are ordered.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let is_flag = |role| matches!(role, FlagLoad | FlagStore);
        match (self.role, other.role) {
            (a, b) if !a.writes() && !b.writes() => false,
            // Those among the threads of one PE are ThreadSanitizer's to find.
            (a, b) if a.is_direct() && b.is_direct() => {
                self.issuer.pe != other.issuer.pe && !(is_flag(a) && is_flag(b))
            }
            (FlagLoad, FlagPut | AtomicWrite | Signal) | (FlagPut | AtomicWrite | Signal, FlagLoad) => false,
            (FlagStore, AtomicRead) | (AtomicRead, FlagStore) => false,
            (a, b) if a.is_atomic() && b.is_atomic() => {
                !self.has_type_of(other) || self.domain != other.domain && a != Signal && b != Signal
            }
            _ => true,
        }
    }

    pub fn has_type_of(&self, other: &Self) -> bool {
        let is_unknown = [self.number, other.number].contains(&(NumberKind::Unknown as u8));
        self.width == other.width && (self.number == other.number || is_unknown)
    }

    /// Whether a fence would put the write `earlier` before it, were both on one context.
    pub fn could_follow_fence(&self, earlier: &Self) -> bool {
        let is_ordered = |stamp: &Self| !stamp.role.is_buffer() && stamp.end != AccessEnd::Quiet;
        (self.issuer.pe, self.target) == (earlier.issuer.pe, earlier.target)
            && is_ordered(self)
            && is_ordered(earlier)
    }

    /// Whether `clock` knows that it is over.
    pub fn is_over_by(&self, clock: &Clock) -> bool {
        let Self { issuer, time, target, token, .. } = *self;
        let knows = |fact| clock.get(fact) >= time;
        let is_quieted = || knows(Fact::quieted(issuer, None)) || knows(Fact::quieted(issuer, Some(target)));
        let is_observed =
            || knows(Fact::observed(issuer, target, token)) || knows(Fact::all_observed(issuer, target));
        match self.end {
            AccessEnd::Return => knows(Fact::time(issuer)),
            AccessEnd::Quiet => is_quieted(),
            AccessEnd::Delivery => {
                is_quieted() || knows(Fact::delivered(issuer, target)) || token != 0 && is_observed()
            }
        }
    }
}

#[derive(Debug)]
pub struct MemoryAccess {
    pub stamp: Stamp,
    pub clock: Arc<Clock>,
    /// No other access in this process has it.
    pub serial: u64,
}

impl MemoryAccess {
    pub fn new(stamp: Stamp, clock: Arc<Clock>) -> Arc<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self { stamp, clock, serial: SERIALS.fetch_add(1, Ordering::Relaxed) })
    }

    /// Whether it is over before `later` begins.
    pub fn precedes(&self, later: &Self) -> bool {
        let (first, second) = (&self.stamp, &later.stamp);
        if first.end == AccessEnd::Return && first.issuer.has_strand_of(second.issuer) {
            // An open operation comes before the other accesses of its time.
            return first.time + u64::from(second.end != AccessEnd::Return) <= second.time;
        }
        first.is_over_by(&later.clock)
            || first.end == AccessEnd::Delivery
                && first.issuer.context == second.issuer.context
                && second.could_follow_fence(first)
                && later.clock.get(Fact::fenced(first.issuer)) >= first.time
    }

    /// Whether both are flags of one context, between which a flag came that no call has observed. The program is then
    /// taken to have seen it with a load, as the answer to the first.
    fn takes_turns_with(&self, other: &Self) -> bool {
        let (a, b) = (&self.stamp, &other.stamp);
        (a.role, b.role) == (FlagPut, FlagPut)
            && (a.issuer.pe, a.issuer.context) == (b.issuer.pe, b.issuer.context)
            && a.answers != b.answers
            && self.clock.beyond(a.issuer.pe).eq(other.clock.beyond(a.issuer.pe))
    }

    pub fn races_with(&self, other: &Self) -> bool {
        self.stamp.conflicts_with(&other.stamp)
            && !self.precedes(other)
            && !other.precedes(self)
            && !self.takes_turns_with(other)
    }

    /// What a thread knows once it has seen this write.
    pub fn knowledge(&self) -> Clock {
        let Stamp { issuer, time, site, target, token, end, .. } = self.stamp;
        let mut clock = Clock::clone(&self.clock);
        let before = time - u64::from(end != AccessEnd::Return);
        clock.raise(Fact::time(issuer), before, Release { site, is_flag: 1 });
        let landed = (token != 0).then(|| (Fact::observed(issuer, target, token), time));
        for (fact, time) in self.clock.deliveries(issuer, target).chain(landed) {
            clock.raise(fact, time, Release::default());
        }
        clock
    }
}

/// Equal runs of bytes, a stride apart.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub start: usize,
    pub len: usize,
    pub count: usize,
    pub stride: isize,
}

impl Extent {
    pub fn bytes(start: usize, len: usize) -> Self {
        Self { start, len, count: 1, stride: 0 }
    }

    /// From its lowest byte to its highest.
    #[inline]
    pub fn hull(self) -> std::ops::Range<usize> {
        let last = self.start.wrapping_add_signed(self.stride.wrapping_mul(self.count as isize - 1));
        self.start.min(last)..self.start.max(last).saturating_add(self.len)
    }

    /// Its runs, joined if they touch.
    #[inline]
    pub fn ranges(self) -> impl Iterator<Item = std::ops::Range<usize>> {
        let hull = self.hull();
        let dense = self.stride.unsigned_abs() <= self.len;
        let Self { start, len, count, stride } =
            if dense { Self::bytes(hull.start, hull.len()) } else { self };
        let starts = (0..count).map(move |index| start.wrapping_add_signed(index as isize * stride));
        starts.map(move |start| start..start + len)
    }
}
