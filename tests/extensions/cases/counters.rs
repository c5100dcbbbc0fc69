//! Counters and triggered puts.

use std::time::Duration;

use oneside::extensions::{Operation, Source};
use oneside::{ErrorKind, Result, World};

use super::{CaseFn, ring};

pub const CASES: &[CaseFn] =
    &[both_ends_count, triggers_keep_their_order, triggers_need_no_call, pins_outlast_handles];

fn both_ends_count(world: &World) -> Result<()> {
    let ([previous, next], endpoint) = (ring(world), world.endpoint()?);
    let (vector, target) = (world.alloc::<usize>(2)?, world.counter()?);
    let [reads, writes] = [Operation::Read, Operation::Write].map(|operation| endpoint.counter(operation));
    endpoint.put(&vector, next, 1, &[9], None)?;
    endpoint.put(&vector, next, 0, &[world.pe()], Some(&target))?;
    let mut got = [0; 2];
    endpoint.get(&vector, next, 0, &mut got, Some(&target))?;
    assert_eq!((got, reads.read(), writes.read(), writes.failures()), ([world.pe(), 9], 1, 2, 0));
    assert_eq!(target.wait(2)?, 2);
    endpoint.get(&vector, world.pe(), 0, &mut got, None)?;
    assert_eq!((got, reads.read(), target.read()), ([previous, 9], 2, 2));
    reads.reset();
    assert_eq!((reads.read(), writes.read()), (0, 2));
    let refused = endpoint.put(&vector, next, 0, &[0], Some(&reads)).unwrap_err();
    assert!(matches!(refused.kind(), ErrorKind::NotSymmetric { .. }));
    Ok(())
}

fn triggers_keep_their_order(world: &World) -> Result<()> {
    let ([_, next], endpoint, other) = (ring(world), world.endpoint()?, world.endpoint()?);
    let (vector, trigger) = (world.alloc::<u8>(6)?, other.counter(Operation::Write));
    // Each covers one element fewer than the one that should precede it, so every element shows one step.
    let post = |threshold, step: u8| {
        let source = Source::Owned(vec![step; 5 - usize::from(step)]);
        endpoint.put_triggered(&vector, next, step.into(), source, None, (&trigger, threshold))
    };
    let puts = [post(3, 4)?, post(2, 1)?, post(2, 2)?, post(1, 0)?, post(2, 3)?];
    let never = post(4, 0)?;
    assert!(!puts.iter().any(|put| put.is_ready()));
    (0..3).try_for_each(|_| other.put(&vector, next, 5, &[5], None))?;
    assert!(post(3, 4)?.is_ready());
    // What was reached is not lost to a reset.
    trigger.reset();
    assert!(puts.iter().all(|put| put.is_ready()));
    never.cancel();
    assert!(matches!(never.wait().unwrap_err().kind(), ErrorKind::Cancelled));
    let mut got = [9; 6];
    other.get(&vector, next, 0, &mut got, None)?;
    assert_eq!((got, endpoint.counter(Operation::Write).read()), ([0, 1, 2, 3, 4, 5], 6));
    Ok(())
}

/// A value goes round the ring while all PEs but the first are in a barrier.
fn triggers_need_no_call(world: &World) -> Result<()> {
    let ([_, next], endpoint) = (ring(world), world.endpoint()?);
    let (mut vector, arrived) = (world.alloc::<u64>(2)?, world.counter()?);
    let at = usize::from(next == 0);
    drop(endpoint.put_triggered(
        &vector,
        next,
        at,
        Source::Symmetric(&vector, 0..1),
        Some(&arrived),
        (&arrived, 1),
    )?);
    world.barrier();
    if world.pe() == 0 {
        endpoint.put(&vector, 0, 0, &[77], Some(&arrived))?;
        while arrived.read() < 2 {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
    world.barrier();
    world.exclusive(&mut vector, |world, mine| assert_eq!(mine, [77, if world.pe() == 0 { 77 } else { 0 }]));
    Ok(())
}

fn pins_outlast_handles(world: &World) -> Result<()> {
    let ([_, next], endpoint) = (ring(world), world.endpoint()?);
    let (old, writes) = (world.alloc::<u64>(1 << 16)?, endpoint.counter(Operation::Write));
    std::mem::forget(endpoint.put_triggered(
        &old,
        next,
        0,
        Source::Owned(vec![1; 1 << 16]),
        None,
        (&writes, 1),
    )?);
    drop(old);
    let mut new = world.alloc::<u64>(1 << 16)?;
    endpoint.put(&new, next, 0, &[0], None)?;
    writes.wait(2)?;
    world.exclusive(&mut new, |_, mine| assert!(mine.iter().all(|&word| word == 0)));
    Ok(())
}
