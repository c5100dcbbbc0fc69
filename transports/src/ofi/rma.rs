//! One context's verbs, as requests to the engine.
//!
//! Any number can be open, since they may share a transmit context. Each refuses what exceeds its limits, since
//! providers do not check.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use oneside_symheap::Place;

use super::engine::Local;
use super::fabric::SharedFabric;
use super::operation::{self, RmaRequest, Verb, WORD};
use super::short::ShortPath;
use super::slots::Locked;
use super::sys;
use crate::transport::{CompletionCounter, Piece, Post, RmaEndpoint, RmaLimits, ShortRma, Transfer, Write};
use crate::{Amo, Result, TransportError, Width};

pub struct FabricRma {
    pub shared: Arc<SharedFabric>,
    /// The index of its transmit context.
    pub index: usize,
}

impl FabricRma {
    fn state(&self, pe: usize) -> Result<Locked<'_>> {
        self.shared.state(self.index, pe)
    }

    fn request(&self, verb: Verb, transfer: Transfer<'_>, max_len: usize) -> Result<RmaRequest> {
        let (count, len) = (transfer.pieces.len(), operation::total(transfer.pieces));
        let max_pieces = self.shared.limits.max_pieces;
        if !(1..=max_pieces).contains(&count) || len > max_len {
            return Err(TransportError::Broken(format!(
                "a {} of {len} bytes in {count} pieces is outside the limits of {max_len} bytes in {max_pieces}",
                verb.name()
            )));
        }
        Ok(RmaRequest {
            verb,

            pe: transfer.pe,
            segment: transfer.segment,
            flags: sys::FI_COMPLETION,
            data: 0,
        })
    }
}

// SAFETY: the engine ends a counter only once the provider has given the operation back.
unsafe impl RmaEndpoint for FabricRma {
    fn limits(&self) -> RmaLimits {
        self.shared.limits
    }

    fn transmit_context(&self) -> usize {
        self.index
    }

    fn open_short(&self) -> Option<Arc<dyn ShortRma>> {
        let slot = self.shared.own(self.index).unwrap_or(&self.shared.main);
        let short = ShortPath::open(slot, &mut *slot.lock()?, &self.shared.limits)?;
        self.shared.has_short.fetch_or(self.index == 0, Ordering::Relaxed);
        Some(Arc::new(short))
    }

    #[inline]
    fn poll(&self) -> Result<bool> {
        self.shared.own(self.index).map_or(Ok(false), |slot| slot.poll())
    }

    unsafe fn write(
        &self,
        transfer: Transfer<'_>,
        how: Write,
        completions: &Arc<CompletionCounter>,
    ) -> Result<Post> {
        let limits = &self.shared.limits;
        let (local, max_len) =
            if how.copy { (Local::Copied, limits.max_copy) } else { (Local::Lent, limits.max_transfer) };
        let mut request = self.request(Verb::Write, transfer, max_len)?;
        request.flags |= if how.until_sent { sys::FI_INJECT_COMPLETE } else { sys::FI_DELIVERY_COMPLETE };
        if how.fence && limits.fence {
            request.flags |= sys::FI_FENCE;
        }
        if let Some(data) = how.data.filter(|_| limits.data_bits > 0) {
            request.flags |= sys::FI_REMOTE_CQ_DATA;
            request.data = data & (u64::MAX >> (64 - limits.data_bits));
        }
        // SAFETY: `request` checked the limits, and the pieces are readable for as long as `local` says.
        unsafe { self.state(transfer.pe)?.start(request, transfer.pieces, local, Some(completions)) }
    }

    unsafe fn read(&self, transfer: Transfer<'_>, completions: &Arc<CompletionCounter>) -> Result<Post> {
        let request = self.request(Verb::Read, transfer, self.shared.limits.max_transfer)?;
        // SAFETY: `request` checked the limits, and the pieces are writable until completion.
        unsafe { self.state(transfer.pe)?.start(request, transfer.pieces, Local::Lent, Some(completions)) }
    }

    unsafe fn atomic(
        &self,
        pe: usize,
        place: Place,
        amo: Amo,
        fetched: *mut u8,
        fence: bool,
        completions: &Arc<CompletionCounter>,
    ) -> Result<Post> {
        if !self.shared.limits.atomics {
            return Err(TransportError::Broken(
                "the provider performs atomics only with SHMEM_OFI_ATOMICS=nic".into(),
            ));
        }
        let mut words = [[0; WORD]; 3];
        for (word, value) in words.iter_mut().zip([amo.operand, amo.compare]) {
            match amo.width {
                Width::Four => word[..4].copy_from_slice(&(value as u32).to_ne_bytes()),
                Width::Eight => *word = value.to_ne_bytes(),
            }
        }
        let pieces = &[Piece { local: fetched, offset: place.offset, len: amo.width as usize }];
        let mut request = self.request(
            Verb::Atomic(amo.op, amo.width),
            Transfer { pe, segment: place.segment, pieces },
            WORD,
        )?;
        request.flags |=
            sys::FI_DELIVERY_COMPLETE | if fence && self.shared.limits.fence { sys::FI_FENCE } else { 0 };
        // SAFETY: `fetched`, which is the one piece, is null or writable until completion.
        unsafe {
            self.state(pe)?.start(request, pieces, Local::Words(words.as_flattened()), Some(completions))
        }
    }
}

impl Drop for FabricRma {
    fn drop(&mut self) {
        if self.index > 0 {
            self.shared.pool.lock().give_back(self.index);
        }
    }
}
