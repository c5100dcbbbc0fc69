//! What a job does on a network: the verbs that it uses, its refusals, and peers that fall silent.

mod support;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use support::{Outcome, Program, TestJob, stage, tools};

/// `tests/c/network.c` with every other PE far.
fn job(provider: &str, pes: usize, args: &[&str]) -> Option<TestJob> {
    let job = TestJob::new(Program::test("network")).pes(pes).args(args).env("SHMEM_TRANSPORT", "ofi");
    let domain = if provider == "shm" { "" } else { "lo" };
    tools::have_libfabric().then(|| job.env("SHMEM_OFI_PROVIDER", provider).env("SHMEM_OFI_DOMAIN", domain))
}

/// What PE 0 reports at finalize.
fn counts(job: TestJob) -> HashMap<String, u64> {
    let outcome = job.env("SHMEM_DEBUG", "1").run().succeeded();
    let line = outcome.stderr.lines().find(|line| line.contains("PE 0: ") && line.contains("registrations="));
    let pairs =
        line.unwrap_or_else(|| panic!("{outcome}")).split(' ').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, count)| (name.to_owned(), count.parse().unwrap())).collect()
}

#[test]
fn each_call_uses_its_own_verb_and_segments_are_registered_once() {
    const VERBS: [&str; 5] = ["write", "inject_write", "writedata", "read", "atomic"];
    let cases = [
        ("put", "write", "basic", "auto"),
        ("small_put", "inject_write", "scalable", "off"),
        ("small_put", "none: it is a command", "scalable", "auto"),
        ("strided_put", "write", "scalable", "auto"),
        ("get", "read", "basic", "auto"),
        ("small_get", "read", "scalable", "off"),
        ("signal", "writedata", "scalable", "auto"),
        ("small_signal", "writedata", "scalable", "off"),
        ("small_signal", "none: it shares a packet with its payload", "scalable", "auto"),
        ("wide_signal", "write", "scalable", "auto"),
    ];
    for (call, verb, mode, batch) in cases {
        let Some(job) = job("tcp", 2, &["verbs", call]) else { return };
        let counts = counts(job.env("SHMEM_OFI_MR_MODE", mode).env("SHMEM_OFI_BATCH", batch));
        assert_eq!(counts["registrations"], 2, "the heap and the statics: {counts:?}");
        assert_eq!(VERBS.map(|each| counts[each]), VERBS.map(|each| 10 * u64::from(each == verb)), "{call}");
    }
}

#[test]
fn a_signal_that_cannot_follow_its_write_goes_beside_it_once_a_quiet_is_expected() {
    for batch in ["auto", "off"] {
        let Some(job) = issue_job("network", "shm") else { return };
        let counts =
            counts(job.args(["verbs", "wide_signal"]).env("SHMEM_OFI_BATCH", batch).env("SHMEM_DEBUG", "1"));
        assert_eq!([counts["write"], counts["writedata"]], [1, 9], "{batch}");
    }
}

#[test]
fn atomics_go_through_the_provider_only_in_nic_mode() {
    for (mode, expected) in [("host", 0), ("nic", 11)] {
        let Some(job) = job("sockets", 2, &["verbs", "atomic"]) else { return };
        assert_eq!(counts(job.env("SHMEM_OFI_ATOMICS", mode))["atomic"], expected);
    }
}

#[test]
fn a_thousand_contexts_on_eight_threads_share_a_pool_of_two() {
    for (provider, stx) in [("sockets", 2), ("tcp", 0)] {
        let Some(job) = job(provider, 2, &["contexts"]) else { return };
        let counts = counts(job.env("SHMEM_OFI_STX_MAX", "2"));
        assert!(counts["ports_opened"] > 1000, "{counts:?}");
        assert_eq!((counts["stx_opened"], counts["endpoints_opened"]), (stx, 2), "{counts:?}");
    }
}

#[test]
fn a_put_above_4_gib_is_split() {
    let Some(job) = job("tcp", 2, &["huge"]) else { return };
    let counts = counts(job.env("SHMEM_SYMMETRIC_SIZE", "5G").timeout(Duration::from_secs(240)));
    assert!(counts["write"] > 4, "{counts:?}");
}

#[test]
fn a_flood_at_a_sleeping_pe_leaves_memory_bounded() {
    let Some(job) = job("tcp", 2, &["flood"]) else { return };
    job.run().succeeded();
}

#[track_caller]
fn refused(outcome: &Outcome, words: &[&str]) {
    let line =
        outcome.only_error().filter(|_| outcome.failed_cleanly()).unwrap_or_else(|| panic!("{outcome}"));
    assert!(words.iter().all(|word| line.contains(word)), "wanted {words:?}: {outcome}");
}

#[test]
fn a_silent_peer_is_named_in_time() {
    let cases =
        [("tcp", "stop"), ("tcp", "stop_while_asked"), ("udp", "stop_while_asked"), ("sockets", "stop")];
    for (provider, how) in cases {
        let Some(job) = job(provider, 3, &["silence", how]) else { return };
        let start = Instant::now();
        refused(
            &job.env("SHMEM_PEER_TIMEOUT", "2s").run(),
            &["PE 1 has not answered for 2 s", "SHMEM_PEER_TIMEOUT"],
        );
        assert!(start.elapsed() < Duration::from_secs(20), "{provider}: {how}");
    }
}

#[test]
fn an_unreachable_peer_is_named() {
    let Some(job) = job("tcp", 2, &["silence", "cut"]) else { return };
    if tools::have("network namespaces", "unshare -n ip link") {
        let oshrun = stage().join("bin/oshrun");
        let script = format!("ip link set lo up && sleep 0.2 && exec '{}' -n 2 \"$@\"", oshrun.display());
        let job = job.launcher(["unshare", "-n", "sh", "-c", &script, "sh"]).env("SHMEM_PEER_TIMEOUT", "2");
        let outcome = job.run();
        let other = if outcome.stderr.starts_with("oneside: PE 0") { "PE 1" } else { "PE 0" };
        refused(&outcome, &[other]);
    }
}

#[test]
fn a_late_finalize_after_start_pes_is_harmless() {
    if tools::have_libfabric() {
        let job = TestJob::new(Program::test("legacy")).pes(2).args(["atexit"]).env("SHMEM_TRANSPORT", "ofi");
        let job = job.env("SHMEM_OFI_PROVIDER", "tcp").env("SHMEM_OFI_DOMAIN", "lo");
        job.run().each_pe_printed(1, |_| "sum 3".into());
    }
}

#[test]
fn an_exit_handler_from_before_init_may_finalize() {
    let Some(script) = tools::cluster("hydra") else { return };
    let job = TestJob::new(Program::test("lifecycle")).launcher([&script, "2", "1"]).silent_stdin();
    job.args(["atexit"]).run().each_pe_printed(2, |pe| format!("PE {pe}"));
}

#[test]
fn a_computing_peer_is_not_dead() {
    let Some(job) = job("tcp", 2, &["silence", "compute"]) else { return };
    job.env("SHMEM_PEER_TIMEOUT", "2s").run().succeeded();
}

#[test]
fn signals_keep_their_effect() {
    for (provider, signal, name) in
        [("tcp", 15, "SIGTERM"), ("tcp", 11, "SIGSEGV"), ("sockets", 6, "SIGABRT")]
    {
        let Some(job) = job(provider, 2, &["raise", &signal.to_string()]) else { return };
        let outcome = job.after_shell("ulimit -c 0").run();
        assert!(outcome.stderr.contains(&format!("PE 1 was killed by {name}")), "{outcome}");
        assert_eq!(outcome.status.code(), Some(128 + signal), "{outcome}");
    }
}

#[test]
fn what_cannot_be_had_is_refused_at_init() {
    let cases: [(&str, &str, &[&str]); 5] = [
        ("SHMEM_OFI_LIBRARY", "/nowhere/libfabric.so.1", &[]),
        ("SHMEM_OFI_PROVIDER", "pigeon", &["sockets"]),
        ("SHMEM_OFI_DOMAIN", "nic9", &["lo"]),
        ("SHMEM_OFI_ATOMICS", "nic", &[]),
        ("SHMEM_OFI_ENDPOINT", "dgram", &[]),
    ];
    for (name, value, available) in cases {
        let Some(job) = job("tcp", 3, &["nothing"]) else { return };
        refused(&job.env(name, value).run(), &[&["shmem_init", name, value], available].concat());
    }
}

#[test]
fn pes_that_differ_are_refused_at_init() {
    let (network, other) = (Program::test("network"), support::example("heat"));
    let cases: [(String, &[&str]); 3] = [
        ("export SHMEM_SYMMETRIC_SIZE=1G".into(), &["SHMEM_SYMMETRIC_SIZE=1G", "SHMEM_SYMMETRIC_SIZE=4G"]),
        ("export SHMEM_OFI_MR_MODE=basic".into(), &["SHMEM_OFI_MR_MODE=basic", "SHMEM_OFI_MR_MODE=auto"]),
        (format!("exec '{}'", other.display()), &["a Rust executable"]),
    ];
    for (on_pe_2, words) in cases {
        let script =
            format!("if [ $PMI_RANK = 2 ]; then {on_pe_2}; fi; exec '{}' nothing", network.display());
        refused(&TestJob::new("sh").args(["-c", &script]).pes(3).run(), &[&["PE 2"], words].concat());
    }
}

#[test]
fn shared_memory_alone_is_refused_across_nodes() {
    let Some(script) = tools::cluster("hydra") else { return };
    let job = TestJob::new(Program::test("network")).args(["nothing"]).launcher([&script, "2", "1"]);
    let outcome = job.env("SHMEM_TRANSPORT", "shm").run();
    assert!(!outcome.status.success() && outcome.stderr.contains("several nodes"), "{outcome}");
}

#[test]
fn a_job_across_nodes_ends_when_one_pe_ends_it() {
    let Some(script) = tools::cluster("hydra") else { return };
    let endings = TestJob::new(Program::test("endings")).launcher([&script, "3", "2"]).silent_stdin();
    let folder = tempfile::tempdir().unwrap();
    let outcome = endings.clone().args(["global_exit", "7", folder.path().to_str().unwrap()]).run();
    assert_eq!(outcome.status.code(), Some(7), "{outcome}");
    let files: Vec<_> =
        std::fs::read_dir(&folder).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).collect();
    assert!(files.len() == 6 && !files.contains(&0), "every PE's file must be flushed: {files:?}");

    let outcome = endings.args(["exit"]).run();
    let cause = "PE 2 exited with status 0 without calling shmem_finalize, while PE 3 waits for it";
    assert!(!outcome.status.success() && outcome.stderr.contains(cause), "{outcome}");
}

/// `tests/c/levels.c` on `pes` PEs, dealt out to the nodes `each` at a time.
fn levels(nodes: usize, each: usize, pes: usize, args: &[&str]) -> Option<TestJob> {
    let (script, program) = (tools::cluster("hydra")?, Program::test("levels"));
    let job = TestJob::new(&program)
        .launcher([script, nodes.to_string(), each.to_string()])
        .args(args)
        .silent_stdin();
    // Hydra gives the PEs of a second program to the same hosts again.
    Some(match pes - nodes * each {
        0 => job,
        more => job.args([":", "-n", &more.to_string()]).args([program]).args(args),
    })
}

#[test]
fn collectives_are_right_however_ranks_are_placed() {
    // In blocks, round-robin, and in blocks that go round again, on nodes full enough to need several bundles.
    for (nodes, each, pes, share_statics) in [(3, 3, 9, "on"), (3, 1, 10, "off"), (2, 4, 11, "on")] {
        let Some(job) = levels(nodes, each, pes, &["check"]) else { return };
        job.env("SHMEM_SHARE_STATICS", share_statics).run().succeeded();
    }
}

#[test]
fn a_small_collective_sends_messages_by_the_node() {
    const TIMES: usize = 100;
    // On 3 nodes of 3, in blocks or round-robin. From PE to PE, a scan would take up to 21 and an all-to-all 54.
    let cases = [("scan", 3, 3), ("scan", 1, 6), ("alltoall", 1, 6), ("collect", 1, 6), ("fcollect", 3, 6)];
    for (kind, each, messages) in cases {
        let Some(job) = levels(3, each, 9, &[kind, "8", &TIMES.to_string()]) else { return };
        let outcome = job.env("SHMEM_DEBUG", "1").run().succeeded();
        let count =
            |word: &str| word.strip_prefix("send=").or(word.strip_prefix("inject="))?.parse::<usize>().ok();
        let packets = outcome.stderr.split_whitespace().filter_map(count).sum::<usize>();
        // The rest are acknowledgements, and the barriers around the calls.
        let allowed = TIMES * messages..TIMES * (messages + 2);
        assert!(allowed.contains(&packets), "{kind}: {packets} packets, not {allowed:?}");
    }
}

#[test]
fn oshinfo_shows_settings_and_what_each_provider_would_get() {
    if tools::have_libfabric() {
        let oshinfo = TestJob::new(stage().join("bin/oshinfo")).env("SHMEM_OFI_STX_MAX", " 3");
        let text = oshinfo.clone().run().succeeded().stdout;
        assert!(text.contains("OpenSHMEM 1.6") && text.contains("SHMEM_OFI_STX_MAX = 3\n"), "{text}");
        let sockets = text.lines().find(|line| line.contains("provider sockets, domain lo")).expect(&text);
        assert!(
            ["scalable MR", "3 STX", "host atomics"].iter().all(|part| sockets.contains(part)),
            "{sockets}"
        );

        let text = oshinfo.env("SHMEM_OFI_ATOMICS", "nic").run().succeeded().stdout;
        assert!(text.lines().any(|line| line.contains("unusable") && line.contains("atomics")), "{text}");
    }
}

fn issue_job(program: &str, provider: &str) -> Option<TestJob> {
    let job = TestJob::new(Program::test(program)).pes(2).env("SHMEM_TRANSPORT", "ofi");
    let domain = if provider == "shm" { "" } else { "lo" };
    tools::have_libfabric().then(|| job.env("SHMEM_OFI_PROVIDER", provider).env("SHMEM_OFI_DOMAIN", domain))
}

#[test]
fn no_issue_path_allocates() {
    for (provider, batch, atomics) in
        [("tcp", "auto", "host"), ("tcp;ofi_rxm", "off", "nic"), ("shm", "off", "host")]
    {
        let Some(job) = issue_job("issue", provider) else { return };
        job.env("SHMEM_OFI_BATCH", batch).env("SHMEM_OFI_ATOMICS", atomics).run().succeeded();
    }
}

fn barriers(pes: usize, scenario: &str) -> Option<TestJob> {
    Some(issue_job("barriers", "tcp")?.pes(pes).args([scenario]))
}

#[test]
fn a_barrier_completes_puts_with_no_packet_of_its_own() {
    for pes in [2, 5] {
        let sent = |scenario| {
            let outcome = barriers(pes, scenario)?.env("SHMEM_DEBUG", "1").run().succeeded();
            Some(outcome.count("inject") + outcome.count("send"))
        };
        let (Some(bare), Some(with_puts)) = (sent("bare"), sent("ring")) else { return };
        // Each of a PE's 2,000 puts is a packet. An acknowledgement of each would double that.
        assert!((1900..2400).contains(&(with_puts - bare)), "{pes} PEs: {bare}, {with_puts}");
    }
}

#[test]
fn no_pe_overtakes_a_put_that_a_barrier_has_completed() {
    let Some(job) = barriers(4, "third_parties") else { return };
    let late = |job: TestJob| job.env("SHMEM_FAULTS", "seed=1,busy=0.8").run().succeeded();
    job.run().succeeded();
    late(job.clone());
    // One PE that does not batch has all of them ask for acknowledgements.
    let script = "[ $PMI_RANK != 2 ] || export SHMEM_OFI_BATCH=off; exec \"$0\" third_parties";
    let mixed = TestJob::new("sh").pes(4).args(["-c", script]).args([Program::test("barriers")]);
    mixed
        .envs(&[("SHMEM_TRANSPORT", "ofi"), ("SHMEM_OFI_PROVIDER", "tcp"), ("SHMEM_OFI_DOMAIN", "lo")])
        .run()
        .succeeded();
    let Some(script) = tools::cluster("hydra") else { return };
    late(
        TestJob::new(Program::test("barriers"))
            .launcher([&script, "3", "2"])
            .args(["third_parties"])
            .silent_stdin(),
    );
}

#[test]
fn a_long_put_after_such_a_barrier_waits_only_for_its_source() {
    barriers(2, "stopped").map(|job| job.run().succeeded());
}

#[test]
fn signals_and_counted_puts_do_not_wait_for_a_stopped_pe() {
    if tools::have_libfabric() {
        for (provider, rails, batch) in
            [("tcp", "lo", "auto"), ("tcp", "lo,lo", "auto"), ("tcp;ofi_rxm", "lo", "off")]
        {
            let job = TestJob::new(Program::test("stopped"))
                .pes(2)
                .args(["20", "issue"])
                .env("SHMEM_TRANSPORT", "ofi");
            let job = job.envs(&[
                ("SHMEM_OFI_PROVIDER", provider),
                ("SHMEM_OFI_DOMAIN", rails),
                ("SHMEM_OFI_BATCH", batch),
            ]);
            assert_eq!(job.run().succeeded().stdout, "without the target\n");
        }
    }
}
