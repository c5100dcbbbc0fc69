//! Signals, fence and quiet: nothing is seen before what must precede it.
//!
//! PEs take turns, so that a target does nothing but watch. It watches only briefly, as a flag that never
//! comes is found out after its origin's quiet.

use std::time::{Duration, Instant};

use oneside_runtime::{AmoOp, Mode, Result, SignalOp};
use oneside_transports::SignalUpdate;

use super::bench::Bench;
use super::diagnosis::{Feature, Features};
use super::memory::{Sides, pattern};
use super::{Case, CaseFault, CaseOutcome, Timed};

const WATCH: Duration = Duration::from_millis(20);
/// The offsets of two words, each with room for a payload before it.
const FIRST: usize = 256 << 10;
const SECOND: usize = 2 * FIRST;
/// What a signal holds at first.
const PRESET: u64 = 2;

/// Whether this PE sends in `turn`.
fn sends(bench: &Bench, turn: usize) -> bool {
    bench.ring.position % 2 == turn
}

/// Whether the previous one does.
fn receives(bench: &Bench, turn: usize) -> bool {
    bench.ring.previous_position % 2 == turn
}

/// Whether the word at `offset` comes to hold `value` soon.
fn watch(bench: &Bench, offset: usize, value: u64) -> bool {
    let start = Instant::now();
    while bench.heap.dest.word(offset) != value {
        if start.elapsed() > WATCH {
            return false;
        }
        bench.job().poll_messages();
        std::thread::yield_now();
    }
    true
}

/// Puts the `len` bytes before the word at `offset`, and then signals in that word.
fn put_signal(
    bench: &Bench,
    Sides { source: from, dest: offset }: Sides<usize>,
    len: usize,
    op: SignalOp,
    mode: Mode,
) -> Result<()> {
    let (source, dest) = (bench.heap.source.at(from - len, len), bench.heap.dest.at(offset - len, len));
    let signal = (bench.heap.dest.at(offset, 8).cast(), op);
    // SAFETY: all are inside regions, which stay mapped and unreferenced.
    unsafe { bench.runtime.context().put_signal(dest, source, len, signal, bench.ring.next, mode) }
}

fn signal_uses(bench: &Bench, len: usize, op: SignalOp, mode: Mode) -> Features {
    let Some(ops) = &bench.ops else { return bench.base() };
    let place =
        bench.job().segments.locate(bench.heap.dest.at(SECOND, 8).addr(), 8).expect("it is in the heap");
    let (SignalOp::Set(value) | SignalOp::Add(value)) = op;
    let by_data =
        ops.signal_data(len, SignalUpdate { place, add: matches!(op, SignalOp::Add(_)), value }).is_some();
    let (is_ordered, follows, max_copy) = bench.limits().map_or((false, false, 0), |limits| {
        (
            limits.ordered_writes > 0,
            limits.packets_follow >= len || limits.fence && bench.job().nic_signals(),
            limits.max_copy,
        )
    });
    // A signal that travels apart follows its payload, and a data word rides on the last part of a long blocking put.
    let by_order = if by_data {
        is_ordered && mode == Mode::Blocking && len > max_copy
    } else {
        follows && ops.payload_by_rma(len)
    };
    bench
        .base()
        .with(Feature::WriteOrder, by_order)
        .with(Feature::Writes, by_data || ops.payload_by_rma(len))
        .with(Feature::CqData, by_data)
        .with(Feature::NicAtomics, bench.job().nic_signals())
        .with(Feature::Inject, by_data && mode == Mode::Blocking && bench.may_inject(len))
}

#[derive(Clone, Copy)]
pub struct Signalled {
    pub len: usize,
    pub op: SignalOp,
    pub mode: Mode,
    pub turn: usize,
}

impl Signalled {
    fn result(&self) -> u64 {
        match self.op {
            SignalOp::Set(value) => value,
            SignalOp::Add(value) => PRESET.wrapping_add(value),
        }
    }

    fn payload(&self, bench: &Bench, when: &str) -> CaseOutcome {
        let compared =
            bench.heap.dest.compare(SECOND - self.len, &pattern(bench.seed(bench.ring.previous), self.len));
        compared.map_err(|why| CaseFault::Incoming(format!("{when}, {why}")))
    }
}

impl Case for Signalled {
    fn name(&self) -> String {
        let mode = if self.mode == Mode::Nbi { "_nbi" } else { "" };
        format!("put_signal{mode} of {} bytes with {:x?}", self.len, self.op)
    }

    fn uses(&self, bench: &Bench) -> Features {
        signal_uses(bench, self.len, self.op, self.mode)
    }

    fn prepare(&self, bench: &Bench) {
        bench.heap.source.write(SECOND - self.len, &pattern(bench.seed(bench.me), self.len));
        bench.heap.dest.write(SECOND, &PRESET.to_le_bytes());
    }

    fn act(&self, bench: &Bench) -> CaseOutcome {
        if sends(bench, self.turn) {
            self.start(bench, self.mode)?;
            self.complete(bench)?;
        }
        if receives(bench, self.turn) && watch(bench, SECOND, self.result()) {
            self.payload(bench, "when the signal came")?;
        }
        Ok(())
    }

    fn verify(&self, bench: &Bench) -> CaseOutcome {
        match bench.heap.dest.word(SECOND) {
            _ if !receives(bench, self.turn) => Ok(()),
            word if word == self.result() => self.payload(bench, "after quiet"),
            PRESET => Err(CaseFault::Incoming("quiet returned, but the signal has not come".into())),
            word => Err(CaseFault::Incoming(format!("the signal is {word:#x} for {:#x}", self.result()))),
        }
    }
}

impl Timed for Signalled {
    fn bytes(&self) -> usize {
        self.len
    }

    fn start(&self, bench: &Bench, mode: Mode) -> Result<()> {
        put_signal(bench, Sides { source: SECOND, dest: SECOND }, self.len, self.op, mode)
    }
}

/// A way to set a remote word, along with words before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OrderPath {
    Atomic,
    /// Of this many bytes, which end with the word.
    Put(usize, Mode),
    /// The word is the signal of this many bytes.
    Signal(usize),
}

impl OrderPath {
    pub fn name(self) -> String {
        match self {
            Self::Atomic => "atomic Set".into(),
            Self::Put(len, Mode::Blocking) => format!("put of {len} bytes"),
            Self::Put(len, Mode::Nbi) => format!("put_nbi of {len} bytes"),
            Self::Signal(len) => format!("put_signal_nbi of {len} bytes"),
        }
    }

    /// The bytes that it sets before the word.
    fn before(self) -> usize {
        match self {
            Self::Atomic => 0,
            Self::Put(len, _) => len - 8,
            Self::Signal(len) => len,
        }
    }

    /// What its bytes are, when each word is `value`.
    fn image(self, value: u64) -> Vec<u8> {
        value.to_le_bytes().repeat(self.before() / 8 + 1)
    }

    pub fn uses(self, bench: &Bench) -> Features {
        match self {
            Self::Atomic => bench.base().with(Feature::NicAtomics, bench.job().nic_atomics()),
            Self::Put(len, mode) => bench.put_uses(len, mode, false),
            Self::Signal(len) => signal_uses(bench, len, SignalOp::Set(1), Mode::Nbi),
        }
    }

    /// Sets the word `at` the destination to `value`, which the source has at its own offset and before it.
    fn start(self, bench: &Bench, at: Sides<usize>, value: u64) -> Result<()> {
        let Sides { source: from, dest: offset } = at;
        let (context, pe, before) = (bench.runtime.context(), bench.ring.next, self.before());
        let (source, dest) = (
            bench.heap.source.at(from - before, before + 8),
            bench.heap.dest.at(offset - before, before + 8),
        );
        // SAFETY: both are inside regions, which are aligned and stay mapped and unreferenced.
        unsafe {
            match self {
                Self::Atomic => context.atomic_update(dest.cast::<u64>(), AmoOp::Set, value, pe),
                Self::Put(len, mode) => context.put(dest, source, len, pe, mode),
                Self::Signal(len) => put_signal(bench, at, len, SignalOp::Set(value), Mode::Nbi),
            }
        }
    }
}

/// Two operations with a fence or a quiet between them.
#[derive(Clone, Copy)]
pub struct Ordered {
    pub first: OrderPath,
    pub second: OrderPath,
    pub by_quiet: bool,
    /// The second overwrites the first. Otherwise it is a flag that the target watches.
    pub overwrites: bool,
    pub turn: usize,
}

impl Ordered {
    /// Small enough for CQ data.
    const FIRST_VALUE: u64 = 1;
    const SECOND_VALUE: u64 = 3;

    fn second_at(&self) -> usize {
        if self.overwrites { FIRST } else { SECOND }
    }

    fn expect(
        &self,
        bench: &Bench,
        path: OrderPath,
        (offset, value): (usize, u64),
        otherwise: &str,
    ) -> CaseOutcome {
        let compared = bench.heap.dest.compare(offset - path.before(), &path.image(value));
        compared.map_err(|why| CaseFault::Incoming(format!("{otherwise}: {why}")))
    }
}

impl Case for Ordered {
    fn name(&self) -> String {
        let between = if self.by_quiet { "quiet" } else { "fence" };
        format!("{}, {between}, {}", self.first.name(), self.second.name())
    }

    fn uses(&self, bench: &Bench) -> Features {
        let (first, second) = (self.first.uses(bench), self.second.uses(bench));
        let is_trusted = bench.limits().is_some_and(|limits| limits.ordered_writes > 0 || limits.fence);
        let packets_follow = bench.limits().is_some_and(|limits| limits.packets_follow > 0);
        // After a signal in CQ data, a write goes as commands or waits.
        let is_rma = |uses: Features| uses.has(Feature::Writes) || uses.has(Feature::NicAtomics);
        let by_rma = is_trusted && is_rma(first) && is_rma(second) && !first.has(Feature::CqData);
        let by_provider = !self.by_quiet && (by_rma || packets_follow && first.has(Feature::Writes));
        let both = first.union(second).with(Feature::WriteOrder, by_provider);
        // Inject has been tried alone. If it passed, it is not what breaks an order.
        if bench.diagnosis.culprits().contains(&Feature::Inject) {
            both
        } else {
            both.without(Feature::Inject)
        }
    }

    fn prepare(&self, bench: &Bench) {
        for (path, offset, value) in
            [(self.first, FIRST, Self::FIRST_VALUE), (self.second, SECOND, Self::SECOND_VALUE)]
        {
            bench.heap.source.write(offset - path.before(), &path.image(value));
            [FIRST, SECOND]
                .into_iter()
                .for_each(|offset| bench.heap.dest.write(offset - path.before(), &path.image(0)));
        }
    }

    fn act(&self, bench: &Bench) -> CaseOutcome {
        let context = bench.runtime.context();
        if sends(bench, self.turn) {
            self.first.start(bench, Sides { source: FIRST, dest: FIRST }, Self::FIRST_VALUE)?;
            if self.by_quiet { context.quiet() } else { context.fence() }?;
            self.second.start(bench, Sides { source: SECOND, dest: self.second_at() }, Self::SECOND_VALUE)?;
            context.quiet()?;
        }
        if receives(bench, self.turn) && !self.overwrites && watch(bench, SECOND, Self::SECOND_VALUE) {
            self.expect(
                bench,
                self.first,
                (FIRST, Self::FIRST_VALUE),
                "the second was seen before the first",
            )?;
        }
        Ok(())
    }

    fn verify(&self, bench: &Bench) -> CaseOutcome {
        let otherwise =
            if self.overwrites { "the second did not land last" } else { "the second has not landed" };
        if !receives(bench, self.turn) {
            return Ok(());
        }
        self.expect(bench, self.second, (self.second_at(), Self::SECOND_VALUE), otherwise)
    }
}
