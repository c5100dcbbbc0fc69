//! Teams, contexts and sessions.

use std::ffi::{c_int, c_long, c_void};
use std::sync::Arc;

use oneside::{Error, ErrorKind};
use oneside_runtime::{RawContext, RawTeam};

use super::handles::{CONTEXTS, ContextEntry, OwnedTeam, TEAMS};
use super::{Call, CtxHandle, TeamHandle, rank};
use crate::symbols::constants::{SHMEM_CTX_PRIVATE, SHMEM_CTX_SESSION_BATCH, SHMEM_TEAM_NUM_CONTEXTS};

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

pub unsafe fn team_my_pe(call: Call, team: TeamHandle) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { team.valid(call) }.map_or(FAILURE, |team| team.rank() as c_int)
}

pub unsafe fn team_n_pes(call: Call, team: TeamHandle) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { team.valid(call) }.map_or(FAILURE, |team| team.size() as c_int)
}

pub unsafe fn team_translate_pe(call: Call, from: TeamHandle, pe: c_int, to: TeamHandle) -> c_int {
    // SAFETY: the caller's promise.
    let (Some(from), Some(to)) = (unsafe { (from.valid(call), to.valid(call)) }) else { return FAILURE };
    from.translate(rank(pe), to).map_or(FAILURE, |rank| rank as c_int)
}

pub unsafe fn team_ptr(call: Call, team: TeamHandle, dest: *const c_void, pe: c_int) -> *mut c_void {
    // SAFETY: the caller's promise.
    let team = unsafe { team.valid(call) };
    team.and_then(|team| team.pointer(dest as usize, rank(pe))).map_or(std::ptr::null_mut(), <*mut u8>::cast)
}

pub unsafe fn team_get_config(call: Call, team: TeamHandle, mask: c_long, config: *mut TeamConfig) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        if team.valid(call).is_none() {
            return FAILURE;
        }
        if mask & SHMEM_TEAM_NUM_CONTEXTS != 0 {
            let num_contexts = team.owned(call).map_or(0, |owned| owned.num_contexts);
            call.give("config", config, TeamConfig { num_contexts });
        }
    }
    SUCCESS
}

/// The handle of a new team, if this PE is in it.
unsafe fn adopt(team: Option<Arc<RawTeam>>, config: *const TeamConfig, mask: c_long) -> TeamHandle {
    let is_given = mask & SHMEM_TEAM_NUM_CONTEXTS != 0 && !config.is_null();
    // SAFETY: the caller's promise, where it has given a configuration.
    let num_contexts = if is_given { unsafe { (*config).num_contexts } } else { 0 };
    team.map_or(TeamHandle::INVALID, |team| {
        TeamHandle(TEAMS.insert(OwnedTeam { team, num_contexts, contexts: Default::default() }))
    })
}

/// What a split gave, or `None` for arguments that the standard lets it refuse.
unsafe fn split<T>(
    call: Call,
    parent: TeamHandle,
    split: impl FnOnce(&RawTeam) -> oneside::Result<T>,
) -> Option<T> {
    // SAFETY: the caller's promise.
    match split(unsafe { parent.valid(call) }?) {
        Err(error) if matches!(error.kind(), ErrorKind::BadArgument { .. }) => None,
        outcome => Some(call.check(outcome)),
    }
}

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
    // SAFETY: the caller's promise.
    unsafe {
        let team = split(call, parent, |parent| {
            parent.split_strided(start as isize, stride as isize, size as isize)
        });
        let status = if team.is_some() { SUCCESS } else { FAILURE };
        call.give("new_team", new_team, adopt(team.flatten(), config, mask));
        status
    }
}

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
    // SAFETY: the caller's promise.
    unsafe {
        let teams = split(call, parent, |parent| parent.split_2d(xrange as isize));
        let status = if teams.is_some() { SUCCESS } else { FAILURE };
        let [row, column] = teams.map_or([None, None], |teams| teams.map(Some));
        call.give("xaxis_team", x_team, adopt(row, x_config, x_mask));
        call.give("yaxis_team", y_team, adopt(column, y_config, y_mask));
        status
    }
}

pub unsafe fn team_destroy(call: Call, team: TeamHandle) {
    // SAFETY: the standard forbids destroying a team, or its contexts, while they are in use.
    unsafe {
        if team.valid(call).is_none() {
            return;
        }
        let Some(owned) = TEAMS.remove(team.0) else {
            call.refuse("team", "predefined", "destroy only teams that a split made")
        };
        for context in owned.contexts.into_inner().into_iter().filter_map(|handle| CONTEXTS.remove(handle)) {
            call.check(context.context.quiet());
        }
    }
}

pub unsafe fn team_create_ctx(call: Call, team: TeamHandle, options: c_long, ctx: *mut CtxHandle) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        call.give("ctx", ctx, CtxHandle::INVALID);
        let private = options & SHMEM_CTX_PRIVATE != 0;
        let open = |team: &Arc<RawTeam>| match options & super::x::CTX_COUNTING {
            0 => RawContext::new(team.group(), private),
            _ => RawContext::counting(team.group(), private, true),
        };
        let Some(Ok::<RawContext, Error>(context)) = team.valid(call).map(open) else { return FAILURE };
        let handle = CONTEXTS.insert(ContextEntry { context, team });
        team.owned(call).map(|owned| owned.contexts.lock().insert(handle));
        ctx.write(CtxHandle(handle));
    }
    SUCCESS
}

pub unsafe fn ctx_create(call: Call, options: c_long, ctx: *mut CtxHandle) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { team_create_ctx(call, TeamHandle::WORLD, options, ctx) }
}

pub unsafe fn ctx_destroy(call: Call, ctx: CtxHandle) {
    // SAFETY: the standard forbids destroying a context that is in use.
    unsafe {
        let Some(context) = ctx.valid(call) else { return };
        call.check(context.quiet());
        let Some(owned) = CONTEXTS.remove(ctx.0) else {
            call.refuse("ctx", "SHMEM_CTX_DEFAULT", "destroy only contexts that were created")
        };
        owned.team.owned(call).map(|team| team.contexts.lock().remove(&ctx.0));
    }
}

pub unsafe fn ctx_get_team(call: Call, ctx: CtxHandle, team: *mut TeamHandle) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let found = match ctx.valid(call) {
            None => TeamHandle::INVALID,
            Some(_) if ctx == CtxHandle::DEFAULT => TeamHandle::WORLD,
            Some(_) => ctx.owned(call).team,
        };
        call.give("team", team, found);
        if found == TeamHandle::INVALID { FAILURE } else { SUCCESS }
    }
}

/// Batches grow as needed, so the expected number of operations is of no use.
pub unsafe fn ctx_session_start(
    call: Call,
    ctx: CtxHandle,
    options: c_long,
    _: *const SessionConfig,
    _mask: c_long,
) {
    // SAFETY: the caller's promise.
    if let Some(context) = unsafe { ctx.valid(call) }
        && options & SHMEM_CTX_SESSION_BATCH != 0
    {
        call.check(context.set_batching(true));
    }
}

pub unsafe fn ctx_session_stop(call: Call, ctx: CtxHandle) {
    // SAFETY: the caller's promise.
    if let Some(context) = unsafe { ctx.valid(call) } {
        call.check(context.set_batching(false));
    }
}
