//! The shape of a strided transfer, as a program gives it.

use oneside_transports::Shape;

use crate::error::{Error, ErrorKind, Result};

/// Blocks of elements, a stride apart on each side. All in elements.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Strides {
    /// From one block to the next, where they go.
    pub dest: isize,
    /// From one block to the next, where they come from.
    pub source: isize,
    /// The elements in a block.
    pub block: usize,
    /// The number of blocks.
    pub count: usize,
}

impl Strides {
    /// One block of `count`.
    pub fn contiguous(count: usize) -> Self {
        Self { dest: 0, source: 0, block: count, count: 1 }
    }

    /// The same in bytes, as one block if there are no gaps, or `None` if there is nothing to move.
    pub(super) fn shape(self, local: isize, remote: isize, size: usize) -> Result<Option<Shape>> {
        if self.block == 0 || self.count == 0 {
            return Ok(None);
        }
        let overflow = || ErrorKind::Overflow { count: self.block.saturating_mul(self.count), size };
        let block = self.block.checked_mul(size).ok_or_else(overflow)?;
        let all =
            block.checked_mul(self.count).filter(|&all| all <= isize::MAX as usize).ok_or_else(overflow)?;
        if self.count == 1 || [local, remote] == [self.block as isize; 2] {
            return Ok((all > 0).then(|| Shape::contiguous(all)));
        }
        let in_bytes = |stride: isize| {
            let bytes = stride.checked_mul(size as isize);
            bytes.filter(|&bytes| Shape::extent(block, self.count, bytes).is_some()).ok_or_else(|| {
                Error::bad_argument(
                    "the stride",
                    stride,
                    format!("{} blocks so far apart overflow the address space", self.count),
                )
            })
        };
        let shape = Shape {
            block,
            count: self.count,
            local_stride: in_bytes(local)?,
            remote_stride: in_bytes(remote)?,
        };
        Ok((all > 0).then_some(shape))
    }
}
