//! The general path: any shape, any size and any provider.
//!
//! Each operation may be given a counter of its `own`, in which its parts count in place of the peer's generation.

use std::cell::Cell;
use std::sync::Arc;

use super::deferred::WriteRequest;
use super::{Initiator, commands};
use crate::endpoint::{FlushPolicy, PendingReply};
use crate::ops::outstanding::{RmaKind, is_stream};
use crate::transport::{CompletionCounter, Piece, RmaEndpoint, Transfer, Write};
use crate::wire::{Blocks, Command};
use crate::{Amo, Mode, Remote, Result, Shape, SignalUpdate};

pub(super) type Own<'a> = Option<&'a Arc<CompletionCounter>>;

/// The most blocks in one vectored transfer.
const MAX_PIECES: usize = 64;
/// The end of a long blocking write is copied. Its completion shows that the whole has landed.
const TAIL: usize = 256;

/// What is left of a contiguous put after so many bytes.
fn rest_of((to, from, shape): (Remote, *const u8, Shape), sent: usize) -> (Remote, *const u8, Shape) {
    (to.offset(sent as isize), from.wrapping_add(sent), Shape::contiguous(shape.block - sent))
}

impl Initiator {
    pub(super) fn rma(&self) -> &dyn RmaEndpoint {
        self.rma.as_deref().expect("its limits allow RMA")
    }

    /// Runs `start`. With `wait`, it gets a counter in any case, and that is waited for.
    #[inline(always)]
    fn run(
        &self,
        pe: usize,
        wait: bool,
        own: Own<'_>,
        start: impl FnOnce(Own<'_>) -> Result<()>,
    ) -> Result<()> {
        thread_local!(static SPARE: Cell<Option<Arc<CompletionCounter>>> = const { Cell::new(None) });
        if !wait {
            return start(own);
        }
        let counter = own.cloned().or_else(|| SPARE.try_with(Cell::take).ok()?).unwrap_or_default();
        // Even after a failure the caller's memory is lent until what did start is over.
        let started = start(Some(&counter));
        self.wait_on(pe, || counter.is_settled());
        counter.outcome().and(started)?;
        if own.is_none() {
            let _ = SPARE.try_with(|spare| spare.set(Some(counter)));
        }
        Ok(())
    }

    /// Cuts `shape` into transfers that the limits allow, of at most `most` bytes.
    fn transfers(
        &self,
        remote: Remote,
        local: *mut u8,
        shape: Shape,
        most: usize,
        mut each: impl FnMut(Transfer<'_>, usize) -> Result<()>,
    ) -> Result<()> {
        let transfer = |pieces: &[Piece], each: &mut dyn FnMut(Transfer<'_>, usize) -> Result<()>| {
            each(
                Transfer { pe: remote.pe, segment: remote.place.segment, pieces },
                pieces[0].len * pieces.len(),
            )
        };
        let most = most.min(self.limits.max_transfer);
        let first = Piece { local, offset: remote.place.offset, len: shape.block };
        if shape.count == 1 && shape.block <= most {
            return transfer(&[first], &mut each);
        }
        let mut pieces = [first; MAX_PIECES];
        let most = most.min(shape.block.saturating_mul(self.limits.max_pieces.min(MAX_PIECES)));
        shape.parts(most).try_for_each(|(local_at, remote_at, part)| {
            for (piece, index) in pieces[..part.count].iter_mut().zip(0..) {
                *piece = Piece {
                    local: local.wrapping_offset(local_at + index * part.local_stride),
                    offset: remote.offset(remote_at + index * part.remote_stride).place.offset,
                    len: part.block,
                };
            }
            transfer(&pieces[..part.count], &mut each)
        })
    }

    /// Writes by RMA. With `wait`, returns only when that is complete.
    ///
    /// # Safety
    /// The shape is inside its remote segment. Unless `how.copy` or `wait`, the source is lent until quiet.
    unsafe fn write_rma(
        &self,
        (to, from, shape): (Remote, *const u8, Shape),
        how: Write,
        wait: bool,
        own: Own<'_>,
    ) -> Result<()> {
        let most = if how.copy { self.limits.max_copy } else { usize::MAX };
        self.run(to.pe, wait, own, |own| {
            self.transfers(to, from.cast_mut(), shape, most, |transfer, bytes| {
                let kind = RmaKind::Write { bytes, signals: how.data.is_some() };
                // SAFETY: the source is copied, or waited for, or lent by the caller until quiet.
                self.post(to.pe, kind, (own, wait), |counter, fence| unsafe {
                    self.rma().write(transfer, Write { fence, ..how }, counter)
                })
            })
        })?;
        // Only now, or another thread's quiet could vouch for the signal while its write is in flight.
        if wait && how.data.is_some() {
            self.lock().outstanding.peer(to.pe, None).count_signal();
        }
        Ok(())
    }

    /// Writes by RMA, and returns when the source is free.
    ///
    /// # Safety
    /// The shape is readable, and inside its remote segment.
    unsafe fn write_blocking(
        &self,
        (to, from, shape): (Remote, *const u8, Shape),
        data: Option<u64>,
        own: Own<'_>,
    ) -> Result<()> {
        let copy = shape.block <= self.limits.max_copy;
        if copy || shape.count > 1 || !is_stream(&self.limits) || own.is_some() {
            // SAFETY: the source is copied or waited for.
            return unsafe {
                self.write_rma((to, from, shape), Write { copy, data, ..Write::default() }, !copy, own)
            };
        }
        // A stream frees its source long before the answer comes. The tail is posted right behind it, by the same
        // connection.
        let body = shape.block - TAIL.min(self.limits.max_copy);
        let tail = rest_of((to, from, shape), body);
        self.run(to.pe, true, None, |sent| {
            let how = Write { until_sent: true, ..Write::default() };
            // SAFETY: the body is waited for, and the tail is copied.
            unsafe {
                self.write_rma((to, from, Shape::contiguous(body)), how, false, sent)?;
                self.write_rma(tail, Write { copy: true, data, ..Write::default() }, false, None)
            }
        })
    }

    /// # Safety
    /// The shape is inside its remote segment, and readable for as long as `mode` says.
    #[inline(always)]
    pub(super) unsafe fn write(
        &self,
        to: Remote,
        from: *const u8,
        shape: Shape,
        mode: Mode,
        own: Own<'_>,
    ) -> Result<()> {
        if !self.writes_by_rma(shape.block) {
            // SAFETY: the blocks are readable, and inside their segment.
            return unsafe { self.write_commands(to, from, shape, self.flush_policy()) };
        }
        let request = WriteRequest { to, from: from.expose_provenance(), len: shape.block, signal: None };
        // SAFETY: the one block is inside its segment, and is lent as `mode` says.
        if shape.count == 1 && unsafe { self.write_without_waiting(request, mode, own) }? {
            return Ok(());
        }
        // SAFETY: the blocks are inside their segment, and are lent as `mode` says.
        unsafe {
            match mode {
                Mode::Blocking if shape.count == 1 => {
                    let rest = rest_of((to, from, shape), self.lead_with_commands(to, from, shape.block)?);
                    if rest.2.block == 0 { Ok(()) } else { self.write_blocking(rest, None, own) }
                }
                Mode::Blocking => self.write_blocking((to, from, shape), None, own),
                Mode::Nbi => self.write_rma((to, from, shape), Write::default(), false, own),
            }
        }
    }

    /// # Safety
    /// The shape is inside its remote segment, and writable for as long as `mode` says.
    pub(super) unsafe fn read(
        &self,
        from: Remote,
        to: *mut u8,
        shape: Shape,
        mode: Mode,
        own: Own<'_>,
    ) -> Result<()> {
        let wait = mode == Mode::Blocking;
        self.run(from.pe, wait, own, |own| {
            if self.reads_by_rma(shape.block) {
                return self.transfers(from, to, shape, usize::MAX, |transfer, _| {
                    // SAFETY: the caller lends the blocks until this returns, or until quiet.
                    self.post(from.pe, RmaKind::Read, (own, wait), |counter, _| unsafe {
                        self.rma().read(transfer, counter)
                    })
                });
            }
            let flush_policy = if wait { FlushPolicy::Now } else { self.flush_policy() };
            let get = |(local, remote, part): (isize, isize, Shape)| {
                self.issue(from.pe, (0, flush_policy), |batch, shared| {
                    let request = PendingReply {
                        to: to.wrapping_offset(local) as usize,
                        block: part.block,
                        count: part.count,
                        stride: part.local_stride,
                    };
                    // SAFETY: the caller lends the blocks until this returns, or until quiet.
                    unsafe {
                        batch.request(
                            Command::Get(Blocks::new(from.offset(remote).place, part)),
                            request,
                            own.unwrap_or(shared),
                        )
                    };
                })
            };
            match self.endpoint.max_payload() {
                most if shape.bytes() <= most => get((0, 0, shape)),
                most => shape.parts(most).try_for_each(get),
            }
        })
    }

    /// # Safety
    /// The payload and the signal are inside their segments, and the source is readable for as long as `mode` says.
    #[inline]
    pub(super) unsafe fn write_signal(
        &self,
        to: Remote,
        from: *const u8,
        len: usize,
        signal: SignalUpdate,
        mode: Mode,
        own: Own<'_>,
    ) -> Result<()> {
        let request = WriteRequest { to, from: from.expose_provenance(), len, signal: Some(signal) };
        // SAFETY: payload and signal are inside their segments, and the source is lent as `mode` says.
        if unsafe { self.write_without_waiting(request, mode, own) }? {
            return Ok(());
        }
        // Signals to one PE keep their order.
        self.wait_on(to.pe, || self.state.lock().outstanding.known(to.pe).extra.deferred.is_empty());
        let leading = if self.policy.nic_signals { 0 } else { len };
        // SAFETY: the payload is readable, and inside its segment.
        let led = unsafe { self.lead_with_commands(to, from, leading) }?;
        let payload @ (to, from, Shape { block: len, .. }) = rest_of((to, from, Shape::contiguous(len)), led);
        let flush_policy = self.flush_policy();
        // A data word could overtake those commands.
        if let data @ Some(_) = self.signal_data(len, signal).filter(|_| led == 0) {
            // SAFETY: the payload is readable, and inside its segment.
            return unsafe { self.write_blocking(payload, data, own) };
        }
        let follows = self.signal_follows(len);
        // SAFETY: the payload is readable and inside its segment, and each of these copies it or waits.
        unsafe {
            match len {
                0 => {}
                _ if !self.payload_by_rma(len) => self.write_commands(to, from, payload.2, flush_policy)?,
                _ if follows => self.write_blocking(payload, None, own)?,
                _ => self.write_rma(payload, Write::default(), true, own)?,
            }
        }
        if !self.policy.nic_signals {
            // SAFETY: `issue` has started the batch, and the signal is inside its segment.
            return self
                .issue(to.pe, (0, flush_policy), |batch, _| unsafe { commands::signal(batch, signal) });
        }
        if len > 0 && !self.payload_by_rma(len) {
            // A whole fence would have a counted operation wait for the generation that it holds open.
            self.lock().outstanding.known(to.pe).fence_commands();
        }
        // SAFETY: the signal is inside its segment, and nothing is fetched.
        self.post(to.pe, RmaKind::Atomic, (own, false), |counter, fence| unsafe {
            self.rma().atomic(
                to.pe,
                signal.place,
                signal.amo(),
                std::ptr::null_mut(),
                fence || len > 0,
                counter,
            )
        })
    }

    /// # Safety
    /// The word is aligned and inside its segment. `fetched` is null, or writable for as long as `mode` says.
    #[inline(always)]
    pub(super) unsafe fn atomic(
        &self,
        at: Remote,
        amo: Amo,
        fetched: *mut u8,
        mode: Mode,
        own: Own<'_>,
    ) -> Result<()> {
        let fetch = !fetched.is_null();
        let wait = fetch && mode == Mode::Blocking;
        self.run(at.pe, wait, own, |own| {
            if self.policy.nic_atomics {
                // SAFETY: the caller lends `fetched` until this returns, or until quiet.
                return self.post(at.pe, RmaKind::Atomic, (own, wait), |counter, fence| unsafe {
                    self.rma().atomic(at.pe, at.place, amo, fetched, fence, counter)
                });
            }
            let command = Command::Atomic { place: at.place, amo, fetch };
            self.issue(
                at.pe,
                (0, if wait { FlushPolicy::Now } else { self.flush_policy() }),
                |batch, shared| {
                    if fetch {
                        let request = PendingReply::contiguous(fetched, amo.width as usize);
                        // SAFETY: the caller lends `fetched` until this returns, or until quiet.
                        unsafe { batch.request(command, request, own.unwrap_or(shared)) };
                    } else {
                        // SAFETY: the word is the caller's to update, and nothing is fetched.
                        unsafe { batch.command(command, 0) };
                    }
                },
            )
        })
    }
}
