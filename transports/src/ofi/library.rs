//! Loads libfabric, and owns the `fi_info` structures that it allocates.
//!
//! Symbols are bound by version, so that any later library uses the layouts of 1.17. It is never unloaded.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::net::Ipv6Addr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{mem, ptr};

use oneside_process::{environment, loader};

use super::handle::Fid;
use super::signal_guard::EnvSignalGuard;
use super::{kernel_symbols, sys};
use crate::{Result, TransportError};

const API: u32 = (sys::FI_MAJOR_VERSION << 16 | sys::FI_MINOR_VERSION) as u32;
const WAY_OUT: &str = "install libfabric 1.17 or later, or set SHMEM_OFI_LIBRARY to its libfabric.so.1";

/// The library's few real functions. All others are reached through objects.
#[derive(Clone, Copy)]
pub struct Libfabric {
    getinfo: unsafe extern "C" fn(
        u32,
        *const c_char,
        *const c_char,
        u64,
        *const sys::fi_info,
        *mut *mut sys::fi_info,
    ) -> c_int,
    dupinfo: unsafe extern "C" fn(*const sys::fi_info) -> *mut sys::fi_info,
    freeinfo: unsafe extern "C" fn(*mut sys::fi_info),
    fabric: unsafe extern "C" fn(*mut sys::fi_fabric_attr, *mut *mut sys::fid_fabric, *mut c_void) -> c_int,
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
    version: unsafe extern "C" fn() -> u32,
}

impl Libfabric {
    /// Loads the library at `path`, or the system's.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let path = path.unwrap_or(Path::new("libfabric.so.1"));
        let refuse = |why| TransportError::Setup(format!("cannot load {}: {why}; {WAY_OUT}", path.display()));
        let name =
            CString::new(path.as_os_str().as_bytes()).map_err(|_| refuse("the name holds a NUL".into()))?;
        // The guard would undo libinfinipath's handlers, but another thread could meet them before that.
        environment::set_default("IPATH_NO_BACKTRACE", "1");
        let _guard = EnvSignalGuard::raise();
        // SAFETY: the user chose to run this library's constructors.
        let handle = unsafe { loader::open(&name, libc::RTLD_NOW | libc::RTLD_LOCAL) }.map_err(refuse)?;
        // SAFETY: `handle` stays open, and each field has the type that fabric.h gives its symbol.
        let library = unsafe {
            Self {
                getinfo: symbol(handle, c"fi_getinfo", c"FABRIC_1.3").map_err(refuse)?,
                dupinfo: symbol(handle, c"fi_dupinfo", c"FABRIC_1.3").map_err(refuse)?,
                freeinfo: symbol(handle, c"fi_freeinfo", c"FABRIC_1.3").map_err(refuse)?,
                fabric: symbol(handle, c"fi_fabric", c"FABRIC_1.1").map_err(refuse)?,
                strerror: symbol(handle, c"fi_strerror", c"FABRIC_1.0").map_err(refuse)?,
                version: symbol(handle, c"fi_version", c"FABRIC_1.0").map_err(refuse)?,
            }
        };
        // SAFETY: it takes no arguments.
        if unsafe { (library.version)() } < API {
            return Err(refuse(format!("it is version {}", library.version())));
        }
        // The program may have loaded the library, and it loads some providers itself.
        environment::share_with(|name| {
            name.starts_with("libfabric.so") || name.starts_with("libpsm2.so") || name.ends_with("-fi.so")
        });
        kernel_symbols::hide_if_useless();
        Ok(library)
    }

    /// The major and minor version.
    pub fn version(&self) -> String {
        // SAFETY: it takes no arguments.
        let version = unsafe { (self.version)() };
        format!("{}.{}", version >> 16, version & 0xffff)
    }

    /// Whether its major and minor version are at least these.
    pub fn is_at_least(&self, (major, minor): (u32, u32)) -> bool {
        // SAFETY: it takes no arguments.
        (unsafe { (self.version)() }) >= major << 16 | minor
    }

    /// The words and the number of an error code of either sign.
    pub fn describe(&self, code: c_int) -> String {
        // SAFETY: it gives a C string for any code.
        format!("{} (libfabric error {})", unsafe { text((self.strerror)(code.abs())) }, code.abs())
    }

    /// Empty hints.
    pub fn hints(&self) -> Info {
        // SAFETY: null asks for a blank one.
        unsafe { self.copy(ptr::null()) }
    }

    /// Everything that matches `hints`, best first. Call it under a [`EnvSignalGuard`].
    pub fn query(&self, hints: Option<&Info>, api: (u32, u32)) -> Vec<Info> {
        let api = if self.is_at_least(api) { api.0 << 16 | api.1 } else { API };
        let hints = hints.map_or(ptr::null(), |hints| hints.raw);
        let mut list: *mut sys::fi_info = ptr::null_mut();
        let mut found: Vec<Info> = Vec::new();
        // SAFETY: `hints` is null or live. On success the list is ours, and is walked before it is freed.
        unsafe {
            if (self.getinfo)(api, ptr::null(), ptr::null(), 0, hints, &mut list) == 0 {
                let mut entry = list;
                while !entry.is_null() {
                    found.push(self.copy(entry));
                    entry = (*entry).next;
                }
                (self.freeinfo)(list);
            }
        }
        found
    }

    /// Opens the fabric that `info` describes.
    pub fn open_fabric(&self, info: &Info) -> std::result::Result<Fid<sys::fid_fabric>, c_int> {
        // SAFETY: `info` is live, and `fi_fabric` stores an open fabric on success.
        unsafe { Fid::open(|out| (self.fabric)((*info.raw).fabric_attr, out, ptr::null_mut())) }
    }

    /// # Safety
    /// `info` is null or live.
    unsafe fn copy(&self, info: *const sys::fi_info) -> Info {
        // SAFETY: `info` is null or live, and `fi_dupinfo` takes either.
        let raw = unsafe { (self.dupinfo)(info) };
        assert!(!raw.is_null(), "out of memory in fi_dupinfo");
        Info { raw, library: *self }
    }
}

/// One `fi_info`, with all five of its attribute structures.
pub struct Info {
    raw: *mut sys::fi_info,
    library: Libfabric,
}

// SAFETY: it is plain heap memory that only this value points to.
unsafe impl Send for Info {}

macro_rules! attributes {
    ($($read:ident, $write:ident: $field:ident as $type:ident;)*) => {$(
        pub fn $read(&self) -> &sys::$type {
            // SAFETY: libfabric allocates every attribute structure with the `fi_info`, which is ours.
            unsafe { &*(*self.raw).$field }
        }

        /// # Safety
        /// Its pointers, and the sizes that go with them, stay fit for libfabric to read and to free.
        pub unsafe fn $write(&mut self) -> &mut sys::$type {
            // SAFETY: libfabric has allocated each attribute with the record, and `self` is borrowed
            // exclusively.
            unsafe { &mut *(*self.raw).$field }
        }
    )*};
}

impl Info {
    attributes! {
        tx, tx_mut: tx_attr as fi_tx_attr;
        rx, rx_mut: rx_attr as fi_rx_attr;
        endpoint, endpoint_mut: ep_attr as fi_ep_attr;
        domain, domain_mut: domain_attr as fi_domain_attr;
        fabric, fabric_mut: fabric_attr as fi_fabric_attr;
    }

    pub fn raw(&self) -> *mut sys::fi_info {
        self.raw
    }

    pub fn top(&self) -> &sys::fi_info {
        // SAFETY: it is live and ours.
        unsafe { &*self.raw }
    }

    /// # Safety
    /// Its pointers, and the sizes that go with them, are left alone.
    pub unsafe fn top_mut(&mut self) -> &mut sys::fi_info {
        // SAFETY: it is live and ours, and `self` is borrowed exclusively.
        unsafe { &mut *self.raw }
    }

    pub fn provider_name(&self) -> String {
        // SAFETY: the field is null or a C string.
        unsafe { text(self.fabric().prov_name) }
    }

    pub fn domain_name(&self) -> String {
        // SAFETY: the field is null or a C string.
        unsafe { text(self.domain().name) }
    }

    pub fn fabric_name(&self) -> String {
        // SAFETY: the field is null or a C string.
        unsafe { text(self.fabric().name) }
    }

    /// Whether its address is an IPv6 one that holds only on its own link.
    pub fn is_link_local(&self) -> bool {
        let top = self.top();
        top.addr_format == sys::FI_SOCKADDR_IN6 && !top.src_addr.is_null() && {
            // SAFETY: the address has the format that the structure names.
            let address = unsafe { top.src_addr.cast::<libc::sockaddr_in6>().read_unaligned() };
            Ipv6Addr::from(address.sin6_addr.s6_addr).is_unicast_link_local()
        }
    }

    /// Names the provider in fresh hints.
    pub fn set_provider_name(&mut self, name: &str) {
        // SAFETY: the copy is a C string on the C heap.
        unsafe { self.fabric_mut() }.prov_name = on_c_heap(name.as_bytes()).cast();
    }

    /// Gives the endpoints a key that they have not had.
    pub fn set_auth_key(&mut self, key: &[u8]) {
        // SAFETY: the copy is on the C heap, and has that size.
        let endpoint = unsafe { self.endpoint_mut() };
        (endpoint.auth_key, endpoint.auth_key_size) = (on_c_heap(key), key.len());
    }
}

impl Clone for Info {
    fn clone(&self) -> Self {
        // SAFETY: `raw` is live.
        unsafe { self.library.copy(self.raw) }
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: this library allocated it, and it is in no list.
        unsafe { (self.library.freeinfo)(self.raw) }
    }
}

/// A copy with a NUL after it, which `fi_freeinfo` can free.
fn on_c_heap(bytes: &[u8]) -> *mut u8 {
    // SAFETY: the block is checked, fresh, and longer than `bytes`.
    unsafe {
        let copy: *mut u8 = libc::calloc(bytes.len() + 1, 1).cast();
        assert!(!copy.is_null(), "out of memory");
        copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        copy
    }
}

/// # Safety
/// `library` is open, and `F` is the symbol's function pointer type.
unsafe fn symbol<F>(library: *mut c_void, name: &CStr, version: &CStr) -> std::result::Result<F, String> {
    // SAFETY: the library is open, and both names are C strings.
    let address = unsafe { libc::dlvsym(library, name.as_ptr(), version.as_ptr()) };
    if address.is_null() {
        return Err(format!("it has no {}@{}", name.to_string_lossy(), version.to_string_lossy()));
    }
    // SAFETY: the address is not null, and `F` is that function's pointer type.
    Ok(unsafe { mem::transmute_copy(&address) })
}

/// # Safety
/// `string` is null or a C string.
unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: it is not null, and so is a C string.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}
