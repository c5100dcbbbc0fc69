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

use super::{Runtime, Team};
use crate::error::{Error, Result};

/// The address of a set's `pSync`, and its first PE, the logarithm of its stride, and its size.
type Key = (usize, [i32; 3]);
type Teams = BTreeMap<Key, Arc<Team>>;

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
            let mut teams = self.teams.lock();
            while let Some((&key, _)) =
                teams.range((freed.start, [i32::MIN; 3])..(freed.end, [i32::MIN; 3])).next()
            {
                teams.remove(&key);
                self.version.fetch_add(1, Ordering::Release);
            }
        }
    }
}

impl Runtime {
    /// Calls `collective` with the team of an active set, whose `pSync` is at `sync`.
    #[inline(always)]
    pub fn on_active_set(
        &self,
        set: [i32; 3],
        sync: usize,
        collective: &mut dyn FnMut(&Team) -> Result<()>,
    ) -> Result<()> {
        type Recent = Vec<((Key, u64), Arc<Team>)>;
        thread_local!(static SETS: RefCell<Recent> = const { RefCell::new(Vec::new()) });
        let wanted = ((sync, set), self.active_sets.version.load(Ordering::Acquire));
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
    fn active_set(&self, key: Key) -> Result<Arc<Team>> {
        let mut teams = self.active_sets.teams.lock();
        if let Some(team) = teams.get(&key) {
            return Ok(Arc::clone(team));
        }
        let (sync, [start, log_stride, size]) = key;
        let place = self.job.locate(sync, 1, size_of::<u64>())?;
        let stride = (0..31).contains(&log_stride).then(|| 1 << log_stride);
        let members =
            stride.and_then(|stride| self.world().members.every(start as isize, stride, size as isize));
        let team = members.and_then(|members| Team::new(self.job, members, (place, log_stride))).ok_or_else(
            || {
                let way_out =
                    format!("name an active set that has this PE, within PEs 0 to {}", self.job.npes - 1);
                Error::bad_argument(
                    "(PE_start, logPE_stride, PE_size)",
                    format!("({start}, {log_stride}, {size})"),
                    way_out,
                )
            },
        )?;
        teams.insert(key, Arc::clone(&team));
        self.active_sets.any.store(true, Ordering::Release);
        Ok(team)
    }
}
