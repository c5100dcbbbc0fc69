//! Notices a change to the source of a non-blocking put before its quiet.
//!
//! A put that carries a signal, or that a fence follows, can be proved delivered by the target's answer,
//! and programs then reuse its source. Such a source is watched only until the put is let go, before
//! which there can be no answer. Any other is watched until quiet.

use oneside_transports::{Result, Shape, TransportError, copy};

/// Beyond this, sources are compared early and forgotten.
const MOST_BYTES: usize = 16 << 20;
const MOST_SOURCES: usize = 1 << 16;

/// The local side of a put to `pe`.
#[derive(Clone, Copy)]
pub struct PutSource {
    pub address: usize,
    pub shape: Shape,
    pub pe: usize,
}

impl PutSource {
    /// The first difference from the packed bytes that it had.
    ///
    /// # Safety
    /// It is readable.
    unsafe fn change(self, sent: &[u8]) -> Option<TransportError> {
        const CHUNK: usize = 512;
        let mut buffer = [0; CHUNK];
        for (index, block) in sent.chunks(self.shape.block).enumerate() {
            let start = self.address.wrapping_add_signed(index as isize * self.shape.local_stride);
            for (address, was) in (start..).step_by(CHUNK).zip(block.chunks(CHUNK)) {
                let now = &mut buffer[..was.len()];
                // SAFETY: the chunk is inside the source, which is readable. It is copied because the program
                // may be writing it.
                unsafe { copy::bytes(now.as_mut_ptr(), address as *const u8, now.len()) };
                if now != was {
                    let at = (0..was.len()).find(|&at| now[at] != was[at])?;
                    let (was, now) = (was[at], now[at]);
                    return Some(TransportError::SourceChanged {
                        pe: self.pe,
                        address: address + at,
                        was,
                        now,
                    });
                }
            }
        }
        None
    }
}

/// The sources of one context's puts that have been let go and are still lent.
#[derive(Default)]
pub struct PutSources {
    /// Each with the index in `sent` of the bytes that it had.
    lent: Vec<(PutSource, usize)>,
    sent: Vec<u8>,
    /// Kept for the next quiet, which has a caller to tell.
    finding: Option<TransportError>,
}

impl PutSources {
    /// A put of `data` from `source` is being let go.
    ///
    /// # Safety
    /// The source is readable now and, unless its delivery is `provable`, until it is given back.
    pub unsafe fn sent(&mut self, source: PutSource, data: &[u8], provable: bool) {
        if provable {
            // SAFETY: the source is readable now.
            self.finding = self.finding.take().or_else(|| unsafe { source.change(data) });
            return;
        }
        if self.sent.len() >= MOST_BYTES || self.lent.len() >= MOST_SOURCES {
            self.give_back(|_| true);
        }
        self.lent.push((source, self.sent.len()));
        self.sent.extend_from_slice(data);
    }

    /// Compares the sources of puts to the `chosen` PEs for the last time.
    pub fn give_back(&mut self, chosen: impl Fn(usize) -> bool) {
        for (source, at) in self.lent.extract_if(.., |(source, _)| chosen(source.pe)) {
            let sent = &self.sent[at..][..source.shape.bytes()];
            // SAFETY: `sent` kept only a source that is readable until it is given back, which is now.
            self.finding = self.finding.take().or_else(|| unsafe { source.change(sent) });
        }
        if self.lent.is_empty() {
            self.sent.clear();
        }
    }

    /// The first change since the last call.
    pub fn verdict(&mut self) -> Result<()> {
        self.finding.take().map_or(Ok(()), Err)
    }
}
