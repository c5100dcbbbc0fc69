//! The real psm2 provider and libpsm2, on a stand-in device: only their self and shared-memory paths run.
//!
//! The stand-in also fails any job that leaves a file in `/dev/shm`.

mod support;

use std::collections::BTreeSet;

use support::suite::{self, SuiteConfig};
use support::{Program, TestJob, root, stage, tools};

const SETTINGS: [(&str, &str); 2] = [("SHMEM_TRANSPORT", "ofi"), ("SHMEM_OFI_PROVIDER", "psm2")];

/// The words that start PEs on the stand-in, up to their number.
fn launcher() -> Option<[String; 3]> {
    let [stand_in, oshrun] = [root().join("tests/psm2/stand-in"), stage().join("bin/oshrun")]
        .map(|path| path.display().to_string());
    tools::have("libfabric with psm2, and mount namespaces", "unshare -m true && fi_info -l | grep psm2")
        .then(|| [stand_in, oshrun, "-n".into()])
}

fn run_suite(pes: usize, extra: &[(&str, &str)]) {
    let Some(launcher) = launcher() else { return };
    let launcher = &launcher.each_ref().map(String::as_str);
    suite::run(pes, SuiteConfig { env: &[&SETTINGS, extra].concat(), launcher, ..SuiteConfig::SHM });
}

/// Two PEs of `tests/c/<program>.c`.
fn job(program: &str) -> Option<TestJob> {
    let job = TestJob::new(Program::test(program)).launcher(launcher()?.into_iter().chain(["2".into()]));
    Some(job.envs(&SETTINGS))
}

#[test]
fn scalable() {
    run_suite(3, &[("SHMEM_OFI_MR_MODE", "scalable")]);
}

#[test]
fn basic() {
    run_suite(3, &[("SHMEM_OFI_MR_MODE", "basic")]);
}

/// A PE's atomics on itself go through the provider too, which runs their handlers inside the call.
#[test]
fn nic_atomics_reach_the_pe_itself() {
    run_suite(1, &[("SHMEM_OFI_ATOMICS", "nic")]);
    run_suite(2, &[("SHMEM_OFI_ATOMICS", "nic")]);
}

/// libpsm2 cannot start a second time.
#[test]
fn init_works_again_after_finalize() {
    let Some(job) = job("lifecycle") else { return };
    job.args(["again"]).run().each_pe_printed(2, |pe| format!("PE {pe} of 2"));
}

#[test]
fn a_thousand_contexts_share_one_stx() {
    let Some(job) = job("network") else { return };
    let outcome = job.args(["contexts"]).env("SHMEM_DEBUG", "1").run().succeeded();
    assert_eq!(outcome.stderr.matches("stx_opened=1 endpoints_opened=1 ").count(), 2, "{outcome}");
}

/// Shared memory connects PEs whatever their keys, so this reads the provider's log, which has a line with the
/// key for each hardware context that it opens.
#[test]
fn each_pe_takes_one_hardware_context_with_the_jobs_own_key() {
    let Some(job) = job("lifecycle") else { return };
    let job = job.args(["hello"]).env("FI_LOG_LEVEL", "info").env("FI_LOG_PROV", "psm2");
    let keys = [(); 2].map(|()| {
        let outcome = job.run().succeeded();
        let contexts = outcome.stderr.lines().filter(|line| line.contains("psmx2_trx_ctxt_alloc"));
        let keys: Vec<_> =
            contexts.filter_map(|line| Some(line.split_once("uuid: ")?.1.to_owned())).collect();
        assert!(keys.len() == 2 && keys[0] == keys[1], "{outcome}");
        keys
    });
    assert_eq!(keys.into_iter().collect::<BTreeSet<_>>().len(), 2, "two jobs had one key");
}
