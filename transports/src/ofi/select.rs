//! Picks the provider and the domain, or says why there is none.
//!
//! What is listed need not open, so candidates are tried in order. A provider that was named is never replaced.
//! A refusal names the setting at fault and what could be had instead.

use std::io;

use super::config::{AtomicsMode, Config, EndpointKind, MrMode, Selection};
use super::fabric::Fabric;
use super::library::Libfabric;
use super::provider_info::ProviderInfo;
use super::quirks::{self, PROVIDERS, ProviderQuirks};
use super::signal_guard::EnvSignalGuard;
use super::{starvation, sys, variables};
use crate::{Result, TransportError};

const LOOPBACK: &str = "lo";

/// A provider and domain that libfabric found on this node.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// libfabric's name for the provider.
    pub provider: String,
    /// The device or interface.
    pub domain: String,
    /// What naming the two would give, or why they are unusable.
    pub selection: std::result::Result<Selection, String>,
}

/// The first candidate that opened.
pub struct Found<T> {
    /// What it opened as.
    pub opened: T,
    /// Why the first one that is listed could not be opened, if that is another.
    pub skipped: Option<String>,
}

/// A row of the table, and the names under which to ask for it.
struct QuirkRow {
    quirks: &'static ProviderQuirks,
    providers: Vec<String>,
}

impl QuirkRow {
    fn whole(quirks: &'static ProviderQuirks) -> Self {
        Self { quirks, providers: quirks.providers.iter().map(|&name| name.into()).collect() }
    }

    /// The rows for one of libfabric's names.
    fn of_provider(name: &str) -> Vec<Self> {
        let exact = |quirks| Self { quirks, providers: vec![name.into()] };
        let rows: Vec<_> = PROVIDERS.iter().filter(|row| row.providers.contains(&name)).map(exact).collect();
        if rows.is_empty() { vec![exact(&quirks::UNKNOWN)] } else { rows }
    }

    /// The rows for one of our names, and for its provider's other fabrics. Or else for one of libfabric's.
    fn named(name: &str) -> Vec<Self> {
        let Some(own) = PROVIDERS.iter().find(|row| row.name == name) else { return Self::of_provider(name) };
        let is_meant = |row: &&ProviderQuirks| {
            row.name == name || own.fabric.is_none() && row.providers == own.providers
        };
        PROVIDERS.iter().filter(is_meant).map(Self::whole).collect()
    }
}

/// Loads the library, and asks it nothing.
pub fn load(config: &Config) -> Result<()> {
    Libfabric::load(config.library.as_deref()).map(drop)
}

/// What [`Fabric::open`] would try first. Loads the library, and opens nothing.
pub fn choose(config: &Config) -> Result<Selection> {
    first(config, |provider_info| Ok(provider_info.selection)).map(|found| found.opened)
}

/// What [`Fabric::open`] would use, found by opening it and closing it again.
pub fn probe(config: &Config) -> Result<Found<Selection>> {
    first(config, Fabric::try_out)
}

/// Every provider and domain on this node, opened under `config` as if it named them.
pub fn survey(config: &Config) -> Result<Vec<Candidate>> {
    judge_all(config, Fabric::try_out)
}

fn judge_all(config: &Config, open: impl Fn(ProviderInfo) -> Result<Selection>) -> Result<Vec<Candidate>> {
    let library = Libfabric::load(config.library.as_deref())?;
    variables::prepare(library, &PROVIDERS.iter().collect::<Vec<_>>(), config);
    let judge = |(provider, domain): (String, String)| {
        let named = Config { domain: Some(domain.clone()), rails: 1, ..config.clone() };
        let selection =
            try_rows(library, &QuirkRow::of_provider(&provider), &named, &open).map(|found| found.opened);
        Candidate {
            provider,
            domain,
            selection: selection.map_err(|refusal| refusal.to_open.unwrap_or(refusal.to_fit)),
        }
    };
    Ok(present(library).into_iter().map(judge).collect())
}

/// Calls `open` on the candidates for `config`, best first, until it succeeds.
pub fn first<T>(config: &Config, open: impl Fn(ProviderInfo) -> Result<T>) -> Result<Found<T>> {
    let library = Libfabric::load(config.library.as_deref())?;
    let mut rows = rows(library, config);
    variables::prepare(library, &rows.iter().map(|row| row.quirks).collect::<Vec<_>>(), config);
    let last = rows.last().map_or("", |row| row.quirks.name);
    rows.retain(|row| config.ranks.contains(&row.quirks.rank()));
    if rows.is_empty() {
        return Err(TransportError::Setup(format!(
            "another PE has had to do without provider {last}, and this one may use no other; give every PE the \
             same SHMEM_OFI_PROVIDER and FI_PROVIDER"
        )));
    }
    let Unusable { to_open, to_fit } = match try_rows(library, &rows, config, open) {
        Ok(found) => return Ok(found),
        Err(refusal) => refusal,
    };
    if let Some(why) = to_open {
        return Err(TransportError::Setup(why));
    }
    let asked = match &config.provider {
        Some(name) => format!("cannot use SHMEM_OFI_PROVIDER={name}"),
        None => format!("no hardware provider fits, and nor does {last}"),
    };
    let listed = judge_all(config, |provider_info| Ok(provider_info.selection))?;
    let listed = list(listed.iter().filter(|each| each.selection.is_ok()).map(short_name));
    Err(TransportError::Setup(format!(
        "{asked}: {to_fit}. With the other settings as they are, libfabric {} has these for SHMEM_OFI_PROVIDER: {listed}",
        library.version()
    )))
}

/// The rows that `config` allows, best first.
fn rows(library: Libfabric, config: &Config) -> Vec<QuirkRow> {
    let filter = variables::filter().unwrap_or_default();
    let is_in_filter = |quirks: &&ProviderQuirks| {
        quirks.providers.iter().any(|name| filter.iter().any(|each| each == variables::core_name(name)))
    };
    let Some(name) = &config.provider else {
        let filtered: Vec<_> = PROVIDERS.iter().filter(is_in_filter).map(QuirkRow::whole).collect();
        let automatic = PROVIDERS.iter().filter(|quirks| quirks.automatic).map(QuirkRow::whole);
        return if filtered.is_empty() { automatic.collect() } else { filtered };
    };
    let name = name.split(';').map(str::trim).collect::<Vec<_>>().join(";").to_lowercase();
    let mut rows = QuirkRow::named(&name);
    // All that is left of tcp if the program has started this version itself, under the user's filter.
    if name == "tcp" && !library.is_at_least((1, 18)) && filter.contains(&name) {
        rows.extend(QuirkRow::named("tcp;ofi_rxm"));
    }
    rows
}

/// Why no candidate would do.
#[derive(Default)]
struct Unusable {
    /// The error of the first one that failed to open.
    to_open: Option<String>,
    /// Why the last row that had none had none.
    to_fit: String,
}

fn try_rows<T>(
    library: Libfabric,
    rows: &[QuirkRow],
    config: &Config,
    open: impl Fn(ProviderInfo) -> Result<T>,
) -> std::result::Result<Found<T>, Unusable> {
    let mut refusal = Unusable::default();
    for row in rows {
        let provider_infos = negotiate(library, row, config).map_err(|why| refusal.to_fit = why);
        for provider_info in provider_infos.unwrap_or_default() {
            match open(provider_info) {
                Ok(opened) => return Ok(Found { opened, skipped: refusal.to_open }),
                Err(error) => drop(refusal.to_open.get_or_insert(error.to_string())),
            }
        }
    }
    Err(refusal)
}

/// The row's domains that suit `config`, best first. There is at least one.
fn negotiate(
    library: Libfabric,
    row: &QuirkRow,
    config: &Config,
) -> std::result::Result<Vec<ProviderInfo>, String> {
    let _guard = EnvSignalGuard::raise();
    let gather = |config: &Config| {
        let each =
            row.providers.iter().map(|provider| ProviderInfo::gather(library, row.quirks, provider, config));
        each.into_iter().find(|provider_infos| !provider_infos.is_empty()).unwrap_or_default()
    };
    let mut provider_infos = gather(config);
    let suspects = variables::suspects(&row.providers);
    if provider_infos.is_empty() {
        let absent =
            "it is absent, has no device here, or lacks reliable messages and RMA with delivery completion";
        return Err(blame(config, |config| gather(config).pop()).unwrap_or(format!("{absent}{suspects}")));
    }
    if !row.quirks.leaves_node && !config.one_node {
        return Err("it cannot reach other nodes".into());
    }
    let domains = list(provider_infos.iter().map(|provider_info| provider_info.selection.domain.as_str()));
    // libfabric 1.17 ignores a domain's name in the hints.
    provider_infos.retain(|provider_info| match &config.domain {
        Some(domain) => provider_info.selection.is_on(domain),
        None => config.one_node || provider_info.selection.domain != LOOPBACK,
    });
    provider_infos.sort_by_key(|provider_info| {
        let ProviderInfo { selection, info, .. } = provider_info;
        let distance = config.nearest.iter().position(|device| selection.is_on(device)).unwrap_or(usize::MAX);
        // An interface's IPv6 address is often link-local, and means nothing to a peer.
        let is_ipv6 = info.top().addr_format == sys::FI_SOCKADDR_IN6;
        (selection.domain != LOOPBACK, info.is_link_local(), distance, is_ipv6)
    });
    match &config.domain {
        _ if !provider_infos.is_empty() => Ok(provider_infos),
        Some(domain) => {
            Err(format!("it has no domain {domain}{suspects}; set SHMEM_OFI_DOMAIN to one of: {domains}"))
        }
        None => Err(format!(
            "it has only loopback{suspects}, and the job spans nodes; if they are all this host, set \
             SHMEM_OFI_DOMAIN={LOOPBACK}"
        )),
    }
}

/// Finds the setting that a provider cannot meet, by giving up one after another.
fn blame(config: &Config, attempt: impl Fn(&Config) -> Option<ProviderInfo>) -> Option<String> {
    let mut relaxed = Config { mr_mode: MrMode::Auto, ..config.clone() };
    if let Some(provider_info) = attempt(&relaxed) {
        return Some(format!(
            "it lacks SHMEM_OFI_MR_MODE={}, and has {}",
            config.mr_mode, provider_info.selection.mr_mode
        ));
    }
    relaxed.atomics = AtomicsMode::Host;
    if attempt(&relaxed).is_some() {
        return Some("it has no atomics for SHMEM_OFI_ATOMICS=nic; unset that".into());
    }
    relaxed.endpoint = EndpointKind::Rdm;
    if attempt(&relaxed).is_some() {
        return Some("it has no RMA on SHMEM_OFI_ENDPOINT=dgram, only on rdm".into());
    }
    // A provider that cannot look for its devices reports none.
    let code = io::pipe().err()?.raw_os_error()?;
    starvation::is_shortage(code).then(starvation::descriptor_advice)
}

/// Each provider and domain once, in libfabric's order.
fn present(library: Libfabric) -> Vec<(String, String)> {
    let _guard = EnvSignalGuard::raise();
    let found = library.query(None, quirks::UNKNOWN.api);
    distinct(found.iter().map(|info| (info.provider_name(), info.domain_name())))
}

fn short_name(candidate: &Candidate) -> &str {
    let row = PROVIDERS.iter().rfind(|row| row.providers.contains(&candidate.provider.as_str()));
    row.map_or(&candidate.provider, |row| row.name)
}

fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names = distinct(names);
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}
