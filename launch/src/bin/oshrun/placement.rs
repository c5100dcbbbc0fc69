//! Decides how many PEs run each program, and on which node each one runs.
//!
//! Launchers differ in what they make of the same hosts and counts, so they are told the result.

use std::collections::HashMap;
use std::num::NonZero;

use oneside_launch::launcher::MAX_PES;

use crate::hosts::{self, Allocation, HostSlots, ThisNode};
use crate::options::{Invocation, PeRequest};
use crate::values::{self, MAX_CLUSTER_PES, Mapping};

/// The nodes of a job that needs others than this one.
pub struct Placement {
    /// In the order of their first PEs.
    pub nodes: Vec<String>,
    /// For each PE, an index into `nodes`.
    pub node_of_pe: Vec<usize>,
    /// No host was named: the nodes are those of Slurm's allocation.
    pub is_allocation: bool,
}

impl Placement {
    /// Gives each of the job's executables its count. `None` if all PEs run on this node, under `oshrun`.
    pub fn new(invocation: &mut Invocation, allocation: Option<&Allocation>) -> Result<Option<Self>, String> {
        let this = ThisNode::new();
        let named: Vec<_> = invocation.requests.iter().map(|request| named_hosts(request, &this)).collect();
        // Under another launcher, an `oshrun` is one of several, each with its own node.
        let allocation = allocation.filter(|allocation| {
            allocation.hosts.len() > 1 && !allocation.in_step && !oneside_launch::bootstrap::launched()
        });
        let is_allocation = allocation.is_some() && named.iter().all(Vec::is_empty);
        let mut pool = match (&named[0][..], allocation) {
            ([], Some(allocation)) => allocation.hosts.clone(),
            ([], None) => {
                let lacks_count = invocation.requests.iter().any(|request| request.count.is_none());
                vec![HostSlots { name: this.name.clone(), slots: lacks_count.then(cores) }]
            }
            (hosts, _) => hosts.to_vec(),
        };

        let is_alone = invocation.requests.len() == 1;
        let asked = |request: &PeRequest| request.count.or((!is_alone).then_some(1));
        resolve_big_n(invocation, invocation.requests.iter().map(asked).sum(), pool.len());
        if let Some(nodes) = invocation.nodes {
            if nodes > pool.len() {
                return Err(format!(
                    "{nodes} nodes are asked for, but there {}; name them with --host or --hostfile, \
                     or get them from sbatch or salloc",
                    if pool.len() == 1 { "is only one".into() } else { format!("are only {}", pool.len()) }
                ));
            }
            pool.truncate(nodes);
        }
        for (request, executable) in invocation.requests.iter().zip(&mut invocation.job.executables) {
            executable.pes = asked(request).map_or_else(|| default_count(&pool, invocation.mapping), Ok)?;
        }
        if invocation.job.pes() > MAX_CLUSTER_PES {
            return Err(format!("a job has at most {MAX_CLUSTER_PES} PEs, not {}", invocation.job.pes()));
        }

        // The first program's hosts are also those of each program that names none.
        let executables = invocation.job.executables.iter().zip(&named).enumerate();
        let parts: Vec<_> = executables
            .map(|(index, (executable, own))| (executable.pes, (index > 0 && !own.is_empty()).then_some(own)))
            .collect();
        let pooled = parts.iter().filter(|(_, own)| own.is_none()).map(|(pes, _)| pes).sum();
        let mut pooled = deal(&pool, pooled, invocation.mapping, invocation.nodes.is_some()).into_iter();
        let mut placement = Self { nodes: Vec::new(), node_of_pe: Vec::new(), is_allocation };
        let mut indices = HashMap::new();
        for (pes, own) in parts {
            let names = own.map_or_else(
                || pooled.by_ref().take(pes).collect(),
                |own| deal(own, pes, invocation.mapping, false),
            );
            for name in names {
                let index = *indices.entry(name).or_insert_with(|| {
                    placement.nodes.push(name.to_owned());
                    placement.nodes.len() - 1
                });
                placement.node_of_pe.push(index);
            }
        }
        if let Some((node, pes)) =
            placement.shares(0..invocation.job.pes()).into_iter().find(|&(_, pes)| pes > MAX_PES)
        {
            return Err(format!("'{pes}' PEs are too many for {node}: a node has from 1 to {MAX_PES}"));
        }
        Ok((is_allocation || placement.nodes != [this.name]).then_some(placement))
    }

    /// The nodes of these PEs, and how many of them each one has.
    pub fn shares(&self, pes: std::ops::Range<usize>) -> Vec<(&str, usize)> {
        let mut shares: Vec<(&str, usize)> = Vec::new();
        let mut places = HashMap::new();
        for &node in &self.node_of_pe[pes] {
            let place = *places.entry(node).or_insert_with(|| {
                shares.push((&self.nodes[node], 0));
                shares.len() - 1
            });
            shares[place].1 += 1;
        }
        shares
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_PES)
}

fn named_hosts(request: &PeRequest, this: &ThisNode) -> Vec<HostSlots> {
    let listed = hosts::merged(request.listed.iter().cloned(), this);
    if request.hosts.is_empty() {
        return listed;
    }
    let slots: HashMap<_, _> = listed.into_iter().map(|host| (host.name, host.slots)).collect();
    let mut hosts = hosts::merged(request.hosts.iter().cloned(), this);
    for host in &mut hosts {
        host.slots = host.slots.or_else(|| *slots.get(&host.name)?);
    }
    hosts
}

/// Reads `-N` as Open MPI does, unless only Slurm's reading fits the `nodes`, or only it uses them all.
fn resolve_big_n(invocation: &mut Invocation, pes: Option<usize>, nodes: usize) {
    let Some(number) = invocation.big_n else { return };
    // How many nodes the job takes, by each reading that fits.
    let per_node = Some(pes.map_or(nodes, |pes| pes.div_ceil(number))).filter(|&used| used <= nodes);
    let counted = Some(number).filter(|&used| used <= nodes && pes.is_none_or(|pes| used <= pes));
    let means_nodes = match (invocation.mapping.per_node, invocation.nodes, per_node, counted) {
        (_, Some(_), ..) => false,
        (Some(_), ..) | (.., None, _) => true,
        (.., Some(per_node), Some(counted)) if per_node != counted => {
            let means_nodes = counted == nodes;
            let reading = if means_nodes { "nodes, as srun does" } else { "PEs per node, as Open MPI does" };
            crate::message::say(&format!(
                "note: -N {number} is read as {reading}; --nodes and --ppn leave no doubt"
            ));
            means_nodes
        }
        _ => false,
    };
    *(if means_nodes { &mut invocation.nodes } else { &mut invocation.mapping.per_node }) = Some(number);
}

fn default_count(pool: &[HostSlots], mapping: Mapping) -> Result<usize, String> {
    match (mapping.per_node, std::env::var_os("SHMEM_NPES").filter(|value| !value.is_empty())) {
        (Some(per_node), _) => Ok(per_node * pool.len()),
        (None, Some(value)) => values::pes(&value.to_string_lossy())
            .map_err(|advice| format!("SHMEM_NPES is {value:?}; {advice}")),
        (None, None) => Ok(pool.iter().map(|host| host.slots.unwrap_or(1)).sum()),
    }
}

/// The host of each of `pes` PEs. Hosts are filled in turn, unless the PEs are to be `spread` over them all.
/// What is left when all are full is shared evenly.
fn deal(hosts: &[HostSlots], pes: usize, mapping: Mapping, spread: bool) -> Vec<&str> {
    let slots = |host: &HostSlots| match mapping.per_node {
        Some(per_node) => per_node,
        None => host.slots.filter(|_| !spread).unwrap_or(1),
    };
    let mut order = Vec::new();
    // Hosts with free slots, and how many.
    let mut free: Vec<_> = hosts.iter().map(slots).enumerate().collect();
    while order.len() < pes && !free.is_empty() {
        for (host, slots) in &mut free {
            let taken = if mapping.cyclic { 1 } else { *slots }.min(pes - order.len());
            order.extend(std::iter::repeat_n(*host, taken));
            *slots -= taken;
        }
        free.retain(|&(_, slots)| slots > 0);
    }
    order.extend((0..hosts.len()).cycle().take(pes - order.len()));
    if !mapping.cyclic {
        order.sort_unstable();
    }
    order.into_iter().map(|host| hosts[host].name.as_str()).collect()
}
