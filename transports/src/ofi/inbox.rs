//! The buffers in which packets land.
//!
//! A buffer is posted again only when the provider has let go of it and its packets have been handed on.
//! A packet is read only if it lies inside the buffer that its completion names.

use std::ffi::c_int;
use std::{ptr, slice};

use memmap2::MmapRaw;
use oneside_symheap::Segment;

use super::contexts::Contexts;
use super::engine::FabricState;
use super::provider_info::ProviderInfo;
use super::quirks::Receive;

use super::{staging, sys};
use crate::transport::Arrival;
use crate::{Result, TransportError};

const PLAIN_BUFFERS: usize = 64;
const MULTI_BUFFERS: usize = 4;
/// A multi-receive buffer holds this many of the largest packets.
const MULTI_PACKETS: usize = 4;

/// What has landed in a buffer since it was posted.
#[derive(Clone, Copy, Default)]
struct BufferFill {
    bytes: usize,
    end: usize,
    released: bool,
}

pub struct ReceiveBuffers {
    mapping: MmapRaw,
    contexts: Contexts,
    fills: Vec<BufferFill>,
    unposted: Vec<usize>,
    size: usize,
    receive: Receive,
    data_takes_receive: bool,
}

/// The number of buffers, and the size of each.
fn shape(provider_info: &ProviderInfo) -> (usize, usize) {
    let (count, packets) = match provider_info.receive() {
        Receive::Plain => (PLAIN_BUFFERS.min(provider_info.info.rx().size.max(1)), 1),
        Receive::Multi | Receive::MultiPacked => (MULTI_BUFFERS, MULTI_PACKETS),
    };
    (count, (packets * provider_info.max_packet()).next_multiple_of(64))
}

/// The bytes of all the buffers.
pub fn size(provider_info: &ProviderInfo) -> usize {
    let (count, size) = shape(provider_info);
    count * size
}

impl ReceiveBuffers {
    pub fn new(provider_info: &ProviderInfo) -> Result<Self> {
        let (count, size) = shape(provider_info);
        Ok(Self {
            mapping: staging::map(count * size)?,
            contexts: Contexts::new(count),
            fills: vec![BufferFill::default(); count],
            unposted: (0..count).collect(),
            size,
            receive: provider_info.receive(),
            data_takes_receive: provider_info.data_takes_receive(),
        })
    }

    pub fn span(&self) -> Segment {
        staging::span(&self.mapping)
    }

    pub fn has_unposted(&self) -> bool {
        !self.unposted.is_empty()
    }

    /// Posts the free buffers, as far as the provider has room.
    ///
    /// # Safety
    /// `self` outlives `engine`.
    pub unsafe fn post(&mut self, engine: &mut FabricState) -> Result<()> {
        let endpoint = engine.tx.endpoint.get();
        let flags = sys::FI_COMPLETION | if self.receive == Receive::Plain { 0 } else { sys::FI_MULTI_RECV };
        engine.drained = false;
        while let Some(&index) = self.unposted.last() {
            let buffer = libc::iovec { iov_base: self.base(index).cast(), iov_len: self.size };
            let mut descriptor = engine
                .memory
                .descriptor(&engine.domain.provider_info, self.base(index), self.size)
                .unwrap_or(ptr::null_mut());
            let message = sys::fi_msg {
                msg_iov: &buffer,
                desc: &mut descriptor,
                iov_count: 1,
                // `FI_ADDR_UNSPEC`, which bindgen cannot evaluate.
                addr: u64::MAX,
                context: self.contexts.get(index),
                data: 0,
            };
            // SAFETY: the endpoint is open and locked, and the buffer and its context are free and outlive it.
            match unsafe { call!(endpoint, msg.recvmsg(endpoint, &message, flags)) } as c_int {
                0 => drop(self.unposted.pop()),
                code if code == -sys::FI_EAGAIN => break,
                code => return Err(engine.domain.broken("post a receive buffer", code)),
            }
        }
        Ok(())
    }

    /// Hands `sink` what a completion brought, if it is an arrival.
    ///
    /// # Safety
    /// The provider made the entry, and it is accepted once.
    pub unsafe fn accept(
        &mut self,
        entry: &sys::fi_cq_data_entry,
        sink: &mut dyn FnMut(Arrival<'_>),
    ) -> Result<()> {
        let buffer = self.contexts.index_of(entry.op_context);
        if is_data(entry) {
            self.unposted.extend(buffer.filter(|_| self.data_takes_receive));
            sink(Arrival::Data(entry.data));
            return Ok(());
        }
        let Some(index) = buffer else { return Ok(()) };
        let plain = self.receive == Receive::Plain;
        // Packets are never empty, so an empty completion is a bare release.
        if entry.len > 0 {
            let start = if plain { self.base(index) } else { entry.buf.cast() };
            let span = Segment { base: self.base(index).addr(), len: self.size };
            let Some(offset) = span.offset_of(start.addr(), entry.len) else {
                return Err(TransportError::Broken(format!(
                    "a packet of {} bytes overran its receive buffer",
                    entry.len
                )));
            };
            // SAFETY: the bytes are inside the buffer, and the provider is done with them until it is posted.
            sink(Arrival::Packet(unsafe { slice::from_raw_parts(start, entry.len) }));
            let fill = &mut self.fills[index];
            fill.bytes += entry.len;
            fill.end = fill.end.max(offset + entry.len);
        }
        let fill = &mut self.fills[index];
        fill.released |= plain || entry.flags & sys::FI_MULTI_RECV != 0;
        if fill.released && (self.receive != Receive::MultiPacked || fill.bytes >= fill.end) {
            *fill = BufferFill::default();
            self.unposted.push(index);
        }
        Ok(())
    }

    /// Takes a failed completion, and says whether it is that of a receive, and so of a packet that is lost.
    /// A buffer that the provider has let go of with it is posted again.
    pub fn accept_failure(&mut self, failure: &sys::fi_cq_err_entry) -> bool {
        let Some(index) = self.contexts.index_of(failure.op_context) else { return false };
        if self.receive == Receive::Plain || failure.flags & sys::FI_MULTI_RECV != 0 {
            self.fills[index] = BufferFill::default();
            self.unposted.push(index);
        }
        true
    }

    fn base(&self, index: usize) -> *mut u8 {
        self.mapping.as_mut_ptr().wrapping_add(index * self.size)
    }
}

/// Whether a completion is a peer's data word. Some providers echo the flag to the writer as well.
pub fn is_data(entry: &sys::fi_cq_data_entry) -> bool {
    entry.flags & sys::FI_REMOTE_CQ_DATA != 0
        && (entry.flags & sys::FI_REMOTE_WRITE != 0 || entry.op_context.is_null())
}
