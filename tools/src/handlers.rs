//! The tools' entries in the message layer's table of handlers.

use oneside_runtime::job::FIRST_TOOL_HANDLER;
use oneside_transports::message::QueueId;

#[derive(Clone, Copy)]
pub enum ToolHandler {
    /// A query of the checker's, and its answer, which has a queue of its own.
    Query,
    Answer,
    /// A PE's part of the profile.
    Profile,
    /// A message that the self-test checks, and one that it only times.
    Selftest,
    SelftestTimed,
}

impl ToolHandler {
    pub const fn queue(self, key: u64) -> QueueId {
        QueueId { handler: FIRST_TOOL_HANDLER + self as u8, key }
    }
}
