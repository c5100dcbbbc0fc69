//! The one table of what differs between providers.
//!
//! A row holds what `fi_getinfo` does not tell, or tells wrongly. Limits here are ceilings on the
//! provider's own. Rows for hardware follow the providers' sources and manual pages.

use std::time::Duration;

use super::pinning::Pools;
use super::sys;

/// How packets land.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Receive {
    /// One posted buffer each.
    Plain,
    /// In multi-receive buffers, each released after all its packets.
    Multi,
    /// End to end in multi-receive buffers. The release can overtake a packet that another peer is still
    /// sending, so a buffer is free only when it has no gaps.
    MultiPacked,
}

/// How a thread waits for the completion queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wake {
    /// It naps: there is no descriptor, or progress depends on timers.
    Nap,
    /// On the wait descriptor, after `fi_trywait`.
    Descriptor,
    /// On the provider's sockets alone. `fi_trywait` does nothing in `net`, so the queue's own signal
    /// stays raised for ever; left so, it also costs no system call per completion.
    Sockets,
}

/// What becomes of local memory that is not symmetric.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PrivateMemory {
    /// The provider gets it as it is, unless it demands descriptors or refuses.
    Passed,
    /// It is copied, since registering it would let peers write it.
    Bounced,
    /// Large buffers are registered for one operation, provided that libfabric's cache is off.
    Registered,
}

/// One provider's ways.
pub struct ProviderQuirks {
    /// What users call it.
    pub name: &'static str,
    /// What libfabric calls it, in one version or another.
    pub providers: &'static [&'static str],
    /// The one fabric of the provider's that the row is about.
    pub fabric: Option<&'static str>,
    /// The version of the API to ask for, if the library has it. Its layouts must be those of 1.17.
    pub api: (u32, u32),
    /// Whether it is tried, in the table's order, when no provider is named.
    pub automatic: bool,
    /// The CPU does its work.
    pub software: bool,
    /// The version of libfabric from which registration makes memory resident.
    pub pins_since: (u32, u32),
    /// The buffers that it pins for itself.
    pub pools: Pools,
    /// What becomes of local memory that is not symmetric.
    pub private: PrivateMemory,
    /// A longer segment is registered as several regions.
    pub max_region: usize,
    /// It reaches other nodes.
    pub leaves_node: bool,
    /// Basic mode is the better default.
    pub prefers_basic: bool,
    /// The most random bits in a requested key. With none, a segment's key is its number.
    pub key_bits: u32,
    /// It hands back optional mode bits as if it needed them, so it is offered none.
    pub echoes_modes: bool,
    /// It retransmits by itself, up to a limit that gni's domain operations set.
    pub retransmits: bool,
    /// It has RMA on datagram endpoints.
    pub dgram: bool,
    /// It has shared transmit contexts.
    pub stx: bool,
    /// The most endpoints that work in one domain.
    pub max_slots: usize,
    /// The threading model to ask for, so that each can be used under a lock of its own.
    pub threading: sys::fi_threading,
    /// Its atomics work, if it offers them.
    pub atomics: bool,
    /// One that fetches nothing may take the verb for that. Otherwise it fetches all the same, since only that
    /// completion is sure to mean applied; shm 1.17 even crashes on the other.
    pub plain_updates: bool,
    /// The NIC performs them, with no help from the target's CPU.
    pub hardware_atomics: bool,
    /// It has no connection that could break and be made again, so an operation needs no completion to show that it
    /// was not lost.
    pub loses_nothing: bool,
    /// It can take the short path's operations besides [`ProviderQuirks::max_in_flight`].
    pub short_path: bool,
    /// A packet does not overtake an earlier write of up to this many bytes, nor its CQ data.
    pub packets_follow: usize,
    /// An injected operation still gets its completion.
    pub inject: bool,
    /// Capabilities to ask for beyond messages and RMA.
    pub caps: u64,
    /// It takes the job's key as the endpoints' authorisation key.
    pub job_key: bool,
    /// Writes of up to this many bytes land in order.
    pub ordered_writes: usize,
    /// The most bits of remote CQ data on a write.
    pub data_bits: u32,
    /// The version of libfabric before which writes carry none.
    pub data_since: (u32, u32),
    /// The most pieces in a write or read.
    pub max_pieces: usize,
    /// The most bytes in a write or read.
    pub max_transfer: usize,
    /// The most bytes in a packet.
    pub max_packet: usize,
    /// The most operations in flight.
    pub max_in_flight: usize,
    /// The entries to ask for in the completion queue; 0 leaves that to the provider and the site.
    pub queue_size: usize,
    /// The most entries to ask for in the receive queue.
    pub max_receive_queue: usize,
    /// How packets land.
    pub receive: Receive,
    /// The version of libfabric before which they land as [`Receive::Plain`] instead.
    pub multi_receive_since: (u32, u32),
    /// How to wait.
    pub wake: Wake,
    /// How long it stays open at exit, for the last acknowledgements of peers.
    pub linger: Duration,
    /// An endpoint can be closed while packets arrive. Otherwise it is left for the kernel to close.
    pub closes_under_traffic: bool,
    /// Variables that it sees, unless the user has set them.
    pub environment: &'static [(&'static str, &'static str)],
}

const ALWAYS: (u32, u32) = (0, 0);
const NEVER: (u32, u32) = (0xffff, 0);

/// For a provider that has no row: only what every provider must do.
pub const UNKNOWN: ProviderQuirks = ProviderQuirks {
    name: "",
    providers: &[],
    fabric: None,
    api: (1, 17),
    automatic: false,
    software: false,
    pins_since: ALWAYS,
    pools: Pools::None,
    private: PrivateMemory::Passed,
    max_region: usize::MAX,
    leaves_node: true,
    prefers_basic: false,
    key_bits: 63,
    echoes_modes: false,
    retransmits: false,
    dgram: false,
    stx: false,
    max_slots: usize::MAX,
    threading: sys::FI_THREAD_COMPLETION,
    atomics: true,
    plain_updates: false,
    hardware_atomics: false,
    loses_nothing: false,
    short_path: true,
    packets_follow: 0,
    inject: true,
    caps: 0,
    job_key: false,
    ordered_writes: 0,
    data_bits: 64,
    data_since: ALWAYS,
    max_pieces: usize::MAX,
    max_transfer: 1 << 30,
    max_packet: 16 << 10,
    max_in_flight: 512,
    // Room for every operation in flight, and for a burst of arrivals.
    queue_size: 4096,
    max_receive_queue: usize::MAX,
    receive: Receive::Plain,
    multi_receive_since: ALWAYS,
    wake: Wake::Nap,
    linger: Duration::ZERO,
    closes_under_traffic: true,
    environment: &[],
};

const HARDWARE: ProviderQuirks = ProviderQuirks { automatic: true, ..UNKNOWN };
const SOFTWARE: ProviderQuirks =
    ProviderQuirks { software: true, pins_since: NEVER, ordered_writes: usize::MAX, ..UNKNOWN };

const EFA: ProviderQuirks = ProviderQuirks {
    providers: &["efa"],
    // Under an older API the provider leaves some devices' RDMA unused, and aborts on others that have none.
    api: (1, 18),
    // Through 2.1 at least, it lets peers write whatever is registered.
    private: PrivateMemory::Bounced,
    prefers_basic: true,
    // `efa-direct` reports a size for it, and refuses it on writes.
    inject: false,
    // Without `FI_LOCAL_COMM` it opens no shared memory of its own, and reaches its node through the device.
    caps: sys::FI_REMOTE_COMM,
    // 1.22 crashes in releasing a transfer that has half arrived.
    closes_under_traffic: false,
    max_packet: 8 << 10,
    ..HARDWARE
};

/// Every provider that we know, best first.
pub static PROVIDERS: [ProviderQuirks; 13] = [
    ProviderQuirks {
        name: "cxi",
        providers: &["cxi"],
        plain_updates: true,
        hardware_atomics: true,
        prefers_basic: true,
        // It has ordered writes too, but they rule out its fast packet format and relaxed order on PCIe.
        caps: sys::FI_FENCE,
        // Any size of ours would override `FI_CXI_DEFAULT_CQ_SIZE`.
        queue_size: 0,
        // Its CQ data is for messages: on writes it is off unless the site turns it on.
        data_bits: 0,
        receive: Receive::Multi,
        ..HARDWARE
    },
    // The device's own operations, where it has RDMA write. Its targets must know the address of each initiator,
    // and only the first endpoint's is exchanged.
    ProviderQuirks { name: "efa-direct", fabric: Some("efa-direct"), max_slots: 1, ..EFA },
    ProviderQuirks { name: "efa", pools: Pools::Efa, ..EFA },
    ProviderQuirks {
        name: "gni",
        providers: &["gni"],
        plain_updates: true,
        hardware_atomics: true,
        // It registers even a write's source as writable, for peers too.
        private: PrivateMemory::Bounced,
        prefers_basic: true,
        // The PEs of a node divide 192 keys among them, and each one's are shifted into its share.
        key_bits: 0,
        // Under `FI_MR_LOCAL` we would need keys for local buffers too. Without, it uses keys of its own.
        echoes_modes: true,
        retransmits: true,
        dgram: true,
        stx: true,
        // Without RMA events it drops CQ data silently.
        caps: sys::FI_FENCE | sys::FI_RMA_EVENT,
        max_pieces: 1,
        // Larger messages go by rendezvous.
        max_packet: 8 << 10,
        receive: Receive::Multi,
        ..HARDWARE
    },
    ProviderQuirks {
        name: "psm2",
        providers: &["psm2"],
        pins_since: NEVER,
        stx: true,
        // Over its shared-memory path, traffic on a second STX stalls or crashes.
        max_slots: 1,
        job_key: true,
        ordered_writes: 4 << 10,
        max_pieces: 1,
        receive: Receive::Multi,
        environment: &[("PSM2_MULTI_EP", "1"), ("HFI_NO_CPUAFFINITY", "1"), ("FI_PSM2_NAME_SERVER", "0")],
        ..HARDWARE
    },
    ProviderQuirks {
        name: "opx",
        providers: &["opx"],
        // From there it may use the driver's HFI service, which pins regions and counts their bytes in 32 bits.
        pins_since: (2, 4),
        max_region: 3 << 30,
        // Each endpoint takes a hardware context, of which a PE may have only one.
        max_slots: 1,
        // Through 2.0 it reports CQ data and drops it from writes, and 2.3 still had to mend what came then.
        data_since: (2, 3),
        // Pieces could lie in different regions.
        max_pieces: 1,
        ..HARDWARE
    },
    ProviderQuirks {
        name: "verbs",
        providers: &["verbs;ofi_rxm"],
        plain_updates: true,
        packets_follow: usize::MAX,
        pools: Pools::Rxm,
        private: PrivateMemory::Registered,
        // rxm frees a connection, and then posts to it the buffer of any packet that came meanwhile.
        closes_under_traffic: false,
        prefers_basic: true,
        ordered_writes: usize::MAX,
        receive: Receive::MultiPacked,
        wake: Wake::Descriptor,
        ..HARDWARE
    },
    // It offers itself on any network interface, so it is no sign of hardware.
    ProviderQuirks {
        name: "psm3",
        providers: &["psm3"],
        pins_since: NEVER,
        // Over its shared-memory path, a second endpoint hangs, or crashes at exit.
        max_slots: 1,
        job_key: true,
        ordered_writes: 4 << 10,
        max_pieces: 1,
        environment: &[("PSM3_NO_CPUAFFINITY", "1")],
        ..UNKNOWN
    },
    ProviderQuirks {
        name: "tcp",
        providers: &["tcp", "net"],
        // Under `FI_THREAD_COMPLETION` 2.6 splits the domain, and crashes in opening a queue that can be slept on.
        threading: sys::FI_THREAD_SAFE,
        packets_follow: usize::MAX,
        automatic: true,
        // `net` offers them, and fails each one.
        atomics: false,
        max_packet: (64 << 10) + 256,
        receive: Receive::MultiPacked,
        // Before 1.18.1 a posted buffer resumes only one of the connections that waited for it, however
        // much room it has. The others are never read again.
        multi_receive_since: (1, 19),
        wake: Wake::Sockets,
        ..SOFTWARE
    },
    ProviderQuirks {
        name: "tcp;ofi_rxm",
        providers: &["tcp;ofi_rxm", "net;ofi_rxm"],
        plain_updates: true,
        threading: sys::FI_THREAD_SAFE,
        packets_follow: usize::MAX,
        // tcp cancels a write with CQ data that has half arrived, and rxm crashes on an error that has no context.
        closes_under_traffic: false,
        // By default each endpoint fills 70 MB with buffers.
        environment: &[("FI_OFI_RXM_MSG_RX_SIZE", "128")],
        receive: Receive::MultiPacked,
        wake: Wake::Descriptor,
        ..SOFTWARE
    },
    ProviderQuirks {
        name: "sockets",
        providers: &["sockets"],
        stx: true,
        // It has `FI_FENCE`, which is not asked for: a fenced write holds its connection while it waits, so two
        // peers that each have one cannot answer each other.
        // It crashes on a send to a peer that has closed.
        linger: Duration::from_millis(200),
        receive: Receive::Multi,
        ..SOFTWARE
    },
    ProviderQuirks {
        name: "udp",
        providers: &["udp;ofi_rxd"],
        // It offers them, and crashes in its own progress on some.
        atomics: false,
        // It completes an injected operation without the context.
        inject: false,
        // A packet that arrives before its buffer makes rxd lose its place in any longer transfer from that
        // peer, and stall. So everything has to fit in one datagram.
        max_transfer: 1256,
        max_packet: 1256,
        // It also loses data when its window of 128 fills, which the replies to a peer's reads share.
        max_in_flight: 32,
        // udp adds arrivals to a queue of 2,048 completions without looking for room, and rxd answers each with
        // up to two sends, which go there too. A busy target overruns it, unless it has few buffers posted.
        max_receive_queue: 512,
        short_path: false,
        // A new write can overtake one that was queued while the connection was made.
        ordered_writes: 0,
        ..SOFTWARE
    },
    // Multi-receive stays off: the provider checks no bounds, and 1.17 crashes on its option.
    ProviderQuirks {
        name: "shm",
        providers: &["shm"],
        leaves_node: false,
        loses_nothing: true,
        packets_follow: 4 << 10,
        ordered_writes: 4 << 10,
        ..SOFTWARE
    },
];

impl ProviderQuirks {
    /// Its place in the table. A provider that has no row comes last.
    pub fn rank(&self) -> usize {
        PROVIDERS.iter().position(|row| row.name == self.name).unwrap_or(PROVIDERS.len())
    }
}
