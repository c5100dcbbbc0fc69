//! The executable and the shared libraries that are loaded, as the dynamic loader describes them.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Range;

use rustix::mm::MprotectFlags;

// From `<elf.h>`; the libc crate lacks them.
const DT_PLTRELSZ: usize = 2;
pub(crate) const DT_STRTAB: usize = 5;
pub(crate) const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_RPATH: usize = 15;
const DT_JMPREL: usize = 23;
const DT_RUNPATH: usize = 29;
const DT_RELACOUNT: usize = 0x6fff_fff9;
/// The relocations that store a function's address: `GLOB_DAT` and `JUMP_SLOT`.
const ADDRESS_SLOTS: [u32; 2] = if cfg!(target_arch = "aarch64") { [1025, 1026] } else { [6, 7] };

/// One loaded object.
pub struct Object<'a> {
    path: &'a CStr,
    bias: usize,
    headers: &'a [libc::Elf64_Phdr],
}

/// Calls `visit` with each object, in the order in which they were loaded. The first is the executable.
pub fn for_each(mut visit: impl FnMut(&Object<'_>)) {
    type Visit<'a> = &'a mut dyn FnMut(&Object<'_>);
    /// # Safety
    /// `info` is the loader's record of an object, and `visit` points to a `Visit`.
    unsafe extern "C" fn each(info: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and keeps the object loaded meanwhile. `visit` is the one below.
        unsafe {
            let info = &*info;
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let path = CStr::from_ptr(info.dlpi_name);
            (*visit.cast::<Visit<'_>>())(&Object { path, bias: info.dlpi_addr as usize, headers });
        }
        0
    }
    let mut visit: Visit<'_> = &mut visit;
    // SAFETY: `each` has the callback's type, and `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
}

/// The bytes that the objects' thread-locals take in every thread.
pub fn thread_local_bytes() -> usize {
    let mut total = 0;
    for_each(|object| total += object.spans(libc::PT_TLS).map(|span| span.len()).sum::<usize>());
    total
}

/// Whether an object whose name starts with one of `names` was loaded before this library. Its destructors may
/// then run before ours.
pub fn any_precedes_us(names: &[&str]) -> bool {
    let (mut passed, mut found) = (false, false);
    for_each(|object| {
        passed |= object.is_ours();
        found |= !passed && names.iter().any(|name| object.name().starts_with(name));
    });
    found
}

/// The path of the shared library that holds this one, unless the executable does.
pub(crate) fn our_path() -> Option<CString> {
    let mut found = None;
    for_each(|object| found = found.take().or_else(|| object.is_ours().then(|| object.path.to_owned())));
    found.filter(|path| !path.is_empty())
}

/// The folders in which the object that holds this library looks for others, and the tag that they have there.
pub(crate) fn our_search_path() -> Option<(usize, Vec<u8>)> {
    let mut found = None;
    for_each(|object| found = found.take().or_else(|| object.is_ours().then(|| object.search_path())?));
    found
}

impl Object<'_> {
    /// The name of its file, without the folder. The executable's is empty.
    pub fn name(&self) -> &str {
        let name = self.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        str::from_utf8(name).unwrap_or_default()
    }

    /// The offset of its addresses from those in its file, and its program headers.
    pub fn headers(&self) -> (usize, &[libc::Elf64_Phdr]) {
        (self.bias, self.headers)
    }

    /// Whether this library is part of it.
    pub fn is_ours(&self) -> bool {
        self.holds(thread_local_bytes as *const () as usize)
    }

    /// Whether `address` is in one of its loaded segments.
    pub fn holds(&self, address: usize) -> bool {
        self.spans(libc::PT_LOAD).any(|span| span.contains(&address))
    }

    fn spans(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.bias + header.p_vaddr as usize;
            start..start + header.p_memsz as usize
        })
    }

    /// The value of `tag` in its dynamic section.
    fn dynamic(&self, tag: usize) -> Option<usize> {
        // SAFETY: the section is loaded, and is an array of tags and values.
        let read = |entry| unsafe { *(entry as *const [usize; 2]) };
        let entries = self.spans(libc::PT_DYNAMIC).next()?.step_by(size_of::<[usize; 2]>()).map(read);
        entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The loader adds the bias to a table's address only where the dynamic section is writable.
    fn table(&self, tag: usize) -> Option<usize> {
        self.dynamic(tag).map(|address| if address < self.bias { address + self.bias } else { address })
    }

    fn search_path(&self) -> Option<(usize, Vec<u8>)> {
        let (tag, offset) =
            [DT_RUNPATH, DT_RPATH].into_iter().find_map(|tag| Some((tag, self.dynamic(tag)?)))?;
        // SAFETY: the tag's value is the offset of a string in that table.
        let folders = unsafe { CStr::from_ptr((self.table(DT_STRTAB)? + offset) as *const c_char) };
        let file = match self.path.to_str().ok()? {
            "" => std::env::current_exe().ok()?,
            path => path.into(),
        };
        let origin = file.parent()?.to_str()?;
        Some((tag, folders.to_str().ok()?.replace("${ORIGIN}", origin).replace("$ORIGIN", origin).into()))
    }

    /// The symbols that it takes from other objects, each with the slot that holds its address.
    pub fn imports(&self) -> impl Iterator<Item = (&CStr, *mut usize)> {
        // Most relocations name no symbol, and the linker has put those first.
        let nameless = self.dynamic(DT_RELACOUNT).unwrap_or(0);
        let relocations = [(DT_RELA, DT_RELASZ, nameless), (DT_JMPREL, DT_PLTRELSZ, 0)]
            .into_iter()
            .filter_map(|(table, len, first)| Some((self.table(table)?, self.dynamic(len)?, first)))
            .flat_map(|(start, len, first)| {
                (start..start + len).step_by(size_of::<libc::Elf64_Rela>()).skip(first)
            });
        let tables = self.table(DT_SYMTAB).zip(self.table(DT_STRTAB));
        // SAFETY: the loader has used these same tables, which stay mapped, to relocate the object.
        relocations.filter_map(move |relocation| unsafe {
            let (symbols, names) = tables?;
            let relocation = &*(relocation as *const libc::Elf64_Rela);
            ADDRESS_SLOTS.contains(&(relocation.r_info as u32)).then_some(())?;
            let symbol = &*(symbols as *const libc::Elf64_Sym).add((relocation.r_info >> 32) as usize);
            let name = CStr::from_ptr((names + symbol.st_name as usize) as *const c_char);
            (symbol.st_shndx == 0).then_some((name, (self.bias + relocation.r_offset as usize) as *mut usize))
        })
    }

    /// Has the object's calls through `slot` go to `function`.
    ///
    /// # Safety
    /// `slot` is one of its [imports](Self::imports), and `function` does what that symbol does.
    pub unsafe fn redirect(&self, slot: *mut usize, function: usize) -> std::io::Result<()> {
        let size = rustix::param::page_size();
        let page = slot as usize / size * size;
        let read_only =
            self.spans(libc::PT_GNU_RELRO).any(|span| span.start < page + size && page + size <= span.end);
        // SAFETY: the page holds the object's data, and gets its protection back. The slot is an aligned word,
        // so a thread that calls through it meanwhile finds either function.
        unsafe {
            if read_only {
                rustix::mm::mprotect(page as *mut c_void, size, MprotectFlags::READ | MprotectFlags::WRITE)?;
            }
            slot.write_volatile(function);
            if read_only {
                rustix::mm::mprotect(page as *mut c_void, size, MprotectFlags::READ)?;
            }
        }
        Ok(())
    }
}
