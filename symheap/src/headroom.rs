//! How much more memory this process may use: the least that the system and its cgroups have left.

use std::fs;
use std::path::Path;

/// Where each version of cgroups is mounted, the controller that it lists, its limits, and its usage.
const CGROUPS: [(&str, &str, &[&str], &str); 2] = [
    ("sys/fs/cgroup", "", &["memory.max", "memory.high"], "memory.current"),
    ("sys/fs/cgroup/memory", "memory", &["memory.limit_in_bytes"], "memory.usage_in_bytes"),
];

/// The number on the line of `/proc/meminfo` that is called `name`.
fn meminfo(root: &Path, name: &str) -> Option<usize> {
    let text = fs::read_to_string(root.join("proc/meminfo")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

fn number(file: &Path) -> Option<usize> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// In bytes, and 0 if that cannot be told. A cgroup's cached files count as used.
pub fn available() -> usize {
    available_under(Path::new("/"))
}

fn available_under(root: &Path) -> usize {
    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let mut least = meminfo(root, "MemAvailable:").unwrap_or(0) << 10;
    for (controllers, path) in memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"))
    {
        for (mount, _, limits, usage) in
            CGROUPS.iter().filter(|each| controllers.split(',').any(|name| name == each.1))
        {
            for group in Path::new(path).ancestors().map(|group| root.join(mount).join(group)) {
                let used = number(&group.join(usage)).unwrap_or(0);
                let limits = limits.iter().filter_map(|limit| number(&group.join(limit)));
                least = limits.fold(least, |least, limit| least.min(limit.saturating_sub(used)));
            }
        }
    }
    least
}

/// How many reserved huge pages a new mapping could have.
pub fn reserved_pages() -> usize {
    let count =
        |name| number(&Path::new("/sys/kernel/mm/hugepages/hugepages-2048kB").join(name)).unwrap_or(0);
    count("free_hugepages").saturating_sub(count("resv_hugepages"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_counts_wherever_it_is_set() {
        let root = tempfile::tempdir().unwrap();
        let with = |file, text| {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
            available_under(root.path())
        };
        assert_eq!(with("proc/self/cgroup", "4:cpu,memory:/slurm/job\n0::/slurm/job/step\n"), 0);
        assert_eq!(with("proc/meminfo", "MemFree: 1 kB\nMemAvailable:    8 kB\n"), 8192);
        assert_eq!(with("sys/fs/cgroup/slurm/job/step/memory.max", "max\n"), 8192);
        assert_eq!(with("sys/fs/cgroup/slurm/job/memory.max", "5000\n"), 5000);
        assert_eq!(with("sys/fs/cgroup/slurm/job/memory.current", "1000\n"), 4000);
        assert_eq!(with("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n"), 3000);
    }
}
