//! C programs that need a job of their own: other ways to build, start and stop, and the cost of idling.

mod support;

use support::{Program, TestJob};

#[track_caller]
fn every_pe_finishes(job: TestJob, pes: usize) {
    job.pes(pes).run().each_pe_printed(pes, |pe| format!("PE {pe} of {pes}"));
}

#[test]
fn no_launcher_means_one_pe() {
    for mode in ["hello", "again"] {
        TestJob::new(Program::test("lifecycle"))
            .args([mode])
            .run()
            .each_pe_printed(1, |_| "PE 0 of 1".into());
    }
}

#[test]
fn init_works_again_after_the_last_finalize() {
    // Each round leaks most of this heap.
    let job = TestJob::new(Program::test("lifecycle")).args(["again"]).env("SHMEM_SYMMETRIC_SIZE", "64M");
    every_pe_finishes(job, 3);
}

#[test]
fn start_pes_needs_no_finalize() {
    TestJob::new(Program::test("legacy")).pes(4).run().each_pe_printed(1, |_| "sum 10".into());
}

#[test]
fn cpp_has_overloads() {
    every_pe_finishes(TestJob::new(Program::new("tests/c/overloads.cpp").build()), 3);
}

#[test]
fn fork_separates_statics() {
    let fork = || Program::new("tests/c/fork.c");
    for program in [fork(), fork().link_flag("--static-shmem"), fork().link_flag("-static")] {
        every_pe_finishes(TestJob::new(program.build()), 2);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn statics_of_4_gib_are_symmetric() {
    every_pe_finishes(TestJob::new(Program::new("tests/c/big_statics.c").flag("-mcmodel=medium").build()), 2);
}

/// Asserts that each of four PEs prints a figure under `limit`.
#[track_caller]
fn idle_cost_is_under(what: &str, limit: f64) {
    let job = TestJob::new(Program::test("idle")).pes(4).args([what]).env("SHMEM_SYMMETRIC_SIZE", "64G");
    let outcome = job.run().succeeded();
    let figures = outcome.stdout.lines().map(|line| line.split_once(' ').unwrap().1.parse::<f64>().unwrap());
    assert_eq!(figures.filter(|&figure| figure < limit).count(), 4, "{outcome}");
}

#[test]
fn an_idle_pe_holds_under_8_mib() {
    idle_cost_is_under("memory", 8.0 * 1024.0);
}

#[test]
fn a_waiting_pe_uses_under_5_percent_of_a_core() {
    idle_cost_is_under("cpu", 0.05);
}
