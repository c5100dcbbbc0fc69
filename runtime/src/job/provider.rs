//! Brings all PEs to one libfabric, one provider and the same rails.
//!
//! PE 0 looks first, and the others start from what it found. Whoever then has to settle for less takes all PEs
//! with it, at the cost of one more fence.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use oneside_launch::bootstrap::Bootstrap;
use oneside_symheap::Segments;
use oneside_transports::ofi::{self, AtomicsMode, Config, Fabric, Found, Identity};
use oneside_transports::ops::Batching;

use super::nics::{self, Nic};
use crate::error::{Error, ErrorKind, Result};

const PLAN_KEY: &str = "plan";
const RAILS_KEY: &str = "fabric";

/// The file from which libfabric was loaded, or nothing.
fn loaded_path() -> Vec<u8> {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let mut paths = maps
        .split(|&byte| byte == b'\n')
        .filter_map(|line| Some(&line[line.iter().position(|&byte| byte == b'/')?..]));
    let is_libfabric = |path: &&[u8]| {
        path.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(b"libfabric.so"))
    };
    paths.find(is_libfabric).unwrap_or_default().to_vec()
}

/// What this PE is to open.
pub(super) struct Plan {
    config: Config,
    /// The domains that the settings name.
    named: Vec<String>,
    devices: Vec<Nic>,
    /// Why the job does without a better provider.
    reason: Option<String>,
}

impl Plan {
    /// Collective.
    pub fn agree(mut config: Config, named: Vec<String>, launcher: &mut dyn Bootstrap) -> Result<Self> {
        let devices = nics::devices();
        config.nearest = devices.iter().map(|device| device.name.clone()).collect();
        config.rails = match named.len() {
            0 if config.atomics == AtomicsMode::Nic => 1,
            0 => devices.first().map_or(1, |first| nics::as_near_as(first, &devices).count()),
            count => count,
        };
        let mut reason = None;
        if launcher.rank() == 0 {
            config.frugal = ofi::is_tight(&config);
            let mut rank = 0;
            if config.provider.is_none() {
                // The default heap depends on whether it will be pinned, so that is not left to chance.
                let mut selection = ofi::choose(&config)?;
                if selection.pins_memory {
                    Found { opened: selection, skipped: reason } = ofi::probe(&config)?;
                }
                rank = selection.rank;
            }
            // Open MPI's launchers put their own libraries first in `LD_LIBRARY_PATH`, but only on other nodes,
            // and two versions of libfabric need not understand each other.
            let path =
                if config.one_node { Vec::new() } else { ofi::load(&config).map(|()| loaded_path())? };
            launcher.put(PLAN_KEY, &pack([&[config.frugal.into(), rank as u8][..], &path]))?;
        }
        launcher.fence()?;
        let published = launcher.get(0, PLAN_KEY)?;
        let [&[frugal, rank], path] = unpack(&published)[..] else { return Err(garbled(0)) };
        let path = PathBuf::from(OsString::from_vec(path.into()));
        config.library = config.library.or(path.exists().then_some(path));
        config.frugal = frugal != 0;
        config.ranks = rank.into()..=usize::MAX;
        Ok(Self { config, named, devices, reason })
    }

    /// Whether the provider that will be tried first pins memory.
    pub fn pins_memory(&self) -> Result<bool> {
        Ok(ofi::choose(&self.config)?.pins_memory)
    }

    /// Opens this PE's rails and publishes them. The launcher's fence comes next.
    ///
    /// # Safety
    /// The segments stay mapped for good, and have the same lengths on every PE.
    pub unsafe fn open(
        self,
        identity: Identity,
        segments: Segments,
        batching: Batching,
        launcher: &mut dyn Bootstrap,
    ) -> Result<Opened> {
        let mut opened =
            Opened { plan: self, identity, segments, batching, fabrics: Vec::new(), skipped: None, round: 0 };
        opened.open()?;
        opened.publish(launcher)?;
        Ok(opened)
    }
}

/// This PE's rails, before they are connected.
pub(super) struct Opened {
    plan: Plan,
    identity: Identity,
    segments: Segments,
    batching: Batching,
    fabrics: Vec<Fabric>,
    /// Why this PE could not open something better.
    skipped: Option<String>,
    round: usize,
}

/// This PE's rails, once they reach the others.
pub(super) struct Connected {
    pub fabrics: Vec<Fabric>,
    /// Whether every PE batches outside sessions too.
    pub all_batch: bool,
}

/// What a PE publishes.
struct PeFabrics<'a> {
    rank: usize,
    batches: bool,
    /// The best provider that is listed there, if it has opened another.
    unused: &'a [u8],
    skipped: &'a [u8],
    /// The domain and the address of each rail.
    rails: Vec<[&'a [u8]; 2]>,
}

impl<'a> PeFabrics<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let [&[rank, batches], unused, skipped, ref rails @ ..] = unpack(bytes)[..] else { return None };
        let rails = rails.as_chunks().0.to_vec();
        (!rails.is_empty()).then_some(Self {
            rank: rank.into(),
            batches: batches != 0,
            unused,
            skipped,
            rails,
        })
    }

    /// Why PE `pe`, whose report this is, has nothing better.
    fn reason(&self, pe: usize) -> String {
        match self.skipped {
            [] => format!("PE {pe} has no device for it"),
            why => format!("on PE {pe}, {}", String::from_utf8_lossy(why)),
        }
    }
}

impl Opened {
    fn open(&mut self) -> Result<()> {
        self.fabrics.clear();
        let Plan { config, named, devices, .. } = &self.plan;
        // SAFETY: `Plan::open` was given segments that stay mapped, and are never behind a plain reference.
        let open = |config: &Config| unsafe { Fabric::open(config, self.identity, self.segments) };
        let Found { opened: first, skipped } = open(config)?;
        let selection = first.selection().clone();
        self.skipped = skipped;
        self.fabrics.push(first);
        let further = |domain: &str, open_rails| {
            let (domain, ranks) = (Some(domain.into()), selection.rank..=selection.rank);
            open(&Config { domain, ranks, open_rails, ..config.clone() }).map(|found| found.opened)
        };
        for domain in named.iter().skip(1) {
            self.fabrics.push(further(domain, self.fabrics.len())?);
        }
        if named.is_empty()
            && !selection.software
            && !selection.atomics
            && let Some(first) = devices.iter().find(|device| selection.is_on(&device.name))
        {
            // A rail that nobody named is used if it opens.
            for device in nics::as_near_as(first, devices).skip(1) {
                self.fabrics.extend(further(&device.name, self.fabrics.len()).ok());
            }
        }
        Ok(())
    }

    fn publish(&self, launcher: &mut dyn Bootstrap) -> Result<()> {
        let selection = self.fabrics[0].selection();
        let listed = ofi::choose(&Config { ranks: 0..=usize::MAX, ..self.plan.config.clone() })?.provider;
        let unused = if listed == selection.provider { String::new() } else { listed };
        let head = [
            vec![selection.rank as u8, self.batching.is_usual(selection.software).into()],
            unused.into(),
            self.skipped.clone().unwrap_or_default().into(),
        ];
        let rails = self
            .fabrics
            .iter()
            .flat_map(|fabric| [fabric.selection().domain.clone().into(), fabric.peer_address()]);
        Ok(launcher.put(&self.key(), &pack(head.into_iter().chain(rails)))?)
    }

    fn key(&self) -> String {
        format!("{RAILS_KEY}{}", self.round)
    }

    /// Settles on the best provider that every PE can open, and connects the rails that all have. Collective.
    pub fn connect(mut self, launcher: &mut dyn Bootstrap) -> Result<Connected> {
        loop {
            let key = self.key();
            let published =
                launcher.get_each(&(0..self.identity.npes).map(|pe| (pe, &*key)).collect::<Vec<_>>())?;
            let reports = published
                .iter()
                .enumerate()
                .map(|(pe, bytes)| PeFabrics::parse(bytes).ok_or_else(|| garbled(pe)));
            let reports = reports.collect::<Result<Vec<_>>>()?;
            let rank = reports.iter().map(|report| report.rank).max().unwrap_or_default();
            let last = reports.iter().position(|report| report.rank == rank).unwrap_or_default();
            let reason = reports[last].reason(last);
            if reports.iter().all(|report| report.rank == rank) {
                self.warn(&reports, reason);
                let all_batch = reports.iter().all(|report| report.batches);
                return Ok(Connected { fabrics: self.connect_rails(&reports)?, all_batch });
            }
            self.plan.config.ranks = rank..=usize::MAX;
            if self.fabrics[0].selection().rank < rank {
                self.open().map_err(|error| ErrorKind::Disagreement(format!("{error} ({reason})")))?;
            }
            self.plan.reason = Some(reason);
            self.round += 1;
            self.publish(launcher)?;
            launcher.fence()?;
        }
    }

    /// Says once that a provider which some PE lists is not used.
    fn warn(&self, reports: &[PeFabrics<'_>], reason: String) {
        if self.identity.pe == 0
            && let Some(report) = reports.iter().find(|report| !report.unused.is_empty())
        {
            let (used, unused) =
                (&self.fabrics[0].selection().provider, String::from_utf8_lossy(report.unused));
            let reason = self.plan.reason.as_ref().unwrap_or(&reason);
            warn(&format!("the job uses provider {used}, and not {unused}: {reason}"));
        }
    }

    fn connect_rails(self, reports: &[PeFabrics<'_>]) -> Result<Vec<Fabric>> {
        let (own, count) = (&reports[self.identity.pe], self.fabrics.len());
        let odd = reports.iter().position(|report| report.rails.len() != count);
        if let Some(pe) = odd.filter(|_| !self.plan.named.is_empty()) {
            return Err(ErrorKind::Disagreement(format!(
                "this PE has {count} rails, but PE {pe} has {}; name as many in SHMEM_OFI_DOMAIN on every PE",
                reports[pe].rails.len()
            ))
            .into());
        }
        let mut fabrics: Vec<_> = self.fabrics.into_iter().map(Some).collect();
        let connect = |rail: RailDomain<'_>| {
            let mut fabric = fabrics[rail.on(own)].take().ok_or(garbled(self.identity.pe))?;
            let peer_addresses =
                reports.iter().map(|report| report.rails[rail.on(report)][1].to_vec()).collect();
            // SAFETY: each PE has published the address of its own fabric, through the launcher.
            unsafe { fabric.connect(peer_addresses) }?;
            Ok(fabric)
        };
        common_rails(reports).into_iter().map(connect).collect()
    }
}

/// Which domain of each PE belongs to one rail.
#[derive(Clone, Copy)]
enum RailDomain<'a> {
    Nth(usize),
    Named(&'a [u8]),
}

impl RailDomain<'_> {
    fn find(self, report: &PeFabrics<'_>) -> Option<usize> {
        match self {
            Self::Nth(index) => (index < report.rails.len()).then_some(index),
            Self::Named(name) => report.rails.iter().position(|&[domain, _]| domain == name),
        }
    }

    fn on(self, report: &PeFabrics<'_>) -> usize {
        self.find(report).expect("every PE has a common rail")
    }
}

/// PEs on different NUMA nodes have different devices, which pair up in order. But where a PE lacks a port, the
/// order has shifted, and devices of one name are likelier to share a network.
fn common_rails<'a>(reports: &[PeFabrics<'a>]) -> Vec<RailDomain<'a>> {
    let first = &reports[0].rails;
    let is_common = |rail: &RailDomain<'_>| reports.iter().all(|report| rail.find(report).is_some());
    let named: Vec<_> = first.iter().map(|&[name, _]| RailDomain::Named(name)).filter(is_common).collect();
    if named.is_empty() || reports.iter().all(|report| report.rails.len() == first.len()) {
        return (0..first.len()).map(RailDomain::Nth).filter(is_common).collect();
    }
    named
}

/// Prints one of PE 0's warnings.
pub(super) fn warn(text: &str) {
    super::streams::print_error(&format!("oneside: PE 0: warning: {text}\n"));
}

fn garbled(pe: usize) -> Error {
    ErrorKind::Disagreement(format!("PE {pe} sent a garbled address; run the same build on every PE")).into()
}

/// The fields, each after its length.
fn pack(fields: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let framed = |field: &[u8]| [&(field.len() as u16).to_le_bytes(), field].concat();
    fields.into_iter().flat_map(|field| framed(field.as_ref())).collect()
}

fn unpack(mut bytes: &[u8]) -> Vec<&[u8]> {
    let next = || {
        let (len, rest) = bytes.split_first_chunk()?;
        let field;
        (field, bytes) = rest.split_at_checked(u16::from_le_bytes(*len).into())?;
        Some(field)
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each rail, the domain of each PE.
    fn paired(pes: &[&[&'static str]]) -> Vec<String> {
        let report = |domains: &&[&'static str]| PeFabrics {
            batches: false,
            rank: 0,
            unused: b"",
            skipped: b"",
            rails: domains.iter().map(|domain| [domain.as_bytes(), b""]).collect(),
        };
        let reports: Vec<_> = pes.iter().map(report).collect();
        let domains = |rail: RailDomain<'_>| {
            pes.iter().zip(&reports).map(|(domains, report)| domains[rail.on(report)]).collect::<String>()
        };
        common_rails(&reports).into_iter().map(domains).collect()
    }

    #[test]
    fn rails_pair_up_in_order_unless_a_pe_lacks_one() {
        assert_eq!(paired(&[&["a", "b"], &["c", "d"]]), ["ac", "bd"]);
        assert_eq!(paired(&[&["a", "b"], &["b"]]), ["bb"]);
        assert_eq!(paired(&[&["a", "c"], &["a", "b", "c"]]), ["aa", "cc"]);
        assert_eq!(paired(&[&["a", "b"], &["d"]]), ["ad"]);
    }
}
