//! Runs the C suite of `tests/c/suite` in one configuration.

use std::time::Duration;

use super::{Program, TestJob};

/// How to link and launch the suite. Start from [`SuiteConfig::SHM`] and change what differs.
#[derive(Clone, Copy)]
pub struct SuiteConfig<'a> {
    /// The library's settings, and the suite's own `SUITE_*` variables.
    pub env: &'a [(&'a str, &'a str)],
    /// A flag for linking with `oshcc`.
    pub link: Option<&'static str>,
    /// A launcher with its options, up to the PE count. Empty for `oshrun`.
    pub launcher: &'a [&'a str],
    /// Prefixes of the cases to run. Empty for all.
    pub cases: &'a [&'a str],
}

impl SuiteConfig<'_> {
    /// Every case, on shared memory.
    pub const SHM: Self = Self { env: &[("SHMEM_TRANSPORT", "shm")], link: None, launcher: &[], cases: &[] };
}

/// The suite's sources.
pub fn program() -> Program {
    Program::new("tests/c/suite")
}

/// Asserts that every chosen case runs and passes on `pes` PEs.
#[track_caller]
pub fn run(pes: usize, config: SuiteConfig) {
    let suite = config.link.into_iter().fold(program(), Program::link_flag).build();
    let chosen =
        |name: &&str| config.cases.is_empty() || config.cases.iter().any(|case| name.starts_with(case));
    let cases = TestJob::new(&suite).args(["--list"]).run().succeeded().stdout.lines().filter(chosen).count();

    let job = TestJob::new(&suite).args(config.cases).timeout(Duration::from_secs(300));
    let job = match config.launcher {
        [] => job.pes(pes),
        launcher => job.launcher(launcher.iter().copied().chain([pes.to_string().as_str()])),
    };
    let outcome = job.envs(config.env).run().succeeded();
    assert!(outcome.stdout.ends_with(&format!("\n{cases} cases passed on {pes} PEs\n")), "{outcome}");
}
