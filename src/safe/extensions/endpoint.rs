//! Endpoints: counting contexts, with tagged messages and triggered puts.

use std::ops::Range;

use bytemuck::Pod;

use super::pending::{Lent, Pending};
use super::{Counter, Filter, MultiReceive, Operation, Received, Receiving, Sending};
use crate::error::Result;
use crate::raw::{Mode, TriggeredPut};
use crate::safe::engine::Stream;
use crate::safe::engine::extension::{Bytes, Extension, Share};
use crate::safe::engine::request::Handle;
use crate::safe::{Context, SymVec, Team};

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
pub struct Endpoint<'world>(Context<'world>);

/// What a triggered put carries.
pub enum Source<'a, T> {
    /// These elements.
    Owned(Vec<T>),
    /// These elements of this PE's part of a vector, as they are when it starts.
    Symmetric(&'a SymVec<'a, T>, Range<usize>),
}

impl Team<'_> {
    /// A new endpoint, which numbers PEs as this team does. Local.
    pub fn endpoint(&self) -> Result<Endpoint<'_>> {
        // SAFETY: the team is open, and gives a new context, which borrows it.
        unsafe {
            let context = self.engine.extend("endpoint", Extension::OpenEndpoint { team: self.handle })?[0];
            Ok(Endpoint(self.adopt_context(context)))
        }
    }
}

impl<'world> Endpoint<'world> {
    /// Its counter of `operation`. Local.
    pub fn counter(&self, operation: Operation) -> Counter<'world> {
        let Stream { engine, context } = self.0.stream;
        // SAFETY: the context is open.
        let [counters, raw, _] =
            unsafe { engine.insist("counter", Extension::OpenCounters { context, operation }) };
        Counter { engine, raw: raw as *const _, counters: counters as Handle, _vector: None }
    }

    /// Copies `source` to the elements from `at` on `pe`, where `counter` then counts it. Local, and complete
    /// on return.
    pub fn put<T: Pod>(
        &self,
        vector: &SymVec<'_, T>,
        pe: usize,
        at: usize,
        source: &[T],
        counter: Option<&Counter<'_>>,
    ) -> Result<()> {
        let (stream @ Stream { engine, context }, dest) = (self.0.stream, vector.address(at, source.len())?);
        // SAFETY: the elements are in the vector, which is borrowed until they are complete, as the counter is.
        unsafe {
            let Some(counter) = counter else { return stream.put(dest, source, pe, Mode::Blocking) };
            let (dest, source) = (dest.cast(), Bytes::new(bytemuck::cast_slice(source)));
            engine
                .extend("put", Extension::PutCounted { context, dest, source, counter: counter.raw, pe })
                .map(drop)
        }
    }

    /// Copies the elements from `at` on `pe` to `dest`, and `counter` there then counts it. Local, and
    /// complete on return.
    pub fn get<T: Pod>(
        &self,
        vector: &SymVec<'_, T>,
        pe: usize,
        at: usize,
        dest: &mut [T],
        counter: Option<&Counter<'_>>,
    ) -> Result<()> {
        let (stream @ Stream { engine, context }, source) = (self.0.stream, vector.address(at, dest.len())?);
        // SAFETY: the elements are in the vector, the counter is borrowed, and any bits are a valid `T`.
        unsafe {
            let Some(counter) = counter else { return stream.get(dest, source, pe, Mode::Blocking) };
            let (source, dest) = (Bytes(source.cast(), size_of_val(dest)), dest.as_mut_ptr().cast());
            engine
                .extend("get", Extension::GetCounted { context, dest, source, counter: counter.raw, pe })
                .map(drop)
        }
    }

    /// As [`Endpoint::put`], once `trigger` has reached `threshold`, with no further call. A counter's puts go
    /// in order of threshold, ties in order of posting. Local: complete on return if the threshold is met
    /// already. Until it is complete or cancelled, an epoch on its vectors ends the job.
    pub fn put_triggered<T: Pod + Send>(
        &self,
        vector: &SymVec<'_, T>,
        pe: usize,
        at: usize,
        source: Source<'_, T>,
        counter: Option<&Counter<'_>>,
        (trigger, threshold): (&Counter<'_>, u64),
    ) -> Result<Sending<'world, T>> {
        let (count, symmetric, owned) = match source {
            Source::Owned(elements) => (elements.len(), None, elements),
            Source::Symmetric(vector, range) => {
                let count = range.end.wrapping_sub(range.start);
                (count, Some(vector.address(range.start, count)?), Vec::new())
            }
        };
        let (Stream { engine, context }, dest) = (self.0.stream, vector.address(at, count)?);
        let start = |bytes: *mut u8, _: usize, keep: Share| {
            let put = TriggeredPut {
                dest: dest.cast(),
                source: symmetric.map_or(bytes, <*mut T>::cast).cast_const(),
                len: count * size_of::<T>(),
                pe,
                trigger: trigger.raw,
                threshold,
                counter: counter.map_or(std::ptr::null(), |counter| counter.raw),
            };
            let request = Extension::PutTriggered { context, put, counters: trigger.counters, keep };
            // SAFETY: what is symmetric is pinned, and the request owns the rest.
            unsafe { Pending::start(engine, "put_triggered", request) }
        };
        Lent::new(owned, start).map(Sending)
    }

    /// Sends `message` to `pe`. Local. It waits for the receive only if this PE already keeps 64 MiB that
    /// have not been received, and never if `pe` is this PE.
    pub fn send<T: Pod>(&self, pe: usize, tag: u64, message: &[T]) -> Result<()> {
        let (Stream { engine, context }, message) =
            (self.0.stream, Bytes::new(bytemuck::cast_slice(message)));
        // SAFETY: the context is open, and the message is borrowed.
        unsafe { engine.extend("send", Extension::Send { context, pe, tag, message }) }.map(drop)
    }

    /// Starts sending `message` to `pe`, and never copies a long one to keep it. Local.
    pub fn start_send<T: Pod + Send>(
        &self,
        pe: usize,
        tag: u64,
        message: Vec<T>,
    ) -> Result<Sending<'world, T>> {
        let Stream { engine, context } = self.0.stream;
        let start = |bytes: *mut u8, len: usize, keep: Share| {
            let request: Extension =
                Extension::StartSend { context, pe, tag, message: Bytes(bytes, len), keep };
            // SAFETY: the request owns the bytes, and nothing writes them.
            unsafe { Pending::start(engine, "start_send", request) }
        };
        Lent::new(message, start).map(Sending)
    }

    /// Waits for a message, and puts it at the start of `buffer`. Local. One that is too long fills the buffer
    /// and is [`Truncated`](crate::ErrorKind::Truncated).
    pub fn receive<T: Pod>(&self, filter: Filter, buffer: &mut [T]) -> Result<Received> {
        let (len, start) = (size_of_val(buffer), buffer.as_mut_ptr().cast());
        // SAFETY: this returns only with the outcome.
        let pending = unsafe { self.lend::<T>(filter, (start, len), None, None) }?;
        pending.next::<T>("receive").expect("nothing can cancel it")
    }

    /// # Safety
    /// The bytes are elements of `T`, which are left alone, and stay, until the result is spent.
    unsafe fn lend<T: Pod>(
        &self,
        Filter { pe, tag }: Filter,
        (start, len): (*mut u8, usize),
        min_free: Option<usize>,
        keep: Option<Share>,
    ) -> Result<Pending> {
        let Stream { engine, context } = self.0.stream;
        let request = Extension::Receive {
            context,
            pe: pe.into(),
            tag: tag.into(),
            start,
            len,
            unit: size_of::<T>(),
            min_free: min_free.into(),
            keep: keep.into(),
        };
        // SAFETY: the caller's promise, and any bits are a valid `T`.
        unsafe { Pending::start(engine, "receive", request) }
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
    pub fn start_receive<T: Pod + Send>(
        &self,
        filter: Filter,
        buffer: Vec<T>,
    ) -> Result<Receiving<'world, T>> {
        self.post(filter, buffer, None)
    }

    /// Has `buffer` take messages, packed in order of arrival, until fewer than `min_free` elements are free.
    /// Local.
    pub fn multi_receive<T: Pod + Send>(
        &self,
        filter: Filter,
        buffer: Vec<T>,
        min_free: usize,
    ) -> Result<MultiReceive<'world, T>> {
        self.post(filter, buffer, Some(min_free.saturating_mul(size_of::<T>()))).map(MultiReceive)
    }
}
