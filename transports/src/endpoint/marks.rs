//! Signals that travel beside a write, where no packet could follow it.
//!
//! The write's data word is a *mark*, which names the origin's channel, and the signal is a command of that channel. The
//! target applies it when it has both, and says so. Marks cannot be told apart, so a channel has one at a time.

use std::sync::atomic::Ordering;

use super::channel::Channel;
use super::{ChannelId, MessageEndpoint};
use crate::wire::{CHANNELS, Command, Refusal};
use crate::{SignalUpdate, signal_code};

/// What a target has of one marked write.
#[derive(Debug, Default)]
pub(super) struct MarkedArrival {
    pub has_landed: bool,
    pub signal: Option<SignalUpdate>,
}

/// The right to mark one write.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    /// The write's data word.
    pub word: u64,
    /// The channel's count of steps while it is taken.
    step: u64,
}

impl MessageEndpoint {
    /// The channel's mark, unless it is taken or does not fit a data word of so many `bits`. If the write fails it stays
    /// taken, as the target may have half of it.
    pub(crate) fn take_mark(&self, id: ChannelId, bits: u32) -> Option<Mark> {
        let name = self.header.source as usize + self.channels.npes() * id.transmit_context();
        let word = signal_code::pack_mark(name, &self.rules.segments, bits)?;
        let take = |steps: u64| steps.is_multiple_of(2).then_some(steps + 1);
        let before =
            self.channels.open(id).mark_steps.fetch_update(Ordering::AcqRel, Ordering::Acquire, take);
        Some(Mark { word, step: before.ok()? + 1 })
    }

    /// Whether the target has applied the signal that went with `mark`.
    pub(crate) fn is_applied(&self, id: ChannelId, mark: Mark) -> bool {
        self.channels.open(id).mark_steps.load(Ordering::Acquire) > mark.step
    }

    /// The target has applied the signal, so the channel's mark is free again.
    pub(super) fn free_mark(&self, id: ChannelId) {
        let steps = &self.channels.open(id).mark_steps;
        steps.fetch_add(steps.load(Ordering::Relaxed) % 2, Ordering::AcqRel);
    }

    /// A write with the mark of this `name` has landed. Gives its channel, which may now have something to send.
    pub(super) fn receive_mark(&self, name: usize) -> Result<ChannelId, Refusal> {
        let (pe, number) = (name % self.channels.npes(), 2 * (name / self.channels.npes()));
        if number >= CHANNELS {
            return Err(Refusal::Malformed("its mark names no channel"));
        }
        let id = ChannelId::opposite(pe, number);
        let channel = &mut self.channels.open(id).channel.lock();
        channel.enter(self.phase.count());
        channel.marked.has_landed = true;
        self.apply_marked(channel);
        Ok(id)
    }

    /// Applies the signal of the channel's marked write, if both have come.
    pub(super) fn apply_marked(&self, channel: &mut Channel) {
        let MarkedArrival { has_landed: true, signal: Some(signal) } = channel.marked else { return };
        channel.marked = MarkedArrival::default();
        // SAFETY: `vet` found the word aligned and inside a segment.
        unsafe { signal.amo().apply(self.rules.segments.address(signal.place, 8).expect("vetted")) };
        channel.append_copy(Command::MarkApplied, &[], self.max_packet());
        channel.seal();
    }
}
