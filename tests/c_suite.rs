//! The C suite on shared memory, and the evidence that it is complete and can fail.

mod support;

use support::suite::{self, SuiteConfig};
use support::{Program, TestJob, stage};

macro_rules! configurations {
    ($($name:ident: $pes:expr, $config:expr;)*) => {$(
        #[test]
        fn $name() {
            suite::run($pes, $config);
        }
    )*};
}

configurations! {
    shm_1_pe: 1, SuiteConfig::SHM;
    shm_2_pes: 2, SuiteConfig::SHM;
    shm_3_pes: 3, SuiteConfig::SHM;
    shm_8_pes: 8, SuiteConfig::SHM;
    shm_32_pes_collectives: 32, SuiteConfig { cases: &["coll_"], ..SuiteConfig::SHM };
    static_library: 3, SuiteConfig { link: Some("--static-shmem"), ..SuiteConfig::SHM };
    static_executable: 3, SuiteConfig { link: Some("-static"), env: &[("SUITE_SLOW_STATICS", "1")], ..SuiteConfig::SHM };
}

#[test]
fn every_exported_routine_is_called() {
    let mut uncalled = Program::symbols(&stage().join("lib/libshmem.so"), "--defined-only");
    uncalled.retain(|name| {
        // The tests of Fortran call the names that end with an underscore.
        name.starts_with("shmem_") && !name.ends_with('_')
            || ["start_pes", "_my_pe", "_num_pes", "shmalloc", "shmemalign", "shrealloc", "shfree"]
                .contains(&&**name)
    });
    assert!(uncalled.len() > 1500, "nm found only {} routines", uncalled.len());
    for program in [suite::program().build(), Program::test("legacy"), Program::test("other_names")] {
        uncalled = &uncalled - &Program::symbols(&program, "--undefined-only");
    }
    assert!(uncalled.is_empty(), "no test calls {uncalled:?}");
}

#[test]
fn a_lost_byte_fails_the_suite() {
    let outcome = TestJob::new(suite::program().sabotaged().build()).pes(2).args(["rma_sizes_put"]).run();
    assert_eq!(outcome.status.code(), Some(1), "{outcome}");
    for part in ["FAILED on PE ", "case rma_sizes_put", "rma_sizes.c:", "expected ", "got 0"] {
        assert!(outcome.stderr.contains(part), "no {part:?} in {outcome}");
    }
}

#[test]
fn an_unknown_case_is_refused() {
    let outcome = TestJob::new(suite::program().build()).args(["rma_", "no_such_case"]).run();
    assert!(outcome.failed_cleanly() && outcome.stderr.contains("no_such_case"), "{outcome}");
}
