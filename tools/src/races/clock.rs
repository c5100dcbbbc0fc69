//! Vector clocks that also say which open operations have ended.
//!
//! An operation bears the time at which its strand issued it. A quiet, a fence or an observed flag raises a
//! [`Fact`] to some time, and so speaks for the operations up to it. Facts that others imply are dropped.

use bytemuck::{Pod, Zeroable};

/// How many flags and signals of one issuer and target are told apart. Older ones merge, which only adds order.
const MOST_TOKENS: usize = 8;

/// The operations of one strand on one context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct Issuer {
    pub pe: u32,
    pub strand: u16,
    pub context: u16,
}

impl Issuer {
    pub fn has_strand_of(self, other: Self) -> bool {
        (self.pe, self.strand) == (other.pe, other.strand)
    }
}

/// Something that is known up to a time. A fact sorts after those that can imply it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct Fact {
    pub issuer: Issuer,
    scope: u32,
    token: u32,
}

impl Fact {
    const TIME: u32 = 0;
    const QUIETED: u32 = 1;
    const FENCED: u32 = 2;
    const FIRST_TARGET: u32 = 3;

    const COMPLETE: u32 = 0;
    const DELIVERED: u32 = 1;
    const ALL_TOKENS: u32 = 2;
    const FIRST_TOKEN: u32 = 3;

    /// The strand has come this far.
    pub fn time(issuer: Issuer) -> Self {
        Self { issuer: Issuer { context: 0, ..issuer }, scope: Self::TIME, token: 0 }
    }

    /// The issuer's operations are complete, on one target or on all.
    pub fn quieted(issuer: Issuer, target: Option<u32>) -> Self {
        target.map_or(Self { issuer, scope: Self::QUIETED, token: 0 }, |target| {
            Self::observed(issuer, target, Self::COMPLETE)
        })
    }

    /// A fence has followed the issuer's operations.
    pub fn fenced(issuer: Issuer) -> Self {
        Self { issuer, scope: Self::FENCED, token: 0 }
    }

    /// The issuer's writes to `target` have landed.
    pub fn delivered(issuer: Issuer, target: u32) -> Self {
        Self::observed(issuer, target, Self::DELIVERED)
    }

    /// Its writes to `target` that bear any token have landed.
    pub fn all_observed(issuer: Issuer, target: u32) -> Self {
        Self::observed(issuer, target, Self::ALL_TOKENS)
    }

    /// Those that bear `token` have.
    pub fn observed(issuer: Issuer, target: u32, token: u32) -> Self {
        Self { issuer, scope: Self::FIRST_TARGET + target, token }
    }

    /// The token for `identity`. It is never 0.
    pub fn token(identity: u64) -> u32 {
        ((identity.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32).max(Self::FIRST_TOKEN)
    }
}

/// The call by which a strand's time became known, for reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Release {
    pub site: u32,
    /// 1 if it wrote a flag or a signal.
    pub is_flag: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ClockEntry {
    pub fact: Fact,
    pub time: u64,
    pub release: Release,
}

/// All that is known to have happened before some point. Times start at 1.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Clock(Vec<ClockEntry>);

impl Clock {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.chunks_exact(size_of::<ClockEntry>()).map(bytemuck::pod_read_unaligned).collect())
    }

    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn entry(&self, fact: Fact) -> Option<&ClockEntry> {
        self.0.binary_search_by_key(&fact, |entry| entry.fact).ok().map(|index| &self.0[index])
    }

    pub fn get(&self, fact: Fact) -> u64 {
        self.entry(fact).map_or(0, |entry| entry.time)
    }

    /// The entries for the strands of `pe`.
    pub fn of_pe(&self, pe: u32) -> &[ClockEntry] {
        let start = self.0.partition_point(|entry| entry.fact.issuer.pe < pe);
        &self.0[start..][..self.0[start..].partition_point(|entry| entry.fact.issuer.pe == pe)]
    }

    /// The others.
    pub fn beyond(&self, pe: u32) -> impl Iterator<Item = &ClockEntry> {
        self.0.iter().filter(move |entry| entry.fact.issuer.pe != pe)
    }

    pub fn raise(&mut self, fact: Fact, time: u64, release: Release) {
        let entry = ClockEntry { fact, time, release };
        match self.0.binary_search_by_key(&fact, |entry| entry.fact) {
            Ok(index) if self.0[index].time < time => self.0[index] = entry,
            Err(index) if time > 0 => self.0.insert(index, entry),
            _ => {}
        }
    }

    /// What the fences on the context of `issuer` mean, once an operation that followed them has reached `target`.
    pub fn deliveries(&self, issuer: Issuer, target: u32) -> impl Iterator<Item = (Fact, u64)> {
        let fences = self.of_pe(issuer.pe).iter();
        fences
            .filter(move |entry| {
                entry.fact.scope == Fact::FENCED && entry.fact.issuer.context == issuer.context
            })
            .map(move |entry| (Fact::delivered(entry.fact.issuer, target), entry.time))
    }

    /// All that either knows.
    pub fn joined(&self, other: &Self) -> Self {
        let (mut left, mut right) = (&self.0[..], &other.0[..]);
        let mut both = Vec::with_capacity(left.len().max(right.len()) + 2);
        while let (Some(a), Some(b)) = (left.first(), right.first()) {
            let order = a.fact.cmp(&b.fact);
            both.push(*if order.then(b.time.cmp(&a.time)).is_le() { a } else { b });
            (left, right) = (&left[order.is_le().into()..], &right[order.is_ge().into()..]);
        }
        both.extend(left.iter().chain(right));
        let mut clock = Self(both);
        clock.prune();
        clock
    }

    pub fn join(&mut self, other: &Self) {
        *self = self.joined(other);
    }

    /// Drops the facts that others imply, and merges the oldest of too many tokens.
    pub fn prune(&mut self) {
        for run in self.0.chunk_by_mut(|a, b| (a.fact.issuer, a.fact.scope) == (b.fact.issuer, b.fact.scope))
        {
            let first = run.partition_point(|entry| entry.fact.token < Fact::ALL_TOKENS);
            let tokens = &mut run[first..];
            if tokens.len() > MOST_TOKENS + 1 {
                // The first entry gives its place to the merged one, so that covers it too.
                let mut times: Vec<u64> = tokens.iter().map(|entry| entry.time).collect();
                times.sort_unstable();
                tokens[0].time = tokens[0].time.max(times[times.len() - MOST_TOKENS - 1]);
                tokens[0].fact.token = Fact::ALL_TOKENS;
            }
        }
        let (mut last, mut quieted, mut implied) = (None::<Fact>, 0, 0);
        self.0.retain(|&ClockEntry { fact, time, .. }| {
            if last.is_none_or(|last| last.issuer != fact.issuer) {
                (quieted, implied) = (0, 0);
            } else if last.is_some_and(|last| last.scope != fact.scope) {
                implied = quieted;
            }
            last = Some(fact);
            let is_news = time > implied;
            if fact.scope == Fact::QUIETED {
                quieted = time;
            }
            if fact.token < Fact::FIRST_TOKEN {
                implied = implied.max(time);
            }
            is_news
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ISSUER: Issuer = Issuer { pe: 0, strand: 0, context: 0 };

    #[test]
    fn any_number_of_signals_takes_bounded_room_and_none_is_forgotten() {
        let mut clock = Clock::default();
        let fact = |time| Fact::observed(ISSUER, 1, Fact::token(time));
        for time in 1..1000 {
            clock.raise(fact(time), time, Release::default());
            clock.prune();
            assert!(clock.0.len() <= MOST_TOKENS + 1);
            let merged = clock.get(Fact::all_observed(ISSUER, 1));
            assert!((1..=time).all(|time| merged >= time || clock.get(fact(time)) == time));
        }
    }

    #[test]
    fn a_quiet_replaces_what_it_implies_and_nothing_else() {
        let other = Issuer { context: 1, ..ISSUER };
        let mut clock = Clock::default();
        let facts = [
            (Fact::time(ISSUER), 3, true),
            (Fact::quieted(ISSUER, None), 5, true),
            (Fact::fenced(ISSUER), 4, false),
            (Fact::delivered(ISSUER, 1), 5, false),
            (Fact::delivered(ISSUER, 2), 7, true),
            (Fact::observed(ISSUER, 2, 9), 7, false),
            (Fact::observed(ISSUER, 3, 9), 6, true),
            (Fact::fenced(other), 1, true),
        ];
        facts.iter().for_each(|&(fact, time, _)| clock.raise(fact, time, Release::default()));
        clock.prune();
        facts.iter().for_each(|&(fact, _, stays)| assert_eq!(clock.entry(fact).is_some(), stays, "{fact:?}"));
    }
}
