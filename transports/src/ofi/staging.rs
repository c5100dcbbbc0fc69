//! Bounce buffers, in a few sizes, from one mapping of fixed size.
//!
//! The last buffer returned is the next one lent, so a quiet PE touches only a few pages.

use memmap2::{MmapOptions, MmapRaw};
use oneside_symheap::Segment;

use super::provider_info::ProviderInfo;
use super::tickets::{TICKET_BYTES, TICKETS};
use crate::{Result, TransportError};

/// The most bytes in a write that is copied.
pub const MAX_COPY: usize = 16 << 10;

/// A buffer on loan, aligned to a cache line.
pub struct BounceBuffer {
    bytes: *mut u8,
    class: usize,
}

impl BounceBuffer {
    pub fn bytes(&self) -> *mut u8 {
        self.bytes
    }
}

struct Class {
    size: usize,
    count: usize,
    free: Vec<usize>,
}

pub struct BouncePool {
    mapping: MmapRaw,
    classes: [Class; 4],
}

/// The size and number of each class. Where they are pinned, even those that are never used cost memory.
fn classes(provider_info: &ProviderInfo, is_main: bool) -> [(usize, usize); 4] {
    let counts = match (provider_info.selection.pins_memory, provider_info.config.frugal || !is_main) {
        (false, _) => [1024, 128, 64],
        (true, false) => [512, 64, 64],
        (true, true) => [256, 32, 32],
    };
    let packet = provider_info.max_packet().next_multiple_of(64);
    [
        (256, counts[0]),
        (4 << 10, counts[1]),
        (MAX_COPY, counts[2]),
        (packet, if packet > MAX_COPY { 32 } else { 0 }),
    ]
}

/// The bytes of all the buffers of one transmit context.
pub fn size(provider_info: &ProviderInfo, is_main: bool) -> usize {
    TICKETS * TICKET_BYTES
        + classes(provider_info, is_main).iter().map(|(size, count)| size * count).sum::<usize>()
}

impl BouncePool {
    pub fn new(provider_info: &ProviderInfo, is_main: bool) -> Result<Self> {
        let mut end = TICKETS * TICKET_BYTES;
        let classes = classes(provider_info, is_main).map(|(size, count)| {
            end += size * count;
            Class { size, count, free: (1..=count).map(|nth| end - nth * size).collect() }
        });
        Ok(Self { mapping: map(end)?, classes })
    }

    /// The bytes of all the tickets, which are never lent.
    pub fn ticket_bytes(&self) -> *mut u8 {
        self.mapping.as_mut_ptr()
    }

    pub fn span(&self) -> Segment {
        span(&self.mapping)
    }

    /// A buffer of at least `len` bytes, unless all of its size are out. Small operations do not take larger
    /// ones, so a flood of them cannot starve the rest.
    pub fn lend(&mut self, len: usize) -> Option<BounceBuffer> {
        let class = self.classes.iter().position(|class| len <= class.size)?;
        let offset = self.classes[class].free.pop()?;
        Some(BounceBuffer { bytes: self.mapping.as_mut_ptr().wrapping_add(offset), class })
    }

    /// Whether lending `len` bytes would leave a quarter of those buffers for packets and small operations.
    pub fn can_spare(&self, len: usize) -> bool {
        self.classes
            .iter()
            .find(|class| len <= class.size)
            .is_some_and(|class| class.free.len() > class.count / 4)
    }

    /// # Safety
    /// `self` lent it, and the provider is done with it.
    pub unsafe fn take_back(&mut self, stage: BounceBuffer) {
        self.classes[stage.class].free.push(stage.bytes.addr() - self.mapping.as_ptr().addr());
    }
}

/// Fresh pages that a provider may read and write.
pub fn map(len: usize) -> Result<MmapRaw> {
    let mapping = MmapOptions::new().len(len).map_anon().map(MmapRaw::from).map_err(|error| {
        TransportError::Setup(format!("cannot map {len} bytes of network buffers: {error}; raise ulimit -v"))
    })?;
    // A huge page would make the first packet cost 2 MiB. A kernel that refuses has none.
    let _ = mapping.advise(memmap2::Advice::NoHugePage);
    Ok(mapping)
}

pub fn span(mapping: &MmapRaw) -> Segment {
    Segment { base: mapping.as_ptr() as usize, len: mapping.len() }
}
