//! Containers that hold operations back, and the list through which a fence, a quiet or a barrier completes them.
//!
//! A container is listed under the number of its vector, until every PE has dropped that. So dropping one waits for
//! nobody, and loses nothing.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

pub(crate) trait Buffered: Send + Sync {
    /// Completes the operations so far, as part of the program's `call`.
    fn complete(&self, call: &'static str);
    /// The numbers of its handlers.
    fn handlers(&self) -> [u64; 2];
}

static OPEN: Mutex<Vec<(u64, Arc<dyn Buffered>)>> = Mutex::new(Vec::new());
static IS_ANY_OPEN: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Whether this is the thread of the handlers, which cannot wait for other handlers.
    pub(crate) static IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn open(number: u64, container: Arc<dyn Buffered>) {
    OPEN.lock().push((number, container));
    IS_ANY_OPEN.store(true, Ordering::Relaxed);
}

/// Takes those that `is_kept` refuses off the list, and gives their handlers.
pub(crate) fn close(is_kept: impl Fn(u64) -> bool) -> Vec<u64> {
    let mut open = OPEN.lock();
    let closed = open.extract_if(.., |(number, _)| !is_kept(*number));
    let handlers = closed.flat_map(|(_, container)| container.handlers()).collect();
    IS_ANY_OPEN.store(!open.is_empty(), Ordering::Relaxed);
    handlers
}

/// Completes what any container holds back.
#[inline(always)]
pub(crate) fn complete(call: &'static str) {
    #[cold]
    fn complete_all(call: &'static str) {
        if !IN_HANDLER.get() {
            let open = OPEN.lock().clone();
            open.iter().for_each(|(_, container)| container.complete(call));
        }
    }
    if IS_ANY_OPEN.load(Ordering::Relaxed) {
        complete_all(call);
    }
}
