//! How fast one rail carries chunks to one peer, judged only by the time for which it had any.

use std::time::{Duration, Instant};

const SMALLEST_CHUNK: usize = 32 << 10;
const LARGEST_CHUNK: usize = 1 << 20;
/// A chunk is sized to take this long.
const CHUNK_TIME: Duration = Duration::from_millis(3);
/// The past loses half its weight each time this much has been measured.
const MEMORY: Duration = Duration::from_millis(200);
/// Less than this measures latency.
const SMALLEST_SAMPLE: usize = 4 << 10;

#[derive(Clone)]
pub struct Speed {
    bytes: usize,
    busy: Duration,
    last_completion: Option<Instant>,
}

impl Speed {
    /// The guess for a rail that has carried nothing: slow, so that its first chunks are small.
    pub const UNKNOWN: Self = Self { bytes: SMALLEST_CHUNK, busy: CHUNK_TIME, last_completion: None };

    /// A chunk of `len` bytes, posted at `started`, has just completed.
    pub fn record(&mut self, len: usize, started: Instant) {
        if len < SMALLEST_SAMPLE {
            return;
        }
        let now = Instant::now();
        self.busy += now - self.last_completion.replace(now).map_or(started, |last| last.max(started));
        self.bytes += len;
        while self.busy > MEMORY {
            (self.bytes, self.busy) = (self.bytes.div_ceil(2), self.busy / 2);
        }
    }

    /// The nanoseconds that `bytes` would take.
    pub fn time(&self, bytes: usize) -> u64 {
        (bytes as f64 * self.busy.as_nanos() as f64 / self.bytes as f64) as u64
    }

    /// The size of chunk that suits it, in whole pages.
    pub fn chunk(&self) -> usize {
        let bytes = (self.bytes as f64 * CHUNK_TIME.div_duration_f64(self.busy)) as usize;
        // A shaped link lets its first bytes through at full speed, so few of them prove little.
        bytes.min(self.bytes / 8).clamp(SMALLEST_CHUNK, LARGEST_CHUNK).next_multiple_of(SMALLEST_SAMPLE)
    }
}
