//! Optional tools. A test that lacks one is skipped, and says so; in CI it fails.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use super::root;

/// Says that a test is skipped for want of `what`.
#[track_caller]
pub fn skip(what: &str) {
    assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "missing: {what}");
    // Not `eprintln!`, which the test runner would hide.
    io::stderr().write_all(format!("SKIPPED: {what}\n").as_bytes()).unwrap();
}

/// Whether the shell command `probe` succeeds. If not, skips for want of `what`.
#[track_caller]
pub fn have(what: &str, probe: &str) -> bool {
    let found = Command::new("sh").args(["-c", probe]).output().unwrap().status.success();
    if !found {
        skip(what);
    }
    found
}

/// Whether the system has libfabric.
#[track_caller]
pub fn have_libfabric() -> bool {
    have("libfabric", "pkg-config --exists libfabric")
}

/// A file of the conda prefix that has libfabric 2 and Open MPI.
#[track_caller]
pub fn conda(file: &str) -> Option<String> {
    let prefix = env::var_os("ONESIDE_TEST_CONDA").map_or_else(|| root().join("target/conda"), PathBuf::from);
    let path = prefix.join(file).to_str().unwrap().to_owned();
    have(&path, &format!("test -e '{path}'")).then_some(path)
}

/// The script that runs a program under `launcher` on nodes in namespaces, if it works here.
#[track_caller]
pub fn cluster(launcher: &str) -> Option<String> {
    let script = root().join("launch/tests/cluster").join(launcher).to_str().unwrap().to_owned();
    let tool = match launcher {
        "hydra" | "rails" => "mpiexec.hydra".to_owned(),
        "prterun" | "mpirun" => conda(&format!("bin/{launcher}"))?,
        _ => "slurmd".to_owned(),
    };
    let probe = format!("PATH=$PATH:/usr/sbin:/sbin; command -v '{tool}' && unshare -n ip link");
    (have_libfabric() && have(&format!("{tool}, and network namespaces"), &probe)).then_some(script)
}
