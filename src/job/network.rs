//! This PE's way to PEs that are not near, as the settings describe it.

use std::path::PathBuf;
use std::sync::Arc;

use oneside_launch::bootstrap::Bootstrap;
use oneside_symheap::Segments;
use oneside_transports::courier::{Courier, Duties, Setup};
use oneside_transports::lanes::{Batching, LinkedLane, Policy};
use oneside_transports::ofi::{Config, EndpointKind, Fabric, Identity, MrMode};

use super::exit;
use crate::error::Result;
use crate::settings::{self, Settings};

const CARD_KEY: &str = "fabric";

/// What the settings ask of libfabric.
pub fn config(settings: &Settings, one_node: bool) -> Config {
    Config {
        library: settings.text(settings::OFI_LIBRARY).map(PathBuf::from),
        provider: settings.text(settings::OFI_PROVIDER),
        domain: settings.text(settings::OFI_DOMAIN),
        mr_mode: match () {
            () if settings.is(settings::OFI_MR_MODE, "basic") => MrMode::Basic,
            () if settings.is(settings::OFI_MR_MODE, "scalable") => MrMode::Scalable,
            () => MrMode::Auto,
        },
        endpoint: if settings.is(settings::OFI_ENDPOINT, "dgram") {
            EndpointKind::Dgram
        } else {
            EndpointKind::Rdm
        },
        stx_max: settings.number(settings::OFI_STX_MAX).unwrap_or(1) as usize,
        nic_atomics: settings.is(settings::OFI_ATOMICS, "nic"),
        retransmits: settings.number(settings::OFI_RETRANSMITS).unwrap_or_default() as u32,
        one_node,
    }
}

/// An open fabric whose address has been published, before the launcher's fence.
pub(super) struct Opened(Fabric);

impl Opened {
    /// # Safety
    /// The segments stay mapped for good.
    pub unsafe fn new(
        config: &Config,
        identity: Identity,
        segments: Segments,
        launcher: &mut dyn Bootstrap,
    ) -> Result<Self> {
        // SAFETY: the caller's promise, and symmetric memory is never behind a plain reference.
        let fabric: Fabric = unsafe { Fabric::open(config, identity, segments) }?;
        launcher.put(CARD_KEY, &fabric.card())?;
        Ok(Self(fabric))
    }

    /// Learns the others' addresses, after the fence.
    pub fn connect(
        mut self,
        setup: Setup,
        settings: &Settings,
        launcher: &mut dyn Bootstrap,
    ) -> Result<Network> {
        let cards = (0..setup.npes).map(|pe: usize| launcher.get(pe, CARD_KEY));
        self.0.connect(cards.collect::<std::result::Result<_, _>>()?)?;
        let fabric: Arc<Fabric> = Arc::new(self.0);
        let batching: Batching = match () {
            () if settings.is(settings::OFI_BATCH, "on") => Batching::On,
            () if settings.is(settings::OFI_BATCH, "off") => Batching::Off,
            () => Batching::Auto,
        };
        let courier: Arc<Courier> = Arc::new(Courier::new(fabric.clone(), setup));
        courier.serve(
            "oneside-network",
            Duties { batches: true, peer_timeout: settings.duration(settings::PEER_TIMEOUT) },
        )?;
        Ok(Network { policy: Policy { batching, nic_atomics: fabric.choice().atomics }, fabric, courier })
    }
}

pub struct Network {
    fabric: Arc<Fabric>,
    pub courier: Arc<Courier>,
    pub policy: Policy,
}

impl Network {
    pub(super) fn open_lane(&self, private: bool) -> Result<LinkedLane> {
        Ok(LinkedLane::open(Arc::clone(&self.courier), self.policy, private)?)
    }

    /// Sends every open batch.
    pub fn flush(&self) {
        self.courier.flush().unwrap_or_else(|error: oneside_transports::Error| exit::fail("network", error));
    }

    /// What was chosen, in one line.
    pub fn describe(&self) -> String {
        self.fabric.choice().to_string()
    }

    /// The registrations and verbs so far, as `name=count` pairs.
    pub fn counts(&self) -> String {
        format!("{} foreign_packets={}", self.fabric.counts(), self.courier.foreign_packets())
    }

    /// The name of each rail, and the bytes that this PE has sent or fetched on it.
    pub fn rail_bytes(&self) -> Vec<(String, u64)> {
        let rail = |fabric: &Arc<Fabric>| {
            (format!("{} {}", fabric.choice().provider, fabric.choice().domain), fabric.counts().bytes)
        };
        [&self.fabric].into_iter().map(rail).collect()
    }

    /// Closes the fabric, as the process exits. Some providers would otherwise leave files behind.
    pub fn close(&self) {
        self.courier.set_resting(true);
        self.fabric.close();
    }
}
