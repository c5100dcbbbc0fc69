//! The safe, typed API. `docs/safety.md` has the argument that these modules make together.

mod atomic;
mod causes;
mod cell;
mod channel;
mod collectives;
mod context;
mod engine;
mod epoch;
pub mod extensions;
mod global;
mod indices;
mod launch;
mod lock;
mod profiling;
mod signal;
mod symvec;
mod team;
pub mod testing;
mod world;

pub use self::atomic::{Atomic, Integer};
pub use self::cell::SymCell;
pub use self::channel::{Receiver, Sender};
pub use self::context::{Context, Private, Scope, Shared};
#[doc(hidden)]
pub use self::engine::host::HostCall;
pub use self::epoch::Reader;
pub use self::global::{Distribution, Global};
pub use self::indices::{Indices, Strided};
pub use self::launch::{Finish, run};
pub use self::lock::{Lock, LockGuard};
pub use self::profiling::set_profiling;
pub use self::signal::Signal;
pub use self::symvec::SymVec;
pub use self::team::Team;
pub use self::world::World;
