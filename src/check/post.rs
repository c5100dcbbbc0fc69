//! The checker's thread, which answers other PEs' questions whatever the program's threads are doing.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use oneside_process::thread;
use parking_lot::Mutex;

use super::stuck::UNWATCHED;
use super::{agreement, deadlock};
use crate::error::Result;
use crate::job::{Job, tags};

/// How often PE 0 looks for a deadlock.
const PATROL: Duration = Duration::from_millis(250);

type Letter = (usize, Question);

static LETTERS: LazyLock<(Sender<Letter>, Mutex<Receiver<Letter>>)> = LazyLock::new(|| {
    let (sender, receiver) = channel();
    (sender, Mutex::new(receiver))
});
static ACTIVITY: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub(super) enum Topic {
    /// See [`deadlock::state`].
    State,
    /// See [`deadlock::waits`].
    Waits,
    /// See [`agreement::call_on`].
    Collective,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Question {
    topic: u64,
    team: u64,
    answer_tag: u64,
}

impl Question {
    fn answer(self, job: &Job) -> String {
        match self.topic {
            topic if topic == Topic::State as u64 => deadlock::state(job),
            topic if topic == Topic::Waits as u64 => deadlock::waits(),
            _ => agreement::call_on(self.team),
        }
        .unwrap_or_default()
    }
}

/// A message with [`tags::QUESTION`] has come from `asker`.
pub fn deliver(asker: usize, message: &[u8]) {
    if let Ok(question) = bytemuck::try_pod_read_unaligned(message) {
        let _ = LETTERS.0.send((asker, question));
    }
}

/// This PE is sending a message, or giving a worker a chore.
#[inline]
pub fn count_activity() {
    if super::is_on() && !UNWATCHED.get() {
        ACTIVITY.fetch_add(1, Ordering::Relaxed);
    }
}

/// How many of those there have been, the checker's own aside.
pub(super) fn activity() -> u64 {
    ACTIVITY.load(Ordering::Relaxed)
}

/// The answer of each of `pes`, or `None` if one has none.
pub(super) fn ask(job: &Job, pes: std::ops::Range<usize>, topic: Topic, team: u64) -> Option<Vec<String>> {
    static ASKED: AtomicU64 = AtomicU64::new(0);
    let answer_tag = tags::QUESTION - 1 - ASKED.fetch_add(1, Ordering::Relaxed);
    let question = Question { topic: topic as u64, team, answer_tag };
    UNWATCHED.set(true);
    for pe in pes.clone().filter(|&pe| pe != job.pe) {
        job.send(pe, tags::QUESTION, &[bytemuck::bytes_of(&question)]).ok()?;
    }
    let answer = |pe| {
        if pe == job.pe {
            question.answer(job)
        } else {
            String::from_utf8_lossy(&job.receive(pe, answer_tag)).into()
        }
    };
    Some(pes.map(answer).collect()).filter(|answers: &Vec<String>| !answers.iter().any(String::is_empty))
}

/// Starts the thread, which runs until the process exits.
pub(super) fn serve(job: &'static Job) -> Result<()> {
    let run = move || {
        UNWATCHED.set(true);
        let letters = &LETTERS.1.lock();
        loop {
            match letters.recv_timeout(if job.pe == 0 { PATROL } else { Duration::MAX }) {
                Ok((asker, question)) => {
                    // A broken link is reported by whoever depends on it.
                    let _ = job.send(asker, question.answer_tag, &[question.answer(job).as_bytes()]);
                }
                Err(_) => deadlock::patrol(job),
            }
        }
    };
    let thread = thread::spawn("check", run);
    Ok(thread.map(drop).map_err(oneside_transports::Error::no_thread)?)
}

/// What `look` first gives within `patience`.
pub(super) fn soon<T>(patience: Duration, look: impl Fn() -> Option<T>) -> Option<T> {
    const STEP: Duration = Duration::from_millis(5);
    (0..patience.as_millis() / STEP.as_millis()).find_map(|_| {
        look().or_else(|| {
            std::thread::sleep(STEP);
            None
        })
    })
}
