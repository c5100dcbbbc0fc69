//! Atomics: the old value comes back, the new one is right, and none is lost.

use oneside_runtime::{AmoOp, Mode, Result, Word};

use super::bench::Bench;
use super::diagnosis::{Feature, Features};
use super::memory::pattern;
use super::memory::{Sides, TestRegion};
use super::{Case, CaseFault, CaseOutcome, Timed};

const OPERAND: u64 = 0x8f0f_33cc_f0f0_55aa;
const CONTENDED_ADDS: u64 = 200;

fn uses(bench: &Bench) -> Features {
    bench.base().with(Feature::NicAtomics, bench.job().nic_atomics())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Update,
    Fetching,
    FetchingNbi,
}

#[derive(Clone, Copy)]
pub struct AtomicCase {
    pub op: AmoOp,
    /// 4 or 8.
    pub width: usize,
    pub form: Form,
    /// For a compare-and-swap: whether the word is as expected.
    pub matches: bool,
    pub in_statics: bool,
}

impl AtomicCase {
    fn mask(&self) -> u64 {
        u64::MAX >> (64 - 8 * self.width)
    }

    /// The eight bytes on `pe` whose low part is the word, at first.
    fn initial(bench: &Bench, pe: usize) -> u64 {
        bytemuck::pod_read_unaligned(&pattern(bench.seed(pe), 8))
    }

    fn regions(&self, bench: &Bench) -> Sides<TestRegion> {
        if self.in_statics { bench.statics } else { bench.heap }
    }

    /// Gives the old value if it has come. That of a non-blocking one goes to the start of the source region.
    fn issue<T: Word>(&self, bench: &Bench, form: Form) -> Result<Option<u64>> {
        let (context, pe, Sides { source: local, dest: remote }) =
            (bench.runtime.context(), bench.ring.next, self.regions(bench));
        let (word, operand) = (remote.at(0, 8).cast::<T>(), T::from_word(OPERAND));
        let compare = T::from_word(Self::initial(bench, pe) ^ u64::from(!self.matches));
        // SAFETY: both words start regions, which are aligned, mapped and unreferenced.
        unsafe {
            match form {
                Form::Update => context.atomic_update(word, self.op, operand, pe).map(|()| None),
                Form::Fetching => {
                    context.atomic(word, self.op, operand, compare, pe).map(|old| Some(old.to_word()))
                }
                Form::FetchingNbi => context
                    .atomic_nbi(local.at(0, 8).cast(), word, self.op, operand, compare, pe)
                    .map(|()| None),
            }
        }
    }

    fn issue_at_width(&self, bench: &Bench, form: Form) -> Result<Option<u64>> {
        if self.width == 4 { self.issue::<u32>(bench, form) } else { self.issue::<u64>(bench, form) }
    }
}

impl Case for AtomicCase {
    fn name(&self) -> String {
        let form = match self.form {
            Form::Update => "",
            Form::Fetching => "fetching ",
            Form::FetchingNbi => "non-blocking fetching ",
        };
        format!("{form}atomic {:?} of {} bytes", self.op, self.width)
    }

    fn uses(&self, bench: &Bench) -> Features {
        uses(bench)
    }

    fn prepare(&self, bench: &Bench) {
        self.regions(bench).dest.write(0, &Self::initial(bench, bench.me).to_le_bytes());
    }

    fn act(&self, bench: &Bench) -> CaseOutcome {
        let returned = self.issue_at_width(bench, self.form)?;
        self.complete(bench)?;
        let old = returned.unwrap_or_else(|| self.regions(bench).source.word(0)) & self.mask();
        let expected = Self::initial(bench, bench.ring.next) & self.mask();
        if self.form != Form::Update && old != expected {
            return Err(CaseFault::Outgoing(format!("it fetched {old:#x} for {expected:#x}")));
        }
        Ok(())
    }

    fn verify(&self, bench: &Bench) -> CaseOutcome {
        let old = Self::initial(bench, bench.me);
        let new = match self.op {
            AmoOp::Fetch => old,
            AmoOp::CompareSwap if !self.matches => old,
            AmoOp::Set | AmoOp::Swap | AmoOp::CompareSwap => OPERAND,
            AmoOp::Add => old.wrapping_add(OPERAND),
            AmoOp::And => old & OPERAND,
            AmoOp::Or => old | OPERAND,
            AmoOp::Xor => old ^ OPERAND,
            _ => unreachable!("the plan has only the standard's atomics"),
        };
        let (found, expected) = (self.regions(bench).dest.word(0), new & self.mask() | old & !self.mask());
        if found == expected {
            Ok(())
        } else {
            Err(CaseFault::Incoming(format!("it left {found:#x} for {expected:#x}")))
        }
    }
}

impl Timed for AtomicCase {
    fn bytes(&self) -> usize {
        self.width
    }

    fn start(&self, bench: &Bench, mode: Mode) -> Result<()> {
        let form =
            if mode == Mode::Nbi && self.form == Form::Fetching { Form::FetchingNbi } else { self.form };
        self.issue_at_width(bench, form).map(drop)
    }
}

/// A PE and the previous one add to the same word at once.
pub struct ContentionCase;

impl Case for ContentionCase {
    fn name(&self) -> String {
        "atomic Add, against the target's own".into()
    }

    fn uses(&self, bench: &Bench) -> Features {
        uses(bench)
    }

    fn prepare(&self, bench: &Bench) {
        bench.heap.dest.write(0, &[0; 8]);
    }

    fn act(&self, bench: &Bench) -> CaseOutcome {
        let (context, word) = (bench.runtime.context(), bench.heap.dest.at(0, 8).cast::<u64>());
        for pe in (0..CONTENDED_ADDS).flat_map(|_| [bench.ring.next, bench.me]) {
            // SAFETY: the word starts a region, which is aligned and unreferenced.
            unsafe { context.atomic_update(word, AmoOp::Add, 1, pe) }?;
        }
        Ok(context.quiet()?)
    }

    fn verify(&self, bench: &Bench) -> CaseOutcome {
        match bench.heap.dest.word(0) {
            sum if sum == 2 * CONTENDED_ADDS => Ok(()),
            sum => Err(CaseFault::Incoming(format!("{} increments came to {sum}", 2 * CONTENDED_ADDS))),
        }
    }
}
