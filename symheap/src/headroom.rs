//! How much more memory this process may use: the least that the system and its cgroups have left.

use std::fs;
use std::path::Path;

/// One version of the kernel's memory controller.
struct Controller {
    mount: &'static str,
    /// What `/proc/self/cgroup` calls it.
    name: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    /// The line of `memory.stat` for cached files that the kernel would drop first.
    droppable: &'static str,
}

const CONTROLLERS: [Controller; 2] = [
    Controller {
        mount: "sys/fs/cgroup",
        name: "",
        limits: &["memory.max", "memory.high"],
        usage: "memory.current",
        droppable: "inactive_file ",
    },
    Controller {
        mount: "sys/fs/cgroup/memory",
        name: "memory",
        limits: &["memory.limit_in_bytes"],
        usage: "memory.usage_in_bytes",
        droppable: "total_inactive_file ",
    },
];
/// The first version shows no limit as a number above this.
const UNLIMITED: usize = 1 << 62;

impl Controller {
    /// What the cgroup in this folder has left, if it has a limit.
    fn left_in(&self, group: &Path) -> Option<usize> {
        let limits = self.limits.iter().filter_map(|limit| number(&group.join(limit)));
        let limit = limits.min().filter(|&limit| limit < UNLIMITED)?;
        let droppable = field(&group.join("memory.stat"), self.droppable).unwrap_or(0);
        Some(limit.saturating_sub(number(&group.join(self.usage)).unwrap_or(0).saturating_sub(droppable)))
    }
}

/// The number on the line of `file` that starts with `name`.
fn field(file: &Path, name: &str) -> Option<usize> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

fn number(file: &Path) -> Option<usize> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// In bytes, and 0 if that cannot be told.
pub fn available() -> usize {
    available_under(Path::new("/"))
}

fn available_under(root: &Path) -> usize {
    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let mut least = field(&root.join("proc/meminfo"), "MemAvailable:").unwrap_or(0) << 10;
    for (names, path) in memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/")) {
        for controller in CONTROLLERS.iter().filter(|each| names.split(',').any(|name| name == each.name)) {
            let groups = Path::new(path).ancestors().map(|group| root.join(controller.mount).join(group));
            least = groups.filter_map(|group| controller.left_in(&group)).fold(least, usize::min);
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
        assert_eq!(with("sys/fs/cgroup/slurm/job/memory.stat", "file 900\ninactive_file 600\n"), 4600);
        assert_eq!(with("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n"), 3000);
    }
}
