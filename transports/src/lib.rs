//! How bytes reach a PE that a load or a store cannot.

mod amo;
mod error;
pub mod link;

pub use amo::{Amo, AmoOp, Width};
pub use error::{Error, Result};
