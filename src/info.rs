//! What the library is set to do, and what it could do here.

use std::fmt::Write;

use oneside_transports::ofi::{self, Candidate, Config};

use crate::error::Result;
use crate::job::network;
pub use crate::settings::manual as settings_manual;
use crate::settings::{self, Settings};

/// The version, every setting with its value, and each provider and domain that libfabric offers. Local.
pub fn report() -> Result<String> {
    let settings: Settings = Settings::from_environment()?;
    let mut text: String = format!("{}\n\nSettings\n\n{}", crate::VERSION, settings.report());
    for warning in settings::misspellings() {
        let _ = writeln!(text, "Warning: {warning}");
    }
    text += "\nBetween nodes\n\n";
    let config: Config = network::config(&settings, 2, false);
    let _ = match ofi::choose(&config) {
        Ok(choice) => writeln!(text, "Chosen: {choice}\n"),
        Err(why) => writeln!(text, "Nothing can be chosen: {why}\n"),
    };
    // Without libfabric, the line above has said so.
    for Candidate { provider, domain, choice } in ofi::survey(&config).unwrap_or_default() {
        let _ = match choice {
            Ok(choice) => writeln!(text, "{choice}"),
            Err(why) => writeln!(text, "provider {provider}, domain {domain}: unusable: {why}"),
        };
    }
    Ok(text)
}

/// Writes the page and the JSON from the records that a profiled job left in `folder`, and returns the
/// summary. A job that finishes does this itself. Local.
pub fn profile_report(folder: &std::path::Path) -> Result<String> {
    crate::profile::report(folder)
}
