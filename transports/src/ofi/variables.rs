//! libfabric's own variables: the defaults that we give it, and the user's that can hide a provider.
//!
//! It reads most of them once, at the first query, whichever provider that is for. None of this touches the
//! process's environment.

use std::env;
use std::path::Path;

use oneside_process::environment;

use super::config::{AtomicsMode, Config};
use super::library::Libfabric;
use super::pinning::{self, Pools};
use super::quirks::ProviderQuirks;

const FILTER: &str = "FI_PROVIDER";
const RXM_BUFFER: &str = "FI_OFI_RXM_BUFFER_SIZE";
const CACHE_SIZE: &str = "FI_MR_CACHE_MAX_COUNT";
/// Signs of the devices whose providers come before verbs, and gain by the cache of registrations.
const CACHING_DEVICES: [&str; 3] = ["/sys/class/cxi", "/sys/module/efa", "/sys/module/hfi1"];

/// Sets the defaults of every provider that may be used.
pub fn prepare(library: Libfabric, providers: &[&ProviderQuirks], config: &Config) {
    for (name, value) in providers.iter().flat_map(|quirks| quirks.environment) {
        environment::set_default(name, value);
    }
    if providers.iter().any(|quirks| quirks.pools == Pools::Rxm) {
        // rxm's queue has room for this many connections, and the default is more than some devices allow. With
        // atomics, a peer's other endpoints fill it too.
        let connections = config.npes * if config.atomics == AtomicsMode::Nic { config.stx_max } else { 1 };
        environment::set_default("FI_UNIVERSE_SIZE", &connections.clamp(4, 8192).to_string());
        environment::set_default(RXM_BUFFER, &pinning::rxm_buffer(config.frugal).to_string());
        // The cache lets peers write all that it holds, keeps it pinned, and patches the C library's `munmap`.
        if config.provider.is_some() || !CACHING_DEVICES.iter().any(|sign| Path::new(sign).exists()) {
            environment::set_default(CACHE_SIZE, "0");
        }
    }
    // Native tcp is called `net` there.
    if !library.is_at_least((1, 18)) {
        if let Some(names) = filter().filter(|names| names.iter().any(|name| name == "tcp")) {
            environment::replace(FILTER, &format!("{},net", names.join(",")));
        }
        if let Ok(interface) = env::var("FI_TCP_IFACE") {
            environment::set_default("FI_NET_IFACE", &interface);
        }
    }
}

/// Whether a registration is known to have just the access that was asked for, and to end when it is closed.
pub fn cache_is_off() -> bool {
    environment::default_was_read(CACHE_SIZE) || number(CACHE_SIZE) == Some(0)
}

/// The size of rxm's buffers, which no attribute tells in every version.
pub fn rxm_buffer(config: &Config) -> usize {
    const ITS_OWN: usize = 16 << 10;
    let ours = environment::default_was_read(RXM_BUFFER).then(|| pinning::rxm_buffer(config.frugal));
    number(RXM_BUFFER).or(ours).unwrap_or(ITS_OWN)
}

/// The user's value of a numeric variable.
pub fn number(name: &str) -> Option<usize> {
    env::var(name).ok()?.trim().parse().ok()
}

/// The providers to which the user has confined libfabric, without the layers over them.
pub fn filter() -> Option<Vec<String>> {
    let list = env::var(FILTER).ok().filter(|list| !list.trim().is_empty() && !list.starts_with('^'))?;
    Some(list.split(',').map(|name| core_name(name.trim()).to_lowercase()).collect())
}

/// `verbs` for `verbs;ofi_rxm`.
pub fn core_name(provider: &str) -> &str {
    provider.split(';').next().unwrap_or(provider)
}

/// A clause about the user's variables that bear on whether `providers` are found, or nothing.
pub fn suspects(providers: &[String]) -> String {
    let layers = providers.iter().flat_map(|provider| provider.split(';'));
    let prefixes: Vec<_> = layers.map(|layer| format!("FI_{}_", layer.to_uppercase())).collect();
    let bears =
        |name: &str| name.starts_with(FILTER) || prefixes.iter().any(|prefix| name.starts_with(prefix));
    let mut found: Vec<_> = env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(bears))
        .map(|(name, value)| format!("{}={}", name.display(), value.display()))
        .collect();
    found.sort();
    if found.is_empty() { String::new() } else { format!(" ({} may hide it)", found.join(" or ")) }
}
