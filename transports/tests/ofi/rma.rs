//! Writes, reads and atomics. Each step has its own part of the heap, which starts as zeros.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use oneside_symheap::{HEAP, Place};
use oneside_transports::transport::{
    CompletionCounter, Piece, Post, RmaEndpoint, Transfer, Transport, Write,
};
use oneside_transports::{Amo, AmoOp, Result, Width};

use crate::harness::{PATIENCE, Pe, pattern, wait};

const MIB: usize = 1 << 20;
const COPY: Write = Write { copy: true, data: None, fence: false, until_sent: false };

pub fn piece(bytes: &[u8], offset: usize) -> Piece {
    Piece { local: bytes.as_ptr().cast_mut(), offset, len: bytes.len() }
}

fn piece_mut(bytes: &mut [u8], offset: usize) -> Piece {
    Piece { local: bytes.as_mut_ptr(), offset, len: bytes.len() }
}

pub fn write(
    rma: &dyn RmaEndpoint,
    to: (usize, usize),
    pieces: &[Piece],
    how: Write,
    completions: &Arc<CompletionCounter>,
) -> Result<Post> {
    // SAFETY: every test keeps its buffers until the counter is settled.
    unsafe { rma.write(Transfer { pe: to.0, segment: to.1, pieces }, how, completions) }
}

fn read(
    rma: &dyn RmaEndpoint,
    from: (usize, usize),
    pieces: &[Piece],
    completions: &Arc<CompletionCounter>,
) -> Result<Post> {
    // SAFETY: every test keeps its buffers until the counter is settled.
    unsafe { rma.read(Transfer { pe: from.0, segment: from.1, pieces }, completions) }
}

fn guarded(bytes: &[u8], guard: usize) -> Vec<u8> {
    [&vec![0; guard], bytes, &vec![0; guard]].concat()
}

/// Every size class at odd alignments, at the far end of the heap and in the second segment.
pub fn sizes(pe: &Pe) {
    let mut cases = Vec::new();
    let mut offset = (4 << 30) - 64 * MIB;
    for (nth, len) in
        (0..=20).flat_map(|power| [1 << power, (1 << power) + 3]).chain([5 * MIB + 1]).enumerate()
    {
        for copy in [false, true] {
            if !copy || len <= pe.rma.limits().max_copy {
                offset += 16 + nth % 7;
                cases.push((pe.peer, HEAP, offset, len, copy));
                offset += len;
            }
        }
    }
    cases.extend([
        (pe.peer, 1, 9, 5001, false),
        (pe.number, 1, 6001, 33, true),
        (pe.number, 1, 7001, 40_000, false),
    ]);
    let (before, max, mut transfers) = (pe.fabric.counts(), pe.rma.limits().max_transfer, 0);
    for (nth, &(to, segment, offset, len, copy)) in cases.iter().enumerate() {
        let (skew, bytes) = (nth % 5 + 1, pattern(nth + to, len));
        let mut source = guarded(&bytes, skew);
        let (completions, how) = (Arc::default(), Write { copy, ..Write::default() });
        for (at, chunk) in (offset..).step_by(max).zip(source[skew..][..len].chunks(max)) {
            pe.post(|| write(&*pe.rma, (to, segment), &[piece(chunk, at)], how, &completions));
            transfers += 1;
        }
        if copy {
            source.fill(0);
        }
        pe.until(|| completions.is_settled());
        let mut back = vec![0; len + 2 * skew];
        for (at, chunk) in (offset..).step_by(max).zip(back[skew..][..len].chunks_mut(max)) {
            pe.post(|| read(&*pe.rma, (to, segment), &[piece_mut(chunk, at)], &completions));
        }
        pe.until(|| completions.is_settled());
        assert!(back == guarded(&bytes, skew), "read of {len} bytes");
    }
    pe.barrier();
    for (nth, &(_, segment, offset, len, _)) in cases.iter().enumerate() {
        assert!(
            pe.peek(segment, offset - 8, len + 16) == guarded(&pattern(nth + pe.number, len), 8),
            "write of {len}"
        );
    }
    let after = pe.fabric.counts();
    assert!(
        (after.inject_write > before.inject_write) == pe.injects() && after.write > before.write,
        "{after}"
    );
    assert_eq!(after.inject_write + after.write - before.inject_write - before.write, transfers);
    assert_eq!(after.read - before.read, transfers);
}

/// Scattered pieces, read back into the registered heap.
pub fn pieces(pe: &Pe) {
    let count = pe.rma.limits().max_pieces;
    for (round, (len, copy)) in
        [(3, true), (3, false), (700, true), (1500, false), (70_001, false)].into_iter().enumerate()
    {
        let len = len.min(pe.rma.limits().max_transfer / count - count);
        let offset = |nth: usize| (16 + round) * MIB + (count - nth) * (len + 21);
        let sources: Vec<_> = (0..count).map(|nth| pattern(round + nth, len + nth)).collect();
        let out: Vec<_> = sources.iter().enumerate().map(|(nth, bytes)| piece(bytes, offset(nth))).collect();
        let back: Vec<_> =
            out.iter().map(|piece| Piece { local: pe.at(HEAP, piece.offset + 8 * MIB), ..*piece }).collect();
        pe.run(|completions| {
            write(&*pe.rma, (pe.peer, HEAP), &out, Write { copy, ..Write::default() }, completions)
        });
        pe.run(|completions| read(&*pe.rma, (pe.peer, HEAP), &back, completions));
        pe.barrier();
        for (nth, bytes) in sources.iter().enumerate() {
            for (what, shift) in [("write", 0), ("read", 8 * MIB)] {
                let found = pe.peek(HEAP, offset(nth) + shift - 4, bytes.len() + 8);
                assert!(found == guarded(bytes, 4), "{what} of piece {nth} of {len} bytes");
            }
        }
    }
    let too_many = vec![piece(b"x", 0); count + 1];
    assert!(write(&*pe.rma, (pe.peer, HEAP), &too_many, COPY, &Arc::default()).is_err());
}

/// While the target does not poll, a write either stays incomplete or has landed.
pub fn complete_means_visible(pe: &Pe) {
    for (round, (len, copy)) in [(8, true), (3000, true), (8, false), (30_000, false)].into_iter().enumerate()
    {
        let len = len.min(pe.rma.limits().max_transfer);
        let (offset, bytes, completions) =
            ((32 + round) * MIB, pattern(round, len), Arc::<CompletionCounter>::default());
        pe.barrier();
        pe.swap(0);
        if pe.number == 0 {
            let how = Write { copy, ..Write::default() };
            pe.post(|| write(&*pe.rma, (1, HEAP), &[piece(&bytes, offset)], how, &completions));
            let start = Instant::now();
            pe.until(|| completions.is_settled() || start.elapsed() > Duration::from_millis(10));
        }
        if pe.swap(completions.is_settled().into()) == 1 && pe.number == 1 {
            assert!(pe.peek(HEAP, offset, len) == bytes, "{len} bytes were complete before they landed");
        }
        pe.until(|| completions.is_settled());
    }
}

/// Each word arrives once and whole, and only after its payload.
pub fn data_words(pe: &Pe) {
    const COUNT: usize = 200;
    let high = 0xfeed_f00d_cafe_0000 & u64::MAX >> (64 - pe.rma.limits().data_bits);
    let len = |nth: usize| [1, 8, 200, 5000, 70_000][nth % 5].min(pe.rma.limits().max_transfer);
    let offset = |nth: usize| 64 * MIB + nth * 70_001;
    let sources: Vec<_> = (0..COUNT).map(|nth| pattern(nth, len(nth))).collect();
    let (completions, mut seen, mut next) = (Arc::<CompletionCounter>::default(), Vec::new(), 0);
    pe.until(|| {
        for word in pe.words.lock().unwrap().drain(..) {
            let nth = (word ^ high) as usize;
            assert!(
                pe.peek(HEAP, offset(nth), len(nth)) == sources[nth],
                "word {nth} came before its payload"
            );
            seen.push(nth);
        }
        while next < COUNT {
            let how = Write {
                copy: next % 2 == 0 && len(next) <= 5000,
                data: Some(high | next as u64),
                fence: false,
                until_sent: false,
            };
            match write(&*pe.rma, (pe.peer, HEAP), &[piece(&sources[next], offset(next))], how, &completions)
                .unwrap()
            {
                Post::Accepted => next += 1,
                Post::Busy => return false,
            }
        }
        seen.len() >= COUNT && completions.is_settled()
    });
    pe.barrier();
    seen.sort();
    assert_eq!(seen, Vec::from_iter(0..COUNT));
    assert!(pe.words.lock().unwrap().is_empty() && pe.packets.lock().unwrap().is_empty());
    assert_eq!(pe.fabric.counts().writedata, COUNT as u64);
}

/// Where order or a fence is promised, a small write is not overwritten by the large one before it.
pub fn order(pe: &Pe) {
    let limits = pe.rma.limits();
    let large = pattern(1, if limits.fence { 300_000 } else { limits.ordered_writes.min(300_000) });
    if large.is_empty() {
        return;
    }
    let (completions, end) = (Arc::<CompletionCounter>::default(), |nth: usize| (97 + nth) * MIB);
    for nth in 0..10 {
        let how = Write { fence: nth % 2 == 0, ..COPY };
        pe.post(|| {
            write(
                &*pe.rma,
                (pe.peer, HEAP),
                &[piece(&large, end(nth) - large.len())],
                Write::default(),
                &completions,
            )
        });
        pe.post(|| write(&*pe.rma, (pe.peer, HEAP), &[piece(b"last", end(nth) - 4)], how, &completions));
    }
    pe.until(|| completions.is_settled());
    pe.barrier();
    (0..10).for_each(|nth| assert_eq!(pe.peek(HEAP, end(nth) - 4, 4), b"last"));
}

/// Every operation agrees with the CPU's, and concurrent additions all count.
pub fn atomics(pe: &Pe) {
    let atomic = |to, offset, amo, fetched, completions: &Arc<CompletionCounter>| {
        // SAFETY: `fetched` is null, or outlives the `run` that it is passed in.
        unsafe { pe.rma.atomic(to, Place { segment: HEAP, offset }, amo, fetched, false, completions) }
    };
    let add = Amo { op: AmoOp::Add, width: Width::Eight, operand: 3, compare: 0 };
    if !pe.rma.limits().atomics {
        return assert!(atomic(pe.peer, 0, add, ptr::null_mut(), &Arc::default()).is_err());
    }
    let mut models = [0u64; 2];
    for (model, (width, offset)) in models.iter_mut().zip([(Width::Four, 0), (Width::Eight, 8)]) {
        for (nth, op) in AmoOp::STANDARD.into_iter().cycle().take(32).enumerate() {
            let operand = 0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(nth as u64 + 1);
            let amo = Amo { op, width, operand, compare: *model + (nth / 8 % 2) as u64 };
            let mut fetched = [0u8; 10];
            let target = if op == AmoOp::Set { ptr::null_mut() } else { fetched[1..].as_mut_ptr() };
            pe.run(|completions| atomic(pe.peer, offset, amo, target, completions));
            // SAFETY: the model is an aligned local.
            let old = unsafe { amo.apply(ptr::from_mut(model).cast()) };
            assert_eq!(fetched[..], guarded(&old.to_le_bytes(), 1), "{amo:?}");
        }
    }
    let completions = Arc::<CompletionCounter>::default();
    for _ in 0..600 {
        pe.post(|| atomic(0, 16, add, ptr::null_mut(), &completions));
    }
    pe.until(|| completions.is_settled());
    pe.barrier();
    let sum = if pe.number == 0 { 3600u64 } else { 0 };
    assert_eq!(pe.peek(HEAP, 0, 24), [models[0], models[1], sum].map(u64::to_ne_bytes).concat());
    assert_eq!(pe.fabric.counts().atomic, 664);
}

/// 1,000 endpoints and 8 threads on a pool of 2, with progress left to a thread that sleeps between polls.
pub fn many_endpoints(pe: &Pe) {
    assert_eq!(pe.fabric.counts().endpoints_opened, 1);
    let (stop, start) = (AtomicBool::new(false), Instant::now());
    let offset = |nth: usize| 128 * MIB + nth * 100;
    let work = |thread: usize| {
        let endpoints: Vec<_> =
            (0..125).map(|nth| pe.fabric.open_rma(nth % 3 == 0).unwrap().unwrap()).collect();
        let completions = Arc::<CompletionCounter>::default();
        for (nth, rma) in (thread * 125..).zip(&endpoints) {
            let bytes = pattern(nth, 100);
            wait(|| {
                write(&**rma, (pe.peer, HEAP), &[piece(&bytes, offset(nth))], COPY, &completions).unwrap()
                    == Post::Accepted
            });
        }
        wait(|| completions.is_settled());
        let mut back = vec![[0; 100]; 125];
        for ((nth, rma), back) in (thread * 125..).zip(&endpoints).zip(&mut back) {
            wait(|| {
                read(&**rma, (pe.peer, HEAP), &[piece_mut(back, offset(nth))], &completions).unwrap()
                    == Post::Accepted
            });
        }
        wait(|| completions.is_settled());
        (thread * 125..).zip(back).for_each(|(nth, back)| assert_eq!(back[..], pattern(nth, 100)));
        endpoints
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) && start.elapsed() < PATIENCE {
                if !pe.poll() {
                    pe.fabric.sleep(Duration::from_millis(5));
                }
            }
        });
        let workers: Vec<_> = (0..8).map(|thread| scope.spawn(move || work(thread))).collect();
        let _endpoints: Vec<_> = workers.into_iter().map(|worker| worker.join().unwrap()).collect();
        pe.swap(0);
        stop.store(true, Ordering::Relaxed);
    });
    let (counts, selection) = (pe.fabric.counts(), pe.fabric.selection());
    assert_eq!((counts.ports_opened, counts.endpoints_opened), (1001, selection.slots as u64));
    assert_eq!(counts.stx_opened, if selection.stx { selection.slots as u64 } else { 0 });
}
