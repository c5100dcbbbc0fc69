//! Which channels a PE has, and where each is kept.
//!
//! Messages and the commands of shared contexts take the one shared channel to a peer. A context that has a transmit
//! context to itself has channels of its own, so that it shares no lock with another. Their far ends only answer.

use std::sync::OnceLock;

use super::peer::PeerChannel;
use crate::wire::CHANNELS;

/// One end of a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChannelId {
    /// The PE at its other end.
    pub pe: usize,
    /// 0 if it is shared, twice the index of its transmit context if it is private, and one more at the far end of that.
    pub number: usize,
}

impl ChannelId {
    /// The one that all may use.
    #[inline]
    pub fn shared(pe: usize) -> Self {
        Self { pe, number: 0 }
    }

    /// That of the transmit context with this index.
    #[inline]
    pub fn of_transmit_context(pe: usize, index: usize) -> Self {
        Self { pe, number: 2 * index }
    }

    /// This PE's end of what `pe` knows by `number`.
    #[inline]
    pub(super) fn opposite(pe: usize, number: usize) -> Self {
        Self { pe, number: if number < 2 { 0 } else { number ^ 1 } }
    }

    /// The index of the transmit context by which its packets leave.
    #[inline]
    pub(super) fn transmit_context(self) -> usize {
        if self.number.is_multiple_of(2) { self.number / 2 } else { 0 }
    }
}

type Row<T> = Box<[OnceLock<T>]>;

fn row<T>(len: usize) -> Row<T> {
    (0..len).map(|_| OnceLock::new()).collect()
}

fn filled<T>(row: &Row<T>) -> impl Iterator<Item = (usize, &T)> {
    row.iter().enumerate().filter_map(|(index, cell)| Some((index, cell.get()?)))
}

/// The channels, each made on its first use and found with no lock.
pub(super) struct ChannelTable {
    shared: Row<Box<PeerChannel>>,
    /// By number, and then by PE.
    private: OnceLock<Row<Row<Box<PeerChannel>>>>,
}

impl ChannelTable {
    pub fn new(npes: usize) -> Self {
        Self { shared: row(npes), private: OnceLock::new() }
    }

    pub fn npes(&self) -> usize {
        self.shared.len()
    }

    #[inline]
    pub fn get(&self, ChannelId { pe, number }: ChannelId) -> Option<&PeerChannel> {
        let row = if number == 0 { &self.shared } else { self.private.get()?[number].get()? };
        row[pe].get().map(Box::as_ref)
    }

    #[inline]
    pub fn open(&self, id: ChannelId) -> &PeerChannel {
        self.get(id).unwrap_or_else(|| self.make(id))
    }

    #[cold]
    fn make(&self, ChannelId { pe, number }: ChannelId) -> &PeerChannel {
        let private = || self.private.get_or_init(|| row(CHANNELS))[number].get_or_init(|| row(self.npes()));
        (if number == 0 { &self.shared } else { private() })[pe].get_or_init(Box::default)
    }

    /// Those that have been made.
    pub fn known(&self) -> impl Iterator<Item = (ChannelId, &PeerChannel)> {
        let rows = [(0, &self.shared)].into_iter().chain(self.private.get().into_iter().flat_map(filled));
        rows.flat_map(|(number, row)| filled(row).map(move |(pe, peer)| (ChannelId { pe, number }, &**peer)))
    }
}
