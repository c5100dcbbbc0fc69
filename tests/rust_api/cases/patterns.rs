//! Ranges, strides, vectors of pieces, global views, waits, channels and locks.

use oneside::{Cmp, Distribution, ErrorKind, Result, SignalOp, Strided, World};

use super::neighbours;

super::cases![ranges, strided, vectored, global_views, waits, channels, closed_channels, locks];

fn ranges(world: &World) -> Result<()> {
    let (vector, right) = (world.alloc::<u16>(6)?, neighbours(world).1);
    vector.put(right, ..2, &[1, 2])?;
    vector.put(right, 2..=3, &[3, 4])?;
    vector.put(right, 5.., &[6])?;
    vector.write(right, 4, 5)?;
    world.quiet()?;
    assert_eq!((vector.to_vec(right, ..)?, vector.read(right, 5)?), (vec![1, 2, 3, 4, 5, 6], 6));
    let refusal = vector.put(right, 1..4, &[0; 2]).unwrap_err();
    assert!(matches!(refusal.kind(), ErrorKind::LengthMismatch { range: 3, slice: 2 }));
    for (start, end) in [(3, 1), (0, 6), (8, 9), (0, usize::MAX), (usize::MAX, usize::MAX)] {
        assert!(vector.to_vec(right, start..=end).is_err(), "{start}..={end}");
    }
    assert!(vector.read(right, 6).is_err() && vector.write(right, 6, 0).is_err());
    Ok(())
}

fn strided(world: &World) -> Result<()> {
    let (vector, right) = (world.alloc::<u32>(10)?, neighbours(world).1);
    vector.put(right, Strided::new(0, 4).blocks_of(2), &[1, 2, 3, 4, 5, 6])?;
    for outside in [(1, 4, 2), (0, usize::MAX, 1), (usize::MAX, 1, 1), (0, 0, 1), (0, 4, 4), (0, 4, 0)] {
        let indices = Strided::new(outside.0, outside.1).blocks_of(outside.2);
        assert!(vector.put(right, indices, &[9; 6]).is_err(), "{outside:?}");
    }
    world.quiet()?;
    let mut column = [0; 3];
    vector.get(right, Strided::new(1, 4), &mut column)?;
    assert_eq!((column, vector.to_vec(right, ..)?), ([2, 4, 6], vec![1, 2, 0, 0, 3, 4, 0, 0, 5, 6]));
    Ok(())
}

fn vectored(world: &World) -> Result<()> {
    let (vector, right) = (world.alloc::<u8>(8)?, neighbours(world).1);
    assert!(vector.put_vectored(right, &[(3, b"no"), (7, b"no")]).is_err());
    vector.put_vectored(right, &[(5, b"xyz"), (0, b"ab"), (8, b"")])?;
    world.quiet()?;
    let (mut front, mut back) = ([9; 4], [9; 2]);
    vector.get_vectored(right, &mut [(1, &mut front), (6, &mut back)])?;
    assert_eq!((&front, &back), (b"b\0\0\0", b"yz"));
    Ok(())
}

fn global_views(world: &World) -> Result<()> {
    let (len, npes) = (23, world.npes());
    for (distribution, block) in [
        (Distribution::block(len, npes), len.div_ceil(npes)),
        (Distribution::cyclic(len, npes), 1),
        (Distribution::block_cyclic(len, npes, 5), 5),
    ] {
        let own: Vec<usize> = (0..len).filter(|index| index / block % npes == world.pe()).collect();
        assert!(distribution.indices(world.pe()).eq(own.iter().copied()));
        let mut vector = world.alloc::<usize>(distribution.part_len())?;
        let array = vector.global(distribution)?;
        if world.pe() == npes - 1 {
            array.put(2, &Vec::from_iter(2..len))?;
            array.write(1, 1)?;
        }
        world.barrier();
        let mut copy = [0; 20];
        array.get(3, &mut copy)?;
        assert!(copy.into_iter().eq(3..len));
        assert_eq!((array.read(1)?, array.atomic(22).load()?), (1, 22));
        assert!(
            array.read(len).is_err() && array.atomic(len).add(1).is_err() && array.put(22, &[0; 2]).is_err()
        );
        assert!(vector.global(Distribution::block(len * npes + 1, npes)).is_err());
        world.exclusive(&mut vector, |_, mine| assert_eq!(mine[..own.len()], own));
    }
    Ok(())
}

fn waits(world: &World) -> Result<()> {
    let (flags, signal, right) = (world.alloc::<i32>(4)?, world.signal()?, neighbours(world).1);
    assert_eq!((flags.test_any(.., Cmp::Lt, 0)?, flags.wait_any(2..2, Cmp::Lt, 0)?), (None, None));
    world.barrier();
    flags.atomic(right, 2).store(-3)?;
    signal.update(right, SignalOp::Set(u64::MAX))?;
    assert_eq!((flags.wait_any(1.., Cmp::Lt, 0)?, flags.wait_until(2, Cmp::Ne, 0)?), (Some(2), -3));
    assert_eq!(signal.wait_until(Cmp::Gt, 0), u64::MAX);
    assert!(flags.wait_until(4, Cmp::Eq, 0).is_err());
    Ok(())
}

fn channels(world: &World) -> Result<()> {
    let (left, right) = neighbours(world);
    let (mut sender, mut receiver) = world.channel::<usize>(right, 5)?;
    assert_eq!((sender.pe(), receiver.pe()), (right, left));
    let message = |pe: usize, round: usize| vec![100 * pe + round; round % 6];
    sender.send(&message(world.pe(), 0))?;
    for round in 0..13 {
        sender.send(&message(world.pe(), round + 1))?;
        let mut room = [0; 5];
        if round == 4 {
            assert!(receiver.recv(&mut room[..3]).is_err() && sender.send(&[0; 6]).is_err());
        }
        let len = receiver.recv(&mut room)?;
        assert_eq!(room[..len], message(left, round));
    }
    assert!(world.channel::<u8>(world.npes(), 1).is_err());
    assert_eq!(world.channel::<u8>(0, 1).is_ok(), world.npes() == 1);
    Ok(())
}

fn closed_channels(world: &World) -> Result<()> {
    let (mut sender, mut receiver) = world.channel::<u8>(neighbours(world).1, 1)?;
    sender.send(&[1])?;
    sender.send(&[2])?;
    drop(sender);
    assert_eq!((receiver.recv(&mut [0])?, receiver.recv(&mut [0])?), (1, 1));
    assert!(matches!(receiver.recv(&mut [0]).unwrap_err().kind(), ErrorKind::Disconnected { .. }));

    // With no credit, the third has to wait for the news.
    let (mut sender, _) = world.channel::<u8>(neighbours(world).1, 1)?;
    let refusal = (0..3).try_for_each(|_| sender.send(&[1])).unwrap_err();
    assert!(matches!(refusal.kind(), ErrorKind::Disconnected { .. }));
    Ok(())
}

fn locks(world: &World) -> Result<()> {
    let (lock, total) = (world.lock()?, world.cell::<usize>()?);
    for _ in 0..5 {
        let _guard = lock.lock()?;
        total.write(0, total.read(0)? + 1)?;
    }
    world.barrier();
    assert_eq!(total.atomic(0).load()?, 5 * world.npes());
    let guard = if world.pe() == 0 { Some(lock.try_lock()?.unwrap()) } else { None };
    world.barrier();
    assert!(lock.try_lock()?.is_none() && (guard.is_none() || lock.lock().is_err()));
    world.barrier();
    Ok(())
}
