//! Teams, and every collective on each kind of them.

use oneside::{Result, Team, World, op};

super::cases![on_the_world, on_other_teams, teams_in_threads, on_a_part];

fn every_collective(team: &Team, len: usize) {
    let (me, npes) = (team.pe(), team.npes());
    let own = |pe: usize| (0..len).map(|index| pe * 1000 + index).collect::<Vec<_>>();
    let sums =
        |pes: usize| (0..len).map(|index| (0..pes).map(|pe| pe * 1000 + index).sum()).collect::<Vec<usize>>();
    let after = |collective: &dyn Fn(&mut [usize])| {
        let mut values = own(me);
        collective(&mut values);
        values
    };
    assert!(after(&|values| team.broadcast_slice(npes - 1, values)) == own(npes - 1));
    assert!(after(&|values| team.reduce_slice(values, op::Sum)) == sums(npes));
    assert!(after(&|values| team.scan_slice(values, |a: usize, b: usize| a + b)) == sums(me + 1));
    assert!(after(&|values| team.exclusive_scan_slice(values, op::Sum)) == sums(me));
    let some = |pe: usize| own(pe)[..len * (pe % 3) / 2].to_vec();
    assert!(team.collect(&some(me)) == (0..npes).flat_map(some).collect::<Vec<_>>());
    let runs = |run: &dyn Fn(usize) -> usize| (0..npes).flat_map(|pe| own(run(pe))).collect::<Vec<_>>();
    let mut dest = vec![0; npes * len];
    team.alltoall(&runs(&|to| me * npes + to), &mut dest);
    assert!(dest == runs(&|from| from * npes + me));
}

fn on_the_world(world: &World) -> Result<()> {
    [0, 1, 5000].into_iter().for_each(|len| every_collective(world, len));
    let (me, npes) = (world.pe(), world.npes());
    assert_eq!((world.broadcast(0, me + 7), world.all_gather(me)), (7, Vec::from_iter(0..npes)));
    assert_eq!((world.scan(1, op::Sum), world.exclusive_scan(1, op::Sum)), (me + 1, me));
    assert_eq!(
        (world.reduce(me as f64, op::Max), world.reduce(2u64, op::Prod)),
        (npes as f64 - 1.0, 1 << npes)
    );
    let bounds = |a: [usize; 3], b: [usize; 3]| [a[0].min(b[0]), a[1].max(b[1]), a[2] + b[2]];
    assert_eq!(world.reduce([me, me, 1], bounds), [0, npes - 1, npes]);

    let mut dest = vec![9; 3 * npes - 2];
    world.alltoall_strided((&[me, 99].repeat(npes), 2), (&mut dest, 3), 1);
    assert!(dest.iter().enumerate().all(|(at, &value)| value == if at % 3 == 0 { at / 3 } else { 9 }));
    Ok(())
}

fn on_other_teams(world: &World) -> Result<()> {
    let evens = world.split(0, 2, world.npes().div_ceil(2))?;
    assert_eq!(evens.as_ref().map(Team::pe), world.pe().is_multiple_of(2).then_some(world.pe() / 2));
    if let Some(evens) = &evens {
        assert_eq!((evens.translate(evens.pe(), world), world.translate(1, evens)), (Some(world.pe()), None));
        every_collective(evens, 3);
    }
    let shared = world.shared_team();
    assert_eq!(shared.translate(shared.pe(), world), Some(world.pe()));
    every_collective(&shared, 3);
    assert!(world.split(0, 1, world.npes() + 1).is_err() && world.split_2d(0).is_err());
    Ok(())
}

fn teams_in_threads(world: &World) -> Result<()> {
    let (row, column) = world.split_2d(2)?;
    assert_eq!((row.pe(), column.pe()), (world.pe() % 2, world.pe() / 2));
    std::thread::scope(|threads| {
        threads.spawn(move || every_collective(&row, 2));
        threads.spawn(move || every_collective(&column, 2));
        world.sync();
    });
    Ok(())
}

/// Other PEs then use the slice in place.
fn on_a_part(world: &World) -> Result<()> {
    let mut vector = world.alloc::<usize>(40_000)?;
    world.exclusive(&mut vector, |world, mine| {
        mine.fill(1);
        world.reduce_slice(mine, op::Sum);
        assert!(mine.iter().all(|&sum| sum == world.npes()));
    });
    Ok(())
}
