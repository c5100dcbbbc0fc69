//! What backs this PE's heap: the kind of its pages, and the NUMA nodes that they come from.

use std::ffi::c_void;

use oneside_symheap::{HEAP, HUGE_PAGE, Paging, Segment, collapse, headroom, numa};
use oneside_transports::shm::{HeapPages, Node};
use rustix::io::Errno;
use rustix::mm::Advice;

use crate::error::Result;

/// The largest default heap for which a node of so many PEs has such pages, if each needs `extra` bytes more.
pub(super) fn largest(pages: HeapPages, sharers: usize, extra: usize) -> usize {
    match pages {
        HeapPages::Reserved => {
            (headroom::reserved_pages() / sharers * HUGE_PAGE).saturating_sub(extra).max(HUGE_PAGE)
        }
        _ => usize::MAX,
    }
}

/// Readies a heap that nobody has touched. Gives what may be done to its pages later, and notes for `SHMEM_DEBUG`.
pub(super) fn prepare(node: &Node, pages: HeapPages, will_be_pinned: bool) -> Result<(Paging, Vec<String>)> {
    let heap = node.segments().0[HEAP];
    let whole = Segment { len: heap.len.next_multiple_of(HUGE_PAGE), ..heap };
    let placed = numa::place(whole).map(|outcome| match outcome {
        Ok(placement) => placement.to_string(),
        Err(cause) => format!("the heap cannot be bound to a NUMA node: {cause}"),
    });
    let mut notes: Vec<_> = placed.into_iter().collect();
    let paging = match pages {
        HeapPages::Reserved => {
            take_reserved(whole)?;
            notes.push("the heap is in reserved huge pages".into());
            Paging::Fixed
        }
        // Pinning commits all of it anyway, and a device has far fewer pages to look up. One that
        // is too large for that is left to fail there, with a message.
        HeapPages::Transparent
            if will_be_pinned && whole.len < headroom::available() / 2 / node.pes().count() =>
        {
            notes.push(match collapse(whole) {
                Ok(()) => "the heap is in huge pages".into(),
                Err(cause) => format!("the heap is in small pages, as the kernel refused huge ones: {cause}"),
            });
            Paging::Fixed
        }
        _ if will_be_pinned => Paging::Fixed,
        HeapPages::Transparent => Paging::Huge,
        HeapPages::Small => Paging::Lazy,
    };
    Ok((paging, notes))
}

/// Allocates the reserved pages of `heap`. Left to the first touch, they would follow that PE's NUMA policy, and
/// one that cannot be had would raise SIGBUS.
fn take_reserved(heap: Segment) -> Result<()> {
    // SAFETY: the range is mapped, and this advice changes no contents.
    match unsafe { rustix::mm::madvise(heap.base as *mut c_void, heap.len, Advice::LinuxPopulateWrite) } {
        Err(Errno::FAULT | Errno::NOMEM) => Err(oneside_transports::TransportError::Setup(format!(
            "the heap needs {} reserved huge pages of 2 MiB, and the process's cgroup or NUMA policy allows fewer; \
             lower SHMEM_SYMMETRIC_SIZE, or do without reserved pages",
            heap.len / HUGE_PAGE
        ))
        .into()),
        // Linux before 5.14 does not know the advice.
        _ => Ok(()),
    }
}
