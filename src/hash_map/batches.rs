//! Carries a map's records to their owners in batches, as active messages, and brings the answers back.
//!
//! A PE's records for one owner go through one buffer, so they are carried out in the order given. A handler takes
//! only the locks of [`Served`], which nobody holds while waiting. So it never waits for another PE.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use parking_lot::Mutex;

use super::part::{self, Entries};
use crate::World;
use crate::backend::{Backend, or_end};
use crate::buffered::Buffered;

/// Batches shrink as PEs grow in number, to keep all of a PE's open ones within this.
const ALL_BATCHES: usize = 8 << 20;
const SMALLEST_BATCH: usize = 512;
const LARGEST_BATCH: usize = 128 << 10;

/// What each PE has answered to one call.
pub(super) type Answers = HashMap<usize, Vec<u8>, foldhash::fast::RandomState>;

/// What the handlers reach.
pub(super) struct Served<K, V> {
    pub entries: Mutex<Entries<K, V>>,
    /// By the ticket of the call that waits for them.
    answers: Mutex<HashMap<u64, Answers>>,
}

impl<K: Pod, V: Pod> Served<K, V> {
    /// A batch, and its answers, end in a ticket.
    fn carry_out(&self, batch: &[u8]) -> Option<Vec<u8>> {
        let (records, ticket) = batch.split_last_chunk::<8>().expect("it has a ticket");
        let mut answers = Vec::new();
        part::carry_out(&mut self.entries.lock(), records, &mut answers);
        (!answers.is_empty()).then(|| [&answers[..], ticket].concat())
    }

    fn keep(&self, pe: usize, answers: &[u8]) {
        let (answers, ticket) = answers.split_last_chunk().expect("it has a ticket");
        let mut calls = self.answers.lock();
        calls
            .entry(u64::from_ne_bytes(*ticket))
            .or_default()
            .entry(pe)
            .or_default()
            .extend_from_slice(answers);
    }
}

#[derive(Clone, Default)]
struct OpenBatch {
    records: Vec<u8>,
    /// The most bytes that their answers take.
    answer_len: usize,
    is_listed: bool,
}

struct Unsent {
    batches: Vec<OpenBatch>,
    /// The PEs that may have records.
    listed: Vec<usize>,
    /// That of the latest call that fetched. Only that call's records are answered.
    ticket: u64,
    /// The number of batches that have left.
    sent: u64,
}

pub(super) struct MapBatches<K, V> {
    pub served: Arc<Served<K, V>>,
    backend: &'static dyn Backend,
    handlers: [u64; 2],
    own: usize,
    batch_len: usize,
    unsent: Mutex<Unsent>,
    /// So many of the batches are known to have been carried out.
    completed: AtomicU64,
}

/// One call's hold on the open batches.
pub(super) struct BatchWriter<'a, K, V> {
    map: &'a MapBatches<K, V>,
    call: &'static str,
    unsent: &'a mut Unsent,
}

impl<K: Pod + Send, V: Pod + Send> BatchWriter<'_, K, V> {
    /// Adds the record that `encode` appends, whose answer has at most `answer_len` bytes.
    #[inline(always)]
    pub fn push(&mut self, pe: usize, answer_len: usize, encode: impl FnOnce(&mut Vec<u8>)) {
        let batch = &mut self.unsent.batches[pe];
        encode(&mut batch.records);
        batch.answer_len += answer_len;
        if batch.records.len().max(batch.answer_len) >= self.map.batch_len {
            self.send(pe);
        } else if !std::mem::replace(&mut batch.is_listed, true) {
            self.unsent.listed.push(pe);
        }
    }

    #[inline(never)]
    pub fn send(&mut self, pe: usize) {
        let (map, OpenBatch { records, answer_len, .. }) = (self.map, &mut self.unsent.batches[pe]);
        if records.is_empty() {
            return;
        }
        records.extend_from_slice(&self.unsent.ticket.to_ne_bytes());
        if pe == map.own {
            map.served.carry_out(records).inspect(|answers| map.served.keep(pe, answers));
        } else {
            // Some of its operations may have been carried out, and no caller could tell which.
            or_end(self.call, map.backend.request(pe, map.handlers[0], records));
            self.unsent.sent += 1;
        }
        records.clear();
        *answer_len = 0;
    }

    fn send_all(&mut self) {
        // This PE's own are carried out while the others are on their way.
        while let Some(pe) = self.unsent.listed.pop() {
            self.unsent.batches[pe].is_listed = false;
            if pe != self.map.own {
                self.send(pe);
            }
        }
        self.send(self.map.own);
    }
}

impl<K: Pod + Send, V: Pod + Send> MapBatches<K, V> {
    /// Registers its handlers. No PE uses it before all have agreed on their numbers.
    pub fn new(world: &World) -> Self {
        let served = Arc::new(Served { entries: Mutex::default(), answers: Mutex::default() });
        let (for_batches, for_answers) = (Arc::clone(&served), Arc::clone(&served));
        let on_answers = world.register(move |pe, answers, _| for_answers.keep(pe, answers));
        let on_batch = world.register(move |_, batch, reply| {
            for_batches.carry_out(batch).inspect(|answers| or_end("a map", reply.reply(on_answers, answers)));
        });
        let batches = vec![OpenBatch::default(); world.npes()];
        Self {
            served,
            backend: world.backend,
            handlers: [on_batch, on_answers],
            own: world.pe(),
            batch_len: (ALL_BATCHES / world.npes()).clamp(SMALLEST_BATCH, LARGEST_BATCH),
            unsent: Mutex::new(Unsent { batches, listed: Vec::new(), ticket: 0, sent: 0 }),
            completed: AtomicU64::new(0),
        }
    }

    /// Has `write` add records that fetch nothing.
    #[inline(always)]
    pub fn post(&self, call: &'static str, write: impl FnOnce(&mut BatchWriter<'_, K, V>)) {
        write(&mut BatchWriter { map: self, call, unsent: &mut self.unsent.lock() });
    }

    /// Has `write` add records, and gives their answers once they and all earlier ones have been carried out.
    pub fn fetch(&self, call: &'static str, write: impl FnOnce(&mut BatchWriter<'_, K, V>)) -> Answers {
        let mut unsent = self.unsent.lock();
        unsent.ticket += 1;
        let mut writer = BatchWriter { map: self, call, unsent: &mut unsent };
        write(&mut writer);
        writer.send_all();
        let Unsent { ticket, sent, .. } = *unsent;
        drop(unsent);
        if self.completed.load(Ordering::Acquire) < sent {
            or_end(call, self.backend.await_handlers(call));
            self.completed.fetch_max(sent, Ordering::Release);
        }
        self.served.answers.lock().remove(&ticket).unwrap_or_default()
    }
}

impl<K: Pod + Send, V: Pod + Send> Buffered for MapBatches<K, V> {
    fn complete(&self, call: &'static str) {
        self.fetch(call, |_| ());
    }

    fn handlers(&self) -> [u64; 2] {
        self.handlers
    }
}
