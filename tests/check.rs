//! `oshrun --check`: it finds each bug of `tests/gallery`, and nothing in correct programs.
//!
//! A program of the gallery says what its report must hold in `Expect:` lines, and marks the lines that the
//! report must name with `/* here */`.

mod support;

use std::fs;
use std::path::Path;

use support::suite::{self, SuiteConfig};
use support::{Outcome, Program, SHM, TCP, TestJob, Variables, root, stage, tools};

fn checked(program: impl AsRef<Path>, settings: Variables) -> TestJob {
    let oshrun = stage().join("bin/oshrun");
    let job = TestJob::new(program).launcher([oshrun.to_str().unwrap(), "--check", "-n", "3"]);
    job.envs(settings)
}

fn exhibit(name: &str) -> Program {
    Program::new(&format!("tests/gallery/{name}.c")).flag("-g")
}

fn gallery(chosen: impl Fn(&str) -> bool) -> Vec<String> {
    let paths = fs::read_dir(root().join("tests/gallery")).unwrap().map(|entry| entry.unwrap().path());
    let names = paths.map(|path| path.file_stem().unwrap().to_str().unwrap().to_owned());
    let names: Vec<_> = names.filter(|name| chosen(name)).collect();
    assert!(!names.is_empty());
    names
}

#[track_caller]
fn judge(name: &str, outcome: &Outcome) {
    let source = fs::read_to_string(root().join(format!("tests/gallery/{name}.c"))).unwrap();
    let texts = source.lines().filter_map(|line| line.strip_prefix(" * Expect: ")).map(str::to_owned);
    let marked = (1..).zip(source.lines()).filter(|(_, line)| line.ends_with("/* here */"));
    let expected: Vec<_> =
        texts.chain(marked.map(|(line, _)| format!("gallery/{name}.c:{line}\n"))).collect();
    assert!(outcome.failed_cleanly() && !expected.is_empty(), "{outcome}");
    for part in expected {
        assert!(outcome.stderr.contains(&part) || outcome.stdout.contains(&part), "no {part:?} in {outcome}");
    }
}

fn shows_stale_data(settings: Variables) {
    for name in gallery(|name| name.starts_with("stale_")) {
        let job = checked(exhibit(&name).build(), settings);
        // It takes luck, which a machine that is loaded enough can still spoil.
        let failure = (0..5).map(|_| job.run()).find(|outcome| !outcome.status.success());
        judge(&name, &failure.unwrap_or_else(|| panic!("{name} never saw stale data")));
        job.args(["mended"]).run().succeeded();
    }
}

fn reports(settings: Variables, chosen: impl Fn(&str) -> bool) {
    for name in gallery(|name| !name.starts_with("stale_") && chosen(name)) {
        judge(&name, &checked(exhibit(&name).build(), settings).run());
    }
}

fn spares_the_innocent(settings: Variables) {
    let cases = [
        "slow_pe",
        "slow_thread",
        "slow_handler",
        "pointer",
        "source_reused_after_answer",
        "unaided",
        "allowed_overlap",
        "equivalent_calls",
        "full_heap",
    ];
    let job = checked(Program::test("innocent"), settings).env("SHMEM_SYMMETRIC_SIZE", "1M");
    checked(Program::new("examples/gups/gups.c").build(), settings).args(["12"]).run().succeeded();
    for mut running in cases.map(|case| job.clone().args([case]).spawn()) {
        let outcome = running.wait().succeeded();
        assert!(outcome.only_error().is_some_and(|line| line.contains("SHMEM_CHAOS=")), "{outcome}");
    }
}

fn passes_the_suite(settings: Variables, pes: usize) {
    suite::run(pes, SuiteConfig { env: &[settings, &[("SHMEM_CHECK", "1")]].concat(), ..SuiteConfig::SHM });
}

#[test]
fn weak_delivery_on_shm() {
    shows_stale_data(SHM);
}

#[test]
fn findings_on_shm() {
    reports(SHM, |_| true);
}

#[test]
fn no_false_report_on_shm() {
    spares_the_innocent(SHM);
}

#[test]
fn suite_on_shm() {
    passes_the_suite(SHM, 3);
}

#[test]
fn weak_delivery_on_tcp() {
    if tools::have_libfabric() {
        shows_stale_data(TCP);
    }
}

#[test]
fn findings_on_tcp() {
    if tools::have_libfabric() {
        let others = ["put_past_block", "collect_past_block", "source_changed"];
        reports(TCP, |name| {
            name.starts_with("different_") || name.starts_with("deadlock_") || others.contains(&name)
        });
    }
}

#[test]
fn no_false_report_on_tcp() {
    if tools::have_libfabric() {
        spares_the_innocent(TCP);
    }
}

#[test]
fn suite_on_tcp() {
    if tools::have_libfabric() {
        passes_the_suite(TCP, 2);
    }
}

/// Their threads, and those of the providers beneath, must not be taken for the program's.
#[test]
fn findings_between_nodes_under_other_launchers() {
    for launcher in ["hydra", "prterun"].into_iter().filter_map(tools::cluster) {
        for name in ["deadlock_on_flag", "different_roots"] {
            let job =
                TestJob::new(exhibit(name).build()).launcher([&launcher, "3", "1"]).env("SHMEM_CHECK", "1");
            judge(name, &job.run());
        }
    }
}

#[test]
fn the_static_library_names_the_line_too() {
    let program = exhibit("put_past_block").link_flag("--static-shmem").build();
    judge("put_past_block", &checked(program, SHM).run());
}

#[test]
fn without_debug_information_no_line_is_named() {
    let outcome = checked(exhibit("put_past_block").link_flag("-s").build(), SHM).run();
    assert!(outcome.failed_cleanly() && outcome.stderr.ends_with("size of the allocation\n"), "{outcome}");
}

#[test]
fn the_seed_is_fresh_unless_it_is_given() {
    let seed = |job: &TestJob| {
        let said = job.run().succeeded().stderr;
        said.split(['=', ' ']).skip_while(|&word| word != "SHMEM_CHAOS").nth(1).unwrap().to_owned()
    };
    let job = checked(Program::test("innocent"), SHM).args(["equivalent_calls"]);
    let first = seed(&job);
    assert_ne!(seed(&job), first);
    assert_eq!(seed(&job.env("SHMEM_CHAOS", &first)), first);
}

fn catches_a_store_past_a_block(job: TestJob, complaint: &str) {
    let job =
        job.envs(&[("SHMEM_CHECK", "1"), ("SHMEM_SYMMETRIC_SIZE", "1M"), ("ASAN_OPTIONS", "detect_leaks=0")]);
    job.run().succeeded();
    let outcome = job.args(["wrong"]).run();
    let names = |text| outcome.stderr.contains(text);
    assert!(!outcome.status.success() && names(complaint) && names("store_past_block.c:12"), "{outcome}");
}

#[test]
fn memory_checkers_catch_a_store_past_a_block() {
    let program = || Program::new("tests/c/store_past_block.c").flag("-g");
    if tools::have("AddressSanitizer", "echo 'int main(){}' | cc -fsanitize=address -x c - -o /dev/null") {
        catches_a_store_past_a_block(
            TestJob::new(program().flag("-fsanitize=address").build()),
            "WRITE of size 8",
        );
    }
    if tools::have("valgrind", "valgrind --version") {
        let job = TestJob::new(program().build()).launcher(["valgrind", "-q", "--error-exitcode=9"]);
        catches_a_store_past_a_block(job, "Invalid write of size 8");
    }
}
