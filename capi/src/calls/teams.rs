//! Teams, contexts and sessions.

use std::ffi::{c_int, c_long, c_void};
use std::sync::Arc;

use oneside::ErrorKind;
use oneside_runtime::{RawContext, RawTeam};

use super::handles::{CONTEXTS, ContextEntry, OwnedTeam, TEAMS};
use super::{Call, CtxHandle, TeamHandle, rank};
use crate::constants::{SHMEM_CTX_PRIVATE, SHMEM_CTX_SESSION_BATCH, SHMEM_TEAM_NUM_CONTEXTS};

const SUCCESS: c_int = 0;
const FAILURE: c_int = -1;

/// `shmem_team_config_t`.
#[repr(C)]
pub struct TeamConfig {
    num_contexts: c_int,
}

/// `shmem_ctx_session_config_t`.
#[repr(C)]
pub struct SessionConfig {
    total_ops: usize,
}

/// # Safety
/// `team` is kept.
pub unsafe fn team_my_pe(call: Call, team: TeamHandle) -> c_int {
    // SAFETY: `team` is kept.
    unsafe { team.valid(call) }.map_or(FAILURE, |team| team.rank() as c_int)
}

/// # Safety
/// `team` is kept.
pub unsafe fn team_n_pes(call: Call, team: TeamHandle) -> c_int {
    // SAFETY: `team` is kept.
    unsafe { team.valid(call) }.map_or(FAILURE, |team| team.size() as c_int)
}

/// # Safety
/// Both teams are kept.
pub unsafe fn team_translate_pe(call: Call, from: TeamHandle, pe: c_int, to: TeamHandle) -> c_int {
    // SAFETY: both teams are kept.
    let (Some(from), Some(to)) = (unsafe { (from.valid(call), to.valid(call)) }) else { return FAILURE };
    from.translate(rank(pe), to).map_or(FAILURE, |rank| rank as c_int)
}

/// # Safety
/// `team` is kept.
pub unsafe fn team_ptr(call: Call, team: TeamHandle, dest: *const c_void, pe: c_int) -> *mut c_void {
    // SAFETY: `team` is kept.
    let team = unsafe { team.valid(call) };
    team.and_then(|team| team.pointer(dest as usize, rank(pe))).map_or(std::ptr::null_mut(), <*mut u8>::cast)
}

/// # Safety
/// `team` is kept, and `config` is lent if `mask` asks for anything.
pub unsafe fn team_get_config(call: Call, team: TeamHandle, mask: c_long, config: *mut TeamConfig) -> c_int {
    // SAFETY: `team` is kept.
    if unsafe { team.valid(call) }.is_none() {
        return FAILURE;
    }
    if mask & SHMEM_TEAM_NUM_CONTEXTS != 0 {
        // SAFETY: `team` is kept.
        let num_contexts = unsafe { team.owned(call) }.map_or(0, |owned| owned.num_contexts);
        // SAFETY: `config` is lent, as `mask` asks for something.
        unsafe { call.give("config", config, TeamConfig { num_contexts }) };
    }
    SUCCESS
}

/// The handle of a new team, if this PE is in it.
///
/// # Safety
/// `config` is lent, if `mask` says that it holds anything.
unsafe fn adopt(team: Option<Arc<RawTeam>>, config: *const TeamConfig, mask: c_long) -> TeamHandle {
    let is_given = mask & SHMEM_TEAM_NUM_CONTEXTS != 0 && !config.is_null();
    // SAFETY: it is not null, and `mask` says that it holds the number.
    let num_contexts = if is_given { unsafe { (*config).num_contexts } } else { 0 };
    team.map_or(TeamHandle::INVALID, |team| {
        TeamHandle(TEAMS.insert(OwnedTeam { team, num_contexts, contexts: Default::default() }))
    })
}

/// What a split gave, or `None` for arguments that the standard lets it refuse.
///
/// # Safety
/// `parent` is kept.
unsafe fn split<T>(
    call: Call,
    parent: TeamHandle,
    split: impl FnOnce(&RawTeam) -> oneside::Result<T>,
) -> Option<T> {
    // SAFETY: `parent` is kept.
    match split(unsafe { parent.valid(call) }?) {
        Err(error) if matches!(error.kind(), ErrorKind::BadArgument { .. }) => None,
        outcome => Some(call.check(outcome)),
    }
}

/// # Safety
/// `parent` is kept, and `config` and `new_team` are lent.
#[expect(clippy::too_many_arguments, reason = "as in C")]
pub unsafe fn team_split_strided(
    call: Call,
    parent: TeamHandle,
    start: c_int,
    stride: c_int,
    size: c_int,
    config: *const TeamConfig,
    mask: c_long,
    new_team: *mut TeamHandle,
) -> c_int {
    let strided = |parent: &RawTeam| parent.split_strided(start as isize, stride as isize, size as isize);
    // SAFETY: `parent` is kept.
    let team = unsafe { split(call, parent, strided) };
    let status = if team.is_some() { SUCCESS } else { FAILURE };
    // SAFETY: `config` and `new_team` are lent.
    unsafe { call.give("new_team", new_team, adopt(team.flatten(), config, mask)) };
    status
}

/// # Safety
/// `parent` is kept, and both configurations and both variables for teams are lent.
#[expect(clippy::too_many_arguments, reason = "as in C")]
pub unsafe fn team_split_2d(
    call: Call,
    parent: TeamHandle,
    xrange: c_int,
    x_config: *const TeamConfig,
    x_mask: c_long,
    x_team: *mut TeamHandle,
    y_config: *const TeamConfig,
    y_mask: c_long,
    y_team: *mut TeamHandle,
) -> c_int {
    // SAFETY: `parent` is kept.
    let teams = unsafe { split(call, parent, |parent| parent.split_2d(xrange as isize)) };
    let status = if teams.is_some() { SUCCESS } else { FAILURE };
    let [row, column] = teams.map_or([None, None], |teams| teams.map(Some));
    // SAFETY: both configurations and both variables are lent.
    unsafe {
        call.give("xaxis_team", x_team, adopt(row, x_config, x_mask));
        call.give("yaxis_team", y_team, adopt(column, y_config, y_mask));
    }
    status
}

/// # Safety
/// No other thread uses `team`, or any of its contexts.
pub unsafe fn team_destroy(call: Call, team: TeamHandle) {
    // SAFETY: no other thread uses `team`.
    if unsafe { team.valid(call) }.is_none() {
        return;
    }
    // SAFETY: no other thread uses `team`.
    let Some(owned) = (unsafe { TEAMS.remove(team.0) }) else {
        call.refuse("team", "predefined", "destroy only teams that a split made")
    };
    for handle in owned.contexts.into_inner() {
        // SAFETY: no other thread uses the team's contexts.
        if let Some(entry) = unsafe { CONTEXTS.remove(handle) } {
            call.check(entry.context.quiet());
        }
    }
}

/// # Safety
/// `team` is kept, and `ctx` is lent.
pub unsafe fn team_create_ctx(call: Call, team: TeamHandle, options: c_long, ctx: *mut CtxHandle) -> c_int {
    // SAFETY: `ctx` is lent.
    let give = |handle| unsafe { call.give("ctx", ctx, handle) };
    give(CtxHandle::INVALID);
    let private = options & SHMEM_CTX_PRIVATE != 0;
    let open = |team: &Arc<RawTeam>| match options & super::x::CTX_COUNTING {
        0 => RawContext::new(team.group(), private),
        _ => RawContext::counting(team.group(), private, true),
    };
    // SAFETY: `team` is kept.
    let Some(Ok(context)) = unsafe { team.valid(call) }.map(open) else { return FAILURE };
    let handle = CONTEXTS.insert(ContextEntry { context, team });
    // SAFETY: `team` is kept.
    unsafe { team.owned(call) }.map(|owned| owned.contexts.lock().insert(handle));
    give(CtxHandle(handle));
    SUCCESS
}

/// # Safety
/// `ctx` is lent.
pub unsafe fn ctx_create(call: Call, options: c_long, ctx: *mut CtxHandle) -> c_int {
    // SAFETY: the team is predefined, and `ctx` is lent.
    unsafe { team_create_ctx(call, TeamHandle::WORLD, options, ctx) }
}

/// # Safety
/// No other thread uses `ctx`, or destroys its team.
pub unsafe fn ctx_destroy(call: Call, ctx: CtxHandle) {
    // SAFETY: no other thread uses `ctx`.
    let Some(context) = (unsafe { ctx.valid(call) }) else { return };
    call.check(context.quiet());
    // SAFETY: no other thread uses `ctx`, and `context` is not used again.
    let Some(entry) = (unsafe { CONTEXTS.remove(ctx.0) }) else {
        call.refuse("ctx", "SHMEM_CTX_DEFAULT", "destroy only contexts that were created")
    };
    // SAFETY: no other thread destroys the team.
    unsafe { entry.team.owned(call) }.map(|team| team.contexts.lock().remove(&ctx.0));
}

/// # Safety
/// `ctx` is kept, and `team` is lent.
pub unsafe fn ctx_get_team(call: Call, ctx: CtxHandle, team: *mut TeamHandle) -> c_int {
    // SAFETY: `ctx` is kept.
    let found = match unsafe { ctx.valid(call) } {
        None => TeamHandle::INVALID,
        Some(_) if ctx == CtxHandle::DEFAULT => TeamHandle::WORLD,
        // SAFETY: `ctx` is kept.
        Some(_) => unsafe { ctx.owned(call) }.team,
    };
    // SAFETY: `team` is lent.
    unsafe { call.give("team", team, found) };
    if found == TeamHandle::INVALID { FAILURE } else { SUCCESS }
}

/// Batches grow as needed, so the expected number of operations is of no use.
///
/// # Safety
/// `ctx` is kept.
pub unsafe fn ctx_session_start(
    call: Call,
    ctx: CtxHandle,
    options: c_long,
    _: *const SessionConfig,
    _mask: c_long,
) {
    // SAFETY: `ctx` is kept.
    if let Some(context) = unsafe { ctx.valid(call) }
        && options & SHMEM_CTX_SESSION_BATCH != 0
    {
        call.check(context.set_batching(true));
    }
}

/// # Safety
/// `ctx` is kept.
pub unsafe fn ctx_session_stop(call: Call, ctx: CtxHandle) {
    // SAFETY: `ctx` is kept.
    if let Some(context) = unsafe { ctx.valid(call) } {
        call.check(context.set_batching(false));
    }
}
