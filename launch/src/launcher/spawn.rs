//! Starts one PE: its descriptors, environment, CPUs and ties to the launcher.
//!
//! Each PE leads a process group, so that a signal reaches the children of a wrapper script, and so
//! that a terminal's Ctrl-C arrives once, through the launcher.

use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use rustix::fs::Access;
use rustix::io::FdFlags;
use rustix::pipe::PipeFlags;
use rustix::process::{Pid, Resource, Rlimit, Signal};
use rustix::pty::OpenptFlags;
use rustix::termios::OptionalActions;
use rustix::thread::CpuSet;

use super::affinity::Bindings;
use super::{Executable, JobSpec, LaunchError};
use crate::tether::{self, Anchor};

/// Descriptors that the launcher needs besides three for each PE.
const SPARE_DESCRIPTORS: u64 = 24;

/// A running PE, and the launcher's non-blocking ends of its three channels.
pub(super) struct Started {
    pub(super) child: Child,
    pub(super) stdout: OwnedFd,
    pub(super) stderr: OwnedFd,
    pub(super) pmi: UnixStream,
}

/// What all PEs of a job are started from.
pub(super) struct Spawner<'a> {
    job: &'a JobSpec,
    anchor: &'a Anchor,
    pub(super) bindings: Bindings,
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
        Ok(Self { job, anchor, bindings, open_files, terminal: !job.capture && io::stdout().is_terminal() })
    }

    /// The PE dies with the calling *thread*, which must therefore outlive it.
    pub(super) fn start(&self, executable: &Executable, pe: usize) -> Result<Started, LaunchError> {
        if let Some(directory) = &executable.directory {
            // The child's own failure to enter it would look like a missing program.
            rustix::fs::access(directory.join("."), Access::EXEC_OK)
                .map_err(|error| LaunchError::Directory(directory.clone(), error.into()))?;
        }
        let program = &executable.program;
        let mut started = self.start_as(executable, program, pe);
        if started.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
            && let Some(file) = executable.local_file()
        {
            started = self.start_as(executable, file.as_os_str(), pe);
        }
        started.map_err(|error| match error.raw_os_error() {
            Some(libc::ENOENT | libc::ENOTDIR) if executable.local_file().is_none() => {
                LaunchError::NotFound(program.into())
            }
            Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => LaunchError::System(error),
            _ => LaunchError::NotExecutable(program.into(), error),
        })
    }

    fn start_as(&self, executable: &Executable, program: &OsStr, pe: usize) -> io::Result<Started> {
        let (stdout, pe_stdout) = if self.terminal { pty().or_else(|_| pipe())? } else { pipe()? };
        let (stderr, pe_stderr) = pipe()?;
        let (pmi, pe_pmi) = UnixStream::pair()?;
        rustix::io::ioctl_fionbio(&stdout, true)?;
        rustix::io::ioctl_fionbio(&stderr, true)?;
        pmi.set_nonblocking(true)?;
        let lifeline = self.anchor.lifeline();
        let reads_stdin = pe == 0 && !self.job.capture;

        let mut command = Command::new(program);
        if let Some(directory) = &executable.directory {
            command.current_dir(directory).env("PWD", directory.canonicalize()?);
        }
        command
            .args(&executable.args)
            .envs(self.job.env.iter().chain(&executable.env).cloned())
            // An outer launcher's, to which a PE would turn if a wrapper closed its socket.
            .env_remove("PMIX_RANK")
            .envs(self.anchor.variables(pe_pmi.as_raw_fd(), pe, self.job.pes()))
            .stdin(if reads_stdin { Stdio::inherit() } else { Stdio::null() })
            .stdout(pe_stdout)
            .stderr(pe_stderr)
            .process_group(0);
        let setup = ChildSetup {
            launcher: rustix::process::getpid(),
            inherit: [pe_pmi.as_raw_fd(), self.anchor.pe_end()],
            lifeline: lifeline.as_ref().map(AsRawFd::as_raw_fd),
            mask: self.bindings.mask(pe),
            open_files: self.open_files,
            reads_terminal: reads_stdin && io::stdin().is_terminal(),
        };
        // SAFETY: `apply` only makes system calls: it neither allocates nor locks.
        unsafe { command.pre_exec(move || setup.apply()) };
        Ok(Started { child: command.spawn()?, stdout, stderr, pmi })
    }
}

/// What a PE does to itself between fork and exec.
struct ChildSetup {
    launcher: Pid,
    inherit: [RawFd; 2],
    lifeline: Option<RawFd>,
    mask: Option<CpuSet>,
    open_files: Rlimit,
    reads_terminal: bool,
}

impl ChildSetup {
    fn apply(&self) -> io::Result<()> {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if rustix::process::getppid() != Some(self.launcher) {
            return Err(io::Error::from_raw_os_error(libc::ESRCH));
        }
        if let Some(lifeline) = self.lifeline {
            // Where a sandbox refuses this, the death signal still covers the PE itself.
            let _ = tether::arm(lifeline, -rustix::process::getpid().as_raw_pid());
        }
        for fd in self.inherit.into_iter().chain(self.lifeline) {
            // SAFETY: `start_as` keeps these open until the fork has happened.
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
