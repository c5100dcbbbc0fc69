//! The implementations of [`ContextOps`](crate::ContextOps).

mod chaos;
mod direct;
mod outstanding;
mod remote;
mod routed;

pub use chaos::{Chaos, ChaosSetup};
pub use direct::{DirectOps, NearPe, NearTable};
pub use remote::{Batching, Policy, TransportOps};
pub use routed::RoutedOps;
