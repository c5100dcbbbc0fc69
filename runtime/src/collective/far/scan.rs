//! Scans across nodes. A PE that works for its node reads and writes its neighbours' buffers in place.

use oneside_transports::copy;

use super::{CollectiveMessages, Far, node_names};
use crate::collective::near::NodeBuffers;
use crate::collective::schedule::{self, LayoutPosition, NodeScan, TeamLayout};
use crate::collective::{Buffers, Near, Operator, Runs};
use crate::error::Result;
use crate::group::Group;

impl Far {
    /// Gives each PE the combination of the elements of the PEs before it, and if `inclusive` its own.
    ///
    /// # Safety
    /// `dest` is writable and `source` readable, for `len` bytes. They are equal or disjoint.
    pub unsafe fn scan(
        &mut self,
        group: &Group,
        near: &mut Near,
        tag: u64,
        (Buffers { dest, source }, len): (Buffers, usize),
        operator: &Operator<'_>,
        inclusive: bool,
    ) -> Result<()> {
        let fold = |into: &mut [u8], from: &[u8]| {
            assert_eq!(into.len(), from.len());
            // SAFETY: both slices have that many bytes, and one is borrowed mutably.
            unsafe { operator.fold(into.as_mut_ptr(), from.as_ptr(), from.len()) }
        };
        let mut work = |place: LayoutPosition<'_>, buffers: NodeBuffers<'_>| {
            // In one sweep, the first node only sends.
            let messages = CollectiveMessages::new(group, tag).one_way(place.layout.sweeps() == 1);
            schedule::scan_pieces(place, len, operator.size).try_for_each(|piece| {
                // SAFETY: the piece is inside every lent source, and no other PE works on it.
                let read = |index, into: &mut [u8]| unsafe {
                    copy::bytes(
                        into.as_mut_ptr(),
                        buffers.source(index).base.wrapping_add(piece.start),
                        into.len(),
                    )
                };
                // SAFETY: the piece is inside every lent destination, and no other PE works on it.
                let write = |index, from: &[u8]| unsafe {
                    copy::bytes(buffers.dest(index).base.wrapping_add(piece.start), from.as_ptr(), from.len())
                };
                let mut scan = NodeScan::new(place, piece.len(), &mut self.work, fold, read);
                messages.run_rounds(&mut scan)?;
                scan.finish(inclusive, read, write);
                Ok(())
            })
        };
        let [dest, source] =
            [dest, source.cast_mut()].map(|base| Runs { base, count: len, size: 1, stride: 1 });
        let layout = self.layout.get_or_init(|| TeamLayout::new(node_names(group)));
        if schedule::is_too_scattered(layout, len) {
            let layout = self.flat_layout.get_or_init(|| TeamLayout::new(0..group.size() as u32));
            return work(
                LayoutPosition { layout, node: group.rank, index: 0 },
                NodeBuffers::alone(dest, source),
            );
        }
        let place = LayoutPosition { layout, node: self.node, index: near.index() };
        // SAFETY: each of the caller's buffers is one run of `len` bytes.
        unsafe { near.lend(tag, dest, source, 1, |buffers| work(place, buffers)) }
    }
}
