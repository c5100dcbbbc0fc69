//! Striped rails: the suite over them, the order of signals, and the loss of a link.

mod support;

use std::time::Duration;

use support::suite::{self, SuiteConfig};
use support::{Program, TestJob, tools};

/// `tests/c/rails.c` on two PEs, over two rails on loopback.
fn looped(args: &[&str]) -> Option<TestJob> {
    let job = TestJob::new(Program::test("rails")).pes(2).args(args);
    let job =
        job.env("SHMEM_TRANSPORT", "ofi").env("SHMEM_OFI_PROVIDER", "tcp").env("SHMEM_OFI_DOMAIN", "lo,lo");
    tools::have_libfabric().then(|| job.env("SHMEM_DEBUG", "1"))
}

/// The same on nodes of one PE, with a shaped link for each rate.
fn shaped(nodes: &str, rates: &str, args: &[&str]) -> Option<TestJob> {
    let job =
        TestJob::new(Program::test("rails")).launcher([&tools::cluster("rails")?, nodes, "1"]).args(args);
    Some(job.env("RAIL_RATES", rates).env("SHMEM_OFI_PROVIDER", "tcp").env("SHMEM_DEBUG", "1"))
}

#[test]
fn the_suite_passes_in_either_mr_mode() {
    for (pes, mode, batch) in [(3, "scalable", "auto"), (2, "basic", "off")] {
        let env = [
            ("SHMEM_TRANSPORT", "ofi"),
            ("SHMEM_OFI_PROVIDER", "tcp"),
            ("SHMEM_OFI_DOMAIN", "lo,lo"),
            ("SHMEM_OFI_MR_MODE", mode),
            ("SHMEM_OFI_BATCH", batch),
            ("SHMEM_OFI_STRIPE_THRESHOLD", "3000"),
            // Rails overrule it. This provider would refuse it.
            ("SHMEM_OFI_ATOMICS", "nic"),
        ];
        if tools::have_libfabric() {
            suite::run(pes, SuiteConfig { env: &env, ..SuiteConfig::SHM });
        }
    }
}

#[test]
fn every_kind_of_large_transfer_uses_both_rails() {
    for call in ["put", "get", "signal", "vectored_put", "vectored_get"] {
        let Some(job) = looped(&[call]) else { return };
        let outcome = job.run().succeeded();
        let bytes = ["rail0_bytes", "rail1_bytes"].map(|name| outcome.count(name));
        assert!(bytes[0] + bytes[1] == 1 << 20 && !bytes.contains(&0), "{outcome}");
    }
}

#[test]
fn a_transfer_below_the_threshold_stays_whole() {
    let Some(job) = looped(&["put"]) else { return };
    let outcome = job.env("SHMEM_OFI_STRIPE_THRESHOLD", "2M").run().succeeded();
    assert_eq!(outcome.count("rail0_bytes") * outcome.count("rail1_bytes"), 0, "{outcome}");
}

#[test]
fn pes_must_name_as_many_rails() {
    let Some(job) = looped(&["put"]) else { return };
    let unequal = "[ $PMI_RANK = 0 ] || SHMEM_OFI_DOMAIN=lo; exec \"$0\" \"$@\"";
    let oshrun = support::stage().join("bin/oshrun");
    let outcome = job.launcher([oshrun.to_str().unwrap(), "-n", "2", "sh", "-c", unequal]).run();
    assert!(
        outcome.failed_cleanly() && outcome.stderr.contains("name as many in SHMEM_OFI_DOMAIN"),
        "{outcome}"
    );
}

#[test]
fn a_signal_waits_for_a_rail_that_is_ten_times_slower() {
    for rates in ["200mbit 20mbit", "20mbit 200mbit"] {
        let Some(job) = shaped("2", rates, &["signals"]) else { return };
        let outcome = job.run().succeeded();
        assert!(outcome.count("rail0_bytes") > 0 && outcome.count("rail1_bytes") > 0, "{outcome}");
        assert_eq!(outcome.count("rails_lost"), 0, "{outcome}");
    }
}

fn survives_the_loss_of(rail: &str, nodes: &str) {
    let [down, up] = ["down", "up"].map(|state| format!("ip link set {rail} {state}"));
    let Some(job) = shaped(nodes, "100mbit 100mbit", &["outage", &down, &up]) else { return };
    let outcome = job.run().succeeded();
    let warnings: Vec<_> = outcome.stderr.lines().filter(|line| line.contains("warning")).collect();
    assert!(warnings.len() == 1 && warnings[0].contains(&format!("rail {rail} is lost")), "{outcome}");
    assert_eq!(outcome.stderr.matches("rails_lost=1").count().to_string(), nodes, "{outcome}");
    assert!(
        outcome.stdout.trim().parse::<f64>().unwrap() < 5.0,
        "the longest round took too long: {outcome}"
    );
}

#[test]
fn the_job_outlives_its_first_rail() {
    survives_the_loss_of("r1", "2");
}

#[test]
fn the_job_outlives_its_second_rail() {
    survives_the_loss_of("r2", "3");
}

#[test]
fn rxm_outlives_a_rail_that_is_lost_in_the_middle_of_a_write() {
    // On such slow rails a write is nearly always under way.
    let Some(job) = shaped("2", "30mbit 30mbit", &["outage", "ip link set r1 down", "true"]) else { return };
    assert_eq!(job.env("SHMEM_OFI_PROVIDER", "tcp;ofi_rxm").run().succeeded().count("rails_lost"), 1);
}

#[test]
fn a_brief_outage_loses_no_rail() {
    let blink = "ip link set r1 down; sleep 0.3; ip link set r1 up";
    let Some(job) = shaped("2", "100mbit 100mbit", &["outage", blink, "true"]) else { return };
    let outcome = job.env("SHMEM_OFI_RAIL_TIMEOUT", "10s").run().succeeded();
    assert_eq!(outcome.count("rails_lost"), 0, "{outcome}");
}

#[test]
fn a_stopped_peer_is_not_a_lost_rail() {
    let pause = "kill -STOP $PPID; sleep 3; kill -CONT $PPID";
    let Some(job) = looped(&["outage", pause, "true"]) else { return };
    let outcome = job.run().succeeded();
    assert_eq!(outcome.stderr.matches("rails_lost=0").count(), 2, "{outcome}");
}

#[test]
fn rails_ride_out_what_one_rail_would() {
    let outages = [
        ("down r1; down r2; sleep 3; up r1; up r2", "0"),
        ("down r1; down r2; sleep 3; up r2; sleep 1; up r1", "0"),
        // The first rail is given up, and then the last is away for a while.
        ("down r1; sleep 4; down r2; sleep 3; up r2", "1"),
    ];
    let start = |&(outage, lost)| {
        let script = format!("down() {{ ip link set $1 down; }}; up() {{ ip link set $1 up; }}; {outage}");
        Some((lost, shaped("3", "100mbit 100mbit", &["outage", &script, "true"])?.spawn()))
    };
    for (lost, mut job) in outages.iter().map_while(start).collect::<Vec<_>>() {
        let outcome = job.wait().succeeded();
        assert_eq!(outcome.stderr.matches(&format!("rails_lost={lost}")).count(), 3, "{outcome}");
    }
}

#[test]
fn a_rail_is_given_up_even_if_that_takes_longer_than_a_peer_may_be_silent() {
    let Some(job) = shaped("2", "100mbit 100mbit", &["outage", "ip link set r1 down", "true"]) else {
        return;
    };
    let outcome = job.env("SHMEM_PEER_TIMEOUT", "2s").env("SHMEM_OFI_RAIL_TIMEOUT", "3s").run().succeeded();
    assert_eq!(outcome.count("rails_lost"), 1, "{outcome}");
}

#[test]
fn losing_the_last_rail_ends_the_job() {
    let down = "ip link set r1 down; sleep 4; ip link set r2 down";
    let Some(job) = shaped("2", "100mbit 100mbit", &["outage", down, "true"]) else { return };
    let outcome = job.env("SHMEM_PEER_TIMEOUT", "3s").timeout(Duration::from_secs(40)).run();
    assert!(!outcome.status.success() && outcome.stderr.contains("the last rail is lost (r2"), "{outcome}");
}

#[test]
fn losing_every_rail_at_once_ends_the_job() {
    let down = "ip link set r1 down; ip link set r2 down";
    let Some(job) = shaped("2", "100mbit 100mbit", &["outage", down, "true"]) else { return };
    let outcome = job.env("SHMEM_PEER_TIMEOUT", "3s").timeout(Duration::from_secs(40)).run();
    assert!(!outcome.status.success() && outcome.stderr.contains("has not answered for 3 s"), "{outcome}");
}
