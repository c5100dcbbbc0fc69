//! Optional tools, and clusters made of them.

pub use oneside_test_kit::{can_run, conda, have, have_libfabric, skip};

use super::root;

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
