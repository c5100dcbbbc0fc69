//! What the loom models of the barrier and the lock share.

use loom::sync::{Arc, Condvar, Mutex};

/// How the modelled PEs wait. Two spin, which adds no ordering and so tests the algorithm's own. More than
/// one spinner would never end in loom, so three sleep, which tests the logic alone.
pub struct Waiting(Option<(Mutex<()>, Condvar)>);

impl Waiting {
    /// Follows a write that another PE may be waiting for.
    pub fn announce(&self) {
        if let Some((lock, changed)) = &self.0 {
            let _held = lock.lock().unwrap();
            changed.notify_all();
        }
    }

    pub fn until(&self, mut ready: impl FnMut() -> bool) {
        let Some((lock, changed)) = &self.0 else {
            while !ready() {
                loom::thread::yield_now();
            }
            return;
        };
        let mut held = lock.lock().unwrap();
        while !ready() {
            held = changed.wait(held).unwrap();
        }
    }
}

/// Explores `pes` threads that `run` on shared memory, and then has `finally` look at it.
pub fn check<Memory: Default + 'static>(pes: usize, run: fn(&Memory, &Waiting, usize), finally: fn(&Memory)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(if pes == 2 { 3 } else { 2 });
    model.check(move || {
        let shared = Arc::new((Memory::default(), Waiting((pes > 2).then(Default::default))));
        let spawn = |pe| {
            let shared = shared.clone();
            loom::thread::spawn(move || run(&shared.0, &shared.1, pe))
        };
        let others: Vec<_> = (1..pes).map(spawn).collect();
        run(&shared.0, &shared.1, 0);
        others.into_iter().for_each(|other| other.join().unwrap());
        finally(&shared.0);
    });
}
