//! The safe, typed API.

mod epoch;
mod launch;
mod signal;
mod symvec;
pub mod testing;
mod world;

pub use self::epoch::Reader;
pub use self::launch::{Finish, run};
pub use self::signal::Signal;
pub use self::symvec::{Atomic, Integer, SymVec};
pub use self::world::World;
