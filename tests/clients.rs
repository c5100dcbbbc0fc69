//! Programs that bring other runtimes and tools: MPI, OpenMP, debuggers, sanitizers and clang.

mod support;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use oneside_test_kit::{SHM, TCP, can_run};
use support::{TestJob, root, stage, tools};
use tempfile::TempDir;

/// Builds a file of `tests/c` with `oshcc` over `compiler`.
fn build(folder: &TempDir, compiler: &str, source: &str, flags: &[&str]) -> PathBuf {
    let executable = folder.path().join("program");
    let mut oshcc = Command::new(stage().join("bin/oshcc"));
    oshcc
        .env("SHMEM_CC", compiler)
        .env("OMPI_CC", "gcc")
        .args(["-g", "-Wall", "-Wextra", "-Werror"])
        .args(flags);
    let output = oshcc.arg(root().join("tests/c").join(source)).arg("-o").arg(&executable).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    executable
}

#[track_caller]
fn finishes(job: TestJob, pes: usize) {
    let outcome = job.timeout(Duration::from_secs(180)).run().succeeded();
    assert!((0..pes).all(|pe| outcome.stdout.contains(&format!("PE {pe} is done\n"))), "{outcome}");
}

fn in_every_order(program: &Path, launcher: &[&str]) {
    for order in [["mpi", "mpi"], ["mpi", "shmem"], ["shmem", "mpi"], ["shmem", "shmem"]] {
        // Keeps both MPIs on shared memory.
        let job = TestJob::new(program)
            .env("UCX_TLS", "sm,self")
            .env("OMPI_MCA_pml", "ob1")
            .env("OMPI_MCA_btl", "self,sm");
        finishes(job.launcher(launcher).args(order), 2);
    }
}

#[test]
fn with_mpich() {
    if tools::have("MPICH", "command -v mpicc.mpich") {
        let folder = tempfile::tempdir().unwrap();
        let program = build(&folder, "mpicc.mpich", "with_mpi.c", &[]);
        in_every_order(
            &program,
            &["mpiexec.hydra", "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-n", "2"],
        );
        in_every_order(&program, &[stage().join("bin/oshrun").to_str().unwrap(), "-n", "2"]);
    }
}

#[test]
fn with_open_mpi() {
    if let (Some(mpicc), Some(mpirun)) = (tools::conda("bin/mpicc"), tools::conda("bin/mpirun")) {
        let folder = tempfile::tempdir().unwrap();
        let program = build(&folder, &mpicc, "with_mpi.c", &[]);
        in_every_order(&program, &[&mpirun, "--allow-run-as-root", "--oversubscribe", "-n", "2"]);
    }
}

fn openmp(folder: &TempDir, compiler: &str, flags: &[&str]) -> PathBuf {
    build(folder, compiler, "openmp.c", &[&["-fopenmp"], flags].concat())
}

#[test]
fn openmp_threads_have_a_context_each() {
    let folder = tempfile::tempdir().unwrap();
    let job = TestJob::new(openmp(&folder, "gcc", &[])).pes(3);
    finishes(job.clone(), 3);
    if tools::have_libfabric() {
        finishes(job.env("SHMEM_TRANSPORT", "ofi"), 3);
    }
}

#[test]
fn built_with_clang() {
    if tools::have("clang and its OpenMP", "echo '#include <omp.h>' | clang -fopenmp -fsyntax-only -xc -") {
        let folder = tempfile::tempdir().unwrap();
        finishes(TestJob::new(openmp(&folder, "clang", &["-O2"])).pes(3), 3);
    }
}

#[test]
fn under_gdb() {
    if tools::have("gdb", "command -v gdb") {
        let folder = tempfile::tempdir().unwrap();
        let commands = ["break shmem_finalize", "run", "print cells[3]", "backtrace", "continue"];
        let gdb = TestJob::new("gdb")
            .args(["-nx", "-batch", "-iex", "set breakpoint pending on"])
            .args(commands.map(|each| format!("-ex={each}")));
        let outcome =
            gdb.args([openmp(&folder, "gcc", &[])]).env("DEBUGINFOD_URLS", "").pes(2).run().succeeded();
        for part in ["$1 = 1000\n", " in main (", " is done\n"] {
            assert_eq!(outcome.stdout.matches(part).count(), 2, "{part:?} in {outcome}");
        }
    }
}

/// A correct run is silent, and a get into too small a buffer is caught.
fn is_checked_by(job: TestJob, finding: &str) {
    finishes(job.clone().pes(2), 2);
    let outcome = job.args(["overrun"]).pes(2).timeout(Duration::from_secs(180)).run();
    assert!(!outcome.status.success() && outcome.stderr.contains(finding), "{outcome}");
}

#[test]
fn under_valgrind() {
    if tools::have("valgrind", "command -v valgrind") {
        let folder = tempfile::tempdir().unwrap();
        let valgrind = TestJob::new("valgrind")
            .args(["-q", "--error-exitcode=9", "--fair-sched=yes"])
            .env("OMP_WAIT_POLICY", "passive");
        is_checked_by(valgrind.args([openmp(&folder, "gcc", &[])]), "Invalid write");
    }
}

#[test]
fn under_address_sanitizer() {
    let folder = tempfile::tempdir().unwrap();
    is_checked_by(TestJob::new(openmp(&folder, "gcc", &["-fsanitize=address"])), "heap-buffer-overflow");
}

/// `tests/c/sanitized.c` on two PEs, on a node and over TCP. `tool` makes a job of the executable.
fn sanitized(flags: &[&str], tool: impl Fn(&Path) -> TestJob, check: impl Fn(TestJob)) {
    let folder = tempfile::tempdir().unwrap();
    let program = build(&folder, "gcc", "sanitized.c", flags);
    for settings in [SHM, TCP].into_iter().filter(|settings| can_run(settings)) {
        let job = tool(&program).pes(2).envs(settings).env("SHMEM_SYMMETRIC_SIZE", "1M");
        job.run().each_pe_printed(2, |pe| format!("PE {pe} is done"));
        check(job);
    }
}

#[test]
fn thread_sanitizer_sees_the_librarys_order_and_the_programs_races() {
    sanitized(
        &["-fsanitize=thread"],
        |program| TestJob::new(program),
        |job| {
            let raced = job.clone().args(["race"]).run();
            assert!(raced.failed_cleanly() && raced.stderr.contains("global 'shared_source'"), "{raced}");
            let ended = job.args(["exit"]).run();
            assert!(ended.status.code() == Some(3) && ended.stderr.is_empty(), "{ended}");
        },
    );
}

#[test]
fn the_leak_sanitizer_finds_only_the_programs_leaks() {
    sanitized(
        &["-fsanitize=address"],
        |program| TestJob::new(program),
        |job| {
            let leaked = job.args(["leak"]).run();
            assert!(leaked.failed_cleanly() && leaked.stderr.contains("sanitized.c:"), "{leaked}");
        },
    );
}

#[test]
fn valgrind_finds_no_leak() {
    if tools::have("valgrind", "command -v valgrind") {
        let suppressions =
            format!("--suppressions={}", stage().join("share/oneside/valgrind.supp").display());
        let options = ["-q", "--error-exitcode=9", "--fair-sched=yes", "--leak-check=full", &suppressions];
        sanitized(&[], |program| TestJob::new("valgrind").args(options).args([program]), drop);
    }
}
