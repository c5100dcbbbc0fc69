//! Loads a library so that even its constructors have the [`environment`] of our libraries.
//!
//! `dlopen` runs them before it returns. So the library is first loaded as what an empty object needs, which is
//! made in memory, and whose own constructor is marked to run before all others.

use std::ffi::{CStr, CString, c_int, c_void};
use std::fs::{self, File};
use std::io::{self, Write};
use std::mem::{self, offset_of};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Mutex, PoisonError};

use rustix::fs::MemfdFlags;

use crate::descriptors::StdioReserved;
use crate::environment;
use crate::objects::{self, DT_STRTAB, DT_SYMTAB};

// From `<elf.h>`; the libc crate lacks them.
const DT_NEEDED: usize = 1;
const DT_INIT_ARRAY: usize = 25;
const DT_INIT_ARRAYSZ: usize = 27;
const DT_FLAGS_1: usize = 0x6fff_fffb;
const DF_1_INITFIRST: usize = 0x20;

static LOADING: Mutex<()> = Mutex::new(());
/// The descriptor of the empty object, which is also its name.
static DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);

/// As `dlopen`. The library, and those that come in with it, do not write the process's environment.
///
/// # Safety
/// Its constructors are sound to run.
pub unsafe fn open(name: &CStr, flags: c_int) -> Result<*mut c_void, String> {
    let _alone = LOADING.lock().unwrap_or_else(PoisonError::into_inner);
    let _reserved = StdioReserved::new();
    let file = empty_object(name).ok();
    // Whatever makes this fail is reported by the next call, in the library's own name.
    // SAFETY: the path is a C string, and the empty object brings in only the library, whose constructors are sound.
    let first = file.as_ref().map(|(_, path)| unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) });
    // SAFETY: the name is a C string, and the library's constructors are sound to run.
    let library = unsafe { libc::dlopen(name.as_ptr(), flags) };
    if library.is_null() {
        // SAFETY: after a failure, `dlerror` gives a string.
        return Err(unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().into_owned());
    }
    if let Some(first) = first.filter(|first| !first.is_null()) {
        // SAFETY: the empty object has no code, and the library stays loaded by its own handle.
        unsafe { libc::dlclose(first) };
    }
    Ok(library)
}

/// Keeps this library's code in the process even after a `dlclose`, as its threads and handlers outlive that.
pub fn stay_loaded() {
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.swap(true, Ordering::Relaxed)
        && let Some(path) = objects::our_path()
    {
        // SAFETY: the path is a C string, and `RTLD_NOLOAD` runs nothing.
        unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}

/// Runs under the loader's lock, so the objects after the empty one are those that it has brought.
extern "C" fn before_constructors() {
    let name = DESCRIPTOR.load(Ordering::Relaxed).to_string();
    let mut namesakes = 0;
    objects::for_each(|object| namesakes += usize::from(object.name() == name));
    objects::for_each(|object| match namesakes {
        0 => environment::share_with_object(object),
        _ => namesakes -= usize::from(object.name() == name),
    });
}

/// A whole shared object but for its strings, which follow. It has no padding.
#[repr(C)]
struct ShimImage {
    header: libc::Elf64_Ehdr,
    segments: [libc::Elf64_Phdr; 3],
    dynamic: [[usize; 2]; 8],
    constructor: usize,
    no_symbol: libc::Elf64_Sym,
}

/// An object that needs `library`, and its path.
fn empty_object(library: &CStr) -> io::Result<(File, CString)> {
    // It searches where a `dlopen` of ours would.
    let (search_tag, search_path) = objects::our_search_path().unwrap_or_default();
    let strings = [b"\0", library.to_bytes_with_nul(), &search_path, b"\0"].concat();
    // SAFETY: every field is an integer.
    let mut image: ShimImage = unsafe { mem::zeroed() };
    let header = &mut image.header;
    header.e_ident[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    header.e_type = libc::ET_DYN;
    header.e_machine = if cfg!(target_arch = "aarch64") { libc::EM_AARCH64 } else { libc::EM_X86_64 };
    header.e_version = libc::EV_CURRENT;
    header.e_phoff = offset_of!(ShimImage, segments) as u64;
    header.e_ehsize = size_of::<libc::Elf64_Ehdr>() as u16;
    header.e_phentsize = size_of::<libc::Elf64_Phdr>() as u16;
    header.e_phnum = image.segments.len() as u16;
    let segment = |p_type, start, len| libc::Elf64_Phdr {
        p_type,
        p_flags: libc::PF_R | libc::PF_W,
        p_offset: start as u64,
        p_vaddr: start as u64,
        p_paddr: 0,
        p_filesz: len as u64,
        p_memsz: len as u64,
        p_align: rustix::param::page_size() as u64,
    };
    image.segments = [
        segment(libc::PT_LOAD, 0, size_of::<ShimImage>() + strings.len()),
        segment(libc::PT_DYNAMIC, offset_of!(ShimImage, dynamic), size_of_val(&image.dynamic)),
        // Without it the loader would make every stack executable.
        segment(libc::PT_GNU_STACK, 0, 0),
    ];
    image.dynamic = [
        [DT_STRTAB, size_of::<ShimImage>()],
        [DT_SYMTAB, offset_of!(ShimImage, no_symbol)],
        [DT_NEEDED, 1],
        [DT_FLAGS_1, DF_1_INITFIRST],
        [DT_INIT_ARRAY, offset_of!(ShimImage, constructor)],
        [DT_INIT_ARRAYSZ, size_of::<usize>()],
        [search_tag, 1 + library.to_bytes_with_nul().len()],
        [0, 0],
    ];
    image.constructor = before_constructors as *const () as usize;

    let mut file = File::from(rustix::fs::memfd_create(c"oneside-loader", MemfdFlags::CLOEXEC)?);
    // SAFETY: an image is integers with no padding between them.
    file.write_all(&unsafe { mem::transmute::<ShimImage, [u8; size_of::<ShimImage>()]>(image) })?;
    file.write_all(&strings)?;
    DESCRIPTOR.store(file.as_raw_fd(), Ordering::Relaxed);
    // A debugger would take `/proc/self` for its own.
    let path = fs::canonicalize("/proc/self")?.join(format!("fd/{}", file.as_raw_fd()));
    Ok((file, CString::new(path.into_os_string().into_vec())?))
}
