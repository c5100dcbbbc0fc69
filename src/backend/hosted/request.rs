//! What the safe API asks of a runtime, in a form that two separately compiled copies of the crate agree on.
//!
//! Everything here has a C layout, and is frozen under the name of the entry point: once released, a change to
//! it, or to a type that it holds, needs a new name. No memory is allocated by one copy and freed by the
//! other.

use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;

use oneside_runtime::{AlltoallStrides, AmoOp, Cmp, Prefix, SignalOp, Strides};

use super::extension::Extension;

/// An object such as a team or a context, which only the copy that made it looks into.
pub type Handle = *const c_void;
/// The results of a request, in the order that its variant gives.
pub type Answer = [usize; 3];

/// An `Option` with a C layout.
#[derive(Clone, Copy)]
#[repr(C, u8)]
pub enum Maybe<T> {
    None,
    Some(T),
}

impl<T> From<Option<T>> for Maybe<T> {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::None, Self::Some)
    }
}

impl<T> Maybe<T> {
    pub fn get(self) -> Option<T> {
        if let Self::Some(value) = self { Some(value) } else { None }
    }
}

/// Borrowed UTF-8.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Text(*const u8, usize);

impl Text {
    pub fn new(text: &str) -> Self {
        Self(text.as_ptr(), text.len())
    }

    /// # Safety
    /// The string that it was made from is still there.
    pub unsafe fn get<'a>(self) -> &'a str {
        // SAFETY: it was made from a slice, which is still there and unchanged.
        unsafe { str::from_utf8_unchecked(std::slice::from_raw_parts(self.0, self.1)) }
    }
}

/// A borrowed closure. A panic in it aborts the process.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Callback<A, R>(unsafe extern "C" fn(*mut c_void, A) -> R, *mut c_void);

impl<A, R> Callback<A, R> {
    pub fn new<F: FnMut(A) -> R>(closure: &mut F) -> Self {
        /// # Safety
        /// `closure` points to an `F` that nothing else is using.
        unsafe extern "C" fn call<A, R, F: FnMut(A) -> R>(closure: *mut c_void, argument: A) -> R {
            // SAFETY: `new` made the pointer from an `F`, which is still there and otherwise unused.
            unsafe { (*closure.cast::<F>())(argument) }
        }
        Self(call::<A, R, F>, std::ptr::from_mut(closure).cast())
    }

    /// # Safety
    /// The closure is still there, and nothing else is using it.
    pub unsafe fn call(&self, argument: A) -> R {
        // SAFETY: the function was made for this closure, which is there and otherwise unused.
        unsafe { self.0(self.1, argument) }
    }
}

/// Elements to combine: where into, where from, and how many.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Fold(pub *mut u8, pub *const u8, pub usize);

/// The heaps that a context reaches by load and store. It lasts as long as the context.
#[repr(C)]
pub struct HeapMap {
    /// The address of this PE's heap.
    pub own: usize,
    /// How much of each heap may be reached now.
    pub open_len: *const AtomicUsize,
    /// The addresses of the heaps of `count` PEs from `first` on, each 0 unless that PE is near.
    pub heaps: *const usize,
    pub first: usize,
    pub count: usize,
}

/// An error, as it crosses from one copy to the other.
#[repr(C, u32)]
pub enum Failure {
    NoSuchPe { pe: isize, size: usize },
    HeapFull { wanted: [u64; 2], largest: usize },
    Overaligned { wanted: usize, most: usize },
    Other { text: Text },
    NotSymmetric { address: usize },
    Counted { failed: u64, completed: u64, threshold: u64 },
    WrongLength { pe: usize, len: usize, size: usize },
}

/// A null `context` is the default one. An `nbi` operation keeps its local memory until the next quiet.
#[derive(Clone, Copy)]
#[repr(C, u32)]
pub enum Request {
    /// Ends the job.
    Fail {
        status: i32,
        message: Text,
    },
    Exit {
        status: i32,
    },
    /// Gives the team of all PEs, or of the near ones, and the default context's [`HeapMap`] or null.
    Predefined {
        shared: bool,
    },
    /// Gives this PE's rank, the team's size, and whether the job uses a network.
    Describe {
        team: Handle,
    },
    /// Gives whether a PE is in `other`, and its rank there.
    Translate {
        team: Handle,
        rank: usize,
        other: Handle,
    },
    /// Gives a team, or null.
    Split {
        team: Handle,
        start: isize,
        stride: isize,
        size: isize,
    },
    /// Gives two teams.
    Split2d {
        team: Handle,
        width: isize,
    },
    CloseTeam {
        team: Handle,
    },
    /// Gives a context, and its [`HeapMap`] or null.
    OpenContext {
        team: Handle,
        private: bool,
    },
    CloseContext {
        context: Handle,
    },
    /// Gives a zeroed block, and its offset in the heap.
    Reserve {
        count: usize,
        size: usize,
        align: usize,
    },
    Release {
        block: *mut u8,
    },
    /// Moves bytes.
    Put {
        context: Handle,
        dest: *mut u8,
        source: *const u8,
        strides: Strides,
        pe: usize,
        nbi: bool,
    },
    Get {
        context: Handle,
        dest: *mut u8,
        source: *const u8,
        strides: Strides,
        pe: usize,
        nbi: bool,
    },
    PutSignal {
        context: Handle,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        signal: *mut u64,
        op: SignalOp,
        pe: usize,
        nbi: bool,
    },
    /// Stores the old value in `fetched`, unless that is null.
    Atomic {
        context: Handle,
        word: *mut u8,
        wide: bool,
        op: AmoOp,
        operands: [u64; 2],
        fetched: *mut u8,
        pe: usize,
        nbi: bool,
    },
    Fence {
        context: Handle,
    },
    Quiet {
        context: Handle,
    },
    QuietPe {
        context: Handle,
        pe: usize,
    },
    /// Gives a count of the context's late failures, or an error if that is not the `earlier` one.
    Failures {
        context: Handle,
        earlier: Maybe<u64>,
    },
    SetBatching {
        context: Handle,
        on: bool,
    },
    /// Gives whether one of the words compares so, its index, and its value if it is the only one.
    Wait {
        words: *const u8,
        count: usize,
        wide: bool,
        signed: bool,
        cmp: Cmp,
        value: u64,
        block: bool,
    },
    /// Gives whether the lock was taken.
    Lock {
        word: *mut u64,
        block: bool,
    },
    Unlock {
        word: *mut u64,
    },
    Sync {
        team: Handle,
        tag: u64,
    },
    Barrier {
        team: Handle,
    },
    Broadcast {
        team: Handle,
        buffer: *mut u8,
        len: usize,
        root: usize,
    },
    Combine {
        team: Handle,
        buffer: *mut u8,
        count: usize,
        size: usize,
        prefix: Prefix,
        identity: u64,
        kernel: Callback<Fold, ()>,
    },
    /// `room` is given the total count, and says where to put the elements.
    Collect {
        team: Handle,
        source: *const u8,
        count: usize,
        size: usize,
        uniform: bool,
        room: Callback<usize, *mut u8>,
    },
    Alltoall {
        team: Handle,
        dest: *mut u8,
        source: *const u8,
        strides: AlltoallStrides,
        count: usize,
        size: usize,
    },
    SetProfiling {
        on: bool,
    },
    /// Moves the request out, and so takes over what that owns.
    Extension {
        request: *const Extension,
    },
}
