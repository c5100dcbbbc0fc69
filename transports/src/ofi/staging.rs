//! Bounce buffers, in a few sizes, from one mapping of fixed size.
//!
//! The last buffer returned is the next one lent, so a quiet PE touches only a few pages.

use memmap2::{MmapOptions, MmapRaw};
use oneside_symheap::Segment;

use crate::{Error, Result};

/// The most bytes in a write that is copied.
pub const MAX_COPY: usize = 16 << 10;

/// A buffer on loan, aligned to a cache line.
pub struct Stage {
    pub bytes: *mut u8,
    class: usize,
}

struct Class {
    size: usize,
    free: Vec<usize>,
}

pub struct Staging {
    mapping: MmapRaw,
    classes: [Class; 4],
}

impl Staging {
    pub fn new(max_packet: usize) -> Result<Self> {
        let largest: usize = max_packet.max(MAX_COPY).next_multiple_of(64);
        let mut end: usize = 0;
        let classes: [Class; 4] = [(256, 1024), (4 << 10, 128), (MAX_COPY, 64), (largest, 32)].map(
            |(size, count): (usize, usize)| {
                end += size * count;
                Class { size, free: (1..=count).map(|nth: usize| end - nth * size).collect() }
            },
        );
        Ok(Self { mapping: map(end)?, classes })
    }

    pub fn span(&self) -> Segment {
        span(&self.mapping)
    }

    /// A buffer of at least `len` bytes, unless all of its size are out. Small operations do not take larger
    /// ones, so a flood of them cannot starve the rest.
    pub fn lend(&mut self, len: usize) -> Option<Stage> {
        let class: usize = self.classes.iter().position(|class: &Class| len <= class.size)?;
        let offset: usize = self.classes[class].free.pop()?;
        Some(Stage { bytes: self.mapping.as_mut_ptr().wrapping_add(offset), class })
    }

    pub fn take_back(&mut self, stage: Stage) {
        self.classes[stage.class].free.push(stage.bytes.addr() - self.mapping.as_ptr().addr());
    }
}

/// Fresh pages that a provider may read and write.
pub fn map(len: usize) -> Result<MmapRaw> {
    let mapping: MmapRaw =
        MmapOptions::new().len(len).map_anon().map(MmapRaw::from).map_err(|error: std::io::Error| {
            Error::Setup(format!("cannot map {len} bytes of network buffers: {error}; raise ulimit -v"))
        })?;
    // A huge page would make the first packet cost 2 MiB. A kernel that refuses has none.
    let _: std::io::Result<()> = mapping.advise(memmap2::Advice::NoHugePage);
    Ok(mapping)
}

pub fn span(mapping: &MmapRaw) -> Segment {
    Segment { base: mapping.as_ptr() as usize, len: mapping.len() }
}
