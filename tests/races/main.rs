//! `oshrun --races` and `oshcc --races`: each race of the gallery and of random programs, and none in correct ones.

mod model;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use support::{Outcome, SHM, TCP, TestJob, Variables, root, stage, tools};
use tempfile::{TempDir, tempdir};

const INNOCENT: [&str; 13] = [
    "c11",
    "handlers",
    "flags_by_put",
    "signals",
    "flags_by_load",
    "signals_by_load",
    "lock",
    "pointers",
    "sums",
    "pthreads",
    "openmp",
    "turns",
    "constants",
];

/// An executable in a folder of its own.
struct Built {
    path: PathBuf,
    _folder: TempDir,
}

fn build(source: impl AsRef<Path>, compiler: &str, flags: &[&str]) -> Built {
    let (folder, source) = (tempdir().unwrap(), root().join("tests/races").join(source));
    let (path, wrapper) =
        (folder.path().join("program"), if compiler.ends_with("++") { "oshc++" } else { "oshcc" });
    let job = TestJob::new(stage().join("bin").join(wrapper))
        .envs(&[("SHMEM_CC", compiler), ("SHMEM_CXX", compiler)]);
    let job = job.args(["-Wall", "-Wextra", "-Werror"]).args(flags);
    job.args([source.as_os_str(), "-o".as_ref(), path.as_os_str()]).run().succeeded();
    Built { path, _folder: folder }
}

fn watched(program: &Built, settings: Variables) -> TestJob {
    let oshrun = stage().join("bin/oshrun");
    let job = TestJob::new(&program.path).launcher([oshrun.to_str().unwrap(), "--races", "-n", "3"]);
    job.envs(settings).env("OMP_WAIT_POLICY", "passive")
}

fn transports() -> Vec<Variables> {
    [SHM].into_iter().chain(tools::have_libfabric().then_some(TCP)).collect()
}

fn have_clang() -> bool {
    tools::have("clang with OpenMP", "echo 'int main(){}' | clang -fopenmp -x c - -o /dev/null")
}

/// The two line numbers of each report, in order.
fn reported(outcome: &Outcome) -> Vec<[usize; 2]> {
    let lines = |report: &str| {
        let mut numbers = report.lines().map(|line| line.rsplit(':').next().unwrap().parse().expect(line));
        let [a, b]: [usize; 2] = [(); 2].map(|()| numbers.next().unwrap());
        [a.min(b), a.max(b)]
    };
    outcome.stderr.split("oneside: data race\n").skip(1).map(lines).collect()
}

#[track_caller]
fn assert_clean(job: &TestJob) {
    let outcome = job.run().succeeded();
    assert!(outcome.stderr.is_empty(), "{outcome}");
}

#[track_caller]
fn judge(name: &str, job: TestJob) {
    let source = fs::read_to_string(root().join("tests/races/gallery").join(name)).unwrap();
    let marked: Vec<usize> = (1..)
        .zip(source.lines())
        .filter(|(_, line)| line.ends_with("/* here */"))
        .map(|(number, _)| number)
        .collect();
    let outcome = job.run();
    assert_eq!(reported(&outcome), [[marked[0], marked[marked.len() - 1]]], "{name}: {outcome}");
    assert!(outcome.status.code() == Some(1) && outcome.stdout == "ran to the end\n", "{outcome}");
    for part in source.lines().filter_map(|line| line.strip_prefix(" * Expect: ")) {
        assert!(outcome.stderr.contains(part), "no {part:?} in {outcome}");
    }
    assert_clean(&job.args(["mended"]));
}

fn gallery(prefix: &str, compiler: &str, flags: &[&str]) {
    let files = fs::read_dir(root().join("tests/races/gallery")).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let names: Vec<String> = names.filter(|name| name.starts_with(prefix)).collect();
    assert!(!names.is_empty());
    for name in names {
        judge(&name, watched(&build(format!("gallery/{name}"), compiler, flags), SHM));
    }
}

#[test]
fn races_between_calls_need_no_rebuild() {
    gallery("call_", "cc", &["-g"]);
}

#[test]
fn a_rebuild_adds_loads_stores_and_threads() {
    gallery("own_", "cc", &["--races", "-O2"]);
    gallery("omp_", "cc", &["--races", "-O2", "-fopenmp"]);
}

/// The first test of an access is put into gcc's output, which has many forms of a call.
#[test]
#[cfg(target_arch = "x86_64")]
fn every_form_of_call_reaches_the_detector() {
    for form in [
        &["-fplt", "-fPIC", "-save-temps=obj"][..],
        &["-fplt", "-fno-pie", "-no-pie"],
        &["-masm=intel", "-pipe"],
    ] {
        gallery("own_store_to_open_source", "cc", &[&["--races", "-O2"], form].concat());
    }
}

#[test]
fn so_does_one_with_clang() {
    if have_clang() {
        gallery("own_memcpy", "clang", &["--races", "-O2"]);
        gallery("omp_", "clang", &["--races", "-fopenmp"]);
        assert_clean(
            &watched(&build("innocent.c", "clang", &["--races", "-O2", "-fopenmp"]), SHM).args(INNOCENT),
        );
    }
}

#[test]
fn correct_programs_get_no_report() {
    for flags in [&["--races", "-O2", "-fopenmp"][..], &["-fopenmp"]] {
        let program = build("innocent.c", "cc", flags);
        let cases = INNOCENT.iter().filter(|&&case| flags.contains(&"--races") || case != "flags_by_load");
        transports()
            .into_iter()
            .for_each(|settings| assert_clean(&watched(&program, settings).args(cases.clone())));
    }
}

#[test]
fn memory_does_not_grow_with_the_run() {
    assert_clean(
        &watched(&build("innocent.c", "cc", &["--races", "-fopenmp"]), SHM)
            .pes(2)
            .env("SHMEM_RACES", "1")
            .args(["long_run"]),
    );
}

#[test]
fn a_rebuilt_program_runs_normally_without_the_flag() {
    let program = build("gallery/omp_no_barrier.c", "cc", &["--races", "-fopenmp"]);
    assert_clean(&TestJob::new(&program.path).pes(3));
}

#[test]
fn atomics_of_sixteen_bytes_order_threads() {
    assert_clean(&watched(&build("wide_atomics.c", "cc", &["--races", "-O2"]), SHM));
}

#[test]
fn threads_of_cpp() {
    let program = build("threads.cpp", "c++", &["--races"]);
    let job = watched(&program, SHM);
    let outcome = job.run();
    assert!(reported(&outcome).len() == 1 && outcome.stderr.contains("variable grid::total"), "{outcome}");
    assert!(outcome.stderr.contains("shmem_long_put in grid::publish at "), "{outcome}");
    assert_clean(&job.args(["mended"]));
}

/// `ONESIDE_TEST_SEED` tries other programs.
#[test]
fn random_programs_have_the_races_that_a_brute_force_model_finds() {
    const PROGRAMS: usize = 300;
    let seed = std::env::var("ONESIDE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (source, races) = model::generate(seed, PROGRAMS);
    let racy = races.iter().filter(|races| !races.is_empty()).count();
    assert!((PROGRAMS / 4..PROGRAMS * 3 / 4).contains(&racy), "{racy} race");
    let folder = tempdir().unwrap();
    let path = folder.path().join("random.c");
    fs::write(&path, &source).unwrap();
    for (flag, sees_all) in [("-g", false), ("--races", true)] {
        let visible = races.iter().flatten().filter(|&&(_, are_calls)| are_calls || sees_all);
        let expected: BTreeSet<[usize; 2]> = visible.map(|&(lines, _)| lines).collect();
        let program = build(&path, "cc", &[flag]);
        let mut jobs: Vec<TestJob> =
            transports().into_iter().map(|settings| watched(&program, settings)).collect();
        let nodes = tools::cluster("hydra").filter(|_| sees_all);
        jobs.extend(
            nodes.map(|script| {
                TestJob::new(&program.path).launcher([&script, "2", "2"]).env("SHMEM_RACES", "1")
            }),
        );
        for job in jobs {
            let found: BTreeSet<[usize; 2]> = reported(&job.run()).into_iter().collect();
            if let Some(pair @ &[first, second]) = expected.symmetric_difference(&found).next() {
                let lines = source.lines().take(second + 1).skip(first.saturating_sub(8));
                let verdict = if found.contains(pair) { "do not race" } else { "race" };
                let listing: Vec<_> = (first.saturating_sub(8) + 1..)
                    .zip(lines)
                    .map(|(number, line)| format!("{number} {line}"))
                    .collect();
                panic!("with {flag}, lines {first} and {second} {verdict}:\n{}", listing.join("\n"));
            }
        }
    }
}

#[test]
fn a_file_suppresses_the_races_that_it_names() {
    let (program, folder) = (build("gallery/call_no_barrier.c", "cc", &["-g"]), tempdir().unwrap());
    let file = folder.path().join("meant");
    let job = watched(&program, SHM).env("SHMEM_RACES_SUPPRESS", &file);
    let outcome = job.run();
    assert!(outcome.failed_cleanly() && outcome.stderr.contains("meant, which cannot be read"), "{outcome}");
    let with = |text: &str| fs::write(&file, text).map(|()| job.run()).unwrap();
    let [line, _] = reported(&with("race:dat\nrace:call_no_barrier.c:1\n"))[0];
    for name in ["data", "exhibit", "gallery/call_*.c", &format!("call_no_barrier.c:{line}")] {
        assert!(with(&format!("# meant\r\nrace:{name}\r\n")).succeeded().stderr.is_empty());
    }
    let outcome = with("race:data\nraces data\n");
    assert!(outcome.failed_cleanly() && outcome.stderr.contains("line 2 is \"races data\""), "{outcome}");
}

#[test]
fn a_suppressed_variable_does_not_hide_the_same_race_on_another() {
    let (program, folder) = (build("two_variables.c", "cc", &["-g"]), tempdir().unwrap());
    let file = folder.path().join("meant");
    fs::write(&file, "race:first\n").unwrap();
    let outcome = watched(&program, SHM).env("SHMEM_RACES_SUPPRESS", &file).run();
    assert!(reported(&outcome).len() == 1 && outcome.stderr.contains("variable second"), "{outcome}");
}

#[test]
fn without_debug_information_a_report_has_offsets() {
    let outcome = watched(&build("gallery/call_no_barrier.c", "cc", &[]), SHM).run();
    assert!(outcome.stderr.contains("shmem_long_p in exhibit at program+0x"), "{outcome}");
}

/// They would take the place of a real ThreadSanitizer's.
#[test]
fn neither_the_library_nor_a_rebuilt_one_exports_the_entry_points() {
    let rebuilt = build("gallery/own_store_to_open_source.c", "cc", &["--races", "-shared", "-fPIC"]);
    for file in [stage().join("lib/libshmem.so"), rebuilt.path.clone()] {
        let exported = support::Program::symbols(&file, "--defined-only");
        assert!(
            !exported.is_empty() && !exported.iter().any(|name| name.starts_with("__tsan")),
            "{exported:?}"
        );
    }
}
