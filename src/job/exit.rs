//! Ending the whole job from one PE, with every PE's output flushed and one message shown.
//!
//! Every step has a deadline: the reason for ending may be that a peer, or this PE's own stdio, is stuck.

use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use oneside_launch::bootstrap::Bootstrap;

use super::{Job, launcher, tags};

const FLUSH_PATIENCE: Duration = Duration::from_millis(300);
const ANSWER_PATIENCE: Duration = Duration::from_secs(1);
const REPORT_PATIENCE: Duration = Duration::from_secs(3);
/// How long a PE leaves the ending to another that started on it first.
const DEFERENCE: Duration = Duration::from_secs(5);

static JOB: OnceLock<(&'static Job, u32)> = OnceLock::new();
static PEERS_LISTEN: AtomicBool = AtomicBool::new(false);
static ENDER: OnceLock<ThreadId> = OnceLock::new();
static FLUSHED: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    static mut stdout: *mut libc::FILE;
    static mut stderr: *mut libc::FILE;
}

pub(super) fn register(job: &'static Job) {
    let _ = JOB.set((job, std::process::id()));
}

/// Says whether the other PEs are between init and finalize, and so can be asked to flush.
pub fn set_peers_listen(listen: bool) {
    PEERS_LISTEN.store(listen, Ordering::Release);
}

/// Whether the job is ending, so that nothing may wait for other PEs.
pub fn is_ending() -> bool {
    ENDER.get().is_some()
}

/// Whether this process is a PE's forked child, which is no part of the job.
pub fn is_forked_child() -> bool {
    JOB.get().is_some_and(|&(_, process): &(&Job, u32)| process != std::process::id())
}

static ADDITION: OnceLock<fn() -> String> = OnceLock::new();

/// Has the message of a failure end with what `addition` then gives.
pub fn add_to_errors(addition: fn() -> String) {
    let _ = ADDITION.set(addition);
}

/// Ends the job with status 1, and a message that names this PE and `call`.
#[cold]
pub fn fail(call: &str, error: impl Display) -> ! {
    fail_with(1, call, error)
}

/// Ends the job with `status`, and a message that names this PE and `call`.
#[cold]
pub fn fail_with(status: i32, call: &str, error: impl Display) -> ! {
    let pe: Option<usize> = JOB.get().map(|(job, _): &(&Job, u32)| job.pe);
    let pe: Option<usize> =
        pe.or_else(|| launcher::with(|launcher: &mut dyn Bootstrap| Ok(launcher.rank())).ok());
    let who: String = pe.map(|pe: usize| format!("PE {pe}: ")).unwrap_or_default();
    let message: String =
        format!("oneside: {who}{call}: {error}{}", ADDITION.get().map(|add| add()).unwrap_or_default());
    // A panic has named its own line.
    let line: String = if status == 1 { crate::check::line_of_failure(&message) } else { String::new() };
    end(status, Some(&(message + &line)))
}

/// Ends the job with `status`. Without a message, this PE's exit handlers run.
pub fn end(status: i32, message: Option<&str>) -> ! {
    let show = || message.map(|message: &str| std::io::stderr().write_all(format!("{message}\n").as_bytes()));
    if is_forked_child() {
        show();
        exit_now(status);
    }
    if ENDER.set(thread::current().id()).is_err() {
        if ENDER.get() != Some(&thread::current().id()) {
            thread::sleep(2 * DEFERENCE);
        }
        exit_now(status);
    }
    let job: Option<&'static Job> = JOB.get().map(|&(job, _): &(&'static Job, u32)| job);
    let listening: Option<&'static Job> = job.filter(|_: &&Job| PEERS_LISTEN.load(Ordering::Acquire));
    if let Some(job) = listening {
        job.set_resting(true);
        if !job.node.claim_ending() {
            thread::sleep(DEFERENCE);
        }
        in_background(move || others(job).for_each(|pe: usize| drop(job.send(pe, tags::FLUSH, &[]))));
    }
    let flushed: bool = flush_streams();
    if let Some(job) = listening {
        wait_for(ANSWER_PATIENCE, || FLUSHED.load(Ordering::Acquire) >= job.npes - 1);
    }
    if let Some(reporter) = crate::profile::last_report().and_then(in_background) {
        wait_for(REPORT_PATIENCE, || reporter.is_finished());
    }
    let abort = |launcher: &mut dyn Bootstrap| {
        launcher.abort(status, message);
        Ok(())
    };
    if launcher::with(abort).is_err() {
        show();
    }
    if flushed && message.is_none() {
        std::process::exit(status);
    }
    if let Some(network) = job.and_then(|job: &Job| job.network.as_ref()) {
        network.close();
    }
    exit_now(status)
}

/// This PE is exiting with `status` while the others depend on it. `oshrun` sees that for itself, but
/// other launchers may take it for success and leave them waiting.
pub fn desert(status: i32) {
    if !oneside_launch::bootstrap::launcher_watches() {
        fail_with(
            if status == 0 { 1 } else { status },
            "exit",
            format!("exited with status {status} without calling shmem_finalize; call it on every PE first"),
        );
    }
}

fn others(job: &Job) -> impl Iterator<Item = usize> {
    (0..job.npes).filter(|&pe: &usize| pe != job.pe)
}

fn exit_now(status: i32) -> ! {
    // SAFETY: always allowed.
    unsafe { libc::_exit(status) }
}

/// `asker` is ending the job: flushes, and says so.
pub(super) fn flush_for(asker: usize) {
    in_background(move || {
        wait_for(ANSWER_PATIENCE, || JOB.get().is_some());
        if let Some((job, _)) = JOB.get() {
            job.set_resting(true);
            flush_streams();
            let _ = job.send(asker, tags::FLUSHED, &[]);
        }
    });
}

pub(super) fn count_flushed() {
    FLUSHED.fetch_add(1, Ordering::Release);
}

/// Flushes stdio. False if it is stuck, as flushing every stream is while a thread reads stdin.
fn flush_streams() -> bool {
    let flusher: Option<thread::JoinHandle<()>> = in_background(|| {
        // SAFETY: the C library locks its streams, and a null one means all of them.
        unsafe {
            libc::fflush(stdout);
            libc::fflush(stderr);
            let _ = std::io::stdout().flush();
            libc::fflush(std::ptr::null_mut());
        }
    });
    wait_for(FLUSH_PATIENCE, || flusher.as_ref().is_none_or(thread::JoinHandle::is_finished))
}

fn in_background(work: impl FnOnce() + Send + 'static) -> Option<thread::JoinHandle<()>> {
    oneside_process::thread::spawn("exit", work).ok()
}

fn wait_for(patience: Duration, done: impl Fn() -> bool) -> bool {
    let deadline: Instant = Instant::now() + patience;
    while !done() && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(200));
    }
    done()
}

/// Gives `error` back, unless the transport itself has failed. That may leave an operation in flight on memory
/// that the caller is about to get back, so it ends the job.
#[cold]
#[inline(never)]
pub(crate) fn survivable(call: &str, error: crate::Error) -> crate::Error {
    if matches!(error.kind(), crate::ErrorKind::Transport(cause) if !cause.is_contained()) {
        fail(call, error)
    } else {
        error
    }
}
