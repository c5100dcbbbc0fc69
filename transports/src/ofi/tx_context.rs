//! One endpoint, with its shared transmit context if the provider has them, and its completion queue.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use super::counts::VerbCounts;
use super::domain::Domain;
use super::handle::{Fid, status};
use super::provider_info::ProviderInfo;
use super::quirks::{Receive, Wake};
use super::sys;
use crate::Result;

/// Fields close in order.
pub struct TxContext {
    pub endpoint: Fid<sys::fid_ep>,
    _stx: Option<Fid<sys::fid_stx>>,
    pub queue: Fid<sys::fid_cq>,
}

/// What one look at the completion queue found.
pub enum Reading<'a> {
    Entries(&'a [sys::fi_cq_data_entry]),
    Failure(sys::fi_cq_err_entry),
}

impl TxContext {
    /// Only the `main` one receives, and is slept on. Call it under an `EnvSignalGuard`.
    ///
    /// # Safety
    /// The result is dropped before `domain`.
    pub unsafe fn open(domain: &Domain, main: bool, counts: &mut VerbCounts) -> Result<Self> {
        let provider_info = &domain.provider_info;
        let parent = domain.handle.get();
        let open_queue = |wait_obj| {
            let mut wanted = sys::fi_cq_attr {
                size: provider_info.quirks.queue_size,
                format: sys::FI_CQ_FORMAT_DATA,
                wait_obj,
                ..Default::default()
            };
            // SAFETY: the domain is open, and the attributes outlive the call.
            unsafe { Fid::open(|out| call!(parent, ops.cq_open(parent, &mut wanted, out, ptr::null_mut()))) }
        };
        let queue = open_queue(match provider_info.quirks.wake {
            _ if !main => sys::FI_WAIT_NONE,
            Wake::Nap => sys::FI_WAIT_NONE,
            Wake::Descriptor => sys::FI_WAIT_FD,
            Wake::Sockets => sys::FI_WAIT_POLLFD,
        })
        .or_else(|_| open_queue(sys::FI_WAIT_NONE))
        .map_err(provider_info.cannot("open a completion queue"))?;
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
                .bind(&queue, sys::FI_SEND | sys::FI_RECV)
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
        Ok(Self { endpoint, _stx: stx, queue })
    }

    /// The address at which peers reach this PE.
    pub fn address(&self, provider_info: &ProviderInfo) -> Result<Vec<u8>> {
        let main = &self.endpoint;
        let mut address: Vec<u8> = vec![0; u8::MAX.into()];
        let mut len = address.len();
        // SAFETY: the endpoint is open, and `len` is the room in `address`.
        status(unsafe { call!(main.get(), cm.getname(main.fid(), address.as_mut_ptr().cast(), &mut len)) })
            .map_err(provider_info.cannot("name its endpoint"))?;
        address.truncate(len);
        Ok(address)
    }

    /// Advances the provider, and takes what has completed. It `tries` so often to find anything.
    #[inline]
    pub fn read<'a>(
        &self,
        domain: &Domain,
        space: &'a mut [MaybeUninit<sys::fi_cq_data_entry>],
        tries: usize,
    ) -> Result<Reading<'a>> {
        let (queue, mut count) = (self.queue.get(), 0);
        for _ in 0..tries {
            // SAFETY: the queue is open, and was given the format of `space`.
            count = unsafe { call!(queue, ops.read(queue, space.as_mut_ptr().cast(), space.len())) };
            if count != -sys::FI_EAGAIN as isize {
                break;
            }
        }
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
            Err(_) => Err(domain.broken("read the completion queue", count as c_int)),
        }
    }
}
