//! A job's child processes: learns of their ends, signals them, and reaps them.
//!
//! No child is reaped before the job is over, so its process and group numbers cannot be reused and
//! a signal never reaches a stranger. SIGCHLD belongs to the whole process, so each child is
//! watched through a pidfd. Without one (before Linux 5.3, or short of descriptors), a small thread waits for it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};

use super::sink::Waker;

/// How a PE's process ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    Exited(i32),
    Killed(i32),
    /// Something else in the launcher's process reaped it.
    Unknown,
}

/// A PE, and how it ended.
pub(super) type Ended = (usize, End);

/// Dropping this kills and reaps whatever is left.
pub(super) struct Processes {
    children: Vec<Pid>,
    /// For each child, until it has ended.
    pidfds: Vec<Option<OwnedFd>>,
    waiters: Vec<JoinHandle<()>>,
    ends: (Sender<Ended>, Receiver<Ended>),
}

impl Processes {
    pub(super) fn new() -> Self {
        Self { children: Vec::new(), pidfds: Vec::new(), waiters: Vec::new(), ends: mpsc::channel() }
    }

    pub(super) fn push(&mut self, child: Pid) {
        self.children.push(child);
    }

    /// Starts watching, with at most `descriptors`.
    pub(super) fn watch(&mut self, descriptors: usize, waker: &Waker) -> io::Result<()> {
        for pe in 0..self.children.len() {
            let open = || rustix::process::pidfd_open(self.children[pe], PidfdFlags::empty()).ok();
            self.pidfds.push((pe < descriptors).then(open).flatten());
            if self.pidfds[pe].is_none() {
                self.start_waiter(pe, waker)?;
            }
        }
        Ok(())
    }

    fn start_waiter(&mut self, pe: usize, waker: &Waker) -> io::Result<()> {
        let (pid, ends, waker) = (self.children[pe], self.ends.0.clone(), waker.clone());
        self.waiters.push(thread::Builder::new().stack_size(64 << 10).spawn(move || {
            let _ = ends.send((pe, wait(pid, WaitIdOptions::empty()).unwrap_or(End::Unknown)));
            waker.wake();
        })?);
        Ok(())
    }

    /// Descriptors that become readable when their PE ends.
    pub(super) fn pidfds(&self) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        self.pidfds.iter().enumerate().filter_map(|(pe, pidfd)| Some((pe, pidfd.as_ref()?.as_fd())))
    }

    /// Takes note that the descriptor of `pe` is readable.
    pub(super) fn note_end(&mut self, pe: usize, waker: &Waker) -> io::Result<()> {
        self.pidfds[pe] = None;
        // A debugger that is attached gets the status first, and may take its time.
        let Some(end) = wait(self.children[pe], WaitIdOptions::NOHANG) else {
            return self.start_waiter(pe, waker);
        };
        let _ = self.ends.0.send((pe, end));
        Ok(())
    }

    /// The PEs that have ended since the last call.
    pub(super) fn ended(&self) -> Vec<Ended> {
        self.ends.1.try_iter().collect()
    }

    /// Sends `signal` once to `pe` and to each process in its group.
    pub(super) fn signal(&self, pe: usize, signal: Signal) {
        let pid = self.children[pe];
        let _ = rustix::process::kill_process_group(pid, signal);
        if rustix::process::getpgid(Some(pid)).is_ok_and(|group| group != pid) {
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    pub(super) fn signal_all(&self, signal: Signal) {
        (0..self.children.len()).for_each(|pe| self.signal(pe, signal));
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.signal_all(Signal::KILL);
        for waiter in self.waiters.drain(..) {
            let _ = waiter.join();
        }
        self.children.drain(..).for_each(super::exec::reap);
    }
}

fn wait(pid: Pid, options: WaitIdOptions) -> Option<End> {
    let options = options | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    let status = rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), options)).ok()??;
    status.exit_status().map(End::Exited).or(status.terminating_signal().map(End::Killed))
}
