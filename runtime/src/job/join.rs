//! Start-up: agrees with the other PEs, maps the node's memory and opens the transports.
//!
//! Takes three of the launcher's fences, or more with a network. Keys and the job's secret travel only through the launcher.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, Zeroable};
use oneside_launch::bootstrap::Bootstrap;
use oneside_launch::launcher::MAX_PES;
use oneside_process::descriptors;
use oneside_symheap::{HEAP, Image, Paging, page_size, statics};
use oneside_transports::endpoint::{EndpointSetup, MessageEndpoint, ProgressConfig};
use oneside_transports::message::Messenger;
use oneside_transports::ofi::Identity;
use oneside_transports::ops::{NearPe, NearTable};
use oneside_transports::shm::{Node, NodeRendezvous, NodeSetup};
use oneside_transports::wait::Backoff;
use rustix::process::{Resource, getrlimit};

use super::network::{self, Network};
use super::provider::Plan;
use super::{Job, Scratch, Worker, constants, exit, heap};
use crate::error::{Error, ErrorKind, Result};
use crate::hooks::ToolNeeds;
use crate::settings::{self, Settings, TransportChoice};
use crate::tag::key_tags;

const CONFIG_KEY: &str = "config";
const EXECUTABLE_KEY: &str = "executable";
const RENDEZVOUS_KEY: &str = "rendezvous";
const SCRATCH: usize = 1 << 30;
pub(super) const PINNED_HEAP: usize = 256 << 20;
const VALGRIND_BUDGET: usize = 256 << 20;

/// Whether the executable's globals are symmetric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statics {
    /// They are, as C programs expect.
    Symmetric,
    /// Only the heap is.
    Private,
}

/// What PE 0 decides for the job. It is followed by the terms that every PE must share, a line each.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct JobConfig {
    secret: u64,
    key_seed: u64,
    seed: u64,
    tag_key: [u64; 2],
    job: [u8; 16],
    heap: usize,
    scratch: usize,
    /// 1 if every PE runs the same executable. Otherwise only the heap is symmetric.
    one_executable: u64,
}

impl JobConfig {
    fn new(
        settings: &Settings,
        needs: ToolNeeds,
        most_per_node: usize,
        pins_memory: bool,
        constants: usize,
    ) -> Result<Self> {
        let mut config: Self = bytemuck::pod_read_unaligned(
            &oneside_transports::random::<{ size_of::<Self>() }>().map_err(system)?,
        );
        // Every PE maps the whole node's memory, and the program needs some of its own.
        let limit =
            |resource, share| getrlimit(resource).current.map_or(usize::MAX, |most| (most / share) as usize);
        let mut budget = limit(Resource::As, 3).min(limit(Resource::Fsize, 2)) / most_per_node;
        // Its search for leaks reads, and so allocates, every page of every heap.
        if std::env::var("LD_PRELOAD").is_ok_and(|libraries| libraries.contains("vgpreload")) {
            budget = budget.min(VALGRIND_BUDGET);
        }
        config.scratch = SCRATCH.min(budget / 4);
        config.heap = settings.symmetric_size;
        if !settings.is_size_given {
            config.heap =
                config.heap.min(budget / 4 * 3).min(if pins_memory { PINNED_HEAP } else { usize::MAX });
            config.heap = config.heap.min(heap::largest(settings.huge_pages, most_per_node, constants));
        } else if needs.heap_slack {
            config.heap = config.heap.saturating_add(config.heap / 4).min(config.heap.max(budget / 4 * 3));
        }
        config.heap = config.heap.max(1).next_multiple_of(page_size());
        Ok(config)
    }
}

fn system(cause: std::io::Error) -> Error {
    oneside_transports::TransportError::Setup(format!(
        "cannot start: {cause}; check the limits in `ulimit -a`"
    ))
    .into()
}

/// The most descriptors that a PE has open for a job with so many PEs on its node, and across the network.
fn descriptors_needed(settings: &Settings, neighbours: usize, far_peers: usize) -> usize {
    /// For a provider's queues, listening sockets and devices.
    const PER_ENDPOINT: usize = 16;
    let endpoints = 1 + settings.ofi.stx_max;
    let rails = settings.ofi.domains.len().max(1);
    // A node's first PE holds a socket and a file of each other. Over TCP, each endpoint connects to each peer,
    // and each of the peer's to it.
    2 * neighbours + if far_peers > 0 { rails * endpoints * (2 * far_peers + PER_ENDPOINT) } else { 0 }
}

fn fingerprint(image: &Image) -> u64 {
    let mut hasher = DefaultHasher::new();
    image.identity.hash(&mut hasher);
    hasher.finish()
}

/// Whether all PEs run PE 0's executable. Collective, but only PE 0 gets the answer: n² reads would be too many.
fn survey_executables(launcher: &mut dyn Bootstrap, image: &Image) -> Result<bool> {
    let own = fingerprint(image).to_le_bytes();
    launcher.put(EXECUTABLE_KEY, &own)?;
    launcher.fence()?;
    let others = if launcher.rank() == 0 { 1..launcher.size() } else { 0..0 };
    let entries: Vec<_> = others.map(|pe| (pe, EXECUTABLE_KEY)).collect();
    Ok(launcher.get_each(&entries)?.iter().all(|theirs| *theirs == own))
}

fn terms(settings: &Settings, image: &Image, statics: Statics) -> Vec<String> {
    let own = [
        format!("Oneside version {}", env!("CARGO_PKG_VERSION")),
        match statics {
            Statics::Symmetric => "a C or Fortran executable".into(),
            // The safe API tells types apart by what the compiler has called them.
            Statics::Private => format!("a Rust executable with fingerprint {:016x}", fingerprint(image)),
        },
        format!("pages of {} bytes", page_size()),
    ];
    own.into_iter().chain(settings.common()).collect()
}

/// Reads PE 0's configuration, and refuses if its terms are not `own`.
fn accept(published: &[u8], own: &[String]) -> Result<JobConfig> {
    let (config, theirs) = published.split_at_checked(size_of::<JobConfig>()).unwrap_or_default();
    let theirs = String::from_utf8_lossy(theirs);
    let mut theirs = theirs.split('\0').chain(std::iter::repeat("nothing of the kind"));
    match own.iter().zip(&mut theirs).find(|(own, theirs)| own != theirs) {
        None => Ok(bytemuck::pod_read_unaligned(config)),
        Some((own, theirs)) => Err(ErrorKind::Disagreement(format!(
            "this PE has {own}, but PE 0 has {theirs}; start every PE with the same program, library and settings"
        ))
        .into()),
    }
}

impl Job {
    /// Joins the job. Collective, and done once in a process.
    pub(crate) fn join(
        launcher: &mut dyn Bootstrap,
        settings: Settings,
        statics: Statics,
        needs: ToolNeeds,
    ) -> Result<&'static Self> {
        let (pe, npes) = (launcher.rank(), launcher.size());

        let leaders = launcher.node_leaders()?;
        let neighbours: Vec<usize> = (0..npes).filter(|&other| leaders[other] == leaders[pe]).collect();
        let (leader, one_node) = (neighbours[0], neighbours.len() == npes);
        if !one_node && settings.transport == TransportChoice::Shm {
            return Err(Error::bad_argument(
                "SHMEM_TRANSPORT",
                "shm, but the job has several nodes",
                "unset it, or give auto or ofi",
            ));
        }
        if neighbours.len() > MAX_PES {
            return Err(Error::bad_argument(
                "the number of PEs on this node",
                neighbours.len(),
                format!("run at most {MAX_PES} on each"),
            ));
        }
        let all_far = settings.transport == TransportChoice::Ofi;
        let far_peers = if all_far { npes } else { npes - neighbours.len() };
        descriptors::make_room(descriptors_needed(&settings, neighbours.len(), far_peers));

        // Before anything starts a thread.
        let unshared = match statics {
            Statics::Symmetric if settings.share_statics => statics::share().err().map(|why| why.to_string()),
            Statics::Symmetric => Some("SHMEM_SHARE_STATICS is off".into()),
            Statics::Private => None,
        };
        let image = Image::of_executable();
        let one_executable = survey_executables(launcher, &image)?.into();
        let symmetric = (statics == Statics::Symmetric).then_some(&image);
        let room = symmetric.map_or(0, constants::room);
        let plan = (all_far || !one_node)
            .then(|| network::plan(&settings, one_node, symmetric, launcher))
            .transpose()?;
        let pins_memory = plan.as_ref().map_or(Ok(false), Plan::pins_memory)?;
        let terms = terms(&settings, &image, statics);
        if pe == 0 {
            let mut sizes = vec![0; npes];
            leaders.iter().for_each(|&leader| sizes[leader as usize] += 1);
            let config =
                JobConfig::new(&settings, needs, sizes.into_iter().max().unwrap_or(1), pins_memory, room)?;
            let config = JobConfig { one_executable, ..config };
            launcher.put(CONFIG_KEY, &[bytemuck::bytes_of(&config), terms.join("\0").as_bytes()].concat())?;
        }
        let rendezvous =
            (pe == leader && neighbours.len() > 1).then(NodeRendezvous::open).transpose().map_err(system)?;
        if let Some(rendezvous) = &rendezvous {
            launcher.put(RENDEZVOUS_KEY, rendezvous.name())?;
        }
        launcher.fence()?;

        let entries = [(0, CONFIG_KEY), (leader, RENDEZVOUS_KEY)];
        let published = launcher.get_each(&entries[..if pe == leader { 1 } else { 2 }])?;
        let JobConfig { secret, key_seed, seed, tag_key, job, heap, scratch, one_executable } =
            accept(&published[0], &terms)?;
        // SAFETY: PE 0 drew the key from the system's random source, and only the launcher has carried it.
        unsafe { key_tags(|| tag_key) };
        let (image, room, private_statics) = match statics {
            Statics::Symmetric if one_executable == 1 => (Some(image), room, Vec::new()),
            Statics::Symmetric => (None, 0, [image.writable, image.constant].concat()),
            Statics::Private => (None, 0, Vec::new()),
        };
        let index = neighbours.partition_point(|&other| other < pe);
        let pages = settings.huge_pages;
        let setup = NodeSetup {
            pes: neighbours,
            index,
            secret,
            heap: heap + room,
            pages,
            scratch,
            image: image.as_ref(),
        };
        // SAFETY: the image is this executable's, of a program that asked for symmetric statics, and every PE has
        // the same sizes.
        let node = unsafe {
            if pe == leader { Node::host(setup, rendezvous) } else { Node::attend(setup, &published[1]) }
        }?;
        let mut segments = node.segments();
        let (paging, mut notes) = heap::prepare(&node, pages, pins_memory)?;
        segments.0[HEAP].len = heap;
        if let Some(image) = &image {
            // SAFETY: the node's heaps were made longer by this much.
            unsafe { constants::copy(image, segments.0[HEAP]) };
        }
        let identity = Identity { pe, npes, key_seed, job };
        // SAFETY: a node's memory, and the executable's, are mapped for good.
        let opened = plan
            .map(|plan| unsafe { plan.open(identity, node.segments(), settings.ofi.batching, launcher) })
            .transpose()?;
        if opened.is_some() {
            descriptors::guard_libraries(|name| name.starts_with("libfabric.so") || name.ends_with("-fi.so"));
        }
        launcher.fence()?;

        let crowded = node.is_crowded();
        let backoff = if crowded { Backoff::crowded(node.contention()) } else { Backoff::ALONE };
        let messenger = Messenger::new(|error| exit::fail("network", error));
        exit::register_handlers(messenger);
        let setup = EndpointSetup {
            pe,
            npes,
            secret,
            segments: node.segments(),
            wake_flags: node.wake_flags(),
            backoff,
            handler: messenger.as_handler(),
        };
        // SAFETY: only the message endpoint polls it, under its lock.
        let transport = network::with_faults(unsafe { node.ring_transport() }, &settings, pe);
        // SAFETY: the segments are mapped for good, only the job's PEs have the secret, and a failure exits.
        let ring = Arc::new(unsafe { MessageEndpoint::new(transport, setup.clone()) });
        ring.serve("ring", ProgressConfig { batches: false, lingers: false, peer_timeout: None })?;
        let network =
            opened.map(|opened| Network::connect(opened, setup, crowded, &settings, launcher)).transpose()?;
        let near: Vec<(usize, NearPe)> = node.pes().filter(|&(other, _)| !all_far || other == pe).collect();
        let job: &Self = Box::leak(Box::new(Self {
            pe,
            npes,
            segments,
            statics_shared: image.is_some() && statics::have_file(),
            polling_needs_help: (crowded || network.is_some() || needs.delays).into(),
            spins_first: network.is_none() && !needs.delays,
            image,
            private_statics,
            // SAFETY: the bases are the node's, whose mappings last for good.
            near: unsafe { NearTable::new(&near) },
            node_leaders: if all_far { (0..npes as u32).collect() } else { leaders },
            scratch: Scratch::new(&node),
            node,
            backoff: network.as_ref().map_or(backoff, |network| network.backoff),
            seed,
            transfers: Worker::default(),
            generation: 0.into(),
            rendezvous_ops: OnceLock::new(),
            paging: if network.as_ref().is_some_and(Network::pins_memory) { Paging::Fixed } else { paging },
            network,
            crowded,
            ring,
            messenger,
            settings,
        }));
        // SAFETY: a blocking get has let go of its memory when it returns, and both endpoints deliver to the messenger.
        unsafe { messenger.attach(job) };
        exit::register(job);
        launcher.end_exchange();
        notes.extend(unshared.map(|why| format!("statics take the slow path: {why}")));
        job.introduce(launcher.protocol(), near.len(), &notes);
        Ok(job)
    }

    /// Prints what the settings ask for, and warnings.
    fn introduce(&self, protocol: &str, near: usize, notes: &[String]) {
        if self.pe == 0 {
            settings::misspellings().iter().for_each(|warning| self.say(warning));
            let mut text = String::new();
            if self.settings.version || self.settings.info {
                text += &format!("{}\n", super::VERSION);
            }
            if self.settings.info {
                text += &self.settings.report();
            }
            let _ = std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes());
        }
        if self.settings.debug {
            let (heap, crowded) = (self.segments.0[HEAP].len, if self.crowded { ", crowded" } else { "" });
            self.say(format!(
                "launcher {protocol}, {} PEs, {near} by shared memory{crowded}, heap of {heap} bytes",
                self.npes
            ));
            notes.iter().for_each(|note| self.say(note));
            self.network.as_ref().inspect(|network| self.say(network.describe()));
        }
    }
}
