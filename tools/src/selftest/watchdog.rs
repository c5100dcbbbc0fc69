//! Ends the job when an operation never completes, and has any fatal error name the operation.

use std::sync::LazyLock;
use std::time::Duration;

use oneside_runtime::Result;
use oneside_runtime::job::exit;
use oneside_runtime::settings::Settings;
use parking_lot::Mutex;

use super::diagnosis::{Diagnosis, Feature};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(10);
/// Time is counted in ticks, so that a suspended job survives.
const TICK: Duration = Duration::from_millis(100);
/// A launcher may take this long to start every PE.
const START_UP: Duration = Duration::from_secs(60);

static WATCHDOG: LazyLock<Watchdog> = LazyLock::new(Watchdog::default);

struct WatchedStep {
    operation: String,
    advice: String,
    waited: Duration,
    /// Added to the patience.
    allowance: Duration,
    awaits_others: bool,
}

#[derive(Default)]
pub struct Watchdog(Mutex<Option<WatchedStep>>);

impl Watchdog {
    /// Starts its thread, with start-up as the first step.
    pub fn start(settings: &Settings) -> Result<&'static Self> {
        let given = settings.peer_timeout.filter(|_| settings.is_peer_timeout_given);
        let patience = given.unwrap_or(DEFAULT_PATIENCE);
        WATCHDOG.expect("start-up".into(), Diagnosis::at_start(settings).advice(&[Feature::Packets]));
        WATCHDOG.change(|step| step.allowance = START_UP);
        let failed_step = || {
            let note = |step: &WatchedStep| {
                format!("\n    FAILED: {}\n    Avoid it with {}", step.operation, step.advice)
            };
            WATCHDOG.0.lock().as_ref().map(note).unwrap_or_default()
        };
        // SAFETY: it only locks and formats, neither of which panics.
        unsafe { exit::add_to_errors(failed_step) };
        oneside_process::thread::spawn("selftest", move || WATCHDOG.watch(patience))
            .map_err(oneside_transports::TransportError::no_thread)?;
        Ok(&WATCHDOG)
    }

    fn watch(&self, patience: Duration) {
        loop {
            std::thread::sleep(TICK);
            let mut verdict = None;
            self.change(|step| {
                step.waited += TICK;
                // The PE that is stuck knows more, so it speaks first.
                let (limit, what) = if step.awaits_others {
                    (2 * patience + 10 * TICK, "the other PEs have not been heard from")
                } else {
                    (patience, "no completion")
                };
                let seconds = step.waited.as_secs_f64();
                verdict = (step.waited >= limit + step.allowance).then(|| format!("{what} in {seconds} s"));
            });
            if let Some(why) = verdict {
                exit::fail(
                    "selftest",
                    format!("{why}; if the network is only slow, raise SHMEM_PEER_TIMEOUT"),
                );
            }
        }
    }

    fn change(&self, change: impl FnOnce(&mut WatchedStep)) {
        self.0.lock().as_mut().map(change);
    }

    /// Starts the clock for `operation`, whose failure the settings in `advice` would avoid.
    pub fn expect(&self, operation: String, advice: String) {
        let (waited, allowance) = (Duration::ZERO, Duration::ZERO);
        *self.0.lock() = Some(WatchedStep { operation, advice, waited, allowance, awaits_others: false });
    }

    pub fn awaiting_others<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.change(|step| (step.waited, step.awaits_others) = (Duration::ZERO, true));
        let result = wait();
        self.change(|step| (step.waited, step.awaits_others) = (Duration::ZERO, false));
        result
    }

    pub fn rest(&self) {
        *self.0.lock() = None;
    }
}
