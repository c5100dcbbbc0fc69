//! What the safe API asks of a runtime, as typed calls.
//!
//! A Rust program runs on its own copy of the runtime, [`native`]. A library in a C program runs on that
//! program's, [`hosted`]. Dropping an object is local. A `call` is the program's, which tools and errors name.
//! No error that comes back has left an operation in flight.

mod context;
pub mod hosted;
mod indexed;
mod native;

use std::any::Any;
use std::fmt::Display;
use std::hash::Hash;
use std::sync::Arc;

use oneside_runtime::extensions::{Cursors, Filter, ReceiveBuffer, Status, TriggeredPut};
use oneside_runtime::job::{exit, streams};
use oneside_runtime::{
    AlltoallStrides, Buffers, Cmp, Elements, Mode, Operation, Operator, Prefix, RawCounter, Result, Strides,
};
use oneside_transports::Amo;

pub use self::context::{ContextRef, OwnedContext, outcome};
pub use self::indexed::{BatchCall, ElementOp};

/// A zeroed block of the symmetric heap.
pub struct HeapBlock {
    pub address: *mut u8,
    pub offset: usize,
}

/// What is asked of some integers of this PE.
#[derive(Clone, Copy)]
pub struct WordTest {
    pub words: *const u8,
    pub count: usize,
    /// Whether each has 64 bits rather than 32.
    pub wide: bool,
    pub signed: bool,
    pub cmp: Cmp,
    pub value: u64,
    /// Whether to wait until one passes.
    pub block: bool,
}

/// The word that passed, and its value if it is the only one.
pub struct PassedWord {
    pub index: usize,
    pub value: u64,
}

/// What a counter holds.
pub struct CounterValues {
    pub completed: u64,
    pub failed: u64,
}

/// Keeps some memory where it is.
pub type Owner = Arc<dyn Any + Send + Sync>;
/// Takes the sender, the payload, and the means to reply.
pub type RequestHandler = Box<dyn Fn(usize, &[u8], &mut dyn ReplyBackend) + Send + Sync>;
/// Takes the sender, some whole items, and the means to send more.
pub type BatchHandler<'a> = dyn FnMut(usize, &[u8], &mut dyn OutboxBackend) + 'a;

/// A runtime.
pub trait Backend: Sync {
    fn default_context(&'static self) -> ContextRef<'static>;
    /// The runtime's own team of the near PEs, or of all.
    fn predefined_team(&'static self, shared: bool) -> Box<dyn TeamBackend>;
    fn exit(&self, status: i32) -> !;
    fn reserve_block(&self, call: &'static str, elements: Elements, align: usize) -> Result<HeapBlock>;
    /// # Safety
    /// No PE uses the block any more.
    unsafe fn release_block(&self, call: &'static str, block: *mut u8) -> Result<()>;
    /// # Safety
    /// No mutable reference covers the words.
    unsafe fn test_words(&self, call: &'static str, test: WordTest) -> Result<Option<PassedWord>>;
    /// Says whether the lock was taken, which it is if this may `block`.
    ///
    /// # Safety
    /// The word started as 0 on every PE, and is used for nothing else.
    unsafe fn lock(&self, call: &'static str, word: *mut u64, block: bool) -> Result<bool>;
    /// # Safety
    /// As for [`Backend::lock`].
    unsafe fn unlock(&self, word: *mut u64) -> Result<()>;
    fn read_counter(&self, counter: &RawCounter) -> Result<CounterValues>;
    fn reset_counter(&self, counter: &RawCounter) -> Result<()>;
    fn await_counter(&self, counter: &RawCounter, threshold: u64) -> Result<u64>;
    /// Whether a triggered put names `block`. They are then cancelled if `cancel` says so.
    fn is_pinned(&self, call: &'static str, block: *mut u8, cancel: bool) -> Result<bool>;
    fn unregister(&self, id: u64) -> Result<()>;
    fn request(&self, pe: usize, id: u64, payload: &[u8]) -> Result<()>;
    fn await_handlers(&self, call: &'static str) -> Result<()>;
}

/// A team. No PE passes a collective unless all give the same `tag` or `label`.
pub trait TeamBackend: Any + Send {
    fn rank(&self) -> usize;
    fn size(&self) -> usize;
    /// `other` is of the same backend, as a process has one.
    fn translate(&self, rank: usize, other: &dyn TeamBackend) -> Option<usize>;
    fn split(
        &self,
        call: &'static str,
        start: isize,
        stride: isize,
        size: isize,
    ) -> Result<Option<Box<dyn TeamBackend>>>;
    fn split_2d(&self, width: isize) -> Result<[Box<dyn TeamBackend>; 2]>;
    fn open_context(&self, private: bool) -> Result<OwnedContext>;
    fn open_counting_context(&self) -> Result<OwnedContext>;
    fn sync(&self, call: &'static str, tag: u64) -> Result<()>;
    fn barrier(&self) -> Result<()>;
    fn broadcast(&self, call: &'static str, label: u64, bytes: &mut [u8], root: usize) -> Result<()>;
    /// `bytes` are whole elements of the operator's.
    fn combine(
        &self,
        call: &'static str,
        label: u64,
        bytes: &mut [u8],
        operator: &Operator<'_>,
        prefix: Prefix,
    ) -> Result<()>;
    /// # Safety
    /// The elements are readable at `source`. `room` is given the total count, and has that many writable at what
    /// it returns.
    unsafe fn collect(
        &self,
        call: &'static str,
        label: u64,
        source: *const u8,
        elements: Elements,
        uniform: bool,
        room: &mut dyn FnMut(usize) -> *mut u8,
    ) -> Result<()>;
    /// # Safety
    /// Both buffers are this call's alone, and have a run of the elements for each PE.
    unsafe fn alltoall(
        &self,
        label: u64,
        buffers: Buffers,
        strides: AlltoallStrides,
        elements: Elements,
    ) -> Result<()>;
    /// Gives the handler's number, which is the same on all the team's PEs if they register in one order.
    fn register(&self, handler: RequestHandler) -> Result<u64>;
    fn open_mailbox(&self, size: usize, kind: &str) -> Result<Box<dyn MailboxBackend>>;
}

/// A context, less its near path. Lengths and strides are in bytes.
pub trait ContextBackend: Send + Sync {
    /// # Safety
    /// As for [`ContextRef::put`].
    unsafe fn put_blocks(
        &self,
        dest: *mut u8,
        source: *const u8,
        strides: Strides,
        pe: usize,
        mode: Mode,
    ) -> Result<()>;
    /// # Safety
    /// As for [`ContextRef::get`].
    unsafe fn get_blocks(
        &self,
        dest: *mut u8,
        source: *const u8,
        strides: Strides,
        pe: usize,
        mode: Mode,
    ) -> Result<()>;
    /// The old value goes to `fetched`, unless that is null.
    ///
    /// # Safety
    /// No reference covers the word on `pe` until the operation is complete, and `fetched` is null or lent
    /// for as long as `mode` says.
    unsafe fn any_atomic(
        &self,
        word: *mut u8,
        amo: Amo,
        fetched: *mut u8,
        pe: usize,
        mode: Mode,
    ) -> Result<()>;
    fn complete(&self, call: &'static str) -> Result<()>;
    fn complete_on(&self, pe: usize) -> Result<()>;
    /// As [`oneside_runtime::RawContext::failures`].
    fn late_failures(&self, earlier: Option<u64>) -> Result<u64>;
    fn batch(&self, on: bool) -> Result<()>;
    /// A counter of a counting context, and what keeps it after the context has gone.
    fn counter(&self, operation: Operation) -> Result<(*const RawCounter, Owner)>;
    /// # Safety
    /// No reference covers `dest` or the counter's words on `pe`.
    unsafe fn counted_put(
        &self,
        dest: *mut u8,
        source: &[u8],
        counter: *const RawCounter,
        pe: usize,
    ) -> Result<()>;
    /// # Safety
    /// No mutable reference covers `source` on `pe`, and none at all the counter's words.
    unsafe fn counted_get(
        &self,
        dest: &mut [u8],
        source: *const u8,
        counter: *const RawCounter,
        pe: usize,
    ) -> Result<()>;
    /// # Safety
    /// What the put names is lent, and no reference covers its destination, until the request is spent.
    unsafe fn triggered_put(&self, put: TriggeredPut, keep: Owner) -> Result<Box<dyn RequestBackend>>;
    fn send_message(&self, pe: usize, tag: u64, message: &[u8]) -> Result<()>;
    /// # Safety
    /// The message stays as it is until the request is spent.
    unsafe fn start_message(
        &self,
        pe: usize,
        tag: u64,
        message: &[u8],
        keep: Owner,
    ) -> Result<Box<dyn RequestBackend>>;
    /// # Safety
    /// The buffer is lent until the request is spent.
    unsafe fn start_receive(
        &self,
        filter: Filter,
        buffer: ReceiveBuffer,
        keep: Option<Owner>,
    ) -> Result<Box<dyn RequestBackend>>;
}

/// An operation that goes on after its call has returned, and after this is dropped.
pub trait RequestBackend: Send + Sync {
    fn has_outcome(&self) -> bool;
    /// Waits for its next outcome. `None` if there will be no more.
    fn next_outcome(&self, call: &'static str) -> Option<Result<Status>>;
    fn withdraw(&self);
}

/// A handler's one chance to reply.
pub trait ReplyBackend {
    fn reply(&mut self, id: u64, payload: &[u8]) -> Result<()>;
}

/// A mailbox, as the body of a round uses it.
pub trait MailboxBackend {
    /// They stay the same for as long as it lives.
    fn cursors(&mut self) -> Cursors;
    fn begin_round(&mut self) -> Result<()>;
    /// Adds an item for which the open batch has no room, or any number of items as one.
    fn post(&mut self, pe: usize, item: &[u8], handler: &mut BatchHandler<'_>) -> Result<()>;
    fn finish_round(&mut self, handler: &mut BatchHandler<'_>) -> Result<()>;
}

/// A mailbox, as its handler uses it.
pub trait OutboxBackend {
    /// Adds an item for which the open batch has no room.
    fn forward(&mut self, pe: usize, item: &[u8]) -> Result<()>;
}

/// A number that stands for `value`, the same on every PE. It is for tags and labels, and for no program to see.
pub fn fingerprint(value: impl Hash) -> u64 {
    // SAFETY: the safe API only passes it to a backend.
    unsafe { oneside_runtime::secret_fingerprint(value) }
}

/// Ends the job, through the copy of the crate that belongs to it.
#[cold]
pub fn end(status: i32, call: &str, why: impl Display) -> ! {
    if let Some(host) = hosted::Host::find() {
        // This copy has a stdout of its own, which another thread may keep locked.
        streams::flush();
        host.fail(status, call, &why.to_string());
    }
    exit::fail_with(status, call, why)
}

/// The value, or else the end of the job.
pub fn or_end<T>(call: &str, outcome: Result<T>) -> T {
    outcome.unwrap_or_else(|error| end(1, call, error))
}

/// Ends the job if it is dropped, which only a panic does.
pub struct EndOnUnwind<'a>(pub &'a str);

impl Drop for EndOnUnwind<'_> {
    fn drop(&mut self) {
        end(101, self.0, "the PE panicked");
    }
}
