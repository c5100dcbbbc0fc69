//! Whether an operation travels by RMA or as commands, and how soon commands leave.

use std::sync::atomic::Ordering;

use super::{Batching, Initiator, TransportOps};
use crate::endpoint::FlushPolicy;
use crate::ops::outstanding::is_stream;
use crate::transport::RmaLimits;
use crate::{SignalPacker, SignalUpdate};

/// Blocks up to this size travel as commands where commands are batched.
pub(super) const SMALL: usize = 2048;

/// So do those up to this size over a stream, where RMA costs system calls and an answer of its own.
const MOST_COPIED_TO_BATCH: usize = 16 << 10;

impl Initiator {
    #[inline(always)]
    pub(super) fn flush_policy(&self) -> FlushPolicy {
        match self.policy.batching {
            Batching::Off => FlushPolicy::Now,
            _ if self.in_session.load(Ordering::Relaxed) => FlushPolicy::Later,
            Batching::Auto if !self.limits.software => FlushPolicy::Now,
            _ => FlushPolicy::UnlessInBurst,
        }
    }

    /// Whether blocks of this size are worse off as commands.
    #[inline(always)]
    fn prefers_rma(&self, block: usize) -> bool {
        block > SMALL || self.flush_policy() == FlushPolicy::Now
    }

    #[inline(always)]
    fn moves_by_rma(&self, block: usize) -> bool {
        let is_copied = is_stream(&self.limits) && block <= MOST_COPIED_TO_BATCH;
        self.prefers_rma(if is_copied { 0 } else { block })
    }

    #[inline(always)]
    pub(super) fn writes_by_rma(&self, block: usize) -> bool {
        self.limits.writes && self.moves_by_rma(block)
    }

    #[inline(always)]
    pub(super) fn reads_by_rma(&self, block: usize) -> bool {
        self.limits.reads && self.moves_by_rma(block)
    }

    /// Whether a payload is written, where its signal follows apart. A small one goes with a signal's command, and so
    /// does a longer one if that spares the signal a wait for the write.
    #[inline(always)]
    pub(super) fn payload_by_rma(&self, len: usize) -> bool {
        let most_with_command = match () {
            () if self.policy.nic_signals => 0,
            () if self.signal_follows(len) => SMALL,
            () => self.max_signalled().clamp(SMALL, MOST_COPIED_TO_BATCH),
        };
        self.limits.writes && len > most_with_command
    }

    #[inline(always)]
    pub(super) fn signal_data(&self, len: usize, signal: SignalUpdate) -> Option<u64> {
        let is_one_write = len > 0 && self.prefers_rma(len) && len <= self.limits.max_transfer;
        is_one_write.then(|| self.packer.pack(signal))?
    }
}

impl TransportOps {
    /// What packs its signals into data words.
    pub fn packer(&self) -> SignalPacker {
        self.0.packer
    }

    /// What its transport can do by RMA, if anything.
    pub fn limits(&self) -> Option<RmaLimits> {
        self.0.rma.as_ref().map(|_| self.0.limits)
    }

    /// Whether a put in blocks of this size is written, rather than sent as commands.
    pub fn writes_by_rma(&self, block: usize) -> bool {
        self.0.writes_by_rma(block)
    }

    /// Whether a get in blocks of this size is read, rather than asked for by commands.
    pub fn reads_by_rma(&self, block: usize) -> bool {
        self.0.reads_by_rma(block)
    }

    /// Whether a payload of `len` bytes is written, where its signal follows apart.
    pub fn payload_by_rma(&self, len: usize) -> bool {
        self.0.payload_by_rma(len)
    }

    /// The data word in which `signal` rides on a payload of `len` bytes, if it does.
    pub fn signal_data(&self, len: usize, signal: SignalUpdate) -> Option<u64> {
        self.0.signal_data(len, signal)
    }
}
