//! Choices, and refusals that name the cause and the way out.

use oneside_transports::ofi::{self, AtomicsMode, Config, EndpointKind, MrMode};

use crate::harness::{LibfabricBuild, open, pair, segments};

#[track_caller]
fn assert_says(error: impl ToString, words: &[&str]) {
    let text = error.to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

fn on(library: LibfabricBuild, test: &str) {
    let Some(config) = library.config("tcp") else { return };
    pair(test, |_| {
        a_setting_that_cannot_be_met_is_named(config.clone());
        tcp_is_native_and_loopback_is_only_for_one_node(config.clone());
        the_survey_judges_each_provider(config.clone());
        cards_that_differ_or_are_garbled_are_refused(config);
    });
}

#[test]
fn system() {
    on(LibfabricBuild::System, "refusals::system");
}

#[test]
fn conda() {
    on(LibfabricBuild::Conda, "refusals::conda");
}

#[test]
fn a_missing_or_wrong_library_is_refused() {
    for (path, why) in [("/nowhere/libfabric.so.1", "No such file"), ("libc.so.6", "no fi_getinfo")] {
        let config = Config { library: Some(path.into()), ..Config::default() };
        assert_says(ofi::choose(&config).unwrap_err(), &[path, why, "SHMEM_OFI_LIBRARY"]);
    }
}

fn a_setting_that_cannot_be_met_is_named(base: Config) {
    let refused = |change: fn(&mut Config), words: &[&str]| {
        let mut config = base.clone();
        change(&mut config);
        assert_says(ofi::choose(&config).unwrap_err(), words);
    };
    refused(
        |c| c.provider = Some("pigeon".into()),
        &["SHMEM_OFI_PROVIDER=pigeon", "absent", "sockets", "udp"],
    );
    refused(|c| c.domain = Some("pigeon0".into()), &["no domain pigeon0", "SHMEM_OFI_DOMAIN", " lo"]);
    refused(|c| c.atomics = AtomicsMode::Nic, &["SHMEM_OFI_ATOMICS=nic", "tcp;ofi_rxm"]);
    refused(|c| c.endpoint = EndpointKind::Dgram, &["SHMEM_OFI_ENDPOINT=dgram", "rdm"]);
    refused(|c| (c.provider, c.one_node) = (Some("shm".into()), false), &["cannot reach other nodes"]);
}

fn tcp_is_native_and_loopback_is_only_for_one_node(base: Config) {
    let selection = ofi::choose(&Config { domain: None, ..base.clone() }).unwrap();
    assert_eq!(selection.provider, if selection.version == "1.17" { "net" } else { "tcp" });
    assert_eq!(
        (selection.domain.as_str(), selection.mr_mode, selection.pins_memory),
        ("lo", MrMode::Scalable, false)
    );
    assert_eq!(ofi::choose(&Config { provider: Some(" TCP ".into()), ..base.clone() }).unwrap(), selection);
    let layered = ofi::choose(&Config { provider: Some("Tcp; OFI_RXM".into()), ..base.clone() }).unwrap();
    assert_eq!(layered.provider, "tcp;ofi_rxm");
    assert_eq!(ofi::choose(&Config { provider: None, ..base.clone() }).unwrap(), selection);
    match ofi::choose(&Config { domain: None, one_node: false, ..base }) {
        Ok(selection) => assert_ne!(selection.domain, "lo"),
        Err(error) => assert_says(error, &["only loopback"]),
    }
}

fn the_survey_judges_each_provider(config: Config) {
    let found = ofi::survey(&config).unwrap();
    let on_loopback =
        |name| &found.iter().find(|each| each.provider == name && each.domain == "lo").unwrap().selection;
    assert!(on_loopback("sockets").as_ref().unwrap().stx);
    assert!(!on_loopback("udp;ofi_rxd").as_ref().unwrap().stx);
    assert_says(on_loopback("udp").as_ref().unwrap_err(), &["RMA"]);
}

fn cards_that_differ_or_are_garbled_are_refused(config: Config) {
    let mut fabric = open(&config, 0, segments());
    let mine = fabric.peer_address();
    let basic = open(&Config { mr_mode: MrMode::Basic, ..config.clone() }, 1, segments()).peer_address();
    let udp = open(&Config { provider: Some("udp".into()), ..config }, 1, segments()).peer_address();
    assert!(mine.len() < 48 && basic.len() > 64);
    // SAFETY: each address is refused.
    let mut refuse =
        |other: &[u8]| unsafe { fabric.connect(vec![mine.clone(), other.to_vec()]) }.unwrap_err();
    assert_says(refuse(&basic), &["PE 1", "basic", "scalable", "SHMEM_OFI_MR_MODE"]);
    assert_says(refuse(&udp), &["PE 1", "udp;ofi_rxd"]);
    (0..mine.len()).for_each(|len| assert_says(refuse(&mine[..len]), &["PE 1", "garbled"]));
    // SAFETY: the address is this PE's.
    assert_says(unsafe { fabric.connect(vec![mine]) }.unwrap_err(), &["1 network addresses for 2 PEs"]);
}
