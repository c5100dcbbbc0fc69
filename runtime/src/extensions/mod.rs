//! What goes beyond the standard, on raw addresses: counters, triggered puts, tagged messages, active
//! messages and mailboxes.
//!
//! All of it rides on the message layer and on ordinary contexts, and so works on every transport. A program
//! that uses none of it starts no thread for it.

mod active;
mod counter;
mod mailbox;
mod message;
mod outbox;
mod request;
mod trigger;

use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

pub use self::active::{ActiveHandler, MAX_PAYLOAD, Reply};
pub use self::mailbox::RawMailbox;
pub use self::message::{Filter, ReceiveBuffer};
pub use self::outbox::{Cursors, RawOutbox};
pub use self::request::{Keep, RawRequest, Status};
pub use self::trigger::TriggeredPut;
use crate::context::RawContext;
use crate::error::Result;
use crate::group::{Group, Members};
use crate::hooks::AtomicityDomain;
use crate::job::{HandlerNumber, Job, Worker, exit};
use crate::tag::fingerprint;

static EXTENSIONS: OnceLock<Extensions> = OnceLock::new();

/// One PE's state for all the extensions.
pub struct Extensions {
    job: &'static Job,
    active: Mutex<FxHashMap<u64, ActiveHandler>>,
    /// Of the PEs whose requests wait to be handled.
    backlogs: Mutex<FxHashMap<usize, active::RequestBacklog>>,
    triggers: Mutex<trigger::Triggers>,
    /// How many objects each team has named.
    named: Mutex<FxHashMap<u64, u64>>,
    context: Mutex<Option<RawContext>>,
    /// Apart, so that a slow handler holds up no message, and a pending trigger neither.
    handlers: Worker,
    watcher: Worker,
}

impl Extensions {
    /// Comes once, before any other PE can leave init.
    pub(crate) fn start(job: &'static Job) -> &'static Self {
        let this = EXTENSIONS.get_or_init(|| Self {
            job,

            active: Mutex::default(),
            backlogs: Mutex::default(),
            triggers: Mutex::default(),
            named: Mutex::default(),
            context: Mutex::default(),
            handlers: Worker::default(),
            watcher: Worker::default(),
        });
        for number in [HandlerNumber::ActiveRequest, HandlerNumber::ActiveReply] {
            job.messenger.register(number as u8, |message| this.take_in(message));
        }
        this
    }

    fn get() -> &'static Self {
        EXTENSIONS.get().expect("started by the first init")
    }

    /// Runs `operation` to completion on a context that numbers PEs as the job does. It is alone there, so
    /// that a failure is its own.
    fn complete(&self, operation: impl FnOnce(&RawContext) -> Result<()>) -> Result<()> {
        let mut context = self.context.lock();
        let context = match &mut *context {
            Some(context) => context,
            empty => {
                let all =
                    Group::new(self.job, Members::all(self.job.npes), "extensions", AtomicityDomain::World);
                empty.insert(RawContext::new(&all.expect("a PE is in its own job"), false)?)
            }
        };
        // The quiet is judged apart, as the operation's error would hide its own.
        let judge = |error| exit::survivable("a transfer of the extensions", error);
        operation(context).map_err(judge).and(context.quiet().map_err(judge))
    }

    /// A name for the next object that `group` makes together, with its top bit set.
    pub fn name(&self, group: &Group) -> u64 {
        let mut named = self.named.lock();
        let count = named.entry(group.id).or_default();
        *count += 1;
        fingerprint((group.id, *count)) | 1 << 63
    }

    /// Before the last finalize waits for the other PEs: drops what has not started, and finishes the rest.
    pub(crate) fn stop(&self) {
        self.drop_triggers();
        self.await_answers();
        self.job.messenger.withdraw(HandlerNumber::Tagged as u8, |_| true);
        self.job.wait(self.job.for_message(None), || (!self.job.messenger.is_landing()).then_some(()));
    }

    /// After it has waited for them: forgets everything.
    pub(crate) fn reset(&self) {
        self.job.generation.fetch_add(1, Ordering::Relaxed);
        self.job.messenger.close_all(HandlerNumber::Tagged as u8);
        self.job.messenger.close_all(HandlerNumber::Mailbox as u8);
        self.job.transfers.drain();
        self.handlers.drain();
        let _dropped_unlocked = std::mem::take(&mut *self.active.lock());
    }
}
