//! The requests behind the extensions. They are frozen with the [others](super::request).

use std::ffi::c_void;
use std::sync::Arc;

use oneside_runtime::extensions::{Cursors, Status, TriggeredPut};
use oneside_runtime::{Operation, RawCounter};

use super::request::{Callback, Handle, Maybe, Text};

/// Borrowed bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Bytes(pub *const u8, pub usize);

impl Bytes {
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes.as_ptr(), bytes.len())
    }

    /// # Safety
    /// They are still there, and nothing writes them.
    pub unsafe fn get<'a>(self) -> &'a [u8] {
        // SAFETY: it was made from a slice, which is still there and unchanged.
        unsafe { std::slice::from_raw_parts(self.0, self.1) }
    }
}

/// A share in a value of one copy of the crate, which the other may keep, and drop on any thread.
#[repr(C)]
pub struct Share {
    value: *const c_void,
    release: unsafe extern "C" fn(*const c_void),
}

// SAFETY: `new` takes only a value that is `Send` and `Sync`.
unsafe impl Send for Share {}
// SAFETY: `new` takes only a value that is `Send` and `Sync`.
unsafe impl Sync for Share {}

impl Share {
    pub fn new<T: Send + Sync + 'static>(value: Arc<T>) -> Self {
        /// # Safety
        /// `value` is a count of an `Arc<T>`, which is given up.
        unsafe extern "C" fn release<T>(value: *const c_void) {
            // SAFETY: `new` made the pointer from an `Arc<T>`, and only `drop` comes here.
            drop(unsafe { Arc::from_raw(value.cast::<T>()) });
        }
        Self { value: Arc::into_raw(value).cast(), release: release::<T> }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        // SAFETY: the share is given up once, and the code that made it is never unloaded.
        unsafe { (self.release)(self.value) };
    }
}

/// What a handler is given: bytes from `pe`, and the reply or outbox through which it may send.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Delivery {
    pub pe: usize,
    pub bytes: Bytes,
    pub sender: Handle,
}

/// An owned handler. A panic in it aborts the process.
#[repr(C)]
pub struct Handler(unsafe extern "C" fn(*const c_void, Delivery), Share);

impl Handler {
    pub fn new<F: Fn(Delivery) + Send + Sync + 'static>(closure: F) -> Self {
        /// # Safety
        /// `closure` points to an `F`.
        unsafe extern "C" fn call<F: Fn(Delivery)>(closure: *const c_void, delivery: Delivery) {
            // SAFETY: `new` made the pointer from an `F`, which the handler's share keeps.
            unsafe { (*closure.cast::<F>())(delivery) }
        }
        Self(call::<F>, Share::new(Arc::new(closure)))
    }

    /// # Safety
    /// What `delivery` points to is lent for the length of this call.
    pub unsafe fn call(&self, delivery: Delivery) {
        // SAFETY: the function was made for this value, which the share keeps, and the delivery is lent.
        unsafe { self.0(self.1.value, delivery) }
    }
}

/// Each does what the raw call of that kind does. A `keep` owns the memory of an operation that outlives its
/// request, and a `pending` is such an operation.
#[repr(C, u32)]
pub enum Extension {
    /// Gives a counting context.
    OpenEndpoint {
        team: Handle,
    },
    /// Gives a context's counters, which outlive it until they are closed, and the one of `operation`.
    OpenCounters {
        context: Handle,
        operation: Operation,
    },
    CloseCounters {
        counters: Handle,
    },
    /// Gives the numbers of completions and failures.
    ReadCounter {
        counter: *const RawCounter,
    },
    ResetCounter {
        counter: *const RawCounter,
    },
    /// Gives the number of completions.
    AwaitCounter {
        counter: *const RawCounter,
        threshold: u64,
    },
    PutCounted {
        context: Handle,
        dest: *mut u8,
        source: Bytes,
        counter: *const RawCounter,
        pe: usize,
    },
    GetCounted {
        context: Handle,
        dest: *mut u8,
        source: Bytes,
        counter: *const RawCounter,
        pe: usize,
    },
    /// Gives a pending. `counters` hold the trigger, unless they are null.
    PutTriggered {
        context: Handle,
        put: TriggeredPut,
        counters: Handle,
        keep: Share,
    },
    /// Gives whether a triggered put names the block. They are then cancelled if `cancel` says so.
    Pinned {
        block: *mut u8,
        cancel: bool,
    },
    Send {
        context: Handle,
        pe: usize,
        tag: u64,
        message: Bytes,
    },
    /// Gives a pending.
    StartSend {
        context: Handle,
        pe: usize,
        tag: u64,
        message: Bytes,
        keep: Share,
    },
    /// Gives a pending.
    Receive {
        context: Handle,
        pe: Maybe<usize>,
        tag: Maybe<u64>,
        start: *mut u8,
        len: usize,
        unit: usize,
        min_free: Maybe<usize>,
        keep: Maybe<Share>,
    },
    /// Gives whether its next outcome has come.
    Test {
        pending: Handle,
    },
    /// Gives whether it had one more outcome, which is then in `status`.
    Await {
        pending: Handle,
        status: *mut Status,
    },
    Cancel {
        pending: Handle,
    },
    ClosePending {
        pending: Handle,
    },
    /// Gives the handler's number, which is the same on all PEs of `team` if they register in one order.
    Register {
        team: Handle,
        handler: Handler,
    },
    Unregister {
        id: u64,
    },
    Call {
        pe: usize,
        id: u64,
        payload: Bytes,
    },
    Reply {
        reply: Handle,
        id: u64,
        payload: Bytes,
    },
    AwaitHandlers,
    /// Gives a mailbox, and sets `cursors`.
    OpenMailbox {
        team: Handle,
        size: usize,
        kind: Text,
        cursors: *mut Cursors,
    },
    BeginRound {
        mailbox: Handle,
    },
    /// From the body of a round.
    Post {
        mailbox: Handle,
        pe: usize,
        item: Bytes,
        handler: Callback<Delivery, ()>,
    },
    /// From its handler.
    Forward {
        outbox: Handle,
        pe: usize,
        item: Bytes,
    },
    FinishRound {
        mailbox: Handle,
        handler: Callback<Delivery, ()>,
    },
    CloseMailbox {
        mailbox: Handle,
    },
}
