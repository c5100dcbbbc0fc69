//! The collectives that move data: their tags and checks, and how they join the two levels.
//!
//! A `label` stands for whatever else the PEs must agree on, such as the type of the elements.

use oneside_transports::copy;

use super::RawTeam;
use crate::collective::{Buffers, Levels, Operator, Prefix, Runs, schedule};
use crate::error::{ErrorKind, Result};
use crate::hooks::{self, Argument};
use crate::tag::{CollectiveKind, tag};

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

/// How much a PE brings to a collective.
#[derive(Clone, Copy, Debug)]
pub struct Elements {
    /// The number of elements.
    pub count: usize,
    /// The bytes of each.
    pub size: usize,
}

impl Elements {
    /// So many of `T`.
    pub fn of<T>(count: usize) -> Self {
        Self { count, size: size_of::<T>() }
    }

    fn bytes(self) -> Result<usize> {
        let Self { count, size } = self;
        let len = count.checked_mul(size).filter(|&len| len <= isize::MAX as usize);
        len.ok_or_else(|| ErrorKind::Overflow { count, size }.into())
    }
}

/// How far apart the elements of an all-to-all are, in elements.
#[derive(Clone, Copy, Debug, Hash)]
#[repr(C)]
pub struct AlltoallStrides {
    /// In what it writes.
    pub dest: usize,
    /// In what it reads.
    pub source: usize,
}

impl Buffers {
    /// Shows the tools so many bytes of each.
    fn announce(self, written: usize, read: usize, in_place: bool) -> Result<()> {
        let dest = Argument::bytes("dest", self.dest as usize, written);
        hooks::buffers(dest, Argument::bytes("source", self.source as usize, read), in_place)
    }
}

impl RawTeam {
    /// Copies the elements from the source on `root` to the destination on every PE. Collective.
    ///
    /// # Safety
    /// The destination is writable, and the source readable on the root. They may be equal. Nothing else uses them.
    pub unsafe fn broadcast(
        &self,
        buffers: Buffers,
        elements: Elements,
        root: usize,
        root_dest: RootDest,
        label: u64,
    ) -> Result<()> {
        self.pe(root)?;
        let (len, is_root) = (elements.bytes()?, self.rank == root);
        let tag = tag(CollectiveKind::Broadcast, [len as u64, root as u64, label]);
        let writes_dest = !is_root || root_dest == RootDest::Written;
        if hooks::is_on() {
            let Elements { count, size } = elements;
            self.announce(
                tag,
                len,
                Some(root),
                format_args!("{count} elements of {size} bytes, root {root}"),
            )?;
            buffers.announce(if writes_dest { len } else { 0 }, if is_root { len } else { 0 }, true)?;
        }
        let mut entered = self.enter()?;
        let Levels { near, far } = entered.levels();
        for at in (0..len.max(1)).step_by(PIECE) {
            let (Buffers { dest, source }, len) = (buffers.offset(at), PIECE.min(len - at));
            let holder = if is_root { source.cast_mut() } else { dest };
            if let Some(far) = far {
                // SAFETY: the piece is inside the root's source, and the others' destination.
                unsafe { far.broadcast(self, tag, holder, len, root) }?;
            }
            let own_copy = || {
                if writes_dest && dest != holder {
                    // SAFETY: the piece is inside both of the root's buffers.
                    unsafe { copy::bytes(dest, source, len) };
                }
            };
            // SAFETY: the piece is inside the root's source, and the others' destination.
            unsafe { near.broadcast(tag, holder, len, near.index_of(root).unwrap_or(0), own_copy) }?;
        }
        Ok(())
    }

    /// Combines the `count` elements of the sources that `prefix` says into each destination. With
    /// [`Prefix::All`], all PEs get the same bits. Collective.
    ///
    /// # Safety
    /// The destination is writable and the source readable. They are equal or disjoint. Nothing else uses them.
    pub unsafe fn combine(
        &self,
        buffers: Buffers,
        count: usize,
        operator: &Operator<'_>,
        prefix: Prefix,
    ) -> Result<()> {
        let (len, size) = (Elements { count, size: operator.size }.bytes()?, operator.size);
        let kind = match prefix {
            Prefix::All => CollectiveKind::Reduce,
            Prefix::UpToOwn => CollectiveKind::InclusiveScan,
            Prefix::BeforeOwn => CollectiveKind::ExclusiveScan,
        };
        let tag = tag(kind, [count as u64, size as u64, operator.identity]);
        if hooks::is_on() {
            self.announce(tag, len, None, format_args!("{count} elements of {size} bytes"))?;
            buffers.announce(len, len, true)?;
        }
        let mut entered = self.enter()?;
        let Levels { near, far } = entered.levels();
        let piece = if len <= PIECE { PIECE } else { (PIECE / size).max(1) * size };
        let mut at = 0;
        loop {
            let (mut buffers, part) = (buffers.offset(at), piece.min(len - at));
            if far.is_none() || prefix == Prefix::All && (part < schedule::LARGE || !near.is_alone()) {
                // SAFETY: the piece is inside both buffers, which are equal or disjoint.
                unsafe { near.combine(tag, buffers.dest, buffers.source, part, operator, prefix) }?;
                buffers.source = buffers.dest;
            }
            match far {
                None => {}
                Some(far) if prefix == Prefix::All => {
                    // SAFETY: the piece is inside both buffers, which are equal by now unless it is large.
                    unsafe { far.reduce(self, tag, buffers, part, operator) }?;
                    // SAFETY: the piece is inside the destination.
                    unsafe { near.broadcast(tag, buffers.dest, part, 0, || ()) }?;
                }
                Some(far) => {
                    // SAFETY: the piece is inside both buffers, which are equal or disjoint.
                    unsafe {
                        far.scan(self, near, tag, (buffers, part), operator, prefix == Prefix::UpToOwn)
                    }?
                }
            }
            at += part;
            if at == len {
                return Ok(());
            }
        }
    }

    /// Joins the elements at `source` on all PEs, in the team's order, on each. Unless `uniform`, their counts may
    /// differ. `dest` is given the total count, and returns where to put them. Collective.
    ///
    /// # Safety
    /// `source` is readable, and what `dest` returns is writable. Nothing else uses them.
    pub unsafe fn collect(
        &self,
        dest: impl FnOnce(usize) -> Result<*mut u8>,
        source: *const u8,
        elements: Elements,
        uniform: bool,
        label: u64,
    ) -> Result<()> {
        let (len, Elements { count, size }) = (elements.bytes()?, elements);
        let tag = if uniform {
            tag(CollectiveKind::UniformCollect, [size as u64, label, count as u64])
        } else {
            tag(CollectiveKind::Collect, [size as u64, label])
        };
        if hooks::is_on() && uniform {
            self.announce(tag, len, None, format_args!("{count} elements of {size} bytes"))?;
        } else if hooks::is_on() {
            self.announce(tag, len, None, format_args!("elements of {size} bytes"))?;
        }
        let dest = |total| {
            let dest = dest(total / size.max(1))?;
            if hooks::is_on() {
                Buffers { dest, source }.announce(total, len, false)?;
            }
            Ok(dest)
        };
        let mut entered = self.enter()?;
        let Levels { near, far } = entered.levels();
        match far {
            // SAFETY: `source` has `len` bytes, and `dest` gives room for the total.
            Some(far) => unsafe { far.collect(self, near, tag, dest, (source, len), uniform) },
            // SAFETY: `source` has `len` bytes, and `dest` gives room for the total.
            None => unsafe { near.collect(tag, dest, source, len) },
        }
    }

    /// Gives each PE its own run of elements from every PE's source, in the team's order. Collective.
    ///
    /// # Safety
    /// The destination is writable and the source readable, for as many runs as there are PEs. Nothing else uses them.
    pub unsafe fn alltoall(
        &self,
        buffers: Buffers,
        strides: AlltoallStrides,
        elements: Elements,
        label: u64,
    ) -> Result<()> {
        let (Elements { count, size }, AlltoallStrides { dest, source }) = (elements, strides);
        let total = count.saturating_mul(self.size());
        Elements { count: total, size: size.saturating_mul(dest.max(source)) }.bytes()?;
        let tag =
            tag(CollectiveKind::Alltoall, [count as u64, size as u64, source as u64, dest as u64, label]);
        let to = Runs { base: buffers.dest, count, size, stride: dest };
        let from = Runs { base: buffers.source.cast_mut(), count, size, stride: source };
        if hooks::is_on() {
            let argument = |name, runs: Runs| Argument {
                name,
                address: runs.base as usize,
                run: size,
                count: total,
                stride: (runs.stride * size) as isize,
            };
            self.announce(
                tag,
                total * size,
                None,
                format_args!("{count} elements of {size} bytes, strides {dest} and {source}"),
            )?;
            hooks::buffers(argument("dest", to), argument("source", from), false)?;
        }
        let mut entered = self.enter()?;
        let Levels { near, far } = entered.levels();
        match far {
            // SAFETY: both buffers have a run for each PE.
            Some(far) => unsafe { far.alltoall(self, near, tag, to, from) },
            // SAFETY: both buffers have a run for each PE.
            None => unsafe { near.alltoall(tag, to, from, self.rank, self.size()) },
        }
    }
}
