//! The library as a guest in the program's process. Threads, descriptors and signals are the program's, and
//! what the library takes of them it takes through this crate. Nothing here knows of PEs.

mod cancellation;
pub mod descriptors;
pub mod environment;
pub mod loader;
pub mod locking;
pub mod memcheck;
pub mod objects;
mod signals;
pub mod tasks;
pub mod thread;
pub mod topology;
pub mod tsan;

pub use cancellation::{NoCancel, NoCancelAt, cancellation_point};
pub use signals::{BlockedSignals, in_signal_handler};
