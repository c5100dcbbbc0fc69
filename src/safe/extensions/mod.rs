//! What goes beyond the standard: counters, triggered puts, tagged messages, active messages and mailboxes.
//!
//! Work that outlives its call owns its buffer, or pins its vectors so that no epoch can begin on them and
//! their memory is not reused. So any value here may be dropped or forgotten at any time.

mod active;
mod counter;
mod endpoint;
mod mailbox;
mod pending;

pub use self::active::Active;
pub use self::counter::Counter;
pub use self::endpoint::{Endpoint, Source};
pub use self::mailbox::{Mailbox, Outbox, Sender};
pub use self::pending::{MultiReceive, Received, Receiving, Sending};
pub use crate::raw::{Filter, Operation};

impl super::Team<'_> {
    fn raw(&self) -> std::sync::Arc<crate::raw::Team> {
        self.engine.own();
        // SAFETY: the runtime is this copy's own, whose handle of an open team holds a count of its `Arc`.
        unsafe {
            std::sync::Arc::increment_strong_count(self.handle.cast::<crate::raw::Team>());
            std::sync::Arc::from_raw(self.handle.cast())
        }
    }
}

impl super::World {
    /// Whether a triggered put of this PE's still names the vector at `block`.
    pub(super) fn is_pinned(&self, block: usize) -> bool {
        matches!(self.runtime, super::engine::Engine::Own(runtime) if runtime.is_pinned(block as *mut u8))
    }

    /// Ends the job if it does, as the put could then write a slice on any PE.
    pub(super) fn refuse_pinned(&self, call: &str, block: usize) {
        if self.is_pinned(block) {
            super::engine::end(
                1,
                call,
                "the vector is pinned by a triggered put; wait for that first, or cancel it",
            );
        }
    }
}
