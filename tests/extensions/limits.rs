//! Cases that need a job of their own: bounds, failures and misbehaviour.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use oneside::extensions::{Operation, Source};
use oneside::{ErrorKind, Result, op};
use oneside_test_kit::{TCP, can_run};

use crate::cases::handlers::chains_of_items;
use crate::cases::messages::{ANY, MIB, SIZES, pattern};
use crate::cases::ring;
use crate::launch;

#[test]
fn an_epoch_refuses_a_pinned_vector() {
    launch(2, &[]).fails_with("a triggered put", |world| -> Result<()> {
        let (endpoint, mut vector, trigger) = (world.endpoint()?, world.alloc::<u8>(1)?, world.counter()?);
        if world.pe() == 1 {
            std::mem::forget(endpoint.put_triggered(
                &vector,
                0,
                0,
                Source::Owned(vec![1]),
                None,
                (&trigger, 1),
            )?);
        }
        world.exclusive(&mut vector, |_, _| std::process::exit(0))
    });
}

#[test]
fn failures_are_counted_exactly() {
    if !can_run(TCP) {
        return;
    }
    launch(2, TCP).env("SHMEM_FAULTS", "seed=5,error=0.3").env("SHMEM_OFI_RETRANSMITS", "0").run(
        |world| -> Result<()> {
            let ([_, next], endpoint, vector) = (ring(world), world.endpoint()?, world.alloc::<u8>(1 << 16)?);
            let mut buffer = vec![0; 1 << 16];
            for operation in [Operation::Read, Operation::Write] {
                let mut attempt = || match operation {
                    Operation::Read => endpoint.get(&vector, next, 0, &mut buffer, None),
                    _ => endpoint.put(&vector, next, 0, &buffer, None),
                };
                let (failed, counter) =
                    ((0..100).filter(|_| attempt().is_err()).count() as u64, endpoint.counter(operation));
                assert!(failed > 0, "no {operation:?} failed");
                assert_eq!((counter.read(), counter.failures()), (100 - failed, failed));
                assert!(matches!(counter.wait(100).unwrap_err().kind(), ErrorKind::CountedFailure { .. }));
            }
            Ok(())
        },
    );
}

#[test]
fn rounds_end_through_a_deeper_tree() {
    launch(11, &[]).run(chains_of_items);
}

#[test]
fn misbehaviour_ends_the_job() {
    launch(2, &[]).fails_with("different", |world| match world.pe() {
        0 => world.mailbox::<u32>().map(drop),
        _ => world.mailbox::<f32>().map(drop),
    });
    launch(2, &[]).fails_with("different", |world| {
        let mut mailbox = world.mailbox::<u8>()?;
        if world.pe() == 0 { mailbox.round(|_| Ok(()), |_, _, _| Ok(())) } else { Ok(()) }
    });
    launch(2, &[]).fails_with("round: the PE panicked", |world| {
        world.mailbox()?.round(|sender| sender.send(0, 1_u8), |_, _, _| panic!("on purpose"))
    });
    launch(2, &[]).fails_with("a handler: the PE panicked", |world| {
        world.active::<u8, u8>(|_, _| panic!("on purpose"), |_, _| ()).request(0, &[])
    });
}

#[test]
fn a_sender_keeps_64_mib_and_then_waits() {
    launch(2, &[]).run(|world| -> Result<()> {
        let (endpoint, mut buffer, returned) = (world.endpoint()?, vec![0_u8; MIB], AtomicBool::new(false));
        if world.pe() == 1 {
            world.barrier();
            return (0..65).try_for_each(|_| endpoint.receive(ANY, &mut buffer[..1]).map(drop).or(Ok(())));
        }
        (0..64).try_for_each(|_| endpoint.send(1, 0, &buffer))?;
        endpoint.send(0, 0, &buffer)?;
        std::thread::scope(|scope| {
            scope.spawn(|| returned.store(endpoint.send(1, 0, &buffer).is_ok(), Ordering::SeqCst));
            std::thread::sleep(Duration::from_millis(100));
            assert!(!returned.load(Ordering::SeqCst));
            world.barrier();
        });
        assert!(returned.into_inner());
        Ok(())
    });
}

/// From symmetric memory a long message moves by an RMA read, which can fail.
#[test]
fn a_failed_rendezvous_is_never_silent() {
    if !can_run(TCP) {
        return;
    }
    launch(2, TCP).env("SHMEM_FAULTS", "seed=2,error=0.3,drop=0.2").env("SHMEM_OFI_RETRANSMITS", "0").run(
        |world| -> Result<()> {
            let ([previous, next], endpoint, mut vector) =
                (ring(world), world.endpoint()?, world.alloc::<u8>(MIB)?);
            world.exclusive(&mut vector, |world, mine| -> Result<()> {
                for len in SIZES.repeat(10) {
                    let receiving = endpoint.start_receive(ANY, vec![0_u8; len])?;
                    mine[..len].copy_from_slice(&pattern(world.pe(), len));
                    world.barrier();
                    let _counted = endpoint.send(next, 0, &mine[..len]);
                    match receiving.wait() {
                        Ok((_, buffer)) => assert!(buffer == pattern(previous, len)),
                        Err(error) => {
                            assert!(matches!(error.kind(), ErrorKind::Transport(_)) && len > 16 << 10)
                        }
                    }
                }
                Ok(())
            })?;
            let [sends, receives] = [Operation::Send, Operation::Receive].map(|operation| {
                let counter = endpoint.counter(operation);
                assert_eq!(counter.read() + counter.failures(), 70);
                world.reduce(counter.failures(), op::Sum)
            });
            assert!(sends > 0 && sends == receives);
            Ok(())
        },
    );
}
