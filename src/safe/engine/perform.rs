//! Carries out requests, in the copy of the crate that owns the runtime.

use std::sync::Arc;

use bytemuck::Pod;
use oneside_symheap::HEAP;

use super::extend::extend;
use super::request::{Answer, Fold, Handle, Prefix, Request};
use crate::error::{ErrorKind, Result};
use crate::job::exit;
use crate::raw::{
    AmoOp, Cmp, Condition, Conditions, Context, Fill, Mode, Operands, Operator, RootDest, Runtime, Team, Word,
};

fn lend(team: Arc<Team>) -> usize {
    Arc::into_raw(team) as usize
}

pub fn to_handle<T>(value: T) -> usize {
    Box::into_raw(Box::new(value)) as usize
}

/// # Safety
/// `handle` holds a count of an `Arc<T>`.
pub unsafe fn share_of<T>(handle: Handle) -> Arc<T> {
    // SAFETY: the caller's promise.
    unsafe {
        Arc::increment_strong_count(handle.cast::<T>());
        Arc::from_raw(handle.cast())
    }
}

fn mode(nbi: bool) -> Mode {
    if nbi { Mode::Nbi } else { Mode::Blocking }
}

/// `label` goes into the tag of a collective whose request has no room for the type of its elements.
///
/// # Safety
/// Handles came from `runtime` and are open, and pointers are as the raw call of the same name asks.
pub unsafe fn perform(runtime: &Runtime, call: &str, label: u64, request: &Request) -> Result<Answer> {
    let one = |word| Ok([word, 0, 0]);
    // SAFETY: the caller's promise. A team's handle holds a count of its `Arc`, and a context's is its `Box`.
    unsafe {
        let on = |context: Handle| context.cast::<Context>().as_ref().unwrap_or(runtime.context());
        let of = |team: Handle| &*team.cast::<Team>();
        match *request {
            Request::Fail { status, message } => exit::fail_with(status, call, message.get()),
            Request::Exit { status } => exit::end(status, None),
            Request::Predefined { shared } => {
                return one(lend(Arc::clone(if shared { runtime.shared() } else { runtime.world() })));
            }
            Request::Describe { team } => {
                return Ok([of(team).rank(), of(team).size(), runtime.job.network.is_some().into()]);
            }
            Request::Translate { team, rank, other } => {
                return Ok(of(team).translate(rank, of(other)).map_or([0; 3], |rank| [1, rank, 0]));
            }
            Request::Split { team, start, stride, size } => {
                return one(of(team).split_strided(start, stride, size)?.map_or(0, lend));
            }
            Request::Split2d { team, width } => {
                let [row, column] = of(team).split_2d(width)?.map(lend);
                return Ok([row, column, 0]);
            }
            Request::CloseTeam { team } => drop(Arc::from_raw(team.cast::<Team>())),
            Request::OpenContext { team, private } => {
                return one(to_handle(Context::new(share_of(team), private)?));
            }
            Request::CloseContext { context } => drop(Box::from_raw(context.cast::<Context>().cast_mut())),
            Request::Reserve { count, size, align } => {
                let block = runtime.reserve(count, size, align, Fill::Zeros)? as usize;
                return Ok([block, block - runtime.job.segments.0[HEAP].base, 0]);
            }
            Request::Release { block } => runtime.release(block)?,
            Request::Put { context, dest, source, strides, pe, nbi } => {
                on(context).put_strided(dest, source, strides, pe, mode(nbi))?
            }
            Request::Get { context, dest, source, strides, pe, nbi } => {
                on(context).get_strided(dest, source, strides, pe, mode(nbi))?
            }
            Request::PutSignal { context, dest, source, len, signal, op, pe, nbi } => {
                on(context).put_signal(dest, source, len, (signal, op), pe, mode(nbi))?
            }
            Request::Atomic { context, word, wide, op, operands, fetched, pe, nbi } => {
                let perform = if wide { atomic::<u64> } else { atomic::<u32> };
                perform(on(context), word, (op, operands), (fetched, nbi), pe)?
            }
            Request::Fence { context } => on(context).fence()?,
            Request::Quiet { context } => on(context).quiet()?,
            Request::QuietPe { context, pe } => on(context).quiet_pe(pe)?,
            Request::Failures { context, earlier } => {
                return one(on(context).failures(earlier.get())? as usize);
            }
            Request::SetBatching { context, on: batching } => on(context).set_batching(batching)?,
            Request::Wait { words, count, wide, signed, cmp, value, block } => {
                let perform = match (wide, signed) {
                    (true, false) => wait::<u64>,
                    (true, true) => wait::<i64>,
                    (false, false) => wait::<u32>,
                    (false, true) => wait::<i32>,
                };
                return perform(runtime, (words, count), (cmp, value), block);
            }
            Request::Lock { word, block } => {
                let taken =
                    if block { runtime.set_lock(word).map(|()| true) } else { runtime.try_lock(word) };
                // This PE may be in the lock's queue, where those behind it would wait for ever.
                if let Err(error) = &taken
                    && matches!(error.kind(), ErrorKind::Transport(_))
                {
                    exit::fail(call, error)
                }
                return one(taken?.into());
            }
            Request::Unlock { word } => runtime.clear_lock(word)?,
            Request::Meet { team, tag } => of(team).sync_tagged(tag)?,
            Request::Barrier { team } => runtime.barrier(of(team))?,
            Request::Broadcast { team, buffer, len, root } => {
                of(team).broadcast(buffer, buffer, (len, 1), root, RootDest::Untouched, label)?
            }
            Request::Combine { team, buffer, count, size, prefix, identity, kernel } => {
                let kernel = |into, from, count| kernel.call(Fold(into, from, count));
                let operator = Operator::of_size(size, identity, &kernel);
                match prefix {
                    Prefix::All => of(team).reduce(buffer, buffer, count, &operator)?,
                    _ => {
                        of(team).scan(buffer, buffer, count, &operator, matches!(prefix, Prefix::UpToOwn))?
                    }
                }
            }
            Request::Collect { team, source, count, size, uniform, room } => {
                of(team).collect(|total| Ok(room.call(total)), source, (count, size), uniform, label)?
            }
            Request::Alltoall { team, dest, source, strides, count, size } => {
                of(team).alltoall((dest, strides[0]), (source, strides[1]), (count, size), label)?
            }
            Request::SetProfiling { on } => crate::raw::set_profiling(on),
            Request::Extension { request } => return extend(runtime, request.read()),
        }
    }
    one(0)
}

/// # Safety
/// As for [`Context::atomic_nbi`], but `fetched` may be null.
unsafe fn atomic<T: Word>(
    context: &Context,
    word: *mut u8,
    (op, operands): (AmoOp, [u64; 2]),
    (fetched, nbi): (*mut u8, bool),
    pe: usize,
) -> Result<()> {
    let (word, fetched): (*const T, *mut T) = (word.cast(), fetched.cast());
    let [operand, compare] = operands.map(T::from_word);
    // SAFETY: the caller's promise.
    unsafe {
        if fetched.is_null() {
            context.atomic_update(word, op, operand, pe)
        } else if nbi {
            context.atomic_nbi(fetched, word, op, operand, compare, pe)
        } else {
            context.atomic(word, op, operand, compare, pe).map(|old| fetched.write(old))
        }
    }
}

/// # Safety
/// No mutable reference covers the words.
unsafe fn wait<T: Word + Pod + Ord>(
    runtime: &Runtime,
    (words, count): (*const u8, usize),
    (cmp, value): (Cmp, u64),
    block: bool,
) -> Result<Answer> {
    let (words, value) = (words.cast(), T::from_word(value));
    // SAFETY: the caller's promise.
    let met = unsafe {
        if count == 1 {
            let condition = Condition::new(runtime, words, cmp, value)?;
            if !block && runtime.job.polling_needs_help() {
                // The condition may be one that always holds, in a loop that looks at the value.
                runtime.job.assist_polling(true);
            }
            let seen = if block { Some(condition.wait()) } else { condition.test() };
            seen.map(|seen| [1, 0, seen.to_word() as usize])
        } else {
            Conditions::new(runtime, words, count, std::ptr::null(), cmp, Operands::One(value))?
                .any(block)
                .map(|index| [1, index, 0])
        }
    };
    Ok(met.unwrap_or_default())
}
