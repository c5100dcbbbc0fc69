//! Operations that own their buffers.
//!
//! The library shares the ownership, so a buffer outlives its use whatever happens to the handle. It is given
//! back only once its request is spent, and a part of it is lent only once that part's outcome has come.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use oneside_runtime::extensions::Status;
use oneside_runtime::{ErrorKind, Result};
use parking_lot::Mutex;

use crate::backend::{Owner, RequestBackend};
use crate::caller::{AtCaller, at_caller};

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

/// Waits for the next outcome of a request on elements of `T`, and makes truncation an error.
pub(super) fn next_message<T>(request: &dyn RequestBackend, call: &'static str) -> Option<Result<Received>> {
    let size = size_of::<T>().max(1);
    Some(request.next_outcome(call)?.and_then(|Status { pe, tag, offset, len, lost }| match lost {
        0 => Ok(Received { pe, tag, at: offset / size, len: len / size }),
        _ => Err(ErrorKind::Truncated { pe, tag, kept: len, lost }.into()),
    }))
}

pub(super) struct Lent<'world, T> {
    request: Box<dyn RequestBackend>,
    buffer: Arc<Mutex<Vec<T>>>,
    world: PhantomData<&'world ()>,
}

impl<T: Pod + Send> Lent<'_, T> {
    /// Gives `start` the buffer's bytes, and what keeps them where they are.
    pub fn new(
        mut buffer: Vec<T>,
        start: impl FnOnce(*mut u8, usize, Owner) -> Result<Box<dyn RequestBackend>>,
    ) -> Result<Self> {
        let (len, bytes) = (size_of_val(&buffer[..]), buffer.as_mut_ptr().cast());
        let buffer = Arc::new(Mutex::new(buffer));
        let request = start(bytes, len, buffer.clone())?;
        Ok(Self { request, buffer, world: PhantomData })
    }

    /// Waits until the request is spent, and gives its first outcome and the buffer.
    fn finish(&mut self, call: &'static str) -> (Result<Received>, Vec<T>) {
        let first = next_message::<T>(&*self.request, call);
        while next_message::<T>(&*self.request, call).is_some() {}
        (first.unwrap_or_else(|| Err(ErrorKind::Cancelled.into())), std::mem::take(&mut self.buffer.lock()))
    }
}

/// A send or a triggered put. It goes on if this is dropped.
pub struct Sending<'world, T>(pub(super) Lent<'world, T>);

impl<T: Pod + Send> Sending<'_, T> {
    /// Whether [`Sending::wait`] would return at once. Local.
    pub fn is_ready(&self) -> bool {
        self.0.request.has_outcome()
    }

    /// Withdraws a triggered put that has not started. A send starts at once. Local.
    pub fn cancel(&self) {
        self.0.request.withdraw();
    }

    /// Gives the buffer back, once the message has left or the put is complete. Local.
    #[track_caller]
    pub fn wait(mut self) -> Result<Vec<T>> {
        let (outcome, buffer) = self.0.finish("Sending::wait");
        outcome.map(|_| buffer).at_caller()
    }
}

/// A receive. Dropping it withdraws it, unless it has met its message.
pub struct Receiving<'world, T>(pub(super) Lent<'world, T>);

impl<T> Drop for Receiving<'_, T> {
    fn drop(&mut self) {
        self.0.request.withdraw();
    }
}

impl<T: Pod + Send> Receiving<'_, T> {
    /// Whether [`Receiving::wait`] would return at once. Local.
    pub fn is_ready(&self) -> bool {
        self.0.request.has_outcome()
    }

    /// Withdraws it, unless it has met its message. Local.
    pub fn cancel(&self) {
        self.0.request.withdraw();
    }

    /// Waits for the message, and gives the whole buffer back with that at its start. Local.
    #[track_caller]
    pub fn wait(mut self) -> Result<(Received, Vec<T>)> {
        at_caller(|| {
            let (outcome, buffer) = self.0.finish("Receiving::wait");
            Ok((outcome?, buffer))
        })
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
        Some(next_message::<T>(&**request, "MultiReceive::wait")?.map(elements))
    }

    /// Cancels it, and gives the buffer back once the messages that it has taken are all there. Local.
    pub fn into_buffer(mut self) -> Vec<T> {
        self.cancel();
        self.0.0.finish("MultiReceive::into_buffer").1
    }
}
