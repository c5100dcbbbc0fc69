//! Symmetric memory within one process. Nothing here talks to another PE.

mod segment;

pub use segment::{HEAP, MAX_SEGMENTS, Place, Segment, Segments};
