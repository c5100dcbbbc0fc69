//! Reads and writes whose local memory is not registered, copied through the bounce buffers a part at a time.
//!
//! To its caller each is one operation. Nothing else starts on its peer until its last part has, so order holds.
//! A write's data word goes with the last part, once the others have landed.

use std::collections::VecDeque;
use std::sync::Arc;

use super::engine::{FabricState, Local};
use super::operation::RmaRequest;
use super::staging::MAX_COPY;
use super::sys;
use crate::transport::{CompletionCounter, Piece, Post};
use crate::{Result, TransportError};

/// The most parts of one operation in flight, so that a stalled peer leaves buffers for the others.
const WINDOW: usize = 16;

pub struct Bounced {
    request: RmaRequest,
    /// What has not been started.
    rest: VecDeque<Piece>,
    parts: Arc<CompletionCounter>,
    whole: Arc<CompletionCounter>,
}

// SAFETY: its pointers are to memory that is lent until completion, on whichever thread that is seen.
unsafe impl Send for Bounced {}

impl FabricState {
    /// Whether an operation on `pe` would overtake one that has been accepted.
    #[inline]
    pub(super) fn is_bouncing_to(&self, pe: usize) -> bool {
        self.bounced.iter().any(|each| each.request.pe == pe && !each.rest.is_empty())
    }

    /// Starts a read or a write in parts.
    ///
    /// # Safety
    /// The pieces are valid for the verb until `completions` ends.
    pub(super) unsafe fn bounce(
        &mut self,
        request: RmaRequest,
        pieces: &[Piece],
        completions: &Arc<CompletionCounter>,
    ) -> Result<Post> {
        let rest = pieces.iter().copied().collect();
        let mut bounced = Bounced { request, rest, parts: Arc::default(), whole: Arc::clone(completions) };
        if self.start_part(&mut bounced)? == Post::Busy {
            return Ok(Post::Busy);
        }
        completions.begin();
        self.counts.bounced += 1;
        self.bounced.push(bounced);
        self.advance_bounced();
        Ok(Post::Accepted)
    }

    /// Starts the parts for which there is room, and ends the operations whose parts have.
    pub(super) fn advance_bounced(&mut self) {
        let mut all = std::mem::take(&mut self.bounced);
        self.is_mid_transfer = true;
        all.retain_mut(|bounced| {
            if let Err(error) = self.start_parts(bounced) {
                bounced.abandon(error);
            }
            let is_over = bounced.rest.is_empty() && bounced.parts.is_settled();
            if is_over {
                bounced.whole.finish(bounced.parts.outcome());
            }
            !is_over
        });
        (self.bounced, self.is_mid_transfer) = (all, false);
    }

    fn start_parts(&mut self, bounced: &mut Bounced) -> Result<()> {
        bounced.parts.outcome()?;
        while self.start_part(bounced)? == Post::Accepted {}
        Ok(())
    }

    fn start_part(&mut self, bounced: &mut Bounced) -> Result<Post> {
        let Some(&piece) = bounced.rest.front() else { return Ok(Post::Busy) };
        let part = Piece { len: piece.len.min(MAX_COPY), ..piece };
        let mut request = bounced.request;
        if bounced.rest.len() > 1 || part.len < piece.len {
            request.flags &= !sys::FI_REMOTE_CQ_DATA;
        }
        let window = if request.flags & sys::FI_REMOTE_CQ_DATA != 0 { 1 } else { WINDOW };
        if bounced.parts.pending() >= window || !self.staging.can_spare(part.len) {
            return Ok(Post::Busy);
        }
        // SAFETY: the part is no larger than the piece, which the caller of `bounce` lent until the whole has ended.
        let post = unsafe { self.issue(request, &[part], Local::Copied, Some(&bounced.parts)) }?;
        if post == Post::Accepted {
            let Piece { local, offset, len } = piece;
            bounced.rest[0] =
                Piece { local: local.wrapping_add(part.len), offset: offset + part.len, len: len - part.len };
            if len == part.len {
                bounced.rest.pop_front();
            }
        }
        Ok(post)
    }
}

impl Bounced {
    /// Starts no more parts. It ends with the first error, when those in flight have.
    fn abandon(&mut self, error: TransportError) {
        self.rest.clear();
        self.parts.begin();
        self.parts.fail(error);
    }
}
