//! Deadlock: every thread of every PE is blocked in the library, and nothing is in flight.
//!
//! PE 0 asks all PEs for their state, in rounds. A PE answers once its threads have looked again at what
//! they wait for, and all that it ever sent has been delivered. So if two rounds give the same waits and
//! the same counts of operations, each thread has seen all that will ever reach it. No clock is part of
//! that proof: a slow PE only puts the report off.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use oneside_runtime::job::{Job, exit};

use super::long_wait::{self, LongWait};
use super::query::{self, Topic};
use super::threads;

/// One more than the proof needs, for work that a message sets off in the library's own threads.
const ROUNDS: usize = 3;
/// How long blocked threads are given to look again.
const PATIENCE: Duration = Duration::from_secs(1);
const MOST_ROWS: usize = 256;

/// The waits of this PE, if all of its threads are in one.
fn all_blocked() -> Option<Vec<Arc<LongWait>>> {
    let waits = long_wait::list();
    let is_blocked = |thread| waits.iter().any(|wait| wait.thread == thread);
    (!waits.is_empty() && !exit::is_ending() && threads::all_threads(is_blocked)).then_some(waits)
}

/// A text that stays the same only while this PE does nothing, or `None` if it is running.
pub(super) fn state(job: &Job) -> Option<String> {
    let waits = all_blocked()?;
    let polls = |wait: &Arc<LongWait>| wait.polls.load(Ordering::Acquire);
    // The next poll may have looked before the question came, but the one after it cannot have.
    let fresh: Vec<u64> = waits.iter().map(|wait| polls(wait) + 2).collect();
    let looked = || waits.iter().zip(&fresh).all(|(wait, &fresh)| polls(wait) >= fresh);
    query::soon(PATIENCE, || looked().then_some(()))?;
    let sent = (query::activity(), crate::chaos::settle().ok()?);
    job.deliver_messages();
    let numbers: Vec<u64> = waits.iter().map(|wait| wait.number).collect();
    Some(format!("{numbers:?} {sent:?}"))
}

/// A line for each waiting thread of this PE.
pub(super) fn waits() -> Option<String> {
    let lines: Vec<String> = all_blocked()?.iter().map(|wait| wait.describe()).collect();
    Some(lines.join("\n"))
}

/// Ends the job if it is deadlocked.
pub(super) fn patrol(job: &Job) {
    let Some(waits) = find(job) else { return };
    let answers = query::ask(job, 0..job.npes, Topic::Reordered, 0).unwrap_or_default();
    let advice = if answers.iter().any(|answer| answer.parse() == Ok(true)) {
        "weak delivery has reordered operations, so look for a missing fence or quiet first, with `oshrun --races`"
    } else {
        "look for the call that one of them has skipped"
    };
    let table = table(&waits);
    exit::fail(
        "deadlock",
        format!("every thread of every PE is waiting, and nothing is in flight; {advice}{table}"),
    );
}

fn find(job: &Job) -> Option<Vec<String>> {
    all_blocked()?;
    let ask = |topic| query::ask(job, 0..job.npes, topic, 0);
    let first = ask(Topic::State)?;
    (1..ROUNDS).all(|_| ask(Topic::State).as_ref() == Some(&first)).then(|| ask(Topic::Waits))?
}

/// A row for each distinct wait, with the PEs that are in it.
fn table(waits: &[String]) -> String {
    let mut pes: HashMap<&str, Vec<usize>> = HashMap::new();
    for (pe, lines) in waits.iter().enumerate() {
        lines.lines().for_each(|wait| pes.entry(wait).or_default().push(pe));
    }
    let mut rows: Vec<(Vec<usize>, &str)> = pes.into_iter().map(|(wait, pes)| (pes, wait)).collect();
    rows.sort();
    let row = |(mut pes, wait): (Vec<usize>, &str)| {
        pes.dedup();
        let range = |run: &[usize]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        };
        let ranges: Vec<String> = pes.chunk_by(|a, b| a + 1 == *b).map(range).collect();
        format!("\n    PE{} {}: {wait}", if pes.len() > 1 { "s" } else { "" }, ranges.join(", "))
    };
    let rest = rows.len().saturating_sub(MOST_ROWS);
    let more = (rest > 0).then(|| format!("\n    and {rest} more"));
    rows.into_iter().take(MOST_ROWS).map(row).chain(more).collect()
}
