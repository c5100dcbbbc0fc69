//! A PE's view of its job, and the life of its vectors.
//!
//! Types cannot bind another process. So every collective carries a tag, and PEs that disagree end the
//! job: were that an error to return, a program could ignore it and go on out of step.

use std::any::type_name;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::Deref;

use bytemuck::Pod;
use oneside_runtime::{Elements, Prefix, Result, hooks};
use parking_lot::Mutex;

use super::{Signal, SymVec, Team};
use crate::backend::{Backend, ContextRef, fingerprint, or_end};
use crate::caller::{AtCaller, or_end_at_caller};
use crate::{buffered, op};

/// This PE's handle on its job. It derefs to the [`Team`] of all PEs, which has the collectives.
///
/// It is not `Sync`, which keeps its collectives in one order; vectors are.
pub struct World {
    all: Team<'static>,
    allocations: Cell<u64>,
    /// The block of each vector that some PE may still use, by number. The same on every PE.
    pub(crate) blocks: RefCell<BTreeMap<u64, usize>>,
    /// Those of them that this PE has dropped.
    pub(crate) dropped: Mutex<Vec<u64>>,
    /// The numbers of its handlers of active messages.
    pub(crate) handlers: RefCell<Vec<u64>>,
}

impl Deref for World {
    type Target = Team<'static>;

    #[inline]
    fn deref(&self) -> &Team<'static> {
        &self.all
    }
}

impl World {
    /// Collective, if hosted.
    ///
    /// # Safety
    /// `backend` runs for as long as the result is used.
    pub(crate) unsafe fn new(backend: &'static dyn Backend) -> Self {
        // SAFETY: the backend outlasts this world.
        let all = unsafe { Team::predefined(backend, false) };
        all.key_tags();
        crate::place::note(all.pe(), all.npes());
        Self {
            // The C program may have collectives of its own in other threads.
            all: if matches!(all.context, ContextRef::Hosted(_)) { all.duplicate("run") } else { all },
            allocations: Cell::new(0),
            blocks: RefCell::default(),
            dropped: Mutex::default(),
            handlers: RefCell::default(),
        }
    }

    /// Gives every block back to a heap that outlasts this world. Collective, and a barrier.
    ///
    /// # Safety
    /// No vector is used again, not even one that was forgotten.
    pub(crate) unsafe fn leave(&self) {
        self.stop_extensions();
        or_end(
            "run",
            self.context.quiet("run").and_then(|()| self.inner.sync("run", fingerprint(("run", "end")))),
        );
        self.drop_handlers();
        // SAFETY: no vector is used again, and every PE has now completed its operations.
        self.blocks.take().into_values().for_each(|block| unsafe { self.release("run", block) });
    }

    /// # Safety
    /// No PE uses the block any more.
    unsafe fn release(&self, call: &'static str, block: usize) {
        // SAFETY: no PE uses the block any more.
        or_end(call, unsafe { self.backend.release_block(call, block as *mut u8) });
    }

    /// A new team of the PEs that share memory with this one. Collective; completes no puts.
    #[track_caller]
    pub fn shared_team(&self) -> Team<'_> {
        self.sync_tagged("shared_team", ());
        // SAFETY: the result borrows this world.
        unsafe { Team::predefined(self.backend, true) }.duplicate("shared_team")
    }

    /// Ends the whole job with `status`, once every PE's output is flushed. Local; completes nothing.
    pub fn exit(&self, status: i32) -> ! {
        let _ = std::io::Write::flush(&mut std::io::stdout());
        self.backend.exit(status)
    }

    /// Orders this PE's earlier puts and atomics before its later ones, towards each PE. Local.
    #[inline]
    #[track_caller]
    pub fn fence(&self) -> Result<()> {
        buffered::complete("fence");
        self.context.fence().at_caller()
    }

    /// Completes this PE's earlier puts and atomics. Local.
    #[inline]
    #[track_caller]
    pub fn quiet(&self) -> Result<()> {
        buffered::complete("quiet");
        self.context.quiet("quiet").at_caller()
    }

    /// A barrier that no PE passes unless all are in `call` with the same `arguments`.
    #[track_caller]
    pub(crate) fn agree(&self, call: &'static str, arguments: impl Hash) {
        buffered::complete(call);
        or_end(call, self.context.quiet(call));
        self.sync_tagged(call, arguments);
    }

    /// A zeroed vector with `len` elements on every PE. Collective, and a barrier. If the heap is full,
    /// every PE gets the error.
    #[track_caller]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<SymVec<'_, T>> {
        self.alloc_for("alloc", len).at_caller()
    }

    /// The vector behind what `call` makes. No PE gets it unless all are in that call.
    #[track_caller]
    pub(crate) fn alloc_for<T: Pod>(&self, call: &'static str, len: usize) -> Result<SymVec<'_, T>> {
        let _about = hooks::about(|| format!("{len} elements of {}", type_name::<T>()));
        or_end_at_caller(call, hooks::during(|| call, || self.reclaim(call)));
        let number = self.allocations.replace(self.allocations.get() + 1);
        let (size, align) = (size_of::<T>(), align_of::<T>());
        let reserved = self.backend.reserve_block(call, Elements::of::<T>(len), align);
        // A C program shares the heap, and could have left it different on some PE.
        let offset = reserved.as_ref().ok().map(|block| block.offset);
        self.agree(call, (number, offset, len, size, align, type_name::<T>()));
        let block = reserved?.address as usize;
        self.blocks.borrow_mut().insert(number, block);
        // SAFETY: the block is zeroed, aligned and long enough on every PE, and kept until all drop it.
        Ok(unsafe { SymVec::new(self, number, block as *mut T, len) })
    }

    /// A signal that is 0 on every PE. Collective, and a barrier.
    #[track_caller]
    pub fn signal(&self) -> Result<Signal<'_>> {
        self.alloc_for("signal", 1).map(Signal).at_caller()
    }

    /// Frees the blocks of the vectors that every PE has dropped.
    fn reclaim(&self, call: &'static str) -> Result<()> {
        struct Reclaim;
        let mut dropped = self.dropped.lock().clone();
        dropped.retain(|number| !self.is_pinned(self.blocks.borrow()[number]));
        // What was done to a vector before it was dropped must not land in its successor.
        self.quiet()?;
        dropped.sort_unstable();
        // The numbers between which every PE has dropped some. Vectors that are kept outside them cost nothing.
        let mut span =
            dropped.first().zip(dropped.last()).map_or([u64::MAX; 2], |(&low, &high)| [low, !high]);
        self.try_combine::<_, Reclaim>(call, Prefix::All, &mut span, op::Max)?;
        let span = span[0]..=!span[1];
        if span.is_empty() {
            return Ok(());
        }
        let numbers: Vec<u64> = self.blocks.borrow().range(span).map(|(&number, _)| number).collect();
        let mut unused: Vec<u8> =
            numbers.iter().map(|number| dropped.binary_search(number).is_ok().into()).collect();
        self.try_combine::<_, Reclaim>(call, Prefix::All, &mut unused, op::And)?;
        let mut blocks = self.blocks.borrow_mut();
        for (number, _) in numbers.iter().zip(unused).filter(|&(_, unused)| unused == 1) {
            // SAFETY: every PE has dropped the vector, and then completed its operations.
            unsafe { self.release(call, blocks.remove(number).expect("just listed")) };
        }
        self.dropped.lock().retain(|number| blocks.contains_key(number));
        self.unregister(call, &buffered::close(|number| blocks.contains_key(&number)));
        Ok(())
    }
}
