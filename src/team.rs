//! Teams: making them, and numbering their PEs.

use std::hash::Hash;
use std::marker::PhantomData;

use oneside_runtime::{Error, Members, Result, hooks};

use crate::backend::{Backend, ContextRef, TeamBackend, end, fingerprint, or_end};
use crate::caller::{AtCaller, or_end_at_caller};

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
    pub(crate) inner: Box<dyn TeamBackend>,
    pub(crate) backend: &'static dyn Backend,
    /// The default one.
    pub(crate) context: ContextRef<'static>,
    rank: usize,
    size: usize,
    parent: PhantomData<&'parent ()>,
}

impl Team<'_> {
    fn adopt<'parent>(backend: &'static dyn Backend, inner: Box<dyn TeamBackend>) -> Team<'parent> {
        let (rank, size, context) = (inner.rank(), inner.size(), backend.default_context());
        Team { inner, backend, context, rank, size, parent: PhantomData }
    }

    /// The runtime's own team of the near PEs, or of all.
    ///
    /// # Safety
    /// `backend` runs for as long as the result is used.
    pub(crate) unsafe fn predefined<'parent>(backend: &'static dyn Backend, shared: bool) -> Team<'parent> {
        Self::adopt(backend, backend.predefined_team(shared))
    }

    /// A team of the same PEs, whose collectives are apart from this one's. Collective.
    pub(crate) fn duplicate(self, call: &'static str) -> Self {
        self.sync_tagged(call, ());
        let inner = or_end(call, self.inner.split(call, 0, 1, self.size as isize));
        Self::adopt(self.backend, inner.expect("it has every PE"))
    }

    /// Has a hosted library, which cannot see its host's key, draw one for its own tags. Collective.
    pub(crate) fn key_tags(&self) {
        const KEYING: u64 = 2;
        let draw = || {
            let mut key = oneside_transports::random::<16>().unwrap_or_else(|cause| end(1, "run", cause));
            or_end("run", self.inner.broadcast("run", KEYING, &mut key, 0));
            bytemuck::cast(key)
        };
        // SAFETY: the key is from the system's random source, and only this function has seen it.
        unsafe { oneside_runtime::key_tags(draw) };
    }

    /// Waits for every PE. None passes unless all are in `call` with the same `arguments`.
    #[track_caller]
    pub(crate) fn sync_tagged(&self, call: &'static str, arguments: impl Hash) {
        or_end_at_caller(call, self.inner.sync(call, fingerprint((call, arguments))));
    }

    /// This PE's number in it, from 0. Local.
    #[inline]
    pub fn pe(&self) -> usize {
        self.rank
    }

    /// The number of PEs in it. Local.
    #[inline]
    pub fn npes(&self) -> usize {
        self.size
    }

    /// The number in `other` of this team's PE `pe`, if it is in both. Local.
    pub fn translate(&self, pe: usize, other: &Team<'_>) -> Option<usize> {
        self.inner.translate(pe, &*other.inner)
    }

    /// A team of the `size` PEs `start`, `start + stride`, ... Others get `None`. If those are not distinct
    /// PEs of this team, all get an error. Collective; completes no puts.
    #[track_caller]
    pub fn split(&self, start: usize, stride: isize, size: usize) -> Result<Option<Team<'_>>> {
        let _about = hooks::about(|| format!("start {start}, stride {stride}, size {size}"));
        self.sync_tagged("split", (start, stride, size));
        if Members::all(self.size).every(start as isize, stride, size as isize).is_none() {
            let way_out = format!("name distinct PEs from 0 to {}", self.size - 1);
            return Err(Error::bad_argument(
                "(start, stride, size)",
                format!("{:?}", (start, stride, size)),
                way_out,
            ))
            .at_caller();
        }
        let inner = or_end("split", self.inner.split("split", start as isize, stride, size as isize));
        Ok(inner.map(|inner| Self::adopt(self.backend, inner)))
    }

    /// Lays the PEs out in rows of `width`, and gives this PE's row and column. If that is 0, all get an
    /// error. Collective; completes no puts.
    #[track_caller]
    pub fn split_2d(&self, width: usize) -> Result<(Team<'_>, Team<'_>)> {
        let _about = hooks::about(|| format!("width {width}"));
        self.sync_tagged("split_2d", width);
        if width == 0 {
            return Err(Error::bad_argument("width", width, "give 1 or more")).at_caller();
        }
        let [row, column] = or_end("split_2d", self.inner.split_2d(width.min(self.size) as isize));
        Ok((Self::adopt(self.backend, row), Self::adopt(self.backend, column)))
    }
}

// It borrows its parent until it is closed, which the runtime has to outlast.
impl Drop for Team<'_> {
    fn drop(&mut self) {}
}
