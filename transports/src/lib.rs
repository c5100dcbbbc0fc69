//! How one PE's operations reach another.
//!
//! A context talks to a [`Lane`]. Memory that is mapped here is reached by load and store; for the rest
//! a [`courier`] runs the command protocol over a [`link`], which offers a transport's bare verbs.

mod amo;
pub mod atomic_queue;
mod avoid;
pub mod copy;
pub mod courier;
mod error;
pub mod faults;
mod lane;
pub mod lanes;
pub mod link;
pub mod ofi;
pub mod rails;
pub mod shm;
mod signal_code;
pub mod wait;
pub mod wire;

pub use amo::{Amo, AmoOp, Width};
pub use avoid::Avoid;
pub use error::{Error, Result};
pub use lane::{Failures, Lane, Mode, Remote, Shape, Signal};

/// Bytes from the system's random source, fit for keys and secrets.
pub fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes: [u8; N] = [0; N];
    let mut filled = 0;
    while filled < N {
        filled += rustix::io::retry_on_intr(|| {
            rustix::rand::getrandom(&mut bytes[filled..], rustix::rand::GetRandomFlags::empty())
        })?;
    }
    Ok(bytes)
}
