//! gni, cxi and opx, through the strict stand-in of `tests/gni`. Nothing here runs on hardware.

mod support;

use support::suite::{self, SuiteConfig};
use support::{Program, TestJob, stand_in, tools};

type Env<'a> = &'a [(&'a str, &'a str)];

/// The cases that use each verb, each kind of local memory, order, and private contexts.
const PART: &[&str] = &["rma_sizes", "signal_", "order_", "amo_forms", "thread_private"];

/// Calls `run` with the settings that put every other PE behind the stand-in for `provider`.
fn with(provider: &str, extra: Env, run: impl FnOnce(Env)) {
    if tools::have_libfabric() {
        let path = stand_in::provider_path();
        let env = [
            ("FI_PROVIDER_PATH", path.as_str()),
            ("STAND_IN_FOR", provider),
            ("SHMEM_TRANSPORT", "ofi"),
            ("SHMEM_OFI_PROVIDER", provider),
            ("SHMEM_OFI_DOMAIN", "stand-in"),
        ];
        run(&[&env, extra].concat());
    }
}

fn job(program: &str, env: Env) -> TestJob {
    env.iter()
        .fold(TestJob::new(Program::new(program).build()).pes(2), |job, (name, value)| job.env(name, value))
}

macro_rules! suites {
    ($($name:ident: $provider:literal, $mode:literal, $pes:literal, $cases:expr $(, $setting:literal = $value:literal)*;)*) => {$(
        #[test]
        fn $name() {
            with($provider, &[("SHMEM_OFI_MR_MODE", $mode), $(($setting, $value)),*], |env| {
                suite::run($pes, SuiteConfig { env, cases: $cases, ..SuiteConfig::SHM })
            });
        }
    )*};
}

suites! {
    gni_rdm_basic: "gni", "basic", 3, &[];
    gni_rdm_scalable: "gni", "scalable", 2, &[];
    gni_dgram_basic: "gni", "basic", 2, &[], "SHMEM_OFI_ENDPOINT" = "dgram";
    gni_dgram_scalable: "gni", "scalable", 2, &[], "SHMEM_OFI_ENDPOINT" = "dgram";
    gni_host_atomics: "gni", "scalable", 2, &["amo_", "lock_", "signal_"], "SHMEM_OFI_ATOMICS" = "host";
    gni_retransmits_up_to_the_limit: "gni", "basic", 2, PART, "STAND_IN_ERRORS" = "5", "SHMEM_OFI_ATOMICS" = "host";
    cxi_basic: "cxi", "basic", 2, PART;
    cxi_scalable: "cxi", "scalable", 2, PART;
    opx: "opx", "auto", 2, PART;
}

#[test]
fn gni_on_libfabric_2() {
    let Some(library) = tools::conda("lib/libfabric.so.1") else { return };
    with("gni", &[("SHMEM_OFI_LIBRARY", &library)], |env| {
        suite::run(2, SuiteConfig { env, cases: &["signal_"], ..SuiteConfig::SHM })
    });
}

#[test]
fn the_stand_in_enforces_each_rule() {
    if tools::have_libfabric() {
        let job = TestJob::new(stand_in::rule_breaker()).env("FI_PROVIDER_PATH", stand_in::provider_path());
        let rules = job.run().succeeded().stdout;
        assert!(!rules.is_empty());
        rules.lines().for_each(|rule| drop(job.clone().args([rule]).run().succeeded()));
    }
}

#[test]
fn gni_is_chosen_by_default_and_shares_transmit_contexts() {
    with("gni", &[("SHMEM_OFI_PROVIDER", ""), ("SHMEM_DEBUG", "1")], |env| {
        let outcome = job("tests/gni/signals.c", env).run().succeeded();
        for part in ["provider gni", "rdm, basic MR (pinned)", "local_registrations=0 ", "stx_opened=2 "] {
            assert!(outcome.stderr.contains(part), "no {part:?} in {outcome}");
        }
    });
}

#[test]
fn a_signal_on_a_private_context_is_not_overtaken() {
    for provider in ["gni", "cxi", "opx"] {
        for atomics in ["auto", "host"] {
            with(provider, &[("SHMEM_OFI_ATOMICS", atomics)], |env| {
                drop(job("tests/gni/signals.c", env).run().succeeded())
            });
        }
    }
}

#[test]
fn a_private_contexts_write_goes_again_over_rails() {
    let extra = [("SHMEM_OFI_DOMAIN", "stand-in,stand-in"), ("SHMEM_FAULTS", "seed=1,error=0.2,drop=0.2")];
    with("gni", &extra, |env| {
        drop(job("tests/gni/signals.c", env).env("SHMEM_OFI_RETRANSMITS", "100").run().succeeded())
    });
}

#[test]
fn operations_on_a_stopped_pe_complete_where_the_nic_serves_them() {
    let host = ("SHMEM_OFI_ATOMICS", "host");
    for (provider, settings, operations, served) in [
        ("gni", &[][..], "all", true),
        ("cxi", &[], "all", true),
        ("cxi", &[host], "all", false),
        // The RMA events that gni's CQ data needs are messages, which the target has to read.
        ("gni", &[host, ("SHMEM_OFI_AVOID", "cq_data")], "rma", true),
        ("gni", &[host], "rma", false),
        ("opx", &[], "rma", false),
    ] {
        let (seconds, expected) =
            if served { ("20", "without the target\n") } else { ("1", "with the target\n") };
        with(provider, settings, |env| {
            let outcome = job("tests/c/stopped.c", env).args([seconds, operations]).run().succeeded();
            assert_eq!(outcome.stdout, expected, "{outcome}");
        });
    }
}

#[test]
fn cxi_is_asked_for_nothing_that_costs_speed() {
    with("cxi", &[("STAND_IN_TRACE", "1")], |env| {
        let outcome = job("tests/gni/signals.c", env).run().succeeded();
        assert!(outcome.stderr.is_empty(), "{outcome}");
    });
}

#[test]
fn pinned_pages_are_never_given_back() {
    with("gni", &[], |env| drop(job("tests/gni/pinned.c", env).run().succeeded()));
}

/// Asserts that a job which writes to PE 1 ends with a message that has all of `words`.
#[track_caller]
fn fails(provider: &str, extra: Env, words: &[&str]) {
    with(provider, extra, |env| {
        let outcome = job("tests/gni/signals.c", env).run();
        let line = outcome.only_error().filter(|_| outcome.failed_cleanly());
        assert!(
            line.is_some_and(|line| words.iter().all(|word| line.contains(word))),
            "{words:?}: {outcome}"
        );
    });
}

const FAILED_WRITE: &[&str] = &["write", "PE 1", "code 11 from gni"];

#[test]
fn a_write_fails_past_the_limit_on_retransmissions() {
    let limit = ("SHMEM_OFI_RETRANSMITS", "9");
    with("gni", &[limit, ("STAND_IN_ERRORS", "9")], |env| {
        drop(job("tests/gni/signals.c", env).run().succeeded())
    });
    fails("gni", &[limit, ("STAND_IN_ERRORS", "10")], FAILED_WRITE);
}

#[test]
fn a_read_goes_again_on_one_rail_up_to_the_limit() {
    // By default the transport repeats it, and with the setting the layer that repeats writes too.
    let whole = ("SHMEM_OFI_STRIPE_THRESHOLD", "2M");
    for (limit, settings) in [(5, &[][..]), (3, &[("SHMEM_OFI_RETRANSMITS", "3"), whole])] {
        with("cxi", settings, |env| {
            let get = |failures: u64| {
                job("tests/c/rails.c", env).args(["get"]).env("STAND_IN_FAILING_READS", failures.to_string())
            };
            assert_eq!(get(limit).env("SHMEM_DEBUG", "1").run().succeeded().count("failed"), limit);
            let outcome = get(limit + 1).run();
            let words = ["read to PE 1", "code 11", &format!("after {limit} retransmissions")];
            let says_all = |line: &str| words.iter().all(|word| line.contains(word));
            assert!(outcome.failed_cleanly() && outcome.only_error().is_some_and(says_all), "{outcome}");
        });
    }
}

#[test]
fn a_datagram_write_fails_at_once() {
    fails("gni", &[("STAND_IN_ERRORS", "1"), ("SHMEM_OFI_ENDPOINT", "dgram")], FAILED_WRITE);
}

#[test]
fn a_forced_mr_mode_that_the_provider_lacks_is_refused() {
    let cause = "SHMEM_OFI_PROVIDER=opx: it lacks SHMEM_OFI_MR_MODE=basic, and has scalable";
    fails("opx", &[("SHMEM_OFI_MR_MODE", "basic")], &[cause]);
}
