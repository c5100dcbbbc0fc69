//! How one PE's operations reach another.
//!
//! A context talks to a [`ContextOps`]. Memory that is mapped here is reached by load and store; for the rest
//! an [`endpoint`] runs the command protocol over a [`transport`], which offers a transport's bare verbs.

mod amo;
pub mod atomic_queue;
mod avoid;
mod context_ops;
pub mod copy;
pub mod endpoint;
mod error;
pub mod faults;
pub mod in_flight;
mod indexed;
pub mod message;
pub mod mutex;
pub mod ofi;
pub mod ops;
pub mod rails;
pub mod shm;
mod signal_code;
pub mod transport;
pub mod wait;
pub mod wire;

pub use amo::{Amo, AmoOp, Width};
pub use avoid::Avoid;
pub use context_ops::{ContextOps, Failures, Mode, Remote, Shape, SignalUpdate};
/// The name that programs know it by.
pub use error::TransportError as Error;
pub use error::{Result, TransportError};
pub use indexed::{Action, IndexedOp, prefetch};
pub use signal_code::SignalPacker;

/// Bytes from the system's random source, fit for keys and secrets.
pub fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    let mut filled = 0;
    while filled < N {
        filled += rustix::io::retry_on_intr(|| {
            rustix::rand::getrandom(&mut bytes[filled..], rustix::rand::GetRandomFlags::empty())
        })?;
    }
    Ok(bytes)
}

/// Has the compiler lay out the other branches first, as `std::hint::cold_path` does in later Rust.
#[cold]
#[inline(always)]
pub fn cold_path() {}
