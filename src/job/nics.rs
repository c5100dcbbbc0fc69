//! Which devices a PE uses as rails when no setting names them: those on its own NUMA node.

use std::fs;
use std::path::{Path, PathBuf};

use oneside_transports::ofi::{self, Candidate, Choice, Config};
use oneside_transports::rails::MAX_RAILS;
use rustix::thread::{CpuSet, sched_getaffinity};

const SYSFS: &str = "/sys";
/// Where the kernel lists the devices of hardware providers.
const CLASSES: [&str; 2] = ["class/infiniband", "class/cxi"];

/// The domains of the chosen provider that are nearest to this PE. Empty where there is no choice to make.
pub(super) fn nearest_domains(config: &Config) -> Vec<String> {
    let devices: Vec<PathBuf> = devices(Path::new(SYSFS));
    if devices.len() < 2 {
        return Vec::new();
    }
    let Some(chosen) = ofi::choose(config).ok().filter(|choice: &Choice| !choice.software) else {
        return Vec::new();
    };
    let offered = ofi::survey(config).unwrap_or_default().into_iter();
    let domains: Vec<String> = offered
        .filter(|each: &Candidate| each.provider == chosen.provider && each.choice.is_ok())
        .map(|each: Candidate| each.domain)
        .collect();
    let mask: CpuSet = sched_getaffinity(None).unwrap_or_default();
    let cpus: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&cpu: &usize| mask.is_set(cpu)).collect();
    nearest(Path::new(SYSFS), &devices, &domains, &cpus)
}

/// Whether the system says that the interface called `name` has no link.
pub(super) fn is_down(name: &str) -> bool {
    fs::read_to_string(format!("{SYSFS}/class/net/{name}/operstate"))
        .is_ok_and(|state: String| state.trim().ends_with("down"))
}

fn devices(sysfs: &Path) -> Vec<PathBuf> {
    let entries = CLASSES.iter().filter_map(|class: &&str| fs::read_dir(sysfs.join(class)).ok()).flatten();
    let mut devices: Vec<PathBuf> = entries.flatten().map(|entry: fs::DirEntry| entry.path()).collect();
    devices.sort();
    devices
}

/// A domain for each device that shares a NUMA node with one of `cpus`, or for every device if none does.
fn nearest(sysfs: &Path, devices: &[PathBuf], domains: &[String], cpus: &[usize]) -> Vec<String> {
    let judge = |device: &PathBuf| -> Option<(bool, &String)> {
        let name: &str = device.file_name()?.to_str()?;
        // Some providers add the type of endpoint to the device's name.
        let domain: &String =
            domains.iter().find(|domain: &&String| domain.split('-').next() == Some(name))?;
        let node: String = fs::read_to_string(device.join("device/numa_node")).unwrap_or_default();
        let node: PathBuf = sysfs.join(format!("devices/system/node/node{}", node.trim()));
        Some((cpus.iter().any(|cpu: &usize| node.join(format!("cpu{cpu}")).exists()), domain))
    };
    let judged: Vec<(bool, &String)> = devices.iter().filter_map(judge).collect();
    let any_near: bool = judged.iter().any(|&(near, _): &(bool, &String)| near);
    let best = judged.into_iter().filter(|&(near, _): &(bool, &String)| near == any_near);
    best.map(|(_, domain): (bool, &String)| domain.clone()).take(MAX_RAILS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_devices_on_the_numa_nodes_of_the_pe_are_chosen() {
        let root = tempfile::tempdir().unwrap();
        for (device, node) in [("nic0", 0), ("nic1", 1), ("nic2", 1), ("other", 1)] {
            let folder = root.path().join("class/infiniband").join(device).join("device");
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("numa_node"), format!("{node}\n")).unwrap();
        }
        for cpu in 0..3 {
            fs::create_dir_all(root.path().join(format!("devices/system/node/node{cpu}/cpu{cpu}"))).unwrap();
        }
        let domains = ["nic2-rdm", "nic1", "nic0"].map(String::from);
        let chosen = |cpus| nearest(root.path(), &devices(root.path()), &domains, cpus).join(",");
        assert_eq!(chosen(&[0]), "nic0");
        assert_eq!(chosen(&[1]), "nic1,nic2-rdm");
        assert_eq!(chosen(&[2]), "nic0,nic1,nic2-rdm");
    }
}
