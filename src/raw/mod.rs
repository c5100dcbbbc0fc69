//! The runtime on raw addresses, as the C interface and the safe API use it.
//!
//! Remote addresses, counts and PE numbers are checked, in release builds too. Local pointers, and the
//! standard's rules on races, are the caller's to get right. So every way to a [`Runtime`] is unsafe, and
//! whoever takes one answers for all that is done with it.

mod active_set;
mod at_exit;
mod atomic;
mod compare;
mod context;
pub(crate) mod extensions;
mod heap;
mod lock;
mod members;
mod rma;
mod runtime;
mod signal;
mod strides;
mod team;

use oneside_symheap::statics;
pub use oneside_transports::{AmoOp, Mode};

pub use self::atomic::Word;
pub use self::compare::{Cmp, Condition, Conditions, Operands};
pub use self::context::Context;
pub use self::extensions::{
    Buffer, Counter, Counters, Cursors, Filter, Handler, Keep, MAX_PAYLOAD, Mailbox, Operation, Outbox,
    Reply, Request, Status, TriggeredPut,
};
pub use self::heap::{Fill, Stray};
pub(crate) use self::members::Members;
pub use self::runtime::Runtime;
pub use self::signal::SignalOp;
pub use self::strides::Strides;
pub use self::team::Team;
pub use crate::collective::{Operator, RootDest};
pub use crate::job::Statics;
pub use crate::job::exit::{end, fail};
pub use crate::profile::set_profiling;
use crate::settings;

/// Makes the executable's statics reachable by load and store from other PEs of the node, if nothing stands in
/// the way yet, and the `environment` does not forbid it. Otherwise they take a slower path; init tries again, and tells why not.
///
/// # Safety
/// With `first`, no other constructor has run.
pub unsafe fn share_statics<'a>(first: bool, mut environment: impl Iterator<Item = &'a [u8]>) {
    if environment.any(|entry| settings::switches_off(entry, settings::SHARE_STATICS)) {
        return;
    }
    // SAFETY: before any constructor, there is neither another thread nor a signal handler.
    let _ = if first { unsafe { statics::share_first() } } else { statics::share() };
}
