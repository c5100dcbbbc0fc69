//! A peer behind a busy link is alive, and one that stops in the middle of a transfer is not.

mod support;

use support::{Program, TestJob, tools};

const TIMEOUT: f64 = 2.0;

/// `tests/c/busy.c` on three nodes. A rail of 10 Mbit/s takes 0.8 s for a MiB.
fn busy(rates: &str, args: [&str; 3]) -> Option<TestJob> {
    let job = TestJob::new(Program::test("busy")).launcher([&tools::cluster("rails")?, "3", "1"]).args(args);
    let job = job.env("RAIL_RATES", rates).env("SHMEM_PEER_TIMEOUT", TIMEOUT.to_string());
    Some(job.env("SHMEM_OFI_PROVIDER", "tcp").env("SHMEM_DEBUG", "1"))
}

/// The jobs mostly wait, so they run at once.
fn outlast_the_timeout(rates: &str, settings: &[(&str, &str)], cases: &[[&str; 3]]) {
    let start = |&args| Some(busy(rates, args)?.envs(settings).spawn());
    for mut job in cases.iter().map_while(start).collect::<Vec<_>>() {
        let outcome = job.wait().succeeded();
        let seconds: f64 = outcome.stdout.trim().parse().unwrap();
        assert!(seconds > 1.2 * TIMEOUT, "too short to show anything: {outcome}");
        assert!(!outcome.stderr.contains("is lost"), "{outcome}");
    }
}

const EACH_PATH: [[&str; 3]; 4] = [
    ["get", "one", "4"],
    ["put_signal", "one", "4"],
    ["copied_broadcast", "all", "2"],
    ["alltoall", "all", "6"],
];

#[test]
fn gets() {
    let cases = ["get", "get_nbi", "get_private", "get_blocks", "get_strided"].map(|call| [call, "one", "4"]);
    outlast_the_timeout("10mbit", &[], &[&cases[..], &[["get_nbi", "both", "3"]]].concat());
}

#[test]
fn puts() {
    let cases =
        ["put", "put_signal", "put_private", "put_blocks", "put_strided"].map(|call| [call, "one", "4"]);
    outlast_the_timeout("10mbit", &[], &[&cases[..], &[["put_nbi", "both", "4"]]].concat());
}

#[test]
fn collectives() {
    let cases = [("broadcast", "2"), ("alltoall", "6"), ("collect", "6"), ("reduce", "2"), ("scan", "2")];
    outlast_the_timeout("10mbit", &[], &cases.map(|(call, mib)| [call, "all", mib]));
}

#[test]
fn messages_and_collectives_from_private_memory() {
    let cases = [
        ["message", "one", "4"],
        ["copied_message", "both", "4"],
        ["copied_broadcast", "all", "2"],
        ["copied_alltoall", "all", "6"],
    ];
    outlast_the_timeout("10mbit", &[], &cases);
}

#[test]
fn a_message_too_long_to_be_copied_at_once() {
    outlast_the_timeout("160mbit", &[], &[["copied_broadcast", "all", "36"]]);
}

#[test]
fn over_rxm() {
    outlast_the_timeout("10mbit", &[("SHMEM_OFI_PROVIDER", "tcp;ofi_rxm")], &EACH_PATH);
}

#[test]
fn over_libfabric_2() {
    let Some(library) = tools::conda("lib/libfabric.so.1") else { return };
    outlast_the_timeout("10mbit", &[("SHMEM_OFI_LIBRARY", &library)], &EACH_PATH);
}

#[test]
fn over_unequal_rails() {
    outlast_the_timeout("7mbit 3mbit", &[], &EACH_PATH);
    // Two readers overload the slow rail so that TCP stalls on it for seconds.
    outlast_the_timeout("20mbit 2mbit", &[], &[["broadcast", "all", "5"]]);
}

#[test]
fn a_pe_that_stops_in_a_transfer_is_named_long_before_that_would_end() {
    let cases = [
        ("10mbit", "get", "0"),
        ("10mbit", "get", "1"),
        ("10mbit", "put", "0"),
        ("10mbit", "put", "2"),
        ("5mbit 5mbit", "put", "1"),
    ];
    // The transfer alone would outlast the job's limit.
    let start = |&(rates, call, pe)| Some((pe, busy(rates, [call, pe, "80"])?.spawn()));
    for (pe, mut job) in cases.iter().map_while(start).collect::<Vec<_>>() {
        let outcome = job.wait();
        let message = format!("PE {pe} has not answered for {TIMEOUT} s");
        assert!(!outcome.status.success() && outcome.stderr.contains(&message), "{outcome}");
    }
}
