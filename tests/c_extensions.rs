//! The `shmemx_` calls, from C.

mod support;

use support::{Program, TestJob, tools};

fn job(pes: usize, provider: Option<&str>) -> TestJob {
    let job = TestJob::new(Program::test("extensions")).pes(pes).env("SHMEM_SYMMETRIC_SIZE", "16M");
    let Some(provider) = provider else { return job };
    let job = job.env("SHMEM_TRANSPORT", "ofi").env("SHMEM_OFI_PROVIDER", provider);
    if provider == "shm" { job } else { job.env("SHMEM_OFI_DOMAIN", "lo") }
}

#[test]
fn on_shared_memory() {
    for pes in [1, 3] {
        job(pes, None).run().each_pe_printed(pes, |pe| format!("PE {pe}"));
    }
}

#[test]
fn on_each_provider() {
    if !tools::have_libfabric() {
        return;
    }
    for provider in ["tcp", "sockets", "udp", "shm"] {
        job(2, Some(provider)).run().each_pe_printed(2, |pe| format!("PE {pe}"));
    }
}

#[test]
fn a_counting_context_survives_failures() {
    if !tools::have_libfabric() {
        return;
    }
    job(2, Some("tcp"))
        .env("SHMEM_FAULTS", "seed=1,error=0.3")
        .env("SHMEM_OFI_RETRANSMITS", "0")
        .args(["failures"])
        .run()
        .succeeded();
}

#[test]
fn misuse_is_reported() {
    for (misuse, report) in [
        ("two replies", "shmemx_am_reply: the message is a reply, or answered already"),
        ("no handler", "the handler is 7, which is not registered"),
        ("no counters", "SHMEMX_CTX_COUNTING"),
        ("no minimum", "shmemx_recv_multi: min_free is 0"),
        ("pinned", "which a triggered put still names"),
        ("no such PE", "shmemx_send: PE 2 is out of range"),
    ] {
        let outcome = job(2, None).args([misuse]).run();
        assert!(outcome.failed_cleanly() && outcome.stderr.contains(report), "{outcome}");
    }
}

#[test]
fn the_checker_finds_a_deadlock() {
    let outcome = job(2, None).env("SHMEM_CHECK", "1").args(["deadlock"]).run();
    assert!(outcome.failed_cleanly() && outcome.stderr.contains("shmemx_counter_wait"), "{outcome}");
}
