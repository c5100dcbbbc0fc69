//! From a race that a PE has found to the report that PE 0 prints.
//!
//! Only the PE that made a call can name its line. So a finding travels from PE to PE until it is complete, and
//! then to PE 0, which shows each pair of lines once. A thread of its own does that, as it reads files.

mod cause;
mod finding;
mod objects;
mod suppressions;

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

use oneside_process::thread;
use oneside_runtime::Result;
use oneside_runtime::job::{Job, exit, streams};
use oneside_transports::TransportError;
use oneside_transports::message::Message;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use self::finding::Finding;
use self::objects::Objects;
use self::suppressions::Suppressions;
use super::access::MemoryAccess;
use crate::handlers::ToolHandler;

/// The tag of a finding. Any other is the key of the queue for a PE's [`ReportProgress`].
const FINDING: u64 = 0;

enum ReportWork {
    Pass(Box<Finding>),
    /// A PE asks for this one's progress, after all that came earlier.
    Answer(usize, u64),
}

/// How many findings a PE has handled, has shown, and has suppressed.
type ReportProgress = [u64; 3];

/// The two sites of a race, each with its PE, and its object.
type RaceKey = ([(u32, u32); 2], usize);

pub struct Reporter {
    job: &'static Job,
    pub objects: Objects,
    noted: Mutex<FxHashSet<RaceKey>>,
    work: Sender<ReportWork>,
    questions: AtomicU64,
}

impl Reporter {
    pub fn start(job: &'static Job) -> Result<&'static Self> {
        let file = job.settings.races_suppress.as_deref().filter(|_| job.pe == 0);
        let suppressions = file.map(Suppressions::read).transpose()?.unwrap_or_default();
        let (work, queue) = channel();
        let arrivals = work.clone();
        job.messenger.register(ToolHandler::RaceReport.queue(0).handler, move |message: Message| {
            let _ = arrivals.send(match message.header.tag {
                FINDING => ReportWork::Pass(Box::new(Finding::from_bytes(&message.payload))),
                key => ReportWork::Answer(message.source, key),
            });
        });
        thread::spawn("report", move || serve(job, &queue, &suppressions))
            .map_err(TransportError::no_thread)?;
        let (objects, noted) = (Objects::new(job), Mutex::default());
        Ok(Box::leak(Box::new(Self { job, objects, noted, work, questions: AtomicU64::new(1) })))
    }

    /// Whether a race may be hidden for one object, so that the same race on another must be noted too.
    pub fn may_suppress(&self) -> bool {
        self.job.settings.races_suppress.is_some()
    }

    /// The two race, on the byte at `address`. It neither waits nor sends.
    #[cold]
    pub fn note(&self, earlier: &MemoryAccess, later: &MemoryAccess, address: usize) {
        let mut sites = [earlier, later].map(|access| (access.stamp.issuer.pe, access.stamp.site));
        sites.sort_unstable();
        let object = self.objects.find(address);
        if self.noted.lock().insert((sites, object.identity())) {
            let _ =
                self.work.send(ReportWork::Pass(Box::new(Finding::new(earlier, later, self.job.pe, object))));
        }
    }

    /// Waits until the findings so far have been shown, and sums them up.
    pub fn conclude(&self) {
        let job = self.job;
        let round = || {
            let key = self.questions.fetch_add(1, Ordering::Relaxed);
            for pe in 0..job.npes {
                let _ = job.messenger.send(pe, ToolHandler::RaceReport.queue(0).header(key), &[]);
            }
            let answer = |pe| job.receive(pe, ToolHandler::RaceProgress.queue(key)).payload;
            let all = (0..job.npes).map(|pe| bytemuck::pod_read_unaligned::<ReportProgress>(&answer(pe)));
            all.fold(ReportProgress::default(), |sum, one| {
                std::array::from_fn(|index| sum[index] + one[index])
            })
        };
        let mut last = ReportProgress::default();
        while let progress = round()
            && progress != last
        {
            last = progress;
        }
        let [_, shown, suppressed] = last;
        if shown > 0 {
            exit::fail_at_exit();
            let more = if suppressed > 0 { format!(", and {suppressed} suppressed") } else { String::new() };
            let hint = if super::instrumentation::is_linked() {
                ""
            } else {
                "; build with `oshcc --races` to check loads and stores too, or if flags are watched with loads"
            };
            let plural = if shown == 1 { "" } else { "s" };
            streams::print_error(&format!("oneside: {shown} data race{plural}{more}{hint}\n"));
        }
    }
}

fn serve(job: &'static Job, queue: &Receiver<ReportWork>, suppressions: &Suppressions) {
    let (mut handled, mut shown, mut suppressed) = (0, HashSet::new(), HashSet::new());
    for work in queue {
        // A broken link is reported by whoever depends on it.
        let _ = match work {
            ReportWork::Answer(pe, key) => {
                if handled > 0 {
                    job.deliver_messages();
                }
                let progress: ReportProgress = [handled, shown.len() as u64, suppressed.len() as u64];
                job.send(pe, ToolHandler::RaceProgress.queue(key), bytemuck::bytes_of(&progress))
            }
            ReportWork::Pass(mut finding) => {
                handled += 1;
                match finding.name_sites(job.pe).or((job.pe != 0).then_some(0)) {
                    Some(pe) => job.send(pe, ToolHandler::RaceReport.queue(0), &finding.to_bytes()),
                    None => {
                        if suppressions.cover(&finding.names()) {
                            suppressed.insert(finding.lines());
                        } else if shown.insert(finding.lines()) {
                            streams::print_error(&finding.to_string());
                        }
                        Ok(())
                    }
                }
            }
        };
    }
}
