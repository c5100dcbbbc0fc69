//! Memory registration.
//!
//! Each segment is registered once, when the domain opens. Other memory is registered only for a
//! provider that demands descriptors, and we ask for no remote access to it.

use std::ffi::{c_int, c_void};
use std::ptr;

use oneside_symheap::{Segment, Segments};

use super::counts::Counts;
use super::domain::Domain;
use super::handle::Handle;
use super::offer::Offer;
use super::peers::{Layout, Window};
use super::profile::Private;
use super::{staging, sys, variables};
use crate::Result;

const LOCAL_ACCESS: u64 = sys::FI_READ | sys::FI_WRITE | sys::FI_SEND | sys::FI_RECV;
const SEGMENT_ACCESS: u64 = sys::FI_READ | sys::FI_WRITE | sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE;

pub type Region = Handle<sys::fid_mr>;

pub struct Memory {
    /// The segments, and then our own buffers.
    regions: Vec<(Segment, Region)>,
    layout: Layout,
    windows: Vec<Window>,
    seed: u64,
    key_mask: u64,
    local_keys: u64,
}

impl Memory {
    /// Registers the segments.
    ///
    /// # Safety
    /// They stay mapped while the result lives, and peers may write all of them. It is dropped before `main`.
    pub unsafe fn register(
        domain: &Domain,
        main: &Handle<sys::fid_ep>,
        segments: Segments,
        seed: u64,
        counts: &mut Counts,
    ) -> Result<Self> {
        let offer = &domain.offer;
        let key_bits = (8 * offer.info.domain().mr_key_size.clamp(1, 8) as u32).min(63);
        let mut memory = Self {
            regions: Vec::new(),
            layout: Layout::new(offer, &segments),
            windows: Vec::new(),
            seed: seed & ((1 << key_bits.min(offer.profile.key_bits)) - 1),
            key_mask: (1 << key_bits) - 1,
            local_keys: 0,
        };
        for (segment, start, len) in memory.layout.regions(&segments).collect::<Vec<_>>() {
            let span = Segment { base: segment.base + start, len };
            let key = memory.key(memory.windows.len() as u64);
            let mut window = Window { key, base: (start as u64).wrapping_neg() };
            if len > 0 {
                // SAFETY: the span is part of a segment, for which the caller vouches.
                let region = unsafe { register(domain, main, span, SEGMENT_ACCESS, key) }
                    .map_err(offer.cannot(&format!("register {len} bytes of symmetric memory")))?;
                if offer.demands(sys::FI_MR_PROV_KEY) {
                    // SAFETY: the region is open and enabled.
                    window.key = unsafe { (*region.get()).key };
                }
                if offer.demands(sys::FI_MR_VIRT_ADDR) {
                    window.base = segment.base as u64;
                }
                counts.registrations += 1;
                memory.regions.push((span, region));
            }
            memory.windows.push(window);
        }
        Ok(memory)
    }

    /// How peers name this PE's regions.
    pub fn windows(&self) -> (Layout, &[Window]) {
        (self.layout, &self.windows)
    }

    /// Proves that the limit leaves room for what is yet to be pinned: the provider's own buffers, on this rail
    /// and those before it, and `more` bytes. Sums alone refuse nothing, as some devices ignore the limit.
    pub fn prove_room(&mut self, domain: &Domain, main: &Handle<sys::fid_ep>, more: usize) -> Result<()> {
        let (offer, rails) = (&domain.offer, domain.offer.config.open_rails + 1);
        let len = more.saturating_add(rails * offer.pools(1));
        if len == 0 || offer.fits(rails, 1) || !offer.demands(sys::FI_MR_LOCAL) {
            return Ok(());
        }
        let refuse = offer.cannot("pin enough memory");
        // The cache would keep the trial's pages.
        if offer.profile.private == Private::Registered && !variables::cache_is_off() {
            return Err(refuse(libc::ENOMEM));
        }
        let trial = staging::map(len)?;
        // SAFETY: the mapping is writable, and outlives the region, which is closed at once.
        unsafe { self.borrow(domain, main, staging::span(&trial), LOCAL_ACCESS, &mut Counts::default()) }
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
        main: &Handle<sys::fid_ep>,
        span: Segment,
        access: u64,
        counts: &mut Counts,
    ) -> std::result::Result<Region, c_int> {
        let first = self.windows.len() as u64;
        let key = self.key(first + self.local_keys % (self.key_mask - first));
        self.local_keys += 1;
        // SAFETY: the caller's promise.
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
        main: &Handle<sys::fid_ep>,
        span: Segment,
        counts: &mut Counts,
    ) -> Result<()> {
        if domain.offer.demands(sys::FI_MR_LOCAL) {
            // SAFETY: the caller's promise.
            let region = unsafe { self.borrow(domain, main, span, LOCAL_ACCESS, counts) }
                .map_err(domain.offer.cannot("register its packet buffers"))?;
            self.regions.push((span, region));
        }
        Ok(())
    }

    /// The descriptor to pass with these bytes, which may be null; `None` if the provider is not to have them as they are.
    pub fn descriptor(&self, offer: &Offer, address: *const u8, len: usize) -> Option<*mut c_void> {
        let needed = offer.demands(sys::FI_MR_LOCAL);
        // Where it is optional, it still saves hardware from registering on the fly.
        if needed || (offer.choice.pins_memory && !offer.demands(sys::FI_MR_ENDPOINT)) {
            for (span, region) in &self.regions {
                if span.offset_of(address as usize, len).is_some() {
                    return Some(descriptor(region));
                }
            }
        }
        (!needed && offer.profile.private == Private::Passed).then_some(ptr::null_mut())
    }

    /// Distinct for distinct numbers, and the same on every PE.
    fn key(&self, number: u64) -> u64 {
        self.seed ^ number
    }
}

pub fn descriptor(region: &Region) -> *mut c_void {
    // SAFETY: the region is open.
    unsafe { (*region.get()).mem_desc }
}

/// # Safety
/// `span` stays mapped, and open to `access`, while the result lives.
unsafe fn register(
    domain: &Domain,
    main: &Handle<sys::fid_ep>,
    span: Segment,
    access: u64,
    key: u64,
) -> std::result::Result<Region, c_int> {
    let (parent, base) = (&domain.handle, span.base as *mut c_void);
    // SAFETY: the domain is open, and the caller vouches for the memory.
    let region = unsafe {
        Handle::open(|out| {
            call!(parent.get(), mr.reg(parent.fid(), base, span.len, access, 0, key, 0, out, ptr::null_mut()))
        })
    }?;
    if domain.offer.demands(sys::FI_MR_ENDPOINT) {
        // SAFETY: both are the domain's, and regions are closed before endpoints.
        unsafe { region.bind(main, 0) }?;
        region.enable()?;
    }
    if domain.offer.demands(sys::FI_MR_MMU_NOTIFY) {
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
