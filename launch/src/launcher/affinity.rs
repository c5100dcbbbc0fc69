//! Shares the launcher's CPUs out among the PEs.

use oneside_process::topology::{self, NumaNode};
use rustix::thread::CpuSet;

use super::Bind;

/// Where each PE may run.
pub(super) struct Bindings(Vec<Vec<CpuPlace>>);

impl Bindings {
    pub(super) fn new(bind: Bind, pes: usize) -> Self {
        if bind == Bind::None || bind == Bind::Core && (pes == 1 || pes > allowed_cpus().count() as usize) {
            return Self(Vec::new());
        }
        let places = allowed_places();
        Self(match bind {
            Bind::Numa => domains(&places, pes, |place| place.node),
            Bind::Socket => domains(&places, pes, |place| place.package),
            _ => shares(&places, pes),
        })
    }

    /// `None` if the PE is left unbound.
    pub(super) fn mask(&self, pe: usize) -> Option<CpuSet> {
        let mut mask = CpuSet::new();
        self.0.get(pe)?.iter().for_each(|place| mask.set(place.cpu));
        Some(mask)
    }

    pub(super) fn describe(&self, pe: usize) -> String {
        let Some(places) = self.0.get(pe) else { return format!("PE {pe} is not bound") };
        let list = |number: fn(&CpuPlace) -> usize| {
            let mut numbers: Vec<_> = places.iter().map(number).collect();
            numbers.sort_unstable();
            numbers.dedup();
            let range = |run: &[usize]| match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run[0].to_string(),
            };
            numbers.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(",")
        };
        let (cpus, sockets, nodes) = (list(|at| at.cpu), list(|at| at.package), list(|at| at.node));
        format!("PE {pe} is bound to CPUs {cpus} (socket {sockets}, NUMA node {nodes})")
    }
}

/// How many cores, NUMA nodes or sockets the launcher may run on. [`Bind::None`] counts its CPUs.
pub fn domain_count(domain: Bind) -> usize {
    let mut numbers: Vec<_> = allowed_places()
        .iter()
        .map(|place| match domain {
            Bind::Core => place.core,
            Bind::Numa => place.node,
            Bind::Socket => place.package,
            Bind::None => place.cpu,
        })
        .collect();
    numbers.sort_unstable();
    numbers.dedup();
    numbers.len().max(1)
}

fn allowed_cpus() -> CpuSet {
    rustix::thread::sched_getaffinity(None).unwrap_or_else(|_| CpuSet::new())
}

fn allowed_places() -> Vec<CpuPlace> {
    let (allowed, nodes) = (allowed_cpus(), topology::numa_nodes());
    let mut places: Vec<_> =
        (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).map(|cpu| place(cpu, &nodes)).collect();
    places.sort_unstable();
    places
}

/// Where a CPU is. The order puts hyperthread siblings side by side.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CpuPlace {
    package: usize,
    node: usize,
    /// The lowest-numbered CPU of the core.
    core: usize,
    cpu: usize,
}

fn place(cpu: usize, nodes: &[NumaNode]) -> CpuPlace {
    let first_number = |file| -> Option<usize> {
        let text =
            std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}")).ok()?;
        text.split([',', '-', '\n']).next()?.parse().ok()
    };
    CpuPlace {
        package: first_number("physical_package_id").unwrap_or(0),
        node: nodes.iter().find(|node| node.cpus.contains(&cpu)).map_or(0, |node| node.number),
        core: first_number("thread_siblings_list").unwrap_or(cpu),
        cpu,
    }
}

/// Gives each PE all of one domain. Each domain gets a run of PEs in proportion to its CPUs.
fn domains(places: &[CpuPlace], pes: usize, domain: fn(&CpuPlace) -> usize) -> Vec<Vec<CpuPlace>> {
    let around = |pe| {
        let own = domain(places.get(pe * places.len() / pes)?);
        Some(places.iter().copied().filter(|place| domain(place) == own).collect())
    };
    (0..pes).map_while(around).collect()
}

/// Gives equal shares that do not overlap. Deals whole cores while there are enough, else single CPUs. Spare ones fall between the shares,
/// so that the PEs spread over all packages.
fn shares(places: &[CpuPlace], pes: usize) -> Vec<Vec<CpuPlace>> {
    let mut units: Vec<&[CpuPlace]> = places.chunk_by(|a, b| a.core == b.core).collect();
    if units.len() < pes {
        units = places.chunks(1).collect();
    }
    (0..pes).map(|pe| units[pe * units.len() / pes..][..units.len() / pes].concat()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus(bindings: Vec<Vec<CpuPlace>>) -> Vec<Vec<usize>> {
        bindings.iter().map(|places| places.iter().map(|place| place.cpu).collect()).collect()
    }

    #[test]
    fn neighbouring_pes_share_a_domain() {
        let places: Vec<_> =
            (0..8).map(|cpu| CpuPlace { package: cpu / 4, node: cpu / 2, core: cpu, cpu }).collect();
        assert_eq!(cpus(domains(&places, 2, |place| place.node)), [[0, 1], [4, 5]]);
        assert_eq!(
            cpus(domains(&places, 3, |place| place.package)),
            [[0, 1, 2, 3], [0, 1, 2, 3], [4, 5, 6, 7]]
        );
        let crowded = Bindings(domains(&places, 16, |place| place.node));
        assert_eq!(crowded.describe(11), "PE 11 is bound to CPUs 4-5 (socket 1, NUMA node 2)");
    }

    #[test]
    fn siblings_stay_together_while_there_are_enough_cores() {
        let mut places: Vec<_> =
            (0..8).map(|cpu| CpuPlace { package: 0, node: 0, core: cpu % 4, cpu }).collect();
        places.sort_unstable();
        assert_eq!(cpus(shares(&places, 2)), [[0, 4, 1, 5], [2, 6, 3, 7]]);
        assert_eq!(cpus(shares(&places, 3)), [[0, 4], [1, 5], [2, 6]]);
        assert_eq!(cpus(shares(&places, 5)), [[0], [4], [5], [2], [3]]);
        assert_eq!(cpus(shares(&places, 8)).concat(), [0, 4, 1, 5, 2, 6, 3, 7]);
    }
}
