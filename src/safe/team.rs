//! Teams: making them, and numbering their PEs.

use std::hash::Hash;
use std::marker::PhantomData;

use super::engine::request::{Handle, Request};
use super::engine::{Engine, end};
use crate::check::{self};
use crate::collective::{fingerprint, key_tags};
use crate::error::{Error, Result};

/// An ordered set of PEs that includes this one, with collectives of its own. A [`World`](super::World) is one.
///
/// Its PEs call the same collectives in the same order with the same lengths, or the job ends with a message.
/// It is `Send` but not `Sync`, which keeps this PE's calls in one order. Dropping it is local.
///
/// ```
/// # oneside::run(|world| -> oneside::Result<()> {
/// let (row, column) = world.split_2d(2)?;
/// assert_eq!((row.pe(), column.pe()), (world.pe() % 2, world.pe() / 2));
/// assert_eq!(row.reduce(1, oneside::op::Sum), row.npes());
/// # Ok(()) });
/// ```
pub struct Team<'parent> {
    pub(super) engine: Engine,
    pub(super) handle: Handle,
    rank: usize,
    size: usize,
    parent: PhantomData<&'parent ()>,
}

// SAFETY: the runtime's teams serve any thread, one at a time.
unsafe impl Send for Team<'_> {}

impl Team<'_> {
    /// # Safety
    /// `engine` has just given `handle` as a team, and runs for as long as the result lives.
    unsafe fn adopt<'parent>(engine: Engine, handle: usize) -> Team<'parent> {
        let handle = handle as Handle;
        // SAFETY: the caller's promise.
        let [rank, size, _] = unsafe { engine.demand("team", &Request::Describe { team: handle }) };
        Team { engine, handle, rank, size, parent: PhantomData }
    }

    /// The runtime's own team of all PEs, or of the near ones.
    ///
    /// # Safety
    /// `engine` runs for as long as the result is used.
    pub(super) unsafe fn predefined<'parent>(engine: Engine, shared: bool) -> Team<'parent> {
        // SAFETY: the caller's promise.
        unsafe { Self::adopt(engine, engine.demand("team", &Request::Predefined { shared })[0]) }
    }

    /// A team of the same PEs, whose collectives are apart from this one's. Collective.
    pub(super) fn duplicate(self, call: &'static str) -> Self {
        self.sync_tagged(call, ());
        let request = Request::Split { team: self.handle, start: 0, stride: 1, size: self.size as isize };
        // SAFETY: the team is open, and this PE is in the new one, which lives no longer than it could.
        unsafe { Self::adopt(self.engine, self.engine.demand(call, &request)[0]) }
    }

    /// Has a hosted library, which cannot see its host's key, draw one for its own tags. Collective.
    pub(super) fn key_tags(&self) {
        const KEYING: u64 = 2;
        key_tags(|| {
            let drawn = oneside_transports::random::<16>().unwrap_or_else(|cause| end(1, "run", cause));
            let mut key: [u64; 2] = bytemuck::cast(drawn);
            let buffer = key.as_mut_ptr().cast();
            let request = Request::Broadcast { team: self.handle, buffer, len: size_of_val(&key), root: 0 };
            // SAFETY: the team is open, and the key is this call's alone.
            unsafe { self.engine.demand_agreed("run", self.handle, KEYING, &request) };
            key
        });
    }

    /// Waits for every PE. None passes unless all are in `call` with the same `arguments`.
    pub(super) fn sync_tagged(&self, call: &'static str, arguments: impl Hash) {
        // SAFETY: the team is open.
        unsafe {
            self.engine
                .demand(call, &Request::Meet { team: self.handle, tag: fingerprint((call, arguments)) })
        };
    }

    /// This PE's number in it, from 0. Local.
    #[inline(always)]
    pub fn pe(&self) -> usize {
        self.rank
    }

    /// The number of PEs in it. Local.
    #[inline(always)]
    pub fn npes(&self) -> usize {
        self.size
    }

    /// The number in `other` of this team's PE `pe`, if it is in both. Local.
    pub fn translate(&self, pe: usize, other: &Team<'_>) -> Option<usize> {
        let request = Request::Translate { team: self.handle, rank: pe, other: other.handle };
        // SAFETY: both teams are open, and a process has one engine.
        let [found, rank, _] = unsafe { self.engine.demand("translate", &request) };
        (found == 1).then_some(rank)
    }

    /// A team of the `size` PEs `start`, `start + stride`, ... Others get `None`. If those are not distinct
    /// PEs of this team, all get an error. Collective; completes no puts.
    pub fn split(&self, start: usize, stride: isize, size: usize) -> Result<Option<Team<'_>>> {
        let _about = check::about(|| format!("start {start}, stride {stride}, size {size}"));
        self.sync_tagged("split", (start, stride, size));
        if crate::raw::Members::all(self.size).every(start as isize, stride, size as isize).is_none() {
            let way_out = format!("name distinct PEs from 0 to {}", self.size - 1);
            return Err(Error::bad_argument(
                "(start, stride, size)",
                format!("{:?}", (start, stride, size)),
                way_out,
            ));
        }
        let request =
            Request::Split { team: self.handle, start: start as isize, stride, size: size as isize };
        // SAFETY: the team is open, and the new one borrows it.
        unsafe {
            let handle = self.engine.demand("split", &request)[0];
            Ok((handle != 0).then(|| Self::adopt(self.engine, handle)))
        }
    }

    /// Lays the PEs out in rows of `width`, and gives this PE's row and column. If that is 0, all get an
    /// error. Collective; completes no puts.
    pub fn split_2d(&self, width: usize) -> Result<(Team<'_>, Team<'_>)> {
        let _about = check::about(|| format!("width {width}"));
        self.sync_tagged("split_2d", width);
        if width == 0 {
            return Err(Error::bad_argument("width", width, "give 1 or more"));
        }
        let request = Request::Split2d { team: self.handle, width: width.min(self.size) as isize };
        // SAFETY: the team is open, and the new ones borrow it.
        unsafe {
            let [row, column, _] = self.engine.demand("split_2d", &request);
            Ok((Self::adopt(self.engine, row), Self::adopt(self.engine, column)))
        }
    }
}

impl Drop for Team<'_> {
    fn drop(&mut self) {
        // SAFETY: it is open, and not used again.
        unsafe { self.engine.demand("drop", &Request::CloseTeam { team: self.handle }) };
    }
}
