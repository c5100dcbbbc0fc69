//! libfabric's variables and descriptors in the program's process, and what differs between its versions.

mod support;

use support::{Outcome, Program, TCP, TestJob, stand_in, tools};

/// Calls `run` with a job of the case, over tcp, on each libfabric that is installed.
fn on_each_libfabric(case: &str, pes: usize, run: impl Fn(TestJob)) {
    let program = Program::new("tests/c/providers.c").link_flag("-rdynamic").build();
    let job = TestJob::new(program).args(case.split(' ')).pes(pes).envs(TCP);
    if tools::have_libfabric() {
        run(job.clone());
    }
    if let Some(library) = tools::conda("lib/libfabric.so.1") {
        run(job.env("SHMEM_OFI_LIBRARY", library));
    }
}

#[track_caller]
fn assert_fails_with(outcome: &Outcome, words: &[&str]) {
    let says_all = |line: &str| words.iter().all(|word| line.contains(word));
    assert!(outcome.failed_cleanly() && outcome.only_error().is_some_and(says_all), "{words:?}: {outcome}");
}

#[test]
fn nothing_writes_the_environment_of_a_program_with_threads() {
    on_each_libfabric("threads_first", 2, |job| {
        for provider in ["", "tcp;ofi_rxm"] {
            job.clone().env("SHMEM_OFI_PROVIDER", provider).run().succeeded();
        }
    });
}

#[test]
fn libfabric_still_gets_our_defaults_and_the_users_come_first() {
    on_each_libfabric("threads_first", 2, |job| {
        let job = job.env("SHMEM_OFI_PROVIDER", "tcp;ofi_rxm").env("FI_LOG_LEVEL", "info");
        assert!(job.run().succeeded().stderr.contains("var msg_rx_size=128"));
        assert!(
            job.env("FI_OFI_RXM_MSG_RX_SIZE", "96").run().succeeded().stderr.contains("var msg_rx_size=96")
        );
    });
}

#[test]
fn fi_provider_picks_the_provider() {
    on_each_libfabric("ring", 2, |job| {
        let job = job.env("SHMEM_DEBUG", "1");
        for named in ["", "TCP"] {
            let outcome =
                job.clone().envs(&[("SHMEM_OFI_PROVIDER", named), ("FI_PROVIDER", "tcp")]).run().succeeded();
            assert!(
                ["provider tcp,", "provider net,"].iter().any(|name| outcome.stderr.contains(name)),
                "{outcome}"
            );
        }
        let outcome = job.envs(&[("SHMEM_OFI_PROVIDER", ""), ("FI_PROVIDER", "Sockets")]).run().succeeded();
        assert!(outcome.stderr.contains("provider sockets,"), "{outcome}");
    });
}

#[test]
fn tcp_works_in_a_libfabric_that_the_program_has_confined_to_it() {
    on_each_libfabric("libfabric_first ring", 2, |job| {
        // On its own, Debian's would install handlers and set a variable.
        let job = job.envs(&[("FI_PROVIDER", "tcp"), ("ALLOW_SETENV", "1"), ("IPATH_NO_BACKTRACE", "1")]);
        job.run().succeeded();
    });
}

#[test]
fn a_variable_that_hides_the_provider_is_named() {
    on_each_libfabric("ring", 1, |job| {
        let hiding = [
            ("tcp", "FI_PROVIDER", "udp"),
            ("tcp", "FI_PROVIDER", "^tcp,net"),
            ("verbs", "FI_VERBS_IFACE", "ib9"),
        ];
        for (provider, name, value) in hiding.into_iter().chain([("gni", "FI_PROVIDER_PATH", "/nowhere")]) {
            let outcome = job.clone().envs(&[("SHMEM_OFI_PROVIDER", provider), (name, value)]).run();
            assert_fails_with(&outcome, &[&format!("{name}={value} may hide it")]);
        }
        let outcome = job.envs(&[("SHMEM_OFI_DOMAIN", "eth9"), ("FI_TCP_IFACE", "lo")]).run();
        assert_fails_with(&outcome, &["no domain eth9", "FI_TCP_IFACE=lo may hide it"]);
    });
}

#[test]
fn a_pe_that_runs_out_of_descriptors_says_so_on_either_side_of_a_connection() {
    on_each_libfabric("first_contact", 8, |job| {
        for (hog, rails) in [("0", "lo"), ("3", "lo"), ("3", "lo,lo")] {
            let outcome = job.clone().envs(&[("HOG", hog), ("SHMEM_OFI_DOMAIN", rails)]).run();
            assert_fails_with(
                &outcome,
                &[&format!("PE {hog}: "), "run out of file descriptors", "`ulimit -n` is 200"],
            );
        }
    });
}

#[test]
fn a_context_with_no_descriptor_for_a_connection_shares_one() {
    on_each_libfabric("descriptors", 2, |job| drop(job.env("HOG", "0").run().succeeded()));
}

/// `job` on the stand-in provider for opx.
fn on_opx(job: TestJob) -> TestJob {
    let settings = [("STAND_IN_FOR", "opx"), ("SHMEM_OFI_PROVIDER", "opx"), ("SHMEM_OFI_DOMAIN", "stand-in")];
    job.env("FI_PROVIDER_PATH", stand_in::provider_path()).envs(&settings).env("SHMEM_DEBUG", "1")
}

#[test]
fn opx_carries_signals_only_where_it_keeps_them() {
    on_each_libfabric("sources", 2, |job| {
        let outcome = on_opx(job).run().succeeded();
        assert_eq!(outcome.count("writedata") == 0, outcome.stderr.contains("libfabric 1."), "{outcome}");
    });
}

#[test]
fn opx_gets_a_large_heap_in_regions_under_4_gib() {
    // Huge pages would commit a heap that is to be pinned.
    let on_opx = |job| on_opx(job).env("SHMEM_HUGE_PAGES", "off");

    on_each_libfabric("large_heap", 2, |job| {
        let outcome = on_opx(job).env("SHMEM_SYMMETRIC_SIZE", "5G").run().succeeded();
        assert_eq!(outcome.count("registrations"), 4, "three for the heap, and one for the statics");
    });
    // The copy of the relocated constants follows the heap, and takes one just short of 4 GiB past that.
    on_each_libfabric("ring", 2, |job| {
        let outcome = on_opx(job).env("SHMEM_SYMMETRIC_SIZE", "4194300K").run().succeeded();
        assert_eq!(outcome.count("registrations"), 3, "two for the heap, and one for the statics");
    });
}
