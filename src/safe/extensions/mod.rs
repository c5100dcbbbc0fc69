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
use super::World;
use super::engine::end;
use super::engine::extension::Extension;
pub use crate::raw::{Filter, Operation};

impl World {
    /// Whether a triggered put of this PE's still names the vector at `block`.
    pub(super) fn is_pinned(&self, block: usize) -> bool {
        let request = Extension::Pinned { block: block as *mut u8, cancel: false };
        // SAFETY: the request only compares the address.
        let [pinned, ..] = unsafe { self.runtime.insist("alloc", request) };
        pinned == 1
    }

    /// Ends the job if it does, as the put could then write a slice on any PE.
    pub(super) fn refuse_pinned(&self, call: &str, block: usize) {
        if self.is_pinned(block) {
            end(1, call, "the vector is pinned by a triggered put; wait for that first, or cancel it");
        }
    }

    /// Finishes this PE's active messages, and withdraws the triggered puts that name any of its vectors.
    pub(super) fn stop_extensions(&self) {
        // SAFETY: the requests hold only addresses, to compare.
        unsafe {
            if !self.handlers.borrow().is_empty() {
                self.runtime.insist("run", Extension::AwaitHandlers);
            }
            for &block in self.blocks.borrow().values() {
                self.runtime.insist("run", Extension::Pinned { block: block as *mut u8, cancel: true });
            }
        }
    }

    /// Drops this world's handlers. Every PE has stopped its extensions.
    pub(super) fn drop_handlers(&self) {
        for id in self.handlers.take() {
            // SAFETY: the request holds nothing.
            unsafe { self.runtime.insist("run", Extension::Unregister { id }) };
        }
    }
}
