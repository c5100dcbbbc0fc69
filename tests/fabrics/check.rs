//! A job with what must be true of its end, so that many can share one start of a rig.

use std::time::Duration;

use crate::support::{Outcome, Rig, TestJob};

/// Long enough for the whole suite, emulated, on a busy host.
const LIMIT: Duration = Duration::from_secs(400);

pub struct Check {
    name: String,
    job: TestJob,
    holds: Box<dyn Fn(&Outcome) -> bool>,
}

impl Check {
    pub fn new(name: &str, job: TestJob, holds: impl Fn(&Outcome) -> bool + 'static) -> Self {
        Self { name: name.to_owned(), job: job.timeout(LIMIT), holds: Box::new(holds) }
    }

    /// The job succeeds, and its output has `text`. It warns of nothing, as it would if it fell back to tcp.
    pub fn prints(name: &str, job: TestJob, text: &str) -> Self {
        let text = text.to_owned();
        Self::new(name, job, move |outcome| {
            outcome.status.success() && !outcome.stderr.contains("warning") && outcome.stdout.contains(&text)
        })
    }

    /// Sets a variable for the job.
    pub fn env(self, name: &str, value: &str) -> Self {
        Self { job: self.job.env(name, value), ..self }
    }
}

/// Runs them all, and then panics with each that failed.
#[track_caller]
pub fn run(rig: &Rig, checks: &[Check]) {
    let outcomes = rig.run_all(checks.iter().map(|check| &check.job));
    let failed = checks.iter().zip(outcomes).filter(|(check, outcome)| !(check.holds)(outcome));
    let reports: Vec<_> = failed.map(|(check, outcome)| format!("== {}\n{outcome}", check.name)).collect();
    assert!(
        reports.is_empty(),
        "{} of {} checks failed\n{}",
        reports.len(),
        checks.len(),
        reports.join("\n")
    );
}
