//! The schedules of the collectives between nodes, in a simulated network of up to 65,536.
//!
//! `cargo test -p oneside-test-schedules -- --nocapture` prints what each costs.

mod network;
mod nodes;

use network::{Buffer, Cost, run};
use oneside_runtime::schedule::{self, Step, StepAction};

const SMALL: usize = 8;
const LARGE: usize = 16 << 20;

/// Nobody may finish before all have started, which is so if combining would bring it everyone's part.
fn barrier(count: usize) -> Cost {
    let steps: Vec<_> = (0..count).map(|me| Vec::from_iter(schedule::barrier(me, count))).collect();
    // How many PEs, going back from itself, each has heard from.
    let mut heard = vec![1; count];
    for round in 0..steps[0].len() / 2 {
        let extend = |me: usize| match steps[me][2 * round + 1] {
            Step { action: StepAction::Receive, peer: from, .. }
                if (me + count - from) % count <= heard[me] =>
            {
                (me + count - from) % count + heard[from]
            }
            _ => heard[me],
        };
        heard = (0..count).map(extend).collect();
    }
    assert!(heard.iter().all(|&heard| heard >= count));
    run(count, |me| (steps[me].clone(), Buffer::new(0..0, None))).1
}

fn broadcast(count: usize, root: usize, len: usize) -> Cost {
    let whole = Buffer::new(0..len, Some(root..root + 1));
    let start = |me| {
        let steps = Vec::from_iter(schedule::broadcast(me, count, root, len));
        assert!(me != root || steps.iter().all(Step::is_send), "the root's buffer is read-only");
        (steps, if me == root { whole.clone() } else { Buffer::new(0..0, None) })
    };
    let (buffers, cost) = run(count, start);
    assert!(buffers.iter().all(|buffer| *buffer == whole));
    cost
}

fn allreduce(count: usize, len: usize) -> Cost {
    let (buffers, cost) =
        run(count, |me| (schedule::allreduce(me, count, len, 8), Buffer::new(0..len, Some(me..me + 1))));
    assert!(buffers.iter().all(|buffer| *buffer == Buffer::new(0..len, Some(0..count))));
    cost
}

/// Each byte has one owner and keeps its position, so it is enough to tell data from junk.
fn allgather(count: usize, start: impl Fn(usize) -> usize + Copy) -> Cost {
    let (buffers, cost) = run(count, |me| {
        (schedule::allgather(me, count, start), Buffer::new(start(me)..start(me + 1), Some(0..1)))
    });
    assert!(buffers.iter().all(|buffer| *buffer == Buffer::new(0..start(count), Some(0..1))));
    cost
}

#[test]
fn every_small_count_is_right() {
    for count in 1..=40 {
        barrier(count);
        for len in [SMALL, schedule::LARGE + 24] {
            (0..count).step_by(3).for_each(|root| _ = broadcast(count, root, len));
            allreduce(count, len);
        }
        let rounds = count.next_power_of_two().ilog2() as usize;
        assert_eq!(allgather(count, |pe| pe / 3 * 5 + pe / 7).messages, rounds, "one message in a round");
        allgather(count, |pe| pe / 2 * schedule::RENDEZVOUS + pe);
    }
}

fn scales(count: usize) {
    let log = count.next_power_of_two().ilog2() as usize;
    let rows = [
        ("barrier", barrier(count), log, 0),
        ("broadcast, 8 B", broadcast(count, 1, SMALL), log, SMALL * log),
        ("broadcast, 16 MiB", broadcast(count, 1, LARGE), 2 * log, 2 * LARGE),
        ("reduce, 8 B", allreduce(count, SMALL), log + 1, SMALL * log),
        ("reduce, 16 MiB", allreduce(count, LARGE), 2 * log, 3 * LARGE),
        ("collect, 8 B each", allgather(count, |pe| SMALL * pe), log, SMALL * count),
    ];
    for (name, cost, depth, bytes) in rows {
        println!("{count} PEs, {name}: {cost:?}");
        assert!(cost.depth <= depth && cost.bytes <= bytes && cost.messages <= 2 * log, "{name}: {cost:?}");
    }
}

#[test]
fn an_odd_count_takes_logarithmic_steps() {
    scales(1000);
}

#[test]
fn so_do_65536_pes() {
    scales(1 << 16);
}
