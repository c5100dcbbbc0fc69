//! Collectives, in two levels: near PEs meet on a shared board and read each other's buffers, and one of
//! each island of near PEs exchanges messages with the others.
//!
//! No PE's `dest` is written before that PE has arrived, and buffers need not be symmetric. Every call
//! carries a tag made from its arguments, so PEs that disagree get an error rather than each other's data.

mod barrier;
mod calls;
mod far;
mod near;
mod operator;
mod runs;
pub mod schedule;
mod tag;

use std::sync::atomic::Ordering;

use try_lock::Locked;

pub use self::calls::RootDest;
use self::far::Far;
pub use self::far::RENDEZVOUS;
use self::near::Near;
pub use self::operator::Operator;
use self::runs::Runs;
pub use self::tag::{fingerprint, key_tags};
use crate::check;
use crate::error::{ErrorKind, Result};
use crate::raw::Team;

/// The state of one team's collectives on this PE.
pub struct Levels {
    near: Near,
    /// If the team has more than one island.
    far: Option<Far>,
}

/// A team's state, for the one thread that is in a collective on it.
struct Entered<'a>(Locked<'a, Option<Levels>>);

impl Entered<'_> {
    #[inline(always)]
    fn group(&mut self) -> &mut Levels {
        self.0.as_mut().expect("set up on entry")
    }
}

impl Team {
    #[inline(always)]
    fn enter(&self) -> Result<Entered<'_>> {
        #[cold]
        fn set_up(team: &Team) -> Result<Levels> {
            Ok(Levels { near: Near::new(team)?, far: Far::new(team) })
        }
        oneside_transports::atomic_queue::flush_all();
        let mut group = self.group.try_lock().ok_or(ErrorKind::TeamInUse)?;
        if group.is_none() {
            *group = Some(set_up(self)?);
        }
        self.entered.store(self.entered.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
        Ok(Entered(group))
    }

    /// Waits for every PE, and publishes this one's stores. Completes no put or atomic. Collective.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        self.sync_tagged(0)
    }

    /// As [`Team::sync`], but no PE passes unless all give the same `tag`.
    #[inline]
    pub(crate) fn sync_tagged(&self, tag: u64) -> Result<()> {
        if check::is_on() { check::agree(self, tag, format_args!("")) } else { self.sync_unobserved(tag) }
    }

    /// As [`Team::sync_tagged`], out of the checker's sight.
    pub(crate) fn sync_unobserved(&self, tag: u64) -> Result<()> {
        let mut entered = self.enter()?;
        let Levels { near, far } = entered.group();
        near.sync_tagged(tag)?;
        if let Some(far) = far {
            far.barrier(self, tag)?;
            near.sync_tagged(tag)?;
        }
        Ok(())
    }
}
