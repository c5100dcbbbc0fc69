//! Sends an indexed operation as commands, each with as many elements as a packet holds.

use super::Initiator;
use crate::endpoint::PendingReply;
use crate::wire::Command;
use crate::{IndexedOp, Remote, Result, copy};

impl Initiator {
    /// # Safety
    /// As for [`ContextOps::indexed`](crate::ContextOps::indexed).
    pub(super) unsafe fn indexed_commands(
        &self,
        Remote { pe, place }: Remote,
        op: IndexedOp,
        indices: &[usize],
        operands: *const u8,
        fetched: *mut u8,
    ) -> Option<Result<()>> {
        let (operand_len, record_len, fetched_len) = (op.operand_len(), op.record_len(), op.fetched_len());
        let most = self.endpoint.max_payload() / record_len.max(fetched_len);
        // The provider's atomics need not exclude the CPU's.
        if most == 0 || op.action.is_atomic() && self.policy.nic_atomics {
            return None;
        }
        Some(indices.chunks(most).zip((0..).step_by(most)).try_for_each(|(indices, first)| {
            let count = indices.len();
            self.issue(pe, (count * record_len, self.flush_policy()), |batch, completions| {
                let command = Command::Indexed { segment: place.segment, op, count };
                // SAFETY: each element is inside the segment, and an answer is expected just below.
                let room = unsafe { batch.command(command, count * record_len) };
                for (nth, index) in indices.iter().enumerate() {
                    let from = operands.wrapping_add((first + nth) * operand_len);
                    // SAFETY: `command` made room for a record for each element, whose operands the caller has at `from`.
                    unsafe {
                        let record = room.add(nth * record_len);
                        record.add(record_len - 8).cast::<u64>().write_unaligned(0);
                        record.cast::<usize>().write_unaligned(place.offset + index * op.size);
                        copy::fetch(record.add(8), from, operand_len);
                    }
                }
                if fetched_len > 0 {
                    let reply = PendingReply::contiguous(
                        fetched.wrapping_add(first * fetched_len),
                        count * fetched_len,
                    );
                    // SAFETY: the command asks for that much, and the caller lends `fetched` until quiet.
                    unsafe { batch.expect(reply, completions) };
                }
            })
        }))
    }
}
