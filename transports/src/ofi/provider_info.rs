//! Asks one provider for what we need, and reads its answer.
//!
//! Hints offer only the mode bits that the rest of the transport obeys.

use std::ffi::c_int;

use super::config::{AtomicsMode, Config, EndpointKind, MrMode, Selection};
use super::library::{Info, Libfabric};
use super::operation::{MAX_PIECES, WORD};
use super::pinning::{self, Pools};
use super::quirks::{PROVIDERS, PrivateMemory, ProviderQuirks, Receive, Wake};
use super::staging::MAX_COPY;
use super::{sys, variables};
use crate::transport::RmaLimits;

const LEGACY_BASIC: c_int = sys::FI_MR_BASIC as c_int;
const BASIC: c_int = sys::FI_MR_VIRT_ADDR | sys::FI_MR_ALLOCATED | sys::FI_MR_PROV_KEY;
const EITHER: c_int = sys::FI_MR_LOCAL | sys::FI_MR_ENDPOINT;
const SCALABLE: c_int = EITHER | sys::FI_MR_MMU_NOTIFY;

/// A provider's terms for one domain.
pub struct ProviderInfo {
    pub library: Libfabric,
    pub quirks: &'static ProviderQuirks,
    pub info: Info,
    /// The MR mode bits to obey, with the old name for basic mode spelt out.
    pub mr_bits: c_int,
    pub selection: Selection,
    pub config: Config,
    /// The most that the process may pin, if this provider pins and there is a limit.
    pub pin_limit: Option<usize>,
    /// Large private buffers are registered, not copied.
    pub registers_private: bool,
}

impl ProviderInfo {
    /// The domains in which `provider` meets `config`, best first. Call it under an `EnvSignalGuard`.
    pub fn gather(
        library: Libfabric,
        quirks: &'static ProviderQuirks,
        provider: &str,
        config: &Config,
    ) -> Vec<Self> {
        if config.atomics == AtomicsMode::Auto {
            let with =
                |atomics| Self::gather(library, quirks, provider, &Config { atomics, ..config.clone() });
            let by_nic = if quirks.hardware_atomics { with(AtomicsMode::Nic) } else { Vec::new() };
            return if by_nic.is_empty() { with(AtomicsMode::Host) } else { by_nic };
        }
        if (config.atomics == AtomicsMode::Nic && !quirks.atomics)
            || (config.endpoint == EndpointKind::Dgram && !quirks.dgram)
        {
            return Vec::new();
        }
        let modes: &[MrMode] = match config.mr_mode {
            MrMode::Auto if quirks.prefers_basic => &[MrMode::Basic, MrMode::Scalable],
            MrMode::Auto => &[MrMode::Scalable, MrMode::Basic],
            _ => &[config.mr_mode],
        };
        // One lock of ours covers each transmit context with its queue, so the provider needs none on that path.
        let threadings: &[sys::fi_threading] = match config.stx_max.min(quirks.max_slots) {
            ..=1 => &[sys::FI_THREAD_DOMAIN],
            _ => &[quirks.threading, sys::FI_THREAD_DOMAIN],
        };
        for &mode in modes {
            // A provider clears the basic bits if it can do without; only the old value forces them.
            // And gni takes ALLOCATED as a request for basic mode, so that is offered last.
            let attempts = match mode {
                MrMode::Basic => [BASIC | EITHER, LEGACY_BASIC],
                _ => [SCALABLE, SCALABLE | sys::FI_MR_ALLOCATED],
            };
            // Some providers report CQ data only if asked, and others refuse to be asked.
            let offers = [4, 0].into_iter().flat_map(|size| attempts.map(|bits| (size, bits)));
            for ((data_size, mr_bits), &threading) in
                offers.flat_map(|offer| threadings.iter().map(move |each| (offer, each)))
            {
                let mut hints = hints(library, quirks, provider, config);
                // SAFETY: these are numbers.
                let domain = unsafe { hints.domain_mut() };
                domain.mr_mode = if quirks.echoes_modes { mr_bits & !EITHER } else { mr_bits };
                (domain.cq_data_size, domain.threading) = (data_size, threading);
                let provider_infos: Vec<Self> = library
                    .query(Some(&hints), quirks.api)
                    .into_iter()
                    // A core provider's name also brings up the layers over it.
                    .filter(|info| info.provider_name() == provider)
                    .filter(|info| quirks.fabric == special_fabric(provider, &info.fabric_name()))
                    .map(|info| Self::read(library, quirks, info, config))
                    .filter(|provider_info| provider_info.selection.mr_mode == mode)
                    .collect();
                if !provider_infos.is_empty() {
                    return provider_infos;
                }
            }
        }
        Vec::new()
    }

    fn read(library: Libfabric, quirks: &'static ProviderQuirks, mut info: Info, config: &Config) -> Self {
        if quirks.pools == Pools::Efa {
            let (transmit, receive) = pinning::efa_queues(config.frugal);
            // SAFETY: these are counts of entries.
            unsafe {
                shorten(&mut info.tx_mut().size, transmit, "FI_EFA_TX_SIZE");
                shorten(&mut info.rx_mut().size, receive, "FI_EFA_RX_SIZE");
            }
        }
        // SAFETY: it is a count of entries.
        unsafe { info.rx_mut() }.size = info.rx().size.min(quirks.max_receive_queue);
        let pins_memory = library.is_at_least(quirks.pins_since);
        let returned = info.domain().mr_mode;
        let mr_bits = if returned & LEGACY_BASIC != 0 { returned | BASIC } else { returned };
        // A local descriptor would then serve only the endpoint that its region is bound to.
        let is_serial = [sys::FI_THREAD_UNSPEC, sys::FI_THREAD_DOMAIN].contains(&info.domain().threading);
        let max_slots = if mr_bits & EITHER == EITHER || is_serial { 1 } else { quirks.max_slots };
        let selection = Selection {
            rank: quirks.rank(),
            provider: info.provider_name(),
            fabric: quirks.fabric,
            domain: info.domain_name(),
            version: library.version(),
            mr_mode: if mr_bits & sys::FI_MR_PROV_KEY != 0 { MrMode::Basic } else { MrMode::Scalable },
            endpoint: config.endpoint,
            stx: quirks.stx,
            slots: config.stx_max.clamp(1, max_slots),
            atomics: config.atomics == AtomicsMode::Nic,
            signals: signals_by_atomics(quirks, config),
            must_be_polled: quirks.wake == Wake::Nap,
            pins_memory,
            software: quirks.software,
            retransmits: quirks.retransmits,
        };
        let pin_limit = pins_memory.then(pinning::limit).flatten();
        // Under a limit, they could take the room that the provider needs for a new connection.
        let registers_private =
            quirks.private == PrivateMemory::Registered && pin_limit.is_none() && variables::cache_is_off();
        Self {
            library,
            quirks,
            info,
            mr_bits,
            selection,
            config: config.clone(),
            pin_limit,
            registers_private,
        }
    }

    /// Whether the provider demands this `FI_MR_*` bit.
    pub fn demands(&self, bit: c_int) -> bool {
        self.mr_bits & bit != 0
    }

    /// Whether a write's data word uses up a posted receive at the target.
    pub fn data_takes_receive(&self) -> bool {
        (self.info.top().mode | self.info.rx().mode) & sys::FI_RX_CQ_DATA != 0
    }

    pub fn receive(&self) -> Receive {
        if self.data_takes_receive() || !self.library.is_at_least(self.quirks.multi_receive_since) {
            Receive::Plain
        } else {
            self.quirks.receive
        }
    }

    /// The most bytes that the provider copies during a call; 0 if it is not to.
    #[inline]
    pub fn inject_size(&self) -> usize {
        if self.quirks.inject && !self.config.avoid.inject { self.info.tx().inject_size } else { 0 }
    }

    /// Whether that is enough for any single word.
    pub fn injects_words(&self) -> bool {
        self.inject_size() >= WORD
    }

    pub fn max_packet(&self) -> usize {
        // A packet that does not fit one of rxm's buffers takes a slower protocol.
        let buffer =
            if self.quirks.pools == Pools::Rxm { variables::rxm_buffer(&self.config) } else { usize::MAX };
        self.quirks
            .max_packet
            .min(self.info.endpoint().max_msg_size)
            .min(buffer.max(pinning::rxm_buffer(true)))
    }

    /// The most bytes that a bounce buffer holds.
    pub fn max_copy(&self) -> usize {
        MAX_COPY.max(self.max_packet())
    }

    pub fn limits(&self) -> RmaLimits {
        let (quirks, tx, endpoint) = (self.quirks, self.info.tx(), self.info.endpoint());
        let max_transfer = quirks.max_transfer.min(endpoint.max_msg_size);
        let ordered = if tx.msg_order & sys::FI_ORDER_RMA_WAW != 0 { endpoint.max_order_waw_size } else { 0 };
        let ordered_writes = ordered.min(quirks.ordered_writes).min(max_transfer);
        let data_bits = if self.library.is_at_least(quirks.data_since) && !self.selection.signals {
            quirks.data_bits
        } else {
            0
        };
        self.config.avoid.restrict(RmaLimits {
            writes: true,
            reads: true,
            max_transfer,
            max_copy: self.max_copy().min(max_transfer),
            max_pieces: quirks.max_pieces.min(tx.iov_limit).min(tx.rma_iov_limit).clamp(1, MAX_PIECES),
            data_bits: data_bits.min(8 * self.info.domain().cq_data_size.min(8) as u32),
            ordered_writes,
            // A longer write may be bounced in parts, which a packet could get between.
            packets_follow: match tx.msg_order & sys::FI_ORDER_SAW {
                0 => 0,
                _ if self.selection.pins_memory || self.demands(sys::FI_MR_LOCAL) => {
                    quirks.packets_follow.min(MAX_COPY)
                }
                _ => quirks.packets_follow,
            }
            .min(ordered_writes),
            fence: quirks.caps & sys::FI_FENCE != 0,
            atomics: self.selection.atomics,
            software: quirks.software,
        })
    }
}

/// Whether signals are the provider's atomics. CQ data would wait for the target's CPU, and need not exclude those.
fn signals_by_atomics(quirks: &ProviderQuirks, config: &Config) -> bool {
    quirks.hardware_atomics && config.atomics == AtomicsMode::Nic
}

/// `name`, if that fabric of the provider's has a row to itself.
fn special_fabric(provider: &str, name: &str) -> Option<&'static str> {
    PROVIDERS
        .iter()
        .filter(|row| row.providers.contains(&provider))
        .find_map(|row| row.fabric.filter(|&own| own == name))
}

/// Limits the length of a queue, unless the site has chosen it with `variable`.
fn shorten(length: &mut usize, most: usize, variable: &str) {
    if variables::number(variable).is_none() {
        *length = most.min(*length);
    }
}

fn hints(library: Libfabric, quirks: &ProviderQuirks, provider: &str, config: &Config) -> Info {
    let mut hints = library.hints();
    hints.set_provider_name(provider);
    // SAFETY: only flags and kinds are set.
    unsafe {
        hints.top_mut().caps = sys::FI_MSG
            | sys::FI_RMA
            // RMA events serve only CQ data, and add a message to every read and write.
            | quirks.caps & !if config.avoid.cq_data || signals_by_atomics(quirks, config) { sys::FI_RMA_EVENT } else { 0 }
            | if config.atomics == AtomicsMode::Nic { sys::FI_ATOMIC } else { 0 }
            | if quirks.receive == Receive::Plain { 0 } else { sys::FI_MULTI_RECV };
        if !quirks.echoes_modes {
            hints.top_mut().mode = sys::FI_CONTEXT | sys::FI_CONTEXT2 | sys::FI_RX_CQ_DATA;
        }
        hints.endpoint_mut().type_ = match config.endpoint {
            EndpointKind::Rdm => sys::FI_EP_RDM,
            EndpointKind::Dgram => sys::FI_EP_DGRAM,
        };
        hints.tx_mut().op_flags = sys::FI_DELIVERY_COMPLETE;
        if quirks.ordered_writes > 0 {
            // With atomics, rxm promises no order between sends and writes.
            let order = sys::FI_ORDER_RMA_WAW
                | if quirks.packets_follow > 0 && config.atomics != AtomicsMode::Nic {
                    sys::FI_ORDER_SAW
                } else {
                    0
                };
            (hints.tx_mut().msg_order, hints.rx_mut().msg_order) = (order, order);
        }
        let domain = hints.domain_mut();
        // Our caller polls, so the provider needs no threads.
        domain.data_progress = sys::FI_PROGRESS_MANUAL;
        domain.resource_mgmt = sys::FI_RM_ENABLED;
    }
    hints
}
