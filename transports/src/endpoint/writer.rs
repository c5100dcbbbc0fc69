//! Puts commands and messages into packets.

use super::channel::{Channel, PendingReply};
use super::{FlushPolicy, MessageEndpoint};
use crate::Result;
use crate::wire::Command;

/// So much of a message is copied in one go, even beyond the credit. Polling may stand still meanwhile.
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
    /// No reference on the peer covers the bytes that it names, and it neither is an answer nor asks for one.
    #[inline(always)]
    pub unsafe fn command(&mut self, command: Command, payload: usize) -> *mut u8 {
        self.channel.append(command, payload, self.max_packet)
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
    /// Sends a message of any length. Those from one PE to another arrive in order. `parts` are joined.
    pub fn send(&self, pe: usize, tag: u64, parts: &[&[u8]]) -> Result<()> {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let (mut left, mut parts, mut part) = (len, parts.iter(), &[][..]);
        loop {
            let mut is_done = false;
            let issued = self.try_issue(pe, FlushPolicy::Now, |writer| {
                if left == len && writer.channel.is_mid_message {
                    return;
                }
                let pause_at = left.saturating_sub(MOST_AT_ONCE);
                loop {
                    let piece = left.min(self.max_payload());
                    left -= piece;
                    // SAFETY: a message names no memory.
                    let room = unsafe { writer.command(Command::Message { tag, last: left == 0 }, piece) };
                    // SAFETY: `command` made room for the piece, in a buffer that is initialised and locked.
                    let mut room = unsafe { std::slice::from_raw_parts_mut(room, piece) };
                    while !room.is_empty() {
                        if part.is_empty() {
                            part = parts.next().expect("the parts add up");
                        }
                        part = &part[std::io::Write::write(&mut room, part).unwrap_or_default()..];
                    }
                    if left <= pause_at {
                        break;
                    }
                }
                is_done = left == 0;
                writer.channel.is_mid_message = !is_done;
            })?;
            if is_done {
                return Ok(());
            } else if issued.is_some() && left == len {
                self.wait_on(pe, || !self.peer(pe).channel.lock().is_mid_message);
            } else {
                self.await_credit(pe);
            }
        }
    }
}
