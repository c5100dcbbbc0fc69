//! Tests on several PEs.
//!
//! ```
//! // In a #[test]:
//! oneside::testing::Launch::new(3).run(|world| assert_eq!(world.reduce(1, oneside::op::Sum), 3));
//! ```
//!
//! A launch starts copies of the test's executable that run this test alone. Each copy runs the test from
//! its top, skips its earlier launches, is a PE for this one, and exits.

use std::cell::Cell;
use std::ffi::OsString;
use std::time::Duration;

use oneside_launch::launcher::{JobExit, JobSpec};

use super::launch::{copies_of_this_program, run_as_pe};
use super::{Finish, World};

/// In a copy: which of the test's launches it is a PE of.
const LAUNCH_VARIABLE: &str = "ONESIDE_TEST_LAUNCH";

/// A job that a test starts.
#[derive(Clone, Debug)]
#[must_use]
pub struct Launch(JobSpec);

impl Launch {
    /// A job of `pes` PEs, which is given two minutes.
    pub fn new(pes: usize) -> Self {
        let mut job = copies_of_this_program(pes);
        // The harness names each test's thread after it. A documentation test is a program of its own.
        if let Some(test) = std::thread::current().name().filter(|&name| name != "main") {
            job.executables[0].args =
                [test, "--exact", "--include-ignored", "--nocapture", "--quiet"].map(OsString::from).into();
        }
        job.capture = true;
        job.timeout = Some(Duration::from_secs(120));
        Self(job)
    }

    /// Sets a variable, such as a setting, for every PE.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.0.env.push((name.into(), value.into()));
        self
    }

    /// Sets several.
    pub fn envs(self, variables: &[(&str, &str)]) -> Self {
        variables.iter().fold(self, |launch, (name, value)| launch.env(name, value))
    }

    /// Gives the job this long.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout = Some(timeout);
        self
    }

    /// Runs `body` on every PE.
    ///
    /// # Panics
    /// Unless every PE finishes it.
    #[track_caller]
    pub fn run<R: Finish>(self, body: impl FnOnce(&World) -> R) {
        if let Some((status, output)) = self.launch(body) {
            assert!(status == 0, "the job failed with status {status}:\n{output}");
            print!("{output}");
        }
    }

    /// Runs `body` on every PE.
    ///
    /// # Panics
    /// Unless the job fails with `expected` in its output.
    #[track_caller]
    pub fn fails_with<R: Finish>(self, expected: &str, body: impl FnOnce(&World) -> R) {
        if let Some((status, output)) = self.launch(body) {
            assert!(
                status != 0 && output.contains(expected),
                "wanted a failure with {expected:?}, got status {status}:\n{output}"
            );
        }
    }

    /// The job's status and output, or `None` in a copy that is on its way to a later launch.
    #[track_caller]
    fn launch<R: Finish>(self, body: impl FnOnce(&World) -> R) -> Option<(i32, String)> {
        thread_local!(static LAUNCHES: Cell<usize> = const { Cell::new(0) });
        let number = LAUNCHES.replace(LAUNCHES.get() + 1).to_string();
        match std::env::var(LAUNCH_VARIABLE) {
            Ok(wanted) if wanted == number => {
                oneside_tools::overlook_harness();
                run_as_pe(body);
                std::process::exit(0)
            }
            Ok(_) => None,
            Err(_) => {
                let JobExit { status, stdout, stderr } =
                    self.env(LAUNCH_VARIABLE, number).0.run().expect("cannot start the job");
                Some((status, String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned()))
            }
        }
    }
}
