//! A PE's view of its job, and the collectives on it.
//!
//! Types cannot bind another process. So every collective carries a tag, and PEs that disagree end the
//! job: were that an error to return, a program could ignore it and go on out of step.

use std::any::type_name;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::hash::Hash;

use bytemuck::Pod;
use parking_lot::Mutex;

use super::{Signal, SymVec};
use crate::collective::fingerprint;
use crate::error::{Error, Result};
use crate::job::exit;
use crate::op::{self, Op};
use crate::raw::{Fill, Operator, Runtime};

/// This PE's handle on its job. It is not `Sync`, which keeps its collectives in one order; vectors are.
pub struct World {
    pub(super) runtime: &'static Runtime,
    allocations: Cell<u64>,
    /// The block of each vector that some PE may still use, by number. The same on every PE.
    blocks: RefCell<BTreeMap<u64, usize>>,
    /// Those of them that this PE has dropped.
    pub(super) dropped: Mutex<Vec<u64>>,
}

pub(super) fn or_end<T>(call: &str, outcome: Result<T>) -> T {
    outcome.unwrap_or_else(|error: Error| exit::fail(call, error))
}

impl World {
    pub(super) fn new(runtime: &'static Runtime) -> Self {
        Self { runtime, allocations: Cell::new(0), blocks: RefCell::default(), dropped: Mutex::default() }
    }

    /// This PE's number, from 0. Local.
    pub fn pe(&self) -> usize {
        self.runtime.world().rank()
    }

    /// The number of PEs. Local.
    pub fn npes(&self) -> usize {
        self.runtime.world().size()
    }

    /// Orders this PE's earlier puts and atomics before its later ones, towards each PE. Local.
    #[inline]
    pub fn fence(&self) -> Result<()> {
        self.runtime.context().fence()
    }

    /// Completes this PE's earlier puts and atomics. Local.
    #[inline]
    pub fn quiet(&self) -> Result<()> {
        self.runtime.context().quiet()
    }

    /// Waits for every PE. Collective: on return, what each did before it is complete.
    pub fn barrier(&self) {
        or_end("barrier", self.runtime.barrier_all());
    }

    /// A barrier that no PE passes unless all are in `call` with the same `arguments`.
    pub(super) fn agree(&self, call: &str, arguments: impl Hash) {
        or_end(call, self.quiet().and_then(|()| self.runtime.world().meet(fingerprint((call, arguments)))));
    }

    /// A zeroed vector with `len` elements on every PE. Collective, and a barrier. If the heap is full,
    /// every PE gets the error.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<SymVec<'_, T>> {
        self.reclaim();
        let number: u64 = self.allocations.replace(self.allocations.get() + 1);
        let block: Result<*mut u8> = self.runtime.reserve(len, size_of::<T>(), align_of::<T>(), Fill::Zeros);
        self.agree("alloc", (number, len, size_of::<T>(), align_of::<T>(), type_name::<T>()));
        let block: *mut u8 = block?;
        self.blocks.borrow_mut().insert(number, block as usize);
        // SAFETY: the block is zeroed, aligned and long enough on every PE, and kept until all drop it.
        Ok(unsafe { SymVec::new(self, number, block.cast(), len) })
    }

    /// A signal that is 0 on every PE. Collective, and a barrier.
    pub fn signal(&self) -> Result<Signal<'_>> {
        self.alloc(1).map(Signal)
    }

    /// Frees the blocks of the vectors that every PE has dropped.
    fn reclaim(&self) {
        struct Reclaim;
        let mut dropped: Vec<u64> = self.dropped.lock().clone();
        // What was done to a vector before it was dropped must not land in its successor.
        or_end("alloc", self.quiet());
        let mut any: [u8; 1] = [u8::from(!dropped.is_empty())];
        self.combine::<_, Reclaim>("alloc", &mut any, op::And);
        if any == [0] {
            return;
        }
        dropped.sort_unstable();
        let numbers: Vec<u64> = self.blocks.borrow().keys().copied().collect();
        let mut unused: Vec<u8> =
            numbers.iter().map(|number: &u64| dropped.binary_search(number).is_ok().into()).collect();
        self.combine::<_, Reclaim>("alloc", &mut unused, op::And);
        let mut blocks: std::cell::RefMut<'_, BTreeMap<u64, usize>> = self.blocks.borrow_mut();
        for (number, _) in numbers.iter().zip(unused).filter(|&(_, unused): &(&u64, u8)| unused == 1) {
            // SAFETY: every PE has dropped the vector, and then completed its operations.
            or_end("alloc", unsafe {
                self.runtime.release(blocks.remove(number).expect("just listed") as *mut u8)
            });
        }
        self.dropped.lock().retain(|number: &u64| blocks.contains_key(number));
    }

    /// Combines the values of all PEs, and gives each the same result. Collective; completes no puts.
    pub fn reduce<T: Pod, O: Op<T>>(&self, value: T, op: O) -> T {
        let mut values: [T; 1] = [value];
        self.reduce_slice(&mut values, op);
        values[0]
    }

    /// Combines the slices of all PEs element by element, in place. Collective; completes no puts.
    pub fn reduce_slice<T: Pod, O: Op<T>>(&self, values: &mut [T], op: O) {
        self.combine::<T, O>("reduce", values, op);
    }

    fn combine<T: Pod, Identity>(&self, call: &str, values: &mut [T], op: impl Op<T>) {
        let (buffer, count): (*mut u8, usize) = (values.as_mut_ptr().cast(), values.len());
        // Others may be using this PE's buffers, so an operator's panic must not unwind out of here.
        let guard: EndOnUnwind<'_> = EndOnUnwind(call);
        // SAFETY: the slice is this call's alone, and any bits are a valid `T`.
        let reduce =
            |operator: &Operator<'_>| unsafe { self.runtime.world().reduce(buffer, buffer, count, operator) };
        or_end(
            call,
            Operator::with(Operator::identity_of::<T, Identity>(), |a: T, b: T| op.combine(a, b), reduce),
        );
        std::mem::forget(guard);
    }
}

/// Ends the job if it is dropped, which only a panic does.
pub(super) struct EndOnUnwind<'a>(pub &'a str);

impl Drop for EndOnUnwind<'_> {
    fn drop(&mut self) {
        exit::fail_with(101, self.0, "the PE panicked");
    }
}
