//! What the library is set to do, and what it could do here.

use std::fmt::Write;

use oneside_runtime::Result;
use oneside_runtime::job::network;
use oneside_runtime::settings::{self, Settings};
use oneside_transports::ofi::{self, Candidate};

/// The version, every setting with its value, and each provider and domain that libfabric offers, which
/// is opened to see whether it is usable. Local.
pub fn report() -> Result<String> {
    let settings = Settings::from_environment()?;
    let mut text = format!("{}\n\nSettings\n\n{}", crate::VERSION, settings.report());
    for warning in settings::misspellings() {
        let _ = writeln!(text, "Warning: {warning}");
    }
    text += "\nBetween nodes\n\n";
    let mut config = network::config(&settings, 2, false);
    config.frugal = ofi::is_tight(&config);
    // It comes first, as libfabric takes the defaults for all providers at its first query. Without libfabric,
    // the next line says so.
    let candidates = ofi::survey(&config).unwrap_or_default();
    let _ = match ofi::probe(&config) {
        Ok(found) => writeln!(text, "Chosen: {}\n", found.opened),
        Err(why) => writeln!(text, "Nothing can be chosen: {why}\n"),
    };
    for Candidate { provider, domain, selection } in candidates {
        let _ = match selection {
            Ok(selection) => writeln!(text, "{selection}"),
            Err(why) => writeln!(text, "provider {provider}, domain {domain}: unusable: {why}"),
        };
    }
    Ok(text)
}

/// Writes the page and the JSON from the records that a profiled job left in `folder`, and returns the
/// summary. A job that finishes does this itself. Local.
pub fn profile_report(folder: &std::path::Path) -> Result<String> {
    oneside_tools::report_from_files(folder)
}

/// The table of settings in the manual, in Markdown.
pub fn settings_manual() -> String {
    settings::manual()
}
