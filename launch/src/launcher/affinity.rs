//! Shares the launcher's CPUs out among the PEs. Shares are equal and do not overlap.

use rustix::thread::CpuSet;

/// A mask for each PE, or `None` where PEs are best left unbound.
pub(super) fn masks(pes: usize) -> Option<Vec<CpuSet>> {
    let allowed: CpuSet = rustix::thread::sched_getaffinity(None).ok()?;
    if pes == 1 || pes > allowed.count() as usize {
        return None;
    }
    let mut places: Vec<Place> =
        (0..CpuSet::MAX_CPU).filter(|&cpu: &usize| allowed.is_set(cpu)).map(place).collect();
    places.sort_unstable();
    let mask = |cpus: Vec<usize>| -> CpuSet {
        let mut mask: CpuSet = CpuSet::new();
        cpus.into_iter().for_each(|cpu: usize| mask.set(cpu));
        mask
    };
    Some(shares(&places, pes).into_iter().map(mask).collect())
}

/// Where a CPU is. The order puts hyperthread siblings side by side.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    package: usize,
    /// The lowest-numbered CPU of the core.
    core: usize,
    cpu: usize,
}

fn place(cpu: usize) -> Place {
    let first_number = |file: &str| -> Option<usize> {
        let text: String =
            std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}")).ok()?;
        text.split([',', '-', '\n']).next()?.parse().ok()
    };
    Place {
        package: first_number("physical_package_id").unwrap_or(0),
        core: first_number("thread_siblings_list").unwrap_or(cpu),
        cpu,
    }
}

/// Deals whole cores while there are enough, else single CPUs. Spare ones fall between the shares,
/// so that the PEs spread over all packages.
fn shares(places: &[Place], pes: usize) -> Vec<Vec<usize>> {
    let mut units: Vec<&[Place]> = places.chunk_by(|a: &Place, b: &Place| a.core == b.core).collect();
    if units.len() < pes {
        units = places.chunks(1).collect();
    }
    let share = |pe: usize| -> Vec<usize> {
        let mine: &[&[Place]] = &units[pe * units.len() / pes..][..units.len() / pes];
        mine.concat().iter().map(|place: &Place| place.cpu).collect()
    };
    (0..pes).map(share).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn siblings_stay_together_while_there_are_enough_cores() {
        let mut places: Vec<_> = (0..8).map(|cpu| Place { package: 0, core: cpu % 4, cpu }).collect();
        places.sort_unstable();
        assert_eq!(shares(&places, 2), [[0, 4, 1, 5], [2, 6, 3, 7]]);
        assert_eq!(shares(&places, 3), [[0, 4], [1, 5], [2, 6]]);
        assert_eq!(shares(&places, 5), [[0], [4], [5], [2], [3]]);
        assert_eq!(shares(&places, 8).concat(), [0, 4, 1, 5, 2, 6, 3, 7]);
    }
}
