//! The extensions' packets: a payload and then a trailer, so that the payload is aligned as its buffer is.

use bytemuck::{CheckedBitPattern, Pod, Zeroable};

/// What a packet is, with the meaning of its key and its words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern)]
#[repr(u32)]
pub(super) enum Kind {
    /// A whole message. Team; tag.
    Eager,
    /// Eager messages were received. Nothing; their cost.
    EagerCredit,
    /// A message that stays with its sender. Team; tag, length, offer.
    Offer,
    /// An offer has met its receive. Offer; the bytes wanted, landing.
    Accept,
    /// A piece of what was accepted. Landing; offset.
    Chunk,
    /// What was accepted is in symmetric memory. Landing; segment, offset, offer.
    Fetch,
    /// It has been read from there. Offer; whether that worked.
    Fetched,
    /// An active message. Handler.
    Request,
    /// The answer to one. Handler.
    Reply,
    /// The answer to one whose handler did not reply.
    Handled,
    /// Items. Mailbox; round.
    Batch,
    /// Batches were handled. Mailbox; how many.
    BatchCredit,
    /// A subtree's counts. Mailbox; batches sent, batches handled.
    Report,
    /// The root's answer to the reports. Mailbox; whether the round is over.
    Verdict,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Trailer {
    pub key: u64,
    pub words: [u64; 3],
    pub kind: u32,
    pub generation: u32,
}

impl Trailer {
    /// Takes a packet apart, unless it is from another generation.
    pub fn split(mut packet: Vec<u8>, generation: u32) -> Option<(Kind, Self, Vec<u8>)> {
        let len = packet.len().checked_sub(size_of::<Self>())?;
        let trailer: Self = bytemuck::pod_read_unaligned(&packet[len..]);
        packet.truncate(len);
        let kind = bytemuck::checked::try_cast(trailer.kind).ok()?;
        (trailer.generation == generation).then_some((kind, trailer, packet))
    }
}
