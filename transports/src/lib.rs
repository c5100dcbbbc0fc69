//! How bytes reach a PE that a load or a store cannot.

mod amo;
mod error;
pub mod link;
pub mod ofi;

pub use amo::{Amo, AmoOp, Width};
pub use error::{Error, Result};
