//! Adds up the records of a run, and gives the result in the JSON format of `docs/profile-format.md`.
//!
//! Records may come from damaged files, so nothing in them is trusted as an index or a size.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::record::{EntryKind, MAGIC, Record};

const FORMAT_VERSION: u32 = 1;
/// In the order of [`Route`](super::record::Route).
pub const ROUTES: [&str; 3] = ["loopback", "shared memory", "network"];
/// Parts of the names of the calls that no PE leaves before all have arrived.
const BARRIERS: [&str; 9] =
    ["barrier", "_sync", "reduce", "to_all", "collect", "gather", "alltoall", "exclusive", "frozen"];

/// What a record says of itself.
pub struct RecordHeader {
    /// When PE 0 started, by its wall clock.
    pub run: u64,
    pub pe: u64,
    pub npes: u64,
    /// When this PE started, by its wall clock. Its other times count from then.
    pub start: u64,
    pub alive: u64,
    pub recorded: u64,
    pub finished: bool,
    pub host: String,
}

impl RecordHeader {
    pub fn of(record: &Record) -> Option<Self> {
        let ([magic, run, pe, npes, start, alive, recorded, finished], host) =
            record.all(EntryKind::Header).next()?;
        let header =
            Self { run, pe, npes, start, alive, recorded, finished: finished != 0, host: host.into() };
        (magic == MAGIC && pe < npes).then_some(header)
    }
}

/// Operations and bytes.
pub type Volume = [u64; 2];

#[derive(Default)]
pub struct CallTotals {
    pub count: u64,
    pub time: u64,
    longest: u64,
    bytes: u64,
}

impl CallTotals {
    /// Adds one thread's numbers. Its call in progress has taken `so_far`.
    fn add(&mut self, [count, time, longest, bytes]: [u64; 4], so_far: u64) {
        *self = Self {
            count: sum([self.count, count]),
            time: sum([self.time, time, so_far]),
            longest: self.longest.max(longest).max(so_far),
            bytes: sum([self.bytes, bytes]),
        };
    }
}

pub struct PeTotals {
    pub header: RecordHeader,
    /// The volume of each [`TrafficKind`](super::record::TrafficKind) towards each peer.
    pub peers: BTreeMap<u64, [Volume; 3]>,
    pub calls: BTreeMap<String, CallTotals>,
    /// The same by name and place, which is empty if it is not known.
    pub sites: BTreeMap<(String, String), CallTotals>,
    /// The calls that never returned.
    pub stuck: Vec<String>,
    rails: Vec<Value>,
}

impl PeTotals {
    /// The time in calls that wait for all PEs of a team.
    pub fn barrier_time(&self) -> u64 {
        let is_barrier = |name: &str| name == "sync" || BARRIERS.iter().any(|part| name.contains(part));
        sum(self.calls.iter().filter_map(|(name, call)| is_barrier(name).then_some(call.time)))
    }

    fn to_json(&self) -> Value {
        let peer = |(&peer, volumes): (&u64, &[Volume; 3])| json!([&[peer], volumes.as_flattened()].concat());
        let call = |(name, call): (&String, &CallTotals)| json!({"name": name, "count": call.count, "ns": call.time, "longest_ns": call.longest, "bytes": call.bytes});
        let site = |((name, place), call): (&(String, String), &CallTotals)| json!({"name": name, "site": place, "count": call.count, "ns": call.time, "longest_ns": call.longest});
        json!({
            "pe": self.header.pe,
            "host": self.header.host,
            "finished": self.header.finished,
            "recorded_ns": self.header.recorded,
            "barrier_ns": self.barrier_time(),
            "peers": Value::from_iter(self.peers.iter().map(peer)),
            "calls": Value::from_iter(self.calls.iter().map(call)),
            "call_sites": Value::from_iter(self.sites.iter().map(site)),
            "unfinished_calls": self.stuck,
            "rails": self.rails,
        })
    }
}

#[derive(Default)]
pub struct ProfileReport {
    pub npes: u64,
    run: u64,
    command: Vec<String>,
    pub pes: BTreeMap<u64, PeTotals>,
    pub routes: [Volume; 3],
    /// By the number of bits in the size.
    sizes: BTreeMap<u64, [Volume; 3]>,
}

pub fn sum(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, u64::saturating_add)
}

impl ProfileReport {
    pub fn add(&mut self, mut header: RecordHeader, record: &Record) {
        (self.npes, self.run) = (header.npes, header.run);
        if self.command.is_empty() || header.pe == 0 {
            self.command = record.all(EntryKind::Argument).map(|([], word)| word.into()).collect();
        }
        let mut peers: BTreeMap<u64, [Volume; 3]> = BTreeMap::new();
        for ([operations, bytes, peer, verb, class, route], _) in record.all(EntryKind::Traffic) {
            if peer < header.npes && verb < 3 && class < 64 && route < 3 {
                for volume in [
                    &mut peers.entry(peer).or_default()[verb as usize],
                    &mut self.sizes.entry(class).or_default()[verb as usize],
                    &mut self.routes[route as usize],
                ] {
                    *volume = [sum([volume[0], operations]), sum([volume[1], bytes])];
                }
            }
        }
        let so_far = |now: u64, since| if since == 0 { 0 } else { now.saturating_sub(since) };
        let (mut calls, mut stuck): (BTreeMap<String, CallTotals>, Vec<String>) = Default::default();
        for ([count, time, longest, bytes, since], name) in record.all(EntryKind::Call) {
            stuck.extend((since != 0).then(|| name.to_owned()));
            calls
                .entry(name.into())
                .or_default()
                .add([count, time, longest, bytes], so_far(header.alive, since));
            // A killed PE went on after its last pulse.
            header.recorded = header.recorded.max(time);
        }
        let places: BTreeMap<u64, &str> =
            record.all(EntryKind::Site).map(|([site], place)| (site, place)).collect();
        let mut sites: BTreeMap<(String, String), CallTotals> = BTreeMap::new();
        for ([count, time, longest, bytes, since, _, _, site], name) in record.all(EntryKind::Call) {
            let place = places.get(&site).copied().unwrap_or_default();
            sites
                .entry((name.into(), place.into()))
                .or_default()
                .add([count, time, longest, bytes], so_far(header.alive, since));
        }
        let rail = |([bytes], name): ([u64; 1], &str)| json!({"name": name, "bytes": bytes});
        let rails: Vec<Value> = record.all(EntryKind::Rail).map(rail).collect();
        self.pes.insert(header.pe, PeTotals { header, peers, calls, sites, stuck, rails });
    }

    pub fn to_json(&self) -> Value {
        let volume = |[operations, bytes]: Volume| json!({"operations": operations, "bytes": bytes});
        let size = |(&class, &[put, get, atomic]): (&u64, &[Volume; 3])| {
            let end = 1u64 << class;
            json!({"min": end / 2, "max": end - 1, "put": volume(put), "get": volume(get), "atomic": volume(atomic)})
        };
        let route = |(name, [operations, bytes]): (&str, Volume)| json!({"name": name, "operations": operations, "bytes": bytes});
        json!({
            "format": "oneside-profile",
            "version": FORMAT_VERSION,
            "library": oneside_runtime::VERSION,
            "command": self.command,
            "started_unix_ms": self.run / 1_000_000,
            "npes": self.npes,
            "pes": Value::from_iter(self.pes.values().map(PeTotals::to_json)),
            "sizes": Value::from_iter(self.sizes.iter().map(size)),
            "transports": Value::from_iter(ROUTES.into_iter().zip(self.routes).map(route)),
        })
    }
}
