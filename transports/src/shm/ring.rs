//! The transport between near PEs, for what a store cannot do: a ring of 64-byte cells per PE.
//!
//! Any PE writes and only the owner reads. A packet takes consecutive cells, and its first word, the
//! length, is written last. The reader zeroes the first word of each cell before it gives that back.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::time::Duration;

use crate::Result;
use crate::transport::{Arrival, Post, RmaEndpoint, Transport};
use crate::wait::WakeFlag;

const CELL: usize = 64;
const BYTES: usize = 256 << 10;
const MAX_PACKET: usize = (16 << 10) + 2 * CELL;
/// In place of a length: the rest of the ring is skipped, so that no packet wraps around.
const SKIP: u64 = u64::MAX;

#[repr(C, align(128))]
struct Line<T>(T);

/// One PE's ring. Zeros are an empty one.
#[repr(C)]
pub(super) struct Ring {
    /// Bytes ever claimed by writers, and ever given back by the reader.
    claimed: Line<AtomicU64>,
    released: Line<AtomicU64>,
    wake_flag: Line<WakeFlag>,
    cells: UnsafeCell<[u8; BYTES]>,
}

// SAFETY: each cell belongs to one thread at a time, as the counters and the length words decide.
unsafe impl Sync for Ring {}

impl Ring {
    fn cell(&self, position: u64) -> *mut u8 {
        self.cells.get().cast::<u8>().wrapping_add(position as usize % BYTES)
    }

    fn length_word(&self, position: u64) -> &AtomicU64 {
        // SAFETY: positions are multiples of the cell size, so this is the aligned start of a cell.
        unsafe { AtomicU64::from_ptr(self.cell(position).cast()) }
    }

    fn push(&self, packet: &[u8]) -> Post {
        let size = footprint(packet.len());
        let mut skipped = 0;
        let claim = |start| {
            let left = BYTES as u64 - start % BYTES as u64;
            skipped = if size > left { left } else { 0 };
            let end = start + skipped + size;
            (end <= self.released.0.load(Ordering::Acquire) + BYTES as u64).then_some(end)
        };
        let Ok(start) = self.claimed.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim) else {
            return Post::Busy;
        };
        // SAFETY: the claim made these cells this thread's, and they do not wrap around.
        unsafe { self.cell(start + skipped).add(8).copy_from_nonoverlapping(packet.as_ptr(), packet.len()) };
        self.length_word(start + skipped).store(packet.len() as u64, Ordering::Release);
        if skipped > 0 {
            self.length_word(start).store(SKIP, Ordering::Release);
        }
        Post::Accepted
    }

    fn wake_reader(&self) {
        // It sleeps for long, so this wake-up must not be missed.
        fence(Ordering::SeqCst);
        self.wake_flag.0.notify();
    }

    fn is_empty(&self) -> bool {
        self.length_word(self.released.0.load(Ordering::Relaxed)).load(Ordering::Relaxed) == 0
    }

    /// Hands `sink` the next packet, if there is one. One thread at a time calls this.
    fn pop(&self, sink: &mut dyn FnMut(Arrival<'_>)) -> bool {
        let start = self.released.0.load(Ordering::Relaxed);
        let left = BYTES as u64 - start % BYTES as u64;
        let size = match self.length_word(start).load(Ordering::Acquire) {
            0 => return false,
            SKIP => left,
            len => {
                let len = len.min(left - 8) as usize;
                // SAFETY: the writer is done with these cells, which are inside the ring, and no other
                // can claim them before they are released below.
                sink(Arrival::Packet(unsafe { std::slice::from_raw_parts(self.cell(start).add(8), len) }));
                footprint(len)
            }
        };
        for position in (start..start + size).step_by(CELL) {
            self.length_word(position).store(0, Ordering::Relaxed);
        }
        self.released.0.store(start + size, Ordering::Release);
        true
    }
}

fn footprint(len: usize) -> u64 {
    (8 + len).next_multiple_of(CELL) as u64
}

/// This PE's end of the rings of its node.
pub struct RingTransport {
    pub(super) own: &'static Ring,
    /// The node's PEs in order, and their rings.
    pub(super) rings: Vec<(usize, &'static Ring)>,
    pub(super) woken: std::sync::atomic::AtomicBool,
}

impl RingTransport {
    #[inline]
    fn push(&self, pe: usize, packet: &[u8], wakes: bool) -> Post {
        assert!((1..=MAX_PACKET).contains(&packet.len()));
        let index =
            self.rings.binary_search_by_key(&pe, |&(pe, _)| pe).expect("only near PEs are routed here");
        let ring = self.rings[index].1;
        let post = ring.push(packet);
        // A ring may be full of packets that woke nobody.
        if wakes || matches!(post, Post::Busy) {
            ring.wake_reader();
        }
        post
    }
}

impl Transport for RingTransport {
    fn max_packet(&self) -> usize {
        MAX_PACKET
    }

    fn send(&self, pe: usize, packet: &[u8]) -> Result<Post> {
        Ok(self.push(pe, packet, true))
    }

    fn send_without_waking(&self, pe: usize, packet: &[u8]) -> Result<Post> {
        Ok(self.push(pe, packet, false))
    }

    fn poll(&self, sink: &mut dyn FnMut(Arrival<'_>)) -> Result<bool> {
        // Bounded, so that a flood does not hold back the acknowledgements.
        Ok((0..16).take_while(|_| self.own.pop(sink)).count() > 0)
    }

    fn sleep(&self, timeout: Duration) {
        // Only a long sleep is cut short, or a full ring would be retried without pause.
        let woken = || self.woken.swap(false, Ordering::Relaxed) && timeout > Duration::from_millis(10);
        self.own.wake_flag.0.sleep(timeout, || woken() || !self.own.is_empty());
    }

    fn wake(&self) {
        self.woken.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.own.wake_flag.0.notify();
    }

    fn open_rma(&self, _: bool) -> Result<Option<Box<dyn RmaEndpoint>>> {
        Ok(None)
    }
}
