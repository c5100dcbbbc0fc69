//! The libfabric transport between two real processes: each provider, in both MR modes, on both libraries.

mod harness;
mod lifetime;
mod packets;
mod refusals;
mod rma;

use harness::{LibfabricBuild, Pe, pair};
use oneside_transports::ofi::{AtomicsMode, Config, MrMode};

type NamedStep = (&'static str, fn(&Pe));

fn exercise(test: &str, library: LibfabricBuild, provider: &str, mr_mode: MrMode) {
    let Some(config) = library.config(provider) else { return };
    // Asking for atomics changes what else a provider offers, so each library and mode runs both ways.
    let nic_atomics = !["tcp", "udp"].contains(&provider)
        && matches!(library, LibfabricBuild::System) == (mr_mode == MrMode::Basic);
    let config =
        Config { mr_mode, atomics: if nic_atomics { AtomicsMode::Nic } else { AtomicsMode::Host }, ..config };
    pair(test, |number| {
        let before = lifetime::Surroundings::now();
        let pe = Pe::join(number, &config);
        assert_eq!(pe.fabric.selection().mr_mode, mr_mode);
        eprintln!("{}\n{:?}", pe.fabric.selection(), pe.rma.limits());
        eprintln!("resident after opening: {} kB", lifetime::resident());
        let steps: [NamedStep; 11] = [
            ("flood", packets::flood),
            ("sleeping receiver", packets::sleeping_receiver),
            ("sizes", rma::sizes),
            ("pieces", rma::pieces),
            ("delivery", rma::complete_means_visible),
            ("data words", rma::data_words),
            ("order", rma::order),
            ("atomics", rma::atomics),
            ("endpoints", rma::many_endpoints),
            ("wake", lifetime::wake),
            ("idle", lifetime::idle_sleep_is_cheap),
        ];
        for (name, step) in steps {
            let start = std::time::Instant::now();
            step(&pe);
            pe.barrier();
            eprintln!("{name}: {:?}", start.elapsed());
        }
        eprintln!("resident at the end: {} kB", lifetime::resident());
        assert_eq!(pe.fabric.counts().registrations, 2);
        before.assert_unchanged();
        lifetime::close(&pe);
    });
}

macro_rules! providers {
    ($($module:ident: $provider:literal,)*) => {$(
        mod $module {
            providers!(@ system_scalable, System, $provider, Scalable);
            providers!(@ system_basic, System, $provider, Basic);
            providers!(@ conda_scalable, Conda, $provider, Scalable);
            providers!(@ conda_basic, Conda, $provider, Basic);
        }
    )*};
    (@ $name:ident, $library:ident, $provider:literal, $mode:ident) => {
        #[test]
        fn $name() {
            let test = concat!(module_path!(), "::", stringify!($name)).strip_prefix("ofi::").unwrap();
            crate::exercise(test, crate::LibfabricBuild::$library, $provider, crate::MrMode::$mode);
        }
    };
}

providers! {
    tcp: "tcp",
    rxm: "tcp;ofi_rxm",
    sockets: "sockets",
    udp: "udp",
    shm: "shm",
}
