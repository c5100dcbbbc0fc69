//! The library, lightly optimised, and the C suite, built for aarch64 and run under emulation, which keeps the host's
//! memory order.

use std::time::Duration;

use crate::support::{Rig, TestJob, root, target};
use crate::{check, programs};

#[test]
fn the_c_suite_passes() {
    let (prefix, suite) = (target().join("cross/stage"), target().join("cross/suite"));
    let script = r#"cd "$1" && make install PREFIX="$2" DESTDIR= &&
        "$2/bin/oshcc" -std=c11 -O1 -Wall -Wextra -Werror tests/c/suite/*.c -pthread -o "$3""#;
    let build =
        TestJob::new(Rig::path("cross")).args(["sh", "-c", script, "sh"]).args([root(), &prefix, &suite]);
    build
        .env("CARGO_TARGET_DIR", target())
        .env("MAKEFLAGS", "")
        .envs(&[
            ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1"),
            ("CARGO_PROFILE_RELEASE_LTO", "off"),
            ("CARGO_PROFILE_RELEASE_DEBUG", "0"),
        ])
        .timeout(Duration::from_secs(1800))
        .run()
        .succeeded();

    let check = programs::c_suite(&prefix.join("bin/oshrun"), &suite, 2).env("SHMEM_TRANSPORT", "shm");
    check::run(&Rig::guest().with("--arch aarch64 --rails 0"), &[check]);
}
