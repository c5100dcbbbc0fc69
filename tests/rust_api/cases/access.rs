//! Puts, gets, atomics and signals.

use oneside::{Cmp, ErrorKind, Pod, Result, SignalOp, World, Zeroable, op};

use super::neighbours;

super::cases![sizes, own_structs, refusals, contended_atomics, every_atomic, signal_follows_payload, threads];

fn sizes(world: &World) -> Result<()> {
    let (left, right) = neighbours(world);
    for len in [0, 1, 7, 64, 4097, 300_000] {
        let bytes = |pe: usize| (0..len).map(|index| (index % 251 + pe + 1) as u8).collect::<Vec<_>>();
        let mut vector = world.alloc::<u8>(len + 2)?;
        vector.put(right, 1, &bytes(world.pe()))?;
        world.frozen(&mut vector, |world, mine, reader| {
            assert!(mine == [&[0], &bytes(left)[..], &[0]].concat());
            let mut back = vec![0; len];
            reader.get(right, 1, &mut back).map(|()| assert!(back == bytes(world.pe())))
        })?;
    }
    Ok(())
}

fn own_structs(world: &World) -> Result<()> {
    #[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
    #[repr(C, align(32))]
    struct Particle {
        place: [f64; 3],
        owner: usize,
    }
    let (left, right) = neighbours(world);
    let particle = |owner| Particle { place: [0.5, owner as f64, -1.0], owner };
    let mut vector = world.alloc::<Particle>(2)?;
    vector.put(right, 1, &[particle(world.pe())])?;
    world.exclusive(&mut vector, |_, mine| {
        assert!(mine.as_ptr().is_aligned());
        assert_eq!(mine, [Particle::zeroed(), particle(left)]);
    });
    Ok(())
}

fn refusals(world: &World) -> Result<()> {
    let vector = world.alloc::<u64>(4)?;
    for outcome in [
        vector.put(0, 3, &[1, 2]),
        vector.put(0, usize::MAX, &[1, 2]),
        vector.get(0, 5, &mut []),
        vector.atomic(0, 4).add(1),
    ] {
        assert!(matches!(outcome.unwrap_err().kind(), ErrorKind::OutOfBounds { len: 4, .. }));
    }
    for outcome in [vector.put(world.npes(), 0, &[1]), vector.atomic(usize::MAX, 0).store(1)] {
        assert!(matches!(outcome.unwrap_err().kind(), ErrorKind::NoSuchPe { .. }));
    }
    Ok(())
}

fn contended_atomics(world: &World) -> Result<()> {
    let next = world.alloc::<usize>(1)?;
    let tickets = (0..20).map(|_| next.atomic(0, 0).fetch_add(1)).sum::<Result<usize>>()?;
    assert_eq!(world.reduce(tickets, op::Sum), (0..20 * world.npes()).sum::<usize>());
    Ok(())
}

fn every_atomic(world: &World) -> Result<()> {
    let (words, floats) = (world.alloc::<i32>(1)?, world.alloc::<f64>(1)?);
    let (word, float) = (words.atomic(neighbours(world).1, 0), floats.atomic(neighbours(world).1, 0));
    let olds = [
        word.swap(-1)?,
        word.fetch_and(0b110)?,
        word.fetch_or(0b011)?,
        word.fetch_xor(0b010)?,
        word.compare_swap(4, 0)?,
        word.compare_swap(5, i32::MAX)?,
        word.fetch_add(1)?,
        word.load()?,
    ];
    assert_eq!(olds, [0, -1, 6, 7, 5, 5, i32::MAX, i32::MIN]);
    for update in [&|| word.store(12), &|| word.and(6), &|| word.or(5), &|| word.xor(3), &|| word.add(4)]
        as [&dyn Fn() -> Result<()>; 5]
    {
        update()?;
        world.quiet()?;
    }
    assert_eq!((word.load()?, float.swap(2.5)?, float.load()?), (10, 0.0, 2.5));
    Ok(())
}

fn signal_follows_payload(world: &World) -> Result<()> {
    let (left, right) = neighbours(world);
    let (vector, signal) = (world.alloc::<usize>(5000)?, world.signal()?);
    for round in 0..5 {
        vector.put_signal(right, 1000 * round, &[world.pe() + round + 1; 1000], &signal, SignalOp::Add(1))?;
        world.fence()?;
        signal.wait_until(Cmp::Gt, round as u64);
        let mut arrived = [0; 1000];
        vector.get(world.pe(), 1000 * round, &mut arrived)?;
        assert!(arrived == [left + round + 1; 1000]);
    }
    assert_eq!(signal.fetch(), 5);
    Ok(())
}

fn threads(world: &World) -> Result<()> {
    let (mut counts, right) = (world.alloc::<u32>(1)?, neighbours(world).1);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..50).for_each(|_| counts.atomic(right, 0).add(1).unwrap()));
        }
    });
    world.exclusive(&mut counts, |_, mine| assert_eq!(mine, [150]));
    Ok(())
}
