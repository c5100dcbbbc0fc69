//! Section 3 of the manual.

use std::fs;
use std::process::Command;

use crate::support::{have, staged, standard};

#[test]
fn every_name_leads_to_a_page() {
    for name in ["function", "generic", "others", "fortran"].into_iter().flat_map(standard) {
        assert!(staged(&format!("share/man/man3/{name}.3")).is_file(), "{name}");
    }
    let page = |name: &str| fs::read_to_string(staged(&format!("share/man/man3/{name}.3"))).unwrap();
    for (name, title) in
        [("shmem_ctx_long_put_nbi", "PUT"), ("shmem_int4_fadd", "ATOMIC"), ("shmem_test", "WAIT_UNTIL")]
    {
        assert!(page(name).starts_with(&format!(".TH SHMEM_{title} ")), "{name}");
    }
    assert!(page("shmem_calloc").contains("shmem_calloc\\fP(size_t count, size_t size);"));
}

#[test]
fn every_page_formats_and_refers_to_pages_that_exist() {
    let sections = ["man1", "man3"].map(|section| fs::read_dir(staged("share/man").join(section)).unwrap());
    let pages: Vec<_> = sections
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
        .filter(|page| !page.is_symlink())
        .collect();
    for page in &pages {
        let text = fs::read_to_string(page).unwrap();
        for line in text.split_once(".SH SEE ALSO\n").map_or("", |(_, rest)| rest).lines() {
            let (name, section) = line.trim_start_matches(".BR ").split_once(" (").unwrap();
            let section = &section[..1];
            assert!(staged(&format!("share/man/man{section}/{name}.{section}")).exists(), "{page:?}: {line}");
        }
    }
    if have("groff") {
        let output = Command::new("groff")
            .current_dir(staged("share/man"))
            .args(["-man", "-Tutf8", "-ww", "-z"])
            .args(pages)
            .output()
            .unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}

#[test]
fn the_licences_of_other_crates_are_installed() {
    let text = fs::read_to_string(staged("share/doc/oneside/THIRD-PARTY")).unwrap();
    for name in ["libc-", "parking_lot-", "clap-"] {
        let terms = text.split("\n======== ").find(|part| part.starts_with(name));
        assert!(terms.is_some_and(|terms| terms.contains("Permission is hereby granted")), "{name}");
    }
}
