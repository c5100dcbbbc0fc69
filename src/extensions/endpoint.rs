//! Endpoints: counting contexts, with tagged messages and triggered puts.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use oneside_runtime::extensions::{Filter, ReceiveBuffer, TriggeredPut};
use oneside_runtime::{Mode, Operation, Result};

use super::pending::{Lent, next_message};
use super::{Counter, MultiReceive, Received, Receiving, Sending};
use crate::backend::{Backend, ContextBackend, Owner, RequestBackend, or_end};
use crate::caller::{AtCaller, at_caller};
use crate::{Context, SymVec, Team};

/// A context that counts its reads, writes, sends and receives. Threads may share it. A message reaches any
/// endpoint of the same team on its target, and those from one PE are matched in the order of sending.
///
/// ```
/// use oneside::extensions::{Filter, Operation};
/// # oneside::run(|world| -> oneside::Result<()> {
/// let endpoint = world.endpoint()?;
/// endpoint.send((world.pe() + 1) % world.npes(), 7, &[1.5, 2.5])?;
/// let mut buffer = [0.0; 4];
/// let message = endpoint.receive(Filter { pe: None, tag: Some(7) }, &mut buffer)?;
/// assert_eq!(buffer[..message.len], [1.5, 2.5]);
/// assert_eq!(endpoint.counter(Operation::Receive).read(), 1);
/// # Ok(()) });
/// ```
pub struct Endpoint<'world>(Context<'world>, &'static dyn Backend);

/// What a triggered put carries.
pub enum Source<'a, T> {
    /// These elements.
    Owned(Vec<T>),
    /// These elements of this PE's part of a vector, as they are when it starts.
    Symmetric(&'a SymVec<'a, T>, Range<usize>),
}

impl Team<'_> {
    /// A new endpoint, which numbers PEs as this team does. Local.
    #[track_caller]
    pub fn endpoint(&self) -> Result<Endpoint<'_>> {
        at_caller(|| {
            Ok(Endpoint(self.adopt_context(Some(self.inner.open_counting_context()?)), self.backend))
        })
    }
}

impl<'world> Endpoint<'world> {
    fn context(&self) -> &dyn ContextBackend {
        self.0.borrow().backend()
    }

    /// Its counter of `operation`. Local.
    pub fn counter(&self, operation: Operation) -> Counter<'world> {
        let (raw, owner) = or_end("counter", self.context().counter(operation));
        Counter { backend: self.1, raw, owner: Some(owner), _vector: None }
    }

    /// Copies `source` to the elements from `at` on `pe`, where `counter` then counts it. Local, and complete
    /// on return.
    #[track_caller]
    pub fn put<T: Pod>(
        &self,
        vector: &SymVec<'_, T>,
        pe: usize,
        at: usize,
        source: &[T],
        counter: Option<&Counter<'_>>,
    ) -> Result<()> {
        at_caller(|| {
            let dest = vector.address(at, source.len())?;
            match counter {
                // SAFETY: the elements are in the vector, which is borrowed until they are complete.
                None => unsafe { self.0.borrow().put(dest, source, pe, Mode::Blocking) },
                // SAFETY: the elements are in the vector, which is borrowed until they are complete, as the counter is.
                Some(counter) => unsafe {
                    self.context().counted_put(dest.cast(), bytemuck::cast_slice(source), counter.raw, pe)
                },
            }
        })
    }

    /// Copies the elements from `at` on `pe` to `dest`, and `counter` there then counts it. Local, and
    /// complete on return.
    #[track_caller]
    pub fn get<T: Pod>(
        &self,
        vector: &SymVec<'_, T>,
        pe: usize,
        at: usize,
        dest: &mut [T],
        counter: Option<&Counter<'_>>,
    ) -> Result<()> {
        at_caller(|| {
            let source = vector.address(at, dest.len())?;
            let Some(counter) = counter else {
                // SAFETY: the elements are in the vector, and any bits are a valid `T`.
                return unsafe { self.0.borrow().get(dest, source, pe, Mode::Blocking) };
            };
            let dest = bytemuck::try_cast_slice_mut(dest).unwrap_or_default();
            // SAFETY: the elements are in the vector, and the counter is borrowed.
            unsafe { self.context().counted_get(dest, source.cast(), counter.raw, pe) }
        })
    }

    /// As [`Endpoint::put`], once `trigger` has reached `threshold`, with no further call. A counter's puts go
    /// in order of threshold, ties in order of posting. Local: complete on return if the threshold is met
    /// already. Until it is complete or cancelled, an epoch on its vectors ends the job.
    #[track_caller]
    pub fn put_triggered<T: Pod + Send>(
        &self,
        vector: &SymVec<'_, T>,
        pe: usize,
        at: usize,
        source: Source<'_, T>,
        counter: Option<&Counter<'_>>,
        (trigger, threshold): (&Counter<'_>, u64),
    ) -> Result<Sending<'world, T>> {
        at_caller(|| {
            let (count, symmetric, owned) = match source {
                Source::Owned(elements) => (elements.len(), None, elements),
                Source::Symmetric(vector, range) => {
                    let count = range.end.wrapping_sub(range.start);
                    (count, Some(vector.address(range.start, count)?), Vec::new())
                }
            };
            let dest = vector.address(at, count)?;
            let start = |bytes: *mut u8, _, keep: Owner| {
                let put = TriggeredPut {
                    dest: dest.cast(),
                    source: symmetric.map_or(bytes, <*mut T>::cast).cast_const(),
                    len: count * size_of::<T>(),
                    pe,
                    trigger: trigger.raw,
                    threshold,
                    counter: counter.map_or(std::ptr::null(), |counter| counter.raw),
                };

                // SAFETY: what is symmetric is pinned, and the request owns the rest.
                unsafe { self.context().triggered_put(put, Arc::new((keep, trigger.owner.clone()))) }
            };
            Lent::new(owned, start).map(Sending)
        })
    }

    /// Sends `message` to `pe`. Local. It waits for the receive only if this PE already keeps 64 MiB that
    /// have not been received, and never if `pe` is this PE.
    #[track_caller]
    pub fn send<T: Pod>(&self, pe: usize, tag: u64, message: &[T]) -> Result<()> {
        self.context().send_message(pe, tag, bytemuck::cast_slice(message)).at_caller()
    }

    /// Starts sending `message` to `pe`, and never copies a long one to keep it. Local.
    #[track_caller]
    pub fn start_send<T: Pod + Send>(
        &self,
        pe: usize,
        tag: u64,
        message: Vec<T>,
    ) -> Result<Sending<'world, T>> {
        let start = |bytes: *mut u8, len, keep| {
            // SAFETY: these are the bytes of the message, which `keep` owns and nothing writes.
            let message = unsafe { std::slice::from_raw_parts(bytes, len) };
            // SAFETY: the request is given `keep`.
            unsafe { self.context().start_message(pe, tag, message, keep) }
        };
        Lent::new(message, start).map(Sending).at_caller()
    }

    /// Waits for a message, and puts it at the start of `buffer`. Local. One that is too long fills the buffer
    /// and is [`Truncated`](crate::ErrorKind::Truncated).
    #[track_caller]
    pub fn receive<T: Pod>(&self, filter: Filter, buffer: &mut [T]) -> Result<Received> {
        at_caller(|| {
            let (len, start) = (size_of_val(buffer), buffer.as_mut_ptr().cast());
            // SAFETY: this returns only with the outcome.
            let pending = unsafe { self.lend::<T>(filter, (start, len), None, None) }?;
            next_message::<T>(&*pending, "receive").expect("nothing can cancel it")
        })
    }

    /// # Safety
    /// The bytes are elements of `T`, which are left alone, and stay, until the result is spent.
    unsafe fn lend<T: Pod>(
        &self,
        filter: Filter,
        (start, len): (*mut u8, usize),
        min_free: Option<usize>,
        keep: Option<Owner>,
    ) -> Result<Box<dyn RequestBackend>> {
        let buffer = ReceiveBuffer { start, len, unit: size_of::<T>(), min_free };
        // SAFETY: the buffer is lent until the request is spent, and any bits are a valid `T`.
        unsafe { self.context().start_receive(filter, buffer, keep) }
    }

    fn post<T: Pod + Send>(
        &self,
        filter: Filter,
        buffer: Vec<T>,
        min_free: Option<usize>,
    ) -> Result<Receiving<'world, T>> {
        // SAFETY: the request owns the buffer.
        let start = |start, len, keep| unsafe { self.lend::<T>(filter, (start, len), min_free, Some(keep)) };
        Lent::new(buffer, start).map(Receiving)
    }

    /// Starts an [`Endpoint::receive`] into the elements of `buffer`. Local.
    #[track_caller]
    pub fn start_receive<T: Pod + Send>(
        &self,
        filter: Filter,
        buffer: Vec<T>,
    ) -> Result<Receiving<'world, T>> {
        self.post(filter, buffer, None).at_caller()
    }

    /// Has `buffer` take messages, packed in order of arrival, until fewer than `min_free` elements are free.
    /// Local.
    #[track_caller]
    pub fn multi_receive<T: Pod + Send>(
        &self,
        filter: Filter,
        buffer: Vec<T>,
        min_free: usize,
    ) -> Result<MultiReceive<'world, T>> {
        self.post(filter, buffer, Some(min_free.saturating_mul(size_of::<T>()))).map(MultiReceive).at_caller()
    }
}
