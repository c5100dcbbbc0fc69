//! A thread that does work in order. The first piece starts it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};

use oneside_process::{tasks, thread};
use parking_lot::Mutex;

use super::exit;
use crate::hooks::{self, Hooks};

type WorkItem = Box<dyn FnOnce() + Send>;

static WORKERS: Mutex<Vec<Arc<WorkerLoad>>> = Mutex::new(Vec::new());

#[derive(Default)]
struct WorkerLoad {
    thread: AtomicU32,
    unfinished: AtomicUsize,
}

/// The thread ids of the workers that have something to do. One that has yet to start is 0.
pub fn busy_workers() -> Vec<u32> {
    let workers = WORKERS.lock();
    let busy = workers.iter().filter(|load| load.unfinished.load(Ordering::SeqCst) > 0);
    busy.map(|load| load.thread.load(Ordering::Acquire)).collect()
}

#[derive(Default)]
pub(crate) struct Worker(OnceLock<(Sender<WorkItem>, Arc<WorkerLoad>)>);

impl Worker {
    pub fn push(&self, work: WorkItem) {
        let (queue, load) = self.0.get_or_init(start);
        load.unfinished.fetch_add(1, Ordering::SeqCst);
        hooks::all().for_each(Hooks::activity);
        queue.send(work).expect("a worker never stops");
    }

    /// Waits for the work so far.
    pub fn drain(&self) {
        if self.0.get().is_some() {
            let (done, wait) = channel::<()>();
            self.push(Box::new(move || drop(done)));
            let _ = wait.recv();
        }
    }
}

fn start() -> (Sender<WorkItem>, Arc<WorkerLoad>) {
    let (sender, queue) = channel();
    let load = Arc::<WorkerLoad>::default();
    WORKERS.lock().push(Arc::clone(&load));
    let own = Arc::clone(&load);
    let run = move || {
        own.thread.store(tasks::current(), Ordering::Release);
        for work in queue {
            if catch_unwind(AssertUnwindSafe(work)).is_err() {
                exit::fail_with(101, "a handler", "the PE panicked");
            }
            own.unfinished.fetch_sub(1, Ordering::SeqCst);
        }
    };
    if let Err(cause) = thread::spawn("worker", run) {
        exit::fail("messages", oneside_transports::TransportError::no_thread(cause));
    }
    (sender, load)
}
