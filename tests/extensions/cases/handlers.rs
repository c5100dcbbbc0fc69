//! Active messages and mailboxes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use oneside::{ErrorKind, Result, World, op};

use super::{CaseFn, ring};

pub const CASES: &[CaseFn] = &[requests_and_replies, a_flood_of_items, chains_of_items, mailbox_errors];

fn requests_and_replies(world: &World) -> Result<()> {
    let (handled, replied, me) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)), world.pe());
    let counts = (handled.clone(), replied.clone());
    let active = world.active(
        move |pe, request: &[usize]| {
            assert_eq!(request[0], pe);
            counts.0.fetch_add(1, Ordering::Relaxed);
            request[1].is_multiple_of(2).then(|| vec![[me, request.len()]])
        },
        move |pe, reply: &[[usize; 2]]| {
            assert_eq!(reply, [[pe, 1024]]);
            counts.1.fetch_add(1, Ordering::Relaxed);
        },
    );
    // More than the window.
    for number in 0..200 {
        (0..world.npes()).try_for_each(|pe| active.request(pe, &[me, number].repeat(512)))?;
    }
    active.quiet()?;
    assert_eq!(replied.load(Ordering::Relaxed), 100 * world.npes());
    world.barrier();
    assert_eq!(handled.load(Ordering::Relaxed), 200 * world.npes());
    assert!(active.request(0, &vec![0; 1 << 18]).is_err() && active.request(world.npes(), &[]).is_err());
    Ok(())
}

/// More than the credit, and all to one PE.
fn a_flood_of_items(world: &World) -> Result<()> {
    let mut next = vec![0; world.npes()];
    world.mailbox::<[u32; 25]>()?.round(
        |sender| (0..10_000).try_for_each(|number| sender.send(0, [number; 25])),
        |item, pe, _| {
            assert_eq!([item[0], item[24]], [next[pe]; 2]);
            next[pe] += 1;
            Ok(())
        },
    )?;
    assert_eq!(next, vec![if world.pe() == 0 { 10_000 } else { 0 }; world.npes()]);
    Ok(())
}

/// One item in flight at a time, so that every PE often looks idle; and no barrier between rounds.
pub fn chains_of_items(world: &World) -> Result<()> {
    let ([_, next], mut mailbox, mut hops) = (ring(world), world.mailbox::<[usize; 2]>()?, [0; 6]);
    for (round, hops) in hops.iter_mut().enumerate() {
        mailbox.round(
            |sender| {
                if world.pe() == round % world.npes() {
                    sender.send(next, [round, round * 5])
                } else {
                    Ok(())
                }
            },
            |[sent_in, left], _, outbox| {
                assert_eq!(sent_in, round);
                *hops += 1;
                if left == 0 { Ok(()) } else { outbox.send(next, [round, left - 1]) }
            },
        )?;
    }
    world.reduce_slice(&mut hops, op::Sum);
    assert_eq!(hops, [1, 6, 11, 16, 21, 26]);
    Ok(())
}

fn mailbox_errors(world: &World) -> Result<()> {
    assert!(world.mailbox::<()>().is_err());
    let stray = world
        .mailbox()?
        .round(|sender| sender.send(world.pe(), 1_u8), |item, _, outbox| outbox.send(99, item));
    assert!(matches!(stray.unwrap_err().kind(), ErrorKind::NoSuchPe { pe: 99, .. }));
    Ok(())
}
