//! The backend of a Rust program: this copy's own runtime.

use std::any::Any;
use std::sync::Arc;

use oneside_runtime::extensions::{
    Cursors, Filter, RawMailbox, RawOutbox, RawRequest, ReceiveBuffer, Reply, Status, TriggeredPut,
};
use oneside_runtime::job::Job;
use oneside_runtime::job::exit::{self, survivable};
use oneside_runtime::{
    AlltoallStrides, Buffers, Condition, Conditions, Elements, ErrorKind, Fill, Mode, Operands, Operation,
    Operator, Prefix, RawContext, RawCounter, RawTeam, Result, RootDest, Runtime, Strides, Untyped, Word,
    hooks,
};
use oneside_symheap::HEAP;
use oneside_transports::{Amo, Width};

use super::{
    Backend, BatchHandler, ContextBackend, ContextRef, CounterValues, HeapBlock, MailboxBackend,
    OutboxBackend, OwnedContext, Owner, PassedWord, ReplyBackend, RequestBackend, RequestHandler,
    TeamBackend, WordTest,
};

/// Runs `body` as the program's `call`.
#[inline]
fn observed<T>(call: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    hooks::during(|| call, body).map_err(|error| survivable(call, error))
}

/// # Safety
/// No mutable reference covers the words.
unsafe fn test_words<T: Word + Ord>(job: &'static Job, test: WordTest) -> Result<Option<PassedWord>> {
    let WordTest { words, count, cmp, value, block, .. } = test;
    let (words, value) = (words.cast(), T::from_word(value));
    if count != 1 {
        // SAFETY: no mutable reference covers the words, and there are no other arrays.
        let conditions =
            unsafe { Conditions::new(job, words, count, std::ptr::null(), cmp, Operands::One(value)) }?;
        return Ok(conditions.any(block).map(|index| PassedWord { index, value: 0 }));
    }
    // SAFETY: no mutable reference covers the word.
    let condition = unsafe { Condition::new(job, words, cmp, value) }?;
    if !block && job.polling_needs_help() {
        // The condition may be one that always holds, in a loop that looks at the value.
        job.assist_polling(true);
    }
    let seen = if block { Some(condition.wait()) } else { condition.test() };
    Ok(seen.map(|seen| PassedWord { index: 0, value: seen.to_word() }))
}

impl Backend for Runtime {
    fn default_context(&'static self) -> ContextRef<'static> {
        ContextRef::Native(self.context())
    }

    fn predefined_team(&'static self, shared: bool) -> Box<dyn TeamBackend> {
        Box::new(NativeTeam {
            runtime: self,
            team: Arc::clone(if shared { self.shared() } else { self.world() }),
        })
    }

    fn exit(&self, status: i32) -> ! {
        exit::end(status, None)
    }

    fn reserve_block(&self, call: &'static str, elements: Elements, align: usize) -> Result<HeapBlock> {
        let address = observed(call, || self.reserve(elements.count, elements.size, align, Fill::Zeros))?;
        Ok(HeapBlock { address, offset: address as usize - self.job().segments.0[HEAP].base })
    }

    unsafe fn release_block(&self, call: &'static str, block: *mut u8) -> Result<()> {
        // SAFETY: no PE uses the block any more.
        observed(call, || unsafe { self.release(block) })
    }

    unsafe fn test_words(&self, call: &'static str, test: WordTest) -> Result<Option<PassedWord>> {
        let typed = match (test.wide, test.signed) {
            (true, false) => test_words::<u64>,
            (true, true) => test_words::<i64>,
            (false, false) => test_words::<u32>,
            (false, true) => test_words::<i32>,
        };
        // SAFETY: no mutable reference covers the words.
        observed(call, || unsafe { typed(self.job(), test) })
    }

    unsafe fn lock(&self, call: &'static str, word: *mut u64, block: bool) -> Result<bool> {
        // SAFETY: the word is only ever a lock.
        let taken = observed(call, || unsafe {
            if block { self.set_lock(word).map(|()| true) } else { self.try_lock(word) }
        });
        match taken {
            // This PE may be in the lock's queue, where those behind it would wait for ever.
            Err(error) if matches!(error.kind(), ErrorKind::Transport(_)) => exit::fail(call, error),
            taken => taken,
        }
    }

    unsafe fn unlock(&self, word: *mut u64) -> Result<()> {
        // SAFETY: the word is only ever a lock.
        observed("unlock", || unsafe { self.clear_lock(word) })
    }

    fn read_counter(&self, counter: &RawCounter) -> Result<CounterValues> {
        observed("Counter::read", || {
            Ok(CounterValues { completed: counter.read(self.extensions()), failed: counter.failures() })
        })
    }

    fn reset_counter(&self, counter: &RawCounter) -> Result<()> {
        hooks::during(|| "Counter::reset", || counter.reset(self.extensions()));
        Ok(())
    }

    fn await_counter(&self, counter: &RawCounter, threshold: u64) -> Result<u64> {
        observed("Counter::wait", || counter.wait(self.extensions(), threshold))
    }

    fn is_pinned(&self, call: &'static str, block: *mut u8, cancel: bool) -> Result<bool> {
        let pins = hooks::during(|| call, || self.pins(block));
        pins.iter().filter(|_| cancel).for_each(RawRequest::cancel);
        Ok(!pins.is_empty())
    }

    fn unregister(&self, id: u64) -> Result<()> {
        self.extensions().unregister_handler(id);
        Ok(())
    }

    fn request(&self, pe: usize, id: u64, payload: &[u8]) -> Result<()> {
        observed("Active::request", || self.extensions().request(pe, id, payload))
    }

    fn await_handlers(&self, call: &'static str) -> Result<()> {
        observed(call, || self.extensions().await_handlers())
    }
}

struct NativeTeam {
    runtime: &'static Runtime,
    team: Arc<RawTeam>,
}

impl NativeTeam {
    fn child(&self, team: Arc<RawTeam>) -> Box<dyn TeamBackend> {
        Box::new(Self { runtime: self.runtime, team })
    }

    /// On one node every collective checks its tag on every PE. Between nodes a broadcast or a scan does not hear
    /// from all, and PEs in different collectives could wait for ever, so each starts with a sync.
    fn agreed(&self, call: &'static str, label: u64, collective: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.runtime.job().network.is_some() {
            self.sync(call, label)?;
        }
        observed(call, collective)
    }
}

impl TeamBackend for NativeTeam {
    fn rank(&self) -> usize {
        self.team.rank()
    }

    fn size(&self) -> usize {
        self.team.size()
    }

    fn translate(&self, rank: usize, other: &dyn TeamBackend) -> Option<usize> {
        self.team.translate(rank, &(other as &dyn Any).downcast_ref::<Self>()?.team)
    }

    fn split(
        &self,
        call: &'static str,
        start: isize,
        stride: isize,
        size: isize,
    ) -> Result<Option<Box<dyn TeamBackend>>> {
        Ok(observed(call, || self.team.split_strided(start, stride, size))?.map(|team| self.child(team)))
    }

    fn split_2d(&self, width: isize) -> Result<[Box<dyn TeamBackend>; 2]> {
        Ok(observed("split_2d", || self.team.split_2d(width))?.map(|team| self.child(team)))
    }

    fn open_context(&self, private: bool) -> Result<OwnedContext> {
        Ok(OwnedContext::Native(observed("context", || RawContext::new(self.team.group(), private))?.into()))
    }

    fn open_counting_context(&self) -> Result<OwnedContext> {
        Ok(OwnedContext::Native(
            observed("endpoint", || RawContext::counting(self.team.group(), false, false))?.into(),
        ))
    }

    fn sync(&self, call: &'static str, tag: u64) -> Result<()> {
        observed(call, || self.team.sync_tagged(tag))
    }

    fn barrier(&self) -> Result<()> {
        observed("barrier", || self.runtime.barrier(&self.team))
    }

    fn broadcast(&self, call: &'static str, label: u64, bytes: &mut [u8], root: usize) -> Result<()> {
        let (elements, buffers) = (Elements::of::<u8>(bytes.len()), Buffers::in_place(bytes.as_mut_ptr()));
        // SAFETY: the bytes are borrowed.
        self.agreed(call, label, || unsafe {
            self.team.broadcast(buffers, elements, root, RootDest::Untouched, label)
        })
    }

    fn combine(
        &self,
        call: &'static str,
        label: u64,
        bytes: &mut [u8],
        operator: &Operator<'_>,
        prefix: Prefix,
    ) -> Result<()> {
        let (count, buffers) = (bytes.len() / operator.size(), Buffers::in_place(bytes.as_mut_ptr()));
        // SAFETY: the bytes are borrowed, and hold that many elements.
        self.agreed(call, label, || unsafe { self.team.combine(buffers, count, operator, prefix) })
    }

    unsafe fn collect(
        &self,
        call: &'static str,
        label: u64,
        source: *const u8,
        elements: Elements,
        uniform: bool,
        room: &mut dyn FnMut(usize) -> *mut u8,
    ) -> Result<()> {
        // SAFETY: the elements are readable, and `room` makes room for all.
        self.agreed(call, label, || unsafe {
            self.team.collect(|total| Ok(room(total)), source, elements, uniform, label)
        })
    }

    unsafe fn alltoall(
        &self,
        label: u64,
        buffers: Buffers,
        strides: AlltoallStrides,
        elements: Elements,
    ) -> Result<()> {
        // SAFETY: both buffers are this call's alone, and have a run for each PE.
        self.agreed("alltoall", label, || unsafe { self.team.alltoall(buffers, strides, elements, label) })
    }

    fn register(&self, handler: RequestHandler) -> Result<u64> {
        let extensions = self.runtime.extensions();
        let id = extensions.name(&self.team);
        extensions.register_handler(id, Arc::new(move |pe, payload, reply| handler(pe, payload, reply)));
        Ok(id)
    }

    fn open_mailbox(&self, size: usize, kind: &str) -> Result<Box<dyn MailboxBackend>> {
        Ok(Box::new(observed("mailbox", || RawMailbox::new(Arc::clone(&self.team), size, kind))?))
    }
}

/// # Safety
/// As for [`RawContext::atomic_nbi`], but `fetched` may be null.
unsafe fn any_atomic<T: Word>(
    context: &RawContext,
    word: *mut u8,
    amo: Amo,
    fetched: *mut u8,
    pe: usize,
    mode: Mode,
) -> Result<()> {
    let (word, fetched) = (word.cast::<T>(), fetched.cast::<T>());
    let (operand, compare) = (T::from_word(amo.operand), T::from_word(amo.compare));
    match mode {
        // SAFETY: no reference covers the word.
        _ if fetched.is_null() => unsafe { context.atomic_update(word, amo.op, operand, pe) },
        // SAFETY: no reference covers the word, and `fetched` is lent until the next quiet.
        Mode::Nbi => unsafe { context.atomic_nbi(fetched, word, amo.op, operand, compare, pe) },
        // SAFETY: no reference covers the word, and `fetched` is writable.
        Mode::Blocking => unsafe {
            context.atomic(word, amo.op, operand, compare, pe).map(|old| fetched.write(old))
        },
    }
}

impl ContextBackend for RawContext {
    unsafe fn put_blocks(
        &self,
        dest: *mut u8,
        source: *const u8,
        strides: Strides,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: the source is lent for as long as `mode` says, and no reference covers `dest` on `pe`.
        observed("put", || unsafe { self.put_strided(dest, source, strides, pe, mode) })
    }

    unsafe fn get_blocks(
        &self,
        dest: *mut u8,
        source: *const u8,
        strides: Strides,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: `dest` is lent for as long as `mode` says.
        observed("get", || unsafe { self.get_strided(dest, source, strides, pe, mode) })
    }

    unsafe fn any_atomic(
        &self,
        word: *mut u8,
        amo: Amo,
        fetched: *mut u8,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let typed =
            if amo.width == Width::Eight { any_atomic::<Untyped<u64>> } else { any_atomic::<Untyped<u32>> };
        // SAFETY: no reference covers the word, and `fetched` is null or lent for as long as `mode` says.
        observed("atomic", || unsafe { typed(self, word, amo, fetched, pe, mode) })
    }

    #[inline]
    fn complete(&self, call: &'static str) -> Result<()> {
        observed(call, || self.quiet())
    }

    fn complete_on(&self, pe: usize) -> Result<()> {
        observed("quiet_pe", || self.quiet_pe(pe))
    }

    fn late_failures(&self, earlier: Option<u64>) -> Result<u64> {
        self.failures(earlier)
    }

    fn batch(&self, on: bool) -> Result<()> {
        observed("set_batching", || self.set_batching(on))
    }

    fn counter(&self, operation: Operation) -> Result<(*const RawCounter, Owner)> {
        let counters = self.counters().expect("it is an endpoint");
        Ok((counters.of(operation), counters.clone()))
    }

    unsafe fn counted_put(
        &self,
        dest: *mut u8,
        source: &[u8],
        counter: *const RawCounter,
        pe: usize,
    ) -> Result<()> {
        // SAFETY: the source is borrowed, and no reference covers `dest` or the counter's words on `pe`.
        observed("put", || unsafe { self.put_counted(dest, source.as_ptr(), source.len(), counter, pe) })
    }

    unsafe fn counted_get(
        &self,
        dest: &mut [u8],
        source: *const u8,
        counter: *const RawCounter,
        pe: usize,
    ) -> Result<()> {
        // SAFETY: `dest` is borrowed, and no reference covers the counter's words on `pe`.
        observed("get", || unsafe { self.get_counted(dest.as_mut_ptr(), source, dest.len(), counter, pe) })
    }

    unsafe fn triggered_put(&self, put: TriggeredPut, keep: Owner) -> Result<Box<dyn RequestBackend>> {
        // SAFETY: what the put names is lent until the request is spent.
        Ok(Box::new(observed("put_triggered", || unsafe { self.put_triggered(put, Some(keep)) })?))
    }

    fn send_message(&self, pe: usize, tag: u64, message: &[u8]) -> Result<()> {
        observed("send", || self.send(pe, tag, message))
    }

    unsafe fn start_message(
        &self,
        pe: usize,
        tag: u64,
        message: &[u8],
        keep: Owner,
    ) -> Result<Box<dyn RequestBackend>> {
        // SAFETY: the message is lent until the request is spent.
        Ok(Box::new(observed("start_send", || unsafe { self.send_nbi(pe, tag, message, Some(keep)) })?))
    }

    unsafe fn start_receive(
        &self,
        filter: Filter,
        buffer: ReceiveBuffer,
        keep: Option<Owner>,
    ) -> Result<Box<dyn RequestBackend>> {
        // SAFETY: the buffer is lent until the request is spent.
        Ok(Box::new(observed("receive", || unsafe { self.receive(filter, buffer, keep) })?))
    }
}

impl RequestBackend for RawRequest {
    fn has_outcome(&self) -> bool {
        hooks::during(|| "is_ready", || self.is_ready())
    }

    fn next_outcome(&self, call: &'static str) -> Option<Result<Status>> {
        observed(call, || self.wait().transpose()).transpose()
    }

    fn withdraw(&self) {
        self.cancel();
    }
}

impl ReplyBackend for Reply {
    fn reply(&mut self, id: u64, payload: &[u8]) -> Result<()> {
        observed("replying", || self.send(id, payload))
    }
}

impl MailboxBackend for RawMailbox {
    fn cursors(&mut self) -> Cursors {
        self.outbox().cursors()
    }

    fn begin_round(&mut self) -> Result<()> {
        observed("Mailbox::round", || self.begin())
    }

    fn post(&mut self, pe: usize, item: &[u8], handler: &mut BatchHandler<'_>) -> Result<()> {
        observed("Sender::send", || match self.outbox().push(pe, item)? {
            true => self.advance(&mut |pe, items, outbox| handler(pe, items, outbox)),
            false => Ok(()),
        })
    }

    fn finish_round(&mut self, handler: &mut BatchHandler<'_>) -> Result<()> {
        observed("Mailbox::round", || self.finish(&mut |pe, items, outbox| handler(pe, items, outbox)))
    }
}

impl OutboxBackend for RawOutbox {
    fn forward(&mut self, pe: usize, item: &[u8]) -> Result<()> {
        observed("Sender::send", || self.push(pe, item).map(drop))
    }
}
