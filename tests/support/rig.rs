//! The rigs of `tests/rigs`, on which libfabric's real verbs and efa providers run without hardware.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use super::job::{Outcome, TestJob, quoted};
use super::stage::{root, target};

/// How long a rig may take to start, on top of its jobs' own limits.
const START: Duration = Duration::from_secs(300);

/// One of the rigs, with its options. Each script's first comment lists them.
#[derive(Clone)]
pub struct Rig {
    script: &'static str,
    options: Vec<String>,
}

impl Rig {
    /// Real verbs on soft RoCE, in an emulated machine.
    pub fn guest() -> Self {
        Self { script: "guest", options: Vec::new() }
    }

    /// The real verbs provider on a stand-in device.
    pub fn verbs() -> Self {
        Self { script: "verbs", options: Vec::new() }
    }

    /// The real efa provider on a stand-in device.
    pub fn efa() -> Self {
        Self { script: "efa", options: Vec::new() }
    }

    /// Adds options, with spaces between the words.
    pub fn with(mut self, options: &str) -> Self {
        self.options.extend(options.split_whitespace().map(str::to_owned));
        self
    }

    /// A script of `tests/rigs`.
    pub fn path(script: &str) -> PathBuf {
        root().join("tests/rigs").join(script)
    }

    /// Runs one job. A guest takes seconds to boot, so prefer [`Rig::run_all`] there.
    #[track_caller]
    pub fn run(&self, job: &TestJob) -> Outcome {
        self.run_all([job]).remove(0)
    }

    /// Runs the jobs in turn, in one boot, each with `SHMEM_TRANSPORT=ofi` unless it says otherwise. A job that
    /// runs out of time has the status 124, and the next still runs.
    #[track_caller]
    pub fn run_all<'a>(&self, jobs: impl IntoIterator<Item = &'a TestJob>) -> Vec<Outcome> {
        let jobs: Vec<_> = jobs.into_iter().collect();
        let folder = tempfile::tempdir().unwrap();
        let file = |index: usize, kind: &str| folder.path().join(format!("{index}.{kind}"));
        let lines = jobs.iter().enumerate().map(|(index, job)| {
            let [stdout, stderr, status] =
                ["stdout", "stderr", "status"].map(|kind| quoted(file(index, kind)));
            format!("{} </dev/null >{stdout} 2>{stderr}; echo $? >{status}\n", job.shell_command())
        });
        let script = folder.path().join("jobs");
        fs::write(&script, lines.collect::<String>()).unwrap();

        let limit = START + jobs.iter().map(|job| job.limit()).sum();
        let mut rig = self.command();
        if self.script == "guest" {
            let seconds = limit.as_secs().to_string();
            rig = rig.args(["--timeout", &seconds]).args([OsStr::new("--write"), folder.path().as_ref()]);
        }
        self.command().args(["--prepare"]).timeout(4 * START).run().succeeded();
        rig.args([OsStr::new("sh"), script.as_ref()]).timeout(limit + START).run().succeeded();

        let outcome = |(index, job): (usize, &&TestJob)| {
            let text = |kind| String::from_utf8_lossy(&fs::read(file(index, kind)).unwrap()).into_owned();
            let status = ExitStatus::from_raw(text("status").trim().parse::<i32>().unwrap() << 8);
            let described = format!(
                "SHMEM_TRANSPORT=ofi tests/rigs/{} {} {}",
                self.script,
                self.options.join(" "),
                job.shell_command()
            );
            Outcome { status, stdout: text("stdout"), stderr: text("stderr"), described }
        };
        jobs.iter().enumerate().map(outcome).collect()
    }

    fn command(&self) -> TestJob {
        let rig = TestJob::new(Self::path(self.script)).args(&self.options);
        rig.env("CARGO_TARGET_DIR", target()).env("SHMEM_TRANSPORT", "ofi")
    }
}
