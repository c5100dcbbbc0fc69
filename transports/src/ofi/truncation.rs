//! Receives that really fail: the receiver's buffers are made too short for what its peer sends.

use std::time::{Duration, Instant};

use oneside_symheap::{HEAP, Segments};

use super::quirks::{ProviderQuirks, Receive};
use super::{Config, Fabric, Identity, select, staging};
use crate::transport::{Arrival, Transport};
use crate::{Result, TransportError};

/// The longest packets of the receiver, PE 0, and of the sender. They have equally many digits.
const LONGEST: [usize; 2] = [1024, 4096];
/// More than a fabric has buffers.
const ROUNDS: usize = 80;

fn open(pe: usize, segments: Segments) -> Option<Fabric> {
    let config = Config { provider: Some("tcp".into()), domain: Some("lo".into()), ..Config::default() };
    let found = select::first(&config, Ok).map_err(|why| oneside_test_kit::skip(&why.to_string()));
    let mut info = found.ok()?.opened;
    let quirks = ProviderQuirks { max_packet: LONGEST[pe], receive: Receive::Plain, ..*info.quirks };
    info.quirks = Box::leak(Box::new(quirks));
    let identity = Identity { pe, npes: 2, key_seed: 77, job: [0; 16] };
    // SAFETY: the test's heap outlives its fabrics.
    Some(unsafe { Fabric::accept(info, identity, segments) }.unwrap())
}

/// An address that claims this longest packet, since PEs that differ in that would not connect.
fn with_longest(mut address: Vec<u8>, longest: usize) -> Vec<u8> {
    let is_length = |text: &[u8]| LONGEST.iter().any(|len| text == format!(" {len}").as_bytes());
    let at = address.windows(5).position(is_length).unwrap();
    address[at + 1..][..4].copy_from_slice(longest.to_string().as_bytes());
    address
}

#[test]
fn a_buffer_whose_receive_failed_is_posted_again() {
    let (heap, mut segments) = (staging::map(1 << 20).unwrap(), Segments::default());
    segments.0[HEAP] = staging::span(&heap);
    let Some(mut receiver) = open(0, segments) else { return };
    let mut sender = open(1, segments).unwrap();
    let addresses = [receiver.peer_address(), sender.peer_address()];
    for (pe, fabric) in [&mut receiver, &mut sender].into_iter().enumerate() {
        let addresses = addresses.clone().map(|address| with_longest(address, LONGEST[pe])).into();
        // SAFETY: the addresses are those of the two fabrics, which have the same segments.
        unsafe { fabric.connect(addresses) }.unwrap();
    }

    // The provider may drop its connection after a failure, and with it later packets, so each is sent until it shows.
    let send_until = |packet: &[u8], shows: &dyn Fn(Result<Option<Vec<u8>>>) -> bool| {
        let start = Instant::now();
        for step in 0.. {
            assert!(start.elapsed() < Duration::from_secs(20), "no buffer took {} bytes", packet.len());
            if step % 64 == 0 {
                let _ = sender.send(0, packet);
            }
            let _ = sender.poll(&mut |_| {});
            let mut arrived = None;
            let polled = receiver.poll(&mut |arrival| {
                if let Arrival::Packet(bytes) = arrival {
                    arrived = Some(bytes.to_vec());
                }
            });
            if shows(polled.map(|_| arrived)) {
                return;
            }
        }
    };
    for _ in 0..ROUNDS {
        let is_truncation = |error: TransportError| error.to_string().to_lowercase().contains("trunc");
        send_until(&[0; LONGEST[1]], &|polled| polled.is_err_and(is_truncation));
    }
    let good = [7; LONGEST[0]];
    send_until(&good, &|polled| polled.is_ok_and(|arrived| arrived.is_some_and(|bytes| bytes == good)));
}
