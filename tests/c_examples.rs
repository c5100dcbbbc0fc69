//! The C example and the benchmark: they run, check their own data, and refuse bad arguments.

mod support;

use support::{Program, TestJob};

fn gups() -> Program {
    Program::new("examples/gups/gups.c")
}

fn micro() -> Program {
    Program::new("benches/micro.c")
}

#[test]
fn gups_verifies_at_any_pe_count() {
    // A table of four words leaves some of seven PEs with none.
    for (pes, log_size) in [(1, "12"), (2, "16"), (3, "16"), (8, "14"), (7, "2")] {
        let outcome = TestJob::new(gups().build()).pes(pes).args([log_size]).run().succeeded();
        let rate = outcome.stdout.lines().find_map(|line| line.strip_prefix("GUP/s: ")?.parse::<f64>().ok());
        assert!(rate.is_some_and(|rate| rate > 0.0), "{outcome}");
        assert!(outcome.stdout.ends_with("\nerrors: 0\n"), "{outcome}");
    }
}

#[test]
fn gups_notices_one_lost_update() {
    let outcome = TestJob::new(gups().sabotaged().build()).pes(3).args(["12"]).run();
    assert!(outcome.failed_cleanly() && outcome.stdout.ends_with("\nerrors: 1\n"), "{outcome}");
}

#[test]
fn gups_refuses_bad_sizes() {
    for args in [&["many"][..], &["12x"], &[""], &["-1"], &["64"], &["12", "12"]] {
        let outcome = TestJob::new(gups().build()).pes(2).args(args).run();
        assert!(outcome.failed_cleanly() && outcome.stderr.matches("usage").count() == 1, "{outcome}");
    }
    let outcome = TestJob::new(gups().build()).pes(2).args(["30"]).env("SHMEM_SYMMETRIC_SIZE", "16M").run();
    assert!(outcome.failed_cleanly() && outcome.stderr.contains("SHMEM_SYMMETRIC_SIZE"), "{outcome}");
}

/// The first column of the benchmark's table, without repeats.
fn rows_run(pes: usize, chosen: &[&str]) -> Vec<String> {
    let outcome = TestJob::new(micro().build()).pes(pes).args(["-t", "1"]).args(chosen).run().succeeded();
    let table = outcome.stdout.lines().filter(|line| !line.starts_with('#'));
    let mut rows: Vec<_> = table.map(|line| line.split(' ').next().unwrap().to_owned()).collect();
    rows.dedup();
    rows
}

#[test]
fn micro_runs_all_rows_or_the_chosen() {
    let list = TestJob::new(micro().build()).args(["--list"]).run().succeeded().stdout;
    let all: Vec<_> = list.lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(rows_run(1, &[]), all);
    assert_eq!(rows_run(3, &[]), all);
    assert_eq!(rows_run(2, &["barrier", "lock"]), ["barrier", "lock"]);
}

#[test]
fn micro_notices_a_lost_byte() {
    let outcome = TestJob::new(micro().sabotaged().build()).pes(2).args(["-t", "1", "put"]).run();
    assert!(outcome.failed_cleanly() && outcome.stderr.contains("wrong data"), "{outcome}");
}

#[test]
fn micro_refuses_bad_arguments() {
    for args in [&["no_such_row"][..], &["-t"], &["-t", "0"], &["-t", "soon"]] {
        let outcome = TestJob::new(micro().build()).pes(2).args(args).run();
        assert!(outcome.failed_cleanly() && outcome.stderr.matches("usage").count() == 1, "{outcome}");
    }
}
