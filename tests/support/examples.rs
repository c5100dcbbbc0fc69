//! The Rust programs of `examples/`, and those that `Cargo.toml` adds to them.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use super::cache::run_tool;
use super::stage::{root, target};

/// A file of the folder in which they are built.
pub fn example(file: &str) -> PathBuf {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        // For the whole workspace, so that the features are those that `make test` has built with.
        run_tool(
            Command::new(env!("CARGO"))
                .current_dir(root())
                .args(["build", "--workspace", "--lib", "--examples", "--target-dir"])
                .arg(target()),
        );
        target().join("debug/examples")
    });
    BUILT.join(file)
}
