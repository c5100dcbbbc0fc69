//! Contexts, and the scopes through which they are used.
//!
//! A context has no operations of its own. A scope has, and borrows their vectors and buffers until it has
//! quieted the context. It is a closure's argument, not a value to drop, so that quiet cannot be skipped.

use std::cell::Cell;
use std::marker::PhantomData;

use bytemuck::Pod;
use oneside_runtime::{AmoOp, Error, Mode, Result, SignalOp, Word};

use super::{Atomic, Indices, Integer, Signal, SymVec, Team, World};
use crate::backend::{ContextRef, OwnedContext, or_end};
use crate::caller::{AtCaller, at_caller};

/// Marks a [`Context`] that threads may share.
#[derive(Debug)]
pub struct Shared(());

/// Marks a [`Context`] for one thread at a time, which gets a transmit context to itself while they last.
#[derive(Debug)]
pub struct Private(PhantomData<Cell<()>>);

/// A stream of operations that is ordered and completed apart from others, on the PEs of a team, which it
/// numbers as the team does. It is `Send`, and `Sync` unless [`Private`]. Dropping it is local.
pub struct Context<'team, Sharing = Shared> {
    /// `None` for the default one.
    owned: Option<OwnedContext>,
    default: ContextRef<'static>,
    marker: PhantomData<(&'team (), Sharing, *const ())>,
}

// SAFETY: the runtime's contexts serve any number of threads.
unsafe impl<Sharing> Send for Context<'_, Sharing> {}
// SAFETY: the runtime's contexts serve any number of threads.
unsafe impl Sync for Context<'_, Shared> {}

impl<Sharing> Context<'_, Sharing> {
    #[inline]
    pub(crate) fn borrow(&self) -> ContextRef<'_> {
        self.owned.as_ref().map_or(self.default, OwnedContext::borrow)
    }

    /// What containers hold back counts as the default context's.
    #[inline]
    fn complete_buffered(&self, call: &'static str) {
        if self.owned.is_none() {
            crate::buffered::complete(call);
        }
    }
}

impl Team<'_> {
    pub(crate) fn adopt_context<Sharing>(&self, owned: Option<OwnedContext>) -> Context<'_, Sharing> {
        Context { owned, default: self.context, marker: PhantomData }
    }

    fn open<Sharing>(&self, private: bool) -> Result<Context<'_, Sharing>> {
        Ok(self.adopt_context(Some(self.inner.open_context(private)?)))
    }

    /// A new context, which threads may share. Local.
    #[track_caller]
    pub fn context(&self) -> Result<Context<'_, Shared>> {
        self.open(false).at_caller()
    }

    /// A new context for one thread at a time. Local.
    #[track_caller]
    pub fn private_context(&self) -> Result<Context<'_, Private>> {
        self.open(true).at_caller()
    }
}

impl World {
    /// The context that the methods of vectors use, for other threads to fence and quiet. Local.
    pub fn default_context(&self) -> Context<'_, Shared> {
        self.adopt_context(None)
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
    #[track_caller]
    pub fn scope<'env, R>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        self.context.scope(body)
    }

    /// As [`World::scope`], with any type of error that an [`Error`] converts to, so that `?` works on the program's
    /// own.
    ///
    /// ```
    /// # oneside::run(|world| -> Result<(), Box<dyn std::error::Error>> {
    /// let vector = world.alloc::<u64>(1)?;
    /// world.try_scope(|scope| -> Result<(), Box<dyn std::error::Error>> {
    ///     Ok(scope.write(&vector, world.pe(), 0, "42".parse()?)?)
    /// })
    /// # });
    /// ```
    #[track_caller]
    pub fn try_scope<'env, R, E: From<Error>>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> std::result::Result<R, E>,
    ) -> std::result::Result<R, E> {
        self.context.scope(body)
    }
}

impl<Sharing> Context<'_, Sharing> {
    /// Lends `body` a scope for non-blocking operations. Local: on return, or before a panic leaves it, all
    /// of them are complete, or have failed. The error is the body's, or else that of any operation on this
    /// context that has failed meanwhile.
    #[track_caller]
    pub fn scope<'env, R>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        self.borrow().scope(body)
    }

    /// As [`Context::scope`], with any type of error that an [`Error`] converts to.
    #[track_caller]
    pub fn try_scope<'env, R, E: From<Error>>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> std::result::Result<R, E>,
    ) -> std::result::Result<R, E> {
        self.borrow().scope(body)
    }

    /// Orders its earlier puts and atomics before its later ones, towards each PE. Local.
    #[inline]
    #[track_caller]
    pub fn fence(&self) -> Result<()> {
        self.complete_buffered("fence");
        self.borrow().fence().at_caller()
    }

    /// Completes its earlier operations. Local.
    #[inline]
    #[track_caller]
    pub fn quiet(&self) -> Result<()> {
        self.complete_buffered("quiet");
        self.borrow().quiet("quiet").at_caller()
    }

    /// Completes its earlier operations on `pe`. Local.
    #[track_caller]
    pub fn quiet_pe(&self, pe: usize) -> Result<()> {
        self.complete_buffered("quiet_pe");
        self.borrow().backend().complete_on(pe).at_caller()
    }

    /// Starts or stops holding small operations back, so that more of them share a packet. Local.
    #[track_caller]
    pub fn set_batching(&self, on: bool) -> Result<()> {
        self.borrow().backend().batch(on).at_caller()
    }
}

// It borrows its team until it is closed.
impl<Sharing> Drop for Context<'_, Sharing> {
    fn drop(&mut self) {
        self.owned = None;
    }
}

/// Starts operations that keep their vectors and buffers borrowed until it ends. See [`Context::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    context: ContextRef<'scope>,
    /// Both are invariant, as in `std::thread::Scope`, so that no borrow can be shorter than the scope.
    marker: PhantomData<(&'scope mut &'scope (), &'env mut &'env (), *const ())>,
}

impl ContextRef<'_> {
    #[track_caller]
    pub(crate) fn scope<'env, R, E: From<Error>>(
        self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> std::result::Result<R, E>,
    ) -> std::result::Result<R, E> {
        struct QuietOnUnwind<'a>(ContextRef<'a>);
        impl Drop for QuietOnUnwind<'_> {
            fn drop(&mut self) {
                or_end("scope", self.0.quiet("scope"));
            }
        }
        let failures = self.backend().late_failures(None).at_caller()?;
        let guard = QuietOnUnwind(self);
        let output = body(&Scope { context: self, marker: PhantomData });
        std::mem::forget(guard);
        // Another call on the context may have been given the error of one of this scope's operations.
        let quieted = self.quiet("scope").and_then(|()| self.backend().late_failures(Some(failures)));
        let output = output?;
        quieted.at_caller()?;
        Ok(output)
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a [`SymVec::put`]. Local: complete when the scope ends.
    #[inline(always)]
    #[track_caller]
    pub fn put<T: Pod>(
        &self,
        vector: &'scope SymVec<'_, T>,
        pe: usize,
        at: impl Indices,
        source: &'scope [T],
    ) -> Result<()> {
        // SAFETY: the scope quiets the context before these borrows end.
        unsafe { vector.put_on(self.context, Mode::Nbi, pe, at, source) }.at_caller()
    }

    /// Starts a [`SymVec::get`]. Local: complete when the scope ends.
    #[inline(always)]
    #[track_caller]
    pub fn get<T: Pod>(
        &self,
        vector: &'scope SymVec<'_, T>,
        pe: usize,
        at: impl Indices,
        dest: &'scope mut [T],
    ) -> Result<()> {
        // SAFETY: the scope quiets the context before these borrows end.
        unsafe { vector.get_on(self.context, Mode::Nbi, pe, at, dest) }.at_caller()
    }

    /// Starts a [`SymVec::write`]. Local: complete when the scope ends.
    #[inline(always)]
    #[track_caller]
    pub fn write<T: Pod>(&self, vector: &'scope SymVec<'_, T>, pe: usize, at: usize, value: T) -> Result<()> {
        // SAFETY: the element is in the vector, which is no slice on any PE until the scope has quieted.
        unsafe { self.context.put_one(vector.element(at).at_caller()?, value, pe) }.at_caller()
    }

    /// Starts a [`SymVec::put_signal`]. Local: complete when the scope ends.
    #[inline]
    #[track_caller]
    pub fn put_signal<T: Pod>(
        &self,
        vector: &'scope SymVec<'_, T>,
        pe: usize,
        at: usize,
        source: &'scope [T],
        signal: &'scope Signal<'_>,
        op: SignalOp,
    ) -> Result<()> {
        // SAFETY: until the scope has quieted, `source` is borrowed, and neither the vector nor the signal is
        // a slice on any PE.
        unsafe {
            self.context.put_signal(
                vector.address(at, source.len()).at_caller()?,
                source,
                (signal.0.start, op),
                pe,
                Mode::Nbi,
            )
        }
        .at_caller()
    }

    /// As [`SymVec::atomic`], on the scope's context. Local: updates are complete when the scope ends.
    #[inline(always)]
    pub fn atomic<T: Word>(&self, vector: &'scope SymVec<'_, T>, pe: usize, at: usize) -> Atomic<'scope, T> {
        vector.atomic_on(self.context, pe, at)
    }

    /// Starts an [`Atomic::fetch_add`]. Local: `old` is set when the scope ends.
    #[track_caller]
    pub fn fetch_add<T: Integer>(
        &self,
        vector: &'scope SymVec<'_, T>,
        pe: usize,
        at: usize,
        operand: T,
        old: &'scope mut T,
    ) -> Result<()> {
        at_caller(|| {
            // SAFETY: until the scope has quieted, `old` is borrowed, and the vector is no slice on any PE.
            unsafe { self.context.atomic_nbi(vector.element(at)?, AmoOp::Add, [operand; 2], old, pe) }
        })
    }

    /// Orders its earlier puts and atomics before its later ones, towards each PE. Local.
    #[inline]
    #[track_caller]
    pub fn fence(&self) -> Result<()> {
        self.context.fence().at_caller()
    }
}
