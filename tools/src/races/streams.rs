//! One ordered stream of events to each PE, and this PE's end of the others' streams.
//!
//! Events wait in a batch until it is full, a thread waits, or a timer comes by. Whoever takes a batch in carries
//! it out at once. That thread may not send, so it leaves the answer to one that is waiting, or to the timer's.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering, fence};
use std::thread::Thread;
use std::time::Duration;

use oneside_runtime::hooks::WaitObserver;
use oneside_runtime::job::{Job, exit};
use oneside_transports::Remote;
use oneside_transports::endpoint::FlushPolicy;
use oneside_transports::message::{Message, MessageHeader};
use parking_lot::{Mutex, MutexGuard};

use super::event::{self, EventBatch, EventSource, UpdateKey};
use super::memory::OwnMemory;
use crate::handlers::ToolHandler;

const FULL: usize = 60 << 10;
/// A batch for this PE needs no message. If it is short, the thread that has filled it carries it out.
const FULL_OWN: usize = 16 << 10;
const TICK: Duration = Duration::from_micros(500);

thread_local!(static WILL_ANSWER: Cell<bool> = const { Cell::new(false) });

/// How soon events must leave.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dispatch {
    /// They only tell of an access, so no quiet waits for them.
    Notice,
    /// They write.
    Held,
    /// They write something that a PE is likely to be waiting for.
    Now,
    /// So, and it will look for that with a call. Until the next tick it is not disturbed.
    ForCall,
}

#[derive(Default)]
struct EventStream {
    batch: Mutex<EventBatch>,
    is_held: AtomicBool,
    /// The last batch has woken nobody.
    is_unwoken: AtomicBool,
    /// How often events were posted; that count at the last write; and the most that is known to be carried out.
    posted: AtomicU64,
    written: AtomicU64,
    applied: AtomicU64,
}

/// An answer that is on its way, or that this PE has given itself.
#[must_use]
pub struct Question {
    pe: usize,
    key: u64,
    posted: u64,
    own_answer: Option<Vec<u8>>,
}

pub struct EventStreams {
    job: &'static Job,
    outgoing: Vec<EventStream>,
    incoming: Mutex<Vec<EventSource>>,
    memory: Mutex<OwnMemory>,
    /// Grows before a word can be seen to have changed.
    version: AtomicU64,
    /// So does this, if another PE changes it.
    flags_arrived: AtomicU16,
    questions: AtomicU64,
    answers: Mutex<Vec<(usize, u64, Vec<u8>)>>,
    has_work: AtomicBool,
    has_unwoken: AtomicBool,
    timer: OnceLock<Thread>,
    is_ticking: AtomicBool,
}

/// While it lives, this thread sends the answers to what it takes in, which spares waking the timer's.
pub struct AnsweringThread {
    streams: &'static EventStreams,
    did_before: bool,
}

impl WaitObserver for AnsweringThread {
    fn look(&mut self, _: &dyn Fn() -> String) {}
}

impl Drop for AnsweringThread {
    fn drop(&mut self) {
        WILL_ANSWER.set(self.did_before);
        self.streams.dispatch();
    }
}

/// A PE that cannot reach another has no verdict to give.
pub fn or_fail<T>(outcome: Result<T, impl std::fmt::Display>) -> T {
    outcome.unwrap_or_else(|error| exit::fail("looking for races", error))
}

/// Sends a message that a wait or a test on `pe` will take in. On a node that wakes only threads that are waiting,
/// as waking the service thread costs the program there its core for a while.
pub fn send_to_waiter(
    job: &Job,
    pe: usize,
    header: MessageHeader,
    payload: &[u8],
) -> oneside_transports::Result<()> {
    let Some(flags) = job.near.get(pe).and_then(|near| near.wake_flags) else {
        return job.messenger.send(pe, header, payload);
    };
    job.messenger.send_with(pe, header, payload, FlushPolicy::WithoutWaking)?;
    fence(Ordering::SeqCst);
    flags.mail.notify();
    flags.data.notify();
    Ok(())
}

impl EventStreams {
    pub fn start(job: &'static Job, memory: OwnMemory) -> std::io::Result<&'static Self> {
        let streams: &'static Self = Box::leak(Box::new(Self {
            job,
            outgoing: (0..job.npes).map(|_| EventStream::default()).collect(),
            incoming: Mutex::new(vec![EventSource::default(); job.npes]),
            memory: Mutex::new(memory),
            version: AtomicU64::new(0),
            flags_arrived: AtomicU16::new(0),
            questions: AtomicU64::new(1),
            answers: Mutex::default(),
            has_work: AtomicBool::new(false),
            has_unwoken: AtomicBool::new(false),
            timer: OnceLock::new(),
            is_ticking: AtomicBool::new(false),
        }));
        let timer = oneside_process::thread::spawn("races", || streams.keep_moving())?;
        streams.timer.get_or_init(|| timer.thread().clone());
        job.messenger.register(ToolHandler::RaceEvents.queue(0).handler, |message| streams.arrive(message));
        Ok(streams)
    }

    /// Nothing may be sent while this is held.
    pub fn memory(&self) -> MutexGuard<'_, OwnMemory> {
        self.memory.lock()
    }

    /// While this stays the same, no word has anything new to tell.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::SeqCst)
    }

    /// A word is about to change. The caller holds the memory until it has recorded that.
    pub fn outdate(&self) {
        self.version.fetch_add(1, Ordering::SeqCst);
    }

    /// Changes whenever another PE writes to this one.
    pub fn flags_arrived(&self) -> u16 {
        self.flags_arrived.load(Ordering::SeqCst)
    }

    fn apply(&self, pe: usize, batch: &[u8]) -> Vec<u8> {
        let (mut incoming, mut memory) = (self.incoming.lock(), self.memory());
        if event::prepare(self.job, &memory, batch) {
            self.outdate();
            self.flags_arrived.fetch_add((pe != self.job.pe).into(), Ordering::SeqCst);
        }
        incoming[pe].apply(self.job, &mut memory, pe, batch)
    }

    fn arrive(&self, Message { source, header, payload }: Message) {
        let answer = self.apply(source, &payload);
        if header.tag != 0 {
            self.answers.lock().push((source, header.tag, answer));
            self.has_work.store(true, Ordering::SeqCst);
            // A waiting thread may be held up, as in a handler of the program's. Then the next tick answers.
            if !WILL_ANSWER.get() || !self.is_ticking.load(Ordering::SeqCst) {
                self.wake_timer();
            }
        }
    }

    fn wake_timer(&self) {
        self.timer.get().expect("set at the start").unpark();
    }

    /// Sends the batch, as the question `key` unless that is 0. This PE answers itself at once.
    fn send(&self, pe: usize, batch: &mut EventBatch, key: u64) -> Option<Vec<u8>> {
        let own_answer = batch.drain(|events| {
            if pe == self.job.pe {
                return Some(self.apply(pe, events));
            }
            let header: MessageHeader = ToolHandler::RaceEvents.queue(0).header(key);
            or_fail(self.job.messenger.send(pe, header, events));
            None
        });
        self.outgoing[pe].is_held.store(false, Ordering::Relaxed);
        self.outgoing[pe].is_unwoken.store(false, Ordering::Relaxed);
        own_answer
    }

    fn send_for_call(&self, pe: usize, batch: &mut EventBatch) {
        let (stream, header) = (&self.outgoing[pe], ToolHandler::RaceEvents.queue(0).header(0));
        or_fail(batch.drain(|events| send_to_waiter(self.job, pe, header, events)));
        stream.is_held.store(false, Ordering::Relaxed);
        stream.is_unwoken.store(true, Ordering::SeqCst);
        self.have_timer_see(&self.has_unwoken);
    }

    fn have_timer_see(&self, work: &AtomicBool) {
        work.store(true, Ordering::SeqCst);
        if !self.is_ticking.load(Ordering::SeqCst) {
            self.wake_timer();
        }
    }

    #[inline(always)]
    fn is_full(&self, pe: usize, batch: &EventBatch) -> bool {
        batch.size() >= if pe == self.job.pe { FULL_OWN } else { FULL }
    }

    /// Has `fill` add events for `pe`.
    #[inline]
    pub fn post(&self, pe: usize, dispatch: Dispatch, fill: impl FnOnce(&mut EventBatch)) {
        let stream = &self.outgoing[pe];
        let mut batch = stream.batch.lock();
        fill(&mut batch);
        let posted = stream.posted.load(Ordering::Relaxed) + 1;
        stream.posted.store(posted, Ordering::Relaxed);
        if dispatch != Dispatch::Notice {
            stream.written.store(posted, Ordering::Relaxed);
        }
        if dispatch == Dispatch::ForCall && pe != self.job.pe && self.job.near.contains(pe) {
            self.send_for_call(pe, &mut batch);
        } else if matches!(dispatch, Dispatch::Now | Dispatch::ForCall) || self.is_full(pe, &batch) {
            self.send(pe, &mut batch, 0);
        } else if !stream.is_held.load(Ordering::Relaxed) {
            stream.is_held.store(true, Ordering::SeqCst);
            self.have_timer_see(&self.has_work);
        }
    }

    /// Adds an update to the run that has `key`, if that ends the batch and there is room. The run has been posted,
    /// so the batch is held and a quiet waits for it.
    #[inline(always)]
    pub fn repeat(&self, at: Remote, key: UpdateKey, operand: u64) -> bool {
        let mut batch = self.outgoing[at.pe].batch.lock();
        !self.is_full(at.pe, &batch) && batch.repeat(key, at.place, operand)
    }

    /// Sends all so far, and the events of `fill`, and asks for an answer.
    pub fn ask(&self, pe: usize, fill: impl FnOnce(&mut EventBatch)) -> Question {
        let (stream, key) = (&self.outgoing[pe], self.questions.fetch_add(1, Ordering::Relaxed));
        let mut batch = stream.batch.lock();
        fill(&mut batch);
        let posted = stream.posted.load(Ordering::Relaxed);
        Question { pe, key, posted, own_answer: self.send(pe, &mut batch, key) }
    }

    /// Waits until the question's events have been carried out.
    pub fn answer(&self, Question { pe, key, posted, own_answer }: Question) -> Vec<u8> {
        let answer =
            own_answer.unwrap_or_else(|| self.job.receive(pe, ToolHandler::RaceAnswer.queue(key)).payload);
        self.outgoing[pe].applied.fetch_max(posted, Ordering::AcqRel);
        answer
    }

    /// Waits until `pes` have carried out the writes so far, and with `notices` all other events too.
    pub fn complete(&self, pes: impl Iterator<Item = usize>, notices: bool) {
        let is_behind = |&pe: &usize| {
            let stream = &self.outgoing[pe];
            let wanted = if notices { &stream.posted } else { &stream.written };
            stream.applied.load(Ordering::Acquire) < wanted.load(Ordering::Relaxed)
        };
        let questions: Vec<_> = pes.filter(is_behind).map(|pe| self.ask(pe, |_| ())).collect();
        questions.into_iter().for_each(|question| drop(self.answer(question)));
    }

    /// Sends the answers that are due, and the batches that are held. False if there were none.
    fn dispatch(&self) -> bool {
        if !self.has_work.load(Ordering::SeqCst) || !self.has_work.swap(false, Ordering::SeqCst) {
            return false;
        }
        let answers = std::mem::take(&mut *self.answers.lock());
        for (pe, key, answer) in answers {
            // A broken link is reported by whoever depends on it.
            let _ = send_to_waiter(self.job, pe, ToolHandler::RaceAnswer.queue(key).header(0), &answer);
        }
        for (pe, stream) in self.outgoing.iter().enumerate() {
            if stream.is_held.load(Ordering::SeqCst) {
                let mut batch = stream.batch.lock();
                if batch.size() > 0 {
                    self.send(pe, &mut batch, 0);
                }
            }
        }
        true
    }

    /// Wakes the PEs that may not have taken in their last batch, as a program may look with loads. False if none.
    fn wake_peers(&self) -> bool {
        let has_any = self.has_unwoken.swap(false, Ordering::SeqCst);
        for (pe, stream) in self.outgoing.iter().enumerate().filter(|_| has_any) {
            if stream.is_unwoken.load(Ordering::SeqCst) {
                self.send(pe, &mut stream.batch.lock(), 0);
            }
        }
        has_any
    }

    pub fn answering(&'static self) -> AnsweringThread {
        AnsweringThread { streams: self, did_before: WILL_ANSWER.replace(true) }
    }

    /// This thread is waiting, perhaps for something that is held on either side.
    pub fn idle(&'static self) {
        let _answering = self.answering();
        self.job.poll_ring();
    }

    fn keep_moving(&self) {
        oneside_process::thread::wake_promptly();
        loop {
            self.is_ticking.store(true, Ordering::SeqCst);
            std::thread::park_timeout(TICK);
            if !(self.dispatch() | self.wake_peers()) {
                self.is_ticking.store(false, Ordering::SeqCst);
                if !self.has_work.load(Ordering::SeqCst) && !self.has_unwoken.load(Ordering::SeqCst) {
                    std::thread::park();
                    self.dispatch();
                }
            }
        }
    }
}
