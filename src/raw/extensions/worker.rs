//! A thread that does chores in order. The first chore starts it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};

use oneside_process::thread;

use crate::check::Duty;
use crate::job::exit;

type Chore = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct Worker(OnceLock<(Sender<Chore>, Arc<Duty>)>);

impl Worker {
    pub fn push(&self, chore: impl FnOnce() + Send + 'static) {
        let (chores, duty) = self.0.get_or_init(start);
        duty.assign();
        chores.send(Box::new(chore)).expect("a worker never stops");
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

fn start() -> (Sender<Chore>, Arc<Duty>) {
    let (sender, chores) = channel();
    let duty = Duty::new();
    let own = Arc::clone(&duty);
    let work = move || {
        own.take_up();
        for chore in chores {
            if catch_unwind(AssertUnwindSafe(chore)).is_err() {
                exit::fail_with(101, "a handler", "the PE panicked");
            }
            own.finish();
        }
    };
    if let Err(cause) = thread::spawn("worker", work) {
        exit::fail("messages", format!("cannot start a thread: {cause}; raise `ulimit -u`"));
    }
    (sender, duty)
}
