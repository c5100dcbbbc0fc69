//! Symmetric memory within one process. Nothing here talks to another PE.

mod allocator;
mod dump;
mod fork;
mod image;
mod memory;
mod segment;
pub mod statics;

pub use allocator::{Allocator, GRANULE};
pub use dump::Dumped;
pub use image::Image;
pub use memory::{Mapping, discard, page_size, sparse_file, zero};
pub use segment::{HEAP, MAX_SEGMENTS, Place, Segment, Segments};
