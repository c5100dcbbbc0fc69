//! The transport over libfabric, which is loaded at run time.
//!
//! [`Fabric::open`] opens the best provider and domain that it can, and registers each
//! segment once. The PEs exchange their [addresses](Fabric::peer_address), and after [`Fabric::connect`] the fabric
//! is a [`Transport`](crate::transport::Transport).
//!
//! What differs between providers stands in the table in `quirks.rs`, and nowhere else.

#[macro_use]
mod handle;

mod bounce;
mod claim;
mod completion;
mod config;
mod contexts;
mod counts;
mod domain;
mod engine;
mod fabric;
mod inbox;
mod kernel_symbols;
mod library;
mod memory;
mod operation;
mod peers;
mod pinning;
mod provider_info;
mod quirks;
mod retransmit;
mod rma;
mod select;
mod short;
mod signal_guard;
mod slots;
mod staging;
mod starvation;
#[allow(dead_code, non_camel_case_types, clippy::all, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
mod sys;
#[cfg(test)]
mod tests;
mod tickets;
#[cfg(test)]
mod truncation;
mod tx_context;
mod variables;
mod wait;

pub use config::{AtomicsMode, Config, EndpointKind, Identity, MrMode, Selection};
pub use counts::VerbCounts;
pub use fabric::Fabric;
pub use pinning::is_tight;
pub use select::{Candidate, Found, choose, load, probe, survey};
pub use short::ShortPath;
