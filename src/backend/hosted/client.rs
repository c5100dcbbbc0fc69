//! The backend of a hosted library: each call is a request, but for puts and gets on the near path.

use std::any::Any;
use std::sync::atomic::{Ordering, fence};

use bytemuck::Pod;
use oneside_runtime::{
    AlltoallStrides, Buffers, Elements, Mode, Operator, Prefix, RawCounter, Result, SignalOp, Strides,
};
use oneside_transports::copy;

use super::Host;
use super::client_extension::{HostedMailbox, into_handler};
use super::extension::{Bytes, Extension};
use super::request::{Answer, Callback, Fold, Handle, HeapMap, Request, Text};
use crate::backend::{
    Backend, ContextBackend, ContextRef, CounterValues, HeapBlock, MailboxBackend, OwnedContext, PassedWord,
    RequestHandler, TeamBackend, WordTest, or_end,
};

impl Host {
    /// Returns only if the host would not end the job.
    pub fn fail(&self, status: i32, call: &str, message: &str) {
        // SAFETY: the message outlives the request.
        let _ = unsafe { self.ask(call, Request::Fail { status, message: Text::new(message) }) };
    }

    pub fn set_profiling(&self, on: bool) -> Result<()> {
        // SAFETY: the request holds nothing.
        unsafe { self.ask("set_profiling", Request::SetProfiling { on }) }.map(drop)
    }

    /// # Safety
    /// The host has just given `handle` as a team.
    unsafe fn adopt_team(&'static self, handle: usize) -> Box<dyn TeamBackend> {
        let team = handle as Handle;
        // SAFETY: the team is open.
        let [rank, size, _] = or_end("team", unsafe { self.ask("team", Request::Describe { team }) });
        Box::new(HostedTeam { host: self, team, rank, size })
    }
}

impl Backend for Host {
    fn default_context(&'static self) -> ContextRef<'static> {
        ContextRef::Hosted(self.default_context.get().expect("set with the first team"))
    }

    fn predefined_team(&'static self, shared: bool) -> Box<dyn TeamBackend> {
        // SAFETY: the request holds nothing.
        let [team, map, _] = or_end("team", unsafe { self.ask("team", Request::Predefined { shared }) });
        self.default_context.get_or_init(|| HostedContext::new(self, [0, map, 0]));
        // SAFETY: the host has just given it.
        unsafe { self.adopt_team(team) }
    }

    fn exit(&self, status: i32) -> ! {
        // SAFETY: the request holds nothing.
        let _ = unsafe { self.ask("exit", Request::Exit { status }) };
        unreachable!("the job has ended")
    }

    fn reserve_block(
        &self,
        call: &'static str,
        Elements { count, size }: Elements,
        align: usize,
    ) -> Result<HeapBlock> {
        // SAFETY: the request holds nothing.
        let [address, offset, _] = unsafe { self.ask(call, Request::Reserve { count, size, align }) }?;
        Ok(HeapBlock { address: address as *mut u8, offset })
    }

    unsafe fn release_block(&self, call: &'static str, block: *mut u8) -> Result<()> {
        // SAFETY: no PE uses the block any more.
        unsafe { self.ask(call, Request::Release { block }) }.map(drop)
    }

    unsafe fn test_words(&self, call: &'static str, test: WordTest) -> Result<Option<PassedWord>> {
        let WordTest { words, count, wide, signed, cmp, value, block } = test;
        // SAFETY: no mutable reference covers the words.
        let [passed, index, value] =
            unsafe { self.ask(call, Request::Wait { words, count, wide, signed, cmp, value, block }) }?;
        Ok((passed == 1).then_some(PassedWord { index, value: value as u64 }))
    }

    unsafe fn lock(&self, call: &'static str, word: *mut u64, block: bool) -> Result<bool> {
        // SAFETY: the word is only ever a lock.
        Ok(unsafe { self.ask(call, Request::Lock { word, block }) }?[0] == 1)
    }

    unsafe fn unlock(&self, word: *mut u64) -> Result<()> {
        // SAFETY: the word is only ever a lock.
        unsafe { self.ask("unlock", Request::Unlock { word }) }.map(drop)
    }

    fn read_counter(&self, counter: &RawCounter) -> Result<CounterValues> {
        // SAFETY: the counter is borrowed.
        let [completed, failed, _] =
            unsafe { self.extend("Counter::read", Extension::ReadCounter { counter }) }?;
        Ok(CounterValues { completed: completed as u64, failed: failed as u64 })
    }

    fn reset_counter(&self, counter: &RawCounter) -> Result<()> {
        // SAFETY: the counter is borrowed.
        unsafe { self.extend("Counter::reset", Extension::ResetCounter { counter }) }.map(drop)
    }

    fn await_counter(&self, counter: &RawCounter, threshold: u64) -> Result<u64> {
        // SAFETY: the counter is borrowed.
        Ok(unsafe { self.extend("Counter::wait", Extension::AwaitCounter { counter, threshold }) }?[0] as u64)
    }

    fn is_pinned(&self, call: &'static str, block: *mut u8, cancel: bool) -> Result<bool> {
        // SAFETY: the address is only compared.
        Ok(unsafe { self.extend(call, Extension::Pinned { block, cancel }) }?[0] == 1)
    }

    fn unregister(&self, id: u64) -> Result<()> {
        // SAFETY: the request holds nothing.
        unsafe { self.extend("run", Extension::Unregister { id }) }.map(drop)
    }

    fn request(&self, pe: usize, id: u64, payload: &[u8]) -> Result<()> {
        // SAFETY: the payload is borrowed.
        unsafe { self.extend("Active::request", Extension::Call { pe, id, payload: Bytes::new(payload) }) }
            .map(drop)
    }

    fn await_handlers(&self, call: &'static str) -> Result<()> {
        // SAFETY: the request holds nothing.
        unsafe { self.extend(call, Extension::AwaitHandlers) }.map(drop)
    }
}

struct HostedTeam {
    host: &'static Host,
    team: Handle,
    rank: usize,
    size: usize,
}

// SAFETY: the runtime's teams serve any thread, one at a time.
unsafe impl Send for HostedTeam {}

impl HostedTeam {
    /// A request has no room for a label, so each collective starts with a sync on that.
    ///
    /// # Safety
    /// The request is on this team, and its buffers and closures are lent.
    unsafe fn agreed(&self, call: &'static str, label: u64, request: Request) -> Result<()> {
        self.sync(call, label)?;
        // SAFETY: the team is open, and the rest of the request is lent.
        unsafe { self.host.ask(call, request) }.map(drop)
    }
}

impl TeamBackend for HostedTeam {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn translate(&self, rank: usize, other: &dyn TeamBackend) -> Option<usize> {
        let other = (other as &dyn Any).downcast_ref::<Self>()?.team;
        // SAFETY: both teams are open.
        let [found, rank, _] = or_end("translate", unsafe {
            self.host.ask("translate", Request::Translate { team: self.team, rank, other })
        });
        (found == 1).then_some(rank)
    }

    fn split(
        &self,
        call: &'static str,
        start: isize,
        stride: isize,
        size: isize,
    ) -> Result<Option<Box<dyn TeamBackend>>> {
        // SAFETY: the team is open.
        let [team, ..] =
            unsafe { self.host.ask(call, Request::Split { team: self.team, start, stride, size }) }?;
        // SAFETY: the host has just given it.
        Ok((team != 0).then(|| unsafe { self.host.adopt_team(team) }))
    }

    fn split_2d(&self, width: isize) -> Result<[Box<dyn TeamBackend>; 2]> {
        // SAFETY: the team is open.
        let [row, column, _] =
            unsafe { self.host.ask("split_2d", Request::Split2d { team: self.team, width }) }?;
        // SAFETY: the host has just given them.
        Ok([row, column].map(|team| unsafe { self.host.adopt_team(team) }))
    }

    fn open_context(&self, private: bool) -> Result<OwnedContext> {
        // SAFETY: the team is open.
        let answer = unsafe { self.host.ask("context", Request::OpenContext { team: self.team, private }) }?;
        Ok(OwnedContext::Hosted(HostedContext::new(self.host, answer).into()))
    }

    fn open_counting_context(&self) -> Result<OwnedContext> {
        // SAFETY: the team is open.
        let answer = unsafe { self.host.extend("endpoint", Extension::OpenEndpoint { team: self.team }) }?;
        Ok(OwnedContext::Hosted(HostedContext::new(self.host, answer).into()))
    }

    fn sync(&self, call: &'static str, tag: u64) -> Result<()> {
        // SAFETY: the team is open.
        unsafe { self.host.ask(call, Request::Sync { team: self.team, tag }) }.map(drop)
    }

    fn barrier(&self) -> Result<()> {
        // SAFETY: the team is open.
        unsafe { self.host.ask("barrier", Request::Barrier { team: self.team }) }.map(drop)
    }

    fn broadcast(&self, call: &'static str, label: u64, bytes: &mut [u8], root: usize) -> Result<()> {
        let request =
            Request::Broadcast { team: self.team, len: bytes.len(), buffer: bytes.as_mut_ptr(), root };
        // SAFETY: the bytes are borrowed.
        unsafe { self.agreed(call, label, request) }
    }

    fn combine(
        &self,
        call: &'static str,
        label: u64,
        bytes: &mut [u8],
        operator: &Operator<'_>,
        prefix: Prefix,
    ) -> Result<()> {
        let (size, identity) = (operator.size(), operator.identity());
        // SAFETY: the runtime gives the kernel disjoint runs of `count` elements.
        let mut kernel = |Fold(into, from, count)| unsafe { operator.fold(into, from, count * size) };
        let (count, buffer, kernel) = (bytes.len() / size, bytes.as_mut_ptr(), Callback::new(&mut kernel));
        // SAFETY: the bytes are borrowed, and the kernel outlives the request.
        unsafe {
            self.agreed(
                call,
                label,
                Request::Combine { team: self.team, buffer, count, size, prefix, identity, kernel },
            )
        }
    }

    unsafe fn collect(
        &self,
        call: &'static str,
        label: u64,
        source: *const u8,
        Elements { count, size }: Elements,
        uniform: bool,
        mut room: &mut dyn FnMut(usize) -> *mut u8,
    ) -> Result<()> {
        let request = Request::Collect {
            team: self.team,
            source,
            count,
            size,
            uniform,
            room: Callback::new(&mut room),
        };
        // SAFETY: the elements are readable, and `room`, which makes room for all, outlives the request.
        unsafe { self.agreed(call, label, request) }
    }

    unsafe fn alltoall(
        &self,
        label: u64,
        Buffers { dest, source }: Buffers,
        strides: AlltoallStrides,
        Elements { count, size }: Elements,
    ) -> Result<()> {
        // SAFETY: both buffers are this call's alone, and have a run for each PE.
        unsafe {
            self.agreed(
                "alltoall",
                label,
                Request::Alltoall { team: self.team, dest, source, strides, count, size },
            )
        }
    }

    fn register(&self, handler: RequestHandler) -> Result<u64> {
        let request = Extension::Register { team: self.team, handler: into_handler(self.host, handler) };
        // SAFETY: the team is open, and the request owns its handler.
        Ok(unsafe { self.host.extend("active", request) }?[0] as u64)
    }

    fn open_mailbox(&self, size: usize, kind: &str) -> Result<Box<dyn MailboxBackend>> {
        // SAFETY: the team is open.
        Ok(Box::new(unsafe { HostedMailbox::open(self.host, self.team, size, kind) }?))
    }
}

impl Drop for HostedTeam {
    fn drop(&mut self) {
        // SAFETY: it is open, and not used again.
        or_end("drop", unsafe { self.host.ask("drop", Request::CloseTeam { team: self.team }) });
    }
}

/// A context of the host's.
pub struct HostedContext {
    pub(super) host: &'static Host,
    /// Null for the default one.
    pub(super) context: Handle,
    /// Null if the host is of a release that has none.
    near: *const HeapMap,
}

// SAFETY: the runtime's contexts serve any number of threads, and the map is never written.
unsafe impl Send for HostedContext {}
// SAFETY: the runtime's contexts serve any number of threads, and the map is never written.
unsafe impl Sync for HostedContext {}

impl HostedContext {
    fn new(host: &'static Host, [context, map, _]: Answer) -> Self {
        Self { host, context: context as Handle, near: map as *const HeapMap }
    }

    /// The address on `pe` of the `len` bytes at `address`, if the near path serves them.
    #[inline]
    fn reach(&self, address: usize, len: usize, pe: usize) -> Option<*mut u8> {
        // SAFETY: the host keeps the map for as long as the context is open.
        let map = unsafe { self.near.as_ref() }?;
        // SAFETY: the host keeps what the map points to for as long, and writes only the atomic.
        let (heaps, open_len) = unsafe { (std::slice::from_raw_parts(map.heaps, map.count), &*map.open_len) };
        let (heap, offset) = (*heaps.get(pe.wrapping_sub(map.first))?, address.wrapping_sub(map.own));
        (heap != 0 && offset.checked_add(len)? <= open_len.load(Ordering::Relaxed))
            .then(|| (heap + offset) as *mut u8)
    }

    /// # Safety
    /// As for [`ContextRef::put`].
    #[inline(never)]
    pub unsafe fn put(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let Some(near) = self.reach(dest as usize, len, pe) else {
            // SAFETY: the source is lent for as long as `mode` says, and `dest` is no slice on `pe`.
            return unsafe { self.put_blocks(dest, source, Strides::contiguous(len), pe, mode) };
        };
        // SAFETY: `reach` gave mapped room for `len` bytes, which the source has.
        unsafe { copy::bytes(near, source, len) };
        Ok(())
    }

    /// # Safety
    /// As for [`ContextRef::get`].
    #[inline(never)]
    pub unsafe fn get(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let Some(near) = self.reach(source as usize, len, pe) else {
            // SAFETY: `dest` is lent for as long as `mode` says.
            return unsafe { self.get_blocks(dest, source, Strides::contiguous(len), pe, mode) };
        };
        // SAFETY: `reach` gave `len` mapped bytes, for which `dest` has room.
        unsafe { copy::fetch(dest, near, len) };
        fence(Ordering::Acquire);
        Ok(())
    }

    /// Out of line, so that the value has no address on a Rust program's own near path.
    ///
    /// # Safety
    /// As for [`ContextRef::put_one`].
    #[cold]
    #[inline(never)]
    pub unsafe fn put_one<T: Pod>(&self, dest: *mut T, value: T, pe: usize) -> Result<()> {
        // SAFETY: `dest` is no slice on `pe`, and `value` is copied before this returns.
        unsafe { self.put(dest.cast(), (&raw const value).cast(), size_of::<T>(), pe, Mode::Blocking) }
    }

    /// # Safety
    /// As for [`ContextRef::get_one`].
    #[cold]
    #[inline(never)]
    pub unsafe fn get_one<T: Pod>(&self, source: *const T, pe: usize) -> Result<T> {
        let mut value = T::zeroed();
        // SAFETY: `value` is filled before this returns, and any bits are a valid `T`.
        unsafe { self.get((&raw mut value).cast(), source.cast(), size_of::<T>(), pe, Mode::Blocking) }?;
        Ok(value)
    }

    /// # Safety
    /// As for [`ContextRef::put_signal`].
    pub unsafe fn put_signal(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        (signal, op): (*mut u64, SignalOp),
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let request = Request::PutSignal {
            context: self.context,
            dest,
            source,
            len,
            signal,
            op,
            pe,
            nbi: mode == Mode::Nbi,
        };
        // SAFETY: the source is lent for as long as `mode` says, and neither `dest` nor the signal is a slice on `pe`.
        unsafe { self.host.ask("put_signal", request) }.map(drop)
    }

    pub fn fence(&self) -> Result<()> {
        // SAFETY: the context is open.
        unsafe { self.host.ask("fence", Request::Fence { context: self.context }) }.map(drop)
    }
}

impl Drop for HostedContext {
    fn drop(&mut self) {
        // SAFETY: it is open, since the default one is never dropped, and every scope on it has ended.
        or_end("drop", unsafe { self.host.ask("drop", Request::CloseContext { context: self.context }) });
    }
}
