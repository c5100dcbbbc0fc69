//! The buffers of an all-to-all.

use oneside_transports::copy;

/// A run of strided elements for each PE.
#[derive(Clone, Copy)]
pub struct Runs {
    pub base: *mut u8,
    pub count: usize,
    pub size: usize,
    /// In elements.
    pub stride: usize,
}

impl Runs {
    /// The buffer from the run of `rank` on.
    pub fn run(self, rank: usize) -> Self {
        Self { base: self.base.wrapping_add(rank * self.count * self.stride * self.size), ..self }
    }

    /// The bytes from the first element to the end of the last, in `runs` runs.
    pub fn span(self, runs: usize) -> usize {
        (runs * self.count).checked_sub(1).map_or(0, |last| (last * self.stride + 1) * self.size)
    }

    /// Copies the first run of `from` to the first of this.
    ///
    /// # Safety
    /// That one is readable, and this one writable.
    pub unsafe fn fill(self, from: Self) {
        let step = |runs: Self| (runs.stride * runs.size) as isize;
        // SAFETY: each side's first run is `count` elements, its stride apart, readable at `from` and
        // writable here.
        unsafe {
            if self.stride == 1 && from.stride == 1 {
                copy::bytes(self.base, from.base, self.count * self.size);
            } else {
                copy::strided(self.base, step(self), from.base, step(from), self.size, self.count);
            }
        }
    }
}
