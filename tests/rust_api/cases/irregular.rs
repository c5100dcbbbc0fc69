//! Collectives for irregular work, handlers that borrow, and the program's own errors.

use std::sync::atomic::{AtomicUsize, Ordering};

use oneside::{Error, Result, Team, World, op};

use super::scramble;

super::cases![votes, uneven_parts, questions, handlers_that_borrow, errors_of_the_program, lines];

fn votes(world: &World) -> Result<()> {
    let is_last = world.pe() + 1 == world.npes();
    assert_eq!(
        [world.all(true), world.all(!is_last), world.any(is_last), world.any(false)],
        [true, false, true, false]
    );
    assert_eq!(world.reduce([[world.pe(), 5]; 50], op::Max), [[world.npes() - 1, 5]; 50]);
    assert_eq!(world.scan([1.0, 0.5], op::Sum)[1], (world.pe() + 1) as f64 / 2.0);
    let place = std::thread::spawn(|| (oneside::pe(), oneside::npes())).join().unwrap();
    assert_eq!(place, (world.pe(), world.npes()));
    Ok(())
}

fn uneven_parts(world: &World) -> Result<()> {
    fn exchange(team: &Team<'_>) {
        // One part is more than a mailbox has credit for, and some are empty.
        let len = |from, to| if (from, to) == (1, 0) { 15_000 } else { scramble(from * 64 + to) % 4 };
        let part =
            |from, to| Vec::from_iter((0..len(from, to)).map(|nth| [from as u32, to as u32, nth as u32]));
        let received = team.alltoallv(&Vec::from_iter((0..team.npes()).map(|to| part(team.pe(), to))));
        assert!(received == Vec::from_iter((0..team.npes()).map(|from| part(from, team.pe()))));
    }
    exchange(world);
    exchange(&world.split_2d(2)?.1);
    let nothing: &[u128] = &[];
    assert_eq!(world.alltoallv(&vec![nothing; world.npes()]), vec![nothing; world.npes()]);
    Ok(())
}

fn questions(world: &World) -> Result<()> {
    let (me, npes, mut heard) = (world.pe(), world.npes(), Vec::new());
    // PE 0 asks nothing.
    let questions = |pe: usize| (0..20 * pe).map(move |nth| (scramble(pe + nth) % npes, nth as u16));
    let answers = world.ask(questions(me), |asker, nth| {
        heard.push((asker, nth));
        [me, asker, nth.into()]
    });
    assert!(answers.into_iter().eq(questions(me).map(|(pe, nth)| [pe, me, nth.into()])));
    let mine = |asker| questions(asker).filter(|question| question.0 == me).map(move |(_, nth)| (asker, nth));
    assert!(heard.into_iter().eq((0..npes).flat_map(mine)));
    Ok(())
}

fn handlers_that_borrow(world: &World) -> Result<()> {
    let (mut sums, map, replies) =
        (world.alloc::<usize>(1)?, world.hash_map::<u8, u8>()?, AtomicUsize::new(0));
    world.active_scope(
        |_, terms: &[usize]| {
            assert!(map.get(&0).is_err() && map.insert(0, 0).is_err() && map.local_len() == 0);
            sums.atomic(oneside::pe(), 0).add(terms[0]).unwrap();
            (terms[0] % 7 == 3).then(|| terms.to_vec())
        },
        |_, terms| _ = replies.fetch_add(terms[0], Ordering::Relaxed),
        |active| {
            (0..20).try_for_each(|term| (0..world.npes()).try_for_each(|pe| active.request(pe, &[term])))
        },
    )?;
    assert_eq!(replies.into_inner(), 30 * world.npes());
    world.exclusive(&mut sums, |_, mine| assert_eq!(mine, [190 * world.npes()]));
    Ok(())
}

fn errors_of_the_program(world: &World) -> Result<()> {
    #[derive(Debug, thiserror::Error)]
    enum OwnError {
        #[error(transparent)]
        Library(#[from] Error),
        #[error(transparent)]
        Number(#[from] std::num::ParseIntError),
    }
    let (vector, context) = (world.alloc::<u8>(2)?, world.context()?);
    let outcome = world.try_scope(|scope| {
        scope.write(&vector, world.pe(), 0, "7".parse()?)?;
        Ok(scope.write(&vector, world.pe(), 1, "700".parse()?)?)
    });
    assert!(matches!(outcome, Err(OwnError::Number(_))) && vector.to_vec(world.pe(), ..)? == [7, 0]);
    assert!(matches!(
        context.try_scope(|scope| Ok(scope.write(&vector, 0, 2, 0)?)),
        Err(OwnError::Library(_))
    ));
    let outcome = world.mailbox::<u8>()?.try_round(
        |sender| Ok(sender.send(world.pe(), b'x')?),
        |letter, _, _| Ok(char::from(letter).to_string().parse::<u8>().map(drop)?),
    );
    assert!(matches!(outcome, Err(OwnError::Number(_))));
    Ok(())
}

/// Each of these is on the line that its error names.
fn lines(world: &World) -> Result<()> {
    let (vector, cell, npes) = (world.alloc::<u64>(1)?, world.cell::<f32>()?, world.npes());
    let array = vector.global(oneside::Distribution::block(1, 1))?;
    for (line, error) in [
        (line!(), vector.read(0, 1).err()),
        (line!(), vector.put(npes, 0, &[1]).err()),
        (line!(), vector.to_vec(0, ..2).err()),
        (line!(), vector.atomic(0, 1).fetch_max(1).err()),
        (line!(), cell.write(npes, 0.0).err()),
        (line!(), array.read(1).err()),
        (line!(), array.get(1, &mut [0]).err()),
        (line!(), world.alloc::<u8>(usize::MAX).err()),
        (line!(), world.split_2d(0).err()),
        (line!(), world.scope(|scope| scope.write(&vector, 0, 1, 0)).err()),
    ] {
        let error = error.unwrap();
        assert_eq!(
            error.location().map(|place| (place.file(), place.line())),
            Some((file!(), line)),
            "{error}"
        );
    }
    Ok(())
}
