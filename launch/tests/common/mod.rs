//! Runs real processes under a deadline, and finds the programs that the tests need.

// Each test binary uses its own part.
#![allow(dead_code)]

use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use tempfile::NamedTempFile;

pub const OSHRUN: &str = env!("CARGO_BIN_EXE_oshrun");

/// Only a hang takes this long. PEs that must be killed sleep for longer.
const DEADLINE: Duration = Duration::from_secs(60);

/// The `probe` example. Plain `cargo test` keeps it fresh; with `--test` or `--all-targets` it may be missing.
pub fn probe() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| {
        let path = Path::new(OSHRUN).with_file_name("examples/probe");
        if !path.exists() {
            let mut build = Command::new(env!("CARGO"));
            build.args(["build", "--quiet", "-p", "oneside-launch", "--example", "probe"]);
            assert!(build.args((!cfg!(debug_assertions)).then_some("--release")).status().unwrap().success());
        }
        path.to_str().unwrap().into()
    });
    &PATH
}

pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The state letter in `/proc`, or `None` for a process that has ended.
pub fn state(pid: &str) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| !"ZX".contains(*state))
}

/// `program`, then the space-separated `words`, in which `PROBE` stands for the probe.
pub fn command(program: impl AsRef<std::ffi::OsStr>, words: &str) -> Command {
    let mut command = Command::new(program);
    command.args(words.split_whitespace().map(|word| if word == "PROBE" { probe() } else { word }));
    command.env("OSHRUN", OSHRUN).env("PROBE", probe()).env_remove("SHMEM_NPES").stdin(Stdio::null());
    command
}

pub fn oshrun(words: &str) -> Ran {
    run(&mut command(OSHRUN, words))
}

/// Runs `script` as each PE.
pub fn oshrun_sh(options: &str, script: &str) -> Ran {
    run(command(OSHRUN, options).args(["sh", "-c", script]))
}

/// Runs `script`, which finds the programs in `$OSHRUN` and `$PROBE`.
pub fn bash(script: &str) -> Ran {
    run(command("bash", "-o pipefail -c").arg(script))
}

pub fn run(command: &mut Command) -> Ran {
    Running::start(command).finish()
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// The lines of stdout, sorted.
    pub fn lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }

    /// Checks the status, and all of stderr.
    #[track_caller]
    pub fn ends(self, status: i32, stderr: &str) -> Self {
        assert_eq!((self.status, self.stderr.as_str()), (status, stderr));
        self
    }

    /// Checks the status, and that stderr has `part` exactly once.
    #[track_caller]
    pub fn says(self, status: i32, part: &str) -> Self {
        assert_eq!((self.status, self.stderr.matches(part).count()), (status, 1), "{self:?}");
        self
    }
}

/// A process whose output goes to files. It is killed if the test fails first.
pub struct Running {
    pub child: Child,
    files: [NamedTempFile; 2],
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self::start_with_stdout(command, None)
    }

    pub fn start_with_stdout(command: &mut Command, stdout: Option<Stdio>) -> Self {
        let files = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let open = |index: usize| File::options().append(true).open(&files[index]).unwrap();
        let child = command.stdout(stdout.unwrap_or_else(|| open(0).into())).stderr(open(1)).spawn().unwrap();
        Self { child, files }
    }

    fn read(&self, index: usize) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.files[index]).unwrap()).into_owned()
    }

    /// Waits until stdout has `count` lines, and returns them.
    pub fn lines(&self, count: usize) -> Vec<String> {
        eventually("output", || self.read(0).matches('\n').count() >= count);
        self.read(0).lines().map(String::from).collect()
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Death by a signal gives a negative status.
    pub fn finish(mut self) -> Ran {
        eventually("the process to exit", || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap();
        let status = status.code().unwrap_or_else(|| -status.signal().unwrap());
        Ran { status, stdout: self.read(0), stderr: self.read(1) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
