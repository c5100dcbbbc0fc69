//! A job's event loop, from the first PE's start to the last byte of output.
//!
//! Blocks only in `poll`, with no time-out unless something is due. The first cause of a job's end
//! sets its status and is the only one reported.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::Signal;

use super::output::JobOutput;
use super::pmi_server::{PmiEvent, PmiServer};
use super::processes::Processes;
use super::rules::{EXIT_GRACE, ExitRules, JobFailure};
use super::signals::{self, Signals};
use super::sink::Waker;
use super::spawn::Spawner;
use super::{JobExit, JobSpec, LaunchError};
use crate::tether::{Anchor, Notice};

/// Time for exit handlers after an abort, and for signal handlers after a fatal signal.
const HANDLER_GRACE: Duration = Duration::from_secs(1);
/// Time for the PEs' own children to finish writing, once all PEs have ended.
const LINGER: Duration = Duration::from_millis(250);
/// A failed job drops its remaining output when the reader takes none for this long.
const STALL: Duration = Duration::from_secs(1);
/// PEs are held up while this much output waits for the reader.
const BACKLOG: usize = 1 << 20;
/// The same once the job is ending, when a PE that is held up would be killed with output unwritten.
const ENDING_BACKLOG: usize = 64 << 20;

/// What a ready descriptor belongs to.
#[derive(Clone, Copy)]
enum PollSource {
    Waker,
    Notices,
    Signals,
    Pmi(usize),
    End(usize),
    Stream(usize),
}

struct Supervisor<'a> {
    job: &'a JobSpec,
    processes: Processes,
    anchor: Anchor,
    pmi: PmiServer,
    output: JobOutput,
    rules: ExitRules,
    signals: Option<Signals>,
    waker: Waker,
    running: usize,
    /// Set once the job's fate is decided.
    status: Option<i32>,
    /// PEs that asked for an abort in this turn of the loop.
    aborts: Vec<(usize, i32, Option<String>)>,
    /// Whether to wait for a stalled reader, such as a pager.
    patient: bool,
    timeout_at: Option<Instant>,
    kill_at: Option<Instant>,
}

pub(super) fn run(job: &JobSpec) -> Result<JobExit, LaunchError> {
    let mut supervisor = Supervisor::start(job)?;
    supervisor.wait_for_pes()?;
    supervisor.deliver_output()?;
    Ok(JobExit {
        status: supervisor.status.unwrap_or(0),
        stdout: supervisor.output.take_captured(0),
        stderr: supervisor.output.take_captured(1),
    })
}

impl<'a> Supervisor<'a> {
    fn start(job: &'a JobSpec) -> Result<Self, LaunchError> {
        let timeout_at = job.timeout.and_then(|limit| Instant::now().checked_add(limit));
        let signals = job.forward_signals.then(Signals::catch).transpose()?;
        let waker = Waker::new()?;
        let anchor = Anchor::new()?;
        let spawner = Spawner::new(job, &anchor)?;
        let mut processes = Processes::new();
        let mut streams: Vec<[OwnedFd; 2]> = Vec::new();
        let mut sockets: Vec<(UnixStream, usize)> = Vec::new();
        let environments = job.executables.iter().map(|executable| spawner.environment(executable));
        let environments = environments.collect::<Result<Vec<_>, _>>()?;
        for (pe, index) in job.executable_of_each_pe().enumerate() {
            let started = spawner.start(&job.executables[index], &environments[index], pe)?;
            processes.push(started.child);
            streams.push([started.stdout, started.stderr]);
            sockets.push((started.pmi, index));
        }
        processes.watch(spawner.unneeded_descriptors, &waker)?;
        let mut output = JobOutput::new(job, streams, &waker)?;
        for pe in (0..job.pes()).filter(|_| job.report_bindings) {
            output.say(&format!("oshrun: {}", spawner.bindings.describe(pe)));
        }
        Ok(Self {
            job,
            processes,
            anchor,
            pmi: PmiServer::new(sockets),
            output,
            rules: ExitRules::new(job.pes(), job.require_init),
            signals,
            waker,
            running: job.pes(),
            status: None,
            aborts: Vec::new(),
            patient: true,
            timeout_at,
            kill_at: None,
        })
    }

    fn wait_for_pes(&mut self) -> io::Result<()> {
        while self.running > 0 {
            self.turn(None)?;
        }
        let linger_until = Instant::now() + LINGER;
        while !self.output.is_closed() && Instant::now() < linger_until {
            self.turn(Some(linger_until))?;
        }
        self.processes.signal_all(Signal::KILL);
        self.output.close();
        self.output.flush();
        if self.status.is_none()
            && let Some((pe, status)) = self.rules.first_error()
        {
            self.status = Some(status);
            self.output.say(&format!("oshrun: PE {pe} exited with status {status}"));
        }
        Ok(())
    }

    fn deliver_output(&mut self) -> io::Result<()> {
        let mut backlog = self.output.backlog();
        let mut stalled_at = Instant::now() + STALL;
        while backlog > 0 && (self.patient || Instant::now() < stalled_at) {
            self.turn((!self.patient).then_some(stalled_at))?;
            let left = self.output.backlog();
            if std::mem::replace(&mut backlog, left) != left {
                stalled_at = Instant::now() + STALL;
            }
        }
        // The very last write may be the one that fails, and its message needs delivering too.
        if self.status.is_none() && self.output.error().is_some() {
            self.check_output();
            return self.deliver_output();
        }
        Ok(())
    }

    /// Waits for something to happen, or for `until`, and deals with it.
    fn turn(&mut self, until: Option<Instant>) -> io::Result<()> {
        let due = [until, self.output.flush(), self.timeout_at, self.kill_at];
        for source in self.poll(due.into_iter().flatten().min())? {
            match source {
                PollSource::Waker => self.waker.reset(),
                PollSource::Notices => {}
                PollSource::Signals => self.forward_signals(),
                PollSource::Pmi(pe) => self.serve(pe),
                PollSource::End(pe) => self.processes.note_end(pe, &self.waker)?,
                PollSource::Stream(id) => _ = self.output.read(id),
            }
        }
        // In this order, all that a PE said before it ended is known when its end is judged.
        let ended = self.processes.ended();
        self.take_notices();
        ended.iter().for_each(|&(pe, _)| self.serve(pe));
        self.abort_if_asked();
        for (pe, end) in ended {
            self.running -= 1;
            self.output.catch_up(pe);
            if let Some(failure) = self.rules.ended(pe, end, self.pmi.in_session(pe)) {
                self.fail(failure);
            }
        }
        if let Some(failure) = self.rules.deserter(|pe| self.pmi.awaits(pe)) {
            self.fail(failure);
        }
        self.check_output();
        self.check_clock();
        Ok(())
    }

    fn poll(&self, until: Option<Instant>) -> io::Result<Vec<PollSource>> {
        let backlog = if self.status.is_some() || self.running == 0 { ENDING_BACKLOG } else { BACKLOG };
        let (sources, mut fds): (Vec<PollSource>, Vec<PollFd<'_>>) =
            [(PollSource::Waker, self.waker.as_fd())]
                .into_iter()
                .chain(self.anchor.sockets().map(|fd| (PollSource::Notices, fd)))
                .chain(self.signals.iter().map(|signals| (PollSource::Signals, signals.as_fd())))
                .chain(self.output.sources(backlog).map(|(id, fd)| (PollSource::Stream(id), fd)))
                .chain(self.pmi.sockets().map(|(pe, fd)| (PollSource::Pmi(pe), fd)))
                .chain(self.processes.pidfds().map(|(pe, fd)| (PollSource::End(pe), fd)))
                .map(|(source, fd)| (source, PollFd::from_borrowed_fd(fd, PollFlags::IN)))
                .unzip();
        let timeout = until.and_then(|until| until.saturating_duration_since(Instant::now()).try_into().ok());
        match rustix::event::poll(&mut fds, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let ready = |(source, fd): (PollSource, PollFd<'_>)| (!fd.revents().is_empty()).then_some(source);
        Ok(sources.into_iter().zip(fds).filter_map(ready).collect())
    }

    fn serve(&mut self, pe: usize) {
        match self.pmi.serve(pe) {
            None => {}
            Some(PmiEvent::Abort(status)) => self.aborts.push((pe, status, None)),
            Some(PmiEvent::Unsupported(request)) => self.fail(JobFailure {
                status: 1,
                message: format!(
                    "PE {pe} sent the unsupported PMI request {request:?}; use its MPI library's mpiexec"
                ),
                grace: Duration::ZERO,
            }),
        }
    }

    fn take_notices(&mut self) {
        for (pe, notice) in self.anchor.receive() {
            match notice {
                _ if pe >= self.job.pes() => {}
                Notice::Rejoin(Some(socket)) => {
                    // The PE's last program may have gone a moment ago.
                    self.serve(pe);
                    self.pmi.rejoin(pe, socket.into());
                }
                Notice::Rejoin(None) => self.fail(JobFailure {
                    status: 1,
                    message: format!(
                        "no descriptor is left for PE {pe}, whose wrapper closed its own; raise `ulimit -Hn`"
                    ),
                    grace: Duration::ZERO,
                }),
                Notice::Active(active) => self.rules.set_active(pe, active),
                Notice::Abort { status, message } => self.aborts.push((pe, status, message)),
            }
        }
    }

    fn abort_if_asked(&mut self) {
        let aborts = std::mem::take(&mut self.aborts);
        let (None, Some((first, status, message))) = (self.status, aborts.first()) else { return };
        self.status = Some(*status);
        self.kill_at = Some(Instant::now() + HANDLER_GRACE);
        for pe in 0..self.job.pes() {
            if aborts.iter().all(|abort| abort.0 != pe) {
                self.processes.signal(pe, Signal::KILL);
            }
        }
        if let Some(message) = message {
            self.output.catch_up(*first);
            self.output.say(message);
        }
    }

    fn forward_signals(&mut self) {
        for signal in self.signals.as_mut().map(Signals::take).unwrap_or_default() {
            self.processes.signal_all(signal);
            match signal {
                Signal::USR1 | Signal::USR2 => {}
                Signal::TSTP => {
                    let _ = signal_hook::low_level::raise(libc::SIGSTOP);
                    self.processes.signal_all(Signal::CONT);
                }
                _ => {
                    self.patient = false;
                    let message = format!("ending the job on {}", signals::name(signal.as_raw()));
                    self.fail(JobFailure { status: 128 + signal.as_raw(), message, grace: HANDLER_GRACE });
                }
            }
        }
    }

    fn check_output(&mut self) {
        match self.output.error() {
            // As for any program in a pipeline, a reader that has seen enough is no cause for a message.
            Some(Errno::PIPE) if self.status.is_none() => {
                self.status = Some(128 + libc::SIGPIPE);
                self.kill_at = Some(Instant::now() + EXIT_GRACE);
            }
            Some(error) => {
                let message = format!("cannot write the job's output: {error}; send it elsewhere");
                self.fail(JobFailure { status: 1, message, grace: EXIT_GRACE });
            }
            None => {}
        }
    }

    fn check_clock(&mut self) {
        let passed = |at: &mut Instant| -> bool { *at <= Instant::now() };
        if self.timeout_at.take_if(passed).is_some() {
            self.patient = false;
            let limit = self.job.timeout.unwrap_or_default().as_secs_f64();
            let message = format!("the job timed out after {limit} s; raise --timeout if it needs longer");
            self.fail(JobFailure { status: 124, message, grace: Duration::ZERO });
        }
        if self.kill_at.take_if(passed).is_some() {
            self.processes.signal_all(Signal::KILL);
        }
    }

    fn fail(&mut self, failure: JobFailure) {
        if self.status.is_none() {
            self.status = Some(failure.status);
            self.patient = false;
            self.kill_at = Some(Instant::now() + failure.grace);
            self.output.say(&format!("oshrun: {}", failure.message));
        }
    }
}
