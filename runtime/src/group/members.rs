//! Which PEs a team has, and in what order, in constant space.

use std::sync::Arc;

/// Every `stride`th PE of the job, or of a sorted list of PEs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Members {
    list: Option<Arc<[usize]>>,
    start: usize,
    stride: isize,
    size: usize,
}

impl Members {
    /// PEs 0 to `size - 1`.
    pub fn all(size: usize) -> Self {
        Self { list: None, start: 0, stride: 1, size }
    }

    /// The PEs of a sorted list.
    pub fn listed(pes: Vec<usize>) -> Self {
        Self { size: pes.len(), list: Some(pes.into()), start: 0, stride: 1 }
    }

    /// The number of PEs.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The job's number for the member `rank`.
    #[inline]
    pub fn pe(&self, rank: usize) -> usize {
        let index = self.start.wrapping_add_signed(rank as isize * self.stride);
        self.list.as_ref().map_or(index, |list| list[index])
    }

    /// The rank of the job's PE `pe`, if it is a member.
    pub fn rank(&self, pe: usize) -> Option<usize> {
        let index = self.list.as_ref().map_or(Some(pe), |list| list.binary_search(&pe).ok())?;
        let distance = index as isize - self.start as isize;
        usize::try_from(distance / self.stride)
            .ok()
            .filter(|&rank| distance % self.stride == 0 && rank < self.size)
    }

    /// The members `start`, `start + stride`, ..., if there are `size` distinct ones.
    pub fn every(&self, start: isize, stride: isize, size: isize) -> Option<Self> {
        let stride = if size == 1 { 1 } else { stride };
        let last = start.checked_add(stride.checked_mul(size.checked_sub(1)?)?)?;
        let ranks = 0..self.size as isize;
        (size > 0 && stride != 0 && ranks.contains(&start) && ranks.contains(&last)).then(|| Self {
            list: self.list.clone(),
            start: self.start.wrapping_add_signed(start * self.stride),
            stride: stride * self.stride,
            size: size as usize,
        })
    }
}
