//! PEs that disagree about the containers, or fail inside them, end the job. Others may differ as they like.

use std::panic::{AssertUnwindSafe, catch_unwind};

use oneside::testing::Launch;
use oneside::{ArrayLayout, Distribution, Result, World, op};
use oneside_test_kit::{SHM, TCP, can_run};

const MISMATCH: &str = "is in a different collective";

type Misuse = fn(&World, usize) -> Result<()>;

fn ignore<T>(_: T) -> Result<()> {
    Ok(())
}

/// Each is given this PE's number, of two. No file of these names is ever made.
const MISUSES: &[(&str, Misuse)] = &[
    (MISMATCH, |world, me| {
        let vectors = [world.alloc::<u8>(1)?, world.alloc::<u8>(1)?];
        vectors[me].global(Distribution::block(2, 2))?.save(world, "/none/a")
    }),
    (MISMATCH, |world, me| {
        world.alloc::<u8>(1)?.global(Distribution::block(2, 2))?.save(world, ["/none/a", "/none/b"][me])
    }),
    (MISMATCH, |world, me| {
        world.alloc::<u8>(2)?.global(Distribution::block_cyclic(4, 2, 1 + me))?.load(world, "/none/a")
    }),
    (MISMATCH, |world, me| {
        let array = world.array::<u8, 1>([2])?;
        if me == 0 { array.save(world, "/none/a") } else { array.load(world, "/none/a") }
    }),
    (MISMATCH, |world, me| {
        let layout = ArrayLayout::new([4]).halo(1);
        [world.array::<u8, 1>(layout)?, world.array(layout)?][me].exchange_halo(world);
        Ok(())
    }),
    (MISMATCH, |world, me| {
        let mut array = world.array::<u8, 1>(ArrayLayout::new([4]).halo(1))?;
        if me == 0 {
            array.exchange_halo(world)
        } else {
            array.exclusive(world, |_, _| ())
        }
        Ok(())
    }),
    (MISMATCH, |world, me| {
        let mut array = world.array::<u8, 1>([4])?;
        if me == 0 {
            array.frozen(world, |_, _, _| ())
        } else {
            array.exclusive(world, |_, _| ())
        }
        Ok(())
    }),
    // One PE begins an epoch on the vector that the other's handler has borrowed.
    (MISMATCH, |world, me| {
        let (mut lent, other) = (world.alloc::<u8>(1)?, world.alloc::<u8>(1)?);
        let write = |vector: &oneside::SymVec<'_, u8>| vector.write(1, 0, 1).err().map(|_| vec![0u8]);
        if me == 0 {
            world.active_scope(|_, _: &[u8]| write(&lent), |_, _| (), |active| active.request(0, &[]))
        } else {
            world.active_scope(
                |_, _: &[u8]| write(&other),
                |_, _| (),
                |_| world.exclusive(&mut lent, |_, _| Ok(())),
            )
        }
    }),
    // The program cannot catch a panic that would free what a handler borrows.
    ("the PE panicked", |world, me| {
        let scope = || world.active_scope(|_, _: &[u8]| None::<Vec<u8>>, |_, _| (), |_| assert_eq!(me, 0));
        ignore(catch_unwind(AssertUnwindSafe(scope)))
    }),
    ("the PE panicked", |world, _| {
        let ask = || world.ask([(1, 0u8)], |_, _| -> u8 { panic!("no answer") });
        ignore(catch_unwind(AssertUnwindSafe(ask)))
    }),
    ("PE 2 is out of range", |world, me| ignore(world.ask([(2 * me, 0u8)], |_, question| question))),
    ("the number of parts is 3", |world, me| ignore(world.alltoallv(&vec![[0u8]; 2 + me]))),
    (concat!("(at ", file!()), |world, me| world.alloc::<u8>(me).map(drop)),
    (concat!("(at ", file!()), |world, me| ignore(if me == 0 { world.all(true) } else { world.any(true) })),
];

fn launch(settings: &[(&str, &str)]) -> Launch {
    Launch::new(2).env("SHMEM_SYMMETRIC_SIZE", "4M").envs(settings)
}

#[test]
fn each_misuse_ends_the_job() {
    for (nth, (expected, misuse)) in MISUSES.iter().enumerate() {
        launch(SHM).fails_with(expected, |world| -> Result<()> {
            misuse(world, world.pe())?;
            world.barrier();
            world.exit(0);
        });
        if nth % 7 == 0 && can_run(TCP) {
            launch(TCP).fails_with(expected, |world| misuse(world, world.pe()));
        }
    }
}

/// A view is local, so each PE may have its own. Every access still stays in the vector.
#[test]
fn distributions_may_differ() {
    for settings in [SHM, TCP].into_iter().filter(|settings| can_run(settings)) {
        launch(settings).run(|world| -> Result<()> {
            let [mut before, mut vector, mut after] =
                [world.alloc::<u64>(8)?, world.alloc(8)?, world.alloc(8)?];
            let view =
                [Distribution::block_cyclic(16, 2, 8), Distribution::block_cyclic(8, 1, 3)][world.pe()];
            vector.global(view)?.scatter_add(&Vec::from_iter(0..view.len()), &vec![1; view.len()])?;
            assert!(vector.global(Distribution::block_cyclic(16, 2, 9)).is_err());
            world.exclusive(&mut vector, |world, mine| assert_eq!(mine, [2 - world.pe() as u64; 8]));
            for guard in [&mut before, &mut after] {
                world.exclusive(guard, |_, mine| assert_eq!(mine, [0; 8]));
            }
            Ok(())
        });
    }
}

/// One PE forgets its map, uses it in an epoch, and returns with updates held back.
#[test]
fn a_map_outlasts_any_pe_s_use_of_it() {
    launch(SHM).run(|world| -> Result<()> {
        let (map, mut vector) = (world.hash_map::<u32, u32>()?, world.alloc::<u8>(1)?);
        let keys = Vec::from_iter(0..20);
        world.exclusive(&mut vector, |_, _| map.update_many(&keys, &keys, op::Sum))?;
        let failing = AssertUnwindSafe(|| map.update(1, 1, |_, _| panic!("in the operator")));
        assert!(catch_unwind(failing).is_err());
        if world.pe() == 0 {
            std::mem::forget(map);
            return Ok(());
        }
        assert_eq!(map.get_many(&keys)?[19], Some(38));
        map.insert_many(&keys, &keys)
    });
}
