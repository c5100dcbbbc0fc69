//! The runtime on raw addresses, as the C interface and the safe API use it.
//!
//! Remote addresses, counts and PE numbers are checked, in release builds too. Local pointers, and the
//! standard's rules on races, are the caller's to get right.

mod active_set;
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

pub use oneside_transports::{AmoOp, Mode};

pub use self::atomic::Word;
pub use self::compare::{Cmp, Condition, Conditions, Operands};
pub use self::context::Context;
pub use self::extensions::{
    Buffer, Counter, Counters, Cursors, Filter, Handler, Keep, MAX_PAYLOAD, Mailbox, Operation, Outbox,
    Reply, Request, Status, TriggeredPut,
};
pub use self::heap::Fill;
pub(crate) use self::members::Members;
pub use self::runtime::Runtime;
pub use self::signal::SignalOp;
pub use self::strides::Strides;
pub use self::team::Team;
pub use crate::collective::{Operator, RootDest};
pub use crate::job::Statics;
pub use crate::job::exit::{end, fail};
pub use crate::profile::set_profiling;

/// Makes the executable's statics reachable by load and store from other PEs of the node. It works only
/// while the process has one thread, so a constructor should call it. Otherwise they take a slower path.
pub fn share_statics() {
    // Init tries again, and tells why not.
    let _ = oneside_symheap::statics::share();
}
