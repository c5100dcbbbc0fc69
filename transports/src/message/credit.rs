//! Credit, which bounds what a receiver holds for one sender and queue. It returns as messages are consumed.
//!
//! Only counts: there is no I/O here.

use rustc_hash::FxHashMap;

use super::QueueId;

/// The terms of one kind of queue, in any unit.
#[derive(Clone, Copy, Debug)]
pub struct CreditWindow {
    /// A sender may send while it has spent less than this.
    pub size: usize,
    /// A receiver returns credit once it owes this much. No more than `size`, or both would wait.
    pub returned_at: usize,
}

/// An amount for each PE that has any.
type Amounts = FxHashMap<QueueId, FxHashMap<usize, usize>>;

#[derive(Default)]
pub(super) struct Credit {
    spent: Amounts,
    owed: Amounts,
}

impl Credit {
    pub fn is_left(&self, queue: QueueId, pe: usize, window: CreditWindow) -> bool {
        self.spent.get(&queue).and_then(|spent| spent.get(&pe)).is_none_or(|&spent| spent < window.size)
    }

    pub fn is_all_returned(&self, queue: QueueId) -> bool {
        self.spent.get(&queue).is_none_or(FxHashMap::is_empty)
    }

    pub fn spend(&mut self, queue: QueueId, pe: usize, credit: usize) {
        *self.spent.entry(queue).or_default().entry(pe).or_default() += credit;
    }

    pub fn refund(&mut self, queue: QueueId, pe: usize, credit: usize) {
        if let Some(spent) = self.spent.get_mut(&queue)
            && let Some(all) = spent.remove(&pe).filter(|&all| all > credit)
        {
            spent.insert(pe, all - credit);
        }
    }

    /// A message from `pe` has been consumed. Gives the credit to return, if it is time.
    pub fn consume(
        &mut self,
        queue: QueueId,
        pe: usize,
        credit: usize,
        window: CreditWindow,
    ) -> Option<usize> {
        let owed = self.owed.entry(queue).or_default().entry(pe).or_default();
        *owed += credit;
        (*owed >= window.returned_at).then(|| std::mem::take(owed))
    }

    pub fn forget(&mut self, queue: QueueId) {
        self.spent.remove(&queue);
        self.owed.remove(&queue);
    }

    pub fn forget_all(&mut self, handler: u8) {
        self.spent.retain(|queue, _| queue.handler != handler);
        self.owed.retain(|queue, _| queue.handler != handler);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LARGEST: usize = 40;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// Messages are consumed in any order, and their credit comes back late and in any order.
        #[test]
        fn a_receiver_holds_a_window_at_most_and_no_sender_starves(seed: u64, size in 1..200usize, share in 1..5usize) {
            let window = CreditWindow { size, returned_at: size.div_ceil(share) };
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut sender, mut receiver) = (Credit::default(), Credit::default());
            let (mut held, mut returning) = (Vec::<(QueueId, usize)>::new(), Vec::new());
            for _ in 0..500 {
                let queue = QueueId { handler: 1, key: random.u64(..2) };
                match random.u8(..4) {
                    0 | 1 if sender.is_left(queue, 1, window) => {
                        held.push((queue, random.usize(1..=LARGEST)));
                        sender.spend(queue, 1, held[held.len() - 1].1);
                    }
                    2 if !held.is_empty() => {
                        let (queue, credit) = held.swap_remove(random.usize(..held.len()));
                        returning.extend(receiver.consume(queue, 0, credit, window).map(|due| (queue, due)));
                    }
                    3 if !returning.is_empty() => {
                        let (queue, credit) = returning.swap_remove(random.usize(..returning.len()));
                        sender.refund(queue, 1, credit);
                    }
                    _ => {}
                }
                let sum = |all: &[(QueueId, usize)]| all.iter().filter(|one| one.0 == queue).map(|one| one.1).sum::<usize>();
                prop_assert!(sum(&held) < size + LARGEST);
                prop_assert!(sum(&held) + sum(&returning) > 0 || sender.is_left(queue, 1, window));
                prop_assert!(sum(&held) == 0 || !sender.is_all_returned(queue));
            }
        }
    }
}
