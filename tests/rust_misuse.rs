//! PEs that misbehave in safe code. Each ends the job with a message: none hangs, crashes or runs on.

#![forbid(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};

use oneside::testing::Launch;
use oneside::{Result, World, op};
use oneside_test_kit::{SHM, TCP, can_run};

const MISMATCH: &str = "is in a different collective, or in this one with different arguments";

/// Three PEs, on each transport.
fn launches() -> impl Iterator<Item = Launch> {
    let launch = |settings| Launch::new(3).env("SHMEM_SYMMETRIC_SIZE", "16M").envs(settings);
    [SHM, TCP].into_iter().filter(|settings| can_run(settings)).map(launch)
}

/// In each body, `odd` is true on one PE.
macro_rules! misuses {
    ($($name:ident: $expected:expr, |$world:ident, $odd:ident| $body:block)*) => {$(
        #[allow(unreachable_code, reason = "an abort marks what no PE may reach")]
        #[test]
        fn $name() {
            fn body($world: &World, $odd: bool) -> Result<()> {
                $body;
                Ok(())
            }
            for launch in launches() {
                launch.fails_with($expected, |world| body(world, world.pe() == 1));
            }
        }
    )*};
}

misuses! {
    different_lengths: MISMATCH, |world, odd| { world.alloc::<u64>(if odd { 1 } else { 1000 })?; }
    different_types: MISMATCH, |world, odd| {
        if odd { drop(world.alloc::<f64>(1)?) } else { drop(world.alloc::<u64>(1)?) }
    }
    different_vectors: MISMATCH, |world, odd| {
        let (mut a, mut b) = (world.alloc::<u8>(1)?, world.alloc::<u8>(1)?);
        world.exclusive(if odd { &mut a } else { &mut b }, |_, _| std::process::abort());
    }
    different_epochs: MISMATCH, |world, odd| {
        let mut vector = world.alloc::<u8>(1)?;
        if odd {
            world.frozen(&mut vector, |_, _, _| std::process::abort());
        }
        world.exclusive(&mut vector, |_, _| std::process::abort());
    }
    barriers_in_place_of_an_epoch: MISMATCH, |world, odd| {
        let mut vector = world.alloc::<u8>(1)?;
        if odd {
            world.barrier();
            std::process::abort();
        }
        world.exclusive(&mut vector, |_, _| std::process::abort());
    }
    different_roots: MISMATCH, |world, odd| { world.broadcast(usize::from(odd), 0u8); std::process::abort(); }
    a_scan_among_broadcasts: MISMATCH, |world, odd| {
        if odd { world.scan(1, op::Sum) } else { world.broadcast(1, 1) };
    }
    different_operators: MISMATCH, |world, odd| {
        if odd { world.reduce(1, op::Sum) } else { world.reduce(1, op::Max) };
    }
    different_slices: MISMATCH, |world, odd| { world.reduce_slice(&mut vec![0u8; if odd { 1 } else { 9999 }], op::Or) }
    different_splits: MISMATCH, |world, odd| { world.split(0, 1, if odd { 4 } else { 3 })?; }
    an_early_return: MISMATCH, |world, odd| { if !odd { world.broadcast(1, 0u8); } }
    a_root_out_of_range: "broadcast: PE 3 is out of range", |world, _odd| { world.broadcast(3, 0u8); }
    a_short_alltoall: "PE 1: alltoall: the pair of lengths is (3, 2)", |world, odd| {
        world.alltoall(&[0u8; 3], &mut vec![0; if odd { 2 } else { 3 }])
    }
    a_panic: "PE 1: run: the PE panicked", |world, odd| { assert!(!odd); world.barrier() }
    an_error: "PE 1: run: 1 elements at index 1 do not fit", |world, odd| {
        world.alloc::<u8>(1)?.write(0, usize::from(odd), 0)?
    }
    a_panic_caught_outside_an_epoch: "PE 1: exclusive: the PE panicked", |world, odd| {
        let mut vector = world.alloc::<u8>(1)?;
        let _ = catch_unwind(AssertUnwindSafe(|| world.exclusive(&mut vector, |_, _| assert!(!odd))));
    }
    a_panic_in_an_operator: "reduce: the PE panicked", |world, _odd| {
        let _ = catch_unwind(AssertUnwindSafe(|| world.reduce(1u8, |_: u8, _: u8| -> u8 { panic!() })));
    }
    a_second_world: "already inside `run`", |_world, odd| { if odd { oneside::run(|_| ()) } }
}

#[test]
fn exit_ends_pes_that_are_waiting() {
    Launch::new(3).fails_with("last words", |world| {
        if world.pe() == 1 {
            print!("last words");
            world.exit(3);
        }
        world.signal().map(drop)
    });
}

#[test]
fn a_forgotten_vector_keeps_its_block() {
    Launch::new(2).env("SHMEM_SYMMETRIC_SIZE", "16M").run(|world| -> Result<()> {
        let vector = world.alloc::<u8>(10 << 20)?;
        if world.pe() == 1 {
            std::mem::forget(vector)
        } else {
            drop(vector)
        }
        assert!(world.alloc::<u8>(10 << 20).is_err());
        Ok(())
    });
}

#[test]
#[should_panic(expected = "the job failed")]
fn a_launch_that_runs_no_test_fails() {
    let misnamed = std::thread::Builder::new().name("no_such_test".into());
    let launch = misnamed.spawn(|| Launch::new(2).run(|_| ())).unwrap();
    launch.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// PEs between which every RMA fails.
fn failing_link() -> Option<Launch> {
    let tcp = launches().nth(1)?.timeout(std::time::Duration::from_secs(30));
    Some(tcp.env("SHMEM_FAULTS", "error=1").env("SHMEM_OFI_RETRANSMITS", "0"))
}

#[test]
fn a_failed_message_does_not_leave_a_channel_waiting() {
    // Shorter ones are no writes, which are all that fails here.
    for len in [17 << 10, 1 << 20] {
        let Some(launch) = failing_link() else { return };
        launch.fails_with("from SHMEM_FAULTS", |world| -> Result<()> {
            let (mut sender, mut receiver) = world.channel::<u8>((world.pe() + 1) % world.npes(), len)?;
            let _ = sender.send(&vec![1; len]);
            drop(sender);
            let _ = receiver.recv(&mut vec![0; len]);
            Ok(())
        });
    }
}

#[test]
fn a_failure_while_taking_a_lock_ends_the_job() {
    // One of the two is not the lock's home.
    for taker in 0..2 {
        let Some(launch) = failing_link() else { return };
        launch.env("SHMEM_OFI_BATCH", "off").fails_with("from SHMEM_FAULTS", |world| -> Result<()> {
            let (lock, vector) = (world.lock()?, world.alloc::<u8>(1)?);
            if world.pe() == taker {
                (0..world.npes()).try_for_each(|pe| vector.write(pe, 0, 1))?;
                world.fence()?;
                if lock.lock().is_err() {
                    world.exit(0);
                }
            }
            Ok(())
        });
    }
}

#[derive(Debug, thiserror::Error)]
#[error("loading the mesh")]
struct Loading(#[source] std::io::Error);

#[test]
fn an_error_shows_its_causes() {
    const WHOLE: &str = "run: loading the mesh: No such file or directory (os error 2)\n";
    let load = || std::fs::read("/no/such/mesh").map_err(Loading);
    Launch::new(1).fails_with(WHOLE, |_| load().map_err(Box::<dyn std::error::Error>::from));
    Launch::new(1).fails_with(WHOLE, |_| load().map_err(Box::<dyn std::error::Error + Send + Sync>::from));
    Launch::new(1).fails_with(WHOLE, |_| load().map_err(std::io::Error::other));
}

#[test]
fn an_exit_on_another_thread_leaves_a_slice_as_it_is() {
    Launch::new(1).run(|world| -> Result<()> {
        let mut vector = world.alloc::<u64>(1 << 20)?;
        world.exclusive(&mut vector, |_, mine| mine.fill(7));
        world.frozen(&mut vector, |_, mine, _| {
            std::thread::spawn(|| std::process::exit(0));
            while std::hint::black_box(mine)[0] == 7 {}
            std::process::abort()
        })
    });
}

#[test]
fn a_large_element_is_read_and_written() {
    Launch::new(2).run(|world| -> Result<()> {
        let tiles = world.alloc::<[[u8; 256]; 256]>(1)?;
        tiles.write(1 - world.pe(), 0, [[7 + world.pe() as u8; 256]; 256])?;
        world.barrier();
        assert_eq!(tiles.read(1 - world.pe(), 0)?[255][255], 7 + world.pe() as u8);
        Ok(())
    });
}

#[test]
fn a_nan_on_any_pe_is_the_maximum_and_the_minimum() {
    for launch in launches() {
        launch.run(|world| {
            for holder in 0..world.npes() {
                let value = if world.pe() == holder { f32::NAN } else { 1.0 };
                assert!(
                    world.reduce(value, op::Max).is_nan() && world.reduce(f64::from(value), op::Min).is_nan()
                );
                assert_eq!(world.scan(value, op::Max).is_nan(), world.pe() >= holder);
            }
        });
    }
}
