//! What backs this PE's heap: the kind of its pages, and the NUMA nodes that they come from.

use std::ffi::c_void;

use oneside_symheap::{HEAP, HUGE_PAGE, Paging, Segment, collapse, headroom, numa};
use oneside_transports::shm::{HeapPages, Node};
use rustix::mm::Advice;

use crate::settings::{self, Settings};

/// The pages that the settings ask for.
pub(super) fn pages(settings: &Settings) -> HeapPages {
    if settings.is(settings::HUGE_PAGES, "reserved")
        || settings.is_on(settings::SYMMETRIC_HEAP_USE_HUGE_PAGES)
    {
        HeapPages::Reserved
    } else if settings.is(settings::HUGE_PAGES, "off") {
        HeapPages::Small
    } else {
        HeapPages::Transparent
    }
}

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
pub(super) fn prepare(node: &Node, pages: HeapPages, will_be_pinned: bool) -> (Paging, Vec<String>) {
    let heap = node.segments().0[HEAP];
    let whole = Segment { len: heap.len.next_multiple_of(HUGE_PAGE), ..heap };
    let placed = numa::place(whole).map(|outcome| match outcome {
        Ok(placement) => placement.to_string(),
        Err(cause) => format!("the heap cannot be bound to a NUMA node: {cause}"),
    });
    let mut notes: Vec<_> = placed.into_iter().collect();
    let paging = match pages {
        HeapPages::Reserved => {
            // Such pages follow the policy of whoever touches them first.
            // SAFETY: the range is mapped, and this advice changes no contents.
            let _ = unsafe {
                rustix::mm::madvise(whole.base as *mut c_void, whole.len, Advice::LinuxPopulateWrite)
            };
            notes.push("the heap is in reserved huge pages".into());
            Paging::Fixed
        }
        // Pinning commits all of it anyway, and a device has far fewer pages to look up. One that
        // is too large for that is left to fail there, with a message.
        HeapPages::Transparent
            if will_be_pinned && whole.len < headroom::available() / 2 / node.pes().count() =>
        {
            // SAFETY: it is whole huge pages of the node's mapping.
            notes.push(match unsafe { collapse(whole) } {
                Ok(()) => "the heap is in huge pages".into(),
                Err(cause) => format!("the heap is in small pages, as the kernel refused huge ones: {cause}"),
            });
            Paging::Fixed
        }
        _ if will_be_pinned => Paging::Fixed,
        HeapPages::Transparent => Paging::Huge,
        HeapPages::Small => Paging::Lazy,
    };
    (paging, notes)
}
