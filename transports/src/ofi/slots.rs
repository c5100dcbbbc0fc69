//! The bounded pool of transmit contexts.
//!
//! A slot is an endpoint, bound to an STX where the provider has them. Slot 0 is the one that peers
//! address; it sends the packets and carries every port that has no slot to itself. The others open when a
//! private port first needs them, and stay open, since closing one would cut its connections.

use std::ffi::{c_int, c_void};
use std::ptr;

use super::counts::VerbCounts;
use super::domain::Domain;
use super::handle::{Fid, status};
use super::provider_info::ProviderInfo;
use super::quirks::Receive;
use super::signal_guard::EnvSignalGuard;
use super::sys;
use crate::Result;

/// The slot that is always open.
pub const MAIN: usize = 0;

/// Fields close in order.
struct TxContext {
    endpoint: Fid<sys::fid_ep>,
    _stx: Option<Fid<sys::fid_stx>>,
    taken: bool,
}

pub struct TxContexts {
    open: Vec<TxContext>,
    limit: usize,
}

impl TxContexts {
    /// Opens the main slot. Call it under a shield.
    ///
    /// # Safety
    /// The result is dropped before `domain`.
    pub unsafe fn open(domain: &Domain, counts: &mut VerbCounts) -> Result<Self> {
        // SAFETY: the slot is dropped with the result.
        let main = unsafe { TxContext::open(domain, true, counts) }?;
        Ok(Self {
            open: vec![TxContext { taken: true, ..main }],
            limit: domain.provider_info.selection.slots,
        })
    }

    pub fn endpoint(&self, slot: usize) -> &Fid<sys::fid_ep> {
        &self.open[slot].endpoint
    }

    /// Opens no more than `most` slots.
    pub fn limit_to(&mut self, most: usize) {
        self.limit = self.limit.min(most);
    }

    /// A slot for one port alone, or else the main one.
    ///
    /// # Safety
    /// `domain` is the one in which the main slot was opened.
    pub unsafe fn take(&mut self, domain: &Domain, counts: &mut VerbCounts) -> usize {
        if self.open.len() < self.limit && self.open.iter().all(|slot| slot.taken) {
            let _shield = EnvSignalGuard::raise();
            // SAFETY: the slot is dropped with `self`, and so before that domain.
            match unsafe { TxContext::open(domain, false, counts) } {
                Ok(slot) => self.open.push(slot),
                // Hardware shares its contexts among a node's PEs, and tells of the limit only by refusing.
                Err(_) => self.limit = self.open.len(),
            }
        }
        let slot = self.open.iter().position(|slot| !slot.taken).unwrap_or(MAIN);
        self.open[slot].taken = true;
        slot
    }

    pub fn give_back(&mut self, slot: usize) {
        self.open[slot].taken = slot == MAIN;
    }

    /// The address at which peers reach this PE.
    pub fn address(&self, provider_info: &ProviderInfo) -> Result<Vec<u8>> {
        let main = self.endpoint(MAIN);
        let mut address: Vec<u8> = vec![0; u8::MAX.into()];
        let mut len = address.len();
        // SAFETY: the endpoint is open, and `len` is the room in `address`.
        status(unsafe { call!(main.get(), cm.getname(main.fid(), address.as_mut_ptr().cast(), &mut len)) })
            .map_err(provider_info.cannot("name its endpoint"))?;
        address.truncate(len);
        Ok(address)
    }
}

impl TxContext {
    /// # Safety
    /// The result is dropped before `domain`.
    unsafe fn open(domain: &Domain, main: bool, counts: &mut VerbCounts) -> Result<Self> {
        let provider_info = &domain.provider_info;
        let parent = domain.handle.get();
        let mut info = provider_info.info.clone();
        let mut stx: Option<Fid<sys::fid_stx>> = None;
        if provider_info.selection.stx {
            // SAFETY: the domain is open, and the attributes outlive the call. The one that is set is a count.
            let opened = unsafe {
                // `FI_SHARED_CONTEXT`, which bindgen cannot evaluate.
                info.endpoint_mut().tx_ctx_cnt = usize::MAX;
                Fid::open(|out| call!(parent, ops.stx_ctx(parent, info.tx_mut(), out, ptr::null_mut())))
            };
            stx = Some(opened.map_err(provider_info.cannot("open a shared transmit context"))?);
        }
        // SAFETY: the domain is open, and `info` is a copy of the one that it was opened from.
        let endpoint =
            unsafe { Fid::open(|out| call!(parent, ops.endpoint(parent, info.raw(), out, ptr::null_mut()))) }
                .map_err(provider_info.cannot("open an endpoint"))?;
        // SAFETY: all are the domain's, which outlives the slot, and a slot closes its endpoint before its STX.
        unsafe {
            if let Some(stx) = &stx {
                endpoint.bind(stx, 0).map_err(provider_info.cannot("bind a shared transmit context"))?;
            }
            endpoint.bind(&domain.addresses, 0).map_err(provider_info.cannot("bind the address vector"))?;
            endpoint
                .bind(&domain.queue, sys::FI_SEND | sys::FI_RECV)
                .map_err(provider_info.cannot("bind the completion queue"))?;
        }
        if main && provider_info.receive() != Receive::Plain {
            // With less room than a packet may need, providers write past the end of the buffer.
            let room = provider_info.max_packet();
            let (level, option) = (sys::FI_OPT_ENDPOINT as c_int, sys::FI_OPT_MIN_MULTI_RECV as c_int);
            let value: *const c_void = (&raw const room).cast();
            // SAFETY: the endpoint is open, and this option is a `size_t`.
            status(unsafe {
                call!(endpoint.get(), ops.setopt(endpoint.fid(), level, option, value, size_of::<usize>()))
            })
            .map_err(provider_info.cannot("set the least room in a receive buffer"))?;
        }
        endpoint.enable().map_err(provider_info.cannot("enable an endpoint"))?;
        counts.stx_opened += u64::from(stx.is_some());
        counts.endpoints_opened += 1;
        Ok(Self { endpoint, _stx: stx, taken: false })
    }
}
