//! Typed active messages. Handlers own all that they use, so they may run at any time.

use std::any::type_name;
use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;

use crate::error::Result;
use crate::observe::during;
use crate::raw::{Reply, Runtime};
use crate::safe::World;
use crate::safe::world::or_end;

/// A handler on every PE, for requests of `T`s. See [`World::active`].
pub struct Active<'world, T> {
    runtime: &'world Runtime,
    id: u64,
    request: PhantomData<fn(T)>,
}

fn elements<T: Pod>(bytes: &[u8]) -> Cow<'_, [T]> {
    let copy = |_: bytemuck::PodCastError| {
        bytes.chunks_exact(size_of::<T>().max(1)).map(bytemuck::pod_read_unaligned::<T>).collect()
    };
    bytemuck::try_cast_slice(bytes).map_or_else(copy, Cow::Borrowed)
}

impl World {
    /// Registers `on_request`, which is given each request and its sender and may return a reply, and
    /// `on_reply`, which is given that on the requester. Collective, and a barrier.
    ///
    /// A PE's handlers run one at a time on a thread of the library's, whatever the PE is doing, until the job
    /// ends. A panic in one ends the job.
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
        let runtime: &Runtime = self.runtime.own();
        let [id, reply_id]: [u64; 2] = [(); 2].map(|()| runtime.job.extensions().name(runtime.world()));
        let requested = move |pe: usize, payload: &[u8], reply: &mut Reply| {
            if let Some(answer) = on_request(pe, &elements(payload)) {
                or_end("replying", reply.send(reply_id, bytemuck::cast_slice(&answer)));
            }
        };
        runtime.register_handler(id, Arc::new(requested));
        let replied = move |pe: usize, payload: &[u8], _: &mut Reply| on_reply(pe, &elements(payload));
        runtime.register_handler(reply_id, Arc::new(replied));
        self.agree("active", (id, type_name::<(T, R)>()));
        Active { runtime, id, request: PhantomData }
    }
}

impl<T: Pod> Active<'_, T> {
    /// Runs the handler on `pe`, which may be this one, with at most 1 MiB. Local: it has run after
    /// [`Active::quiet`].
    pub fn request(&self, pe: usize, payload: &[T]) -> Result<()> {
        during(|| "Active::request", || self.runtime.request(pe, self.id, bytemuck::cast_slice(payload)))
    }

    /// Waits until all of this PE's requests, to any handler, and their replies have been handled. Local.
    pub fn quiet(&self) -> Result<()> {
        during(|| "Active::quiet", || self.runtime.await_handlers())
    }
}
