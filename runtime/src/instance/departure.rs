//! A PE that exits without finalizing. It waits for the others to finish, unless they turn out to wait for it.
//!
//! It tells PE 0, and stays out of every collective. PE 0 then asks all PEs what they are doing, again and
//! again. Once each has left or is in its last finalize, those that have left finalize too. If instead one
//! needs a PE that has left, or none can go on, the job ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use oneside_process::thread;
use oneside_transports::message::{QueueId, Selector};
use parking_lot::{Condvar, Mutex};

use crate::error::Result;
use crate::job::stall::{self, Stall};
use crate::job::{HandlerNumber, Job, WaitReason, WaitRole, exit};
use crate::tag::fingerprint;
use crate::team::RawTeam;

const COORDINATOR: usize = 0;
const DEPARTURE: QueueId = HandlerNumber::Departure.queue(0);
const INQUIRY: QueueId = HandlerNumber::Inquiry.queue(0);
const ANSWER: QueueId = HandlerNumber::InquiryAnswer.queue(0);
const RELEASE: QueueId = HandlerNumber::Release.queue(0);

/// The pause before the first inquiry. Each is twice the last, up to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// How long a stall must last: if it is certain on one node, and otherwise. Over a network, what would end it
/// may still be on its way.
const CERTAIN_STALL: Duration = Duration::from_millis(500);
const DOUBTFUL_STALL: Duration = Duration::from_secs(5);
/// A PE that has failed says so after this long: a loop of plain loads that waits for it looks like work.
const NOTICE: Duration = Duration::from_secs(10);

/// What a PE says as it leaves.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Departure {
    /// That of its process.
    pub status: i32,
    /// 1 if its program has no other way to finish, so that only a certain stall counts against it.
    pub is_customary: u32,
}

/// A PE's answer to an inquiry.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct PeState {
    /// 1 if it has left, or is in its last finalize.
    is_finishing: u64,
    /// The collectives that it has begun on the team of all PEs.
    collectives: u64,
    stall: u64,
    digest: u64,
    /// A wait that needs a PE which has left, or 0, and that PE.
    lost_wait: u64,
    lost: u64,
}

/// This PE's part in the protocol.
pub struct Departures {
    job: &'static Job,
    world: Arc<RawTeam>,
    finishing: AtomicBool,
    /// On the coordinator: those that have left.
    departed: Mutex<BTreeMap<usize, Departure>>,
    all_departed: Condvar,
    /// Changed under the lock of `departed`.
    released: AtomicBool,
}

impl Departures {
    /// Comes once, before this PE's first collective.
    pub fn start(world: &Arc<RawTeam>) -> &'static Self {
        let this: &Self = Box::leak(Box::new(Self {
            job: world.job,
            world: Arc::clone(world),
            finishing: AtomicBool::new(false),
            departed: Mutex::default(),
            all_departed: Condvar::new(),
            released: AtomicBool::new(false),
        }));
        this.job
            .messenger
            .register(DEPARTURE.handler, |message| this.note_departure(message.source, &message.payload));
        this.job.messenger.register(INQUIRY.handler, |message| this.answer_inquiry(message.payload));
        this
    }

    /// Says whether this PE is in its last finalize, or past it.
    pub fn set_finishing(&self, finishing: bool) {
        self.finishing.store(finishing, Ordering::SeqCst);
    }
}

fn in_background(role: &str, work: impl FnOnce() + Send + 'static) {
    if let Err(cause) = thread::spawn(role, work) {
        exit::fail("exit", oneside_transports::TransportError::no_thread(cause));
    }
}

impl Departures {
    /// Leaves, and waits until every PE is ready to finalize. False if the job is ending instead.
    pub fn depart(&self, departure: Departure) -> Result<bool> {
        self.job.deliver_messages();
        self.set_finishing(true);
        self.job.send(COORDINATOR, DEPARTURE, bytemuck::bytes_of(&departure))?;
        let mut notice = Some(Instant::now() + NOTICE).filter(|_| departure.status != 0);
        let reason = WaitReason { role: WaitRole::Departed, ..self.job.for_message(Some(COORDINATOR)) };
        Ok(self.job.wait(reason, || {
            if notice.take_if(|due| *due <= Instant::now()).is_some() {
                self.job.say(format!(
                    "{}, and waits for the other PEs to finish",
                    exit::describe_departure(departure.status)
                ));
            }
            let released = self.job.messenger.take(RELEASE, Selector::default()).is_some();
            (released || exit::is_ending()).then_some(released)
        }))
    }

    /// On the coordinator: `pe` has left.
    fn note_departure(&'static self, pe: usize, message: &[u8]) {
        let Ok(departure) = bytemuck::try_pod_read_unaligned(message) else { return };
        let mut departed = self.departed.lock();
        departed.insert(pe, departure);
        if self.released.load(Ordering::Relaxed) {
            in_background("depart", move || {
                self.release([pe]).unwrap_or_else(|error| exit::fail("exit", error))
            });
        } else if departed.len() == 1 {
            in_background("depart", || self.coordinate().unwrap_or_else(|error| exit::fail("exit", error)));
        }
        if departed.len() == self.job.npes {
            self.all_departed.notify_one();
        }
    }

    /// The coordinator asks what this PE is doing, and lists the PEs that have left.
    fn answer_inquiry(&'static self, message: Vec<u8>) {
        self.job.alert();
        in_background("depart", move || {
            let departed = message.as_chunks().0.iter().map(|&pe| usize::from_ne_bytes(pe)).collect();
            self.job.deliver_messages();
            let finding = stall::inquire(departed);
            let (lost_wait, lost) = finding.lost.unwrap_or_default();
            // Read first: a PE that is seen not to be finishing had not begun the syncs of its finalize.
            let collectives = self.world.entered.load(Ordering::SeqCst);
            let answer = PeState {
                is_finishing: self.finishing.load(Ordering::SeqCst).into(),
                collectives,
                stall: finding.stall as u64,
                digest: fingerprint((
                    finding.digest,
                    self.job.network.as_ref().map(|network| network.transfers()),
                )),
                lost_wait,
                lost: lost as u64,
            };
            // A broken transport is reported by whoever depends on it.
            let _ = self.job.send(COORDINATOR, ANSWER, bytemuck::bytes_of(&answer));
        });
    }

    fn inquire(&self, departed: &BTreeMap<usize, Departure>) -> Result<Vec<PeState>> {
        let list: Vec<_> = departed.keys().copied().collect();
        (0..self.job.npes).try_for_each(|pe| self.job.send(pe, INQUIRY, bytemuck::cast_slice(&list)))?;
        let answer =
            |pe| bytemuck::try_pod_read_unaligned(&self.job.receive(pe, ANSWER).payload).unwrap_or_default();
        Ok((0..self.job.npes).map(answer).collect())
    }

    fn coordinate(&self) -> Result<()> {
        let (mut pause, mut history) = (FIRST_PAUSE, AnswerHistory::new(self.job.network.is_none()));
        loop {
            let departed = {
                let mut departed = self.departed.lock();
                self.all_departed.wait_while_for(&mut departed, |all| all.len() < self.job.npes, pause);
                departed.clone()
            };
            pause = LONGEST_PAUSE.min(2 * pause);
            if departed.len() == self.job.npes {
                break;
            }
            let answers = self.inquire(&departed)?;
            if answers.iter().all(|answer| answer.is_finishing == 1) {
                break;
            }
            if let Some(Loss { lost, waiting }) = history.find_loss(&departed, answers, Instant::now()) {
                let status = departed[&lost].status;
                let what = exit::describe_departure(status);
                exit::end_for_loss(
                    status,
                    &format!("oneside: PE {lost} {what}, while PE {waiting} waits for it"),
                );
            }
        }
        let departed: Vec<_> = {
            let departed = self.departed.lock();
            self.released.store(true, Ordering::Relaxed);
            departed.keys().copied().collect()
        };
        self.release(departed)
    }

    fn release(&self, pes: impl IntoIterator<Item = usize>) -> Result<()> {
        pes.into_iter().try_for_each(|pe| self.job.send(pe, RELEASE, &[]))
    }
}

#[derive(Debug, PartialEq)]
struct Loss {
    lost: usize,
    waiting: usize,
}

/// The last answers, and since when they have shown the same stall.
struct AnswerHistory {
    one_node: bool,
    answers: Vec<PeState>,
    since: Option<Instant>,
}

impl AnswerHistory {
    fn new(one_node: bool) -> Self {
        Self { one_node, answers: Vec::new(), since: None }
    }

    fn find_loss(
        &mut self,
        departed: &BTreeMap<usize, Departure>,
        answers: Vec<PeState>,
        now: Instant,
    ) -> Option<Loss> {
        let earlier = std::mem::replace(&mut self.answers, answers);
        let answers = &self.answers;
        let running = || answers.iter().enumerate().filter(|(_, answer)| answer.is_finishing == 0);
        let first = *departed.keys().min_by_key(|&&pe| answers[pe].collectives)?;
        let needs_departed = |(waiting, answer): (usize, &PeState)| {
            // A wait that is seen twice has looked again since all that the PE sent before it left has arrived.
            let is_stuck = answer.lost_wait != 0
                && earlier.get(waiting).is_some_and(|was| was.lost_wait == answer.lost_wait);
            let lost = if is_stuck { answer.lost as usize } else { first };
            (is_stuck || answer.collectives > answers[first].collectives).then_some(Loss { lost, waiting })
        };
        if let Some(loss) = running().find_map(needs_departed) {
            return Some(loss);
        }

        let stall = answers.iter().map(|answer| answer.stall).min()?;
        let is_same = earlier.iter().map(|was| was.digest).eq(answers.iter().map(|answer| answer.digest));
        self.since = self.since.filter(|_| is_same).or(Some(now)).filter(|_| stall != Stall::None as u64);
        let is_certain = stall == Stall::Certain as u64;
        // A failure is the likeliest cause.
        let (&lost, departure) = departed.iter().min_by_key(|(_, departure)| departure.status == 0)?;
        let patience = if is_certain && self.one_node { CERTAIN_STALL } else { DOUBTFUL_STALL };
        let counts = is_certain || departure.status != 0 || departure.is_customary == 0;
        (counts && now - self.since? >= patience).then_some(Loss { lost, waiting: running().next()?.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOSS: Option<Loss> = Some(Loss { lost: 1, waiting: 0 });

    /// PE 1 has left. PE 0 gives `answer(round)` every 100 ms; when is the loss found, within a minute?
    fn found_after(departure: Departure, one_node: bool, answer: impl Fn(u64) -> PeState) -> Option<u64> {
        let (mut history, start) = (AnswerHistory::new(one_node), Instant::now());
        let gone =
            PeState { is_finishing: 1, collectives: 5, stall: Stall::Certain as u64, ..PeState::default() };
        (0..600).find_map(|round| {
            let now = start + Duration::from_millis(100 * round);
            let loss = history.find_loss(&[(1, departure)].into(), vec![answer(round), gone], now);
            loss.is_some().then(|| assert_eq!(loss, LOSS)).map(|()| 100 * round)
        })
    }

    #[test]
    fn a_loss_takes_as_long_to_find_as_it_is_doubtful() {
        let plain = Departure { status: 0, is_customary: 0 };
        let stalled = |stall| move |_| PeState { stall: stall as u64, collectives: 5, ..PeState::default() };
        assert_eq!(found_after(plain, true, |_| PeState { collectives: 6, ..PeState::default() }), Some(0));
        assert_eq!(
            found_after(plain, true, |_| PeState { lost_wait: 9, lost: 1, ..PeState::default() }),
            Some(100)
        );
        assert_eq!(found_after(plain, true, stalled(Stall::Certain)), Some(500));
        assert_eq!(found_after(plain, false, stalled(Stall::Certain)), Some(5000));
        assert_eq!(found_after(plain, true, stalled(Stall::Likely)), Some(5000));
        assert_eq!(found_after(Departure { status: 0, is_customary: 1 }, true, stalled(Stall::Likely)), None);
        assert_eq!(
            found_after(Departure { status: 3, is_customary: 1 }, true, stalled(Stall::Likely)),
            Some(5000)
        );
    }

    #[test]
    fn a_pe_that_gets_on_is_left_alone() {
        let failed = Departure { status: 3, is_customary: 0 };
        let certain = Stall::Certain as u64;
        assert_eq!(found_after(failed, true, |_| PeState::default()), None);
        assert_eq!(
            found_after(failed, true, |round| PeState {
                stall: certain,
                digest: round / 4,
                ..PeState::default()
            }),
            None
        );
        assert_eq!(
            found_after(failed, true, |round| PeState {
                lost_wait: round + 1,
                lost: 1,
                ..PeState::default()
            }),
            None
        );
    }
}
