//! A thread that does chores in order. The first chore starts it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, Sender, channel};

use oneside_symheap::BlockedSignals;

use crate::job::exit;

type Chore = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct Worker(OnceLock<Sender<Chore>>);

impl Worker {
    pub fn push(&self, chore: impl FnOnce() + Send + 'static) {
        self.0.get_or_init(start).send(Box::new(chore)).expect("a worker never stops");
    }

    /// Waits for the chores so far.
    pub fn drain(&self) {
        if self.0.get().is_some() {
            let (done, wait): (Sender<()>, Receiver<()>) = channel();
            self.push(move || drop(done));
            let _ = wait.recv();
        }
    }
}

fn start() -> Sender<Chore> {
    let (sender, chores): (Sender<Chore>, Receiver<Chore>) = channel();
    let work = move || {
        for chore in chores {
            if catch_unwind(AssertUnwindSafe(chore)).is_err() {
                exit::fail_with(101, "a handler", "the PE panicked");
            }
        }
    };
    // The program's signals are for the program's threads.
    let _inherited: BlockedSignals = BlockedSignals::new();
    if let Err(cause) = std::thread::Builder::new().name("oneside-worker".into()).spawn(work) {
        exit::fail("messages", format!("cannot start a thread: {cause}; raise `ulimit -u`"));
    }
    sender
}
