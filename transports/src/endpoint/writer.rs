//! Puts commands and messages into packets.

use super::channel::{Channel, PendingReply};
use super::{FlushPolicy, MessageEndpoint};
use crate::Result;
use crate::wire::{Command, MessageHeader};

/// So much of a message is copied in one go, even beyond the window. Polling may stand still meanwhile.
const MOST_AT_ONCE: usize = 16 << 20;

/// Appends commands for one peer.
pub struct PacketWriter<'a> {
    pub(super) channel: &'a mut Channel,
    pub(super) max_packet: usize,
}

impl PacketWriter<'_> {
    /// Appends `command`, and gives the room for its `payload` bytes, good until the next call.
    ///
    /// # Safety
    /// No reference on the peer covers the bytes that it names, and it is no answer. If it asks for one,
    /// [`PacketWriter::expect`] follows.
    #[inline(always)]
    pub unsafe fn command(&mut self, command: Command, payload: usize) -> *mut u8 {
        self.channel.append(command, payload, self.max_packet)
    }

    /// Says where the answer to the last command goes.
    ///
    /// # Safety
    /// That command asks for one. The blocks are as long as that, and writable until their counter ends.
    #[inline(always)]
    pub unsafe fn expect(&mut self, reply: PendingReply) {
        self.channel.expect(reply);
    }

    /// Appends a command that is answered.
    ///
    /// # Safety
    /// The request's blocks are as long as the answer, and writable until the courier ends its tally. No mutable
    /// reference on the peer covers the bytes that it names, nor any if it changes them.
    #[inline(always)]
    pub unsafe fn request(&mut self, command: Command, request: PendingReply) {
        self.channel.append(command, 0, self.max_packet);
        self.channel.expect(request);
    }
}

impl MessageEndpoint {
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
        let mut left = payload;
        loop {
            let mut is_done = false;
            let issued = self.try_issue(pe, flush_policy, |writer| {
                if left.len() == payload.len() && writer.channel.is_mid_message {
                    return;
                }
                let pause_at = left.len().saturating_sub(MOST_AT_ONCE);
                loop {
                    let piece;
                    (piece, left) = left.split_at(left.len().min(self.max_payload()));
                    let command = if left.is_empty() { Command::Message(header) } else { Command::Fragment };
                    let room = writer.channel.append(command, piece.len(), writer.max_packet);
                    // SAFETY: `append` made room for the piece, in the channel's own buffer.
                    unsafe { room.copy_from_nonoverlapping(piece.as_ptr(), piece.len()) };
                    if left.len() <= pause_at {
                        break;
                    }
                }
                is_done = left.is_empty();
                writer.channel.is_mid_message = !is_done;
            })?;
            if is_done {
                return Ok(());
            } else if issued.is_some() && left.len() == payload.len() {
                self.wait_on(pe, || !self.peer(pe).channel.lock().is_mid_message);
            } else {
                self.await_room(pe);
            }
        }
    }
}
