//! Groups: a numbering of some PEs, and nothing more. Contexts and collectives are built on one.

mod members;

use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use oneside_transports::ops::NearTable;

pub use self::members::Members;
use crate::error::{ErrorKind, Result};
use crate::hooks::{self, AtomicityDomain};
use crate::job::Job;
use crate::tag::fingerprint;

/// An ordered set of PEs that includes this one.
pub struct Group {
    pub(crate) job: &'static Job,
    /// The same on all its PEs, and on no other group of theirs.
    pub(crate) id: u64,
    pub(crate) members: Members,
    pub(crate) rank: usize,
    pub(crate) domain: AtomicityDomain,
    near: OnceLock<NearTable>,
}

impl Group {
    /// The group of `members`, if this PE is one. `origin` tells it from others of the same members.
    pub(crate) fn new(
        job: &'static Job,
        members: Members,
        origin: impl Hash,
        domain: AtomicityDomain,
    ) -> Option<Arc<Self>> {
        let rank = members.rank(job.pe)?;
        let id = fingerprint((origin, members.pe(0), members.pe(members.size() - 1), members.size()));
        Some(Arc::new(Self { job, id, members, rank, domain, near: OnceLock::new() }))
    }

    /// Its job.
    pub fn job(&self) -> &'static Job {
        self.job
    }

    /// This PE's number in the group.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of PEs in it.
    pub fn size(&self) -> usize {
        self.members.size()
    }

    /// The job's number for its PE `rank`.
    #[inline]
    pub fn pe(&self, rank: usize) -> Result<usize> {
        if rank < self.size() {
            Ok(self.members.pe(rank))
        } else {
            Err(ErrorKind::NoSuchPe { pe: rank as isize, size: self.size() }.into())
        }
    }

    /// The number in `other` of this group's PE `rank`, if it is in both.
    pub fn translate(&self, rank: usize, other: &Self) -> Option<usize> {
        other.members.rank(self.pe(rank).ok()?)
    }

    /// Its near PEs, by their numbers in it.
    pub(crate) fn near(&self) -> &NearTable {
        self.near.get_or_init(|| {
            let near = self.job.node.pes().filter(|&(pe, _)| self.job.near.contains(pe));
            let mut ranked: Vec<_> =
                near.filter_map(|(pe, near)| Some((self.members.rank(pe)?, near))).collect();
            ranked.sort_unstable_by_key(|&(rank, _)| rank);
            // SAFETY: the bases are the node's, whose mappings last for good.
            unsafe { NearTable::new(&ranked) }
        })
    }

    /// Where loads and stores reach the symmetric object at `address` on its PE `rank`, if they do.
    pub fn pointer(&self, address: usize, rank: usize) -> Option<*mut u8> {
        let near = self.near().get(rank).filter(|near| near.wake_flags.is_some())?;
        hooks::all().for_each(|hooks| hooks.pointer_taken(self.members.pe(rank)));
        let copy = || self.job.relocated(address).filter(|_| rank != self.rank);
        match self.job.segments.locate(address, 1).or_else(copy) {
            Some(place) => near.address(place),
            None => self.job.is_constant(address, 1).then_some(address as *mut u8),
        }
    }
}
