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
    /// The race detector's events, and their answer.
    RaceEvents,
    RaceAnswer,
    /// The clocks of a collective, with a queue for each team.
    RaceClocks,
    /// A race on its way to PE 0, and how far a PE has come with those.
    RaceReport,
    RaceProgress,
}

impl ToolHandler {
    pub const fn queue(self, key: u64) -> QueueId {
        QueueId { handler: FIRST_TOOL_HANDLER + self as u8, key }
    }
}
