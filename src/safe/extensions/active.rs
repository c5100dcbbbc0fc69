//! Typed active messages. Handlers own all that they use, so they may run at any time.

use std::any::type_name;
use std::borrow::Cow;
use std::marker::PhantomData;

use bytemuck::Pod;

use crate::error::Result;
use crate::safe::World;
use crate::safe::engine::Engine;
use crate::safe::engine::extension::{Bytes, Delivery, Extension, Handler};
use crate::safe::engine::request::Handle;
use crate::safe::world::EndOnUnwind;

/// A handler on every PE, for requests of `T`s. See [`World::active`].
pub struct Active<'world, T> {
    engine: Engine,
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
        let engine = self.runtime;
        let reply_id = self.register(move |pe, reply, _| on_reply(pe, reply));
        let id = self.register(move |pe, request, reply| {
            if let Some(answer) = on_request(pe, request) {
                let payload = Bytes::new(bytemuck::cast_slice(&answer));
                // SAFETY: the reply is lent to this call, and the answer outlives the request.
                unsafe { engine.insist("replying", Extension::Reply { reply, id: reply_id, payload }) };
            }
        });
        self.agree("active", (id, type_name::<(T, R)>()));
        Active { engine, id, marker: PhantomData }
    }

    fn register<T: Pod>(&self, handler: impl Fn(usize, &[T], Handle) + Send + Sync + 'static) -> u64 {
        let handler = Handler::new(move |Delivery { pe, bytes, sender }| {
            let guard = EndOnUnwind("a handler");
            // SAFETY: the bytes are lent to this call.
            handler(pe, &elements(unsafe { bytes.get() }), sender);
            std::mem::forget(guard);
        });
        // SAFETY: the team is open.
        let id = unsafe { self.runtime.insist("active", Extension::Register { team: self.handle, handler }) }
            [0] as u64;
        self.handlers.borrow_mut().push(id);
        id
    }
}

impl<T: Pod> Active<'_, T> {
    /// Runs the handler on `pe`, which may be this one, with at most 1 MiB. Local: it has run after
    /// [`Active::quiet`].
    pub fn request(&self, pe: usize, payload: &[T]) -> Result<()> {
        let payload = Bytes::new(bytemuck::cast_slice(payload));
        // SAFETY: the payload is borrowed.
        unsafe { self.engine.extend("Active::request", Extension::Call { pe, id: self.id, payload }) }
            .map(drop)
    }

    /// Waits until all of this PE's requests, to any handler, and their replies have been handled. Local.
    pub fn quiet(&self) -> Result<()> {
        // SAFETY: the request holds nothing.
        unsafe { self.engine.extend("Active::quiet", Extension::AwaitHandlers) }.map(drop)
    }
}
