//! Teams: a numbering of some PEs, and the state of their collectives.
//!
//! Making one sends nothing but a sync of the parent, and destroying one waits for nobody.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use oneside_transports::ops::{NearPe, NearTable};
use try_lock::TryLock;

use super::Members;
use crate::check;
use crate::collective::{Levels, fingerprint};
use crate::error::{Error, ErrorKind, Result};
use crate::job::Job;

/// An ordered set of PEs that includes this one.
pub struct Team {
    pub(crate) job: &'static Job,
    /// The same on all its PEs, and on no other team of theirs.
    pub(crate) id: u64,
    pub(crate) members: Members,
    pub(crate) rank: usize,
    /// Set up by the first collective.
    pub(crate) group: TryLock<Option<Levels>>,
    /// How many collectives this PE has begun on it. Written under the lock of `group`.
    pub(crate) entered: AtomicU64,
    near: OnceLock<NearTable>,
    splits: AtomicU64,
}

impl Team {
    /// The team of `members`, if this PE is one. `origin` tells it from others of the same members.
    pub(crate) fn new(
        job: &'static Job,
        members: Members,
        origin: impl std::hash::Hash,
    ) -> Option<Arc<Self>> {
        let rank = members.rank(job.pe)?;
        let id =
            fingerprint((origin, members.pe(0), members.pe(members.size() - 1), members.size())) | 1 << 63;
        Some(Arc::new(Self {
            job,
            id,
            members,
            rank,
            group: TryLock::new(None),
            entered: AtomicU64::new(0),
            near: OnceLock::new(),
            splits: AtomicU64::new(0),
        }))
    }

    /// This PE's number in the team.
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

    /// The number in `other` of this team's PE `rank`, if it is in both.
    pub fn translate(&self, rank: usize, other: &Self) -> Option<usize> {
        other.members.rank(self.pe(rank).ok()?)
    }

    /// Its near PEs, by their numbers in it.
    pub(crate) fn near(&self) -> &NearTable {
        self.near.get_or_init(|| {
            let near = self.job.node.pes().filter(|&(pe, _)| self.job.near.contains(pe));
            let mut ranked: Vec<(usize, NearPe)> =
                near.filter_map(|(pe, near)| Some((self.members.rank(pe)?, near))).collect();
            ranked.sort_unstable_by_key(|&(rank, _)| rank);
            // SAFETY: the bases are the node's, whose mappings last for good.
            unsafe { NearTable::new(&ranked) }
        })
    }

    /// Where loads and stores reach the symmetric object at `address` on its PE `rank`, if they do.
    pub fn pointer(&self, address: usize, rank: usize) -> Option<*mut u8> {
        let near = self.near().get(rank).filter(|near| near.wake_flags.is_some())?;
        if let Some(chaos) = &self.job.chaos {
            chaos.expose(self.members.pe(rank));
        }
        let copy = || self.job.relocated(address).filter(|_| rank != self.rank);
        match self.job.segments.locate(address, 1).or_else(copy) {
            Some(place) => near.address(place),
            None => self.job.is_constant(address, 1).then_some(address as *mut u8),
        }
    }

    /// Makes a team of the PEs `start`, `start + stride`, ... Collective. Others get `None`.
    pub fn split_strided(&self, start: isize, stride: isize, size: isize) -> Result<Option<Arc<Self>>> {
        let members = self.members.every(start, stride, size).ok_or_else(|| {
            let way_out = format!("name distinct PEs from 0 to {}", self.size() - 1);
            Error::bad_argument("(start, stride, size)", format!("({start}, {stride}, {size})"), way_out)
        })?;
        let team = self.child(members);
        let _about = check::about(|| format!("start {start}, stride {stride}, size {size}"));
        self.sync()?;
        Ok(team)
    }

    /// Lays the PEs out in rows of `width`, and makes teams of this PE's row and column. Collective.
    pub fn split_2d(&self, width: isize) -> Result<[Arc<Self>; 2]> {
        if width < 1 {
            return Err(Error::bad_argument("xrange", width, "give 1 or more"));
        }
        let _about = check::about(|| format!("xrange {width}"));
        let (size, rank) = (self.size() as isize, self.rank as isize);
        let width = width.min(size);
        let (row, column) = (rank / width * width, rank % width);
        let lines = [(row, 1, width.min(size - row)), (column, width, (size - column + width - 1) / width)];
        let teams = lines.map(|(start, stride, size)| {
            self.members
                .every(start, stride, size)
                .and_then(|members| self.child(members))
                .expect("a PE is in its own row and column")
        });
        self.sync()?;
        Ok(teams)
    }

    fn child(&self, members: Members) -> Option<Arc<Self>> {
        Self::new(self.job, members, (self.id, self.splits.fetch_add(1, Ordering::Relaxed)))
    }
}
