//! Packets: nothing lost, nothing changed, and a sleeper woken.

use std::time::{Duration, Instant};
use std::{mem, thread};

use oneside_transports::ofi::Fabric;
use oneside_transports::transport::{Post, Transport};

use crate::harness::{LibfabricBuild, PATIENCE, Pe, open, pair, pattern, segments, wait};

/// Both PEs send to both at once, so that two senders fill each buffer, and poll only when refused.
pub fn flood(pe: &Pe) {
    const COUNT: usize = 1200;
    let max = pe.fabric.max_packet();
    let sizes = [1, 8, 64, 65, max, 127, 129, 255, 257, 1257, max - 1, 4096, 4097, 9001, 24, 3];
    let packet =
        |from: usize, nth: usize| pattern(from * 100 + nth, sizes[(nth + from) % sizes.len()].min(max));
    let before = pe.fabric.counts();
    for nth in 0..COUNT {
        let bytes = packet(pe.number, nth);
        for to in [pe.peer, pe.number] {
            pe.post(|| pe.fabric.send(to, &bytes));
        }
    }
    pe.until(|| pe.packets.lock().unwrap().len() >= 2 * COUNT);
    pe.barrier();
    let mut arrived = mem::take(&mut *pe.packets.lock().unwrap());
    let mut sent: Vec<_> = (0..2 * COUNT).map(|nth| packet(nth % 2, nth / 2)).collect();
    arrived.sort();
    sent.sort();
    assert!(arrived == sent, "{} of {} arrived, or some changed", arrived.len(), sent.len());

    let after = pe.fabric.counts();
    assert!((after.inject > before.inject) == pe.injects() && after.send > before.send, "{after}");
    assert_eq!(after.inject + after.send - before.inject - before.send, 2 * COUNT as u64);
    assert!(pe.fabric.send(pe.peer, &vec![0; max + 1]).is_err());
    assert!(pe.fabric.send(2, b"nobody").unwrap_err().to_string().contains("PE 2"));
}

/// A packet ends a sleep. The fastest of several tries counts, as the machine may be busy.
pub fn sleeping_receiver(pe: &Pe) {
    let mut fastest = Duration::MAX;
    for _ in 0..8 {
        pe.barrier();
        let start = Instant::now();
        if pe.number == 0 {
            thread::sleep(Duration::from_millis(3));
            pe.post(|| pe.fabric.send(1, b"wake up"));
        }
        while pe.number == 1 && pe.packets.lock().unwrap().pop().is_none() {
            assert!(start.elapsed() < PATIENCE);
            pe.fabric.sleep(PATIENCE);
            pe.poll();
        }
        fastest = fastest.min(start.elapsed());
    }
    assert!(fastest < Duration::from_millis(80), "{fastest:?}");
}

/// More senders at once than the receive buffers have room for, and then no more traffic.
#[test]
fn no_sender_is_forgotten_when_buffers_run_out() {
    const SENDERS: usize = 40;
    let Some(config) = LibfabricBuild::System.config("tcp") else { return };
    pair("packets::no_sender_is_forgotten_when_buffers_run_out", |number| {
        if number == 1 {
            return;
        }
        let segments = segments();
        let mut receiver = open(&config, 0, segments);
        let mut senders: Vec<_> = (0..SENDERS).map(|_| open(&config, 1, segments)).collect();
        // SAFETY: each address is that of a fabric with such segments.
        unsafe { receiver.connect(vec![receiver.peer_address(), senders[0].peer_address()]) }.unwrap();
        for sender in &mut senders {
            // SAFETY: each address is that of a fabric with such segments.
            unsafe { sender.connect(vec![receiver.peer_address(), sender.peer_address()]) }.unwrap();
        }
        let poll = |fabric: &Fabric| {
            let mut arrived = 0;
            fabric.poll(&mut |_| arrived += 1).unwrap();
            arrived
        };
        let mut arrived = 0;
        // The first round makes the connections, so that in the second the receiver polls only at the end.
        for (round, len) in [(1, 1), (2, receiver.max_packet())] {
            for sender in &senders {
                wait(|| {
                    sender.send(0, &vec![7; len]).unwrap() == Post::Accepted || {
                        arrived += poll(sender) + poll(&receiver);
                        false
                    }
                });
            }
            wait(|| {
                arrived += senders.iter().chain([&receiver]).map(poll).sum::<usize>();
                arrived == round * SENDERS
            });
        }
    });
}
