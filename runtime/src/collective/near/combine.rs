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
        // SAFETY: the caller's promise, and payloads stay put until this PE's next meeting.
        unsafe {
            if len > PAYLOAD && self.barrier.is_some() {
                return self.combine_in_place(tag, dest, source, len, operator, prefix);
            }
            self.post(tag, source, len)?;
            match wanted {
                0 => (0..len).for_each(|at| dest.add(at).write(0)),
                _ if self.barrier.is_none() && dest.cast_const() == source => {}
                _ if self.barrier.is_none() => copy::bytes(dest, source, len),
                _ => copy::bytes(dest, self.posted(0), len),
            }
            (1..wanted).for_each(|index| operator.fold(dest, self.posted(index), len));
        }
        Ok(())
    }

    /// Each PE takes a slice of the elements, reads it from every `source` and writes it to every `dest`.
    /// Nobody else touches that slice, so `dest` may be `source`.
    unsafe fn combine_in_place(
        &mut self,
        tag: u64,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        operator: &Operator<'_>,
        prefix: Prefix,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let (from, to) = unsafe { (self.expose(source, len, true)?, self.expose(dest, len, false)?) };
        self.post_locations(tag, &[from.location, to.location])?;
        self.buffers.clear();
        for index in 0..self.pes.len() {
            self.buffers.push([
                self.buffer(index, 0, Some(len))?.0 as usize,
                self.buffer(index, 1, Some(len))?.0 as usize,
            ]);
        }
        // Slices end between elements and, for the usual sizes, between cache lines.
        let grain = operator.size * (128 / operator.size).max(1);
        let slice = len.div_ceil(self.pes.len()).next_multiple_of(grain);
        let (end, step) = (len.min((self.index + 1) * slice), (BLOCK / grain).max(1) * grain);
        self.block.resize(2 * step.div_ceil(16), 0);
        let sum: *mut u8 = self.block.as_mut_ptr().cast();
        let held = sum.wrapping_add(step.next_multiple_of(16));
        for at in (self.index * slice..end).step_by(step) {
            let len = step.min(end - at);
            let each = self.buffers.iter().map(|buffers| buffers.map(|buffer| (buffer + at) as *mut u8));
            // SAFETY: `buffer` checked every PE's buffers, which are lent until the meeting below, and
            // both halves of the block have room for a step.
            unsafe {
                for (index, [source, dest]) in each.clone().enumerate() {
                    let mut source = source;
                    if prefix == Prefix::BeforeOwn {
                        copy::bytes(held, source, len);
                        source = held;
                        if index == 0 { dest.write_bytes(0, len) } else { copy::bytes(dest, sum, len) }
                    }
                    if index == 0 {
                        copy::bytes(sum, source, len)
                    } else {
                        operator.fold(sum, source, len)
                    }
                    if prefix == Prefix::UpToOwn {
                        copy::bytes(dest, sum, len);
                    }
                }
                if prefix == Prefix::All {
                    each.for_each(|[_, dest]| copy::bytes(dest, sum, len));
                }
            }
        }
        self.sync_tagged(tag)?;
        if let Some(bounce) = &to.bounce {
            // SAFETY: the caller's promise, and the stand-in is as long.
            unsafe { copy::bytes(dest, bounce.address(), len) };
        }
        Ok(())
    }
}
