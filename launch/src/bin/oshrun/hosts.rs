//! Where the names of nodes come from: lists, host files and Slurm's allocation.
//!
//! Asks no name server, which may hang. An alias of this node counts as another node, and the cluster's
//! launcher then resolves it.

use std::collections::HashMap;
use std::io::Read;
use std::net::{IpAddr, UdpSocket};
use std::path::Path;

use crate::values::{self, MAX_CLUSTER_PES};

/// The most names in one list.
const MAX_HOSTS: usize = 1 << 20;
const MAX_FILE: u64 = 64 << 20;
/// Slurm numbers its own steps, such as an interactive shell, from here.
const FIRST_SPECIAL_STEP: u64 = 0xffff_fff0;

/// A node, and how many PEs fill it.
#[derive(Clone, Debug, PartialEq)]
pub struct HostSlots {
    pub name: String,
    /// `None` for a bare name.
    pub slots: Option<usize>,
}

/// The nodes that Slurm has given to the job that `oshrun` stands in.
pub struct Allocation {
    pub hosts: Vec<HostSlots>,
    /// `srun` started this `oshrun`, and has placed it already.
    pub in_step: bool,
}

impl Allocation {
    pub fn from_environment() -> Result<Option<Self>, String> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let (Some(_), Some(nodes)) = (variable("SLURM_JOB_ID"), variable("SLURM_JOB_NODELIST")) else {
            return Ok(None);
        };
        let mut hosts = list(&nodes).map_err(|why| format!("SLURM_JOB_NODELIST is {nodes:?}: {why}"))?;
        let tasks = variable("SLURM_TASKS_PER_NODE").unwrap_or_default();
        for (host, tasks) in hosts.iter_mut().zip(repeated_counts(&tasks)) {
            host.slots = Some(tasks);
        }
        let step = variable("SLURM_STEP_ID").and_then(|step| step.parse().ok());
        Ok(Some(Self { hosts, in_step: step.is_some_and(|step: u64| step < FIRST_SPECIAL_STEP) }))
    }
}

/// Slurm's `2(x3),1`.
fn repeated_counts(text: &str) -> impl Iterator<Item = usize> {
    let run = |item: &str| {
        let (count, times) = item.trim_end_matches(')').split_once("(x").unwrap_or((item, "1"));
        Some(std::iter::repeat_n(values::count(count).ok()?, times.parse().ok()?))
    };
    text.split(',').map_while(run).flatten()
}

/// This node, under the name that a launcher knows it by.
pub struct ThisNode {
    pub name: String,
    host_name: String,
}

impl ThisNode {
    pub fn new() -> Self {
        let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let slurms = std::env::var("SLURMD_NODENAME").ok().filter(|name| !name.is_empty());
        Self { name: slurms.unwrap_or_else(|| host_name.clone()), host_name }
    }

    pub fn is(&self, name: &str) -> bool {
        match name.parse::<IpAddr>() {
            // Only an address of our own can be bound. Nothing is sent.
            Ok(address) => address.is_loopback() || UdpSocket::bind((address, 0)).is_ok(),
            Err(_) => ["localhost", &self.name, &self.host_name].iter().any(|own| same_node(own, name)),
        }
    }
}

/// Whether two names are the same, perhaps but for a domain that one of them lacks.
pub fn same_node(one: &str, other: &str) -> bool {
    let within =
        |short: &str, long: &str| long.split('.').next().is_some_and(|head| head.eq_ignore_ascii_case(short));
    one.eq_ignore_ascii_case(other) || within(one, other) || within(other, one)
}

/// Each node once, where it first appears. A name that is repeated has a slot for each time.
pub fn merged(hosts: impl IntoIterator<Item = HostSlots>, this: &ThisNode) -> Vec<HostSlots> {
    let mut merged: Vec<HostSlots> = Vec::new();
    let mut places = HashMap::new();
    for mut host in hosts {
        if this.is(&host.name) {
            host.name.clone_from(&this.name);
        }
        let place = *places.entry(host.name.to_ascii_lowercase()).or_insert(merged.len());
        match merged.get_mut(place) {
            Some(first) => first.slots = Some(first.slots.unwrap_or(1) + host.slots.unwrap_or(1)),
            None => merged.push(host),
        }
    }
    merged
}

/// `a,b:4`, or Slurm's `node[01-04,07]`.
pub fn list(text: &str) -> Result<Vec<HostSlots>, String> {
    let mut in_brackets = false;
    let items = text.split(|c: char| {
        in_brackets = c == '[' || in_brackets && c != ']';
        !in_brackets && (c == ',' || c.is_whitespace())
    });
    let mut hosts = Vec::new();
    for item in items.filter(|item| !item.is_empty()) {
        add(item, &mut hosts)?;
    }
    if hosts.is_empty() { Err("give the name of a host".into()) } else { Ok(hosts) }
}

/// A host file of Open MPI (`a slots=4`), Hydra (`a:4`) or a batch system (a line for each slot).
pub fn file(path: &Path) -> Result<Vec<HostSlots>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read the host file {path:?}: {error}"))?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(format!("{path:?} has more than {} MiB, and is no host file", MAX_FILE >> 20));
    }
    let mut hosts = Vec::new();
    for (index, line) in decode(&bytes).replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
        add_line(line, &mut hosts).map_err(|why| format!("{}:{}: {why}", path.display(), index + 1))?;
    }
    if hosts.is_empty() { Err(format!("the host file {path:?} names no host")) } else { Ok(hosts) }
}

/// The text of a file, whichever editor saved it.
fn decode(bytes: &[u8]) -> String {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

fn add_line(line: &str, hosts: &mut Vec<HostSlots>) -> Result<(), String> {
    let line = line.split('#').next().unwrap_or_default();
    let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let line = line.split(':').map(str::trim).collect::<Vec<_>>().join(":");
    let mut first = hosts.len();
    for word in line.split_whitespace() {
        let (key, value) = match word.split_once('=') {
            Some((key, value)) => (key.to_ascii_lowercase().replace('-', "_"), value),
            // Grid Engine and LSF put the number after the name.
            None if first < hosts.len() && word.parse::<usize>().is_ok() => ("slots".into(), word),
            None => {
                first = hosts.len();
                hosts.extend(list(word)?);
                if hosts.len() > MAX_HOSTS {
                    return Err(too_many());
                }
                continue;
            }
        };
        match key.as_str() {
            _ if first == hosts.len() => return Err(format!("{word:?} needs the name of a host before it")),
            "slots" | "cpu" | "count" => {
                let slots = slots(value)?;
                hosts[first..].iter_mut().for_each(|host| host.slots = Some(slots));
            }
            "max_slots" => {
                let slots = slots(value)?;
                hosts[first..].iter_mut().for_each(|host| _ = host.slots.get_or_insert(slots));
            }
            _ => return Err(format!("{word:?} is not understood; write HOST, HOST:N or HOST slots=N")),
        }
    }
    Ok(())
}

fn slots(text: &str) -> Result<usize, String> {
    values::count(text).map_err(|_| format!("{text:?} is no number of slots; give 1 to {MAX_CLUSTER_PES}"))
}

fn too_many() -> String {
    format!("there are more than {MAX_HOSTS} hosts")
}

/// Adds the hosts of `name` or `name:slots`.
fn add(item: &str, hosts: &mut Vec<HostSlots>) -> Result<(), String> {
    let (pattern, slots) = match item.rsplit_once(':').filter(|_| item.parse::<IpAddr>().is_err()) {
        Some((pattern, count)) => (pattern, Some(slots(count)?)),
        None => (item, None),
    };
    for name in expand(pattern, MAX_HOSTS.saturating_sub(hosts.len()))? {
        // The name goes on the command line of a launcher, and from there to ssh.
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
        if name.parse::<IpAddr>().is_err() && (!is_plain || name.is_empty() || name.starts_with('-')) {
            return Err(format!("{name:?} is not the name of a host"));
        }
        hosts.push(HostSlots { name, slots });
    }
    Ok(())
}

/// The names of `rack[1-2]n[01,03]`, if there are at most `room`.
fn expand(pattern: &str, room: usize) -> Result<Vec<String>, String> {
    let malformed = || format!("{pattern:?} is not a range of hosts, such as node[01-04,07]");
    if pattern.split('[').map(|part| part.rsplit(']').next().map_or(0, str::len)).sum::<usize>() > 255 {
        return Err("a host's name has at most 255 characters".into());
    }
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((head, tail)) = rest.split_once('[') {
        let (ranges, tail) = tail.split_once(']').ok_or_else(malformed)?;
        let mut numbers = Vec::new();
        for range in ranges.split(',').map(str::trim) {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let (Ok(first), Ok(last)) = (low.parse::<u32>(), high.parse::<u32>()) else {
                return Err(malformed());
            };
            let more =
                last.checked_sub(first).filter(|_| low.len() <= 10).ok_or_else(malformed)? as usize + 1;
            if (numbers.len() + more) * names.len() > room {
                return Err(too_many());
            }
            numbers.extend((first..=last).map(|number| format!("{number:0width$}", width = low.len())));
        }
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{head}{number}")))
            .collect();
        if names[0].len() > 255 {
            return Err(malformed());
        }
        rest = tail;
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_short_forms_are_expanded() {
        let names: Vec<_> = list("r[1-2]n[09-10,7]x, b").unwrap().into_iter().map(|host| host.name).collect();
        assert_eq!(names.join(" "), "r1n09x r1n10x r1n7x r2n09x r2n10x r2n7x b");
        assert_eq!(repeated_counts("2(x3),1").collect::<Vec<_>>(), [2, 2, 2, 1]);
    }
}
