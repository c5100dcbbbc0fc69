//! Typed active messages. A handler may run at any time, so it owns all that it uses, or lasts only for a scope.

use std::any::type_name;
use std::borrow::Cow;
use std::marker::PhantomData;
use std::mem::transmute;

use bytemuck::Pod;
use oneside_runtime::Result;

use crate::World;
use crate::backend::{Backend, EndOnUnwind, ReplyBackend, or_end};
use crate::caller::AtCaller;

/// A handler on every PE, for requests of `T`s. See [`World::active`].
pub struct Active<'world, T> {
    backend: &'static dyn Backend,
    id: u64,
    marker: PhantomData<fn(T) -> &'world ()>,
}

fn elements<T: Pod>(bytes: &[u8]) -> Cow<'_, [T]> {
    let copy = |_| bytes.chunks_exact(size_of::<T>().max(1)).map(bytemuck::pod_read_unaligned::<T>).collect();
    bytemuck::try_cast_slice(bytes).map_or_else(copy, Cow::Borrowed)
}

impl World {
    /// Registers `on_request`, which is given each request and its sender and may return a reply, and
    /// `on_reply`, which is given that on the requester. Collective, and a barrier.
    ///
    /// A PE's handlers run one at a time on a thread of the library's, whatever the PE is doing, until
    /// [`run`](crate::run) returns. A panic in one ends the job.
    ///
    /// ```
    /// # oneside::run(|world| -> oneside::Result<()> {
    /// let (answer, answers) = std::sync::mpsc::channel();
    /// let sum = world.active(
    ///     |_, terms: &[u32]| Some(vec![terms.iter().sum::<u32>()]),
    ///     move |_, total: &[u32]| answer.send(total[0]).unwrap(),
    /// );
    /// sum.request(0, &[1, 2, 3])?;
    /// sum.quiet()?;
    /// assert_eq!(answers.try_recv(), Ok(6));
    /// # Ok(()) });
    /// ```
    #[track_caller]
    pub fn active<T: Pod, R: Pod>(
        &self,
        on_request: impl Fn(usize, &[T]) -> Option<Vec<R>> + Send + Sync + 'static,
        on_reply: impl Fn(usize, &[R]) + Send + Sync + 'static,
    ) -> Active<'_, T> {
        self.open_active("active", on_request, on_reply).0
    }

    /// As [`World::active`], with handlers that last only while `body` runs, and so may borrow: a
    /// [`SymVec`](crate::SymVec), for one. What a handler does to a vector is complete when it has run. Collective, with a
    /// barrier at each end: on return, every PE's requests have been handled. A panic in `body` ends the job.
    ///
    /// ```
    /// # oneside::run(|world| -> oneside::Result<()> {
    /// let log = world.alloc::<u32>(world.npes())?;
    /// world.active_scope(
    ///     |from, entry: &[u32]| log.put(oneside::pe(), from, entry).err().map(|_| vec![0u8]),
    ///     |pe, _| eprintln!("PE {pe} has no room"),
    ///     |active| active.request(0, &[7]),
    /// )?;
    /// assert_eq!(log.to_vec(0, ..)?, vec![7; world.npes()]);
    /// # Ok(()) });
    /// ```
    #[track_caller]
    pub fn active_scope<T: Pod, A: Pod, R>(
        &self,
        on_request: impl Fn(usize, &[T]) -> Option<Vec<A>> + Sync,
        on_reply: impl Fn(usize, &[A]) + Sync,
        body: impl FnOnce(&Active<'_, T>) -> R,
    ) -> R {
        const CALL: &str = "active_scope";
        type BorrowedHandler<'a, T, R> = &'a (dyn Fn(usize, &[T]) -> R + Sync + 'a);
        let context = self.default_context();
        let on_request = |pe, request: &[T]| {
            let answer = on_request(pe, request);
            or_end(CALL, context.quiet());
            answer
        };
        let on_reply = |pe, reply: &[A]| {
            on_reply(pe, reply);
            or_end(CALL, context.quiet());
        };
        // Unwinding would free what the handlers borrow.
        let guard = EndOnUnwind(CALL);
        // SAFETY: only the lifetimes change. Both are unregistered below, which waits for any run of them, unless the job
        // ends first.
        let (on_request, on_reply) = unsafe {
            transmute::<
                (BorrowedHandler<'_, T, Option<Vec<A>>>, BorrowedHandler<'_, A, ()>),
                (BorrowedHandler<'static, T, Option<Vec<A>>>, BorrowedHandler<'static, A, ()>),
            >((&on_request, &on_reply))
        };
        let (active, reply_id) = self.open_active(CALL, on_request, on_reply);
        let output = body(&active);
        or_end(CALL, self.backend.await_handlers(CALL));
        self.agree(CALL, (active.id, "end"));
        self.unregister(CALL, &[active.id, reply_id]);
        std::mem::forget(guard);
        output
    }

    /// Also gives the number of the replies' handler.
    #[track_caller]
    fn open_active<T: Pod, R: Pod>(
        &self,
        call: &'static str,
        on_request: impl Fn(usize, &[T]) -> Option<Vec<R>> + Send + Sync + 'static,
        on_reply: impl Fn(usize, &[R]) + Send + Sync + 'static,
    ) -> (Active<'_, T>, u64) {
        let reply_id = self.register(move |pe, reply, _| on_reply(pe, reply));
        let id = self.register(move |pe, request, reply| {
            if let Some(answer) = on_request(pe, request) {
                or_end("replying", reply.reply(reply_id, bytemuck::cast_slice(&answer)));
            }
        });
        self.agree(call, (id, type_name::<(T, R)>()));
        (Active { backend: self.backend, id, marker: PhantomData }, reply_id)
    }

    /// No PE names the handler before all have agreed on its number.
    pub(crate) fn register<T: Pod>(
        &self,
        handler: impl Fn(usize, &[T], &mut dyn ReplyBackend) + Send + Sync + 'static,
    ) -> u64 {
        let id = or_end(
            "active",
            self.inner.register(Box::new(move |pe, bytes, reply| {
                let guard = EndOnUnwind("a handler");
                crate::buffered::IN_HANDLER.set(true);
                handler(pe, &elements(bytes), reply);
                std::mem::forget(guard);
            })),
        );
        self.handlers.borrow_mut().push(id);
        id
    }
}

impl<T: Pod> Active<'_, T> {
    /// Runs the handler on `pe`, which may be this one, with at most 1 MiB. Local: it has run after
    /// [`Active::quiet`]. Over a network, requests that follow each other share packets.
    #[track_caller]
    pub fn request(&self, pe: usize, payload: &[T]) -> Result<()> {
        self.backend.request(pe, self.id, bytemuck::cast_slice(payload)).at_caller()
    }

    /// Waits until all of this PE's requests, to any handler, and their replies have been handled. Local.
    #[track_caller]
    pub fn quiet(&self) -> Result<()> {
        self.backend.await_handlers("Active::quiet").at_caller()
    }
}
