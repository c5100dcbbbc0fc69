//! What the compiler refuses. After a change of its wording, run with `TRYBUILD=overwrite` and read the diff.

use oneside::extensions::{self, Active, Counter, Endpoint, Mailbox, Receiving, Sending};
use oneside::{
    Atomic, Context, Lock, LockGuard, Pod, Private, Receiver, Scope, Sender, Signal, SymVec, Team, World,
};
use static_assertions::{assert_impl_all, assert_not_impl_any};

assert_impl_all!(SymVec<'static, u8>: Send, Sync);
assert_impl_all!(oneside::DistHashMap<'static, u8, u8>: Send, Sync);
assert_impl_all!(oneside::DistArray<'static, u8, 2>: Send, Sync);
assert_impl_all!(oneside::ArrayReader<'static, u8, 2>: Send, Sync);
assert_impl_all!(oneside::GlobalReader<'static, u8>: Send, Sync);
assert_impl_all!(Signal<'static>: Send, Sync);
assert_impl_all!(Lock<'static>: Send, Sync);
assert_impl_all!(Context<'static>: Send, Sync);
assert_impl_all!(Context<'static, Private>: Send);
assert_impl_all!(Team<'static>: Send);
assert_impl_all!(Sender<'static, u8>: Send);
assert_impl_all!(Receiver<'static, u8>: Send);
assert_impl_all!(Endpoint<'static>: Send, Sync);
assert_impl_all!(Counter<'static>: Send, Sync);
assert_impl_all!(Active<'static, u8>: Send, Sync);
assert_impl_all!(Sending<'static, u8>: Send);
assert_impl_all!(Receiving<'static, u8>: Send);
assert_not_impl_any!(Mailbox<'static, u8>: Send, Sync);
assert_not_impl_any!(extensions::Sender<'static, u8>: Send, Sync, Clone);
assert_not_impl_any!(extensions::Outbox<'static, u8>: Send, Sync, Clone);
assert_not_impl_any!(World: Sync, Clone, std::ops::DerefMut);
assert_not_impl_any!(Team<'static>: Sync, Clone);
assert_not_impl_any!(SymVec<'static, u8>: Clone, std::ops::Deref);
assert_not_impl_any!(Context<'static, Private>: Sync);
assert_not_impl_any!(Scope<'static, 'static>: Send, Sync, Clone);
assert_not_impl_any!(Atomic<'static, u64>: Send, Sync);
assert_not_impl_any!(LockGuard<'static>: Send);
assert_not_impl_any!(bool: Pod);
assert_not_impl_any!(&'static u8: Pod);

#[test]
fn unsound_programs_do_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
