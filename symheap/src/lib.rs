//! Symmetric memory within one process. Nothing here talks to another PE.

mod allocator;
mod dump;
mod fork;
pub mod headroom;
mod image;
mod memory;
pub mod numa;
mod pages;
mod segment;
pub mod statics;

pub use allocator::{Allocator, GRANULE};
pub use image::Image;
pub use memory::{FileMapping, HUGE_PAGE, discard, page_size, reserved_file, sparse_file};
pub use pages::{Pages, Paging, collapse};
pub use segment::{HEAP, MAX_SEGMENTS, Place, Segment, Segments};
