//! Why two accesses are not ordered, and what would order them.

use bytemuck::{CheckedBitPattern, NoUninit};

use crate::races::access::{AccessEnd, MemoryAccess};
use crate::races::clock::Fact;

#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern, NoUninit)]
#[repr(u32)]
pub enum RaceCause {
    /// Neither knows that the other has begun.
    Unsynchronised,
    /// In all the rest, the first has begun and may not be over. A fence before the second would do.
    NoFence,
    /// So would one before the flag by which the second's PE has heard of it.
    NoFenceBeforeFlag,
    NoQuiet,
    OtherContext,
    /// There is a fence, and it does not reach the second.
    FenceTooWeak,
}

/// The two accesses in the order to tell them in, the cause, and the site on the first's PE before which
/// something is missing.
pub fn diagnose<'a>(a: &'a MemoryAccess, b: &'a MemoryAccess) -> ([&'a MemoryAccess; 2], RaceCause, u32) {
    let has_begun = |[first, second]: &[&MemoryAccess; 2]| {
        let (issuer, clock) = (first.stamp.issuer, &second.clock);
        let known = if issuer.has_strand_of(second.stamp.issuer) {
            second.stamp.time
        } else {
            clock.get(Fact::time(issuer))
        };
        first.stamp.end != AccessEnd::Return && first.stamp.time <= known
    };
    let Some(pair @ [first, second]) = [[a, b], [b, a]].into_iter().find(has_begun) else {
        let mut pair = [a, b];
        pair.sort_by_key(|access| (!access.stamp.role.writes(), access.stamp.issuer));
        return (pair, RaceCause::Unsynchronised, pair[0].stamp.site);
    };
    let (open, clock) = (&first.stamp, &second.clock);
    let is_fenced = clock.get(Fact::fenced(open.issuer)) >= open.time;
    let needs_quiet = if is_fenced { RaceCause::FenceTooWeak } else { RaceCause::NoQuiet };
    if open.issuer.pe == second.stamp.issuer.pe {
        let cause = match second.stamp.could_follow_fence(open) && !second.stamp.role.is_direct() {
            true if open.issuer.context == second.stamp.issuer.context => RaceCause::NoFence,
            true => RaceCause::OtherContext,
            false => needs_quiet,
        };
        return (pair, cause, second.stamp.site);
    }
    // One thread's word to another has no site. Then the PE was heard of through that other.
    let releases = clock.entry(Fact::time(open.issuer)).into_iter().chain(clock.of_pe(open.issuer.pe));
    let release = releases.map(|entry| entry.release).find(|release| release.site != 0).unwrap_or_default();
    let is_at_target = open.end == AccessEnd::Delivery && open.target == second.stamp.issuer.pe;
    let fence_would_do = release.is_flag == 1 && is_at_target && !is_fenced;
    (pair, if fence_would_do { RaceCause::NoFenceBeforeFlag } else { needs_quiet }, release.site)
}
