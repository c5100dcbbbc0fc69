//! The libraries export the standard's names and the extensions, and nothing else.

use std::collections::BTreeMap;
use std::process::Command;

use crate::support::{staged, standard, succeed};

fn check_exports(library: &str, table: &str, internal: &[&str]) {
    let listing = succeed(Command::new("nm").args([table, "--defined-only", "-P"]).arg(staged(library)));
    let mut bindings: BTreeMap<&str, &str> =
        listing.lines().filter_map(|line| line.split(' ').next().zip(line.split(' ').nth(1))).collect();

    let mut functions = standard("function");
    assert_eq!(functions.len(), 1788);
    functions.extend(standard("others"));
    functions.extend(standard("fortran").into_iter().map(|name| name + "_"));
    let extensions: Vec<&str> = bindings.keys().filter_map(|name| name.strip_prefix('p')).collect();
    let extensions = extensions.into_iter().filter(|name| name.starts_with("shmemx_"));
    for name in functions.iter().map(String::as_str).chain(extensions) {
        assert_eq!(bindings.remove(name), Some("W"), "{name} must be a weak function");
        assert_eq!(bindings.remove(&*format!("p{name}")), Some("T"), "p{name} must be a strong function");
    }
    bindings.retain(|name, _| !name.starts_with("shmemx_") && !internal.contains(name));
    assert!(bindings.is_empty(), "{library} also exports {bindings:?}");
}

#[test]
fn shared_library_exports_the_standard() {
    check_exports("lib/libshmem.so", "--dynamic", &[]);
}

#[test]
fn static_library_exports_the_standard() {
    // One of its two members calls the other, and `oshcc` asks for that one by name.
    check_exports("lib/libshmem.a", "--extern-only", &["oneside_preinit", "oneside_share_statics"]);
}

#[test]
fn shared_library_has_a_soname_and_stays_loaded() {
    let dynamic = succeed(Command::new("readelf").arg("-d").arg(staged("lib/libshmem.so")));
    for wanted in ["[libshmem.so.1]", "NODELETE", "NOW"] {
        assert!(dynamic.contains(wanted), "no {wanted} in {dynamic}");
    }
}

#[test]
fn static_library_keeps_its_constructor() {
    let sections = succeed(Command::new("readelf").arg("-SW").arg(staged("lib/libshmem.a")));
    // Rust's std has one too, with a later priority.
    assert!(sections.contains(" .init_array.00000 "), "{sections}");
}
