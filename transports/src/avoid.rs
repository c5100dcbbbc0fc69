//! What a provider offers, but is not to be trusted with.

use crate::transport::RmaLimits;

/// The features that the library does without. Each has a slower way round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Avoid {
    /// RMA writes: puts travel in packets.
    pub writes: bool,
    /// RMA reads: gets travel in packets.
    pub reads: bool,
    /// Reads and writes of several pieces: each block is an operation.
    pub vectors: bool,
    /// Data words on writes: a signal follows its payload as a command.
    pub cq_data: bool,
    /// The provider's order of writes, and its fence: a fenced write waits for those before it.
    pub write_order: bool,
    /// Injection: small writes and packets leave from buffers that are held until completion.
    pub inject: bool,
}

impl Avoid {
    /// The names of the fields.
    pub const NAMES: &[&str] = &["writes", "reads", "vectors", "cq_data", "write_order", "inject"];

    /// Avoids the features whose names are `listed`.
    pub fn those(listed: impl Fn(&str) -> bool) -> Self {
        let [writes, reads, vectors, cq_data, write_order, inject] =
            std::array::from_fn(|index| listed(Self::NAMES[index]));
        Self { writes, reads, vectors, cq_data, write_order, inject }
    }

    /// The names of the features that it avoids.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let Self { writes, reads, vectors, cq_data, write_order, inject } = self;
        let fields = [writes, reads, vectors, cq_data, write_order, inject];
        Self::NAMES.iter().zip(fields).filter_map(|(&name, is_avoided)| is_avoided.then_some(name))
    }

    /// What is left of `limits`.
    pub fn restrict(self, limits: RmaLimits) -> RmaLimits {
        RmaLimits {
            writes: limits.writes && !self.writes,
            reads: limits.reads && !self.reads,
            max_pieces: if self.vectors { 1 } else { limits.max_pieces },
            data_bits: if self.cq_data || self.writes { 0 } else { limits.data_bits },
            ordered_writes: if self.write_order { 0 } else { limits.ordered_writes },
            packets_follow: if self.write_order { 0 } else { limits.packets_follow },
            fence: limits.fence && !self.write_order,
            ..limits
        }
    }
}
