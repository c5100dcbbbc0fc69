//! What no software provider demands, forced on one that tolerates it: `FI_MR_LOCAL`, and short regions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use oneside_symheap::{HEAP, Segments};

use super::provider_info::ProviderInfo;
use super::quirks::{PROVIDERS, ProviderQuirks};
use super::{Config, Fabric, Identity, VerbCounts, select, staging, sys};
use crate::transport::{Arrival, CompletionCounter, Piece, Post, RmaEndpoint, Transfer, Transport, Write};

const HEAP_LEN: usize = 4 << 20;

/// A PE that is its own peer.
struct Alone {
    rma: Box<dyn RmaEndpoint>,
    fabric: Fabric,
    heap: MmapRaw,
}

impl Alone {
    fn new(alter: impl FnOnce(&mut ProviderInfo)) -> Option<Self> {
        let config = Config { provider: Some("tcp".into()), domain: Some("lo".into()), ..Config::default() };
        let found = select::first(&config, Ok).map_err(|why| oneside_test_kit::skip(&why.to_string()));
        let mut provider_info = found.ok()?.opened;
        alter(&mut provider_info);
        let (heap, mut segments) = (staging::map(HEAP_LEN).unwrap(), Segments::default());
        segments.0[HEAP] = staging::span(&heap);
        let identity = Identity { pe: 0, npes: 1, key_seed: 77, job: [0; 16] };
        // SAFETY: the heap is dropped after the fabric, whose own address is the only one.
        let fabric = unsafe {
            let mut fabric = Fabric::accept(provider_info, identity, segments).unwrap();
            fabric.connect(vec![fabric.peer_address()]).unwrap();
            fabric
        };
        Some(Self { rma: fabric.open_rma(false).unwrap().unwrap(), fabric, heap })
    }

    /// Polls until `post` is accepted.
    fn post(&self, mut post: impl FnMut() -> Post) {
        let start = Instant::now();
        while post() == Post::Busy {
            assert!(start.elapsed() < Duration::from_secs(20));
            self.fabric.poll(&mut |_| {}).unwrap();
        }
    }

    /// Moves `local` in two pieces, the second of which is at `offset`, and gives the counts after that.
    fn run(&self, writing: bool, local: &mut [u8], offset: usize) -> VerbCounts {
        let (half, base, completions) =
            (local.len() / 2, local.as_mut_ptr(), Arc::<CompletionCounter>::default());
        let pieces =
            [0, 1].map(|nth| Piece { local: base.wrapping_add(nth * half), offset: nth * offset, len: half });
        for pieces in pieces.chunks(self.rma.limits().max_pieces) {
            let transfer = Transfer { pe: 0, segment: HEAP, pieces };
            self.post(|| {
                // SAFETY: the buffer is borrowed until the counter has settled.
                unsafe {
                    if writing {
                        self.rma.write(transfer, Write::default(), &completions)
                    } else {
                        self.rma.read(transfer, &completions)
                    }
                }
                .unwrap()
            });
        }
        self.post(|| if completions.is_settled() { Post::Accepted } else { Post::Busy });
        completions.outcome().unwrap();
        self.fabric.counts()
    }

    fn holds(&self, offset: usize, bytes: &[u8]) -> bool {
        // SAFETY: the tests stay inside the heap, and the provider writes it only within a poll.
        bytes == unsafe { std::slice::from_raw_parts(self.heap.as_ptr().add(offset), bytes.len()) }
    }
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| ((at + len) % 251) as u8).collect()
}

#[test]
fn private_buffers_are_copied_or_registered_where_descriptors_are_demanded() {
    for registers in [false, true] {
        let Some(pe) = Alone::new(|provider_info| {
            provider_info.mr_bits |= sys::FI_MR_LOCAL;
            provider_info.registers_private = registers;
        }) else {
            return;
        };
        assert_eq!(pe.fabric.counts().local_registrations, 2, "the bounce buffers and the inbox");
        let large = if registers { (4, 0) } else { (0, 2) };
        for (half, expected) in
            [(3, (0, 0)), (staging::MAX_COPY / 2, (0, 0)), (40_001, (0, 2)), (900_001, large)]
        {
            let (mut source, mut back, old) = (pattern(2 * half), vec![0; 2 * half], pe.fabric.counts());
            pe.run(true, &mut source, 1_000_001);
            let new = pe.run(false, &mut back, 1_000_001);
            assert!(back == source && pe.holds(1_000_001, &source[half..]));
            assert_eq!(
                (new.local_registrations - old.local_registrations, new.bounced - old.bounced),
                expected
            );
        }
        // SAFETY: no operation names this part of the heap but as its local buffer.
        let symmetric = unsafe { std::slice::from_raw_parts_mut(pe.heap.as_mut_ptr().add(3 << 20), 600_000) };
        let (old, new) = (pe.fabric.counts(), pe.run(false, symmetric, 1_000_001));
        assert_eq!(
            (new.local_registrations, new.bounced, new.registrations),
            (old.local_registrations, old.bounced, 1)
        );
    }
}

#[test]
fn a_bounced_write_lands_whole_before_its_data_word_and_before_later_writes() {
    let Some(pe) = Alone::new(|provider_info| provider_info.mr_bits |= sys::FI_MR_LOCAL) else { return };
    let (mut source, completions, mut words) =
        (pattern(3 << 20), Arc::<CompletionCounter>::default(), Vec::new());
    let write = |bytes: &mut [u8], offset, data| {
        let pieces = &[Piece { local: bytes.as_mut_ptr(), offset, len: bytes.len() }];
        let how = Write { data, ..Write::default() };
        pe.post(|| {
            // SAFETY: the buffers outlive the counter.
            unsafe { pe.rma.write(Transfer { pe: 0, segment: HEAP, pieces }, how, &completions) }.unwrap()
        });
    };
    write(&mut source, 0, Some(7));
    let start = Instant::now();
    while !completions.is_settled() || words.is_empty() {
        assert!(start.elapsed() < Duration::from_secs(20));
        let mut sink = |arrival: Arrival<'_>| match arrival {
            Arrival::Data(word) => words.push((word, pe.holds(0, &source))),
            other => panic!("{other:?}"),
        };
        pe.fabric.poll(&mut sink).unwrap();
    }
    assert_eq!(words, [(7, true)]);

    let (mut last, end) = (*b"overwritten", source.len() - 11);
    write(&mut source, 0, None);
    write(&mut last, end, None);
    pe.post(|| if completions.is_settled() { Post::Accepted } else { Post::Busy });
    assert!(pe.holds(0, &source[..end]) && pe.holds(end, &last));
}

#[test]
fn a_segment_that_is_too_long_for_one_region_takes_several() {
    let tcp = PROVIDERS.iter().find(|row| row.name == "tcp").unwrap();
    let short = ProviderQuirks { max_region: 3 << 19, max_transfer: 1 << 19, max_pieces: 1, ..*tcp };
    let Some(pe) = Alone::new(|provider_info| provider_info.quirks = Box::leak(Box::new(short))) else {
        return;
    };
    assert_eq!(pe.fabric.counts().registrations, 4);
    for offset in [(1 << 20) - 1, 1 << 20, (3 << 20) - 77, HEAP_LEN - (1 << 19)] {
        let (mut source, mut back) = (pattern(1 << 20), vec![0; 1 << 20]);
        source[offset % 1000] ^= 1;
        pe.run(true, &mut source, offset);
        pe.run(false, &mut back, offset);
        assert!(back == source && pe.holds(offset, &source[1 << 19..]), "at {offset}");
    }
}
