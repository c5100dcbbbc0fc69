//! Reading and awaiting counters, and puts and gets that their target counts: its counter is a signal word.

use std::ptr::null_mut;

use oneside_transports::Mode;

use super::Extensions;
use crate::context::{Operation, RawContext, RawCounter, SignalOp};
use crate::error::{ErrorKind, Result};
use crate::job::WaitReason;

impl RawCounter {
    /// The number that have completed. Local.
    pub fn read(&self, extensions: &Extensions) -> u64 {
        extensions.job.poll_messages();
        self.completed()
    }

    /// Sets both to 0, after starting the triggered puts that it has reached. Local.
    pub fn reset(&self, extensions: &Extensions) {
        extensions.fire_after(self, || self.clear());
    }

    /// Waits until `threshold` have completed, and gives their number. An error if any has failed first. Local.
    pub fn wait(&self, extensions: &Extensions, threshold: u64) -> Result<u64> {
        extensions.job.wait(WaitReason { by_message: true, ..extensions.job.for_store() }, || {
            match (self.failures(), self.completed()) {
                (_, completed) if completed >= threshold => Some(Ok(completed)),
                (0, _) => None,
                (failed, completed) => {
                    Some(Err(ErrorKind::CountedFailure { failed, completed, threshold }.into()))
                }
            }
        })
    }
}

impl RawContext {
    /// Writes `len` bytes, and then counts that in the symmetric `counter` on `pe`.
    ///
    /// # Safety
    /// As for a blocking [`RawContext::put`].
    pub unsafe fn put_counted(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        counter: *const RawCounter,
        pe: usize,
    ) -> Result<()> {
        let signal = (counter.cast_mut().cast(), SignalOp::Add(1));
        // SAFETY: `source` is readable, no reference covers `dest` on `pe`, and a counter starts with its
        // word of completions.
        unsafe { self.put_signal(dest, source, len, signal, pe, Mode::Blocking) }
    }

    /// Reads `len` bytes, and then counts that in the symmetric `counter` on `pe`.
    ///
    /// # Safety
    /// As for a blocking [`RawContext::get`].
    pub unsafe fn get_counted(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        counter: *const RawCounter,
        pe: usize,
    ) -> Result<()> {
        self.job.locate_words(counter as usize, 1, 8)?;
        // SAFETY: `dest` is writable. The empty put reads nothing, and is a signal, which excludes those of
        // counted puts.
        let get = |context: &Self, pe: usize| unsafe {
            context.get(dest, source, len, pe, Mode::Blocking)?;
            context.put_counted(null_mut(), null_mut(), 0, counter, pe)
        };
        let Some(counters) = self.counters() else { return get(self, pe) };
        // On another context, or the notice would count as a write.
        let pe = self.group().pe(pe)?;
        match Extensions::get().complete(|plain| get(plain, pe)) {
            Err(error) if !matches!(error.kind(), ErrorKind::Transport(_)) => Err(error),
            outcome => counters.record(Operation::Read, outcome),
        }
    }
}
