//! The implementations of [`Lane`](crate::Lane).

mod chaos;
mod direct;
mod ledger;
mod linked;
mod routed;

pub use chaos::{Chaos, ChaosSetup};
pub use direct::{DirectLane, NearPe, NearTable};
pub use linked::{Batching, LinkedLane, Policy};
pub use routed::RoutedLane;
