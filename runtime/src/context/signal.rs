//! Puts with a signal.

use oneside_symheap::Place;
use oneside_transports::{ContextOps, Mode, Remote, SignalUpdate, copy};

use super::rma::check_local;
use super::{RawContext, short};
use crate::error::Result;
use crate::hooks::{self, Access, Argument};

/// What a put does to its signal word once its payload has landed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum SignalOp {
    /// Stores this value.
    Set(u64),
    /// Adds this value.
    Add(u64),
}

impl SignalOp {
    #[inline(always)]
    pub(super) fn at(self, place: Place) -> SignalUpdate {
        let (Self::Set(value) | Self::Add(value)) = self;
        SignalUpdate { place, add: matches!(self, Self::Add(_)), value }
    }
}

impl RawContext {
    /// Writes `count` elements, which may be none, to `dest` on `pe`, and then updates `signal` there.
    ///
    /// # Safety
    /// As for [`RawContext::put`].
    #[inline(always)]
    pub unsafe fn put_signal<T>(
        &self,
        dest: *mut T,
        source: *const T,
        count: usize,
        (signal, op): (*mut u64, SignalOp),
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let word = signal as usize;
        // SAFETY: the source is lent as `mode` says, and no reference covers what is written.
        unsafe {
            match (&self.short.path, mode) {
                (None, _) => self.write_signal(
                    dest as usize,
                    source.cast(),
                    (count, size_of::<T>()),
                    (word, op),
                    pe,
                    mode,
                ),
                (_, Mode::Nbi) => short::put_signal::<T, true>(dest, source, count, (word, pe), op, self),
                (_, Mode::Blocking) => {
                    short::put_signal::<T, false>(dest, source, count, (word, pe), op, self)
                }
            }
        }
    }

    /// # Safety
    /// As for [`RawContext::put`].
    #[inline(never)]
    pub(super) unsafe fn write_signal(
        &self,
        dest: usize,
        source: *const u8,
        (count, size): (usize, usize),
        (signal, op): (usize, SignalOp),
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let (word, signal) = (signal, op.at(self.job.locate_words(signal, 1, 8)?));
        let mut place = signal.place;
        if count != 0 && size != 0 {
            place = self.job.locate(dest, count, size)?;
            check_local("source", source)?;
        }
        // SAFETY: both places were checked, and the source is lent as `mode` says. The update has release
        // order, so the payload is seen first.
        unsafe {
            if let Some(near) = self.near_signals.get(pe)
                && let (Some(payload), Some(word)) = (near.address(place), near.address(signal.place))
            {
                self.queue.end_stream();
                copy::bytes(payload, source, count * size);
                near.atomic(word, signal.amo());
                return Ok(());
            }
            if let Some(ops) = self.far_ops(pe) {
                return Ok(ops.write_signal(Remote { pe, place }, source, count * size, signal, mode)?);
            }
            let pe = self.group.pe(pe)?;
            if hooks::is_on() {
                hooks::access(&Access {
                    pe,
                    remote: Argument::bytes("dest", dest, count * size),
                    local: Some(Argument::bytes("source", source as usize, count * size)),
                    signal: Some(Argument::bytes("the signal", word, 8)),
                    atomic: None,
                })?;
            }
            Ok(self.ops_to(pe).write_signal(Remote { pe, place }, source, count * size, signal, mode)?)
        }
    }
}
