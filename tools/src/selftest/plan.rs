//! The rows of the table and their cases, from the plain to the special.
//!
//! Every PE has the same number of cases in each row. Sizes are those around which the library, or a typical
//! provider, changes its method.

use oneside_runtime::{AmoOp, Mode, SignalOp};

use super::atomic::{AtomicCase, ContentionCase, Form};
use super::bench::{Bench, LONG};
use super::collective::{Collective, CollectiveCase, READ_FROM};
use super::diagnosis::{Feature, Features};
use super::order::{OrderPath, Ordered, Signalled};
use super::transfer::{Direction, MemoryKind, PacketCase, TransferCase};
use super::{Case, Timed};

const KIB: usize = 1 << 10;
/// What each case on a rail moves.
pub const RAIL_BYTES: usize = 256 * KIB;
/// An all-to-all connects every pair of PEs, which takes too long in a larger job.
const MOST_IN_ALLTOALL: usize = 256;
/// Non-blocking first: it is never copied, so a failure of the other alone points to inject.
const MODES: [Mode; 2] = [Mode::Nbi, Mode::Blocking];
const VERBS: [(Direction, &str); 2] = [(Direction::Put, "put"), (Direction::Get, "get")];

pub struct PlanRow {
    pub name: String,
    /// How its cases travel.
    pub path: String,
    pub cases: Vec<Box<dyn Case>>,
    pub timed: Option<Box<dyn Timed>>,
    /// The rail that its RMA keeps to.
    pub rail: Option<usize>,
}

impl PlanRow {
    fn new<C: Case + 'static>(
        bench: &Bench,
        name: impl Into<String>,
        cases: impl IntoIterator<Item = C>,
    ) -> Self {
        let cases: Vec<Box<dyn Case>> = cases.into_iter().map(|case| Box::new(case) as _).collect();
        let mut paths: Vec<&str> = cases.iter().map(|case| path(case.uses(bench))).collect();
        paths.sort_unstable();
        paths.dedup();
        Self { name: name.into(), path: paths.join(", "), cases, timed: None, rail: None }
    }

    fn timing(self, case: impl Timed + 'static) -> Self {
        Self { timed: Some(Box::new(case)), ..self }
    }
}

fn path(uses: Features) -> &'static str {
    let names = [
        (Feature::CqData, "CQ data"),
        (Feature::Writes, "write"),
        (Feature::Reads, "read"),
        (Feature::NicAtomics, "NIC"),
        (Feature::Packets, "packet"),
    ];
    names.into_iter().find(|&(feature, _)| uses.has(feature)).map_or("memory", |(_, name)| name)
}

fn product<A: Copy, B: Copy>(
    outer: impl IntoIterator<Item = A>,
    inner: impl IntoIterator<Item = B, IntoIter: Clone>,
) -> impl Iterator<Item = (A, B)> {
    let inner = inner.into_iter();
    outer.into_iter().flat_map(move |a| inner.clone().map(move |b| (a, b)))
}

pub fn rows(bench: &Bench) -> Vec<PlanRow> {
    let groups =
        [messages, rails, size_classes, buffers, atomics, signals, orders, private_contexts, collectives];
    groups.into_iter().flat_map(|group| group(bench)).collect()
}

/// Each power of two in a range with its neighbours, as far as 128 KiB, and both ends.
fn sizes(least: usize, most: usize) -> Vec<usize> {
    let around = (0..=17).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
    let mut sizes: Vec<usize> =
        around.chain([least, most]).filter(|size| (least..=most).contains(size)).collect();
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

fn messages(bench: &Bench) -> Vec<PlanRow> {
    vec![
        PlanRow::new(bench, "message, to 128K", sizes(0, 128 * KIB).into_iter().map(PacketCase))
            .timing(PacketCase(8)),
    ]
}

fn rails(bench: &Bench) -> Vec<PlanRow> {
    let names = &bench.diagnosis.rails;
    let is_used = |(verb, _): &(Direction, &str)| {
        !bench.diagnosis.avoids(if *verb == Direction::Put { Feature::Writes } else { Feature::Reads })
    };
    let row = |(rail, (verb, name))| {
        let case = TransferCase::new(verb, Mode::Nbi, RAIL_BYTES);
        PlanRow {
            rail: Some(rail),
            ..PlanRow::new(bench, format!("{name}, rail {}", names[rail]), [case]).timing(case)
        }
    };
    product((0..names.len()).filter(|_| names.len() > 1), VERBS.into_iter().filter(is_used))
        .map(row)
        .collect()
}

fn size_classes(bench: &Bench) -> Vec<PlanRow> {
    // Injected; a command where those are batched; copied; one piece of a stream; several pieces.
    let classes = [
        ("1 to 64", sizes(1, 64), 8),
        ("to 2K", sizes(65, 2 * KIB), 2 * KIB),
        ("to 16K", sizes(2 * KIB + 1, 16 * KIB), 16 * KIB),
        ("to 512K", sizes(16 * KIB + 1, 512 * KIB), 512 * KIB),
        ("longer", vec![512 * KIB + 1, bench.longest], LONG),
    ];
    let row = |((verb, name), (class, sizes, timed)): (_, &(&str, Vec<usize>, usize))| {
        let cases = product(MODES, sizes).map(|(mode, &len)| TransferCase::new(verb, mode, len));
        PlanRow::new(bench, format!("{name} and nbi, {class}"), cases).timing(TransferCase::new(
            verb,
            Mode::Nbi,
            *timed,
        ))
    };
    product(VERBS, &classes).map(row).collect()
}

/// A row of transfers of each kind, as `change` makes them.
fn varied(
    bench: &Bench,
    name: String,
    verb: Direction,
    change: impl Fn(TransferCase) -> TransferCase,
) -> PlanRow {
    let plain =
        product(MODES, [8, 1001, 4 * KIB, 128 * KIB]).map(|(mode, len)| TransferCase::new(verb, mode, len));
    PlanRow::new(bench, name, plain.map(&change)).timing(change(TransferCase::new(
        verb,
        Mode::Nbi,
        128 * KIB,
    )))
}

fn buffers(bench: &Bench) -> Vec<PlanRow> {
    let mut rows = Vec::new();
    for (verb, name) in VERBS {
        let strided = |(mode, (block, count))| TransferCase { count, ..TransferCase::new(verb, mode, block) };
        let shapes = product(MODES, [(1, 50), (8, 300), (2 * KIB + 1, 19), (24 * KIB, 9)]);
        let timed = strided((Mode::Nbi, (4 * KIB, 16)));
        rows.push(PlanRow::new(bench, format!("{name}, strided"), shapes.map(strided)).timing(timed));
        let kinds = [
            (MemoryKind::Statics, "statics"),
            (MemoryKind::Private, "private buffer"),
            (MemoryKind::ReadOnly, "read-only source"),
        ];
        for (memory, kind) in
            kinds.into_iter().filter(|&(memory, _)| verb == Direction::Put || memory != MemoryKind::ReadOnly)
        {
            rows.push(varied(bench, format!("{name}, {kind}"), verb, |case| TransferCase { memory, ..case }));
        }
    }
    rows
}

fn private_contexts(bench: &Bench) -> Vec<PlanRow> {
    let change = |case| TransferCase { on_private_context: true, ..case };
    VERBS.map(|(verb, name)| varied(bench, format!("{name}, private context"), verb, change)).into()
}

fn atomics(bench: &Bench) -> Vec<PlanRow> {
    use AmoOp::*;
    let families: [(&str, &[AmoOp]); 4] = [
        ("swap, set, fetch", &[Swap, Set, Fetch]),
        ("compare-swap", &[CompareSwap]),
        ("add", &[Add]),
        ("and, or, xor", &[And, Or, Xor]),
    ];
    let exists = |case: &AtomicCase| match case.op {
        Set => case.form == Form::Update,
        Fetch | Swap | CompareSwap => case.form != Form::Update,
        _ => true,
    };
    let row = |(name, ops): (&str, &[AmoOp])| {
        let forms = product(ops, [Form::Update, Form::Fetching, Form::FetchingNbi]);
        let variants = [(4, true), (4, false), (8, true), (8, false)];
        let case =
            |((&op, form), (width, matches))| AtomicCase { op, form, width, matches, in_statics: !matches };
        let timed = case(((&ops[0], Form::Fetching), (8, true)));
        PlanRow::new(bench, format!("atomic {name}"), product(forms, variants).map(case).filter(exists))
            .timing(timed)
    };
    let update = AtomicCase { op: Add, width: 8, form: Form::Update, matches: true, in_statics: false };
    families
        .map(row)
        .into_iter()
        .chain([PlanRow::new(bench, "atomic add, no fetch", [ContentionCase]).timing(update)])
        .collect()
}

fn signals(bench: &Bench) -> Vec<PlanRow> {
    // A wide value does not fit in CQ data, and follows as a command.
    const WIDE: u64 = 0xfedc_ba98_7654_3210;
    let ops = [
        ("set", SignalOp::Set(5)),
        ("add", SignalOp::Add(1)),
        ("set wide", SignalOp::Set(WIDE)),
        ("add wide", SignalOp::Add(WIDE)),
    ];
    let row = |(name, op)| {
        let shapes = product(product(MODES, [8, 2 * KIB, 16 * KIB, 128 * KIB]), 0..2);
        let cases = shapes.map(|((mode, len), turn)| Signalled { len, op, mode, turn });
        PlanRow::new(bench, format!("put_signal, {name}"), cases).timing(Signalled {
            len: 8,
            op,
            mode: Mode::Nbi,
            turn: 0,
        })
    };
    ops.map(row).into()
}

fn orders(bench: &Bench) -> Vec<PlanRow> {
    let paths = [
        ("small put", OrderPath::Put(8, Mode::Blocking)),
        ("copied put", OrderPath::Put(4 * KIB, Mode::Blocking)),
        ("large put", OrderPath::Put(64 * KIB, Mode::Nbi)),
        ("atomic", OrderPath::Atomic),
        ("signal", OrderPath::Signal(4 * KIB)),
    ];
    let all = paths.map(|(_, path)| path);
    let cases = |first, by_quiet| {
        let case = move |((second, overwrites), turn)| Ordered { first, second, by_quiet, overwrites, turn };
        product(product(all, [true, false]), 0..2).map(case)
    };
    let quiet = PlanRow::new(bench, "quiet, each pair", all.into_iter().flat_map(|first| cases(first, true)));
    let fences = paths
        .map(|(name, first)| PlanRow::new(bench, format!("fence, {name} then each"), cases(first, false)));
    [quiet].into_iter().chain(fences).collect()
}

fn collectives(bench: &Bench) -> Vec<PlanRow> {
    let npes = bench.job().npes;
    let share = (LONG / npes / 8 * 8).min(READ_FROM);
    let kinds = [
        (CollectiveCase::Barrier, 4 * KIB),
        (CollectiveCase::Broadcast, 2 * READ_FROM),
        (CollectiveCase::Reduce, 2 * READ_FROM),
        (CollectiveCase::Scan, 4 * KIB),
        (CollectiveCase::Collect, share),
        (CollectiveCase::Alltoall, share),
    ];
    let row = |(kind, large)| {
        let [small, large] = [8, large].map(|len| Collective { kind, len });
        PlanRow::new(bench, format!("{kind:?}").to_lowercase(), [small, large]).timing(small)
    };
    let fits = |&(kind, large): &(CollectiveCase, usize)| {
        large > 0 && (kind != CollectiveCase::Alltoall || npes <= MOST_IN_ALLTOALL)
    };
    kinds.into_iter().filter(fits).map(row).collect()
}
