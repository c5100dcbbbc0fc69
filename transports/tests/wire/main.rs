//! The decoder and the message endpoint against packets of any content: what is refused changes no memory, and
//! nothing ever changes memory outside a segment.

mod target;

use oneside_symheap::Place;
use oneside_transports::wire::{
    Blocks, Command, HEADER_LEN, MessageHeader, PacketHeader, QueueId, Refusal, VERSION,
};
use oneside_transports::{Action, Amo, AmoOp, IndexedOp, SignalUpdate, Width};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use target::{SECRET, SEGMENT_LEN, Target};

type CommandList = Vec<(Command, Vec<u8>)>;

fn blocks() -> impl Strategy<Value = Blocks> {
    (0..2usize, 400..600usize, 1..20usize, 1..8usize, -40..40isize).prop_map(
        |(segment, offset, block, count, stride)| Blocks {
            place: Place { segment, offset },
            block,
            count,
            stride: if count == 1 { 0 } else { stride },
        },
    )
}

fn command() -> impl Strategy<Value = (Command, Vec<u8>)> {
    let atomic = (0..SEGMENT_LEN / 8, 0..15u8, any::<(bool, bool, u64)>()).prop_map(
        |(word, op, (wide, fetch, operand))| {
            let (op, width) = (bytemuck::checked::cast(op), if wide { Width::Eight } else { Width::Four });
            let amo = Amo { op, width, operand, compare: u64::from(op == AmoOp::CompareSwap) };
            (Command::Atomic { place: Place { segment: 1, offset: 8 * word }, amo, fetch }, vec![])
        },
    );
    let indexed = (0..32u8, prop::collection::vec(0..SEGMENT_LEN / 8, 1..9)).prop_map(|(nth, words)| {
        let amo = bytemuck::checked::cast(nth % 15);
        let action = [Action::Update(amo), Action::Fetch(amo), Action::Read, Action::Write]
            [usize::from(nth / 15 + nth / 31)];
        indexed(action, &words.iter().map(|word| 8 * word).collect::<Vec<_>>())
    });
    prop_oneof![
        indexed,
        blocks().prop_map(|blocks| (Command::Put(blocks), vec![0xee; blocks.block * blocks.count])),
        blocks().prop_map(|blocks| (Command::Get(blocks), vec![])),
        atomic,
        (0..SEGMENT_LEN / 8, any::<(bool, u64)>()).prop_map(|(word, (add, value))| {
            (
                Command::MarkedSignal(SignalUpdate {
                    place: Place { segment: 1, offset: 8 * word },
                    add,
                    value,
                }),
                vec![],
            )
        }),
        Just((Command::MarkApplied, vec![])),
        any::<Vec<u8>>().prop_map(|payload| (Command::Fragment, payload)),
        any::<(u8, [u64; 4], usize, Vec<u8>)>().prop_map(
            |(handler, [key, tag, words @ ..], credit, payload)| {
                let protocol = bytemuck::checked::cast(handler % 7);
                (
                    Command::Message(MessageHeader {
                        queue: QueueId { handler, key },
                        tag,
                        words,
                        credit,
                        protocol,
                    }),
                    payload,
                )
            }
        ),
    ]
}

/// Starts with a valid put, so that carrying out any part of a packet shows.
fn commands() -> impl Strategy<Value = CommandList> {
    prop::collection::vec(command(), 0..6).prop_map(|rest| [vec![put(0, 0, 8)], rest].concat())
}

fn put(segment: usize, offset: usize, len: usize) -> (Command, Vec<u8>) {
    (
        Command::Put(Blocks { place: Place { segment, offset }, block: len, count: 1, stride: 0 }),
        vec![0xee; len],
    )
}

fn indexed(action: Action, offsets: &[usize]) -> (Command, Vec<u8>) {
    let (op, count) = (IndexedOp { action, size: 8 }, offsets.len());
    let record = |offset: &usize| [offset.to_le_bytes().to_vec(), vec![0xee; op.operand_len()]].concat();
    let payload = offsets.iter().flat_map(record).collect();
    (Command::Indexed { segment: 1, op, count }, payload)
}

fn packet(commands: &CommandList, secret: u64) -> Vec<u8> {
    let mut packet = vec![0; HEADER_LEN];
    for (command, payload) in commands {
        // SAFETY: `encode` made room for the payload.
        unsafe { command.encode(payload.len(), &mut packet).copy_from(payload.as_ptr(), payload.len()) };
    }
    let header = PacketHeader {
        version: VERSION,
        secret,
        len: packet.len() as u32,
        sequence: 1,
        ..PacketHeader::default()
    };
    packet[..HEADER_LEN].copy_from_slice(bytemuck::bytes_of(&header));
    packet
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn commands_survive_the_wire(commands in commands()) {
        let (target, packet) = (Target::new(), packet(&commands, SECRET));
        let decoded = target.rules().vet(&packet).unwrap().1.map(|(command, payload)| (command, payload.to_vec()));
        prop_assert_eq!(decoded.collect::<CommandList>(), commands);
        prop_assert_eq!(target.receive(&packet), (true, true));
    }

    #[test]
    fn an_update_takes_one_word_while_it_fits(add: bool, segment in 0..4usize, index_bits in 28..33u32, operand_bits in 22..27u32, less in 0..2u64) {
        let (index, operand) = ((1 << index_bits) - less, (1 << operand_bits) - less);
        let amo = Amo { op: if add { AmoOp::Add } else { AmoOp::Set }, width: Width::Eight, operand, compare: 0 };
        let update = Command::Atomic { place: Place { segment, offset: 8 * index as usize }, amo, fetch: false };
        let (packet, mut rules) = (packet(&vec![(update, vec![])], SECRET), Target::new().rules());
        rules.segments.0[segment].len = 1 << 40;
        prop_assert_eq!(packet.len() == HEADER_LEN + 8, index < 1 << 30 && operand < 1 << 24);
        prop_assert!(rules.vet(&packet).unwrap().1.eq([(update, &[][..])]));
    }

    #[test]
    fn a_packet_without_the_secret_is_dropped(commands in commands(), bit in 0..64u32) {
        let (target, packet) = (Target::new(), packet(&commands, SECRET ^ (1u64 << bit)));
        prop_assert_eq!(target.rules().vet(&packet).err(), Some(Refusal::Foreign));
        prop_assert_eq!(target.receive(&packet), (false, false));
    }

    #[test]
    fn a_truncated_packet_changes_nothing(commands in commands(), cut: prop::sample::Index) {
        let packet = packet(&commands, SECRET);
        prop_assert_eq!(Target::new().receive(&packet[..cut.index(packet.len())]), (false, false));
    }

    #[test]
    fn one_bad_command_refuses_all(mut commands in commands(), kind in 0..11usize) {
        let word = |offset| Command::Atomic {
            place: Place { segment: 0, offset },
            amo: Amo { op: AmoOp::Add, width: Width::Eight, operand: 1, compare: 0 },
            fetch: false,
        };
        let strided = |stride| Blocks { place: Place { segment: 0, offset: 16 }, block: 1, count: 3, stride };
        commands.push([
            put(0, SEGMENT_LEN - 7, 8),
            put(2, 0, 1),
            put(1, usize::MAX - 3, 8),
            (word(4), vec![]),
            (Command::MarkedSignal(SignalUpdate { place: Place { segment: 0, offset: SEGMENT_LEN }, add: true, value: 1 }), vec![]),
            (Command::Put(strided(-9)), vec![1; 3]),
            (Command::Get(strided(isize::MIN)), vec![]),
            (Command::Reply, vec![1; 8]),
            indexed(Action::Write, &[0, SEGMENT_LEN - 7, 8]),
            indexed(Action::Read, &[usize::MAX]),
            indexed(Action::Update(AmoOp::Add), &[8, 4]),
        ][kind].clone());
        prop_assert_eq!(Target::new().receive(&packet(&commands, SECRET)), (false, false));
    }

    /// `receive` itself asserts that refusals change nothing, and that the guard bytes stand.
    #[test]
    fn corruption_stays_inside_the_segments(commands in commands(), flips: [(prop::sample::Index, u8); 3]) {
        let mut packet = packet(&commands, SECRET);
        for (at, value) in flips {
            *at.get_mut(&mut packet[HEADER_LEN..]) = value;
        }
        let target = Target::new();
        let is_valid = target.rules().vet(&packet).is_ok();
        prop_assert!(is_valid || !target.receive(&packet).0);
        Target::new().receive(&packet);
    }
}
