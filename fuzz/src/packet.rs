//! Feeds a message endpoint packets of any content: `cargo fuzz run --sanitizer none packet`.
#![no_main]

#[path = "../../transports/tests/wire/target.rs"]
mod target;

use oneside_transports::wire::{HEADER_LEN, PacketHeader, VERSION};
use target::{SECRET, Target};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    Target::new().receive(data);
    // Again behind a valid header, since the fuzzer would spend its time on the secret and the length.
    let len = (HEADER_LEN + data.len()) as u32;
    let header =
        PacketHeader { version: VERSION, secret: SECRET, len, sequence: 1, ..PacketHeader::default() };
    Target::new().receive(&[bytemuck::bytes_of(&header), data].concat());
});
