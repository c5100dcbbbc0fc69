//! Which NUMA nodes a PE's heap lies on.
//!
//! A page goes where the policy of the PE that first touches it says, and for a heap that is often a peer. A
//! policy on the shared file itself takes precedence.

use std::ffi::{c_int, c_ulong};
use std::{fmt, fs, io};

use crate::Segment;

// From `<linux/mempolicy.h>`; the libc crate lacks it.
const MPOL_PREFERRED_MANY: c_int = 5;
const MOST_NODES: usize = 1024;
const BITS: usize = c_ulong::BITS as usize;

type Nodes = [c_ulong; MOST_NODES / BITS];

/// Where a heap was placed.
pub struct NumaPlacement {
    mode: c_int,
    nodes: Nodes,
    is_the_users: bool,
}

impl fmt::Display for NumaPlacement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = (0..MOST_NODES).filter(|node| self.nodes[node / BITS] >> (node % BITS) & 1 == 1);
        let why = if self.is_the_users { "by the process's policy" } else { "where this PE is bound" };
        write!(out, "the heap is on NUMA nodes {:?}, {why}", nodes.collect::<Vec<_>>())
    }
}

/// The policy that the user gave this process, as with `numactl`.
fn users_policy() -> Option<NumaPlacement> {
    let (mut mode, mut nodes) = (libc::MPOL_DEFAULT, Nodes::default());
    // SAFETY: both are writable, and the mask has as many bits as it is said to.
    unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, nodes.as_mut_ptr(), MOST_NODES, 0usize, 0usize)
    };
    // A policy with no nodes means "local".
    (nodes != Nodes::default()).then_some(NumaPlacement { mode, nodes, is_the_users: true })
}

/// The nodes of this thread's CPUs, unless those are all the nodes.
fn own_nodes() -> Option<NumaPlacement> {
    let allowed = rustix::thread::sched_getaffinity(None).ok()?;
    let (mut nodes, mut own, mut others) = (Nodes::default(), 0, 0);
    for node in oneside_process::topology::numa_nodes().into_iter().filter(|node| node.number < MOST_NODES) {
        if node.cpus.iter().any(|&cpu| allowed.is_set(cpu)) {
            nodes[node.number / BITS] |= 1 << (node.number % BITS);
            own += 1;
        } else if !node.cpus.is_empty() {
            others += 1;
        }
    }
    // Preferred, so that a full node spills over.
    let mode = if own == 1 { libc::MPOL_PREFERRED } else { MPOL_PREFERRED_MANY };
    (own > 0 && others > 0).then_some(NumaPlacement { mode, nodes, is_the_users: false })
}

/// Places the pages that `heap` has yet to get, whoever touches them. `None` if there is no reason to.
pub fn place(heap: Segment) -> Option<io::Result<NumaPlacement>> {
    fs::read_to_string("/sys/devices/system/node/online")
        .ok()
        .filter(|online| online.contains(['-', ',']))?;
    let placement = users_policy().or_else(own_nodes)?;
    let NumaPlacement { mode, nodes, .. } = &placement;
    // SAFETY: the mask is readable, and a policy changes no contents. The kernel counts one bit less than it is told.
    let status = unsafe {
        libc::syscall(libc::SYS_mbind, heap.base, heap.len, *mode, nodes.as_ptr(), MOST_NODES + 1, 0u32)
    };
    Some(if status == 0 { Ok(placement) } else { Err(io::Error::last_os_error()) })
}
