//! Carries out what peers send: each packet once, in its sender's order, and wholly or not at all.

use std::sync::atomic::Ordering;

use super::batch::PendingReply;
use super::channel::Channel;
use super::{ChannelId, Harvest, MessageEndpoint};
use crate::transport::Arrival;
use crate::wire::{ACK_NOW, Blocks, Command, Commands, HEADER_LEN, PacketHeader, Refusal};
use crate::{Result, TransportError, copy, signal_code};

/// No sender's credit, and no burst of replies, reaches further ahead.
const FURTHEST_AHEAD: u64 = 1 << 20;

/// A longer packet is taken for a batch, and the next one takes its sender a while to gather.
const LONGEST_QUESTION: usize = 256;

impl MessageEndpoint {
    /// Takes one arrival. Channels that now have something to be sent are added to `to_post`.
    pub(super) fn receive(
        &self,
        arrival: Arrival<'_>,
        to_post: &mut Vec<ChannelId>,
        harvest: &mut Harvest,
    ) -> Result<()> {
        let outcome = match arrival {
            Arrival::Packet(packet) => self.receive_packet(packet, to_post, harvest),
            Arrival::Data(word) => {
                harvest.has_arrivals = true;
                self.receive_data(word, to_post)
            }
            Arrival::Loss => {
                for (id, peer) in self.channels.known() {
                    peer.channel.lock().rewind();
                    to_post.push(id);
                }
                Ok(())
            }
        };
        self.refuse(outcome)
    }

    #[inline(always)]
    fn receive_data(&self, word: u64, to_post: &mut Vec<ChannelId>) -> std::result::Result<(), Refusal> {
        let Some((signal, address)) = signal_code::unpack(word, &self.rules.segments) else {
            let name = signal_code::unpack_mark(word, &self.rules.segments);
            to_post.push(
                self.receive_mark(name.ok_or(Refusal::Malformed("its signal is not in symmetric memory"))?)?,
            );
            return Ok(());
        };
        // SAFETY: `unpack` found the word inside a segment, on an 8-byte boundary.
        unsafe { signal.amo().apply(address) };
        Ok(())
    }

    #[inline]
    fn refuse(&self, outcome: std::result::Result<(), Refusal>) -> Result<()> {
        match outcome {
            Err(Refusal::Malformed(why)) => Err(TransportError::Broken(format!(
                "a packet from this job was refused, as {why}; check the network for corruption"
            ))),
            Err(Refusal::Foreign) => {
                self.foreign_packets.fetch_add(1, Ordering::Relaxed);
                Ok(())
            }
            Ok(()) => Ok(()),
        }
    }

    fn receive_packet(
        &self,
        packet: &[u8],
        to_post: &mut Vec<ChannelId>,
        harvest: &mut Harvest,
    ) -> std::result::Result<(), Refusal> {
        let (header, commands) = self.rules.vet(packet)?;
        let id = ChannelId::opposite(header.source as usize, header.channel as usize);
        let peer = self.channels.open(id);
        let channel: &mut Channel = &mut peer.channel.lock();
        if !channel.was_sealed(header.ack) || header.sequence > channel.received + FURTHEST_AHEAD {
            return Err(Refusal::Malformed("its sequence numbers are impossible"));
        }
        self.peer(id.pe).silence.store(0, Ordering::Relaxed);
        let is_next = header.sequence == channel.received + 1;
        if is_next && !self.holds(&header) {
            harvest.has_arrivals = true;
            self.carry_out(channel, &header, commands)?;
            if !channel.early.is_empty() {
                // It may be the repeat of one that was held.
                channel.early.remove(&header.sequence);
                self.catch_up(id, channel)?;
            }
        } else if header.sequence > channel.received {
            channel.early.insert(header.sequence, packet.to_vec());
            if is_next {
                self.phase.held.add(id);
            }
        } else {
            // A repeat means that the sender has missed an acknowledgement.
            channel.ack_due |= header.sequence != 0 || header.flags & ACK_NOW != 0;
        }
        channel.acknowledge(header.ack);
        peer.publish(channel);
        if channel.has_backlog() && to_post.last() != Some(&id) {
            harvest.has_answered |= packet.len() <= LONGEST_QUESTION;
            to_post.push(id);
        }
        Ok(())
    }

    /// Carries out the packets that came early, as far as it is their turn.
    #[inline(never)]
    fn catch_up(&self, id: ChannelId, channel: &mut Channel) -> std::result::Result<(), Refusal> {
        while let Some(next) = channel.early.remove(&(channel.received + 1)) {
            let (header, commands) = self.rules.vet(&next)?;
            if self.holds(&header) {
                channel.early.insert(header.sequence, next);
                self.phase.held.add(id);
                break;
            }
            self.carry_out(channel, &header, commands)?;
        }
        Ok(())
    }

    /// Goes on with the channels whose packets were held for their phase.
    #[inline(never)]
    pub(super) fn release_held(&self, to_post: &mut Vec<ChannelId>, harvest: &mut Harvest) -> Result<()> {
        self.phase.held.retain(|&id| {
            let peer = self.channels.open(id);
            let channel: &mut Channel = &mut peer.channel.lock();
            let Some(next) = channel.early.get(&(channel.received + 1)) else { return Ok(false) };
            if self.holds(&bytemuck::pod_read_unaligned(&next[..HEADER_LEN])) {
                return Ok(true);
            }
            self.refuse(self.catch_up(id, channel))?;
            peer.publish(channel);
            (harvest.has_happened, harvest.has_arrivals) = (true, true);
            to_post.push(id);
            Ok(false)
        })
    }

    #[inline(always)]
    fn carry_out(
        &self,
        channel: &mut Channel,
        header: &PacketHeader,
        commands: Commands<'_>,
    ) -> std::result::Result<(), Refusal> {
        let mut awaited = channel.awaited();
        let is_unasked = |(command, payload): (Command, &[u8])| {
            command == Command::Reply && awaited.next() != Some(payload.len())
        };
        if commands.has_replies && commands.clone().any(is_unasked) {
            return Err(Refusal::Malformed("it answers what was not asked"));
        }
        drop(awaited);
        channel.enter(self.phase.count());
        let first = |blocks: Blocks| {
            (self.rules.segments.0[blocks.place.segment].base + blocks.place.offset) as *mut u8
        };
        let mut replied = false;
        for (command, payload) in commands {
            match command {
                Command::Put(blocks @ Blocks { block, count, stride, .. }) => {
                    // The sender counts on commands becoming visible in order.
                    std::sync::atomic::fence(Ordering::Release);
                    // SAFETY: `vet` found the blocks inside a segment, and the payload as long as they are.
                    unsafe {
                        copy::blocks(first(blocks), stride, payload.as_ptr(), block as isize, block, count)
                    };
                }
                Command::Get(blocks @ Blocks { block, count, stride, .. }) => {
                    // SAFETY: the room is filled just below.
                    let room = unsafe { channel.append(Command::Reply, block * count, self.max_packet()) };
                    // SAFETY: `vet` found the blocks inside a segment, and `append` made room for them.
                    unsafe { copy::blocks(room, block as isize, first(blocks), stride, block, count) };
                    replied = true;
                }
                Command::Atomic { place, amo, fetch } => {
                    let width = amo.width as usize;
                    // SAFETY: `vet` found the word aligned and inside a segment.
                    let old =
                        unsafe { amo.apply(self.rules.segments.address(place, width).expect("vetted")) };
                    if fetch {
                        // SAFETY: `append` makes room for the word.
                        unsafe {
                            amo.width.store(channel.append(Command::Reply, width, self.max_packet()), old)
                        };
                        replied = true;
                    }
                }
                Command::Indexed { segment, op, count } => {
                    let fetched = match count * op.fetched_len() {
                        0 => std::ptr::null_mut(),
                        // SAFETY: `perform` fills the room.
                        len => unsafe { channel.append(Command::Reply, len, self.max_packet()) },
                    };
                    let base = self.rules.segments.0[segment].base;

                    std::sync::atomic::fence(Ordering::Release);
                    // SAFETY: `vet` found the elements aligned and inside the segment. `append` made room for
                    // what they give.
                    unsafe { op.perform_records(base, payload, fetched) };
                    replied |= !fetched.is_null();
                }
                Command::Reply => {
                    let (PendingReply { to, block, count, stride }, counter) =
                        channel.oldest_request().expect("checked above");
                    // SAFETY: the requester lent these blocks until its counter ends, and the lengths agree.
                    unsafe {
                        copy::blocks(to as *mut u8, stride, payload.as_ptr(), block as isize, block, count)
                    };
                    counter.inspect(|counter| counter.end());
                }
                Command::MarkedSignal(signal) => {
                    channel.marked.signal = Some(signal);
                    self.apply_marked(channel);
                }
                Command::MarkApplied => {
                    self.free_mark(ChannelId::opposite(header.source as usize, header.channel as usize));
                }
                Command::Fragment => channel.fragments.extend_from_slice(payload),
                Command::Message(message) => {
                    let whole = if channel.fragments.is_empty() {
                        payload.to_vec()
                    } else {
                        channel.fragments.extend_from_slice(payload);
                        std::mem::take(&mut channel.fragments)
                    };
                    self.handler.deliver(header.source as usize, message, whole);
                }
            }
        }
        if replied {
            channel.seal();
        }
        channel.carried_out(header);
        Ok(())
    }
}
