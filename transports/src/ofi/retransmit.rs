//! gni's limit on retransmissions, which it takes through domain operations of its own.
//!
//! libfabric dropped their header after 1.20.2, so the two facts that we need of it stand here.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;

use super::handle::{Fid, status};
use super::sys;

const DOMAIN_OPS: &CStr = c"domain ops 1";
const GNI_MAX_RETRANSMITS: c_int = 12;

/// The first entry of the operations' table.
type SetValue = unsafe extern "C" fn(*mut sys::fid, c_int, *mut c_void) -> c_int;

/// Has reliable endpoints send a failed read or write again up to `retransmits` times.
///
/// # Safety
/// The domain is gni's.
pub unsafe fn set_limit(domain: &Fid<sys::fid_domain>, retransmits: u32) -> Result<(), c_int> {
    let (fid, mut table) = (domain.fid(), ptr::null_mut());
    // SAFETY: the domain is open, and the name is a C string.
    status(unsafe { call!(fid, ops.ops_open(fid, DOMAIN_OPS.as_ptr(), 0, &mut table, ptr::null_mut())) })?;
    // gni counts the first try too.
    let mut tries = retransmits.saturating_add(1);
    // SAFETY: gni has stored its table, and this value is a `uint32_t`.
    status(unsafe { (*table.cast::<SetValue>())(fid, GNI_MAX_RETRANSMITS, (&raw mut tries).cast()) })
}
