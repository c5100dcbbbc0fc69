//! A message endpoint with two small segments between guard bytes, and a transport that hands it one given packet.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use oneside_symheap::{Segment, Segments};
use oneside_transports::endpoint::{EndpointSetup, MessageEndpoint, MessageHandler};
use oneside_transports::transport::{Arrival, Post, RmaEndpoint, Transport};
use oneside_transports::wait::{Backoff, WakeFlags};
use oneside_transports::wire::{MessageHeader, PacketRules};
use oneside_transports::{Result, TransportError};

pub const SECRET: u64 = 0x5ec2_e75e_c2e7_5ec2;
pub const SEGMENT_LEN: usize = 1024;
const WORDS: usize = SEGMENT_LEN / 8;
const FILL: u64 = 0x1111_1111_1111_1111;

#[derive(Default)]
struct Feed(Mutex<Vec<u8>>);

impl Transport for Feed {
    fn max_packet(&self) -> usize {
        4096
    }
    fn send(&self, _: usize, packet: &[u8]) -> Result<Post> {
        assert!(packet.len() <= self.max_packet());
        Ok(Post::Accepted)
    }
    fn poll(&self, sink: &mut dyn FnMut(Arrival<'_>)) -> Result<bool> {
        sink(Arrival::Packet(&self.0.lock().unwrap()));
        Ok(true)
    }
    fn sleep(&self, _: Duration) {}
    fn open_rma(&self, _: bool) -> Result<Option<Box<dyn RmaEndpoint>>> {
        Ok(None)
    }
}

impl MessageHandler for Feed {
    fn deliver(&self, _: usize, _: MessageHeader, _: Vec<u8>) {}
    fn fail(&self, error: TransportError) -> ! {
        panic!("{error}")
    }
}

pub struct Target {
    /// Guard, segment, guard, segment, guard.
    memory: Vec<u64>,
    segments: Segments,
}

impl Target {
    pub fn new() -> Self {
        let (mut memory, mut segments) = (vec![FILL; 5 * WORDS], Segments::default());
        for index in 0..2 {
            let base = memory.as_mut_ptr() as usize + (2 * index + 1) * SEGMENT_LEN;
            segments.0[index] = Segment { base, len: SEGMENT_LEN };
        }
        Self { memory, segments }
    }

    #[allow(dead_code, reason = "the fuzzer shares this file")]
    pub fn rules(&self) -> PacketRules {
        PacketRules { secret: SECRET, npes: 2, max_payload: 4000, segments: self.segments }
    }

    /// Whether the packet was accepted, and whether memory changed.
    pub fn receive(self, packet: &[u8]) -> (bool, bool) {
        static WAKE_FLAGS: LazyLock<WakeFlags> = LazyLock::new(WakeFlags::default);
        let feed = Arc::new(Feed(Mutex::new(packet.to_vec())));
        let (segments, handler) = (self.segments, feed.clone());
        let setup = EndpointSetup {
            pe: 1,
            npes: 2,
            secret: SECRET,
            segments,
            wake_flags: &WAKE_FLAGS,
            backoff: Backoff::ALONE,
            handler,
        };
        // SAFETY: the memory outlives the one poll, is unreferenced during it, and `poll` does not call `fail`.
        let endpoint = unsafe { MessageEndpoint::new(feed, setup) };
        let accepted = endpoint.poll().is_ok() && endpoint.foreign_packets() == 0;

        let changed = |part: &[u64]| part.iter().any(|&word| word != FILL);
        assert!(!self.memory.chunks(WORDS).step_by(2).any(changed), "a guard was written");
        assert!(accepted || !changed(&self.memory), "a refused packet changed memory");
        (accepted, changed(&self.memory))
    }
}
