//! Whole Rust programs: the proxy applications, self-launch, and a library inside a C program.

mod support;

use std::path::Path;
use std::process::Command;

use support::tools::can_run;
use support::{Outcome, Program, SHM, TCP, TestJob, example, root, stage};

const CHAOS: &[(&str, &str)] = &[("SHMEM_CHAOS", "1")];
const CHECK: &[(&str, &str)] = &[("SHMEM_CHECK", "1")];

fn succeed(command: &mut Command) {
    let output = command.current_dir(root()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

#[track_caller]
fn verified(outcome: Outcome, pes: usize) {
    let outcome = outcome.succeeded();
    let figure = outcome.stdout.lines().find_map(|line| line.split_once("/s: ")?.1.parse::<f64>().ok());
    assert!(figure.is_some_and(f64::is_finite) && outcome.stdout.ends_with("\nerrors: 0\n"), "{outcome}");
    assert!(outcome.stdout.contains(&format!(" {pes} PEs ")), "{outcome}");
}

/// It launches itself.
fn application(name: &str, args: &[&str]) {
    for (pes, settings) in [(1, SHM), (2, SHM), (8, SHM), (3, CHAOS), (3, CHECK), (3, TCP)] {
        if !can_run(settings) {
            continue;
        }
        let job = TestJob::new(example(name)).env("SHMEM_NPES", pes.to_string());
        verified(job.envs(settings).args(args).run(), pes);
    }
    for args in [&["many"][..], &["8", "8", "8"]] {
        let outcome = TestJob::new(example(name)).env("SHMEM_NPES", "2").args(args).run();
        assert!(outcome.failed_cleanly() && outcome.stderr.matches("usage").count() == 1, "{outcome}");
    }
}

#[test]
fn gups() {
    application("gups", &["11"]);
}

#[test]
fn heat() {
    application("heat", &["13", "30"]);
}

#[test]
fn sort() {
    application("sort", &["5000"]);
}

#[test]
fn cg() {
    application("cg", &["4"]);
}

#[test]
fn kmers() {
    application("kmers", &["60", "9"]);
}

#[test]
fn pagerank() {
    application("pagerank", &["7", "6"]);
}

/// Runs a copy of an application that has `wrong` in place of `right`.
fn notices(name: &str, [right, wrong]: [&str; 2], args: &[&str]) {
    let (folder, built) = (tempfile::tempdir().unwrap(), example(".."));
    let (source, program) = (folder.path().join("main.rs"), folder.path().join(name));
    let text = std::fs::read_to_string(root().join(format!("examples/{name}/main.rs"))).unwrap();
    assert_eq!(text.matches(right).count(), 1, "{right}");
    let text = text.replace(right, wrong).replace("\"../", &format!("\"{}/examples/", root().display()));
    std::fs::write(&source, text).unwrap();
    succeed(
        Command::new("rustc")
            .args(["--edition=2024", "-Cstrip=debuginfo"])
            .arg(format!("--extern=oneside={}/liboneside.rlib", built.display()))
            .arg(format!("-Ldependency={}/deps", built.display()))
            .args([&source, Path::new("-o"), &program]),
    );
    let outcome = TestJob::new(program).env("SHMEM_NPES", "2").args(args).run();
    let expected = match name {
        "sort" => "not the same ones",
        "kmers" | "pagerank" => "differ from the serial",
        _ => "points are wrong",
    };
    assert!(outcome.failed_cleanly() && outcome.stderr.contains(expected), "{outcome}");
}

#[test]
fn heat_notices_a_wrong_halo() {
    notices("heat", ["halos.send(&new,", "halos.send(&old,"], &["13", "30"]);
}

#[test]
fn sort_notices_a_lost_key() {
    notices("sort", ["?, theirs)?", "?, &theirs[1..])?"], &["5000"]);
}

#[test]
fn cg_notices_a_wrong_face() {
    notices("cg", ["&vector[top]", "&vector[bottom.clone()]"], &["4"]);
}

#[test]
fn kmers_notices_a_lost_read() {
    notices("kmers", ["(me..reads).step_by(npes)", "(me + 1..reads).step_by(npes)"], &["60", "9"]);
}

#[test]
fn pagerank_notices_a_lost_sum() {
    notices("pagerank", ["scatter_add(", "scatter_max("], &["7", "6"]);
}

#[test]
fn a_job_can_be_checked_and_profiled_at_once() {
    for settings in [SHM, TCP].into_iter().filter(|settings| can_run(settings)) {
        let folder = tempfile::tempdir().unwrap();
        let job = TestJob::new(example("heat")).envs(CHECK).envs(settings).env("SHMEM_NPES", "2");
        verified(job.env("SHMEM_PROFILE", folder.path()).args(["13", "30"]).run(), 2);
        let text = std::fs::read(folder.path().join("oneside-profile.json")).unwrap();
        let data: serde_json::Value = serde_json::from_slice(&text).unwrap();
        // Each of the 31 halos of 15 numbers counts once, in however many parts it is delivered.
        let to_other = data["pes"][0]["peers"][1].as_array().unwrap();
        assert_eq!(to_other[..3], [1, 31, 31 * 15 * 8]);
    }
}

#[test]
fn heat_in_c() {
    let heat = Program::new("examples/heat/heat.c").link_flag("-Wl,--no-as-needed,-lm").build();
    for (pes, settings) in [(1, SHM), (8, SHM), (3, CHAOS), (3, TCP)] {
        if !can_run(settings) {
            continue;
        }
        verified(TestJob::new(&heat).pes(pes).envs(settings).args(["13", "30"]).run(), pes);
    }
    assert!(TestJob::new(&heat).pes(3).args(["2"]).run().failed_cleanly());
}

#[test]
fn a_launcher_overrules_self_launch() {
    verified(TestJob::new(example("gups")).args(["8"]).env("SHMEM_NPES", "5").pes(2).run(), 2);
    verified(TestJob::new(example("gups")).args(["8"]).run(), 1);
}

/// Links `host.c` with one form of the Rust library, and one of the C library.
fn host(name: &str, rust: &str, c: &str) -> TestJob {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    succeed(
        Command::new("cc")
            .args(["-Wall", "-Wextra", "-Werror", "tests/rust_hosted/host.c", "-I"])
            .args([stage().join("include"), example(rust), stage().join(c)])
            .arg(format!("-Wl,--gc-sections,--strip-debug,-rpath,{}", stage().join("lib").display()))
            .args(rust.ends_with(".a").then_some("-Wl,--wrap=shmemx_rust_entry_v1"))
            .args(["-pthread", "-ldl", "-lm", "-o"])
            .arg(&program),
    );
    TestJob::new(program).env("SHMEM_SYMMETRIC_SIZE", "32M")
}

#[test]
fn a_library_shares_the_runtime_of_a_c_program() {
    for (name, rust, c, settings) in [
        ("host-a-so", "libhosted.a", "lib/libshmem.so", SHM),
        ("host-a-a", "libhosted.a", "lib/libshmem.a", CHAOS),
        ("host-so-so", "libhosted.so", "lib/libshmem.so", TCP),
        ("host-so-a", "libhosted.so", "lib/libshmem.a", SHM),
    ] {
        if !can_run(settings) {
            continue;
        }
        let outcome = host(name, rust, c).envs(settings).pes(3).args(["share"]).run().succeeded();
        assert!(outcome.stdout.ends_with("empty_vectors\ndone\n"), "{outcome}");
    }
}

#[test]
fn a_library_reaches_near_pes_without_calling_its_host() {
    let job = host("host-near", "libhosted.a", "lib/libshmem.so").pes(2).args(["transfers"]);
    // A tool has to see each of the five transfers.
    for (settings, expected) in [(SHM, "0 crossings\n"), (CHAOS, "5 crossings\n")] {
        let outcome = job.clone().envs(settings).run().succeeded();
        assert_eq!(outcome.stdout.matches(expected).count(), 2, "{outcome}");
    }
}

#[test]
fn a_library_has_the_extensions_on_rails_and_nodes() {
    let job = host("host-nodes", "libhosted.a", "lib/libshmem.so").args(["share"]);
    for (launcher, per_node) in [("hydra", "2"), ("rails", "1")] {
        let Some(cluster) = support::tools::cluster(launcher) else { return };
        let job = job.clone().launcher([&cluster, "2", per_node]).env("SHMEM_OFI_PROVIDER", "tcp");
        let outcome = job.env("RAIL_RATES", "4gbit 4gbit").run().succeeded();
        assert!(outcome.stdout.ends_with("done\n"), "{outcome}");
    }
}

#[test]
fn a_library_that_fails_ends_the_c_program() {
    let job = host("host-failing", "libhosted.so", "lib/libshmem.so").pes(2);
    for (way, expected) in [
        ("panic", "PE 1: run: the PE panicked"),
        ("early", "call shmem_init first"),
        ("alone", "is in a different collective"),
    ] {
        let outcome = job.clone().args([way]).run();
        assert!(outcome.failed_cleanly() && outcome.stderr.contains(expected), "{outcome}");
        assert!(!outcome.stdout.contains("done"), "{outcome}");
    }
}
