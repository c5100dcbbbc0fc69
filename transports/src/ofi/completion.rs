//! What a transmit context does with its completions, good and bad.

use super::engine::{BATCH, FabricState, failed};
use super::operation::Verb;
use super::sys;
use super::tickets::{Ticket, TicketVerb};
use super::tx_context::Reading;
use crate::in_flight::OpClass;
use crate::{Result, TransportError};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::thread;
use std::time::{Duration, Instant};

/// The locks around a poll take longer than a look at an empty queue.
const TRIES_FOR_COMPLETION: usize = 4;

impl FabricState {
    /// How often a poll looks at the queue before it gives up.
    #[inline]
    pub fn tries(&self) -> usize {
        if self.tickets.awaits_completion() { TRIES_FOR_COMPLETION } else { 1 }
    }

    /// Completes the operation that `context` went out with. Returns whether it is one.
    ///
    /// # Safety
    /// The provider has just reported its success.
    #[inline]
    pub unsafe fn complete(&mut self, context: *mut c_void) -> bool {
        if let Some(ticket) = self.tickets.find(context) {
            // SAFETY: the provider has given the ticket back.
            let done = unsafe { &*ticket };
            done.count(&mut self.counts, self.injects_words);
            self.peers.set_served(done.pe as usize);
            if done.verb == TicketVerb::WriteData {
                self.note_unconfirmed(done.pe as usize);
            }
            // SAFETY: the provider has just given the ticket back.
            unsafe { self.tickets.retire(ticket, None) };
            return true;
        }
        let Some((index, operation)) = self.find(context) else { return false };
        // SAFETY: the provider has just reported success.
        unsafe { operation.deliver() };
        let pe = operation.request.pe;
        if operation.request.flags & sys::FI_REMOTE_CQ_DATA != 0 {
            self.note_unconfirmed(pe);
        }
        if let Some(completions) = self.retire(index) {
            // Packets have no counter, and their completions say nothing of the peer.
            self.peers.set_served(pe);
            completions.end();
        }
        true
    }

    /// Takes a failed completion. Gives the error, unless there is a counter to carry it.
    ///
    /// # Safety
    /// The provider has just reported it.
    pub unsafe fn fail(&mut self, failure: &sys::fi_cq_err_entry) -> Option<TransportError> {
        let own_fault = self.own_fault(failure.err);
        if let Some(ticket) = self.tickets.find(failure.op_context) {
            // SAFETY: the provider has just given the ticket back.
            unsafe { self.fail_ticket(ticket, failure, own_fault) };
            return None;
        }
        let Some((index, operation)) = self.find(failure.op_context) else {
            // A peer that exits cancels the receives that the provider had posted for itself.
            return (failure.err != sys::FI_ECANCELED)
                .then(|| own_fault.unwrap_or_else(|| self.domain.broken("receive", failure.err)));
        };
        let error = own_fault
            .unwrap_or_else(|| failed(&operation.request, self.cause(failure, operation.retransmits)));
        self.counts.failed += 1;
        if self.read_again(index) {
            return None;
        }
        let Some(completions) = self.retire(index) else { return Some(error) };
        completions.fail(error);
        None
    }

    fn cause(&self, failure: &sys::fi_cq_err_entry, retransmits: u32) -> String {
        let provider_info = &self.domain.provider_info;
        let why = provider_info.library.describe(failure.err);
        let cause = format!("{why}, code {} from {}", failure.prov_errno, provider_info.selection.provider);
        match retransmits {
            0 => cause,
            _ => format!("{cause}, after {retransmits} retransmissions (SHMEM_OFI_RETRANSMITS)"),
        }
    }

    /// As [`FabricState::fail`], for an operation of the short path.
    ///
    /// # Safety
    /// The provider has just given the ticket back.
    #[cold]
    unsafe fn fail_ticket(
        &mut self,
        ticket: *mut Ticket,
        failure: &sys::fi_cq_err_entry,
        own_fault: Option<TransportError>,
    ) {
        // SAFETY: the ticket is no longer the provider's, and `&mut self` is the lock.
        let this = unsafe { &mut *ticket };
        this.count(&mut self.counts, self.injects_words);
        self.counts.failed += 1;
        let (pe, verb, retransmits) = (this.pe as usize, this.verb, u32::from(this.retransmits));
        if verb == TicketVerb::Read && retransmits < self.read_retries {
            this.retransmits += 1;
            let endpoint = self.tx.endpoint.get();
            // SAFETY: the operation has not ended, so the ticket still describes memory that is lent.
            if 0 == unsafe {
                call!(endpoint, rma.readmsg(endpoint, &raw const (*ticket).lent.message, sys::FI_COMPLETION))
            } {
                return;
            }
        }
        let operation = match verb.class() {
            OpClass::Write => "write",
            OpClass::Atomic => "atomic",
            OpClass::Read => "read",
        };
        let error = own_fault.unwrap_or_else(|| TransportError::Failed {
            operation,
            pe,
            cause: self.cause(failure, retransmits),
        });
        // SAFETY: the provider has given the ticket back, and has not taken it again.
        unsafe { self.tickets.retire(ticket, Some(error)) };
    }

    /// Posts a failed read again, within the limit. Returns whether the provider took it: one that has just
    /// let go of it is busy only if its connection is gone.
    ///
    /// A write cannot go again from here. It may have landed and been overwritten since, and later writes may
    /// count on the provider's order.
    fn read_again(&mut self, index: usize) -> bool {
        let Some(operation) = &mut self.records[index] else { return false };
        if operation.request.verb != Verb::Read || operation.retransmits >= self.read_retries {
            return false;
        }
        operation.retransmits += 1;
        let endpoint = self.tx.endpoint.get();
        // SAFETY: `&mut self` is the lock. The provider has given the context back, and the counter has not
        // ended, so the stage and the pieces are still held.
        let accepted = 0 == unsafe { operation.post(endpoint, self.contexts.get(index)) };
        self.counts.read += u64::from(accepted);
        accepted
    }

    /// Takes the completions of an endpoint at which nothing arrives. Returns whether there were any.
    pub fn reap(&mut self) -> Result<bool> {
        let mut space = [MaybeUninit::uninit(); BATCH];
        let entries = match self.tx.read(&self.domain, &mut space, self.tries())? {
            Reading::Entries(entries) => entries,
            // SAFETY: the queue has just given it.
            Reading::Failure(failure) => return unsafe { self.fail(&failure) }.map_or(Ok(true), Err),
        };
        // SAFETY: the queue has just given them.
        entries.iter().for_each(|entry| _ = unsafe { self.complete(entry.op_context) });
        self.advance().map(|()| !entries.is_empty())
    }

    /// Gives what is still in flight a last chance to leave. Arrivals are dropped.
    pub fn flush(&mut self, patience: Duration) {
        let start = Instant::now();
        let mut space: [MaybeUninit<sys::fi_cq_data_entry>; BATCH] = [MaybeUninit::uninit(); BATCH];
        // At least once: a provider may owe a peer an acknowledgement.
        while let Ok(reading) = self.tx.read(&self.domain, &mut space, 1) {
            let has_lingered = !self.is_main || start.elapsed() >= self.domain.provider_info.quirks.linger;
            match reading {
                Reading::Entries([]) if has_lingered && self.is_idle() => break,
                Reading::Entries([]) => thread::sleep(Duration::from_micros(50)),
                Reading::Entries(entries) => {
                    // SAFETY: the queue has just given them.
                    entries.iter().for_each(|entry| _ = unsafe { self.complete(entry.op_context) })
                }
                // SAFETY: the queue has just given it.
                Reading::Failure(failure) => drop(unsafe { self.fail(&failure) }),
            }
            self.advance_bounced();
            if start.elapsed() > patience {
                break;
            }
        }
    }
}
