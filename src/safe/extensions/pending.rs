//! Operations that own their buffers.
//!
//! The library shares the ownership, so a buffer outlives its use whatever happens to the handle. It is given
//! back only once its request is spent, and a part of it is lent only once that part's outcome has come.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use parking_lot::Mutex;

use crate::error::{ErrorKind, Result};
use crate::raw::Status;
use crate::safe::engine::Engine;
use crate::safe::engine::extension::{Extension, Share};
use crate::safe::engine::request::Handle;

/// A message that has been received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received {
    /// Its sender.
    pub pe: usize,
    /// Its tag.
    pub tag: u64,
    /// The index in the buffer of its first element.
    pub at: usize,
    /// The number of its elements.
    pub len: usize,
}

/// An operation that goes on after its call has returned, and after this is dropped.
pub(super) struct Pending(Engine, Handle);

// SAFETY: the runtime's operations serve any number of threads.
unsafe impl Send for Pending {}
// SAFETY: as above.
unsafe impl Sync for Pending {}

impl Pending {
    /// # Safety
    /// As for [`Engine::extend`], with a request that gives a pending. The engine outlives the result.
    pub unsafe fn start(engine: Engine, call: &'static str, request: Extension) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(Self(engine, unsafe { engine.extend(call, request) }?[0] as Handle))
    }

    fn is_ready(&self) -> bool {
        // SAFETY: it is open.
        let [ready, ..] = unsafe { self.0.insist("is_ready", Extension::Test { pending: self.1 }) };
        ready == 1
    }

    fn cancel(&self) {
        // SAFETY: it is open.
        unsafe { self.0.insist("cancel", Extension::Cancel { pending: self.1 }) };
    }

    /// Waits for its next outcome on elements of `T`, and makes truncation an error.
    pub fn next<T>(&self, call: &'static str) -> Option<Result<Received>> {
        let mut status = Status::default();
        // SAFETY: it is open, and `status` outlives the request.
        match unsafe { self.0.extend(call, Extension::Await { pending: self.1, status: &raw mut status }) } {
            Ok([0, ..]) => return None,
            Ok(_) => {}
            Err(error) => return Some(Err(error)),
        }
        let (Status { pe, tag, offset, len, lost }, size) = (status, size_of::<T>().max(1));
        Some(match lost {
            0 => Ok(Received { pe, tag, at: offset / size, len: len / size }),
            _ => Err(ErrorKind::Truncated { pe, tag, kept: len, lost }.into()),
        })
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        // SAFETY: it is open, and not used again.
        unsafe { self.0.insist("drop", Extension::ClosePending { pending: self.1 }) };
    }
}

pub(super) struct Lent<'world, T> {
    request: Pending,
    buffer: Arc<Mutex<Vec<T>>>,
    world: PhantomData<&'world ()>,
}

impl<T: Pod + Send> Lent<'_, T> {
    /// Gives `start` the buffer's bytes, and what keeps them where they are.
    pub fn new(
        mut buffer: Vec<T>,
        start: impl FnOnce(*mut u8, usize, Share) -> Result<Pending>,
    ) -> Result<Self> {
        let (len, bytes) = (size_of_val(&buffer[..]), buffer.as_mut_ptr().cast());
        let buffer = Arc::new(Mutex::new(buffer));
        let request = start(bytes, len, Share::new(Arc::clone(&buffer)))?;
        Ok(Self { request, buffer, world: PhantomData })
    }

    /// Waits until the request is spent, and gives its first outcome and the buffer.
    fn finish(&mut self, call: &'static str) -> (Result<Received>, Vec<T>) {
        let first = self.request.next::<T>(call);
        while self.request.next::<T>(call).is_some() {}
        (first.unwrap_or_else(|| Err(ErrorKind::Cancelled.into())), std::mem::take(&mut self.buffer.lock()))
    }
}

/// A send or a triggered put. It goes on if this is dropped.
pub struct Sending<'world, T>(pub(super) Lent<'world, T>);

impl<T: Pod + Send> Sending<'_, T> {
    /// Whether [`Sending::wait`] would return at once. Local.
    pub fn is_ready(&self) -> bool {
        self.0.request.is_ready()
    }

    /// Withdraws a triggered put that has not started. A send starts at once. Local.
    pub fn cancel(&self) {
        self.0.request.cancel();
    }

    /// Gives the buffer back, once the message has left or the put is complete. Local.
    pub fn wait(mut self) -> Result<Vec<T>> {
        let (outcome, buffer) = self.0.finish("Sending::wait");
        outcome.map(|_| buffer)
    }
}

/// A receive. Dropping it withdraws it, unless it has met its message.
pub struct Receiving<'world, T>(pub(super) Lent<'world, T>);

impl<T> Drop for Receiving<'_, T> {
    fn drop(&mut self) {
        self.0.request.cancel();
    }
}

impl<T: Pod + Send> Receiving<'_, T> {
    /// Whether [`Receiving::wait`] would return at once. Local.
    pub fn is_ready(&self) -> bool {
        self.0.request.is_ready()
    }

    /// Withdraws it, unless it has met its message. Local.
    pub fn cancel(&self) {
        self.0.request.cancel();
    }

    /// Waits for the message, and gives the whole buffer back with that at its start. Local.
    pub fn wait(mut self) -> Result<(Received, Vec<T>)> {
        let (outcome, buffer) = self.0.finish("Receiving::wait");
        Ok((outcome?, buffer))
    }
}

/// A buffer that takes many messages. Dropping it withdraws it.
pub struct MultiReceive<'world, T>(pub(super) Receiving<'world, T>);

impl<T: Pod + Send> MultiReceive<'_, T> {
    /// Whether [`MultiReceive::wait`] would return at once. Local.
    pub fn is_ready(&self) -> bool {
        self.0.is_ready()
    }

    /// Has it take no more messages. Those that it has taken can still be waited for. Local.
    pub fn cancel(&self) {
        self.0.cancel();
    }

    /// Waits for its next message, in order of arrival. `None` once it has been handed back. Local.
    pub fn wait(&mut self) -> Option<Result<(Received, &[T])>> {
        let Lent { request, buffer, .. } = &self.0.0;
        // SAFETY: this message's part of the buffer is complete, and no other is written there.
        let elements = |message: Received| unsafe {
            (message, std::slice::from_raw_parts(buffer.lock().as_ptr().add(message.at), message.len))
        };
        Some(request.next::<T>("MultiReceive::wait")?.map(elements))
    }

    /// Cancels it, and gives the buffer back once the messages that it has taken are all there. Local.
    pub fn into_buffer(mut self) -> Vec<T> {
        self.cancel();
        self.0.0.finish("MultiReceive::into_buffer").1
    }
}
