//! Tagged messages.

use oneside::extensions::{Filter, Operation};
use oneside::{ErrorKind, Result, World};

use super::{CaseFn, ring};

pub const CASES: &[CaseFn] =
    &[every_size_and_order, misfits, a_flood_keeps_its_order, many_into_one, abandoned];

pub const MIB: usize = 1 << 20;
pub const SIZES: [usize; 7] = [1, 63, 4096, 16 << 10, (16 << 10) + 1, (128 << 10) + 3, MIB];
pub const ANY: Filter = Filter { pe: None, tag: None };

fn tagged(tag: u64) -> Filter {
    Filter { tag: Some(tag), ..ANY }
}

pub fn pattern(pe: usize, len: usize) -> Vec<u8> {
    let mut bytes = (0..251).map(|index| (index + pe + len) as u8).collect::<Vec<_>>().repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes
}

fn every_size_and_order(world: &World) -> Result<()> {
    let ([previous, next], me, endpoint) = (ring(world), world.pe(), world.endpoint()?);
    for len in SIZES {
        let early = endpoint.start_receive(tagged(1), vec![0xee_u8; len + 1])?;
        world.barrier();
        let sending = endpoint.start_send(next, 1, pattern(me, len))?;
        let (message, buffer) = early.wait()?;
        assert_eq!((message.pe, message.tag, message.len), (previous, 1, len));
        assert!(buffer[..len] == pattern(previous, len) && buffer[len] == 0xee);
        assert!(sending.wait()? == pattern(me, len));

        endpoint.send(next, 2, &pattern(me, len))?;
        endpoint.send(me, 3, &pattern(9, len))?;
        world.barrier();
        let mut buffer = vec![0_u8; len];
        assert_eq!(endpoint.receive(tagged(3), &mut buffer)?.pe, me);
        assert!(buffer == pattern(9, len));
        assert_eq!(endpoint.receive(Filter { pe: Some(previous), tag: None }, &mut buffer)?.tag, 2);
        assert!(buffer == pattern(previous, len));
    }
    for operation in [Operation::Send, Operation::Receive] {
        assert_eq!(endpoint.counter(operation).read(), 3 * SIZES.len() as u64);
    }
    Ok(())
}

fn misfits(world: &World) -> Result<()> {
    let ([previous, next], endpoint) = (ring(world), world.endpoint()?);
    for len in SIZES {
        endpoint.send(next, 0, &pattern(0, len))?;
        let mut buffer = vec![0xee_u8; len];
        let error = endpoint.receive(ANY, &mut buffer[..len / 2]).unwrap_err();
        let ErrorKind::Truncated { pe, kept, lost, .. } = *error.kind() else { panic!("{error}") };
        assert_eq!((pe, kept, lost), (previous, len / 2, len - len / 2));
        assert!(buffer[..kept] == pattern(0, len)[..kept] && buffer[kept..] == vec![0xee; lost]);
    }
    endpoint.send(next, 0, &[1_u8; 5])?;
    let error = endpoint.receive(ANY, &mut [0_u32; 2]).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::WrongLength { len: 5, size: 4, .. }));
    assert_eq!(endpoint.counter(Operation::Receive).failures(), SIZES.len() as u64 + 1);
    Ok(())
}

/// More than the credit, so that short messages go by both protocols.
fn a_flood_keeps_its_order(world: &World) -> Result<()> {
    let ([_, next], endpoint) = (ring(world), world.endpoint()?);
    (0..80).try_for_each(|number| endpoint.send(next, 0, &[number; 1000]))?;
    world.barrier();
    for number in 0..80 {
        let mut buffer = [-1; 1000];
        endpoint.receive(ANY, &mut buffer)?;
        assert_eq!(buffer, [number; 1000]);
    }
    Ok(())
}

fn many_into_one(world: &World) -> Result<()> {
    const LENS: [usize; 3] = [5000, 1, 7];
    let (endpoint, all) = (world.endpoint()?, world.npes() * LENS.iter().sum::<usize>());
    (0..3)
        .try_for_each(|tag| endpoint.send(0, tag, &vec![world.pe() as u64 * 3 + tag; LENS[tag as usize]]))?;
    if world.pe() == 0 {
        let mut buffer = endpoint.multi_receive(ANY, vec![u64::MAX; all + 2], 3)?;
        let (mut used, mut tags) = (0, vec![0; world.npes()]);
        while let Some((message, elements)) = buffer.wait().transpose()? {
            assert_eq!((message.at, message.tag), (used, tags[message.pe]));
            assert!(elements == vec![message.pe as u64 * 3 + message.tag; LENS[message.tag as usize]]);
            (used, tags[message.pe]) = (used + message.len, message.tag + 1);
        }
        assert_eq!(buffer.into_buffer()[used..], [u64::MAX; 2]);
    }
    Ok(())
}

fn abandoned(world: &World) -> Result<()> {
    let ([_, next], endpoint) = (ring(world), world.endpoint()?);
    drop(endpoint.start_receive(ANY, vec![0_u8; MIB])?);
    std::mem::forget(endpoint.start_receive(tagged(8), vec![0_u8; MIB])?);
    world.barrier();
    std::mem::forget(endpoint.start_send(next, 8, pattern(0, MIB))?);
    drop(endpoint.start_send(next, 9, pattern(1, MIB))?);
    let (message, buffer) = endpoint.start_receive(ANY, vec![0_u8; MIB])?.wait()?;
    assert!(message.tag == 9 && buffer == pattern(1, MIB));
    endpoint.counter(Operation::Receive).wait(2).map(drop)
}
