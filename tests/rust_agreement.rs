//! Any two different collective calls of the safe API end the job, before either returns.

#![forbid(unsafe_code)]

use oneside::testing::Launch;
use oneside::{ArrayLayout, World, op};
use oneside_test_kit::{SHM, TCP, can_run};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

/// Neighbours differ in as little as they can.
const CALLS: &[fn(&World)] = &[
    |world| world.barrier(),
    |world| world.sync(),
    |world| drop(world.signal()),
    |world| drop(world.alloc::<u64>(1)),
    |world| drop(world.cell::<u64>()),
    |world| drop(world.lock()),
    |world| drop(world.counter()),
    |world| drop(world.alloc::<[u64; 2]>(1)),
    |world| drop(world.alloc::<[f64; 2]>(1)),
    |world| drop(world.channel::<u64>(world.pe(), 1)),
    |world| drop(world.channel::<f64>(world.pe(), 1)),
    |world| _ = world.broadcast(0, 0u64),
    |world| _ = world.broadcast(0, 0f64),
    |world| _ = world.broadcast(1, 0f64),
    |world| world.broadcast_slice(1, &mut [0u32; 2]),
    |world| world.broadcast_slice(1, &mut [0u32; 290]),
    |world| drop(world.all_gather([[0u32; 17]; 17])),
    |world| drop(world.all_gather(0u64)),
    |world| drop(world.all_gather(0f64)),
    |world| drop(world.collect(&[0f64])),
    |world| drop(world.collect(&[0u64])),
    |world| world.alltoall(&[0u64; 2], &mut [0; 2]),
    |world| world.alltoall(&[0f64; 2], &mut [0.0; 2]),
    |world| world.alltoall_strided((&[0f64; 4], 2), (&mut [0.0; 4], 1), 1),
    |world| world.alltoall_strided((&[0f64; 4], 1), (&mut [0.0; 4], 2), 1),
    |world| _ = world.reduce(0u64, op::Sum),
    |world| _ = world.reduce(0f64, op::Sum),
    |world| _ = world.reduce(0f64, op::Max),
    |world| _ = world.scan(0f64, op::Max),
    |world| _ = world.exclusive_scan(0f64, op::Max),
    |world| world.exclusive_scan_slice(&mut [0f64; 2], op::Max),
    |world| drop(world.split(0, 1, 2)),
    |world| drop(world.split(1, -1, 2)),
    |world| drop(world.split_2d(2)),
    |world| drop(world.shared_team()),
    |world| drop(world.mailbox::<u64>()),
    |world| drop(world.mailbox::<f64>()),
    |world| _ = world.active(|_, _: &[u64]| None::<Vec<u64>>, |_, _| ()),
    |world| _ = world.active(|_, _: &[f64]| None::<Vec<u64>>, |_, _| ()),
    |world| world.active_scope(|_, _: &[f64]| None::<Vec<u64>>, |_, _| (), |_| ()),
    |world| world.active_scope(|_, _: &[f64]| None::<Vec<u32>>, |_, _| (), |_| ()),
    |world| drop(world.alloc::<u8>(1)),
    |world| drop(world.hash_map::<u32, u64>()),
    |world| drop(world.hash_map::<u64, u32>()),
    |world| _ = world.reduce(1u8, op::And),
    |world| _ = world.all(true),
    |world| _ = world.any(true),
    |world| drop(world.mailbox::<u8>()),
    |world| drop(world.alltoallv(&[[0u8]; 2])),
    |world| drop(world.alltoallv(&[[0u64]; 2])),
    |world| drop(world.ask([(0, 0u64)], |_, question| question)),
    |world| drop(world.ask([(0, 0u64)], |_, question| question as u8)),
    |world| drop(world.array::<u8, 2>([2, 4])),
    |world| drop(world.array::<u8, 2>([4, 2])),
    |world| drop(world.array::<i8, 2>([4, 2])),
    |world| drop(world.array::<i8, 2>(ArrayLayout::new([4, 2]).periodic([true; 2]))),
    |world| drop(world.array::<i8, 2>(ArrayLayout::new([4, 2]).grid([1, 2]))),
];

fn launch(settings: &[(&str, &str)]) -> Launch {
    Launch::new(2).env("SHMEM_SYMMETRIC_SIZE", "4M").envs(settings)
}

fn disagree(settings: &[(&str, &str)], pair: [usize; 2]) {
    launch(settings).fails_with("is in a different collective", |world| -> () {
        CALLS[pair[world.pe()]](world);
        panic!("calls {pair:?} met");
    });
}

/// The same pairs in every copy of the test.
fn pairs(count: usize) -> impl Iterator<Item = [usize; 2]> {
    let mut runner = TestRunner::deterministic();
    let pair = [0..CALLS.len(), 0..CALLS.len()].prop_filter("they differ", |pair| pair[0] != pair[1]);
    (0..count).map(move |_| pair.new_tree(&mut runner).unwrap().current())
}

#[test]
fn equal_calls_meet() {
    launch(SHM).run(|world| CALLS.iter().for_each(|call| call(world)));
}

#[test]
fn different_calls_do_not_on_a_node() {
    (1..CALLS.len()).map(|call| [call - 1, call]).chain(pairs(100)).for_each(|pair| disagree(SHM, pair));
}

#[test]
fn different_calls_do_not_over_a_network() {
    if can_run(TCP) {
        [[2, 3], [11, 12], [16, 15]].into_iter().chain(pairs(5)).for_each(|pair| disagree(TCP, pair));
    }
}
