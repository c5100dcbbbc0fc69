//! The open fabric and domain, with the one address vector and the one completion queue that every
//! endpoint shares.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::{ptr, slice};

use super::config::Selection;
use super::handle::Fid;
use super::pinning::Pools;
use super::provider_info::ProviderInfo;
use super::quirks::Wake;
use super::{retransmit, starvation, sys};
use crate::{Error, Result};

/// What one look at the completion queue found.
pub enum Reading<'a> {
    Entries(&'a [sys::fi_cq_data_entry]),
    Failure(sys::fi_cq_err_entry),
}

/// The objects that outlive all endpoints and regions. Fields close in order.
pub struct Domain {
    pub queue: Fid<sys::fid_cq>,
    pub addresses: Fid<sys::fid_av>,
    pub handle: Fid<sys::fid_domain>,
    pub fabric: Fid<sys::fid_fabric>,
    pub provider_info: ProviderInfo,
}

impl Domain {
    /// Call it under a shield.
    pub fn open(provider_info: ProviderInfo) -> Result<Self> {
        // Such a port opens, and then reaches nobody.
        if provider_info.info.is_link_local()
            && !provider_info.selection.software
            && provider_info.config.domain.is_none()
        {
            return Err(provider_info.cannot("use a link-local address")(libc::EADDRNOTAVAIL));
        }
        let fabric = provider_info
            .library
            .open_fabric(&provider_info.info)
            .map_err(provider_info.cannot("open the fabric"))?;
        // SAFETY: the fabric is open, and was opened from the same `info`.
        let handle = unsafe {
            Fid::open(|out| {
                call!(fabric.get(), ops.domain(fabric.get(), provider_info.info.raw(), out, ptr::null_mut()))
            })
        }
        .map_err(provider_info.cannot("open the domain"))?;
        if provider_info.quirks.retransmits {
            // SAFETY: only gni's row says so.
            unsafe { retransmit::set_limit(&handle, provider_info.config.retransmits) }
                .map_err(provider_info.cannot("set its limit on retransmissions"))?;
        }

        let mut table: sys::fi_av_attr = sys::fi_av_attr {
            type_: sys::FI_AV_TABLE,
            count: provider_info.config.npes,
            ..Default::default()
        };
        // SAFETY: the domain is open, and the attributes outlive the call.
        let addresses = unsafe {
            Fid::open(|out| call!(handle.get(), ops.av_open(handle.get(), &mut table, out, ptr::null_mut())))
        }
        .map_err(provider_info.cannot("open an address vector"))?;

        let open_queue = |wait_obj| {
            let mut wanted = sys::fi_cq_attr {
                size: provider_info.quirks.queue_size,
                format: sys::FI_CQ_FORMAT_DATA,
                wait_obj,
                ..Default::default()
            };
            // SAFETY: the domain is open, and the attributes outlive the call.
            unsafe {
                Fid::open(|out| {
                    call!(handle.get(), ops.cq_open(handle.get(), &mut wanted, out, ptr::null_mut()))
                })
            }
        };
        let queue = open_queue(match provider_info.quirks.wake {
            Wake::Nap => sys::FI_WAIT_NONE,
            Wake::Descriptor => sys::FI_WAIT_FD,
            Wake::Sockets => sys::FI_WAIT_POLLFD,
        })
        .or_else(|_| open_queue(sys::FI_WAIT_NONE))
        .map_err(provider_info.cannot("open a completion queue"))?;
        Ok(Self { queue, addresses, handle, fabric, provider_info })
    }

    /// Advances the provider, and takes what has completed.
    pub fn read<'a>(&self, space: &'a mut [MaybeUninit<sys::fi_cq_data_entry>]) -> Result<Reading<'a>> {
        let queue = self.queue.get();
        // SAFETY: the queue is open, and was given the format of `space`.
        let mut count = unsafe { call!(queue, ops.read(queue, space.as_mut_ptr().cast(), space.len())) };
        if count == -(sys::FI_EAVAIL as isize) {
            // The entry grew in later versions; the second one is room for that.
            let mut failure: [sys::fi_cq_err_entry; 2] = Default::default();
            // SAFETY: the queue is open, and the entry is zeroed, so it lends no buffer for error data.
            count = unsafe { call!(queue, ops.readerr(queue, failure.as_mut_ptr(), 0)) };
            if count > 0 {
                return Ok(Reading::Failure(failure[0]));
            }
        }
        match usize::try_from(count) {
            // SAFETY: the provider has filled that many entries.
            Ok(count) => Ok(Reading::Entries(unsafe { slice::from_raw_parts(space.as_ptr().cast(), count) })),
            Err(_) if count == -sys::FI_EAGAIN as isize => Ok(Reading::Entries(&[])),
            Err(_) => Err(self.broken("read the completion queue", count as c_int)),
        }
    }

    /// The error for a failure that no one peer caused.
    pub fn broken(&self, step: &str, code: c_int) -> Error {
        let provider_info = &self.provider_info;
        if starvation::is_shortage(code) {
            return starvation::error(provider_info, code);
        }
        Error::Broken(format!(
            "provider {} could not {step}: {}",
            provider_info.selection.provider,
            provider_info.library.describe(code)
        ))
    }
}

impl ProviderInfo {
    /// Makes the error for a step of setting up.
    pub fn cannot(&self, step: &str) -> impl FnOnce(c_int) -> Error {
        move |code| {
            let advice = self.shortage(code).unwrap_or_else(|| match code.abs() {
                libc::EMFILE | libc::ENFILE => starvation::descriptor_advice(),
                libc::ENOMEM if self.selection.pins_memory => "lower SHMEM_SYMMETRIC_SIZE, or raise `ulimit -l`".into(),
                sys::FI_ENODATA | libc::EADDRNOTAVAIL if self.quirks.pools == Pools::Rxm => {
                    "check that the port has an IP address, or select another with SHMEM_OFI_DOMAIN".into()
                }
                _ => "FI_LOG_LEVEL=warn shows its reason, and SHMEM_OFI_PROVIDER or SHMEM_OFI_DOMAIN selects another"
                    .into(),
            });
            let Selection { provider, domain, .. } = &self.selection;
            let why = self.library.describe(code);
            Error::Setup(format!("provider {provider} could not {step} on {domain}: {why}; {advice}"))
        }
    }
}
