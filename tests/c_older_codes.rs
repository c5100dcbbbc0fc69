//! Programs that were written for other libraries.

mod support;

use oneside_test_kit::can_run;
use support::{Program, SHM, TCP, TestJob};

#[test]
fn the_names_of_other_libraries_work() {
    for (pes, settings) in [(1, SHM), (3, SHM), (2, TCP)] {
        if can_run(settings) {
            let job = TestJob::new(Program::test("other_names")).pes(pes).envs(settings);
            job.run().each_pe_printed(pes, |pe| format!("PE {pe} passed"));
        }
    }
}

#[test]
fn several_executables_share_the_heap_but_not_statics() {
    let ocean = Program::test("coupled");
    let air = Program::new("tests/c/coupled.c").link_flag("-Wl,-z,max-page-size=65536").build();
    for settings in [SHM, TCP].into_iter().filter(|settings| can_run(settings)) {
        let job = |place: &str| {
            TestJob::new(&ocean).pes(2).envs(settings).args([place, ":"]).args([&air]).args([place]).run()
        };
        job("heap").each_pe_printed(3, |pe| format!("PE {pe} got {}, sum 3, statics 0", (pe + 2) % 3));
        let outcome = job("static");
        assert!(outcome.failed_cleanly() && outcome.stderr.contains("executables"), "{outcome}");
    }
}
