//! Decides whether a PE's end fails the job, and with what status and message.
//!
//! Makes no system calls. A verdict does not depend on whether a PE exits before or after the
//! others come to need it.

use std::time::Duration;

use super::processes::End;
use super::signals;

/// Time for the other PEs to exit by themselves, and so to flush their output.
pub(super) const EXIT_GRACE: Duration = Duration::from_millis(500);

/// Why a job ends early.
#[derive(Debug, PartialEq)]
pub(super) struct JobFailure {
    pub(super) status: i32,
    pub(super) message: String,
    /// How long the PEs have before they are killed.
    pub(super) grace: Duration,
}

#[derive(Clone, Copy, Default)]
struct PeStatus {
    active: bool,
    activations: u64,
}

pub(super) struct ExitRules {
    pes: Vec<PeStatus>,
    /// The most activations of any PE.
    most: u64,
    /// PEs and their statuses, in order of exit.
    exits: Vec<(usize, i32)>,
    require_init: bool,
}

impl ExitRules {
    pub(super) fn new(pes: usize, require_init: bool) -> Self {
        Self { pes: vec![PeStatus::default(); pes], most: 0, exits: Vec::new(), require_init }
    }

    pub(super) fn set_active(&mut self, pe: usize, active: bool) {
        let state = &mut self.pes[pe];
        state.activations += u64::from(active && !state.active);
        state.active = active;
        self.most = self.most.max(state.activations);
    }

    /// Judges the end of `pe`. `in_session` says that it began PMI and did not finalize it.
    pub(super) fn ended(&mut self, pe: usize, end: End, in_session: bool) -> Option<JobFailure> {
        let at_once = |status, message| Some(JobFailure { status, message, grace: Duration::ZERO });
        let status = match end {
            End::Exited(status) => status,
            End::Killed(signal) => {
                return at_once(128 + signal, format!("PE {pe} was killed by {}", signals::name(signal)));
            }
            End::Unknown => {
                return at_once(
                    1,
                    format!("the status of PE {pe} was lost; do not ignore SIGCHLD or wait for every child"),
                );
            }
        };
        self.exits.push((pe, status));
        match self.pes[pe] {
            PeStatus { active: true, .. } => Some(left(pe, status, "without calling shmem_finalize")),
            PeStatus { activations: 0, .. } if self.require_init => {
                Some(left(pe, status, "without calling shmem_init"))
            }
            // An MPI rank sends no notices, and its peers may wait for it where we cannot see.
            PeStatus { activations: 0, .. } if in_session && status != 0 => {
                Some(left(pe, status, "without finalizing"))
            }
            _ => None,
        }
    }

    /// Finds a PE that has exited although others need it. `awaited` says whether a barrier does.
    pub(super) fn deserter(&self, awaited: impl Fn(usize) -> bool) -> Option<JobFailure> {
        self.exits.iter().find_map(|&(pe, status)| {
            let how = match self.pes[pe].activations {
                0 if self.most > 0 => "without calling shmem_init, which other PEs called",
                count if count < self.most => "while other PEs called shmem_init again",
                _ if awaited(pe) => "while other PEs wait for it in shmem_init or a PMI barrier",
                _ => return None,
            };
            Some(left(pe, status, how))
        })
    }

    /// The first PE to exit with a status other than 0, and that status.
    pub(super) fn first_error(&self) -> Option<(usize, i32)> {
        self.exits.iter().copied().find(|&(_, status)| status != 0)
    }
}

fn left(pe: usize, status: i32, how: &str) -> JobFailure {
    JobFailure {
        status: status.max(1),
        message: format!("PE {pe} exited with status {status} {how}"),
        grace: EXIT_GRACE,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deserter_is_found_whichever_happens_first() {
        for exit_first in [true, false] {
            let mut rules = ExitRules::new(2, false);
            if !exit_first {
                rules.set_active(0, true);
            }
            assert_eq!(rules.ended(1, End::Exited(0), false), None);
            if exit_first {
                assert_eq!(rules.deserter(|_| false), None);
                rules.set_active(0, true);
            }
            let failure = rules.deserter(|_| false).unwrap();
            assert_eq!(failure.status, 1);
            assert!(failure.message.starts_with("PE 1 exited with status 0 without calling shmem_init"));
        }
    }
}
