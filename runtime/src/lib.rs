//! The runtime of Oneside, on raw addresses. Its API is not stable: programs use the crate `oneside`, or C.
//!
//! Remote addresses, counts and PE numbers are checked, in release builds too. Local pointers, and the
//! standard's rules on races, are the caller's to get right. So every way to a [`Runtime`] is unsafe, and
//! whoever takes one answers for all that is done with it.
//!
//! A module imports only those before it: `error`, `tag`, `settings`, `hooks`, `job`, `group`, `condition`,
//! `context`, `lock`, `collective`, `team`, `extensions`, `instance`.

mod collective;
mod condition;
mod context;
mod error;
pub mod extensions;
mod group;
pub mod hooks;
mod instance;
pub mod job;
mod lock;
#[cfg(test)]
mod model;
pub mod settings;
mod tag;
mod team;

pub use oneside_transports::{AmoOp, Mode};

pub use self::collective::{Operator, Prefix, RENDEZVOUS, schedule};
pub use self::condition::{Cmp, Condition, Conditions, Operands};
pub use self::context::{Counters, Operation, RawContext, RawCounter, SignalOp, Strides, Untyped, Word};
pub use self::error::{Error, ErrorKind, Result, observe_errors};
pub use self::group::{Group, Members};
pub use self::instance::{ActiveSet, Fill, Runtime, Stray, Tool, share_statics};
pub use self::job::{Statics, VERSION};
pub use self::tag::{key_tags, secret_fingerprint};
pub use self::team::{AlltoallStrides, Buffers, Elements, RawTeam, RootDest};
