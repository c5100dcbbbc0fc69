//! One-sided communication between processes, typed and safe.
//!
//! A job is a number of PEs (processes) that run the same program. A [`SymVec`] has a part on each, and any
//! PE can put to, get from, and atomically update any part, without that PE's help.
//!
//! ```
//! oneside::run(|world| -> oneside::Result<()> {
//!     let mut inbox = world.alloc::<usize>(1)?;
//!     inbox.put((world.pe() + 1) % world.npes(), 0, &[world.pe()])?;
//!     world.exclusive(&mut inbox, |world, mine| assert_eq!((mine[0] + 1) % world.npes(), world.pe()));
//!     Ok(())
//! });
//! ```
//!
//! Run it with `SHMEM_NPES=4 cargo run`, or under `oshrun`, `mpiexec`, `prterun` or `srun`.
//!
//! | To | See |
//! |---|---|
//! | start a job, or test on several PEs | [`run`], [`testing`] |
//! | allocate | [`World::alloc`], [`World::cell`] |
//! | copy, or update atomically | [`SymVec`], [`Indices`], [`Atomic`], [`Global`] |
//! | use a PE's own part as a slice | [`World::exclusive`], [`World::frozen`] |
//! | overlap transfers | [`Scope`], [`Context`] |
//! | wait for another PE | [`Signal`], [`World::channel`], [`Lock`] |
//! | reduce, broadcast or exchange | [`Team`], [`op`] |
//! | send messages, count, trigger, or batch small items | [`extensions`] |
//!
//! A *local* call involves no other PE's program. A *collective* one is made by every PE of a team, in the same
//! order; if they disagree, the job ends with a message. So does the loss of a PE. Other failures are an
//! [`Error`].

mod check;
mod collective;
mod error;
pub mod info;
mod job;
#[cfg(test)]
mod model;
#[doc(hidden)]
pub mod observe;
pub mod op;
mod profile;
#[doc(hidden)]
pub mod raw;
mod safe;
#[doc(hidden)]
pub mod selftest;
mod settings;

pub use bytemuck::{Pod, Zeroable};
pub use num_complex::Complex;

#[doc(hidden)]
pub use self::collective::schedule;
pub use self::error::{Error, ErrorKind, Result};
pub use self::raw::{Cmp, SignalOp, Word};
pub use self::safe::extensions;
pub use self::safe::*;

/// The library's name and version, and the version of the standard that it implements.
pub const VERSION: &str = concat!("Oneside ", env!("CARGO_PKG_VERSION"), " (OpenSHMEM 1.6)");

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../docs/safety.md")]
struct Safety;
