//! Environment variables and limits, as a C program meets them.

mod support;

use support::{Outcome, Program, TestJob};

const PES: usize = 3;
const MIB: usize = 1 << 20;
const SIZE: &str = "SHMEM_SYMMETRIC_SIZE";

/// A job that tries to allocate each size in turn.
fn allocate(sizes: &[usize]) -> TestJob {
    TestJob::new(Program::test("allocate")).args(sizes.iter().map(usize::to_string))
}

fn run_with(name: &str, value: &str) -> Outcome {
    allocate(&[8]).pes(PES).env(name, value).run()
}

#[track_caller]
fn assert_one_line_names(outcome: &Outcome, parts: &[&str]) {
    let names_all =
        |line: &str| line.starts_with("oneside: ") && parts.iter().all(|part| line.contains(part));
    assert!(outcome.only_error().is_some_and(names_all), "wanted one line with {parts:?}: {outcome}");
}

/// The heap must hold `bytes`, and not much more.
#[track_caller]
fn assert_heap_size(env: &[(&str, &str)], bytes: usize) {
    let job = allocate(&[bytes, bytes + bytes / 16 + 8 * MIB]).pes(PES);
    let outcome = job.envs(env).run().succeeded();
    assert_eq!(outcome.stdout, "fits NULL\n".repeat(PES), "{outcome}");
}

#[test]
fn the_heap_size_is_read_as_people_type_it() {
    let sizes = [
        ("4G", 4096 * MIB),
        ("4g", 4096 * MIB),
        ("1.5GiB", 1536 * MIB),
        (" 64 M ", 64 * MIB),
        (".5m", MIB / 2),
        ("20971520", 20 * MIB),
    ];
    for (text, bytes) in sizes {
        assert_heap_size(&[(SIZE, text)], bytes);
    }
}

#[test]
fn the_old_spelling_works_and_loses() {
    assert_heap_size(&[("SMA_SYMMETRIC_SIZE", "200M")], 200 * MIB);
    assert_heap_size(&[("SMA_SYMMETRIC_SIZE", "200M"), (SIZE, "32M")], 32 * MIB);
}

#[test]
fn a_failed_allocation_warns_once_and_the_program_goes_on() {
    let outcome =
        allocate(&[64 * MIB, usize::MAX, MIB, 64 * MIB]).pes(PES).env(SIZE, "16M").run().succeeded();
    assert_eq!(outcome.stdout, "NULL NULL fits NULL\n".repeat(PES), "{outcome}");
    assert_one_line_names(&outcome, &["oneside: PE 0: ", SIZE]);
}

#[test]
fn a_bad_value_is_refused_by_name() {
    let refusals: [(&str, &str, &[&str]); 4] = [
        (SIZE, "lots", &[]),
        (SIZE, "-1G", &[]),
        (SIZE, "99999999999999T", &[]),
        ("SHMEM_TRANSPORT", "bogus", &["auto", "shm"]),
    ];
    for (name, value, valid) in refusals {
        let outcome = run_with(name, value);
        assert!(outcome.failed_cleanly() && outcome.stdout.is_empty(), "{outcome}");
        assert_one_line_names(&outcome, &[&[name, value], valid].concat());
    }
}

#[test]
fn words_are_accepted_in_either_case() {
    run_with("SHMEM_TRANSPORT", "SHM").each_pe_printed(PES, |_| "fits".into());
}

#[test]
fn a_misspelt_name_gets_one_warning() {
    let outcome = run_with("SHMEM_SYMETRIC_SIZE", "1G").succeeded();
    assert_one_line_names(&outcome, &["SHMEM_SYMETRIC_SIZE", SIZE]);
}

#[test]
fn the_version_is_printed_once() {
    for name in ["SHMEM_VERSION", "SMA_VERSION"] {
        let outcome = run_with(name, "1").succeeded();
        assert_eq!(outcome.stdout.lines().filter(|line| line.contains("1.6")).count(), 1, "{outcome}");
    }
}

#[test]
fn the_settings_are_printed_once() {
    for name in ["SHMEM_INFO", "SMA_INFO"] {
        let alone = allocate(&[8]).env(name, "1").run().succeeded();
        let together = run_with(name, "1").succeeded();
        for setting in [SIZE, "SHMEM_TRANSPORT", "SHMEM_DEBUG"] {
            let mentions = |outcome: &Outcome| outcome.stdout.matches(setting).count();
            assert!(mentions(&alone) > 0 && mentions(&together) == mentions(&alone), "{setting}: {together}");
        }
    }
}

#[test]
fn a_small_file_size_limit_is_survived_or_explained() {
    for job in [allocate(&[8]), allocate(&[8]).pes(PES)] {
        let outcome = job.after_shell("ulimit -f 16").run();
        let worked = outcome.status.success() && outcome.stdout.contains("fits");
        assert!(worked || (outcome.failed_cleanly() && outcome.stderr.contains("ulimit -f")), "{outcome}");
    }
}
