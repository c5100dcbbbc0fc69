//! The PEs of one node, which reach each other through shared memory.

mod node;
mod rendezvous;
mod ring;

pub use node::{HeapPages, Node, NodeSetup};
pub use rendezvous::NodeRendezvous;
pub use ring::RingTransport;
