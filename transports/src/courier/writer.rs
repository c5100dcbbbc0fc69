//! Puts commands and messages into packets.

use super::channel::{Channel, Request};
use super::{Courier, Urgency};
use crate::Result;
use crate::wire::Command;

/// Appends commands for one peer.
pub struct Writer<'a> {
    pub(super) channel: &'a mut Channel,
    pub(super) max_packet: usize,
}

impl Writer<'_> {
    /// Appends `command`, and gives the room for its `payload` bytes, good until the next call.
    #[inline(always)]
    pub fn command(&mut self, command: Command, payload: usize) -> *mut u8 {
        self.channel.append(command, payload, self.max_packet)
    }

    /// Appends a command that is answered.
    ///
    /// # Safety
    /// The request's blocks are as long as the answer, and writable until its tally ends.
    #[inline(always)]
    pub unsafe fn request(&mut self, command: Command, request: Request) {
        self.command(command, 0);
        self.channel.expect(request);
    }
}

impl Courier {
    /// Sends a message of any length. Those from one PE to another arrive in order. `parts` are joined.
    pub fn send(&self, pe: usize, tag: u64, parts: &[&[u8]]) -> Result<()> {
        // All in one go, even beyond the credit, so that no other thread's message comes between its pieces.
        let write = |writer: &mut Writer<'_>| {
            let mut left: usize = parts.iter().map(|part: &&[u8]| part.len()).sum();
            let (mut parts, mut part): (std::slice::Iter<'_, &[u8]>, &[u8]) = (parts.iter(), &[]);
            loop {
                let len: usize = left.min(self.max_payload());
                left -= len;
                let room: *mut u8 = writer.command(Command::Message { tag, last: left == 0 }, len);
                // SAFETY: `command` made room for the piece, in a buffer that is initialised and locked.
                let mut room: &mut [u8] = unsafe { std::slice::from_raw_parts_mut(room, len) };
                while !room.is_empty() {
                    if part.is_empty() {
                        part = parts.next().expect("the parts add up");
                    }
                    part = &part[std::io::Write::write(&mut room, part).unwrap_or_default()..];
                }
                if left == 0 {
                    return;
                }
            }
        };
        while self.try_issue(pe, Urgency::Now, write)?.is_none() {
            self.await_credit(pe);
        }
        Ok(())
    }
}
