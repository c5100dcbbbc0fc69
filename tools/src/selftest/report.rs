//! The text that PE 0 prints.

use std::collections::HashSet;
use std::fmt::Write;
use std::time::Duration;

use oneside_runtime::job::launcher;
use rustix::process::{Resource, getrlimit};

use super::bench::Bench;
use super::plan::PlanRow;

const MOST_LISTED: usize = 8;

#[derive(Clone, Copy)]
pub struct SpeedFigures {
    pub bytes: usize,
    /// Of one operation, until it is complete.
    pub latency: Duration,
    /// From one operation to the next, with many in flight.
    pub interval: Duration,
}

pub fn some_of(names: &[String]) -> String {
    let listed = names[..names.len().min(MOST_LISTED)].join(", ");
    if names.len() > MOST_LISTED {
        format!("{listed} and {} more", names.len() - MOST_LISTED)
    } else {
        listed
    }
}

/// The variables of the library and of libfabric, but for those that may hold a job's key.
fn variables() -> Vec<String> {
    let is_shown = |name: &str| {
        ["SHMEM_", "SMA_", "FI_"].iter().any(|prefix| name.starts_with(prefix))
            && !["KEY", "UUID"].iter().any(|part| name.contains(part))
    };
    let mut variables: Vec<String> = std::env::vars_os()
        .filter(|(name, _)| is_shown(&name.to_string_lossy()))
        .map(|(name, value)| format!("{}={}", name.display(), value.display()))
        .collect();
    variables.sort();
    variables
}

fn line([name, path, result, bytes, latency, bandwidth, rate]: [&str; 7]) -> String {
    let line =
        format!("{name:<28} {path:<22} {result:<6} {bytes:>8} {latency:>11} {bandwidth:>14} {rate:>10}");
    format!("{}\n", line.trim_end())
}

pub fn header(bench: &Bench) -> String {
    let mut seen = HashSet::new();
    let nodes: Vec<String> = bench.hosts.iter().filter(|host| seen.insert(*host)).cloned().collect();
    let protocol = launcher::protocol().unwrap_or_default();
    let system = rustix::system::uname();
    let locked =
        getrlimit(Resource::Memlock).current.map_or("unlimited".into(), |bytes| (bytes >> 10).to_string());
    let mut text = format!("{} self-test\n\n", oneside_runtime::VERSION);
    let mut field = |name, value: &str| _ = writeln!(text, "{name:<10}{value}");
    field("Job", &format!("PEs: {}, launcher: {protocol}", bench.job().npes));
    field("Nodes", &format!("{}: {}", nodes.len(), some_of(&nodes)));
    let [release, machine] = [system.release(), system.machine()].map(|name| name.to_string_lossy());
    field("System", &format!("Linux {release} {machine}, ulimit -l {locked}"));
    for rail in bench.networks.iter().take(MOST_LISTED).flat_map(|network| network.split(" | ")) {
        field("Network", if rail.is_empty() { "none" } else { rail });
    }
    let variables = variables().join(" ");
    field("Settings", if variables.is_empty() { "none" } else { &variables });
    field(
        "Timed",
        &format!("PE 0 ({}) on PE {} ({})", bench.hosts[0], bench.ring.next, bench.hosts[bench.ring.next]),
    );
    text + "\n"
        + &line(["Operation", "Travels as", "Result", "Bytes", "Latency us", "Bandwidth MB/s", "Messages/s"])
}

pub fn row(row: &PlanRow, passed: bool, speed: Option<SpeedFigures>) -> String {
    let [bytes, latency, bandwidth, rate] = speed.map_or_else(Default::default, |speed| {
        let rate = 1.0 / speed.interval.as_secs_f64().max(1e-9);
        let moved = |text| if speed.bytes > 0 { text } else { String::new() };
        [
            moved(speed.bytes.to_string()),
            format!("{:.2}", speed.latency.as_secs_f64() * 1e6),
            moved(format!("{:.2}", rate * speed.bytes as f64 / 1e6)),
            format!("{rate:.0}"),
        ]
    });
    line([&row.name, &row.path, if passed { "ok" } else { "FAILED" }, &bytes, &latency, &bandwidth, &rate])
}

pub fn verdict(bench: &Bench, rows: usize) -> String {
    let (diagnosis, mut text) = (&bench.diagnosis, String::from("\n"));
    let culprits = diagnosis.culprits();
    for (failure, &culprit) in diagnosis.failures.iter().zip(&culprits) {
        let _ =
            writeln!(text, "FAILED: {}\n    Avoid it with {}\n", failure.text, diagnosis.advice(&[culprit]));
    }
    let _ = writeln!(text, "{} passed, {} failed", rows - culprits.len(), culprits.len());
    if !culprits.is_empty() {
        let _ =
            writeln!(text, "Run the test again, and then your jobs, with {}", diagnosis.advice(&culprits));
    } else if bench.job().network.is_none() {
        text += "No network was tested. Run it with a PE on each of two nodes or more, as in `srun -N 2 oshinfo --selftest`.\n";
    } else if bench.job().npes == 1 {
        text += "No network was tested, as there is only one PE.\n";
    }
    text
}
