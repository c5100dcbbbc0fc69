//! `oshinfo --selftest` passes on sound networks, finds each lie of a provider, and names a setting that works.

#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use oneside_test_kit::TCP;
use support::{Outcome, TestJob, root, stage, tools};

fn selftest() -> TestJob {
    TestJob::new(stage().join("bin/oshinfo")).args(["--selftest"])
}

/// The words of the row that starts with `name`, after that.
#[track_caller]
fn row<'a>(outcome: &'a Outcome, name: &str) -> Vec<&'a str> {
    let rest = outcome.stdout.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    rest.unwrap_or_else(|| panic!("no row {name}: {outcome}")).split_whitespace().collect()
}

#[track_caller]
fn passed(job: &TestJob) -> Outcome {
    let outcome = job.run().succeeded();
    assert!(
        outcome.stdout.contains(" passed, 0 failed\n") && !outcome.stdout.contains("FAILED"),
        "{outcome}"
    );
    outcome
}

#[test]
fn without_a_network_it_says_so() {
    for job in [selftest(), selftest().pes(1), selftest().pes(3)] {
        let outcome = passed(&job);
        assert!(outcome.stdout.contains("No network was tested"), "{outcome}");
        assert_eq!(row(&outcome, "put, strided")[..2], ["memory", "ok"], "{outcome}");
    }
}

#[test]
fn it_runs_between_nodes_under_each_launcher() {
    for (launcher, nodes, each) in
        [("hydra", "3", "1"), ("slurm-pmix", "2", "2"), ("slurm-pmi2", "2", "1"), ("prterun", "2", "1")]
    {
        let Some(script) = tools::cluster(launcher) else { continue };
        let outcome = passed(&selftest().launcher([&script, nodes, each]).silent_stdin());
        assert_eq!(row(&outcome, "Nodes")[..2], [&format!("{nodes}:"), "node0,"], "{outcome}");
        assert_eq!(row(&outcome, "Timed")[2..], ["(node0)", "on", "PE", each, "(node1)"], "{outcome}");
        assert!(row(&outcome, "Network").join(" ").contains("domain r0"), "{outcome}");
        let figures = row(&outcome, "get and nbi, longer");
        assert_eq!(figures[..3], ["read", "ok", "1048576"], "{outcome}");
        assert_eq!(figures[3..].iter().filter(|figure| figure.parse::<f64>().unwrap() > 0.0).count(), 3);
    }
}

#[test]
fn it_uses_every_verb_but_those_to_be_avoided() {
    if !tools::have_libfabric() {
        return;
    }
    let job = selftest().pes(2).envs(TCP).env("SHMEM_OFI_BATCH", "off").env("SHMEM_DEBUG", "1");
    let verbs = ["write", "inject_write", "writedata", "read", "inject", "send"];
    for (avoided, unused) in [
        ("", &[][..]),
        ("cq_data,inject", &["inject_write", "writedata", "inject"]),
        ("reads,writes", &["write", "inject_write", "writedata", "read"]),
    ] {
        let outcome = passed(&job.clone().env("SHMEM_OFI_AVOID", avoided));
        assert_eq!(
            verbs.map(|verb| outcome.count(verb) == 0),
            verbs.map(|verb| unused.contains(&verb)),
            "{outcome}"
        );
        assert!(row(&outcome, "Settings").contains(&"SHMEM_OFI_BATCH=off"), "{outcome}");
    }
}

/// A job whose libfabric tells the lie `about`.
fn lied_to(about: &str) -> Option<TestJob> {
    static LIAR: LazyLock<PathBuf> = LazyLock::new(|| {
        let library = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("libliar.so");
        let script = "cc -std=gnu11 -Wall -Wextra -Werror -shared -fPIC liar.c -o \"$0\" -Wl,--version-script=liar.map \
                      -Wl,--no-as-needed $(pkg-config --cflags --libs libfabric)";
        let built = Command::new("sh")
            .current_dir(root().join("tests/selftest"))
            .args(["-c", script])
            .arg(&library)
            .status();
        assert!(built.unwrap().success());
        library
    });
    tools::have_libfabric()
        .then(|| selftest().pes(2).envs(TCP).env("SHMEM_OFI_LIBRARY", &*LIAR).env("LIE", about))
}

/// The job fails with `words`, advises `setting` and nothing else, and passes with that.
#[track_caller]
fn is_cured_by(job: Option<TestJob>, words: &[&str], setting: &str) {
    let Some(job) = job else { return };
    let outcome = job.run();
    let output = format!("{}{}", outcome.stdout, outcome.stderr);
    assert!(outcome.failed_cleanly() && words.iter().all(|word| output.contains(word)), "{outcome}");
    let mut advice: Vec<&str> =
        output.lines().filter_map(|line| line.strip_prefix("    Avoid it with ")).collect();
    advice.dedup();
    assert_eq!(advice, [setting], "{outcome}");
    let (name, value) = setting.split_once('=').unwrap();
    passed(&job.env(name, value));
}

#[test]
fn dropped_cq_data() {
    let words =
        ["FAILED: put_signal_nbi of 16384 bytes", "by PE 1 (", ") on PE 0 (", "the signal has not come"];
    is_cured_by(lied_to("cq_data"), &words, "SHMEM_OFI_AVOID=cq_data");
}

#[test]
fn write_order_that_is_not_kept() {
    is_cured_by(
        lied_to("write_order"),
        &["bytes, fence, put", "did not land last"],
        "SHMEM_OFI_AVOID=write_order",
    );
}

#[test]
fn corrupt_reads() {
    let words = ["FAILED: get_nbi of 16385 bytes, by PE 0 (", "FAILED: broadcast of", "wrong data in 1 of"];
    is_cured_by(lied_to("reads"), &words, "SHMEM_OFI_AVOID=reads");
}

#[test]
fn corrupt_writes() {
    is_cured_by(lied_to("writes"), &["FAILED: put_nbi of 16385 bytes"], "SHMEM_OFI_AVOID=writes");
}

#[test]
fn vectors_that_lose_pieces() {
    is_cured_by(lied_to("vectors"), &["FAILED: put_nbi of 9 strided blocks"], "SHMEM_OFI_AVOID=vectors");
}

#[test]
fn inject_that_corrupts_or_is_refused() {
    for (lie, why) in [("inject", "wrong data"), ("refused_inject", "write to PE 1 failed")] {
        let job = lied_to(lie).map(|job| job.env("SHMEM_OFI_BATCH", "off"));
        is_cured_by(job, &[why], "SHMEM_OFI_AVOID=inject");
    }
}

#[test]
fn reads_that_never_complete() {
    let job = lied_to("endless_reads").map(|job| job.env("SHMEM_PEER_TIMEOUT", "4s"));
    is_cured_by(
        job,
        &["no completion in 4 s", "FAILED: get_nbi of 16385 bytes, by PE "],
        "SHMEM_OFI_AVOID=reads",
    );
}

#[test]
fn a_broken_second_endpoint() {
    is_cured_by(lied_to("later_endpoints"), &["on a private context"], "SHMEM_OFI_STX_MAX=1");
}

#[test]
fn a_broken_second_rail() {
    let Some(script) = tools::cluster("rails") else { return };
    // The script names both rails, unless told otherwise after it.
    let on = |rails: &str| {
        let job = lied_to("later_endpoints").unwrap().env("SHMEM_OFI_STX_MAX", "1");
        job.launcher([&script, "2", "1", "env", &format!("SHMEM_OFI_DOMAIN={rails}")])
    };
    let outcome = on("r1,r2").run();
    assert_eq!(
        ["put, rail r1", "put, rail r2"].map(|name| row(&outcome, name)[1]),
        ["ok", "FAILED"],
        "{outcome}"
    );
    assert!(!outcome.status.success() && outcome.stdout.ends_with("with SHMEM_OFI_DOMAIN=r1\n"), "{outcome}");
    passed(&on("r1"));
}

#[test]
fn a_wrong_atomic() {
    let job = lied_to("atomics")
        .map(|job| job.env("SHMEM_OFI_PROVIDER", "sockets").env("SHMEM_OFI_ATOMICS", "nic"));
    is_cured_by(job, &["FAILED: atomic Xor of 4 bytes"], "SHMEM_OFI_ATOMICS=host");
}
