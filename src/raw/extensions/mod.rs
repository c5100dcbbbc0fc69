//! What goes beyond the standard, on raw addresses: counters, triggered puts, tagged messages, active
//! messages and mailboxes.
//!
//! All of it rides on the job's ordered messages and on ordinary contexts, and so works on every transport.
//! A packet is taken in by whichever thread polls, which may neither wait nor send, so answers are left to
//! a worker. No lock that an arrival needs is held while sending. A program that uses none of this starts
//! no thread.

mod active;
mod counter;
mod mailbox;
mod matching;
mod message;
mod outbox;
mod packet;
mod request;
mod trigger;
mod worker;

use std::sync::OnceLock;

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;

pub use self::active::{Handler, MAX_PAYLOAD, Reply};
pub use self::counter::{Counter, Counters, Operation};
pub use self::mailbox::Mailbox;
pub use self::message::{Buffer, Filter};
pub use self::outbox::{Cursors, Outbox};
use self::packet::{Kind, Trailer};
pub use self::request::{Keep, Request, Status};
pub use self::trigger::TriggeredPut;
use self::worker::Worker;
use crate::collective::fingerprint;
use crate::error::Result;
use crate::job::{Job, exit, tags};
use crate::raw::{Context, Members, Team};

/// One PE's state for all the extensions.
#[derive(Default)]
pub(crate) struct Extensions {
    job: OnceLock<&'static Job>,
    /// The number of last finalizes so far. Packets from before the latest are dropped.
    generation: RwLock<u32>,
    messages: Mutex<matching::Messages>,
    active: Mutex<active::Active>,
    triggers: Mutex<trigger::Triggers>,
    mailboxes: Mutex<FxHashMap<u64, mailbox::Arrivals>>,
    /// How many objects each team has named.
    named: Mutex<FxHashMap<u64, u64>>,
    context: Mutex<Option<Context>>,
    /// Apart, so that a slow handler holds up no message, and a pending trigger neither.
    transfers: Worker,
    handlers: Worker,
    watcher: Worker,
}

impl Extensions {
    /// Must come before any other PE can leave init.
    pub fn attach(&self, job: &'static Job) {
        let _ = self.job.set(job);
    }

    fn job(&self) -> &'static Job {
        self.job.get().expect("attached at start-up")
    }

    /// Takes a packet in. Neither waits nor sends.
    pub fn arrive(&self, source: usize, packet: Vec<u8>) {
        let this = self.job().extensions();
        let generation = self.generation.read();
        let Some((kind, trailer, payload)) = Trailer::split(packet, *generation) else { return };
        match kind {
            Kind::Request | Kind::Reply | Kind::Handled => this.arrive_active(source, kind, trailer, payload),
            Kind::Batch | Kind::BatchCredit | Kind::Report | Kind::Verdict => {
                if let Some(arrivals) = self.mailboxes.lock().get_mut(&trailer.key) {
                    arrivals.push_back((source, kind, trailer, payload));
                }
            }
            _ => this.arrive_message(source, kind, trailer, payload),
        }
    }

    fn post(&self, pe: usize, kind: Kind, key: u64, words: [u64; 3], payload: &[u8]) -> Result<()> {
        let trailer = Trailer { key, words, kind: kind as u32, generation: *self.generation.read() };
        self.job().send(pe, tags::EXTENSIONS, &[payload, bytemuck::bytes_of(&trailer)])
    }

    /// Posts for a worker, which has no caller to tell of a failure.
    fn answer(&self, pe: usize, kind: Kind, key: u64, words: [u64; 3], payload: &[u8]) {
        if let Err(error) = self.post(pe, kind, key, words, payload) {
            exit::fail("answering a message", error);
        }
    }

    /// Runs `operation` to completion on a context that numbers PEs as the job does. It is alone there, so
    /// that a failure is its own.
    fn complete(&self, operation: impl FnOnce(&Context) -> Result<()>) -> Result<()> {
        let mut context = self.context.lock();
        let context = match &mut *context {
            Some(context) => context,
            empty => {
                let all = Team::new(self.job(), Members::all(self.job().npes), "extensions");
                empty.insert(Context::new(all.expect("a PE is in its own job"), false)?)
            }
        };
        // The quiet is judged apart, as the operation's error would hide its own.
        let judge = |error| exit::survivable("a transfer of the extensions", error);
        operation(context).map_err(judge).and(context.quiet().map_err(judge))
    }

    /// A name for the next object that `team` makes together, with its top bit set.
    pub fn name(&self, team: &Team) -> u64 {
        let mut named = self.named.lock();
        let count = named.entry(team.id).or_default();
        *count += 1;
        fingerprint((team.id, *count)) | 1 << 63
    }

    /// Before the last finalize meets the other PEs: drops what has not started, and finishes the rest.
    pub fn stop(&self) {
        self.drop_triggers();
        self.await_answers();
        self.stop_receiving();
    }

    /// After it has met them: forgets everything.
    pub fn reset(&self) {
        *self.generation.write() += 1;
        self.transfers.drain();
        self.handlers.drain();
        drop(std::mem::take(&mut *self.messages.lock()));
        let handlers = std::mem::take(&mut *self.active.lock());
        drop(handlers);
        self.mailboxes.lock().clear();
    }
}
