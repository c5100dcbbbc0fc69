//! Which devices a PE uses as rails when no setting names them: those on its own NUMA node.

use std::fs;
use std::path::Path;

use oneside_transports::rails::MAX_RAILS;
use rustix::thread::{CpuSet, sched_getaffinity};

const SYSFS: &str = "/sys";
/// Where the kernel lists the devices of hardware providers.
const CLASSES: [&str; 2] = ["class/infiniband", "class/cxi"];

pub(super) struct Nic {
    pub name: String,
    /// It shares a NUMA node with one of this PE's CPUs.
    is_near: bool,
}

/// The node's devices, nearest first.
pub(super) fn devices() -> Vec<Nic> {
    let mask = sched_getaffinity(None).unwrap_or_default();
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect();
    devices_in(Path::new(SYSFS), &cpus)
}

/// The devices that may be rails if `first` is the first that opens.
pub(super) fn as_near_as<'a>(first: &'a Nic, all: &'a [Nic]) -> impl Iterator<Item = &'a Nic> {
    all.iter()
        .skip_while(|device| device.name != first.name)
        .filter(|device| device.is_near == first.is_near)
        .take(MAX_RAILS)
}

/// Whether the system says that the interface called `name` has no link.
pub(super) fn is_down(name: &str) -> bool {
    fs::read_to_string(format!("{SYSFS}/class/net/{name}/operstate"))
        .is_ok_and(|state| state.trim().ends_with("down"))
}

fn devices_in(sysfs: &Path, cpus: &[usize]) -> Vec<Nic> {
    let judge = |entry: fs::DirEntry| {
        let node = fs::read_to_string(entry.path().join("device/numa_node")).unwrap_or_default();
        let node = sysfs.join(format!("devices/system/node/node{}", node.trim()));
        let is_near = cpus.iter().any(|cpu| node.join(format!("cpu{cpu}")).exists());
        Some(Nic { name: entry.file_name().into_string().ok()?, is_near })
    };
    let entries = CLASSES.iter().filter_map(|class| fs::read_dir(sysfs.join(class)).ok()).flatten();
    let mut devices: Vec<_> = entries.flatten().filter_map(judge).collect();
    devices.sort_by_key(|device| (!device.is_near, device.name.clone()));
    devices
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_devices_on_the_numa_nodes_of_the_pe_are_chosen() {
        let root = tempfile::tempdir().unwrap();
        for (device, node) in [("nic0", 0), ("nic1", 1), ("nic2", 1)] {
            let folder = root.path().join("class/infiniband").join(device).join("device");
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("numa_node"), format!("{node}\n")).unwrap();
        }
        for cpu in 0..3 {
            fs::create_dir_all(root.path().join(format!("devices/system/node/node{cpu}/cpu{cpu}"))).unwrap();
        }
        let rails = |cpu, first| {
            let devices = devices_in(root.path(), &[cpu]);
            as_near_as(&devices[first], &devices).map(|device| &*device.name).collect::<Vec<_>>().join(",")
        };
        assert_eq!(rails(0, 0), "nic0");
        assert_eq!(rails(1, 0), "nic1,nic2");
        assert_eq!(rails(2, 0), "nic0,nic1,nic2");
        assert_eq!(rails(0, 1), "nic1,nic2", "the near one does not open");
    }
}
