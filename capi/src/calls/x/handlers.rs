//! Active messages and mailboxes: the calls that run the program's handlers.

use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use oneside_runtime::extensions::{RawMailbox, RawOutbox, Reply};

use super::bytes;
use crate::calls::handles::Table;
use crate::calls::{Call, TeamHandle, rank};

/// `shmemx_am_token_t`.
pub type Token = *mut Reply;
/// `shmemx_am_handler_t`.
pub type CActiveHandler = unsafe extern "C" fn(Token, *const c_void, usize, c_int, *mut c_void);
/// `shmemx_mailbox_handler_t`.
pub type MailboxHandler = unsafe extern "C" fn(MailboxHandle, *const c_void, usize, c_int, *mut c_void);

thread_local!(static TOKEN: Cell<Token> = const { Cell::new(null_mut()) });

fn handler_id(call: Call, id: c_int) -> u64 {
    u64::try_from(id).unwrap_or_else(|_| call.refuse("id", id, "give 0 or more"))
}

fn given<T>(call: Call, handler: Option<T>) -> T {
    handler.unwrap_or_else(|| call.refuse("handler", "NULL", "give a function"))
}

/// # Safety
/// `handler` may be called with `arg`, on any thread, until the last finalize.
pub unsafe fn am_register(call: Call, id: c_int, handler: Option<CActiveHandler>, arg: *mut c_void) {
    let (handler, arg) = (given(call, handler), arg as usize);
    let run = move |pe, payload: &[u8], reply: &mut Reply| {
        TOKEN.set(reply);
        // SAFETY: the program registered it for just this.
        unsafe {
            handler(TOKEN.get(), payload.as_ptr().cast(), payload.len(), pe as c_int, arg as *mut c_void)
        };
        TOKEN.set(null_mut());
    };
    call.runtime().extensions().register_handler(handler_id(call, id), Arc::new(run));
}

/// # Safety
/// `size` bytes are lent at `payload`.
pub unsafe fn am_request(call: Call, id: c_int, payload: *const c_void, size: usize, pe: c_int) {
    // SAFETY: the payload is lent for this call, which copies it.
    let payload = unsafe { bytes(call, "payload", payload, size) };
    call.check(call.runtime().extensions().request(rank(pe), handler_id(call, id), payload));
}

/// # Safety
/// `size` bytes are lent at `payload`.
pub unsafe fn am_reply(call: Call, token: Token, id: c_int, payload: *const c_void, size: usize) {
    if token.is_null() || token != TOKEN.get() {
        call.refuse("token", "not that of a running handler", "reply from inside the handler");
    }
    // SAFETY: the token is that of this thread's running handler, and the payload is lent.
    call.check(unsafe { (*token).send(handler_id(call, id), bytes(call, "payload", payload, size)) });
}

pub fn am_quiet(call: Call) {
    call.check(call.runtime().extensions().await_handlers());
}

pub(super) struct OwnedMailbox {
    mailbox: UnsafeCell<RawMailbox>,
    item_size: usize,
    handler: MailboxHandler,
    arg: usize,
    /// What the handler was lent, while it runs.
    lent: Cell<*mut RawOutbox>,
}

// SAFETY: the program uses a mailbox from one thread at a time.
unsafe impl Send for OwnedMailbox {}
// SAFETY: the program uses a mailbox from one thread at a time.
unsafe impl Sync for OwnedMailbox {}

pub(super) static MAILBOXES: Table<OwnedMailbox> = Table::new();

/// `shmemx_mailbox_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct MailboxHandle(usize);

type MailboxStep = fn(&mut RawMailbox, &mut dyn FnMut(usize, &[u8], &mut RawOutbox)) -> oneside::Result<()>;

impl MailboxHandle {
    /// # Safety
    /// No thread destroys it while the result is in use.
    #[inline(always)]
    unsafe fn owned(self, call: Call) -> &'static OwnedMailbox {
        // SAFETY: the program destroys no mailbox that is in use.
        unsafe { MAILBOXES.get(self.0) }
            .unwrap_or_else(|| call.refuse("the mailbox", "destroyed, or was never made", "create it first"))
    }

    /// # Safety
    /// No thread destroys it while the result is in use.
    unsafe fn outside_handler(self, call: Call) -> &'static OwnedMailbox {
        // SAFETY: the mailbox is not destroyed while the result is in use.
        let owned = unsafe { self.owned(call) };
        if !owned.lent.get().is_null() {
            call.refuse("the caller", "the mailbox's handler", "a handler may only send");
        }
        owned
    }

    /// Takes `step`, which runs the handler.
    ///
    /// # Safety
    /// No other thread uses the mailbox.
    #[inline(never)]
    unsafe fn take(self, call: Call, step: MailboxStep) {
        // SAFETY: no other thread uses the mailbox, and its handler cannot destroy it.
        let owned = unsafe { self.outside_handler(call) };
        let mut handle = |pe, items: &[u8], outbox: &mut RawOutbox| {
            owned.lent.set(outbox);
            let (count, arg) = (items.len() / owned.item_size, owned.arg as *mut c_void);
            // SAFETY: the program gave the handler and its argument for just this.
            unsafe { (owned.handler)(self, items.as_ptr().cast(), count, pe as c_int, arg) };
            owned.lent.set(null_mut());
        };
        // SAFETY: no other thread uses the mailbox, and its handler reaches only the outbox that it is lent.
        let mailbox = unsafe { &mut *owned.mailbox.get() };
        call.check(call.observed(|| step(mailbox, &mut handle)));
    }
}

/// # Safety
/// `team` is kept, `handle` is lent, and `handler` may be called with `arg` until the mailbox is destroyed.
pub unsafe fn mailbox_create(
    call: Call,
    team: TeamHandle,
    item_size: usize,
    handler: Option<MailboxHandler>,
    arg: *mut c_void,
    handle: *mut MailboxHandle,
) {
    let handler = given(call, handler);
    // SAFETY: `team` is kept.
    let team = Arc::clone(unsafe { team.team(call) });
    let mailbox = call.check(RawMailbox::new(team, item_size, "C")).into();
    let owned = OwnedMailbox { mailbox, item_size, handler, arg: arg as usize, lent: Cell::default() };
    // SAFETY: `handle` is lent.
    unsafe { call.give("mailbox", handle, MailboxHandle(MAILBOXES.insert(owned))) };
}

/// # Safety
/// No other thread uses the mailbox. One item is lent at `item`.
pub unsafe fn mailbox_send(call: Call, handle: MailboxHandle, item: *const c_void, pe: c_int) {
    // SAFETY: no other thread uses the mailbox.
    let owned = unsafe { handle.owned(call) };
    let lent = owned.lent.get();
    // SAFETY: inside the handler this is the outbox that it was lent. Outside, nothing else borrows the mailbox.
    let outbox = unsafe { lent.as_mut().unwrap_or_else(|| (*owned.mailbox.get()).outbox()) };
    // SAFETY: one item is lent.
    let item = |size| unsafe { bytes(call, "item", item, size) };
    let sealed = match owned.item_size {
        // A constant length makes the copy one store.
        8 => outbox.push(rank(pe), item(8)),
        size => outbox.push(rank(pe), item(size)),
    };
    if call.check(sealed) && lent.is_null() {
        // SAFETY: no other thread uses the mailbox, and `outbox` is not used again.
        unsafe { handle.take(call, RawMailbox::advance) };
    }
}

/// # Safety
/// No other thread uses the mailbox.
pub unsafe fn mailbox_finish(call: Call, mailbox: MailboxHandle) {
    // SAFETY: no other thread uses the mailbox.
    unsafe { mailbox.take(call, RawMailbox::finish) }
}

/// # Safety
/// No other thread uses the mailbox.
pub unsafe fn mailbox_destroy(call: Call, mailbox: MailboxHandle) {
    // SAFETY: the program destroys no mailbox that is in use.
    unsafe {
        mailbox.outside_handler(call);
        MAILBOXES.remove(mailbox.0);
    }
}
