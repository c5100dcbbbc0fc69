//! Picks the provider and the domain, or says why there is none. Opens nothing.
//!
//! A refusal names the setting at fault and what could be had instead.

use super::config::{Choice, Config, EndpointKind, MrMode};
use super::library::{Info, Library};
use super::offer::Offer;
use super::profile::{self, PROFILES, Profile};
use super::shield::Shield;
use super::sys;
use crate::{Error, Result};

const LOOPBACK: &str = "lo";

/// A provider and domain that libfabric found on this node.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// libfabric's name for the provider.
    pub provider: String,
    /// The device or interface.
    pub domain: String,
    /// What naming the two would give, or why they are unusable.
    pub choice: std::result::Result<Choice, String>,
}

/// What [`Fabric::open`](super::Fabric::open) would use. Loads the library, and opens nothing.
pub fn choose(config: &Config) -> Result<Choice> {
    select(config).map(|offer: Offer| offer.choice)
}

/// Every provider and domain on this node, judged by `config` as if it named them.
pub fn survey(config: &Config) -> Result<Vec<Candidate>> {
    let library: Library = Library::load(config.library.as_deref())?;
    let judge = |(provider, domain): (String, String)| -> Candidate {
        let named: Config = Config { domain: Some(domain.clone()), ..config.clone() };
        let choice: std::result::Result<Choice, String> =
            negotiate(library, profile::find(&provider), &[&provider], &named)
                .map(|offer: Offer| offer.choice);
        Candidate { provider, domain, choice }
    };
    Ok(present(library).into_iter().map(judge).collect())
}

/// The provider's terms for the domain that suits `config` best.
pub fn select(config: &Config) -> Result<Offer> {
    let library: Library = Library::load(config.library.as_deref())?;
    let (asked, why): (String, String) = if let Some(name) = config.provider.as_deref() {
        let row: &'static Profile = profile::find(name);
        let providers: &[&str] = if row.name == name { row.providers } else { &[name] };
        match negotiate(library, row, providers, config) {
            Ok(offer) => return Ok(offer),
            Err(why) => (format!("cannot use SHMEM_OFI_PROVIDER={name}"), why),
        }
    } else {
        let mut last: (String, String) = Default::default();
        for row in PROFILES.iter().filter(|row: &&Profile| row.automatic) {
            match negotiate(library, row, row.providers, config) {
                Ok(offer) => return Ok(offer),
                Err(why) => last = (format!("no hardware provider fits, and nor does {}", row.name), why),
            }
        }
        last
    };
    let usable: Vec<Candidate> = survey(config)?;
    let usable: String = list(usable.iter().filter(|each: &&Candidate| each.choice.is_ok()).map(short_name));
    Err(Error::Setup(format!(
        "{asked}: {why}. With the other settings as they are, libfabric {} has these for SHMEM_OFI_PROVIDER: {usable}",
        library.version()
    )))
}

fn negotiate(
    library: Library,
    row: &'static Profile,
    providers: &[&str],
    config: &Config,
) -> std::result::Result<Offer, String> {
    // rxm sizes its queue by this, and the default is more than some devices have.
    let universe = config.npes.clamp(4, 8192).to_string();
    let _shield = Shield::raise(&[row.environment, &[("FI_UNIVERSE_SIZE", &universe)]].concat());
    let gather = |config: &Config| -> Vec<Offer> {
        providers
            .iter()
            .map(|provider: &&str| Offer::gather(library, row, provider, config))
            .find(|offers: &Vec<Offer>| !offers.is_empty())
            .unwrap_or_default()
    };
    let offers: Vec<Offer> = gather(config);
    if offers.is_empty() {
        return Err(blame(config, |config: &Config| gather(config).pop()));
    }
    if !row.leaves_node && !config.one_node {
        return Err("it cannot reach other nodes".into());
    }
    let domains: String = list(offers.iter().map(|offer: &Offer| offer.choice.domain.as_str()));
    offers
        .into_iter()
        // libfabric 1.17 ignores a domain's name in the hints.
        .filter(|offer: &Offer| match &config.domain {
            Some(domain) => offer.choice.domain == *domain,
            None => config.one_node || offer.choice.domain != LOOPBACK,
        })
        // An interface's IPv6 address is often link-local, and means nothing to a peer.
        .min_by_key(|offer: &Offer| (offer.choice.domain != LOOPBACK, offer.info.top().addr_format == sys::FI_SOCKADDR_IN6))
        .ok_or_else(|| match &config.domain {
            Some(domain) => format!("it has no domain {domain}; set SHMEM_OFI_DOMAIN to one of: {domains}"),
            None => format!(
                "it has only loopback, and the job spans nodes; if they are all this host, set SHMEM_OFI_DOMAIN={LOOPBACK}"
            ),
        })
}

/// Finds the setting that a provider cannot meet, by giving up one after another.
fn blame(config: &Config, attempt: impl Fn(&Config) -> Option<Offer>) -> String {
    let mut relaxed: Config = Config { mr_mode: MrMode::Auto, ..config.clone() };
    if let Some(offer) = attempt(&relaxed) {
        return format!("it lacks SHMEM_OFI_MR_MODE={}, and has {}", config.mr_mode, offer.choice.mr_mode);
    }
    relaxed.nic_atomics = false;
    if attempt(&relaxed).is_some() {
        return "it has no atomics for SHMEM_OFI_ATOMICS=nic; unset that".into();
    }
    relaxed.endpoint = EndpointKind::Rdm;
    if attempt(&relaxed).is_some() {
        return "it has no RMA on SHMEM_OFI_ENDPOINT=dgram, only on rdm".into();
    }
    "it is absent, has no device here, or lacks reliable messages and RMA with delivery completion".into()
}

/// Each provider and domain once, in libfabric's order.
fn present(library: Library) -> Vec<(String, String)> {
    let _shield: Shield = Shield::raise(&[]);
    let found: Vec<Info> = library.query(None, profile::UNKNOWN.api);
    distinct(found.iter().map(|info: &Info| (info.provider_name(), info.domain_name())))
}

fn short_name(candidate: &Candidate) -> &str {
    Some(profile::find(&candidate.provider).name)
        .filter(|name: &&str| !name.is_empty())
        .unwrap_or(&candidate.provider)
}

fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<&str> = distinct(names);
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen: Vec<T> = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}
