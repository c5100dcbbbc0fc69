//! The quick way for one small operation into a batch that is under way. Whatever it declines takes the general
//! path, which starts and sends batches.

use std::sync::Arc;

use super::choice::SMALL;
use super::{TransportOps, commands};
use crate::endpoint::Batch;
use crate::transport::CompletionCounter;
use crate::{Action, Amo, Remote, Shape};

impl TransportOps {
    /// Whether its small operations are ever batched outside a session.
    pub fn batches(&self) -> bool {
        self.0.policy.batching != super::Batching::Off && self.0.short.is_none()
    }

    /// Has `write` add a command with this `payload`, if nothing stands in its way.
    #[inline(always)]
    fn append(
        &self,
        pe: usize,
        payload: usize,
        write: impl FnOnce(&mut Batch, &Arc<CompletionCounter>),
    ) -> bool {
        let initiator = &*self.0;
        let mut state = initiator.state.lock();
        // A batch stays only in a burst, and keeps its context dirty and its peer listed.
        let Some(peer) = state.outstanding.batching_peer(pe).filter(|_| initiator.short.is_none()) else {
            return false;
        };
        let is_free = peer.extra.in_burst
            && peer.extra.batch.has_room(payload, initiator.endpoint.max_packet())
            && peer.extra.deferred.is_empty()
            && peer.admits_command(initiator.limits.packets_follow);
        if is_free {
            write(&mut peer.extra.batch, &peer.reads.current);
        }
        is_free
    }

    /// Whether it has added a put of the `len` bytes at `from`.
    ///
    /// # Safety
    /// They are readable, are at least one, and lie inside their remote segment, where no reference covers them.
    #[inline(always)]
    pub unsafe fn append_put(&self, to: Remote, from: *const u8, len: usize) -> bool {
        len <= SMALL
            && self.append(
                to.pe,
                len,
                // SAFETY: a batch with room has been started, and the bytes are readable and inside their segment.
                #[inline(always)]
                move |batch, _| unsafe { commands::put(batch, to, from, Shape::contiguous(len)) },
            )
    }

    /// Whether it has added a get of `len` bytes.
    ///
    /// # Safety
    /// They are at least one, and lie inside their remote segment. `to` is writable until the next quiet.
    #[inline(always)]
    pub unsafe fn append_get(&self, from: Remote, to: *mut u8, len: usize) -> bool {
        let max_payload = self.0.endpoint.max_payload();
        len <= SMALL.min(max_payload)
            && self.append(
                from.pe,
                0,
                // SAFETY: a batch with room has been started, and `to` is lent until quiet.
                #[inline(always)]
                move |batch, counter| unsafe { batch.get(from.place, (to, len), counter, max_payload) },
            )
    }

    /// Whether it has added an atomic that fetches nothing.
    ///
    /// # Safety
    /// The word is aligned and inside its segment, where no reference covers it.
    #[inline(always)]
    pub unsafe fn append_update(&self, at: Remote, amo: Amo) -> bool {
        !self.0.policy.nic_atomics
            && Action::Update(amo.op).operands() == 1
            && self.append(
                at.pe,
                0,
                #[inline(always)]
                move |batch, _| {
                    // SAFETY: a batch with room has been started, and no reference covers the word.
                    unsafe { batch.update(at.place, amo) };
                },
            )
    }
}
