//! The one table of settings, from which `SHMEM_INFO`, `oshinfo` and the manual are made.

use oneside_transports::wire::MAX_TRANSMIT_CONTEXTS;

/// What a setting takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingKind {
    /// Anything: being set is what counts.
    Present,
    /// On or off, in any of the usual words.
    Switch,
    /// A number of bytes.
    Bytes,
    /// A whole number in a range.
    Number(u64, u64),
    /// Any whole number, or a switch, which stands for 1 or for none.
    Seed,
    /// A length of time.
    Time,
    /// One of these words.
    Word(&'static [&'static str]),
    /// Any of these words, with commas between them.
    Words(&'static [&'static str]),
    /// Free text, described thus.
    Text(&'static str),
}

/// Who must agree on a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingScope {
    /// Every PE, or init fails.
    Job,
    /// Nobody.
    Pe,
}

/// One setting.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// The variable.
    pub name: &'static str,
    /// Its deprecated spelling, which loses to `name`.
    pub old_name: Option<&'static str>,
    /// What it takes.
    pub kind: SettingKind,
    /// Its value when it is not set.
    pub default: Option<&'static str>,
    /// Who must agree on it.
    pub scope: SettingScope,
    /// What it does.
    pub help: &'static str,
}

/// Each row is `NAME or "OLD_NAME": kind, "default", scope, "help";`.
macro_rules! table {
    ($($name:ident $(or $old:literal)?: $kind:expr, $($default:literal,)? $scope:ident, $help:literal;)*) => {
        /// Every setting.
        pub const TABLE: &[Setting] = {
            use SettingKind::*;
            &[$(Setting {
                name: concat!("SHMEM_", stringify!($name)),
                old_name: [$(Some($old),)? None][0],
                kind: $kind,
                default: [$(Some($default),)? None][0],
                scope: SettingScope::$scope,
                help: $help,
            }),*]
        };

        /// The index of each row.
        #[allow(dead_code, reason = "some rows are read by other programs")]
        pub(super) mod names {
            #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
            enum Index { $($name),* }
            $(pub const $name: usize = Index::$name as usize;)*
        }
    };
}

table! {
    SYMMETRIC_SIZE or "SMA_SYMMETRIC_SIZE": Bytes, "4G", Job,
        "The size of each PE's heap. What no block has used costs nothing; for large blocks, see \
         `SHMEM_HUGE_PAGES`. The default shrinks to fit `ulimit -v` \
         and `ulimit -f`, to 192M under valgrind, and to 256M on a provider that pins memory.";
    HUGE_PAGES: Word(&["on", "off", "reserved"]), "on", Job,
        "`on` gives large blocks, and memory that is in use, huge pages. `off` allocates no page before it is \
         touched. `reserved` puts the heaps in the system's reserved huge pages, and shrinks the default size to fit.";
    SYMMETRIC_HEAP_USE_HUGE_PAGES: Switch, "off", Job, "Sandia OpenSHMEM's name for `SHMEM_HUGE_PAGES=reserved`.";
    SHARE_STATICS: Switch, "on", Pe,
        "`off` leaves statics as private memory, which other PEs then reach only by message.";
    VERSION or "SMA_VERSION": Present, Pe, "Prints the library's version at start-up.";
    INFO or "SMA_INFO": Present, Pe, "Prints every setting at start-up.";
    DEBUG or "SMA_DEBUG": Present, Pe,
        "Has each PE print its transports at init, and its counts of registrations and verbs at finalize.";
    NPES: Number(1, oneside_launch::launcher::MAX_PES as u64), Pe,
        "The number of PEs for a Rust program that no launcher started, and for `oshrun` without `-n`.";
    TRANSPORT: Word(&["auto", "shm", "ofi"]), "auto", Job,
        "`auto` is shared memory on a node and libfabric between nodes. `shm` refuses a job of several \
         nodes. `ofi` is libfabric to every other PE, even on the node.";
    PEER_TIMEOUT: Time, "60s", Pe,
        "How long a PE may be silent on the network before the job ends. A PE that computes is not silent.";
    OFI_PROVIDER: Text("tcp, sockets, udp, shm, psm2, psm3, gni, verbs, cxi, efa, opx, or a full libfabric name"), Job,
        "The provider. By default the best hardware one, or else tcp.";
    OFI_DOMAIN: Text("a device or interface, or several with commas"), Pe,
        "The domain; `oshinfo` lists them. Several are rails. By default the NICs nearest the PE, or one interface on tcp.";
    OFI_STRIPE_THRESHOLD: Bytes, "64K", Pe, "Puts and gets of at least this size are striped over the rails.";
    OFI_RAIL_TIMEOUT: Time, "2s", Pe,
        "How long a rail may be silent, while its peer answers on another, before the job gives it up.";
    OFI_MR_MODE: Word(&["auto", "basic", "scalable"]), "auto", Job, "How registered memory is named.";
    OFI_ENDPOINT: Word(&["rdm", "dgram"]), "rdm", Job, "The type of endpoint. `dgram` needs a provider with RMA on it.";
    OFI_STX_MAX: Number(1, MAX_TRANSMIT_CONTEXTS as u64), "4", Pe, "The most transmit contexts that a PE opens. Contexts share them.";
    OFI_ATOMICS: Word(&["auto", "host", "nic"]), "auto", Job,
        "Who performs atomics: the target's CPU, or the provider, even between the PEs of a node. `auto` takes the provider on `cxi` and `gni`.";
    OFI_BATCH: Word(&["auto", "on", "off"]), "auto", Pe,
        "Whether small operations share packets. `auto` is on for software providers and in BATCH sessions.";
    OFI_AVOID: Words(oneside_transports::Avoid::NAMES), Job,
        "Features of the provider to do without, at some cost in speed. `oshinfo --selftest` names any that fail.";
    OFI_RETRANSMITS: Number(0, 1000), "5", Job,
        "How often a read or write that failed is sent again, on `rdm` endpoints. One rail repeats writes \
         only if this is set, or on gni.";
    OFI_LIBRARY: Text("a path"), Pe, "The libfabric to load, in place of the `libfabric.so.1` that the loader finds.";
    CHECK: Switch, "off", Job,
        "Looks for bugs: weak delivery, bounds per allocation, agreement of collectives, and deadlock.";
    RACES: Switch, "off", Job, "Reports data races, and then ends the job with status 1. `oshrun --races` sets it.";
    RACES_SUPPRESS: Text("a path"), Pe, "A file that names the races that are meant. PE 0 reads it.";
    CHAOS: Seed, Pe,
        "Delays and reorders operations as far as the standard allows, at random from this seed. \
         `SHMEM_CHECK` does that too, and prints its seed.";
    FAULTS: Text(oneside_transports::faults::Faults::SYNTAX), Job,
        "Injects errors, dropped completions, busy replies and lost packets into the transports, for testing.";
    PROFILE: Text("a folder"), Job,
        "Records traffic and waits, and writes a report into this folder. `oshrun --profile DIR` sets it.";
    PROFILE_TIMELINE: Number(100, 1_000_000), Pe,
        "Adds a timeline to the profile, with this many of each thread's last calls, at 24 bytes each.";
    CC: Text("a command"), Pe, "The compiler that `oshcc` runs.";
    CXX: Text("a command"), Pe, "The compiler that `oshc++` runs.";
    FC: Text("a command"), Pe, "The compiler that `oshfort` runs.";
    LAUNCHER: Text("a command"), Pe,
        "The `srun`, `mpiexec` or `prterun` to which `oshrun` hands a job of several nodes, with any options of its own.";
}

/// What Sandia OpenSHMEM, Open MPI and Cray call our settings. These lose to our own spellings, and to earlier ones.
pub(super) const ALIASES: &[(&str, usize)] = &[
    ("SHMEM_SYMMETRIC_HEAP_SIZE", names::SYMMETRIC_SIZE),
    ("XT_SYMMETRIC_HEAP_SIZE", names::SYMMETRIC_SIZE),
    ("SHMEM_OFI_USE_PROVIDER", names::OFI_PROVIDER),
    ("SHMEM_OFI_USE_PROV_NAME", names::OFI_PROVIDER),
    ("SMA_OFI_PROVIDER", names::OFI_PROVIDER),
    ("SHMEM_OFI_USE_DOMAIN_NAME", names::OFI_DOMAIN),
    ("SMA_OFI_DOMAIN", names::OFI_DOMAIN),
];

impl Setting {
    /// Its variables, of which the first that is set counts.
    pub(super) fn spellings(&self) -> impl Iterator<Item = &'static str> {
        let aliases = ALIASES.iter().filter(|(_, row)| TABLE[*row].name == self.name).map(|(name, _)| *name);
        [self.name].into_iter().chain(self.old_name).chain(aliases)
    }
}
