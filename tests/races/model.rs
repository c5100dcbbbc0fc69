//! Small random programs, and a model that finds their races by trying every execution.
//!
//! The model knows nothing of clocks. A program is a set of events, each of which can happen once some others
//! have. Two accesses race if they conflict, and in some state either could be the next to happen.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;

use fastrand::Rng;

pub const PES: usize = 3;
const CONTEXTS: [&str; 2] = ["SHMEM_CTX_DEFAULT", "other"];

const PROLOGUE: &str = "#include <shmem.h>
static shmem_ctx_t other;
static shmem_team_t pair;
static void use(long value) { (void)value; }
";
const MAIN: &str = "int main(void) {
    shmem_init();
    shmem_ctx_create(0, &other);
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 2, 0, 0, &pair);
";

/// A set of events.
type Events = u128;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ModelWord {
    Data(usize),
    Buffer(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Touch {
    Load,
    Store,
    Read,
    Write,
    Atomic,
}

struct ModelEvent {
    after: Events,
    access: Option<(ModelWord, Touch, usize)>,
}

/// An event that a call has left behind.
#[derive(Clone, Copy)]
struct OpenEvent {
    event: Events,
    pe: usize,
    context: usize,
    target: usize,
    /// A fence orders it, and one has.
    is_write: bool,
    is_fenced: bool,
}

/// Builds a program's source and its events together. All that it emits can run in that order, so none deadlocks.
struct Generator<'a> {
    random: &'a mut Rng,
    source: &'a mut String,
    line: usize,
    events: Vec<ModelEvent>,
    /// Each PE's last event in program order.
    last: [Events; PES],
    open: Vec<OpenEvent>,
    flags: usize,
    /// The PE whose word most accesses go to, and the context that most calls use.
    owner: usize,
    context: usize,
}

impl Generator<'_> {
    fn emit(&mut self, pe: Option<usize>, statement: &str) {
        let condition = pe.map(|pe| format!("if (me == {pe}) ")).unwrap_or_default();
        writeln!(self.source, "    {condition}{statement};").unwrap();
        self.line += 1;
    }

    fn event(&mut self, after: Events, access: Option<(ModelWord, Touch)>) -> Events {
        self.events.push(ModelEvent { after, access: access.map(|(word, touch)| (word, touch, self.line)) });
        1 << (self.events.len() - 1)
    }

    /// An event that `pe` waits for.
    fn step(&mut self, pe: usize, after: Events, access: Option<(ModelWord, Touch)>) {
        self.last[pe] = self.event(self.last[pe] | after, access);
    }

    fn open_where(&self, pe: usize, context: usize, chosen: impl Fn(&OpenEvent) -> bool) -> Events {
        let own = self.open.iter().filter(|open| (open.pe, open.context) == (pe, context) && chosen(open));
        own.fold(0, |all, open| all | open.event)
    }

    fn fenced(&self, pe: usize, context: usize, target: usize) -> Events {
        self.open_where(pe, context, |open| open.is_fenced && open.target == target)
    }

    /// A write that lands some time after `after`.
    fn write(&mut self, [pe, context, target]: [usize; 3], after: Events, touch: Option<Touch>) -> Events {
        let after = self.last[pe] | after | self.fenced(pe, context, target);
        let event = self.event(after, touch.map(|touch| (ModelWord::Data(target), touch)));
        self.open.push(OpenEvent { event, pe, context, target, is_write: true, is_fenced: false });
        event
    }

    fn put(&mut self, route @ [pe, ..]: [usize; 3], is_nbi: bool) -> Events {
        let read = self.event(self.last[pe], Some((ModelWord::Buffer(pe), Touch::Read)));
        if !is_nbi {
            self.last[pe] = read;
        }
        self.write(route, read, Some(Touch::Write))
    }

    fn pick_context(&mut self) -> usize {
        self.context ^ usize::from(self.random.u8(..6) == 0)
    }

    fn other_than(&mut self, pe: usize) -> usize {
        if pe != self.owner && self.random.u8(..4) > 0 {
            self.owner
        } else {
            (pe + self.random.usize(1..PES)) % PES
        }
    }

    fn access(&mut self, pe: usize) {
        let (context, target, is_nbi) = (self.pick_context(), self.other_than(pe), self.random.bool());
        let (name, nbi) = (CONTEXTS[context], if is_nbi { "_nbi" } else { "" });
        match self.random.u8(if pe == self.owner { 0..2 } else { 1..7 }) {
            kind @ (0 | 1) => {
                let (word, variable) =
                    [(ModelWord::Data(pe), "data"), (ModelWord::Buffer(pe), "buffer")][usize::from(kind)];
                let (touch, statement) = match self.random.bool() {
                    true => (Touch::Load, format!("use({variable})")),
                    false => (Touch::Store, format!("{variable} = 1")),
                };
                self.emit(Some(pe), &statement);
                self.step(pe, 0, Some((word, touch)));
            }
            2 | 3 => {
                self.emit(Some(pe), &format!("shmem_ctx_long_put{nbi}({name}, &data, &buffer, 1, {target})"));
                self.put([pe, context, target], is_nbi);
            }
            4 | 5 => {
                self.emit(Some(pe), &format!("shmem_ctx_long_get{nbi}({name}, &buffer, &data, 1, {target})"));
                let fenced = if is_nbi { 0 } else { self.fenced(pe, context, target) };
                let read = self.event(self.last[pe] | fenced, Some((ModelWord::Data(target), Touch::Read)));
                let event = self.event(read, Some((ModelWord::Buffer(pe), Touch::Write)));
                match is_nbi {
                    true => self.open.push(OpenEvent {
                        event,
                        pe,
                        context,
                        target,
                        is_write: false,
                        is_fenced: false,
                    }),
                    false => self.last[pe] = event,
                }
            }
            _ => {
                self.emit(Some(pe), &format!("shmem_ctx_long_atomic_inc({name}, &data, {target})"));
                self.write([pe, context, target], 0, Some(Touch::Atomic));
            }
        }
    }

    fn order(&mut self, pe: usize) {
        let (context, target) = (self.pick_context(), self.other_than(pe));
        let name = CONTEXTS[context];
        match self.random.u8(..5) {
            0 | 1 => {
                self.emit(Some(pe), &format!("shmem_ctx_fence({name})"));
                let own = self.open.iter_mut().filter(|open| (open.pe, open.context) == (pe, context));
                own.for_each(|open| open.is_fenced = open.is_write);
            }
            2 => {
                self.emit(Some(pe), &format!("shmem_ctx_pe_quiet({name}, (int[]){{{target}}}, 1)"));
                self.step(pe, self.open_where(pe, context, |open| open.target == target), None);
            }
            _ => {
                self.emit(Some(pe), &format!("shmem_ctx_quiet({name})"));
                self.step(pe, self.open_where(pe, context, |_| true), None);
            }
        }
    }

    /// `pe` sets a new flag, and `target` waits for it.
    fn hand_over(&mut self, pe: usize, target: usize) {
        let (context, flag) = (self.pick_context(), format!("&flags[{}]", self.flags));
        let (name, route) = (CONTEXTS[context], [pe, context, target]);
        self.flags += 1;
        let payload = match self.random.u8(..4) {
            kind @ (0 | 1) => {
                let call = ["p", "atomic_set"][usize::from(kind)];
                self.emit(Some(pe), &format!("shmem_ctx_uint64_{call}({name}, {flag}, 1, {target})"));
                0
            }
            kind => {
                let nbi = if kind == 2 { "_nbi" } else { "" };
                let arguments = format!("{name}, &data, &buffer, 1, {flag}, 1, SHMEM_SIGNAL_ADD, {target}");
                self.emit(Some(pe), &format!("shmem_ctx_long_put_signal{nbi}({arguments})"));
                self.put(route, kind == 2)
            }
        };
        let set = self.write(route, payload, None);
        self.emit(Some(target), &format!("shmem_uint64_wait_until({flag}, SHMEM_CMP_EQ, 1)"));
        self.step(target, set, None);
    }

    fn meet(&mut self) {
        let kinds = [
            ("shmem_barrier_all()", PES),
            ("shmem_sync_all()", PES),
            ("if (me < 2) shmem_team_sync(pair)", 2),
        ];
        let kind = self.random.usize(..kinds.len());
        let (statement, members) = kinds[kind];
        self.emit(None, statement);
        let arrival = |pe| self.last[pe] | if kind == 0 { self.open_where(pe, 0, |_| true) } else { 0 };
        let met = self.event((0..members).map(arrival).fold(0, |all, one| all | one), None);
        self.last[..members].fill(met);
    }

    /// Accesses, with something that may or may not be enough between each two.
    fn program(&mut self) {
        let mut pe = self.random.usize(..PES);
        self.access(pe);
        for _ in 0..self.random.u8(1..=3) {
            for _ in 0..self.random.u8(1..=2) {
                (0..self.random.u8(..=2)).for_each(|_| self.order(pe));
                let next = self.random.usize(..PES);
                match self.random.u8(..8) {
                    0 => {}
                    1 | 2 => self.meet(),
                    _ if next != pe => self.hand_over(pe, next),
                    _ => {}
                }
                pe = next;
            }
            self.access(pe);
        }
    }
}

/// Two lines that race, in order, and whether both are calls.
pub type RacingLines = ([usize; 2], bool);

fn races(events: &[ModelEvent]) -> BTreeSet<RacingLines> {
    let (mut found, mut seen, mut states) = (BTreeSet::new(), HashSet::new(), vec![0 as Events]);
    while let Some(done) = states.pop() {
        let is_next = |&index: &usize| done >> index & 1 == 0 && events[index].after & !done == 0;
        let next: Vec<usize> = (0..events.len()).filter(is_next).collect();
        states.extend(next.iter().map(|index| done | 1 << index).filter(|&state| seen.insert(state)));
        let accesses: Vec<_> = next.iter().filter_map(|&index| events[index].access).collect();
        for (index, &(word, a, first)) in accesses.iter().enumerate() {
            for &(_, b, second) in accesses[index + 1..].iter().filter(|access| access.0 == word) {
                let both = |kinds: &[Touch]| kinds.contains(&a) && kinds.contains(&b);
                if !both(&[Touch::Load, Touch::Read]) && !both(&[Touch::Atomic]) {
                    found.insert(([first, second], both(&[Touch::Read, Touch::Write, Touch::Atomic])));
                }
            }
        }
    }
    found
}

/// The source of `count` programs that run one after another, and the races of each.
pub fn generate(seed: u64, count: usize) -> (String, Vec<BTreeSet<RacingLines>>) {
    let (mut random, mut source, mut all) = (Rng::with_seed(seed), PROLOGUE.to_owned(), Vec::new());
    for number in 0..count {
        writeln!(source, "static void program{number}(int me) {{").unwrap();
        source += "    static long data; static uint64_t flags[8]; long buffer = 0; (void)flags, (void)&buffer, (void)data;\n";
        let (line, owner, context) = (source.lines().count(), random.usize(..PES), random.usize(..2));
        let (random, text, last) = (&mut random, &mut source, [0; PES]);
        let mut generator = Generator {
            random,
            source: text,
            line,
            events: vec![],
            last,
            open: vec![],
            flags: 0,
            owner,
            context,
        };
        generator.program();
        all.push(races(&generator.events));
        source += "    shmem_ctx_quiet(other); shmem_barrier_all();\n}\n";
    }
    source += MAIN;
    (0..count).for_each(|number| writeln!(source, "    program{number}(shmem_my_pe());").unwrap());
    (source + "    shmem_finalize();\n}\n", all)
}
