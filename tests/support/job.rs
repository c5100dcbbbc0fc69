//! Runs a job under a time limit, in a clean environment, with its output in files.
//!
//! Files rather than pipes, so that a process which outlives the job cannot hold up the test.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::stage::stage;

/// The status with which `timeout` reports that the limit passed.
const TIMED_OUT: i32 = 124;

/// A job to run. By default it has no launcher, an empty standard input and a minute to finish.
#[derive(Clone)]
pub struct TestJob {
    prefix: Vec<OsString>,
    launcher: Vec<OsString>,
    command: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    silent_stdin: bool,
    timeout: Duration,
}

fn words(items: impl IntoIterator<Item = impl AsRef<OsStr>>) -> impl Iterator<Item = OsString> {
    items.into_iter().map(|item| item.as_ref().to_owned())
}

/// `word` as a shell reads it.
pub(super) fn quoted(word: impl AsRef<OsStr>) -> String {
    shlex::try_quote(word.as_ref().to_str().unwrap()).unwrap().into_owned()
}

impl TestJob {
    /// Runs `program` directly.
    pub fn new(program: impl AsRef<Path>) -> Self {
        Self {
            prefix: Vec::new(),
            launcher: Vec::new(),
            command: vec![program.as_ref().into()],
            env: Vec::new(),
            silent_stdin: false,
            timeout: Duration::from_secs(60),
        }
    }

    /// Starts that many PEs with the staged `oshrun`.
    pub fn pes(self, count: usize) -> Self {
        self.launcher([stage().join("bin/oshrun").as_os_str(), "-n".as_ref(), count.to_string().as_ref()])
    }

    /// Starts the PEs with another launcher, given with its options.
    pub fn launcher(mut self, launcher: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.launcher = words(launcher).collect();
        self
    }

    /// Runs shell commands first, in the process that then becomes the launcher.
    pub fn after_shell(mut self, script: &str) -> Self {
        self.prefix = words(["sh", "-c", &format!("{script}; exec \"$@\""), "sh"]).collect();
        self
    }

    /// Appends arguments for the program.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.extend(words(args));
        self
    }

    /// Sets a variable. No setting of the library's is inherited.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Sets several.
    pub fn envs(self, settings: &[(&str, &str)]) -> Self {
        settings.iter().fold(self, |job, (name, value)| job.env(name, value))
    }

    /// Keeps standard input open and sends nothing, so that a read blocks.
    pub fn silent_stdin(mut self) -> Self {
        self.silent_stdin = true;
        self
    }

    /// Sets the time after which the job is ended and the test fails.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    pub(super) fn limit(&self) -> Duration {
        self.timeout
    }

    /// The job as a line for a shell, with its variables and its time limit.
    pub(super) fn shell_command(&self) -> String {
        let variables = self.env.iter().map(|(name, value)| format!("{}={} ", name.display(), quoted(value)));
        let words: Vec<_> =
            self.prefix.iter().chain(&self.launcher).chain(&self.command).map(quoted).collect();
        format!(
            "{}timeout -k 2 {} {}",
            variables.collect::<String>(),
            self.timeout.as_secs_f64(),
            words.join(" ")
        )
    }

    /// Starts the job.
    pub fn spawn(&self) -> RunningJob {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let mut command = Command::new("timeout");
        command.args(["-k", "2", &self.timeout.as_secs_f64().to_string()]);
        command.args(&self.prefix).args(&self.launcher).args(&self.command);
        let described = format!("{:?} {command:?}", self.env);
        for (name, _) in env::vars_os() {
            if ["SHMEM_", "SMA_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        let child = command
            .envs(self.env.iter().cloned())
            .stdin(if self.silent_stdin { Stdio::piped() } else { Stdio::null() })
            .stdout(stdout.as_file().try_clone().unwrap())
            .stderr(stderr.as_file().try_clone().unwrap())
            .spawn()
            .expect("cannot run `timeout`");
        RunningJob { child, stdout, stderr, described }
    }

    /// Runs the job to its end.
    #[track_caller]
    pub fn run(&self) -> Outcome {
        self.spawn().wait()
    }
}

/// A job in progress. Dropping it ends the job.
pub struct RunningJob {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    described: String,
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

impl RunningJob {
    /// What the job has printed so far.
    pub fn stdout(&self) -> String {
        text(&self.stdout)
    }

    /// Waits for the job's end, and panics if that is the time limit.
    #[track_caller]
    pub fn wait(&mut self) -> Outcome {
        // `Child::wait` would close it first.
        let _stdin = self.child.stdin.take();
        let status = self.child.wait().unwrap();
        let outcome = Outcome {
            status,
            stdout: self.stdout(),
            stderr: text(&self.stderr),
            described: self.described.clone(),
        };
        assert!(status.code() != Some(TIMED_OUT), "timed out: {outcome}");
        outcome
    }
}

impl Drop for RunningJob {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            // `timeout` passes the signal on, and follows it with SIGKILL.
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
            let _ = self.child.wait();
        }
    }
}

/// How a job ended. Displays as the command with all its output, for the messages of assertions.
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub(super) described: String,
}

impl Outcome {
    /// Asserts that the job exited with status 0.
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.status.success(), "{self}");
        self
    }

    /// Whether the job chose to exit with a failure. A launcher reports a PE's signal as 128 and up.
    pub fn failed_cleanly(&self) -> bool {
        matches!(self.status.code(), Some(1..TIMED_OUT)) && !self.stderr.contains("killed by")
    }

    /// The first count called `name` that PE 0 reported under `SHMEM_DEBUG`.
    #[track_caller]
    pub fn count(&self, name: &str) -> u64 {
        let mut words =
            self.stderr.lines().filter(|line| line.contains("PE 0: ")).flat_map(|line| line.split(' '));
        let count = words.find_map(|word| word.strip_prefix(name)?.strip_prefix('=')?.parse().ok());
        count.unwrap_or_else(|| panic!("no count of {name}: {self}"))
    }

    /// The line on standard error, if there is exactly one.
    pub fn only_error(&self) -> Option<&str> {
        self.stderr.lines().next().filter(|_| self.stderr.lines().count() == 1)
    }

    /// Asserts that the job succeeded, and that its whole output is `line(pe)` from each PE, in any order.
    #[track_caller]
    pub fn each_pe_printed(self, pes: usize, line: impl Fn(usize) -> String) {
        let mut expected: Vec<_> = (0..pes).map(line).collect();
        let mut actual: Vec<_> = self.stdout.lines().collect();
        expected.sort();
        actual.sort();
        assert!(
            self.status.success() && self.stderr.is_empty() && actual == expected,
            "wanted {expected:?}: {self}"
        );
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}\n{}\n--- stdout\n{}--- stderr\n{}",
            self.described, self.status, self.stdout, self.stderr
        )
    }
}

/// Whether `condition` comes to hold within `limit`.
pub fn eventually(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > limit {
            return false;
        }
        thread::sleep(Duration::from_millis(10));
    }
    true
}
