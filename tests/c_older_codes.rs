//! Programs that were written for other libraries.

mod support;

use oneside_test_kit::can_run;
use support::{Job, Program, SHM, TCP};

#[test]
fn the_names_of_other_libraries_work() {
    for (pes, settings) in [(1, SHM), (3, SHM), (2, TCP)] {
        if can_run(settings) {
            let job = Job::new(Program::test("other_names")).pes(pes).envs(settings);
            job.run().each_pe_printed(pes, |pe| format!("PE {pe} passed"));
        }
    }
}
