//! The committed PMIx bindings are what bindgen makes of the installed headers.
//!
//! Run with `ONESIDE_BLESS=1` to write them anew.

#![cfg(feature = "cli")]

mod common;

use std::process::Command;

const COMMITTED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bootstrap/pmix/sys.rs");

#[test]
fn pmix_bindings_match_the_headers() {
    let flags = Command::new("pkg-config").args(["--cflags-only-I", "pmix"]).output();
    let Some(flags) = flags.ok().filter(|flags| flags.status.success()) else {
        return oneside_test_kit::skip("the PMIx bindings: install libpmix-dev and pkg-config");
    };
    if std::panic::catch_unwind(bindgen::clang_version).is_err() {
        return oneside_test_kit::skip("the PMIx bindings: install libclang-dev");
    }
    let generated = bindgen::builder()
        .header_contents(
            "wrapper.h",
            "#include <pmix.h>\nstatic const pmix_rank_t RANK_WILDCARD = PMIX_RANK_WILDCARD;",
        )
        .clang_args(String::from_utf8(flags.stdout).unwrap().split_whitespace())
        .allowlist_function("PMIx_(Init|Finalize|Abort|Put|Commit|Fence|Fence_nb|Get|Error_string)")
        .allowlist_var("RANK_WILDCARD|PMIX_(SUCCESS|ERR_NOT_FOUND|GLOBAL|BOOL|INT|UINT32|BYTE_OBJECT)")
        .allowlist_var("PMIX_(JOB_SIZE|NODEID|COLLECT_DATA|TIMEOUT)")
        .dynamic_library_name("PmixLibrary")
        .dynamic_link_require_all(true)
        .wrap_unsafe_ops(true)
        .generate_comments(false)
        .generate_cstr(true)
        .derive_default(true)
        .derive_debug(false)
        .layout_tests(false)
        .disable_header_comment()
        .rust_edition(bindgen::RustEdition::Edition2024)
        .rust_target("1.85".parse().unwrap())
        .rustfmt_configuration_file(Some(concat!(env!("CARGO_MANIFEST_DIR"), "/../rustfmt.toml").into()))
        .generate()
        .unwrap()
        .to_string();
    if std::env::var_os("ONESIDE_BLESS").is_some() {
        std::fs::write(COMMITTED, &generated).unwrap();
    }
    // Layout and trailing commas depend on the version of rustfmt.
    let bare = |text: &str| text.replace(|c: char| c.is_whitespace() || c == ',', "");
    let committed = std::fs::read_to_string(COMMITTED).unwrap();
    assert!(
        bare(&committed) == bare(&generated),
        "the headers differ; rerun with ONESIDE_BLESS=1 and read the diff"
    );
}
