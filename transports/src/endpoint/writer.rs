//! Hands batches and messages to their channels.

use std::sync::atomic::Ordering;

use super::batch::Batch;
use super::{ChannelId, FlushPolicy, MessageEndpoint};
use crate::Result;
use crate::wire::{Command, MessageHeader};

/// So much of a message is copied in one go, even beyond the window. Polling may stand still meanwhile.
const MOST_AT_ONCE: usize = 16 << 20;

impl MessageEndpoint {
    /// Makes `batch` the channel's next packet, and gives its number. It `asks` to be acknowledged at once, or not.
    /// If `spare` has no memory, it gets that of an earlier packet.
    ///
    /// The window is not looked at: a batch is started only while that [has room](MessageEndpoint::has_room).
    #[inline]
    pub fn submit(
        &self,
        id: ChannelId,
        batch: &mut Batch,
        asks: bool,
        spare: &mut Vec<u8>,
    ) -> (u64, Result<()>) {
        let channel = &mut self.channels.open(id).channel.lock();
        let posted = self.change(id, channel, |channel| channel.push(batch, asks));
        if spare.capacity() == 0 {
            *spare = channel.take_buffer();
        }
        (channel.newest(), posted)
    }

    /// Sends a message of any length. Those from one PE to another arrive in order.
    pub fn send(&self, pe: usize, header: MessageHeader, payload: &[u8]) -> Result<()> {
        self.send_with(pe, header, payload, FlushPolicy::Now)
    }

    /// As [`MessageEndpoint::send`], but the message may wait for others to share its packet.
    pub fn send_with(
        &self,
        pe: usize,
        header: MessageHeader,
        payload: &[u8],
        flush_policy: FlushPolicy,
    ) -> Result<()> {
        // A message overtakes no command of its channel.
        self.flush_contexts()?;
        let (id, peer, mut left) = (ChannelId::shared(pe), self.peer(pe), payload);
        loop {
            let is_first = left.len() == payload.len();
            let mut channel = peer.channel.lock();
            if !channel.has_room() || is_first && channel.is_mid_message {
                drop(channel);
                self.wait_on(pe, || self.has_room(id) && !(is_first && peer.channel.lock().is_mid_message));
                continue;
            }
            let pause_at = left.len().saturating_sub(MOST_AT_ONCE);
            self.change(id, &mut channel, |channel| {
                let was_stalled = channel.has_backlog();
                loop {
                    let piece;
                    (piece, left) = left.split_at(left.len().min(self.max_payload()));
                    let command = if left.is_empty() { Command::Message(header) } else { Command::Fragment };
                    channel.append_copy(command, piece, self.max_packet());
                    if left.len() <= pause_at {
                        break;
                    }
                }
                channel.is_mid_message = !left.is_empty();
                let is_due = matches!(flush_policy, FlushPolicy::Now | FlushPolicy::WithoutWaking);
                if is_due || flush_policy == FlushPolicy::UnlessInBurst && !channel.in_burst {
                    channel.seal();
                }
                // The peer must be awake to open a window that is full.
                channel.spares_wake_up =
                    flush_policy == FlushPolicy::WithoutWaking && !was_stalled && channel.has_room();
                if !is_due && !std::mem::replace(&mut channel.in_burst, true) {
                    self.bursts_of_messages.add(pe);
                }
                // Its receiver may exit on having it, and could not be asked later.
                if self.finalized.load(Ordering::Relaxed) {
                    channel.ask(channel.newest());
                }
            })?;
            if left.is_empty() {
                return Ok(());
            }
        }
    }
}
