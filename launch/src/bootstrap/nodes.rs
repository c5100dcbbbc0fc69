//! Works out which PEs share a node.

use std::collections::HashMap;
use std::hash::Hash;

use super::detect::variable;
use super::{Bootstrap, Result};

/// For each PE's node, the first PE that has the same one.
fn leaders<Node: Hash + Eq>(nodes: Vec<Node>) -> Vec<u32> {
    let mut first: HashMap<Node, u32> = HashMap::new();
    nodes.into_iter().zip(0..).map(|(node, pe)| *first.entry(node).or_insert(pe)).collect()
}

/// Reads `(vector,(first node,nodes,PEs on each),...)`, which repeats until all PEs are placed.
fn from_mapping(mapping: &str, size: usize) -> Option<Vec<u32>> {
    let blocks = mapping.strip_prefix("(vector,(")?.strip_suffix("))")?;
    let mut pattern: Vec<u32> = Vec::new();
    for block in blocks.split("),(") {
        let numbers: Vec<u32> = block.split(',').map(|n| n.parse().ok()).collect::<Option<_>>()?;
        let [first, nodes @ (1..), each @ (1..)] = numbers[..] else { return None };
        let places =
            (first..first.checked_add(nodes)?).flat_map(|node| std::iter::repeat_n(node, each as usize));
        pattern.extend(places.take(size - pattern.len()));
    }
    Some(leaders(pattern.into_iter().cycle().take(size).collect()))
}

/// Goes by PMI's process `mapping`, or by host names if that is empty or unreadable. Collective.
pub(super) fn find(job: &mut dyn Bootstrap, mapping: &str) -> Result<Vec<u32>> {
    // Under this distribution, Slurm's mapping says that each task has a node to itself.
    let is_true = variable("SLURM_DISTRIBUTION").is_none_or(|distribution| distribution != "arbitrary");
    from_mapping(mapping, job.size()).filter(|_| is_true).map_or_else(|| exchange(job, None), Ok)
}

/// Has each PE publish the launcher's number for its `node`, or else its host name. Collective.
pub(super) fn exchange(job: &mut dyn Bootstrap, node: Option<u32>) -> Result<Vec<u32>> {
    const KEY: &str = "bootstrapnode";
    match node {
        Some(node) => job.put(KEY, &node.to_le_bytes())?,
        None => job.put(KEY, rustix::system::uname().nodename().to_bytes())?,
    }
    job.fence()?;
    let entries: Vec<_> = (0..job.size()).map(|pe| (pe, KEY)).collect();
    Ok(leaders(job.get_each(&entries)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mappings_are_read_and_repeat() {
        assert_eq!(from_mapping("(vector,(0,2,2))", 4).unwrap(), [0, 0, 2, 2]);
        assert_eq!(from_mapping("(vector,(0,1,1))", 3).unwrap(), [0, 0, 0]);
        assert_eq!(from_mapping("(vector,(0,2,1))", 5).unwrap(), [0, 1, 0, 1, 0]);
        assert_eq!(from_mapping("(vector,(1,1,2),(0,1,1))", 7).unwrap(), [0, 0, 2, 0, 0, 2, 0]);
        assert_eq!(from_mapping("(vector,(0,4000000000,4000000000))", 2).unwrap(), [0, 0]);
    }

    #[test]
    fn bad_mappings_are_not_guessed_at() {
        for mapping in
            ["", "(vector)", "(vector,(0,0,2))", "(vector,(0,2,0))", "(vector,(0,2))", "(vector,(0,2,1),(2,"]
        {
            assert_eq!(from_mapping(mapping, 4), None, "{mapping}");
        }
    }
}
