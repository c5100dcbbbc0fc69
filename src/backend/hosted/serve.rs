//! Carries out requests, in the copy of the crate that owns the runtime.
//!
//! The handle of a team holds a count of its `Arc`, and that of a context is a boxed [`ServedContext`].

use std::ptr::from_ref;
use std::sync::{Arc, OnceLock};

use oneside_runtime::job::exit;
use oneside_runtime::{Buffers, Elements, Mode, Operator, RawContext, RawTeam, Result, RootDest, Runtime};
use oneside_symheap::HEAP;
use oneside_transports::{Amo, Width};

use super::request::{Answer, Fold, Handle, HeapMap, Request};
use super::serve_extension::serve_extension;
use crate::backend::{Backend, ContextBackend, WordTest};

/// A context, with its near path in the frozen layout.
#[repr(C)]
pub struct ServedContext {
    context: RawContext,
    near: OnceLock<ServedMap>,
}

struct ServedMap {
    map: HeapMap,
    _heaps: Vec<usize>,
}

// SAFETY: the map is never written, and points to its own vector and to an atomic.
unsafe impl Send for ServedMap {}
// SAFETY: the map is never written, and points to its own vector and to an atomic.
unsafe impl Sync for ServedMap {}

impl ServedMap {
    fn of(runtime: &Runtime, context: &RawContext) -> Self {
        let (near, open_len) = context.near_heaps();
        let (first, pes) = near.entries();
        let heaps: Vec<_> = pes.iter().map(|pe| pe.bases[HEAP]).collect();
        let own = runtime.job().segments.0[HEAP].base;
        Self {
            map: HeapMap { own, open_len, heaps: heaps.as_ptr(), first, count: heaps.len() },
            _heaps: heaps,
        }
    }
}

impl ServedContext {
    /// Its handle and its map.
    pub fn answer(runtime: &Runtime, context: RawContext) -> Answer {
        let handle = Box::into_raw(Box::new(Self { context, near: OnceLock::new() }));
        // SAFETY: it has just been boxed, and stays there until it is closed.
        let this = unsafe { &*handle };
        [
            handle as usize,
            from_ref(&this.near.get_or_init(|| ServedMap::of(runtime, &this.context)).map) as usize,
            0,
        ]
    }
}

fn lend(team: Arc<RawTeam>) -> usize {
    Arc::into_raw(team) as usize
}

/// # Safety
/// `handle` holds a count of an `Arc<T>`.
pub unsafe fn share_of<T>(handle: Handle) -> Arc<T> {
    // SAFETY: the handle's count keeps the value, and the new one is for the result.
    unsafe {
        Arc::increment_strong_count(handle.cast::<T>());
        Arc::from_raw(handle.cast())
    }
}

fn mode(nbi: bool) -> Mode {
    if nbi { Mode::Nbi } else { Mode::Blocking }
}

/// # Safety
/// Handles came from here and are open, and pointers are as the runtime's call of that kind asks.
pub unsafe fn serve(runtime: &'static Runtime, call: &str, request: &Request) -> Result<Answer> {
    /// The request has a call's name already, so this one is never seen.
    const INNER: &str = "a hosted call";
    /// A request has no room for a label. A library that has one syncs on it first.
    const UNLABELLED: u64 = 0;
    static DEFAULT_MAP: OnceLock<ServedMap> = OnceLock::new();
    let one = |word| Ok([word, 0, 0]);
    // SAFETY: the handle is null or an open context's, and a served context starts with the runtime's.
    let on = |context: Handle| unsafe { context.cast::<RawContext>().as_ref() }.unwrap_or(runtime.context());
    // SAFETY: the handle is an open team's.
    let of = |team: Handle| unsafe { &*team.cast::<RawTeam>() };
    match *request {
        // SAFETY: the message is lent with the request.
        Request::Fail { status, message } => exit::fail_with(status, call, unsafe { message.get() }),
        Request::Exit { status } => exit::end(status, None),
        Request::Predefined { shared } => {
            let near = DEFAULT_MAP.get_or_init(|| ServedMap::of(runtime, runtime.context()));
            let team = if shared { runtime.shared() } else { runtime.world() };
            return Ok([lend(Arc::clone(team)), from_ref(&near.map) as usize, 0]);
        }
        Request::Describe { team } => {
            return Ok([of(team).rank(), of(team).size(), runtime.job().network.is_some().into()]);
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
        // SAFETY: the handle holds a count, and is not used again.
        Request::CloseTeam { team } => drop(unsafe { Arc::from_raw(team.cast::<RawTeam>()) }),
        Request::OpenContext { team, private } => {
            return Ok(ServedContext::answer(runtime, RawContext::new(of(team).group(), private)?));
        }
        Request::CloseContext { context } => {
            // SAFETY: the handle is a box, and is not used again.
            drop(unsafe { Box::from_raw(context.cast::<ServedContext>().cast_mut()) })
        }
        Request::Reserve { count, size, align } => {
            let block = runtime.reserve_block(INNER, Elements { count, size }, align)?;
            return Ok([block.address as usize, block.offset, 0]);
        }
        // SAFETY: no PE uses the block any more.
        Request::Release { block } => unsafe { runtime.release(block) }?,
        // SAFETY: the source is lent, and no reference covers `dest` on `pe`.
        Request::Put { context, dest, source, strides, pe, nbi } => unsafe {
            match strides.count {
                1 => on(context).put(dest, source, strides.block, pe, mode(nbi))?,
                _ => on(context).put_strided(dest, source, strides, pe, mode(nbi))?,
            }
        },
        // SAFETY: `dest` is lent.
        Request::Get { context, dest, source, strides, pe, nbi } => unsafe {
            match strides.count {
                1 => on(context).get(dest, source, strides.block, pe, mode(nbi))?,
                _ => on(context).get_strided(dest, source, strides, pe, mode(nbi))?,
            }
        },
        Request::PutSignal { context, dest, source, len, signal, op, pe, nbi } => {
            // SAFETY: the source is lent, and no reference covers `dest` or the signal on `pe`.
            unsafe { on(context).put_signal(dest, source, len, (signal, op), pe, mode(nbi)) }?
        }
        Request::Atomic { context, word, wide, op, operands: [operand, compare], fetched, pe, nbi } => {
            let amo = Amo { op, width: if wide { Width::Eight } else { Width::Four }, operand, compare };
            // SAFETY: no reference covers the word, and `fetched` is null or lent.
            unsafe { on(context).any_atomic(word, amo, fetched, pe, mode(nbi)) }?
        }
        Request::Fence { context } => on(context).fence()?,
        Request::Quiet { context } => on(context).quiet()?,
        Request::QuietPe { context, pe } => on(context).quiet_pe(pe)?,
        Request::Failures { context, earlier } => return one(on(context).failures(earlier.get())? as usize),
        Request::SetBatching { context, on: batching } => on(context).set_batching(batching)?,
        Request::Wait { words, count, wide, signed, cmp, value, block } => {
            // SAFETY: no mutable reference covers the words.
            let passed = unsafe {
                runtime.test_words(INNER, WordTest { words, count, wide, signed, cmp, value, block })
            }?;
            return Ok(passed.map_or([0; 3], |word| [1, word.index, word.value as usize]));
        }
        Request::Lock { word, block } => {
            // SAFETY: the word is only ever a lock.
            return one(unsafe { runtime.lock(if block { "lock" } else { "try_lock" }, word, block) }?.into());
        }
        // SAFETY: the word is only ever a lock.
        Request::Unlock { word } => unsafe { runtime.clear_lock(word) }?,
        Request::Sync { team, tag } => of(team).sync_tagged(tag)?,
        Request::Barrier { team } => runtime.barrier(of(team))?,
        Request::Broadcast { team, buffer, len, root } => {
            let (buffers, elements) = (Buffers::in_place(buffer), Elements::of::<u8>(len));
            // SAFETY: the buffer is this call's alone.
            unsafe { of(team).broadcast(buffers, elements, root, RootDest::Untouched, UNLABELLED) }?
        }
        Request::Combine { team, buffer, count, size, prefix, identity, kernel } => {
            // SAFETY: the closure is lent with the request, and the runtime calls it from this thread alone.
            let kernel = |into, from, count| unsafe { kernel.call(Fold(into, from, count)) };
            // SAFETY: the buffer is this call's alone, and has `count` elements.
            unsafe {
                of(team).combine(
                    Buffers::in_place(buffer),
                    count,
                    &Operator::of_size(size, identity, &kernel),
                    prefix,
                )
            }?
        }
        Request::Collect { team, source, count, size, uniform, room } => {
            // SAFETY: the closure is lent with the request.
            let room = |total| Ok(unsafe { room.call(total) });
            // SAFETY: the elements are readable, and `room` makes room for all.
            unsafe { of(team).collect(room, source, Elements { count, size }, uniform, UNLABELLED) }?
        }
        Request::Alltoall { team, dest, source, strides, count, size } => {
            // SAFETY: both buffers are this call's alone, and have a run for each PE.
            unsafe {
                of(team).alltoall(Buffers { dest, source }, strides, Elements { count, size }, UNLABELLED)
            }?
        }
        Request::SetProfiling { on } => oneside_tools::set_profiling(on),
        // SAFETY: the request is valid, and its sender has given it up.
        Request::Extension { request } => return unsafe { serve_extension(runtime, request.read()) },
    }
    one(0)
}
