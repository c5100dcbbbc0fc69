//! The rest of a hosted library's backend: a context's requests, and the objects of the extensions.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::Arc;

use oneside_runtime::extensions::{Cursors, Filter, ReceiveBuffer, Status, TriggeredPut};
use oneside_runtime::{Mode, Operation, RawCounter, Result, Strides};
use oneside_transports::{Amo, Width};

use super::extension::{Bytes, Delivery, Extension, Handler, Share};
use super::request::{Answer, Callback, Handle, Request, Text};
use super::{Host, HostedContext};
use crate::backend::{
    BatchHandler, ContextBackend, MailboxBackend, OutboxBackend, Owner, ReplyBackend, RequestBackend,
    RequestHandler, or_end,
};

impl Host {
    /// As [`Host::ask`], for the extensions.
    ///
    /// # Safety
    /// As for that. A mailbox, outbox or reply is in no other use.
    pub(super) unsafe fn extend(&self, call: &str, request: Extension) -> Result<Answer> {
        let request = ManuallyDrop::new(request);
        // SAFETY: the request is valid, and is not used again.
        unsafe { self.ask(call, Request::Extension { request: &raw const *request }) }
    }
}

fn share(owner: Owner) -> Share {
    Share::new(Arc::new(owner))
}

impl HostedContext {
    /// # Safety
    /// As for [`Host::extend`], with a request that gives a pending operation.
    unsafe fn start(&self, call: &str, request: Extension) -> Result<Box<dyn RequestBackend>> {
        // SAFETY: the context is open, and the rest of the request is lent or owned.
        let [pending, ..] = unsafe { self.host.extend(call, request) }?;
        Ok(Box::new(HostedRequest(self.host, pending as Handle)))
    }
}

impl ContextBackend for HostedContext {
    unsafe fn put_blocks(
        &self,
        dest: *mut u8,
        source: *const u8,
        strides: Strides,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let request =
            Request::Put { context: self.context, dest, source, strides, pe, nbi: mode == Mode::Nbi };
        // SAFETY: the source is lent for as long as `mode` says, and no reference covers `dest` on `pe`.
        unsafe { self.host.ask("put", request) }.map(drop)
    }

    unsafe fn get_blocks(
        &self,
        dest: *mut u8,
        source: *const u8,
        strides: Strides,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let request =
            Request::Get { context: self.context, dest, source, strides, pe, nbi: mode == Mode::Nbi };
        // SAFETY: `dest` is lent for as long as `mode` says.
        unsafe { self.host.ask("get", request) }.map(drop)
    }

    #[cold]
    #[inline(never)]
    unsafe fn any_atomic(
        &self,
        word: *mut u8,
        amo: Amo,
        fetched: *mut u8,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let (wide, operands, nbi) =
            (amo.width == Width::Eight, [amo.operand, amo.compare], mode == Mode::Nbi);
        let request =
            Request::Atomic { context: self.context, word, wide, op: amo.op, operands, fetched, pe, nbi };
        // SAFETY: no reference covers the word, and `fetched` is null or lent for as long as `mode` says.
        unsafe { self.host.ask("atomic", request) }.map(drop)
    }

    fn complete(&self, call: &'static str) -> Result<()> {
        // SAFETY: the context is open.
        unsafe { self.host.ask(call, Request::Quiet { context: self.context }) }.map(drop)
    }

    fn complete_on(&self, pe: usize) -> Result<()> {
        // SAFETY: the context is open.
        unsafe { self.host.ask("quiet_pe", Request::QuietPe { context: self.context, pe }) }.map(drop)
    }

    fn late_failures(&self, earlier: Option<u64>) -> Result<u64> {
        let request = Request::Failures { context: self.context, earlier: earlier.into() };
        // SAFETY: the context is open.
        Ok(unsafe { self.host.ask("scope", request) }?[0] as u64)
    }

    fn batch(&self, on: bool) -> Result<()> {
        // SAFETY: the context is open.
        unsafe { self.host.ask("set_batching", Request::SetBatching { context: self.context, on }) }.map(drop)
    }

    fn counter(&self, operation: Operation) -> Result<(*const RawCounter, Owner)> {
        // SAFETY: the context is open.
        let [counters, counter, _] = unsafe {
            self.host.extend("counter", Extension::OpenCounters { context: self.context, operation })
        }?;
        Ok((counter as *const _, Arc::new(HostedCounters(self.host, counters))))
    }

    unsafe fn counted_put(
        &self,
        dest: *mut u8,
        source: &[u8],
        counter: *const RawCounter,
        pe: usize,
    ) -> Result<()> {
        let request =
            Extension::PutCounted { context: self.context, dest, source: Bytes::new(source), counter, pe };
        // SAFETY: the source is borrowed, and no reference covers `dest` or the counter's words on `pe`.
        unsafe { self.host.extend("put", request) }.map(drop)
    }

    unsafe fn counted_get(
        &self,
        dest: &mut [u8],
        source: *const u8,
        counter: *const RawCounter,
        pe: usize,
    ) -> Result<()> {
        let (source, dest) = (Bytes(source, dest.len()), dest.as_mut_ptr());
        // SAFETY: `dest` is borrowed, and no reference covers the counter's words on `pe`.
        unsafe {
            self.host
                .extend("get", Extension::GetCounted { context: self.context, dest, source, counter, pe })
        }
        .map(drop)
    }

    unsafe fn triggered_put(&self, put: TriggeredPut, keep: Owner) -> Result<Box<dyn RequestBackend>> {
        let request = Extension::PutTriggered {
            context: self.context,
            put,
            counters: std::ptr::null(),
            keep: share(keep),
        };
        // SAFETY: what the put names is lent until the request is spent.
        unsafe { self.start("put_triggered", request) }
    }

    fn send_message(&self, pe: usize, tag: u64, message: &[u8]) -> Result<()> {
        let request = Extension::Send { context: self.context, pe, tag, message: Bytes::new(message) };
        // SAFETY: the context is open, and the message is borrowed.
        unsafe { self.host.extend("send", request) }.map(drop)
    }

    unsafe fn start_message(
        &self,
        pe: usize,
        tag: u64,
        message: &[u8],
        keep: Owner,
    ) -> Result<Box<dyn RequestBackend>> {
        let request = Extension::StartSend {
            context: self.context,
            pe,
            tag,
            message: Bytes::new(message),
            keep: share(keep),
        };
        // SAFETY: the message is lent until the request is spent.
        unsafe { self.start("start_send", request) }
    }

    unsafe fn start_receive(
        &self,
        filter: Filter,
        buffer: ReceiveBuffer,
        keep: Option<Owner>,
    ) -> Result<Box<dyn RequestBackend>> {
        let ReceiveBuffer { start, len, unit, min_free } = buffer;
        let (pe, tag, min_free, keep) =
            (filter.pe.into(), filter.tag.into(), min_free.into(), keep.map(share).into());
        // SAFETY: the buffer is lent until the request is spent.
        unsafe {
            self.start(
                "receive",
                Extension::Receive { context: self.context, pe, tag, start, len, unit, min_free, keep },
            )
        }
    }
}

/// Holds the handle of a context's counters.
struct HostedCounters(&'static Host, usize);

impl Drop for HostedCounters {
    fn drop(&mut self) {
        // SAFETY: they are open, and not used again.
        or_end("drop", unsafe {
            self.0.extend("drop", Extension::CloseCounters { counters: self.1 as Handle })
        });
    }
}

struct HostedRequest(&'static Host, Handle);

// SAFETY: the runtime's requests serve any number of threads.
unsafe impl Send for HostedRequest {}
// SAFETY: the runtime's requests serve any number of threads.
unsafe impl Sync for HostedRequest {}

impl RequestBackend for HostedRequest {
    fn has_outcome(&self) -> bool {
        // SAFETY: it is open.
        or_end("is_ready", unsafe { self.0.extend("is_ready", Extension::Test { pending: self.1 }) })[0] == 1
    }

    fn next_outcome(&self, call: &'static str) -> Option<Result<Status>> {
        let mut status = Status::default();
        // SAFETY: it is open, and `status` outlives the request.
        let answer =
            unsafe { self.0.extend(call, Extension::Await { pending: self.1, status: &raw mut status }) };
        answer.map(|[has_outcome, ..]| (has_outcome == 1).then_some(status)).transpose()
    }

    fn withdraw(&self) {
        // SAFETY: it is open.
        or_end("cancel", unsafe { self.0.extend("cancel", Extension::Cancel { pending: self.1 }) });
    }
}

impl Drop for HostedRequest {
    fn drop(&mut self) {
        // SAFETY: it is open, and not used again.
        or_end("drop", unsafe { self.0.extend("drop", Extension::ClosePending { pending: self.1 }) });
    }
}

/// The reply or the outbox that the host has lent with a delivery, for the length of that.
struct LentSender(&'static Host, Handle);

impl ReplyBackend for LentSender {
    fn reply(&mut self, id: u64, payload: &[u8]) -> Result<()> {
        // SAFETY: a request's handler is lent a reply, and the payload is borrowed.
        unsafe {
            self.0.extend("replying", Extension::Reply { reply: self.1, id, payload: Bytes::new(payload) })
        }
        .map(drop)
    }
}

impl OutboxBackend for LentSender {
    fn forward(&mut self, pe: usize, item: &[u8]) -> Result<()> {
        // SAFETY: a batch's handler is lent an outbox, and the item is borrowed.
        unsafe {
            self.0.extend("Sender::send", Extension::Forward { outbox: self.1, pe, item: Bytes::new(item) })
        }
        .map(drop)
    }
}

pub(super) fn into_handler(host: &'static Host, handler: RequestHandler) -> Handler {
    Handler::new(move |Delivery { pe, bytes, sender }| {
        // SAFETY: the bytes are lent to this call.
        handler(pe, unsafe { bytes.get() }, &mut LentSender(host, sender))
    })
}

pub(super) struct HostedMailbox {
    host: &'static Host,
    mailbox: Handle,
    cursors: Cursors,
}

impl HostedMailbox {
    /// # Safety
    /// The team is open.
    pub unsafe fn open(host: &'static Host, team: Handle, size: usize, kind: &str) -> Result<Self> {
        let mut cursors = MaybeUninit::uninit();
        let request =
            Extension::OpenMailbox { team, size, kind: Text::new(kind), cursors: cursors.as_mut_ptr() };
        // SAFETY: the team is open, and the text and the cursors outlive the request.
        let [mailbox, ..] = unsafe { host.extend("mailbox", request) }?;
        // SAFETY: the request has set the cursors.
        Ok(Self { host, mailbox: mailbox as Handle, cursors: unsafe { cursors.assume_init() } })
    }

    /// Makes the request that `make` gives for this mailbox and `handler`.
    fn with_handler(
        &mut self,
        call: &str,
        handler: &mut BatchHandler<'_>,
        make: impl FnOnce(Handle, Callback<Delivery, ()>) -> Extension,
    ) -> Result<()> {
        let mut handle = |Delivery { pe, bytes, sender }| {
            // SAFETY: the bytes are lent to this call.
            handler(pe, unsafe { bytes.get() }, &mut LentSender(self.host, sender))
        };
        // SAFETY: the mailbox is open and borrowed, and the closure and any item outlive the request.
        unsafe { self.host.extend(call, make(self.mailbox, Callback::new(&mut handle))) }.map(drop)
    }
}

impl MailboxBackend for HostedMailbox {
    fn cursors(&mut self) -> Cursors {
        self.cursors
    }

    fn begin_round(&mut self) -> Result<()> {
        // SAFETY: the mailbox is open, and borrowed.
        unsafe { self.host.extend("Mailbox::round", Extension::BeginRound { mailbox: self.mailbox }) }
            .map(drop)
    }

    fn post(&mut self, pe: usize, item: &[u8], handler: &mut BatchHandler<'_>) -> Result<()> {
        self.with_handler("Sender::send", handler, |mailbox, handler| Extension::Post {
            mailbox,
            pe,
            item: Bytes::new(item),
            handler,
        })
    }

    fn finish_round(&mut self, handler: &mut BatchHandler<'_>) -> Result<()> {
        self.with_handler("Mailbox::round", handler, |mailbox, handler| Extension::FinishRound {
            mailbox,
            handler,
        })
    }
}

impl Drop for HostedMailbox {
    fn drop(&mut self) {
        // SAFETY: it is open, and not used again.
        or_end("drop", unsafe {
            self.host.extend("drop", Extension::CloseMailbox { mailbox: self.mailbox })
        });
    }
}
