//! The heap's pages on a machine that the tests may set up: NUMA nodes, reserved huge pages and cgroups.

use crate::check::{self, Check};
use crate::support::{Program, Rig, TestJob, stage};

fn pages(args: &str) -> TestJob {
    TestJob::new(Program::test("pages")).args(args.split(' ')).env("SHMEM_TRANSPORT", "shm").pes(2)
}

/// Each PE runs on the node at its index, and has its heap on the nodes of the mask there.
fn placed(name: &str, job: TestJob, places: &'static [(usize, usize)]) -> Check {
    Check::new(name, job, move |outcome| {
        let is_told = |(pe, (node, mask))| {
            let line =
                format!("PE {pe} runs on node {node}, with small pages on {mask} and huge ones on {mask}\n");
            outcome.stdout.contains(&line)
        };
        outcome.status.success() && places.iter().copied().enumerate().all(is_told)
    })
}

fn refused(name: &str, job: TestJob, text: &'static str) -> Check {
    Check::new(name, job, move |outcome| {
        outcome.failed_cleanly() && outcome.only_error().is_some_and(|line| line.contains(text))
    })
}

/// Runs `job` in a new cgroup, whose `file` is set to `limit`.
fn limited(job: TestJob, file: &str, limit: &str) -> TestJob {
    job.after_shell(&format!(
        "set -e; all=/sys/fs/cgroup; mountpoint -q $all || busybox mount -t cgroup2 none $all; \
         echo +memory +hugetlb >$all/cgroup.subtree_control; \
         mkdir $all/$$; echo {limit} >$all/$$/{file}; echo $$ >$all/$$/cgroup.procs"
    ))
}

#[test]
fn pages_follow_numa_nodes_reservations_and_cgroups() {
    let oshrun = stage().join("bin/oshrun");
    let by_domain =
        |domain| pages("placed").launcher([oshrun.to_str().unwrap(), "-n", "4", "--bind-to", domain]);
    let reserved = |args| pages(args).env("SHMEM_HUGE_PAGES", "reserved");
    let sandias = pages("reserved").env("SHMEM_SYMMETRIC_HEAP_USE_HUGE_PAGES", "1");
    let checks = [
        placed("a core each", pages("placed"), &[(0, 1), (1, 2)]),
        placed("a NUMA node for two", by_domain("numa"), &[(0, 1), (0, 1), (1, 2), (1, 2)]),
        placed("a socket for two", by_domain("socket"), &[(0, 1), (0, 1), (1, 2), (1, 2)]),
        placed("the user binds memory", pages("placed bind 2"), &[(0, 2), (1, 2)]),
        placed("the user interleaves it", pages("placed interleave 3"), &[(0, 3), (1, 3)]),
        Check::prints("64 sparse heaps", limited(pages("sparse").pes(64), "memory.max", "256M"), "ok"),
        Check::prints("blocks above the limit", limited(pages("untouched"), "memory.max", "256M"), "ok"),
        refused("no reserved pages", reserved("reserved"), "this node has 0 free; raise vm.nr_hugepages"),
        Check::prints(
            "the default heap fits the reserved pages",
            reserved("reserved").after_shell("echo 64 >/proc/sys/vm/nr_hugepages"),
            "ok",
        ),
        Check::prints("Sandia's name", sandias.env("SHMEM_SYMMETRIC_SIZE", "8M"), "ok"),
        placed("reserved pages are placed", reserved("placed"), &[(0, 1), (1, 2)]),
        refused("too few on the user's node", reserved("reserved bind 2"), "NUMA policy"),
        refused("too few in the cgroup", limited(reserved("reserved"), "hugetlb.2MB.max", "8M"), "cgroup"),
    ];
    check::run(&Rig::guest().with("--numa 2"), &checks);
}
