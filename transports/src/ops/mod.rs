//! The implementations of [`ContextOps`](crate::ContextOps).

mod direct;
mod generations;
mod outstanding;
mod remote;
mod routed;

pub use direct::{DirectOps, NearPe, NearTable};
pub use remote::{Batching, CountedOp, OnCompletion, Policy, TransportOps};
pub use routed::RoutedOps;
