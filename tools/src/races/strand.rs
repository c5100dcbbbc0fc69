//! A strand: calls and accesses that come one after another, with their clock.
//!
//! Each thread of an instrumented program is one. Otherwise a PE is one, but for [overlapping](super::overlap) calls.
//! Its time moves on only where an order depends on that, so that a loop's accesses share one record.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::access::{AccessEnd, MemoryAccess, Stamp};
use super::clock::{Clock, Fact, Issuer, Release};

const RECENT: usize = 64;

pub struct Strand {
    issuer: Issuer,
    now: u64,
    clock: Arc<Clock>,
    /// The site of the open operations of this time, unless anything else has happened in it.
    repeated_site: Option<u32>,
    /// The time while there is such a site, and otherwise 0. Threads read it without the strand's lock.
    pub repeated_time: &'static AtomicU64,
    /// For each context, the time of the last operation that it left open.
    last_opened: Vec<u64>,
    recent: [Option<Arc<MemoryAccess>>; RECENT],
}

impl Strand {
    pub fn new(pe: u32, strand: u16) -> Self {
        Self {
            issuer: Issuer { pe, strand, context: 0 },
            now: 1,
            clock: Arc::default(),
            repeated_site: None,
            repeated_time: Box::leak(Box::default()),
            last_opened: Vec::new(),
            recent: [const { None }; _],
        }
    }

    pub fn number(&self) -> u16 {
        self.issuer.strand
    }

    pub fn clock(&self) -> &Arc<Clock> {
        &self.clock
    }

    fn repeat(&mut self, site: Option<u32>) {
        self.repeated_site = site;
        self.repeated_time.store(site.map_or(0, |_| self.now), Ordering::Relaxed);
    }

    /// Sets what follows apart from all so far, and gives its time.
    pub fn tick(&mut self) -> u64 {
        self.now += 1;
        self.repeat(None);
        self.now
    }

    /// The access that `stamp` begins now.
    pub fn begin(&mut self, mut stamp: Stamp) -> &Arc<MemoryAccess> {
        let context = usize::from(stamp.issuer.context);
        if stamp.end == AccessEnd::Return {
            self.repeat(None);
        } else if self.repeated_site != Some(stamp.site) || self.last_opened.get(context) != Some(&self.now) {
            self.last_opened.resize(self.last_opened.len().max(context + 1), 0);
            self.last_opened[context] = self.tick();
            self.repeat(Some(stamp.site));
        }
        (stamp.issuer, stamp.time) = (Issuer { context: stamp.issuer.context, ..self.issuer }, self.now);
        let slot = (stamp.site * 2 + stamp.role as u32 + stamp.target * 7) as usize % RECENT;
        let recent = &mut self.recent[slot];
        recent.take_if(|access| access.stamp != stamp || !Arc::ptr_eq(&access.clock, &self.clock));
        recent.get_or_insert_with(|| MemoryAccess::new(stamp, self.clock.clone()))
    }

    /// The access of a write that is over on return, and that others may observe.
    pub fn begin_release(&mut self, stamp: Stamp) -> Arc<MemoryAccess> {
        self.tick();
        let access = self.begin(stamp).clone();
        self.tick();
        access
    }

    /// All that has happened so far, for others to acquire.
    pub fn release(&mut self, site: u32) -> Clock {
        let mut clock = Clock::clone(&self.clock);
        clock.raise(Fact::time(self.issuer), self.now, Release { site, is_flag: 0 });
        self.tick();
        clock
    }

    pub fn acquire(&mut self, clock: &Clock) {
        if !clock.is_empty() {
            self.learn(self.clock.joined(clock));
        }
    }

    fn learn(&mut self, clock: Clock) {
        if clock != *self.clock {
            self.clock = Arc::new(clock);
            self.repeat(None);
        }
    }

    fn raise(&mut self, facts: Vec<(Fact, u64)>) {
        if facts.iter().any(|&(fact, time)| self.clock.get(fact) < time) {
            let mut clock = Clock::clone(&self.clock);
            facts.into_iter().for_each(|(fact, time)| clock.raise(fact, time, Release::default()));
            clock.prune();
            self.learn(clock);
        }
    }

    /// A fence or a quiet: `fact` now holds of the operations on `context` that came before it. Those of other
    /// strands count if they are among its `users`, and were known here.
    pub fn order(&mut self, context: u16, users: impl Fn(u16) -> bool, fact: impl Fn(Issuer) -> Fact) {
        let known = self.clock.of_pe(self.issuer.pe).iter().filter(|entry| {
            let issuer = entry.fact.issuer;
            entry.fact == Fact::time(issuer) && issuer != self.issuer && users(issuer.strand)
        });
        let own = self.last_opened.get(usize::from(context)).map(|&time| (self.issuer, time));
        let issuers = known.map(|entry| (entry.fact.issuer, entry.time)).chain(own);
        self.raise(issuers.map(|(issuer, time)| (fact(Issuer { context, ..issuer }), time)).collect());
        self.repeat(None);
    }

    /// An operation on `context` has reached `target`, and so have all that a fence put before it.
    pub fn reached(&mut self, context: u16, target: u32) {
        self.raise(self.clock.deliveries(Issuer { context, ..self.issuer }, target).collect());
    }
}
