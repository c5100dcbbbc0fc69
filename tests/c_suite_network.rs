//! The C suite over libfabric: each provider, MR mode and library, and each launcher across nodes.

mod support;

use support::suite::{self, SuiteConfig};
use support::tools;

/// The suite with every other PE far, and a pool of two for its 1,000 contexts and 8 threads.
fn over(provider: &str, pes: usize, extra: &[(&str, &str)]) {
    let domain = if provider == "shm" { "" } else { "lo" };
    let env = [
        ("SHMEM_TRANSPORT", "ofi"),
        ("SHMEM_OFI_PROVIDER", provider),
        ("SHMEM_OFI_DOMAIN", domain),
        ("SHMEM_OFI_STX_MAX", "2"),
    ];
    if tools::have_libfabric() {
        suite::run(pes, SuiteConfig { env: &[&env, extra].concat(), ..SuiteConfig::SHM });
    }
}

macro_rules! providers {
    ($($module:ident: $provider:literal;)*) => {$(
        mod $module {
            use super::*;

            #[test]
            fn scalable() {
                over($provider, 3, &[("SHMEM_OFI_MR_MODE", "scalable")]);
            }

            #[test]
            fn basic() {
                over($provider, 2, &[("SHMEM_OFI_MR_MODE", "basic")]);
            }

            #[test]
            fn libfabric_2() {
                let Some(library) = tools::conda("lib/libfabric.so.1") else { return };
                for mode in ["scalable", "basic"] {
                    over($provider, 2, &[("SHMEM_OFI_LIBRARY", &library), ("SHMEM_OFI_MR_MODE", mode)]);
                }
            }

            /// As on hardware: every put is a write, however small.
            #[test]
            fn unbatched() {
                let atomics = if ["tcp", "udp"].contains(&$provider) { "host" } else { "nic" };
                over($provider, 2, &[("SHMEM_OFI_BATCH", "off"), ("SHMEM_OFI_ATOMICS", atomics)]);
            }
        }
    )*};
}

providers! {
    tcp: "tcp";
    rxm: "tcp;ofi_rxm";
    sockets: "sockets";
    udp: "udp";
    shm: "shm";
}

#[test]
fn tcp_1_pe() {
    over("tcp", 1, &[]);
}

#[test]
fn tcp_8_pes() {
    over("tcp", 8, &[]);
}

#[test]
fn every_size_and_offset_over_tcp() {
    let env = [("SHMEM_TRANSPORT", "ofi"), ("SHMEM_OFI_BATCH", "off"), ("SUITE_FULL", "1")];
    if tools::have_libfabric() {
        suite::run(2, SuiteConfig { env: &env, cases: &["rma_sizes"], ..SuiteConfig::SHM });
    }
}

/// Seven senders outrun a target that waits for a core, and udp does not check that its queue has room.
#[test]
fn a_burst_does_not_overrun_udp() {
    let env = [("SHMEM_TRANSPORT", "ofi"), ("SHMEM_OFI_PROVIDER", "udp"), ("SHMEM_OFI_DOMAIN", "lo")];
    if tools::have_libfabric() {
        for _ in 0..3 {
            suite::run(8, SuiteConfig { env: &env, cases: &["coll_move_sizes"], ..SuiteConfig::SHM });
        }
    }
}

#[test]
fn chaos_over_shared_memory() {
    suite::run(3, SuiteConfig { env: &[("SHMEM_CHAOS", "1")], ..SuiteConfig::SHM });
}

#[test]
fn chaos_over_tcp() {
    over("tcp", 3, &[("SHMEM_CHAOS", "2")]);
}

fn across(launcher: &str, nodes: usize, pes: usize, env: &[(&str, &str)], cases: &[&str]) {
    let Some(script) = tools::cluster(launcher) else { return };
    // The suite's runner ends a launcher's words with the number of all PEs.
    let launch = format!("shift; exec '{script}' {nodes} {} \"$@\"", pes / nodes);
    suite::run(pes, SuiteConfig { env, launcher: &["sh", "-c", &launch, "sh"], cases, ..SuiteConfig::SHM });
}

macro_rules! two_nodes_of_two {
    ($($name:ident: $launcher:literal $(, $setting:literal = $value:literal)*;)*) => {$(
        #[test]
        fn $name() {
            across($launcher, 2, 4, &[$(($setting, $value)),*], &[]);
        }
    )*};
}

two_nodes_of_two! {
    nodes_under_hydra: "hydra";
    nodes_under_prterun: "prterun";
    nodes_under_mpirun: "mpirun", "SHMEM_OFI_MR_MODE" = "basic";
    nodes_under_slurm_pmi2: "slurm-pmi2";
    nodes_under_slurm_pmix: "slurm-pmix";
    nodes_with_chaos: "hydra", "SHMEM_CHAOS" = "3";
    nodes_with_nic_atomics: "hydra", "SHMEM_OFI_PROVIDER" = "tcp;ofi_rxm", "SHMEM_OFI_ATOMICS" = "nic";
    nodes_over_sockets: "hydra", "SHMEM_OFI_PROVIDER" = "sockets";
    nodes_over_udp: "hydra", "SHMEM_OFI_PROVIDER" = "udp";
}

#[test]
fn collectives_on_sixteen_nodes_of_two() {
    across("hydra", 16, 32, &[], &["coll_"]);
}
