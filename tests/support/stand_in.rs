//! The strict stand-in for hardware providers, which is in `tests/gni/provider`.

use std::path::PathBuf;
use std::process::Command;

use super::cache::{build_once, files, mtimes, run_tool};
use super::stage::{root, target};

/// Builds `product` from the C files at `path`, against libfabric alone.
fn build(product: &str, path: &str, flags: &[&str]) -> PathBuf {
    let product = target().join("c-tests/gni").join(product);
    let mut sources = files(&root().join(path));
    sources.retain(|file| file.extension().is_some_and(|extension| extension == "c"));
    build_once(&product, (mtimes(&files(&root().join("tests/gni"))), flags), || {
        let libfabric = run_tool(Command::new("pkg-config").args(["--cflags", "--libs", "libfabric"]));
        let mut cc = Command::new("cc");
        cc.args(["-std=gnu11", "-O1", "-Wall", "-Wextra", "-Werror"]).args(flags).args(&sources);
        run_tool(cc.args(libfabric.split_whitespace()).arg("-o").arg(&product));
    });
    product
}

/// The directory to give libfabric as `FI_PROVIDER_PATH`.
pub fn provider_path() -> String {
    let library = build("libgni-fi.so", "tests/gni/provider", &["-shared", "-fPIC", "-fvisibility=hidden"]);
    library.parent().unwrap().to_str().unwrap().to_owned()
}

/// The program that breaks the provider's rules.
pub fn rule_breaker() -> PathBuf {
    build("rules", "tests/gni/rules.c", &[])
}
