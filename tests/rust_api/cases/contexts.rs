//! Contexts and scopes. An epoch quiets only the default context, so each case shows that its scope did the rest.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use oneside::{Cmp, Result, SignalOp, Strided, World};

use super::neighbours;

super::cases![scopes_complete, unwinding_completes, a_context_for_each_thread, a_context_of_a_team];

fn scopes_complete(world: &World) -> Result<()> {
    let (left, right) = neighbours(world);
    let (mut vector, signal, context) = (world.alloc::<usize>(6)?, world.signal()?, world.context()?);
    let (source, mut copy, mut old) = ([world.pe() + 1; 2], [0; 6], 0);
    context.set_batching(true)?;
    context.scope(|scope| {
        scope.put(&vector, right, Strided::new(0, 2), &source)?;
        scope.write(&vector, right, 1, 7)?;
        scope.fence()?;
        scope.atomic(&vector, right, 3).add(8)?;
        scope.put_signal(&vector, right, 4, &source, &signal, SignalOp::Set(1))
    })?;
    std::mem::forget(context);
    world.exclusive(&mut vector, |_, mine| assert_eq!(mine, [left + 1, 7, left + 1, 8, left + 1, left + 1]));
    signal.wait_until(Cmp::Eq, 1);
    world.scope(|scope| scope.get(&vector, right, .., &mut copy))?;
    world.scope(|scope| scope.fetch_add(&vector, right, 3, 1, &mut old))?;
    assert_eq!((copy[0], copy[1], old, vector.read(right, 3)?), (world.pe() + 1, 7, 8, 9));
    Ok(())
}

fn unwinding_completes(world: &World) -> Result<()> {
    let (mut vector, context) = (world.alloc::<u64>(100)?, world.private_context()?);
    let caught = catch_unwind(AssertUnwindSafe(|| {
        context.scope::<()>(|scope| {
            (0..100).for_each(|at| scope.write(&vector, neighbours(world).1, at, 1).unwrap());
            resume_unwind(Box::new(()))
        })
    }));
    assert!(caught.is_err());
    world.exclusive(&mut vector, |_, mine| assert_eq!(mine, [1; 100]));
    Ok(())
}

fn a_context_for_each_thread(world: &World) -> Result<()> {
    let (mut vector, right) = (world.alloc::<u32>(2)?, neighbours(world).1);
    let (private, shared, default) = (world.private_context()?, world.context()?, world.default_context());
    std::thread::scope(|threads| {
        let vector = &vector;
        threads.spawn(move || private.scope(|scope| scope.write(vector, right, 0, 5)).unwrap());
        for context in [&shared, &shared, &default] {
            threads.spawn(move || {
                context.scope(|scope| scope.atomic(vector, right, 1).add(1)).unwrap();
                context.quiet_pe(right).unwrap();
            });
        }
    });
    world.exclusive(&mut vector, |_, mine| assert_eq!(mine, [5, 3]));
    Ok(())
}

fn a_context_of_a_team(world: &World) -> Result<()> {
    let mut vector = world.alloc::<usize>(1)?;
    let backwards = world.split(world.npes() - 1, -1, world.npes())?.unwrap();
    backwards.context()?.scope(|scope| scope.write(&vector, world.pe(), 0, world.pe()))?;
    world.exclusive(&mut vector, |_, mine| assert_eq!(mine, [backwards.pe()]));
    Ok(())
}
