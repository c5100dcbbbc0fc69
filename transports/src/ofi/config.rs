//! What the user asks of libfabric, and what that comes to. Plain data: nothing here calls the library.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;

/// How remote memory is named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MrMode {
    /// Whichever suits the provider.
    #[default]
    Auto,
    /// The provider's keys and virtual addresses, exchanged at start-up.
    Basic,
    /// The same keys on every PE, and offsets.
    Scalable,
}

impl fmt::Display for MrMode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Auto => "auto",
            Self::Basic => "basic",
            Self::Scalable => "scalable",
        })
    }
}

/// The type of the endpoints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EndpointKind {
    /// Reliable datagrams.
    #[default]
    Rdm,
    /// Datagrams, where the provider has RMA on them.
    Dgram,
}

impl fmt::Display for EndpointKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Rdm => "rdm",
            Self::Dgram => "dgram",
        })
    }
}

/// Who performs atomics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AtomicsMode {
    /// The provider where its hardware does, and otherwise the target's CPU.
    Auto,
    /// The target's CPU, on a command.
    #[default]
    Host,
    /// The provider, which is refused if it cannot.
    Nic,
}

/// The settings of one [`Fabric`](super::Fabric).
#[derive(Clone, Debug)]
pub struct Config {
    /// `SHMEM_OFI_LIBRARY`. By default the loader looks for `libfabric.so.1`.
    pub library: Option<PathBuf>,
    /// `SHMEM_OFI_PROVIDER`: a short name such as `tcp`, or a full one such as `tcp;ofi_rxm`. By default
    /// the best hardware provider, or else native tcp.
    pub provider: Option<String>,
    /// `SHMEM_OFI_DOMAIN`: one device or interface.
    pub domain: Option<String>,
    /// `SHMEM_OFI_MR_MODE`.
    pub mr_mode: MrMode,
    /// `SHMEM_OFI_ENDPOINT`.
    pub endpoint: EndpointKind,
    /// `SHMEM_OFI_STX_MAX`: the most transmit contexts to open. One is opened in any case.
    pub stx_max: usize,
    /// `SHMEM_OFI_ATOMICS`.
    pub atomics: AtomicsMode,
    /// `SHMEM_OFI_RETRANSMITS`: how often a provider that retransmits by itself (gni, on reliable endpoints)
    /// sends a failed read or write again.
    pub retransmits: u32,
    /// `SHMEM_OFI_AVOID`.
    pub avoid: crate::Avoid,
    /// Every PE is on this node, so loopback is the default domain. Otherwise it has to be named.
    pub one_node: bool,
    /// The number of PEs, by which queues are sized.
    pub npes: usize,
    /// Devices to try before the others, in this order.
    pub nearest: Vec<String>,
    /// The [ranks](Selection::rank) that may be chosen. The PEs narrow them until they agree.
    pub ranks: RangeInclusive<usize>,
    /// How many fabrics this PE means to open. Each pins the segments again.
    pub rails: usize,
    /// How many of them it has opened.
    pub open_rails: usize,
    /// The size of the heap that will be registered.
    pub heap: usize,
    /// The size of the other segments.
    pub statics: usize,
    /// Pinned buffers are to be as small as will work. The same on every PE.
    pub frugal: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            library: None,
            provider: None,
            domain: None,
            mr_mode: MrMode::Auto,
            endpoint: EndpointKind::Rdm,
            stx_max: 4,
            atomics: AtomicsMode::Host,
            retransmits: 5,
            avoid: crate::Avoid::default(),
            one_node: true,
            npes: 2,
            nearest: Vec::new(),
            ranks: 0..=usize::MAX,
            rails: 1,
            open_rails: 0,
            heap: 0,
            statics: 0,
            frugal: false,
        }
    }
}

/// Who this PE is. Not `Debug`, since it holds keys.
#[derive(Clone, Copy)]
pub struct Identity {
    /// This PE's number.
    pub pe: usize,
    /// The number of PEs.
    pub npes: usize,
    /// Random, and equal on all PEs. The keys of scalable mode derive from it.
    pub key_seed: u64,
    /// Random, and equal on all PEs. Providers that keep jobs apart take it as the job's key.
    pub job: [u8; 16],
}

/// What a [`Config`] comes to on this node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    /// The provider's place in the order of preference, which is the same on every PE.
    pub rank: usize,
    /// libfabric's name for the provider.
    pub provider: String,
    /// The device or interface.
    pub domain: String,
    /// Which of its fabrics, where the provider has several that work differently.
    pub fabric: Option<&'static str>,
    /// The version of the library, such as `1.17`.
    pub version: String,
    /// Never [`MrMode::Auto`].
    pub mr_mode: MrMode,
    /// The type of the endpoints.
    pub endpoint: EndpointKind,
    /// Whether the pool holds shared transmit contexts, not bare endpoints.
    pub stx: bool,
    /// The size of the pool.
    pub slots: usize,
    /// Whether the provider performs atomics.
    pub atomics: bool,
    /// Whether it updates signals too, as its atomics need no CPU at the target.
    pub signals: bool,
    /// Whether nothing wakes a thread that sleeps while peers wait for it to poll.
    pub must_be_polled: bool,
    /// Whether registering a segment makes all of it resident.
    pub pins_memory: bool,
    /// Whether the CPU does the transport's work.
    pub software: bool,
    /// Whether the provider sends a failed read or write again by itself.
    pub retransmits: bool,
}

impl Selection {
    /// Whether `name` is the domain, or its device: some providers add the type of endpoint to that.
    pub fn is_on(&self, name: &str) -> bool {
        self.domain == name || self.domain.strip_suffix("-rdm") == Some(name)
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { provider, domain, version, mr_mode, endpoint, slots, .. } = self;
        let pool = if self.stx { "STX" } else { "endpoints" };
        let atomics = if self.atomics { "nic" } else { "host" };
        let pinned = if self.pins_memory { " (pinned)" } else { "" };
        let fabric = self.fabric.map(|name| format!(", fabric {name}")).unwrap_or_default();
        write!(
            out,
            "libfabric {version}, provider {provider}{fabric}, domain {domain}, {endpoint}, {mr_mode} MR{pinned}, \
             pool of {slots} {pool}, {atomics} atomics"
        )
    }
}
