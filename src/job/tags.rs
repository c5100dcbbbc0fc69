//! The tags of the job's messages. Those of collectives have their top bit set, so they never meet these.

/// A PE that is ending the job asks the others to flush, and they answer.
pub const FLUSH: u64 = 0;
pub const FLUSHED: u64 = 1;
/// A packet of the extensions.
pub const EXTENSIONS: u64 = 2;
/// A PE's part of the profile.
pub const PROFILE: u64 = 3;
/// A message that the self-test checks, and one that it only times.
pub const SELFTEST: u64 = 40;
pub const SELFTEST_TIMED: u64 = 41;
/// A PE has exited without finalizing. The coordinator inquires, each PE answers, and at last all are released.
pub const DEPARTURE: u64 = 4;
pub const INQUIRY: u64 = 5;
pub const ANSWER: u64 = 6;
pub const RELEASE: u64 = 7;
/// A question of the checker's. Its answers have tags that count down from here.
pub const QUESTION: u64 = u64::MAX >> 1;
