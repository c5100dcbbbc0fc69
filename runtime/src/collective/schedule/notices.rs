//! A dissemination barrier whose messages take notices of packets to their targets' nodes.

use oneside_transports::endpoint::PacketNotice;

use super::{RoundPeers, RoundProtocol};

/// One leader's part. A notice moves on in each round whose bit is set in the distance to its target, so it is in at most
/// one message of a round. Whoever has heard of any notice sends a blank one rather than none.
pub struct NoticeBarrier<'a, NodeOf> {
    /// The first rank of each node.
    leaders: &'a [usize],
    node: usize,
    node_of: NodeOf,
    notices: Vec<PacketNotice>,
    has_heard: bool,
    outgoing: Vec<PacketNotice>,
}

impl<'a, NodeOf: Fn(usize) -> Option<usize>> NoticeBarrier<'a, NodeOf> {
    /// Starts with the `notices` that the PEs of `node` have given.
    pub fn new(leaders: &'a [usize], node: usize, node_of: NodeOf, notices: Vec<PacketNotice>) -> Self {
        Self { leaders, node, node_of, has_heard: !notices.is_empty(), notices, outgoing: Vec::new() }
    }

    /// After the last round, those for this node. It is empty only if no PE of the job gave any.
    pub fn into_notices(mut self) -> Vec<PacketNotice> {
        if self.has_heard && self.notices.is_empty() {
            self.notices.push(PacketNotice::default());
        }
        self.notices
    }
}

impl<NodeOf: Fn(usize) -> Option<usize>> RoundProtocol for NoticeBarrier<'_, NodeOf> {
    fn rounds(&self) -> usize {
        super::rounds(self.leaders.len())
    }

    fn peers(&self, round: usize) -> RoundPeers {
        let count = self.leaders.len();
        let leader = |node| Some(self.leaders[if node < count { node } else { node - count }]);
        RoundPeers { to: leader(self.node + (1 << round)), from: leader(self.node + count - (1 << round)) }
    }

    fn outgoing(&mut self, round: usize) -> &[u8] {
        if !self.has_heard {
            return &[];
        }
        let count = self.leaders.len();
        let moves = |notice: &mut PacketNotice| {
            (self.node_of)(notice.target as usize)
                .is_some_and(|node| ((node + count - self.node) % count) & (1 << round) != 0)
        };
        self.outgoing.clear();
        self.outgoing.extend(self.notices.extract_if(.., moves));
        if self.outgoing.is_empty() {
            self.outgoing.push(PacketNotice::default());
        }
        bytemuck::cast_slice(&self.outgoing)
    }

    fn incoming(&mut self, _: usize, message: &[u8]) -> bool {
        let (notices, rest) = message.as_chunks::<{ size_of::<PacketNotice>() }>();
        self.has_heard |= !message.is_empty();
        let notices = notices.iter().map(|bytes| bytemuck::pod_read_unaligned::<PacketNotice>(bytes));
        self.notices.extend(notices.filter(|notice| notice.packet > 0));
        rest.is_empty()
    }
}
