//! The implementations of [`ContextOps`](crate::ContextOps).

mod direct;
mod outstanding;
mod remote;
mod routed;

pub use direct::{DirectOps, NearPe, NearTable};
pub use remote::{Batching, Policy, TransportOps};
pub use routed::RoutedOps;
