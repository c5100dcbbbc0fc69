//! Agreement on collectives: before any data moves, the PEs meet on a digest of the call and its values.
//!
//! A PE that finds another digest asks that PE for its call in words. That PE cannot have left the meeting.

use std::time::Duration;

use super::post::{self, Topic};
use super::stuck::{self, TEAM, Watch};
use crate::collective::fingerprint;
use crate::error::{ErrorKind, Result};
use crate::job::exit;
use crate::raw::Team;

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

/// Waits for every PE of `team`, and ends the job unless all are in the same call, with the same `tag`
/// and the same `values`.
#[cold]
#[inline(never)]
pub fn agree(team: &Team, tag: u64, values: std::fmt::Arguments<'_>) -> Result<()> {
    let call = crate::observe::current_call().unwrap_or_default();
    let _about = stuck::about(|| values.to_string());
    let digest = stuck::with_values(|values| fingerprint((canonical(call), tag, values.unwrap_or_default())));
    TEAM.set(Some(team.id));
    let outcome = team.sync_unobserved(digest);
    if let Err(error) = &outcome
        && let ErrorKind::Mismatch { other } = *error.kind()
    {
        report(team, call, other);
    }
    TEAM.set(None);
    outcome
}

fn report(team: &Team, call: &str, other: usize) -> ! {
    // Listed, because the other PE may be asking this one the same.
    let mut watch = Watch::default();
    let own = watch.list("").describe();
    let theirs = post::ask(team.job, other..other + 1, Topic::Collective, team.id)
        .map_or_else(|| "another call".into(), |answers| answers.concat());
    let mut rows = [(team.job.pe, own), (other, theirs)];
    rows.sort();
    let rows = rows.map(|(pe, call)| format!("\n    PE {pe}: {call}"));
    exit::fail(
        if call.is_empty() { "check" } else { call },
        format!(
            "PE {other} is in a different collective, or in this one with different arguments; all {} PEs of the team must make the same calls in the same order, with the same sizes, roots, types and operators{}",
            team.size(),
            rows.concat()
        ),
    )
}

/// The call in which this PE is agreeing on the team with the id `team`.
pub(super) fn call_on(team: u64) -> Option<String> {
    let find = || stuck::list().into_iter().find(|stuck| stuck.team == Some(team));
    post::soon(PATIENCE, find).map(|stuck| stuck.describe())
}
