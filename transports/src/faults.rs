//! A transport that fails on purpose, at random from a seed.
//!
//! It breaks no promise of [`Transport`]: a lost packet is followed by [`Arrival::Loss`], and an operation whose
//! completion is dropped fails only once it is really over. With threads, the seed fixes the sequence of
//! draws, but not which operation gets which.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use oneside_symheap::Place;
use parking_lot::Mutex;

use crate::transport::{
    Activity, Arrival, CompletionCounter, Post, Rail, RmaEndpoint, RmaLimits, Transfer, Transport, Write,
};
use crate::{Amo, Result, TransportError};

/// A seed, and how likely each fault is. Parses from text such as `seed=7,error=0.01,busy=0.1`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    seed: u64,
    /// By [`Fault`].
    rates: [f64; 4],
}

#[derive(Clone, Copy)]
enum Fault {
    /// A read, write or atomic fails without effect.
    TransportError,
    /// One takes effect, and is reported as timed out.
    Drop,
    /// Any verb is refused for now.
    Busy,
    /// A packet vanishes.
    Loss,
}

const NAMES: [&str; 4] = ["error", "drop", "busy", "loss"];

impl Faults {
    /// The valid texts, in words.
    pub const SYNTAX: &str = "a list such as seed=7,error=0.01,drop=0.01,busy=0.05,loss=0.001, \
                              with rates from 0 to 1, and below 1 for busy and loss";

    /// The same rates, with draws of their own for each `stream`.
    pub fn fork(self, stream: u64) -> Self {
        Self { seed: fastrand::Rng::with_seed(self.seed).u64(..) ^ stream, ..self }
    }
}

impl FromStr for Faults {
    type Err = ();

    fn from_str(text: &str) -> std::result::Result<Self, ()> {
        let mut faults = Self::default();
        for item in text.split(',') {
            let (name, value) = item.split_once('=').ok_or(())?;
            match (name.trim(), value.trim()) {
                ("seed", seed) => faults.seed = seed.parse().map_err(drop)?,
                (name, rate) => {
                    let index = NAMES.iter().position(|&known| known == name).ok_or(())?;
                    let rate = rate.parse().map_err(drop)?;
                    // A transport that is always busy, or loses every packet, could only hang.
                    let fits = (0.0..1.0).contains(&rate) || rate == 1.0 && index < Fault::Busy as usize;
                    faults.rates[index] = fits.then_some(rate).ok_or(())?;
                }
            }
        }
        Ok(faults)
    }
}

/// Draws faults, and counts them. Prints the counts as `name=value` pairs.
pub struct Injector {
    rates: [f64; 4],
    random: Mutex<fastrand::Rng>,
    counts: [AtomicU64; 4],
}

impl Injector {
    /// One can serve several transports.
    pub fn new(faults: Faults) -> Arc<Self> {
        let random = Mutex::new(fastrand::Rng::with_seed(faults.seed));
        Arc::new(Self { rates: faults.rates, random, counts: Default::default() })
    }

    fn strikes(&self, fault: Fault) -> bool {
        let strikes = self.random.lock().f64() < self.rates[fault as usize];
        self.counts[fault as usize].fetch_add(strikes.into(), Ordering::Relaxed);
        strikes
    }
}

impl fmt::Display for Injector {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pair =
            |(name, count): (&&str, &AtomicU64)| format!("injected_{name}={}", count.load(Ordering::Relaxed));
        out.write_str(&NAMES.iter().zip(&self.counts).map(pair).collect::<Vec<String>>().join(" "))
    }
}

/// An operation that will be reported as timed out, once it is over.
struct Dropped {
    real: Arc<CompletionCounter>,
    reported: Arc<CompletionCounter>,
    error: TransportError,
}

/// `L`, with faults.
pub struct Faulty<L> {
    transport: Arc<L>,
    injector: Arc<Injector>,
    lost: AtomicBool,
    dropped: Arc<Mutex<Vec<Dropped>>>,
}

impl<L: Transport> Faulty<L> {
    /// Wraps `transport`.
    pub fn new(transport: Arc<L>, injector: Arc<Injector>) -> Self {
        Self { transport, injector, lost: AtomicBool::new(false), dropped: Arc::default() }
    }

    /// Has `send` send a packet, unless a fault strikes.
    fn pass(&self, send: impl FnOnce() -> Result<Post>) -> Result<Post> {
        if self.injector.strikes(Fault::Busy) {
            return Ok(Post::Busy);
        }
        if self.injector.strikes(Fault::Loss) {
            self.lost.store(true, Ordering::Release);
            self.transport.wake();
            return Ok(Post::Accepted);
        }
        send()
    }
}

impl<L: Transport> Transport for Faulty<L> {
    fn max_packet(&self) -> usize {
        self.transport.max_packet()
    }

    fn send(&self, pe: usize, packet: &[u8]) -> Result<Post> {
        self.pass(|| self.transport.send(pe, packet))
    }

    fn send_by(&self, index: usize, pe: usize, packet: &[u8]) -> Result<Post> {
        self.pass(|| self.transport.send_by(index, pe, packet))
    }

    fn poll(&self, sink: &mut dyn FnMut(Arrival<'_>)) -> Result<bool> {
        let mut happened = self.transport.poll(sink)?;
        for over in self.dropped.lock().extract_if(.., |each| each.real.is_settled()) {
            over.reported.fail(over.error);
            happened = true;
        }
        if self.lost.swap(false, Ordering::Acquire) {
            sink(Arrival::Loss);
            happened = true;
        }
        Ok(happened)
    }

    fn sleep(&self, timeout: Duration) {
        if !self.lost.load(Ordering::Acquire) {
            self.transport.sleep(timeout);
        }
    }

    fn wake(&self) {
        self.transport.wake();
    }

    fn take_activity(&self, pe: usize) -> Activity {
        self.transport.take_activity(pe)
    }

    fn open_rma(&self, private: bool) -> Result<Option<Box<dyn RmaEndpoint>>> {
        let (injector, dropped) = (Arc::clone(&self.injector), Arc::clone(&self.dropped));
        let wrap = |rma| -> Box<dyn RmaEndpoint> { Box::new(FaultyRma { rma, injector, dropped }) };
        Ok(self.transport.open_rma(private)?.map(wrap))
    }
}

// SAFETY: the rail beneath is severed.
unsafe impl<L: Rail> Rail for Faulty<L> {
    fn sever(&self) {
        self.transport.sever();
        self.dropped.lock().clear();
    }
}

struct FaultyRma {
    rma: Box<dyn RmaEndpoint>,
    injector: Arc<Injector>,
    dropped: Arc<Mutex<Vec<Dropped>>>,
}

impl FaultyRma {
    fn start(
        &self,
        operation: &'static str,
        pe: usize,
        completions: &Arc<CompletionCounter>,
        post: impl FnOnce(&Arc<CompletionCounter>) -> Result<Post>,
    ) -> Result<Post> {
        let failure = |what, code| TransportError::Failed {
            operation,
            pe,
            cause: format!("{what}, code {code} from SHMEM_FAULTS"),
        };
        if self.injector.strikes(Fault::Busy) {
            return Ok(Post::Busy);
        }
        if self.injector.strikes(Fault::TransportError) {
            completions.begin();
            completions.fail(failure("Input/output error", libc::EIO));
            return Ok(Post::Accepted);
        }
        if !self.injector.strikes(Fault::Drop) {
            return post(completions);
        }
        let real = Arc::default();
        let posted = post(&real)?;
        if posted == Post::Accepted {
            completions.begin();
            let error = failure("Timed out", libc::ETIMEDOUT);
            self.dropped.lock().push(Dropped { real, reported: Arc::clone(completions), error });
        }
        Ok(posted)
    }
}

// SAFETY: an operation that is passed on settles the caller's counter no sooner than its own.
unsafe impl RmaEndpoint for FaultyRma {
    fn limits(&self) -> RmaLimits {
        // A write lands although the one before it failed.
        RmaLimits { ordered_writes: 0, packets_follow: 0, fence: false, ..self.rma.limits() }
    }

    fn transmit_context(&self) -> usize {
        self.rma.transmit_context()
    }

    unsafe fn write(
        &self,
        transfer: Transfer<'_>,
        how: Write,
        completions: &Arc<CompletionCounter>,
    ) -> Result<Post> {
        // SAFETY: the pieces are lent until `completions` settles, which is no sooner than the write ends.
        self.start("write", transfer.pe, completions, |completions| unsafe {
            self.rma.write(transfer, how, completions)
        })
    }

    unsafe fn read(&self, transfer: Transfer<'_>, completions: &Arc<CompletionCounter>) -> Result<Post> {
        // SAFETY: the pieces are lent until `completions` settles, which is no sooner than the read ends.
        self.start("read", transfer.pe, completions, |completions| unsafe {
            self.rma.read(transfer, completions)
        })
    }

    unsafe fn atomic(
        &self,
        pe: usize,
        place: Place,
        amo: Amo,
        fetched: *mut u8,
        fence: bool,
        completions: &Arc<CompletionCounter>,
    ) -> Result<Post> {
        // SAFETY: `fetched` is lent until `completions` settles, which is no sooner than the atomic ends.
        self.start("atomic", pe, completions, |completions| unsafe {
            self.rma.atomic(pe, place, amo, fetched, fence, completions)
        })
    }
}
