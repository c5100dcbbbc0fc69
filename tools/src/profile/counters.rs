//! One thread's counters. After a counter's first use, counting takes no lock and shares no cache line.
//!
//! A thread that ends hands its counters to the next, so memory grows only with the threads alive at once.

use std::cell::RefCell;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Recorder;
use super::record::{EntryKind, Number, Route, TrafficKind};

/// The counters of no thread, and the number of them that were made.
static SPARE: Mutex<(Vec<ThreadCounters>, u64)> = Mutex::new((Vec::new(), 0));

thread_local!(static OWN: RefCell<Lease> = const { RefCell::new(Lease(None)) });

struct Lease(Option<ThreadCounters>);

impl Drop for Lease {
    fn drop(&mut self) {
        SPARE.lock().0.extend(self.0.take());
    }
}

pub struct ThreadCounters {
    recorder: &'static Recorder,
    thread: u64,
    traffic: FxHashMap<u64, &'static [Number; 6]>,
    /// By the address and length of the name, and the site.
    calls: FxHashMap<(usize, usize, u32), &'static [Number; 8]>,
    current: Option<&'static [Number; 8]>,
    /// The count of events, the ring, and the next place in it.
    timeline: Option<(&'static Number, &'static [[Number; 3]], usize)>,
}

impl ThreadCounters {
    /// Runs `count` on this thread's counters.
    #[inline]
    pub fn with(recorder: &'static Recorder, count: impl Fn(&mut Self)) {
        let using = |lease: &mut Lease| count(lease.0.get_or_insert_with(|| Self::take(recorder)));
        // It is borrowed only if a signal handler has interrupted this, and gone in an exit handler.
        if OWN.try_with(|own| own.try_borrow_mut().as_deref_mut().map(using).is_ok()).is_err() {
            using(&mut Lease(None));
        }
    }

    #[cold]
    fn take(recorder: &'static Recorder) -> Self {
        let (spare, made): &mut (Vec<Self>, u64) = &mut SPARE.lock();
        spare.pop().unwrap_or_else(|| {
            let thread = std::mem::replace(made, *made + 1);
            let timeline = recorder.timeline.map(|events| {
                let numbers =
                    recorder.writer.lock().add_with_zeros(EntryKind::Timeline, &[thread, 0], 3 * events, "");
                (&numbers[1], numbers[2..].as_chunks().0, 0)
            });
            Self {
                recorder,
                thread,
                traffic: FxHashMap::default(),
                calls: FxHashMap::default(),
                current: None,
                timeline,
            }
        })
    }

    /// Counts one operation.
    #[inline]
    pub fn operation(&mut self, peer: usize, verb: TrafficKind, len: usize, route: Route) {
        let class: u64 = (usize::BITS - len.leading_zeros()).into();
        let key = (peer as u64) << 16 | (verb as u64) << 8 | class;
        let [operations, bytes, ..] = self.traffic.entry(key).or_insert_with(|| {
            let numbers = [0, 0, peer as u64, verb as u64, class, route as u64];
            self.recorder.writer.lock().add(EntryKind::Traffic, numbers, "")
        });
        operations.add(1);
        bytes.add(len as u64);
    }

    /// The thread starts a call.
    pub fn enter(&mut self, name: &'static str, site: u32) {
        let number = self.calls.len() as u64;
        let call = self.calls.entry((name.as_ptr() as usize, name.len(), site)).or_insert_with(|| {
            self.recorder.unnamed_sites.lock().insert(site);
            self.recorder.writer.lock().add(
                EntryKind::Call,
                [0, 0, 0, 0, 0, self.thread, number, site.into()],
                name,
            )
        });
        let [count, _, _, _, since, ..] = call;
        count.add(1);
        since.set(self.recorder.now().max(1));
        self.current = Some(call);
    }

    /// The thread's call is a collective on `len` bytes.
    pub fn collective(&mut self, len: usize) {
        if let Some([_, _, _, bytes, ..]) = self.current {
            bytes.add(len as u64);
        }
    }

    /// The thread's call returns.
    pub fn leave(&mut self) {
        let Some([_, time, longest, _, since, _, number, _]) = self.current.take() else { return };
        let start = since.get();
        let length = self.recorder.now().saturating_sub(start);
        since.set(0);
        time.add(length);
        longest.set(longest.get().max(length));
        if let Some((events, ring, next)) = &mut self.timeline {
            for (word, value) in ring[*next].iter().zip([number.get(), start, length]) {
                word.set(value);
            }
            *next = if *next + 1 == ring.len() { 0 } else { *next + 1 };
            events.add(1);
        }
    }
}
