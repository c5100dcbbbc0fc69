//! The pages behind the heap: huge ones, sparse blocks and freed ones, and streams of atomics over them.
//! `tests/fabrics` has NUMA and reserved pages, which need a machine of their own.

mod support;

use support::{Program, TestJob, tools};

fn pages(case: &str) -> TestJob {
    TestJob::new(Program::test("pages")).args([case])
}

#[track_caller]
fn passes(job: TestJob, pes: usize) {
    job.pes(pes).run().each_pe_printed(pes, |_| "ok".into());
}

fn have_huge_pages() -> bool {
    let probe = "[ $(getconf PAGESIZE) = 4096 ] && grep -qv '\\[deny' /sys/kernel/mm/transparent_hugepage/shmem_enabled \
                 && { echo 6.1; uname -r; } | sort -CV";
    tools::have("huge pages for shared memory (Linux 6.1)", probe)
}

#[test]
fn large_blocks_and_full_pages_become_huge() {
    if have_huge_pages() {
        passes(pages("promoted"), 2);
        passes(pages("reused"), 2);
        // Small pages would take 384 KiB more.
        let tables = |setting| {
            let outcome = pages("page_tables").env("SHMEM_HUGE_PAGES", setting).pes(3).run().succeeded();
            let figure = |line: &str| line.strip_suffix(" KiB of page tables")?.parse::<usize>().ok();
            outcome.stdout.lines().find_map(figure).unwrap()
        };
        assert!(tables("on") + 256 < tables("off"));
        let outcome = pages("large_block").env("SHMEM_DEBUG", "1").pes(2).run().succeeded();
        assert_eq!(
            outcome.stderr.matches("32 MiB of the heap were made huge pages\n").count(),
            2,
            "{outcome}"
        );
    }
}

#[test]
fn small_pages_serve_where_the_kernel_refuses() {
    let outcome = pages("refused").env("SHMEM_DEBUG", "1").pes(2).run().succeeded();
    let said = "0 MiB of the heap were made huge pages; small pages served where the kernel refused";
    assert_eq!(outcome.stderr.matches(said).count(), 2, "{outcome}");
}

#[test]
fn a_sparse_block_costs_only_what_is_touched() {
    passes(pages("sparse"), 64);
}

#[test]
fn pages_can_be_kept_strictly_lazy() {
    passes(pages("lazy").env("SHMEM_HUGE_PAGES", "no"), 2);
}

#[test]
fn freed_pages_are_given_back_beyond_a_bound() {
    for setting in ["on", "off"] {
        passes(pages("given_back").env("SHMEM_HUGE_PAGES", setting), 1);
    }
}

#[test]
fn too_few_reserved_pages_are_an_error() {
    for (name, value) in [("SHMEM_HUGE_PAGES", "reserved"), ("SHMEM_SYMMETRIC_HEAP_USE_HUGE_PAGES", "1")] {
        let outcome = pages("reserved").env(name, value).env("SHMEM_SYMMETRIC_SIZE", "1T").pes(2).run();
        let names_it = |line: &str| {
            line.contains("need 1048578 reserved huge pages") && line.contains("vm.nr_hugepages")
        };
        assert!(outcome.failed_cleanly() && outcome.only_error().is_some_and(names_it), "{outcome}");
    }
}

#[test]
fn statics_can_be_left_private() {
    for program in
        [Program::new("tests/c/pages.c"), Program::new("tests/c/pages.c").link_flag("--static-shmem")]
    {
        passes(
            TestJob::new(program.build()).args(["private_statics"]).env("SHMEM_SHARE_STATICS", " False"),
            2,
        );
    }
}

#[test]
fn a_stream_of_atomics_lands_however_it_ends() {
    for pes in [1, 2] {
        passes(TestJob::new(Program::test("streams_of_atomics")), pes);
    }
}
