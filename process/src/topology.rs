//! The machine's NUMA nodes.

use std::fs;

use rustix::thread::CpuSet;

/// One NUMA node.
pub struct NumaNode {
    /// The kernel's number for it.
    pub number: usize,
    /// Its CPUs, in order. A node of memory alone has none.
    pub cpus: Vec<usize>,
}

/// The numbers in one of the kernel's lists, such as `0-3,8`.
fn read_list(path: &str) -> Vec<usize> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    fs::read_to_string(path).unwrap_or_default().trim().split(',').filter_map(range).flatten().collect()
}

/// The nodes that are online, in order.
pub fn numa_nodes() -> Vec<NumaNode> {
    let node = |number| {
        let mut cpus = read_list(&format!("/sys/devices/system/node/node{number}/cpulist"));
        cpus.retain(|&cpu| cpu < CpuSet::MAX_CPU);
        NumaNode { number, cpus }
    };
    read_list("/sys/devices/system/node/online").into_iter().map(node).collect()
}
