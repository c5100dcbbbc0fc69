//! `SHMEM_CHECK=1` on Rust programs: each report names the call, its values, and a line of this file.

use std::time::Duration;

use oneside::testing::Launch;
use oneside::{Cmp, Result, op};

fn checked() -> Launch {
    Launch::new(2).env("SHMEM_CHECK", "1").timeout(Duration::from_secs(30))
}

/// The place `lines` below the caller.
#[track_caller]
fn below(lines: u32) -> String {
    format!("tests/check_rust.rs:{}\n", std::panic::Location::caller().line() + lines)
}

#[test]
fn an_error_names_the_line_on_which_it_arose() {
    checked().fails_with(&below(2), |world| -> Result<()> {
        let vector = world.alloc::<u32>(4)?;
        vector.put(0, 3, &[1, 2])?;
        Ok(())
    });
}

#[test]
fn a_mismatch_names_both_calls() {
    let body = |world: &oneside::World| {
        if world.pe() == 0 {
            world.barrier();
        } else {
            world.reduce(1u16, op::Sum);
        }
    };
    checked().fails_with("PE 0: barrier at ", body);
    checked().fails_with("PE 1: reduce (1 elements of u16", body);
}

#[test]
fn a_mismatch_names_types_and_lengths() {
    let body = |world: &oneside::World| match world.pe() {
        0 => world.alloc::<i64>(5).map(drop),
        _ => world.alloc::<f64>(5).map(drop),
    };
    checked().fails_with("PE 0: alloc (5 elements of i64)", body);
    checked().fails_with("PE 1: alloc (5 elements of f64)", body);
}

#[test]
fn a_deadlock_names_the_line_that_waits() {
    checked().fails_with(&below(2), |world| -> Result<()> {
        let signal = world.signal()?;
        signal.wait_until(Cmp::Eq, 1);
        Ok(())
    });
}

#[test]
fn a_missing_barrier_gives_stale_data() {
    checked().fails_with("stale", |world| -> Result<()> {
        let halo = world.alloc::<u32>(1)?;
        for round in 1..300 {
            halo.put(1 - world.pe(), 0, &[round])?;
            world.reduce(0, op::Sum);
            let mut seen = [0];
            halo.get(world.pe(), 0, &mut seen)?;
            assert_eq!(seen, [round], "stale");
            world.barrier();
        }
        Ok(())
    });
}

#[test]
fn a_deadlock_is_found_while_profiling() {
    let folder = tempfile::tempdir().unwrap();
    checked().env("SHMEM_PROFILE", folder.path()).fails_with("nothing is in flight", |world| -> Result<()> {
        world.signal()?.wait_until(Cmp::Eq, 1);
        Ok(())
    });
    assert!(folder.path().join("oneside-profile.html").exists());
}

#[test]
fn a_skipped_round_is_named() {
    checked().fails_with("PE 0: Mailbox::round", |world| -> Result<()> {
        let mut mailbox = world.mailbox::<u8>()?;
        if world.pe() == 0 { mailbox.round(|_| Ok(()), |_, _, _| Ok(())) } else { Ok(()) }
    });
}
