//! Builds a file once, however many tests in however many processes ask for it.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

fn beside(product: &Path, suffix: &str) -> PathBuf {
    format!("{}.{suffix}", product.display()).into()
}

/// Waits for the sole right to build `product`, which lasts until the result is dropped.
pub fn lock(product: &Path) -> File {
    fs::create_dir_all(product.parent().unwrap()).unwrap();
    let file = File::create(beside(product, "lock")).unwrap();
    file.lock().unwrap();
    file
}

/// Calls `build` unless `product` exists and was built from equal `inputs`. Other callers wait meanwhile.
pub fn build_once(product: &Path, inputs: impl Hash, build: impl FnOnce()) {
    let _lock = lock(product);
    let mut hasher = DefaultHasher::new();
    inputs.hash(&mut hasher);
    let (record, fingerprint) = (beside(product, "inputs"), hasher.finish().to_string());
    if product.exists() && fs::read_to_string(&record).is_ok_and(|recorded| recorded == fingerprint) {
        return;
    }
    // A build that fails half-way must not pass for the one before it.
    fs::write(&record, "").unwrap();
    build();
    fs::write(&record, fingerprint).unwrap();
}

/// The files at or under `path`, in a fixed order.
pub fn files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.to_owned()];
    }
    let mut found: Vec<_> =
        fs::read_dir(path).unwrap().flat_map(|entry| files(&entry.unwrap().path())).collect();
    found.sort();
    found
}

/// When each file was last written.
pub fn mtimes<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<(&'a PathBuf, Option<SystemTime>)> {
    paths.into_iter().map(|path| (path, fs::metadata(path).and_then(|data| data.modified()).ok())).collect()
}

/// Runs a build tool and returns its standard output. Panics with all its output if it fails.
pub fn run_tool(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{command:?} failed:\n{stdout}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    stdout
}
