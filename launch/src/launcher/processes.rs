//! A job's child processes: learns of their ends, signals them, and reaps them.
//!
//! No child is reaped before the job is over, so its process and group numbers cannot be reused and
//! a signal never reaches a stranger. Each child has a small thread waiting for it: a pidfd would
//! cost a fourth descriptor per PE, and SIGCHLD belongs to the whole process.

use std::io;
use std::process::Child;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus};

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
    children: Vec<Child>,
    waiters: Vec<JoinHandle<()>>,
    ends: (Sender<Ended>, Receiver<Ended>),
}

impl Processes {
    pub(super) fn new() -> Self {
        Self { children: Vec::new(), waiters: Vec::new(), ends: mpsc::channel() }
    }

    pub(super) fn push(&mut self, child: Child) {
        self.children.push(child);
    }

    /// Starts the waiting threads. Comes after the last fork, which each stack would slow down.
    pub(super) fn watch(&mut self, waker: &Waker) -> io::Result<()> {
        for (pe, child) in self.children.iter().enumerate() {
            let pid = Pid::from_child(child);
            let (ends, waker) = (self.ends.0.clone(), waker.clone());
            self.waiters.push(thread::Builder::new().stack_size(64 << 10).spawn(move || {
                let _ = ends.send((pe, wait(pid)));
                waker.wake();
            })?);
        }
        Ok(())
    }

    /// The PEs that have ended since the last call.
    pub(super) fn ended(&self) -> Vec<Ended> {
        self.ends.1.try_iter().collect()
    }

    /// Sends `signal` once to `pe` and to each process in its group.
    pub(super) fn signal(&self, pe: usize, signal: Signal) {
        let pid = Pid::from_child(&self.children[pe]);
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
        for child in &mut self.children {
            let _ = child.wait();
        }
    }
}

fn wait(pid: Pid) -> End {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    let status =
        rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), options)).ok().flatten();
    let end = |status: WaitIdStatus| -> Option<End> {
        status.exit_status().map(End::Exited).or(status.terminating_signal().map(End::Killed))
    };
    status.and_then(end).unwrap_or(End::Unknown)
}
