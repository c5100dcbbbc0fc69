//! The library as a guest in a C program's process: its descriptors, threads, statics, cores and limits.

mod support;

use std::path::Path;
use std::process::Command;

use oneside_test_kit::{SHM, TCP};
use support::{Program, TestJob, root, stage, tools};

const SOCKETS: &[(&str, &str)] = &[TCP[0], ("SHMEM_OFI_PROVIDER", "sockets"), TCP[2]];

fn guest(case: &str) -> TestJob {
    TestJob::new(Program::test("guest")).args([case])
}

/// Each PE runs `program` through the shell command `wrapper`, in which `"$@"` stands for it.
fn wrapped(wrapper: &str, case: &str) -> TestJob {
    TestJob::new("bash").args(["-c", wrapper, "bash"]).args([Program::test("guest")]).args([case])
}

#[track_caller]
fn passes(job: TestJob, pes: usize) {
    job.pes(pes).run().each_pe_printed(pes, |_| "ok".into());
}

#[track_caller]
fn passes_everywhere(job: TestJob, pes: usize) {
    for settings in [SHM, TCP].into_iter().filter(|settings| tools::can_run(settings)) {
        passes(job.clone().envs(settings), pes);
    }
}

#[test]
fn closed_standard_descriptors_stay_closed() {
    for closing in ["<&- >&- 2>&-", ""] {
        let job = wrapped(&format!("exec \"$@\" 99>&1 {closing}"), "closed_stdio");
        passes_everywhere(job.clone(), 4);
        if let Some(library) = tools::conda("lib/libfabric.so.1") {
            passes(job.envs(TCP).env("SHMEM_OFI_LIBRARY", library), 4);
        }
    }
}

#[test]
fn the_soft_limit_on_open_files_is_raised() {
    passes_everywhere(wrapped("ulimit -Sn 12 && exec \"$@\"", "few_descriptors"), 12);
}

#[test]
fn a_hard_limit_on_open_files_is_named() {
    // A node's first PE takes two descriptors from each other one, and may run out at either.
    for (low, limit) in [(0, 12), (0, 13), (11, 12)] {
        let script = format!("[ $PMI_RANK != {low} ] || ulimit -n {limit}; exec \"$@\"");
        let outcome = wrapped(&script, "few_descriptors").pes(12).run();
        let names_it = |line: &str| line.contains(&format!("PE {low}: ")) && line.contains("ulimit -Hn");
        assert!(outcome.failed_cleanly() && outcome.only_error().is_some_and(names_it), "{outcome}");
    }
}

#[test]
fn the_process_ends_with_the_programs_last_thread() {
    for case in ["pthread_exit", "pthread_exit_and_finalize", "pthread_exit_and_init"] {
        passes_everywhere(guest(case), 2);
    }
    // This provider and this launcher's library have threads of their own.
    if let Some(script) = tools::cluster("prterun") {
        let job = guest("pthread_exit_and_finalize").launcher([&script, "1", "2"]).envs(SOCKETS);
        assert_eq!(job.silent_stdin().run().succeeded().stdout, "ok\nok\n");
    }
}

#[test]
fn large_thread_locals_leave_our_threads_their_stack() {
    let job = TestJob::new(Program::test("thread_locals"));
    passes_everywhere(job.clone(), 2);
    if tools::have_libfabric() {
        passes(job.envs(SOCKETS), 2);
    }
}

#[test]
fn a_cancelled_thread_leaves_the_library_working() {
    passes_everywhere(guest("cancel"), 2);
    let folder = tempfile::tempdir().unwrap();
    let tools = guest("cancel").env("SHMEM_CHECK", "yes").env("SHMEM_PROFILE", folder.path());
    assert_eq!(tools.pes(2).run().succeeded().stdout, "ok\nok\n");
}

#[test]
fn a_pending_cancellation_waits_for_the_call_to_end() {
    for settings in [SHM, TCP].into_iter().filter(|settings| tools::can_run(settings)) {
        assert_eq!(guest("cancel_pending").envs(settings).pes(2).run().succeeded().stdout, "ok\nok\n");
    }
}

#[test]
fn no_library_of_a_launchers_writes_the_environment() {
    if let Some(script) = tools::cluster("prterun") {
        let job = guest("environment").launcher([&script, "2", "1"]);
        assert_eq!(job.silent_stdin().run().succeeded().stdout, "ok\nok\n");
    }
}

#[test]
fn a_second_finalize_is_harmless() {
    passes_everywhere(guest("finalize_twice"), 2);
}

#[test]
fn relocated_constants_are_the_targets() {
    passes_everywhere(guest("relocated_constants"), 3);
}

#[test]
fn max_and_min_do_not_depend_on_who_holds_what() {
    passes_everywhere(guest("extremes"), 3);
}

#[test]
fn locked_pages_cost_only_themselves() {
    passes(guest("locked_pages").env("SHMEM_HUGE_PAGES", "off"), 1);
}

#[test]
fn locking_all_memory_allocates_no_heap() {
    if tools::have(
        "the right to lock any amount of memory",
        r#"[ "$(id -u)" = 0 ] || [ "$(ulimit -l)" = unlimited ]"#,
    ) {
        for case in ["lock_all", "lock_all_first"] {
            passes(guest(case).env("SHMEM_SYMMETRIC_SIZE", "256M"), 2);
        }
    }
}

#[test]
fn a_pe_may_hold_many_locks() {
    passes(guest("many_locks"), 2);
}

#[test]
fn each_pe_may_have_a_pid_namespace() {
    if tools::have("PID namespaces", "unshare --pid --fork true") {
        for options in ["", "--mount-proc"] {
            for case in ["relocated_constants", "pthread_exit"] {
                passes_everywhere(wrapped(&format!("exec unshare --pid --fork {options} \"$@\""), case), 3);
            }
        }
    }
}

#[test]
fn a_core_has_the_blocks_and_little_else() {
    // gdb leaves out of a core what the kernel does, and needs no `core_pattern`.
    if tools::have("gdb", "command -v gdb") {
        let folder = tempfile::tempdir().unwrap();
        let (core, program) = (folder.path().join("core"), Program::test("guest"));
        let gdb = |commands: &[&str]| {
            let job = TestJob::new("gdb")
                .env("DEBUGINFOD_URLS", "")
                .env("MALLOC_ARENA_MAX", "1")
                .args(["-nx", "-batch"]);
            job.args(commands.iter().map(|each| format!("-ex={each}"))).args([&program])
        };
        gdb(&["run crash", &format!("gcore {}", core.display())]).run().succeeded();
        assert!(core.metadata().unwrap().len() < 32 << 20);
        let outcome =
            gdb(&["print **(long **)&early", "print (*(long **)&grown)[655359]"]).args([&core]).run();
        assert!(outcome.stdout.ends_with("$1 = 4242\n$2 = 4343\n"), "{outcome}");
    }
}

#[track_caller]
fn build(compiler: impl AsRef<Path>, folder: &Path, source: &str, flags: &str) {
    let mut command = Command::new(compiler.as_ref());
    command.current_dir(folder).arg(root().join("tests/c/statics").join(source)).args(flags.split(' '));
    let output = command.arg("-I").arg(stage().join("include")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn statics_are_shared_whatever_other_libraries_do_first() {
    const POOL: &str = "-Wl,--no-as-needed,-rpath,$ORIGIN -L. -lpool";
    let folder = tempfile::tempdir().unwrap();
    let (folder, oshcc) = (folder.path(), stage().join("bin/oshcc"));
    build("cc", folder, "pool.c", "-shared -fPIC -pthread -o libpool.so");
    let job = || TestJob::new(folder.join("a.out")).args([stage().join("lib/libshmem.so")]).pes(2);
    for first in ["-O2", "-lshmem", "--static-shmem"] {
        build(&oshcc, folder, "main.c", &format!("-DLINKED {first} {POOL}"));
        job().run().each_pe_printed(2, |_| "direct, handlers".into());
    }

    build("cc", folder, "main.c", "-ldl");
    job().run().each_pe_printed(2, |_| "direct, no handlers".into());
    build("cc", folder, "main.c", &format!("-ldl {POOL}"));
    for (variable, why) in
        [("POOL_IS_FULL", "after threads had started"), ("POOL_IS_EMPTY", "after libpool.so")]
    {
        let outcome = job().env(variable, "1").env("SHMEM_DEBUG", "1").run().succeeded();
        assert!(outcome.stdout == "slow, handlers\n".repeat(2) && outcome.stderr.contains(why), "{outcome}");
    }
    let preloaded = job().env("LD_PRELOAD", stage().join("lib/libshmem.so"));
    preloaded.run().each_pe_printed(2, |_| "direct, handlers".into());
}

#[test]
fn a_library_may_start_the_job_as_it_is_loaded() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, oshcc) = (folder.path(), stage().join("bin/oshcc"));
    build(&oshcc, folder, "early.c", "-shared -fPIC -o libearly.so");
    build("cc", folder, "early.c", "-DHOST -ldl -Wl,--no-as-needed,-rpath,$ORIGIN -L. -learly");
    passes_everywhere(TestJob::new(folder.join("a.out")), 2);

    build(&oshcc, folder, "early.c", "-shared -fPIC --static-shmem -o whole.so");
    build("cc", folder, "early.c", "-DHOST -ldl");
    passes_everywhere(TestJob::new(folder.join("a.out")).args([folder.join("whole.so")]), 2);
}
