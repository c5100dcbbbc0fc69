//! Reductions and scans among near PEs.

use oneside_transports::copy;

use super::Near;
use crate::collective::Operator;
use crate::collective::barrier::PAYLOAD;
use crate::error::Result;

/// Elements are combined in blocks of this size, which stay in the nearest cache.
const BLOCK: usize = 8 << 10;

/// Whose elements a PE gets the combination of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Prefix {
    /// Everybody's: a reduction.
    All,
    /// Those up to and including its own.
    UpToOwn,
    /// Those before its own. The first PE gets zeros.
    BeforeOwn,
}

impl Near {
    /// Combines the `len` bytes at every `source`, always in the team's order, into `dest`.
    ///
    /// # Safety
    /// `dest` is writable and `source` readable. They are equal or disjoint.
    #[inline(always)]
    pub unsafe fn combine(
        &mut self,
        tag: u64,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        operator: &Operator<'_>,
        prefix: Prefix,
    ) -> Result<()> {
        let wanted = match prefix {
            Prefix::All => self.pes.len(),
            Prefix::UpToOwn => self.index + 1,
            Prefix::BeforeOwn => self.index,
        };
        if len > PAYLOAD && self.barrier.is_some() {
            // SAFETY: `dest` is writable and `source` readable, and they are equal or disjoint.
            return unsafe { self.combine_in_place(tag, dest, source, len, operator, prefix) };
        }
        // SAFETY: `source` is readable.
        unsafe { self.post(tag, source, len) }?;
        // SAFETY: `dest` is writable and `source` readable, and payloads stay until this PE's next sync.
        unsafe {
            match wanted {
                0 => (0..len).for_each(|at| dest.add(at).write(0)),
                _ if self.barrier.is_none() && dest.cast_const() == source => {}
                _ if self.barrier.is_none() => copy::bytes(dest, source, len),
                _ => copy::bytes(dest, self.posted(0), len),
            }
        }
        // SAFETY: `dest` is writable, and is no payload. Those stay as they are until this PE's next sync.
        (1..wanted).for_each(|index| unsafe { operator.fold(dest, self.posted(index), len) });
        Ok(())
    }

    /// Each PE takes a slice of the elements, reads it from every `source` and writes it to every `dest`.
    /// Nobody else touches that slice, so `dest` may be `source`.
    ///
    /// # Safety
    /// As for [`Near::combine`].
    unsafe fn combine_in_place(
        &mut self,
        tag: u64,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        operator: &Operator<'_>,
        prefix: Prefix,
    ) -> Result<()> {
        // SAFETY: the source has `len` bytes.
        let [_from, to] = unsafe { self.post_buffers(tag, [source, dest], [len; 2]) }?;
        // Slices end between elements and, for the usual sizes, between cache lines.
        let grain = operator.size * (128 / operator.size).max(1);
        let slice = len.div_ceil(self.pes.len()).next_multiple_of(grain);
        let (end, step) = (len.min((self.index + 1) * slice), (BLOCK / grain).max(1) * grain);
        self.block.resize(2 * step.div_ceil(16), 0);
        let sum = self.block.as_mut_ptr().cast::<u8>();
        let held = sum.wrapping_add(step.next_multiple_of(16));
        for at in (self.index * slice..end).step_by(step) {
            let len = step.min(end - at);
            // SAFETY: each pointer below is to a half of the block, which has room for a step, or into this PE's
            // slice of a buffer that `buffer` checked, and that is lent until the sync below.
            let copy = |to, from: *mut u8| unsafe { copy::bytes(to, from, len) };
            for (index, peer) in self.buffers.iter().enumerate() {
                let (mut source, dest) = ((peer.source + at) as *mut u8, (peer.dest + at) as *mut u8);
                if prefix == Prefix::BeforeOwn {
                    copy(held, source);
                    source = held;
                    // SAFETY: `dest` is in this PE's slice of a buffer that is checked and lent.
                    if index == 0 { unsafe { dest.write_bytes(0, len) } } else { copy(dest, sum) }
                }
                if index == 0 {
                    copy(sum, source)
                } else {
                    // SAFETY: `sum` is this PE's own, and apart from `source`, which no other PE touches.
                    unsafe { operator.fold(sum, source, len) }
                }
                if prefix == Prefix::UpToOwn {
                    copy(dest, sum);
                }
            }
            if prefix == Prefix::All {
                self.buffers.iter().for_each(|peer| copy((peer.dest + at) as *mut u8, sum));
            }
        }
        self.sync_tagged(tag)?;
        if let Some(bounce) = &to.bounce {
            // SAFETY: `dest` is writable, and its bounce buffer is as long.
            unsafe { copy::bytes(dest, bounce.address(), len) };
        }
        Ok(())
    }
}
