//! The way from a call that the near path does not serve to its context's short path or batch, with no dynamic dispatch.
//!
//! Whatever is not posted there takes the way through the context's operations, which can do everything.

use std::any::Any;
use std::ptr;
use std::sync::Arc;

use oneside_symheap::{HEAP, Place, Segment, Segments};
use oneside_transports::ofi::ShortPath;
use oneside_transports::ops::{RoutedOps, TransportOps};
use oneside_transports::transport::{Short, ShortRma};
use oneside_transports::{Amo, AmoOp, Mode, Remote, SignalPacker};

use super::atomic::amo;
use super::{RawContext, SignalOp, Strides, Word};
use crate::error::Result;

/// More than the short path ever takes, and too few to overflow.
const MOST_BYTES: usize = 1 << 20;
const WORD: usize = 8;

/// A context's short path, and what may take it.
#[derive(Default)]
pub(super) struct ShortRoute {
    pub path: Option<Arc<ShortPath>>,
    /// The same, if each write has a completion, and if atomics are the provider's.
    words: Option<Arc<ShortPath>>,
    pub atomics: Option<Arc<ShortPath>>,
    /// The part of each segment in which a word may start.
    spans: [Segment; 2],
    packer: SignalPacker,
    /// Its operations on far PEs, and the same if those are batched instead.
    far: Option<TransportOps>,
    batched: Option<TransportOps>,
}

impl ShortRoute {
    /// For a context that numbers PEs as the job does, and has no tool around `ops`.
    pub fn of(ops: &RoutedOps, segments: &Segments) -> Option<Self> {
        let far = ops.far()?;
        let path = far
            .short()
            .and_then(|short| (short.clone() as Arc<dyn Any + Send + Sync>).downcast::<ShortPath>().ok());
        Some(Self {
            words: path.clone().filter(|path| !path.injects_streams()),
            atomics: path.clone().filter(|path| far.policy().nic_atomics && path.has_plain_updates()),
            path,
            spans: [HEAP, HEAP + 1].map(|each| Segment {
                len: segments.0[each].len.saturating_sub(WORD - 1),
                ..segments.0[each]
            }),
            packer: far.packer(),
            far: Some(far.clone()),
            batched: far.batches().then(|| far.clone()),
        })
    }
}

/// An argument, read again for the other way. It then waits on the stack, where holding a register across the
/// provider's call would cost three instructions.
#[inline(always)]
fn kept<T: Copy>(argument: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { ptr::read_volatile(argument) }
}

#[inline(always)]
const fn mode(is_nbi: bool) -> Mode {
    if is_nbi { Mode::Nbi } else { Mode::Blocking }
}

/// Evaluates `$post` with the short path as `$path`, and the remote place and its length as `$at`. Returns from the
/// function if that has posted the operation, or with what `$again` gives once another thread is out of the way.
/// There, and afterwards, the arguments are to be read through [`kept`].
macro_rules! try_short {
    ($context:ident.$route:ident as $path:ident, $at:ident = ($remote:ident, $len:expr, $pe:ident), $post:expr, $again:expr) => {
        if let Some($path) = &$context.short.$route
            && let Some(len) = $len
        {
            // Apart, so that each has its segment as a constant.
            let outcome = if let Some(place) = $context.short.place(HEAP, $remote.addr(), len) {
                let $at = (Remote { pe: $pe, place }, len);
                $post
            } else if let Some(place) = $context.short.place(HEAP + 1, $remote.addr(), len) {
                let $at = (Remote { pe: $pe, place }, len);
                $post
            } else {
                Short::Declined
            };
            if outcome == Short::Posted {
                return Ok(());
            } else if outcome == Short::Locked {
                kept(&$context).short.await_turn();
                return $again;
            }
        }
    };
}

impl ShortRoute {
    /// The place of the `len` bytes at `address`, if they are in `segment`. They are no more than [`MOST_BYTES`].
    #[inline(always)]
    fn place(&self, segment: usize, address: usize, len: usize) -> Option<Place> {
        let (span, offset) = (&self.spans[segment], address.wrapping_sub(self.spans[segment].base));
        if offset >= span.len || len > WORD && offset + len - WORD >= span.len {
            None
        } else {
            Some(Place { segment, offset })
        }
    }

    #[cold]
    #[inline(never)]
    fn await_turn(&self) {
        self.path.as_ref().inspect(|path| path.await_turn());
    }

    /// What may batch an operation on the `len` bytes at `address` on the far `pe`, and their place.
    #[inline(always)]
    fn batched(&self, address: usize, len: usize, pe: usize) -> Option<(&TransportOps, Remote)> {
        Some((self.batched.as_ref()?, Remote { pe, place: self.locate(address, len)? }))
    }

    #[inline(always)]
    fn locate(&self, address: usize, len: usize) -> Option<Place> {
        self.place(HEAP, address, len).or_else(|| self.place(HEAP + 1, address, len))
    }

    /// The data word for an update of the signal at `address`, if it has one.
    #[inline(always)]
    fn data_word(&self, address: usize, op: SignalOp) -> Option<u64> {
        let place = self.locate(address, WORD)?;
        if address.is_multiple_of(WORD) { self.packer.pack(op.at(place)) } else { None }
    }
}

/// The bytes of `count` elements in a `local` buffer, if there are any and they may be short.
#[inline(always)]
fn short_len<T>(local: *const T, count: usize) -> Option<usize> {
    if local.is_null() || size_of::<T>() == 0 || count.wrapping_sub(1) >= MOST_BYTES / size_of::<T>() {
        None
    } else {
        Some(count * size_of::<T>())
    }
}

/// Writes a `value` of at most 8 bytes.
///
/// # Safety
/// `pe` is not near, and no plain reference covers `dest` there.
#[inline(never)]
pub(super) unsafe fn put_word<T: Copy>(
    dest: *mut T,
    value: T,
    pe: usize,
    context: &RawContext,
) -> Result<()> {
    // SAFETY: the value's bytes are inside a segment, and no reference covers them.
    unsafe {
        try_short!(
            context.words as path,
            at = (dest, Some(size_of::<T>()), pe),
            path.write_word(at.0, value),
            put_word(kept(&dest), kept(&value), kept(&pe), kept(&context))
        )
    };
    // SAFETY: `pe` is not near, and no reference covers `dest`.
    unsafe { batch_word(kept(&dest), kept(&value), kept(&pe), kept(&context)) }
}

/// # Safety
/// As for [`put_word`].
#[inline(never)]
unsafe fn batch_word<T: Copy>(dest: *mut T, value: T, pe: usize, context: &RawContext) -> Result<()> {
    if size_of::<T>() > 0 && let Some((ops, to)) = context.short.batched(dest.addr(), size_of::<T>(), pe)
        // SAFETY: the value's bytes are inside a segment, and no reference covers them.
        && unsafe { ops.append_put(to, (&raw const value).cast(), size_of::<T>()) }
    {
        return Ok(());
    }
    // SAFETY: no reference covers `dest`.
    unsafe { put_value(dest, value, pe, context) }
}

/// # Safety
/// No plain reference covers `dest` on `pe`.
#[inline(never)]
pub(super) unsafe fn put_value<T: Copy>(
    dest: *mut T,
    value: T,
    pe: usize,
    context: &RawContext,
) -> Result<()> {
    // SAFETY: no reference covers `dest`, and `value` is copied before this returns.
    unsafe { put::<T, false>(dest, &raw const value, 1, pe, context) }
}

/// # Safety
/// As for [`RawContext::put`].
#[inline(never)]
pub(super) unsafe fn put<T, const NBI: bool>(
    dest: *mut T,
    source: *const T,
    count: usize,
    pe: usize,
    context: &RawContext,
) -> Result<()> {
    if !context.near.contains(pe) {
        // SAFETY: the bytes are inside a segment, and the source is lent as the mode says.
        unsafe {
            try_short!(
                context.path as path,
                at = (dest, short_len(source, count), pe),
                path.write(at.0, source.cast(), at.1, None, mode(NBI)),
                put::<T, NBI>(kept(&dest), kept(&source), kept(&count), kept(&pe), kept(&context))
            )
        };
    }
    let (dest, source, count, pe, context) =
        (kept(&dest), kept(&source), kept(&count), kept(&pe), kept(&context));
    if let Some(len) = short_len(source, count).filter(|_| !context.near.contains(pe))
        && let Some((ops, to)) = context.short.batched(dest.addr(), len, pe)
        // SAFETY: the bytes are readable, and inside a segment where no reference covers them.
        && unsafe { ops.append_put(to, source.cast(), len) }
    {
        return Ok(());
    }
    // SAFETY: the source is lent as the mode says, and no reference covers `dest`.
    unsafe { context.put_strided(dest, source, Strides::contiguous(count), pe, mode(NBI)) }
}

/// # Safety
/// `pe` is not near. `dest` is writable, and left alone, until the next quiet.
#[inline(never)]
pub(super) unsafe fn get_far_nbi<T>(
    dest: *mut T,
    source: *const T,
    count: usize,
    pe: usize,
    context: &RawContext,
) -> Result<()> {
    // SAFETY: the bytes are inside a segment, and `dest` is lent until quiet.
    unsafe {
        try_short!(
            context.path as path,
            at = (source, short_len(dest, count), pe),
            path.read(at.0, dest.cast(), at.1, None),
            get_far_nbi(kept(&dest), kept(&source), kept(&count), kept(&pe), kept(&context))
        )
    };
    // SAFETY: `pe` is not near, and `dest` is lent until quiet.
    unsafe { batch_get(kept(&dest), kept(&source), kept(&count), kept(&pe), kept(&context)) }
}

/// # Safety
/// As for [`get_far_nbi`].
#[inline(never)]
unsafe fn batch_get<T>(
    dest: *mut T,
    source: *const T,
    count: usize,
    pe: usize,
    context: &RawContext,
) -> Result<()> {
    if let Some(len) = short_len(dest, count)
        && let Some((ops, from)) = context.short.batched(source.addr(), len, pe)
        // SAFETY: the bytes are inside a segment, and `dest` is lent until quiet.
        && unsafe { ops.append_get(from, dest.cast(), len) }
    {
        return Ok(());
    }
    // SAFETY: `dest` is lent until quiet.
    unsafe { context.get_strided(dest, source, Strides::contiguous(count), pe, Mode::Nbi) }
}

impl RawContext {
    /// What carries operations on `pe`, if that is far and no tool or numbering stands between.
    #[inline(always)]
    pub(super) fn far_ops(&self, pe: usize) -> Option<&TransportOps> {
        self.short.far.as_ref().filter(|_| pe < self.job.npes && !self.near.contains(pe))
    }

    /// The same with the place of the `len` bytes at `address`, if they are plainly symmetric.
    #[inline(always)]
    pub(super) fn far(&self, address: usize, len: usize, pe: usize) -> Option<(&TransportOps, Remote)> {
        let ops = self.far_ops(pe).filter(|_| (1..MOST_BYTES).contains(&len))?;
        Some((ops, Remote { pe, place: self.short.locate(address, len)? }))
    }

    /// Whether it has added `amo` on the word at `address` to a batch for `pe`.
    ///
    /// # Safety
    /// No plain reference covers the word on `pe` before the next quiet.
    #[inline(always)]
    pub(super) unsafe fn batch_update(&self, address: usize, amo: Amo, pe: usize) -> bool {
        let width = amo.width as usize;
        let Some((ops, at)) = self.short.batched(address, width, pe) else { return false };
        // SAFETY: the word is aligned and inside a segment.
        address.is_multiple_of(width) && !self.near.contains(pe) && unsafe { ops.append_update(at, amo) }
    }
}

/// Performs the standard operation with the number `OP`.
///
/// # Safety
/// No plain reference covers `word` on `pe` before the next quiet.
#[inline(never)]
pub(super) unsafe fn update<T: Word, const OP: usize>(
    word: *const T,
    operand: T,
    pe: usize,
    context: &RawContext,
) -> Result<()> {
    let op = const { AmoOp::STANDARD[OP] };
    if word.addr().is_multiple_of(size_of::<T>()) && !context.near.contains(pe) {
        // SAFETY: the provider has atomics, and the word is aligned and inside a segment.
        unsafe {
            try_short!(
                context.atomics as path,
                at = (word, Some(size_of::<T>()), pe),
                path.update(at.0, amo(op, operand, operand)),
                update::<T, OP>(kept(&word), kept(&operand), kept(&pe), kept(&context))
            )
        };
    }
    let (amo, word) = (amo(op, kept(&operand), kept(&operand)), kept(&word) as usize);
    // SAFETY: no reference covers the word before the next quiet, and nothing is fetched.
    unsafe { kept(&context).ops_atomic(word, T::NUMBER, amo, ptr::null_mut(), kept(&pe), Mode::Blocking) }
}

/// # Safety
/// As for [`RawContext::put_signal`].
#[inline(never)]
pub(super) unsafe fn put_signal<T, const NBI: bool>(
    dest: *mut T,
    source: *const T,
    count: usize,
    (word, pe): (usize, usize),
    op: SignalOp,
    context: &RawContext,
) -> Result<()> {
    if !context.near.contains(pe)
        && let Some(data) = context.short.data_word(word, op)
    {
        // SAFETY: payload and signal are inside their segments, and the source is lent as the mode says.
        unsafe {
            try_short!(
                context.path as path,
                at = (dest, short_len(source, count), pe),
                path.write(at.0, source.cast(), at.1, Some(data), mode(NBI)),
                put_signal::<T, NBI>(
                    kept(&dest),
                    kept(&source),
                    kept(&count),
                    (kept(&word), kept(&pe)),
                    kept(&op),
                    kept(&context)
                )
            )
        };
    }
    let (dest, source, elements) =
        (kept(&dest) as usize, kept(&source).cast(), (kept(&count), size_of::<T>()));
    // SAFETY: the source is lent as the mode says, and no reference covers what is written.
    unsafe {
        kept(&context).write_signal(dest, source, elements, (kept(&word), kept(&op)), kept(&pe), mode(NBI))
    }
}
