//! What the rails of two PEs say to each other, beneath the message endpoint.
//!
//! Any note may be lost or repeated: whoever needs an answer asks again at the next tick.

use bytemuck::{Pod, Zeroable};

use crate::wire::{HEADER_LEN, PacketHeader};

/// Stands where a message endpoint's packet has its version.
const MARK: u16 = u16::MAX;

/// Asks for a [`PONG`] on the same rail.
pub const PING: u8 = 0;
pub const PONG: u8 = 1;
/// Asks what became of a chunk. The answer is [`LANDED`] or [`MISSED`], and is final.
pub const QUERY: u8 = 2;
pub const LANDED: u8 = 3;
pub const MISSED: u8 = 4;

/// The chunks that may be in flight to one peer on one rail, and the generations of each such slot.
pub const SLOTS: usize = 32;
/// The bits of a [`ChunkId`], which leave 22 for the PE.
pub const ID_BITS: u32 = 32;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct RailControl {
    mark: u16,
    pub kind: u8,
    /// The rail of the chunk in question.
    pub rail: u8,
    pub source: u32,
    secret: u64,
    /// The rails that the sender knows to be retired, a bit each.
    pub retired: u16,
    /// Those that it would have PE 0 retire.
    pub suspected: u16,
    pub chunk: ChunkId,
    /// Ties an answer to one attempt.
    pub ticket: u32,
    /// In a ping, the rails on which the sender has heard the receiver since its last.
    pub hears: u32,
}

/// A packet from a PE of this job.
pub enum RailPacket {
    Note(RailControl),
    /// The message endpoint's, from this PE.
    Packet(usize),
}

impl RailControl {
    /// The fields that all of one PE's notes share.
    pub fn template(pe: usize, secret: u64) -> Self {
        Self { mark: MARK, source: pe as u32, secret, ..Self::default() }
    }

    /// Tells what `packet` is. `None` if it does not share this template's secret, or names no PE.
    #[inline]
    pub fn classify(&self, packet: &[u8], npes: usize) -> Option<RailPacket> {
        let is_ours = |secret, source| secret == self.secret && (source as usize) < npes;
        if let Ok(control) = bytemuck::try_pod_read_unaligned::<Self>(packet) {
            let known = control.mark == MARK && control.kind <= MISSED;
            return (known && is_ours(control.secret, control.source)).then_some(RailPacket::Note(control));
        }
        let header: PacketHeader = bytemuck::pod_read_unaligned(packet.get(..HEADER_LEN)?);
        is_ours(header.secret, header.source).then_some(RailPacket::Packet(header.source as usize))
    }
}

static_assertions::const_assert!(size_of::<RailControl>() < HEADER_LEN);
static_assertions::const_assert!(super::MAX_RAILS <= u16::BITS as usize);

/// The data word of a write. A slot's generation moves on only when a write has landed, so its target needs
/// to remember just the last one.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct ChunkId(pub u32);

impl ChunkId {
    pub fn new(source: usize, slot: usize, generation: u8) -> Self {
        Self(((source * SLOTS + slot) * SLOTS + usize::from(generation) % SLOTS) as u32)
    }

    pub fn source(self) -> usize {
        self.0 as usize / SLOTS / SLOTS
    }

    pub fn slot(self) -> usize {
        self.0 as usize / SLOTS % SLOTS
    }

    pub fn generation(self) -> u8 {
        (self.0 as usize % SLOTS) as u8
    }
}
