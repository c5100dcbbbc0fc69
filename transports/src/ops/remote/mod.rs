//! A context's lane over a link: chooses between RMA and commands, and keeps fence and quiet across both.

mod indexed;
mod order;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::outstanding::{Outstanding, RmaKind, STREAM_PIECE, is_stream};
use crate::endpoint::{FlushPolicy, MessageEndpoint, PendingReply};
use crate::transport::{Piece, RmaEndpoint, RmaLimits, Transfer, Write};
use crate::wire::{Blocks, Command};
use crate::{
    Amo, ContextOps, Failures, IndexedOp, Mode, Remote, Result, Shape, SignalUpdate, copy, signal_code,
};

/// Blocks up to this size travel as commands where commands are batched.
const SMALL: usize = 2048;

/// When small operations are packed into shared packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batching {
    /// Where the provider is software, and in sessions that ask for it.
    Auto,
    /// Always.
    On,
    /// Never.
    Off,
}

/// The choices that hold for every lane of a job.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// When to batch.
    pub batching: Batching,
    /// Whether atomics go through the provider, rather than as commands.
    pub nic_atomics: bool,
}

/// The lane of one context over one courier's link.
pub struct TransportOps {
    endpoint: Arc<MessageEndpoint>,
    rma: Option<(Box<dyn RmaEndpoint>, RmaLimits)>,
    policy: Policy,
    in_session: AtomicBool,
    outstanding: Arc<Mutex<Outstanding>>,
}

impl TransportOps {
    /// Opens a lane, with a transmit context of its own if it is `private` and one is left.
    pub fn open(endpoint: Arc<MessageEndpoint>, policy: Policy, private: bool) -> Result<Self> {
        let rma = endpoint.transport().open_rma(private)?.map(|rma| {
            let mut limits = rma.limits();
            // A port without a limit cuts transfers up by itself.
            if limits.max_transfer != usize::MAX {
                limits.max_transfer = limits.max_transfer.min(endpoint.largest_piece(limits.software));
            }
            (rma, limits)
        });
        let outstanding = Arc::default();
        if rma.is_some() {
            endpoint.add_audit(Arc::<Mutex<Outstanding>>::downgrade(&outstanding));
        }
        Ok(Self { endpoint, rma, policy, in_session: AtomicBool::new(false), outstanding })
    }

    #[inline(always)]
    fn flush_policy(&self) -> FlushPolicy {
        match (self.policy.batching, &self.rma) {
            (Batching::Off, _) => FlushPolicy::Now,
            _ if self.in_session.load(Ordering::Relaxed) => FlushPolicy::Later,
            (Batching::Auto, Some((_, RmaLimits { software: false, .. }))) => FlushPolicy::Now,
            _ => FlushPolicy::UnlessInBurst,
        }
    }

    /// The port, unless blocks of this size are better off as commands, or it `may` not carry them.
    #[inline(always)]
    fn rma_for(
        &self,
        block: usize,
        may: impl Fn(&RmaLimits) -> bool,
    ) -> Option<&(Box<dyn RmaEndpoint>, RmaLimits)> {
        self.rma
            .as_ref()
            .filter(|(_, limits)| (block > SMALL || self.flush_policy() == FlushPolicy::Now) && may(limits))
    }

    /// What its port can do, if it has one.
    pub fn limits(&self) -> Option<RmaLimits> {
        self.rma.as_ref().map(|&(_, limits)| limits)
    }

    /// Whether a put in blocks of this size is written, rather than sent as commands.
    pub fn writes_by_rma(&self, block: usize) -> bool {
        self.rma_for(block, |limits| limits.writes).is_some()
    }

    /// Whether a get in blocks of this size is read, rather than asked for by commands.
    pub fn reads_by_rma(&self, block: usize) -> bool {
        self.rma_for(block, |limits| limits.reads).is_some()
    }

    /// Whether a payload of `len` bytes is written, where its signal follows as a command.
    #[inline(always)]
    pub fn payload_by_rma(&self, len: usize) -> bool {
        len > SMALL && self.rma.as_ref().is_some_and(|(_, limits)| limits.writes)
    }

    /// The data word in which `signal` rides on a payload of `len` bytes, if it does.
    #[inline(always)]
    pub fn signal_data(&self, len: usize, signal: SignalUpdate) -> Option<u64> {
        let (_, limits) = self.rma.as_ref()?;
        let is_one_write = (len > SMALL || len > 0 && self.flush_policy() != FlushPolicy::Later)
            && len <= limits.max_transfer;
        is_one_write.then(|| signal_code::pack(signal, self.endpoint.segments(), limits.data_bits))?
    }

    /// Cuts `shape` into transfers that `limits` allow, of at most `most` bytes.
    fn transfers(
        remote: Remote,
        local: *mut u8,
        shape: Shape,
        limits: &RmaLimits,
        most: usize,
        mut each: impl FnMut(Transfer<'_>, usize) -> Result<()>,
    ) -> Result<()> {
        let most = most.min(limits.max_transfer).min(shape.block.saturating_mul(limits.max_pieces));
        let mut pieces: Vec<Piece> = Vec::new();
        shape.parts(most).try_for_each(|(local_at, remote_at, part)| {
            pieces.clear();
            pieces.extend((0..part.count as isize).map(|index| Piece {
                local: local.wrapping_offset(local_at + index * part.local_stride),
                offset: remote.offset(remote_at + index * part.remote_stride).place.offset,
                len: part.block,
            }));
            each(Transfer { pe: remote.pe, segment: remote.place.segment, pieces: &pieces }, part.bytes())
        })
    }

    /// Writes through the port. With `wait`, returns only when all has landed.
    ///
    /// # Safety
    /// As for [`ContextOps::write`], where neither `how.copy` nor `wait` means [`Mode::Nbi`].
    unsafe fn write_rma(
        &self,
        to: Remote,
        from: *const u8,
        shape: Shape,
        how: Write,
        wait: bool,
    ) -> Result<()> {
        let (rma, limits) = self.rma.as_ref().expect("chosen because there is one");
        let most = match how {
            Write { copy: true, .. } => limits.max_copy,
            Write { data: None, .. } if is_stream(limits) => STREAM_PIECE,
            _ => usize::MAX,
        };
        self.run(to.pe, wait, |own| {
            Self::transfers(to, from.cast_mut(), shape, limits, most, |transfer, bytes| {
                let verb = RmaKind::Write { bytes, signals: how.data.is_some() };
                // SAFETY: the source is copied, or waited for, or lent by the caller until quiet.
                self.post(to.pe, verb, limits, own, |completions, fence| unsafe {
                    rma.write(transfer, Write { fence, ..how }, completions)
                })
            })
        })?;
        // Only now, or another thread's quiet could vouch for the signal while its write is in flight.
        if wait && how.data.is_some() {
            self.outstanding.lock().peer(to.pe).count_signal();
        }
        Ok(())
    }

    /// Sends the blocks as commands.
    ///
    /// # Safety
    /// As for [`ContextOps::write`].
    #[inline(always)]
    unsafe fn write_commands(
        &self,
        to: Remote,
        from: *const u8,
        shape: Shape,
        flush_policy: FlushPolicy,
    ) -> Result<()> {
        let put = |local_at, remote_at, part| {
            self.issue(to.pe, flush_policy, |writer, _| {
                let command = Command::Put(Blocks::new(to.offset(remote_at).place, part));
                // SAFETY: the caller vouches for the remote blocks.
                let room = unsafe { writer.command(command, part.bytes()) };
                let from = from.wrapping_offset(local_at);
                // SAFETY: the caller's promise, and `command` made room for the packed blocks.
                unsafe {
                    copy::strided(room, part.block as isize, from, part.local_stride, part.block, part.count)
                };
            })
        };
        if shape.bytes() <= self.endpoint.max_payload() {
            return put(0, 0, shape);
        }
        shape
            .parts(self.endpoint.max_payload())
            .try_for_each(|(local, remote, part)| put(local, remote, part))
    }
}

// SAFETY: each operation that holds the caller's memory is in a tally, for which the call or quiet waits.
unsafe impl ContextOps for TransportOps {
    unsafe fn write(&self, to: Remote, from: *const u8, shape: Shape, mode: Mode) -> Result<()> {
        let Some((_, limits)) = self.rma_for(shape.block, |limits| limits.writes) else {
            // SAFETY: the caller's promise.
            return unsafe { self.write_commands(to, from, shape, self.flush_policy()) };
        };
        let blocking = mode == Mode::Blocking;
        let copy = blocking && shape.block <= limits.max_copy;
        // SAFETY: the caller's promise; a blocking write's source is copied or waited for.
        unsafe { self.write_rma(to, from, shape, Write { copy, ..Write::default() }, blocking && !copy) }
    }

    unsafe fn read(&self, from: Remote, to: *mut u8, shape: Shape, mode: Mode) -> Result<()> {
        let blocking = mode == Mode::Blocking;
        let rma = self.rma_for(shape.block, |limits| limits.reads);
        self.run(from.pe, blocking, |own| match rma {
            Some((rma, limits)) => {
                Self::transfers(from, to, shape, limits, usize::MAX, |transfer, _| {
                    // SAFETY: the caller lends the blocks until this returns, or until quiet.
                    self.post(from.pe, RmaKind::Read, limits, own, |completions, _| unsafe {
                        rma.read(transfer, completions)
                    })
                })
            }
            None => shape.parts(self.endpoint.max_payload()).try_for_each(|(local, remote, part)| {
                let flush_policy = if blocking { FlushPolicy::Now } else { self.flush_policy() };
                self.issue(from.pe, flush_policy, |writer, shared| {
                    let (to, completions) =
                        (to.wrapping_offset(local) as usize, Arc::clone(own.unwrap_or(shared)));
                    let request = PendingReply {
                        to,
                        block: part.block,
                        count: part.count,
                        stride: part.local_stride,
                        completions,
                    };
                    // SAFETY: the caller lends the blocks until this returns, or until quiet.
                    unsafe {
                        writer.request(Command::Get(Blocks::new(from.offset(remote).place, part)), request)
                    };
                })
            }),
        })
    }

    unsafe fn write_signal(
        &self,
        to: Remote,
        from: *const u8,
        len: usize,
        signal: SignalUpdate,
        mode: Mode,
    ) -> Result<()> {
        let (shape, flush_policy) = (Shape::contiguous(len), self.flush_policy());
        if let (data @ Some(_), Some((_, limits))) = (self.signal_data(len, signal), &self.rma) {
            let copy = mode == Mode::Blocking && len <= limits.max_copy;
            let (how, wait) = (Write { copy, data, fence: false }, mode == Mode::Blocking && !copy);
            // SAFETY: the caller's promise; a blocking write's source is copied or waited for.
            return unsafe { self.write_rma(to, from, shape, how, wait) };
        }
        // The signal follows as a command: behind a payload of commands, or once the payload has landed.
        // SAFETY: the caller's promise; the source is copied or waited for.
        unsafe {
            match len {
                0 => {}
                1.. if self.payload_by_rma(len) => self.write_rma(to, from, shape, Write::default(), true)?,
                _ if len <= SMALL.min(self.endpoint.max_payload()) => {
                    return self.issue(to.pe, flush_policy, |writer, _| {
                        copy::bytes(
                            writer.command(Command::Put(Blocks::new(to.place, shape)), len),
                            from,
                            len,
                        );
                        writer.command(
                            Command::Atomic { place: signal.place, amo: signal.amo(), fetch: false },
                            0,
                        );
                    });
                }
                _ => self.write_commands(to, from, shape, flush_policy)?,
            }
        }
        self.issue(to.pe, flush_policy, |writer, _| {
            // SAFETY: the caller vouches for the signal's word.
            unsafe {
                writer.command(Command::Atomic { place: signal.place, amo: signal.amo(), fetch: false }, 0)
            };
        })
    }

    unsafe fn atomic(&self, at: Remote, amo: Amo, fetched: *mut u8, mode: Mode) -> Result<()> {
        let fetch = !fetched.is_null();
        let wait = fetch && mode == Mode::Blocking;
        self.run(at.pe, wait, |own| {
            if let Some((rma, limits)) = self.rma.as_ref().filter(|_| self.policy.nic_atomics) {
                // SAFETY: the caller lends `fetched` until this returns, or until quiet.
                return self.post(at.pe, RmaKind::Atomic, limits, own, |completions, _| unsafe {
                    rma.atomic(at.pe, at.place, amo, fetched, completions)
                });
            }
            let command = Command::Atomic { place: at.place, amo, fetch };
            self.issue(at.pe, if wait { FlushPolicy::Now } else { self.flush_policy() }, |writer, shared| {
                if fetch {
                    let completions = Arc::clone(own.unwrap_or(shared));
                    let request = PendingReply {
                        to: fetched as usize,
                        block: amo.width as usize,
                        count: 1,
                        stride: 0,
                        completions,
                    };
                    // SAFETY: the caller lends `fetched` until this returns, or until quiet.
                    unsafe { writer.request(command, request) };
                } else {
                    // SAFETY: the caller vouches for the word, and nothing is fetched.
                    unsafe { writer.command(command, 0) };
                }
            })
        })
    }

    unsafe fn indexed(
        &self,
        start: Remote,
        op: IndexedOp,
        indices: &[usize],
        operands: *const u8,
        fetched: *mut u8,
    ) -> Option<Result<()>> {
        // SAFETY: the elements and both buffers are as the caller has promised.
        unsafe { self.indexed_commands(start, op, indices, operands, fetched) }
    }

    fn fence(&self) -> Result<()> {
        self.outstanding.lock().fence();
        if self.in_session.load(Ordering::Relaxed) { Ok(()) } else { self.endpoint.flush() }
    }

    fn quiet(&self, only: Option<usize>) -> Result<()> {
        self.complete(only)
    }

    fn failures(&self) -> Failures {
        self.outstanding.lock().failures.clone()
    }

    fn set_batching(&self, on: bool) -> Result<()> {
        self.in_session.store(on, Ordering::Relaxed);
        if on { Ok(()) } else { self.endpoint.flush() }
    }
}
