//! Memory registration.
//!
//! Each segment is registered once, when the domain opens. Other memory is registered only for a
//! provider that demands descriptors, and we ask for no remote access to it.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering;

use oneside_symheap::{Segment, Segments};

use super::counts::VerbCounts;
use super::domain::Domain;
use super::handle::Fid;
use super::peers::{RegionLayout, Window};
use super::provider_info::ProviderInfo;
use super::quirks::PrivateMemory;
use super::{staging, sys, variables};
use crate::Result;

const LOCAL_ACCESS: u64 = sys::FI_READ | sys::FI_WRITE | sys::FI_SEND | sys::FI_RECV;
const SEGMENT_ACCESS: u64 = sys::FI_READ | sys::FI_WRITE | sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE;

pub type MemoryRegion = Fid<sys::fid_mr>;

pub struct Registrations {
    regions: Vec<MemoryRegion>,
    /// The descriptors of the segments, and then of our own buffers.
    known: Vec<(Segment, usize)>,
    layout: RegionLayout,
    windows: Vec<Window>,
    seed: u64,
    key_mask: u64,
}

impl Registrations {
    /// Registers the segments.
    ///
    /// # Safety
    /// They stay mapped while the result lives, and peers may write all of them. It is dropped before `main`.
    pub unsafe fn register(
        domain: &Domain,
        main: &Fid<sys::fid_ep>,
        segments: Segments,
        seed: u64,
        counts: &mut VerbCounts,
    ) -> Result<Self> {
        let provider_info = &domain.provider_info;
        let key_bits = (8 * provider_info.info.domain().mr_key_size.clamp(1, 8) as u32).min(63);
        let mut memory = Self {
            regions: Vec::new(),
            known: Vec::new(),
            layout: RegionLayout::new(provider_info, &segments),
            windows: Vec::new(),
            seed: seed & ((1 << key_bits.min(provider_info.quirks.key_bits)) - 1),
            key_mask: (1 << key_bits) - 1,
        };
        for (segment, start, len) in memory.layout.regions(&segments).collect::<Vec<_>>() {
            let span = Segment { base: segment.base + start, len };
            let key = memory.key(memory.windows.len() as u64);
            let mut window = Window { key, base: (start as u64).wrapping_neg() };
            if len > 0 {
                // SAFETY: the span is part of a segment, which stays mapped while its region lives, and which
                // peers may write.
                let region = unsafe { register(domain, main, span, SEGMENT_ACCESS, key) }
                    .map_err(provider_info.cannot(&format!("register {len} bytes of symmetric memory")))?;
                if provider_info.demands(sys::FI_MR_PROV_KEY) {
                    // SAFETY: the region is open and enabled.
                    window.key = unsafe { (*region.get()).key };
                }
                if provider_info.demands(sys::FI_MR_VIRT_ADDR) {
                    window.base = segment.base as u64;
                }
                counts.registrations += 1;
                memory.keep(span, region);
            }
            memory.windows.push(window);
        }
        Ok(memory)
    }

    fn keep(&mut self, span: Segment, region: MemoryRegion) {
        self.known.push((span, descriptor(&region).expose_provenance()));
        self.regions.push(region);
    }

    /// The same memory for another transmit context, which is closed before this one.
    pub fn alongside(&self) -> Self {
        Self { regions: Vec::new(), known: self.known.clone(), windows: self.windows.clone(), ..*self }
    }

    /// How peers name this PE's regions.
    pub fn windows(&self) -> (RegionLayout, &[Window]) {
        (self.layout, &self.windows)
    }

    /// Proves that the limit leaves room for what is yet to be pinned: the provider's own buffers, on this rail
    /// and those before it, and `more` bytes. Sums alone refuse nothing, as some devices ignore the limit.
    pub fn prove_room(&mut self, domain: &Domain, main: &Fid<sys::fid_ep>, more: usize) -> Result<()> {
        let (provider_info, rails) = (&domain.provider_info, domain.provider_info.config.open_rails + 1);
        let len = more.saturating_add(rails * provider_info.pools(1));
        if len == 0 || provider_info.fits(rails, 1) || !provider_info.demands(sys::FI_MR_LOCAL) {
            return Ok(());
        }
        let refuse = provider_info.cannot("pin enough memory");
        // The cache would keep the trial's pages.
        if provider_info.quirks.private == PrivateMemory::Registered && !variables::cache_is_off() {
            return Err(refuse(libc::ENOMEM));
        }
        let trial = staging::map(len)?;
        // SAFETY: the mapping is writable, and outlives the region, which is closed at once.
        unsafe { self.borrow(domain, main, staging::span(&trial), LOCAL_ACCESS, &mut VerbCounts::default()) }
            .map(drop)
            .map_err(refuse)
    }

    /// Registers local memory until the result is dropped.
    ///
    /// # Safety
    /// It stays mapped for that long, and is writable if `access` lets the provider write it.
    pub unsafe fn borrow(
        &mut self,
        domain: &Domain,
        main: &Fid<sys::fid_ep>,
        span: Segment,
        access: u64,
        counts: &mut VerbCounts,
    ) -> std::result::Result<MemoryRegion, c_int> {
        let first = self.windows.len() as u64;
        let key =
            self.key(first + domain.local_keys.fetch_add(1, Ordering::Relaxed) % (self.key_mask - first));
        // SAFETY: the span stays mapped, and open to `access`, while the region lives.
        let region = unsafe { register(domain, main, span, access, key) }?;
        counts.local_registrations += 1;
        Ok(region)
    }

    /// Registers one of our own buffers for good, if the provider needs that.
    ///
    /// # Safety
    /// It is writable, and stays mapped while `self` lives.
    pub unsafe fn adopt(
        &mut self,
        domain: &Domain,
        main: &Fid<sys::fid_ep>,
        span: Segment,
        counts: &mut VerbCounts,
    ) -> Result<()> {
        if domain.provider_info.demands(sys::FI_MR_LOCAL) {
            // SAFETY: the buffer is writable, and stays mapped while `self` keeps its region.
            let region = unsafe { self.borrow(domain, main, span, LOCAL_ACCESS, counts) }
                .map_err(domain.provider_info.cannot("register its packet buffers"))?;
            self.keep(span, region);
        }
        Ok(())
    }

    /// The descriptor to pass with these bytes, which may be null; `None` if the provider is not to have them as
    /// they are.
    pub fn descriptor(
        &self,
        provider_info: &ProviderInfo,
        address: *const u8,
        len: usize,
    ) -> Option<*mut c_void> {
        let mut known = self.known.iter().filter(|_| wants_descriptors(provider_info));
        if let Some(&(_, found)) = known.find(|(span, _)| span.offset_of(address as usize, len).is_some()) {
            return Some(ptr::with_exposed_provenance_mut(found));
        }
        (!provider_info.demands(sys::FI_MR_LOCAL) && provider_info.quirks.private == PrivateMemory::Passed)
            .then_some(ptr::null_mut())
    }

    /// The memory for which [`Registrations::descriptor`] gives one.
    pub fn descriptors(&self, provider_info: &ProviderInfo) -> Vec<(Segment, usize)> {
        if wants_descriptors(provider_info) { self.known.clone() } else { Vec::new() }
    }

    /// Distinct for distinct numbers, and the same on every PE.
    fn key(&self, number: u64) -> u64 {
        self.seed ^ number
    }
}

/// Where a descriptor is optional, it still saves hardware from registering on the fly.
fn wants_descriptors(provider_info: &ProviderInfo) -> bool {
    provider_info.demands(sys::FI_MR_LOCAL)
        || provider_info.selection.pins_memory && !provider_info.demands(sys::FI_MR_ENDPOINT)
}

pub fn descriptor(region: &MemoryRegion) -> *mut c_void {
    // SAFETY: the region is open.
    unsafe { (*region.get()).mem_desc }
}

/// # Safety
/// `span` stays mapped, and open to `access`, while the result lives.
unsafe fn register(
    domain: &Domain,
    main: &Fid<sys::fid_ep>,
    span: Segment,
    access: u64,
    key: u64,
) -> std::result::Result<MemoryRegion, c_int> {
    let (parent, base) = (&domain.handle, span.base as *mut c_void);
    // SAFETY: the domain is open, and the span stays mapped, and open to `access`, while the region lives.
    let region = unsafe {
        Fid::open(|out| {
            call!(parent.get(), mr.reg(parent.fid(), base, span.len, access, 0, key, 0, out, ptr::null_mut()))
        })
    }?;
    if domain.provider_info.demands(sys::FI_MR_ENDPOINT) {
        // SAFETY: both are the domain's, and regions are closed before endpoints.
        unsafe { region.bind(main, 0) }?;
        region.enable()?;
    }
    if domain.provider_info.demands(sys::FI_MR_MMU_NOTIFY) {
        // Such a provider sees only the pages that it is told of. The mapping never changes afterwards.
        let pages = libc::iovec { iov_base: base, iov_len: span.len };
        let mut change = sys::fi_mr_modify::default();
        change.attr.mr_iov = &pages;
        change.attr.iov_count = 1;
        // SAFETY: this command takes an `fi_mr_modify`, and `pages` outlives the call.
        unsafe { region.control(sys::FI_REFRESH, &raw mut change) }?;
    }
    Ok(region)
}
