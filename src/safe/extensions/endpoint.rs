//! Endpoints: counting contexts, with tagged messages and triggered puts.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use super::counter::Home;
use super::pending::{self, Lent};
use super::{Counter, Filter, MultiReceive, Operation, Received, Receiving, Sending};
use crate::error::{Error, Result};
use crate::job::exit::survivable;
use crate::observe::during;
use crate::raw::{self, Buffer, Context, Counters, Keep, Mode, Request, Runtime, TriggeredPut};
use crate::safe::{SymVec, Team};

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
pub struct Endpoint<'world> {
    runtime: &'world Runtime,
    context: Context,
}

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
        Ok(Endpoint { runtime: self.engine.own(), context: Context::counting(self.raw(), false, false)? })
    }
}

impl<'world> Endpoint<'world> {
    /// Its counter of `operation`. Local.
    pub fn counter(&self, operation: Operation) -> Counter<'world> {
        let counters: Arc<Counters> = Arc::clone(self.context.counters().expect("it is counting"));
        Counter { runtime: self.runtime, home: Home::Endpoint(counters, operation) }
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
        let (dest, bytes): (*mut u8, &[u8]) =
            (vector.address(at, source.len())?.cast(), bytemuck::cast_slice(source));
        // SAFETY: the elements are in the vector, which is borrowed until they are complete.
        unsafe {
            match counter {
                Some(counter) => {
                    self.context.put_counted(dest, bytes.as_ptr(), bytes.len(), counter.raw(), pe)
                }
                None => self.context.put(dest, bytes.as_ptr(), bytes.len(), pe, Mode::Blocking),
            }
        }
        .map_err(|error: Error| survivable("put", error))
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
        let source: *const u8 = vector.address(at, dest.len())?.cast();
        let (len, dest): (usize, *mut u8) = (size_of_val(dest), dest.as_mut_ptr().cast());
        // SAFETY: the elements are in the vector, and any bits are a valid `T`.
        unsafe {
            match counter {
                Some(counter) => self.context.get_counted(dest, source, len, counter.raw(), pe),
                None => self.context.get(dest, source, len, pe, Mode::Blocking),
            }
        }
        .map_err(|error: Error| survivable("get", error))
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
        let (count, symmetric, owned): (usize, Option<*mut T>, Vec<T>) = match source {
            Source::Owned(elements) => (elements.len(), None, elements),
            Source::Symmetric(vector, range) => {
                let count: usize = range.end.wrapping_sub(range.start);
                (count, Some(vector.address(range.start, count)?), Vec::new())
            }
        };
        let start = |bytes: *mut u8, _: usize, keep: Keep| {
            let put: TriggeredPut = TriggeredPut {
                dest: vector.address(at, count)?.cast(),
                source: symmetric.map_or(bytes, <*mut T>::cast).cast_const(),
                len: count * size_of::<T>(),
                pe,
                trigger: trigger.raw(),
                threshold,
                counter: counter.map_or(std::ptr::null(), |counter: &Counter<'_>| -> *const raw::Counter {
                    counter.raw()
                }),
            };
            // SAFETY: what is symmetric is pinned, and the request owns the rest.
            unsafe { self.context.put_triggered(put, Some(Arc::new((keep, trigger.keep())))) }
        };
        Lent::new(owned, start).map(Sending)
    }

    /// Sends `message` to `pe`. Local. It waits for the receive only if this PE already keeps 64 MiB that
    /// have not been received, and never if `pe` is this PE.
    pub fn send<T: Pod>(&self, pe: usize, tag: u64, message: &[T]) -> Result<()> {
        during(|| "send", || self.context.send(pe, tag, bytemuck::cast_slice(message)))
    }

    /// Starts sending `message` to `pe`, and never copies a long one to keep it. Local.
    pub fn start_send<T: Pod + Send>(
        &self,
        pe: usize,
        tag: u64,
        message: Vec<T>,
    ) -> Result<Sending<'world, T>> {
        // SAFETY: the request owns the bytes, and nothing writes them.
        let start = |bytes: *mut u8, len: usize, keep: Keep| unsafe {
            self.context.send_nbi(pe, tag, std::slice::from_raw_parts(bytes, len), keep)
        };
        Lent::new(message, start).map(Sending)
    }

    /// Waits for a message, and puts it at the start of `buffer`. Local. One that is too long fills the buffer
    /// and is [`Truncated`](crate::ErrorKind::Truncated).
    pub fn receive<T: Pod>(&self, filter: Filter, buffer: &mut [T]) -> Result<Received> {
        let (len, start): (usize, *mut u8) = (size_of_val(buffer), buffer.as_mut_ptr().cast());
        let buffer: Buffer = Buffer { start, len, unit: size_of::<T>(), min_free: None };
        // SAFETY: this returns only with the outcome, and any bits are a valid `T`.
        let request: Request = unsafe { self.context.receive(filter, buffer, None) }?;
        pending::next::<T>("receive", &request).expect("nothing can cancel it")
    }

    fn post<T: Pod + Send>(
        &self,
        filter: Filter,
        buffer: Vec<T>,
        min_free: Option<usize>,
    ) -> Result<Receiving<'world, T>> {
        // SAFETY: the request owns the buffer, and any bits are a valid `T`.
        let start = |start: *mut u8, len: usize, keep: Keep| unsafe {
            self.context.receive(filter, Buffer { start, len, unit: size_of::<T>(), min_free }, keep)
        };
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
