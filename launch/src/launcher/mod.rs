//! Runs a job's PEs on this node: the library behind `oshrun`.
//!
//! A job waits only for its own children, so threads of one process may run several at once.

mod affinity;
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
use std::time::Duration;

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

/// What to run, and how.
#[derive(Clone, Debug)]
pub struct Job {
    /// A path, or a name to look for in `PATH` and then in the current directory.
    pub program: OsString,
    /// The program's arguments.
    pub args: Vec<OsString>,
    /// The number of PEs, from 1 to [`MAX_PES`].
    pub pes: usize,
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
    /// Collects the PEs' output and the launcher's messages in the [`Outcome`] instead of
    /// forwarding them. PE 0 then reads `/dev/null`, like the others.
    pub capture: bool,
}

/// How a job ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The status for the launcher to exit with.
    pub status: i32,
    /// Empty without [`Job::capture`].
    pub stdout: Vec<u8>,
    /// Empty without [`Job::capture`].
    pub stderr: Vec<u8>,
}

/// Why a job could not be run. A job that ran and failed is an [`Outcome`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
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

impl Error {
    /// The status to exit with, as a shell would choose it.
    pub fn status(&self) -> i32 {
        match self {
            Self::PeCount(_) => 2,
            Self::NotFound(_) => 127,
            Self::NotExecutable(..) => 126,
            Self::Descriptors { .. } | Self::System(_) => 1,
        }
    }
}

impl Job {
    /// A job of `pes` copies of `program`, bound to cores, with every other option off.
    pub fn new(program: impl Into<OsString>, pes: usize) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            pes,
            env: Vec::new(),
            bind: Bind::default(),
            report_bindings: false,
            tag_output: false,
            timeout: None,
            forward_signals: false,
            require_init: false,
            capture: false,
        }
    }

    /// Runs the job to its end. No PE is left when this returns, with or without an error.
    ///
    /// Raises this process's soft limit on open files to the hard one; PEs get the original.
    pub fn run(&self) -> Result<Outcome, Error> {
        if !(1..=MAX_PES).contains(&self.pes) {
            return Err(Error::PeCount(self.pes));
        }
        supervisor::run(self)
    }
}
