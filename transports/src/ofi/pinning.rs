//! How much memory a PE pins, against `ulimit -l`.
//!
//! Providers register their own buffers when they first need them, and then hide a refusal or abort. So the
//! room is proved at start-up, for as many endpoints as may ever open.

use std::ffi::c_int;
use std::fs;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::config::Config;
use super::provider_info::ProviderInfo;
use super::{inbox, staging, variables};

const MIB: usize = 1 << 20;
/// For the device's queues, and for rounding to pages.
const MARGIN: usize = MIB;
/// rxm's pools grow by this many buffers, each with a header of at most this size.
const RXM_GROWTH: usize = 1024;
const RXM_HEADER: usize = 640;
/// The buffers that it posts for each connection, by default.
const RXM_POSTED: usize = 128;
/// Those that hold a peer's packets while the inbox is full: as many as the peer has credit for.
const RXM_UNEXPECTED: usize = 64;
/// A buffer of efa's: the device's largest packet, and a header.
const EFA_BUFFER: usize = 9 << 10;

/// The buffers that a provider registers for each endpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pools {
    /// None that count against the limit.
    None,
    /// rxm's: some to send from, and more with each connection.
    Rxm,
    /// efa's: one for each entry of its queues.
    Efa,
}

/// The size of rxm's buffers, and so of the longest packet on verbs.
pub fn rxm_buffer(frugal: bool) -> usize {
    if frugal { 1280 } else { 8 << 10 }
}

/// The lengths of efa's transmit and receive queues. Its own would pin 100 MiB.
pub fn efa_queues(frugal: bool) -> (usize, usize) {
    if frugal { (128, 128) } else { (512, 1024) }
}

/// The most that this process may pin, if anything limits that.
pub fn limit() -> Option<usize> {
    let most = getrlimit(Resource::Memlock).maximum?;
    // The capability counts only in the first user namespace, which has all the ids.
    let is_exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
        && fs::read_to_string("/proc/self/uid_map").map_or(true, |map| map.contains(&u32::MAX.to_string()));
    (!is_exempt).then_some(most as usize)
}

/// Raises the soft limit to the hard one.
pub fn raise_limit() {
    let limit = getrlimit(Resource::Memlock);
    // A refusal shows when memory is registered.
    let _ = setrlimit(Resource::Memlock, Rlimit { current: limit.maximum, ..limit });
}

/// Whether `ulimit -l` is too low for buffers of the usual size, so that [`Config::frugal`] should be set.
pub fn is_tight(config: &Config) -> bool {
    let (transmit, receive) = efa_queues(false);
    let pools = rxm_pools(rxm_buffer(false), config.npes, 1).max((2 * transmit + receive) * EFA_BUFFER);
    let own = 2 * MIB;
    let need = config.heap.saturating_add(config.statics + pools + own + MARGIN);
    limit().is_some_and(|limit| limit < need.saturating_mul(config.rails))
}

/// Every PE's `endpoints` connect to this PE's first, and this PE's others to theirs.
fn rxm_pools(buffer: usize, npes: usize, endpoints: usize) -> usize {
    let posted = variables::number("FI_OFI_RXM_MSG_RX_SIZE").unwrap_or(RXM_POSTED);
    let first = (npes * (endpoints * posted + RXM_UNEXPECTED)).div_ceil(RXM_GROWTH);
    let others = (endpoints - 1) * (npes * posted).div_ceil(RXM_GROWTH);
    (endpoints + first + others) * RXM_GROWTH * (buffer + RXM_HEADER)
}

impl ProviderInfo {
    /// What the provider will register for so many endpoints.
    pub fn pools(&self, endpoints: usize) -> usize {
        match self.quirks.pools {
            Pools::None => 0,
            Pools::Rxm => rxm_pools(variables::rxm_buffer(&self.config), self.config.npes, endpoints),
            Pools::Efa => endpoints * (self.info.tx().size + self.info.rx().size) * EFA_BUFFER,
        }
    }

    fn buffers(&self, endpoints: usize) -> usize {
        // efa has registered this pool by the time that room is proved for all of them.
        let again = if self.quirks.pools == Pools::Efa { self.info.tx().size * EFA_BUFFER } else { 0 };
        staging::size(self, true)
            + (endpoints - 1) * staging::size(self, false)
            + inbox::size(self)
            + self.pools(endpoints)
            + again
            + MARGIN
    }

    /// Whether the limit allows `rails` like this one, with so many endpoints each.
    pub fn fits(&self, rails: usize, endpoints: usize) -> bool {
        self.pin_limit.is_none_or(|limit| self.need(rails, endpoints) <= limit)
    }

    fn need(&self, rails: usize, endpoints: usize) -> usize {
        self.config.heap.saturating_add(self.config.statics + self.buffers(endpoints)).saturating_mul(rails)
    }

    /// How much must be pinned and how to allow it, if the limit is too low and `code` may be due to that.
    pub fn shortage(&self, code: c_int) -> Option<String> {
        let Config { heap, statics, .. } = self.config;
        // Rails that nobody named are optional.
        let rails = if self.config.domain.is_some() { self.config.rails } else { 1 };
        let is_refusal = matches!(code.abs(), libc::ENOMEM | libc::EPERM | libc::EAGAIN | libc::ENOBUFS);
        let limit = self.pin_limit.filter(|_| is_refusal && !self.fits(rails, 1))?;
        let [heap, statics, buffers] = [heap, statics, self.buffers(1)].map(|bytes| bytes.div_ceil(MIB));
        let need = rails * (heap + statics + buffers);
        Some(format!(
            "each PE needs to pin {need} MiB (heap {heap}, static data {statics}, buffers {buffers}{}), but \
             `ulimit -l` is {} KiB; raise it to {} or to unlimited (LimitMEMLOCK under systemd), or lower \
             SHMEM_SYMMETRIC_SIZE",
            if rails > 1 { format!(", on each of {rails} rails") } else { String::new() },
            limit >> 10,
            need << 10,
        ))
    }
}
