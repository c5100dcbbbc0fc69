//! Starts one PE: its descriptors, environment, CPUs and ties to the launcher.
//!
//! Each PE leads a process group, so that a signal reaches the children of a wrapper script, and so
//! that a terminal's Ctrl-C arrives once, through the launcher.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use oneside_process::descriptors::StdioReserved;
use rustix::fs::Access;
use rustix::io::FdFlags;
use rustix::pipe::PipeFlags;
use rustix::process::{Pid, Resource, Rlimit, Signal};
use rustix::pty::OpenptFlags;
use rustix::termios::OptionalActions;
use rustix::thread::CpuSet;

use super::affinity::Bindings;
use super::exec::{Program, c_string};
use super::{Executable, JobSpec, LaunchError};
use crate::tether::{self, Anchor};

/// Descriptors that the launcher needs besides three for each PE.
const SPARE_DESCRIPTORS: u64 = 24;

/// The name of each variable, and all of it as `name=value`.
pub(super) type Environment = Vec<(OsString, CString)>;

/// A running PE, and the launcher's non-blocking ends of its three channels.
pub(super) struct Started {
    pub(super) child: Pid,
    pub(super) stdout: OwnedFd,
    pub(super) stderr: OwnedFd,
    pub(super) pmi: UnixStream,
}

/// What all PEs of a job are started from.
pub(super) struct Spawner<'a> {
    job: &'a JobSpec,
    anchor: &'a Anchor,
    pub(super) bindings: Bindings,
    /// How many more the limit allows, if each PE rejoins on a socket of its own.
    pub(super) unneeded_descriptors: usize,
    open_files: Rlimit,
    terminal: bool,
}

impl<'a> Spawner<'a> {
    pub(super) fn new(job: &'a JobSpec, anchor: &'a Anchor) -> Result<Self, LaunchError> {
        static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();
        let open_files = *ORIGINAL.get_or_init(|| {
            let original = rustix::process::getrlimit(Resource::Nofile);
            let _ = rustix::process::setrlimit(
                Resource::Nofile,
                Rlimit { current: original.maximum, ..original },
            );
            original
        });
        let needed = 3 * job.pes() as u64 + SPARE_DESCRIPTORS;
        let limit = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        if needed > limit {
            return Err(LaunchError::Descriptors { pes: job.pes(), needed, limit });
        }
        let bindings = Bindings::new(job.bind, job.pes());
        let unneeded_descriptors = ((limit - needed) as usize).saturating_sub(job.pes());
        Ok(Self {
            job,
            anchor,
            bindings,
            unneeded_descriptors,
            open_files,
            terminal: !job.capture && io::stdout().is_terminal(),
        })
    }

    /// The environment that the PEs of `executable` have in common.
    pub(super) fn environment(&self, executable: &Executable) -> Result<Environment, LaunchError> {
        let mut variables: BTreeMap<_, _> = std::env::vars_os().collect();
        if let Some(directory) = &executable.directory {
            let refusal = |error| LaunchError::Directory(directory.clone(), error);
            // The child's own failure to enter it would look like a missing program.
            rustix::fs::access(directory.join("."), Access::EXEC_OK)
                .map_err(|error| refusal(error.into()))?;
            variables.insert("PWD".into(), directory.canonicalize().map_err(refusal)?.into());
        }
        variables.extend(self.job.env.iter().chain(&executable.env).cloned());
        // An outer launcher's, to which a PE would turn if a wrapper closed its socket.
        variables.remove(OsStr::new("PMIX_RANK"));
        let entry = |(name, value)| variable(&name, value).map(|variable| (name, variable));
        Ok(variables.into_iter().map(entry).collect::<io::Result<_>>()?)
    }

    /// The PE dies with the calling *thread*, which must therefore outlive it.
    pub(super) fn start(
        &self,
        executable: &Executable,
        environment: &Environment,
        pe: usize,
    ) -> Result<Started, LaunchError> {
        let program = &executable.program;
        let mut started = self.start_as(executable, environment, program, pe);
        if started.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
            && let Some(file) = executable.local_file()
        {
            started = self.start_as(executable, environment, file.as_os_str(), pe);
        }
        started.map_err(|error| match error.raw_os_error() {
            Some(libc::ENOENT | libc::ENOTDIR) if executable.local_file().is_none() => {
                LaunchError::NotFound(program.into())
            }
            Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => LaunchError::System(error),
            _ => LaunchError::NotExecutable(program.into(), error),
        })
    }

    fn start_as(
        &self,
        executable: &Executable,
        environment: &Environment,
        program: &OsStr,
        pe: usize,
    ) -> io::Result<Started> {
        // The child could otherwise replace one of its channels by another.
        let _stdio = StdioReserved::new();
        let (stdout, pe_stdout) = if self.terminal { pty().or_else(|_| pipe())? } else { pipe()? };
        let (stderr, pe_stderr) = pipe()?;
        let (pmi, pe_pmi) = UnixStream::pair()?;
        rustix::io::ioctl_fionbio(&stdout, true)?;
        rustix::io::ioctl_fionbio(&stderr, true)?;
        pmi.set_nonblocking(true)?;
        let lifeline = self.anchor.lifeline();
        let reads_stdin = pe == 0 && !self.job.capture;

        let null = (!reads_stdin).then(|| File::open("/dev/null")).transpose()?;
        let ties = self.anchor.variables(pe_pmi.as_raw_fd(), pe, self.job.pes());
        let own = ties.iter().map(|(name, value)| variable(name, value)).collect::<io::Result<Vec<_>>>()?;
        let common = environment.iter().filter(|(name, _)| ties.iter().all(|(tie, _)| name != tie));
        let program = Program {
            name: program,
            args: executable.args.iter().map(OsString::as_os_str).collect(),
            variables: common.map(|(_, variable)| variable).chain(&own).collect(),
        };
        let setup = ChildSetup {
            launcher: rustix::process::getpid(),
            streams: [null.as_ref().map(File::as_fd), Some(pe_stdout.as_fd()), Some(pe_stderr.as_fd())],
            directory: executable.directory.as_ref().map(c_string).transpose()?,
            inherit: [pe_pmi.as_raw_fd(), self.anchor.pe_end()],
            lifeline: lifeline.as_ref().map(AsRawFd::as_raw_fd),
            mask: self.bindings.mask(pe),
            open_files: self.open_files,
            reads_terminal: reads_stdin && io::stdin().is_terminal(),
        };
        // SAFETY: `apply` only makes system calls: it neither allocates nor locks.
        let child = unsafe { program.start(&|| setup.apply()) }?;
        Ok(Started { child, stdout, stderr, pmi })
    }
}

fn variable(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> io::Result<CString> {
    c_string([name.as_ref(), value.as_ref()].join(OsStr::new("=")))
}

/// What a PE does to itself before its exec.
struct ChildSetup<'a> {
    launcher: Pid,
    /// What becomes its stdin, stdout and stderr.
    streams: [Option<BorrowedFd<'a>>; 3],
    directory: Option<CString>,
    inherit: [RawFd; 2],
    lifeline: Option<RawFd>,
    mask: Option<CpuSet>,
    open_files: Rlimit,
    reads_terminal: bool,
}

impl ChildSetup<'_> {
    fn apply(&self) -> io::Result<()> {
        let [stdin, stdout, stderr] = self.streams;
        stdin.map(rustix::stdio::dup2_stdin).transpose()?;
        stdout.map(rustix::stdio::dup2_stdout).transpose()?;
        stderr.map(rustix::stdio::dup2_stderr).transpose()?;
        self.directory.as_ref().map(rustix::process::chdir).transpose()?;
        rustix::process::setpgid(None, None)?;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if rustix::process::getppid() != Some(self.launcher) {
            return Err(io::Error::from_raw_os_error(libc::ESRCH));
        }
        if let Some(lifeline) = self.lifeline {
            // Where a sandbox refuses this, the death signal still covers the PE itself.
            let _ = tether::arm(lifeline, -rustix::process::getpid().as_raw_pid());
        }
        for fd in self.inherit.into_iter().chain(self.lifeline) {
            // SAFETY: `start_as` keeps these open until the child has its copies.
            rustix::io::fcntl_setfd(unsafe { BorrowedFd::borrow_raw(fd) }, FdFlags::empty())?;
        }
        if let Some(mask) = &self.mask {
            // A CPU may have gone offline. Running unbound is only slower.
            let _ = rustix::thread::sched_setaffinity(None, mask);
        }
        if self.reads_terminal {
            // A background group gets SIGTTIN only from its *controlling* terminal, so give that up.
            // SAFETY: TIOCNOTTY takes no argument and touches no memory.
            unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCNOTTY) };
        }
        let _ = rustix::process::setrlimit(Resource::Nofile, self.open_files);
        Ok(())
    }
}

fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?)
}

/// A terminal that changes no byte, so that C's stdout is line-buffered as it is without a launcher.
fn pty() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = rustix::pty::openpt(flags)?;
    rustix::pty::unlockpt(&ours)?;
    let theirs = rustix::pty::ioctl_tiocgptpeer(&ours, flags)?;
    let mut modes = rustix::termios::tcgetattr(&theirs)?;
    modes.make_raw();
    rustix::termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    rustix::termios::tcsetwinsize(&theirs, rustix::termios::tcgetwinsize(io::stdout())?)?;
    Ok((ours, theirs))
}
