//! The values of options, as people and other launchers write them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use oneside_launch::launcher::{Bind, MAX_PES, domain_count};

/// The most PEs that `oshrun` places on a cluster.
pub const MAX_CLUSTER_PES: usize = 1 << 22;

/// A variable's name, and its value if one was given.
pub type Export = (OsString, Option<OsString>);

/// What `--map-by` says about placing PEs on nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mapping {
    /// PEs are dealt to the nodes in turn, and do not fill one after another.
    pub cyclic: bool,
    pub per_node: Option<usize>,
    pub cpus_per_pe: Option<usize>,
}

fn number(text: &str, most: usize) -> Option<usize> {
    text.trim().parse().ok().filter(|number| (1..=most).contains(number))
}

pub fn pes(text: &str) -> Result<usize, String> {
    number(text, MAX_CLUSTER_PES)
        .ok_or_else(|| format!("give a number of PEs, from 1 to {MAX_PES} for each node"))
}

pub fn count(text: &str) -> Result<usize, String> {
    number(text, MAX_CLUSTER_PES).ok_or_else(|| format!("give a number from 1 to {MAX_CLUSTER_PES}"))
}

fn domain(name: &str) -> Option<Bind> {
    match name.strip_suffix('s').unwrap_or(name) {
        "core" | "hwthread" | "thread" => Some(Bind::Core),
        "numa" | "ldom" => Some(Bind::Numa),
        "socket" | "package" => Some(Bind::Socket),
        _ => None,
    }
}

/// What follows a colon qualifies the binding, as in `core:overload-allowed`.
pub fn bind(text: &str) -> Result<Bind, &'static str> {
    match text.trim().to_ascii_lowercase().split(':').next().unwrap_or_default() {
        "none" | "no" => Ok(Bind::None),
        name => domain(name).ok_or("give core, numa, socket or none"),
    }
}

/// Open MPI's `--map-by`, and Slurm's `--distribution`.
pub fn mapping(text: &str) -> Result<Mapping, &'static str> {
    const ADVICE: &str = "give node, slot, core, numa, socket or ppr:N:node, and perhaps :PE=N after it";
    let text = text.trim().to_ascii_lowercase();
    let mut parts = text.split([':', ',']).map(str::trim);
    let mut mapping = Mapping::default();
    match parts.next().unwrap_or_default() {
        "node" | "cyclic" => mapping.cyclic = true,
        "" | "slot" | "block" | "l1cache" | "l2cache" | "l3cache" => {}
        "ppr" => {
            let each = parts.next().and_then(|each| number(each, MAX_PES)).ok_or(ADVICE)?;
            let domains = match parts.next().ok_or(ADVICE)? {
                "node" => 1,
                "hwthread" => domain_count(Bind::None),
                name => domain_count(domain(name).ok_or(ADVICE)?),
            };
            mapping.per_node = Some(each * domains);
        }
        name => _ = domain(name).ok_or(ADVICE)?,
    }
    for qualifier in parts {
        match qualifier.split_once('=') {
            Some(("pe", cpus)) => mapping.cpus_per_pe = Some(number(cpus, MAX_CLUSTER_PES).ok_or(ADVICE)?),
            None if [
                "oversubscribe",
                "nooversubscribe",
                "span",
                "hwtcpus",
                "corecpus",
                "block",
                "cyclic",
            ]
            .contains(&qualifier) => {}
            _ => return Err(ADVICE),
        }
    }
    Ok(mapping)
}

pub fn timeout(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0)]
        .into_iter()
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))
        .unwrap_or((&text, 1.0));
    let seconds = number.trim().parse().ok().filter(|&number: &f64| number > 0.0);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds * unit).ok())
        .ok_or("give a time above zero, such as 30, 1.5, 30s or 2m")
}

pub fn export(text: OsString) -> Result<Export, &'static str> {
    let mut parts =
        text.as_bytes().splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).to_owned());
    let name = parts.next().filter(|name| !name.is_empty()).ok_or("give VAR or VAR=value")?;
    Ok((name, parts.next()))
}

/// Hydra's `-genvlist A,B`, and Slurm's `--export ALL,A=1`.
pub fn exports(text: OsString) -> Result<Vec<Export>, &'static str> {
    let items = text.as_bytes().split(|&byte| byte == b',');
    let items = items.filter(|item| !item.is_empty() && !item.eq_ignore_ascii_case(b"ALL"));
    items.map(|item| export(OsStr::from_bytes(item).into())).collect()
}
