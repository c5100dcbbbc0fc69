//! An allgather of blocks whose lengths only their owners know.

use super::{RoundPeers, RoundProtocol, TeamLayout};

const PREFIX: usize = size_of::<usize>();

/// One leader's part. It holds its own block, then that of the node before, and so on round the ring, each
/// behind its length. So a round sends the front of that in one message, and appends what comes.
pub struct SizedGather<'a> {
    layout: &'a TeamLayout,
    node: usize,
    bytes: Vec<u8>,
    /// Where each block's length is, and then the end.
    starts: Vec<usize>,
}

impl<'a> SizedGather<'a> {
    /// Starts with the block of `node`, which is `parts` joined.
    pub fn new(layout: &'a TeamLayout, node: usize, parts: &[&[u8]]) -> Self {
        let len = parts.iter().map(|part| part.len()).sum::<usize>();
        let mut bytes = Vec::with_capacity(2 * (PREFIX + len));
        bytes.extend(len.to_ne_bytes());
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        let mut starts = Vec::with_capacity(layout.nodes() + 1);
        starts.extend([0, bytes.len()]);
        Self { layout, node, bytes, starts }
    }

    /// After the last round, the block of `node`.
    pub fn block(&self, node: usize) -> &[u8] {
        let back = (self.node + self.layout.nodes() - node) % self.layout.nodes();
        &self.bytes[self.starts[back] + PREFIX..self.starts[back + 1]]
    }

    fn blocks_in(&self, round: usize) -> usize {
        (self.layout.nodes() - (1 << round)).min(1 << round)
    }
}

impl RoundProtocol for SizedGather<'_> {
    fn rounds(&self) -> usize {
        super::rounds(self.layout.nodes())
    }

    fn peers(&self, round: usize) -> RoundPeers {
        let count = self.layout.nodes();
        let leader = |node| Some(self.layout.member(node % count, 0));
        RoundPeers { to: leader(self.node + (1 << round)), from: leader(self.node + count - (1 << round)) }
    }

    fn outgoing(&mut self, round: usize) -> &[u8] {
        &self.bytes[..self.starts[self.blocks_in(round)]]
    }

    fn incoming(&mut self, round: usize, message: &[u8]) -> bool {
        self.bytes.extend_from_slice(message);
        let mut left = message;
        for _ in 0..self.blocks_in(round) {
            let after =
                left.split_first_chunk().and_then(|(len, rest)| rest.get(usize::from_ne_bytes(*len)..));
            let Some(after) = after else { return false };
            left = after;
            self.starts.push(self.bytes.len() - left.len());
        }
        left.is_empty()
    }
}
