//! Contexts, and the scopes through which they are used.
//!
//! A context has no operations of its own. A scope has, and borrows their vectors and buffers until it has
//! quieted the context. It is a closure's argument, not a value to drop, so that quiet cannot be skipped.

use std::cell::Cell;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::engine::Stream;
use super::engine::request::{Handle, Request};
use super::world::or_end;
use super::{Atomic, Indices, Integer, Signal, SymVec, Team, World};
use crate::error::Result;
use crate::raw::{AmoOp, Mode, SignalOp, Word};

/// Marks a [`Context`] that threads may share.
#[derive(Debug)]
pub struct Shared(());

/// Marks a [`Context`] for one thread at a time, which gets a transmit context to itself while they last.
#[derive(Debug)]
pub struct Private(PhantomData<Cell<()>>);

/// A stream of operations that is ordered and completed apart from others, on the PEs of a team, which it
/// numbers as the team does. It is `Send`, and `Sync` unless [`Private`]. Dropping it is local.
pub struct Context<'team, Sharing = Shared> {
    pub(super) stream: Stream,
    is_default: bool,
    marker: PhantomData<(&'team (), Sharing)>,
}

// SAFETY: the runtime's contexts serve any number of threads.
unsafe impl<Sharing> Send for Context<'_, Sharing> {}
// SAFETY: as above.
unsafe impl Sync for Context<'_, Shared> {}

impl Team<'_> {
    fn open<Sharing>(&self, private: bool) -> Result<Context<'_, Sharing>> {
        // SAFETY: the team is open, and gives a new context.
        unsafe {
            let context =
                self.engine.ask("context", &Request::OpenContext { team: self.handle, private })?[0];
            Ok(self.adopt_context(context))
        }
    }

    /// # Safety
    /// The engine has just given `handle` as a context of this team.
    pub(super) unsafe fn adopt_context<Sharing>(&self, handle: usize) -> Context<'_, Sharing> {
        let stream = Stream { engine: self.engine, context: handle as Handle };
        Context { stream, is_default: false, marker: PhantomData }
    }

    /// A new context, which threads may share. Local.
    pub fn context(&self) -> Result<Context<'_, Shared>> {
        self.open(false)
    }

    /// A new context for one thread at a time. Local.
    pub fn private_context(&self) -> Result<Context<'_, Private>> {
        self.open(true)
    }
}

impl World {
    /// The context that the methods of vectors use, for other threads to fence and quiet. Local.
    pub fn default_context(&self) -> Context<'_, Shared> {
        Context { stream: self.runtime.stream(), is_default: true, marker: PhantomData }
    }

    /// [`Context::scope`] on the default context. Local: on return, all that `body` started is complete.
    ///
    /// ```
    /// # oneside::run(|world| -> oneside::Result<()> {
    /// let vector = world.alloc::<u64>(8)?;
    /// let mut copies = vec![[1; 8]; world.npes()];
    /// world.scope(|scope| copies.iter_mut().enumerate().try_for_each(|(pe, copy)| scope.get(&vector, pe, .., copy)))?;
    /// assert_eq!(copies[0], [0; 8]);
    /// # Ok(()) });
    /// ```
    pub fn scope<'env, R>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        self.runtime.stream().scope(body)
    }
}

impl<Sharing> Context<'_, Sharing> {
    /// Lends `body` a scope for non-blocking operations. Local: on return, or before a panic leaves it, all
    /// of them are complete, or have failed. The error is the body's, or else that of any operation on this
    /// context that has failed meanwhile.
    pub fn scope<'env, R>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        self.stream.scope(body)
    }

    /// Orders its earlier puts and atomics before its later ones, towards each PE. Local.
    #[inline]
    pub fn fence(&self) -> Result<()> {
        self.stream.fence()
    }

    /// Completes its earlier operations. Local.
    #[inline]
    pub fn quiet(&self) -> Result<()> {
        self.stream.quiet("quiet")
    }

    /// Completes its earlier operations on `pe`. Local.
    pub fn quiet_pe(&self, pe: usize) -> Result<()> {
        // SAFETY: the context is open.
        unsafe { self.stream.engine.ask("quiet_pe", &Request::QuietPe { context: self.stream.context, pe }) }
            .map(drop)
    }

    /// Starts or stops holding small operations back, so that more of them share a packet. Local.
    pub fn set_batching(&self, on: bool) -> Result<()> {
        // SAFETY: the context is open.
        unsafe {
            self.stream.engine.ask("set_batching", &Request::SetBatching { context: self.stream.context, on })
        }
        .map(drop)
    }
}

impl<Sharing> Drop for Context<'_, Sharing> {
    fn drop(&mut self) {
        if !self.is_default {
            // SAFETY: it is open, and every scope on it has ended.
            unsafe {
                self.stream.engine.demand("drop", &Request::CloseContext { context: self.stream.context })
            };
        }
    }
}

/// Starts operations that keep their vectors and buffers borrowed until it ends. See [`Context::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    stream: Stream,
    /// Both are invariant, as in `std::thread::Scope`, so that no borrow can be shorter than the scope.
    marker: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl Stream {
    pub(super) fn scope<'env, R>(
        self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        struct QuietOnUnwind(Stream);
        impl Drop for QuietOnUnwind {
            fn drop(&mut self) {
                or_end("scope", self.0.quiet("scope"));
            }
        }
        let failures = self.failures(None)?;
        let guard = QuietOnUnwind(self);
        let output = body(&Scope { stream: self, marker: PhantomData });
        std::mem::forget(guard);
        // Another call on the context may have been given the error of one of this scope's operations.
        let quieted = self.quiet("scope").and_then(|()| self.failures(Some(failures)));
        output.and_then(|output| quieted.map(|_| output))
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a [`SymVec::put`]. Local: complete when the scope ends.
    #[inline(always)]
    pub fn put<T: Pod>(
        &self,
        vector: &'scope SymVec<'_, T>,
        pe: usize,
        at: impl Indices,
        source: &'scope [T],
    ) -> Result<()> {
        // SAFETY: the scope quiets the stream before these borrows end.
        unsafe { vector.put_on(self.stream, Mode::Nbi, pe, at, source) }
    }

    /// Starts a [`SymVec::get`]. Local: complete when the scope ends.
    #[inline(always)]
    pub fn get<T: Pod>(
        &self,
        vector: &'scope SymVec<'_, T>,
        pe: usize,
        at: impl Indices,
        dest: &'scope mut [T],
    ) -> Result<()> {
        // SAFETY: the scope quiets the stream before these borrows end.
        unsafe { vector.get_on(self.stream, Mode::Nbi, pe, at, dest) }
    }

    /// Starts a [`SymVec::write`]. Local: complete when the scope ends.
    #[inline(always)]
    pub fn write<T: Pod>(&self, vector: &'scope SymVec<'_, T>, pe: usize, at: usize, value: T) -> Result<()> {
        // SAFETY: the element is in the vector, which is no slice on any PE until the scope has quieted.
        unsafe { self.stream.put_one(vector.element(at)?, value, pe) }
    }

    /// Starts a [`SymVec::put_signal`]. Local: complete when the scope ends.
    #[inline]
    pub fn put_signal<T: Pod>(
        &self,
        vector: &'scope SymVec<'_, T>,
        pe: usize,
        at: usize,
        source: &'scope [T],
        signal: &'scope Signal<'_>,
        op: SignalOp,
    ) -> Result<()> {
        // SAFETY: as for `write`, and `source` and `signal` are borrowed as long.
        unsafe {
            self.stream.put_signal(
                vector.address(at, source.len())?,
                source,
                (signal.0.start, op),
                pe,
                Mode::Nbi,
            )
        }
    }

    /// As [`SymVec::atomic`], on the scope's context. Local: updates are complete when the scope ends.
    #[inline(always)]
    pub fn atomic<T: Word>(&self, vector: &'scope SymVec<'_, T>, pe: usize, at: usize) -> Atomic<'scope, T> {
        vector.atomic_on(self.stream, pe, at)
    }

    /// Starts an [`Atomic::fetch_add`]. Local: `old` is set when the scope ends.
    pub fn fetch_add<T: Integer>(
        &self,
        vector: &'scope SymVec<'_, T>,
        pe: usize,
        at: usize,
        operand: T,
        old: &'scope mut T,
    ) -> Result<()> {
        // SAFETY: as for `write`, and `old` is borrowed as long.
        unsafe { self.stream.ask_atomic(vector.element(at)?, AmoOp::Add, [operand; 2], old, pe, Mode::Nbi) }
    }

    /// Orders its earlier puts and atomics before its later ones, towards each PE. Local.
    #[inline]
    pub fn fence(&self) -> Result<()> {
        self.stream.fence()
    }
}
