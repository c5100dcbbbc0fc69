//! The profiler: `SHMEM_PROFILE=DIR` records who sends what to whom, and who waits.
//!
//! Each PE counts straight into a mapped file. The last finalize gathers the records on PE 0, which writes
//! the report; after a failure, the report is made from the files.

mod counters;
mod folder;
mod ops;
mod record;
mod report;
mod summary;
mod timeline;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use oneside_process::thread;
use oneside_runtime::hooks::{CollectiveCall, Hooks, ToolNeeds};
use oneside_runtime::job::Job;
use oneside_runtime::job::network::Network;
use oneside_runtime::settings::Settings;
use oneside_runtime::{Buffers, Elements, Error, RawTeam, Result, RootDest, Tool};
use oneside_transports::ContextOps;
use oneside_transports::message::QueueId;
use parking_lot::Mutex;

use self::counters::ThreadCounters;
use self::folder::Folder;
use self::ops::ProfiledOps;
use self::record::{EntryKind, MAGIC, Number, RecordWriter};
use crate::handlers::ToolHandler;
use crate::sites;

/// How often a PE notes the time and its rails' counts, which are all that a killed one can lose.
const PULSE: Duration = Duration::from_millis(100);

/// How many pulses pass between two namings of call sites. The first reads the debug information.
const PULSES_PER_NAMING: u32 = 10;

const RECORDS: QueueId = ToolHandler::Profile.queue(0);

static RECORDER: OnceLock<Recorder> = OnceLock::new();
static SWITCHED_ON: AtomicBool = AtomicBool::new(true);

struct Recorder {
    job: &'static Job,
    folder: Folder,
    epoch: Instant,
    /// How many calls each thread's timeline keeps.
    timeline: Option<usize>,
    writer: Mutex<RecordWriter>,
    header: &'static [Number; 8],
    /// Each rail's counter, and its count at the last pulse. The lock covers the header too.
    rails: Mutex<Vec<(&'static Number, u64)>>,
    unnamed_sites: Mutex<BTreeSet<u32>>,
    /// Held while some of those are being named.
    naming: Mutex<()>,
}

fn wall_clock() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

fn rails(job: &Job) -> Vec<(String, u64)> {
    job.network.as_ref().map(Network::rail_bytes).unwrap_or_default()
}

impl Recorder {
    fn new(job: &'static Job, folder: Folder, run: u64) -> Result<Self> {
        let mut writer = folder.create_record(job.pe).map_err(|why| folder.refusal(why))?;
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let numbers = [MAGIC, run, job.pe as u64, job.npes as u64, wall_clock(), 0, 0, 0];
        let epoch = Instant::now();
        let header = writer.add(EntryKind::Header, numbers, &host);
        for word in std::env::args_os() {
            writer.add(EntryKind::Argument, [], &word.to_string_lossy());
        }
        let counter = |(name, bytes): (String, u64)| (&writer.add(EntryKind::Rail, [0], &name)[0], bytes);
        Ok(Self {
            rails: Mutex::new(rails(job).into_iter().map(counter).collect()),
            timeline: job.settings.profile_timeline,
            writer: Mutex::new(writer),
            unnamed_sites: Mutex::default(),
            naming: Mutex::default(),
            job,
            folder,
            epoch,
            header,
        })
    }

    /// Nanoseconds since the record began.
    #[inline]
    fn now(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    fn finished(&self) -> &Number {
        &self.header[7]
    }

    /// Records the place of each call site so far.
    fn name_sites(&self) {
        let _alone = self.naming.lock();
        let unnamed = std::mem::take(&mut *self.unnamed_sites.lock());
        for site in unnamed {
            let place = sites::name(site).place;
            self.writer.lock().add(EntryKind::Site, [site.into()], &place);
        }
    }

    /// Brings the time and the rails' counts up to date.
    fn pulse(&self) {
        let mut counters = self.rails.lock();
        let [.., alive, recorded, finished] = self.header;
        let share: u64 = (SWITCHED_ON.load(Ordering::Relaxed) && finished.get() == 0).into();
        for ((counter, last), (_, bytes)) in counters.iter_mut().zip(rails(self.job)) {
            counter.add(share * bytes.saturating_sub(std::mem::replace(last, bytes)));
        }
        let now = self.now();
        recorded.add(share * (now - alive.get()));
        alive.set(now);
    }
}

#[inline]
fn recording() -> Option<&'static Recorder> {
    RECORDER.get().filter(|_| SWITCHED_ON.load(Ordering::Relaxed))
}

/// `SHMEM_PROFILE`.
pub struct ProfileTool;

impl Tool for ProfileTool {
    fn needs(&self, settings: &Settings) -> Option<ToolNeeds> {
        settings.profile.is_some().then(ToolNeeds::default)
    }

    fn attach(&self, job: &'static Job) -> Result<&'static dyn Hooks> {
        Ok(Box::leak(Box::new(Profiler(job))))
    }

    fn start(&self, world: &RawTeam) -> Result<()> {
        start(world.job(), world)
    }

    fn finish(&self, world: &RawTeam) -> Result<()> {
        finish(world)
    }
}

struct Profiler(&'static Job);

impl Hooks for Profiler {
    fn wrap(&self, ops: Box<dyn ContextOps>) -> Box<dyn ContextOps> {
        Box::new(ProfiledOps::new(self.0, ops))
    }

    fn call_begins(&self, name: &'static str) {
        enter(name);
    }

    fn call_ends(&self) {
        leave();
    }

    fn collective(&self, call: &CollectiveCall<'_>) -> Result<bool> {
        if let Some(recorder) = recording().filter(|_| call.len > 0) {
            ThreadCounters::with(recorder, |counters| counters.collective(call.len));
        }
        Ok(false)
    }

    fn job_aborts(&self) {
        if let Some(recorder) = RECORDER.get().filter(|recorder| recorder.finished().get() == 0) {
            recorder.pulse();
            recorder.name_sites();
            print_summary(recorder.folder.report_from_files());
        }
    }
}

/// Starts recording, or goes on after a finalize. Collective.
fn start(job: &'static Job, world: &RawTeam) -> Result<()> {
    let refuse = |folder: &Folder, outcome: std::io::Result<()>| outcome.map_err(|why| folder.refusal(why));
    if let Some(recorder) = RECORDER.get() {
        recorder.pulse();
        recorder.finished().set(0);
        return if job.pe == 0 { refuse(&recorder.folder, recorder.folder.remove_report()) } else { Ok(()) };
    }
    let folder = Folder::new(job.settings.profile.as_deref().expect("that is why this runs"));
    if job.pe == 0 {
        refuse(&folder, folder.clear())?;
    }
    let mut run = wall_clock();
    let buffer: *mut u8 = (&raw mut run).cast();
    // SAFETY: `run` is this call's alone.
    unsafe { world.broadcast(Buffers::in_place(buffer), Elements::of::<u64>(1), 0, RootDest::Untouched, 0) }?;
    let recorder = Recorder::new(job, folder, run)?;
    // No PE runs the program if another's folder is refused.
    world.sync_tagged(world.job().fingerprint("profile"))?;
    let recorder = RECORDER.get_or_init(|| recorder);

    let beat = move || loop {
        for _ in 0..PULSES_PER_NAMING {
            std::thread::sleep(PULSE);
            recorder.pulse();
        }
        recorder.name_sites();
    };
    let spawned = thread::spawn("profile", beat).map(drop);
    spawned.map_err(|why| {
        Error::bad_argument(
            "SHMEM_PROFILE",
            format!("set, but its thread cannot start: {why}"),
            "raise `ulimit -u`",
        )
    })
}

/// Gathers the records and writes the report, once every PE has reached its last finalize. Collective.
fn finish(world: &RawTeam) -> Result<()> {
    let Some(recorder) = RECORDER.get() else { return Ok(()) };
    let job = recorder.job;
    leave();
    recorder.pulse();
    recorder.finished().set(1);
    recorder.name_sites();
    if let Some(why) = recorder.writer.lock().failure.take() {
        job.say(format!("the record in {} is incomplete: {why}; make room there", recorder.folder));
    }
    let own = recorder.writer.lock().snapshot();
    if job.pe == 0 {
        // One at a time, so that PE 0 never holds every timeline.
        let fetch = |pe| job.send(pe, RECORDS, &[]).ok().map(|()| job.receive(pe, RECORDS).payload);
        let mut records = [own].into_iter().chain((1..job.npes).filter_map(fetch));
        print_summary(recorder.folder.write_report(&mut records));
        records.for_each(drop);
    } else {
        job.receive(0, RECORDS);
        job.send(0, RECORDS, &own)?;
    }
    world.sync_tagged(world.job().fingerprint("profile"))
}

/// Reports on the records that a job left in `folder`, and returns the summary.
pub fn report_from_files(folder: &Path) -> Result<String> {
    Folder::new(folder).report_from_files()
}

/// Shows a summary, or why there is none. That is no reason to fail a job that has done its work.
pub fn print_summary(summary: Result<String>) {
    let text = summary.unwrap_or_else(|error| format!("oneside: no profile: {error}\n"));
    let _ = std::io::Write::write_all(&mut std::io::stderr(), text.as_bytes());
}

/// Switches this PE's recording on or off, in all its threads.
pub fn set_profiling(on: bool) {
    if let Some(recorder) = RECORDER.get() {
        recorder.pulse();
    }
    SWITCHED_ON.store(on, Ordering::Relaxed);
}

/// This thread starts a call that can wait.
fn enter(name: &'static str) {
    if let Some(recorder) = recording() {
        let site = sites::here();
        ThreadCounters::with(recorder, |counters| counters.enter(name, site));
    }
}

/// This thread's call returns.
fn leave() {
    if let Some(recorder) = RECORDER.get() {
        ThreadCounters::with(recorder, ThreadCounters::leave);
    }
}
