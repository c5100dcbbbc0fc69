//! Tells ThreadSanitizer what the program's operations mean for its threads.
//!
//! Whatever a thread did before a put, an atomic or a call that can wait comes before what any thread does after
//! a later fetching atomic or such a call. That is more order than the standard gives, so a correct program is
//! clean, whichever PEs its threads synchronise through.

use std::cell::Cell;

use oneside_process::tsan::{Overlooked, ThreadSanitizer};
use oneside_runtime::hooks::{self, Hooks, ToolNeeds};
use oneside_runtime::job::Job;
use oneside_runtime::settings::Settings;
use oneside_runtime::{Result, Tool};
use oneside_transports::{self as transports, Amo, ContextOps, Failures, Mode, Remote, Shape, SignalUpdate};

/// Runs in a program that was built with `-fsanitize=thread`.
pub(crate) struct TsanTool;

impl Tool for TsanTool {
    fn needs(&self, _: &Settings) -> Option<ToolNeeds> {
        ThreadSanitizer::get().map(|_| ToolNeeds::default())
    }

    fn attach(&self, _: &'static Job) -> Result<&'static dyn Hooks> {
        Ok(Box::leak(Box::new(TsanHooks(ThreadSanitizer::get().expect("`needs` found it")))))
    }
}

thread_local! {
    /// This thread has used an atomic whose value arrives by a quiet, on some context.
    static AWAITS_FETCH: Cell<bool> = const { Cell::new(false) };
}

struct TsanHooks(&'static ThreadSanitizer);

/// A quiet completes this PE's operations, and tells the thread nothing of the others.
fn synchronises() -> bool {
    hooks::current_call().is_none_or(|name| !name.ends_with("quiet") || name.contains("_am_"))
}

impl Hooks for TsanHooks {
    fn wrap(&self, ops: Box<dyn ContextOps>) -> Box<dyn ContextOps> {
        Box::new(AnnotatedOps { ops, sanitizer: self.0 })
    }

    fn call_begins(&self, _: &'static str) {
        self.0.release();
        self.0.enter();
    }

    fn call_ends(&self) {
        self.0.leave();
        if synchronises() {
            self.0.acquire();
        }
    }
}

struct AnnotatedOps {
    ops: Box<dyn ContextOps>,
    sanitizer: &'static ThreadSanitizer,
}

impl AnnotatedOps {
    /// Shows the local side of a transfer as the calling thread's access.
    ///
    /// # Safety
    /// The shape is mapped at `local`.
    unsafe fn show(&self, local: *const u8, shape: Shape, writes: bool) {
        for block in 0..shape.count as isize {
            let address = (local as usize).wrapping_add_signed(block * shape.local_stride);
            // SAFETY: it is one of the shape's blocks.
            unsafe { self.sanitizer.access(address, shape.block, writes) };
        }
    }
}

// SAFETY: each operation is passed on as it came, to operations that keep the contract.
unsafe impl ContextOps for AnnotatedOps {
    unsafe fn write(&self, to: Remote, from: *const u8, shape: Shape, mode: Mode) -> transports::Result<()> {
        // SAFETY: the shape is readable at `from`.
        unsafe { self.show(from, shape, false) };
        self.sanitizer.release();
        let _inside = Overlooked::begin();
        // SAFETY: the arguments are unchanged, and so is the contract.
        unsafe { self.ops.write(to, from, shape, mode) }
    }

    unsafe fn read(&self, from: Remote, to: *mut u8, shape: Shape, mode: Mode) -> transports::Result<()> {
        // SAFETY: the shape is writable at `to`.
        unsafe { self.show(to, shape, true) };
        let _inside = Overlooked::begin();
        // SAFETY: the arguments are unchanged, and so is the contract.
        unsafe { self.ops.read(from, to, shape, mode) }
    }

    unsafe fn write_signal(
        &self,
        to: Remote,
        from: *const u8,
        len: usize,
        signal: SignalUpdate,
        mode: Mode,
    ) -> transports::Result<()> {
        // SAFETY: `len` bytes are readable at `from`.
        unsafe { self.sanitizer.access(from as usize, len, false) };
        self.sanitizer.release();
        let _inside = Overlooked::begin();
        // SAFETY: the arguments are unchanged, and so is the contract.
        unsafe { self.ops.write_signal(to, from, len, signal, mode) }
    }

    unsafe fn atomic(&self, at: Remote, amo: Amo, fetched: *mut u8, mode: Mode) -> transports::Result<()> {
        self.sanitizer.release();
        let _inside = Overlooked::begin();
        // SAFETY: the arguments are unchanged, and so is the contract.
        let result = unsafe { self.ops.atomic(at, amo, fetched, mode) };
        if !fetched.is_null() {
            self.sanitizer.acquire();
            AWAITS_FETCH.set(AWAITS_FETCH.get() || mode == Mode::Nbi);
        }
        result
    }

    fn fence(&self) -> transports::Result<()> {
        let _inside = Overlooked::begin();
        self.ops.fence()
    }

    fn quiet(&self, pe: Option<usize>) -> transports::Result<()> {
        let _inside = Overlooked::begin();
        let result = self.ops.quiet(pe);
        if AWAITS_FETCH.get() {
            self.sanitizer.acquire();
        }
        result
    }

    fn failures(&self) -> Failures {
        self.ops.failures()
    }

    fn set_batching(&self, on: bool) -> transports::Result<()> {
        self.ops.set_batching(on)
    }
}
