//! Ending the whole job from one PE, with every PE's output flushed and one message shown.
//!
//! That PE asks the others to flush, awaits their answers, and has the launcher abort. Only `exit` flushes the
//! streams of C++ and Fortran. So unless an error is the cause, a thread that waits in the library calls it, and
//! its PE answers once the handlers have run. That PE then stays until the abort, or its launcher would kill the rest.
//!
//! Every step has a deadline: the reason for ending may be that a peer, or this PE's own stdio, is stuck.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use oneside_launch::bootstrap::Bootstrap;
use oneside_process::descriptors::StdioReserved;
use oneside_process::{NoCancel, thread};
use oneside_transports::message::Messenger;

use super::streams::{self, wait_for, within};
use super::{HandlerNumber, Job, launcher, stall};
use crate::error::{Error, ErrorKind};
use crate::hooks::{self, Hooks};

/// How long a PE's exit handlers may take.
const HANDLER_PATIENCE: Duration = Duration::from_secs(3);
/// How long the destructors of shared libraries are given on other nodes, which cannot tell when they are done.
const LAST_DESTRUCTORS: Duration = Duration::from_millis(250);
/// How long a thread that is polling, or between two waits, is given to notice the end.
const NOTICE_PATIENCE: Duration = Duration::from_millis(100);
const ANSWER_PATIENCE: Duration = Duration::from_secs(1);
const REPORT_PATIENCE: Duration = Duration::from_secs(3);
/// How long a PE leaves the ending to another that started on it first.
const DEFERENCE: Duration = Duration::from_secs(10);

/// How the job ends.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Ending {
    status: i32,
    /// 1 if the program's exit handlers run.
    runs_handlers: u32,
}

/// How far this process has come in `exit`.
#[derive(Clone, Copy)]
enum ExitStage {
    Running,
    Exiting,
    /// The executable's handlers and destructors have run. libfabric's are next.
    Handled,
    /// So have those of every library.
    Finished,
}

static JOB: OnceLock<(&'static Job, u32)> = OnceLock::new();
static PEERS_LISTEN: AtomicBool = AtomicBool::new(false);
static ENDING: OnceLock<Ending> = OnceLock::new();
static STAGE: AtomicU8 = AtomicU8::new(ExitStage::Running as u8);
/// Whether this PE is the one that has the launcher abort.
static ABORTS: AtomicBool = AtomicBool::new(false);
/// The threads that have yet to use the network or the launcher for the ending.
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);
static HAS_FAILED: AtomicBool = AtomicBool::new(false);
static FLUSHED: AtomicUsize = AtomicUsize::new(0);
static DESTRUCTORS_RUN_ELSEWHERE: AtomicBool = AtomicBool::new(false);

thread_local!(static IS_EXITING: Cell<bool> = const { Cell::new(false) });

unsafe extern "C" {
    /// As `atexit`, but the handler learns the exit status, and belongs to no library.
    pub(crate) fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

pub(super) fn register(job: &'static Job) {
    let _ = JOB.set((job, std::process::id()));
}

fn registered() -> Option<&'static Job> {
    JOB.get().map(|&(job, _)| job)
}

/// Says whether the other PEs are between init and finalize, and so can be asked to flush.
pub(crate) fn set_peers_listen(listen: bool) {
    PEERS_LISTEN.store(listen, Ordering::Release);
}

/// Whether the job is ending, so that nothing may wait for other PEs.
pub fn is_ending() -> bool {
    ENDING.get().is_some()
}

/// Whether this thread is running the exit handlers of a job that is ending.
#[inline]
pub(crate) fn is_leaving() -> bool {
    /// Apart, or the compiler looks the thread-local up in any case.
    #[cold]
    #[inline(never)]
    fn is_exiting() -> bool {
        IS_EXITING.get()
    }
    is_ending() && is_exiting()
}

fn has_reached(stage: ExitStage) -> bool {
    STAGE.load(Ordering::Acquire) >= stage as u8
}

/// Whether this process is a PE's forked child, which is no part of the job.
pub(crate) fn is_forked_child() -> bool {
    JOB.get().is_some_and(|&(_, process)| process != std::process::id())
}

static ADDITION: OnceLock<fn() -> String> = OnceLock::new();

/// Has the message of a failure end with what `addition` then gives.
///
/// # Safety
/// It does not unwind: a program could catch that, and outlive a failure that has to end the job.
pub unsafe fn add_to_errors(addition: fn() -> String) {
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
    let pe = JOB.get().map(|(job, _)| job.pe);
    let pe = pe.or_else(|| launcher::with(|launcher| Ok(launcher.rank())).ok());
    let who = pe.map(|pe| format!("PE {pe}: ")).unwrap_or_default();
    let message =
        format!("oneside: {who}{call}: {error}{}", ADDITION.get().map(|add| add()).unwrap_or_default());
    // A panic has explained itself.
    let more: String = hooks::all().filter(|_| status == 1).map(|hooks| hooks.explain(&message)).collect();
    end(status, Some(&(message + &more)))
}

/// Lets the program run on, but has this PE end with status 1 where it would have ended with 0.
pub fn fail_at_exit() {
    HAS_FAILED.store(true, Ordering::Relaxed);
}

fn final_status(status: i32) -> i32 {
    if status & 0xff == 0 && HAS_FAILED.load(Ordering::Relaxed) { 1 } else { status }
}

/// Carries out [`fail_at_exit`] once the destructors have run. It is for one of them to call.
pub(crate) fn correct_status() {
    extern "C" fn correct(status: c_int, _: *mut c_void) {
        if final_status(status) != status {
            streams::flush();
            exit_now(1);
        }
    }
    if HAS_FAILED.load(Ordering::Relaxed) {
        // SAFETY: the library is never unloaded.
        unsafe { on_exit(correct, std::ptr::null_mut()) };
    }
}

/// Ends the job with `status`. Without a message, exit handlers run.
pub fn end(status: i32, message: Option<&str>) -> ! {
    end_as(Ending { status, runs_handlers: message.is_none().into() }, message)
}

/// Ends the job, as a PE that others need has exited with `status`.
pub(crate) fn end_for_loss(status: i32, message: &str) -> ! {
    end_as(Ending { status: if status == 0 { 1 } else { status }, runs_handlers: 1 }, Some(message))
}

fn show(message: Option<&str>) {
    if let Some(message) = message {
        let _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
    }
}

fn end_as(ending: Ending, message: Option<&str>) -> ! {
    let _guards = (NoCancel::new(), oneside_process::tsan::Overlooked::begin());
    if is_forked_child() {
        show(message);
        exit_now(ending.status);
    }
    UNFINISHED.fetch_add(1, Ordering::SeqCst);
    let is_first = ENDING.set(ending).is_ok();
    let listening = registered().filter(|_| PEERS_LISTEN.load(Ordering::Acquire));
    let leads = is_first && listening.is_none_or(|job| job.node.claim_ending());
    registered().inspect(|job| job.alert());
    if leads {
        ABORTS.store(true, Ordering::Release);
    } else {
        UNFINISHED.fetch_sub(1, Ordering::SeqCst);
    }
    let message = message.map(str::to_owned);
    let conduct = move || -> ! {
        listening.inspect(|job| job.set_finalized(true));
        if !leads {
            sleep(DEFERENCE);
        }
        abort(listening, ending, message.as_deref());
        if has_reached(ExitStage::Exiting) && leads {
            UNFINISHED.fetch_sub(1, Ordering::SeqCst);
            sleep(ANSWER_PATIENCE);
        } else {
            close_network();
        }
        exit_now(final_status(ending.status))
    };
    // The deadlines are kept by another thread than the one that runs the handlers.
    let background = conduct.clone();
    let leaves = may_leave() && (begin_exit() || IS_EXITING.get());
    if leaves && thread::spawn("exit", move || background()).is_ok() {
        leave_if_asked();
    }
    conduct()
}

/// Has every PE flush, and then the launcher end the job.
fn abort(listening: Option<&'static Job>, ending: Ending, message: Option<&str>) {
    let handlers = HANDLER_PATIENCE * ending.runs_handlers;
    if let Some(job) = listening {
        let others = (0..job.npes).filter(move |&pe| pe != job.pe);
        let ask = move |pe| drop(job.send(pe, HandlerNumber::Flush.queue(0), bytemuck::bytes_of(&ending)));
        let _ = thread::spawn("exit", move || others.for_each(ask));
    }
    settle(ExitStage::Handled);
    if let Some(job) = listening {
        wait_for(ANSWER_PATIENCE + handlers, || FLUSHED.load(Ordering::Acquire) >= job.npes - 1);
    }
    if DESTRUCTORS_RUN_ELSEWHERE.load(Ordering::Relaxed) {
        sleep(LAST_DESTRUCTORS);
    }
    let _reserved = StdioReserved::new();
    if hooks::is_on() {
        within(REPORT_PATIENCE, || hooks::all().for_each(Hooks::job_aborts));
    }
    let abort = |launcher: &mut dyn Bootstrap| {
        launcher.abort(final_status(ending.status), message);
        Ok(())
    };
    if launcher::with(abort).is_err() {
        show(message);
    }
}

/// Waits until the program's `exit` has come to `stage`, if it is going to be called, and flushes.
fn settle(stage: ExitStage) {
    if ENDING.get().is_some_and(|ending| ending.runs_handlers == 1) {
        let patience = if stall::is_anyone_waiting() { ANSWER_PATIENCE } else { NOTICE_PATIENCE };
        wait_for(patience, || has_reached(ExitStage::Exiting));
        wait_for(HANDLER_PATIENCE, || !has_reached(ExitStage::Exiting) || has_reached(stage));
    }
    streams::flush();
}

fn may_leave() -> bool {
    ENDING.get().is_some_and(|ending| ending.runs_handlers == 1) && !thread::is_ours()
}

/// Calls `exit` if the job is ending that way, and no other thread has. If a handler would wait for another
/// PE, the C library's second `exit` goes on with the next one.
#[inline]
pub(super) fn leave_if_asked() {
    #[cold]
    fn leave(status: i32) {
        if may_leave() && (begin_exit() || IS_EXITING.get()) {
            let _uncancelled = NoCancel::new();
            // SAFETY: no other thread is known to be exiting.
            unsafe { libc::exit(status) }
        }
    }
    if let Some(ending) = ENDING.get() {
        leave(ending.status);
    }
}

/// This thread has called `exit`. False if that is no news, or another has.
pub(crate) fn begin_exit() -> bool {
    oneside_process::tsan::leave_for_exit();
    let is_first = STAGE.fetch_max(ExitStage::Exiting as u8, Ordering::AcqRel) == ExitStage::Running as u8;
    IS_EXITING.set(IS_EXITING.get() || is_first);
    is_first
}

/// Whether any thread has called `exit`.
pub(crate) fn has_begun_exit() -> bool {
    has_reached(ExitStage::Exiting)
}

/// The program's exit handlers have run, in a job that is ending.
pub(crate) fn after_handlers() {
    STAGE.store(ExitStage::Handled as u8, Ordering::Release);
    wait_for(DEFERENCE, || UNFINISHED.load(Ordering::SeqCst) == 0);
    close_network();
}

/// Has this process wait for the abort once the destructors have run. It is for one of them to call.
pub(crate) fn stay_until_aborted() {
    extern "C" fn stay(_: c_int, _: *mut c_void) {
        STAGE.store(ExitStage::Finished as u8, Ordering::Release);
        if !ABORTS.load(Ordering::Acquire) {
            sleep(DEFERENCE);
        }
    }
    // SAFETY: the library is never unloaded.
    unsafe { on_exit(stay, std::ptr::null_mut()) };
}

fn close_network() {
    if let Some(network) = registered().and_then(|job| job.network.as_ref()) {
        network.close();
    }
}

/// This PE is exiting with `status`, and cannot wait for the others. `oshrun` sees that for itself, but
/// other launchers may take it for success and leave them waiting.
pub(crate) fn exit_without_finalize(status: i32) {
    if !oneside_launch::bootstrap::launcher_watches() {
        let why = format!("{}; call it on every PE first", describe_departure(status));
        fail_with(if status == 0 { 1 } else { status }, "exit", why);
    }
}

/// What is said of a PE that left with `status`.
pub(crate) fn describe_departure(status: i32) -> String {
    format!("exited with status {status} without calling shmem_finalize")
}

fn exit_now(status: i32) -> ! {
    oneside_process::tsan::leave_for_exit();
    // SAFETY: always allowed.
    unsafe { libc::_exit(status) }
}

/// Comes before any message can arrive.
pub(super) fn register_handlers(messenger: &Messenger) {
    messenger.register(HandlerNumber::Flush as u8, |message| flush_for(message.source, &message.payload));
    messenger.register(HandlerNumber::Flushed as u8, |message| {
        DESTRUCTORS_RUN_ELSEWHERE.fetch_or(message.header.tag == 1, Ordering::Relaxed);
        FLUSHED.fetch_add(1, Ordering::Release);
    });
}

/// `asker` is ending the job: flushes, and says so.
fn flush_for(asker: usize, message: &[u8]) {
    let Ok(ending) = bytemuck::try_pod_read_unaligned::<Ending>(message) else { return };
    let _ = thread::spawn("exit", move || {
        wait_for(ANSWER_PATIENCE, || JOB.get().is_some());
        let Some(job) = registered() else { return };
        // The ring outlasts libfabric.
        let by_ring = job.node.pes().any(|(pe, _)| pe == asker);
        UNFINISHED.fetch_add(usize::from(!by_ring), Ordering::SeqCst);
        job.set_finalized(true);
        let _ = ENDING.set(ending);
        job.alert();
        settle(if by_ring { ExitStage::Finished } else { ExitStage::Handled });
        let flushed = HandlerNumber::Flushed.queue(0);
        if by_ring {
            let _ = job.ring.send(asker, flushed.header(0), &[]);
        } else {
            let _ = job.messenger.send(asker, flushed.header(has_reached(ExitStage::Exiting).into()), &[]);
            job.drain();
            UNFINISHED.fetch_sub(1, Ordering::SeqCst);
        }
    });
}

/// Gives `error` back, unless the transport itself has failed. That may leave an operation in flight on memory
/// that the caller is about to get back, so it ends the job.
#[cold]
#[inline(never)]
pub fn survivable(call: &str, error: Error) -> Error {
    if matches!(error.kind(), ErrorKind::Transport(cause) if !cause.is_contained()) {
        fail(call, error)
    } else {
        error
    }
}
