//! A short path on the simulated network.

use std::sync::{Arc, Weak};

use oneside_transports::in_flight::{InFlight, OpClass};
use oneside_transports::transport::{CompletionCounter, Post, Short, ShortRma, Write};
use oneside_transports::{Amo, Mode, Remote};

use crate::network::{NetworkBehaviour, PES, SimulatedNetwork, SimulatedVerb, gather};

pub struct SimulatedShort {
    network: Weak<SimulatedNetwork>,
    in_flight: Arc<InFlight>,
    max_len: usize,
    max_unconfirmed: usize,
}

impl SimulatedShort {
    pub fn new(
        network: Weak<SimulatedNetwork>,
        NetworkBehaviour { limits, injects, .. }: NetworkBehaviour,
    ) -> Self {
        let max_len = if limits.ordered_writes > 0 { limits.ordered_writes.min(2500) } else { 2500 };
        let max_unconfirmed = if injects { limits.packets_follow } else { 0 };
        Self { network, in_flight: Arc::new(InFlight::new(PES)), max_len, max_unconfirmed }
    }

    fn post(
        &self,
        pe: usize,
        class: OpClass,
        verb: SimulatedVerb,
        waiter: Option<&CompletionCounter>,
        completes: bool,
    ) -> Short {
        if !self.in_flight.admits(class) {
            return Short::Declined;
        }
        let (in_flight, waiter) = (self.in_flight.clone(), waiter.map(|waiter| &raw const *waiter as usize));
        let posted = self.network.upgrade().unwrap().start(pe, verb, || {
            if !completes {
                return Box::new(|| ());
            }
            in_flight.begin(class, pe);
            Box::new(move || {
                // SAFETY: a waiter stays until its counter has ended.
                waiter.inspect(|&waiter| unsafe { &*(waiter as *const CompletionCounter) }.end());
                in_flight.end(class, pe);
            })
        });
        if posted == Post::Accepted { Short::Posted } else { Short::Full }
    }
}

// SAFETY: an operation counts until the event that follows its effect, unless it was copied.
unsafe impl ShortRma for SimulatedShort {
    fn in_flight(&self) -> &InFlight {
        &self.in_flight
    }

    unsafe fn write(&self, to: Remote, from: *const u8, len: usize, data: Option<u64>, mode: Mode) -> Short {
        if len > self.max_len {
            return Short::Declined;
        }
        let is_injected =
            len <= self.max_unconfirmed && (data.is_some() || self.in_flight.has(OpClass::Write));
        let pieces = vec![(from as usize, to.place.offset, len)];
        let copy = (is_injected || mode == Mode::Blocking).then(|| gather(&pieces));
        let verb = SimulatedVerb::Write { pieces, copy, how: Write { data, ..Write::default() } };
        let posted = self.post(to.pe, OpClass::Write, verb, None, !is_injected);
        if posted == Short::Posted && (data.is_some() || is_injected) {
            if data.is_some() { &self.in_flight.signalled } else { &self.in_flight.unconfirmed }
                .insert(to.pe);
        }
        if posted == Short::Posted && data.is_some() {
            self.in_flight.habit.count_signal();
        }
        posted
    }

    unsafe fn read(
        &self,
        from: Remote,
        to: *mut u8,
        len: usize,
        waiter: Option<&CompletionCounter>,
    ) -> Short {
        let verb = SimulatedVerb::Read { pieces: vec![(to as usize, from.place.offset, len)] };
        self.post(from.pe, OpClass::Read, verb, waiter, true)
    }

    unsafe fn atomic(
        &self,
        at: Remote,
        amo: Amo,
        fetched: *mut u8,
        waiter: Option<&CompletionCounter>,
        fence: bool,
    ) -> Short {
        let verb = SimulatedVerb::Atomic { offset: at.place.offset, amo, fetched: fetched as usize, fence };
        self.post(at.pe, OpClass::Atomic, verb, waiter, true)
    }

    fn targets(&self) -> Vec<usize> {
        (0..PES).filter(|&pe| self.in_flight.has_to(pe)).collect()
    }
}
