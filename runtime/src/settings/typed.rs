//! The settings as values of their own types. `docs/settings.md` says what each means.

use std::path::PathBuf;
use std::time::Duration;

use oneside_transports::Avoid;
use oneside_transports::faults::Faults;
use oneside_transports::ofi::{AtomicsMode, EndpointKind, MrMode};
use oneside_transports::ops::Batching;
use oneside_transports::shm::HeapPages;

use super::table::names::*;
use super::{Given, TABLE, variable};
use crate::error::{ErrorKind, Result};

/// `SHMEM_TRANSPORT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransportChoice {
    /// Shared memory on a node, and libfabric between nodes.
    Auto,
    /// Shared memory alone.
    Shm,
    /// libfabric to every other PE.
    Ofi,
}

/// The `SHMEM_OFI_` settings.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each field is the setting of its name")]
pub struct OfiSettings {
    pub provider: Option<String>,
    pub domains: Vec<String>,
    pub stripe_threshold: usize,
    pub rail_timeout: Option<Duration>,
    pub mr_mode: MrMode,
    pub endpoint: EndpointKind,
    pub stx_max: usize,
    pub atomics: AtomicsMode,
    pub batching: Batching,
    pub avoid: Avoid,
    pub retransmits: u32,
    pub are_retransmits_given: bool,
    pub library: Option<PathBuf>,
}

/// The value of every setting. A time of `None` is no limit.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each field is the setting of its name")]
pub struct Settings {
    pub symmetric_size: usize,
    pub is_size_given: bool,
    pub huge_pages: HeapPages,
    pub share_statics: bool,
    pub version: bool,
    pub info: bool,
    pub debug: bool,
    pub npes: Option<usize>,
    pub transport: TransportChoice,
    pub peer_timeout: Option<Duration>,
    pub is_peer_timeout_given: bool,
    pub ofi: OfiSettings,
    pub check: bool,
    pub races: bool,
    pub races_suppress: Option<PathBuf>,
    pub chaos: Option<u64>,
    pub faults: Option<Faults>,
    pub profile: Option<PathBuf>,
    pub profile_timeline: Option<usize>,
    given: Given,
}

impl Settings {
    /// Reads the environment, and refuses a bad value by name.
    pub fn from_environment() -> Result<Self> {
        let given = Given::read(variable)?;
        let count = |row| given.number(row).map(|number| number as usize);
        let faults = |value: String| {
            let refusal = |()| ErrorKind::BadSetting {
                name: TABLE[FAULTS].name.into(),
                value: value.clone(),
                valid: Faults::SYNTAX.into(),
            };
            value.parse().map_err(refusal)
        };
        let domains = given.text(OFI_DOMAIN).unwrap_or_default();
        let ofi = OfiSettings {
            provider: given.text(OFI_PROVIDER),
            domains: domains
                .split(',')
                .map(str::trim)
                .filter(|name| !name.is_empty())
                .map(String::from)
                .collect(),
            stripe_threshold: count(OFI_STRIPE_THRESHOLD).unwrap_or_default(),
            rail_timeout: given.duration(OFI_RAIL_TIMEOUT),
            mr_mode: given.word(OFI_MR_MODE, &[MrMode::Auto, MrMode::Basic, MrMode::Scalable]),
            endpoint: given.word(OFI_ENDPOINT, &[EndpointKind::Rdm, EndpointKind::Dgram]),
            stx_max: count(OFI_STX_MAX).unwrap_or(1),
            atomics: given.word(OFI_ATOMICS, &[AtomicsMode::Auto, AtomicsMode::Host, AtomicsMode::Nic]),
            batching: given.word(OFI_BATCH, &[Batching::Auto, Batching::On, Batching::Off]),
            avoid: Avoid::those(|name| given.lists(OFI_AVOID, name)),
            retransmits: count(OFI_RETRANSMITS).unwrap_or_default() as u32,
            are_retransmits_given: given.is_given(OFI_RETRANSMITS),
            library: given.text(OFI_LIBRARY).map(PathBuf::from),
        };
        Ok(Self {
            symmetric_size: count(SYMMETRIC_SIZE).unwrap_or_default(),
            is_size_given: given.is_given(SYMMETRIC_SIZE),
            huge_pages: match given.is_on(SYMMETRIC_HEAP_USE_HUGE_PAGES) {
                true => HeapPages::Reserved,
                false => {
                    given.word(HUGE_PAGES, &[HeapPages::Transparent, HeapPages::Small, HeapPages::Reserved])
                }
            },
            share_statics: given.is_on(SHARE_STATICS),
            version: given.is_given(VERSION),
            info: given.is_given(INFO),
            debug: given.is_given(DEBUG),
            npes: count(NPES),
            transport: given
                .word(TRANSPORT, &[TransportChoice::Auto, TransportChoice::Shm, TransportChoice::Ofi]),
            peer_timeout: given.duration(PEER_TIMEOUT),
            is_peer_timeout_given: given.is_given(PEER_TIMEOUT),
            ofi,
            check: given.is_on(CHECK),
            races: given.is_on(RACES),
            races_suppress: given.text(RACES_SUPPRESS).map(PathBuf::from),
            chaos: given.number(CHAOS),
            faults: given.text(FAULTS).map(faults).transpose()?,
            // A folder's name is taken as it is, spaces, quotes and all.
            profile: std::env::var_os(TABLE[PROFILE].name)
                .filter(|_| given.is_given(PROFILE))
                .map(PathBuf::from),
            profile_timeline: count(PROFILE_TIMELINE),
            given,
        })
    }

    /// `NAME=value` for each setting that all PEs must agree on.
    pub(crate) fn common(&self) -> Vec<String> {
        self.given.common()
    }

    /// Every setting with its value and its meaning, for people.
    pub fn report(&self) -> String {
        self.given.report()
    }
}
