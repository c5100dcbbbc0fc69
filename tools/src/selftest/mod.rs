//! `oshinfo --selftest`: proves each way in which the library uses the network, and times it.
//!
//! It runs the library's own operations under the job's settings. All PEs go through the same cases in step,
//! whatever fails, and agree on each row by messages, which the first row proves.

mod atomic;
mod bench;
mod collective;
mod diagnosis;
mod memory;
mod order;
mod plan;
mod report;
mod transfer;
mod watchdog;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use oneside_runtime::job::exit;
use oneside_runtime::settings::Settings;
use oneside_runtime::{Error, Mode, Result, Runtime, Statics};

use self::bench::Bench;
use self::diagnosis::{CaseFailure, Features};
use self::plan::PlanRow;
use self::report::SpeedFigures;
use self::watchdog::Watchdog;

/// The bytes of statics that [`run`] needs.
pub const STATIC_BYTES: usize = 512 << 10;

/// How long each figure is measured for.
const SAMPLE: Duration = Duration::from_millis(15);
/// What is in flight while a rate is measured.
const WINDOW: usize = 256;
const WINDOW_BYTES: usize = 1 << 20;

/// What went wrong in a case, as one PE saw it.
enum CaseFault {
    /// In what it did to the next PE.
    Outgoing(String),
    /// In what the previous PE did to it.
    Incoming(String),
    /// In what all did together.
    Collective(String),
}

impl From<Error> for CaseFault {
    fn from(error: Error) -> Self {
        Self::Outgoing(error.to_string())
    }
}

type CaseOutcome = std::result::Result<(), CaseFault>;

/// One check. Every PE runs each of its steps, with a sync after `prepare` and after `act`.
trait Case {
    /// The operation, for a message.
    fn name(&self) -> String;

    /// What it relies on.
    fn uses(&self, bench: &Bench) -> Features;

    /// Sets up this PE's memory.
    fn prepare(&self, bench: &Bench);

    /// Operates on the next PE, and completes that.
    fn act(&self, bench: &Bench) -> CaseOutcome;

    /// Looks at what the previous PE did here.
    fn verify(&self, _bench: &Bench) -> CaseOutcome {
        Ok(())
    }
}

/// A case whose operation can be repeated against the clock.
trait Timed: Case {
    fn bytes(&self) -> usize;

    /// Starts it once.
    fn start(&self, bench: &Bench, mode: Mode) -> Result<()>;

    /// Completes all that were started.
    fn complete(&self, bench: &Bench) -> Result<()> {
        bench.runtime.context().quiet()
    }

    /// Whether all PEs take part.
    fn is_collective(&self) -> bool {
        false
    }
}

/// Joins the job, tests it, and prints the table on PE 0, whose status tells whether all passed. Collective.
///
/// # Safety
/// `statics` is a static of the executable that nothing else uses, and the process uses the library in no
/// other way.
pub unsafe fn run(statics: *mut [u64; STATIC_BYTES / 8]) -> Result<ExitCode> {
    let settings = Settings::from_environment()?;
    if settings.share_statics {
        // Before the watchdog's thread. Init tells if it fails.
        let _ = oneside_symheap::statics::share();
    }
    let watchdog = Watchdog::start(&settings)?;
    // SAFETY: only the test uses the runtime, and it keeps the standard's rules.
    let joined = unsafe { Runtime::init(Statics::Symmetric, crate::ALL) };
    // Such errors name their own way out.
    watchdog.rest();
    // SAFETY: `statics` is symmetric, has `STATIC_BYTES`, and nothing else uses it.
    let bench = joined.and_then(|runtime| unsafe { Bench::new(runtime, statics.cast(), watchdog) });
    let passed = bench.and_then(test).unwrap_or_else(|error| exit::fail("selftest", error));
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn test(mut bench: Bench) -> Result<bool> {
    bench.print(report::header(&bench));
    let rows = plan::rows(&bench);
    for row in &rows {
        let own = row.cases.iter().fold(None, |first, case| first.or(check(&mut bench, row, &**case)));
        let mut failure = bench.agree(own)?;
        let mut speed = None;
        if let Some(case) = row.timed.as_deref().filter(|_| failure.is_none()) {
            bench.begin(case, row.rail);
            let measured = measure(&bench, case);
            speed = measured.as_ref().ok().copied().flatten();
            let own = measured.err().map(|error| bench.failure(case, row.rail, error.into()));
            failure = bench.agree(own)?;
        }
        bench.print(report::row(row, failure.is_none(), speed));
        bench.diagnosis.failures.extend(failure);
    }
    bench.print(report::verdict(&bench, rows.len()));
    bench.watchdog.expect("finalize".into(), bench.diagnosis.advice_for(bench.base(), None));
    // SAFETY: nothing uses the heap any more.
    unsafe { bench.runtime.finalize(|| Ok(())) }?;
    bench.watchdog.rest();
    Ok(bench.diagnosis.failures.is_empty() || bench.me != 0)
}

fn check(bench: &mut Bench, row: &PlanRow, case: &dyn Case) -> Option<CaseFailure> {
    bench.begin(case, row.rail);
    case.prepare(bench);
    bench.sync_tagged();
    let before = bench.carried(row.rail);
    let mut acted = case.act(bench);
    if acted.is_err() {
        // What did start must not land in the next case. Its errors are the one just seen.
        let _ = bench.runtime.context().quiet();
    } else if bench
        .carried(row.rail)
        .zip(before)
        .is_some_and(|(now, before)| now - before < plan::RAIL_BYTES as u64)
    {
        acted = Err(CaseFault::Outgoing("the rail did not carry it".into()));
    }
    bench.sync_tagged();
    let fault = acted.and_then(|()| case.verify(bench)).err()?;
    Some(bench.failure(case, row.rail, fault))
}

/// Times PE 0 while the others wait, or all of them in a collective.
fn measure(bench: &Bench, case: &dyn Timed) -> Result<Option<SpeedFigures>> {
    if bench.me != 0 && !case.is_collective() {
        return Ok(None);
    }
    let window = (WINDOW_BYTES / case.bytes().max(1)).clamp(1, WINDOW);
    let each = |count, mode| -> Result<Duration> {
        let (start, mut rounds) = (Instant::now(), 0);
        // PEs could not agree on the clock.
        while if case.is_collective() { rounds < window.min(32) } else { start.elapsed() < SAMPLE } {
            (0..count).try_for_each(|_| case.start(bench, mode))?;
            case.complete(bench)?;
            rounds += 1;
        }
        Ok(start.elapsed().div_f64((rounds.max(1) * count) as f64))
    };
    let latency = each(1, Mode::Blocking)?;
    let interval = if case.is_collective() { latency } else { each(window, Mode::Nbi)? };
    Ok(Some(SpeedFigures { bytes: case.bytes(), latency, interval }))
}
