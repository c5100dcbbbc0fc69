//! The pages behind a PE's heap, in chunks of a huge page.
//!
//! Shared memory gets huge pages by itself on few systems, but `MADV_COLLAPSE` makes them on any. That commits
//! the memory, which a sparse program cannot afford. So a large block gets them at once only within a share of
//! the node's free memory, and any other chunk once it is nearly full. Freed chunks are kept for reuse up to a
//! bound, and the oldest are given back.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::Thread;
use std::time::{Duration, Instant};
use std::{fmt, io};

use oneside_process::descriptors::StdioReserved;
use oneside_process::{NoCancel, thread};
use parking_lot::Mutex;

use crate::dump::Dumped;
use crate::memory::{HUGE_PAGE as CHUNK, zero};
use crate::{Segment, discard, headroom, page_size};

// From `<linux/mman.h>`, since Linux 6.1.
const MADV_COLLAPSE: c_int = 25;
/// From this size a block gets huge pages before it is touched. Programs keep smaller buffers that they never use.
const LARGE_BLOCK: usize = 16 << 20;
/// A node's PEs commit at most one part in this many of its free memory so.
const COMMITTED_SHARE: usize = 5;
/// The most freed memory that a PE keeps. Its node's PEs keep at most one part in so many of the free memory.
const MOST_KEPT: usize = 256 << 20;
const KEPT_SHARE: usize = 8;
/// What may be kept without asking how much is free.
const SURELY_KEPT: usize = 8 << 20;
/// From this size zeroing drops small pages rather than writes them.
const PUNCHED: usize = 256 << 10;
/// With fewer chunks of small pages than this, no thread looks for full ones.
const WORTH_PROMOTING: usize = 4;
/// The pause between its looks, which doubles while they find nothing.
const PAUSES: Range<Duration> = Duration::from_millis(20)..Duration::from_secs(2);

/// What may be done to a heap's pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Paging {
    /// They become huge where that pays.
    Huge,
    /// None is allocated before it is touched.
    Lazy,
    /// They stay as they are: a device holds them, or they were reserved.
    Fixed,
}

#[derive(Clone, Copy, Default)]
struct Chunk {
    /// The blocks that overlap it.
    blocks: u32,
    is_huge: bool,
    /// Whether it was given its pages before they were touched.
    is_committed: bool,
    /// If it has no block and is kept: when it lost the last, by a count of frees.
    freed_at: Option<u64>,
}

struct PageState {
    heap: Segment,
    paging: Paging,
    /// The PEs of the node.
    sharers: usize,
    chunks: Vec<Chunk>,
    dumped: Dumped,
    frees: u64,
    kept: usize,
    most_kept: Option<usize>,
    committed: usize,
    /// How many chunks have been made huge, and why the kernel last refused.
    collapsed: usize,
    refusal: Option<io::Error>,
}

/// The pages of one heap. It is told of each block, by its offsets.
pub struct Pages {
    state: Arc<Mutex<PageState>>,
    promoter: OnceLock<Option<Thread>>,
}

fn chunks_of(offsets: &Range<usize>) -> Range<usize> {
    offsets.start / CHUNK..offsets.end.max(offsets.start + 1).div_ceil(CHUNK)
}

/// The runs of neighbours among sorted `indices`.
fn runs(indices: &[usize]) -> impl Iterator<Item = Range<usize>> {
    indices.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len())
}

fn available() -> usize {
    let _guards = (NoCancel::new(), StdioReserved::new());
    headroom::available()
}

/// Gives the kernel advice that changes no contents, about addresses that it checks.
fn advise(span: Segment, advice: c_int) -> io::Result<()> {
    assert!(matches!(advice, MADV_COLLAPSE | libc::MADV_POPULATE_READ));
    // SAFETY: neither advice changes what any address holds.
    match unsafe { libc::madvise(span.base as *mut c_void, span.len, advice) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Backs `span`, which is whole chunks of a [`FileMapping`](crate::FileMapping), with huge pages. It keeps what it holds.
pub fn collapse(span: Segment) -> io::Result<()> {
    for base in (span.base..span.end()).step_by(CHUNK) {
        // The kernel wants one page there already, and takes the huge one from that one's NUMA node. A prime
        // step between them lets a policy that interleaves reach every node. A load would fault on a guard page.
        let page = base / CHUNK * 509 % (CHUNK / page_size());
        advise(Segment { base: base + page * page_size(), len: page_size() }, libc::MADV_POPULATE_READ)?;
    }
    let is_transient = |cause: &io::Error| cause.kind() == io::ErrorKind::WouldBlock;
    advise(span, MADV_COLLAPSE)
        .or_else(|cause| if is_transient(&cause) { advise(span, MADV_COLLAPSE) } else { Err(cause) })
}

/// How many pages of `span` are in memory, whichever PE has touched them.
fn resident_pages(span: Segment) -> usize {
    let mut marks = [0u8; CHUNK / 4096];
    assert!(span.len <= CHUNK);
    // SAFETY: there is a mark for each page of a chunk, and the call only reads the page tables.
    unsafe { libc::mincore(span.base as *mut c_void, span.len, marks.as_mut_ptr()) };
    marks[..span.len / page_size()].iter().filter(|&mark| mark & 1 == 1).count()
}

impl PageState {
    fn span(&self, chunks: Range<usize>) -> Segment {
        let start = chunks.start * CHUNK;
        Segment { base: self.heap.base + start, len: self.heap.len.min(chunks.end * CHUNK) - start }
    }

    /// Whether `index` is in use, and could become huge.
    fn is_small(&self, index: usize) -> bool {
        let is_whole = (index + 1) * CHUNK <= self.heap.len;
        self.paging == Paging::Huge
            && is_whole
            && self.chunks.get(index).is_some_and(|chunk| chunk.blocks > 0 && !chunk.is_huge)
    }

    fn make_huge(&mut self, chunks: Range<usize>) {
        match collapse(self.span(chunks.clone())) {
            Ok(()) => {
                self.collapsed += chunks.len();
                self.chunks[chunks].iter_mut().for_each(|chunk| chunk.is_huge = true);
            }
            Err(cause) => {
                // Only a kernel that does not know the advice refuses it for no bytes.
                if advise(self.span(0..0), MADV_COLLAPSE).is_err() {
                    self.paging = Paging::Lazy;
                }
                self.refusal = Some(cause);
            }
        }
    }

    /// Gives all of `chunks` huge pages now, or none.
    fn commit(&mut self, chunks: Range<usize>) {
        let small: Vec<_> = chunks.filter(|&index| self.is_small(index)).collect();
        if small.is_empty()
            || (self.committed + small.len()) * CHUNK > available() / COMMITTED_SHARE / self.sharers
        {
            return;
        }
        for &index in &small {
            self.committed += usize::from(!std::mem::replace(&mut self.chunks[index].is_committed, true));
        }
        runs(&small).for_each(|run| self.make_huge(run));
    }

    /// # Safety
    /// Nobody uses the bytes at these offsets.
    unsafe fn zero(&self, offsets: Range<usize>) {
        let chunks = chunks_of(&offsets);
        let mut start = offsets.start;
        for run in self.chunks[chunks].chunk_by(|a, b| a.is_huge == b.is_huge) {
            let len = offsets.end.min((start / CHUNK + run.len()) * CHUNK) - start;
            let address = (self.heap.base + start) as *mut u8;
            // SAFETY: the run is part of the caller's range, in the heap's mapping.
            unsafe {
                if run[0].is_huge || len < PUNCHED || self.paging == Paging::Fixed {
                    address.write_bytes(0, len);
                } else {
                    zero(address, len);
                }
            }
            start += len;
        }
    }

    /// Gives back the oldest of the kept chunks, if there are too many.
    fn trim(&mut self) {
        if self.kept * CHUNK <= SURELY_KEPT || self.paging == Paging::Fixed {
            return;
        }
        let sharers = self.sharers;
        let most = *self
            .most_kept
            .get_or_insert_with(|| (available() / KEPT_SHARE / sharers).clamp(SURELY_KEPT, MOST_KEPT))
            / CHUNK;
        if self.kept <= most {
            return;
        }
        // Of one block, the start is likeliest to be used again.
        let mut kept: Vec<_> =
            (0..self.chunks.len()).rev().filter(|&index| self.chunks[index].freed_at.is_some()).collect();
        kept.sort_by_key(|&index| self.chunks[index].freed_at);
        kept.truncate(self.kept - most);
        kept.sort_unstable();
        for run in runs(&kept) {
            let span = self.span(run.clone());
            // SAFETY: no block overlaps a kept chunk.
            unsafe { discard(span.base as *mut u8, span.len) };
            self.committed -= self.chunks[run.clone()].iter().filter(|chunk| chunk.is_committed).count();
            self.chunks[run].fill(Chunk::default());
        }
        self.kept = most;
    }

    /// Makes chunk `index` huge if it is nearly full, and says whether it was. Most are seen not to be by one
    /// page, a different one in each `look`.
    fn promote(&mut self, index: usize, look: usize) -> bool {
        if !self.is_small(index) {
            return false;
        }
        let (span, pages) = (self.span(index..index + 1), CHUNK / page_size());
        let sample =
            Segment { base: span.base + (pages - 1 + 197 * look) % pages * page_size(), len: page_size() };
        let is_full = resident_pages(sample) == 1 && resident_pages(span) >= pages / 8 * 7;
        if is_full {
            self.make_huge(index..index + 1);
        }
        is_full
    }
}

/// Looks for full chunks for as long as the heap lasts, in at most a hundredth of the time while it finds none.
fn keep_promoting(state: &Weak<Mutex<PageState>>) {
    let (mut pause, mut first) = (PAUSES.start, 0);
    for look in 0.. {
        let asleep = Instant::now();
        std::thread::sleep(PAUSES.start);
        std::thread::park_timeout(pause - PAUSES.start);
        let Some(state) = state.upgrade() else { return };
        let (start, count) = (Instant::now(), state.lock().chunks.len());
        let was_woken = start - asleep < pause;
        let mut found = false;
        for index in (first..count).chain(0..first) {
            let mut state = state.lock();
            if state.promote(index, look) {
                found |= state.chunks[index].is_huge;
                // Memory may be short or in pieces, and then each try is slow. The next look goes on from here.
                if !state.chunks[index].is_huge {
                    first = index + 1;
                    break;
                }
            }
        }
        pause = if found || was_woken { PAUSES.start } else { PAUSES.end.min(2 * pause) };
        if !found {
            std::thread::sleep((100 * start.elapsed()).min(PAUSES.end).saturating_sub(pause));
        }
    }
}

impl Pages {
    /// For an empty heap, on a node of `sharers` PEs.
    ///
    /// # Safety
    /// The heap starts on a huge page of a [`FileMapping`](crate::FileMapping) that outlasts the process, and only its blocks
    /// are ever used.
    pub unsafe fn new(heap: Segment, paging: Paging, sharers: usize) -> Self {
        let state = PageState {
            heap,
            paging,
            sharers,
            chunks: Vec::new(),
            dumped: Dumped::new(heap),
            frees: 0,
            kept: 0,
            most_kept: None,
            committed: 0,
            collapsed: 0,
            refusal: None,
        };
        Self { state: Arc::new(Mutex::new(state)), promoter: OnceLock::new() }
    }

    /// These offsets are now a block, which is `zeroed` on request.
    ///
    /// # Safety
    /// They are in the heap, and if they are to be zeroed, nobody uses them yet.
    pub unsafe fn occupy(&self, offsets: Range<usize>, zeroed: bool) {
        let (mut guard, chunks) = (self.state.lock(), chunks_of(&offsets));
        let state = &mut *guard;
        let grows = chunks.end > state.chunks.len();
        if grows {
            state.chunks.resize(chunks.end, Chunk::default());
        }
        for chunk in &mut state.chunks[chunks.clone()] {
            chunk.blocks += 1;
            state.kept -= usize::from(chunk.freed_at.take().is_some());
        }
        state.dumped.include(offsets.clone());
        if zeroed {
            // SAFETY: the bytes are in the heap, and nobody uses them yet.
            unsafe { state.zero(offsets.clone()) };
        }
        if offsets.len() >= LARGE_BLOCK {
            state.commit(chunks.clone());
        }
        if (grows || chunks.len() > 1)
            && state.chunks.len() >= WORTH_PROMOTING
            && chunks.into_iter().any(|index| state.is_small(index))
        {
            self.wake_promoter();
        }
    }

    #[cold]
    fn wake_promoter(&self) {
        let state = Arc::downgrade(&self.state);
        let start = || Some(thread::spawn("pages", move || keep_promoting(&state)).ok()?.thread().clone());
        self.promoter.get_or_init(start).as_ref().inspect(|promoter| promoter.unpark());
    }

    /// These offsets are no longer a block.
    ///
    /// # Safety
    /// They were one, and no PE uses them any more unless another block has them.
    pub unsafe fn vacate(&self, offsets: Range<usize>) {
        let state = &mut *self.state.lock();
        state.frees += 1;
        let chunks = chunks_of(&offsets);
        for chunk in &mut state.chunks[chunks.clone()] {
            chunk.blocks -= 1;
            if chunk.blocks == 0 {
                chunk.freed_at = Some(state.frees);
                state.kept += 1;
            }
        }
        if offsets.len() >= LARGE_BLOCK {
            let free: Vec<_> = chunks.filter(|&index| state.chunks[index].blocks == 0).collect();
            runs(&free).for_each(|run| state.dumped.exclude(run.start * CHUNK..run.end * CHUNK));
        }
        state.trim();
    }

    /// Gives every page back.
    ///
    /// # Safety
    /// No PE uses the heap.
    pub unsafe fn clear(&self) {
        let state = &mut *self.state.lock();
        state.dumped.exclude(0..usize::MAX);
        (state.chunks, state.kept, state.committed) = (Vec::new(), 0, 0);
        if state.paging != Paging::Fixed {
            // SAFETY: the heap is mapped, and nobody uses it.
            unsafe { discard(state.heap.base as *mut u8, state.heap.len) };
        }
    }
}

impl fmt::Display for Pages {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = self.state.lock();
        write!(out, "{} MiB of the heap were made huge pages", (state.collapsed * CHUNK) >> 20)?;
        state
            .refusal
            .as_ref()
            .map_or(Ok(()), |cause| write!(out, "; small pages served where the kernel refused: {cause}"))
    }
}
