//! The collectives that move data: their tags and checks, and how they join the two levels.
//!
//! A `label` stands for whatever else the PEs must agree on, such as the type of the elements.

use oneside_transports::copy;

use super::near::Prefix;
use super::tag::{CollectiveKind, tag};
use super::{Levels, Operator, Runs, schedule};
use crate::check::{self, Span};
use crate::error::{ErrorKind, Result};
use crate::profile;
use crate::raw::Team;

/// Reductions go in pieces of this size, which bounds the scratch space and the messages that they need.
const PIECE: usize = 32 << 20;

/// Whether a broadcast writes `dest` on its root too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RootDest {
    /// It does, as on a team.
    Written,
    /// It does not, as on an active set.
    Untouched,
}

/// The length of `count` elements of `size` bytes.
fn bytes(count: usize, size: usize) -> Result<usize> {
    Ok(count
        .checked_mul(size)
        .filter(|&len| len <= isize::MAX as usize)
        .ok_or(ErrorKind::Overflow { count, size })?)
}

impl Team {
    /// Has the checker look at two contiguous buffers, each given with its length.
    fn check_buffers(
        &self,
        dest: (*mut u8, usize),
        source: (*const u8, usize),
        in_place: bool,
    ) -> Result<()> {
        check::buffers(
            self.job,
            Span::bytes(dest.0 as usize, dest.1),
            Span::bytes(source.0 as usize, source.1),
            in_place,
        )
    }

    /// Copies `count` elements of `size` bytes from `source` on `root` to `dest` on every PE. Collective.
    ///
    /// # Safety
    /// `dest` is writable, and `source` readable on the root. They may be equal. Nothing else uses them.
    pub unsafe fn broadcast(
        &self,
        dest: *mut u8,
        source: *const u8,
        (count, size): (usize, usize),
        root: usize,
        root_dest: RootDest,
        label: u64,
    ) -> Result<()> {
        self.pe(root)?;
        let len = bytes(count, size)?;
        profile::collective(len);
        let tag = tag(CollectiveKind::Broadcast, [len as u64, root as u64, label]);
        if check::is_on() {
            let (to, from) = match (self.rank == root, root_dest) {
                (true, RootDest::Written) => (len, len),
                (true, RootDest::Untouched) => (0, len),
                (false, _) => (len, 0),
            };
            check::agree(self, tag, format_args!("{count} elements of {size} bytes, root {root}"))?;
            self.check_buffers((dest, to), (source, from), true)?;
        }
        let mut entered = self.enter()?;
        let Levels { near, far } = entered.group();
        // SAFETY: the caller's promise, and each piece is inside both buffers.
        unsafe {
            for at in (0..len.max(1)).step_by(PIECE) {
                let (dest, source, len) =
                    (dest.wrapping_add(at), source.wrapping_add(at), PIECE.min(len - at));
                let holder = if self.rank == root { source.cast_mut() } else { dest };
                if let Some(far) = far {
                    far.broadcast(self, tag, holder, len, root)?;
                }
                let own_copy = || {
                    if self.rank == root && root_dest == RootDest::Written && dest != holder {
                        copy::bytes(dest, source, len);
                    }
                };
                near.broadcast(tag, holder, len, near.index_of(root).unwrap_or(0), own_copy)?;
            }
        }
        Ok(())
    }

    /// Combines the `count` elements at `source` on all PEs into `dest` on each, which all get the same
    /// bits. Collective.
    ///
    /// # Safety
    /// `dest` is writable and `source` readable. They are equal or disjoint. Nothing else uses them.
    pub unsafe fn reduce(
        &self,
        dest: *mut u8,
        source: *const u8,
        count: usize,
        operator: &Operator<'_>,
    ) -> Result<()> {
        self.in_pieces(
            CollectiveKind::Reduce,
            (dest, source),
            count,
            operator,
            |Levels { near, far }, tag, at, len| {
                let (dest, mut source) = (dest.wrapping_add(at), source.wrapping_add(at));
                // SAFETY: the caller's promise, and the piece is inside both buffers.
                unsafe {
                    if far.is_none() || len < schedule::LARGE || !near.is_alone() {
                        near.combine(tag, dest, source, len, operator, Prefix::All)?;
                        source = dest;
                    }
                    let Some(far) = far else { return Ok(()) };
                    far.reduce(self, tag, (dest, source), len, operator)?;
                    near.broadcast(tag, dest, len, 0, || ())
                }
            },
        )
    }

    /// As [`Team::reduce`], but each PE gets the combination of those before it, and of its own elements if
    /// `inclusive`. The first then gets zeros if not.
    ///
    /// # Safety
    /// As for [`Team::reduce`].
    pub unsafe fn scan(
        &self,
        dest: *mut u8,
        source: *const u8,
        count: usize,
        operator: &Operator<'_>,
        inclusive: bool,
    ) -> Result<()> {
        let (kind, prefix) = if inclusive {
            (CollectiveKind::InclusiveScan, Prefix::UpToOwn)
        } else {
            (CollectiveKind::ExclusiveScan, Prefix::BeforeOwn)
        };
        self.in_pieces(kind, (dest, source), count, operator, |Levels { near, far }, tag, at, len| {
            let (dest, source) = (dest.wrapping_add(at), source.wrapping_add(at));
            // SAFETY: the caller's promise, and the piece is inside both buffers.
            unsafe {
                match far {
                    Some(far) => far.scan(self, tag, (dest, source), len, operator, inclusive),
                    None => near.combine(tag, dest, source, len, operator, prefix),
                }
            }
        })
    }

    #[inline(always)]
    fn in_pieces(
        &self,
        kind: CollectiveKind,
        (dest, source): (*mut u8, *const u8),
        count: usize,
        operator: &Operator<'_>,
        mut each: impl FnMut(&mut Levels, u64, usize, usize) -> Result<()>,
    ) -> Result<()> {
        let len = bytes(count, operator.size)?;
        profile::collective(len);
        let tag = tag(kind, [count as u64, operator.size as u64, operator.identity]);
        if check::is_on() {
            check::agree(self, tag, format_args!("{count} elements of {} bytes", operator.size))?;
            self.check_buffers((dest, len), (source, len), true)?;
        }
        let mut entered = self.enter()?;
        let group = entered.group();
        if len <= PIECE {
            return each(group, tag, 0, len);
        }
        let piece = (PIECE / operator.size).max(1) * operator.size;
        (0..len).step_by(piece).try_for_each(|at| each(group, tag, at, piece.min(len - at)))
    }

    /// Joins the `count` elements of `size` bytes at `source` on all PEs, in the team's order, on each.
    /// Unless `uniform`, `count` may differ. `dest` is given the total count, and returns where to put
    /// them. Collective.
    ///
    /// # Safety
    /// `source` is readable, and what `dest` returns is writable. Nothing else uses them.
    pub unsafe fn collect(
        &self,
        dest: impl FnOnce(usize) -> Result<*mut u8>,
        source: *const u8,
        (count, size): (usize, usize),
        uniform: bool,
        label: u64,
    ) -> Result<()> {
        let len = bytes(count, size)?;
        profile::collective(len);
        let tag = if uniform {
            tag(CollectiveKind::UniformCollect, [size as u64, label, count as u64])
        } else {
            tag(CollectiveKind::Collect, [size as u64, label])
        };
        if check::is_on() {
            let each = if uniform { format!("{count} elements") } else { "elements".into() };
            check::agree(self, tag, format_args!("{each} of {size} bytes"))?;
        }
        let dest = |total| {
            let dest = dest(total / size.max(1))?;
            if check::is_on() {
                self.check_buffers((dest, total), (source, len), false)?;
            }
            Ok(dest)
        };
        let mut entered = self.enter()?;
        let Levels { near, far } = entered.group();
        // SAFETY: the caller's promise.
        unsafe {
            match far {
                Some(far) => far.collect(self, near, tag, dest, (source, len), uniform),
                None => near.collect(tag, dest, source, len).map(drop),
            }
        }
    }

    /// Gives each PE its own run of `count` elements of `size` bytes from every PE's `source`, in the
    /// team's order. The elements of each buffer are its stride of elements apart. Collective.
    ///
    /// # Safety
    /// `dest` is writable and `source` readable, for as many runs as there are PEs. Nothing else uses them.
    pub unsafe fn alltoall(
        &self,
        (dest, dest_stride): (*mut u8, usize),
        (source, source_stride): (*const u8, usize),
        (count, size): (usize, usize),
        label: u64,
    ) -> Result<()> {
        bytes(count.saturating_mul(self.size()), size.saturating_mul(dest_stride.max(source_stride)))?;
        profile::collective(count.wrapping_mul(self.size()).wrapping_mul(size));
        let tag = tag(
            CollectiveKind::Alltoall,
            [count as u64, size as u64, source_stride as u64, dest_stride as u64, label],
        );
        let (to, from) = (
            Runs { base: dest, count, size, stride: dest_stride },
            Runs { base: source.cast_mut(), count, size, stride: source_stride },
        );
        if check::is_on() {
            let span = |runs: Runs| {
                Span::strided(runs.base as usize, size, count * self.size(), (runs.stride * size) as isize)
            };
            let strides = format!("strides {dest_stride} and {source_stride}");
            check::agree(self, tag, format_args!("{count} elements of {size} bytes, {strides}"))?;
            check::buffers(self.job, span(to), span(from), false)?;
        }
        let mut entered = self.enter()?;
        let Levels { near, far } = entered.group();
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(far) = far {
                far.alltoall(self, tag, to, from)?;
            }
            near.alltoall(tag, to, from, self.rank, self.size())
        }
    }
}
