//! The buffers of the test, and the patterns that go through them.

use memmap2::{MmapMut, MmapRaw};
use oneside_runtime::Result;
use oneside_transports::copy;

/// Bytes that stay mapped until the test ends, and that no reference covers.
#[derive(Clone, Copy)]
pub struct TestRegion {
    base: *mut u8,
    pub len: usize,
}

impl TestRegion {
    /// # Safety
    /// The bytes are as described above. They are writable, unless the region is only ever read.
    pub unsafe fn new(base: *mut u8, len: usize) -> Self {
        Self { base, len }
    }

    /// Private memory that holds `contents`, for good.
    pub fn private(contents: &[u8], writable: bool) -> Result<Self> {
        let map = || {
            let mut mapping = MmapMut::map_anon(contents.len())?;
            mapping.copy_from_slice(contents);
            if writable { Ok(MmapRaw::from(mapping)) } else { mapping.make_read_only().map(MmapRaw::from) }
        };
        let mapping = map().map_err(|cause| {
            oneside_transports::TransportError::Setup(format!(
                "cannot map a buffer: {cause}; raise ulimit -v"
            ))
        })?;
        Ok(Self { base: Box::leak(Box::new(mapping)).as_mut_ptr(), len: contents.len() })
    }

    pub fn halves(self) -> Sides<Self> {
        let len = self.len / 2 / 64 * 64;
        Sides { source: Self { len, ..self }, dest: Self { base: self.base.wrapping_add(len), len } }
    }

    /// The address of the `len` bytes from `offset`. Panics unless they are inside.
    pub fn at(self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset + len <= self.len, "the plan fits its buffers");
        self.base.wrapping_add(offset)
    }

    pub fn write(self, offset: usize, bytes: &[u8]) {
        // SAFETY: `at` checks the range, and the region is mapped.
        unsafe { copy::bytes(self.at(offset, bytes.len()), bytes.as_ptr(), bytes.len()) }
    }

    pub fn read(self, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        // SAFETY: `at` checks the range, and the region is mapped.
        unsafe { copy::bytes(bytes.as_mut_ptr(), self.at(offset, len), len) };
        bytes
    }

    pub fn word(self, offset: usize) -> u64 {
        // SAFETY: `at` checks the range, and the region is mapped.
        let word = unsafe { copy::load(self.at(offset, 8).cast()) };
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        word
    }

    /// Says how the bytes from `offset` differ from `expected`.
    pub fn compare(self, offset: usize, expected: &[u8]) -> std::result::Result<(), String> {
        compare(&self.read(offset, expected.len()), expected)
    }
}

/// Something of each side of a copy.
#[derive(Clone, Copy)]
pub struct Sides<T> {
    pub source: T,
    pub dest: T,
}

/// Bytes that repeat neither along the buffer nor for another seed.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let word = |index: u64| {
        let mixed = (seed.wrapping_mul(ODD) ^ index).wrapping_add(1).wrapping_mul(ODD);
        mixed ^ mixed >> 29
    };
    let words: Vec<u64> = (0..len.div_ceil(8) as u64).map(word).collect();
    bytemuck::cast_slice(&words)[..len].to_vec()
}

pub fn compare(found: &[u8], expected: &[u8]) -> std::result::Result<(), String> {
    if found == expected {
        return Ok(());
    }
    let mut wrong = found.iter().zip(expected).filter(|(found, expected)| found != expected);
    Err(match wrong.next() {
        Some((found, expected)) => {
            format!(
                "wrong data in {} of its bytes, first {found:#04x} for {expected:#04x}",
                1 + wrong.count()
            )
        }
        None => format!("{} bytes came for {}", found.len(), expected.len()),
    })
}
