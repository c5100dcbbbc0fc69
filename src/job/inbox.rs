//! Messages that have come and not yet been asked for, by sender and tag, in order of arrival.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use oneside_transports::endpoint::MessageHandler;
use oneside_transports::wait::{Progress, WakeFlag};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{Job, exit, tags};
use crate::raw::extensions::Extensions;

type Queues = FxHashMap<(usize, u64), VecDeque<Vec<u8>>>;

#[derive(Default)]
pub(super) struct Inbox {
    queues: Mutex<Queues>,
    extensions: Extensions,
}

impl Inbox {
    pub fn take(&self, source: usize, tag: u64) -> Option<Vec<u8>> {
        let mut queues = self.queues.lock();
        let Entry::Occupied(mut queue) = queues.entry((source, tag)) else { return None };
        if queue.get().len() == 1 { queue.remove().pop_front() } else { queue.get_mut().pop_front() }
    }
}

impl MessageHandler for Inbox {
    fn deliver(&self, source: usize, tag: u64, message: Vec<u8>) {
        match tag {
            tags::FLUSH => exit::flush_for(source, &message),
            tags::FLUSHED => exit::count_flushed(&message),
            tags::DEPARTURE => exit::job().note_departure(source, &message),
            tags::INQUIRY => exit::job().answer_inquiry(message),
            tags::EXTENSIONS => self.extensions.arrive(source, message),
            tags::QUESTION => crate::check::deliver(source, &message),
            _ => self.queues.lock().entry((source, tag)).or_default().push_back(message),
        }
    }

    fn fail(&self, error: oneside_transports::Error) -> ! {
        exit::fail("network", error)
    }
}

impl Job {
    pub(crate) fn extensions(&self) -> &Extensions {
        &self.inbox.extensions
    }

    /// Takes in what has come, for a program that polls.
    pub fn poll_mail(&self) {
        self.ring.advance();
        self.assist_polling(true);
    }

    /// As [`Job::wait`], and takes in messages from near PEs too.
    pub fn wait_polling<T>(&self, wake_flag: &WakeFlag, mut ready: impl FnMut() -> Option<T>) -> T {
        ready().unwrap_or_else(|| {
            self.wait(wake_flag, || {
                self.ring.advance();
                ready()
            })
        })
    }

    /// Returns what `ready` first gives, which depends on a message from any PE.
    pub fn wait_for_mail<T>(&self, ready: impl FnMut() -> Option<T>) -> T {
        self.wait_polling(&self.node.wake_flags().mail, ready)
    }
}
