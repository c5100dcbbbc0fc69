//! Small operations share packets over a network.

use std::process::Command;

use oneside::testing::Launch;
use oneside::{Distribution, Result, World, op};
use oneside_test_kit::{TCP, can_run};

const COUNT: usize = 2000;
/// Set in the copy of the test that launches the job, whose output has the counts.
const INNER: &str = "ONESIDE_TEST_PACKETS";

fn small_operations(world: &World) -> Result<()> {
    let cyclic = Distribution::cyclic(2 * COUNT, 2);
    let (vector, map) = (world.alloc::<f64>(COUNT)?, world.hash_map::<usize, u32>()?);
    let active = world.active::<usize, u8>(|_, _| None, |_, _| ());
    if world.pe() == 0 {
        let (array, at, mut out) = (vector.global(cyclic)?, Vec::from_iter(cyclic.indices(1)), [0.0; COUNT]);
        at.iter().try_for_each(|&index| active.request(1, &[index]))?;
        at.iter().try_for_each(|&key| map.update(key, 1, op::Sum))?;
        array.scatter_add(&at, &[0.5; COUNT])?;
        world.quiet()?;
        array.gather(&at, &mut out)?;
        assert_eq!((out, map.get_many(&at)?), ([0.5; COUNT], vec![Some(1); COUNT]));
    }
    active.quiet()
}

/// Any one kind of operation that took a packet each, or an answer each, would exceed the bound.
#[test]
fn small_operations_share_packets() {
    if !can_run(TCP) {
        return;
    } else if std::env::var_os(INNER).is_some() {
        let launch = Launch::new(2).envs(TCP).env("SHMEM_SYMMETRIC_SIZE", "4M");
        return launch.env("SHMEM_DEBUG", "1").run(small_operations);
    }
    let mut test = Command::new(std::env::current_exe().unwrap());
    test.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    let output = test.env(INNER, "1").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    let counts = text.split_whitespace().filter_map(|word| word.split_once('='));
    let sent = counts.filter(|(verb, _)| ["send", "inject"].contains(verb));
    let packets: usize = sent.map(|(_, count)| count.parse::<usize>().unwrap()).sum();
    println!("{packets} packets");
    assert!(output.status.success() && (1..COUNT / 2).contains(&packets), "{output:?}");
}
