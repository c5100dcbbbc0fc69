//! Optional tools. A test that lacks one is skipped, and says so; in CI it fails.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

/// Variables for a job.
pub type Variables = &'static [(&'static str, &'static str)];

/// Every PE on shared memory.
pub const SHM: Variables = &[("SHMEM_TRANSPORT", "shm")];
/// Every PE over loopback.
pub const TCP: Variables =
    &[("SHMEM_TRANSPORT", "ofi"), ("SHMEM_OFI_PROVIDER", "tcp"), ("SHMEM_OFI_DOMAIN", "lo")];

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

/// Whether `program` is in `PATH`. If not, skips.
#[track_caller]
pub fn have_program(program: &str) -> bool {
    have(program, &format!("command -v '{program}'"))
}

/// Whether the system has libfabric. If not, skips.
#[track_caller]
pub fn have_libfabric() -> bool {
    have("libfabric", "pkg-config --exists libfabric")
}

/// Whether a job with these settings can run here. If not, skips.
#[track_caller]
pub fn can_run(settings: &[(&str, &str)]) -> bool {
    !settings.contains(&TCP[0]) || have_libfabric()
}

/// A file of the conda prefix that has libfabric 2 and Open MPI. If it is not there, skips.
#[track_caller]
pub fn conda(file: &str) -> Option<String> {
    let default = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join("target/conda");
    let path = env::var_os("ONESIDE_TEST_CONDA").map_or(default, PathBuf::from).join(file);
    let found = path.exists();
    if !found {
        skip(&format!("{}; set ONESIDE_TEST_CONDA", path.display()));
    }
    found.then(|| path.to_str().unwrap().to_owned())
}
