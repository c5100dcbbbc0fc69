//! The library as a user gets it: `make install` into Cargo's target directory.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::cache::{lock, run_tool};

/// The repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Cargo's target directory, wherever it was configured to be.
pub fn target() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
}

/// The prefix of an up-to-date install. Files that have not changed keep their times.
pub fn stage() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
        let prefix = target().join("stage");
        let _lock = lock(&prefix);
        run_tool(
            Command::new("make")
                .current_dir(root())
                .arg("install")
                .arg(format!("PREFIX={}", prefix.display()))
                .env("CARGO_TARGET_DIR", target())
                .env_remove("DESTDIR")
                .env_remove("MAKEFLAGS"),
        );
        prefix
    });
    &PREFIX
}
