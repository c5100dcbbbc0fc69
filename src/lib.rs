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
//! Run it with `SHMEM_NPES=4 cargo run`, or under `oshrun`, `mpiexec`, `prterun` or `srun`. The [`guide`]
//! is a tour, and [`guide::safety`] says why none of it needs `unsafe`.
//!
//! | To | See |
//! |---|---|
//! | start a job, or test on several PEs | [`run`], [`testing`] |
//! | allocate | [`World::alloc`], [`World::cell`] |
//! | copy, or update atomically | [`SymVec`], [`Indices`], [`Atomic`], [`Global`] |
//! | gather, scatter, or keep values by key | [`Global::gather`], [`DistHashMap`], [`guide::containers`] |
//! | hold a matrix or a mesh | `World::array`, with the feature `ndarray` |
//! | save and load | [`Global::save`], [`npy`] |
//! | use a PE's own part as a slice | [`World::exclusive`], [`World::frozen`] |
//! | overlap transfers | [`Scope`], [`Context`] |
//! | wait for another PE | [`Signal`], [`World::channel`], [`Lock`] |
//! | reduce, broadcast or exchange | [`Team`], [`op`] |
//! | send messages, count, trigger, or batch small items | [`extensions`] |
//!
//! A *local* call involves no other PE's program. A *collective* one is made by every PE of a team, in the same
//! order; if they disagree, the job ends with a message. So does the loss of a PE. Other failures are an
//! [`Error`], which names the line of the call, and has an [`ErrorKind`].

#[cfg(feature = "ndarray")]
mod array;
mod atomic;
mod backend;
mod batch;
mod buffered;
mod builtin;
mod caller;
mod causes;
mod cell;
mod channel;
mod collectives;
mod context;
mod epoch;
mod exchange;
pub mod extensions;
mod global;
pub mod guide;
mod hash_map;
mod indices;
pub mod info;
mod launch;
mod lock;
#[cfg(feature = "npy")]
pub mod npy;
pub mod op;
mod place;
mod profiling;
mod signal;
mod symvec;
mod team;
pub mod testing;
mod world;

pub use bytemuck::{Pod, Zeroable};
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use num_complex::Complex;
#[doc(inline)]
pub use oneside_runtime::{Cmp, Error, ErrorKind, Result, SignalOp, Word};

#[cfg(feature = "ndarray")]
pub use self::array::{ArrayLayout, ArrayReader, DistArray};
pub use self::atomic::{Atomic, Integer};
#[doc(hidden)]
pub use self::backend::hosted::HostCall;
pub use self::cell::SymCell;
pub use self::channel::{Receiver, Sender};
pub use self::context::{Context, Private, Scope, Shared};
pub use self::epoch::{GlobalReader, Reader};
pub use self::global::{Distribution, Global};
pub use self::hash_map::DistHashMap;
pub use self::indices::{Indices, Strided};
pub use self::launch::{Finish, run};
pub use self::lock::{Lock, LockGuard};
pub use self::place::{npes, pe};
pub use self::profiling::set_profiling;
pub use self::signal::Signal;
pub use self::symvec::SymVec;
pub use self::team::Team;
pub use self::world::World;

/// The library's name and version, and the version of the standard that it implements.
pub const VERSION: &str = oneside_runtime::VERSION;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
