//! The open fabric and domain, with the one address vector that every endpoint shares.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::AtomicU64;

use super::config::Selection;
use super::handle::Fid;
use super::pinning::Pools;
use super::provider_info::ProviderInfo;

use super::{retransmit, starvation, sys};
use crate::{Result, TransportError};

/// The objects that outlive all endpoints and regions. Fields close in order.
pub struct Domain {
    pub addresses: Fid<sys::fid_av>,
    pub handle: Fid<sys::fid_domain>,
    pub fabric: Fid<sys::fid_fabric>,
    pub provider_info: ProviderInfo,
    /// How many keys local buffers have been given.
    pub local_keys: AtomicU64,
}

// SAFETY: nothing in it changes once the PEs have connected. There is more than one transmit context, and so more
// than one caller at a time, only where the provider has granted `FI_THREAD_COMPLETION` or more.
unsafe impl Sync for Domain {}

impl Domain {
    /// Call it under an `EnvSignalGuard`.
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

        Ok(Self { addresses, handle, fabric, provider_info, local_keys: 0.into() })
    }

    /// The error for a failure that no one peer caused.
    pub fn broken(&self, step: &str, code: c_int) -> TransportError {
        let provider_info = &self.provider_info;
        if starvation::is_shortage(code) {
            return starvation::error(provider_info, code);
        }
        TransportError::Broken(format!(
            "provider {} could not {step}: {}",
            provider_info.selection.provider,
            provider_info.library.describe(code)
        ))
    }
}

impl ProviderInfo {
    /// Makes the error for a step of setting up.
    pub fn cannot(&self, step: &str) -> impl FnOnce(c_int) -> TransportError {
        move |code| {
            let advice = self.shortage(code).unwrap_or_else(|| match code.abs() {
                libc::EMFILE | libc::ENFILE => starvation::descriptor_advice(),
                libc::ENOMEM if self.selection.pins_memory => "lower SHMEM_SYMMETRIC_SIZE, or raise `ulimit -l`".into(),
                sys::FI_ENODATA | libc::EADDRNOTAVAIL | libc::ENODEV if self.quirks.pools == Pools::Rxm => {
                    "check that the port has an IP address, or select another with SHMEM_OFI_DOMAIN".into()
                }
                _ => "FI_LOG_LEVEL=warn shows its reason, and SHMEM_OFI_PROVIDER or SHMEM_OFI_DOMAIN selects another"
                    .into(),
            });
            let Selection { provider, domain, .. } = &self.selection;
            let why = self.library.describe(code);
            TransportError::Setup(format!(
                "provider {provider} could not {step} on {domain}: {why}; {advice}"
            ))
        }
    }
}
