//! The Fortran interface, with gfortran.

mod support;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use oneside_test_kit::{can_run, have_program};
use support::{Program, SHM, TCP, TestJob, root, stage, target};

const CHECK: &[(&str, &str)] = &[("SHMEM_CHECK", "1")];

static SUITE: LazyLock<PathBuf> = LazyLock::new(|| {
    let sources = ["1_job", "2_transfers", "3_arithmetic", "4_main"];
    build("suite", &sources.map(|name| format!("tests/fortran/suite/{name}.f90")), &[])
});
static OLDER: LazyLock<PathBuf> = LazyLock::new(|| build("older", &["tests/fortran/older.f"], &[]));
static UNDECLARED: LazyLock<PathBuf> =
    LazyLock::new(|| build("undeclared", &["tests/fortran/undeclared.f90"], &[]));

fn oshfort(folder: &Path, arguments: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>) -> Output {
    let mut command = Command::new(stage().join("bin/oshfort"));
    command.current_dir(folder).env("LC_ALL", "C").env_remove("SHMEM_FC").args(arguments).output().unwrap()
}

#[track_caller]
fn build(name: &str, sources: &[impl AsRef<Path>], flags: &[&str]) -> PathBuf {
    let folder = target().join("fortran-tests").join(name);
    std::fs::create_dir_all(&folder).unwrap();
    let flags = ["-Wall", "-Wextra", "-Werror"].iter().chain(flags).map(PathBuf::from);
    let output = oshfort(&folder, flags.chain(sources.iter().map(|source| root().join(source))));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    folder.join("a.out")
}

#[test]
fn the_suite_passes() {
    for (pes, settings) in [(1, SHM), (5, SHM), (3, TCP)] {
        if have_program("gfortran") && can_run(settings) {
            TestJob::new(&*SUITE)
                .pes(pes)
                .envs(settings)
                .run()
                .each_pe_printed(pes, |pe| format!("PE {pe} passed"));
        }
    }
}

#[test]
fn the_checker_finds_nothing_in_the_suite() {
    if have_program("gfortran") {
        let outcome = TestJob::new(&*SUITE).pes(3).envs(CHECK).run().succeeded();
        assert_eq!(outcome.stdout.matches("passed").count(), 3, "{outcome}");
    }
}

#[test]
fn every_exported_routine_is_called() {
    if !have_program("gfortran") {
        return;
    }
    let mut uncalled = Program::symbols(&stage().join("lib/libshmem.so"), "--defined-only");
    uncalled.retain(|name| name.ends_with('_') && !name.starts_with('p'));
    assert!(uncalled.len() > 150, "nm found only {} routines", uncalled.len());
    for program in [&SUITE, &OLDER, &UNDECLARED] {
        uncalled = &uncalled - &Program::symbols(program, "--undefined-only");
    }
    assert!(uncalled.is_empty(), "no test calls {uncalled:?}");
}

#[test]
fn fixed_form_with_common_blocks_runs() {
    if !have_program("gfortran") {
        return;
    }
    let flags = ["-O2", "--static-shmem", "-ffixed-line-length-none"];
    let linked_statically = build("older-static", &["tests/fortran/older.f"], &flags);
    for (program, settings) in [(&*OLDER, SHM), (&*OLDER, TCP), (&linked_statically, SHM)] {
        if can_run(settings) {
            TestJob::new(program)
                .pes(3)
                .envs(settings)
                .run()
                .each_pe_printed(3, |pe| format!("{pe} hello 21"));
        }
    }
}

#[test]
fn the_functions_that_other_libraries_declare_need_no_declaration() {
    if have_program("gfortran") {
        TestJob::new(&*UNDECLARED).pes(2).run().each_pe_printed(2, |_| "TTTF5".into());
    }
}

#[test]
fn mistakes_are_named() {
    if !have_program("gfortran") {
        return;
    }
    for (mistake, message) in [
        ("count", "shmem_integer_put: nelems is -2"),
        ("unsaved", "SAVE or COMMON"),
        ("length", "shpalloc: length is 0"),
        ("heap", "raise SHMEM_SYMMETRIC_SIZE"),
        ("free", "outside the symmetric heap"),
        ("lock", "not held by this PE"),
    ] {
        let outcome = TestJob::new(&*UNDECLARED).pes(2).args([mistake]).run();
        assert!(outcome.failed_cleanly() && outcome.stderr.contains(message), "{outcome}");
    }
    let outcome = TestJob::new(&*UNDECLARED).pes(2).args(["exit"]).run();
    assert!(outcome.status.code() == Some(7) && outcome.stdout.contains("last words"), "{outcome}");
}

#[test]
fn oshfort_accepts_one_routine_for_several_types_and_warns_of_other_sizes() {
    if !have_program("gfortran") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let source = "real a(2)\ninteger b\ncall shmem_putmem(a, a, 8, 0)\ncall shmem_putmem(b, b, 4, 0)\nend\n";
    std::fs::write(folder.path().join("two types.f90"), source).unwrap();
    let output = oshfort(folder.path(), ["-c", "-fdefault-real-8", "two types.f90"]);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && stderr.contains("oshfort: warning: with -fdefault-real-8"),
        "{stderr}"
    );
}

#[test]
fn heat_verifies() {
    if !have_program("gfortran") {
        return;
    }
    let heat = build("heat", &["examples/heat/heat.f90"], &["-O2"]);
    for (pes, settings) in [(1, SHM), (8, SHM), (3, CHECK), (3, TCP)] {
        if can_run(settings) {
            let outcome = TestJob::new(&heat).pes(pes).envs(settings).args(["13", "30"]).run().succeeded();
            assert!(outcome.stdout.ends_with("\nerrors: 0\n"), "{outcome}");
        }
    }
    for arguments in [&["2"][..], &["many"], &["13", "0"]] {
        let outcome = TestJob::new(&heat).pes(3).args(arguments).run();
        assert!(outcome.failed_cleanly() && outcome.stderr.matches("usage").count() == 1, "{outcome}");
    }
}
