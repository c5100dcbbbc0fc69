//! The teams behind the active sets of the deprecated collectives.
//!
//! A `pSync` array is never written. Its place only keeps apart the collectives that threads run on one
//! set at once, and its team lasts until it is freed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use super::Runtime;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::team::RawTeam;

/// The PEs of a deprecated collective, as C names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ActiveSet {
    /// The address of its `pSync`.
    pub sync: usize,
    /// Its first PE.
    pub start: i32,
    /// The logarithm of its stride.
    pub log_stride: i32,
    /// The number of its PEs.
    pub size: i32,
}

type Teams = BTreeMap<ActiveSet, Arc<RawTeam>>;

/// How many sets each thread finds without a lock.
const RECENT: usize = 8;

#[derive(Default)]
pub(super) struct ActiveSets {
    teams: Mutex<Teams>,
    any: AtomicBool,
    /// Counts removals, each of which outdates every thread's recent sets.
    version: AtomicU64,
}

impl ActiveSets {
    /// Forgets the sets whose `pSync` is in memory that has been freed.
    pub fn forget(&self, freed: Range<usize>) {
        if self.any.load(Ordering::Acquire) {
            let first_at = |sync| ActiveSet { sync, start: i32::MIN, log_stride: i32::MIN, size: i32::MIN };
            let mut teams = self.teams.lock();
            while let Some((&key, _)) = teams.range(first_at(freed.start)..first_at(freed.end)).next() {
                teams.remove(&key);
                self.version.fetch_add(1, Ordering::Release);
            }
        }
    }
}

impl Runtime {
    /// Calls `collective` with the team of an active set.
    #[inline(always)]
    pub fn on_active_set(
        &self,
        set: ActiveSet,
        collective: &mut dyn FnMut(&RawTeam) -> Result<()>,
    ) -> Result<()> {
        type Recent = Vec<((ActiveSet, u64), Arc<RawTeam>)>;
        thread_local!(static SETS: RefCell<Recent> = const { RefCell::new(Vec::new()) });
        let wanted = (set, self.active_sets.version.load(Ordering::Acquire));
        let recall = |recent: &RefCell<Recent>| {
            let recent = &mut recent.borrow_mut();
            if let Some((_, team)) = recent.iter().find(|entry| entry.0 == wanted) {
                return collective(team);
            }
            recent.truncate(RECENT - 1);
            recent.insert(0, (wanted, self.active_set(wanted.0)?));
            collective(&recent[0].1)
        };
        // Exit handlers run after the thread's own variables are gone.
        SETS.try_with(recall).unwrap_or_else(|_| collective(&*self.active_set(wanted.0)?))
    }

    #[cold]
    fn active_set(&self, key: ActiveSet) -> Result<Arc<RawTeam>> {
        let mut teams = self.active_sets.teams.lock();
        if let Some(team) = teams.get(&key) {
            return Ok(Arc::clone(team));
        }
        let ActiveSet { sync, start, log_stride, size } = key;
        let place = self.job.locate(sync, 1, size_of::<u64>())?;
        let stride = (0..31).contains(&log_stride).then(|| 1 << log_stride);
        let members =
            stride.and_then(|stride| self.world().members.every(start as isize, stride, size as isize));
        let team = members
            .and_then(|members| Group::new(self.job, members, (place, log_stride), self.world().domain))
            .map(|group| RawTeam::new(group, false))
            .ok_or_else(|| {
                let way_out =
                    format!("name an active set that has this PE, within PEs 0 to {}", self.job.npes - 1);
                Error::bad_argument(
                    "(PE_start, logPE_stride, PE_size)",
                    format!("({start}, {log_stride}, {size})"),
                    way_out,
                )
            })?;
        teams.insert(key, Arc::clone(&team));
        self.active_sets.any.store(true, Ordering::Release);
        Ok(team)
    }
}
