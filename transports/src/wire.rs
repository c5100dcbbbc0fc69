//! The format of a packet: a header, then commands, each padded to 8 bytes. Little-endian.
//!
//! Decoding touches no symmetric memory and checks every field, so a packet can be vetted whole before
//! any of it is carried out.

use bytemuck::{CheckedBitPattern, Pod, Zeroable};
use oneside_symheap::{MAX_SEGMENTS, Place, Segments};

use crate::{Action, Amo, AmoOp, IndexedOp, Shape, SignalUpdate, Width};

/// Changes with any change to this file's layouts.
pub const VERSION: u8 = 5;
/// The bytes of a [`PacketHeader`].
pub const HEADER_LEN: usize = size_of::<PacketHeader>();
/// The most bytes that a command takes besides its payload, padding included.
pub const COMMAND_OVERHEAD: usize = size_of::<CommandHead>() + 32 + 7;
/// In [`PacketHeader::flags`]: acknowledge as soon as this packet has been carried out.
pub const ACK_NOW: u8 = 1;
/// The most transmit contexts that a PE can have.
pub const MAX_TRANSMIT_CONTEXTS: usize = 1024;
/// The limit on [`PacketHeader::channel`].
pub const CHANNELS: usize = 2 * MAX_TRANSMIT_CONTEXTS;

static_assertions::const_assert!(cfg!(target_endian = "little"));
static_assertions::const_assert_eq!(HEADER_LEN, 40);
static_assertions::const_assert_eq!(size_of::<CommandHead>(), 16);

/// The start of every packet.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct PacketHeader {
    /// [`VERSION`].
    pub version: u8,
    /// [`ACK_NOW`], or 0.
    pub flags: u8,
    /// The number of the channel, at its sender's end.
    pub channel: u16,
    /// The sender.
    pub source: u32,
    /// The job's secret.
    pub secret: u64,
    /// The length of the whole packet.
    pub len: u32,
    /// The low bits of its sender's count of phases, when it was sealed.
    pub phase: u32,
    /// Counts from 1 in each direction of a channel. 0 marks a bare acknowledgement.
    pub sequence: u64,
    /// The last of the receiver's packets that the sender has carried out.
    pub ack: u64,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct CommandHead {
    kind: u8,
    segment: u8,
    op: u8,
    width: u8,
    len: u32,
    /// An offset in the segment, a message's key, or the size of an indexed command's elements.
    offset: u64,
}

/// Where an indexed command has its number of elements, in 32 bits.
pub(crate) const COUNT_AT: usize = std::mem::offset_of!(CommandHead, len);

const PUT: u8 = 1;
const PUT_STRIDED: u8 = 2;
const GET: u8 = 3;
const UPDATE: u8 = 4;
const FETCH: u8 = 5;
const REPLY: u8 = 6;
const FRAGMENT: u8 = 7;
const MESSAGE: u8 = 8;
const INDEXED: u8 = 9;
const SHORT_SET: u8 = 10;
const SHORT_ADD: u8 = 11;
const MARKED_SIGNAL: u8 = 12;
const MARK_APPLIED: u8 = 13;

/// An update of 8 bytes with a small operand, as most signals are, in one word: above the kind come the segment, the
/// word's index and the operand. With it, a put of a cache line is short enough for tcp to inject.
#[derive(Clone, Copy)]
struct ShortUpdate(u64);

impl ShortUpdate {
    const INDEX_SHIFT: u32 = 8 + MAX_SEGMENTS.ilog2();
    const OPERAND_SHIFT: u32 = 40;
    const INDICES: usize = 1 << (Self::OPERAND_SHIFT - Self::INDEX_SHIFT);

    #[inline(always)]
    fn new(Place { segment, offset }: Place, Amo { op, width, operand, .. }: Amo) -> Option<Self> {
        let kind = match op {
            AmoOp::Set => SHORT_SET,
            AmoOp::Add => SHORT_ADD,
            _ => return None,
        };
        let fits = offset / 8 < Self::INDICES && operand.leading_zeros() >= Self::OPERAND_SHIFT;
        let place = (segment << 8 | (offset / 8) << Self::INDEX_SHIFT) as u64;
        (fits && width == Width::Eight && offset.is_multiple_of(8))
            .then_some(Self(u64::from(kind) | place | operand << Self::OPERAND_SHIFT))
    }

    #[inline(always)]
    fn command(self) -> Command {
        let (op, index) = (
            if self.0 as u8 == SHORT_SET { AmoOp::Set } else { AmoOp::Add },
            (self.0 >> Self::INDEX_SHIFT) as usize % Self::INDICES,
        );
        Command::Atomic {
            place: Place { segment: (self.0 >> 8) as usize % MAX_SEGMENTS, offset: 8 * index },
            amo: Amo { op, width: Width::Eight, operand: self.0 >> Self::OPERAND_SHIFT, compare: 0 },
            fetch: false,
        }
    }
}

/// A message's part in the protocols of the [message layer](crate::message), with the meaning of its words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, CheckedBitPattern)]
#[repr(u8)]
pub enum Protocol {
    /// The payload is the message, and the words are its handler's.
    #[default]
    Eager,
    /// The data stays with the sender, at the place in the payload if there is one. Offer, length.
    Offer,
    /// The receiver is ready for so many bytes, as the tag says. Offer, landing.
    Accept,
    /// The payload is a piece of what was accepted. Landing, offset.
    Chunk,
    /// What was accepted can be read at the place in the payload. Offer, landing.
    Fetch,
    /// The receiver has finished with the data. Offer, whether it could read them.
    Done,
    /// The receiver has consumed messages of this queue, and returns their credit.
    Credit,
}

/// The messages that are matched in one order, and share their credit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct QueueId {
    /// An index into the receiver's table of handlers.
    pub handler: u8,
    /// Tells that handler's queues apart: a team, say, or a mailbox.
    pub key: u64,
}

/// What every message carries besides its payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MessageHeader {
    /// Where it goes on its receiver.
    pub queue: QueueId,
    /// What a receive may select it by.
    pub tag: u64,
    /// Arguments.
    pub words: [u64; 2],
    /// What it takes of the sender's credit, until the receiver has consumed it.
    pub credit: usize,
    /// Set by the message layer.
    pub protocol: Protocol,
}

/// Blocks in the receiver's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocks {
    /// The first.
    pub place: Place,
    /// The bytes in each.
    pub block: usize,
    /// Their number.
    pub count: usize,
    /// The bytes from one to the next.
    pub stride: isize,
}

impl Blocks {
    /// The remote side of `shape`.
    #[inline]
    pub fn new(place: Place, shape: Shape) -> Self {
        let stride = if shape.count > 1 { shape.remote_stride } else { 0 };
        Self { place, block: shape.block, count: shape.count, stride }
    }

    /// The address of the first, if all are inside their segment.
    #[inline]
    pub fn address(&self, segments: &Segments) -> Option<*mut u8> {
        if self.count == 1 {
            return segments.address(self.place, self.block);
        }
        let (before, len) = Shape::extent(self.block, self.count, self.stride)?;
        let lowest = Place { offset: self.place.offset.checked_sub(before)?, ..self.place };
        Some(segments.address(lowest, len)?.wrapping_add(before))
    }
}

/// A command, less its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// Scatter the payload.
    Put(Blocks),
    /// Reply with these blocks, packed.
    Get(Blocks),
    /// Perform an atomic operation, and reply with the old value if asked.
    Atomic {
        /// The word.
        place: Place,
        /// The operation.
        amo: Amo,
        /// Whether to reply.
        fetch: bool,
    },
    /// Perform an operation on many elements, and reply with what they give, if anything. The payload has a
    /// [record](IndexedOp::record_len) for each.
    Indexed {
        /// The segment that has them all.
        segment: usize,
        /// The operation.
        op: IndexedOp,
        /// Their number.
        count: usize,
    },
    /// Update a signal once the channel's marked write has landed, which it may have.
    MarkedSignal(SignalUpdate),
    /// That has been done.
    MarkApplied,
    /// The payload answers the receiver's oldest open request.
    Reply,
    /// The payload is a part of a message, but not the last.
    Fragment,
    /// The payload is a message, or the last part of one.
    Message(MessageHeader),
}

impl Command {
    /// Appends the command to `packet`, and gives the room for its `payload` bytes, not yet written.
    ///
    /// # Safety
    /// The caller writes all of those before the packet is read.
    #[inline(always)]
    pub unsafe fn encode(&self, payload: usize, packet: &mut Vec<u8>) -> *mut u8 {
        if let Self::Atomic { place, amo, fetch: false } = *self
            && let Some(ShortUpdate(word)) = ShortUpdate::new(place, amo)
        {
            packet.extend_from_slice(&word.to_le_bytes());
            return packet.as_mut_ptr_range().end;
        }
        let at = |kind, place: Place, len: usize| CommandHead {
            kind,
            segment: place.segment as u8,
            len: len as u32,
            offset: place.offset as u64,
            ..CommandHead::default()
        };
        let layout = |blocks: Blocks| [blocks.stride as u64, blocks.block as u64, 0, 0];
        let (head, words, count) = match *self {
            Self::Put(blocks) if blocks.count == 1 => (at(PUT, blocks.place, payload), [0; 4], 0),
            Self::Put(blocks) => (at(PUT_STRIDED, blocks.place, payload), layout(blocks), 2),
            Self::Get(blocks) => (at(GET, blocks.place, blocks.block * blocks.count), layout(blocks), 2),
            Self::Atomic { place, amo, fetch } => (
                CommandHead {
                    op: amo.op as u8,
                    width: amo.width as u8,
                    ..at(if fetch { FETCH } else { UPDATE }, place, 0)
                },
                [amo.operand, amo.compare, 0, 0],
                if amo.op == AmoOp::CompareSwap { 2 } else { 1 },
            ),
            Self::Indexed { segment, op, count } => {
                let (like, amo) = match op.action {
                    Action::Read => (GET, AmoOp::Fetch),
                    Action::Write => (PUT, AmoOp::Fetch),
                    Action::Update(amo) => (UPDATE, amo),
                    Action::Fetch(amo) => (FETCH, amo),
                };
                let head = at(INDEXED, Place { segment, offset: op.size }, count);
                (CommandHead { op: amo as u8, width: like, ..head }, [0; 4], 0)
            }
            Self::MarkedSignal(SignalUpdate { place, add, value }) => {
                (CommandHead { op: add.into(), ..at(MARKED_SIGNAL, place, 0) }, [value, 0, 0, 0], 1)
            }
            Self::MarkApplied => (CommandHead { kind: MARK_APPLIED, ..CommandHead::default() }, [0; 4], 0),
            Self::Reply => {
                (CommandHead { kind: REPLY, len: payload as u32, ..CommandHead::default() }, [0; 4], 0)
            }
            Self::Fragment => {
                (CommandHead { kind: FRAGMENT, len: payload as u32, ..CommandHead::default() }, [0; 4], 0)
            }
            Self::Message(MessageHeader { queue, tag, words, credit, protocol }) => (
                CommandHead {
                    kind: MESSAGE,
                    segment: queue.handler,
                    op: protocol as u8,
                    width: 0,
                    len: payload as u32,
                    offset: queue.key,
                },
                [tag, words[0], words[1], credit as u64],
                4,
            ),
        };
        let (start, padded) = (size_of::<CommandHead>() + 8 * count, payload.next_multiple_of(8));
        packet.reserve(COMMAND_OVERHEAD + payload);
        let end = packet.len();
        // SAFETY: there is room for the head, four words and the padded payload. Only the payload is left unwritten,
        // and the caller writes that before anything reads the packet.
        unsafe {
            let at = packet.as_mut_ptr().add(end);
            at.cast::<CommandHead>().write_unaligned(head);
            at.add(size_of::<CommandHead>()).copy_from_nonoverlapping(words.as_ptr().cast(), 8 * count);
            if padded != payload {
                at.add(start + padded - 8).cast::<u64>().write_unaligned(0);
            }
            packet.set_len(end + start + padded);
            at.add(start)
        }
    }
}

/// Why a packet is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// It does not carry the job's secret, so it is not from this job.
    #[error("it lacks the job's secret")]
    Foreign,
    /// It is from this job, and makes no sense.
    #[error("{0}")]
    Malformed(&'static str),
}

/// What a receiver accepts.
#[derive(Clone, Copy, Debug)]
pub struct PacketRules {
    /// The job's secret.
    pub secret: u64,
    /// The number of PEs.
    pub npes: usize,
    /// The most bytes that one command may carry or ask for.
    pub max_payload: usize,
    /// The memory that commands may name.
    pub segments: Segments,
}

impl PacketRules {
    /// Checks all of `packet`, and gives its header and its commands.
    #[inline(always)]
    pub fn vet<'a>(&self, packet: &'a [u8]) -> Result<(PacketHeader, Commands<'a>), Refusal> {
        let mut rest = packet;
        let header: PacketHeader = take(&mut rest).map_err(|_| Refusal::Foreign)?;
        if header.secret != self.secret {
            return Err(Refusal::Foreign);
        }
        require(header.version == VERSION && header.flags & !ACK_NOW == 0, "its version is unknown")?;
        require(header.len as usize == packet.len(), "its length is wrong")?;
        require((header.source as usize) < self.npes, "its sender does not exist")?;
        require((header.channel as usize) < CHANNELS, "its channel does not exist")?;
        require(header.sequence != 0 || rest.is_empty(), "its commands have no sequence number")?;
        let mut commands = Commands { rest, has_replies: false };
        while !rest.is_empty() {
            let (command, payload) = decode(&mut rest)?;
            let inside = match command {
                Command::Put(blocks) | Command::Get(blocks) => {
                    blocks.block * blocks.count <= self.max_payload
                        && blocks.address(&self.segments).is_some()
                }
                Command::Atomic { place, amo, .. } => {
                    place.offset.is_multiple_of(amo.width as usize)
                        && self.segments.address(place, amo.width as usize).is_some()
                }
                Command::Indexed { segment, op, count } => {
                    let (last, bits) = op
                        .offsets(payload)
                        .fold((0, 0), |(last, bits), offset| (offset.max(last), bits | offset));
                    count * op.fetched_len() <= self.max_payload
                        && (!op.action.is_atomic() || bits.is_multiple_of(op.size))
                        && self.segments.address(Place { segment, offset: last }, op.size).is_some()
                }
                Command::MarkedSignal(SignalUpdate { place, .. }) => {
                    place.offset.is_multiple_of(8) && self.segments.address(place, 8).is_some()
                }
                Command::Reply => {
                    commands.has_replies = true;
                    true
                }
                Command::MarkApplied | Command::Fragment | Command::Message(_) => true,
            };
            require(inside, "it names memory that is not symmetric")?;
        }
        Ok((header, commands))
    }
}

/// The commands of a packet that [`PacketRules::vet`] has passed, each with its payload.
#[derive(Clone, Debug)]
pub struct Commands<'a> {
    rest: &'a [u8],
    /// Whether any is an answer.
    pub has_replies: bool,
}

impl<'a> Iterator for Commands<'a> {
    type Item = (Command, &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        decode(&mut self.rest).ok()
    }
}

#[inline(always)]
fn require(holds: bool, why: &'static str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::Malformed(why)) }
}

#[inline(always)]
fn take_bytes<'a>(rest: &mut &'a [u8], len: usize) -> Result<&'a [u8], Refusal> {
    let padded = rest.split_off(..len.next_multiple_of(8)).ok_or(Refusal::Malformed("it is cut short"))?;
    Ok(&padded[..len])
}

#[inline(always)]
fn take<T: Pod>(rest: &mut &[u8]) -> Result<T, Refusal> {
    take_bytes(rest, size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

#[inline(always)]
fn decode<'a>(rest: &mut &'a [u8]) -> Result<(Command, &'a [u8]), Refusal> {
    if let [SHORT_SET | SHORT_ADD, ..] = rest {
        return Ok((ShortUpdate(take(rest)?).command(), &[]));
    }
    let head: CommandHead = take(rest)?;
    let (place, len) =
        (Place { segment: head.segment.into(), offset: head.offset as usize }, head.len as usize);
    let mut blocks = || {
        let [stride, block]: [u64; 2] = take(rest)?;
        let block = block as usize;
        require(len > 0 && len.is_multiple_of(block), "its blocks do not add up")?;
        Ok(Blocks { place, block, count: len / block, stride: stride as isize })
    };
    let amo =
        || bytemuck::checked::try_cast(head.op).map_err(|_| Refusal::Malformed("its atomic is unknown"));
    let (command, payload) = match head.kind {
        PUT => (Command::Put(Blocks { place, block: len, count: 1, stride: 0 }), len),
        PUT_STRIDED => (Command::Put(blocks()?), len),
        GET => (Command::Get(blocks()?), 0),
        UPDATE | FETCH => {
            let op = amo()?;
            require(head.width == 4 || head.width == 8, "its word has an unknown width")?;
            let width = if head.width == 4 { Width::Four } else { Width::Eight };
            let operand = take(rest)?;
            let compare = if op == AmoOp::CompareSwap { take(rest)? } else { 0 };
            (
                Command::Atomic {
                    place,
                    amo: Amo { op, width, operand, compare },
                    fetch: head.kind == FETCH,
                },
                0,
            )
        }
        INDEXED => {
            let (action, size) = match (head.width, place.offset) {
                (GET, size @ 1..0x4000_0000) => (Action::Read, size),
                (PUT, size @ 1..0x4000_0000) => (Action::Write, size),
                (UPDATE, size @ (4 | 8)) => (Action::Update(amo()?), size),
                (FETCH, size @ (4 | 8)) => (Action::Fetch(amo()?), size),
                _ => return Err(Refusal::Malformed("its action on elements is unknown")),
            };
            let op = IndexedOp { action, size };
            (Command::Indexed { segment: place.segment, op, count: len }, len * op.record_len())
        }
        MARKED_SIGNAL => {
            (Command::MarkedSignal(SignalUpdate { place, add: head.op != 0, value: take(rest)? }), 0)
        }
        MARK_APPLIED => (Command::MarkApplied, 0),
        REPLY => (Command::Reply, len),
        FRAGMENT => (Command::Fragment, len),
        MESSAGE => {
            let protocol = bytemuck::checked::try_cast(head.op)
                .map_err(|_| Refusal::Malformed("its protocol is unknown"))?;
            let [tag, first, second, credit]: [u64; 4] = take(rest)?;
            let queue = QueueId { handler: head.segment, key: head.offset };
            (
                Command::Message(MessageHeader {
                    queue,
                    tag,
                    words: [first, second],
                    credit: credit as usize,
                    protocol,
                }),
                len,
            )
        }
        _ => return Err(Refusal::Malformed("its command is unknown")),
    };
    Ok((command, take_bytes(rest, payload)?))
}
