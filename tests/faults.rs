//! Injected faults: exact results below the limit, errors beyond it, and the short soak.

mod support;

use oneside::testing::Launch;
use oneside::{Cmp, SignalOp};
use support::suite::{self, SuiteConfig};
use support::{Outcome, Program, TCP, TestJob, tools};

const MIXED: &str = "seed=5,error=0.02,drop=0.02,busy=0.05,loss=0.002";

fn over_tcp(job: TestJob, faults: &str) -> Option<TestJob> {
    let job = job.envs(TCP);
    tools::have_libfabric().then(|| job.env("SHMEM_FAULTS", faults))
}

/// A scenario of `tests/c/rails.c`.
fn scenario(name: &str, faults: &str) -> Option<TestJob> {
    over_tcp(TestJob::new(Program::test("rails")).pes(2).args([name]), faults)
}

#[track_caller]
fn assert_ends_with(outcome: Outcome, parts: &[&str]) {
    let says_all = |line: &str| parts.iter().all(|part| line.contains(part));
    assert!(outcome.failed_cleanly() && outcome.only_error().is_some_and(says_all), "{parts:?}: {outcome}");
}

#[test]
fn the_suite_passes_over_a_faulty_network() {
    if tools::have_libfabric() {
        suite::run(2, SuiteConfig { env: &[TCP, &[("SHMEM_FAULTS", MIXED)]].concat(), ..SuiteConfig::SHM });
    }
}

#[test]
fn the_suite_passes_over_a_faulty_ring() {
    // A static executable's globals are reached through the ring.
    let env = [("SHMEM_FAULTS", "seed=6,busy=0.05,loss=0.01"), ("SUITE_SLOW_STATICS", "1")];
    suite::run(3, SuiteConfig { link: Some("-static"), env: &env, ..SuiteConfig::SHM });
}

#[test]
fn reads_and_writes_that_fail_go_again() {
    for call in ["put", "get"] {
        let Some(job) = scenario(call, "seed=1,error=0.6") else { return };
        let outcome = job.env("SHMEM_OFI_RETRANSMITS", "100").env("SHMEM_DEBUG", "1").run().succeeded();
        let errors = outcome.count("injected_error");
        assert!(errors > 0 && outcome.count("retransmitted") == errors, "{outcome}");
    }
}

#[test]
fn a_put_that_landed_unacknowledged_is_not_replayed() {
    let Some(job) = scenario("replay", "drop=1") else { return };
    let outcome = job.env("SHMEM_OFI_BATCH", "off").env("SHMEM_DEBUG", "1").run().succeeded();
    assert!(outcome.count("recovered") >= 200 && outcome.count("retransmitted") == 0, "{outcome}");
}

#[test]
fn past_the_limit_a_c_job_ends_with_the_error() {
    for (call, operation) in
        [("put", "write to PE 1"), ("get", "read to PE 1"), ("put_then_wait", "write to PE 1")]
    {
        let Some(job) = scenario(call, "error=1") else { return };
        let outcome = job.env("SHMEM_OFI_RETRANSMITS", "2").env("SHMEM_PEER_TIMEOUT", "10s").run();
        assert_ends_with(outcome, &["PE 0: ", operation, "code 5", "after 2 retransmissions"]);
    }
}

#[test]
fn a_providers_atomic_is_not_sent_again() {
    let Some(job) = scenario("atomic", "drop=1") else { return };
    let outcome = job.env("SHMEM_OFI_PROVIDER", "sockets").env("SHMEM_OFI_ATOMICS", "nic").run();
    assert_ends_with(outcome, &["atomic to PE 1", "code 110"]);
}

#[test]
fn past_the_limit_rust_gets_an_error_and_no_signal_fires() {
    if !tools::have_libfabric() {
        return;
    }
    let launch = Launch::new(2).envs(TCP);
    launch.env("SHMEM_FAULTS", "error=1").env("SHMEM_OFI_BATCH", "off").run(|world| {
        let (vector, signal) = (world.alloc::<u8>(1 << 20).unwrap(), world.signal().unwrap());
        let mut bytes = vec![7; 1 << 20];
        let fails = |outcome: oneside::Result<()>, with: &str| {
            let message = outcome.unwrap_err().to_string();
            assert!(message.contains(with) && message.contains("code 5"), "{message}");
        };
        if world.pe() == 0 {
            fails(vector.put(1, 0, &bytes), "write to PE 1");
            fails(vector.get(1, 0, &mut bytes), "read to PE 1");
            fails(vector.put_signal(1, 0, &bytes, &signal, SignalOp::Add(1)), "write to PE 1");
            // A small put returns at once, so its error is for the next quiet, or for what is fenced behind it.
            vector.put(1, 0, &[1]).unwrap();
            fails(world.quiet(), "write to PE 1");
            vector.put(1, 0, &[1]).unwrap();
            world.fence().unwrap();
            fails(signal.update(1, SignalOp::Add(1)), "write to PE 1");
            world.quiet().unwrap();
            fails(world.scope(|scope| scope.get(&vector, 1, 0, &mut bytes)), "read to PE 1");
            let nested = world.scope(|outer| {
                outer.get(&vector, 1, 0, &mut bytes)?;
                fails(world.quiet(), "read to PE 1");
                Ok(())
            });
            fails(nested, "read to PE 1");
            signal.update(1, SignalOp::Add(100)).unwrap();
        } else {
            assert_eq!(signal.wait_until(Cmp::Ne, 0), 100);
        }
    });
}

#[test]
fn a_bad_list_of_faults_is_refused() {
    for faults in ["error=2", "busy=1", "loss=nan", "typo=0.1", "7"] {
        let outcome = TestJob::new(Program::test("rails")).args(["put"]).env("SHMEM_FAULTS", faults).run();
        assert_ends_with(outcome, &["SHMEM_FAULTS", faults, "seed=7"]);
    }
}

#[test]
fn a_short_soak_finds_no_difference() {
    let soak = TestJob::new(Program::new("benches/soak.c").build()).pes(4).args(["200000", "11"]);
    let Some(job) = over_tcp(soak, MIXED) else { return };
    let job = job.env("SHMEM_OFI_DOMAIN", "lo,lo").env("SHMEM_CHAOS", "11").env("SHMEM_DEBUG", "1");
    let outcome = job.timeout(std::time::Duration::from_secs(180)).run().succeeded();
    assert_eq!(outcome.stdout, "200000 operations on 4 PEs with seed 11: no difference\n");
    assert!(outcome.count("rail1_bytes") > 0 && outcome.count("retransmitted") > 0, "{outcome}");
}

#[test]
fn the_soak_notices_one_lost_atomic() {
    let outcome =
        TestJob::new(Program::new("benches/soak.c").sabotaged().build()).pes(4).args(["20000", "11"]).run();
    assert!(outcome.failed_cleanly() && outcome.stderr.contains("soak: seed 11, PE 0"), "{outcome}");
}

#[test]
fn one_rail_tracks_its_writes_only_when_asked_to_retransmit() {
    if support::tools::have_libfabric() {
        let job = TestJob::new(Program::test("network")).args(["verbs", "put"]).pes(2);
        let job = job.env("SHMEM_TRANSPORT", "ofi").env("SHMEM_DEBUG", "1");
        assert!(!job.run().succeeded().stderr.contains("retransmitted="));
        assert!(job.env("SHMEM_OFI_RETRANSMITS", "3").run().succeeded().stderr.contains("retransmitted=0"));
    }
}
