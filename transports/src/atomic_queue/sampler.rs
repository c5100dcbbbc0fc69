//! Tells whether a context's non-fetching atomics are a stream: many, quick, and scattered.

use std::time::{Duration, Instant};

/// One operation in this many is sampled.
pub const PERIOD: u32 = 256;
/// The last samples of a stream are all this far from each other, and this soon after each other.
const SCATTER: usize = 256 << 10;
const SAMPLE_GAP: Duration = Duration::from_micros(PERIOD as u64);
/// Counting on a cache line that threads take from each other would cost more than any stream gains.
const MOST_HANDOVERS: u32 = 8;

#[inline(always)]
pub fn this_thread() -> usize {
    // SAFETY: it has no conditions.
    unsafe { libc::pthread_self() as usize }
}

/// Tells a stream from one operation in each [`PERIOD`].
#[derive(Default)]
pub struct Sampler {
    /// The latest first.
    addresses: [usize; 4],
    /// When the last was taken, and on which thread.
    last: Option<(Instant, usize)>,
    handovers: u32,
}

impl Sampler {
    /// False once threads have taken turns too often.
    pub fn is_worthwhile(&self) -> bool {
        self.handovers < MOST_HANDOVERS
    }

    /// Whether the samples up to this one show a stream.
    pub fn sample(&mut self, address: usize) -> bool {
        let (now, thread) = (Instant::now(), this_thread());
        let recent = self.last.replace((now, thread)).filter(|&(then, _)| now - then < SAMPLE_GAP);
        self.handovers += u32::from(recent.is_some_and(|(_, last)| last != thread));
        self.addresses.rotate_right(1);
        self.addresses[0] = address;
        let mut sorted = self.addresses;
        sorted.sort_unstable();
        recent.is_some() && self.is_worthwhile() && sorted.is_sorted_by(|a, b| *a != 0 && b - a >= SCATTER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether samples at these offsets, in MiB, show a stream.
    fn is_stream(offsets: [f64; 4]) -> bool {
        // A thread that loses its core between two samples rightly finds none.
        (0..100).any(|_| {
            let mut sampler = Sampler::default();
            offsets.map(|offset| sampler.sample((1 << 40) + (offset * 1048576.0) as usize))[3]
        })
    }

    #[test]
    fn only_scattered_operations_are_a_stream() {
        assert!(is_stream([900.0, 3.0, 512.0, 77.0]));
        assert!(!is_stream([0.0, 0.1, 0.3, 0.4]), "a small table");
        assert!(!is_stream([0.0, 500.0, 0.1, 500.1]), "two small tables");
        assert!(!is_stream([7.0; 4]), "one counter");
    }
}
