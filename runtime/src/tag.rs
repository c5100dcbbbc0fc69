//! The tags by which PEs find that they are in the same call.
//!
//! The safe API's soundness rests on them. So both hashes are keyed with random bits that the job draws at its
//! start and no program sees: whichever two different calls a program makes, they share a tag with a chance
//! of 2^-64.

use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use siphasher::sip::SipHasher13;

/// The most words that describe a call, with its kind.
const WORDS: usize = 6;

static KEY: OnceLock<TagKey> = OnceLock::new();

/// The collectives that move data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CollectiveKind {
    Broadcast,
    Reduce,
    InclusiveScan,
    ExclusiveScan,
    Collect,
    UniformCollect,
    Alltoall,
}

struct TagKey {
    seed: [u64; 2],
    offset: u128,
    factors: [u128; WORDS],
}

impl TagKey {
    fn new(seed: [u64; 2]) -> Self {
        let draw = |index| bytemuck::cast([0, 1].map(|half| keyed(seed, ("factor", index, half))));
        Self { seed, offset: draw(WORDS), factors: std::array::from_fn(draw) }
    }

    /// Vector multiply-shift, which is strongly universal: the tags of two different lists are independent.
    #[inline(always)]
    fn tag<const N: usize>(&self, kind: CollectiveKind, arguments: [u64; N]) -> u64 {
        const { assert!(N < WORDS) };
        let terms = [kind as u64].into_iter().chain(arguments).zip(&self.factors);
        let sum =
            terms.fold(self.offset, |sum, (word, factor)| sum.wrapping_add(factor.wrapping_mul(word.into())));
        (sum >> 64) as u64
    }
}

fn keyed(seed: [u64; 2], value: impl Hash) -> u64 {
    let mut hasher = SipHasher13::new_with_keys(seed[0], seed[1]);
    value.hash(&mut hasher);
    hasher.finish()
}

/// Keys the tags with the random words that `draw` gives, which are the same on every PE. Only the first call
/// in a process draws them.
///
/// # Safety
/// The words are random, and no program sees them.
pub unsafe fn key_tags(draw: impl FnOnce() -> [u64; 2]) {
    KEY.get_or_init(|| TagKey::new(draw()));
}

#[inline]
fn key() -> &'static TagKey {
    KEY.get().expect("keyed when the job is joined")
}

/// A number that stands for `value`, the same on every PE.
pub(crate) fn fingerprint(value: impl Hash) -> u64 {
    keyed(key().seed, value)
}

/// A number that stands for `value`, the same on every PE, for a caller that has no job of its own.
///
/// # Safety
/// No program sees it. One that could would find two calls with the same tag by trying.
pub unsafe fn secret_fingerprint(value: impl Hash) -> u64 {
    fingerprint(value)
}

/// As [`fingerprint`], but quick enough for every call.
#[inline(always)]
pub(crate) fn tag<const N: usize>(kind: CollectiveKind, arguments: [u64; N]) -> u64 {
    key().tag(kind, arguments)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type TaggedCall = (CollectiveKind, [u64; WORDS - 1]);

    /// Words that are close together, or differ in a high bit, as those that a weak hash confuses do.
    fn call() -> impl Strategy<Value = TaggedCall> {
        use CollectiveKind::*;
        let kinds = vec![Broadcast, Reduce, InclusiveScan, ExclusiveScan, Collect, UniformCollect, Alltoall];
        let word = prop_oneof![6 => 0..3u64, 1 => 1155..1162u64, 1 => (0..64u32).prop_map(|bit| 1 << bit)];
        (prop::sample::select(kinds), prop::array::uniform5(word))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 32, ..ProptestConfig::default() })]

        #[test]
        fn no_two_calls_share_a_tag(seed: [u64; 2], calls in prop::collection::vec(call(), 500)) {
            let (key, mut seen) = (TagKey::new(seed), std::collections::HashMap::new());
            for call in calls {
                let tag = key.tag(call.0, call.1);
                prop_assert_ne!(tag, 0, "that is a barrier's");
                prop_assert_eq!(*seen.entry(tag).or_insert(call), call);
            }
        }

        #[test]
        fn a_tag_cannot_be_known_without_the_key(one: [u64; 2], other: [u64; 2], a in call(), b in call()) {
            prop_assume!(one != other && a != b);
            let gap = |key: TagKey| key.tag(a.0, a.1).wrapping_sub(key.tag(b.0, b.1));
            prop_assert_ne!(gap(TagKey::new(one)), gap(TagKey::new(other)));
            prop_assert_ne!(keyed(one, a.1), keyed(other, a.1));
        }
    }
}
