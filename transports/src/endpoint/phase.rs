//! Lets a barrier of the whole job complete commands that nobody has acknowledged.
//!
//! The barrier's messages bring each target a [`PacketNotice`], and it leaves only when it has carried that packet out. But
//! another PE may have left by then, and nothing that it does may overtake the packet. So such a barrier ends a
//! *phase*. Each packet names the phase in which it was sealed, and its receiver holds it until it has begun that one too.
//! RMA cannot be held, so it starts only when its target is known to have.
//!
//! The count of phases takes two steps in a barrier, and is odd between them.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};

use super::peer::WorkList;
use super::{ChannelId, MessageEndpoint};
use crate::Result;
use crate::wire::PacketHeader;

/// A packet of a shared channel that a barrier is to complete, with all before it. Zeros name none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct PacketNotice {
    /// Its sender.
    pub source: u32,
    /// Its receiver.
    pub target: u32,
    /// Its number.
    pub packet: u64,
}

#[derive(Default)]
pub(super) struct Phase {
    count: AtomicU64,
    /// Some PE may not have begun it.
    is_new: AtomicBool,
    /// The channels whose next packet is of a later one.
    pub held: WorkList<ChannelId>,
}

impl Phase {
    #[inline]
    pub fn count(&self) -> u64 {
        self.count.load(Ordering::Acquire)
    }
}

impl MessageEndpoint {
    /// Whether this PE has yet to begin the phase of a packet. One that is ending the job from inside a barrier never will.
    #[inline]
    pub(super) fn holds(&self, header: &PacketHeader) -> bool {
        header.phase.wrapping_sub(self.phase.count() as u32 & !1).cast_signed() > 0
            && !self.finalized.load(Ordering::SeqCst)
    }

    /// The notice of the shared channel's `packet` to `pe`, unless that is known to have been carried out.
    pub(crate) fn notice(&self, pe: usize, packet: u64) -> Option<PacketNotice> {
        let known = self.acked(ChannelId::shared(pe)).max(self.peer(pe).noticed.load(Ordering::Relaxed));
        (packet > known).then_some(PacketNotice { source: self.header.source, target: pe as u32, packet })
    }

    /// Whether this PE has carried out the packet of which it has had `notice`.
    pub fn has_carried_out(&self, notice: PacketNotice) -> bool {
        self.peer(notice.source as usize).channel.lock().received >= notice.packet
    }

    /// A barrier has had notices, and this PE has carried out those for it. It had given `own`.
    pub fn end_phase(&self, own: &[PacketNotice]) {
        own.iter()
            .for_each(|own| self.peer(own.target as usize).noticed.store(own.packet, Ordering::Relaxed));
        self.phase.is_new.store(true, Ordering::SeqCst);
        self.phase.count.fetch_add(1, Ordering::SeqCst);
    }

    /// Each PE whose memory this one has mapped has [ended](MessageEndpoint::end_phase) the phase.
    pub fn begin_phase(&self) -> Result<()> {
        self.phase.count.fetch_add(1, Ordering::SeqCst);
        if self.phase.held.is_empty() { Ok(()) } else { self.poll().map(drop) }
    }

    /// A barrier has had no notices. It shows that every PE has begun the phase.
    #[inline]
    pub fn confirm_phase(&self) {
        if self.phase.is_new.load(Ordering::Relaxed) {
            self.phase.is_new.store(false, Ordering::SeqCst);
        }
    }

    /// The packet that must have been acknowledged before any context of the channel starts RMA on its peer. It may
    /// be the next one.
    #[inline]
    pub(crate) fn fenced(&self, id: ChannelId) -> u64 {
        if !self.phase.is_new.load(Ordering::SeqCst) {
            return 0;
        }
        let channel = &mut self.channels.open(id).channel.lock();
        channel.enter(self.phase.count());
        channel.phase_fence()
    }
}
