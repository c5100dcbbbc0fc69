//! Where tools plug in. With none installed each hook is one load, and none is on the near path: a job that has
//! a tool sends every operation through [`Hooks::wrap`] instead.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use oneside_symheap::Allocator;
use oneside_transports::{ContextOps, Shape};

use crate::error::Result;

static ON: AtomicBool = AtomicBool::new(false);
static HAS_ONE: AtomicBool = AtomicBool::new(false);
static DESCRIBES_CALLS: AtomicBool = AtomicBool::new(false);
static HOOKS: OnceLock<Vec<&'static dyn Hooks>> = OnceLock::new();

thread_local! {
    static CALL: Cell<Option<&'static str>> = const { Cell::new(None) };
    static VALUES: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// What a tool needs of the job.
#[derive(Clone, Copy, Debug, Default)]
pub struct ToolNeeds {
    /// It leaves gaps between blocks, so a heap of a given size gets a quarter more.
    pub heap_slack: bool,
    /// It holds operations back until [`Hooks::idle`], so waits and polls call that at once.
    pub delays: bool,
    /// It reads [`with_values`].
    pub call_values: bool,
}

/// Equal runs of bytes of an argument, a stride apart. Their extent does not overflow.
#[derive(Clone, Copy, Debug)]
pub struct Argument {
    /// What the standard calls it.
    pub name: &'static str,
    /// That of the first run, on this PE.
    pub address: usize,
    /// The bytes in a run.
    pub run: usize,
    /// The number of runs.
    pub count: usize,
    /// The bytes from one run to the next.
    pub stride: isize,
}

impl Argument {
    pub(crate) fn bytes(name: &'static str, address: usize, len: usize) -> Self {
        Self { name, address, run: len, count: 1, stride: 0 }
    }

    pub(crate) fn local(name: &'static str, address: usize, shape: Shape) -> Self {
        Self { name, address, run: shape.block, count: shape.count, stride: shape.local_stride }
    }

    pub(crate) fn remote(name: &'static str, address: usize, shape: Shape) -> Self {
        Self { stride: shape.remote_stride, ..Self::local(name, address, shape) }
    }
}

/// The memory that a put, a get or an atomic names.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// The target, as the job numbers it.
    pub pe: usize,
    /// The data or the word there.
    pub remote: Argument,
    /// The buffer of a put or a get.
    pub local: Option<Argument>,
    /// The signal of a put.
    pub signal: Option<Argument>,
    /// The type of an atomic.
    pub atomic: Option<AtomicType>,
}

/// How an atomic reads the bits of its word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumberKind {
    /// The caller's type has been erased.
    Unknown,
    /// As a signed integer.
    Signed,
    /// As an unsigned integer.
    Unsigned,
    /// As a floating-point number.
    Float,
}

/// The predefined team that a group was split from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicityDomain {
    /// The team of all PEs.
    World,
    /// The team of the PEs that share memory.
    Shared,
}

/// What two atomics of one width must have in common, for the standard to make them exclude each other.
#[derive(Clone, Copy, Debug)]
pub struct AtomicType {
    /// The kind of its operand.
    pub number: NumberKind,
    /// The domain of its context.
    pub domain: AtomicityDomain,
}

/// How far a call on a lock has come. The operations between a first and a last step are the library's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockStep {
    /// The thread is about to ask for it.
    Asks,
    /// It has it.
    Acquired,
    /// Another has it.
    Refused,
    /// It has quieted the default context, and is about to hand the lock on.
    Releases,
    /// It has done so.
    Released,
}

/// A collective that this thread is about to begin.
pub struct CollectiveCall<'a> {
    /// The id of its team.
    pub team: u64,
    /// The number of PEs in that.
    pub size: usize,
    /// This PE's number in it.
    pub rank: usize,
    /// The job's number for each of its PEs.
    pub pe_of: &'a dyn Fn(usize) -> usize,
    /// The only PE whose arrival the others are sure to wait for, if it is a broadcast.
    pub root: Option<usize>,
    /// Stands for its arguments.
    pub tag: u64,
    /// The same in words.
    pub values: fmt::Arguments<'a>,
    /// The bytes that this PE brings.
    pub len: usize,
    /// Synchronises the team on a tag, out of the tools' sight.
    pub sync: &'a dyn Fn(u64) -> Result<()>,
}

/// Deals out the offsets of the symmetric heap, as [`Allocator`] does.
///
/// # Safety
/// Live blocks are aligned as asked, lie inside the capacity, and share no byte. Equal calls give equal offsets.
pub unsafe trait BlockAllocator: Send {
    /// The offset of a new block.
    fn allocate(&mut self, len: usize, align: usize) -> Option<usize>;
    /// Frees a block, and gives its length.
    fn free(&mut self, offset: usize) -> Option<usize>;
    /// Gives a block a new length where it is, if there is room.
    fn resize(&mut self, offset: usize, len: usize) -> bool;
    /// The length of a block.
    fn len_of(&self, offset: usize) -> Option<usize>;
    /// Whether the byte at `offset` belongs to a block.
    fn holds(&self, offset: usize) -> bool;
    /// The most that could be allocated.
    fn largest_gap(&self) -> usize;
}

// SAFETY: it cuts each block, aligned, from a gap inside the capacity, and reads nothing but its own state.
unsafe impl BlockAllocator for Allocator {
    fn allocate(&mut self, len: usize, align: usize) -> Option<usize> {
        self.allocate(len, align)
    }

    fn free(&mut self, offset: usize) -> Option<usize> {
        self.free(offset)
    }

    fn resize(&mut self, offset: usize, len: usize) -> bool {
        self.resize(offset, len)
    }

    fn len_of(&self, offset: usize) -> Option<usize> {
        self.len_of(offset)
    }

    fn holds(&self, offset: usize) -> bool {
        self.block_before(offset).is_some_and(|(start, len)| offset - start < len)
    }

    fn largest_gap(&self) -> usize {
        self.largest_gap()
    }
}

/// Follows one wait, which only another thread or PE can end, until it is dropped.
pub trait WaitObserver {
    /// The thread has looked, and must go on waiting for what `awaited` says.
    fn look(&mut self, awaited: &dyn Fn() -> String);
}

/// What a tool is told. An error from a hook is that of the program's call.
#[expect(unused_variables, reason = "the defaults do nothing")]
pub trait Hooks: Sync {
    /// The operations of a new context. Later tools wrap earlier ones.
    fn wrap(&self, ops: Box<dyn ContextOps>) -> Box<dyn ContextOps> {
        ops
    }
    /// An allocator for an empty heap, in place of the plain one.
    fn allocator(&self, capacity: usize) -> Option<Box<dyn BlockAllocator>> {
        None
    }
    /// This thread begins a call that can wait.
    fn call_begins(&self, name: &'static str) {}
    /// That call returns.
    fn call_ends(&self) {}
    /// A put, a get or an atomic is about to start.
    fn access(&self, access: &Access) -> Result<()> {
        Ok(())
    }
    /// A collective is about to start. True if the tool has synchronised its team, on all that the tag stands for.
    fn collective(&self, call: &CollectiveCall<'_>) -> Result<bool> {
        Ok(false)
    }
    /// A collective's buffers are known. They may be the very same if it works `in_place`.
    fn buffers(&self, dest: Argument, source: Argument, in_place: bool) -> Result<()> {
        Ok(())
    }
    /// A wait or a test has read the word of `len` bytes at `address`, and may know it to be `equal` to a value.
    fn word_observed(&self, address: usize, len: usize, equal: Option<u64>) {}
    /// This thread has taken a step with the lock at `address`.
    fn lock(&self, address: usize, step: LockStep) {}
    /// This thread is about to send `pe` a message of the program's, or the answer to one.
    fn message_leaves(&self, pe: usize) {}
    /// This thread has taken such a message from `pe`, or from any PE.
    fn message_taken(&self, pe: Option<usize>) {}
    /// The `len` bytes at `address` have become a block, and are about to be filled.
    fn block_allocated(&self, address: usize, len: usize) {}
    /// They are no block any more, and no PE uses them.
    fn block_freed(&self, address: usize, len: usize) {}
    /// The program has a pointer to the memory of `pe`.
    fn pointer_taken(&self, pe: usize) {}
    /// This thread is waiting or polling.
    fn idle(&self) {}
    /// This thread begins to wait.
    fn wait_begins(&self) -> Option<Box<dyn WaitObserver>> {
        None
    }
    /// This thread is sending a message, or giving a worker something to do.
    fn activity(&self) {}
    /// What to add to the `message` with which this thread is ending the job.
    fn explain(&self, message: &str) -> String {
        String::new()
    }
    /// This PE is about to have the launcher end the job. The tool has a few seconds.
    fn job_aborts(&self) {}
}

/// Comes once, before the program's first operation.
pub(crate) fn install(hooks: Vec<&'static dyn Hooks>, needs: ToolNeeds) {
    DESCRIBES_CALLS.store(needs.call_values, Ordering::Relaxed);
    HAS_ONE.store(hooks.len() == 1, Ordering::Relaxed);
    ON.store(!HOOKS.get_or_init(|| hooks).is_empty(), Ordering::Relaxed);
}

/// Whether the job has any tool.
#[inline(always)]
pub fn is_on() -> bool {
    ON.load(Ordering::Relaxed)
}

/// Whether it has just one. An update that the operations of that one take when offered gets no [`Hooks::access`].
/// Its kind is its [`NumberKind`] and its [`AtomicityDomain`].
#[inline(always)]
pub(crate) fn has_one() -> bool {
    HAS_ONE.load(Ordering::Relaxed)
}

#[inline]
pub(crate) fn all() -> impl Iterator<Item = &'static dyn Hooks> {
    HOOKS.get().map_or(&[][..], Vec::as_slice).iter().copied()
}

/// Has `event` tell each tool something.
#[inline(always)]
pub(crate) fn tell(event: impl Fn(&dyn Hooks)) {
    #[cold]
    #[inline(never)]
    fn tell_all(event: impl Fn(&dyn Hooks)) {
        all().for_each(event);
    }
    if is_on() {
        tell_all(event);
    }
}

#[cold]
pub(crate) fn access(access: &Access) -> Result<()> {
    all().try_for_each(|hooks| hooks.access(access))
}

#[cold]
pub(crate) fn buffers(dest: Argument, source: Argument, in_place: bool) -> Result<()> {
    all().try_for_each(|hooks| hooks.buffers(dest, source, in_place))
}

/// The outermost call that this thread is in, if the job has a tool.
pub fn current_call() -> Option<&'static str> {
    CALL.get()
}

/// Runs `body` as the call that `name` gives. Every call that can wait for another PE goes through this.
#[inline(always)]
pub fn during<R>(name: impl FnOnce() -> &'static str, body: impl FnOnce() -> R) -> R {
    let _call = if is_on() { CallGuard::enter(name()) } else { None };
    body()
}

struct CallGuard;

impl CallGuard {
    #[cold]
    fn enter(name: &'static str) -> Option<Self> {
        CALL.get().is_none().then(|| {
            CALL.set(Some(name));
            all().for_each(|hooks| hooks.call_begins(name));
            Self
        })
    }
}

impl Drop for CallGuard {
    #[cold]
    fn drop(&mut self) {
        all().for_each(Hooks::call_ends);
        CALL.set(None);
    }
}

/// While it lives, tools know the values that this thread's call was made with.
#[must_use]
pub struct CallValues(bool);

/// Says what this thread's call is about, unless a caller has. The PEs of a collective must all say the same.
#[inline]
pub fn about(values: impl FnOnce() -> String) -> CallValues {
    #[cold]
    #[inline(never)]
    fn set(values: impl FnOnce() -> String) -> bool {
        // Exit handlers run after the thread's own variables are gone.
        VALUES
            .try_with(|own| own.borrow().is_none() && own.replace(Some(values())).is_none())
            .unwrap_or(false)
    }
    CallValues(DESCRIBES_CALLS.load(Ordering::Relaxed) && set(values))
}

impl Drop for CallValues {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        fn clear() {
            let _ = VALUES.try_with(RefCell::take);
        }
        if self.0 {
            clear();
        }
    }
}

/// Gives `then` what this thread's call is [`about`].
pub fn with_values<R>(then: impl Fn(Option<&str>) -> R) -> R {
    VALUES.try_with(|own| then(own.borrow().as_deref())).unwrap_or_else(|_| then(None))
}
