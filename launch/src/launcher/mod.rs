//! Runs a job's PEs on this node: the library behind `oshrun`.
//!
//! A job waits only for its own children, so threads of one process may run several at once.

mod affinity;
mod exec;
mod output;
mod pmi_server;
mod processes;
mod rules;
mod signals;
mod sink;
mod spawn;
mod supervisor;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use affinity::domain_count;

/// The most PEs that one job may have.
pub const MAX_PES: usize = 1024;

/// Which CPUs a PE may run on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Bind {
    /// An equal share of the launcher's CPUs, or all of them if PEs outnumber CPUs.
    #[default]
    Core,
    /// The launcher's CPUs on one NUMA node. Neighbouring PEs share one.
    Numa,
    /// The same, for a socket.
    Socket,
    /// All of the launcher's CPUs.
    None,
}

/// A program, and the PEs that run it.
#[derive(Clone, Debug, Default)]
pub struct Executable {
    /// A path, or a name to look for in `PATH` and then in the working directory.
    pub program: OsString,
    /// The program's arguments.
    pub args: Vec<OsString>,
    /// How many PEs run it.
    pub pes: usize,
    /// Variables for these PEs alone, on top of the job's.
    pub env: Vec<(OsString, OsString)>,
    /// Their working directory, if it is not the launcher's.
    pub directory: Option<PathBuf>,
}

/// What to run, and how.
#[derive(Clone, Debug, Default)]
pub struct JobSpec {
    /// In the order of their PEs, of which there are 1 to [`MAX_PES`] in all.
    pub executables: Vec<Executable>,
    /// Variables to set, on top of the launcher's own.
    pub env: Vec<(OsString, OsString)>,
    /// Which CPUs each PE may run on.
    pub bind: Bind,
    /// Says where each PE may run, on stderr.
    pub report_bindings: bool,
    /// Starts each line of output with `[PE] `.
    pub tag_output: bool,
    /// Ends the job with status 124 after this long.
    pub timeout: Option<Duration>,
    /// Passes this process's signals on to the PEs. Their default actions do not come back
    /// afterwards, so this is for a process that exits when its job ends.
    pub forward_signals: bool,
    /// A PE that exits without ever having been active fails the job.
    pub require_init: bool,
    /// Collects the PEs' output and the launcher's messages in the [`JobExit`] instead of
    /// forwarding them. PE 0 then reads `/dev/null`, like the others.
    pub capture: bool,
}

/// How a job ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobExit {
    /// The status for the launcher to exit with.
    pub status: i32,
    /// Empty without [`JobSpec::capture`].
    pub stdout: Vec<u8>,
    /// Empty without [`JobSpec::capture`].
    pub stderr: Vec<u8>,
}

/// Why a job could not be run. A job that ran and failed is an [`JobExit`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LaunchError {
    /// The number of PEs is out of range.
    #[error("cannot run {0} PEs; give a number from 1 to {MAX_PES}")]
    PeCount(usize),
    /// The program does not exist.
    #[error("cannot find the program {0:?}; check its spelling, or give its path")]
    NotFound(OsString),
    /// The program exists, but the system will not run it.
    #[error(
        "cannot execute {0:?}: {1}; check that it is a program, has execute permission, and that its interpreter exists"
    )]
    NotExecutable(OsString, #[source] io::Error),
    /// The working directory cannot be entered.
    #[error("cannot work in the directory {0:?}: {1}")]
    Directory(PathBuf, #[source] io::Error),
    /// The launcher cannot open three descriptors for each PE.
    #[error(
        "{pes} PEs need about {needed} open files, but the limit is {limit}; raise `ulimit -Hn` or run fewer PEs"
    )]
    Descriptors {
        /// The size of the job.
        pes: usize,
        /// A limit that would do.
        needed: u64,
        /// The limit in force.
        limit: u64,
    },
    /// The system refused the launcher something else.
    #[error("cannot run the job: {0}; check the limits in `ulimit -a`, or run fewer PEs")]
    System(#[from] io::Error),
}

impl LaunchError {
    /// The status to exit with, as a shell would choose it.
    pub fn status(&self) -> i32 {
        match self {
            Self::PeCount(_) | Self::Directory(..) => 2,
            Self::NotFound(_) => 127,
            Self::NotExecutable(..) => 126,
            Self::Descriptors { .. } | Self::System(_) => 1,
        }
    }
}

impl Executable {
    /// The file that `program` names, seen from the working directory, or else from the launcher's.
    pub fn local_file(&self) -> Option<PathBuf> {
        let name = Path::new(".").join(&self.program);
        let Some(directory) = &self.directory else { return name.is_file().then_some(name) };
        if directory.join(&name).is_file() {
            return Some(name);
        }
        std::path::absolute(name).ok().filter(|path| path.is_file())
    }
}

impl JobSpec {
    /// A job of `pes` copies of `program`, bound to cores, with every other option off.
    pub fn new(program: impl Into<OsString>, pes: usize) -> Self {
        let executable = Executable { program: program.into(), pes, ..Executable::default() };
        Self { executables: vec![executable], ..Self::default() }
    }

    /// The number of PEs.
    pub fn pes(&self) -> usize {
        self.executables.iter().map(|executable| executable.pes).sum()
    }

    /// For each PE, the index of its executable.
    fn executable_of_each_pe(&self) -> impl Iterator<Item = usize> {
        let executables = self.executables.iter().enumerate();
        executables.flat_map(|(index, executable)| std::iter::repeat_n(index, executable.pes))
    }

    /// Runs the job to its end. No PE is left when this returns, with or without an error.
    ///
    /// Raises this process's soft limit on open files to the hard one; PEs get the original.
    pub fn run(&self) -> Result<JobExit, LaunchError> {
        if !(1..=MAX_PES).contains(&self.pes()) {
            return Err(LaunchError::PeCount(self.pes()));
        }
        supervisor::run(self)
    }
}
