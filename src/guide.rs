//! The manual's pages on Rust. Those on launching, settings and tools are in the package's `docs` folder.
//!
// A link's first definition counts, so these replace the pages' own.
//! [containers]: crate::guide::containers
//! [extensions]: crate::extensions
//! [files]: crate::guide::files
//! [launching]: crate::run
//! [safety]: crate::guide::safety
#![doc = include_str!("../docs/rust.md")]

/// Batch operations, hash maps, uneven collectives and N-dimensional arrays.
///
/// [files]: crate::guide::files
/// [performance]: crate::guide
#[doc = include_str!("../docs/containers.md")]
pub mod containers {}

/// Saving and loading arrays, and the format of their files.
///
#[doc = include_str!("../docs/npy.md")]
pub mod files {}

/// Why safe code cannot cause undefined behaviour, whatever other PEs do.
///
#[doc = include_str!("../docs/safety.md")]
pub mod safety {}
