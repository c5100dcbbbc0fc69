//! Peers' addresses, and the table of peers made from them.
//!
//! A peer's address is the terms that all PEs must share, as text, and then the provider's address, each after a
//! byte of length. Then comes the number of endpoints for which it has room, and in basic mode its windows. In
//! scalable mode nothing but an address is exchanged.

use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, Zeroable};
use oneside_symheap::{MAX_SEGMENTS, Segment, Segments};

use super::config::{MrMode, Selection};
use super::domain::Domain;
use super::pinning::Pools;
use super::provider_info::ProviderInfo;
use super::sys;
use crate::{Result, TransportError};

/// How a peer names one region.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Window {
    pub key: u64,
    /// The remote address of the segment's first byte.
    pub base: u64,
}

/// The segments that the short path reaches: the heap, and the first run of statics.
pub const SHORT_SEGMENTS: usize = 2;

/// All that the short path needs of one peer.
pub struct PeerRoute {
    pub address: sys::fi_addr_t,
    pub windows: [Window; SHORT_SEGMENTS],
}

/// The regions of the segments, which are the same on every PE. Where a segment needs several, they overlap by
/// the longest transfer, so that each transfer lies in one.
#[derive(Clone, Copy, Default)]
pub struct RegionLayout {
    /// A region starts at each multiple of this power of two.
    shift: u32,
    longest: usize,
    /// The number of each segment's first region.
    first: [usize; MAX_SEGMENTS],
    count: usize,
}

impl RegionLayout {
    pub fn new(provider_info: &ProviderInfo, segments: &Segments) -> Self {
        let longest = provider_info.quirks.max_region;
        let mut layout =
            Self { shift: (longest - provider_info.quirks.max_transfer).ilog2(), longest, ..Self::default() };
        for (number, segment) in segments.0.iter().enumerate() {
            layout.first[number] = layout.count;
            layout.count += layout.starts(segment).count();
        }
        layout
    }

    fn starts(&self, segment: &Segment) -> impl Iterator<Item = usize> + use<> {
        (0..segment.len.max(1)).step_by(1 << self.shift)
    }

    /// Each region's segment, offset in it and length. An empty segment has an empty region.
    pub fn regions(self, segments: &Segments) -> impl Iterator<Item = (Segment, usize, usize)> {
        segments.0.into_iter().flat_map(move |segment| {
            self.starts(&segment).map(move |start| (segment, start, self.longest.min(segment.len - start)))
        })
    }
}

/// Empty until the PEs have connected.
#[derive(Default)]
pub struct PeerTable {
    addresses: Vec<sys::fi_addr_t>,
    layout: RegionLayout,
    /// Those of each PE in turn, or of one for all.
    windows: Vec<Window>,
    /// The distance between two PEs' windows.
    stride: usize,
    /// The most endpoints for which every PE has room.
    pub endpoints: usize,
    served: Vec<AtomicBool>,
    routes: OnceLock<Arc<[PeerRoute]>>,
}

/// This PE's address.
pub fn peer_address(provider_info: &ProviderInfo, address: &[u8], windows: &[Window]) -> Vec<u8> {
    let Selection { provider, mr_mode, endpoint, atomics, .. } = &provider_info.selection;
    let (name, atomics) =
        (provider_info.selection.fabric.unwrap_or(provider), if *atomics { "nic" } else { "host" });
    let terms = format!("{name} {mr_mode} {endpoint} {atomics} {}", provider_info.max_packet());
    let mut peer_address: Vec<u8> = Vec::new();
    for field in [terms.as_bytes(), address] {
        let len: u8 = field.len().try_into().unwrap_or(u8::MAX);
        peer_address.push(len);
        peer_address.extend_from_slice(&field[..len.into()]);
    }
    // A peer's endpoints take buffers here too, so the PE with the least room sets the number for all.
    let fits = |&count: &u8| {
        provider_info.quirks.pools == Pools::None
            || provider_info.fits(provider_info.config.rails, count.into())
    };
    peer_address.push((2..=u8::MAX).take_while(fits).last().unwrap_or(1));
    if *mr_mode == MrMode::Basic {
        peer_address.extend_from_slice(bytemuck::cast_slice(windows));
    }
    peer_address
}

struct PeerAddress<'a> {
    terms: &'a [u8],
    address: &'a [u8],
    endpoints: u8,
    windows: &'a [u8],
}

impl<'a> PeerAddress<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let field = |bytes: &'a [u8]| -> Option<(&'a [u8], &'a [u8])> {
            let (len, rest) = bytes.split_first()?;
            rest.split_at_checked((*len).into())
        };
        let (terms, rest) = field(bytes)?;
        let (address, rest) = field(rest)?;
        let (&endpoints, windows) = rest.split_first()?;
        Some(Self { terms, address, endpoints, windows })
    }

    /// Reads PE `pe`'s address, and checks it against `self`, which is this PE's.
    fn check(&self, provider_info: &ProviderInfo, pe: usize, bytes: &'a [u8]) -> Result<Self> {
        let garbled = || {
            TransportError::Setup(format!("PE {pe} sent a garbled address; run the same build on every PE"))
        };
        let other = Self::parse(bytes).ok_or_else(garbled)?;
        if other.terms != self.terms {
            return Err(TransportError::Setup(format!(
                "PE {pe} uses libfabric as \"{}\" and this PE as \"{}\"; give every PE the same libfabric, \
                 FI_ variables, SHMEM_OFI_PROVIDER, SHMEM_OFI_MR_MODE, SHMEM_OFI_ENDPOINT and SHMEM_OFI_ATOMICS",
                other.terms.escape_ascii(),
                self.terms.escape_ascii()
            )));
        }
        let is_text = provider_info.info.top().addr_format == sys::FI_ADDR_STR;
        if other.windows.len() != self.windows.len() || (is_text && !other.address.contains(&0)) {
            return Err(garbled());
        }
        if !is_text && other.address.len() != self.address.len() {
            return Err(TransportError::Setup(format!(
                "PE {pe} has an address of {} bytes and this PE one of {}; set SHMEM_OFI_DOMAIN to the same \
                 network on every PE",
                other.address.len(),
                self.address.len()
            )));
        }
        Ok(other)
    }
}

impl PeerTable {
    /// Enters every PE in the address vector, once all the addresses have been checked. Connects to none.
    ///
    /// # Safety
    /// An address that passes the checks is one that its PE made: providers trust what it says.
    pub unsafe fn enter(
        domain: &Domain,
        mine: &[u8],
        (layout, windows): (RegionLayout, &[Window]),
        peer_addresses: &[Vec<u8>],
    ) -> Result<Self> {
        let mine = PeerAddress::parse(mine).expect("this PE made the address");
        let peer_addresses: Vec<PeerAddress<'_>> = peer_addresses
            .iter()
            .enumerate()
            .map(|(pe, peer_address)| mine.check(&domain.provider_info, pe, peer_address))
            .collect::<Result<_>>()?;
        let table = domain.addresses.get();
        let mut addresses: Vec<sys::fi_addr_t> = vec![0; peer_addresses.len()];
        for (pe, (peer_address, entry)) in peer_addresses.iter().zip(&mut addresses).enumerate() {
            // Providers read an address as a structure, so it has to be aligned.
            let mut aligned: [u64; 32] = [0; 32];
            bytemuck::bytes_of_mut(&mut aligned)[..peer_address.address.len()]
                .copy_from_slice(peer_address.address);
            // SAFETY: the vector is open, and `check` saw that the address has the provider's form.
            let entered = unsafe {
                call!(table, ops.insert(table, aligned.as_ptr().cast(), 1, entry, 0, ptr::null_mut()))
            };
            if entered != 1 {
                let code = if entered < 0 { entered } else { libc::EADDRNOTAVAIL };
                return Err(domain.provider_info.cannot(&format!("take the address of PE {pe}"))(code));
            }
        }
        let (windows, stride) = if mine.windows.is_empty() {
            (windows.to_vec(), 0)
        } else {
            let each = peer_addresses
                .iter()
                .flat_map(|peer_address| peer_address.windows.chunks(size_of::<Window>()));
            (each.map(bytemuck::pod_read_unaligned).collect(), layout.count)
        };
        let endpoints = peer_addresses
            .iter()
            .map(|peer_address| peer_address.endpoints)
            .min()
            .filter(|&least| least < u8::MAX);
        let endpoints = endpoints.map_or(usize::MAX, usize::from);
        let served = addresses.iter().map(|_| false.into()).collect();
        Ok(Self { served, routes: OnceLock::new(), addresses, layout, windows, stride, endpoints })
    }

    /// Records that RMA on `pe` has completed. Threads share the flag, so it is seldom written.
    #[inline]
    pub fn set_served(&self, pe: usize) {
        if let Some(flag) = self.served.get(pe).filter(|flag| !flag.load(Ordering::Relaxed)) {
            flag.store(true, Ordering::Relaxed);
        }
    }

    /// Whether that has happened since the last call for `pe`.
    pub fn take_served(&self, pe: usize) -> bool {
        self.served
            .get(pe)
            .is_some_and(|flag| flag.load(Ordering::Relaxed) && flag.swap(false, Ordering::Relaxed))
    }

    /// A route to each PE, unless a segment has several regions.
    pub fn routes(&self) -> Option<Arc<[PeerRoute]>> {
        let route = |(pe, &address): (usize, &sys::fi_addr_t)| PeerRoute {
            address,
            windows: std::array::from_fn(|segment| self.windows[pe * self.stride + segment]),
        };
        let all = || self.addresses.iter().enumerate().map(route).collect();
        (self.layout.count == MAX_SEGMENTS).then(|| Arc::clone(self.routes.get_or_init(all)))
    }

    pub fn is_empty(&self) -> bool {
        self.addresses.is_empty()
    }

    /// The provider's name for `pe`, and the window for a transfer that starts at `offset` in its `segment`.
    pub fn find(&self, pe: usize, segment: usize, offset: usize) -> Option<(sys::fi_addr_t, Window)> {
        let region = self.layout.first.get(segment)? + (offset >> self.layout.shift);
        Some((*self.addresses.get(pe)?, *self.windows.get(pe * self.stride + region)?))
    }
}
