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
pub use self::mailbox::{Mailbox, MailboxSender as Sender, Outbox};
pub use self::pending::{MultiReceive, Received, Receiving, Sending};
use super::World;
use crate::backend::{end, or_end};
#[doc(inline)]
pub use oneside_runtime::{Operation, extensions::Filter};

impl World {
    /// Whether a triggered put of this PE's still names the vector at `block`.
    pub(crate) fn is_pinned(&self, block: usize) -> bool {
        or_end("alloc", self.backend.is_pinned("alloc", block as *mut u8, false))
    }

    /// Ends the job if it does, as the put could then write a slice on any PE.
    pub(crate) fn refuse_pinned(&self, call: &str, block: usize) {
        if self.is_pinned(block) {
            end(1, call, "the vector is pinned by a triggered put; wait for that first, or cancel it");
        }
    }

    /// Finishes this PE's active messages, and withdraws the triggered puts that name any of its vectors.
    pub(crate) fn stop_extensions(&self) {
        if !self.handlers.borrow().is_empty() {
            or_end("run", self.backend.await_handlers("run"));
        }
        for &block in self.blocks.borrow().values() {
            or_end("run", self.backend.is_pinned("run", block as *mut u8, true));
        }
    }

    /// Drops this world's handlers. Every PE has stopped its extensions.
    pub(crate) fn drop_handlers(&self) {
        let all = self.handlers.borrow().clone();
        self.unregister("run", &all);
    }

    /// Drops these handlers, which no PE names again. On return none of them is running.
    pub(crate) fn unregister(&self, call: &str, ids: &[u64]) {
        self.handlers.borrow_mut().retain(|id| !ids.contains(id));
        ids.iter().for_each(|&id| or_end(call, self.backend.unregister(id)));
    }
}
