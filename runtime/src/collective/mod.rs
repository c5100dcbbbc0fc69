//! Collectives, in two levels: near PEs sync in shared memory and read each other's buffers, and nodes
//! exchange messages on behalf of their PEs.
//!
//! No PE's `dest` is written before that PE has arrived, and buffers need not be symmetric. Every call
//! carries a tag made from its arguments, so PEs that disagree get an error rather than each other's data.

mod barrier;
mod far;
mod near;
mod operator;
mod runs;
pub mod schedule;

use self::far::Far;

use self::near::Near;
pub use self::near::Prefix;
pub use self::operator::Operator;
pub(crate) use self::runs::Runs;
pub use self::schedule::RENDEZVOUS;
use crate::error::Result;
use crate::group::Group;

/// The two buffers of a collective.
#[derive(Clone, Copy, Debug)]
pub struct Buffers {
    /// What it writes.
    pub dest: *mut u8,
    /// What it reads.
    pub source: *const u8,
}

impl Buffers {
    /// One buffer as both.
    pub fn in_place(buffer: *mut u8) -> Self {
        Self { dest: buffer, source: buffer }
    }

    pub(crate) fn offset(self, bytes: usize) -> Self {
        Self { dest: self.dest.wrapping_add(bytes), source: self.source.wrapping_add(bytes) }
    }
}

/// The state of one group's collectives on this PE.
pub(crate) struct Levels {
    pub near: Near,
    /// If the group spans nodes.
    pub far: Option<Far>,
}

impl Levels {
    /// Collective over the near PEs.
    #[cold]
    pub fn new(group: &Group) -> Result<Self> {
        Ok(Self { near: Near::new(group)?, far: Far::new(group) })
    }
}
