//! Many PEs, and many of everything else.

mod support;

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use support::{Program, TestJob, stage, suite};

/// Two PEs that meet 200,000 times cannot do so beside 256 that want the same cores.
static MACHINE: Mutex<()> = Mutex::new(());

#[test]
fn collectives_on_256_pes_within_1024_descriptors() {
    let _alone = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    let cases = ["coll_sync", "coll_move_sizes", "coll_reduce_sizes", "coll_reduce_floats", "coll_move_root"];
    let job = TestJob::new(suite::program().build()).args(cases).pes(256).after_shell("ulimit -n 1024");
    let outcome = job.timeout(Duration::from_secs(600)).run().succeeded();
    assert!(outcome.stdout.ends_with(" cases passed on 256 PEs\n"), "{outcome}");
}

#[test]
fn too_many_pes_are_refused_at_once() {
    let outcome = TestJob::new(stage().join("bin/oshrun")).args(["-n", "1025", "true"]).run();
    assert!(outcome.failed_cleanly() && outcome.stderr.contains("1024"), "{outcome}");
}

#[test]
fn memory_grows_no_faster_than_the_number_of_objects() {
    let _alone = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    let kibibytes = |count: &str| -> Vec<usize> {
        let printed = TestJob::new(Program::test("scale")).pes(2).args([count]).run().succeeded().stdout;
        printed.lines().map(|line| line.rsplit(' ').nth(1).unwrap().parse().unwrap()).collect()
    };
    let (few, many) = (kibibytes("5000"), kibibytes("50000"));
    assert!(
        few.len() == 4 && few.iter().zip(&many).all(|(few, many)| *many <= 12 * few + 4096),
        "{few:?} {many:?}"
    );
}
