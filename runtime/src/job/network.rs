//! This PE's way to PEs that are not near, as the settings describe it.
//!
//! One domain without faults is the message endpoint's transport as it is. Anything else goes through [`Rails`].

use std::sync::Arc;

use oneside_launch::bootstrap::Bootstrap;
use oneside_symheap::Image;
use oneside_transports::endpoint::{EndpointSetup, MessageEndpoint, ProgressConfig};
use oneside_transports::faults::{Faulty, Injector};
use oneside_transports::ofi::{AtomicsMode, Config, EndpointKind, Fabric};
use oneside_transports::ops::{Policy, TransportOps};
use oneside_transports::rails::{self, MAX_RAILS, Rails};
use oneside_transports::transport::{Rail, Transport};
use oneside_transports::wait::Backoff;

use super::join::PINNED_HEAP;
use super::provider::{self, Connected, Opened, Plan};
use super::{exit, nics};
use crate::error::{Error, Result};
use crate::settings::Settings;

/// What the settings ask of libfabric, for the first rail.
pub fn config(settings: &Settings, npes: usize, one_node: bool) -> Config {
    let ofi = &settings.ofi;
    Config {
        library: ofi.library.clone(),
        provider: ofi.provider.clone(),
        domain: ofi.domains.first().cloned(),
        mr_mode: ofi.mr_mode,
        endpoint: ofi.endpoint,
        avoid: ofi.avoid,
        stx_max: ofi.stx_max,
        retransmits: ofi.retransmits,
        // Only a command can be sent again, over another rail or the same.
        atomics: match ofi.atomics {
            _ if ofi.domains.len() > 1 => AtomicsMode::Host,
            AtomicsMode::Auto if settings.faults.is_some() || ofi.are_retransmits_given => AtomicsMode::Host,
            asked => asked,
        },
        one_node,
        npes,
        heap: if settings.is_size_given { settings.symmetric_size } else { PINNED_HEAP },
        ..Config::default()
    }
}

/// What this PE is to open, for a program whose symmetric statics are those of `image`. Collective.
pub(super) fn plan(
    settings: &Settings,
    one_node: bool,
    image: Option<&Image>,
    launcher: &mut dyn Bootstrap,
) -> Result<Plan> {
    let domains = settings.ofi.domains.clone();
    if domains.len() > MAX_RAILS {
        let way_out = format!("name at most {MAX_RAILS} rails");
        return Err(Error::bad_argument("SHMEM_OFI_DOMAIN", domains.join(","), way_out));
    }
    let writable = image.iter().flat_map(|image| &image.writable).map(|segment| segment.len);
    let statics = writable.chain(image.map(super::constants::room)).sum();
    Plan::agree(Config { statics, ..config(settings, launcher.size(), one_node) }, domains, launcher)
}

/// This PE's source of faults, if the settings ask for any.
fn injector(settings: &Settings, pe: usize) -> Option<Arc<Injector>> {
    settings.faults.map(|faults| Injector::new(faults.fork(pe as u64)))
}

/// `transport`, with the faults that the settings ask for.
pub(super) fn with_faults(
    transport: impl Transport + 'static,
    settings: &Settings,
    pe: usize,
) -> Arc<dyn Transport> {
    match injector(settings, pe) {
        Some(injector) => Arc::new(Faulty::new(Arc::new(transport), injector)),
        None => Arc::new(transport),
    }
}

impl Network {
    /// Learns the others' addresses, after the fence. Collective.
    pub(super) fn connect(
        opened: Opened,
        mut setup: EndpointSetup,
        is_crowded: bool,
        settings: &Settings,
        launcher: &mut dyn Bootstrap,
    ) -> Result<Self> {
        let Connected { fabrics, all_batch } = opened.connect(launcher)?;
        let fabrics: Vec<_> = fabrics.into_iter().map(Arc::new).collect();
        let selection = fabrics[0].selection().clone();
        setup.backoff = setup.backoff.sleepless(selection.must_be_polled && !is_crowded);
        let backoff = setup.backoff;
        let injector = injector(settings, setup.pe);
        // Sending a write again costs every write an id and its order, so one rail does it only on request.
        let retransmits = settings.ofi.are_retransmits_given && !fabrics[0].selection().retransmits;
        let rails = (fabrics.len() > 1 || injector.is_some() || retransmits)
            .then(|| Arc::new(join_rails(&fabrics, injector.as_ref(), &setup, settings)));
        let transport: Arc<dyn Transport> = match &rails {
            Some(rails) => rails.clone(),
            None => fabrics[0].clone(),
        };

        // SAFETY: the segments are mapped for good, only the job's PEs have the secret and keys, and a failure exits.
        let endpoint = Arc::new(unsafe { MessageEndpoint::new(transport, setup) });
        endpoint.serve(
            "network",
            ProgressConfig { batches: true, lingers: !is_crowded, peer_timeout: settings.peer_timeout },
        )?;
        Ok(Self {
            policy: Policy {
                batching: settings.ofi.batching,
                nic_atomics: selection.atomics,
                nic_signals: selection.signals,
            },
            backoff,
            fabrics,
            rails,
            injector,
            endpoint,
            all_batch,
        })
    }
}

fn join_rails(
    fabrics: &[Arc<Fabric>],
    injector: Option<&Arc<Injector>>,
    setup: &EndpointSetup,
    settings: &Settings,
) -> Rails {
    let rail = |fabric: &Arc<Fabric>| -> Arc<dyn Rail> {
        fabric.repeat_no_reads();
        match injector {
            Some(injector) => Arc::new(Faulty::new(Arc::clone(fabric), Arc::clone(injector))),
            None => fabric.clone(),
        }
    };
    let reliable = fabrics[0].selection().endpoint == EndpointKind::Rdm;
    let setup = rails::RailSetup {
        pe: setup.pe,
        npes: setup.npes,
        secret: setup.secret,
        names: fabrics.iter().map(|fabric| fabric.selection().domain.clone()).collect(),
        threshold: settings.ofi.stripe_threshold,
        retransmits: reliable.then_some(settings.ofi.retransmits),
        rail_timeout: settings.ofi.rail_timeout,
        is_down: nics::is_down,
        warn: provider::warn,
    };
    Rails::new(fabrics.iter().map(rail).collect(), setup)
}

/// This PE's fabrics, and the endpoint over them.
pub struct Network {
    fabrics: Vec<Arc<Fabric>>,
    rails: Option<Arc<Rails>>,
    injector: Option<Arc<Injector>>,
    pub(crate) endpoint: Arc<MessageEndpoint>,
    /// No PE has a short path, which could not be kept behind the commands that a barrier completes.
    pub(crate) all_batch: bool,
    pub(super) policy: Policy,
    /// How the PE has to wait, on this provider.
    pub(super) backoff: Backoff,
}

impl Network {
    /// The operations of a new context, with no tool around them.
    pub fn open_ops(&self, private: bool) -> Result<TransportOps> {
        Ok(TransportOps::open(Arc::clone(&self.endpoint), self.policy, private)?)
    }

    /// Keeps reads and writes to one rail while that is usable, or with `None` to no longer.
    pub fn prefer_rail(&self, rail: Option<usize>) {
        self.rails.as_ref().inspect(|rails| rails.prefer(rail));
    }

    pub(super) fn pins_memory(&self) -> bool {
        self.fabrics[0].selection().pins_memory
    }

    /// Sends every open batch.
    pub fn flush(&self) {
        self.endpoint.flush().unwrap_or_else(|error| exit::fail("network", error));
    }

    /// What was chosen, in one line.
    pub fn describe(&self) -> String {
        self.each_rail(|fabric| fabric.selection().to_string())
    }

    /// The registrations and verbs so far, as `name=count` pairs.
    pub fn counts(&self) -> String {
        let verbs = self.each_rail(|fabric| fabric.counts().to_string());
        let mut parts = vec![verbs, format!("foreign_packets={}", self.endpoint.foreign_packets())];
        parts.extend(self.rails.as_deref().map(Rails::counts));
        parts.extend(self.injector.as_deref().map(Injector::to_string));
        parts.join(" ")
    }

    fn each_rail(&self, text: impl Fn(&Fabric) -> String) -> String {
        self.fabrics.iter().map(Arc::as_ref).map(text).collect::<Vec<String>>().join(" | ")
    }

    /// A count that grows with each read or write of this PE's.
    pub fn transfers(&self) -> u64 {
        let counts = self.fabrics.iter().map(|fabric| fabric.counts());
        counts.map(|counts| counts.write + counts.inject_write + counts.writedata + counts.read).sum()
    }

    /// The name of each rail, and the bytes that this PE has sent or fetched on it.
    pub fn rail_bytes(&self) -> Vec<(String, u64)> {
        let rail = |fabric: &Arc<Fabric>| {
            (format!("{} {}", fabric.selection().provider, fabric.selection().domain), fabric.counts().bytes)
        };
        self.fabrics.iter().map(rail).collect()
    }

    /// Closes the fabrics, as the process exits. Some providers would otherwise leave files behind.
    pub(crate) fn close(&self) {
        self.endpoint.set_finalized(true);
        self.fabrics.iter().for_each(|fabric| fabric.close());
    }
}
