//! One race, as it travels between PEs and as it is shown.

use std::fmt;

use bytemuck::{CheckedBitPattern, NoUninit, checked};
use oneside_runtime::hooks::NumberKind;

use super::cause::{RaceCause, diagnose};
use super::objects::{ObjectKind, RacyObject, function_name};
use crate::races::access::{AccessRole, MemoryAccess, Stamp};
use crate::sites::{self, SiteName};

/// The sites of a finding: those of its two accesses, and these.
const ORDERING_SITE: usize = 2;
const ALLOCATION_SITE: usize = 3;
const NAMED: u32 = u32::MAX;

#[derive(Clone, Copy, CheckedBitPattern, NoUninit)]
#[repr(C)]
struct FindingFacts {
    first: Stamp,
    second: Stamp,
    offset: u64,
    object_len: u64,
    /// Each as a PE and its number for the site, until that PE is [`NAMED`].
    sites: [[u32; 2]; 4],
    object: ObjectKind,
    cause: RaceCause,
    owner: u64,
}

pub struct Finding {
    facts: FindingFacts,
    variable: String,
    names: [SiteName; 4],
}

impl Finding {
    pub fn new(a: &MemoryAccess, b: &MemoryAccess, owner: usize, object: RacyObject) -> Self {
        let (pair, cause, ordering_site) = diagnose(a, b);
        let [first, second] = pair.map(|access| access.stamp);
        let sites = [
            [first.issuer.pe, first.site],
            [second.issuer.pe, second.site],
            [first.issuer.pe, ordering_site],
            [owner as u32, object.site],
        ];
        let (offset, object_len, owner) = (object.offset as u64, object.len as u64, owner as u64);
        let facts =
            FindingFacts { first, second, offset, object_len, sites, object: object.kind, cause, owner };
        Self { facts, variable: object.name(), names: Default::default() }
    }

    fn stamps(&self) -> [Stamp; 2] {
        [self.facts.first, self.facts.second]
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let names = self.names.iter().flat_map(|name| [&name.call, &name.function, &name.place]);
        let texts: Vec<&str> = [&self.variable].into_iter().chain(names).map(String::as_str).collect();
        [bytemuck::bytes_of(&self.facts), texts.join("\0").as_bytes()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let (facts, texts) = bytes.split_at(size_of::<FindingFacts>());
        let mut texts = texts.split(|&byte| byte == 0);
        let mut next = || String::from_utf8_lossy(texts.next().unwrap_or_default()).into_owned();
        let variable = next();
        let names = std::array::from_fn(|_| SiteName { call: next(), function: next(), place: next() });
        Self { facts: checked::pod_read_unaligned(facts), variable, names }
    }

    /// Names the sites of `own_pe`, and gives a PE that has yet to name its own.
    pub fn name_sites(&mut self, own_pe: usize) -> Option<usize> {
        for ([pe, site], name) in self.facts.sites.iter_mut().zip(&mut self.names) {
            if *pe == own_pe as u32 {
                (*pe, *name) = (NAMED, sites::name(*site));
                name.function = function_name(&name.function);
            }
        }
        self.facts.sites.iter().find(|[pe, _]| *pe != NAMED).map(|&[pe, _]| pe as usize)
    }

    /// What it is reported once for.
    pub fn lines(&self) -> [String; 2] {
        let mut lines = [0, 1].map(|index| self.names[index].place.clone());
        lines.sort();
        lines
    }

    /// What a suppression can know it by.
    pub fn names(&self) -> Vec<&str> {
        let sites = [0, 1, ALLOCATION_SITE].map(|index| &self.names[index]);
        let places = sites.iter().flat_map(|site| [site.place.as_str(), site.file()]);
        let functions = sites[..2].iter().map(|site| site.function.as_str());
        places.chain(functions).chain([self.variable.as_str()]).filter(|name| !name.is_empty()).collect()
    }

    /// As in "the put at a.c:12".
    fn mention(&self, index: usize) -> String {
        let SiteName { call, place, .. } = &self.names[index];
        let noun = match self.stamps().get(index).map(|stamp| stamp.role) {
            Some(role) if !role.is_buffer() => noun(role),
            _ if call.is_empty() => "call",
            _ => call,
        };
        format!("the {noun} at {place}")
    }

    fn write_access(&self, out: &mut fmt::Formatter<'_>, index: usize) -> fmt::Result {
        let (stamp, SiteName { call, function, place }) = (&self.stamps()[index], &self.names[index]);
        let verb = match (stamp.role.is_atomic(), stamp.role.writes()) {
            (true, true) => "Atomic write",
            (true, false) => "Atomic read",
            (false, true) => "Write",
            (false, false) => "Read",
        };
        let what = if call.is_empty() { noun(stamp.role) } else { call };
        let part = match stamp.role {
            AccessRole::Source => "the source of ",
            AccessRole::Dest => "the destination of ",
            AccessRole::Signal => "the signal of ",
            _ => "",
        };
        let within = if function.is_empty() { String::new() } else { format!(" in {function}") };
        writeln!(
            out,
            "  {verb} by PE {}, thread {}: {part}{what}{within} at {place}",
            stamp.issuer.pe, stamp.thread
        )
    }

    fn location(&self) -> String {
        let FindingFacts { offset, object_len: len, owner, .. } = self.facts;
        match self.facts.object {
            ObjectKind::Variable => {
                format!("offset {offset} of the variable {} ({len} bytes) on PE {owner}", self.variable)
            }
            ObjectKind::Block => {
                let place = &self.names[ALLOCATION_SITE].place;
                format!("offset {offset} of a block of {len} bytes on PE {owner}, allocated at {place}")
            }
            ObjectKind::Symmetric => format!("symmetric memory at {offset:#x} on PE {owner}"),
            ObjectKind::Private => format!("private memory at {offset:#x} on PE {owner}"),
        }
    }

    fn missing(&self) -> String {
        let [first, second] = &self.stamps();
        let (pe, opened, other) = (first.issuer.pe, self.mention(0), self.mention(1));
        let next = if pe == second.issuer.pe { other.clone() } else { self.mention(ORDERING_SITE) };
        let context = if first.issuer.context == 0 { "" } else { ", on the context of the former" };
        match self.facts.cause {
            RaceCause::Unsynchronised if pe == second.issuer.pe => format!(
                "threads {} and {} of PE {pe} do not synchronise between {opened} and {other}",
                first.thread, second.thread
            ),
            RaceCause::Unsynchronised => {
                format!(
                    "no barrier, lock or flag orders {opened} on PE {pe} and {other} on PE {}",
                    second.issuer.pe
                )
            }
            RaceCause::NoFence => format!("PE {pe} has no fence between {opened} and {other}{context}"),
            RaceCause::NoFenceBeforeFlag => {
                let flag = &self.names[ORDERING_SITE].place;
                format!("PE {pe} has no fence between {opened} and the flag at {flag}{context}")
            }
            RaceCause::NoQuiet => format!("PE {pe} has no quiet between {opened} and {next}{context}"),
            RaceCause::OtherContext => {
                format!(
                    "PE {pe} has no quiet between {opened} and {other}{context}; they are on different contexts"
                )
            }
            RaceCause::FenceTooWeak => format!(
                "PE {pe} has no quiet between {opened} and {next}{context}; a fence completes nothing, and orders \
                 only the writes of one context to one PE"
            ),
        }
    }
}

fn noun(role: AccessRole) -> &'static str {
    match role {
        AccessRole::Load | AccessRole::FlagLoad => "load",
        AccessRole::Store | AccessRole::FlagStore => "store",
        AccessRole::Source | AccessRole::Dest => "a call",
        AccessRole::Get => "get",
        AccessRole::Put | AccessRole::FlagPut => "put",
        AccessRole::AtomicRead | AccessRole::AtomicWrite => "atomic",
        AccessRole::Signal => "signal",
    }
}

fn atomic_type(stamp: &Stamp) -> String {
    let kinds = [
        (NumberKind::Signed, "signed "),
        (NumberKind::Unsigned, "unsigned "),
        (NumberKind::Float, "floating-point "),
    ];
    let kind = kinds.iter().find(|(kind, _)| *kind as u8 == stamp.number).map_or("", |(_, word)| word);
    format!("{kind}{}-bit", stamp.width * 8)
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, second] = &self.stamps();
        writeln!(out, "oneside: data race")?;
        (0..2).try_for_each(|index| self.write_access(out, index))?;
        writeln!(out, "  Location: {}", self.location())?;
        writeln!(out, "  Missing: {}", self.missing())?;
        match (first.role.is_atomic(), second.role.is_atomic()) {
            (true, true) if first.has_type_of(second) => writeln!(
                out,
                "  Note: contexts from SHMEM_TEAM_WORLD and from SHMEM_TEAM_SHARED are different atomicity domains"
            ),
            (true, true) => writeln!(
                out,
                "  Note: only atomics of one type exclude each other, and these are {} and {}",
                atomic_type(first),
                atomic_type(second)
            ),
            (true, false) | (false, true) => writeln!(out, "  Note: an atomic excludes only other atomics"),
            (false, false) => Ok(()),
        }
    }
}
