//! `FI_MR_LOCAL`, which no software provider demands, forced on one that tolerates it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use oneside_symheap::{HEAP, Segments};

use super::{Config, Fabric, Identity, select, staging, sys};
use crate::link::{Link, Piece, Post, Tally, Transfer, Write};

#[test]
fn local_buffers_are_copied_or_registered_where_descriptors_are_demanded() {
    let config = Config { provider: Some("tcp".into()), domain: Some("lo".into()), ..Config::default() };
    let mut offer = match select::select(&config) {
        Ok(offer) => offer,
        Err(why) => return oneside_test_kit::skip(&why.to_string()),
    };
    offer.mr_bits |= sys::FI_MR_LOCAL;
    let heap = staging::map(1 << 20).unwrap();
    let mut segments = Segments::default();
    segments.0[HEAP] = staging::span(&heap);
    let identity = Identity { pe: 0, npes: 1, key_seed: 77, job: [0; 16] };
    // SAFETY: the heap is dropped after the fabric.
    let mut fabric = unsafe { Fabric::accept(offer, identity, segments) }.unwrap();
    fabric.connect(vec![fabric.card()]).unwrap();
    assert_eq!(fabric.counts().local_registrations, 2, "the bounce buffers and the inbox");

    let port = fabric.open_port(false).unwrap().unwrap();
    // Moves two pieces, and gives the number of registrations that it took.
    let run = |writing: bool, local: *mut u8, half: usize| {
        let (before, start, tally) = (fabric.counts(), Instant::now(), Arc::<Tally>::default());
        let pieces = [0, 1].map(|nth| Piece {
            local: local.wrapping_add(nth * half),
            offset: nth * 100_001,
            len: half,
        });
        let (transfer, mut posted) = (Transfer { pe: 0, segment: HEAP, pieces: &pieces }, false);
        while !(posted && tally.is_settled()) {
            assert!(start.elapsed() < Duration::from_secs(20));
            // SAFETY: the buffers outlive this loop.
            posted = posted
                || Post::Accepted
                    == unsafe {
                        if writing {
                            port.write(transfer, Write::default(), &tally)
                        } else {
                            port.read(transfer, &tally)
                        }
                    }
                    .unwrap();
            fabric.poll(&mut |_| {}).unwrap();
        }
        fabric.counts().local_registrations - before.local_registrations
    };
    for (half, registrations) in [(3, 0), (staging::MAX_COPY / 2, 0), (40_001, 2)] {
        let mut source: Vec<u8> = (0..2 * half).map(|at| ((at + half) % 251) as u8).collect();
        let mut back = vec![0; 2 * half];
        assert_eq!(run(true, source.as_mut_ptr(), half), registrations);
        assert_eq!(run(false, back.as_mut_ptr(), half), registrations);
        assert!(back == source);
    }
    assert_eq!(
        run(false, heap.as_mut_ptr().wrapping_add(1 << 19), 40_001),
        0,
        "the heap is registered already"
    );
    assert_eq!(fabric.counts().registrations, 1);
}
