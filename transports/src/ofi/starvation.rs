//! Notices a provider that has run out of descriptors or of pinned memory.
//!
//! It tells of neither: a connection that it cannot make is only busy for ever, and one that it cannot accept
//! looks like a dead PE to the other side.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use oneside_process::descriptors;
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

use super::engine::{FabricState, failed};
use super::operation::RmaRequest;
use super::provider_info::ProviderInfo;

use crate::transport::Post;
use crate::{Result, TransportError};

/// How long a shortage may last, since the program may be about to give something back.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a context waits for a connection of its own.
const CONNECTING: Duration = Duration::from_secs(2);

/// Why a connection has been busy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BusyCause {
    /// Not for long.
    Brief,
    /// For longer than a connection should take.
    Long,
    /// For want of this `errno`'s resource.
    Starved { errno: c_int, is_lasting: bool },
}

pub struct Starvation {
    /// Since when each peer has been busy, and for want of what.
    busy: FxHashMap<usize, (Instant, Option<c_int>)>,
    refusals: u32,
    /// The first and the last of the latest run of refused descriptors.
    refused: Option<(Instant, Instant)>,
}

impl Starvation {
    pub fn new() -> Self {
        Self { busy: FxHashMap::default(), refusals: descriptors::refusals(), refused: None }
    }

    #[inline]
    pub fn accepted(&mut self, pe: usize) {
        if !self.busy.is_empty() {
            self.busy.remove(&pe);
        }
    }

    /// The provider has just said that it is busy. `errno` still has the reason, if a system call gave one.
    pub fn busy(&mut self, pe: usize) -> BusyCause {
        // SAFETY: it is this thread's own.
        let errno = Some(unsafe { libc::__errno_location().replace(0) }).filter(|&errno| is_shortage(errno));
        let now = Instant::now();
        let entry = self.busy.entry(pe).or_insert((now, errno));
        if entry.1 != errno {
            *entry = (now, errno);
        }
        match errno {
            Some(errno) => BusyCause::Starved { errno, is_lasting: now - entry.0 >= PATIENCE },
            None if now - entry.0 >= CONNECTING => BusyCause::Long,
            None => BusyCause::Brief,
        }
    }

    /// Whether the provider has been asking for a descriptor in vain for too long.
    #[inline]
    pub fn lacks_descriptors(&mut self) -> bool {
        self.refusals != descriptors::refusals() && self.note_refusals() >= PATIENCE
    }

    /// Whether it has done so a moment ago, which explains whatever failed since.
    fn lacked_descriptors(&mut self) -> bool {
        self.lacks_descriptors() || self.refused.is_some_and(|(_, last)| last.elapsed() < PATIENCE)
    }

    #[cold]
    fn note_refusals(&mut self) -> Duration {
        let now = Instant::now();
        let first = self.refused.filter(|&(_, last)| now - last < PATIENCE).map_or(now, |(first, _)| first);
        (self.refusals, self.refused) = (descriptors::refusals(), Some((first, now)));
        now - first
    }
}

impl FabricState {
    /// `pe` has been sent something that a packet by another endpoint could overtake.
    #[inline]
    pub(super) fn note_unconfirmed(&mut self, pe: usize) {
        if !self.is_main {
            self.unconfirmed.insert(pe);
        }
    }

    /// What comes of an operation that the provider did not take. There is a `stall` if it was only busy.
    pub(super) fn refused(
        &mut self,
        request: &RmaRequest,
        code: c_int,
        stall: Option<BusyCause>,
    ) -> Result<Post> {
        let pe = request.pe;
        // With nothing in flight to the peer, a change of endpoint keeps the order.
        if !self.is_main
            && !self.is_mid_transfer
            && stall != Some(BusyCause::Brief)
            && !self.has_in_flight(pe)
            && !self.unconfirmed.contains(&pe)
        {
            self.starvation.accepted(pe);
            self.detours.insert(pe);
            self.tickets.withdraw();
        } else if let Some(BusyCause::Starved { errno, is_lasting: true }) = stall
            && !self.has_in_flight(pe)
        {
            return Err(error(&self.domain.provider_info, errno));
        } else if stall.is_none() {
            self.counts.failed += 1;
            let cause = self.domain.provider_info.library.describe(code);
            return Err(self.own_fault(code).unwrap_or_else(|| failed(request, cause)));
        }
        self.counts.busy += 1;
        Ok(Post::Busy)
    }

    /// The error, if a failure with this code is due to a shortage on this PE and not to a peer.
    pub fn own_fault(&mut self, code: c_int) -> Option<TransportError> {
        let lack = self.starvation.lacked_descriptors().then_some(libc::EMFILE);
        lack.or(is_shortage(code).then_some(code)).map(|code| error(&self.domain.provider_info, code))
    }
}

/// Whether a code of either sign means that this PE is short of something.
pub fn is_shortage(code: c_int) -> bool {
    matches!(code.abs(), libc::EMFILE | libc::ENFILE | libc::ENOMEM)
}

/// What to do about running out of descriptors.
pub fn descriptor_advice() -> String {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    format!(
        "this PE has run out of file descriptors (too many open files): `ulimit -n` is {limit}; raise it, or \
         fs.file-max if the whole node has run out"
    )
}

/// The error for a shortage while the job runs.
pub fn error(provider_info: &ProviderInfo, code: c_int) -> TransportError {
    let advice = match (code.abs(), provider_info.pin_limit) {
        (libc::ENOMEM, Some(limit)) => provider_info.shortage(code).unwrap_or_else(|| {
            format!("this PE cannot pin more memory: `ulimit -l` is {} KiB; raise it", limit >> 10)
        }),
        (libc::ENOMEM, None) if provider_info.selection.pins_memory => {
            "this PE cannot pin more memory; check `ulimit -l`, and the node's free memory".into()
        }
        (libc::ENOMEM, None) => "this PE has run out of memory; check `ulimit -v` and the node's".into(),
        _ => descriptor_advice(),
    };
    TransportError::Starved(format!(
        "provider {} cannot go on, since {advice}",
        provider_info.selection.provider
    ))
}
