//! A barrier that completes commands by notices: PE 1 puts to PE 2, and PE 0 is the first to leave.

use std::sync::{Arc, OnceLock};

use oneside_symheap::Place;
use oneside_transports::endpoint::PacketNotice;
use oneside_transports::ops::{Batching, Policy, TransportOps};
use oneside_transports::{ContextOps, Mode, Remote, Shape};
use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::sample::select;

use crate::network::{NetworkBehaviour, SimulatedNetwork};
use crate::{conditions, config};

const POLICY: Policy = Policy { batching: Batching::On, nic_atomics: false, nic_signals: false };
const WORD: Remote = Remote { pe: 2, place: Place { segment: 0, offset: 0 } };

fn leave_barrier(network: &SimulatedNetwork, pe: usize, own: &[PacketNotice]) {
    network.endpoint(pe).end_phase(own);
    network.endpoint(pe).begin_phase().unwrap();
}

/// PE 0 `writes` so many `words` over what PE 1 has put, or reads them.
fn run(conditions: NetworkBehaviour, words: usize, writes: bool, mode: Mode) {
    let awaited = Arc::new(Mutex::new(None));
    let (target, origin) = (awaited.clone(), OnceLock::new());
    let network = SimulatedNetwork::new(conditions, move |network| {
        let has_come = target.lock().take_if(|notice| network.endpoint(2).has_carried_out(*notice));
        has_come.inspect(|_| leave_barrier(network, 2, &[]));
    });
    let ops = TransportOps::open(network.endpoint(0).clone(), POLICY, conditions.seed % 2 == 1).unwrap();
    for round in 1..=3 {
        let origin =
            origin.get_or_init(|| TransportOps::open(network.endpoint(1).clone(), POLICY, false).unwrap());
        let mut local = vec![10 + round; words];
        // SAFETY: the word is in the segment, and is copied.
        unsafe { origin.write(WORD, [round].as_ptr().cast(), Shape::contiguous(8), Mode::Blocking) }.unwrap();
        let notices = origin.quiet_for_barrier().unwrap();
        assert!(matches!(notices[..], [PacketNotice { source: 1, target: 2, .. }]), "{notices:?}");
        *awaited.lock() = Some(notices[0]);
        leave_barrier(&network, 1, &notices);
        leave_barrier(&network, 0, &[]);
        assert_eq!(origin.quiet_for_barrier().unwrap(), [], "one barrier completes a packet for good");

        let (local_bytes, shape) = (local.as_mut_ptr().cast(), Shape::contiguous(8 * words));
        // SAFETY: the words are in the segment, and `local` outlasts the quiet.
        unsafe {
            if writes {
                ops.write(WORD, local_bytes, shape, mode)
            } else {
                ops.read(WORD, local_bytes, shape, mode)
            }
        }
        .unwrap();
        ops.quiet(None).unwrap();
        assert!(awaited.lock().is_none(), "an operation has overtaken the barrier");
        let expected: u64 = if writes { 10 + round } else { round };
        assert_eq!([network.word(2, 0), local[0]], [expected; 2]);
    }
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn nothing_overtakes_what_a_barrier_has_completed(conditions in conditions(), words in select(vec![1, 600, 10_000]), writes: bool, mode in select(vec![Mode::Blocking, Mode::Nbi])) {
        run(conditions, words, writes, mode);
    }
}
