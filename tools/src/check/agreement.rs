//! Agreement on collectives: before any data moves, the PEs sync on a digest of the call and its values.
//!
//! A PE that finds another digest asks that PE for its call in words. That PE cannot have left the sync.

use std::time::Duration;

use oneside_runtime::hooks::{self, CollectiveCall};
use oneside_runtime::job::{Job, exit};
use oneside_runtime::{ErrorKind, Result};

use super::long_wait::{self, TEAM, WaitWatch};
use super::query::{self, Topic};

/// How long the other PE is given to show what it is waiting in.
const PATIENCE: Duration = Duration::from_secs(20);

/// One name for calls that the standard makes equivalent.
fn canonical(call: &str) -> &str {
    match call {
        "shmem_sync_all" => "shmem_team_sync",
        "shmalloc" | "shmem_malloc_with_hints" => "shmem_malloc",
        "shmemalign" => "shmem_align",
        "shrealloc" => "shmem_realloc",
        "shfree" => "shmem_free",
        "shmem_init" | "shmem_init_thread" | "start_pes" | "shmem_finalize" | "run" => "",
        other => other,
    }
}

/// Waits for every PE of the team, and ends the job unless all are in the same call, with the same tag and values.
pub fn agree(job: &Job, collective: &CollectiveCall<'_>) -> Result<()> {
    let call = hooks::current_call().unwrap_or_default();
    let _about = hooks::about(|| collective.values.to_string());
    let digest = hooks::with_values(|values| {
        job.fingerprint((canonical(call), collective.tag, values.unwrap_or_default()))
    });
    TEAM.set(Some(collective.team));
    let outcome = (collective.sync)(digest);
    if let Err(error) = &outcome
        && let ErrorKind::Mismatch { other } = *error.kind()
    {
        report(job, collective, call, other);
    }
    TEAM.set(None);
    outcome
}

fn report(job: &Job, collective: &CollectiveCall<'_>, call: &str, other: usize) -> ! {
    // Listed, because the other PE may be asking this one the same.
    let mut watch = WaitWatch::default();
    let own = watch.list("").describe();
    let theirs = query::ask(job, other..other + 1, Topic::Collective, collective.team)
        .map_or_else(|| "another call".into(), |answers| answers.concat());
    let mut rows = [(job.pe, own), (other, theirs)];
    rows.sort();
    let rows = rows.map(|(pe, call)| format!("\n    PE {pe}: {call}"));
    exit::fail(
        if call.is_empty() { "check" } else { call },
        format!(
            "PE {other} is in a different collective, or in this one with different arguments; all {} PEs of the team must make the same calls in the same order, with the same sizes, roots, types and operators{}",
            collective.size,
            rows.concat()
        ),
    )
}

/// The call in which this PE is agreeing on the team with the id `team`.
pub(super) fn call_on(team: u64) -> Option<String> {
    let find = || long_wait::list().into_iter().find(|long_wait| long_wait.team == Some(team));
    query::soon(PATIENCE, find).map(|long_wait| long_wait.describe())
}
