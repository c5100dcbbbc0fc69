//! The packets between this PE and one peer: numbered, batched, and kept until acknowledged.
//!
//! An acknowledgement says that a packet has been carried out, and frees its place in the window.
//! There is no clock and no I/O here: the caller hands in what arrives, and a closure that sends.

use std::collections::{BTreeMap, VecDeque};

use super::batch::{Awaited, Batch};
use super::marks::MarkedArrival;
use crate::Result;
use crate::transport::{Activity, Post};
use crate::wire::{ACK_NOW, COMMAND_OVERHEAD, Command, HEADER_LEN, PacketHeader};

/// The window: what may be unacknowledged, or asked for and unanswered, before a caller has to wait.
const WINDOW_BYTES: usize = 1 << 20;
const WINDOW_PACKETS: usize = 64;
/// A receiver acknowledges unasked after this much, well before the window is full.
const ACK_BYTES: usize = WINDOW_BYTES / 4;
const ACK_PACKETS: usize = WINDOW_PACKETS / 4;
/// The memory of acknowledged packets that is kept for later ones.
const SPARE_BYTES: usize = WINDOW_BYTES / 2;

#[derive(Debug)]
struct SealedPacket {
    bytes: Vec<u8>,
    flags: u8,
    phase: u32,
}

#[derive(Debug, Default)]
pub(super) struct Channel {
    /// The packet being filled, or empty.
    open: Vec<u8>,
    /// Packets `acked + 1` and on, of which the transport has taken the first `posted`.
    unacked: VecDeque<SealedPacket>,
    posted: usize,
    unacked_bytes: usize,
    spare: Vec<Vec<u8>>,
    spare_bytes: usize,
    pub acked: u64,
    /// The last packet that asked to be acknowledged at once.
    pub asked: u64,

    /// This PE's count of phases, as far as the channel knows, and the first packet that was sealed since that changed.
    phase: u64,
    first_of_phase: u64,
    /// That of the peer, in the last packet that was carried out.
    peer_phase: u32,

    /// The newest packet when the peer was last to be kept awake.
    newest_at_nudge: u64,

    /// A message has left alone since the last flush, so those that follow may wait in the open packet.
    pub in_burst: bool,
    /// The packets that are about to be posted need not wake the peer.
    pub spares_wake_up: bool,

    /// Replies come in the order of their requests.
    requests: VecDeque<Awaited>,
    requested_bytes: usize,

    /// The last of the peer's packets that was carried out.
    pub received: u64,
    /// Packets that overtook an earlier one, or that are of a phase which this PE has yet to begin.
    pub early: BTreeMap<u64, Vec<u8>>,
    pub ack_due: bool,
    owed_packets: usize,
    owed_bytes: usize,
    pub marked: MarkedArrival,
    /// The start of a message that spans packets.
    pub fragments: Vec<u8>,
    /// A thread has queued only part of a message, and no other may start.
    pub is_mid_message: bool,
}

impl Channel {
    pub fn has_room(&self) -> bool {
        self.unacked.len() < WINDOW_PACKETS
            && self.unacked_bytes < WINDOW_BYTES
            && self.requested_bytes < WINDOW_BYTES
    }

    /// The number of the newest packet, open or not.
    pub fn newest(&self) -> u64 {
        self.acked + self.unacked.len() as u64 + u64::from(!self.open.is_empty())
    }

    /// Packets are sealed in this `phase` from now on.
    #[inline(always)]
    pub fn enter(&mut self, phase: u64) {
        if self.phase != phase {
            (self.phase, self.first_of_phase) = (phase, self.acked + self.unacked.len() as u64 + 1);
        }
    }

    /// The packet whose acknowledgement shows that the peer has begun this PE's phase, or 0 if it is known to have.
    pub fn phase_fence(&self) -> u64 {
        if self.peer_phase == self.phase.next_multiple_of(2) as u32 { 0 } else { self.first_of_phase }
    }

    /// Whether `post` has anything to do.
    pub fn has_backlog(&self) -> bool {
        self.has_unposted() || self.ack_due
    }

    pub fn has_unposted(&self) -> bool {
        self.posted < self.unacked.len()
    }

    /// Adds `command` to the open packet, or to a new one, and gives the room for its payload.
    ///
    /// # Safety
    /// The caller fills that room.
    #[inline(always)]
    pub unsafe fn append(&mut self, command: Command, payload: usize, max_packet: usize) -> *mut u8 {
        if self.open.is_empty() || self.open.len() + COMMAND_OVERHEAD + payload > max_packet {
            self.seal();
            self.start_packet();
        }
        // SAFETY: the caller fills the room.
        unsafe { command.encode(payload, &mut self.open) }
    }

    /// As [`Channel::append`], with a copy of `payload`.
    #[inline(always)]
    pub fn append_copy(&mut self, command: Command, payload: &[u8], max_packet: usize) {
        // SAFETY: the room is filled just below.
        let room = unsafe { self.append(command, payload.len(), max_packet) };
        if !payload.is_empty() {
            // SAFETY: `append` made room for the payload, in the channel's own buffer.
            unsafe { room.copy_from_nonoverlapping(payload.as_ptr(), payload.len()) };
        }
    }

    #[inline(always)]
    fn start_packet(&mut self) {
        self.open = self.take_buffer();
        self.open.extend_from_slice(&[0; HEADER_LEN]);
    }

    /// Closes the open packet, if there is one.
    #[inline(always)]
    pub fn seal(&mut self) {
        if !self.open.is_empty() {
            self.unacked_bytes += self.open.len();
            let (bytes, phase) = (std::mem::take(&mut self.open), self.phase as u32);
            self.unacked.push_back(SealedPacket { bytes, flags: 0, phase });
        }
    }

    /// Makes `batch` the next packet, which `asks` to be acknowledged at once or not.
    #[inline]
    pub fn push(&mut self, batch: &mut Batch, asks: bool) {
        self.seal();
        self.requested_bytes += std::mem::take(&mut batch.requested);
        match batch.requests.len() {
            0 => {}
            1 => self.requests.push_back(batch.requests.remove(0)),
            _ => self.requests.extend(batch.requests.drain(..)),
        }
        self.unacked_bytes += batch.bytes.len();
        let flags = if asks { ACK_NOW } else { 0 };
        let (bytes, phase) = (std::mem::take(&mut batch.bytes), self.phase as u32);
        self.unacked.push_back(SealedPacket { bytes, flags, phase });
        if asks {
            self.asked = self.newest();
        }
    }

    /// An empty buffer: that of an acknowledged packet, if there is one.
    pub fn take_buffer(&mut self) -> Vec<u8> {
        let buffer = self.spare.pop().unwrap_or_default();
        self.spare_bytes -= buffer.capacity();
        buffer
    }

    /// Sees to it that packet `sequence` will be acknowledged promptly. One past the newest makes a new one.
    pub fn ask(&mut self, sequence: u64) {
        if sequence <= self.asked.max(self.acked) {
            return;
        }
        if sequence > self.newest() || self.open.is_empty() && self.posted == self.unacked.len() {
            self.seal();
            self.start_packet();
        }
        self.seal();
        self.asked = self.newest();
        if let Some(last) = self.unacked.back_mut() {
            last.flags |= ACK_NOW;
        }
    }

    /// Hands the transport all that is sealed, or else an acknowledgement that is due, until it is busy.
    #[inline(always)]
    pub fn post(
        &mut self,
        template: PacketHeader,
        mut send: impl FnMut(&[u8]) -> Result<Post>,
    ) -> Result<()> {
        while self.has_backlog() {
            let mut header = PacketHeader { ack: self.received, len: HEADER_LEN as u32, ..template };
            let sequence = self.acked + self.posted as u64 + 1;
            let outcome = match self.unacked.get_mut(self.posted) {
                Some(SealedPacket { bytes, flags, phase }) => {
                    header = PacketHeader {
                        sequence,
                        flags: *flags,
                        phase: *phase,
                        len: bytes.len() as u32,
                        ..header
                    };
                    bytes[..HEADER_LEN].copy_from_slice(bytemuck::bytes_of(&header));
                    send(bytes)?
                }
                None => send(bytemuck::bytes_of(&header))?,
            };
            if outcome == Post::Busy {
                break;
            }
            self.posted += usize::from(header.sequence != 0);
            (self.ack_due, self.owed_packets, self.owed_bytes) = (false, 0, 0);
        }
        Ok(())
    }

    /// Sends a bare acknowledgement if the peer may have heard nothing in return for what it has sent or served,
    /// or owes an answer: TCP retries at once when given more, where a full queue has made it back off.
    /// Where packets wait for room, it goes ahead of them, and asks for the answer that they cannot yet bring.
    pub fn heartbeat(
        &mut self,
        template: PacketHeader,
        seen: Activity,
        send: impl FnOnce(&[u8]) -> Result<Post>,
    ) -> Result<()> {
        let has_taken = seen == Activity::Served || self.owed_packets > 0 || !self.early.is_empty();
        if has_taken || self.has_backlog() || self.asked > self.acked {
            let flags = if self.has_unposted() { ACK_NOW } else { 0 };
            let header = PacketHeader { ack: self.received, len: HEADER_LEN as u32, flags, ..template };
            if send(bytemuck::bytes_of(&header))? == Post::Accepted {
                (self.owed_packets, self.owed_bytes) = (0, 0);
            }
        }
        Ok(())
    }

    /// Has a bare acknowledgement keep the peer awake, unless a packet has done so since the last call.
    pub fn nudge(&mut self) {
        let newest = self.newest();
        self.ack_due |= std::mem::replace(&mut self.newest_at_nudge, newest) == newest;
    }

    /// The transport may have lost packets: all that are unacknowledged go again. The peer drops repeats.
    pub fn rewind(&mut self) {
        self.posted = 0;
        self.ask(self.newest());
        self.ack_due |= self.received > 0;
    }

    /// Whether the peer can have carried out packet `ack`.
    pub fn was_sealed(&self, ack: u64) -> bool {
        ack <= self.acked + self.unacked.len() as u64
    }

    #[inline(always)]
    pub fn acknowledge(&mut self, ack: u64) {
        while self.acked < ack
            && let Some(SealedPacket { mut bytes, .. }) = self.unacked.pop_front()
        {
            self.acked += 1;
            self.posted = self.posted.saturating_sub(1);
            self.unacked_bytes -= bytes.len();
            if self.spare_bytes + bytes.capacity() <= SPARE_BYTES {
                self.spare_bytes += bytes.capacity();
                bytes.clear();
                self.spare.push(bytes);
            }
        }
    }

    /// The peer's next packet has been carried out.
    #[inline(always)]
    pub fn carried_out(&mut self, header: &PacketHeader) {
        (self.received, self.peer_phase) = (header.sequence, header.phase);
        self.owed_packets += 1;
        self.owed_bytes += header.len as usize;
        self.ack_due |=
            header.flags & ACK_NOW != 0 || self.owed_packets >= ACK_PACKETS || self.owed_bytes >= ACK_BYTES;
    }

    /// The lengths of the replies that are awaited, oldest first.
    pub fn awaited(&self) -> impl Iterator<Item = usize> {
        self.requests.iter().map(|(request, _)| request.block * request.count)
    }

    #[inline]
    pub fn oldest_request(&mut self) -> Option<Awaited> {
        let request = self.requests.pop_front()?;
        self.requested_bytes -= request.0.weight();
        Some(request)
    }
}
