//! The link over libfabric, which is loaded at run time.
//!
//! [`choose`] settles the provider, domain and MR mode. [`Fabric::open`] opens them and registers each
//! segment once. The PEs exchange their [cards](Fabric::card), and after [`Fabric::connect`] the fabric
//! is a [`Link`](crate::link::Link).
//!
//! What differs between providers stands in the table in `profile.rs`, and nowhere else.

#[macro_use]
mod handle;

mod config;
mod contexts;
mod counts;
mod domain;
mod engine;
mod fabric;
mod inbox;
mod library;
mod memory;
mod offer;
mod operation;
mod peers;
mod port;
mod profile;
mod retransmit;
mod select;
mod shield;
mod slots;
mod staging;
#[allow(dead_code, non_camel_case_types, clippy::all, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
mod sys;
#[cfg(test)]
mod tests;
mod wait;

pub use config::{Choice, Config, EndpointKind, Identity, MrMode};
pub use counts::Counts;
pub use fabric::Fabric;
pub use select::{Candidate, choose, survey};
