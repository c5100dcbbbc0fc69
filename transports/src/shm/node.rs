//! The memory that a node's PEs share, mapped for the life of the process.
//!
//! One sparse file holds a common page, and each PE's wake flags, ring and scratch space. Another holds the heaps:
//! a file per PE would cost n² mappings. Statics have a file each, as they are shared before init.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use oneside_symheap::{
    FileMapping, HEAP, HUGE_PAGE, Image, Segment, Segments, headroom, page_size, reserved_file, sparse_file,
    statics,
};
use rustix::thread::CpuSet;

use super::rendezvous::{HEAPS_FILE, NODE_FILE, NodeRendezvous, attend};
use super::ring::{Ring, RingTransport};
use crate::ops::NearPe;
use crate::wait::{Contention, WakeFlags};
use crate::{Result, TransportError};

const LARGEST_ALIGNMENT: usize = 1 << 30;

/// Zeros are a valid one of these, and of the next.
#[repr(C, align(4096))]
struct Common {
    ending: AtomicU32,
    contention: Contention,
    /// The union of the PEs' affinity masks.
    cpus: [AtomicU64; CpuSet::MAX_CPU / 64],
}

#[repr(C, align(4096))]
struct PeArea {
    wake_flags: WakeFlags,
    ring: Ring,
}

/// The pages of a node's heaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapPages {
    /// Ordinary ones, which may become huge.
    Transparent,
    /// Ordinary ones, which stay small.
    Small,
    /// The system's reserved huge pages.
    Reserved,
}

/// What a PE needs to join its node. All but `index` is the same on each of the node's PEs.
pub struct NodeSetup<'a> {
    /// The node's PEs, in order.
    pub pes: Vec<usize>,
    /// This PE's position among them.
    pub index: usize,
    /// The job's secret.
    pub secret: u64,
    /// The bytes of each heap; a multiple of the page size.
    pub heap: usize,
    /// What backs the heaps.
    pub pages: HeapPages,
    /// The bytes of each PE's scratch space.
    pub scratch: usize,
    /// The executable, if its statics are symmetric.
    pub image: Option<&'a Image>,
}

#[derive(Clone, Copy)]
struct NodeLayout {
    scratches: usize,
    scratch: usize,
    stride: usize,
    /// The lengths of the two files.
    len: usize,
    heaps: usize,
}

impl NodeLayout {
    fn new(setup: &NodeSetup<'_>) -> Option<Self> {
        let count = setup.pes.len();
        let scratches = (size_of::<Common>() + count * size_of::<PeArea>()).next_multiple_of(page_size());
        let scratch = setup.scratch.next_multiple_of(page_size());
        let stride = setup.heap.checked_next_multiple_of(HUGE_PAGE)?;
        let heaps = stride.checked_mul(count).filter(|&len| len < 1 << 62)?;
        let len = scratches + count * scratch;
        Some(Self { scratches, scratch, heaps, stride, len })
    }
}

/// This PE's view of its node.
pub struct Node {
    base: usize,
    layout: NodeLayout,
    pes: Vec<usize>,
    index: usize,
    segments: Segments,
    near: Vec<NearPe>,
    heap_alignment: usize,
}

impl Node {
    /// Makes the node's memory, as its first PE. `rendezvous` is needed if there are others.
    ///
    /// # Safety
    /// The image is this executable's, and the program allows for peers that write its statics.
    pub unsafe fn host(setup: NodeSetup<'_>, mut rendezvous: Option<NodeRendezvous>) -> Result<Self> {
        let node = Self::host_at(setup, rendezvous.as_mut());
        if node.is_err() {
            // Hanging up would have the guests report that before this PE could report the cause.
            std::mem::forget(rendezvous);
        }
        node
    }

    fn host_at(setup: NodeSetup<'_>, rendezvous: Option<&mut NodeRendezvous>) -> Result<Self> {
        Self::join(setup, |setup, layout, own, take| {
            let make_heaps = if setup.pages == HeapPages::Reserved { reserved_file } else { sparse_file };
            let (node, heaps) =
                (sparse_file(c"oneside-node", layout.len)?, make_heaps(c"oneside-heaps", layout.heaps)?);
            let mut files = vec![(NODE_FILE, node.as_fd()), (HEAPS_FILE, heaps.as_fd())];
            files.iter().try_for_each(|&(which, file)| take(which, file))?;
            files.extend(own.map(|own| (0, own)));
            rendezvous
                .map_or(Ok(()), |rendezvous| rendezvous.host(setup.secret, setup.pes.len() - 1, &files, take))
        })
    }

    /// Maps the node's memory, from the first PE's rendezvous of this `name`.
    ///
    /// # Safety
    /// As for [`Node::host`], and that PE was given the same sizes.
    pub unsafe fn attend(setup: NodeSetup<'_>, name: &[u8]) -> Result<Self> {
        Self::join(setup, |setup, _, own, take| attend(name, setup.secret, setup.index, own, take))
    }

    fn join(
        setup: NodeSetup<'_>,
        exchange: impl FnOnce(&NodeSetup<'_>, NodeLayout, Option<BorrowedFd<'_>>, Take<'_>) -> io::Result<()>,
    ) -> Result<Self> {
        let (count, heap) = (setup.pes.len(), setup.heap);
        let refusal = |cause: io::Error| {
            if setup.pages == HeapPages::Reserved
                && matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::ENODEV | libc::EINVAL))
            {
                let (needed, free) = (count * heap.div_ceil(HUGE_PAGE), headroom::reserved_pages());
                let barred =
                    if free < needed { "" } else { ", but the process's cgroup or NUMA policy allows fewer" };
                return TransportError::Setup(format!(
                    "{count} heaps of {heap} bytes need {needed} reserved huge pages of 2 MiB, and this node has {free} free{barred}; raise vm.nr_hugepages, lower SHMEM_SYMMETRIC_SIZE, or do without reserved pages"
                ));
            }
            let way_out = match cause.kind() {
                io::ErrorKind::ConnectionRefused => {
                    "PEs that the launcher puts on one node must share a network namespace"
                }
                _ if cause.raw_os_error() == Some(libc::EMFILE) => {
                    "raise `ulimit -Hn`, or run fewer PEs on a node"
                }
                io::ErrorKind::UnexpectedEof => "see its message, or the launcher's, for the cause",
                io::ErrorKind::FileTooLarge => "raise `ulimit -f`, which counts shared memory too",
                _ => "lower SHMEM_SYMMETRIC_SIZE, or raise `ulimit -v` and `ulimit -f`",
            };
            TransportError::Setup(format!(
                "cannot share {count} heaps of {heap} bytes on this node: {cause}; {way_out}"
            ))
        };
        let layout = NodeLayout::new(&setup).ok_or_else(|| refusal(io::ErrorKind::OutOfMemory.into()))?;
        let heap_alignment = layout.stride.next_power_of_two().clamp(HUGE_PAGE, LARGEST_ALIGNMENT);
        let (parts, statics_len) = setup.image.map(Image::file_layout).unwrap_or_default();
        let mut near = vec![NearPe::default(); count];
        let (mut base, mut heaps) = (0, 0);
        let mut take = |owner: u64, file: BorrowedFd<'_>| {
            if owner == NODE_FILE {
                base = FileMapping::new(file, layout.len, 0, page_size())?.keep();
            } else if owner == HEAPS_FILE {
                let mapping =
                    FileMapping::new(file, layout.heaps, setup.index * layout.stride, heap_alignment)?;
                mapping.allow_huge_pages(setup.pages != HeapPages::Small);
                heaps = mapping.keep();
            } else if let Some(peer) = near.get_mut(owner as usize).filter(|_| owner as usize != setup.index)
            {
                let statics = FileMapping::new(file, statics_len, 0, page_size())?.keep();
                for (slot, (_, offset)) in peer.bases[HEAP + 1..].iter_mut().zip(&parts) {
                    *slot = statics + offset;
                }
            }
            Ok(())
        };
        // SAFETY: only the node's PEs get the file, and the caller allows for their writes.
        let own = setup.image.and(unsafe { statics::file() });
        exchange(&setup, layout, own, &mut take).map_err(refusal)?;

        let mut segments = Segments::default();
        segments.0[HEAP] = Segment { base: heaps + setup.index * layout.stride, len: heap };
        for (slot, &segment) in
            segments.0[HEAP + 1..].iter_mut().zip(setup.image.map_or(&[][..], |image| &image.writable))
        {
            *slot = segment;
        }
        let mut node =
            Self { base, layout, pes: setup.pes, index: setup.index, segments, near, heap_alignment };
        for index in 0..count {
            node.near[index].bases[HEAP] = heaps + index * layout.stride;
            node.near[index].wake_flags = Some(&node.area(index).wake_flags);
        }
        node.near[node.index].bases = segments.0.map(|segment| segment.base);
        if let Ok(mask) = rustix::thread::sched_getaffinity(None) {
            for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)) {
                node.common().cpus[cpu / 64].fetch_or(1 << (cpu % 64), Ordering::Relaxed);
            }
        }
        Ok(node)
    }

    fn common(&self) -> &'static Common {
        // SAFETY: the file starts with it, is mapped for good, and holds only atomics there.
        unsafe { &*(self.base as *const Common) }
    }

    fn area(&self, index: usize) -> &'static PeArea {
        assert!(index < self.pes.len());
        // SAFETY: the layout has one for each PE here, mapped for good, and all of it is shareable.
        unsafe { &*((self.base + size_of::<Common>()) as *const PeArea).add(index) }
    }

    /// This PE's symmetric memory.
    pub fn segments(&self) -> Segments {
        self.segments
    }

    /// A power of two that divides the address of the heap on every PE.
    pub fn heap_alignment(&self) -> usize {
        self.heap_alignment
    }

    /// The node's PEs in order, and where their memory is.
    pub fn pes(&self) -> impl Iterator<Item = (usize, NearPe)> {
        self.pes.iter().copied().zip(self.near.iter().copied())
    }

    /// This PE's wake flags.
    pub fn wake_flags(&self) -> &'static WakeFlags {
        &self.area(self.index).wake_flags
    }

    /// This PE's end of the rings.
    ///
    /// # Safety
    /// One thread at a time polls all that this gives.
    pub unsafe fn ring_transport(&self) -> RingTransport {
        let rings: Vec<(usize, &'static Ring)> =
            self.pes.iter().enumerate().map(|(index, &pe)| (pe, &self.area(index).ring)).collect();
        RingTransport { own: rings[self.index].1, rings, woken: AtomicBool::new(false) }
    }

    /// Every PE's scratch space, one after another. An offset in this means the same on each of them.
    pub fn all_scratch(&self) -> Segment {
        Segment { base: self.base + self.layout.scratches, len: self.pes.len() * self.layout.scratch }
    }

    /// The part of that which this PE gives out.
    pub fn own_scratch(&self) -> Segment {
        Segment { base: self.all_scratch().base + self.index * self.layout.scratch, len: self.layout.scratch }
    }

    /// Whether the PEs outnumber the cores that they may use, once all of them have joined.
    pub fn is_crowded(&self) -> bool {
        let cpus: u32 = self.common().cpus.iter().map(|word| word.load(Ordering::Relaxed).count_ones()).sum();
        (cpus as usize) < self.pes.len()
    }

    /// What the node's PEs have found out about other programs on their cores.
    pub fn contention(&self) -> &'static Contention {
        &self.common().contention
    }

    /// True for the first PE of the node that sets out to end the job.
    pub fn claim_ending(&self) -> bool {
        self.common().ending.swap(1, Ordering::AcqRel) == 0
    }
}

/// Takes a file, and the index of the PE whose statics it holds.
type Take<'a> = &'a mut dyn FnMut(u64, BorrowedFd<'_>) -> io::Result<()>;
