//! Memory registration.
//!
//! Each segment is registered once, when the domain opens. Other memory is registered only for a
//! provider that demands descriptors, and then gives peers no access.

use std::ffi::{c_int, c_void};
use std::ptr;

use oneside_symheap::{MAX_SEGMENTS, Segment, Segments};

use super::counts::Counts;
use super::domain::Domain;
use super::handle::Handle;
use super::offer::Offer;
use super::peers::Window;
use super::sys;
use crate::{Error, Result};

const LOCAL_ACCESS: u64 = sys::FI_READ | sys::FI_WRITE | sys::FI_SEND | sys::FI_RECV;
const SEGMENT_ACCESS: u64 = sys::FI_READ | sys::FI_WRITE | sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE;

pub type Region = Handle<sys::fid_mr>;

pub struct Memory {
    /// The segments, and then our own buffers.
    regions: Vec<(Segment, Region)>,
    windows: [Window; MAX_SEGMENTS],
    seed: u64,
    key_mask: u64,
    local_keys: u64,
}

impl Memory {
    /// Registers the segments.
    ///
    /// # Safety
    /// They stay mapped while the result lives, and peers may write all of them.
    pub unsafe fn register(
        domain: &Domain,
        main: &Handle<sys::fid_ep>,
        segments: Segments,
        seed: u64,
        counts: &mut Counts,
    ) -> Result<Self> {
        let offer: &Offer = &domain.offer;
        let key_bits: u32 = (8 * offer.info.domain().mr_key_size.clamp(1, 8) as u32).min(63);
        let mut memory: Self = Self {
            regions: Vec::new(),
            windows: Default::default(),
            seed: seed & ((1 << key_bits.min(offer.profile.key_bits)) - 1),
            key_mask: (1 << key_bits) - 1,
            local_keys: 0,
        };
        for (number, span) in segments.0.into_iter().enumerate() {
            let mut window: Window = Window { key: memory.key(number as u64), base: 0 };
            if span.len > 0 {
                // SAFETY: the caller's promise.
                let region: Region = unsafe { register(domain, main, span, SEGMENT_ACCESS, window.key) }
                    .map_err(|code: c_int| {
                        Error::Setup(format!(
                            "provider {} could not register {} bytes of symmetric memory: {}; \
                             lower SHMEM_SYMMETRIC_SIZE, or raise ulimit -l",
                            offer.choice.provider,
                            span.len,
                            offer.library.describe(code)
                        ))
                    })?;
                if offer.demands(sys::FI_MR_PROV_KEY) {
                    // SAFETY: the region is open and enabled.
                    window.key = unsafe { (*region.get()).key };
                }
                if offer.demands(sys::FI_MR_VIRT_ADDR) {
                    window.base = span.base as u64;
                }
                counts.registrations += 1;
                memory.regions.push((span, region));
            }
            memory.windows[number] = window;
        }
        Ok(memory)
    }

    /// How peers name this PE's segments.
    pub fn windows(&self) -> [Window; MAX_SEGMENTS] {
        self.windows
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
        let first: u64 = MAX_SEGMENTS as u64;
        let key: u64 = self.key(first + self.local_keys % (self.key_mask - first));
        self.local_keys += 1;
        // SAFETY: the caller's promise.
        let region: Region = unsafe { register(domain, main, span, access, key) }?;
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
            let region: Region = unsafe { self.borrow(domain, main, span, LOCAL_ACCESS, counts) }
                .map_err(domain.offer.cannot("register its packet buffers"))?;
            self.regions.push((span, region));
        }
        Ok(())
    }

    /// The descriptor to pass with these bytes, which may be null; `None` if they must be registered first.
    pub fn descriptor(&self, offer: &Offer, address: *const u8, len: usize) -> Option<*mut c_void> {
        let needed: bool = offer.demands(sys::FI_MR_LOCAL);
        // Where it is optional, it still saves hardware from registering on the fly.
        if needed || (offer.profile.pins_memory && !offer.demands(sys::FI_MR_ENDPOINT)) {
            for (span, region) in &self.regions {
                if span.offset_of(address as usize, len).is_some() {
                    return Some(descriptor(region));
                }
            }
        }
        (!needed).then_some(ptr::null_mut())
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
    let (parent, base): (&Handle<sys::fid_domain>, *mut c_void) = (&domain.handle, span.base as *mut c_void);
    // SAFETY: the domain is open, and the caller vouches for the memory.
    let region: Region = unsafe {
        Handle::open(|out: *mut *mut sys::fid_mr| {
            call!(parent.get(), mr.reg(parent.fid(), base, span.len, access, 0, key, 0, out, ptr::null_mut()))
        })
    }?;
    if domain.offer.demands(sys::FI_MR_ENDPOINT) {
        region.bind(main, 0)?;
        region.enable()?;
    }
    if domain.offer.demands(sys::FI_MR_MMU_NOTIFY) {
        // Such a provider sees only the pages that it is told of. The mapping never changes afterwards.
        let pages: libc::iovec = libc::iovec { iov_base: base, iov_len: span.len };
        let mut change: sys::fi_mr_modify = sys::fi_mr_modify::default();
        change.attr.mr_iov = &pages;
        change.attr.iov_count = 1;
        // SAFETY: this command takes an `fi_mr_modify`, and `pages` outlives the call.
        unsafe { region.control(sys::FI_REFRESH, &raw mut change) }?;
    }
    Ok(region)
}
