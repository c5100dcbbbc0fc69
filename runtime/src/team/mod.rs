//! Teams: a group, and the state of its collectives.
//!
//! Making one sends nothing but a sync of the parent, and destroying one waits for nobody.

mod calls;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use oneside_transports::atomic_queue;
use oneside_transports::endpoint::PacketNotice;
use try_lock::{Locked, TryLock};

pub use self::calls::{AlltoallStrides, Elements, RootDest};
pub use crate::collective::Buffers;
use crate::collective::Levels;
use crate::error::{Error, ErrorKind, Result};
use crate::group::{Group, Members};
use crate::hooks::{self, CollectiveCall};
use crate::job::HandlerNumber;

/// A [`Group`] with collectives.
pub struct RawTeam {
    group: Arc<Group>,
    /// Set up by the first collective.
    levels: TryLock<Option<Levels>>,
    /// How many collectives this PE has begun on it. Written under the lock of `levels`.
    pub(crate) entered: AtomicU64,
    splits: AtomicU64,
    /// A split made it, so no later team has its id.
    is_unique: bool,
    /// It is the world team of a job that spans nodes, where its syncs may complete commands.
    takes_notices: bool,
}

impl Deref for RawTeam {
    type Target = Group;

    #[inline]
    fn deref(&self) -> &Group {
        &self.group
    }
}

impl Drop for RawTeam {
    fn drop(&mut self) {
        if self.is_unique {
            self.job.messenger.close(HandlerNumber::Collective.queue(self.id));
            self.job.messenger.close(self.job.tagged_queue(self.id));
        }
    }
}

/// A team's state, for the one thread that is in a collective on it.
struct Entered<'a>(Locked<'a, Option<Levels>>);

impl Entered<'_> {
    #[inline]
    fn levels(&mut self) -> &mut Levels {
        self.0.as_mut().expect("set up on entry")
    }
}

impl RawTeam {
    pub(crate) fn new(group: Arc<Group>, is_unique: bool) -> Arc<Self> {
        Self::with(group, is_unique, false)
    }

    /// The one team of all PEs in order, which lasts as long as the job.
    pub(crate) fn world(group: Arc<Group>) -> Arc<Self> {
        let job = group.job;
        let spans_nodes = job.node_leaders.iter().any(|&leader| leader > 0);
        Self::with(group, false, spans_nodes && job.network.as_ref().is_some_and(|network| network.all_batch))
    }

    fn with(group: Arc<Group>, is_unique: bool, takes_notices: bool) -> Arc<Self> {
        Arc::new(Self {
            group,
            levels: TryLock::new(None),
            entered: AtomicU64::new(0),
            splits: AtomicU64::new(0),
            is_unique,
            takes_notices,
        })
    }

    #[inline]
    pub(crate) fn takes_notices(&self) -> bool {
        self.takes_notices
    }

    /// Its numbering of PEs.
    #[inline]
    pub fn group(&self) -> &Arc<Group> {
        &self.group
    }

    #[inline(always)]
    fn enter(&self) -> Result<Entered<'_>> {
        atomic_queue::flush_all();
        let Some(mut levels) = self.levels.try_lock() else { return Err(ErrorKind::TeamInUse.into()) };
        if levels.is_none() {
            *levels = Some(Levels::new(self)?);
        }
        self.entered.store(self.entered.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
        Ok(Entered(levels))
    }

    /// Tells the tools of a collective. True if one of them has synchronised the team.
    #[cold]
    #[inline(never)]
    fn announce(
        &self,
        tag: u64,
        len: usize,
        root: Option<usize>,
        values: fmt::Arguments<'_>,
    ) -> Result<bool> {
        let sync = |tag| self.sync_unobserved(tag);
        let (size, pe_of) = (self.size(), &|rank| self.members.pe(rank));
        let call = CollectiveCall {
            team: self.id,
            size,
            rank: self.rank,
            pe_of,
            root,
            tag,
            values,
            len,
            sync: &sync,
        };
        hooks::all().try_fold(false, |has_synced, hooks| Ok(hooks.collective(&call)? || has_synced))
    }

    /// Waits for every PE, and publishes this one's stores. Completes no put or atomic. Collective.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        self.sync_tagged(0)
    }

    /// As [`RawTeam::sync`], but no PE passes unless all give the same `tag`.
    #[inline]
    pub fn sync_tagged(&self, tag: u64) -> Result<()> {
        if hooks::is_on() && self.announce(tag, 0, None, format_args!(""))? {
            return Ok(());
        }
        self.sync_unobserved(tag)
    }

    /// A sync that completes the packets of these `notices`, of a team that [takes them](Self::takes_notices).
    #[inline(never)]
    pub(crate) fn sync_with_notices(&self, tag: u64, notices: &[PacketNotice]) -> Result<()> {
        let mut entered = self.enter()?;
        let (Levels { near, far: Some(far) }, Some(network)) = (entered.levels(), &self.job.network) else {
            unreachable!("the team spans nodes")
        };
        far.sync_with_notices(self, near, &network.endpoint, tag, notices)
    }

    fn sync_unobserved(&self, tag: u64) -> Result<()> {
        if self.takes_notices {
            return self.sync_with_notices(tag, &[]);
        }
        let mut entered = self.enter()?;
        let Levels { near, far } = entered.levels();
        near.sync_tagged(tag)?;
        if let Some(far) = far {
            far.barrier(self, tag)?;
            near.sync_tagged(tag)?;
        }
        Ok(())
    }

    /// Makes a team of the PEs `start`, `start + stride`, ... Collective. Others get `None`.
    pub fn split_strided(&self, start: isize, stride: isize, size: isize) -> Result<Option<Arc<Self>>> {
        let members = self.members.every(start, stride, size).ok_or_else(|| {
            let way_out = format!("name distinct PEs from 0 to {}", self.size() - 1);
            Error::bad_argument("(start, stride, size)", format!("({start}, {stride}, {size})"), way_out)
        })?;
        let team = self.child(members);
        let _about = hooks::about(|| format!("start {start}, stride {stride}, size {size}"));
        self.sync()?;
        Ok(team)
    }

    /// Lays the PEs out in rows of `width`, and makes teams of this PE's row and column. Collective.
    pub fn split_2d(&self, width: isize) -> Result<[Arc<Self>; 2]> {
        if width < 1 {
            return Err(Error::bad_argument("xrange", width, "give 1 or more"));
        }
        let _about = hooks::about(|| format!("xrange {width}"));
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
        let origin = (self.id, self.splits.fetch_add(1, Ordering::Relaxed));
        Group::new(self.job, members, origin, self.domain).map(|group| Self::new(group, true))
    }
}
