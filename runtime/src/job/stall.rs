//! Whether this PE's program can go on by itself, for when another PE has left it.
//!
//! Until then a waiting thread pays one load for each look. Afterwards, each thread that waits or polls reports
//! itself once for each inquiry.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use oneside_process::tasks::{self, Task};
use oneside_process::{NoCancel, thread};
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;

use super::exit;
use crate::tag::fingerprint;

/// How long threads are given to report. A wait sleeps for 10 ms at most before it looks again.
const REPORTING: Duration = Duration::from_millis(40);
/// A wait counts as long after this many looks.
const LONG: u64 = 16;
/// A thread that runs for less than this for each poll, outside the kernel, does nothing else.
const POLL_COST: Duration = Duration::from_micros(20);

static ALERT: AtomicBool = AtomicBool::new(false);
static LONG_WAITS: AtomicUsize = AtomicUsize::new(0);
static INQUIRY: AtomicU64 = AtomicU64::new(0);
static REPORTS: Mutex<ThreadReports> =
    Mutex::new(ThreadReports { departed: Vec::new(), threads: BTreeMap::new(), earlier: BTreeMap::new() });

struct ThreadReports {
    departed: Vec<usize>,
    /// By thread, for the present inquiry.
    threads: BTreeMap<u32, ThreadReport>,
    /// By thread: how far it had come when its episode last changed.
    earlier: BTreeMap<u32, PollingSample>,
}

#[derive(Clone, Copy)]
struct PollingSample {
    episode: u64,
    ticks: u64,
    polls: u64,
}

/// A thread's last poll.
#[derive(Clone, Copy)]
struct LastPoll {
    seen: u64,
    episode: u64,
    polls: u64,
}

#[derive(Clone, Copy)]
struct ThreadReport {
    /// Stays the same while the thread is in one wait, or polls to no effect.
    episode: u64,
    /// How often it has polled, unless it is in a wait.
    polls: Option<u64>,
    /// A PE that has left, and without which the wait cannot end.
    lost: Option<usize>,
}

/// How sure it is that a PE cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stall {
    /// A thread is at work.
    None,
    /// Each thread waits, polls or sleeps, but the last two may give up by themselves.
    Likely,
    /// Each thread is in one of the library's waits.
    Certain,
}

/// What an inquiry finds on one PE.
pub(crate) struct InquiryResult {
    pub stall: Stall,
    /// Stays the same for as long as the stall is the same one.
    pub digest: u64,
    /// A wait that cannot end without a PE that has left, and that PE.
    pub lost: Option<(u64, usize)>,
}

pub(crate) fn alert() {
    ALERT.store(true, Ordering::Relaxed);
}

/// Whether a thread of the program has been waiting in the library for a while.
pub(crate) fn is_anyone_waiting() -> bool {
    LONG_WAITS.load(Ordering::Relaxed) > 0
}

fn next_episode() -> u64 {
    static EPISODES: AtomicU64 = AtomicU64::new(1);
    EPISODES.fetch_add(1, Ordering::Relaxed)
}

/// Files the report that `make` gives for the departed PEs, once for each inquiry.
fn report(make: impl FnOnce(&[usize]) -> ThreadReport) {
    thread_local!(static ANSWERED: Cell<u64> = const { Cell::new(0) });
    let inquiry = INQUIRY.load(Ordering::Acquire);
    if ANSWERED.replace(inquiry) != inquiry {
        let (_uncancelled, mut reports) = (NoCancel::new(), REPORTS.lock());
        let report = make(&reports.departed);
        reports.threads.insert(tasks::current(), report);
    }
}

/// One wait of this thread, which only another thread or PE can end.
pub(crate) struct StallReporter<'a> {
    needs: &'a dyn Fn(usize) -> bool,
    looks: u64,
    counted: bool,
    episode: Option<u64>,
}

impl<'a> StallReporter<'a> {
    pub fn new(needs: &'a dyn Fn(usize) -> bool) -> Self {
        Self { needs, looks: 0, counted: false, episode: None }
    }

    /// The thread has looked, and must go on waiting. It may leave the program instead.
    #[inline]
    pub fn poll(&mut self) {
        self.looks += 1;
        if self.looks == LONG {
            self.count();
        }
        if ALERT.load(Ordering::Relaxed) {
            self.attend();
        }
    }

    #[cold]
    #[inline(never)]
    fn count(&mut self) {
        self.counted = !thread::is_ours();
        LONG_WAITS.fetch_add(self.counted.into(), Ordering::Relaxed);
    }

    #[cold]
    #[inline(never)]
    fn attend(&mut self) {
        exit::leave_if_asked();
        self.report();
    }

    /// As [`StallReporter::poll`], for a thread that is leaving the program already.
    #[inline(never)]
    pub fn report(&mut self) {
        report(|departed| ThreadReport {
            episode: *self.episode.get_or_insert_with(next_episode),
            polls: None,
            lost: departed.iter().copied().find(|&pe| !thread::is_ours() && (self.needs)(pe)),
        });
    }
}

impl Drop for StallReporter<'_> {
    fn drop(&mut self) {
        if self.counted {
            LONG_WAITS.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

/// This thread has polled, and `seen` a value. The same one again is taken for no news.
#[inline]
pub fn polled(seen: impl Hash) {
    #[cold]
    fn count(seen: u64) {
        thread_local!(static LAST: Cell<LastPoll> = const { Cell::new(LastPoll { seen: 0, episode: 0, polls: 0 }) });
        let LastPoll { seen: before, episode, polls } = LAST.get();
        let episode = if seen == before && episode != 0 { episode } else { next_episode() };
        LAST.set(LastPoll { seen, episode, polls: polls + 1 });
        report(|_| ThreadReport { episode, polls: Some(polls), lost: None });
    }
    if ALERT.load(Ordering::Relaxed) {
        count(FxBuildHasher.hash_one(seen));
    }
}

/// As [`polled`], for a test. Each success is news.
#[inline]
pub fn tested(success: bool) {
    if ALERT.load(Ordering::Relaxed) {
        polled(if success { next_episode() } else { 0 });
    }
}

impl ThreadReports {
    /// How stalled `task` is, and in what.
    fn judge(&mut self, task: &Task) -> (Stall, u64) {
        let Some(ThreadReport { episode, polls, .. }) = self.threads.get(&task.id).copied() else {
            return (if task.is_idle { Stall::Likely } else { Stall::None }, task.user_ticks);
        };
        let Some(polls) = polls else { return (Stall::Certain, episode) };
        let now = PollingSample { episode, ticks: task.user_ticks, polls };
        let earlier = self.earlier.entry(task.id).or_insert(now);
        if earlier.episode != episode {
            *earlier = now;
        }
        let ticks = now.ticks.saturating_sub(earlier.ticks) as f64;
        let polls = now.polls.saturating_sub(earlier.polls) as f64;
        // A tick is charged whole.
        let worked = (ticks - 1.0) / rustix::param::clock_ticks_per_second() as f64;
        (if worked <= polls * POLL_COST.as_secs_f64() { Stall::Likely } else { Stall::None }, episode)
    }
}

/// Looks at what each thread is doing, now that these PEs have `departed`. One thread at a time calls this.
pub(crate) fn inquire(departed: Vec<usize>) -> InquiryResult {
    {
        let mut reports = REPORTS.lock();
        reports.departed = departed;
        reports.threads.clear();
    }
    INQUIRY.fetch_add(1, Ordering::Release);
    std::thread::sleep(REPORTING);
    let Some(tasks) = tasks::list() else {
        return InquiryResult { stall: Stall::None, digest: 0, lost: None };
    };
    let mut reports = REPORTS.lock();
    // Workers run the program's handlers.
    let can_act = |task: &&Task| task.role.as_deref().is_none_or(|role| role == "worker");
    let states: Vec<_> = tasks.iter().filter(can_act).map(|task| reports.judge(task)).collect();
    InquiryResult {
        stall: states.iter().map(|state| state.0).min().unwrap_or(Stall::None),
        digest: fingerprint(states.iter().map(|state| state.1).collect::<Vec<_>>()),
        lost: reports.threads.values().find_map(|report| Some((report.episode, report.lost?))),
    }
}
