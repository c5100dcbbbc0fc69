//! Typed active messages. Handlers own all that they use, so they may run at any time.

use std::any::type_name;
use std::borrow::Cow;
use std::marker::PhantomData;

use bytemuck::Pod;
use oneside_runtime::Result;

use crate::World;
use crate::backend::{Backend, EndOnUnwind, ReplyBackend, or_end};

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
    pub fn active<T: Pod, R: Pod>(
        &self,
        on_request: impl Fn(usize, &[T]) -> Option<Vec<R>> + Send + Sync + 'static,
        on_reply: impl Fn(usize, &[R]) + Send + Sync + 'static,
    ) -> Active<'_, T> {
        let reply_id = self.register(move |pe, reply, _| on_reply(pe, reply));
        let id = self.register(move |pe, request, reply| {
            if let Some(answer) = on_request(pe, request) {
                or_end("replying", reply.reply(reply_id, bytemuck::cast_slice(&answer)));
            }
        });
        self.agree("active", (id, type_name::<(T, R)>()));
        Active { backend: self.backend, id, marker: PhantomData }
    }

    fn register<T: Pod>(
        &self,
        handler: impl Fn(usize, &[T], &mut dyn ReplyBackend) + Send + Sync + 'static,
    ) -> u64 {
        let id = or_end(
            "active",
            self.inner.register(Box::new(move |pe, bytes, reply| {
                let guard = EndOnUnwind("a handler");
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
    /// [`Active::quiet`].
    pub fn request(&self, pe: usize, payload: &[T]) -> Result<()> {
        self.backend.request(pe, self.id, bytemuck::cast_slice(payload))
    }

    /// Waits until all of this PE's requests, to any handler, and their replies have been handled. Local.
    pub fn quiet(&self) -> Result<()> {
        self.backend.await_handlers("Active::quiet")
    }
}
