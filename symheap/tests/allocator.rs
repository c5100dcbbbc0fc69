//! The allocator against a model that marks every granule.

use oneside_symheap::{Allocator, GRANULE};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const GRANULES: usize = 256;

#[derive(Clone, Debug)]
enum AllocatorStep {
    Allocate { len: usize, align: usize },
    Free(usize),
    Resize(usize, usize),
}

fn step() -> impl Strategy<Value = AllocatorStep> {
    prop_oneof![
        3 => (1..3000usize, 0..13u32).prop_map(|(len, log)| AllocatorStep::Allocate { len, align: 1 << log }),
        2 => any::<usize>().prop_map(AllocatorStep::Free),
        1 => (any::<usize>(), 1..3000usize).prop_map(|(which, len)| AllocatorStep::Resize(which, len)),
    ]
}

fn is_free(used: &[bool], offset: usize, len: usize) -> bool {
    used.get(offset / GRANULE..(offset + len).div_ceil(GRANULE)).is_some_and(|run| !run.contains(&true))
}

fn mark(used: &mut [bool], offset: usize, len: usize, value: bool) {
    used[offset / GRANULE..(offset + len).div_ceil(GRANULE)].fill(value);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn blocks_never_overlap_and_fail_only_when_nothing_fits(steps in prop::collection::vec(step(), 1..120)) {
        let mut heap = Allocator::new(GRANULES * GRANULE);
        let mut used = [false; GRANULES];
        let mut live: Vec<(usize, usize)> = Vec::new();
        for step in steps {
            match step {
                AllocatorStep::Allocate { len, align } => match heap.allocate(len, align) {
                    Some(offset) => {
                        prop_assert!(offset % align.max(GRANULE) == 0 && is_free(&used, offset, len));
                        mark(&mut used, offset, len, true);
                        live.push((offset, len));
                    }
                    None => {
                        let mut starts = (0..GRANULES * GRANULE).step_by(align.max(GRANULE));
                        prop_assert!(!starts.any(|offset| is_free(&used, offset, len)));
                    }
                },
                AllocatorStep::Free(which) if !live.is_empty() => {
                    let (offset, len) = live.swap_remove(which % live.len());
                    prop_assert_eq!(heap.free(offset), Some(len));
                    prop_assert_eq!(heap.free(offset), None);
                    mark(&mut used, offset, len, false);
                }
                AllocatorStep::Resize(which, wanted) if !live.is_empty() => {
                    let which = which % live.len();
                    let (offset, len) = &mut live[which];
                    mark(&mut used, *offset, *len, false);
                    let fits = is_free(&used, *offset, wanted);
                    prop_assert_eq!(heap.resize(*offset, wanted), fits);
                    *len = if fits { wanted } else { *len };
                    prop_assert_eq!(heap.len_of(*offset), Some(*len));
                    mark(&mut used, *offset, *len, true);
                }
                _ => {}
            }
            let longest = used.split(|&taken| taken).map(<[bool]>::len).max().unwrap();
            prop_assert_eq!(heap.largest_gap(), longest * GRANULE);
        }
        for (offset, _) in live {
            heap.free(offset);
        }
        prop_assert_eq!(heap.allocate(GRANULES * GRANULE, 1), Some(0));
    }
}

#[test]
fn sizes_that_overflow_are_refused() {
    let mut heap = Allocator::new(1 << 20);
    let first = heap.allocate(1, 1).unwrap();
    assert_eq!(heap.allocate(usize::MAX, 1), None);
    assert_eq!(heap.allocate(usize::MAX - GRANULE, 1 << 63), None);
    assert_eq!(heap.allocate(1, 1 << 63), None);
    assert!(!heap.resize(first, usize::MAX));
}
