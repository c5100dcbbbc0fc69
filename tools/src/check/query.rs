//! The checker's thread, which answers other PEs' questions whatever the program's threads are doing.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::channel;
use std::time::Duration;

use oneside_process::thread;
use oneside_runtime::Result;
use oneside_runtime::job::Job;
use oneside_transports::message::{Message, MessageHeader};

use super::long_wait::UNWATCHED;
use super::{agreement, deadlock};
use crate::handlers::ToolHandler;

/// How often PE 0 looks for a deadlock.
const PATROL: Duration = Duration::from_millis(250);

static ACTIVITY: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub(super) enum Topic {
    /// See [`deadlock::state`].
    State,
    /// See [`deadlock::waits`].
    Waits,
    /// Whether weak delivery has changed the order of anything.
    Reordered,
    /// See [`agreement::call_on`].
    Collective,
}

/// A query's tag is its topic, and its words are a team and the queue for the answer.
fn answer(job: &Job, query: &MessageHeader) -> String {
    match query.tag {
        topic if topic == Topic::State as u64 => deadlock::state(job),
        topic if topic == Topic::Waits as u64 => deadlock::waits(),
        topic if topic == Topic::Reordered as u64 => Some(crate::chaos::has_reordered().to_string()),
        _ => agreement::call_on(query.words[0]),
    }
    .unwrap_or_default()
}

/// This PE is sending a message, or giving a worker something to do.
#[inline]
pub fn count_activity() {
    if !UNWATCHED.get() {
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
    let answers = ToolHandler::Answer.queue(ASKED.fetch_add(1, Ordering::Relaxed));
    let query =
        MessageHeader { words: [team, answers.key], ..ToolHandler::Query.queue(0).header(topic as u64) };
    UNWATCHED.set(true);
    for pe in pes.clone().filter(|&pe| pe != job.pe) {
        job.messenger.send(pe, query, &[]).ok()?;
    }
    let answer = |pe| {
        if pe == job.pe {
            answer(job, &query)
        } else {
            String::from_utf8_lossy(&job.receive(pe, answers).payload).into()
        }
    };
    Some(pes.map(answer).collect()).filter(|answers: &Vec<String>| !answers.iter().any(String::is_empty))
}

/// Starts the thread, which runs until the process exits.
pub(super) fn serve(job: &'static Job) -> Result<()> {
    let (sender, queries) = channel();
    job.messenger.register(ToolHandler::Query.queue(0).handler, move |query| drop(sender.send(query)));
    let run = move || {
        UNWATCHED.set(true);

        loop {
            match queries.recv_timeout(if job.pe == 0 { PATROL } else { Duration::MAX }) {
                Ok(Message { source, header, .. }) => {
                    // A broken transport is reported by whoever depends on it.
                    let _ = job.send(
                        source,
                        ToolHandler::Answer.queue(header.words[1]),
                        answer(job, &header).as_bytes(),
                    );
                }
                Err(_) => deadlock::patrol(job),
            }
        }
    };
    let thread = thread::spawn("check", run);
    Ok(thread.map(drop).map_err(oneside_transports::TransportError::no_thread)?)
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
